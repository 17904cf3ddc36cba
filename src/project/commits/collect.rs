//! The first box: from the app's git directory to a pack and a list of ref updates.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};

use super::deliver::Outcome;
use super::git::{Git, in_memory};
use super::git_paths::{BASE, EXCHANGE, LAYER, OBJECTS, PINNED};
use super::layer::{Record, Skeleton};
use super::traces::Traces;
use super::verify::check_pack;
use super::{RefUpdate, RefUpdates};
use crate::error::{Context, Result};
use crate::tree;

const MAX_OTHER_REFS: usize = 100;
const CLEAN: &str = "/tmp/repository";

pub fn run(
    record: &Record,
    at: impl Fn(&Path) -> Git,
    leaves_out_unsound: bool,
) -> Result<Outcome> {
    let step = "cannot read the box's repository";
    // Only its refs and objects count. Its config, hooks and grafts are left where they are.
    let (config, objects) =
        (std::fs::read(Path::new(BASE).join("config")).context(step)?, format!("{LAYER}/objects"));
    let layer = File::open(LAYER).context(step)?;
    tree::walk(&layer, |found| {
        let is_plain = matches!(found.kind(), FileType::RegularFile | FileType::Directory);
        if !is_plain || found.path == Path::new("objects/info/alternates") {
            rustix::fs::unlinkat(found.dir, found.name, AtFlags::empty())?;
        }
        Ok(found.path.starts_with("objects"))
    })?;
    let mut clean =
        Skeleton::new(CLEAN.as_ref(), record.own_part.as_ref(), &config, &[&objects, OBJECTS])?;
    clean.copy_refs(&layer)?;
    clean.finish()?;

    // Only `host` goes without the objects that the host has dropped since the launch.
    let (machine, mut base, mut clean) = (at(BASE.as_ref()), at(BASE.as_ref()), at(CLEAN.as_ref()));
    (base.alternate, clean.alternate) = (Some(PINNED.into()), Some(PINNED.into()));
    let traces =
        Traces { layer: &layer, own_part: record.own_part.as_ref(), before: &base, after: &clean };
    let (mut updates, known) = updates(&base, &clean, &traces)?;
    if !record.delivered.is_empty() {
        updates.changed.retain(|update| !record.delivered.contains(&update.name));
        let head = updates.head_before.clone();
        updates = RefUpdates {
            deleted: Vec::new(),
            unfinished: None,
            passed_over: 0,
            head_after: head,
            ..updates
        };
    }
    let packer =
        Packer { clean: &clean, machine: &machine, excluded: still_there(&machine, &known)? };

    let mut outcome = Outcome::default();
    if leaves_out_unsound {
        packer.find_unsound(&updates.changed, &mut outcome.unsound);
        updates.changed.retain(|update| !outcome.unsound.contains(&update.name));
    }
    packer.write(&updates.changed)?;
    let step = "cannot list the box's refs";
    std::fs::write(
        Path::new(EXCHANGE).join("ref-updates"),
        serde_json::to_vec(&updates).context(step)?,
    )
    .context(step)?;
    outcome.packed = updates.changed.into_iter().map(|update| update.name).collect();
    Ok(outcome)
}

/// Those of `objects` that the host still has, as revisions to leave out.
fn still_there(machine: &Git, objects: &BTreeSet<String>) -> Result<String> {
    let asked: String = objects.iter().map(|object| format!("{object}\n")).collect();
    let answers = machine.feed(&["cat-file", "--batch-check=^%(objectname)"], asked.as_bytes())?;
    Ok(String::from_utf8_lossy(&answers)
        .split_inclusive('\n')
        .filter(|line| line.starts_with('^'))
        .collect())
}

struct Packer<'a> {
    clean: &'a Git,
    machine: &'a Git,
    excluded: String,
}

impl Packer<'_> {
    fn write(&self, updates: &[RefUpdate]) -> Result<()> {
        let wanted: String = updates.iter().map(|update| format!("{}\n", update.after)).collect();
        let revisions = in_memory((wanted + &self.excluded).as_bytes())?;
        let pack =
            File::create(Path::new(EXCHANGE).join("pack")).context("cannot write the pack")?;
        self.clean
            .pipe(&["pack-objects", "--revs", "--stdout", "--quiet"], revisions.into(), pack.into())
            .map(drop)
    }

    /// By halving, since git says only that something in a pack is wrong.
    fn find_unsound(&self, updates: &[RefUpdate], unsound: &mut Vec<String>) {
        if updates.is_empty()
            || self.write(updates).and_then(|()| check_pack(self.machine, updates)).is_ok()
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

/// Also returns the objects that the host had at launch.
fn updates(base: &Git, now: &Git, traces: &Traces<'_>) -> Result<(RefUpdates, BTreeSet<String>)> {
    let (before, after) = (base.refs()?, now.refs()?);
    // What was fetched can be fetched again, and a bisection or rebase has marks of its own.
    let passing = ["refs/remotes/", "refs/bisect/", "refs/rewritten/", "refs/prefetch/"];
    let lasting = after.iter().filter(|(name, new)| {
        !new.is_symbolic
            && *name != "refs/stash"
            && !passing.iter().any(|start| name.starts_with(start))
    });
    let update = |(name, new): (&String, &super::git::Ref)| RefUpdate {
        name: name.clone(),
        before: before.get(name).map(|old| old.object.clone()),
        after: new.object.clone(),
    };
    let mut changed: Vec<RefUpdate> = lasting
        .map(update)
        .filter(|update| update.before.as_ref() != Some(&update.after))
        .collect();

    // The branches that matter most come first. A fetch can bring thousands of tags.
    let (head_before, head_after) = (base.head(), now.head());
    let is_current = |name: &String| {
        [&head_before, &head_after].iter().any(|head| head.branch.as_ref() == Some(name))
    };
    changed
        .sort_by_key(|update| (!update.name.starts_with("refs/heads/"), !is_current(&update.name)));
    let most =
        changed.partition_point(|update| update.name.starts_with("refs/heads/")) + MAX_OTHER_REFS;
    let passed_over = changed.len().saturating_sub(most);
    changed.truncate(most);

    let stashes = |git: &Git| {
        git.text(&["rev-list", "--walk-reflogs", "refs/stash", "--"]).unwrap_or_default()
    };
    let (old_stashes, new_stashes) = (stashes(base), stashes(now));
    let new_stashes =
        new_stashes.lines().filter(|stash| !old_stashes.contains(stash)).map(String::from);
    let detached = head_after
        .commit
        .clone()
        .filter(|_| head_after.branch.is_none() && head_after != head_before);
    let is_orphan = |commit: &String| {
        Some(commit) != head_before.commit.as_ref()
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
    let deleted = before
        .keys()
        .filter(|name| name.starts_with("refs/heads/") && !after.contains_key(*name))
        .cloned()
        .collect();
    let known =
        before.into_values().map(|old| old.object).chain(head_before.commit.clone()).collect();
    Ok((
        RefUpdates {
            changed,
            deleted,
            passed_over,
            unfinished: traces.unfinished().map(Into::into),
            head_before,
            head_after,
        },
        known,
    ))
}
