//! The first box: from the app's git directory to a pack and a list of wishes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use rustix::fs::{AtFlags, FileType};

use super::git::{Git, in_memory};
use super::layer::Skeleton;
use super::traces::Traces;
use super::{Record, Wish, Wishes};
use crate::error::{Context, Result};
use crate::plan::git_paths::{BASE, EXCHANGE, LAYER, OBJECTS};
use crate::tree;

const MOST_OTHER_REFS: usize = 100;
const CLEAN: &str = "/tmp/repository";

pub fn run(record: &Record, at: impl Fn(&Path) -> Git) -> Result<()> {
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

    let (base, clean) = (at(BASE.as_ref()), at(CLEAN.as_ref()));
    let traces = Traces { layer: &layer, own_part: record.own_part.as_ref() };
    let (wishes, known) = wishes(&base, &clean, &traces)?;
    let wanted = wishes.changed.iter().map(|wish| format!("{}\n", wish.after));
    let revisions: String =
        wanted.chain(known.iter().map(|object| format!("^{object}\n"))).collect();
    let step = "cannot write the pack";
    let pack = File::create(Path::new(EXCHANGE).join("pack")).context(step)?;
    clean.pipe(
        &["pack-objects", "--revs", "--stdout", "--quiet"],
        in_memory(revisions.as_bytes())?.into(),
        pack.into(),
    )?;
    std::fs::write(Path::new(EXCHANGE).join("wishes"), serde_json::to_vec(&wishes).context(step)?)
        .context(step)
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

    // A fetch can bring thousands of tags.
    changed.sort_by_key(|wish| !wish.name.starts_with("refs/heads/"));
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
    let (head_before, head_after) = (base.head(), now.head());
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
