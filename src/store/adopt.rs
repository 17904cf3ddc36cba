//! Putting copies of the user's settings into an app's home.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::caches;
use super::homes::{Home, Replaced};
use super::login::read_document;
use super::settings::{Item, Settings};
use super::snapshots::Automatic;
use crate::error::{Context, Result};
use crate::policy::Policy;
use crate::text::shown;
use crate::tree::{self, Attributes, Builder, Copier};

impl Home {
    /// The user's files win over the app's own. Returns the snapshot of the home as it was.
    pub fn adopt(&self, settings: &Settings, policy: &Policy) -> Result<Replaced> {
        let (old, caches) = (self.root()?, policy.cache_paths());
        self.replace(
            Some(&Automatic::new(&self.dirs, std::slice::from_ref(&self.name), "adopt")),
            &caches,
            |new| {
                tree::despite_modes(|| {
                    let texts =
                        settings.merged(policy, |path, syntax| read_document(&old, path, syntax));
                    let mut copier = Copier::new(new)?;
                    for (path, item) in &settings.items {
                        put(&mut copier.builder, path, item, &texts)
                            .with_context(|| format!("cannot copy ~/{}", shown(path)))?;
                    }
                    copier
                        .tree(&old, Builder::ROOT, |found| !caches::is_one(&caches, found))
                        .map_err(|error| error.within("cannot copy the app's home"))?;
                    copier.finish()?;
                    caches::hand_over(&caches, &old, new);
                    Ok(())
                })
            },
        )
    }
}

/// A copy is the app's to change, even if the user's own is read-only.
fn put(
    builder: &mut Builder,
    path: &Path,
    item: &Item,
    texts: &BTreeMap<&Path, String>,
) -> io::Result<()> {
    let mut names = path.iter();
    let name = names.next_back().unwrap_or_default();
    let dir = names.try_fold(Builder::ROOT, |dir, name| builder.directory(dir, name, None))?;
    match (item, texts.get(path)) {
        (_, Some(text)) => builder.file(dir, name)?.write_all(text.as_bytes()),
        (Item::Directory, _) => builder.directory(dir, name, None).map(drop),
        (Item::Symlink(target), _) => builder.symlink(dir, name, target, &Attributes::NEW),
        (Item::File { real, is_executable }, _) => {
            let mut source = File::from(tree::open_real(real, OFlags::NONBLOCK | OFlags::NOCTTY)?);
            let mut copy = builder.file(dir, name)?;
            io::copy(&mut source, &mut copy)?;
            if *is_executable {
                rustix::fs::fchmod(&copy, Mode::RWXU)?;
            }
            Ok(())
        }
        (Item::Keys { .. }, None) => Err(io::Error::other("its syntax cannot hold its values")),
    }
}
