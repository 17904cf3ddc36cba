//! The config with which the user's git acts for a box.
//!
//! An earlier box may have written the repository's own config. So nothing is taken from that which
//! could start another program, write a file, or send the user's login elsewhere.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::machine::{Machine, read_real, resolve};
use crate::project::Project;
use crate::project::git::Repository;
use crate::project::git::config::{self, ConfigEntry, GitConfig, Setting, expand, setting};
use crate::text::{is_listed, shown};
use crate::tree::SETTINGS_LIMIT;

const FOR_TRANSFERS: &str = include_str!("../../../share/settings/git-transfers.txt");
const FOR_SIGNING: &str = "gpg.*";
const PLAIN_KEYS: &str = include_str!("../../../share/settings/git-plain.txt");
const SIGNERS: [&str; 5] = ["gpg", "gpg2", "gpgsm", "op-ssh-sign", "ssh-keygen"];
/// Those of ssh's options that start no program and name no file, in lower case.
const PLAIN_SSH_OPTIONS: [&str; 7] = [
    "batchmode",
    "connecttimeout",
    "identitiesonly",
    "loglevel",
    "port",
    "stricthostkeychecking",
    "user",
];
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
        let keys_of_act = if self.act == Act::Sign { FOR_SIGNING } else { FOR_TRANSFERS };
        if is_listed(PLAIN_KEYS, key) {
            let is_url = key.starts_with("remote.") && key.ends_with("url");
            let local = local_path(value).filter(|_| is_url);
            let local = local
                .map(|it| expand(it.as_ref(), &self.repository.work_tree, &self.machine.dirs.home));
            return Ok(setting(key, &local.map_or(value.into(), OsString::from)));
        }
        if is_listed(keys_of_act, key) {
            self.check(key, &value.to_string_lossy(), is_trusted)?;
        } else if !is_trusted || key.starts_with("hook.") {
            return Ok(None);
        }
        Ok(setting(key, value))
    }

    fn check(&self, key: &str, value: &str, is_trusted: bool) -> Result<()> {
        let words = shlex::split(value.trim_start_matches('!')).unwrap_or_default();
        let mut paths =
            words.iter().flat_map(|word| word.split('=')).filter(|it| it.starts_with(['/', '~']));
        if let Some(path) = paths.find(|path| !self.is_safe(path)) {
            let (key, path) = (shown(key), shown(path));
            return Err(Error::new(format!(
                "git's {key} names {path}, where a box has been able to write"
            ))
            .hint("move that file out of the project"));
        }
        let has_shell_code = value.contains(|c: char| "$`;&|<>(){}*?[%\\\n".contains(c));
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        if is_trusted || (!has_shell_code && self.is_harmless(key, value, &words)) {
            return Ok(());
        }
        Err(Error::new(format!(
            "git's {} is in a config that a box may have written, and appbox does not obey it there",
            shown(key)
        ))
        .hint("move it to your own git config; `includeIf \"gitdir:…\"` keeps it to this project"))
    }

    fn is_harmless(&self, key: &str, value: &str, words: &[&str]) -> bool {
        let is_one_of = |program: &str, names: &[&str]| match program.rsplit_once('/') {
            Some((_, name)) => names.contains(&name) && self.is_safe(program),
            None => names.contains(&program),
        };
        match (key.rsplit('.').next().unwrap_or(key), words) {
            ("sshcommand", [program, options @ ..]) => {
                is_one_of(program, &["ssh"])
                    && options.chunks(2).all(|it| self.is_harmless_for_ssh(it))
            }
            ("helper", [program, "auth", "git-credential"]) => is_one_of(program, &["gh", "glab"]),
            ("helper", ["cache", timeout, ..]) => {
                timeout.starts_with("--timeout") && !value.contains("--s")
            }
            // git runs `git credential-NAME`.
            ("helper", _) => value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            ("program", _) => is_one_of(value, &SIGNERS),
            ("sslcainfo" | "sslcapath" | "sslcert" | "sslkey", _) => self.is_safe(value),
            // These serve only to check signatures.
            ("allowedsignersfile" | "revocationfile" | "mintrustlevel", _) => true,
            _ => false,
        }
    }

    fn is_harmless_for_ssh(&self, option: &[&str]) -> bool {
        match option {
            ["-l" | "-p", _] => true,
            ["-i" | "-F", file] => self.is_safe(file),
            ["-o", setting] => setting.split_once('=').is_some_and(|(name, value)| {
                let is_one_file = !value.contains(char::is_whitespace) && self.is_safe(value);
                match &*name.to_lowercase() {
                    "identityfile" => is_one_file,
                    // ssh adds to this one.
                    "userknownhostsfile" => {
                        is_one_file && (value == "/dev/null" || value.contains("known_hosts"))
                    }
                    name => PLAIN_SSH_OPTIONS.contains(&name),
                }
            }),
            _ => false,
        }
    }

    /// Whether it means the same file to every process, and no box has been able to write that.
    pub fn is_safe(&self, path: &str) -> bool {
        let full = expand(path.as_ref(), "/".as_ref(), &self.machine.dirs.home);
        let Ok(resolved) = resolve(&full) else { return false };
        let mut route =
            resolved.symlinks.iter().map(|symlink| &symlink.path).chain([&resolved.real]);
        (path.starts_with('/') || path.starts_with("~/"))
            && route.all(|step| !step.starts_with("/proc"))
            && self.machine.is_out_of_boxes_reach(&full)
            && !self.machine.own.is_private(&resolved.real)
    }
}

/// The directory that a remote's address names, if it is on this machine.
pub fn local_path(url: &OsStr) -> Option<PathBuf> {
    let text = url.to_string_lossy();
    let has_host = text.split('/').next().is_some_and(|start| start.contains(':'));
    text.strip_prefix("file://").or((!has_host).then_some(&text)).map(Into::into)
}
