//! The first box: from the app's git directory to a pack and a list of wishes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};

use super::git::{Git, in_memory};
use super::layer::Skeleton;
use super::traces::Traces;
use super::verify::check_pack;
use super::{Outcome, Record, Wish, Wishes};
use crate::error::{Context, Result};
use crate::plan::git_paths::{BASE, EXCHANGE, LAYER, OBJECTS, PINNED};
use crate::tree;

const MOST_OTHER_REFS: usize = 100;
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
    let (host, mut base, mut clean) = (at(BASE.as_ref()), at(BASE.as_ref()), at(CLEAN.as_ref()));
    (base.alternate, clean.alternate) = (Some(PINNED.into()), Some(PINNED.into()));
    let traces =
        Traces { layer: &layer, own_part: record.own_part.as_ref(), before: &base, after: &clean };
    let (mut wishes, known) = wishes(&base, &clean, &traces)?;
    if !record.delivered.is_empty() {
        wishes.changed.retain(|wish| !record.delivered.contains(&wish.name));
        let head = wishes.head_before.clone();
        wishes = Wishes {
            deleted: Vec::new(),
            unfinished: None,
            passed_over: 0,
            head_after: head,
            ..wishes
        };
    }
    let packer = Packer { clean: &clean, host: &host, excluded: still_there(&host, &known)? };

    let mut outcome = Outcome::default();
    if leaves_out_unsound {
        packer.find_unsound(&wishes.changed, &mut outcome.unsound);
        wishes.changed.retain(|wish| !outcome.unsound.contains(&wish.name));
    }
    packer.write(&wishes.changed)?;
    let step = "cannot list the box's refs";
    std::fs::write(Path::new(EXCHANGE).join("wishes"), serde_json::to_vec(&wishes).context(step)?)
        .context(step)?;
    outcome.packed = wishes.changed.into_iter().map(|wish| wish.name).collect();
    Ok(outcome)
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
    fn write(&self, wishes: &[Wish]) -> Result<()> {
        let wanted: String = wishes.iter().map(|wish| format!("{}\n", wish.after)).collect();
        let revisions = in_memory((wanted + &self.excluded).as_bytes())?;
        let pack =
            File::create(Path::new(EXCHANGE).join("pack")).context("cannot write the pack")?;
        self.clean
            .pipe(&["pack-objects", "--revs", "--stdout", "--quiet"], revisions.into(), pack.into())
            .map(drop)
    }

    /// By halving, since git says only that something in a pack is wrong.
    fn find_unsound(&self, wishes: &[Wish], unsound: &mut Vec<String>) {
        if wishes.is_empty()
            || self.write(wishes).and_then(|()| check_pack(self.host, wishes)).is_ok()
        {
            return;
        }
        if let [wish] = wishes {
            return unsound.push(wish.name.clone());
        }
        let (first, second) = wishes.split_at(wishes.len() / 2);
        self.find_unsound(first, unsound);
        self.find_unsound(second, unsound);
    }
}

/// Also returns the objects that the host had at launch.
fn wishes(base: &Git, now: &Git, traces: &Traces<'_>) -> Result<(Wishes, BTreeSet<String>)> {
    let (before, after) = (base.refs()?, now.refs()?);
    // What was fetched can be fetched again, and a bisection or rebase has marks of its own.
    let passing = ["refs/remotes/", "refs/bisect/", "refs/rewritten/", "refs/prefetch/"];
    let lasting = after.iter().filter(|(name, new)| {
        !new.is_symbolic
            && *name != "refs/stash"
            && !passing.iter().any(|start| name.starts_with(start))
    });
    let wish = |(name, new): (&String, &super::git::Ref)| Wish {
        name: name.clone(),
        before: before.get(name).map(|old| old.object.clone()),
        after: new.object.clone(),
    };
    let mut changed: Vec<Wish> =
        lasting.map(wish).filter(|wish| wish.before.as_ref() != Some(&wish.after)).collect();

    // The branches that matter most come first. A fetch can bring thousands of tags.
    let (head_before, head_after) = (base.head(), now.head());
    let is_current = |name: &String| {
        [&head_before, &head_after].iter().any(|head| head.branch.as_ref() == Some(name))
    };
    changed.sort_by_key(|wish| (!wish.name.starts_with("refs/heads/"), !is_current(&wish.name)));
    let most =
        changed.partition_point(|wish| wish.name.starts_with("refs/heads/")) + MOST_OTHER_REFS;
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
        changed.extend(commits.into_iter().enumerate().map(|(at, after)| Wish {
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
        Wishes {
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
