//! The second box: verifying the pack, and making those ref updates that lose the user nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;

use serde::{Deserialize, Serialize};

use super::git::{Git, Ref, differences, is_object_id};
use super::git_paths::EXCHANGE;
use super::layer::Record;
use super::verify::{check_pack, open_pack};
use super::{Head, RefUpdate, RefUpdates, index, lfs};
use crate::error::{Context, Error, Result};
use crate::text::shown_briefly;
use crate::tree;

/// Each takes several runs of git. The rest are kept aside in one.
const MAX_REF_UPDATES: usize = 1000;
/// As git's own `unpackLimit`: fewer objects are not worth a pack of their own.
const FEWEST_IN_A_PACK: u32 = 100;
const BRANCHES: &str = "refs/heads/";
const UNFINISHED_FILES: [&str; 4] = ["rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG"];
/// With the reftable backend these are no files.
const UNFINISHED_REFS: [&str; 2] = ["CHERRY_PICK_HEAD", "REVERT_HEAD"];

/// Every text is ready for a terminal.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub moved: Vec<String>,
    /// Each ref under `refs/appbox/`, with the reason.
    pub kept: Vec<String>,
    pub remarks: Vec<String>,
    /// The files that the moved branches have got, each with whether it is a symlink. Not for a terminal.
    pub written: BTreeSet<(String, bool)>,
    /// From collecting, and not for a terminal either: the refs that are in the pack, and those that cannot be.
    pub packed: Vec<String>,
    pub unsound: Vec<String>,
}

struct Delivery<'a> {
    record: &'a Record,
    git: &'a Git,
    refs: BTreeMap<String, Ref>,
    head: Head,
    merging: Option<String>,
    is_unfinished: bool,
}

pub fn run(record: &Record, git: &Git) -> Result<Outcome> {
    let updates = read_updates()?;
    receive_objects(git, &updates)?;
    lfs::receive(Path::new(&record.common_dir))?;

    let delivery = Delivery {
        record,
        git,
        refs: git.refs()?,
        head: git.head(),
        merging: git.resolve("MERGE_HEAD"),
        is_unfinished: UNFINISHED_FILES.iter().any(|name| git.dir.join(name).exists())
            || UNFINISHED_REFS.iter().any(|name| git.resolve(name).is_some()),
    };
    let mut pending = updates
        .changed
        .iter()
        .filter(|update| delivery.value_of(&update.name) != Some(&update.after));
    let verdicts: Vec<(&RefUpdate, Option<&str>)> = pending
        .by_ref()
        .take(MAX_REF_UPDATES)
        .map(|update| Ok((update, delivery.objection(update)?)))
        .collect::<Result<_>>()?;
    let mut outcome = Outcome::default();
    let mut head = delivery.next_head(&updates, &verdicts, &mut outcome);
    // First: should a crash come between, the index is merely ahead, and the next run catches up.
    if head.commit != delivery.head.commit {
        let staged = index::advance(
            git,
            delivery.head.commit.as_deref(),
            head.commit.as_deref(),
            delivery.merging.is_some(),
        )?;
        outcome.remarks.extend(staged.map(|paths| {
            format!(
                "what you had staged is still staged, and would undo its commits there (`git restore --staged` takes theirs): {paths}"
            )
        }));
    }
    for (update, objection) in verdicts {
        match objection.or_else(|| {
            delivery
                .update(&update.name, update.before.as_deref(), &update.after)
                .err()
                .map(|_| "git would not move it")
        }) {
            None => {
                outcome.moved.push(short(&update.name));
                outcome.written.extend(delivery.written_by(update)?);
            }
            Some(why) => {
                outcome.kept.push(format!("{} ({why})", shown_briefly(delivery.keep(update)?)));
                // The user has committed just now, and the index has gone ahead for nothing.
                if objection.is_none() && head.branch.as_ref() == Some(&update.name) {
                    index::advance(
                        git,
                        head.commit.as_deref(),
                        git.head().commit.as_deref(),
                        false,
                    )?;
                    head = delivery.head.clone();
                }
            }
        }
    }
    outcome.kept.extend(delivery.keep_all(pending.collect())?);
    if let Some(branch) = head.branch.as_ref().filter(|_| head.branch != delivery.head.branch) {
        git.bytes(&["symbolic-ref", "-m", &delivery.reason(), "HEAD", branch])?;
        outcome
            .remarks
            .push(format!("it switched to the branch {}, so you are on that too", short(branch)));
    }
    if delivery.merging.is_some() && head.commit != delivery.head.commit {
        git.bytes(&["merge", "--quit"])?;
    }
    if let Some(what) = updates.unfinished.as_ref().filter(|_| delivery.merging.is_none()) {
        outcome.remarks.push(format!("it left a {} unfinished, which your git knows nothing of; your files may hold conflict markers", shown_briefly(what)));
    }
    outcome.remarks.extend(
        (updates.passed_over > 0)
            .then(|| format!("{} more tags or the like were dropped", updates.passed_over)),
    );
    let deleted = updates.deleted.iter().filter(|name| delivery.refs.contains_key(*name));
    outcome.remarks.extend(
        deleted
            .take(3)
            .map(|name| format!("it deleted the branch {}, which you still have", short(name))),
    );
    Ok(outcome)
}

fn short(name: &str) -> String {
    shown_briefly(name.strip_prefix(BRANCHES).unwrap_or(name))
}

fn read_updates() -> Result<RefUpdates> {
    let file = File::open(Path::new(EXCHANGE).join("ref-updates"));
    let bytes = file
        .and_then(|file| tree::read_limited(file, 16 << 20))
        .context("cannot read the box's refs")?;
    let updates: RefUpdates =
        serde_json::from_slice(&bytes).context("cannot read the box's refs")?;
    if updates.changed.iter().any(|update| update.name.contains(char::is_control)) {
        return Err(Error::new("one of the box's refs has a name that none can have"));
    }
    if !updates
        .changed
        .iter()
        .all(|update| update.before.iter().chain([&update.after]).all(|id| is_object_id(id)))
    {
        return Err(Error::new("the box's refs name something that is no object"));
    }
    Ok(updates)
}

/// Nothing enters the repository until all of it is known to be well-formed and complete.
fn receive_objects(git: &Git, updates: &RefUpdates) -> Result<()> {
    check_pack(git, &updates.changed)?;
    let mut count = [0; 4];
    open_pack()?.read_exact_at(&mut count, 8).context("cannot read the pack")?;
    let store = if u32::from_be_bytes(count) < FEWEST_IN_A_PACK {
        ["unpack-objects", "-q"]
    } else {
        ["index-pack", "--stdin"]
    };
    git.pipe(&store, open_pack()?.into(), Stdio::null()).map(drop)
}

impl Delivery<'_> {
    fn value_of(&self, name: &str) -> Option<&String> {
        self.refs.get(name).map(|known| &known.object)
    }

    fn is_current(&self, name: &str) -> bool {
        self.head.branch.as_deref() == Some(name)
    }

    fn is_in_use_elsewhere(&self, name: &str) -> bool {
        self.refs.get(name).is_some_and(|known| {
            known.is_symbolic || (known.is_checked_out && !self.is_current(name))
        })
    }

    /// Why the ref cannot simply be moved.
    fn objection(&self, update: &RefUpdate) -> Result<Option<&'static str>> {
        let RefUpdate { name, before, after } = update;
        let concludes_merge =
            || self.merging.as_ref().is_none_or(|other| self.git.is_ancestor(other, after));
        Ok(Some(match (name.strip_prefix(BRANCHES), before) {
            (None, _) if name.starts_with("stash") => "a stash",
            (None, _) => "not a branch",
            _ if !self.record.moves_branches => "under review",
            _ if self.value_of(name) != before.as_ref() => "your branch moved meanwhile",
            _ if self.git.text(&["cat-file", "-t", after])? != "commit" => "not a commit",
            (_, Some(before)) if !self.git.is_ancestor(before, after) => "history was rewritten",
            (Some(branch), None) if self.is_misleading(branch) => {
                "its name could be taken for something else"
            }
            _ if self.is_in_use_elsewhere(name) => "checked out in another worktree",
            (_, Some(_)) if self.is_unfinished => "you are in the middle of a rebase or the like",
            _ if self.is_current(name) && !concludes_merge() => "you are in the middle of a merge",
            _ if self.empties_hidden_file(after)? => "it empties a hidden file",
            _ => return Ok(None),
        }))
    }

    /// A branch called `origin/main` would win over the real thing.
    fn is_misleading(&self, branch: &str) -> bool {
        let first = branch.split('/').next().unwrap_or(branch);
        let shadowed =
            ["refs/", "refs/tags/", "refs/remotes/"].map(|start| format!("{start}{branch}"));
        let remote = format!("refs/remotes/{first}/");
        branch.starts_with('-')
            || ["refs", "heads", "tags", "remotes", "appbox", "@"].contains(&first)
            || branch.ends_with("HEAD")
            || (branch.len() >= 7
                && branch.bytes().all(|byte| byte.is_ascii_hexdigit())
                && self.git.resolve(branch).is_some())
            || self.refs.keys().any(|name| shadowed.contains(name) || name.starts_with(&remote))
    }

    /// In any commit that is new, also where it was copied or moved. A hidden directory looks empty,
    /// so there a deletion counts too.
    fn empties_hidden_file(&self, tip: &str) -> Result<bool> {
        if self.record.hidden.is_empty() {
            return Ok(false);
        }
        let commits =
            self.git.bytes(&["rev-list", tip, "--not", "--branches", "--remotes", "--tags"])?;
        let raw = self.git.feed(
            &["diff-tree", "--stdin", "--root", "-r", "-c", "--raw", "--no-abbrev", "-z"],
            &commits,
        )?;
        let empty = self.git.text(&["hash-object", "--stdin"])?;
        Ok(differences(&raw).iter().any(|change| {
            let path = Path::new(OsStr::from_bytes(change.path));
            self.record.hidden.iter().map(Path::new).any(|hidden| {
                let is_within = path.starts_with(hidden) && path != hidden;
                (change.object == empty && (is_within || path.file_name() == hidden.file_name()))
                    || (change.mode == "000000" && is_within)
            })
        }))
    }

    /// The files in the work tree are those of the branch that the app ended on, so the user goes
    /// there too, if nothing has happened on this side.
    fn next_head(
        &self,
        updates: &RefUpdates,
        verdicts: &[(&RefUpdate, Option<&str>)],
        outcome: &mut Outcome,
    ) -> Head {
        let on = |branch: &Option<String>| {
            let granted = verdicts.iter().find(|(update, objection)| {
                Some(&update.name) == branch.as_ref() && objection.is_none()
            });
            let standing =
                branch.as_ref().map_or(self.head.commit.as_ref(), |name| self.value_of(name));
            Head {
                branch: branch.clone(),
                commit: granted.map(|(update, _)| &update.after).or(standing).cloned(),
            }
        };
        let (before, after) = (&updates.head_before, &updates.head_after);
        let switched = after.branch.as_ref().filter(|name| {
            name.starts_with(BRANCHES) && after.branch != before.branch && !self.is_current(name)
        });
        if let Some(branch) = switched.filter(|_| self.record.moves_branches) {
            let is_calm =
                self.head.branch == before.branch && self.merging.is_none() && !self.is_unfinished;
            let has_stayed = self.head.commit == before.commit || verdicts.is_empty();
            if is_calm
                && has_stayed
                && after.commit.is_some()
                && on(&after.branch) == *after
                && !self.is_in_use_elsewhere(branch)
            {
                return after.clone();
            }
            outcome
                .remarks
                .push(format!("your files are as it left them, on its branch {}", short(branch)));
        }
        on(&self.head.branch)
    }

    fn written_by(&self, update: &RefUpdate) -> Result<Vec<(String, bool)>> {
        let nothing = || self.git.text(&["hash-object", "-t", "tree", "--stdin"]);
        let from = update.before.clone().or(self.head.commit.clone()).map_or_else(nothing, Ok)?;
        let raw = self.git.bytes(&[
            "diff-tree",
            "-r",
            "--raw",
            "-z",
            "--diff-filter=d",
            &from,
            &update.after,
        ])?;
        Ok(differences(&raw)
            .iter()
            .map(|change| (String::from_utf8_lossy(change.path).into(), change.mode == "120000"))
            .collect())
    }

    fn reason(&self) -> String {
        format!("appbox: from {}", self.record.app)
    }

    /// Only if it still has the value `before`.
    fn update(&self, name: &str, before: Option<&str>, after: &str) -> Result<()> {
        self.git
            .bytes(&[
                "update-ref",
                "--no-deref",
                "-m",
                &self.reason(),
                name,
                after,
                before.unwrap_or_default(),
            ])
            .map(drop)
    }

    /// Says where, if there are any.
    fn keep_all(&self, updates: Vec<&RefUpdate>) -> Result<Option<String>> {
        if updates.is_empty() {
            return Ok(None);
        }
        let Record { app, label, .. } = self.record;
        let place =
            format!("refs/appbox/{app}/{label}-{}", jiff::Timestamp::now().subsec_microsecond());
        let command = |update: &&RefUpdate| {
            format!(
                "create {place}/{}\0{}\0",
                update.name.trim_start_matches("refs/"),
                update.after
            )
        };
        self.git.feed(
            &["update-ref", "--no-deref", "-z", "--stdin"],
            updates.iter().map(command).collect::<String>().as_bytes(),
        )?;
        Ok(Some(format!("{place}/ (the {} refs after the first {MAX_REF_UPDATES})", updates.len())))
    }

    fn keep(&self, update: &RefUpdate) -> Result<String> {
        let Record { app, label, .. } = self.record;
        let name = update
            .name
            .strip_prefix(BRANCHES)
            .or(update.name.strip_prefix("refs/"))
            .unwrap_or(&update.name);
        let mut failure = Error::new("it cannot be named");
        // Another run may have begun in the same second, and a branch may be called `stash`.
        for place in (1..=20)
            .map(|number| if number == 1 { label.clone() } else { format!("{label}-{number}") })
        {
            let kept = format!("refs/appbox/{app}/{place}/{name}");
            match self.update(&kept, None, &update.after) {
                Err(error) if self.value_of(&kept) != Some(&update.after) => failure = error,
                _ => return Ok(kept),
            }
        }
        Err(failure)
    }
}
