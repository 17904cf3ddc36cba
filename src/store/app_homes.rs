//! Several homes of one app, locked together.
//!
//! Whoever uses a project's home first locks the main one, which has the login and settings. So its
//! exclusive lock keeps every box of the app out.

use std::fs::File;
use std::path::Path;

use super::homes::{Home, Replaced, Use};
use super::markers;
use super::shared::{self, Pair, Parts};
use super::snapshots::{self, Automatic};
use crate::dirs::Dirs;
use crate::error::Result;
use crate::names::{AppName, HomeName};
use crate::plan::state_directory;
use crate::policy::Policy;
use crate::tree;

pub struct Homes {
    pub main: Home,
    pub of_projects: Vec<Home>,
    /// Otherwise it is locked only for the sake of the others.
    is_main_chosen: bool,
}

impl Homes {
    /// `names` are of one app, and not empty. The main home then has all that boxes have changed.
    pub fn open(dirs: &Dirs, names: &[HomeName], usage: Use) -> Result<Self> {
        let name = HomeName::main(&names[0].app);
        let is_main_chosen = names.contains(&name);
        let main = Home::open(dirs, &name, if is_main_chosen { usage } else { Use::Shared })?;
        shared::catch_up(&main, None)?;
        let of_projects = names.iter().filter(|name| name.project.is_some());
        let of_projects =
            of_projects.map(|name| Home::open(dirs, name, usage)).collect::<Result<_>>()?;
        Ok(Self { main, of_projects, is_main_chosen })
    }

    pub fn all(dirs: &Dirs, app: &AppName, usage: Use) -> Result<Self> {
        Self::open(dirs, &markers::homes_of(dirs, app), usage)
    }

    /// Of each that had vanished, and has been made anew.
    pub fn about_vanished(&self) -> impl Iterator<Item = String> {
        let vanished =
            [&self.main].into_iter().chain(&self.of_projects).filter(|it| it.had_vanished);
        vanished.map(|home| Home::vanished(&home.dirs, &home.name).to_string())
    }

    /// For a launch, which then syncs the home `name` itself.
    pub fn for_launch(dirs: &Dirs, name: &HomeName) -> Result<Self> {
        let main = Home::open(dirs, &HomeName::main(&name.app), Use::Shared)?;
        let own = name.project.as_ref().map(|_| Home::open(dirs, name, Use::Shared)).transpose()?;
        shared::catch_up(&main, own.as_ref())?;
        Ok(Self { main, is_main_chosen: own.is_none(), of_projects: Vec::from_iter(own) })
    }

    /// Those that were asked for.
    pub fn chosen(&self) -> impl Iterator<Item = &Home> {
        self.is_main_chosen.then_some(&self.main).into_iter().chain(&self.of_projects)
    }

    /// Gives each project's home the login and settings as they now are. `policy` is for those that
    /// have no record of what they share.
    pub fn sync(&self, policy: &Policy) -> Result<()> {
        if self.of_projects.is_empty() {
            return Ok(());
        }
        tree::despite_modes(|| {
            for own in &self.of_projects {
                let mut pair = Pair::lock(&self.main, own)?;
                pair.sync(&pair.parts().unwrap_or(Parts::of(policy)))?;
            }
            Ok(())
        })
    }

    /// With their snapshots. The main home goes last, since it says that the app has any.
    pub fn delete(self) -> Result<()> {
        self.of_projects.into_iter().try_for_each(Home::delete)?;
        if !self.is_main_chosen {
            return Ok(());
        }
        tree::remove_path(&markers::unsynced(&self.main.dirs, &self.main.name.app))?;
        self.main.delete()
    }

    /// Makes the home `old`, with its snapshots, that of `project`. The old one goes last, so after a
    /// kill this can be done again.
    pub fn hand_over(dirs: &Dirs, old: &HomeName, project: &Path) -> Result<Replaced> {
        let name = HomeName::new(&old.app, Some(project));
        let mut homes = Self::open(dirs, &[old.clone(), name.clone()], Use::Exclusive)?;
        let [from, to] = [&homes.of_projects[0], &homes.of_projects[1]];
        let copy = |new: &File| {
            tree::copy_tree(from.root()?, new, |_| true)?;
            // What `{state}` stands for goes by the project's path too.
            let [before, now] = [old.project.as_deref(), Some(project)].map(state_directory);
            if let Ok((dir, name)) = tree::parent_below(new, &before) {
                let _ = rustix::fs::renameat(&dir, name, &dir, now.file_name().unwrap_or_default());
            }
            Ok(())
        };
        let why = Automatic::new(dirs, std::slice::from_ref(&name), "recover");
        let replaced = to.replace(Some(&why), &[], |new| tree::despite_modes(|| copy(new)))?;
        snapshots::hand_over(dirs, old, &name)?;
        homes.of_projects.swap_remove(0).delete().map(|()| replaced)
    }
}
