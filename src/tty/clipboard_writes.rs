//! Noticing that an app has put a path on the user's clipboard, through the terminal.
//!
//! The user's next paste would then look like a file that they have dropped. Terminals differ in the
//! control characters that they overlook in a sequence, so this overlooks them all.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::escapes::ESC;
use super::paste::may_be_paths;

/// Enough to see how the text starts.
const MAX_COMMAND_BYTES: usize = 64;
/// Each begins an operating system command: the first after ESC, and the second by itself.
const STARTS: [u8; 2] = [b']', 0x9d];
const ENDS: [u8; 3] = [0x07, ESC, 0x9c];

#[derive(Default)]
pub struct ClipboardWrites {
    /// What has come of the present command.
    command: Option<Vec<u8>>,
    pub has_written_path: bool,
}

impl ClipboardWrites {
    pub fn observe(&mut self, output: &[u8]) {
        for &byte in output {
            let is_full = self.command.as_ref().is_some_and(|it| it.len() >= MAX_COMMAND_BYTES);
            if is_full || STARTS.contains(&byte) || ENDS.contains(&byte) {
                self.has_written_path |= self.command.take().is_some_and(|it| may_write_path(&it));
            }
            match &mut self.command {
                _ if STARTS.contains(&byte) => self.command = Some(Vec::new()),
                Some(command) if command.is_empty() && b"0+".contains(&byte) => {}
                Some(command) if byte.is_ascii_graphic() => command.push(byte),
                _ => {}
            }
        }
    }
}

fn may_write_path(command: &[u8]) -> bool {
    let Some(rest) = command.strip_prefix(b"52;") else {
        // These are kitty's and iTerm2's own ways.
        return command.starts_with(b"5522;") || command.starts_with(b"1337;Copy");
    };
    let encoded = rest.splitn(2, |byte| *byte == b';').nth(1).unwrap_or_default();
    let start = STANDARD.decode(&encoded[..encoded.len() / 4 * 4]).unwrap_or_default();
    // A question mark only asks for the clipboard, and no text at all clears it.
    encoded != b"?" && !matches!(rest, b";" | b"c;") && may_be_paths(&start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_noticed_however_it_is_sent_and_other_text_is_not() {
        let is_noticed = |output: String| {
            let mut writes = ClipboardWrites::default();
            output.as_bytes().chunks(3).for_each(|chunk| writes.observe(chunk));
            writes.has_written_path
        };
        let (path, padded) =
            (STANDARD.encode("/notes"), STANDARD.encode(" ".repeat(99) + "/notes"));
        for output in [
            format!("\x1b]52;c;{path}\x07"),
            format!("\x1b\n]005\r2;;{padded}\x1b\\"),
            format!("\u{9d}52;{};{path}\u{9c}", "c".repeat(99)),
            format!("\x1bPtmux;\x1b\x1b]52;c;{}\x07\x1b\\", STANDARD.encode("fi")),
            "\x1b]5522;type=write\x1b\\".into(),
        ] {
            assert!(is_noticed(output.clone()), "{output:?}");
        }
        let text = STANDARD.encode("fn main() { /* a */ }".repeat(9));
        assert!(!is_noticed(format!("\x1b]52;c;{text}\x07\x1b]52;c;?\x07\x1b]0;/notes\x07")));
    }
}
