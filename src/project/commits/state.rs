//! A checkpoint's part in git: noting the branches, and saving and restoring the index.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};

use super::git::{BRANCHES, Git, Head, differences, in_memory};
use super::git_paths::EXCHANGE;
use crate::error::{Context, Error, Result};
use crate::text::{shown_briefly, some_of};
use crate::tree;

/// The files in the exchange directory. Each is empty if there is nothing to put in it.
pub const SAVED_INDEX: &str = "index";
pub const SAVED_PACK: &str = "pack";
const SUBMODULE: &str = "160000";
const MAX_NAMED: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RepositoryState {
    pub(super) head: Head,
    pub(super) branches: BTreeMap<String, String>,
    /// The other side of a merge that is under way.
    pub(super) merging: Option<String>,
    /// A hash of the index's entries, without their times.
    pub staged: String,
}

/// git would wait for ever on a FIFO that an app has left among its main files.
fn check_kinds(git: &Git) -> Result<()> {
    for entry in
        [&git.dir, &git.common_dir].into_iter().flat_map(std::fs::read_dir).flatten().flatten()
    {
        if entry.path().metadata().is_ok_and(|meta| meta.file_type().is_fifo()) {
            return Err(Error::new(format!("{} is a FIFO", shown_briefly(entry.path()))));
        }
    }
    Ok(())
}

pub fn describe(git: &Git) -> Result<RepositoryState> {
    check_kinds(git)?;
    let entries = git.bytes(&["ls-files", "--stage", "-v", "-z"])?;
    let mut branches = git.values()?;
    branches.retain(|name, _| name.starts_with(BRANCHES));
    let staged = tree::sha256(&entries[..]).context("cannot hash the index")?;
    Ok(RepositoryState { head: git.head(), branches, merging: git.resolve("MERGE_HEAD"), staged })
}

/// The pack takes the smallest staged files, up to `room` bytes.
pub fn save(git: &Git, mut room: u64) -> Result<RepositoryState> {
    check_kinds(git)?;
    let (step, exchange) = ("cannot copy the index", Path::new(EXCHANGE));
    let [index, pack] = [SAVED_INDEX, SAVED_PACK].map(|name| exchange.join(name));
    let pack = File::create(pack).context(step)?;
    if !git.dir.join("index").exists() {
        File::create(index).context(step)?;
        return describe(git);
    }
    std::fs::copy(git.dir.join("index"), &index).context(step)?;
    let git = &git.with_index(&index);
    let mut names = std::fs::read_dir(&git.dir).context(step)?.flatten();
    if names.any(|it| it.file_name().as_bytes().starts_with(b"sharedindex.")) {
        git.bytes(&["update-index", "--no-split-index"])?;
    }

    let state = describe(git)?;
    let base = state.head.commit.clone().map_or_else(|| git.empty_tree(), Ok)?;
    let raw = git.bytes(&["diff-index", "--cached", "--raw", "--no-abbrev", "-z", &base, "--"])?;
    let staged = differences(&raw).into_iter().filter(|it| it.mode != SUBMODULE);
    let mut by_size = Vec::from_iter(sizes(git, staged.map(|it| it.object))?);
    by_size.sort_by_key(|(_, size)| *size);
    let mut objects = String::new();
    for (object, size) in by_size {
        let Some(left) = room.checked_sub(size) else { break };
        room = left;
        objects += &format!("{object}\n");
    }
    if !objects.is_empty() {
        let input = in_memory(objects.as_bytes())?;
        git.pipe(&["pack-objects", "-q", "--stdout"], input.into(), pack.into())?;
    }
    Ok(state)
}

/// Of those `objects` that git has.
fn sizes<'a>(git: &Git, objects: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, u64>> {
    let input: String = objects.flat_map(|object| [object, "\n"]).collect();
    if input.is_empty() {
        return Ok(BTreeMap::new());
    }
    let lines =
        git.feed(&["cat-file", "--batch-check=%(objectname) %(objectsize)"], input.as_bytes())?;
    let parse = |line: &str| {
        let (object, size) = line.split_once(' ')?;
        Some((object.into(), size.parse().ok()?))
    };
    Ok(String::from_utf8_lossy(&lines).lines().filter_map(parse).collect())
}

/// Call it once the files are back.
pub fn restore_index(git: &Git) -> Result<()> {
    let (step, exchange) = ("cannot write the index", Path::new(EXCHANGE));
    let [saved, pack] = [SAVED_INDEX, SAVED_PACK].map(|name| exchange.join(name));
    let is_empty = |file: &Path| file.metadata().is_ok_and(|meta| meta.len() == 0);
    if !is_empty(&pack) {
        let pack = File::open(pack).context(step)?;
        git.pipe(&["unpack-objects", "-q"], pack.into(), Stdio::null())?;
    }
    if is_empty(&saved) {
        return git.bytes(&["read-tree", "--empty"]).map(drop);
    }
    let with_saved = git.with_index(&saved);
    // After a rebase and a `git gc`, some of what was committed then is only in the work tree.
    for (object, path) in lacking(&with_saved)? {
        let hash = |flag: &str| {
            git.bytes(&["hash-object".as_ref(), flag.as_ref(), "--".as_ref(), path.as_os_str()])
        };
        // Any other content could be a hidden file's.
        if hash("--no-stdin").is_ok_and(|id| id.trim_ascii_end() == object.as_bytes()) {
            hash("-w")?;
        }
    }
    let lost: Vec<String> =
        lacking(&with_saved)?.iter().map(|(_, path)| shown_briefly(path)).collect();
    if !lost.is_empty() {
        let lost = some_of(&lost, MAX_NAMED);
        return Err(Error::new(format!("git no longer has the version that it had of {lost}")));
    }
    // git reads each file that is no older than the index, so this has it believe none of the old times.
    let long_ago = UNIX_EPOCH + Duration::from_secs(1);
    File::open(&saved).and_then(|file| file.set_modified(long_ago)).context(step)?;
    with_saved.bytes(&["update-index", "-q", "--unmerged", "--refresh", "--force-write-index"])?;

    // The lock is whole from its first moment, so that a kill is not likely to leave it behind.
    let [draft, lock, index] =
        ["index.appbox.new", "index.lock", "index"].map(|it| git.dir.join(it));
    tree::remove_if_present(&draft)?;
    std::fs::copy(saved, &draft).context(step)?;
    if let Err(error) = rustix::fs::renameat_with(CWD, &draft, CWD, &lock, RenameFlags::NOREPLACE) {
        tree::remove_if_present(&draft)?;
        return Err(Error::io("cannot make .git/index.lock", error));
    }
    std::fs::rename(lock, index).context(step)
}

/// The entries of the index whose objects are gone. A sparse checkout need not have those that it skips.
fn lacking(git: &Git) -> Result<Vec<(String, PathBuf)>> {
    let (listed, mut entries) = (git.bytes(&["ls-files", "--stage", "-t", "-z"])?, Vec::new());
    for line in listed.split(|&byte| byte == 0) {
        let Some(tab) = line.iter().position(|&byte| byte == b'\t') else { continue };
        let words: Vec<&str> =
            str::from_utf8(&line[..tab]).unwrap_or_default().split(' ').collect();
        if let [tag, mode, object, _] = words[..]
            && tag != "S"
            && mode != SUBMODULE
        {
            entries.push((object, OsStr::from_bytes(&line[tab + 1..])));
        }
    }
    let present = sizes(git, entries.iter().map(|(object, _)| *object))?;
    Ok(entries
        .iter()
        .filter(|(object, _)| !present.contains_key(*object))
        .map(|&(object, path)| (object.into(), path.into()))
        .collect())
}
