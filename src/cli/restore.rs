//! `restore`.

use std::fs::File;

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::manifest::HomePart;
use crate::names::{AppName, HomeName};
use crate::store::{
    Automatic, Home, Homes, Installed, Login, Replaced, Snapshot, SnapshotName, Use, hidden_login,
};
use crate::text::{local_time, some_of};
use crate::tree;

#[derive(clap::Args)]
pub struct Args {
    /// The app, installed or not
    app: AppName,
    /// The snapshot; by default, the newest
    #[arg(value_name = "NAME")]
    snapshot: Option<SnapshotName>,
    /// Take the snapshot's login too, which may have expired, instead of keeping the current one
    #[arg(long)]
    with_login: bool,
    /// Don't ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    which: homes::Which,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    let wanted = args.which.homes(dirs, app)?;
    if Snapshot::of(dirs, &wanted).is_empty() {
        homes::require_home(dirs, app)?;
    }
    let snapshots = Snapshot::find(dirs, &wanted, args.snapshot.as_ref())?;
    let of_main = snapshots.iter().find(|snapshot| snapshot.of.project.is_none());
    if args.with_login && of_main.is_none() {
        return Err(Error::new(
            "that snapshot is of a project's home, and all projects share the login",
        )
        .hint("leave --with-login out"));
    }
    homes::try_to_hide_login(dirs, app);
    let is_hidden = hidden_login::is_hidden(dirs, app);
    if is_hidden && of_main.is_some() && !Installed::exists(dirs, app) {
        let why = format!(
            "the login of {app} is hidden, and only its manifest can tell whether that snapshot has a spent token"
        );
        return Err(Error::new(why).hint("install it again first"));
    }
    let needs_policy = Installed::exists(dirs, app) && (is_hidden || !args.with_login);
    let policy =
        needs_policy.then(|| homes::installed_policy(dirs, app)).transpose()?.map(|it| it.1);
    let has_real_token = (policy.as_ref().zip(of_main))
        .is_some_and(|(policy, it)| is_hidden && hidden_login::is_in_snapshot(dirs, policy, it));
    if has_real_token && args.with_login {
        return Err(Error::new(
            "that snapshot has a token from before the login was hidden, which may be spent",
        )
        .hint("leave --with-login out"));
    }

    let names: Vec<HomeName> = snapshots.iter().map(|snapshot| snapshot.of.clone()).collect();
    let owner = homes::owner_of(dirs, &names);
    let which = format!("{}, from {}", snapshots[0].name, local_time(snapshots[0].created));
    homes::agree(
        dirs,
        &names,
        &format!("Replace the home of {owner} with {which}?"),
        true,
        args.yes,
    )?;
    let homes = Homes::open(dirs, &names, Use::Exclusive)?;
    let parts = policy
        .as_ref()
        .filter(|_| !args.with_login && of_main.is_some())
        .map_or(&[][..], |it| &it.login);
    let current = Login::find(homes.main.root()?, &dirs.home, parts)?;
    let (why, caches) = (Automatic::new(dirs, &wanted, "restore"), homes::caches(dirs, app));
    let mut replaced = Replaced::default();
    for (snapshot, home) in snapshots.iter().zip(homes.chosen()) {
        let keeps_login = home.name.project.is_none() && (has_real_token || !current.is_empty());
        replaced.add(home.replace(Some(&why), &caches, |new| {
            let (_held, source) = (snapshot.hold()?, snapshot.open_home()?);
            if keeps_login {
                return copy_with_login(dirs, &source, (home, &current), parts, new);
            }
            tree::despite_modes(|| tree::copy_tree(source, new, |_| true))
                .map_err(|error| error.within("cannot copy the snapshot"))
        })?);
    }
    policy.iter().try_for_each(|policy| homes.sync(policy))?;
    drop(homes);

    output::say(&format!("Restored {owner} to {which}."));
    let others = wanted.iter().filter(|name| !names.contains(name)).map(|name| dirs.owner_of(name));
    let others: Vec<String> = others.collect();
    if !others.is_empty() {
        let others = some_of(&others, homes::MAX_NAMED);
        output::say(&format!("These have no such snapshot, and stay as they are: {others}."));
    }
    if of_main.is_none() {
        output::say("The login and settings that all its projects share are as they were.");
    } else if has_real_token {
        output::say("The snapshot's login is left out, since its token may be spent.");
    } else if !current.is_empty() {
        output::say(&format!(
            "Its current login is kept, since an old one may no longer work: {}. --with-login takes the snapshot's.",
            some_of(&current.names(), 10)
        ));
    }
    homes::say_how_to_undo(dirs, app, &replaced, args.with_login);
    homes::hide_login_if_wanted(dirs, app)
}

/// Fills `new` with the snapshot at `source`, and with the `current` login of `home` for its own.
fn copy_with_login(
    dirs: &Dirs,
    source: &File,
    (home, current): (&Home, &Login),
    parts: &[HomePart],
    new: &File,
) -> Result<()> {
    let old = Login::find(source, &dirs.home, parts)?;
    tree::despite_modes(|| current.copy(home.root()?, Some((source, &old)), new))
        .map_err(|error| error.within("cannot copy the snapshot"))?;
    if !current.is_empty() && Login::find(new, &dirs.home, parts)?.is_empty() {
        return Err(Error::new("the snapshot has something else where the current login is")
            .hint("take the snapshot whole with --with-login"));
    }
    Ok(())
}
