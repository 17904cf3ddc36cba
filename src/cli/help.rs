//! The list of commands in `appbox --help`, grouped by task.

use std::ffi::OsString;

use clap::Command;
use clap::builder::StyledStr;

/// Each heading, with the first command under it. The others follow in the order of their definition.
const GROUPS: [(&str, &str); 6] = [
    ("Install apps", "search"),
    ("Run them", "run"),
    ("Grant and check access", "requests"),
    ("See, take or undo their work", "changes"),
    ("Look after their homes", "adopt"),
    ("Set up this machine", "doctor"),
];

const FIRST_STEPS: &str = "\
First steps:
  appbox install APP --preset work    then type APP in a project
  appbox undo                         if that went wrong
  appbox help COMMAND                 for a command's flags";

/// clap has one heading for all commands, so each group is laid out as the help of a command of its own.
pub fn grouped(root: Command, words: &[OsString]) -> Command {
    if words.get(1).is_some_and(|name| root.find_subcommand(name).is_some()) {
        return root;
    }
    let mut groups: Vec<Command> = Vec::new();
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()) {
        let heading = GROUPS.iter().find(|(_, first)| *first == command.get_name());
        if let Some(group) =
            heading.map(|(heading, _)| empty_group(heading)).or_else(|| groups.pop())
        {
            groups.push(group.subcommand(command.clone()));
        }
    }
    let mut template = StyledStr::from("{about}\n\n{usage-heading} {usage}\n\n");
    for mut group in groups {
        template.push_str(&format!("{}\n", group.render_help().ansi()));
    }
    let bold = root.get_styles().get_header();
    template
        .push_str(&format!("{bold}Options:{bold:#}\n{{options}}\n\n{FIRST_STEPS}{{after-help}}"));
    root.help_template(template)
}

fn empty_group(heading: &'static str) -> Command {
    Command::new("")
        .subcommand_help_heading(heading)
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .max_term_width(100)
        .help_template("{all-args}")
}
