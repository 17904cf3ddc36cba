//! Files that are secret only if they are untracked, or by what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ring::digest;

use super::Project;
use super::findings::Survey;
use crate::host::git::Repository;
use crate::host::resolve::{read_real, resolve};
use crate::policy::{Condition, Kind};
use crate::text::stable_hash;
use crate::tree::SETTINGS_LIMIT;

/// Of a copy without its tokens. A larger file is hidden whole.
const MAX_REDACTED: usize = 64 << 10;
/// In the keys of npm's and yarn's files, in lower case.
const CREDENTIAL_KEYS: [&str; 5] = ["_auth", "_password", "npmauthtoken", "npmauthident", "_token"];

/// `None` if it cannot be read, which a box might yet manage.
fn content_of(path: &Path) -> Option<Vec<u8>> {
    read_real(&resolve(path).ok()?.real, SETTINGS_LIMIT).ok()
}

/// Whether what is at `path` fits the condition, leaving git aside.
pub fn holds_secret(condition: Condition, path: &Path) -> bool {
    let text = || content_of(path).map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', ""));
    match condition {
        Condition::Always | Condition::Untracked => true,
        Condition::PrivateKey => text().is_none_or(|text| text.contains("PRIVATE KEY")),
        Condition::Tokens => text().is_none_or(|text| text.lines().any(has_token)),
    }
}

/// Also in a comment. A value that only names a variable is no token.
fn has_token(line: &str) -> bool {
    let mut pieces = line.split("${");
    let first = pieces.next().unwrap_or_default().to_lowercase();
    let text = pieces.fold(first, |text, piece| {
        text + &piece.split_once('}').map_or(piece, |(_, rest)| rest).to_lowercase()
    });
    let is_value = |text: &str| text.contains(|c: char| !c.is_whitespace() && !"\"'=:".contains(c));
    let values = CREDENTIAL_KEYS.iter().filter_map(|key| Some(text.split_once(key)?.1));
    let login = text
        .split_once("://")
        .and_then(|(_, rest)| Some(rest.split('/').next()?.rsplit_once('@')?.0));
    // A password may be a variable, and its user's name is then no secret.
    let password = login.map(|login| login.split_once(':').map_or(login, |(_, password)| password));
    values
        .map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()))
        .chain(password)
        .any(is_value)
        || text.contains("private key")
}

/// `None` if no useful copy can be made.
fn without_tokens(path: &Path) -> Option<Vec<u8>> {
    let text = String::from_utf8(content_of(path)?).ok()?;
    if text.len() > MAX_REDACTED || text.contains('\0') {
        return None;
    }
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        // An address stays, lest a private package be asked of a public registry.
        let (address, _) = crate::names::WebUrl::without_login(line);
        if !has_token(&address) {
            kept += &address;
        }
    }
    Some(kept.into_bytes())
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
                survey.links.insert(path.clone());
            } else if path.ends_with("conda-meta/state") {
                survey.redacted.insert(path.clone(), b"{}".into());
            } else if condition == Condition::Tokens {
                survey.redacted.extend(without_tokens(&real).map(|text| (path.clone(), text)));
            }
            survey.hidden.insert(path, rule);
        }
    }

    /// Whether a path that has turned up during a run is to be hidden.
    pub fn is_new_secret(&self, path: &Path, kind: Kind) -> bool {
        let Some((_, condition)) = self.hide.matched(path, kind, false) else { return false };
        let was_judged = self.survey.suspects.contains_key(path);
        match condition {
            Condition::Always => true,
            Condition::Tokens => holds_secret(condition, &self.root.join(path)),
            Condition::Untracked if was_judged => false,
            _ => {
                holds_secret(condition, &self.root.join(path))
                    && self.spared([path].into_iter(), &self.survey.work_trees).is_empty()
            }
        }
    }

    /// Those of `paths` that git tracks. An app may be able to write an index, so for a file that
    /// has once been hidden, the index must have its very content.
    fn spared<'a>(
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
            let work_tree: PathBuf = self.root.join(top).components().collect();
            let Some(repository) = Repository::at(&work_tree, &self.root) else { continue };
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

fn is_blob(path: &Path, object: &[u8]) -> bool {
    let algorithm =
        if object.len() == 32 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY };
    read_real(path, SETTINGS_LIMIT).is_ok_and(|content| {
        let blob = [format!("blob {}\0", content.len()).as_bytes(), &content].concat();
        digest::digest(algorithm, &blob).as_ref() == object
    })
}
