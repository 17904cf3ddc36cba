//! Which paths of a project are hidden or read-only, and by which rule.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::built_in::{BuiltIn, Condition, Kind};
use super::origin::{Origin, Sourced};
use crate::error::{Error, Result};
use crate::manifest::{Entry, PathPattern};
use crate::text::shown;

pub const PROJECT_FILE: &str = ".appbox.toml";

static HIDDEN: LazyLock<BuiltIn> =
    LazyLock::new(|| BuiltIn::parse(include_str!("../../share/hide.txt")));
static PROTECTED: LazyLock<BuiltIn> =
    LazyLock::new(|| BuiltIn::parse(include_str!("../../share/protect.txt")));

/// Whether it is a directory that the built-in list hides, or in one.
pub fn lies_among_secrets(path: &Path) -> bool {
    path.ancestors().any(|dir| HIDDEN.matched(dir, Kind::Directory).is_some())
}

/// One list, hide or protect, with all its layers. Paths are relative to the project.
pub struct PathRules {
    built_in: &'static BuiltIn,
    matches_backups: bool,
    /// May overrule the built-in list.
    layered: Option<Patterns>,
    /// From `.appbox.toml` files. Nothing overrules these.
    tightening: Vec<Tightening>,
}

struct Tightening {
    /// Where the file is, which may be above the project or in it.
    dir: PathBuf,
    project: PathBuf,
    patterns: Patterns,
}

impl PathRules {
    pub fn hidden(entries: &[Sourced<Entry<PathPattern>>], roots: &[&Path]) -> Result<Self> {
        Ok(Self { matches_backups: true, ..Self::new(&HIDDEN, entries, roots)? })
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
            let anchored = roots.iter().filter_map(|root| below(pattern, root, sign.is_empty()));
            for line in [pattern.to_owned()].into_iter().chain(anchored) {
                lines.push(origin.of(format!("{sign}{line}")));
            }
        }
        Ok(Self {
            built_in,
            matches_backups: false,
            layered: Patterns::compile(lines)?,
            tightening: Vec::new(),
        })
    }

    /// For the `.appbox.toml` in `dir`. `roots` are as for [`Self::new`].
    pub fn tighten(
        &mut self,
        patterns: &[PathPattern],
        (dir, project): (&Path, &Path),
        roots: &[&Path],
        origin: &Origin,
    ) -> Result<()> {
        let written = patterns.iter().map(|line| origin.of(line.to_string())).collect();
        let anchored = patterns
            .iter()
            .flat_map(|line| roots.iter().filter_map(|root| below(line.as_str(), root, true)));
        for (dir, lines) in
            [(dir, written), (project, anchored.map(|line| origin.of(line)).collect())]
        {
            if let Some(patterns) = Patterns::compile(lines)? {
                self.tightening.push(Tightening {
                    dir: dir.into(),
                    project: project.into(),
                    patterns,
                });
            }
        }
        Ok(())
    }

    /// Returns all that has been added to the built-in list. In one build of appbox, two lists of one
    /// kind with equal keys match the same paths.
    pub fn cache_key(&self) -> impl serde::Serialize {
        let lines = |patterns: &Patterns| -> Vec<String> {
            patterns.lines.iter().map(|line| line.value.clone()).collect()
        };
        let of_projects: Vec<_> = self
            .tightening
            .iter()
            .map(|Tightening { dir, project, patterns }| {
                (dir.as_os_str(), project.as_os_str(), lines(patterns))
            })
            .collect();
        (self.layered.as_ref().map(lines), of_projects)
    }

    /// The rule that applies to `path`. Within a dependency tree only written patterns count.
    pub fn matched(
        &self,
        path: &Path,
        kind: Kind,
        in_dependencies: bool,
    ) -> Option<(Sourced<String>, Condition)> {
        for Tightening { dir, project, patterns } in &self.tightening {
            if let Ok(below) = project.join(path).strip_prefix(dir)
                && below.file_name().is_some()
                && let Match::Ignore(rule) = patterns.matched(below, kind)
            {
                return Some((rule, Condition::Always));
            }
        }
        match self.layered.as_ref().map_or(Match::None, |patterns| patterns.matched(path, kind)) {
            Match::Ignore(rule) => Some((rule, Condition::Always)),
            Match::Whitelist(_) => None,
            Match::None if in_dependencies => None,
            Match::None => {
                let mut found = self.built_in.matched(path, kind);
                if found.is_none() && self.matches_backups {
                    found = self.built_in.matched_backup(path, kind);
                }
                found.map(|(line, condition)| (Origin::BuiltIn.of(line.into()), condition))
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
        self.built_in.names_files_in(name)
    }
}

/// What a pattern that spells out a whole path says of the directory `root`, as a pattern from there.
fn below(pattern: &str, root: &Path, takes_globs: bool) -> Option<String> {
    let mut rest = pattern;
    for name in root.to_str()?.split('/') {
        let (part, after) = rest.split_once('/')?;
        // Only an absolute pattern starts with an empty part, or with the home.
        let is_first = rest.len() == pattern.len();
        if part == "**" && takes_globs && !is_first {
            break;
        }
        let fits = || {
            let mut builder = GitignoreBuilder::new(".");
            builder.add_line(None, &format!("/{part}")).is_ok()
                && builder.build().is_ok_and(|glob| glob.matched(name, true).is_ignore())
        };
        let is_glob = takes_globs && !is_first && part.contains(['*', '?', '[', '\\']);
        if part != name && !(is_glob && fits()) {
            return None;
        }
        rest = after;
    }
    (!rest.is_empty()).then(|| format!("/{rest}"))
}

struct Patterns {
    matcher: Gitignore,
    lines: Vec<Sourced<String>>,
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
