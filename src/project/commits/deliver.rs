//! The second box: verifying the pack, and making those ref updates that lose the user nothing.

use std::path::Path;

use super::git::{BRANCHES, Git, Head, OWN, differences, short};
use super::judge::{Checkout, EMPTIES, Judge, Verdict, empties_hidden_file};
use super::kept::{self, KEPT_REFS};
use super::layer::Record;
use super::messages::{Order, Outcome, RefUpdate, RefUpdates};
use super::receive::{follow_remote, read_updates, receive_objects, store_again_after_gc};
use super::{index, lfs, merging, worktrees};
use crate::error::Result;
use crate::text::shown_briefly;
use crate::tree;

/// Each takes several runs of git. The rest are kept aside in one.
const MAX_REF_UPDATES: usize = 1000;
/// After so many rounds in which git would not move a branch, that is kept aside.
const MAX_ATTEMPTS: u32 = 3;

struct Delivery<'a> {
    host: Judge<'a>,
    /// For the reflog.
    reason: String,
    /// What this run's refs are kept under.
    place: String,
    outcome: Outcome,
}

pub fn run(record: &Record, order: &Order, program: &Path) -> Result<Outcome> {
    let git = &Git::new(program, record.common_dir.as_ref(), record.host_part());
    let updates = if order.has_pack { read_updates()? } else { RefUpdates::default() };
    let tips: Vec<&String> =
        updates.changed.iter().map(|it| &it.after).chain(&order.to_push).collect();
    let mut new_commits = Vec::new();
    if !tips.is_empty() {
        receive_objects(git, &tips)?;
        let listed: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
        let new = git.feed(&["rev-list", "--stdin", "--not", "--all"], listed.as_bytes())?;
        new_commits.extend(String::from_utf8_lossy(&new).lines().map(String::from));
        lfs::receive(Path::new(&record.common_dir))?;
    }
    follow_remote(git, order, &record.reason())?;
    let mut synced = order.synced.clone();
    if order.has_pack && order.to_push.is_empty() {
        synced.waiting.clear();
    }
    // A detached one may have commits of the user's that nothing else has.
    for id in order.removed_worktrees.iter().filter(|id| git.worktree(id).head().branch.is_some()) {
        tree::remove_path(&git.worktree(id).dir)?;
        synced.made.remove(id);
        synced.heads.remove(id);
    }

    let mut delivery = Delivery {
        host: Judge {
            record,
            order,
            git,
            refs: git.refs_in_use()?,
            checkouts: Checkout::all(git, order),
        },
        reason: record.reason(),
        place: format!("{KEPT_REFS}{}/{}", record.app, record.label),
        outcome: Outcome { synced, new_commits, ..Outcome::default() },
    };
    delivery.move_refs(&updates)?;
    if !tips.is_empty() {
        store_again_after_gc(&delivery.host, &tips)?;
    }
    if record.moves_branches {
        delivery.add_worktrees(&updates)?;
        delivery.follow_detached_worktrees(&updates)?;
    }
    delivery.delete_branches(&updates)?;
    delivery.conclude(&updates)
}

impl Delivery<'_> {
    fn move_refs(&mut self, updates: &RefUpdates) -> Result<()> {
        let (mut verdicts, mut excess) = (Vec::new(), Vec::new());
        for update in &updates.changed {
            if self.host.value_of(&update.name) == Some(&update.after) {
                self.agree(update);
            } else if verdicts.len() < MAX_REF_UPDATES {
                verdicts.push((update, self.host.verdict(update)?));
            } else {
                excess.push(update);
            }
        }
        let mut heads = Vec::new();
        let moved = self.advance_indexes(updates, &verdicts, &mut heads).and_then(|()| {
            verdicts.into_iter().try_for_each(|(update, verdict)| self.apply(update, verdict))
        });
        // After a failure too, since this takes back an index that has gone ahead.
        for (id, head) in heads {
            self.settle(&id, head, updates)?;
        }
        moved.and_then(|()| self.keep_all(&excess))
    }

    /// First: should a crash come between, an index is merely ahead, and the next run catches up.
    fn advance_indexes(
        &mut self,
        updates: &RefUpdates,
        verdicts: &[(&RefUpdate, Verdict)],
        heads: &mut Vec<(String, Head)>,
    ) -> Result<()> {
        for (id, checkout) in &self.host.checkouts {
            let head = self.next_head(checkout, updates.heads.get(id), verdicts);
            if head.commit != checkout.head.commit {
                let (from, to) = (checkout.head.commit.as_deref(), head.commit.as_deref());
                let left =
                    index::advance(&checkout.git, from, to, checkout.merging.is_some())?.left;
                self.outcome.remarks.extend(left.map(|paths| format!(
                    "what you had staged is still staged, and would undo its commits there (`git restore --staged` takes theirs): {paths}"
                )));
            }
            heads.push((id.clone(), head));
        }
        Ok(())
    }

    /// The files in the work tree are those of the branch that the app is on, so the user goes there
    /// too, if nothing has happened on this side.
    fn next_head(
        &self,
        checkout: &Checkout,
        in_box: Option<&(Head, Head)>,
        verdicts: &[(&RefUpdate, Verdict)],
    ) -> Head {
        let on = |branch: &Option<String>| {
            let granted = verdicts
                .iter()
                .find(|(update, verdict)| Some(&update.name) == branch.as_ref() && verdict.moves());
            let standing =
                branch.as_ref().map_or(checkout.head.commit.as_ref(), |it| self.host.value_of(it));
            Head {
                branch: branch.clone(),
                commit: granted.map(|(update, _)| &update.after).or(standing).cloned(),
            }
        };
        if let Some((before, after)) = in_box.filter(|_| self.host.record.moves_branches)
            && let Some(branch) = after.branch.as_ref().filter(|_| !after.is_at(before))
            && branch.starts_with(BRANCHES)
            && checkout.head == *before
            && !checkout.is_busy()
            && after.commit.is_some()
            && on(&after.branch) == *after
            && !self.host.is_in_use(branch)
        {
            return after.clone();
        }
        on(&checkout.head.branch)
    }

    fn apply(&mut self, update: &RefUpdate, verdict: Verdict) -> Result<()> {
        let (RefUpdate { name, after, .. }, git) = (update, self.host.git);
        let why = match verdict {
            Verdict::Known => return Ok(()),
            Verdict::Wait(why) if self.host.order.is_live => {
                self.outcome.synced.waiting.insert(short(name), why.into());
                self.outcome.is_behind = true;
                return Ok(());
            }
            Verdict::Wait(why) | Verdict::Keep(why) => why,
            Verdict::Move | Verdict::Rewrite => match self.move_branch(update, verdict) {
                Ok(()) => return Ok(()),
                Err(_) => {
                    // The user's git may have it locked just now.
                    let failures = self.outcome.synced.failures.entry(name.clone()).or_default();
                    *failures += 1;
                    if self.host.order.is_live && *failures < MAX_ATTEMPTS {
                        self.outcome.is_behind = true;
                        return Ok(());
                    }
                    "git would not move it"
                }
            },
        };
        let earlier = self.outcome.synced.kept.insert(name.clone(), after.clone());
        if earlier.as_ref() == Some(after) {
            return Ok(());
        }
        self.outcome.starts.push((after.clone(), update.before.clone()));
        if let Some(kept) =
            kept::keep(git, &self.reason, &self.place, name, after, earlier.as_ref())?
        {
            self.outcome.kept.push(format!("{} ({why})", shown_briefly(kept)));
        }
        Ok(())
    }

    fn move_branch(&mut self, update: &RefUpdate, verdict: Verdict) -> Result<()> {
        let (RefUpdate { name, after, .. }, git) = (update, self.host.git);
        let now = self.host.value_of(name).cloned();
        let written = self.written_between(now.as_ref(), after)?;
        match now.as_ref().filter(|_| verdict == Verdict::Rewrite) {
            Some(tip) => kept::replace(git, &self.reason, &self.place, name, tip, Some(after))?,
            None => git.update_ref(&self.reason, name, now.as_deref(), Some(after))?,
        }
        self.outcome.written.extend(written);
        self.outcome.moved.push(short(name));
        if now.is_none() {
            self.outcome.synced.made.insert(name.clone());
        }
        self.agree(update);
        Ok(())
    }

    fn agree(&mut self, RefUpdate { name, after, .. }: &RefUpdate) {
        self.outcome.synced.refs.insert(name.clone(), Some(after.clone()));
        self.outcome.synced.kept.remove(name);
        self.outcome.synced.failures.remove(name);
    }

    /// Puts a worktree on `head`, which its index has gone ahead to.
    fn settle(&mut self, id: &str, head: Head, updates: &RefUpdates) -> Result<()> {
        let checkout = &self.host.checkouts[id];
        let git = &checkout.git;
        if head != checkout.head {
            let has_arrived = head.branch.as_ref().and_then(|it| git.resolve(it)) == head.commit;
            if !has_arrived || !git.head().is_at(&checkout.head) {
                // The user has committed or switched just now, and the index has gone ahead for nothing.
                index::advance(git, head.commit.as_deref(), git.head().commit.as_deref(), false)?;
                return Ok(());
            }
            if checkout.merging.is_some() {
                git.bytes(&["merge", "--quit"])?;
            }
        }
        if !head.is_at(&checkout.head) {
            git.set_head(&self.reason, &head)?;
            if id == OWN {
                self.outcome.synced.switched = head.branch.as_deref().map(short);
            }
        }
        match updates.heads.get(id).filter(|(before, after)| !after.is_at(before)) {
            Some((_, after)) if after.is_at(&head) => {
                self.outcome.synced.heads.insert(id.into(), head);
            }
            Some((_, Head { branch: Some(branch), .. }))
                if !self.host.order.is_live && self.host.record.moves_branches =>
            {
                let branch = short(branch);
                self.outcome
                    .remarks
                    .push(format!("your files are as it left them, on its branch {branch}"));
            }
            _ => {}
        }
        Ok(())
    }

    /// One whose branch could not come across is detached.
    fn add_worktrees(&mut self, updates: &RefUpdates) -> Result<()> {
        let git = self.host.git;
        for (id, worktree) in self.host.order.worktrees.iter().filter(|(_, it)| !it.on_host) {
            let Some((_, Head { branch, commit: Some(commit) })) = updates.heads.get(id) else {
                continue;
            };
            if git.resolve(&format!("{commit}^{{commit}}")).is_none() {
                continue;
            }
            let refs = git.refs_in_use()?;
            let is_free = |name: &String| {
                let known = refs.get(name).filter(|_| name.starts_with(BRANCHES));
                known
                    .is_some_and(|it| it.object == *commit && !it.is_checked_out && !it.is_symbolic)
            };
            let head =
                Head { branch: branch.clone().filter(is_free), commit: Some(commit.clone()) };
            match worktrees::register(git, id, &worktree.path, &head, &self.reason) {
                Ok(()) => {
                    self.outcome.synced.made.insert(id.clone());
                    self.outcome.synced.heads.insert(id.clone(), head);
                }
                Err(_) if self.host.order.is_live => {}
                Err(error) => self.outcome.remarks.push(format!(
                    "your git lacks its worktree {}: {}",
                    shown_briefly(&worktree.path),
                    error.message
                )),
            }
        }
        Ok(())
    }

    /// At the exit, when their commits have come across. Only those that the app has made follow.
    fn follow_detached_worktrees(&self, updates: &RefUpdates) -> Result<()> {
        for (id, checkout) in self.host.checkouts.iter().filter(|_| !self.host.order.is_live) {
            if let Some((before, after @ Head { branch: None, commit: Some(commit) })) =
                updates.heads.get(id)
                && self.outcome.synced.made.contains(id)
                && checkout.git.head() == *before
                && !checkout.is_busy()
                && checkout.git.resolve(&format!("{commit}^{{commit}}")).is_some()
            {
                index::advance(&checkout.git, before.commit.as_deref(), Some(commit), false)?;
                checkout.git.set_head(&self.reason, after)?;
            }
        }
        Ok(())
    }

    /// Only those that the app has made in this run, and that the user has not touched.
    fn delete_branches(&mut self, updates: &RefUpdates) -> Result<()> {
        let (git, mut left) = (self.host.git, Vec::new());
        for (name, tip) in updates.deleted.iter().filter(|(it, _)| self.host.refs.contains_key(it))
        {
            let is_apps = self.outcome.synced.made.contains(name)
                && self.host.value_of(name) == Some(tip)
                && git.refs_in_use()?.get(name).is_some_and(|it| !it.is_checked_out);
            let exclude = format!("--exclude={}", name.trim_start_matches(BRANCHES));
            let others = [&exclude, "--branches", "--remotes"];
            if !is_apps || !self.host.loses_only_own(tip, &others)? {
                left.push(short(name));
                continue;
            }
            if git.text(&[&["rev-list", "-1", tip, "--not"][..], &others].concat())?.is_empty() {
                git.update_ref(&self.reason, name, Some(tip), None)?;
            } else {
                kept::replace(git, &self.reason, &self.place, name, tip, None)?;
            }
            self.outcome.synced.made.remove(name);
            self.outcome.synced.refs.insert(name.clone(), None);
        }
        for name in left.iter().take(3).filter(|_| !self.host.order.is_live) {
            self.outcome
                .remarks
                .push(format!("it deleted the branch {name}, which you still have"));
        }
        Ok(())
    }

    fn conclude(self, updates: &RefUpdates) -> Result<Outcome> {
        let Self { host, mut outcome, .. } = self;
        if let Some(what) = &updates.unfinished
            && host.checkouts[OWN].merging.is_none()
        {
            outcome.remarks.push(format!("it left a {} unfinished, which your git knows nothing of; your files may hold conflict markers", shown_briefly(what)));
        }
        if updates.passed_over > 0 {
            outcome
                .remarks
                .push(format!("{} more tags or the like were dropped", updates.passed_over));
        }
        for object in &host.order.to_push {
            if host.git.text(&["cat-file", "-t", object])? != "commit" {
                outcome.why_not_push = Some("that is not a commit".into());
            } else if empties_hidden_file(host.git, &host.record.hidden, object)? {
                outcome.why_not_push = Some(EMPTIES.into());
            }
        }
        if host.order.is_live {
            outcome.host.refs = host.git.values()?;
            outcome.host.main_head = host.git.main_worktree().map(|main| main.head());
            let on_host = host.order.worktrees.iter().filter(|(_, it)| it.on_host);
            for id in on_host.map(|(id, _)| id.as_str()).chain([OWN]) {
                // A rebase detaches it for a while, and the box is not to follow that.
                if host.checkouts.get(id).is_some_and(|checkout| checkout.is_unfinished) {
                    outcome.is_behind = true;
                    continue;
                }
                let mut head = host.git.worktree(id).head();
                if let Some(branch) = &head.branch {
                    head.commit = outcome.host.refs.get(branch).cloned();
                }
                outcome.host.heads.insert(id.into(), head);
                if let Some(merge) = merging::read(&host.git.worktree(id))? {
                    outcome.host.merges.insert(id.into(), merge);
                }
            }
        }
        Ok(outcome)
    }

    fn written_between(&self, from: Option<&String>, to: &str) -> Result<Vec<(String, bool)>> {
        let git = self.host.git;
        let from = from.or(self.host.checkouts[OWN].head.commit.as_ref());
        let from = from.cloned().map_or_else(|| git.empty_tree(), Ok)?;
        let raw = git.bytes(&["diff-tree", "-r", "--raw", "-z", "--diff-filter=d", &from, to])?;
        Ok(differences(&raw)
            .iter()
            .map(|change| (String::from_utf8_lossy(change.path).into(), change.mode == "120000"))
            .collect())
    }

    /// In one run of git. While the app runs, they wait for the next round instead.
    fn keep_all(&mut self, updates: &[&RefUpdate]) -> Result<()> {
        if updates.is_empty() || self.host.order.is_live {
            self.outcome.is_behind |= !updates.is_empty();
            return Ok(());
        }
        let place = kept::unique(&self.place);
        let command = |RefUpdate { name, after, .. }: &&RefUpdate| {
            format!("create {place}/{}\0{after}\0", name.trim_start_matches("refs/"))
        };
        self.host.git.feed(
            &["update-ref", "--no-deref", "-z", "--stdin"],
            updates.iter().map(command).collect::<String>().as_bytes(),
        )?;
        let count = updates.len();
        self.outcome
            .kept
            .push(format!("{place}/ (the {count} refs after the first {MAX_REF_UPDATES})"));
        Ok(())
    }
}
