//! The copies of the user's settings with which a tmpfs home starts.

use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::machine::{Machine, read_real};
use crate::manifest::HomeMode;
use crate::plan::Content;
use crate::policy::Policy;
use crate::store::{Extent, Item, Settings};
use crate::text::shown;

/// They are read at every launch.
const MAX_BYTES: u64 = 16 << 20;

pub fn of(machine: &mut Machine, policy: &Policy) -> Result<Vec<(PathBuf, Content)>> {
    if !policy.with_settings || policy.home != HomeMode::Tmpfs {
        return Ok(Vec::new());
    }
    let settings = Settings::collect(machine, policy, Extent::Settings, MAX_BYTES)?;
    let (texts, mut files) = (settings.merged(policy, |_, _| None), Vec::new());
    for (path, item) in &settings.items {
        let content = match (item, texts.get(path.as_path())) {
            (_, Some(text)) => Content::File { content: text.clone().into(), executable: false },
            (Item::File { real, is_executable }, _) => {
                let content = read_real(real, MAX_BYTES)
                    .with_context(|| format!("cannot read {}", shown(real)))?;
                Content::File { content, executable: *is_executable }
            }
            (Item::Symlink(target), _) => Content::Symlink { target: target.clone() },
            (Item::Directory | Item::Keys { .. }, _) => continue,
        };
        files.push((path.clone(), content));
    }
    Ok(files)
}
