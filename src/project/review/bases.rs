//! What the project had at each path when the app changed it, by which a conflict is known.
//!
//! overlayfs doesn't say when it copies a file. So when a run has ended, each path that is new in the
//! layer is looked up in the project: if nothing has touched it there since the run began, that is
//! what the app got.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::scan::{self, Entry, Kind, Node, Sides, is_directory};
use crate::error::{Context, Error, Result};
use crate::manifest::Format;
use crate::project::findings::directory_hashes;
use crate::text::{percent_decoded, percent_encoded, shown, stable_hash};
use crate::tree;

const LEDGER: &str = "ledger.json";
/// The time at which a run began in microseconds, and the hash of each path that the project then
/// had and of each directory's inode, all as 64-bit little-endian numbers.
const RUN: &str = "run";
/// Of a larger file, a mere `touch` counts as a change.
const MAX_HASHED_BYTES: u64 = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    format: Format,
    /// By percent-encoded path.
    bases: BTreeMap<String, Base>,
    #[serde(skip)]
    run: Option<((i64, i64), HashSet<u64>)>,
}

#[derive(Serialize, Deserialize)]
struct Base {
    was: Was,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "seals")]
    is_opaque: bool,
    /// An `apply` has set out to replace it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_applying: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Was {
    Absent,
    /// The host changed it during the run.
    Unknown,
    There {
        node: Node,
        sha256: Option<String>,
    },
}

fn key(path: &Path) -> String {
    percent_encoded(path.as_os_str().as_bytes())
}

fn digest(sides: &Sides, entry: &Entry) -> Option<String> {
    entry.old.filter(|old| old.kind.has_content() && old.size <= MAX_HASHED_BYTES)?;
    tree::content_below(&sides.project, &entry.path).and_then(tree::sha256).ok()
}

fn as_it_is(sides: &Sides, entry: &Entry) -> Was {
    // Not for each file of a deleted tree, which may be all of `node_modules`.
    let is_hashed = entry.new.is_some() || !entry.below_opaque;
    entry.old.map_or(Was::Absent, |node| Was::There {
        node,
        sha256: is_hashed.then(|| digest(sides, entry)).flatten(),
    })
}

/// Whether a directory above `path` is another than at the start of the run. Its files keep their
/// old times when it is moved.
fn was_moved_in(sides: &Sides, path: &Path, since: (i64, i64), names: &HashSet<u64>) -> bool {
    path.ancestors().skip(1).any(|dir| {
        let Ok(stat) =
            tree::open_below(&sides.project, dir, OFlags::PATH).and_then(rustix::fs::fstat)
        else {
            return true;
        };
        let [was_searched, is_same] =
            directory_hashes(dir, stat.st_ino).map(|hash| names.contains(&hash));
        // Of a new one, or one in a dependency tree, only the time is known.
        if was_searched {
            !is_same
        } else {
            dir.file_name().is_some() && Node::of(&stat).changed > since
        }
    })
}

impl Ledger {
    pub fn has_open_run(dir: &Path) -> bool {
        dir.join(RUN).exists()
    }

    /// An earlier run that could not be settled still counts.
    pub fn open_run(dir: &Path, since: Timestamp, names: &[u64]) -> Result<()> {
        if Self::has_open_run(dir) {
            return Ok(());
        }
        let numbers = [since.as_microsecond() as u64].into_iter().chain(names.iter().copied());
        std::fs::write(dir.join(RUN), numbers.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
            .context("cannot make the layer")
    }

    pub fn load(dir: &Path) -> Result<Self> {
        let file = dir.join(LEDGER);
        let unreadable = |error: serde_json::Error| {
            Error::new(format!("cannot read {}: {error}", shown(&file)))
                .hint("remove that file; every change then counts as a conflict")
        };
        let mut ledger: Self = match std::fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            bytes => serde_json::from_slice(
                &bytes.with_context(|| format!("cannot read {}", shown(&file)))?,
            )
            .map_err(unreadable)?,
        };
        let run = std::fs::read(dir.join(RUN)).unwrap_or_default();
        let mut numbers = run.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        ledger.run = numbers.next().map(|since| {
            (((since / 1_000_000) as i64, (since % 1_000_000 * 1000) as i64), numbers.collect())
        });
        Ok(ledger)
    }

    pub fn save(&self, dir: &Path) -> Result<()> {
        if self.bases.is_empty() {
            return Self::remove(dir);
        }
        tree::write_atomically(
            &dir.join(LEDGER),
            &serde_json::to_vec(self).context(LEDGER)?,
            0o600,
        )?;
        tree::remove_if_present(&dir.join(RUN))
    }

    pub fn remove(dir: &Path) -> Result<()> {
        [LEDGER, RUN].into_iter().try_for_each(|name| tree::remove_if_present(&dir.join(name)))
    }

    /// Keeps a base for exactly these.
    pub fn take_in(&mut self, sides: &Sides, entries: &[Entry]) {
        let mut known = std::mem::take(&mut self.bases);
        let mut opaque_dir: Option<&Path> = None;
        for entry in entries {
            opaque_dir = opaque_dir.filter(|seal| entry.path.starts_with(seal));
            let mut base = known.remove(&key(&entry.path)).unwrap_or_else(|| {
                // The app has never seen what an earlier run had hidden, or the host has just moved in.
                let was =
                    if opaque_dir.is_some() { Was::Absent } else { self.in_this_run(sides, entry) };
                Base { was, is_opaque: false, is_applying: false }
            });
            let was_moved_in = matches!(base.was, Was::Absent) && is_directory(entry.old);
            opaque_dir = opaque_dir.or((base.is_opaque || was_moved_in).then_some(&entry.path));
            base.is_opaque = entry.is_opaque;
            self.bases.insert(key(&entry.path), base);
        }
    }

    fn in_this_run(&self, sides: &Sides, entry: &Entry) -> Was {
        let Some((since, names)) = &self.run else { return Was::Absent };
        let had_it = names.contains(&stable_hash(&entry.path));
        match entry.old {
            None if had_it => Was::Unknown,
            // A directory's time moves with every name in it, and those are judged on their own.
            Some(old) if old.changed > *since && old.kind == Kind::Directory && !had_it => {
                Was::Absent
            }
            Some(old) if old.changed > *since && old.kind != Kind::Directory => Was::Unknown,
            Some(old)
                if old.kind != Kind::Directory
                    && was_moved_in(sides, &entry.path, *since, names) =>
            {
                Was::Unknown
            }
            _ => as_it_is(sides, entry),
        }
    }

    fn base_of(&self, entry: &Entry) -> Option<&Base> {
        self.bases.get(&key(&entry.path))
    }

    pub fn is_change(&self, sides: &Sides, entry: &Entry) -> io::Result<bool> {
        Ok(match (entry.old, entry.new) {
            (None, None) => false,
            (Some(old), Some(new)) if old.kind == Kind::Directory && new.kind == old.kind => {
                let is_the_hosts = matches!(self.base_of(entry), Some(Base { was: Was::There { node, .. }, .. }) if node.mode == new.mode);
                old.mode != new.mode && !is_the_hosts
            }
            (Some(old), Some(new))
                if (old.kind, old.mode, old.size) == (new.kind, new.mode, new.size) =>
            {
                !scan::has_same_content(sides, &entry.path, new.kind)?
            }
            _ => true,
        })
    }

    pub fn is_conflict(&self, sides: &Sides, entry: &Entry) -> bool {
        let Some(Base { was, is_applying, .. }) = self.base_of(entry) else { return true };
        match (was, entry.old) {
            _ if is_directory(entry.new) && (entry.old.is_none() || is_directory(entry.old)) => {
                false
            }
            (Was::Absent, old) => old.is_some(),
            // Between removing one kind of thing and making another.
            (_, None) => !is_applying,
            (Was::Unknown, _) => true,
            (Was::There { node, .. }, Some(old)) if old.kind == Kind::Directory => {
                node.kind != old.kind
            }
            (Was::There { node, sha256 }, Some(old)) => {
                let is_alike = || {
                    (node.kind, node.mode) == (old.kind, old.mode)
                        && sha256.is_some()
                        && *sha256 == digest(sides, entry)
                };
                *node != old && !is_alike()
            }
        }
    }

    /// For a path that is the same on both sides, which is where later changes start from.
    pub fn note_alike(&mut self, sides: &Sides, entry: &Entry, is_pruned: bool) {
        let keeps_its_base = is_directory(entry.old)
            && entry.old.map(|old| old.mode) != entry.new.map(|new| new.mode);
        if is_pruned {
            self.bases.remove(&key(&entry.path));
        } else if !keeps_its_base {
            self.bases.insert(
                key(&entry.path),
                Base {
                    was: as_it_is(sides, entry),
                    is_opaque: entry.is_opaque,
                    is_applying: false,
                },
            );
        }
    }

    pub fn note_applying(&mut self, entry: &Entry) {
        self.bases.entry(key(&entry.path)).and_modify(|base| base.is_applying = true);
    }

    pub fn applying(&self) -> impl Iterator<Item = PathBuf> {
        self.bases
            .iter()
            .filter(|(_, base)| base.is_applying)
            .map(|(key, _)| OsString::from_vec(percent_decoded(key)).into())
    }
}
