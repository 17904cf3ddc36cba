//! Answers that take long to find, each kept for as long as the files that it comes from stay as they are.
//!
//! They decide what a box sees, so they lie among appbox's own files. Any may be deleted at any time.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::dirs::create_private;
use crate::machine::Machine;
use crate::text::hash_of_data;

const MAX_ANSWERS: usize = 128;
/// Two changes of a file within this long may get the same time.
const TICK: Duration = Duration::from_millis(12);
const TICK_WITHOUT_FRACTIONS: Duration = Duration::from_secs(2);

/// The inode, size and change time, or `None` for a file that is not there.
type Stamp = Option<(u64, u64, i64, i64)>;

/// The files that an answer comes from.
#[derive(Default, Serialize, Deserialize)]
pub struct Sources {
    stamps: Vec<(OsString, Stamp)>,
    is_unsettled: bool,
}

pub struct Cache {
    file: PathBuf,
    is_read_only: bool,
}

fn stamp_of(path: &Path) -> Stamp {
    path.metadata().ok().map(|meta| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
}

impl Sources {
    /// Call it before `path` is read.
    pub fn note(&mut self, path: &Path) {
        let stamp = stamp_of(path);
        if let Some((_, _, seconds, nanoseconds)) = stamp {
            let changed = Duration::new(seconds as u64, nanoseconds as u32);
            let age = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed);
            match nanoseconds {
                0 => self.is_unsettled |= age < TICK_WITHOUT_FRACTIONS,
                _ if age.is_zero() => self.is_unsettled = true,
                _ => std::thread::sleep(TICK.saturating_sub(age)),
            }
        }
        self.stamps.push((path.into(), stamp));
    }
}

impl Cache {
    /// `question` is all that the answer depends on, besides its files and this build of appbox.
    pub fn of(machine: &Machine, question: &impl Serialize) -> Self {
        let key = hash_of_data(&(question, stamp_of(&machine.own.executable)));
        Self {
            file: machine.dirs.answers().join(format!("{key:016x}.json")),
            is_read_only: machine.is_only_looking,
        }
    }

    /// For an answer that takes seconds and the network. It outlasts an upgrade, and a command that
    /// is only looking keeps it too.
    pub fn lasting(machine: &Machine, question: &impl Serialize) -> Self {
        let name = format!("{:016x}.json", hash_of_data(question));
        Self { file: machine.dirs.lasting_answers().join(name), is_read_only: false }
    }

    pub fn answer<T: DeserializeOwned>(&self) -> Option<T> {
        let (sources, answer): (Sources, T) =
            serde_json::from_slice(&std::fs::read(&self.file).ok()?).ok()?;
        sources
            .stamps
            .iter()
            .all(|(path, stamp)| stamp_of(path.as_ref()) == *stamp)
            .then_some(answer)
    }

    /// If that fails, the next launch only has to find the answer again.
    pub fn keep(&self, sources: &Sources, answer: &impl Serialize) {
        let Ok(bytes) = serde_json::to_vec(&(sources, answer)) else { return };
        let Some(dir) = self.file.parent().filter(|_| !self.is_read_only && !sources.is_unsettled)
        else {
            return;
        };
        // A file that is cut short is no answer, so nothing waits for the disk.
        let draft = self.file.with_extension(std::process::id().to_string());
        let _ = create_private(dir);
        let _ = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, &self.file));
        let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .map(|it| (it.metadata().and_then(|meta| meta.modified()).ok(), it.path()))
            .collect();
        files.sort();
        for (_, oldest) in files.iter().rev().skip(MAX_ANSWERS) {
            let _ = std::fs::remove_file(oldest);
        }
    }
}
