//! Secret files that turn up in the project during a run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::plan::{Mask, MaskKind, Plan};
use crate::policy::Kind;
use crate::project::{Project, Verdict};
use crate::tree;

const MAX_NEW: usize = 10_000;
/// A directory's time can stand for several changes within this long.
const COARSEST_TICK_SECONDS: i64 = 2;

/// Is told each path, from the project's top, once it is masked.
pub type Witness<'a> = &'a dyn Fn(&Project, &[&Path]) -> Result<()>;

/// An inode, its size and its change time.
type Stamp = (u64, u64, i64, i64);

/// A file that a rule names, and that is not hidden.
struct Shown {
    verdict: Verdict,
    since: Instant,
    /// What was judged, once no other change can get the same.
    stamp: Option<Stamp>,
}

pub struct NewSecrets<'a> {
    plan: &'a Plan,
    project: &'a Project,
    witness: Witness<'a>,
    /// All that is hidden, from the project's top.
    hidden: BTreeSet<PathBuf>,
    masks: Vec<Mask>,
    /// What the witness has not heard of yet.
    untold: Vec<PathBuf>,
    /// The directories that have been read, once no other change can get the same stamp.
    listed: HashMap<PathBuf, Stamp>,
    /// From the project's top.
    shown: HashMap<PathBuf, Shown>,
    /// Under review only. There no mask moves along with its file, so the files are followed.
    followed: Option<BTreeMap<PathBuf, OwnedFd>>,
    /// There, too, a box may still find a moved directory under its old name. The old name is first.
    moves: Vec<(PathBuf, PathBuf)>,
}

impl<'a> NewSecrets<'a> {
    pub fn new(plan: &'a Plan, project: &'a Project, witness: Witness<'a>) -> Self {
        Self {
            plan,
            project,
            witness,
            hidden: plan.hidden_in(&project.root).map(Into::into).collect(),
            masks: Vec::new(),
            untold: Vec::new(),
            listed: HashMap::new(),
            shown: HashMap::new(),
            followed: project.is_under_review.then(BTreeMap::new),
            moves: Vec::new(),
        }
    }

    pub(super) fn root(&self) -> &'a Path {
        &self.project.root
    }

    pub(super) fn masks(&self) -> &[Mask] {
        &self.masks
    }

    /// Looks into `directories`, and returns the masks that are new.
    pub(super) fn look<'d>(
        &mut self,
        directories: impl Iterator<Item = &'d PathBuf>,
        moves: &[(PathBuf, PathBuf)],
    ) -> Result<&[Mask]> {
        let (root, known) = (self.root(), self.masks.len());
        let mut paths: BTreeSet<PathBuf> = self.shown.keys().cloned().collect();
        for dir in directories.filter(|dir| dir.starts_with(root)) {
            paths.extend(self.named_by_rules(dir));
        }
        let (mut found, mut redacted) = (BTreeSet::new(), HashMap::new());
        for path in paths {
            match self.judge(&path) {
                Some(Verdict::Hide) => {}
                Some(Verdict::Redact(text)) => drop(redacted.insert(path.clone(), text)),
                _ => continue,
            }
            self.shown.remove(&path);
            found.insert(root.join(path));
        }
        if let Some(followed) = &mut self.followed {
            followed.retain(|path, file| {
                let now = tree::place_of(file);
                found.extend(now.clone().filter(|now| now != path));
                now.as_ref() == Some(path)
            });
            self.moves.extend_from_slice(moves);
            for (old, new) in self.moves.iter().rev() {
                let aliases: Vec<PathBuf> = found
                    .iter()
                    .filter_map(|path| Some(old.join(path.strip_prefix(new).ok()?)))
                    .collect();
                found.extend(aliases);
            }
        }

        let inside = found.iter().filter_map(|path| path.strip_prefix(root).ok());
        let new: Vec<&Path> = inside.filter(|path| !self.is_hidden(path)).collect();
        if known + new.len() + self.shown.len() > MAX_NEW {
            return Err(Error::new(format!("the box was stopped: more than {MAX_NEW} secret files turned up during this run"))
                .hint("hide their directory with `--hide DIR/`, or take their name off the list with `--hide '!NAME'`"));
        }
        for path in new {
            let how = redacted.remove(path).map_or(MaskKind::Hidden, MaskKind::Text);
            self.masks.extend(self.plan.mask_for_new_secret(root.join(path), how));
            self.hidden.insert(path.into());
            self.untold.push(path.into());
        }
        self.follow_hidden_files()?;
        Ok(&self.masks[known..])
    }

    /// After the masks are applied, since it may wait for the disk.
    pub(super) fn tell_witness(&mut self) -> Result<()> {
        let untold = std::mem::take(&mut self.untold);
        if untold.is_empty() {
            return Ok(());
        }
        (self.witness)(self.project, &untold.iter().map(PathBuf::as_path).collect::<Vec<_>>())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.hidden.contains(path))
    }

    /// Whether some file cannot be judged yet.
    pub(super) fn is_waiting(&self) -> bool {
        self.shown.values().any(|shown| shown.verdict == Verdict::AskAgainSoon)
    }

    /// Those where a mere write can make a file secret.
    pub(super) fn directories_to_watch_for_writes(&self) -> BTreeSet<PathBuf> {
        let files = self.shown.iter().filter(|(_, shown)| shown.verdict != Verdict::Show);
        files.filter_map(|(path, _)| Some(self.root().join(path).parent()?.into())).collect()
    }

    /// `None` if it is gone, or stays in view as before.
    fn judge(&mut self, path: &Path) -> Option<Verdict> {
        let earlier = self.shown.remove(path);
        let meta = self.root().join(path).symlink_metadata().ok()?;
        let stamp = settled_stamp(&meta);
        let mut since = Instant::now();
        if let Some(earlier) = earlier {
            let is_same = stamp.is_some() && earlier.stamp == stamp;
            match earlier.verdict {
                Verdict::AskAgainSoon => since = earlier.since,
                Verdict::ShowUntilChanged if !is_same => {}
                _ => return self.shown.insert(path.into(), earlier).and(None),
            }
        }
        let verdict =
            self.project.judge_new_file(path, meta.file_type().into(), since.elapsed())?;
        self.shown.insert(path.into(), Shown { verdict: verdict.clone(), since, stamp });
        Some(verdict)
    }

    /// Those that are not hidden yet, unless the directory has not changed.
    fn named_by_rules(&mut self, dir: &Path) -> Vec<PathBuf> {
        let Ok(meta) = dir.symlink_metadata() else { return Vec::new() };
        if let Some(stamp) = settled_stamp(&meta)
            && self.listed.insert(dir.into(), stamp) == Some(stamp)
        {
            return Vec::new();
        }
        let Ok(opened) = tree::open_real(dir, OFlags::DIRECTORY) else { return Vec::new() };
        let (inside, mut secrets) = (dir.strip_prefix(self.root()).unwrap_or(dir), Vec::new());
        for entry in std::fs::read_dir(tree::path_of(&opened)).into_iter().flatten().flatten() {
            let (path, kind) = (inside.join(entry.file_name()), entry.file_type().map(Kind::from));
            if !self.hidden.contains(&path)
                && self.project.has_rule_for(&path, kind.unwrap_or(Kind::File))
            {
                secrets.push(path);
            }
        }
        secrets
    }

    fn follow_hidden_files(&mut self) -> Result<()> {
        let Some(followed) = &mut self.followed else { return Ok(()) };
        for path in self.hidden.iter().map(|path| self.project.root.join(path)) {
            if followed.contains_key(&path) {
                continue;
            }
            match tree::open_real(&path, OFlags::PATH) {
                Ok(file) => drop(followed.insert(path, file)),
                Err(Errno::MFILE) => {
                    return Err(Error::new("the box was stopped: --review takes a descriptor for each hidden file, and there are too few")
                        .hint("raise the hard limit that `ulimit -Hn` shows, or hide whole directories with `--hide DIR/`"));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// `None` while another change could still leave the same.
fn settled_stamp(meta: &Metadata) -> Option<Stamp> {
    let is_settled = meta.ctime() + COARSEST_TICK_SECONDS < jiff::Timestamp::now().as_second();
    is_settled.then(|| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
}
