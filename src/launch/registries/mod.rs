//! Finding what `@packages` stands for: the registries that the user's settings name, and those that
//! their tools go to. A project has no say in it.

mod managers;
mod learn;

use std::collections::BTreeMap;

use self::learn::Question;
use self::managers::{MANAGERS, Manager};
use super::tool_settings;
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::facts::{Ecosystem, Evidence, Facts, Registries, Registry, ToolSettings};
use crate::machine::Machine;
use crate::manifest::NetworkMode;
use crate::policy::{EnvValue, HostRules, Policy, ProjectPolicy};
use crate::project::Project;

/// Each is two rules, and perhaps a port.
const MAX_REGISTRIES: usize = 64;

/// If one of the launch's host lists has `@packages`.
pub fn add_to(
    facts: &mut Facts,
    machine: &Machine,
    policy: &Policy,
    notify: &dyn Fn(&str),
) -> Result<()> {
    if policy.network.value == NetworkMode::Proxy
        && HostRules::need_registries(&facts.host_layers(policy))
    {
        let settings = trusted(machine, policy, &facts.tool_settings, &mut facts.notices);
        facts.registries = Some(find(machine, policy, &settings, false, notify)?);
    }
    Ok(())
}

/// So that a launch with `policy` need not. `afresh` passes over what has been learnt before. Returns
/// whether it has `@packages`.
pub fn learn_registries(
    dirs: &Dirs,
    policy: &Policy,
    afresh: bool,
    notify: &dyn Fn(&str),
) -> Result<bool> {
    if policy.network.value != NetworkMode::Proxy || !HostRules::need_registries(&policy.hosts) {
        return Ok(false);
    }
    // As in a launch from here, neither programs nor settings in the project count.
    let mut machine = Machine::survey(dirs)?;
    if let Some(root) = Project::root(&machine, &ProjectPolicy::default()) {
        machine.tainted.distrust(&root);
    }
    let settings =
        trusted(&machine, policy, &tool_settings::find(&machine, policy), &mut Vec::new());
    find(&machine, policy, &settings, afresh, notify).map(|_| true)
}

/// The package managers' settings that are surely the user's own.
fn trusted(
    machine: &Machine,
    policy: &Policy,
    all: &ToolSettings,
    notices: &mut Vec<String>,
) -> ToolSettings {
    let mut settings = ToolSettings { ca_files: all.ca_files.clone(), ..ToolSettings::default() };
    for copy in all.copies.iter().filter(|copy| MANAGERS.iter().any(|it| it.name == copy.tool)) {
        match copy.sources.iter().find(|file| !machine.is_out_of_boxes_reach(file)) {
            None => settings.copies.push(copy.clone()),
            Some(file) => notices.push(format!(
                "@packages goes without your settings for {}, since a box can write {}",
                copy.tool,
                machine.dirs.short(file)
            )),
        }
    }
    settings.variables = variables_of(policy, all);
    settings
}

/// Those of the launching shell and of the user's own `--env`, but not a manifest's.
fn variables_of(policy: &Policy, settings: &ToolSettings) -> BTreeMap<String, String> {
    let mut variables = settings.variables.clone();
    // In a project's script, npm has put that project's settings there.
    let is_in_script = std::env::var_os("npm_execpath").is_some();
    variables.retain(|name, _| {
        let is_the_projects = is_in_script && name.starts_with("npm_config_");
        !is_the_projects && !policy.has_word_on(name)
    });
    for (name, value) in policy.env.iter().filter(|(name, _)| policy.has_word_on(name.as_str())) {
        let value = match value {
            EnvValue::Set(text) => Some(crate::credentials::without_tokens(text)),
            EnvValue::Passed => settings.variables.get(name.as_str()).cloned(),
        };
        variables.extend(value.map(|value| (name.to_string(), value)));
    }
    // Any other would have the tools asked again whenever it changes.
    variables.retain(|name, value| {
        let is_about_registries = value.contains("://")
            || ["CHANNEL", "GO", "GLOBALCONFIG"].iter().any(|it| name.contains(it));
        is_about_registries && MANAGERS.iter().any(|manager| manager.has_variable(name))
    });
    variables
}

fn find(
    machine: &Machine,
    policy: &Policy,
    settings: &ToolSettings,
    afresh: bool,
    notify: &dyn Fn(&str),
) -> Result<Registries> {
    let named = named_in(settings);
    let (mut answers, mut asked) = (Vec::new(), Vec::new());
    for manager in &MANAGERS {
        let Some(program) =
            manager.programs.iter().find_map(|name| machine.trusted_program(name).ok())
        else {
            continue;
        };
        let question =
            Question { manager, program, settings: part_of(settings, manager.ecosystem) };
        match question.kept_answer(machine).filter(|learnt| !afresh && !learnt.is_due()) {
            Some(learnt) => answers.push(learnt),
            None => asked.push((question.ask(machine, policy, &named), question)),
        }
    }
    if !asked.is_empty() {
        let names: Vec<&str> = asked.iter().map(|(_, question)| question.manager.name).collect();
        notify(&format!("learning which registries you use, from {}", names.join(", ")));
    }
    for (running, question) in asked {
        let name = question.manager.name;
        match running.and_then(|running| question.hear(machine, running)) {
            Ok(learnt) => {
                if learnt.has_failed() {
                    notify(&format!(
                        "{name} could not download a package, so @packages may lack one of its hosts. To try again: appbox update"
                    ));
                }
                answers.push(learnt);
            }
            Err(error) => {
                notify(&format!("@packages lacks the registries of {name}: {}", error.message))
            }
        }
    }

    let mut registries = Registries { all: Vec::new(), ..named.clone() };
    for registry in
        named.all.into_iter().chain(answers.into_iter().flat_map(|learnt| learnt.registries))
    {
        match registries.all.iter_mut().find(|known| says_all_of(known, &registry)) {
            Some(known) => known.tools.extend(registry.tools),
            None => registries.all.push(registry),
        }
    }
    if registries.all.len() > MAX_REGISTRIES {
        return Err(Error::new(format!(
            "@packages can stand for {MAX_REGISTRIES} registries, and your settings have more"
        ))
        .hint("name the hosts yourself, and go without: --allow-host '!@packages'"));
    }
    Ok(registries)
}

fn says_all_of(known: &Registry, new: &Registry) -> bool {
    let has_path =
        known.path() == new.path() || (new.evidence == Evidence::Download && !known.is_git);
    (known.ecosystem, &known.url.target) == (new.ecosystem, &new.url.target) && has_path
}

fn named_in(settings: &ToolSettings) -> Registries {
    let mut named = Registries::default();
    for manager in &MANAGERS {
        for copy in settings.copies.iter().filter(|copy| copy.tool == manager.name) {
            named.all.extend(manager.registries_in(&copy.text, Evidence::Settings));
            named.files.extend(copy.sources.iter().map(|file| (manager.ecosystem, file.clone())));
        }
        for (name, value) in
            settings.variables.iter().filter(|(name, _)| manager.has_variable(name))
        {
            named.variables.push((manager.ecosystem, name.clone()));
            named.all.extend(manager.registries_in(&format!("{name} {value}"), Evidence::Settings));
        }
    }
    named
}

fn part_of(settings: &ToolSettings, ecosystem: Ecosystem) -> ToolSettings {
    let managers = || MANAGERS.iter().filter(|manager: &&Manager| manager.ecosystem == ecosystem);
    let mut part = settings.clone();
    part.copies.retain(|copy| managers().any(|manager| manager.name == copy.tool));
    part.variables.retain(|name, _| managers().any(|manager| manager.has_variable(name)));
    part
}
