//! What a launch says of the things that a box has to go without.

use super::tools::Tools;
use crate::machine::Machine;
use crate::project::Project;
use crate::text::some_of;

/// One line for the programs that are left out, where another would run in their place.
pub fn replaced_programs(machine: &Machine, tools: &Tools) -> Option<String> {
    let mut replaced = Vec::new();
    for (path, why) in &tools.left_out {
        let mut namesakes = machine.programs_named(path.file_name()?);
        let is_first = namesakes.next().is_some_and(|first| first == *path);
        if (is_first && namesakes.next().is_some()) || path.ends_with("bin/python") {
            replaced.push(format!("{} ({why})", machine.dirs.short(path)));
        }
    }
    let list = some_of(&replaced, 3);
    (!replaced.is_empty())
        .then(|| format!("another program runs in place of {list}. `--read` would show it"))
}

/// One line for the dotenv files that stay empty.
pub fn without_stand_in(machine: &Machine, project: &Project) -> Option<String> {
    let mut files = Vec::new();
    for (path, stand_in) in &project.stand_ins {
        if let Err(why) = stand_in {
            files.push(format!("{} ({why})", machine.dirs.short(&project.root.join(path))));
        }
    }
    (!files.is_empty())
        .then(|| format!("empty in the box, with no stand-in: {}", some_of(&files, 3)))
}
