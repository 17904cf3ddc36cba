//! Scrubbing a stream of gRPC messages. Each starts with a flag and its length, and has more lengths
//! inside, so none may change in size.

use super::scrub::Scrubber;

const PREFIX_BYTES: usize = 5;

#[derive(Default)]
pub struct GrpcMessages {
    /// As much of the next message's prefix as has come.
    prefix: Vec<u8>,
    /// What is still to come of the present message.
    left: usize,
}

impl GrpcMessages {
    /// gRPC-Web and Connect frame their messages the same way. gRPC-Web's text form does not.
    pub fn if_content_type(kind: &[u8]) -> Option<Self> {
        let kind = kind.split(|byte| b"+;".contains(byte)).next()?;
        let framed = ["application/grpc", "application/grpc-web", "application/connect"];
        framed.iter().any(|known| kind.eq_ignore_ascii_case(known.as_bytes())).then(Self::default)
    }

    /// The end of a message is never held back, since the server may wait for an answer to it.
    pub fn scrub(&mut self, mut bytes: &[u8], scrubber: &mut Scrubber) -> Vec<u8> {
        let mut output = Vec::with_capacity(bytes.len());
        while !bytes.is_empty() {
            if self.left == 0 {
                self.prefix.extend(bytes.split_off_first());
                if let Ok([_, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                    self.left = u32::from_be_bytes(length) as usize;
                    output.append(&mut self.prefix);
                }
                continue;
            }
            let piece;
            (piece, bytes) = bytes.split_at(self.left.min(bytes.len()));
            self.left -= piece.len();
            output.extend(scrubber.feed_keeping_length(piece, self.left == 0));
        }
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
        fn messages_keep_their_lengths_however_they_are_cut(texts in prop::collection::vec("(real|re|x){0,5}", 0..4), size in 1usize..12) {
            let framed = |text: &String| [&[0, 0, 0, 0, text.len() as u8], text.as_bytes()].concat();
            let input: Vec<u8> = texts.iter().flat_map(framed).collect();
            let (mut messages, mut scrubber) = (GrpcMessages::default(), Scrubber::default());
            scrubber.add("real", "stand-in");
            let output: Vec<u8> = input.chunks(size).flat_map(|piece| messages.scrub(piece, &mut scrubber)).collect();
            let expected: Vec<u8> = texts.iter().flat_map(|text| framed(&text.replace("real", "stan"))).collect();
            prop_assert_eq!(output, expected);
        }
    }
}
