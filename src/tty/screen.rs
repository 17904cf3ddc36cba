//! What an app has done to the user's screen, so that the menu can take it and give it back.
//!
//! A terminal keeps its main screen while the alternate one is shown, and the menu uses that. If the
//! app is on the alternate screen itself, all that it has drawn there is drawn again.

use super::escapes::{ESC, Kind, Splitter};
use super::modes::Modes;

/// Past this, the app is made to draw its screen anew.
const MAX_DRAWING_BYTES: usize = 256 << 10;
/// The last bytes of the sequences that move the cursor, erase, scroll, or set colours.
const DRAWING_COMMANDS: &[u8] = b"@ABCDEFGHIJKLMPSTXZ`abdefghlmrsu";
/// Ends whatever the app has begun: a sequence, a string, or synchronised output.
const REGAIN: &str = "\x18\x1b\\\x1b[?2026l";
/// Clears the screen, with the usual character set, colours, margins and wrapping.
const PLAIN_PAGE: &str = "\x0f\x1b(B\x1b[m\x1b[r\x1b[?7h\x1b[H\x1b[2J";

#[derive(Default)]
pub struct Screen {
    pub modes: Modes,
    splitter: Splitter,
    /// The first bytes of a character whose others are yet to come.
    begun_character: Vec<u8>,
    /// What the app has written on the alternate screen, without its queries.
    drawing: Vec<u8>,
    /// It has drawn something that is not in there.
    has_gaps: bool,
}

impl Screen {
    pub fn observe(&mut self, output: &[u8]) {
        let mut splitter = std::mem::take(&mut self.splitter);
        splitter.feed(output, &mut |kind, piece| self.observe_piece(kind, piece));
        self.splitter = splitter;
    }

    fn observe_piece(&mut self, kind: Kind, piece: &[u8]) {
        self.begun_character.extend(&piece[piece.len().saturating_sub(4)..]);
        let end = self.begun_character.utf8_chunks().last().map_or(&[][..], |it| it.invalid());
        let is_begun = str::from_utf8(end).is_err_and(|error| error.error_len().is_none());
        let begun = if is_begun { end.len() } else { 0 };
        self.begun_character.drain(..self.begun_character.len() - begun);
        if kind == Kind::Sequence {
            self.modes.observe(piece);
        }
        if !self.modes.is_on_alternate_screen() {
            (self.drawing, self.has_gaps) = (Vec::new(), false);
            return;
        }
        if self.drawing.len() > MAX_DRAWING_BYTES {
            return;
        }
        if kind == Kind::Plain {
            // The first asks for the terminal's answerback, and the second is the bell.
            self.drawing.extend(piece.iter().filter(|byte| ![0x05, 0x07].contains(*byte)));
        } else if draws(kind, piece) {
            self.drawing.extend(piece);
        } else {
            // These carry images.
            self.has_gaps |= matches!(piece, [ESC, b'P' | b'_', ..]);
        }
    }

    /// Whether bytes of ours could come now without spoiling the app's.
    pub fn is_at_rest(&self) -> bool {
        self.splitter.unfinished().is_none() && self.begun_character.is_empty()
    }

    /// What puts the app's screen aside.
    pub fn leave(&self) -> String {
        let switch = if self.modes.is_on_alternate_screen() { "" } else { "\x1b[?1049h" };
        format!("{REGAIN}{switch}\x1b[?25l")
    }

    /// What gives another program an empty screen, with none of the app's modes.
    pub fn lend(&self) -> String {
        format!("{REGAIN}{}\x1b[?1049h", self.modes.undo())
    }

    /// What leads from there to where [`Self::leave`] does.
    pub fn take_back(&self) -> String {
        format!("\x1b[?1049l{}{}", self.modes.redo(), self.leave())
    }

    /// What shows `text` in its place.
    pub fn page(text: &str) -> String {
        PLAIN_PAGE.to_owned() + &text.replace('\n', "\r\n")
    }

    /// What brings it back, and whether the app has to draw it anew.
    pub fn restore(&self) -> (Vec<u8>, bool) {
        let mut bytes = Vec::from(PLAIN_PAGE);
        bytes.extend(self.modes.redo_layout().bytes());
        if !self.modes.is_on_alternate_screen() {
            bytes.extend(b"\x1b[?1049l");
        } else if self.drawing.len() <= MAX_DRAWING_BYTES {
            bytes.extend(
                self.drawing.strip_suffix(&self.begun_character[..]).unwrap_or(&self.drawing),
            );
        }
        bytes.extend(self.splitter.unfinished().unwrap_or(&self.begun_character));
        (bytes, self.has_gaps || self.drawing.len() > MAX_DRAWING_BYTES)
    }
}

/// Nothing that the terminal would answer counts, since the app has had its answer.
fn draws(kind: Kind, piece: &[u8]) -> bool {
    match (kind, piece) {
        (Kind::Sequence, [ESC, b'[', b'?', mode @ .., b'h' | b'l']) => matches!(mode, b"6" | b"7"),
        (Kind::Sequence, [ESC, b'[', parameters @ .., last]) => {
            DRAWING_COMMANDS.contains(last)
                && parameters.iter().all(|byte| (b'0'..=b';').contains(byte))
        }
        (
            Kind::Sequence,
            [ESC, b'7' | b'8' | b'D' | b'E' | b'H' | b'M' | b'(' | b')' | b'#', ..],
        ) => true,
        // A hyperlink.
        (Kind::String, [ESC, b']', b'8', b';', .., last]) => {
            *last == 0x07 || piece.ends_with(b"\x1b\\")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn undo_leaves_nothing_on_and_redo_restores_it(
            output in r"(\x1b\[\?(1|25|1049|2004|9|1000;1006)[hl]|\x1b\[[<>][12]?u|\x1b\[(>4;[02]m|=[01]u|[01]m|2;9r|r)|\x1b[=>]|\x1b|\[|x){0,30}",
            cut in 0usize..200,
        ) {
            let mut screen = Screen::default();
            let (first, rest) = output.as_bytes().split_at(cut.min(output.len()));
            screen.observe(first);
            screen.observe(rest);
            let (undo, redo) = (screen.modes.undo(), screen.modes.redo());
            screen.observe(undo.as_bytes());
            prop_assert_eq!(screen.modes.undo(), "");
            screen.observe(redo.as_bytes());
            prop_assert_eq!(screen.modes.undo(), undo);
        }
    }
}
