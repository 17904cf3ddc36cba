//! git's configuration files, read without running git: a project's config can name programs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::machine::{read_real, resolve};
use crate::tree::SETTINGS_LIMIT;

/// Bounds a cycle of includes, and a hostile fan of them.
const MAX_FILES: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct GitConfig {
    /// Dotted keys, with section and name in lower case.
    entries: Vec<(String, OsString)>,
    /// Every file that was read, or would be if it existed or its condition held.
    pub files: Vec<PathBuf>,
}

/// What an include depends on.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub home: &'a Path,
    pub git_dir: Option<&'a Path>,
}

impl GitConfig {
    /// Adds a file and those that it includes. One that cannot be read adds nothing.
    pub fn read(&mut self, path: &Path, setting: Setting<'_>) {
        if self.files.len() >= MAX_FILES {
            return;
        }
        self.files.push(path.into());
        let Some(resolved) = resolve(path).ok().filter(|resolved| resolved.exists) else { return };
        let text = read_real(&resolved.real, SETTINGS_LIMIT).unwrap_or_default();
        let dir = path.parent().unwrap_or(path);
        for (key, value) in parse(&text) {
            let condition =
                key.strip_prefix("includeif.").and_then(|key| key.strip_suffix(".path"));
            if key == "include.path" || condition.is_some_and(|when| holds(when, dir, setting)) {
                self.read(&expand(&value, dir, setting.home), setting);
            } else if condition.is_some() {
                if self.files.len() < MAX_FILES {
                    self.files.push(expand(&value, dir, setting.home));
                }
            } else {
                self.entries.push((key, value));
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&OsStr> {
        self.entries.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_os_str())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.entries.iter().map(|(key, value)| (key.as_str(), value.as_os_str()))
    }
}

/// A path-valued setting: `~/` is the home, and a relative one starts at `dir`.
pub fn expand(value: &OsStr, dir: &Path, home: &Path) -> PathBuf {
    Path::new(value).strip_prefix("~").map_or_else(|_| dir.join(value), |rest| home.join(rest))
}

/// Decides `gitdir:` conditions, which is how people keep a work identity apart.
fn holds(condition: &str, dir: &Path, setting: Setting<'_>) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return false;
    };
    let mut pattern = match pattern.split_once('/') {
        Some(("~", rest)) => {
            format!("{}/{rest}", crate::project::git::real(setting.home).display())
        }
        Some((".", rest)) => format!("{}/{rest}", crate::project::git::real(dir).display()),
        Some(("", _)) => pattern.into(),
        _ => format!("**/{pattern}"),
    };
    if pattern.ends_with('/') {
        pattern.push_str("**");
    }
    let mut builder = ignore::gitignore::GitignoreBuilder::new("/");
    let _ = builder.case_insensitive(kind == "gitdir/i").and_then(|b| b.add_line(None, &pattern));
    let matcher = builder.build().ok();
    matcher
        .zip(setting.git_dir)
        .is_some_and(|(matcher, dir)| matcher.matched(dir, true).is_ignore())
}

pub fn parse(text: &[u8]) -> Vec<(String, OsString)> {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let (mut section, mut entries) = (String::new(), Vec::new());
    loop {
        rest = rest.trim_ascii_start();
        match rest.first() {
            None => return entries,
            Some(b'[') => section = section_header(&mut rest),
            Some(_) => {
                let name =
                    take_while(&mut rest, |byte| byte.is_ascii_alphanumeric() || byte == b'-');
                let key = format!("{section}.{}", String::from_utf8_lossy(name).to_lowercase());
                take_while(&mut rest, |byte| byte == b' ' || byte == b'\t');
                if let Some(after) = rest.strip_prefix(b"=") {
                    rest = after;
                    entries.push((key, value(&mut rest)));
                } else {
                    take_while(&mut rest, |byte| byte != b'\n');
                }
            }
        }
    }
}

fn section_header(rest: &mut &[u8]) -> String {
    *rest = &rest[1..];
    let name = take_while(rest, |byte| !b"\"]\n".contains(&byte));
    let mut section = String::from_utf8_lossy(name.trim_ascii()).to_lowercase();
    if let Some(after) = rest.strip_prefix(b"\"") {
        *rest = after;
        let mut escaped = false;
        let inner = take_while(rest, |byte| {
            let ends = byte == b'\n' || (byte == b'"' && !escaped);
            escaped = byte == b'\\' && !escaped;
            !ends
        });
        section = format!("{section}.{}", String::from_utf8_lossy(inner));
    }
    take_while(rest, |byte| byte == b'"' || byte == b']');
    // Every key repeats its section, so a huge one would multiply.
    section.chars().take(512).collect()
}

fn value(rest: &mut &[u8]) -> OsString {
    let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
    while let Some((&byte, after)) = rest.split_first() {
        *rest = after;
        match byte {
            b'\n' => break,
            b'#' | b';' if !quoted => drop(take_while(rest, |byte| byte != b'\n')),
            b'"' => quoted = !quoted,
            b' ' | b'\t' | b'\r' if !quoted => {
                value.extend((!value.is_empty()).then_some(byte));
                continue;
            }
            b'\\' => {
                *rest = rest.strip_prefix(b"\r").unwrap_or(rest);
                value.extend(match rest.split_off_first() {
                    Some(b'\n') | None => None,
                    Some(b'n') => Some(b'\n'),
                    Some(b't') => Some(b'\t'),
                    Some(&other) => Some(other),
                });
            }
            _ => value.push(byte),
        }
        if !b"#;".contains(&byte) || quoted {
            kept = value.len();
        }
    }
    value.truncate(kept);
    OsString::from_vec(value)
}

fn take_while<'a>(rest: &mut &'a [u8], mut wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
    let (taken, left) = rest.split_at(rest.iter().take_while(|&&byte| wanted(byte)).count());
    *rest = left;
    taken
}

/// A value as a config file would write it.
pub fn quoted(value: &OsStr) -> Vec<u8> {
    let escaped = value.as_bytes().iter().flat_map(|&byte| match byte {
        b'\n' => vec![b'\\', b'n'],
        b'"' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_git_writes_and_what_people_type() {
        let text = "\u{feff}# note\n[User]\r\n\tName = A  B \t# c\r\n[remote \"O]x\"] url=\"a;b\" \\\n c\n[core]\nbare\nhooksPath=h";
        let parsed: Vec<_> = parse(text.as_bytes())
            .into_iter()
            .map(|(key, value)| format!("{key}={}", value.display()))
            .collect();
        assert_eq!(parsed, ["user.name=A  B", "remote.O]x.url=a;b  c", "core.hookspath=h"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn quoting_survives_parsing(bytes: Vec<u8>) {
            let value = OsString::from_vec(bytes);
            let text = [b"[a]\nb = ", quoted(&value).as_slice(), b"\n"].concat();
            prop_assert_eq!(parse(&text), [("a.b".to_owned(), value)]);
        }

        #[test]
        fn any_text_is_read_to_its_end(text in r#"[\[\]"\\=#; a\n\r.]{0,60}"#) {
            prop_assert!(parse(text.as_bytes()).len() <= text.matches('=').count());
        }
    }
}
