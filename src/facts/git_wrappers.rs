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
    if project.committing.is_none() {
        return wrappers;
    }
    let calling = |command| format!("#!/bin/sh\nexec {appbox} {command} -- \"$@\"\n");
    if policy.transfers_outside() {
        wrappers.push((format!("git-remote-{GIT_VCS}"), calling("git-remote")));
    }
    if policy.may_sign() {
        wrappers.push((GIT_SIGNER.into(), calling("git-sign")));
    }
    let mut masked = project.survey.hidden.keys().chain(project.survey.protected.keys());
    if masked.any(|path| path != ".git") {
        let check = include_str!("../../share/check-git.sh");
        let script = format!(
            "{START_OF_WRAPPERS}\nappbox() {{ {appbox} \"$@\"; }}\n{check}\nrun_real \"$@\"\n"
        );
        wrappers.push(("git".into(), script));
    }
    wrappers
}
