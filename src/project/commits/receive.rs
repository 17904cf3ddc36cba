//! Taking in what the first box has left, and what a transfer has brought.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;

use super::git::{Git, TAGS};
use super::git_paths::EXCHANGE;
use super::judge::Judge;
use super::messages::{Order, RefUpdates};
use super::verify::{check_pack, open_pack};
use crate::error::{Context, Error, Result};
use crate::project::git::payload::is_object_id;
use crate::tree;

/// As git's own `unpackLimit`: fewer objects are not worth a pack of their own.
const FEWEST_IN_A_PACK: u32 = 100;

pub fn read_updates() -> Result<RefUpdates> {
    let file = File::open(Path::new(EXCHANGE).join("ref-updates"));
    let bytes = file
        .and_then(|file| tree::read_limited(file, 16 << 20))
        .context("cannot read the box's refs")?;
    let updates: RefUpdates =
        serde_json::from_slice(&bytes).context("cannot read the box's refs")?;
    if updates.changed.iter().any(|update| update.name.contains(char::is_control)) {
        return Err(Error::new("one of the box's refs has a name that none can have"));
    }
    let of_refs = updates.changed.iter().flat_map(|it| it.before.iter().chain([&it.after]));
    let of_heads = updates.heads.values().flat_map(|(_, after)| &after.commit);
    if !of_refs.chain(of_heads).all(|id| is_object_id(id)) {
        return Err(Error::new("the box's refs name something that is no object"));
    }
    Ok(updates)
}

/// Nothing enters the repository until all of it is known to be well-formed and complete.
pub fn receive_objects(git: &Git, tips: &[&String]) -> Result<()> {
    check_pack(git, tips)?;
    let mut count = [0; 4];
    open_pack()?.read_exact_at(&mut count, 8).context("cannot read the pack")?;
    let store = if u32::from_be_bytes(count) < FEWEST_IN_A_PACK {
        ["unpack-objects", "-q"]
    } else {
        ["index-pack", "--stdin"]
    };
    git.pipe(&store, open_pack()?.into(), Stdio::null()).map(drop)
}

/// `git gc --prune=now` deletes the loose objects that no ref led to when it looked, but no new pack.
pub fn store_again_after_gc(host: &Judge<'_>, tips: &[&String]) -> Result<()> {
    let known = host.refs.values().map(|it| format!("^{}\n", it.object));
    let revisions: String = tips.iter().map(|tip| format!("{tip}\n")).chain(known).collect();
    let is_whole = || {
        let args = ["rev-list", "--objects", "--quiet", "--stdin"];
        host.git.feed(&args, revisions.as_bytes()).is_ok()
    };
    if host.git.common_dir.join("gc.pid").exists() || !is_whole() {
        host.git.pipe(&["index-pack", "--stdin"], open_pack()?.into(), Stdio::null())?;
    }
    Ok(())
}

/// A tag that the user has stays as it is.
pub fn follow_remote(git: &Git, order: &Order, reason: &str) -> Result<()> {
    if order.tracking.is_empty() {
        return Ok(());
    }
    let known = git.values()?;
    let (mut deletions, mut updates) = (String::new(), String::new());
    for (name, value) in &order.tracking {
        match value {
            _ if name.starts_with(TAGS) && known.contains_key(name) => {}
            Some(value) => updates += &format!("update {name} {value}\n"),
            None => deletions += &format!("delete {name}\n"),
        }
    }
    for commands in [deletions, updates] {
        git.feed(&["update-ref", "--no-deref", "-m", reason, "--stdin"], commands.as_bytes())?;
    }
    Ok(())
}
