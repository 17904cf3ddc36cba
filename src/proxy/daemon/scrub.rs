//! Putting placeholders back where a reply has the real values.

/// Replaces in a stream. It holds back only an end that could be the start of a value, so whole
/// events and lines are never delayed.
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Each way that a value may be spelled, with what stands for it. The longest come first.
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
        let input = [&std::mem::take(&mut self.held)[..], bytes].concat();
        let mut starts = [false; 256];
        self.swaps.iter().for_each(|(real, _)| starts[usize::from(real[0])] = true);

        let (mut output, mut rest) = (Vec::with_capacity(input.len()), &input[..]);
        while let Some(at) = rest.iter().position(|&byte| starts[usize::from(byte)]) {
            output.extend(&rest[..at]);
            rest = &rest[at..];
            match self
                .swaps
                .iter()
                .find(|(real, _)| rest.starts_with(real) || (!is_last && real.starts_with(rest)))
            {
                Some((real, _)) if real.len() > rest.len() => {
                    self.held = rest.to_vec();
                    return output;
                }
                Some((real, shown)) => {
                    output.extend(shown);
                    rest = &rest[real.len()..];
                }
                None => output.extend(rest.split_off_first()),
            }
        }
        output.extend(rest);
        output
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_stream_is_scrubbed_like_the_whole_however_it_is_cut(real in "[ab]{1,5}", text in "[ab\n]{0,60}", piece_size in 1usize..9) {
            let mut scrubber = Scrubber::default();
            scrubber.add(real.as_str(), "X");
            let mut output = Vec::new();
            for piece in text.as_bytes().chunks(piece_size) {
                output.extend(scrubber.feed(piece, false));
                prop_assert!(!piece.ends_with(b"\n") || scrubber.held.is_empty());
            }
            output.extend(scrubber.feed(b"", true));
            prop_assert_eq!(output, text.replace(&real, "X").into_bytes());
        }
    }
}
