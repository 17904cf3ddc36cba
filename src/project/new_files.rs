//! Whether a file that turns up during a run is to be hidden.
//!
//! Nothing says who made it. Masking what the app or git has just written would break their work,
//! so a file stays in view while it holds nothing that the box could not read elsewhere.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use super::Project;
use super::git::Repository;
use super::suspects::{content_of, holds_secret, is_blob, without_tokens};
use crate::policy::{Condition, Kind, Origin, backed_up_file};

/// For a file's first bytes to follow its name.
const WRITE_TIMEOUT: Duration = Duration::from_millis(15);
/// For git to write the index, which it does after the files.
const GIT_TIMEOUT: Duration = Duration::from_secs(2);
const EXAMPLE_SUFFIXES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

#[derive(Clone, PartialEq)]
pub enum Verdict {
    Hide,
    /// Behind this copy without its secrets.
    Redact(Vec<u8>),
    Show,
    ShowUntilChanged,
    AskAgainSoon,
}

impl Project {
    pub fn has_rule_for(&self, path: &Path, kind: Kind) -> bool {
        !self.has_ceded(path) && self.hide.matched(path, kind, false).is_some()
    }

    /// `age` is the time for which `path` has waited for a verdict. `None` if no rule names it.
    pub fn judge_new_file(&self, path: &Path, kind: Kind, age: Duration) -> Option<Verdict> {
        let (rule, condition) = self.hide.matched(path, kind, false)?;
        let real = self.root.join(path);
        if !holds_secret(condition, &real) {
            return Some(Verdict::ShowUntilChanged);
        }
        if condition == Condition::Tokens {
            return Some(without_tokens(&real).map_or(Verdict::Hide, Verdict::Redact));
        }
        let was_shown = |path: &Path| self.survey.suspects.contains_key(path) && !self.hides(path);
        let is_tracked = || !self.spared([path].into_iter(), &self.survey.work_trees).is_empty();
        let spares_tracked = condition != Condition::Always;
        if (condition == Condition::Untracked && was_shown(path))
            || (spares_tracked && is_tracked())
        {
            return Some(Verdict::Show);
        }
        if kind != Kind::File || rule.origin != Origin::BuiltIn {
            return Some(Verdict::Hide);
        }
        if condition == Condition::Untracked
            && backed_up_file(path).is_some_and(|it| was_shown(&it))
        {
            return Some(Verdict::Show);
        }

        // The lock comes first, since git replaces the index and drops the lock in one step.
        let repositories = self.repositories_at_work();
        let is_locked = |it: &Repository| it.git_dir.join("index.lock").symlink_metadata().is_ok();
        let git_is_busy = repositories.iter().any(is_locked);
        let has_content = |repository: &Repository| {
            let tracked = repository.tracked(&BTreeSet::from([path]), &self.user_git.home);
            tracked.get(path).is_some_and(|object| is_blob(&real, object))
        };
        let content = content_of(&real);
        let is_empty = content.as_ref().is_some_and(Vec::is_empty);
        Some(if !is_empty && repositories.iter().any(has_content) {
            if spares_tracked { Verdict::Show } else { Verdict::ShowUntilChanged }
        } else if (git_is_busy && age < GIT_TIMEOUT) || (is_empty && age < WRITE_TIMEOUT) {
            Verdict::AskAgainSoon
        } else if !is_empty && content.is_some_and(|content| self.is_an_example(path, &content)) {
            Verdict::ShowUntilChanged
        } else {
            Verdict::Hide
        })
    }

    /// The host's, and the one that the app commits to.
    fn repositories_at_work(&self) -> Vec<Repository> {
        let mut repositories = Vec::from_iter(self.repository.clone());
        if let Some(committing) = &self.committing {
            let git_dir = committing.layer.join("git").join(committing.repository.own_part());
            repositories.push(Repository { git_dir, ..committing.repository.clone() });
        }
        repositories
    }

    /// Whether it is a copy of the example beside it, as `.env` and `.env.local` are of `.env.example`.
    fn is_an_example(&self, path: &Path, content: &[u8]) -> bool {
        for stem in [path.to_owned(), path.with_extension("")] {
            for suffix in EXAMPLE_SUFFIXES {
                let mut example = stem.clone();
                example.as_mut_os_string().push(suffix);
                if !self.has_rule_for(&example, Kind::File)
                    && content_of(&self.root.join(example)).as_deref() == Some(content)
                {
                    return true;
                }
            }
        }
        false
    }
}
