//! What the app's git directory holds besides refs, and would take with it when it goes.
//!
//! With the reftable backend some of that is in no file of its own, so git is asked as well.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::OFlags;

use super::git::Git;
use crate::project::git::payload::is_object_id;
use crate::tree;

const MAX_REFLOG_BYTES: u64 = 16 << 20;
const MAX_HEADS: usize = 100;

pub struct Traces<'a> {
    pub layer: &'a File,
    pub own_part: &'a Path,
    pub before: &'a Git,
    pub after: &'a Git,
}

impl Traces<'_> {
    fn read(&self, path: &Path) -> String {
        let file = tree::open_below(self.layer, path, OFlags::NONBLOCK).ok();
        let bytes = file.and_then(|file| tree::read_limited(file, MAX_REFLOG_BYTES).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).trim().into()
    }

    /// Unless the host had it already.
    fn new_ref(&self, name: &str) -> Option<String> {
        self.after.resolve(name).filter(|object| self.before.resolve(name).as_ref() != Some(object))
    }

    /// They may hold the user's own uncommitted work.
    pub fn autostashes(&self) -> impl Iterator<Item = String> {
        let files = ["MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"];
        files
            .into_iter()
            .map(|file| self.read(&self.own_part.join(file)))
            .chain(self.new_ref("MERGE_AUTOSTASH"))
            .filter(|id| is_object_id(id))
    }

    /// Those that it checked out something else from, and those of the worktrees that it added.
    pub fn detached_heads(&self) -> BTreeSet<String> {
        let reflog = self.read(&self.own_part.join("logs/HEAD"));
        let in_tables = |git: &Git| {
            git.text(&["log", "--walk-reflogs", "--format=%gs", "HEAD", "--"]).unwrap_or_default()
        };
        let (old, new) = (in_tables(self.before), in_tables(self.after));
        let old: BTreeSet<&str> = old.lines().collect();
        let messages = reflog.lines().filter_map(|line| Some(line.split_once('\t')?.1));
        let left = messages
            .chain(new.lines().filter(|message| !old.contains(message)))
            .filter_map(|message| message.strip_prefix("checkout: moving from ")?.split(' ').next())
            .map(String::from);
        let worktrees = std::fs::read_dir(tree::path_of(self.layer).join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let of_worktrees = worktrees.take(MAX_HEADS).flat_map(|entry| {
            let head = Path::new("worktrees").join(entry.file_name()).join("HEAD");
            [self.read(&head)].into_iter().chain(self.after.resolve(&head.to_string_lossy()))
        });
        left.chain(of_worktrees).filter(|id| is_object_id(id)).take(MAX_HEADS).collect()
    }

    pub fn unfinished(&self) -> Option<&'static str> {
        let marks = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        marks
            .into_iter()
            .find(|(name, _)| {
                tree::type_at(self.layer, self.own_part.join(name)).is_ok()
                    || (name.ends_with("_HEAD") && self.new_ref(name).is_some())
            })
            .map(|(_, what)| what)
    }
}
