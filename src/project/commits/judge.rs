//! The user's repository as it stands, and which of a box's ref updates lose the user nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git::{BRANCHES, Git, Head, OWN, Ref, differences};
use super::layer::Record;
use super::merging;
use super::messages::{Order, RefUpdate};
use crate::error::Result;

pub const EMPTIES: &str = "it empties a hidden file";

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Move,
    /// It replaces only the app's own commits, which nobody else has got.
    Rewrite,
    /// The user's branch has it all already.
    Known,
    /// The user's git has something under way. At the exit, this is kept aside too.
    Wait(&'static str),
    Keep(&'static str),
}

impl Verdict {
    pub fn moves(self) -> bool {
        matches!(self, Self::Move | Self::Rewrite)
    }
}

/// A worktree whose files the box has too.
pub struct Checkout {
    pub git: Git,
    pub head: Head,
    pub merging: Option<String>,
    pub is_unfinished: bool,
}

impl Checkout {
    /// The project, and each worktree in it that both sides have.
    pub fn all(git: &Git, order: &Order) -> BTreeMap<String, Self> {
        let shared = order.worktrees.iter().filter(|(_, it)| it.on_host && it.in_box);
        let read = |id: &str| {
            let git = git.worktree(id);
            let (head, merging) = (git.head(), git.resolve("MERGE_HEAD"));
            (id.to_owned(), Self { head, merging, is_unfinished: git.is_unfinished(), git })
        };
        shared.map(|(id, _)| id.as_str()).chain([OWN]).map(read).collect()
    }

    pub fn is_on(&self, branch: &str) -> bool {
        self.head.branch.as_deref() == Some(branch)
    }

    pub fn is_locked(&self) -> bool {
        self.git.dir.join("index.lock").exists()
    }

    pub fn is_busy(&self) -> bool {
        self.is_unfinished || self.merging.is_some()
    }
}

pub struct Judge<'a> {
    pub record: &'a Record,
    pub order: &'a Order,
    pub git: &'a Git,
    pub refs: BTreeMap<String, Ref>,
    pub checkouts: BTreeMap<String, Checkout>,
}

impl Judge<'_> {
    pub fn value_of(&self, name: &str) -> Option<&String> {
        self.refs.get(name).map(|known| &known.object)
    }

    pub fn is_in_use(&self, name: &str) -> bool {
        self.refs.get(name).is_some_and(|known| known.is_symbolic || known.is_checked_out)
    }

    pub fn verdict(&self, update: &RefUpdate) -> Result<Verdict> {
        use Verdict::{Keep, Known, Move, Rewrite, Wait};
        let RefUpdate { name, before, after } = update;
        let now = self.value_of(name);
        let Some(branch) = name.strip_prefix(BRANCHES).filter(|_| now != Some(after)) else {
            return Ok(match name {
                _ if now == Some(after) => Known,
                _ if name.starts_with("stash") => Keep("a stash"),
                _ => Keep("not a branch"),
            });
        };
        if !self.record.moves_branches {
            return Ok(Keep("under review"));
        }
        if self.git.text(&["cat-file", "-t", after])? != "commit" {
            return Ok(Keep("not a commit"));
        }
        let adds = now.is_none_or(|now| self.git.is_ancestor(now, after));
        if now != before.as_ref() {
            // After a crash, both sides may have got further than was noted.
            let has_grown =
                |now: &String| before.as_ref().is_none_or(|it| self.git.is_ancestor(it, now));
            if now.is_some_and(|now| self.git.is_ancestor(after, now)) {
                return Ok(Known);
            } else if !adds || !now.is_some_and(has_grown) {
                return Ok(Keep("your branch moved meanwhile"));
            }
        }
        let checkout = self.checkouts.values().find(|checkout| checkout.is_on(name));
        let merging = checkout.map(|checkout| merging::heads(&checkout.git)).unwrap_or_default();
        Ok(match now {
            Some(now) if !adds && !self.loses_only_own(now, &[after])? => {
                Keep("history was rewritten")
            }
            None if is_misleading(self.git, &self.refs, branch) => {
                Keep("its name could be taken for something else")
            }
            Some(_) if self.checkouts.values().any(|checkout| checkout.is_unfinished) => {
                Wait("you are in the middle of a rebase or the like")
            }
            _ if checkout.is_none() && self.is_in_use(name) => {
                Keep("checked out in another worktree")
            }
            _ if self.order.is_live && checkout.is_some_and(Checkout::is_locked) => {
                Wait("your git has the index locked")
            }
            _ if merging.lines().any(|other| !self.git.is_ancestor(other, after)) => {
                Wait("you are in the middle of a merge")
            }
            _ if empties_hidden_file(self.git, &self.record.hidden, after)? => Keep(EMPTIES),
            _ if adds => Move,
            _ => Rewrite,
        })
    }

    /// Whether the commits of `tip` that `others` lack are all the app's, and on no remote.
    pub fn loses_only_own(&self, tip: &str, others: &[&str]) -> Result<bool> {
        let all = [&["rev-list", tip, "--not"], others].concat();
        let lost = self.git.lines(&all)?;
        Ok(lost.iter().all(|commit| self.order.own_commits.contains(commit))
            && lost == self.git.lines(&[&all[..], &["--remotes"]].concat())?)
    }
}

/// A branch called `origin/main` would win over the real thing.
pub fn is_misleading(git: &Git, refs: &BTreeMap<String, Ref>, branch: &str) -> bool {
    let first = branch.split('/').next().unwrap_or(branch);
    let shadowed = ["refs/", "refs/tags/", "refs/remotes/"].map(|start| format!("{start}{branch}"));
    let remote = format!("refs/remotes/{first}/");
    branch.starts_with('-')
        || ["refs", "heads", "tags", "remotes", "appbox", "@"].contains(&first)
        || branch.ends_with("HEAD")
        || (branch.len() >= 7
            && branch.bytes().all(|byte| byte.is_ascii_hexdigit())
            && git.resolve(branch).is_some())
        || refs.keys().any(|name| shadowed.contains(name) || name.starts_with(&remote))
}

/// In any commit that is new, also where it was copied or moved. A hidden directory looks empty,
/// so there a deletion counts too.
pub fn empties_hidden_file(git: &Git, hidden: &[OsString], tip: &str) -> Result<bool> {
    if hidden.is_empty() {
        return Ok(false);
    }
    let commits = git.bytes(&["rev-list", tip, "--not", "--branches", "--remotes", "--tags"])?;
    let raw = git.feed(
        &["diff-tree", "--stdin", "--root", "-r", "-c", "--raw", "--no-abbrev", "-z"],
        &commits,
    )?;
    let empty = git.text(&["hash-object", "--stdin"])?;
    Ok(differences(&raw).iter().any(|change| {
        let path = Path::new(OsStr::from_bytes(change.path));
        hidden.iter().map(Path::new).any(|hidden| {
            let is_within = path.starts_with(hidden) && path != hidden;
            (change.object == empty && (is_within || path.file_name() == hidden.file_name()))
                || (change.mode == "000000" && is_within)
        })
    }))
}
