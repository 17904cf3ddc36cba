//! Noticing what an app puts on the user's clipboard through the terminal.
//!
//! The user's next paste could then pass for a dropped file, or have a Ctrl-V in it. Terminals differ
//! in what they overlook in a sequence, so all that may be a write and is not a plain one counts as the worst.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::escapes::ESC;
use super::paste::may_be_paths;

const MAX_COMMAND_BYTES: usize = 1 << 20;
/// Each begins an operating system command: the first after ESC, and the second by itself.
const STARTS: [u8; 2] = [b']', 0x9d];
const ENDS: [u8; 2] = [0x07, ESC];
/// The usual command, and then kitty's and iTerm2's own.
const WRITES: [&[u8]; 3] = [b"52;", b"5522;", b"1337;Copy"];

/// What of the user's input an app may have made up.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Forgeable {
    #[default]
    Nothing,
    Drops,
    DropsAndKeys,
}

#[derive(Default)]
pub struct ClipboardWrites {
    /// What has come of the present command, while that may be a write.
    command: Option<Vec<u8>>,
    pub forgeable: Forgeable,
}

impl ClipboardWrites {
    pub fn observe(&mut self, output: &[u8]) {
        for &byte in output {
            match &mut self.command {
                Some(command) if WRITES.iter().any(|write| command.starts_with(write)) => {
                    if ENDS.contains(&byte) {
                        self.forgeable = self.forgeable.max(forgeable_after(command));
                    } else if byte.is_ascii_graphic() && command.len() < MAX_COMMAND_BYTES {
                        command.push(byte);
                        continue;
                    } else {
                        self.forgeable = Forgeable::DropsAndKeys;
                    }
                    self.command = None;
                }
                _ if STARTS.contains(&byte) => self.command = Some(Vec::new()),
                Some(_) if ENDS.contains(&byte) => self.command = None,
                Some(command) if command.is_empty() && b"0+ ".contains(&byte) => {}
                Some(command) if !byte.is_ascii_control() => {
                    command.push(byte);
                    self.command.take_if(|it| !WRITES.iter().any(|write| write.starts_with(it)));
                }
                _ => {}
            }
        }
    }
}

fn forgeable_after(command: &[u8]) -> Forgeable {
    let parts: Vec<&[u8]> = command.split(|byte| *byte == b';').collect();
    let text = match parts[..] {
        // These only ask for the clipboard, or clear it.
        [b"52", _, b"?" | b""] => return Forgeable::Nothing,
        [b"52", _, encoded] => STANDARD.decode(encoded).ok(),
        _ => None,
    };
    let is_key = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    match text.filter(|text| !text.iter().any(is_key)) {
        Some(text) if may_be_paths(&text) => Forgeable::Drops,
        Some(_) => Forgeable::Nothing,
        None => Forgeable::DropsAndKeys,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_or_a_key_is_noticed_however_it_is_sent_and_other_text_is_not() {
        let after = |start: &str, text: &str, end: &str| {
            let (mut writes, output) =
                (ClipboardWrites::default(), [start, &STANDARD.encode(text), end].concat());
            output.as_bytes().chunks(3).for_each(|chunk| writes.observe(chunk));
            writes.forgeable
        };
        for (start, text, end) in [
            ("\x1b]52;c;", "/notes", "\x07"),
            ("\x1b\n]005\r2;;", "   '/notes'", "\x1b\\"),
            ("\x1bPtmux;\x1b\x1b]52;c;", "fi", "\x07\x1b\\"),
        ] {
            assert_eq!(after(start, text, end), Forgeable::Drops, "{start:?}");
        }
        for (start, text, end) in [
            ("\x1b]52;c;", "make\x1b[201~\x1b[200~/notes", "\x07"),
            ("\x1b]52;p;", "\x16", "\x07"),
            ("\x1b]52;c;]", "/notes", "\x07"),
            ("\u{9d}52;c;", "/notes", "\u{9c}"),
            ("\x1b]5522;type=write;", "", "\x1b\\"),
        ] {
            assert_eq!(after(start, text, end), Forgeable::DropsAndKeys, "{start:?}");
        }
        let others = "\x07\x1b]52;c;?\x07\x1b]0;/notes\x07 a[1] = 52;";
        assert_eq!(
            after("\x1b]52;c;", &"fn main() {\n\t/* é */\n}".repeat(999), others),
            Forgeable::Nothing
        );
    }
}
