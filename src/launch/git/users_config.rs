//! The config with which the user's git acts for a box.
//!
//! An earlier box may have written the repository's own config. So nothing is taken from that which
//! could start another program, write a file, or send the user's login elsewhere.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::machine::{Machine, resolve};
use crate::project::Project;
use crate::project::git::Repository;
use crate::project::git::config::{ConfigEntry, GitConfig, Setting, expand, setting};
use crate::text::{is_listed, shown};

const FOR_TRANSFERS: &str = include_str!("../../../share/settings/git-transfers.txt");
const FOR_SIGNING: &str = "gpg.*";
const PLAIN_KEYS: &str = include_str!("../../../share/settings/git-plain.txt");
const SSH_CONFIGS: &str = "*/.ssh/*config*\n*ssh_config";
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
        let home = &self.machine.dirs.home;
        self.repository.config_with(Setting {
            remote_urls: &self.repository.config(home).remote_urls(),
            may_include: &|file| self.machine.is_out_of_boxes_reach(file),
            ..Setting::without_repository(home)
        })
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
        let value = value.replace(" $HOME/", " ~/").replace("=$HOME/", "=~/");
        let words = shlex::split(value.trim_start_matches('!')).unwrap_or_default();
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
        let has_shell_code = value.contains(|c: char| "$`;&|<>(){}*?[%#\\\n".contains(c));
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        if is_trusted || (!has_shell_code && self.is_harmless(key, &value, &words)) {
            return Ok(());
        }
        Err(Error::new(format!(
            "git's {} is in a config that a box may have written, and appbox does not obey it there",
            shown(key)
        ))
        .hint("move it to a global config that lies in no project; `includeIf \"gitdir:…\"` keeps it to this one"))
    }

    fn is_harmless(&self, key: &str, value: &str, words: &[&str]) -> bool {
        let is_one_of = |program: &str, names: &[&str]| match program.rsplit_once('/') {
            Some((_, name)) => names.contains(&name) && self.is_safe(program),
            None => names.contains(&program),
        };
        let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match (key.rsplit('.').next().unwrap_or(key), words) {
            ("sshcommand", [program, options @ ..]) => {
                is_one_of(program, &["ssh"]) && self.are_harmless_for_ssh(options)
            }
            ("helper", [program, "auth", "git-credential"]) => is_one_of(program, &["gh", "glab"]),
            ("helper", ["cache", ..]) => (value.strip_prefix("cache --timeout"))
                .map_or(value == "cache", |time| {
                    time.trim_start_matches([' ', '=']).parse::<u32>().is_ok()
                }),
            // git runs `git credential-NAME`.
            ("helper", _) => is_word(value),
            ("program", _) => is_one_of(value, &SIGNERS),
            ("sslcainfo" | "sslcapath" | "sslcert" | "sslkey", _) => self.is_safe(value),
            ("proxy", _) => value.is_empty(),
            // These serve only to check signatures.
            ("allowedsignersfile" | "revocationfile" | "mintrustlevel", _) => true,
            _ => false,
        }
    }

    fn are_harmless_for_ssh(&self, options: &[&str]) -> bool {
        let mut words = options.iter().copied();
        while let Some(word) = words.next() {
            let (flag, attached) = word.split_at_checked(2).unwrap_or_default();
            let takes_none = ["-4", "-6", "-a", "-q", "-x"].contains(&word);
            let value = if takes_none || !attached.is_empty() {
                attached
            } else {
                words.next().unwrap_or_default()
            };
            let (name, setting) = value.split_once(['=', ' ']).unwrap_or_default();
            let is_one_file = !setting.contains(char::is_whitespace) && self.is_safe(setting);
            let is_harmless = match (flag, &*name.to_lowercase()) {
                ("-l" | "-p", _) => true,
                ("-i", _) => self.is_safe(value),
                // ssh quotes the lines that it cannot read, and the app sees its errors.
                ("-F", _) => {
                    ["none", "/dev/null"].contains(&value)
                        || (self.is_safe(value)
                            && !value.contains("..")
                            && is_listed(SSH_CONFIGS, value))
                }
                ("-o", "identityfile" | "identityagent") => is_one_file || setting == "none",
                // ssh adds to this one.
                ("-o", "userknownhostsfile") => {
                    is_one_file && (setting == "/dev/null" || setting.ends_with("known_hosts"))
                }
                ("-o", name) => PLAIN_SSH_OPTIONS.contains(&name),
                _ => takes_none,
            };
            if !is_harmless {
                return false;
            }
        }
        true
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
