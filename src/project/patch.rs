//! A change as git would print it.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::file_kind::Kind;

const MAX_TEXT_BYTES: u64 = 4 << 20;
/// After that the patch is still right, but longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// A file or a symlink, before or after.
pub struct Side {
    mode: u32,
    /// `None` if it is binary, too large to read, or not to be shown.
    text: Option<Vec<u8>>,
}

impl Side {
    pub fn read(kind: Kind, mode: u32, content: Option<impl Read>) -> io::Result<Self> {
        let mode = match kind {
            Kind::Symlink => 0o120000,
            _ if mode & 0o100 != 0 => 0o100755,
            _ => 0o100644,
        };
        let Some(content) = content else { return Ok(Self { mode, text: None }) };
        let mut bytes = Vec::new();
        content.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        let is_text = bytes.len() as u64 <= MAX_TEXT_BYTES && !bytes.contains(&0);
        Ok(Self { mode, text: is_text.then_some(bytes) })
    }

    fn is_symlink(&self) -> bool {
        self.mode == 0o120000
    }
}

/// `is_same` says whether two files that are not text have one content.
pub fn write_patch(
    path: &Path,
    (old, new): (Option<Side>, Option<Side>),
    is_same: &dyn Fn() -> io::Result<bool>,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let pairs = match (&old, &new) {
        (None, None) => Vec::new(),
        (Some(old), Some(new)) if old.is_symlink() != new.is_symlink() => {
            vec![(Some(old), None), (None, Some(new))]
        }
        (old, new) => vec![(old.as_ref(), new.as_ref())],
    };
    for (old, new) in pairs {
        let (a, b) = (quoted("a/", path), quoted("b/", path));
        let start = out.len();
        writeln!(out, "diff --git {a} {b}")?;
        match (old.map(|side| side.mode), new.map(|side| side.mode)) {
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
        match [old, new].map(|side| side.map_or(Some(&[][..]), |side| side.text.as_deref())) {
            [Some(before), Some(after)] if before == after => {}
            [Some(before), Some(after)] => {
                // The tab tells `patch` where a name with spaces ends.
                let end = if path.as_os_str().as_bytes().contains(&b' ') { "\t" } else { "" };
                writeln!(out, "--- {a}{end}\n+++ {b}{end}")?;
                hunks(before, after, out)?;
            }
            _ if old.is_some() && new.is_some() && is_same()? => {}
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
