//! Finding the editors' settings that would start an installed agent outside its box, or unfiltered.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;
use walkdir::WalkDir;

use super::panel::{Panel, Vscode, wrapper_file};
use super::setting::Editor;
use crate::desktop::shim::shim_file;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::manifest::{Document, Syntax};
use crate::policy::Policy;
use crate::text::shown;
use crate::tree;

const ZED_AS_FLATPAK: &str = "dev.zed.Zed/config/zed/settings.json";
/// What these start is not on this machine, or not in its home.
const REMOTE_STARTERS: [&str; 3] = ["docker", "podman", "ssh"];
const UNBOXED: &str = "outside any box";
const UNFILTERED: &str = "in its box, but with no filter, so the editor would run its commands";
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

    /// Whether a run with appbox's `flags` has the filter. `given` are the app's own arguments.
    fn is_filtered(&self, flags: &[&str], given: Option<&[&str]>) -> bool {
        match flags.iter().rfind(|flag| flag.starts_with("--acp")) {
            Some(flag) => *flag != "--acp=false",
            None => given.is_some_and(|given| {
                self.0.acp.filters(&given.iter().map(OsString::from).collect::<Vec<_>>())
            }),
        }
    }

    fn cure(&self, editor: Editor) -> String {
        let app = &self.0.app;
        match editor == Editor::Vscode || self.0.acp.is_spoken() {
            true => format!(
                "give that file the setting that this prints: appbox editor {} {app}",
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
    outcomes.extend(Vscode::all(dirs, panel).iter().map(|vscode| auditor.panel(panel, vscode)));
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
                Some(command) => {
                    let flags = server["env"]["APPBOX_FLAGS"].as_str().unwrap_or_default();
                    self.judge_command(command, flags, &arguments)
                }
                // The editor then downloads the agent of that name.
                None => self.named_in(name).map(|agent| (agent, UNBOXED)),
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
        let named = self.agents.iter().filter(|agent| agent.is_named_in(text));
        // An adapter is meant, rather than the agent that it is called after.
        named.max_by_key(|agent| {
            text.contains(agent.0.app.as_str()).then_some(agent.0.app.as_str().len())
        })
    }

    /// Returns the agent that it starts wrongly, and how. `flags` are those of `APPBOX_FLAGS`.
    fn judge_command(
        &self,
        command: &str,
        flags: &str,
        arguments: &[&str],
    ) -> Option<(&Agent, &'static str)> {
        let (machine, real) = (self.machine, self.locate(command));
        let program = command.rsplit('/').next().unwrap_or_default();
        let flags: Vec<&str> = flags.split_whitespace().collect();
        if real.as_ref() == Some(&machine.own.executable) || program == "appbox" {
            let (at, agent) = arguments.iter().enumerate().find_map(|(at, word)| {
                Some((at, self.agents.iter().find(|agent| agent.0.app.as_str() == *word)?))
            })?;
            // A one-shot box has no manifest whose arguments would count.
            let given = (arguments[0] == "run").then(|| &arguments[at + 1..]);
            let flags = [&flags, &arguments[..at]].concat();
            return (!agent.is_filtered(&flags, given)).then_some((agent, UNFILTERED));
        }
        let is_shim = |agent: &&Agent| {
            real.is_some() && shim_file(&machine.dirs, &agent.0.app).canonicalize().ok() == real
        };
        if let Some(agent) = self.agents.iter().find(is_shim) {
            if !command.contains('/') && machine.programs_named(command.as_ref()).next().is_some() {
                return Some((
                    agent,
                    "outside any box, unless the editor's PATH has the shim first",
                ));
            }
            return (!agent.is_filtered(&flags, Some(arguments))).then_some((agent, UNFILTERED));
        }
        if REMOTE_STARTERS.contains(&program) {
            return None;
        }
        // A model's name is no agent's, and nor is the user's own.
        let home = machine.dirs.home.to_string_lossy();
        let before = [""].iter().chain(arguments);
        let others =
            arguments.iter().zip(before).filter(|(_, before)| !["-m", "--model"].contains(before));
        let mut words =
            [program].into_iter().chain(others.map(|(word, _)| word.trim_start_matches(&*home)));
        words.find_map(|word| self.named_in(word)).map(|agent| (agent, UNBOXED))
    }

    fn locate(&self, command: &str) -> Option<PathBuf> {
        let path = match command.strip_prefix("~/") {
            Some(rest) => self.machine.dirs.home.join(rest),
            None if command.contains('/') => command.into(),
            None => self.machine.on_path(command.as_ref()).next()?,
        };
        path.canonicalize().ok()
    }

    fn panel(&self, panel: &Panel, vscode: &Vscode) -> Result<Vec<Error>> {
        let dirs = &self.machine.dirs;
        let Some(agent) = self.agents.iter().find(|it| it.program() == panel.program) else {
            return Ok(Vec::new());
        };
        let values = self.read_json(&vscode.settings)?;
        let prefix = panel.setting.split_inclusive('.').next().unwrap_or_default();
        let has_settings =
            values.as_object().is_some_and(|all| all.keys().any(|key| key.starts_with(prefix)));
        let wrapper = values[&panel.setting].as_str().and_then(|command| self.locate(command));
        let is_ours = |it: &Agent| {
            wrapper.is_some() && wrapper_file(dirs, &it.0.app).canonicalize().ok() == wrapper
        };
        if !(has_settings || vscode.has_extension) || self.agents.iter().any(is_ours) {
            return Ok(Vec::new());
        }
        let what = format!(
            "the panel starts {} {UNBOXED}, since `{}` in {} is not appbox's wrapper",
            agent.0.app,
            panel.setting,
            dirs.short(&vscode.settings)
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
            let mut code: Vec<&str> =
                text.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
            if !code.iter().any(|line| line.contains("acp") || line.contains("codecompanion")) {
                continue;
            }
            // Such lines are of appbox's own setting, or about a model.
            code.retain(|line| !["appbox", "model"].iter().any(|it| line.contains(it)));
            let code = code.join("\n");
            for agent in self.agents.iter().filter(|agent| agent.is_named_in(&code)) {
                let what = format!(
                    "{} names {} on a line without appbox, so Neovim may start it outside any box",
                    dirs.short(entry.path()),
                    agent.0.app
                );
                findings.push(Error::new(what).hint(agent.cure(Editor::Neovim)));
            }
        }
        findings
    }
}
