//! Giving a box one of the host's files, also while it runs.
//!
//! Each file is alone in a read-only directory. There an editor writes it in place, where it would
//! otherwise try a rename, which a mount point refuses.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::LinkNameSpaceType;

use crate::error::{Context, Result};
use crate::plan::ForwardedFile;
use crate::sandbox::mount::masks::{Handles, PLAIN, READ_ONLY, attach, copy_of};
use crate::sandbox::mount::tmpfs;
use crate::sys::fs::restrict_mount;
use crate::text::shown;
use crate::{process, tree};

impl Handles {
    /// What [`forward_files`] needs.
    pub fn for_forwarding(&self) -> [BorrowedFd<'_>; 3] {
        [&self.user_namespace, &self.mount_namespace, &self.root].map(AsFd::as_fd)
    }
}

pub fn forward_files(
    forwarded_files: &[ForwardedFile],
    [user, mounts, root]: [BorrowedFd<'_>; 3],
) -> Result<()> {
    let join = |namespace, kind| rustix::thread::move_into_link_name_space(namespace, Some(kind));
    let work = || {
        let step = "cannot enter the box to give it a file";
        // Only a mount of a namespace that we control can be copied.
        join(user, LinkNameSpaceType::User).context(step)?;
        process::unshare(process::Namespace::Mount).context(step)?;
        let failed =
            |forwarded: &ForwardedFile| format!("cannot give the app {}", shown(&forwarded.source));
        let mut files = Vec::new();
        for forwarded in forwarded_files {
            files.push(copy(forwarded).with_context(|| failed(forwarded))?);
        }
        join(mounts, LinkNameSpaceType::Mount).context(step)?;
        for (forwarded, file) in forwarded_files.iter().zip(files) {
            place(root, &forwarded.inside, &file).with_context(|| failed(forwarded))?;
        }
        Ok(())
    };
    match forwarded_files {
        [] => Ok(()),
        _ => process::answer_of(work).context("cannot start a helper to give the app a file")?,
    }
}

fn copy(forwarded: &ForwardedFile) -> std::io::Result<OwnedFd> {
    let file = tree::open_real(&forwarded.source, OFlags::PATH)?;
    if tree::type_of(&file)? != FileType::RegularFile {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    Ok(copy_of(file, if forwarded.is_writable { PLAIN } else { READ_ONLY })?)
}

fn place(root: BorrowedFd<'_>, path: &Path, file: &OwnedFd) -> std::io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let dir = parent.iter().skip(1).try_fold(root.try_clone_to_owned()?, |dir, name| {
        let _ = rustix::fs::mkdirat(&dir, name, Mode::from_raw_mode(0o755));
        tree::open_below(dir, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)
    })?;
    let own = tmpfs(16 << 10, 0o755)?;
    rustix::fs::mknodat(&own, name, FileType::RegularFile, Mode::empty(), 0)?;
    restrict_mount(own.as_fd(), READ_ONLY, false)?;
    attach(&own, dir)?;
    Ok(attach(file, tree::open_below(&own, name.as_ref(), OFlags::PATH)?)?)
}
