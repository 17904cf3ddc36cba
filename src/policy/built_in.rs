//! The lists of paths in `share/`. Every launch meets these, so their syntax needs no regex.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::text::{fits_glob, list_entries};

/// What editors and people put after a file's name to make a copy of it.
const BACKUP_SUFFIXES: [&str; 10] =
    ["~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".swp", ".swo", " copy"];
const HEADINGS: [(&str, Condition); 4] = [
    ("[always]", Condition::Always),
    ("[untracked]", Condition::Untracked),
    ("[untracked, with a private key]", Condition::PrivateKey),
    ("[with tokens]", Condition::Tokens),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// Could stand for either.
    Symlink,
}

impl From<std::fs::FileType> for Kind {
    fn from(kind: std::fs::FileType) -> Self {
        if kind.is_dir() {
            Self::Directory
        } else if kind.is_symlink() {
            Self::Symlink
        } else {
            Self::File
        }
    }
}

/// What must be so of a file, besides its name, for a rule to apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Always,
    Untracked,
    /// Untracked too.
    PrivateKey,
    Tokens,
}

/// A bit for each rule.
type RuleSet = [u128; 2];

pub struct BuiltIn {
    rules: Vec<Rule>,
    /// By a name's first byte and by its last, the rules that could match it.
    by_first: [RuleSet; 256],
    by_last: [RuleSet; 256],
}

pub struct Rule {
    pub line: &'static str,
    condition: Condition,
    is_exception: bool,
    is_directory: bool,
    /// Empty, or the directories above it with slashes between them.
    parents: &'static str,
    name: &'static [u8],
}

impl BuiltIn {
    pub fn parse(list: &'static str) -> Self {
        let (mut rules, mut condition) = (Vec::new(), Condition::Always);
        for line in list_entries(list) {
            if let Some((_, next)) = HEADINGS.iter().find(|(heading, _)| *heading == line) {
                condition = *next;
                continue;
            }
            let path = line.trim_start_matches(['!', '\\']).trim_end_matches('/');
            let (parents, name) = path.rsplit_once('/').unwrap_or(("", path));
            let (is_exception, is_directory) = (line.starts_with('!'), line.ends_with('/'));
            rules.push(Rule {
                line,
                condition,
                is_exception,
                is_directory,
                parents,
                name: name.as_bytes(),
            });
        }
        let index = |end_of: fn(&[u8]) -> u8| {
            let (mut sets, mut for_any) = ([RuleSet::default(); 256], RuleSet::default());
            for (at, rule) in rules.iter().enumerate() {
                let set = match end_of(rule.name) {
                    b'*' => &mut for_any,
                    byte => &mut sets[usize::from(byte)],
                };
                set[at / 128] |= 1 << (at % 128);
            }
            sets.map(|set| [set[0] | for_any[0], set[1] | for_any[1]])
        };
        Self { by_first: index(|name| name[0]), by_last: index(|name| name[name.len() - 1]), rules }
    }

    pub fn matched(&self, path: &Path, kind: Kind) -> Option<(&'static str, Condition)> {
        let (above, name) = split(path);
        let rule = self.last_match(above, name, kind).filter(|rule| !rule.is_exception)?;
        Some((rule.line, rule.condition))
    }

    /// The rule for the file that this one is a backup of.
    pub fn matched_backup(&self, path: &Path, kind: Kind) -> Option<(&'static str, Condition)> {
        let (above, name) = split(path);
        let stem =
            BACKUP_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes()))?;
        // Vim and Emacs put something in front, too.
        let bare = stem.strip_prefix(b".").or(stem.strip_prefix(b"#")).unwrap_or(stem);
        let rule = [stem, bare].into_iter().find_map(|name| self.last_match(above, name, kind))?;
        match rule.condition {
            _ if rule.is_exception || rule.is_directory => None,
            Condition::Always => Some((rule.line, Condition::Untracked)),
            condition => Some((rule.line, condition)),
        }
    }

    /// Whether rules name files in a directory called `name`, as with `.vscode`.
    pub fn names_files_in(&self, name: &OsStr) -> bool {
        self.rules
            .iter()
            .any(|rule| !rule.parents.is_empty() && rule.parents.split('/').next() == name.to_str())
    }

    fn last_match(&self, above: &[u8], name: &[u8], kind: Kind) -> Option<&Rule> {
        let by_first = self.by_first[usize::from(*name.first()?)];
        let by_last = self.by_last[usize::from(*name.last()?)];
        for half in [1, 0] {
            let mut candidates = by_first[half] & by_last[half];
            while let Some(bit) = candidates.checked_ilog2() {
                candidates ^= 1 << bit;
                let rule = &self.rules[half * 128 + bit as usize];
                if fits_glob(rule.name, name)
                    && (kind == Kind::Symlink || rule.is_directory == (kind == Kind::Directory))
                    && Path::new(OsStr::from_bytes(above)).ends_with(rule.parents)
                {
                    return Some(rule);
                }
            }
        }
        None
    }
}

/// The file that `path` is a backup of, going by its suffix.
pub fn backed_up_file(path: &Path) -> Option<PathBuf> {
    let bytes = path.as_os_str().as_bytes();
    let stem = BACKUP_SUFFIXES.iter().find_map(|suffix| bytes.strip_suffix(suffix.as_bytes()))?;
    Some(OsStr::from_bytes(stem).into())
}

/// The directories, and the last name.
fn split(path: &Path) -> (&[u8], &[u8]) {
    let bytes = path.as_os_str().as_bytes();
    match bytes.iter().rposition(|&byte| byte == b'/') {
        Some(at) => (&bytes[..at], &bytes[at + 1..]),
        None => (&[], bytes),
    }
}
