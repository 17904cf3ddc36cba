//! What an executable file says that it needs in order to start.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::tree;

const HEAD_BYTES: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    /// A script's interpreter, or a binary's loader.
    pub interpreter: Option<PathBuf>,
    /// The program that `#!/usr/bin/env` is to find.
    pub from_path: Option<PathBuf>,
    /// A binary's own library directories.
    pub libraries: Vec<PathBuf>,
}

/// `None` unless `real` is an executable file.
pub fn needs_of(real: &Path) -> Option<Needs> {
    let meta = real.symlink_metadata().ok()?;
    if !meta.is_file() || meta.permissions().mode() & 0o111 == 0 {
        return None;
    }
    let Ok(file) = tree::open_real(real, OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from) else {
        return Some(Needs::default());
    };
    needs_in(&file, real.parent()?)
}

/// `origin` is the directory that it is in.
pub fn needs_in(file: &File, origin: &Path) -> Option<Needs> {
    let head = read_at(file, 0, HEAD_BYTES)?;
    match head.strip_prefix(b"#!") {
        Some(script) => Some(script_needs(script)),
        None => Some(elf_needs(file, &head, origin).unwrap_or_default()),
    }
}

fn script_needs(script: &[u8]) -> Needs {
    let line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
    let interpreter = words.next().map(path_from);
    let is_program = |word: &&[u8]| !word.starts_with(b"-") && !word.contains(&b'=');
    let through_env = interpreter.as_ref().is_some_and(|path| path.ends_with("env"));
    let from_path = words.find(is_program).filter(|_| through_env).map(path_from);
    Needs { interpreter, from_path, libraries: Vec::new() }
}

/// Reads 64-bit little-endian files. Others are taken to need only the system directories.
fn elf_needs(file: &File, head: &[u8], origin: &Path) -> Option<Needs> {
    const LOAD: u64 = 1;
    const DYNAMIC: u64 = 2;
    const INTERP: u64 = 3;
    const STRTAB: u64 = 5;
    const RPATH: u64 = 15;
    const RUNPATH: u64 = 29;
    const HEADER_BYTES: usize = 56;

    head.starts_with(b"\x7fELF\x02\x01").then_some(())?;
    let table =
        read_at(file, number(head, 32, 8)?, number(head, 56, 2)?.min(256) as usize * HEADER_BYTES)?;
    // The kind, file offset, address and size of each segment.
    let segments: Vec<[u64; 4]> = (table.chunks_exact(HEADER_BYTES))
        .filter_map(|row| {
            Some([number(row, 0, 4)?, number(row, 8, 8)?, number(row, 16, 8)?, number(row, 32, 8)?])
        })
        .collect();
    let offset_of =
        |kind| segments.iter().find(|segment| segment[0] == kind).map(|segment| segment[1]);
    let string_at = |offset| {
        read_at(file, offset, HEAD_BYTES)?.split(|&byte| byte == 0).next().map(<[u8]>::to_vec)
    };

    let search_path = || {
        let dynamic = read_at(file, offset_of(DYNAMIC)?, HEAD_BYTES)?;
        let rows = dynamic
            .chunks_exact(16)
            .filter_map(|row| Some((number(row, 0, 8)?, number(row, 8, 8)?)));
        let value = |tag| {
            rows.clone().take_while(|row| row.0 != 0).find(|row| row.0 == tag).map(|row| row.1)
        };
        let address = value(STRTAB)?.checked_add(value(RUNPATH).or(value(RPATH))?)?;
        let [_, offset, start, _] = segments.iter().find(|&&[kind, _, start, size]| {
            kind == LOAD && address.checked_sub(start).is_some_and(|within| within < size)
        })?;
        string_at(offset.checked_add(address - start)?)
    };
    let libraries = (search_path().unwrap_or_default().split(|&byte| byte == b':'))
        .map(path_from)
        .map(|dir| match dir.strip_prefix("$ORIGIN").or(dir.strip_prefix("${ORIGIN}")) {
            Ok(rest) => origin.join(rest),
            Err(_) => dir,
        })
        .filter(|dir| dir.is_absolute())
        .collect();
    let interpreter = offset_of(INTERP).and_then(string_at).map(|name| path_from(&name));
    Some(Needs { interpreter, from_path: None, libraries })
}

fn read_at(file: &File, offset: u64, most: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; most];
    let length = file.read_at(&mut bytes, offset).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
