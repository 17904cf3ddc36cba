//! What a box gets of the user's git config.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::tools::Wish;
use crate::credentials;
use crate::machine::{Machine, read_real};
use crate::manifest::Socket;
use crate::policy::{Kind, PathRules, Policy, lies_among_secrets};
use crate::project::git::UserConfig;
use crate::project::git::config::{ConfigEntry, expand, setting};
use crate::text::is_listed;
use crate::tree::SETTINGS_LIMIT;

/// Where the files lie that the config names.
const DIRECTORY: &str = "/.appbox/git";
const ALLOWED: &str = include_str!("../../share/settings/git.txt");
/// The keys that name a file to be copied, each with the name that git looks for by default.
const FILES: [(&str, Option<&str>); 3] = [
    ("core.excludesfile", Some("ignore")),
    ("core.attributesfile", Some("attributes")),
    ("commit.template", None),
];
const USUAL_NAMES: [&str; 7] =
    ["attributes", "excludes", "githooks", "git-hooks", "git_hooks", "gitmessage", "ignore"];
const HOOKS: &str = "core.hookspath";
/// The last parts of the keys whose values are commands.
const COMMANDS: [&str; 9] =
    ["editor", "pager", "external", "textconv", "command", "driver", "clean", "smudge", "process"];

#[derive(Default)]
pub struct GitSettings {
    pub text: Vec<u8>,
    /// By their paths in the box.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// The programs and hooks that it names.
    pub wishes: Vec<Wish>,
    pub editor: Option<String>,
    pub left_out: BTreeSet<String>,
}

struct Writer<'a> {
    machine: &'a Machine,
    policy: &'a Policy,
    /// No box has been able to write any of the config's files.
    is_trusted: bool,
    settings: GitSettings,
}

impl GitSettings {
    pub fn of(machine: &Machine, policy: &Policy, user: &UserConfig) -> Self {
        let is_trusted = user.is_trusted(machine);
        let mut writer = Writer { machine, policy, is_trusted, settings: Self::default() };
        let mut text = Vec::new();
        for (key, name) in FILES.into_iter().filter(|(key, _)| user.config.get(key).is_none()) {
            let copy = name.and_then(|name| writer.copy(&user.config_dir.join(name)));
            text.extend(copy.and_then(|copy| setting(key, copy.as_ref())).unwrap_or_default());
        }
        text.extend(writer.text_of(&user.config.entries));
        Self { text, ..writer.settings }
    }
}

impl Writer<'_> {
    fn text_of(&mut self, entries: &[ConfigEntry]) -> Vec<u8> {
        let mut text = Vec::new();
        for entry in entries {
            let line = match entry {
                ConfigEntry::Value(key, value) => {
                    let line = self.line(key, value);
                    self.settings.left_out.extend(line.is_none().then(|| without_subsection(key)));
                    line
                }
                ConfigEntry::OnBranch { condition, entries } => {
                    let included = self.text_of(entries);
                    setting(
                        &format!("includeIf.{condition}.path"),
                        self.add_file(included).as_ref(),
                    )
                }
            };
            text.extend(line.unwrap_or_default());
        }
        text
    }

    fn line(&mut self, key: &str, value: &OsStr) -> Option<Vec<u8>> {
        let (home, text) = (&self.machine.dirs.home, value.to_string_lossy());
        if FILES.iter().any(|(known, _)| *known == key) {
            return setting(key, self.copy(&expand(value, home, home))?.as_ref());
        }
        if key == HOOKS && self.policy.user_tools {
            let dir = expand(value, "".as_ref(), home);
            if dir.is_absolute() {
                self.settings.wishes.push(Wish::Settings(self.may_name(&dir)?.into()));
            }
            return setting(key, dir.as_ref());
        }
        let has_login = key.contains("://")
            && credentials::without_tokens(key) != key
            && !key.contains("ssh://");
        if !is_listed(ALLOWED, key)
            || has_login
            || credentials::are_in(&text)
            || self.only_leads_to_ssh(key, &text)
        {
            return None;
        }
        let is_command = COMMANDS.iter().any(|last| key.rsplit('.').next() == Some(last));
        if self.is_trusted && (is_command || text.starts_with('!')) {
            self.settings.wishes.extend(Wish::for_command(&text, home));
        }
        if key == "core.editor" {
            self.settings.editor = Some(text.into());
        }
        setting(key, value)
    }

    /// Without a key, ssh gets nothing that https would have got from the same host.
    fn only_leads_to_ssh(&self, key: &str, value: &str) -> bool {
        let has_agent =
            self.policy.desktop.sockets.iter().any(|socket| socket.value == Socket::SshAgent);
        let base = key.strip_prefix("url.").and_then(|rest| rest.strip_suffix(".insteadof"));
        let host = value.strip_prefix("https://").and_then(|rest| rest.split('/').next());
        base.zip(host).is_some_and(|(base, host)| {
            let is_ssh = base.starts_with("ssh://") || !base.contains("://");
            !has_agent && is_ssh && base.split(['@', ':', '/']).any(|part| part == host)
        })
    }

    /// A config that an app may have written gets only what is called like one of git's files.
    fn may_name<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        (self.is_trusted || name == "hooks" || USUAL_NAMES.iter().any(|usual| name.contains(usual)))
            .then_some(path)
    }

    /// Returns where the box has it.
    fn copy(&mut self, file: &Path) -> Option<PathBuf> {
        let real =
            self.machine.resolve_trusted(self.may_name(file)?).ok().filter(|it| it.exists)?.real;
        let is_secret =
            PathRules::hidden(&[], &[]).ok()?.matched(&real, Kind::File, false).is_some()
                || lies_among_secrets(&real)
                || self.machine.own.is_private(&real);
        let content = read_real(&real, SETTINGS_LIMIT).ok()?;
        (!is_secret && !credentials::are_in(&String::from_utf8_lossy(&content)))
            .then(|| self.add_file(content))
    }

    fn add_file(&mut self, content: Vec<u8>) -> PathBuf {
        let path = Path::new(DIRECTORY).join(self.settings.files.len().to_string());
        self.settings.files.push((path.clone(), content));
        path
    }
}

/// A subsection is often an address, and may hold a token.
fn without_subsection(key: &str) -> String {
    match key.split_once('.').zip(key.rsplit_once('.')) {
        Some(((section, rest), (_, name))) if rest != name => format!("{section}.*.{name}"),
        _ => key.into(),
    }
}
