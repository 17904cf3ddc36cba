//! The first box: from the app's git directory to a pack and a list of ref updates.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};

use super::git::{BRANCHES, Git, OWN, TRACKING_REFS, in_memory};
use super::git_paths::{BASE, EXCHANGE, LAYER, OBJECTS, PINNED};
use super::layer::Record;
use super::messages::{Order, Outcome, RefUpdate, RefUpdates, Refs};
use super::skeleton::{REF_PARTS, Skeleton, fingerprint};
use super::traces::Traces;
use super::verify::check_pack;
use super::worktrees::MAX_WORKTREES;
use crate::error::{Context, Error, Result};
use crate::tree;

const MAX_OTHER_REFS: usize = 100;
const CLEAN: &str = "/tmp/repository";
const COPY_ATTEMPTS: u32 = 10;
const READING: &str = "cannot read the box's repository";

pub fn run(
    record: &Record,
    order: &Order,
    program: &Path,
    leaves_out_unsound: bool,
) -> Result<Outcome> {
    let at = |dir| record.git_at(program, dir);
    let layer = File::open(LAYER).context(READING)?;
    if !order.is_live {
        remove_traps(&layer)?;
    }
    copy_refs(&layer, record.own_part.as_ref())?;

    // Only `host` goes without the objects that the host has dropped since the launch.
    let (host, mut base, mut clean) = (at(BASE), at(BASE), at(CLEAN));
    (base.alternate, clean.alternate) = (Some(PINNED.into()), Some(PINNED.into()));
    let agreed = order.synced.agreed(&base, order.worktrees.keys())?;
    let mut updates = changed_refs(&agreed, &clean)?;
    if !order.to_push.is_empty() {
        updates = RefUpdates::default();
    } else if order.is_live {
        updates.changed.retain(|update| update.name.starts_with(BRANCHES));
    } else {
        let own_part = record.own_part.as_ref();
        add_the_rest(
            &mut updates,
            &Traces { layer: &layer, own_part, before: &base, after: &clean },
        );
    }
    if !record.delivered.is_empty() {
        updates.changed.retain(|update| !record.delivered.contains(&update.name));
        updates = RefUpdates { changed: updates.changed, ..RefUpdates::default() };
    }
    let of_heads = agreed.heads.into_values().filter_map(|head| head.commit);
    let fetched = clean.lines(&["for-each-ref", "--format=%(objectname)", TRACKING_REFS])?;
    let known = agreed.refs.into_values().chain(of_heads).chain(fetched).collect();
    let packer = Packer { clean: &clean, host: &host, excluded: still_there(&host, &known)? };

    let mut outcome = Outcome::default();
    if leaves_out_unsound {
        packer.find_unsound(&updates.changed, &mut outcome.unsound);
        updates.changed.retain(|update| !outcome.unsound.contains(&update.name));
    }
    let tips = updates.changed.iter().map(|update| &update.after).chain(&order.to_push);
    packer.write(&tips.collect::<Vec<_>>())?;
    let step = "cannot list the box's refs";
    std::fs::write(
        Path::new(EXCHANGE).join("ref-updates"),
        serde_json::to_vec(&updates).context(step)?,
    )
    .context(step)?;
    outcome.packed = updates.changed.into_iter().map(|update| update.name).collect();
    Ok(outcome)
}

/// Removes what would stall or mislead git. Until the app has gone, that costs only its own time.
fn remove_traps(layer: &File) -> Result<()> {
    tree::walk(layer, |found| {
        let is_plain = matches!(found.kind(), FileType::RegularFile | FileType::Directory);
        if !is_plain || found.path == Path::new("objects/info/alternates") {
            rustix::fs::unlinkat(found.dir, found.name, AtFlags::empty())?;
        }
        Ok(found.path.starts_with("objects"))
    })
}

/// Only its refs and objects count. Its config, hooks and grafts are left where they are.
fn copy_refs(layer: &File, own_part: &Path) -> Result<()> {
    let config = std::fs::read(Path::new(BASE).join("config")).context(READING)?;
    let objects = format!("{LAYER}/objects");
    // A copy from the middle of `git pack-refs` could show a branch as deleted, or as it once was.
    for _ in 0..COPY_ATTEMPTS {
        let before = fingerprint(layer, |_| {})?;
        let entries = std::fs::read_dir(Path::new(LAYER).join("worktrees")).into_iter().flatten();
        let linked = entries.flatten().map(|entry| Path::new("worktrees").join(entry.file_name()));
        let mut parts: Vec<PathBuf> =
            linked.filter(|it| it != own_part).take(MAX_WORKTREES).collect();
        parts.extend(own_part.file_name().map(|_| own_part.into()));
        tree::remove_path(CLEAN.as_ref())?;
        let mut clean = Skeleton::new(CLEAN.as_ref(), &parts, &config, &[&objects, OBJECTS])?;
        let copied = clean.copy(layer, &REF_PARTS).and_then(|()| clean.finish());
        if fingerprint(layer, |_| {})? == before {
            return copied;
        }
    }
    Err(Error::new("the box's refs keep changing"))
}

/// Those of `objects` that the host still has, as revisions to leave out.
fn still_there(host: &Git, objects: &BTreeSet<String>) -> Result<String> {
    let asked: String = objects.iter().map(|object| format!("{object}\n")).collect();
    let answers = host.feed(&["cat-file", "--batch-check=^%(objectname)"], asked.as_bytes())?;
    Ok(String::from_utf8_lossy(&answers)
        .split_inclusive('\n')
        .filter(|line| line.starts_with('^'))
        .collect())
}

struct Packer<'a> {
    clean: &'a Git,
    host: &'a Git,
    excluded: String,
}

impl Packer<'_> {
    fn write(&self, tips: &[&String]) -> Result<()> {
        let wanted: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
        let revisions = in_memory((wanted + &self.excluded).as_bytes())?;
        let pack =
            File::create(Path::new(EXCHANGE).join("pack")).context("cannot write the pack")?;
        self.clean
            .pipe(&["pack-objects", "--revs", "--stdout", "--quiet"], revisions.into(), pack.into())
            .map(drop)
    }

    /// By halving, since git says only that something in a pack is wrong.
    fn find_unsound(&self, updates: &[RefUpdate], unsound: &mut Vec<String>) {
        let tips: Vec<&String> = updates.iter().map(|update| &update.after).collect();
        if tips.is_empty() || self.write(&tips).and_then(|()| check_pack(self.host, &tips)).is_ok()
        {
            return;
        }
        if let [update] = updates {
            return unsound.push(update.name.clone());
        }
        let (first, second) = updates.split_at(updates.len() / 2);
        self.find_unsound(first, unsound);
        self.find_unsound(second, unsound);
    }
}

fn changed_refs(agreed: &Refs, now: &Git) -> Result<RefUpdates> {
    let (mut updates, after) = (RefUpdates::default(), now.values()?);
    for (id, before) in &agreed.heads {
        updates.heads.insert(id.clone(), (before.clone(), now.worktree(id).head()));
    }
    // What was fetched can be fetched again, and a bisection or rebase has marks of its own.
    let passing = [TRACKING_REFS, "refs/bisect/", "refs/rewritten/", "refs/prefetch/"];
    for (name, value) in &after {
        let before = agreed.refs.get(name);
        let is_lasting = name != "refs/stash" && !passing.iter().any(|it| name.starts_with(it));
        if is_lasting && before != Some(value) {
            let (name, before, after) = (name.clone(), before.cloned(), value.clone());
            updates.changed.push(RefUpdate { name, before, after });
        }
    }
    // The branches that matter most come first.
    let heads = updates.heads.values().flat_map(|(before, after)| [before, after]);
    let current: Vec<&String> = heads.flat_map(|head| &head.branch).collect();
    updates
        .changed
        .sort_by_key(|it| (!it.name.starts_with(BRANCHES), !current.contains(&&it.name)));

    for (name, value) in &agreed.refs {
        if name.starts_with(BRANCHES) && !after.contains_key(name) {
            updates.deleted.push((name.clone(), value.clone()));
        }
    }
    Ok(updates)
}

/// Adds what only the end of a run shows to be lasting, such as stashes.
fn add_the_rest(updates: &mut RefUpdates, traces: &Traces<'_>) {
    let (changed, now) = (&mut updates.changed, traces.after);
    // A fetch can bring thousands of tags.
    let most = changed.partition_point(|update| update.name.starts_with(BRANCHES)) + MAX_OTHER_REFS;
    updates.passed_over = changed.len().saturating_sub(most);
    changed.truncate(most);
    updates.unfinished = traces.unfinished().map(Into::into);

    let stashes = |git: &Git| {
        git.text(&["rev-list", "--walk-reflogs", "refs/stash", "--"]).unwrap_or_default()
    };
    let (old_stashes, new_stashes) = (stashes(traces.before), stashes(now));
    let new_stashes =
        new_stashes.lines().filter(|stash| !old_stashes.contains(stash)).map(String::from);
    let (before, after) = &updates.heads[OWN];
    let detached = after.commit.clone().filter(|_| after.branch.is_none() && after != before);
    let is_orphan = |commit: &String| {
        updates.heads.values().all(|(before, _)| before.commit.as_ref() != Some(commit))
            && now
                .text(&["for-each-ref", "--count=1", "--contains", commit])
                .is_ok_and(|refs| refs.is_empty())
    };
    let left_behind = traces
        .detached_heads()
        .into_iter()
        .filter(|commit| Some(commit) != detached.as_ref())
        .filter(is_orphan);
    let loose: [(&str, Vec<String>); 2] = [
        ("stash", traces.autostashes().chain(new_stashes).collect()),
        ("HEAD", detached.clone().into_iter().chain(left_behind).collect()),
    ];
    for (kind, commits) in loose {
        let name = |at| if at == 0 { kind.into() } else { format!("{kind}-{at}") };
        changed.extend(commits.into_iter().enumerate().map(|(at, after)| RefUpdate {
            name: name(at),
            before: None,
            after,
        }));
    }
}
