//! Zip files, in which some programs are released.

use std::fs::File;
use std::io::{BufReader, Read};

use rustix::fs::Timespec;

use super::{Kind, MAX_PATH_BYTES, Member};
use crate::error::{Context, Result};
use crate::tree::Attributes;

/// Hands each member to `add`, with its content.
pub fn unpack_zip(
    file: File,
    mut add: impl FnMut(Member, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let step = "the zip file is damaged";
    let mut zip = ::zip::ZipArchive::new(BufReader::new(file)).context(step)?;
    let now = Timespec { tv_sec: jiff::Timestamp::now().as_second(), tv_nsec: 0 };
    for at in 0..zip.len() {
        let mut entry = zip.by_index(at).context(step)?;
        let kind = if entry.is_dir() {
            Kind::Directory
        } else if entry.is_symlink() {
            let mut target = String::new();
            entry.by_ref().take(MAX_PATH_BYTES as u64).read_to_string(&mut target).context(step)?;
            Kind::Symlink(target.into())
        } else {
            Kind::whole_file(entry.size())
        };
        let mode = entry.unix_mode().unwrap_or(0o755);
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned().into();
        add(
            Member { path, kind, attributes: Attributes { mode, modified: now, accessed: now } },
            &mut entry,
        )?;
    }
    Ok(())
}
