//! Following what would run outside: each program on `PATH`, and those that settings name.
//!
//! The user has named none of it to appbox, so each part is checked before it is shown.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::environments::prefix_of;
use super::secrets::{Search, holds_credentials, holds_packages};
use super::table::Table;
use super::wish::Wish;
use super::{ToolFinder, snaps};
use crate::facts::cache::{Cache, Sources};
use crate::machine::{Symlink, is_runnable, matching, read_real, resolve_existing};
use crate::policy::{Kind, lies_among_secrets};
use crate::project::is_secret_file;
use crate::tree::SETTINGS_LIMIT;

/// Outside installations. Each is a mount.
const MAX_PROGRAMS: usize = 400;
const MAX_SHIM_BYTES: u64 = 16 << 10;
/// WSL has Windows' programs on `PATH`, on a filesystem that is slow and cannot hold masks.
const PLAN_9: u64 = 0x0102_1997;
const WHY: &str = "a program on your PATH";
const FOR_SETTINGS: &str = "your settings for a tool";

/// What following some wishes adds.
#[derive(Serialize, Deserialize)]
struct Answer {
    shown: Vec<(PathBuf, String)>,
    symlinks: Vec<(PathBuf, PathBuf)>,
    hidden: Vec<PathBuf>,
    wrappers: BTreeMap<String, String>,
    left_out: BTreeMap<PathBuf, String>,
    pieces: Vec<PathBuf>,
    environments: Vec<PathBuf>,
}

impl ToolFinder<'_> {
    pub(super) fn wishes_of_variables(&self, table: &Table) -> Vec<Wish> {
        let dirs = table.installations.keys().filter_map(std::env::var_os).map(PathBuf::from);
        dirs.filter(|dir| dir.is_absolute()).map(|dir| Wish::Programs(dir.join("bin"))).collect()
    }

    pub(super) fn grant(&mut self, mut wishes: Vec<Wish>, table: &Table) {
        for wish in wishes.extract_if(.., |wish| matches!(wish, Wish::Room(_))).collect::<Vec<_>>()
        {
            self.make_room(wish.path());
        }
        // The box has these already, and the project's are nobody's to follow.
        wishes.retain(|wish| {
            let machine = self.machine;
            !machine.system.contains(wish.path())
                && !self.is_granted(wish.path())
                && wish.path() != machine.dirs.shims()
                && wish.path().exists()
        });
        if wishes.is_empty() {
            return;
        }
        let shown: Vec<&PathBuf> = self.tools.shown.keys().collect();
        let cache = Cache::of(self.machine, &format!("{:?}", (&wishes, shown, &self.machine.path)));
        let answer = cache.answer().unwrap_or_else(|| {
            let (answer, sources) = self.follow_all(&wishes, table);
            cache.keep(&sources, &answer);
            answer
        });
        for (real, why) in &answer.shown {
            // pip and npm would install there.
            if self.show(real, why) && real.starts_with(self.machine.home.real.join(".local/lib")) {
                self.tools.private.insert(real.clone());
            }
        }
        let is_granted = |path: &Path| self.granted.iter().any(|root| path.starts_with(root));
        let holds_grant = |path: &Path| self.granted.iter().any(|root| root.starts_with(path));
        self.tools.hidden.extend(
            answer.hidden.into_iter().filter(|path| !is_granted(path) && !holds_grant(path)),
        );
        self.tools
            .left_out
            .extend(answer.left_out.into_iter().filter(|(path, _)| !is_granted(path)));
        self.environments.extend(answer.environments.into_iter().filter(|path| !is_granted(path)));
        self.tools
            .symlinks
            .extend(answer.symlinks.into_iter().map(|(path, target)| Symlink { path, target }));
        self.tools.wrappers.extend(answer.wrappers);
        self.pieces.extend(answer.pieces);
    }

    /// It goes without the project and the grants, so that the answer holds for every launch.
    fn follow_all(&self, wishes: &[Wish], table: &Table) -> (Answer, Sources) {
        let mut finder = ToolFinder::new(self.machine, Vec::new());
        finder.tools.shown.clone_from(&self.tools.shown);
        finder.checked = Some(Sources::default());
        finder.note(&self.machine.dirs.tainted_directories());
        for wish in wishes {
            finder.note(wish.path());
            match wish {
                Wish::Programs(dir) => finder.add_programs_in(dir, table),
                Wish::Program(path) => finder.add_checked(path, table, 0),
                Wish::Settings(path) => finder.add_settings(path),
                Wish::Room(_) => {}
            }
        }
        for prefix in finder.environments.clone() {
            finder.check_environment(&prefix, table);
        }
        let mut new = finder.tools.shown.clone();
        new.retain(|real, _| !self.tools.shown.contains_key(real) && real.is_dir());
        finder.search_all(&new);
        let ToolFinder { tools, mut pieces, environments, checked, .. } = finder;
        pieces.retain(|path| path.is_dir());
        pieces.sort();
        pieces.dedup();
        let answer = Answer {
            shown: tools
                .shown
                .into_iter()
                .filter(|(real, _)| !self.tools.shown.contains_key(real))
                .collect(),
            symlinks: tools
                .symlinks
                .into_iter()
                .map(|symlink| (symlink.path, symlink.target))
                .collect(),
            hidden: tools.hidden,
            wrappers: tools.wrappers,
            left_out: tools.left_out,
            pieces,
            environments: environments.into_iter().collect(),
        };
        (answer, checked.unwrap_or_default())
    }

    fn leave_out(&mut self, path: &Path, why: &str) {
        self.tools.left_out.insert(path.into(), why.into());
    }

    fn add_programs_in(&mut self, dir: &Path, table: &Table) {
        let Some(resolved) = self.trusted(dir) else {
            return self.leave_out(dir, "an app could have made the link to it");
        };
        let real = &resolved.real;
        let is_windows =
            rustix::fs::statfs(real).is_ok_and(|it| u64::try_from(it.f_type) == Ok(PLAN_9));
        if self.machine.own.is_private(real) || self.machine.system.contains(real) || is_windows {
            return;
        }
        let prefix = real.parent().filter(|_| real.ends_with("bin"));
        if let Some(prefix) = prefix.filter(|prefix| self.is_installation(prefix, table)) {
            self.add_installation(prefix);
        }
        // Of one that is in view, only the symlinks can lead to more.
        let is_in_view = self.is_visible(real);
        let entries = std::fs::read_dir(real).into_iter().flatten().flatten();
        let entries =
            entries.filter(|it| !is_in_view || it.file_type().is_ok_and(|kind| kind.is_symlink()));
        let mut programs: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        programs.sort();
        if is_in_view {
            programs
                .retain(|link| resolve_existing(link).is_some_and(|it| !self.is_visible(&it.real)));
        }
        if programs.len() + self.tools.shown.len() > MAX_PROGRAMS {
            return self.leave_out(dir, &format!("a box gets at most {MAX_PROGRAMS} programs"));
        }
        for program in &programs {
            self.add_checked(program, table, 0);
        }
    }

    fn is_installation(&self, prefix: &Path, table: &Table) -> bool {
        let has_all = |signs: &Vec<PathBuf>| signs.iter().all(|sign| prefix.join(sign).exists());
        let is_shared = self.machine.home.real.join(".local").starts_with(prefix);
        let has_signs =
            || !self.is_written(prefix) && table.signs_of_installations.iter().any(has_all);
        !is_shared
            && !lies_among_secrets(prefix)
            && (self.is_believable_environment(prefix) || has_signs())
    }

    fn add_installation(&mut self, prefix: &Path) {
        if !self.is_visible(prefix) {
            self.show_environment(prefix, "an installation on your PATH");
        }
    }

    fn check_environment(&mut self, prefix: &Path, table: &Table) {
        for pattern in table.check_in_environments.iter().map(|pattern| prefix.join(pattern)) {
            self.note(pattern.parent().unwrap_or(prefix));
            for file in
                matching(&pattern).into_iter().filter(|file| !file.is_symlink() && file.is_file())
            {
                self.hide_if_it_holds_credentials(file);
            }
        }
    }

    /// `shown` are directories, each with its reason.
    fn search_all(&mut self, shown: &BTreeMap<PathBuf, String>) {
        for (dir, why) in shown {
            let search = if why == FOR_SETTINGS {
                Search::Settings
            } else if self.environments.contains(dir) && !self.is_written(dir)
                || why == snaps::WHY
                || holds_packages(dir)
            {
                Search::TopAlone
            } else {
                Search::Neighbours
            };
            self.hide_secrets_in(dir, search);
            // pip checks packages out there.
            if search == Search::TopAlone && dir.join("pyvenv.cfg").exists() {
                self.hide_secrets_in(&dir.join("src"), Search::Settings);
            }
        }
        let is_within = |project: &PathBuf| {
            project
                .ancestors()
                .skip(1)
                .any(|dir| shown.get(dir).is_some_and(|why| why != FOR_SETTINGS))
        };
        if !shown.is_empty() {
            self.tools.hidden.extend(self.machine.tainted.paths().into_values().filter(is_within));
        }
    }

    pub(super) fn add_checked(&mut self, path: &Path, table: &Table, depth: usize) {
        if self.machine.is_own(path) {
            return;
        }
        self.note(path);
        let Some(resolved) = resolve_existing(path).filter(|it| is_runnable(&it.real)) else {
            return;
        };
        let real = &resolved.real;
        if snaps::is_launcher(path, real) {
            if self.add_snap(path).is_none() {
                self.leave_out(path, "its snap does not say how it starts");
            }
            return;
        }
        let is_new = !self.is_visible(real);
        if is_new && let Some(why) = self.objection_to(path, real, table) {
            return self.leave_out(path, why);
        }
        // The app's own program is in view by now, but alone.
        let is_new = is_new || self.tools.shown.contains_key(real);
        if let Some(virtualenv) = self.virtualenv_with(path) {
            self.tools.symlinks.extend(resolved.symlinks.iter().cloned());
            return self.add_base_interpreter(&virtualenv, table);
        }
        if self.machine.tainted.planted_symlink(&resolved).is_some() {
            return self.leave_out(path, "an app could have made the link to it");
        }
        if let Err(error) = self.follow(path, WHY, 0) {
            return self.leave_out(path, &error.message);
        }
        if is_new && !self.is_written(real) {
            self.add_what_lies_beside(real, table);
            for target in
                targets_of_shim(real, &self.machine.dirs.home).iter().filter(|_| depth < 2)
            {
                self.add_target(target, table, depth + 1);
            }
        }
    }

    /// The one in another project that `path` is the interpreter of.
    fn virtualenv_with(&self, path: &Path) -> Option<PathBuf> {
        let is_python = path.file_name()?.to_string_lossy().starts_with("python");
        let prefix = path
            .ancestors()
            .nth(2)
            .filter(|prefix| is_python && self.environments.contains(*prefix))?;
        self.is_written(prefix).then(|| prefix.into())
    }

    fn objection_to(&self, path: &Path, real: &Path, table: &Table) -> Option<&'static str> {
        let prefix = prefix_of(real);
        if lies_among_secrets(real) || is_secret_file(real, Kind::File) {
            Some("it is a secret file")
        } else if prefix.is_some_and(|prefix| self.is_installation(prefix, table))
            || self.virtualenv_with(path).is_some()
        {
            None
        } else if holds_credentials(real) && !real.iter().any(|name| name == "node_modules") {
            Some("it holds a credential")
        } else {
            None
        }
    }

    /// An installation keeps its libraries and data beside `bin`, and a user's home other things.
    fn add_what_lies_beside(&mut self, real: &Path, table: &Table) {
        let (Some(dir), home) = (real.parent(), &self.machine.home.real) else { return };
        let prefix = if dir.ends_with("bin") || dir.ends_with("sbin") {
            dir.parent().unwrap_or(dir)
        } else {
            dir
        };
        if self.is_installation(prefix, table) {
            return self.add_installation(prefix);
        }
        // Version managers are checkouts too, but in a hidden directory of the home.
        let is_hidden =
            prefix.strip_prefix(home).is_ok_and(|rest| rest.to_string_lossy().starts_with('.'));
        let is_checkout = prefix
            .ancestors()
            .take_while(|dir| !home.starts_with(dir))
            .any(|dir| dir.join(".git").exists());
        if home.join(".local").starts_with(prefix) || (is_checkout && !is_hidden) {
            return;
        }
        self.note(prefix);
        // A script says which of them it needs.
        let script = read_real(real, SETTINGS_LIMIT).ok().filter(|text| text.starts_with(b"#!"));
        let script = script.map(|text| String::from_utf8_lossy(&text).into_owned());
        let is_needed = |part: &&String| {
            let mut words =
                script.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric()));
            script.is_none() || words.any(|word| word == *part)
        };
        for part in table.beside_programs.iter().filter(is_needed).map(|part| prefix.join(part)) {
            if !part.is_symlink() && part.is_dir() {
                self.show(&part, "beside a program on your PATH");
            }
        }
    }

    fn add_target(&mut self, target: &Path, table: &Table, depth: usize) {
        let Some(resolved) = self.trusted(target).filter(|it| it.real.is_file()) else { return };
        let packages = resolved.real.ancestors().filter(|dir| dir.ends_with("node_modules")).last();
        match packages {
            _ if self.machine.system.contains(&resolved.real) => {}
            Some(packages) if !self.is_written(packages) => {
                self.show(packages, WHY);
                self.tools.symlinks.extend(resolved.symlinks);
            }
            _ if target.extension().is_some_and(|ending| ending == "jar") => {
                self.show_resolved(resolved, WHY)
            }
            _ => self.add_checked(target, table, depth),
        }
    }

    fn add_settings(&mut self, path: &Path) {
        let Some(resolved) = self.trusted(path) else { return };
        let real = resolved.real.clone();
        if lies_among_secrets(&real) || is_secret_file(&real, Kind::File) {
            return self.leave_out(path, "it is a secret file");
        }
        if real.is_file() && holds_credentials(&real) {
            return self.leave_out(path, "it holds a credential");
        }
        self.show_resolved(resolved, FOR_SETTINGS);
    }
}

/// The paths that a short shell script spells out: whole, from the home, or from its own directory.
fn targets_of_shim(real: &Path, home: &Path) -> Vec<PathBuf> {
    let bytes = read_real(real, MAX_SHIM_BYTES).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).replace(['"', '\''], "");
    if !text.lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("sh")) {
        return Vec::new();
    }
    let own = real.parent().unwrap_or(real);
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|line| line.split([' ', '\t', '=', ';']));
    let locate = |word: &str| match word.split_once('/')? {
        ("", _) => Some(PathBuf::from(word)),
        ("~" | "$HOME" | "${HOME}", rest) => Some(home.join(rest)),
        (start, rest) if start.contains('$') => Some(own.join(rest)),
        _ => None,
    };
    let mut targets: Vec<PathBuf> = words.filter_map(locate).filter(|path| path != real).collect();
    targets.sort();
    targets.dedup();
    targets
}
