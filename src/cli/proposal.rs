//! What `install` and `import` tell the user before and after.

use super::{info, output};
use crate::desktop::{self, Reach, Shell};
use crate::error::Result;
use crate::install::Proposal;
use crate::manifest::Preset;
use crate::names::HomeName;
use crate::store::Home;
use crate::text::shown;

/// Shows what it may touch, and fails unless the user agrees.
pub fn present(proposal: &Proposal<'_>, question: &str, already_agreed: bool) -> Result<()> {
    show(proposal);
    output::confirm(question, already_agreed)
}

/// The same, with `work` offered beside it. Returns whether the user has chosen that.
pub fn present_with_presets(proposal: &Proposal<'_>, question: &str) -> Result<bool> {
    show(proposal);
    let more = proposal.policy_with(Preset::Work)?.widenings(&proposal.policy, false);
    output::say(&format!(
        "That is the preset `strict`. With the preset `work` it may also:\n  {}\nWith `work`, `appbox undo` can take a run back.",
        more.join("\n  ")
    ));
    match output::answer_to(question, "or w for work: ")?.as_str() {
        "y" | "yes" | "s" | "strict" => Ok(false),
        "w" | "work" => Ok(true),
        _ => Err(output::declined()),
    }
}

fn show(proposal: &Proposal<'_>) {
    let record = &proposal.app.record;
    let mut lines = info::program_in_words(
        &proposal.machine.dirs,
        &proposal.policy,
        record.program.as_deref(),
        record.fetched.as_ref(),
    );
    lines.extend(
        proposal
            .passed_over
            .clone()
            .map(|why| ("Program", format!("the one on your PATH is passed over: {why}"))),
    );
    lines.extend(proposal.machine.permissions(&proposal.policy));
    output::say(&format!("{}\n{}", info::title(&proposal.policy), output::topics(&lines)));
}

/// What is left to do before typing its name works.
pub fn say_what_remains(proposal: &Proposal<'_>) {
    let (machine, name) = (proposal.machine, &proposal.app.name);
    for missing in proposal.policy.needs.iter().filter(|need| {
        proposal.policy.rootfs.is_none() && machine.trusted_program(need.as_str()).is_err()
    }) {
        output::say(&format!("It also needs `{missing}`, which is not on PATH: install that too."));
    }
    let home = HomeName::main(name);
    if Home::has_vanished(&machine.dirs, &home) {
        output::notice(&Home::vanished(&machine.dirs, &home).to_string());
    }
    if desktop::has_mime_types(&machine.dirs, name) {
        output::say(
            "Where you have chosen no default app for its kinds of file or link, your desktop may now use this one.",
        );
    }
    let cure = Shell::of_user().cure(machine);
    output::say(&match desktop::reach(machine, name) {
        Reach::Shim if machine.programs_named(name.as_str().as_ref()).next().is_some() => {
            format!(
                "Typing `{name}` now runs it in its box. In a shell that has run it before, first: hash -r"
            )
        }
        Reach::Shim => format!("Typing `{name}` now runs it in its box."),
        Reach::Shadowed(first) => format!(
            "Typing `{name}` still runs {}, NOT in a box: it comes before the shim on PATH. To fix that:\n  {cure}",
            shown(first)
        ),
        Reach::Nothing => format!(
            "Typing `{name}` does not reach the shim yet: its directory is not on PATH. To fix that:\n  {cure}"
        ),
    });
}
