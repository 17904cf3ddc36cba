//! Moving an app's login out of its home, and back.
//!
//! `logins/<app>/` in the data directory says that it is hidden. That changes only under the main
//! home's exclusive lock, so boxes that hide the login never share a home with boxes that don't.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::PathBuf;

use super::app_homes::Homes;
use super::homes::{Home, Use};
use super::markers;
use super::snapshots::Snapshot;
use super::stored_tokens::TokenFile;
use crate::dirs::{Dirs, create_private};
use crate::error::{Error, Result};
use crate::names::{AppName, LoginName};
use crate::policy::Policy;
use crate::secrets::oauth::{TokenStore, Tokens};
use crate::text::some_of;
use crate::tree::{self, LockedDir};

const MAX_NAMED: usize = 10;

pub fn directory(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.logins().join(app.as_str())
}

pub fn is_hidden(dirs: &Dirs, app: &AppName) -> bool {
    directory(dirs, app).exists()
}

/// For the logins of one run with a tmpfs home. It is within the other, and goes when that is dropped.
pub fn directory_for_one_run(dirs: &Dirs) -> Result<(PathBuf, LockedDir)> {
    drop(dirs.open_runtime()?);
    let parent = dirs.runtime.join("logins");
    tree::sweep(&parent, |_| true);
    let outer = LockedDir::create_numbered(&parent, &std::process::id().to_string())?;
    let dir = outer.path().join("tokens");
    create_private(&dir).map(|()| (dir, outer))
}

/// Hides the login or brings it back, as `policy` says, unless that is done. Returns what the user
/// should know.
pub fn switch(dirs: &Dirs, policy: &Policy) -> Result<Vec<String>> {
    let (app, hides) = (&policy.app, policy.hides_login());
    if is_hidden(dirs, app) == hides {
        return Ok(Vec::new());
    }
    // Of several launches at once, the others must find it done, and not the first one running.
    let _turn = tree::lock_directory(&dirs.logins())?;
    if is_hidden(dirs, app) == hides {
        return Ok(Vec::new());
    }
    let step = if hides { "cannot hide the login" } else { "cannot move the hidden login back" };
    let switch = || {
        let homes = Homes::all(dirs, app, Use::Exclusive)?;
        homes.sync(policy)?;
        let mut notices: Vec<String> = homes.about_vanished().collect();
        if !hides {
            return Ok([notices, move_back(policy, &homes)?].concat());
        }
        create_private(&directory(dirs, app))?;
        match move_out(policy, &homes)? {
            moved if moved.is_empty() => notices.extend(about_snapshots(dirs, policy)),
            moved => notices.extend(moved),
        }
        Ok::<_, Error>(notices)
    };
    switch().map_err(|error| error.within(step))
}

/// Takes any real token out of `homes`, as `adopt` or the app itself may have put one there. They
/// must be in sync, or a spent token in one would pass for another login.
pub fn move_out(policy: &Policy, homes: &Homes) -> Result<Vec<String>> {
    let (dirs, app) = (&homes.main.dirs, &policy.app);
    let move_out_of = |home: &Home| {
        let root = home.root()?;
        let in_home = |error: Error| error.within(dirs.short(&dirs.app_home(&home.name)));
        if !has_real_token(dirs, policy, &root).map_err(in_home)? {
            return Ok(false);
        }
        let mut store = TokenStore::lock(&directory(dirs, app))?;
        let mut files = TokenFile::all(root.as_fd(), &dirs.home, policy)?;
        files.retain(TokenFile::has_real_token);
        for file in &mut files {
            file.hide(&mut store.tokens)?;
        }
        store.save(store.reserve()?)?;
        files.iter().try_for_each(|file| file.write(root.as_fd())).map(|()| true)
    };
    let work = || {
        let mut has_moved = move_out_of(&homes.main)?;
        if has_moved {
            homes.sync(policy)?;
        }
        for home in &homes.of_projects {
            has_moved |= move_out_of(home)?;
        }
        Ok(has_moved)
    };
    if !tree::despite_modes(work)? {
        return Ok(Vec::new());
    }
    let moved = format!("the login of {app} is moved out of its home");
    Ok([moved].into_iter().chain(about_snapshots(dirs, policy)).collect())
}

fn about_snapshots(dirs: &Dirs, policy: &Policy) -> Option<String> {
    let (app, mut names) = (&policy.app, BTreeSet::new());
    for snapshot in Snapshot::of(dirs, &markers::homes_of(dirs, app)) {
        if is_in_snapshot(dirs, policy, &snapshot) {
            names.insert(
                snapshot.name + &if snapshot.is_alone { snapshot.of.flag() } else { String::new() },
            );
        }
    }
    (!names.is_empty()).then(|| format!(
        "these snapshots still hold a real token: {}. To delete one: appbox snapshot {app} NAME --delete",
        some_of(&Vec::from_iter(names), MAX_NAMED)
    ))
}

fn has_real_token(dirs: &Dirs, policy: &Policy, home: impl AsFd) -> Result<bool> {
    Ok(TokenFile::all(home.as_fd(), &dirs.home, policy)?.iter().any(TokenFile::has_real_token))
}

/// Whether it has a real token, or a file that cannot be read and may have one.
pub fn is_in_snapshot(dirs: &Dirs, policy: &Policy, snapshot: &Snapshot) -> bool {
    tree::despite_modes(|| has_real_token(dirs, policy, snapshot.open_home()?)).unwrap_or(true)
}

/// The store goes last, so a kill leaves the login in both places at worst.
fn move_back(policy: &Policy, homes: &Homes) -> Result<Vec<String>> {
    let (dirs, app) = (&homes.main.dirs, &policy.app);
    let dir = directory(dirs, app);
    tree::despite_modes(|| {
        let (store, mut has_moved) = (TokenStore::lock(&dir)?, false);
        if let Some(set) = store.tokens.sets.iter().find(|it| !policy.oauth.contains_key(&it.login))
        {
            let name = &set.login;
            return Err(Error::new(format!("no [oauth.{name}] table says where {app} stores it"))
                .hint(format!(
                    "put that table back, or end the login: appbox secret rm {app}/{name}"
                )));
        }
        for home in homes.chosen() {
            let (place, home) = (dirs.short(&dirs.app_home(&home.name)), home.root()?);
            let files = TokenFile::all(home.as_fd(), &dirs.home, policy);
            for mut file in files.map_err(|error| error.within(place))? {
                if file.reveal(&store.tokens) {
                    file.write(home.as_fd())?;
                    has_moved = true;
                }
            }
        }
        homes.sync(policy)?;
        tree::remove_path(&dir)?;
        Ok(match (has_moved, store.tokens.sets.is_empty()) {
            (true, _) => {
                vec![format!("the login of {app} is back in its home, where it can read it")]
            }
            (false, false) => {
                vec![format!("the home of {app} had no use for its hidden login, which has ended")]
            }
            (false, true) => Vec::new(),
        })
    })
}

/// Forgets the tokens of the login `name`, or of all. Returns whether there were any.
pub fn end(dirs: &Dirs, app: &AppName, name: Option<&LoginName>) -> Result<bool> {
    if !is_hidden(dirs, app) {
        return Ok(false);
    }
    let dir = directory(dirs, app);
    let Some(name) = name else {
        // This needs neither a file that can be read, nor room on the disk.
        let (_lock, file) = (tree::lock_directory(&dir)?, Tokens::file_in(&dir));
        let had_any = file.exists();
        tree::sweep_drafts(&dir);
        return tree::remove_if_present(&file).map(|()| had_any);
    };
    let mut store = TokenStore::lock(&dir)?;
    let before = store.tokens.sets.len();
    store.tokens.sets.retain(|set| set.login != *name);
    store.save(store.reserve()?).map(|()| store.tokens.sets.len() < before)
}

/// Each app's, by name.
pub fn all(dirs: &Dirs) -> Result<Vec<(AppName, LoginName)>> {
    let mut all = Vec::new();
    for entry in std::fs::read_dir(dirs.logins()).into_iter().flatten().flatten() {
        let Some(Ok(app)) = entry.file_name().to_str().map(str::parse::<AppName>) else { continue };
        all.extend(Tokens::read(&entry.path())?.sets.into_iter().map(|it| (app.clone(), it.login)));
    }
    all.sort();
    all.dedup();
    Ok(all)
}

/// For one who holds the home's lock, and has called [`switch`] before.
pub fn check_unchanged(dirs: &Dirs, policy: &Policy) -> Result<()> {
    if is_hidden(dirs, &policy.app) == policy.hides_login() {
        return Ok(());
    }
    Err(Error::new("another command has just changed whether the login is hidden")
        .hint("try again"))
}
