//! git's configuration files, read without running git: a project's config can name programs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::machine::{read_real, resolve, resolve_existing};
use crate::tree::SETTINGS_LIMIT;

/// Bounds a cycle of includes, and a hostile fan of them.
const MAX_FILES: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct GitConfig {
    pub entries: Vec<ConfigEntry>,
    /// Every file that was read, or would be if it existed or its condition held.
    pub files: Vec<PathBuf>,
    /// Those of them that were read.
    pub sources: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub enum ConfigEntry {
    /// A dotted key, with section and name in lower case.
    Value(String, OsString),
    /// An `onbranch:` include. The branch changes during a run, so git itself must decide that.
    OnBranch { condition: String, entries: Vec<ConfigEntry> },
}

/// What an include depends on.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub home: &'a Path,
    /// The git directory: its real path, and the one by which the user's shell got there.
    pub git_dirs: &'a [PathBuf],
    pub remote_urls: &'a [OsString],
    pub may_include: &'a dyn Fn(&Path) -> bool,
}

impl<'a> Setting<'a> {
    pub fn without_repository(home: &'a Path) -> Self {
        Self { home, git_dirs: &[], remote_urls: &[], may_include: &|_| true }
    }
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
        self.sources.push(path.into());
        let dir = path.parent().unwrap_or(path);
        for (key, value) in parse(&text) {
            let condition =
                key.strip_prefix("includeif.").and_then(|key| key.strip_suffix(".path"));
            let included = || expand(&value, dir, setting.home);
            let is_include = condition.is_some() || key == "include.path";
            match condition {
                _ if is_include && !(setting.may_include)(&included()) => {}
                None if key == "include.path" => self.read(&included(), setting),
                None => self.entries.push(ConfigEntry::Value(key, value)),
                Some(condition) if condition.starts_with("onbranch:") => {
                    let start = self.entries.len();
                    self.read(&included(), setting);
                    let entries = self.entries.split_off(start);
                    self.entries
                        .push(ConfigEntry::OnBranch { condition: condition.into(), entries });
                }
                Some(condition) if holds(condition, dir, setting) => {
                    self.read(&included(), setting)
                }
                Some(_) if self.files.len() < MAX_FILES => self.files.push(included()),
                Some(_) => {}
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&OsStr> {
        self.values().filter(|(known, _)| *known == key).last().map(|(_, value)| value)
    }

    pub fn remote_urls(&self) -> Vec<OsString> {
        let is_url = |key: &str| key.starts_with("remote.") && key.ends_with(".url");
        self.values().filter(|(key, _)| is_url(key)).map(|(_, url)| url.into()).collect()
    }

    pub fn is_true(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default();
        ["true", "yes", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }

    /// Those that hold on every branch.
    pub fn values(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.entries.iter().filter_map(|entry| match entry {
            ConfigEntry::Value(key, value) => Some((key.as_str(), value.as_os_str())),
            ConfigEntry::OnBranch { .. } => None,
        })
    }
}

/// A path-valued setting: `~/` is the home, and a relative one starts at `dir`.
pub fn expand(value: &OsStr, dir: &Path, home: &Path) -> PathBuf {
    Path::new(value).strip_prefix("~").map_or_else(|_| dir.join(value), |rest| home.join(rest))
}

/// Decides the conditions by which people keep a work identity apart.
fn holds(condition: &str, dir: &Path, setting: Setting<'_>) -> bool {
    if let Some(pattern) = condition.strip_prefix("hasconfig:remote.*.url:") {
        return matches_any(pattern, false, setting.remote_urls.iter().map(Path::new));
    }
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return false;
    };
    let below = |dir: &Path, rest| format!("{}/{rest}", globset::escape(&dir.to_string_lossy()));
    let real = |dir: &Path| resolve_existing(dir).map_or(dir.into(), |resolved| resolved.real);
    let spellings = match pattern.split_once('/') {
        Some(("~", rest)) => vec![below(&real(setting.home), rest), below(setting.home, rest)],
        Some((".", rest)) => vec![below(&real(dir), rest)],
        Some(("", _)) => vec![pattern.into()],
        _ => vec![format!("**/{pattern}")],
    };
    BTreeSet::from_iter(spellings).into_iter().any(|pattern| {
        let pattern = if pattern.ends_with('/') { pattern + "**" } else { pattern };
        matches_any(&pattern, kind == "gitdir/i", setting.git_dirs.iter().map(PathBuf::as_path))
    })
}

fn matches_any<'a>(
    pattern: &str,
    ignores_case: bool,
    texts: impl Iterator<Item = &'a Path>,
) -> bool {
    // Compiling a pattern is slow, and most fail by their first letters.
    let start = pattern.split(['*', '?', '[', '\\', '{']).next().unwrap_or_default();
    let may_match =
        |text: &&Path| ignores_case || text.as_os_str().as_bytes().starts_with(start.as_bytes());
    texts.filter(may_match).any(|text| {
        let mut builder = globset::GlobBuilder::new(pattern);
        let glob = builder.literal_separator(true).case_insensitive(ignores_case).build();
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(text))
    })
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
                    entries.extend((!name.is_empty()).then(|| (key, "true".into())));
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

/// As the text of a config file.
pub fn setting(key: &str, value: &OsStr) -> Option<Vec<u8>> {
    // git ends a key at a NUL, and would take it for another.
    if key.contains(char::is_control) || value.as_bytes().contains(&0) {
        return None;
    }
    let (section, name) = key.rsplit_once('.')?;
    // A key that was parsed has its escapes still, but a branch's name can have a bare quote.
    let escaped =
        |text: &str| if text.contains('\\') { text.into() } else { text.replace('"', "\\\"") };
    let header =
        section.split_once('.').map_or(section.into(), |(a, b)| format!("{a} \"{}\"", escaped(b)));
    Some([format!("[{header}]\n\t{name} = ").as_bytes(), &quoted(value), b"\n"].concat())
}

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
        assert_eq!(
            parsed,
            ["user.name=A  B", "remote.O]x.url=a;b  c", "core.bare=true", "core.hookspath=h"]
        );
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
            prop_assert!(parse(text.as_bytes()).len() <= text.lines().filter(|line| line.contains(['=', 'a'])).count());
        }
    }
}
