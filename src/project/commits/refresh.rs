//! The third box: moving the app's refs to where the user's are, with its index in step.
//!
//! git runs here on the app's own directory, config and all. So this box sees nothing that the app
//! does not, and the host trusts nothing that it says.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git::{BRANCHES, Git, Head, Ref, TAGS, TRACKING_REFS};
use super::git_paths::{BASE, LAYER};
use super::judge::Checkout;
use super::layer::Record;
use super::messages::{Merge, Order, Outcome, Refs};
use super::{index, merging, worktrees};
use crate::error::Result;

const REASON: &str = "appbox: from outside the box";
/// After a failure they are made one by one, so that one name that is in the way blocks no other.
const MAX_SINGLE_UPDATES: usize = 1000;

/// The box's value of a ref, and the user's.
type Moves<'a> = BTreeMap<&'a String, (Option<&'a str>, Option<&'a str>)>;

struct Refresh<'a> {
    record: &'a Record,
    order: &'a Order,
    git: &'a Git,
    agreed: &'a Refs,
    refs: &'a BTreeMap<String, Ref>,
    checkouts: &'a BTreeMap<String, Checkout>,
    outcome: Outcome,
}

pub fn run(record: &Record, order: &Order, program: &Path) -> Result<Outcome> {
    let mut git = record.git_at(program, LAYER);
    // Its config may name one that is not here.
    git.work_tree = Some("/var/tmp".into());
    // The box has none of its files, and needs it only to leave the user's branch alone.
    if let Some((main, head)) = git.main_worktree().zip(order.host.main_head.as_ref())
        && !main.head().is_at(head)
    {
        main.set_head(REASON, head)?;
    }
    let base = record.git_at(program, BASE);
    let mut outcome = Outcome { synced: order.synced.clone(), ..Outcome::default() };
    let mut checkouts = Checkout::all(&git, order);
    let merges = end_merges(order, &base, &mut checkouts, &mut outcome)?;

    let mut refresh = Refresh {
        record,
        order,
        git: &git,
        agreed: &order.synced.agreed(&base, order.worktrees.keys())?,
        refs: &git.refs()?,
        checkouts: &checkouts,
        outcome,
    };
    let mut moves = refresh.due_moves();
    let mut heads = Vec::new();
    for (id, checkout) in refresh.checkouts {
        let head = refresh.next_head(id, checkout, &mut moves);
        // First, as on the host: a commit that sees the new branch then has the new index too.
        refresh.advance(checkout, &checkout.head, &head)?;
        heads.push((id, checkout, head));
    }
    refresh.make(&moves)?;
    for (id, checkout, head) in heads {
        refresh.settle(id, checkout, &head)?;
    }
    for (id, merge) in
        merges.into_iter().filter(|(id, _)| git.worktree(id).head() == order.host.heads[id])
    {
        refresh.pass_over_unseen(&git.worktree(&id), merging::begin(&git.worktree(&id), merge)?)?;
        refresh.outcome.synced.merges.insert(id, Some(merge.other.clone()));
    }
    for (id, worktree) in order.worktrees.iter().filter(|(_, it)| !it.in_box) {
        if let Some(head) = order.host.heads.get(id) {
            worktrees::register(&git, id, &worktree.path, head, REASON)?;
            refresh.outcome.synced.heads.insert(id.clone(), head.clone());
        }
    }
    Ok(refresh.outcome)
}

/// Ends those of the user's merges in the box that have ended outside. Returns those that it is yet
/// to be shown, by worktree.
fn end_merges<'a>(
    order: &'a Order,
    base: &Git,
    checkouts: &mut BTreeMap<String, Checkout>,
    outcome: &mut Outcome,
) -> Result<Vec<(String, &'a Merge)>> {
    let mut merges = Vec::new();
    for (id, checkout) in checkouts.iter_mut().filter(|(id, _)| order.host.heads.contains_key(*id))
    {
        let at_launch = || base.worktree(id).resolve("MERGE_HEAD");
        let agreed = order.synced.merges.get(id).cloned().unwrap_or_else(at_launch);
        let users = order.host.merges.get(id);
        let other = users.map(|merge| merge.other.clone());
        if other == agreed {
            continue;
        }
        if checkout.merging == other {
            outcome.synced.merges.insert(id.clone(), other);
        } else if checkout.merging != agreed || checkout.is_unfinished || checkout.is_locked() {
            outcome.is_behind = true;
        } else {
            if checkout.merging.take().is_some() {
                merging::end(&checkout.git)?;
            }
            outcome.synced.merges.insert(id.clone(), None);
            merges.extend(users.map(|merge| (id.clone(), merge)));
        }
    }
    Ok(merges)
}

impl<'a> Refresh<'a> {
    fn value_of(&self, name: &str) -> Option<&'a str> {
        self.refs.get(name).map(|known| known.object.as_str())
    }

    /// The refs that the user has moved, as far as the app loses nothing by following.
    fn due_moves(&mut self) -> Moves<'a> {
        let (host, mut moves) = (&self.order.host.refs, Moves::new());
        let names: BTreeSet<&String> = host.keys().chain(self.agreed.refs.keys()).collect();
        for name in names {
            let [users, agreed] =
                [host, &self.agreed.refs].map(|refs| refs.get(name).map(String::as_str));
            let (apps, is_branch) = (self.value_of(name), name.starts_with(BRANCHES));
            let is_tracking = name.starts_with(TRACKING_REFS);
            if users == agreed || !(is_branch || is_tracking || name.starts_with(TAGS)) {
                continue;
            }
            if apps == users {
                self.agree(name, users);
                continue;
            }
            let is_contained = || {
                is_branch
                    && apps.zip(users).is_some_and(|(old, new)| self.git.is_ancestor(old, new))
            };
            if apps != agreed && !is_tracking && !is_contained() {
                continue;
            }
            let must_wait = if is_branch { self.is_held(name) } else { self.order.is_transferring };
            if must_wait {
                self.outcome.is_behind = true;
            } else {
                moves.insert(name, (apps, users));
            }
        }
        moves
    }

    /// Whether the app's git is at work on it, or has it in a worktree that is the box's alone.
    fn is_held(&self, branch: &str) -> bool {
        let Some(known) = self.refs.get(branch) else { return false };
        let main = self.order.host.main_head.as_ref().and_then(|head| head.branch.as_deref());
        // During a rebase, no worktree is on the branch that it will move.
        self.checkouts.values().any(|checkout| checkout.is_unfinished)
            || match self.checkouts.values().find(|checkout| checkout.is_on(branch)) {
                Some(checkout) => is_at_work(checkout),
                None => (known.is_checked_out && main != Some(branch)) || known.is_symbolic,
            }
    }

    /// If both sides have switched, the user's branch counts.
    fn next_head(&mut self, id: &str, checkout: &Checkout, moves: &mut Moves<'a>) -> Head {
        let mut head = checkout.head.clone();
        if let Some(users) = self.order.host.heads.get(id)
            && !users.is_at(&self.agreed.heads[id])
        {
            let is_there = users.branch.as_ref().is_none_or(|name| {
                users.commit.is_none() || moves.contains_key(name) || self.refs.contains_key(name)
            });
            if is_at_work(checkout) {
                self.outcome.is_behind = true;
            } else if is_there {
                head = users.clone();
            }
        }
        if let Some(branch) = &head.branch {
            // The branch that it is on is not deleted.
            moves.retain(|name, (_, new)| *name != branch || new.is_some());
            let new = moves.get(branch).map_or(self.value_of(branch), |(_, new)| *new);
            head.commit = new.map(Into::into);
        }
        head
    }

    /// What the user has committed wins over what the app has staged, as it would in one index.
    fn advance(&self, checkout: &Checkout, from: &Head, to: &Head) -> Result<()> {
        if from.commit == to.commit {
            return Ok(());
        }
        let (from, to) = (from.commit.as_deref(), to.commit.as_deref());
        self.pass_over_unseen(&checkout.git, index::advance(&checkout.git, from, to, true)?.added)
    }

    /// Otherwise the app's next commit would take what it sees of such files for a change.
    fn pass_over_unseen(&self, git: &Git, new_entries: Vec<Vec<u8>>) -> Result<()> {
        let mut hidden = Vec::new();
        for path in new_entries {
            let mut unseen = self.record.hidden.iter().chain(&self.order.unchanging);
            if unseen.any(|it| Path::new(OsStr::from_bytes(&path)).starts_with(it)) {
                hidden.extend(path.into_iter().chain([0]));
            }
        }
        if hidden.is_empty() { Ok(()) } else { index::pass_over(git, &hidden) }
    }

    fn make(&mut self, moves: &Moves<'a>) -> Result<()> {
        let mut commands = String::new();
        for (name, change) in moves {
            commands += &match change {
                (Some(old), Some(new)) => format!("update {name} {new} {old}\n"),
                (None, Some(new)) => format!("create {name} {new}\n"),
                (old, None) => format!("delete {name} {}\n", old.unwrap_or_default()),
            };
        }
        let at_once = ["update-ref", "--no-deref", "-m", REASON, "--stdin"];
        let is_done = moves.is_empty() || self.git.feed(&at_once, commands.as_bytes()).is_ok();
        for (at, (name, (old, new))) in moves.iter().enumerate() {
            if is_done
                || (at < MAX_SINGLE_UPDATES
                    && self.git.update_ref(REASON, name, *old, *new).is_ok())
            {
                self.agree(name, *new);
            }
        }
        Ok(())
    }

    fn agree(&mut self, name: &str, value: Option<&str>) {
        self.outcome.synced.refs.insert(name.into(), value.map(Into::into));
    }

    fn settle(&mut self, id: &str, checkout: &Checkout, head: &Head) -> Result<()> {
        let git = &checkout.git;
        if *head != checkout.head {
            let has_arrived = head.branch.as_ref().is_none_or(|it| git.resolve(it) == head.commit);
            if !has_arrived || !git.head().is_at(&checkout.head) {
                // The app has committed or switched just now, and its index has gone ahead for nothing.
                return self.advance(checkout, head, &git.head());
            }
        }
        if !head.is_at(&checkout.head) {
            git.set_head(REASON, head)?;
        }
        let is_users = self.order.host.heads.get(id).is_some_and(|users| users.is_at(head));
        if is_users && !head.is_at(&self.agreed.heads[id]) {
            self.outcome.synced.heads.insert(id.into(), head.clone());
        }
        Ok(())
    }
}

fn is_at_work(checkout: &Checkout) -> bool {
    checkout.is_busy() || checkout.is_locked()
}
