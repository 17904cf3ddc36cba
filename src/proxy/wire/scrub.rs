//! Putting placeholders back where a reply has the real values.

use hyper::body::Bytes;

/// The longest way to write one byte is `\u00XX`.
const MAX_ESCAPE_BYTES: usize = 6;

/// Replaces in a stream. It holds back only an end that could be the start of a value, so whole
/// events and lines are never delayed.
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Each value, with what stands for it. The longest come first.
    swaps: Vec<(Vec<u8>, Vec<u8>)>,
    held: Vec<u8>,
}

impl Scrubber {
    pub fn add(&mut self, real: impl Into<Vec<u8>>, shown: impl Into<Vec<u8>>) {
        let real = real.into();
        if !real.is_empty() && self.swaps.iter().all(|(known, _)| *known != real) {
            self.swaps.push((real, shown.into()));
            self.swaps.sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.swaps.is_empty()
    }

    /// `is_last`: nothing follows, so nothing is held back.
    pub fn feed(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        self.replace(bytes, is_last, false)
    }

    /// What stands for a value is cut or padded to its length.
    pub fn feed_keeping_length(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        self.replace(bytes, is_last, true)
    }

    /// As [`Self::feed`], but much faster for a piece of a download that has no value in it.
    pub fn feed_bytes(&mut self, bytes: Bytes, is_last: bool) -> Bytes {
        // Letters and digits are never escaped, so a value cannot be there without its longest word.
        let may_hold = |(real, _): &(Vec<u8>, Vec<u8>)| {
            let word =
                real.split(|byte| !byte.is_ascii_alphanumeric()).max_by_key(|word| word.len());
            memchr::memmem::find(&bytes, word.unwrap_or_default()).is_some()
        };
        if !self.held.is_empty() || self.swaps.iter().any(may_hold) {
            return self.feed(&bytes, is_last).into();
        }
        let longest = self.swaps.first().map_or(0, |(real, _)| real.len() * MAX_ESCAPE_BYTES);
        self.feed(&bytes[bytes.len().saturating_sub(longest)..], is_last);
        bytes.slice(..bytes.len() - self.held.len())
    }

    fn replace(&mut self, bytes: &[u8], is_last: bool, keeps_length: bool) -> Vec<u8> {
        let input = [&std::mem::take(&mut self.held)[..], bytes].concat();
        let mut starts = [false; 256];
        for first in self.swaps.iter().flat_map(|(real, _)| {
            if real[0].is_ascii_alphanumeric() { vec![real[0]] } else { vec![real[0], b'%', b'\\'] }
        }) {
            starts[usize::from(first)] = true;
        }

        let (mut output, mut rest) = (Vec::with_capacity(input.len()), &input[..]);
        while let Some(at) = rest.iter().position(|&byte| starts[usize::from(byte)]) {
            output.extend(&rest[..at]);
            rest = &rest[at..];
            match self
                .swaps
                .iter()
                .find_map(|(real, shown)| Some((found_at_start(real, rest, !is_last)?, shown)))
            {
                Some((Found::Start, _)) => {
                    self.held = rest.to_vec();
                    return output;
                }
                Some((Found::Whole(length), shown)) => {
                    let end = output.len() + if keeps_length { length } else { shown.len() };
                    output.extend(shown);
                    output.resize(end, b'x');
                    rest = &rest[length..];
                }
                None => output.extend(rest.split_off_first()),
            }
        }
        output.extend(rest);
        output
    }
}

enum Found {
    /// Of this length.
    Whole(usize),
    /// As far as the text goes.
    Start,
}

/// Whether `text` starts with `real`, with any of its punctuation escaped as in a URL or in JSON.
/// Libraries all differ in which characters they escape.
fn found_at_start(real: &[u8], text: &[u8], may_go_on: bool) -> Option<Found> {
    let attempt = |takes_escapes: bool| {
        let mut rest = text;
        for &byte in real {
            if takes_escapes
                && !byte.is_ascii_alphanumeric()
                && matches!(rest.first(), Some(b'%' | b'\\'))
            {
                let escapes = [
                    format!("%{byte:02x}").into_bytes(),
                    format!("\\u{byte:04x}").into_bytes(),
                    vec![b'\\', byte],
                ];
                let agrees = |escape: &&Vec<u8>| {
                    escape.iter().zip(rest).all(|(a, b)| a.eq_ignore_ascii_case(b))
                };
                match escapes.iter().find(agrees).map(|escape| rest.get(escape.len()..)) {
                    Some(Some(after)) => rest = after,
                    Some(None) => return may_go_on.then_some(Found::Start),
                    None => return None,
                }
            } else if rest.is_empty() {
                return may_go_on.then_some(Found::Start);
            } else {
                rest = rest.strip_prefix(&[byte])?;
            }
        }
        Some(Found::Whole(text.len() - rest.len()))
    };
    attempt(false).or_else(|| attempt(true))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_mix_of_escapes_is_found(real in "k[a/+=%-]{1,8}z", choices: [u8; 10], piece_size in 1usize..9) {
            let spell = |(c, choice): (char, u8)| match choice % 5 {
                _ if c.is_ascii_alphanumeric() => c.to_string(),
                0 => format!("%{:02X}", c as u8),
                1 => format!("\\u{:04x}", c as u8),
                2 if c == '/' => "\\/".into(),
                _ if c == '%' => "%25".into(),
                _ => c.to_string(),
            };
            let text = format!("<{}|{real}>", real.chars().zip(choices).map(spell).collect::<String>());
            let mut scrubber = Scrubber::default();
            scrubber.add(real.as_str(), "X");
            let output: Vec<u8> = text.as_bytes().chunks(piece_size).flat_map(|piece| scrubber.feed_bytes(piece.to_vec().into(), false)).collect();
            prop_assert_eq!(output, b"<X|X>");
        }

        #[test]
        fn a_stream_is_scrubbed_like_the_whole_however_it_is_cut(real in "[ab]{1,5}", text in "[ab\n]{0,60}", piece_size in 1usize..9) {
            let mut scrubber = Scrubber::default();
            scrubber.add(real.as_str(), "X");
            let mut output = Vec::new();
            for piece in text.as_bytes().chunks(piece_size) {
                output.extend(scrubber.feed_bytes(piece.to_vec().into(), false));
                prop_assert!(!piece.ends_with(b"\n") || scrubber.held.is_empty());
            }
            output.extend(scrubber.feed(b"", true));
            prop_assert_eq!(output, text.replace(&real, "X").into_bytes());
        }
    }
}
