//! What the app's git directory holds besides refs, and would take with it when it goes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::OFlags;

use super::git::is_object_id;
use crate::tree;

const LARGEST_REFLOG: u64 = 16 << 20;
const MOST_HEADS: usize = 100;

pub struct Traces<'a> {
    pub layer: &'a File,
    pub own_part: &'a Path,
}

impl Traces<'_> {
    fn read(&self, path: &Path) -> String {
        let file = tree::open_below(self.layer, path, OFlags::NONBLOCK).ok();
        let bytes = file.and_then(|file| tree::read_limited(file, LARGEST_REFLOG).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).trim().into()
    }

    /// They may hold the user's own uncommitted work.
    pub fn autostashes(&self) -> impl Iterator<Item = String> {
        let files = ["MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"];
        files
            .into_iter()
            .map(|file| self.read(&self.own_part.join(file)))
            .filter(|id| is_object_id(id))
    }

    /// Those that it checked out something else from, and those of the worktrees that it added.
    pub fn detached_heads(&self) -> BTreeSet<String> {
        let reflog = self.read(&self.own_part.join("logs/HEAD"));
        let left = reflog
            .lines()
            .filter_map(|line| line.split_once("\tcheckout: moving from ")?.1.split(' ').next())
            .map(String::from);
        let worktrees = std::fs::read_dir(tree::path_of(self.layer).join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let of_worktrees = worktrees
            .map(|entry| self.read(&Path::new("worktrees").join(entry.file_name()).join("HEAD")));
        left.chain(of_worktrees).filter(|id| is_object_id(id)).take(MOST_HEADS).collect()
    }

    pub fn unfinished(&self) -> Option<&'static str> {
        let marks = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
        ];
        marks
            .into_iter()
            .find(|(file, _)| tree::type_at(self.layer, self.own_part.join(file)).is_ok())
            .map(|(_, what)| what)
    }
}
