//! The programs through which git in a committing box reaches appbox.

use super::runtime::RuntimeFacts;
use super::tools::START_OF_WRAPPERS;
use crate::policy::ProjectPolicy;
use crate::project::Project;

/// git runs `git-remote-VCS` for a remote whose config names that `vcs`.
pub const GIT_VCS: &str = "appbox";
pub const GIT_SIGNER: &str = "appbox-git-sign";

/// Each one's name and text.
pub fn all(project: &Project, policy: &ProjectPolicy, own: &RuntimeFacts) -> Vec<(String, String)> {
    let (mut wrappers, appbox) = (Vec::new(), own.own_command_line());
    let Some(committing) = &project.committing else { return wrappers };
    let calling = |command| format!("#!/bin/sh\nexec {appbox} {command} -- \"$@\"\n");
    if policy.transfers_outside() {
        wrappers.push((format!("git-remote-{GIT_VCS}"), calling("git-remote")));
    }
    if policy.may_sign() {
        wrappers.push((GIT_SIGNER.into(), calling("git-sign")));
    }
    let mut masked = project.survey.hidden.keys().chain(project.survey.protected.keys());
    let has_masks = masked.any(|path| path != ".git");
    let lacks_remotes = !policy.transfers_outside()
        && !committing.repository.config(&project.user_git.home).remote_urls().is_empty();
    if has_masks || lacks_remotes {
        let facts = format!(
            "appbox() {{ {appbox} \"$@\"; }}\nhas_masks() {{ {has_masks}; }}\nlacks_remotes() {{ {lacks_remotes}; }}"
        );
        let body = include_str!("../../share/git-wrapper.sh");
        wrappers.push((
            "git".into(),
            format!("{START_OF_WRAPPERS}\n{facts}\n{body}\nrun_real \"$@\"\n"),
        ));
    }
    wrappers
}
