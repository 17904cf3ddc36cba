//! Other people's text, made safe for a terminal or a shell.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// One line for a terminal: controls, direction overrides and invalid UTF-8 are escaped.
pub fn shown(text: impl AsRef<OsStr>) -> String {
    let mut out = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if steers_terminal(c) {
                out.extend(c.escape_default());
            } else {
                out.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out
}

/// As [`shown`], without the middle of a text that an app or an archive made too long to read.
pub fn shown_briefly(text: impl AsRef<OsStr>) -> String {
    const END: usize = 100;
    let all: Vec<char> = shown(text).chars().collect();
    match all.len() {
        ..=200 => all.iter().collect(),
        length => all[..END].iter().chain(&['…']).chain(&all[length - END..]).collect(),
    }
}

/// As [`shown`], keeping line breaks.
pub fn shown_lines(text: &str) -> String {
    text.split('\n').map(shown).collect::<Vec<_>>().join("\n")
}

pub fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One word for a POSIX shell, whatever its bytes.
pub fn shell_word(word: impl AsRef<OsStr>) -> Vec<u8> {
    let bytes = word.as_ref().as_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./:@+,".contains(byte);
    if !bytes.is_empty() && bytes.iter().all(plain) {
        return bytes.to_vec();
    }
    let pieces: Vec<&[u8]> = bytes.split(|&byte| byte == b'\'').collect();
    [b"'", pieces.join(&b"'\\''"[..]).as_slice(), b"'"].concat()
}

/// A word of a command that the user is invited to paste.
pub fn shown_word(word: impl AsRef<OsStr>) -> String {
    shown(OsStr::from_bytes(&shell_word(word)))
}

/// The candidate that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// "a, b and 3 more", for lists whose length an app chooses.
pub fn some_of(items: &[String], most: usize) -> String {
    match items.split_at_checked(most) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

/// "1 file" or "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn byte_size(bytes: u64) -> String {
    let units = [(1u64 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(size, _)| bytes >= *size) {
        Some((size, unit)) if bytes.is_multiple_of(size) => format!("{} {unit}", bytes / size),
        Some((size, unit)) => format!("{:.1} {unit}", bytes as f64 / size as f64),
        None => format!("{bytes} B"),
    }
}

pub fn local_time(time: jiff::Timestamp) -> String {
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

/// A hash that never changes between releases (FNV-1a).
pub fn stable_hash(text: impl AsRef<OsStr>) -> u64 {
    text.as_ref().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// Hashes the JSON form of `data`, which must have one.
pub fn hash_of_data(data: &impl serde::Serialize) -> u64 {
    stable_hash(serde_json::to_string(data).expect("plain data"))
}

/// A file name for a project. What is stored goes by it, so it must never change.
pub fn project_key(root: &std::path::Path) -> String {
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let plain = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40);
    format!("{}-{:016x}", plain.collect::<String>(), stable_hash(root))
}

pub fn percent_decoded(text: &str) -> Vec<u8> {
    percent_encoding::percent_decode_str(text).collect()
}

/// Encodes all but the characters that RFC 3986 calls unreserved. Stored names depend on that set.
pub fn percent_encoded(text: impl AsRef<[u8]>) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::percent_encode(text.as_ref(), RESERVED).to_string()
}

/// `str::replace` for bytes. `old` must not be empty.
pub fn replaced(mut text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some(at) = text.windows(old.len()).position(|window| window == old) {
        out.extend([&text[..at], new].concat());
        text = &text[at + old.len()..];
    }
    [&out, text].concat()
}

/// Whether `name` fits `pattern`, in which each `*` stands for any bytes.
pub fn fits_glob(pattern: &[u8], name: &[u8]) -> bool {
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let Some(mut rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match rest.windows(piece.len()).position(|window| window == piece) {
            Some(at) => rest = &rest[at + piece.len()..],
            None => return false,
        }
    }
    rest.ends_with(last)
}

/// The entries of a list in `share/`: one a line, with `#` comments.
pub fn list_entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Whether the last line of `list` that fits `name` is no exception, which starts with `!`.
pub fn is_listed(list: &str, name: &str) -> bool {
    let fits = |line: &&str| fits_glob(line.trim_start_matches('!').as_bytes(), name.as_bytes());
    list_entries(list).filter(fits).last().is_some_and(|line| !line.starts_with('!'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_bad_bytes_are_escaped() {
        let text = OsStr::from_bytes(b"a\x1b[2J\n\xc2\x9b\xff\xe2\x80\xae\xc3\xa9");
        assert_eq!(shown(text), "a\\u{1b}[2J\\n\\u{9b}\\xff\\u{202e}é");
    }

    #[test]
    fn stable_hash_is_fnv_1a() {
        assert_eq!(stable_hash("a"), 0xaf63_dc4c_8601_ec8c);
    }
}
