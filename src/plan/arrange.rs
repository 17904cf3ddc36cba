//! Putting a layout in the order in which it can be built, without what would have no effect.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Access, Content, Mask, MaskKind, Mount};
use crate::machine::Symlink;

pub fn arrange(
    mounts: Vec<Mount>,
    symlinks: Vec<Symlink>,
    masks: Vec<(PathBuf, MaskKind, String)>,
) -> (Vec<Mount>, Vec<Mask>) {
    let mounts = ordered(mounts, symlinks);
    let mut masks: Vec<Mask> = masks.into_iter().filter_map(|mask| placed(mask, &mounts)).collect();
    // A copy must not cover a mount, or swallow writes that would have reached the host.
    let read_only: Vec<PathBuf> = masks
        .iter()
        .filter(|mask| mask.how == MaskKind::ReadOnly)
        .map(|mask| mask.path.clone())
        .collect();
    let is_read_only = |path: &Path| {
        let around = mounts.iter().rfind(|mount| path.starts_with(&mount.path));
        matches!(
            around.map(|it| &it.content),
            Some(Content::Host { access: Access::System | Access::Read, .. })
        ) || read_only.iter().any(|dir| path.starts_with(dir))
    };
    let holds_mount =
        |dir: &Path| mounts.iter().any(|it| it.path.starts_with(dir) && it.path != dir);
    masks.retain(|mask| {
        !mask.how.is_copy() || (is_read_only(&mask.path) && !holds_mount(&mask.path))
    });
    // Read-only first: what is hidden within must lie on top.
    masks.sort_by(|a, b| (&a.how, &a.path).cmp(&(&b.how, &b.path)));
    masks.dedup_by(|a, b| (&a.how, &a.path) == (&b.how, &b.path));
    (mounts, without_the_unreachable(masks))
}

/// Puts parents first, and adds the symlinks that the box would otherwise lack.
fn ordered(mut mounts: Vec<Mount>, symlinks: Vec<Symlink>) -> Vec<Mount> {
    for Symlink { path, target } in symlinks {
        if !mounts.iter().any(|mount| mount.path.starts_with(&path)) {
            mounts.push(Mount {
                path,
                content: Content::Symlink { target },
                why: "a link".into(),
                on_host: false,
            });
        }
    }
    mounts.sort_by_cached_key(|mount| mount.path.iter().count());

    let mut ordered: Vec<Mount> = Vec::with_capacity(mounts.len());
    for mut mount in mounts {
        let around = ordered.iter().rfind(|outer| {
            mount.path.starts_with(&outer.path) && !outer.content.is_part_of_its_parent()
        });
        mount.on_host = around.is_some_and(|outer| {
            outer.content.shows_the_hosts()
                || matches!(outer.content, Content::Processes | Content::Terminals)
        });
        if !(mount.on_host
            && matches!(
                mount.content,
                Content::Symlink { .. } | Content::Directory | Content::Seed(_)
            ))
        {
            ordered.push(mount);
        }
    }
    ordered
}

/// `None` where the box doesn't see the host's file in the first place.
pub fn placed((path, how, why): (PathBuf, MaskKind, String), mounts: &[Mount]) -> Option<Mask> {
    let around = mounts
        .iter()
        .rev()
        .filter(|mount| path.starts_with(&mount.path) && !mount.content.is_part_of_its_parent());
    let shared: Vec<(&Path, Access)> = around
        .map_while(|mount| match mount.content {
            Content::Host { access, .. } => Some((mount.path.as_path(), access)),
            // overlayfs renames no directory of the project's, so none needs pinning.
            Content::Layered { .. } => Some((mount.path.as_path(), Access::Read)),
            _ => None,
        })
        .collect();
    let outermost_writable = shared.iter().rfind(|(_, access)| *access == Access::Write);
    let (root, _) = outermost_writable.or(shared.first())?;
    Some(Mask {
        root: root.into(),
        pinned: outermost_writable.is_some() && !how.is_copy(),
        path,
        how,
        why,
    })
}

/// Nothing below a hidden directory needs a mask of its own, and nothing in a copy needs protecting.
fn without_the_unreachable(mut masks: Vec<Mask>) -> Vec<Mask> {
    let hidden: HashSet<PathBuf> = masks
        .iter()
        .filter(|mask| mask.how == MaskKind::Hidden)
        .map(|mask| mask.path.clone())
        .collect();
    let copies: HashSet<PathBuf> =
        masks.iter().filter(|mask| mask.how.is_copy()).map(|mask| mask.path.clone()).collect();
    masks.retain(|mask| {
        let is_in_copy = || mask.path.ancestors().skip(1).any(|path| copies.contains(path));
        if mask.how == MaskKind::ReadOnly && !copies.is_empty() && is_in_copy() {
            return false;
        }
        let own_path = usize::from(mask.how == MaskKind::Hidden);
        !mask.path.ancestors().skip(own_path).any(|path| hidden.contains(path))
    });
    masks
}
