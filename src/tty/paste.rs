//! Finding the user's Ctrl-V, and the files that they drop, in the input on its way to the app.
//!
//! An app cannot write to this input, but it can make the terminal answer a query. So nothing counts
//! in a control string, or in the same read as one. Nor does input that the app has kept waiting, by
//! not reading: a Ctrl-V would then count at a time of the app's choice.

use std::time::{Duration, Instant};

use super::escapes::{Kind, Splitter};
use super::key::{Key, Modifiers, PASTE_END, PASTE_START, PASTE_TIMEOUT};

/// A longer paste is only text.
const MAX_DROP_BYTES: usize = 64 << 10;
/// After such a pause, no older input is still on its way.
const CAUGHT_UP: Duration = Duration::from_millis(300);

pub enum Paste<'a> {
    /// Ctrl-V.
    Key,
    /// A paste that starts as a path does, which is how a terminal reports a dropped file.
    Drop(&'a [u8]),
}

/// Returns the text that the app is to get as a paste instead, if any.
pub type OnPaste<'a> = &'a mut dyn FnMut(Paste<'_>) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct PasteFinder {
    splitter: Splitter,
    last_input: Option<Instant>,
    has_backlog: bool,
    is_pasting: bool,
    /// The present paste, for as long as it may be a drop.
    held: Option<Vec<u8>>,
}

impl PasteFinder {
    /// Takes one read's bytes, which may be none, and adds what the app is to get to `to_app`.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        now: Instant,
        to_app: &mut Vec<u8>,
        on_paste: OnPaste<'_>,
    ) {
        if self.last_input.is_some_and(|last| now >= last + PASTE_TIMEOUT) {
            self.let_go(to_app);
            *self = Self::default();
        }
        if bytes.is_empty() {
            return;
        }
        self.has_backlog &= self.last_input.is_some_and(|last| now < last + CAUGHT_UP);
        self.last_input = Some(now);
        let mut pieces: Vec<(Kind, Vec<u8>)> = Vec::new();
        let mut collect = |kind, piece: &[u8]| pieces.push((kind, piece.into()));
        self.splitter.feed(bytes, &mut collect);
        self.splitter.let_go(&mut collect);
        let is_users = !self.has_backlog && pieces.iter().all(|(kind, _)| *kind != Kind::String);

        for (kind, piece) in pieces {
            if self.is_pasting {
                self.continue_paste(kind, &piece, to_app, on_paste);
            } else if piece == PASTE_START {
                (self.is_pasting, self.held) = (true, Some(Vec::new()));
                if !is_users {
                    self.let_go(to_app);
                }
            } else {
                for key in piece.chunks(if kind == Kind::Plain { 1 } else { piece.len().max(1) }) {
                    let counts = is_users && is_ctrl_v(kind, key);
                    match counts.then(|| on_paste(Paste::Key)).flatten() {
                        Some(text) => to_app.extend([PASTE_START, &text, PASTE_END].concat()),
                        None => to_app.extend(key),
                    }
                }
            }
        }
    }

    /// Call this while the app's input is full, so that the terminal's is not read.
    pub fn note_backlog(&mut self, now: Instant) {
        (self.has_backlog, self.last_input) = (true, Some(now));
    }

    fn continue_paste(
        &mut self,
        kind: Kind,
        piece: &[u8],
        to_app: &mut Vec<u8>,
        on_paste: OnPaste<'_>,
    ) {
        self.is_pasting = piece != PASTE_END;
        match &mut self.held {
            Some(held) if kind == Kind::Plain => {
                held.extend(piece);
                if held.len() > MAX_DROP_BYTES || !may_be_paths(held) {
                    self.let_go(to_app);
                }
                return;
            }
            Some(held) if !self.is_pasting => {
                if let Some(text) = on_paste(Paste::Drop(held)) {
                    *held = text;
                }
            }
            _ => {}
        }
        self.let_go(to_app);
        to_app.extend(piece);
    }

    fn let_go(&mut self, to_app: &mut Vec<u8>) {
        if let Some(held) = self.held.take() {
            to_app.extend([PASTE_START, &held].concat());
        }
    }

    /// When to call [`Self::feed`] though nothing has come.
    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().and(self.last_input).map(|last| last + PASTE_TIMEOUT)
    }
}

fn is_ctrl_v(kind: Kind, piece: &[u8]) -> bool {
    Key::of(kind, piece).is_some_and(|key| {
        (key.code, key.modifiers, key.is_release) == ('v', Modifiers::Ctrl, false)
    })
}

/// Whether a text that starts so could be a terminal's list of dropped files.
pub fn may_be_paths(start: &[u8]) -> bool {
    // A terminal may take control characters out of what it pastes.
    let visible: Vec<u8> = start.iter().copied().filter(u8::is_ascii_graphic).take(5).collect();
    b"file:".starts_with(&visible) || b"/'\"".contains(&visible[0])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns what was found, and what the app got.
    fn typed(reads: &[&str]) -> (Vec<String>, String) {
        let (mut finder, now) = (PasteFinder::default(), Instant::now());
        let (mut found, mut to_app) = (Vec::new(), Vec::new());
        let mut note = |paste: Paste<'_>| {
            found.push(match paste {
                Paste::Key => "key".into(),
                Paste::Drop(text) => String::from_utf8_lossy(text).into(),
            });
            None
        };
        for read in reads {
            finder.feed(read.as_bytes(), now, &mut to_app, &mut note);
        }
        finder.feed(b"", now + Duration::from_secs(2), &mut to_app, &mut note);
        (found, String::from_utf8(to_app).unwrap())
    }

    #[test]
    fn ctrl_v_counts_in_each_encoding_but_not_in_a_paste_or_a_terminals_answer() {
        for key in ["\x16", "a\x16b", "\x1b[118;5u", "\x1b[1084::118;133u", "\x1b[27;5;118~"] {
            assert_eq!(typed(&[key]).0, ["key"], "{key:?}");
        }
        for reads in [
            &["v", "\x1b[118u", "\x1b[118;5:3u", "\x1b[118;5R", "\x1b[?118;5u"][..],
            &["\x1b[200~a", "\x16", "\x1b[201~"],
            &["\x1b]l", "\x16", "\x1b\\"],
            &["\x1bP1$r\x1b\\\x16\x1b\\"],
            &["\x1b]l\x1b[200~/a\x1b[201~\x1b\\"],
        ] {
            assert_eq!(typed(reads), (vec![], reads.concat()));
        }
    }

    #[test]
    fn a_drop_is_a_whole_paste_that_starts_like_a_path() {
        assert_eq!(typed(&["\x1b[200~'/a", " b' \x1b[201~"]).0, ["'/a b' "]);
        for reads in [["\x1b[200~see /a", "\x1b[201~"], ["\x1b[200~", "/a"], ["/a", "\x1b[201~"]] {
            assert_eq!(typed(&reads), (vec![], reads.concat()));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_not_replaced_reaches_the_app_as_it_came(reads in prop::collection::vec(r"(\x1b|\x1b\[200~|\x1b\[201~|\]|/|\x16|\x07|a|é){1,6}", 0..5)) {
            prop_assert_eq!(typed(&reads.iter().map(String::as_str).collect::<Vec<_>>()).1, reads.concat());
        }
    }
}
