//! Making an app's home ready for a run.

use std::fs::File;
use std::path::PathBuf;

use super::home_sync;
use super::prepared::Launch;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::names::{AppName, HomeName};
use crate::process::KillOnDrop;
use crate::store::{Home, Homes, copies, hidden_login, markers};
use crate::text::{shown_word, some_of};
use crate::tree::LockedDir;

const MAX_NAMED: usize = 3;

/// All that stays locked until the box has gone.
#[derive(Default)]
pub struct ReadyHome {
    /// Where the tokens of its hidden logins are.
    pub tokens: Option<PathBuf>,
    login_follower: Option<KillOnDrop>,
    /// `None` for a tmpfs.
    homes: Option<Homes>,
    _mount_points: Option<File>,
    _tokens_of_this_run: Option<LockedDir>,
}

impl ReadyHome {
    pub fn new(launch: &Launch, notify: &dyn Fn(&str)) -> Result<Self> {
        let Launch { machine, policy, facts, plan, .. } = launch;
        let (dirs, mut ready) = (&machine.dirs, Self::default());
        let Some(name) = policy.home_name() else {
            if policy.hides_login() {
                let made = hidden_login::directory_for_one_run(dirs)?;
                (ready.tokens, ready._tokens_of_this_run) = Some(made).unzip();
            }
            return Ok(ready);
        };
        let mut needed = vec![HomeName::main(&policy.app), name.clone()];
        needed.dedup();
        if let Some(busy) = needed.iter().find(|it| Home::is_being_replaced(dirs, it)) {
            let owner = dirs.owner_of(busy);
            notify(&format!("waiting for another command, which is replacing the home of {owner}"));
        }
        let mut notices = hidden_login::switch(dirs, policy)?;
        let homes = ready.homes.insert(Homes::for_launch(dirs, &name)?);
        hidden_login::check_unchanged(dirs, policy)?;
        notices
            .extend(homes.about_vanished().map(|it| format!("starting with an empty home: {it}")));
        let own = homes.of_projects.first();
        if let Some(own) = own {
            let begun = home_sync::begin(&homes.main, own, policy);
            notices.extend(
                begun.map_err(|error| error.within("cannot share the login and settings"))?,
            );
            if own.is_new && policy.here.is_some() {
                notices.extend(about_moved_projects(dirs, &policy.app));
            }
        }
        if policy.hides_login() {
            let moved = hidden_login::move_out(policy, homes);
            notices.extend(moved.map_err(|error| error.within("cannot hide the login"))?);
            ready.tokens = Some(hidden_login::directory(dirs, &policy.app));
        }
        if let Some(own) = own {
            ready.login_follower = home_sync::follow_login(&homes.main, own, policy)?;
        }

        let home = own.unwrap_or(&homes.main);
        ready._mount_points = Some(home.hold_mount_points(machine, &plan.made_in_home())?);
        notices.extend(copies::refresh(&home.root()?, &facts.tool_settings.copies));
        notices.iter().for_each(|notice| notify(notice));
        Ok(ready)
    }

    /// Once the box has gone. Returns what the user should know.
    pub fn finish(self, launch: &Launch) -> Vec<String> {
        let Some(Homes { main, of_projects, .. }) = &self.homes else { return Vec::new() };
        let Some(own) = of_projects.first() else { return Vec::new() };
        home_sync::end(main, own, &launch.policy, self.login_follower).unwrap_or_else(|error| {
            vec![
                error
                    .within("the login and settings are not shared until the next launch")
                    .to_string(),
            ]
        })
    }
}

fn about_moved_projects(dirs: &Dirs, app: &AppName) -> Option<String> {
    let projects = markers::homes_of(dirs, app).into_iter().filter_map(|home| home.project);
    let gone: Vec<PathBuf> = projects.filter(|project| !project.exists()).collect();
    let dir = match &gone[..] {
        [] => return None,
        [only] => shown_word(only),
        _ => "DIR".into(),
    };
    let places: Vec<String> = gone.iter().map(|it| dirs.short(it)).collect();
    Some(format!(
        "this project has a new home. If it was at {}, this brings its old one: appbox recover --from {dir}",
        some_of(&places, MAX_NAMED)
    ))
}
