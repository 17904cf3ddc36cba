//! Making an app's home ready for a run.

use std::fs::File;
use std::path::PathBuf;

use super::prepared::Launch;
use crate::error::Result;
use crate::manifest::HomeMode;
use crate::store::{Home, Use, copies, hidden_login};
use crate::tree::LockedDir;

/// All that stays locked until the box has gone.
#[derive(Default)]
pub struct ReadyHome {
    /// `None` for a tmpfs.
    pub home: Option<Home>,
    /// Where the tokens of its hidden logins are.
    pub tokens: Option<PathBuf>,
    _mount_points: Option<File>,
    _tokens_of_this_run: Option<LockedDir>,
}

impl ReadyHome {
    pub fn new(launch: &Launch, notify: &dyn Fn(&str)) -> Result<Self> {
        let Launch { machine, policy, facts, plan, .. } = launch;
        let (dirs, app, mut ready) = (&machine.dirs, &policy.app, Self::default());
        if policy.home == HomeMode::Tmpfs {
            if policy.hides_login() {
                let dir = hidden_login::directory_for_one_run(dirs)?;
                (ready.tokens, ready._tokens_of_this_run) = (Some(dir.path().into()), Some(dir));
            }
            return Ok(ready);
        }
        if Home::is_being_replaced(dirs, app) {
            notify(&format!("waiting for another command, which is replacing the home of {app}"));
        }
        let mut notices = hidden_login::switch(dirs, policy)?;
        let home = ready.home.insert(Home::open(dirs, app, Use::Shared)?);
        hidden_login::check_unchanged(dirs, policy)?;
        if policy.hides_login() {
            let moved = hidden_login::move_out(dirs, policy, &[home.root()?]);
            notices.extend(moved.map_err(|error| error.within("cannot hide the login"))?);
            ready.tokens = Some(hidden_login::directory(dirs, app));
        }
        ready._mount_points = Some(home.hold_mount_points(machine, &plan.made_in_home())?);
        notices.extend(copies::refresh(&home.root()?, &facts.tool_settings.copies));
        notices.iter().for_each(|notice| notify(notice));
        Ok(ready)
    }
}
