//! Which paths of a project are hidden or read-only, and by which rule.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::origin::{Origin, Sourced};
use crate::error::{Error, Result};
use crate::manifest::{Entry, PathPattern};
use crate::text::{list_entries, shown};

pub const PROJECT_FILE: &str = ".appbox.toml";

static HIDDEN: LazyLock<BuiltIn> =
    LazyLock::new(|| BuiltIn::parse(include_str!("../../share/hide.txt")));
static PROTECTED: LazyLock<BuiltIn> =
    LazyLock::new(|| BuiltIn::parse(include_str!("../../share/protect.txt")));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// Could stand for either.
    Link,
}

pub fn is_secret_directory(path: &Path) -> bool {
    HIDDEN.matched(path, Kind::Directory).is_some()
}

/// One list, hide or protect, with all its layers. Paths are relative to the project. Two that
/// print the same match the same.
#[derive(Debug)]
pub struct PathRules {
    built_in: &'static BuiltIn,
    /// May overrule the built-in list.
    layered: Option<Patterns>,
    /// From `.appbox.toml` files. Nothing overrules these.
    tightening: Vec<Tightening>,
}

#[derive(Debug)]
struct Tightening {
    /// Where the file is, which may be above the project or in it.
    dir: PathBuf,
    project: PathBuf,
    patterns: Patterns,
}

impl PathRules {
    pub fn hidden(entries: &[Sourced<Entry<PathPattern>>], roots: &[&Path]) -> Result<Self> {
        Self::new(&HIDDEN, entries, roots)
    }

    pub fn protected(entries: &[Sourced<Entry<PathPattern>>], roots: &[&Path]) -> Result<Self> {
        Self::new(&PROTECTED, entries, roots)
    }

    /// `roots` are the ways to spell the project's own path, with which a pattern may begin.
    fn new(
        built_in: &'static BuiltIn,
        entries: &[Sourced<Entry<PathPattern>>],
        roots: &[&Path],
    ) -> Result<Self> {
        let mut lines = Vec::new();
        for Sourced { value: entry, origin } in entries {
            let pattern = entry.value().as_str();
            let sign = if matches!(entry, Entry::Remove(_)) { "!" } else { "" };
            let anchored = roots
                .iter()
                .filter_map(|root| pattern.strip_prefix(root.to_str()?))
                .filter(|rest| rest.starts_with('/') && rest.len() > 1);
            lines.extend(
                [pattern]
                    .into_iter()
                    .chain(anchored)
                    .map(|line| origin.of(format!("{sign}{line}"))),
            );
        }
        Ok(Self { built_in, layered: Patterns::compile(lines)?, tightening: Vec::new() })
    }

    pub fn tighten<'a>(
        &mut self,
        patterns: impl Iterator<Item = &'a PathPattern>,
        dir: &Path,
        project: &Path,
        origin: &Origin,
    ) -> Result<()> {
        let compiled =
            Patterns::compile(patterns.map(|line| origin.of(line.to_string())).collect())?;
        self.tightening.extend(compiled.map(|patterns| Tightening {
            dir: dir.into(),
            project: project.into(),
            patterns,
        }));
        Ok(())
    }

    /// The rule that covers `path`. Within a dependency tree only written patterns count.
    pub fn matched(
        &self,
        path: &Path,
        kind: Kind,
        in_dependencies: bool,
    ) -> Option<Sourced<String>> {
        for Tightening { dir, project, patterns } in &self.tightening {
            if let Ok(below) = project.join(path).strip_prefix(dir)
                && below.file_name().is_some()
                && let Match::Ignore(rule) = patterns.matched(below, kind)
            {
                return Some(rule);
            }
        }
        match self.layered.as_ref().map_or(Match::None, |patterns| patterns.matched(path, kind)) {
            Match::Ignore(rule) => Some(rule),
            Match::Whitelist(_) => None,
            Match::None if in_dependencies => None,
            Match::None => {
                self.built_in.matched(path, kind).map(|line| Origin::BuiltIn.of(line.into()))
            }
        }
    }

    /// For a path that didn't match: whether that is only because a layer took it off the list.
    pub fn has_exception_for(&self, path: &Path, kind: Kind) -> bool {
        self.layered.is_some() && self.built_in.matched(path, kind).is_some()
    }

    /// Whether a written pattern spells out a path below `dir`, which is then worth searching even
    /// if it is a dependency tree.
    pub fn reaches_into(&self, dir: &Path) -> bool {
        let name = dir.file_name().unwrap_or_default();
        let all = self.tightening.iter().map(|file| &file.patterns).chain(&self.layered);
        all.flat_map(|patterns| &patterns.lines)
            .any(|line| Path::new(&line.value).iter().any(|part| part == name))
    }

    /// Whether built-in rules name files in a directory called `name`, as with `.vscode`.
    pub fn names_files_in(&self, name: &OsStr) -> bool {
        self.built_in.rules.iter().any(|rule| rule.parent.is_some_and(|parent| name == parent))
    }
}

struct Patterns {
    matcher: Gitignore,
    lines: Vec<Sourced<String>>,
}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.lines.iter().map(|line| &line.value)).finish()
    }
}

impl Patterns {
    fn compile(lines: Vec<Sourced<String>>) -> Result<Option<Self>> {
        if lines.is_empty() {
            return Ok(None);
        }
        let failed =
            |error: ignore::Error| Error::new(shown(error.to_string())).within("bad pattern");
        let mut builder = GitignoreBuilder::new(".");
        for line in &lines {
            builder.add_line(None, &line.value).map_err(failed)?;
        }
        Ok(Some(Self { matcher: builder.build().map_err(failed)?, lines }))
    }

    fn matched(&self, path: &Path, kind: Kind) -> Match<Sourced<String>> {
        self.matcher.matched(path, kind != Kind::File).map(|glob| {
            let line = self.lines.iter().rfind(|line| line.value == glob.original());
            line.cloned().unwrap_or_else(|| Origin::BuiltIn.of(glob.original().into()))
        })
    }
}

/// A list from `share/`. Every launch meets these, so they have a syntax that needs no regex.
struct BuiltIn {
    rules: Vec<BuiltInRule>,
    /// By the first byte of a name, the rules that could match it: a bit for each.
    candidates: [u128; 256],
}

struct BuiltInRule {
    line: &'static str,
    exception: bool,
    directory: bool,
    parent: Option<&'static str>,
    start: &'static [u8],
    /// What follows the `*`, if there is one.
    end: Option<&'static [u8]>,
}

impl fmt::Debug for BuiltIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rules.iter().map(|rule| rule.line)).finish()
    }
}

impl BuiltIn {
    fn parse(list: &'static str) -> Self {
        let rule = |line: &'static str| {
            let path = line.trim_start_matches(['!', '\\']).trim_end_matches('/');
            let (parent, name) =
                path.split_once('/').map_or((None, path), |(dir, name)| (Some(dir), name));
            let (start, end) =
                name.split_once('*').map_or((name, None), |(start, end)| (start, Some(end)));
            BuiltInRule {
                line,
                exception: line.starts_with('!'),
                directory: line.ends_with('/'),
                parent,
                start: start.as_bytes(),
                end: end.map(str::as_bytes),
            }
        };
        let rules: Vec<BuiltInRule> = list_entries(list).map(rule).collect();
        assert!(rules.len() <= u128::BITS as usize);
        let mut candidates = [0; 256];
        for (at, rule) in rules.iter().enumerate() {
            let firsts = rule.start.first().map_or(0..=255, |&byte| byte.into()..=byte.into());
            candidates[firsts].iter_mut().for_each(|bits| *bits |= 1 << at);
        }
        Self { rules, candidates }
    }

    fn matched(&self, path: &Path, kind: Kind) -> Option<&'static str> {
        let mut parts = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
        let (name, parent) = (parts.next()?, parts.next());
        let mut candidates = self.candidates[usize::from(*name.first()?)];
        let mut last_first = std::iter::from_fn(|| {
            let at = candidates.checked_ilog2()?;
            candidates ^= 1 << at;
            self.rules.get(at as usize)
        });
        let rule = last_first.find(|rule| {
            let name_matches = match rule.end {
                Some(end) => name.strip_prefix(rule.start).is_some_and(|rest| rest.ends_with(end)),
                None => name == rule.start,
            };
            name_matches
                && (kind == Kind::Link || rule.directory == (kind == Kind::Directory))
                && rule.parent.is_none_or(|wanted| parent == Some(wanted.as_bytes()))
        })?;
        (!rule.exception).then_some(rule.line)
    }
}
