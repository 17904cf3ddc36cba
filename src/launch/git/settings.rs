//! git's config for a committing box, and for the user's git when that acts for one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::facts::{BROUGHT_PROGRAMS, GIT_SIGNER, GIT_VCS};
use crate::launch::prepared::Launch;
use crate::machine::{Machine, read_real};
use crate::manifest::Socket;
use crate::project::Project;
use crate::project::git::Repository;
use crate::project::git::config::{self, ConfigEntry, GitConfig, Setting, expand, setting};
use crate::text::{is_listed, shown};
use crate::tree::SETTINGS_LIMIT;

const SIGNING_SWITCHES: [&str; 3] = ["commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"];
/// What the user's git takes from a config that a box may have written. None of it is a program.
const PLAIN_KEYS: &str = "remote.*.url\nremote.*.pushurl\nremote.*.fetch\nremote.*.tagopt\n\
    remote.*.prune\nremote.*.promisor\nremote.*.partialclonefilter\nremote.*.proxy\nurl.*\nhttp.*\n\
    credential.*\nuser.*\nauthor.*\ncommitter.*\ngpg.format\nssh.variant\nprotocol.version\nfetch.prune";
const PROGRAMS_FOR_TRANSFERS: &str = "core.sshcommand\ncore.askpass\ncore.gitproxy\n\
    credential.*helper\nremote.*.uploadpack\nremote.*.receivepack\nremote.*.vcs";
const PROGRAMS_FOR_SIGNING: &str = "gpg.*program\ngpg.ssh.defaultkeycommand";
/// Those of ssh's options that start no program, in lower case.
const PLAIN_SSH_OPTIONS: &str = "batchmode\nconnecttimeout\nidentitiesonly\nidentityagent\n\
    identityfile\nloglevel\nport\nstricthostkeychecking\nuser\nuserknownhostsfile";
/// These have the last word outside.
const NOTHING_ELSE: &str = "[core]\nhooksPath = /dev/null\nfsmonitor = false\nabbrev = 40\n\
    logAllRefUpdates = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n[color]\nui = never\n\
    remote = never\n[log]\nshowSignature = false\n[fetch]\nwriteCommitGraph = false\n\
    recurseSubmodules = no\npruneTags = false\n[push]\nfollowTags = false\nrecurseSubmodules = no\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Act {
    Transfer,
    Sign,
}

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
    // The box's config does not last, so a branch would lose its upstream with each run.
    if !policy.project.git_push.is_empty() && config.get("push.autosetupremote").is_none() {
        set("push.autoSetupRemote", "true");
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

/// Writes the config with which the user's git acts for a box.
pub struct ForUsersGit<'a> {
    pub machine: &'a Machine,
    pub repository: &'a Repository,
    pub act: Act,
    /// For the files that it includes.
    pub dir: &'a Path,
}

impl ForUsersGit<'_> {
    /// Also returns the repository's own part of it.
    pub fn text(&self, project: &Project) -> Result<(Vec<u8>, GitConfig)> {
        let (user, own) = (&project.user_git, self.own_config());
        let of_user = self.text_of(&user.config.entries, user.is_trusted(self.machine))?;
        let of_repository = self.text_of(&own.entries, false)?;
        let last = [self.repository.inert_config(), NOTHING_ELSE.into()].concat();
        Ok(([of_user, of_repository, last].concat(), own))
    }

    /// Without the files that it includes from where an app can write.
    fn own_config(&self) -> GitConfig {
        let (Repository { common_dir, git_dir, .. }, home) =
            (self.repository, &self.machine.dirs.home);
        let mut own = GitConfig::default();
        for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
            for (key, value) in config::parse(&read_real(&file, SETTINGS_LIMIT).unwrap_or_default())
            {
                let path = expand(&value, common_dir, home);
                if key != "include.path" {
                    own.entries.push(ConfigEntry::Value(key, value));
                } else if self.machine.is_out_of_boxes_reach(&path) {
                    own.read(&path, Setting::without_repository(home));
                }
            }
        }
        own
    }

    fn text_of(&self, entries: &[ConfigEntry], is_trusted: bool) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        for entry in entries {
            let line = match entry {
                ConfigEntry::Value(key, value) => self.line(key, value, is_trusted)?,
                ConfigEntry::OnBranch { condition, entries } => {
                    let included = self.text_of(entries, is_trusted)?;
                    let file = self.dir.join(format!("{:x}", crate::text::hash_of_data(&included)));
                    std::fs::write(&file, included).context("cannot write git's config")?;
                    setting(&format!("includeIf.{condition}.path"), file.as_ref())
                }
            };
            text.extend(line.unwrap_or_default());
        }
        Ok(text)
    }

    fn line(&self, key: &str, value: &OsStr, is_trusted: bool) -> Result<Option<Vec<u8>>> {
        let (needed, others) = match self.act {
            Act::Transfer => (PROGRAMS_FOR_TRANSFERS, PROGRAMS_FOR_SIGNING),
            Act::Sign => (PROGRAMS_FOR_SIGNING, PROGRAMS_FOR_TRANSFERS),
        };
        if is_listed(needed, key) {
            self.check_command(key, &value.to_string_lossy(), is_trusted)?;
        } else if is_listed(others, key)
            || key.starts_with("hook.")
            || !(is_trusted || is_listed(PLAIN_KEYS, key))
        {
            return Ok(None);
        }
        let is_url = key.starts_with("remote.") && key.ends_with("url");
        let local = self.local_path(value).filter(|_| is_url);
        Ok(setting(key, &local.map_or(value.into(), OsString::from)))
    }

    /// The directory that a remote's address names, if it is on this machine.
    pub fn local_path(&self, url: &OsStr) -> Option<PathBuf> {
        let text = url.to_string_lossy();
        let has_host = text.split('/').next().is_some_and(|start| start.contains(':'));
        let path = text.strip_prefix("file://").or((!has_host).then_some(&text))?;
        Some(expand(path.as_ref(), &self.repository.work_tree, &self.machine.dirs.home))
    }

    /// appbox runs nothing on the host that a box can have written.
    fn check_command(&self, key: &str, command: &str, is_trusted: bool) -> Result<()> {
        let words = shlex::split(command.trim_start_matches('!')).unwrap_or_default();
        let paths =
            words.iter().flat_map(|word| word.split('=')).filter(|it| it.starts_with(['/', '~']));
        for path in paths.map(|it| expand(it.as_ref(), "/".as_ref(), &self.machine.dirs.home)) {
            if !self.machine.is_out_of_boxes_reach(&path) {
                let (key, path) = (shown(key), shown(path));
                return Err(Error::new(format!(
                    "git's {key} names {path}, where a box has been able to write"
                ))
                .hint("move that file out of the project"));
            }
        }
        let has_shell_code = command.contains(|c: char| "$`;&|<>(){}*?[\\\n".contains(c));
        if is_trusted || (!has_shell_code && is_plain_command(&words)) {
            return Ok(());
        }
        Err(Error::new(format!(
            "git's {} is a command in a config that a box may have written, so appbox does not run it",
            shown(key)
        ))
        .hint("move it to your own git config; `includeIf \"gitdir:…\"` keeps it to this project"))
    }
}

/// Whether none of its arguments can make it run something else.
fn is_plain_command(words: &[String]) -> bool {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let Some((program, arguments)) = words.split_first() else { return true };
    match (program.rsplit('/').next().unwrap_or(program), arguments) {
        _ if program.contains('/') && !program.starts_with(['/', '~']) => false,
        (_, []) | ("cache" | "store", _) | ("gh" | "glab", ["auth", "git-credential"]) => true,
        ("ssh", _) => arguments.chunks(2).all(|option| match option {
            ["-i" | "-F" | "-l" | "-p", _] => true,
            ["-o", setting] => setting
                .split_once('=')
                .is_some_and(|(name, _)| is_listed(PLAIN_SSH_OPTIONS, &name.to_lowercase())),
            _ => false,
        }),
        _ => false,
    }
}
