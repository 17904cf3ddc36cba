//! Keeping the objects that a box borrows, should `git gc` on the host drop them during the run.
//!
//! A commit on a stash, or on a branch that is then pruned, would otherwise lack its history.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::dirs::{Dirs, create_private};
use crate::error::Result;
use crate::project::listings::is_settled;
use crate::tree::{self, Found};

/// git packs its loose objects before there are so many.
const MAX_LOOSE: usize = 10_000;
/// Links that no launch has used for this long are removed.
const MAX_SPARE_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Keeps the links to loose objects for the next launch, since each takes 15 µs to make and remove.
pub fn set_aside(pinned: &Path, spare: &Path) {
    let _ = tree::remove_path(&pinned.join("pack"));
    let _ = create_private(spare.parent().unwrap_or(spare));
    let _ = std::fs::rename(pinned, spare);
}

/// Makes `pinned` of those links in `spare` whose directory in `objects` has not changed since.
pub fn reuse(objects: &Path, spare: &Path, pinned: &Path) -> Result<()> {
    let (Ok(source), Ok(())) =
        (tree::open_real(objects, OFlags::PATH), std::fs::rename(spare, pinned))
    else {
        return Ok(());
    };
    for entry in std::fs::read_dir(pinned).into_iter().flatten().flatten() {
        let original = Found::at(source.as_fd(), &entry.file_name()).map(|it| changed(&it.stat));
        if !original.is_ok_and(|original| has_mark(entry.metadata(), original)) {
            tree::remove_path(&entry.path())?;
        }
    }
    Ok(())
}

pub fn sweep_spare_links(dirs: &Dirs) {
    tree::sweep(&dirs.spare_links(), |dir| tree::is_older_than(dir, MAX_SPARE_AGE));
}

/// Makes hard links in the directory `pinned`, as far as the filesystem allows that.
pub fn link_objects(objects: &Path, pinned: &Path) -> Result<()> {
    create_private(pinned)?;
    let open = |path| tree::open_real(path, OFlags::DIRECTORY);
    let (Ok(source), Ok(target)) = (open(objects), open(pinned)) else { return Ok(()) };
    // As git estimates it, from one of the 256 directories.
    let sample = tree::open_below(&source, "17".as_ref(), OFlags::DIRECTORY).and_then(Dir::new);
    let takes_loose = sample.map_or(0, Iterator::count) * 256 <= MAX_LOOSE;
    let (now, mut filled) = (UNIX_EPOCH.elapsed().unwrap_or_default(), Vec::new());
    let linked = tree::walk(source, |found| {
        let is_wanted = match found.depth {
            0 => found.name == "pack" || (takes_loose && found.name.len() == 2),
            _ => {
                [&b".pack"[..], b".idx"].iter().any(|end| found.name.as_bytes().ends_with(end))
                    || found.name.as_bytes().iter().all(u8::is_ascii_hexdigit)
            }
        };
        match (found.depth, found.kind()) {
            (0, FileType::Directory) if is_wanted => {
                let (dir, time) = (pinned.join(found.name), changed(&found.stat));
                if has_mark(dir.symlink_metadata(), time) {
                    return Ok(false);
                }
                let made = rustix::fs::mkdirat(&target, found.name, Mode::RWXU);
                // One that was there may have links to objects that have gone since.
                filled.extend(made.map(|()| (dir, time)));
                return Ok(matches!(made, Ok(()) | Err(Errno::EXIST)));
            }
            (1, FileType::RegularFile) if is_wanted => {}
            _ => return Ok(false),
        }
        match rustix::fs::linkat(found.dir, found.name, &target, found.path, AtFlags::empty()) {
            Err(Errno::XDEV) => Err(Errno::XDEV.into()),
            _ => Ok(false),
        }
    });
    for (dir, time) in
        filled.into_iter().filter(|(_, time)| linked.is_ok() && is_settled(*time, now))
    {
        let _ = File::open(dir).and_then(|dir| dir.set_modified(UNIX_EPOCH + time));
    }
    Ok(())
}

fn changed(stat: &Stat) -> Duration {
    Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32)
}

/// A directory of links that is complete has the ctime of its original as its own mtime.
fn has_mark(links: std::io::Result<std::fs::Metadata>, original: Duration) -> bool {
    links.and_then(|meta| meta.modified()).is_ok_and(|time| time == UNIX_EPOCH + original)
}
