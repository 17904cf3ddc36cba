//! Secrets that show in spite of the hiding.

use std::collections::BTreeSet;
use std::path::Path;

use super::Project;
use super::hard_links::MAX_ENTRIES;
use crate::text::{shown, some_of, stable_hash};

impl Project {
    /// Changes whenever [`Self::warnings`] might, and is cheaper: it reads no index.
    pub fn warning_causes(&self, home: &Path) -> BTreeSet<u64> {
        let settings = self.repositories.iter().flat_map(|repo| {
            repo.settings_with_credentials(home)
                .into_iter()
                .map(|key| stable_hash(repo.git_dir.join(key)))
        });
        let mode = (self.git_writable && !self.survey.hidden.is_empty()).then_some(0);
        let unchecked = self.unchecked_for_hard_links.iter().map(|path| !stable_hash(path));
        self.survey
            .hidden
            .keys()
            .map(stable_hash)
            .chain(unchecked)
            .chain(settings)
            .chain(mode)
            .chain(self.has_git_crypt_key().then_some(1))
            .collect()
    }

    /// git cannot even tell what has changed without it.
    fn has_git_crypt_key(&self) -> bool {
        self.repository
            .as_ref()
            .is_some_and(|it| it.git_dir.join("git-crypt/keys/default").exists())
    }

    pub fn warnings(&self, home: &Path) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.unchecked_for_hard_links.is_empty() {
            let names: Vec<String> = self.unchecked_for_hard_links.iter().map(shown).collect();
            warnings.push(format!(
                "a hard link from elsewhere in the project to a file in these would show it, as they have more than {MAX_ENTRIES} entries: {}",
                some_of(&names, 5)
            ));
        }
        if self.has_git_crypt_key() {
            warnings.push("the app can read git-crypt's key in .git, and so all that it has ever encrypted. `git-crypt lock` takes it away".into());
        }
        for repository in &self.repositories {
            let prefix = repository.work_tree.strip_prefix(&self.root).unwrap_or(&self.root);
            let hidden: BTreeSet<&Path> = self
                .survey
                .hidden
                .keys()
                .filter_map(|path| path.strip_prefix(prefix).ok())
                .collect();
            if !hidden.is_empty() {
                let tracked: Vec<String> = repository
                    .tracked(&hidden, home)
                    .keys()
                    .map(|path| shown(prefix.join(path)))
                    .collect();
                if !tracked.is_empty() {
                    let risk = if self.git_writable {
                        " (and `git add -A` would commit them as emptied)"
                    } else {
                        ""
                    };
                    warnings.push(format!(
                        "hidden but tracked, so git's history still shows the app{risk}: {}",
                        some_of(&tracked, 5)
                    ));
                }
            }
            let settings: Vec<String> =
                repository.settings_with_credentials(home).into_iter().collect();
            if !settings.is_empty() {
                warnings.push(format!(
                    "the app can read a token or password in git's config ({}), in {}",
                    some_of(&settings, 5),
                    shown(repository.common_dir.join("config"))
                ));
            }
        }
        warnings
    }
}
