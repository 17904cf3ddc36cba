//! Where in its home an app's login really is. The app may have put links on the way.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};

use super::Home;
use crate::error::Result;
use crate::manifest::RelativePath;
use crate::tree::{self, Found};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// Paths from the home, as `OsString`s so that any can cross to another process.
#[derive(Default, Serialize, Deserialize)]
pub struct Login {
    places: Vec<OsString>,
    links: Vec<OsString>,
}

impl Login {
    /// Links are read, not followed, and count only as far as they stay in the home. A box has that
    /// at `inside`.
    pub fn find(home: &Home, inside: &Path, paths: &[RelativePath]) -> Result<Self> {
        let root = home.root()?;
        tree::despite_modes(|| {
            let mut login = Self::default();
            for (place, links) in
                paths.iter().filter_map(|path| locate(&root, inside, path.as_path()))
            {
                login.places.push(place.into());
                login.links.extend(links);
            }
            Ok(login)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.places.iter().any(|place| path.starts_with(place))
    }

    /// Whether it is a part of the login, or on the way there.
    pub fn needs(&self, found: &Found<'_>) -> bool {
        self.holds(found.path)
            || self
                .places
                .iter()
                .chain(&self.links)
                .any(|path| Path::new(path).starts_with(found.path))
    }
}

/// Also returns the links on the way.
fn locate(root: &OwnedFd, inside: &Path, path: &Path) -> Option<(PathBuf, Vec<OsString>)> {
    let (mut place, mut links) = (PathBuf::new(), Vec::new());
    let mut remaining: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    while let Some(name) = remaining.pop() {
        if name == ".." {
            place.pop().then_some(())?;
        } else if name != "." {
            let dir = tree::open_below(root, &place, OFlags::PATH).ok()?;
            let found = Found::at(dir.as_fd(), &name).ok()?;
            if found.kind() != FileType::Symlink {
                place.push(&name);
                continue;
            }
            let target = found.link_target().ok().filter(|_| links.len() < MOST_LINKS)?;
            links.push(place.join(&name).into());
            let rest =
                if target.is_absolute() { target.strip_prefix(inside).ok()? } else { &target };
            target.is_absolute().then(|| place.clear());
            remaining.extend(rest.iter().rev().map(Into::into));
        }
    }
    place.file_name().is_some().then_some((place, links))
}
