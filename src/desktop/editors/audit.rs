//! Finding the editors' settings that would start an installed agent outside its box, or unfiltered.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::panel::{Panel, wrapper_file};
use super::setting::Editor;
use crate::desktop::shim::{Reach, reach, shim_file};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::manifest::{Document, Syntax};
use crate::policy::Policy;
use crate::text::shown;
use crate::tree;

/// VS Code and its forks: the directory of each one's settings, and of its extensions in the home.
const VSCODES: [(&str, &str); 5] = [
    ("Code", ".vscode"),
    ("Code - Insiders", ".vscode-insiders"),
    ("Code - OSS", ".vscode-oss"),
    ("VSCodium", ".vscode-oss"),
    ("Cursor", ".cursor"),
];
const ZED_AS_FLATPAK: &str = "dev.zed.Zed/config/zed/settings.json";
const MAX_NEOVIM_ENTRIES: usize = 2000;

/// An installed app that an editor might start.
pub struct Agent(pub Policy);

impl Agent {
    pub fn program(&self) -> &str {
        self.0.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    /// Adapters and packages are called after it, as in `demo-acp` and `@maker/demo-cli`.
    fn is_named_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let is_word = |(at, name): (usize, &str)| {
            !text[..at].ends_with(char::is_alphanumeric)
                && !text[at + name.len()..].starts_with(char::is_alphanumeric)
        };
        [self.program(), self.0.app.as_str()]
            .iter()
            .any(|name| text.match_indices(&name.to_lowercase()).any(is_word))
    }

    fn cure(&self, editor: Editor) -> String {
        let app = &self.0.app;
        match editor == Editor::Vscode || self.0.acp.is_spoken() {
            true => format!(
                "use the setting that this prints instead: appbox editor {} {app}",
                editor.name()
            ),
            false => {
                format!("{app} speaks no ACP itself; docs/editors.md says how to box its adapter")
            }
        }
    }
}

/// Returns each finding with its cure.
pub fn audit(machine: &Machine, panel: &Panel, agents: &[Agent]) -> Vec<Error> {
    let dirs = &machine.dirs;
    let auditor = Auditor { machine, agents };
    let mut outcomes = vec![
        auditor.acp_servers(Editor::Zed, &Editor::Zed.settings_file(dirs)),
        auditor.acp_servers(Editor::Zed, &dirs.app_homes().join(ZED_AS_FLATPAK)),
        auditor.acp_servers(Editor::Jetbrains, &Editor::Jetbrains.settings_file(dirs)),
        Ok(auditor.neovim()),
    ];
    outcomes
        .extend(VSCODES.map(|(settings, extensions)| auditor.panel(panel, settings, extensions)));
    outcomes.into_iter().flat_map(|outcome| outcome.unwrap_or_else(|error| vec![error])).collect()
}

struct Auditor<'a> {
    machine: &'a Machine,
    agents: &'a [Agent],
}

impl Auditor<'_> {
    fn read_json(&self, file: &Path) -> Result<Value> {
        let bytes = tree::read_trusted(file)?.unwrap_or_default();
        let document = Document::parse(Syntax::Json, &bytes).map(Document::into_value);
        document.ok_or_else(|| {
            Error::new(format!(
                "{} is not JSON, so its agents were not checked",
                self.machine.dirs.short(file)
            ))
            .hint("mend it, and run `appbox doctor` again")
        })
    }

    fn acp_servers(&self, editor: Editor, file: &Path) -> Result<Vec<Error>> {
        let (settings, mut findings) = (self.read_json(file)?, Vec::new());
        for (name, server) in settings["agent_servers"].as_object().into_iter().flatten() {
            let arguments = server["args"].as_array().into_iter().flatten();
            let arguments: Vec<&str> = arguments.filter_map(Value::as_str).collect();
            let trouble = match server["command"].as_str() {
                Some(command) => self.judge_command(command, &arguments),
                // The editor then downloads the agent of that name.
                None => self.named_in(name).map(|agent| (agent, "outside any box")),
            };
            findings.extend(trouble.map(|(agent, how)| {
                let place = self.machine.dirs.short(file);
                Error::new(format!("\"{}\" in {place} starts {} {how}", shown(name), agent.0.app))
                    .hint(agent.cure(editor))
            }));
        }
        Ok(findings)
    }

    fn named_in(&self, text: &str) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.is_named_in(text))
    }

    /// Returns the agent that it starts wrongly, and how.
    fn judge_command(&self, command: &str, arguments: &[&str]) -> Option<(&Agent, &'static str)> {
        let machine = self.machine;
        let unfiltered = |agent, given: &[&str]| {
            let Agent(policy): &Agent = agent;
            let given: Vec<OsString> = given.iter().map(Into::into).collect();
            (!policy.acp.filters(&given)).then_some((
                agent,
                "in its box, but with no filter, so the editor would run its commands",
            ))
        };
        let real = self.locate(command);
        if real.as_ref() == Some(&machine.own.executable) || Path::new(command).ends_with("appbox")
        {
            let (at, agent) = arguments.iter().enumerate().find_map(|(at, word)| {
                Some((at, self.agents.iter().find(|agent| agent.0.app.as_str() == *word)?))
            })?;
            return match arguments[..at].iter().rfind(|flag| flag.starts_with("--acp")) {
                Some(&"--acp" | &"--acp=true") => None,
                Some(_) => Some((agent, "in its box, but with the filter turned off")),
                None => unfiltered(agent, &arguments[at + 1..]),
            };
        }
        let is_shim = |agent: &&Agent| {
            real.is_some() && shim_file(&machine.dirs, &agent.0.app).canonicalize().ok() == real
        };
        if let Some(agent) = self.agents.iter().find(is_shim) {
            let has_rival = !command.contains('/')
                && matches!(reach(machine, &agent.0.app), Reach::Shim)
                && machine.programs_named(command.as_ref()).next().is_some();
            return match has_rival {
                true => {
                    Some((agent, "outside any box, unless the editor's PATH has the shim first"))
                }
                false => unfiltered(agent, arguments),
            };
        }
        // A model's name is no agent's, and nor is the user's own.
        let home = machine.dirs.home.to_string_lossy();
        let before = [""].iter().chain(arguments);
        let others =
            arguments.iter().zip(before).filter(|(_, before)| !["-m", "--model"].contains(before));
        let program = command.rsplit('/').next().unwrap_or_default();
        let mut words =
            [program].into_iter().chain(others.map(|(word, _)| word.trim_start_matches(&*home)));
        words.find_map(|word| self.named_in(word)).map(|agent| (agent, "outside any box"))
    }

    fn locate(&self, command: &str) -> Option<PathBuf> {
        let path = match command.strip_prefix("~/") {
            Some(rest) => self.machine.dirs.home.join(rest),
            None if command.contains('/') => command.into(),
            None => self.machine.on_path(command.as_ref()).next()?,
        };
        path.canonicalize().ok()
    }

    fn panel(&self, panel: &Panel, settings: &str, extensions: &str) -> Result<Vec<Error>> {
        let dirs = &self.machine.dirs;
        let fitting: Vec<&Agent> =
            self.agents.iter().filter(|it| it.program() == panel.program).collect();
        let Some(agent) = fitting.first() else { return Ok(Vec::new()) };
        let file = dirs.config.with_file_name(settings).join("User/settings.json");
        let values = self.read_json(&file)?;
        let prefix = panel.setting.split_inclusive('.').next().unwrap_or_default();
        let has_settings =
            values.as_object().is_some_and(|all| all.keys().any(|key| key.starts_with(prefix)));
        let mut installed = dirs
            .home
            .join(extensions)
            .join("extensions")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        // Two forks share a directory of extensions, so only VS Code itself counts without settings of its own.
        let has_extension = (settings == VSCODES[0].0 || file.exists())
            && installed.any(|it| {
                it.file_name().to_string_lossy().to_lowercase().starts_with(&panel.extension)
            });
        let wrapper = values[&panel.setting].as_str().and_then(|command| self.locate(command));
        let is_ours = |it: &&Agent| {
            wrapper.is_some() && wrapper_file(dirs, &it.0.app).canonicalize().ok() == wrapper
        };
        if !(has_settings || has_extension) || fitting.iter().any(is_ours) {
            return Ok(Vec::new());
        }
        let what = format!(
            "the panel of {settings} starts {} outside any box, since `{}` in {} is not appbox's wrapper",
            agent.0.app,
            panel.setting,
            dirs.short(&file)
        );
        Ok(vec![Error::new(what).hint(agent.cure(Editor::Vscode))])
    }

    /// Lua is a program, so this goes by the words in each file.
    fn neovim(&self) -> Vec<Error> {
        let dirs = &self.machine.dirs;
        let entries = WalkDir::new(Editor::Neovim.settings_file(dirs).with_file_name(""))
            .follow_links(true)
            .sort_by_file_name();
        let mut findings = Vec::new();
        for entry in entries
            .into_iter()
            .filter_entry(|it| it.file_name() != ".git")
            .take(MAX_NEOVIM_ENTRIES)
            .flatten()
        {
            if entry.path().extension().is_none_or(|extension| extension != "lua") {
                continue;
            }
            let bytes = tree::read_trusted(entry.path()).ok().flatten().unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let code: String = text
                .split_inclusive('\n')
                .filter(|line| !line.trim_start().starts_with("--"))
                .collect();
            if !(code.contains("acp") || code.contains("codecompanion")) || code.contains("appbox")
            {
                continue;
            }
            for agent in self.agents.iter().filter(|agent| agent.is_named_in(&code)) {
                let what = format!(
                    "{} names {} and not appbox, so Neovim may start it outside any box",
                    dirs.short(entry.path()),
                    agent.0.app
                );
                findings.push(Error::new(what).hint(agent.cure(Editor::Neovim)));
            }
        }
        findings
    }
}
