//! Where a box's programs and settings are not those of the user's own shell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::prepared::Launch;
use crate::machine::{is_runnable, resolve_existing};
use crate::plan::MaskKind;
use crate::text::{shown, some_of};

const MAX_NAMED: usize = 8;
const MAX_PROGRAMS: usize = 20_000;

impl Launch {
    /// A line for each directory and reason. It looks at every program on `PATH`, so no launch calls it.
    pub fn programs_that_differ(&self) -> Vec<String> {
        let (machine, tools) = (&self.machine, &self.facts.tools);
        if !self.policy.user_tools || self.facts.rootfs.is_some() {
            return Vec::new();
        }
        let entries = machine.path.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let names: BTreeSet<_> =
            entries.take(MAX_PROGRAMS).map(|entry| entry.file_name()).collect();
        let mut groups: BTreeMap<(PathBuf, &str), Vec<String>> = BTreeMap::new();
        let mut named = BTreeSet::new();
        for name in
            names.iter().filter(|name| !tools.wrappers.contains_key(&*name.to_string_lossy()))
        {
            let Some(outside) = machine.programs_named(name).next() else { continue };
            let inside =
                tools.path.iter().map(|dir| dir.join(name)).find(|path| self.has_program(path));
            if inside.as_ref() == Some(&outside) {
                continue;
            }
            let real = outside.canonicalize().unwrap_or(outside.clone());
            let dir = outside.parent().unwrap_or(&outside).to_owned();
            let reasons = [&outside, &real, &dir].map(|path| tools.left_out.get_key_value(path));
            let reason = reasons.into_iter().flatten().next();
            named.extend(reason.map(|(path, _)| path));
            let instead =
                inside.map(|path| format!(" ({} runs instead)", machine.dirs.short(&path)));
            let why = reason.map_or("it lies elsewhere", |(_, why)| why);
            groups.entry((dir, why)).or_default().push(shown(name) + &instead.unwrap_or_default());
        }
        let of_programs = groups.iter().map(|((dir, why), names)| {
            format!(
                "not in the box, from {}: {}; {why}",
                machine.dirs.short(dir),
                some_of(names, MAX_NAMED)
            )
        });
        let others = tools.left_out.iter().filter(|(path, _)| !named.contains(path));
        of_programs
            .chain(
                others.map(|(path, why)| {
                    format!("not in the box: {}; {why}", machine.dirs.short(path))
                }),
            )
            .collect()
    }

    fn has_program(&self, path: &Path) -> bool {
        let is_hidden = |real: &Path| {
            self.plan
                .masks
                .iter()
                .any(|it| it.how == MaskKind::Hidden && real.starts_with(&it.path))
        };
        is_runnable(path)
            && resolve_existing(path)
                .is_some_and(|it| self.plan.shows(&it.real) && !is_hidden(&it.real))
    }

    /// The keys and variables that the box does not get, by their tools.
    pub fn settings_left_out(&self) -> BTreeMap<&str, Vec<String>> {
        let of_tools = self.facts.tool_settings.left_out.iter().map(|(tool, keys)| (*tool, keys));
        let all = of_tools.chain([("git", &self.facts.git.left_out)]);
        let is_lacking = |key: &&String| {
            !self
                .plan
                .environment
                .iter()
                .any(|(name, _)| key.strip_prefix('$').is_some_and(|it| name == it))
        };
        let lacking = all.map(|(tool, keys)| {
            (tool, keys.iter().filter(is_lacking).map(shown).collect::<Vec<_>>())
        });
        lacking.filter(|(_, keys)| !keys.is_empty()).collect()
    }
}
