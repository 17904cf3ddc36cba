//! A change as git would print it.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::scan::{self, Entry, Kind, Node, Sides};

const MAX_TEXT_BYTES: u64 = 4 << 20;
/// After that the patch is still right, but longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// `is_secret` keeps the project's side of it out.
pub fn write_patch(
    sides: &Sides,
    entry: &Entry,
    is_secret: bool,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let has_content = |node: &Node| matches!(node.kind, Kind::File | Kind::Symlink);
    let pairs = match (entry.old.filter(has_content), entry.new.filter(has_content)) {
        (None, None) => Vec::new(),
        (Some(old), Some(new)) if old.kind != new.kind => {
            vec![(Some(old), None), (None, Some(new))]
        }
        pair => vec![pair],
    };
    for (old, new) in pairs {
        let (a, b) = (quoted("a/", &entry.path), quoted("b/", &entry.path));
        let start = out.len();
        writeln!(out, "diff --git {a} {b}")?;
        match (old.map(git_mode), new.map(git_mode)) {
            (None, Some(mode)) => writeln!(out, "new file mode {mode:o}")?,
            (Some(mode), None) => writeln!(out, "deleted file mode {mode:o}")?,
            (Some(old), Some(new)) if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        let (a, b) = (
            if old.is_some() { a } else { "/dev/null".into() },
            if new.is_some() { b } else { "/dev/null".into() },
        );
        let before = if is_secret && old.is_some() {
            None
        } else {
            text_of(&sides.project, &entry.path, old)?
        };
        match (before, text_of(&sides.upper, &entry.path, new)?) {
            (Some(before), Some(after)) if before == after => {}
            (Some(before), Some(after)) => {
                // The tab tells `patch` where a name with spaces ends.
                let end = if entry.path.as_os_str().as_bytes().contains(&b' ') { "\t" } else { "" };
                writeln!(out, "--- {a}{end}\n+++ {b}{end}")?;
                hunks(&before, &after, out)?;
            }
            _ if old.is_some()
                && new.is_some()
                && scan::has_same_content(sides, &entry.path, Kind::File)? => {}
            // As a comment, or `git apply` would refuse the rest too.
            _ => {
                out.truncate(start);
                writeln!(out, "# Binary files {a} and {b} differ")?
            }
        }
    }
    Ok(())
}

/// Only a line feed ends a line, as for git.
fn hunks(before: &[u8], after: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let [before, after] =
        [before, after].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&before, &after);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            write!(out, "{}", line.tag())?;
            out.extend(line.value());
            if !line.value().ends_with(b"\n") {
                out.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

fn git_mode(node: Node) -> u32 {
    match node.kind {
        Kind::Symlink => 0o120000,
        _ if node.mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    }
}

/// `None` if it is binary, or too large to read.
fn text_of(root: &OwnedFd, path: &Path, node: Option<Node>) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if let Some(node) = node {
        scan::content(root, path, node.kind)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    }
    Ok(Some(bytes).filter(|bytes| bytes.len() as u64 <= MAX_TEXT_BYTES && !bytes.contains(&0)))
}

/// In ASCII, with git's escapes.
fn quoted(prefix: &str, path: &Path) -> String {
    let spell = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let spelled: String = path.as_os_str().as_bytes().iter().map(spell).collect();
    if spelled.contains('\\') {
        format!("\"{prefix}{spelled}\"")
    } else {
        format!("{prefix}{spelled}")
    }
}
