//! The entries of git's index, versions 2 to 4.

/// ctime, mtime, dev, ino, mode, uid, gid and size.
const STAT_BYTES: usize = 40;
const EXTENDED_FLAG: u8 = 0x40;
/// No longer one can be opened. Each entry may add to the one before it, so a small file could
/// otherwise stand for gigabytes of names.
pub const MAX_PATH_BYTES: usize = 4096;

pub struct Entry<'a> {
    pub path: &'a [u8],
    pub object: &'a [u8],
    stat: &'a [u8],
}

impl Entry<'_> {
    /// The file's size and the seconds of its mtime when git last looked, each cut to 32 bits.
    pub fn size_and_time(&self) -> [u32; 2] {
        let field = |at: usize| self.stat[at..].first_chunk().copied().unwrap_or_default();
        [36, 8].map(field).map(u32::from_be_bytes)
    }
}

/// Calls `visit` with each entry, and stops quietly where the file is cut short or malformed.
pub fn for_each_entry(
    index: &[u8],
    hash_bytes: usize,
    mut visit: impl FnMut(Entry<'_>),
) -> Option<()> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let (count, mut rest) = rest.split_first_chunk()?;
    let prefix_compressed = u32::from_be_bytes(*version) == 4;

    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = *rest.get(STAT_BYTES + hash_bytes)?;
        let fixed = STAT_BYTES + hash_bytes + if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
        let (stat, object) = rest[..STAT_BYTES + hash_bytes].split_at(STAT_BYTES);
        rest = rest.get(fixed..)?;
        let kept = if prefix_compressed { path.len().checked_sub(offset(&mut rest)?)? } else { 0 };
        let length = rest.iter().position(|&byte| byte == 0)?;
        path.truncate(kept);
        path.extend(&rest[..length]);
        if path.len() <= MAX_PATH_BYTES {
            visit(Entry { path: &path, object, stat });
        }
        let padded =
            if prefix_compressed { length + 1 } else { ((fixed + length + 8) & !7) - fixed };
        rest = rest.get(padded..)?;
    }
    Some(())
}

/// git's variable-length number, in which each further byte adds one before shifting.
fn offset(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_bytes_yield_no_more_paths_than_fit(version in 2u8..5, body in prop::collection::vec(any::<u8>(), 0..400)) {
            let index = [&b"DIRC\0\0\0"[..], &[version], b"\xff\xff\xff\xff", &body].concat();
            let mut paths = 0;
            for_each_entry(&index, 20, |_| paths += 1);
            prop_assert!(paths <= body.len() / 62);
        }
    }
}
