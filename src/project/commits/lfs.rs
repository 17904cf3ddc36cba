//! The files that git-lfs has stored in the box. Commits hold only their hashes.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use rustix::fs::FileType;

use super::git_paths::LAYER;
use crate::error::Result;
use crate::tree::{self, DraftFile};

const OBJECTS: &str = "lfs/objects";

/// Copies those that the repository lacks, and that are what their name says.
pub fn receive(common_dir: &Path) -> Result<()> {
    let Ok(stored) = File::open(LAYER).and_then(|layer| {
        Ok(tree::open_below(layer, OBJECTS.as_ref(), rustix::fs::OFlags::DIRECTORY)?)
    }) else {
        return Ok(());
    };
    tree::walk(stored, |found| {
        let name = found.name.to_str().filter(|name| {
            name.len() == 64 && name.is_ascii() && found.kind() == FileType::RegularFile
        });
        let Some(name) = name else { return Ok(found.depth < 2) };
        let target = common_dir.join(OBJECTS).join(&name[..2]).join(&name[2..4]).join(name);
        let (mut file, _) = found.open()?;
        if !target.exists() && tree::sha256(&file)? == name {
            file.rewind()?;
            std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
            let mut draft = DraftFile::beside(&target, 0o644)?;
            io::copy(&mut file, &mut draft.file)?;
            draft.replace(&target)?;
        }
        Ok(false)
    })
}
