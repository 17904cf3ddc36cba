//! Copying an app's settings from the user's real home into its own.

use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, OFlags};

use super::homes::{Home, Replaced};
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::manifest::RelativePath;
use crate::text::{shown, shown_briefly};
use crate::tree::{self, Builder, Copier, Found};

const MAX_SYMLINKS_NAMED: usize = 10;

/// A path of the real home that is there to be copied.
pub struct Adoptee<'a> {
    pub path: &'a RelativePath,
    real: PathBuf,
}

impl<'a> Adoptee<'a> {
    /// The user's own symlinks to them are followed, as dotfile managers make those.
    pub fn all(machine: &Machine, paths: &'a [RelativePath]) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for path in paths {
            let resolved = machine.resolve_trusted(&machine.dirs.home.join(path.as_path()))?;
            let real = resolved.real;
            if machine.own.is_private(&real)
                || machine
                    .own
                    .private
                    .iter()
                    .chain([&machine.home.real])
                    .any(|own| own.starts_with(&real))
            {
                return Err(Error::new(format!(
                    "~/{} holds appbox's own files, which no app may have",
                    shown(path)
                ))
                .hint("name the app's own directories under `home.adopt`"));
            }
            found.extend(resolved.exists.then_some(Self { path, real }));
        }
        Ok(found)
    }

    /// Adds to `stray` the symlinks in it that lead out of it.
    fn copy(&self, copier: &mut Copier, stray: &mut Vec<String>) -> Result<()> {
        let step = || format!("cannot copy {}", shown(&self.real));
        let mut top = || {
            let parent = tree::open_real(self.real.parent().unwrap_or(&self.real), OFlags::PATH)?;
            let found = Found::at(parent.as_fd(), self.real.file_name().unwrap_or_default())?;
            let mut names = self.path.as_path().iter();
            let name = names.next_back().unwrap_or_default();
            let place = names.try_fold(Builder::ROOT, |place, name| {
                copier.builder.directory(place, name, None)
            })?;
            let open = |place| {
                Ok::<_, std::io::Error>((
                    tree::open_below(&parent, found.name.as_ref(), OFlags::DIRECTORY)?,
                    place,
                ))
            };
            copier.entry(&found, place, name)?.map(open).transpose()
        };
        let Some((dir, place)) = top().with_context(step)? else { return Ok(()) };
        let note_stray = |found: &Found<'_>| {
            let is_stray = found.kind() == FileType::Symlink
                && found.symlink_target().is_ok_and(|target| leads_out(&target, found.depth));
            if is_stray && stray.len() < MAX_SYMLINKS_NAMED {
                stray
                    .push(shown_briefly(Path::new("~").join(self.path.as_path()).join(found.path)));
            }
            true
        };
        copier.tree(dir, place, note_stray).map_err(|error| error.within(step()))
    }
}

fn leads_out(target: &Path, depth: usize) -> bool {
    target.is_absolute()
        || target.components().filter(|part| *part == Component::ParentDir).count() > depth
}

impl Home {
    /// The real home's files win over the app's own. Returns the snapshot of the home as it was, and
    /// the symlinks that may lead nowhere in a box.
    pub fn adopt(&self, adoptees: &[Adoptee<'_>]) -> Result<(Replaced, Vec<String>)> {
        let (old, mut stray_symlinks) = (self.root()?, Vec::new());
        let kept = self.replace(Some("adopt"), |new| {
            stray_symlinks = tree::despite_modes(|| {
                let (mut copier, mut stray) = (Copier::new(new)?, Vec::new());
                adoptees.iter().try_for_each(|adoptee| adoptee.copy(&mut copier, &mut stray))?;
                copier
                    .tree(&old, Builder::ROOT, |_| true)
                    .map_err(|error| error.within("cannot copy the app's home"))?;
                copier.finish().map(|()| stray)
            })?;
            Ok(())
        })?;
        Ok((kept, stray_symlinks))
    }
}
