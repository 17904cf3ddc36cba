//! Telling whether a script or a setting holds a credential, and taking logins out of addresses.
//!
//! This knows the usual ways to write one down, and errs on the side of seeing one.

use crate::text::list_entries;

pub const KEY_PREFIXES: &str = include_str!("../share/key-prefixes.txt");
/// In place of the part of an address or a setting that looks like a token.
pub const WITHHELD: &str = "withheld";

const WORDS_IN_NAMES: [&str; 7] =
    ["token", "secret", "passw", "passphrase", "credential", "apikey", "authorization"];
const LAST_WORDS_OF_NAMES: [&str; 6] = ["key", "auth", "pass", "pat", "pwd", "dsn"];
/// These say something about a credential, and are none.
const LAST_WORDS_OF_OTHER_NAMES: [&str; 12] = [
    "file", "path", "dir", "cmd", "command", "helper", "store", "provider", "type", "name", "url",
    "prompt",
];
const MIN_BYTES: usize = 6;
const MIN_RANDOM_BYTES: usize = 20;

/// Whether a variable or a setting is called like one.
pub fn is_name_of_one(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or_default();
    !LAST_WORDS_OF_OTHER_NAMES.contains(&last)
        && (WORDS_IN_NAMES.iter().any(|word| name.contains(word))
            || (LAST_WORDS_OF_NAMES.contains(&last) && name != "key" && name != "pwd"))
}

pub fn are_in(text: &str) -> bool {
    text.lines().any(|line| {
        line.contains("PRIVATE KEY-----")
            || has_login(line)
            || has_known_key(line)
            || assigns_one(line)
    })
}

/// For prose and code, which are full of examples: only a key that looks real counts.
pub fn are_surely_in(text: &str) -> bool {
    let words = text.split(|c| !is_in_name(c));
    words
        .filter(|word| word.len() >= MIN_RANDOM_BYTES)
        .any(|word| has_known_key(word) && looks_random(word))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// It is written out, and neither a path nor something that a shell or a template fills in.
fn is_literal(value: &str) -> bool {
    value.len() >= MIN_BYTES
        && !value.starts_with(['/', '~', '.', '<', '-', '%', '[', '*', '\\'])
        && !value.contains(['$', '`', '(', '{'])
}

fn has_login(line: &str) -> bool {
    line.split("://").skip(1).any(|rest| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or(rest);
        match authority.rsplit_once('@').map(|(login, _)| (login, login.split_once(':'))) {
            Some((_, Some((_, password)))) => {
                !password.is_empty() && !password.contains(['$', '{', '%'])
            }
            Some((name, None)) => looks_random(name),
            None => false,
        }
    })
}

fn has_known_key(line: &str) -> bool {
    let mut words = line.split(|c| !is_in_name(c)).filter(|word| word.len() >= MIN_RANDOM_BYTES);
    words.any(|word| {
        let mut prefixes = list_entries(KEY_PREFIXES).chain(["AKIA", "eyJ"]);
        word.contains(|c: char| c.is_ascii_digit())
            && prefixes.any(|prefix| word.starts_with(prefix))
    })
}

/// As in `TOKEN=x`, `"token": "x"`, `--token x`, `set -x TOKEN x`, `Bearer x` or `-u me:x`.
fn assigns_one(line: &str) -> bool {
    let mut rest = line;
    while let Some(start) = rest.find(is_in_name) {
        let is_variable = rest[..start].ends_with(['$', '{']);
        rest = &rest[start..];
        let (name, after) = rest.split_at(rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()));
        rest = after;
        let (gap, value) =
            after.split_at(after.find(|c| !"\"' \t=:,]>".contains(c)).unwrap_or(after.len()));
        // A default, as in `${TOKEN:-x}`.
        let value = value.strip_prefix('-').filter(|_| is_variable).unwrap_or(value);
        let value = value
            .split(|c: char| c.is_whitespace() || "\"';,}<&".contains(c))
            .next()
            .unwrap_or(value);
        let is_quoted = gap.ends_with(['"', '\'']);
        let is_word = value.chars().all(|c| c.is_ascii_alphabetic() || "_.:".contains(c));
        let is_given = match gap {
            "" => false,
            "=" | ":" | ">" => true,
            // In code and in prose, another word follows such a name.
            _ if gap.contains(['=', ':']) => is_quoted || !is_word,
            _ => {
                !is_variable
                    && !is_word
                    && (is_quoted || !name.starts_with(|c: char| c.is_ascii_lowercase()))
            }
        };
        let is_one = match name {
            "-u" | "--user" => {
                value.split_once(':').is_some_and(|(_, password)| is_literal(password))
            }
            "Bearer" | "Basic" => gap == " " && !is_word && is_literal(value),
            _ => is_given && is_literal(value) && is_name_of_one(name),
        };
        if is_one {
            return true;
        }
    }
    false
}

fn looks_random(word: &str) -> bool {
    let is_uuid = word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let mut runs = word.split(['-', '_', '.']).filter(|run| run.len() >= MIN_RANDOM_BYTES - 4);
    is_uuid
        || runs.any(|run| {
            let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
            let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
            let is_mixed = capitals * 3 >= run.len() && count(u8::is_ascii_lowercase) > 0;
            count(u8::is_ascii_alphanumeric) == run.len()
                && (is_mixed || (1..run.len()).contains(&digits))
        })
}

/// Whether `c` parts the addresses of a list.
pub fn ends_word(c: char) -> bool {
    c.is_whitespace() || "\"',|".contains(c)
}

/// Without the `user:password@` of each address in it, or the token in a conda channel's path.
pub fn without_logins(text: &str) -> String {
    // First, since a password may have a comma or a quote in it.
    let addresses = text.split_inclusive("://").scan("", |before, piece| {
        let is_address = std::mem::replace(before, piece).ends_with("://");
        let authority =
            piece.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or(piece);
        Some(authority.rfind('@').filter(|_| is_address).map_or(piece, |at| &piece[at + 1..]))
    });
    let text: String = addresses.collect();
    let clean =
        |word: &str| match word.split_once("/t/").filter(|(before, _)| before.contains("://")) {
            Some((before, rest)) => {
                let end = rest.find(|c| c == '/' || ends_word(c)).unwrap_or(rest.len());
                format!("{before}{}", &rest[end..])
            }
            None => word.to_owned(),
        };
    text.split_inclusive(ends_word).map(clean).collect()
}

/// As [`without_logins`], and also without queries and parts of paths that look like tokens. An
/// address keeps its host, lest a private package be asked of a public registry.
pub fn without_tokens(text: &str) -> String {
    let clean = |word: &str| {
        let (word, end) = word.split_at(word.find(ends_word).unwrap_or(word.len()));
        let Some((scheme, rest)) = word.split_once("://") else { return format!("{word}{end}") };
        let mut parts = rest.split('?').next().unwrap_or(rest).split('/');
        let host = parts.next().unwrap_or_default();
        let path = parts
            .map(|part| if looks_random(part) || has_known_key(part) { WITHHELD } else { part });
        format!("{scheme}://{}{end}", [host].into_iter().chain(path).collect::<Vec<_>>().join("/"))
    };
    without_logins(text).split_inclusive(ends_word).map(clean).collect()
}

/// With each `${NAME}` filled in, and those names. Maven writes `${env.NAME}`, npm may add a `?`,
/// and yarn a default after `-` or `:-`.
pub fn with_variables(text: &str) -> (String, Vec<String>) {
    let mut pieces = text.split("${");
    let (mut filled, mut names) = (pieces.next().unwrap_or_default().to_owned(), Vec::new());
    for piece in pieces {
        let (inner, rest) = piece.split_once('}').unwrap_or(("", piece));
        let (name, default) = inner.split_once('-').unwrap_or((inner, ""));
        let name = name.trim_start_matches("env.").trim_end_matches([':', '?']);
        filled += &std::env::var(name).unwrap_or(default.into());
        filled += rest;
        names.push(name.to_owned());
    }
    (filled, names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_ways_to_write_one_down_are_seen() {
        for line in [
            "export DEPLOY_TOKEN=abcdef",
            "API_KEY='my key 1'x; DB_PASS=\"hunter2\"",
            "let g:openai_api_key = 'abcdefgh'",
            "{\"client_secret\": \"abcdefgh\"}",
            "password: hunter22",
            "<password>hunter</password>",
            "https://mcp.test/sse?api_key=abcdefgh&a=b",
            "exec tool --token abc-123-def",
            "set -gx NPM_TOKEN abc123def",
            "os.environ[\"MY_SECRET\"] = \"abcdefgh\"",
            ": ${TOKEN:-abc123def}",
            "curl -H 'Authorization: Bearer abc123def' x",
            "curl -u me:hunter2 x",
            "psql postgres://me:pw@db",
            "echo ghp_0123456789abcdefghijklmnop | gh auth login",
        ] {
            assert!(are_in(line), "{line}");
        }
    }

    #[test]
    fn a_script_that_only_handles_one_is_let_through() {
        for line in [
            "export DEPLOY_TOKEN=$(pass show deploy)",
            "TOKEN=\"$1\" PASSWORD_FILE=secrets.txt KEY=name",
            "curl -H \"Authorization: Bearer $TOKEN\" https://me:$PW@host ssh://git@host",
            "password = getpass.getpass()",
            "token = next_token",
            "# the token expires in 3600s",
            "echo \"Password: \"; read -r password",
            "SECRET=~/.config/secret",
            "docker run -u 1000:1000 image",
        ] {
            assert!(!are_in(line), "{line}");
        }
    }

    #[test]
    fn only_what_looks_random_is_taken_from_a_path() {
        for part in ["3f2504e0-4f89-11d3-9a0c-0305e82c3301", "aBcDEfGhiJKlmNoP"] {
            assert_eq!(
                without_tokens(&format!("https://x.test/{part}/")),
                "https://x.test/withheld/"
            );
        }
        let plain = "https://x.test/MyCompanyInternalFeed/python3-packages-2024/";
        assert_eq!(without_tokens(plain), plain);
    }

    #[test]
    fn an_address_loses_its_tokens_and_keeps_its_host() {
        assert_eq!(
            without_tokens(
                "https://a:b,c@x.test/t/tk/y,https://z.test/0a1b2c3d4e5f6a7b8c/simple/?k=1 direct"
            ),
            "https://x.test/y,https://z.test/withheld/simple/ direct"
        );
    }
}
