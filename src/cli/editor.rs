//! `editor`.

use serde_json::json;

use super::output;
use crate::desktop::editors::{self, Agent, Editor, Knowledge};
use crate::desktop::stable_path;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::launch::{Subject, policy_of};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::names::AppName;
use crate::store::Installed;
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// The editor
    #[arg(value_name = "NAME", ignore_case = true)]
    editor: Editor,
    /// An installed app; without one, all that the editor can start
    app: Option<AppName>,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let (machine, knowledge) = (Machine::survey(dirs)?, Knowledge::read()?);
    let agents = match &args.app {
        Some(app) => vec![agent(&machine, app)?],
        None => installed_agents(&machine),
    };
    let setting = match args.editor {
        Editor::Vscode => for_panel(dirs, &knowledge, &agents, args.app.is_some())?,
        editor => {
            let apps = speaking_acp(&agents, args.app.as_ref())?;
            editor.acp_setting(&knowledge, &as_text(stable_path(&machine))?, &apps)
        }
    };
    let part = if args.editor == Editor::Neovim { "the part for your plugin" } else { "this" };
    output::say(&format!("Merge {part} into {}:", dirs.short(&args.editor.settings_file(dirs))));
    output::line(&setting)?;
    if args.editor == Editor::Vscode {
        output::notice(
            "the panel speaks no ACP, so what the app asks of the extension is not filtered",
        );
    }
    Ok(())
}

fn agent(machine: &Machine, app: &AppName) -> Result<Agent> {
    policy_of(machine, &Subject::installed(&machine.dirs, app)?, Layer::default()).map(Agent)
}

/// `doctor` names those that do not load.
pub fn installed_agents(machine: &Machine) -> Vec<Agent> {
    let all =
        Installed::names(&machine.dirs).into_iter().filter_map(|app| agent(machine, &app).ok());
    all.filter(|agent| !agent.0.desktop.is_graphical).collect()
}

fn speaking_acp(agents: &[Agent], named: Option<&AppName>) -> Result<Vec<AppName>> {
    let speakers = agents.iter().filter(|agent| agent.0.acp.is_spoken());
    let apps: Vec<AppName> = speakers.map(|agent| agent.0.app.clone()).collect();
    if !apps.is_empty() {
        return Ok(apps);
    }
    let why = named.map_or("no installed app speaks ACP".into(), |app| {
        format!("{app} does not speak ACP, as far as its manifest says")
    });
    Err(Error::new(why).hint("a manifest names the arguments for that, as in acp = [\"--acp\"]; docs/editors.md says how to box an adapter"))
}

fn for_panel(
    dirs: &Dirs,
    knowledge: &Knowledge,
    agents: &[Agent],
    is_named: bool,
) -> Result<String> {
    let panel = &knowledge.panel;
    let is_fit =
        |agent: &&Agent| agent.program() == panel.program || agent.0.app.as_str() == panel.program;
    // A profile may have the program by another name, so the user's word counts.
    let Some(Agent(policy)) = agents.iter().find(is_fit).or(agents.first().filter(|_| is_named))
    else {
        return Err(Error::new(format!(
            "VS Code's panel runs {}, which is not installed",
            panel.program
        ))
        .hint(format!("appbox install {}", panel.program)));
    };
    if !agents.iter().any(|agent| is_fit(&agent)) {
        output::notice(&format!(
            "the panel works only if {} is {} by another name",
            policy.app, panel.program
        ));
    }
    let wrapper = as_text(editors::write_wrapper(dirs, &policy.app)?)?;
    Ok(format!("{:#}", json!({ &panel.setting: wrapper })))
}

fn as_text(path: std::path::PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|path| {
        Error::new(format!(
            "an editor's settings cannot hold the path {}, which is not UTF-8",
            shown(path)
        ))
    })
}
