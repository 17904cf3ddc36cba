//! What a committing box's git config has beyond the repository's own.

use std::collections::BTreeSet;

use super::steps::deliveries;
use crate::error::{Context, Result};
use crate::facts::{BROUGHT_PROGRAMS, GIT_SIGNER, GIT_VCS};
use crate::launch::prepared::Launch;
use crate::manifest::Socket;
use crate::project::Project;
use crate::project::commits::BRANCHES;
use crate::project::git::Repository;
use crate::project::git::config::{GitConfig, setting};
use crate::tree;

const SIGNING_SWITCHES: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
const UPSTREAMS: &str = "upstreams.json";
const MAX_UPSTREAMS: usize = 200;

pub fn remotes_in(config: &GitConfig) -> BTreeSet<&str> {
    config
        .values()
        .filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"))
        .collect()
}

/// The user's and the repository's own, as git reads them there.
pub fn in_effect(project: &Project, repository: &Repository) -> GitConfig {
    let mut config = project.user_git.config.clone();
    config.entries.extend(repository.config(&project.user_git.home).entries);
    config
}

/// The last lines of the box's config, which lead its git to the broker.
pub fn for_box(
    launch: &Launch,
    project: &Project,
    repository: &Repository,
    notify: &dyn Fn(&str),
) -> Vec<u8> {
    let (policy, config) = (&launch.policy, in_effect(project, repository));
    let mut text = Vec::new();
    let mut set =
        |key: &str, value: &str| text.extend(setting(key, value.as_ref()).unwrap_or_default());
    // The host finds an app's worktrees by their absolute paths.
    set("worktree.useRelativePaths", "false");
    if policy.project.transfers_outside() {
        for remote in remotes_in(&config) {
            set(&format!("remote.{remote}.vcs"), GIT_VCS);
        }
    }
    if !policy.project.git_push.is_empty() {
        // Each tag would be refused, and the push would seem to have failed.
        set("push.followTags", "false");
        if config.get("push.autosetupremote").is_none() {
            set("push.autoSetupRemote", "true");
        }
        for (branch, remote) in upstreams(launch, repository) {
            if config.get(&format!("branch.{branch}.remote")).is_none() {
                set(&format!("branch.{branch}.remote"), &remote);
                set(&format!("branch.{branch}.merge"), &format!("{BRANCHES}{branch}"));
            }
        }
    }
    let switches: Vec<&str> =
        SIGNING_SWITCHES.into_iter().filter(|it| config.is_true(it)).collect();
    // With the user's ssh agent, the repository's own settings may work inside as they are.
    let signs_by_itself = policy.desktop.sockets.iter().any(|it| it.value == Socket::SshAgent)
        && repository.config(&project.user_git.home).is_true(SIGNING_SWITCHES[0]);
    if policy.project.may_sign() {
        // git takes whatever signature such a program prints, be it ssh's.
        set("gpg.format", "openpgp");
        set("gpg.openpgp.program", &format!("{BROUGHT_PROGRAMS}/{GIT_SIGNER}"));
        switches.iter().for_each(|key| set(key, "true"));
    } else if !switches.is_empty() && !signs_by_itself {
        switches.iter().for_each(|key| set(key, "false"));
        notify(&format!(
            "your git signs, but the commits and tags of {0} will be unsigned. To have them signed: appbox override {0} --git-sign",
            policy.app
        ));
    }
    text
}

/// Each branch that a box has pushed, with its remote. A box's config does not last, and the user's
/// is not changed, so this is what remembers them.
fn upstreams(launch: &Launch, repository: &Repository) -> Vec<(String, String)> {
    let bytes = std::fs::read(deliveries(launch, repository).join(UPSTREAMS)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

pub fn note_upstream(
    launch: &Launch,
    repository: &Repository,
    branch: &str,
    remote: &str,
) -> Result<()> {
    let mut all = upstreams(launch, repository);
    if all.iter().any(|(known, _)| known == branch) {
        return Ok(());
    }
    all.insert(0, (branch.into(), remote.into()));
    all.truncate(MAX_UPSTREAMS);
    let file = deliveries(launch, repository).join(UPSTREAMS);
    tree::write_atomically(&file, &serde_json::to_vec(&all).context(UPSTREAMS)?, 0o600)
}
