//! A change in a layer, as a patch.

use std::io;
use std::os::fd::OwnedFd;

use super::scan::{self, Entry, Kind, Node, Sides};
use crate::project::patch::{self, Side};
use crate::tree;

/// `is_secret` keeps the project's side of it out.
pub fn write_patch(
    sides: &Sides,
    entry: &Entry,
    is_secret: bool,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let read = |root: &OwnedFd, node: Option<Node>, is_shown: bool| {
        let Some(node) = node.filter(|node| node.kind.has_content()) else { return Ok(None) };
        let content = is_shown.then(|| tree::content_below(root, &entry.path)).transpose()?;
        Side::read(node.kind, node.mode, content).map(Some)
    };
    let both = (read(&sides.project, entry.old, !is_secret)?, read(&sides.upper, entry.new, true)?);
    let is_same = || scan::has_same_content(sides, &entry.path, Kind::File);
    patch::write_patch(&entry.path, both, &is_same, out)
}
