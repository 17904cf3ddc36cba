//! Checking a pack before anything in it enters a repository.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use super::git::Git;
use super::git_paths::{EXCHANGE, OBJECTS};
use crate::dirs::create_private;
use crate::error::{Context, Result};
use crate::tree;

const QUARANTINE: &str = "/tmp/quarantine";

pub fn open_pack() -> Result<File> {
    File::open(Path::new(EXCHANGE).join("pack")).context("cannot read the pack")
}

/// Whether it is well-formed, and with the host's objects holds all that `tips` need.
pub fn check_pack(git: &Git, tips: &[&String]) -> Result<()> {
    let quarantine = Path::new(QUARANTINE);
    tree::remove_path(quarantine)?;
    ["info", "pack"].into_iter().try_for_each(|dir| create_private(&quarantine.join(dir)))?;
    std::fs::write(quarantine.join("info/alternates"), format!("{OBJECTS}\n"))
        .context("cannot make a quarantine")?;
    let mut apart = git.clone();
    apart.quarantine = Some(quarantine.into());
    apart.pipe(&["index-pack", "--stdin", "--strict"], open_pack()?.into(), Stdio::null())?;
    let tips: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
    apart
        .feed(&["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"], tips.as_bytes())
        .map(drop)
}
