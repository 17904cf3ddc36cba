//! Showing a box the merge that the user has begun, so that the app can settle its conflicts.

use std::collections::HashSet;

use super::git::{Git, differences};
use super::messages::Merge;
use crate::error::{Context, Result};

pub fn read(git: &Git) -> Result<Option<Merge>> {
    let all = heads(git);
    let Some(other) = all.lines().next().map(String::from) else { return Ok(None) };
    let raw = git.bytes(&["diff-index", "--cached", "--raw", "--no-abbrev", "-z", "HEAD", "--"])?;
    let paths: HashSet<&[u8]> = differences(&raw).iter().map(|change| change.path).collect();
    let (mut entries, removal) = (Vec::new(), format!("0 {}\t", "0".repeat(other.len())));
    for path in &paths {
        entries.extend([removal.as_bytes(), path, b"\0"].concat());
    }
    for entry in git.bytes(&["ls-files", "--stage", "-z"])?.split(|&byte| byte == 0) {
        if entry.splitn(2, |&byte| byte == b'\t').nth(1).is_some_and(|path| paths.contains(path)) {
            entries.extend([entry, b"\0"].concat());
        }
    }
    let message = std::fs::read_to_string(git.dir.join("MERGE_MSG")).unwrap_or_default();
    Ok(Some(Merge { other, all, message, entries }))
}

/// All that is being merged, with a line for each commit.
pub fn heads(git: &Git) -> String {
    std::fs::read_to_string(git.dir.join("MERGE_HEAD")).unwrap_or_default()
}

/// Returns the files that have merged without a conflict.
pub fn begin(git: &Git, merge: &Merge) -> Result<Vec<Vec<u8>>> {
    git.feed(&["update-index", "-z", "--index-info"], &merge.entries)?;
    std::fs::write(git.dir.join("MERGE_MSG"), &merge.message)
        .and_then(|()| std::fs::write(git.dir.join("MERGE_HEAD"), &merge.all))
        .context("cannot show the box your merge")?;
    let merged = merge.entries.split(|&byte| byte == 0).filter_map(|entry| {
        let tab = entry.iter().position(|&byte| byte == b'\t')?;
        entry[..tab].ends_with(b" 0").then(|| entry[tab + 1..].to_vec())
    });
    Ok(merged.collect())
}

/// The index is then that of `HEAD` again.
pub fn end(git: &Git) -> Result<()> {
    git.bytes(&["reset", "--quiet"]).map(drop)
}
