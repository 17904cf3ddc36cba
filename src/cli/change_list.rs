//! Showing changes to a project, be they under review or since a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::output::{self, Colour};
use crate::error::Result;
use crate::text::{counted, shown};

pub const RUNS: &str = "THE HOST WOULD RUN THIS";

pub struct Row<'a> {
    pub verb: &'static str,
    pub path: &'a Path,
    pub is_directory: bool,
    pub marks: Vec<String>,
}

pub fn verb(was_there: bool, is_there: bool) -> &'static str {
    match (was_there, is_there) {
        (false, _) => "added",
        (_, false) => "deleted",
        _ => "changed",
    }
}

/// `rows` are in order. Those in one of the directories `folded` make one line, unless they are marked.
pub fn summary(rows: &[Row<'_>], folded: &BTreeSet<&Path>) -> String {
    let mut lines = BTreeMap::new();
    let mut counts: BTreeMap<&Path, (&str, usize)> = BTreeMap::new();
    for row in rows {
        match row.path.ancestors().filter(|dir| folded.contains(dir)).last() {
            Some(dir) if row.marks.is_empty() && dir != row.path => {
                let (verb, count) = counts.entry(dir).or_insert((row.verb, 0));
                *verb = if *verb == row.verb { row.verb } else { "changed" };
                *count += usize::from(!row.is_directory);
            }
            _ => {
                let name =
                    if row.path.file_name().is_some() { shown(row.path) } else { ".".into() };
                let slash = if row.is_directory { "/" } else { "" };
                lines.insert(
                    (row.path, 0),
                    vec![row.verb.into(), name + slash, row.marks.join(", ")],
                );
            }
        }
    }
    for (dir, (verb, count)) in counts {
        lines.insert((dir, 1), vec![verb.into(), shown(dir) + "/", counted(count, "file")]);
    }
    output::columns(&lines.into_values().collect::<Vec<_>>())
}

/// What a patch cannot say, as comments for its start: it knows no directories, and of a mode only
/// the owner's right to execute. `modes` are the old and the new, if the kind is the same.
pub fn comments(row: &Row<'_>, modes: Option<(u32, u32)>) -> Vec<u8> {
    let remark = match modes {
        Some((old, new)) if old != new => Some(format!("mode {old:o} becomes {new:o}")),
        _ => row.is_directory.then(|| format!("directory {}", row.verb)),
    };
    let remarks = remark.iter().chain(&row.marks);
    remarks.flat_map(|remark| format!("# {remark}: {}\n", shown(row.path)).into_bytes()).collect()
}

/// Exact for a program. For a terminal, nothing in it can hide a line from the reader.
pub fn print_patch(patch: &[u8]) -> Result<()> {
    let stdout = io::stdout();
    if !stdout.is_terminal() {
        return output::bytes(patch);
    }
    let line = |line: &[u8]| {
        let pieces = line.strip_suffix(b"\n").unwrap_or(line).split(|&byte| byte == b'\t');
        let text =
            pieces.map(|piece| shown(OsStr::from_bytes(piece))).collect::<Vec<_>>().join("\t");
        let colour = [(b'+', Colour::Green), (b'-', Colour::Red), (b'#', Colour::Yellow)]
            .into_iter()
            .find(|(first, _)| line.first() == Some(first));
        colour.map_or(text.clone(), |(_, colour)| output::paint(&text, colour, &stdout)) + "\n"
    };
    output::bytes(
        patch.split_inclusive(|&byte| byte == b'\n').map(line).collect::<String>().as_bytes(),
    )
}
