//! A WebSocket that cannot be spliced, because it has TLS or secrets on it.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::proxy::gate::LogEntry;
use crate::proxy::wire::{Duplex, Scrubber};

const PIECE: u64 = 64 << 10;
pub const FINAL: u8 = 0x80;
pub const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

pub async fn relay(entry: &LogEntry, client: impl Duplex, server: impl Duplex, scrubber: Scrubber) {
    let ((mut from_client, mut to_client), (from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let sending = async {
        let mut bytes = vec![0; 8192];
        while let length @ 1.. = from_client.read(&mut bytes).await? {
            to_server.write_all(&bytes[..length]).await?;
            to_server.flush().await?;
            entry.sent.update(|sent| sent + length as u64);
        }
        to_server.shutdown().await?;
        // The server has the last word.
        std::future::pending::<io::Result<()>>().await
    };
    let count = |length| entry.received.update(|received| received + length);
    tokio::select! {
        biased;
        _ = entry.revocation() => return,
        _ = sending => {}
        _ = scrub_frames(BufReader::new(from_server), &mut to_client, scrubber, count) => {}
    }
    let _ = to_client.shutdown().await;
}

/// A replacement changes a frame's length, so each is written anew, a large one in fragments.
pub async fn scrub_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut scrubber: Scrubber,
    count: impl Fn(u64),
) -> io::Result<()> {
    let fresh = scrubber.clone();
    loop {
        let [mut first, second] = from.read_u16().await?.to_be_bytes();
        let mut left = match second {
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            MASKED.. => return Err(io::ErrorKind::InvalidData.into()),
            length => length.into(),
        };
        loop {
            let mut piece = vec![0; left.min(PIECE) as usize];
            from.read_exact(&mut piece).await?;
            count(piece.len() as u64);
            left -= piece.len() as u64;
            let ends_message = left == 0 && first & FINAL != 0;
            // A control frame may come in the middle of a message, and has at most 125 bytes.
            let payload = match first & CONTROL {
                0 => scrubber.feed(&piece, ends_message),
                _ => fresh.clone().feed(&piece, true).into_iter().take(125).collect(),
            };
            let length = match payload.len() {
                short @ ..126 => vec![short as u8],
                medium @ ..65536 => [&[126][..], &(medium as u16).to_be_bytes()].concat(),
                long => [&[127][..], &(long as u64).to_be_bytes()].concat(),
            };
            to.write_all(
                &[&[if ends_message { first } else { first & !FINAL }][..], &length, &payload]
                    .concat(),
            )
            .await?;
            to.flush().await?;
            // What follows is a continuation.
            first &= FINAL;
            if left == 0 {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_message_is_scrubbed_across_its_fragments_and_pings(text in "(real|re|al|x){1,12}", size in 1usize..9) {
            let pieces: Vec<&[u8]> = text.as_bytes().chunks(size).collect();
            let frames = pieces.iter().enumerate().flat_map(|(at, piece)| {
                let first = u8::from(at == 0) | if at + 1 == pieces.len() { FINAL } else { 0 };
                [&[0x89, 1, b'r', first, piece.len() as u8][..], piece].concat()
            });
            let (input, mut output, mut scrubber): (Vec<u8>, _, _) = (frames.collect(), Vec::new(), Scrubber::default());
            scrubber.add("real", "stand-in");
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            prop_assert!(runtime.block_on(scrub_frames(&input[..], &mut output, scrubber, drop)).is_err());

            let (mut rest, mut message) = (&output[..], Vec::<u8>::new());
            while let [first, length, after @ ..] = rest {
                let payload;
                (payload, rest) = after.split_at(usize::from(*length));
                message.extend(payload.iter().filter(|_| first & CONTROL == 0));
            }
            prop_assert_eq!(message, text.replace("real", "stand-in").into_bytes());
        }
    }
}
