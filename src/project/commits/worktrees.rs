//! The linked worktrees that lie in the project, which either side may add during a run.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;

use super::git::{BRANCHES, Git, Head, part_of};
use super::layer::GitLayer;
use super::messages::{Order, Worktree};
use crate::error::{Context, Result};
use crate::manifest::is_branch_name;
use crate::project::git::{POINTER_LIMIT, Repository};
use crate::tree;

pub const MAX_WORKTREES: usize = 100;

/// On the host: tells `order` of each directory in the project that one side has as a worktree, and
/// whose `.git` says so too.
pub fn survey_worktrees(layer: &GitLayer, repository: &Repository, order: &mut Order) {
    let (root, common) = (&repository.work_tree, &repository.common_dir);
    let is_sound = |id: &str, path: &Path| {
        // git would give any other another name.
        is_branch_name(id)
            && path.starts_with(root)
            && path != root
            && !path.starts_with(common)
            && path
                .components()
                .all(|part| part != Component::ParentDir && part.as_os_str() != ".git")
            && Repository::named_by(path).is_some_and(|named| named == common.join(part_of(id)))
    };
    let (on_host, in_box) = (listed_in(common), listed_in(&layer.path("git")));
    for (id, path) in on_host.iter().chain(&in_box).filter(|(id, path)| is_sound(id, path)) {
        // A name that the other side has for another directory cannot be shared.
        if [&on_host, &in_box].iter().all(|side| side.get(id).is_none_or(|other| other == path)) {
            let (on_host, in_box) = (on_host.contains_key(id), in_box.contains_key(id));
            order.worktrees.insert(id.clone(), Worktree { path: path.clone(), on_host, in_box });
        }
    }
    for (id, path) in on_host {
        let is_gone = !in_box.contains_key(&id) && path.join(".git").symlink_metadata().is_err();
        if is_gone && order.synced.made.contains(&id) {
            order.removed_worktrees.push(id);
        }
    }
}

/// The directory of each. `git_dir` may be an app's, so no symlink in it is followed.
fn listed_in(git_dir: &Path) -> BTreeMap<String, PathBuf> {
    let open = |dir| Ok(tree::open_below(dir, "worktrees".as_ref(), OFlags::DIRECTORY)?);
    let Ok(all) = File::open(git_dir).and_then(open) else { return BTreeMap::new() };
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().into_string().ok()?;
        let file = tree::open_below(&all, &Path::new(&id).join("gitdir"), OFlags::NONBLOCK).ok()?;
        let text = tree::read_limited(file, POINTER_LIMIT).ok()?;
        let dir = text.trim_ascii_end().strip_suffix(b"/.git")?;
        Some((id, OsStr::from_bytes(dir).into()))
    };
    let entries = std::fs::read_dir(tree::path_of(&all)).into_iter().flatten().flatten();
    entries.take(MAX_WORKTREES).filter_map(read).collect()
}

/// In a helper box: makes the git directory of a worktree whose files are at `path` already.
pub fn register(git: &Git, id: &str, path: &Path, head: &Head, reason: &str) -> Result<()> {
    let (Some(commit), own) = (&head.commit, git.worktree(id)) else { return Ok(()) };
    if own.dir.exists() {
        return Ok(());
    }
    // git knows what each ref backend needs there, but takes only an empty directory.
    let empty = format!("/tmp/worktrees/{id}");
    git.bytes(&["worktree", "add", "--lock", "--no-checkout", "--detach", &empty, commit])?;
    let finish = || {
        own.bytes(&["read-tree", commit])?;
        own.set_head(reason, head)?;
        std::fs::write(own.dir.join("gitdir"), [path.as_os_str().as_bytes(), b"/.git\n"].concat())
            .and_then(|()| std::fs::remove_file(own.dir.join("locked")))
            .context("cannot add a worktree")
    };
    finish().inspect_err(|_| drop(tree::remove_path(&own.dir)))
}

/// In a helper box: checks `branch` out in the empty directory `path`. A new one starts at `HEAD`.
pub fn add(git: &Git, path: &Path, branch: &str) -> Result<()> {
    let is_new = git.resolve(&format!("{BRANCHES}{branch}")).is_none();
    let mut args: Vec<&OsStr> = ["worktree", "add", "--quiet"].map(OsStr::new).into();
    match is_new {
        true => args.extend(["-b".as_ref(), branch.as_ref(), path.as_os_str(), "HEAD".as_ref()]),
        false => args.extend([path.as_os_str(), branch.as_ref()]),
    }
    git.bytes(&args).map(drop)
}
