//! Files that are secret only if they are untracked, or by what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ring::digest;

use super::findings::Survey;
use super::{Project, tokens};
use crate::machine::{read_real, resolve};
use crate::policy::{Condition, Kind, PathRules};
use crate::text::stable_hash;
use crate::tree::SETTINGS_LIMIT;

/// `None` if it cannot be read, which a box might yet manage.
pub(super) fn content_of(path: &Path) -> Option<Vec<u8>> {
    read_real(&resolve(path).ok()?.real, SETTINGS_LIMIT).ok()
}

/// Whether what is at `path` fits the condition, leaving git aside.
pub fn holds_secret(condition: Condition, path: &Path) -> bool {
    let text = || content_of(path).map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', ""));
    match condition {
        Condition::Always | Condition::Untracked => true,
        Condition::PrivateKey => text().is_none_or(|text| text.contains("PRIVATE KEY")),
        Condition::Tokens => text().is_none_or(|text| tokens::has_tokens(path, &text)),
    }
}

/// By the built-in list alone, for what is in no project.
pub fn is_secret_file(real: &Path, kind: Kind) -> bool {
    let rule = PathRules::hidden(&[], &[]).map(|rules| rules.matched(real, kind, false));
    rule.is_ok_and(|rule| rule.is_some_and(|(_, condition)| holds_secret(condition, real)))
}

/// `None` if no useful copy can be made.
pub(super) fn without_tokens(path: &Path) -> Option<Vec<u8>> {
    tokens::without_tokens(path, str::from_utf8(&content_of(path)?).ok()?).map(Into::into)
}

impl Project {
    /// Hides those that turn out to be secret.
    pub(super) fn judge_suspects(&self, survey: &mut Survey) {
        let mut secret = survey.suspects.clone();
        secret.retain(|path, (_, condition)| holds_secret(*condition, &self.root.join(path)));
        let may_be_spared =
            secret.iter().filter(|(_, (_, condition))| *condition != Condition::Tokens);
        let spared = self.spared(may_be_spared.map(|(path, _)| path.as_path()), &survey.work_trees);
        for (path, (rule, condition)) in
            secret.into_iter().filter(|(path, _)| !spared.contains(path))
        {
            let real = self.root.join(&path);
            if real.is_symlink() {
                survey.symlinks.insert(path.clone());
            } else if path.ends_with("conda-meta/state") {
                survey.redacted.insert(path.clone(), b"{}".into());
            } else if condition == Condition::Tokens {
                survey.redacted.extend(without_tokens(&real).map(|text| (path.clone(), text)));
            }
            survey.hidden.insert(path, rule);
        }
    }

    /// Those of `paths` that git tracks. An app may be able to write an index, so for a file that
    /// has once been hidden, the index must have its very content.
    pub(super) fn spared<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path>,
        work_trees: &BTreeSet<PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let mut by_work_tree: BTreeMap<&Path, BTreeSet<&Path>> = BTreeMap::new();
        for path in paths {
            if let Some(top) = path.ancestors().skip(1).find(|dir| work_trees.contains(*dir)) {
                by_work_tree.entry(top).or_default().extend(path.strip_prefix(top));
            }
        }
        let mut spared = BTreeSet::new();
        for (top, paths) in by_work_tree {
            let Some(repository) = self.repository_at(top) else { continue };
            for (path, object) in repository.tracked(&paths, &self.user_git.home) {
                let path = top.join(path);
                if !self.once_hidden.contains(&stable_hash(&path))
                    || is_blob(&self.root.join(&path), &object)
                {
                    spared.insert(path);
                }
            }
        }
        spared
    }
}

pub(super) fn is_blob(path: &Path, object: &[u8]) -> bool {
    let algorithm =
        if object.len() == 32 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY };
    read_real(path, SETTINGS_LIMIT).is_ok_and(|content| {
        let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
        digest::digest(algorithm, &blob).as_ref() == object
    })
}
