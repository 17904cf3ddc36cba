//! `--review`: a copy-on-write layer over a project, and what becomes of the changes in it.
//!
//! A layer is `reviews/<app>/<project>/`. It holds overlayfs's `upper` and `work`, a `mask` that lies
//! between those and the project, and the [`bases::Ledger`].

pub mod review_parts;
mod scan;
mod apply;
mod bases;
mod durability;
mod mask;
mod patch;

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags, XattrFlags};

use self::bases::Ledger;
pub use self::patch::write_patch;
use self::review_parts::{MASK, UPPER, WORK};
use self::scan::{Entry, Kind, Sides};
use crate::dirs::create_private;
use crate::error::{Context, Error, Result};
use crate::text::shown;
use crate::tree::{self, LockedDir};

/// A path that differs between the layer and the project.
pub struct Change {
    pub entry: Entry,
    /// The host has changed it too, since the app got it.
    pub is_conflict: bool,
}

pub struct Review {
    dir: PathBuf,
    project: PathBuf,
    /// `None` while a box has it, and it can only be looked at.
    locked: Option<LockedDir>,
}

impl Review {
    /// `None` if there is no such layer.
    pub fn open(dir: &Path, project: &Path) -> Option<Self> {
        dir.join(UPPER).exists().then(|| Self {
            dir: dir.into(),
            project: project.into(),
            locked: LockedDir::take_soon(dir),
        })
    }

    pub fn is_in_use(&self) -> bool {
        self.locked.is_none()
    }

    /// Whether the machine went down before all of it was on the disk. Ask after [`Self::settle`].
    pub fn may_be_cut(&self) -> bool {
        durability::may_be_cut(&self.dir)
    }

    /// Whether it holds anything, and no box has it.
    pub fn is_waiting(dir: &Path) -> bool {
        std::fs::read_dir(dir.join(UPPER)).is_ok_and(|mut entries| entries.next().is_some())
            && LockedDir::take(dir).is_some()
    }

    /// For a project that has moved, and whose layer is to be at `dir` from now on.
    pub fn move_to(self, dir: &Path) -> Result<()> {
        if self.is_in_use() || dir.join(UPPER).exists() {
            return Err(Error::new(
                "the app has other changes in this project, or is still at work",
            )
            .hint("apply or discard those first"));
        }
        std::fs::rename(&self.dir, dir).context("cannot move the layer")
    }

    /// For a box. `names` are the hashes of the paths that the project has, as of `since`.
    pub fn begin<'a>(
        dir: &Path,
        project: &Path,
        hidden: impl Iterator<Item = &'a Path>,
        (since, names): (jiff::Timestamp, &[u64]),
    ) -> Result<Self> {
        create_private(dir)?;
        // The kernel would let two boxes mount it, and each would corrupt it for the other.
        let locked = LockedDir::take_soon(dir).ok_or_else(|| {
            Error::new("another box is working on this app's changes to this project")
                .hint("join it with `appbox enter`, or wait until it has ended")
        })?;
        let review = Self { dir: dir.into(), project: project.into(), locked: Some(locked) };
        if Ledger::has_open_run(dir) {
            // If the layer cannot be read, a box is the place to fix it.
            let _ = tree::despite_modes(|| review.settle().map(drop));
        }
        for part in [MASK, WORK] {
            tree::remove_path(&dir.join(part))?;
        }
        [MASK, WORK, UPPER].into_iter().try_for_each(|part| create_private(&dir.join(part)))?;
        rustix::fs::setxattr(dir.join(WORK), "user.appbox", b"", XattrFlags::empty()).map_err(|error| {
            Error::io(format!("--review needs extended attributes in {}", shown(dir)), error)
                .hint("put $XDG_DATA_HOME on a local filesystem such as ext4, btrfs or XFS, or run without --review")
        })?;
        let mode = project.metadata().context("cannot look at the project")?.permissions().mode();
        std::fs::set_permissions(dir.join(UPPER), PermissionsExt::from_mode(mode & 0o777))
            .context("cannot make the layer")?;
        mask::add(&dir.join(MASK), &review.sides()?.project, hidden)
            .context("cannot hide the project's secrets in the layer")?;
        durability::mark_unsynced(dir)?;
        Ledger::open_run(dir, since, names)?;
        Ok(review)
    }

    /// For secrets that turn up while a box has the layer. It may have looked for one before, and
    /// then cannot be given a mask there until the kernel has forgotten that.
    pub fn hide_during_run(dir: &Path, project: &Path, paths: &[&Path]) -> Result<()> {
        let hide = || {
            mask::add(
                &dir.join(MASK),
                &tree::open_real(project, OFlags::PATH)?,
                paths.iter().copied(),
            )
        };
        hide().context("cannot hide a new secret file in the layer")
    }

    pub fn sides(&self) -> Result<Sides> {
        let upper = rustix::fs::open(
            self.dir.join(UPPER),
            OFlags::PATH | OFlags::CLOEXEC,
            rustix::fs::Mode::empty(),
        );
        let project = tree::open_real(&self.project, OFlags::PATH | OFlags::DIRECTORY);
        Ok(Sides {
            upper: upper.context("cannot open the layer")?,
            project: project.context("cannot open the project")?,
        })
    }

    /// The changes, parents first. Unless a box has the layer, this also notes what each is a change
    /// to, and rids the layer of all else, so that the project shows through again.
    pub fn settle(&self) -> Result<Vec<Change>> {
        self.compare(true)
    }

    /// The same, but the layer keeps all that it has: the project may be on another branch just now.
    pub fn look(&self) -> Result<Vec<Change>> {
        self.compare(false)
    }

    fn compare(&self, prunes: bool) -> Result<Vec<Change>> {
        let sides = self.sides()?;
        let (entries, mut ledger) = (scan::scan(&sides)?, Ledger::load(&self.dir)?);
        ledger.take_in(&sides, &entries);
        let (mut changes, mut alike) = (Vec::new(), Vec::new());
        for entry in entries {
            match ledger
                .is_change(&sides, &entry)
                .with_context(|| format!("cannot compare {}", shown(&entry.path)))?
            {
                true => {
                    changes.push(Change { is_conflict: ledger.is_conflict(&sides, &entry), entry })
                }
                false => alike.push(entry),
            }
        }
        if !self.is_in_use() && (prunes || Ledger::has_open_run(&self.dir)) {
            for entry in alike.iter().rev().filter(|_| prunes) {
                let is_pruned = entry.is_only_a_copy() && prune(&sides, entry).is_ok();
                ledger.note_alike(&sides, entry, is_pruned);
            }
            if Ledger::has_open_run(&self.dir) {
                durability::mark_unknown(&self.dir)?;
            }
            ledger.save(&self.dir)?;
            durability::sync(&self.dir, &sides, changes.iter().map(|change| &change.entry))?;
        }
        Ok(changes)
    }

    /// Once its box has ended. Returns how many changes wait.
    pub fn end(self) -> Result<usize> {
        let waiting =
            tree::despite_modes(|| Ok(listed(&self.settle()?.iter().collect::<Vec<_>>()).len()))?;
        if waiting == 0 { self.discard().map(|()| 0) } else { Ok(waiting) }
    }

    /// Each path is replaced in one step, and is then no change any more. So whatever an
    /// interruption leaves undone is what the next call does.
    pub fn apply(&self, changes: &[&Change]) -> Result<()> {
        let mut ledger = Ledger::load(&self.dir)?;
        changes.iter().for_each(|change| ledger.note_applying(&change.entry));
        ledger.save(&self.dir)?;
        apply::run(&self.sides()?, changes)?;
        // The layer's copies are about to go.
        rustix::fs::syncfs(File::open(&self.project).context("cannot open the project")?)
            .context("cannot write the project out")
    }

    pub fn discard(self) -> Result<()> {
        if let Ok((sides, ledger)) =
            self.sides().and_then(|sides| Ok((sides, Ledger::load(&self.dir)?)))
        {
            ledger.applying().for_each(|path| apply::remove_draft(&sides, &path));
        }
        // In one step, so that half a layer is never taken for the app's work.
        let waste = self.dir.join("discarded");
        tree::remove_path(&waste)?;
        Ledger::remove(&self.dir)?;
        std::fs::rename(self.dir.join(UPPER), waste).context("cannot remove the layer")?;
        self.locked.map_or(Ok(()), LockedDir::remove)
    }
}

/// As with git, a directory goes without saying where something in it comes or goes with it.
pub fn listed<'a>(changes: &[&'a Change]) -> Vec<&'a Change> {
    let is_implied = |at: usize| {
        let (entry, next) = (&changes[at].entry, changes.get(at + 1));
        entry.is_about_directories()
            && entry.old.and(entry.new).is_none()
            && next.is_some_and(|next| next.entry.path.starts_with(&entry.path))
    };
    (0..changes.len()).filter(|at| !is_implied(*at)).map(|at| changes[at]).collect()
}

fn prune(sides: &Sides, entry: &Entry) -> std::io::Result<()> {
    let (dir, name) = tree::parent_below(&sides.upper, &entry.path)?;
    let is_directory = entry.new.is_some_and(|new| new.kind == Kind::Directory);
    Ok(rustix::fs::unlinkat(
        dir,
        name,
        if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() },
    )?)
}
