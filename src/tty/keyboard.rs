//! Telling the user's keys for the menu from all that is the app's.
//!
//! An app cannot write to this input. But it can make the terminal answer a query, and the user may
//! paste its text. So no key counts inside a control string or a paste, and a choice counts only if it
//! comes alone, after the menu has been up for a moment.

use std::time::{Duration, Instant};

use super::escapes::{Kind, Splitter};
use super::key::{Key, Modifiers, PASTE_END, PASTE_START, PASTE_TIMEOUT, is_report};
use crate::manifest::MenuKey;

/// The menu's first key goes to the app after all, unless its second comes within this time.
const SECOND_KEY_TIMEOUT: Duration = Duration::from_millis(1500);
/// No choice is taken until the keyboard has been still for so long.
const STILLNESS: Duration = Duration::from_millis(300);
/// The kitty protocol's codes for Shift, Ctrl and their kind.
const MODIFIER_KEYS: std::ops::RangeInclusive<char> = '\u{e061}'..='\u{e06e}';

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MenuInput {
    Open,
    Up,
    Down,
    Close,
    Choice(char),
}

pub struct Keyboard {
    menu_key: MenuKey,
    splitter: Splitter,
    is_pasting: bool,
    last_input: Instant,
    /// The menu's first key, as the terminal has sent it, and when it is the app's after all.
    held: Option<(Vec<u8>, Instant)>,
    /// While the menu is open: from when on it takes a choice.
    choices_from: Option<Instant>,
    /// Keys whose press the app has not seen, so that it is not to see their release.
    taken: Vec<char>,
}

impl Keyboard {
    pub fn new(menu_key: MenuKey) -> Self {
        Self {
            menu_key,
            splitter: Splitter::default(),
            is_pasting: false,
            last_input: Instant::now(),
            held: None,
            choices_from: None,
            taken: Vec::new(),
        }
    }

    /// Takes one read's bytes. Those that are the app's are added to `to_app`.
    pub fn feed(&mut self, bytes: &[u8], now: Instant, to_app: &mut Vec<u8>) -> Vec<MenuInput> {
        if now > std::mem::replace(&mut self.last_input, now) + PASTE_TIMEOUT {
            (self.splitter, self.is_pasting) = (Splitter::default(), false);
        }
        let mut pieces: Vec<(Kind, Vec<u8>)> = Vec::new();
        let mut collect = |kind, piece: &[u8]| pieces.push((kind, piece.into()));
        self.splitter.feed(bytes, &mut collect);
        self.splitter.let_go(&mut collect);

        let (mut inputs, mut presses) = (Vec::new(), 0);
        for (kind, piece) in pieces {
            self.is_pasting |= piece == PASTE_START;
            let size = if kind == Kind::Plain && !self.is_pasting { 1 } else { piece.len().max(1) };
            for piece in piece.chunks(size) {
                let key = Key::of(kind, piece).filter(|_| !self.is_pasting);
                presses += usize::from(key.is_some_and(|key| !key.is_release));
                inputs.extend(self.sort(kind, piece, key, now, to_app));
            }
            self.is_pasting &= piece != PASTE_END;
        }

        // Such a row of keys was typed ahead or pasted, or is a mouse's report in the old encoding.
        if presses > 1 {
            inputs.retain(|input| *input == MenuInput::Open);
        }
        let is_early = self.choices_from.is_some_and(|from| now < from);
        let is_choice = |input: &MenuInput| matches!(input, MenuInput::Choice(_));
        if presses > 1 || (presses == 1 && is_early) || inputs.iter().any(is_choice) {
            self.hold_choices(now);
        }
        inputs.retain(|input| !(is_early && is_choice(input)));
        inputs
    }

    fn sort(
        &mut self,
        kind: Kind,
        piece: &[u8],
        key: Option<Key>,
        now: Instant,
        to_app: &mut Vec<u8>,
    ) -> Option<MenuInput> {
        let is_open = self.choices_from.is_some();
        let Some(key) = key.filter(|key| !MODIFIER_KEYS.contains(&key.code)) else {
            if !is_open
                || (!self.is_pasting && is_report(kind, piece))
                || key.is_some_and(|it| it.is_release)
            {
                to_app.extend(piece);
            }
            return None;
        };
        let was_taken = self.taken.contains(&key.code);
        self.taken.retain(|code| *code != key.code);
        if key.is_release {
            match &mut self.held {
                Some((held, _)) => held.extend(piece),
                None if was_taken => {}
                None => to_app.extend(piece),
            }
            return None;
        }
        if is_open {
            self.take(key.code);
            return key.in_menu();
        }

        let Some((first, second)) = self.menu_key.0 else {
            to_app.extend(piece);
            return None;
        };
        let is_first = (key.code, key.modifiers) == (first, Modifiers::Ctrl);
        let is_second = Some(key.code) == second && key.modifiers == Modifiers::None;
        if (is_first && second.is_none()) || (is_second && self.held.is_some()) {
            (self.held, self.choices_from) = (None, Some(now + STILLNESS));
            self.take(first);
            self.take(key.code);
            return Some(MenuInput::Open);
        }
        match self.held.take() {
            // Typed twice, it is the app's at once.
            Some((held, _)) if is_first => to_app.extend(held),
            Some((held, _)) => to_app.extend(held.iter().chain(piece)),
            None if is_first => self.held = Some((piece.into(), now + SECOND_KEY_TIMEOUT)),
            None => to_app.extend(piece),
        }
        None
    }

    fn take(&mut self, code: char) {
        // Most terminals report no release, so nothing else would empty the list.
        self.taken.truncate(8);
        self.taken.insert(0, code);
    }

    /// Has an open menu wait for the keyboard to be still again.
    pub fn hold_choices(&mut self, now: Instant) {
        if let Some(from) = &mut self.choices_from {
            *from = now + STILLNESS;
        }
    }

    pub fn close_menu(&mut self) {
        self.choices_from = None;
    }

    /// When to call [`Self::expire`].
    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|(_, until)| *until)
    }

    pub fn expire(&mut self, now: Instant, to_app: &mut Vec<u8>) {
        to_app
            .extend(self.held.take_if(|(_, until)| *until <= now).into_iter().flat_map(|it| it.0));
    }
}

impl Key {
    fn in_menu(self) -> Option<MenuInput> {
        match (self.code, self.modifiers) {
            ('↑' | 'k', Modifiers::None) => Some(MenuInput::Up),
            ('↓' | 'j', Modifiers::None) => Some(MenuInput::Down),
            ('\x1b' | 'q', Modifiers::None) | ('c', Modifiers::Ctrl) => Some(MenuInput::Close),
            (code, Modifiers::None) => Some(MenuInput::Choice(code)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use MenuInput::{Choice, Close, Down, Open};

    /// Each of `reads` comes so many milliseconds after the one before.
    fn typed(reads: &[(u64, &str)]) -> (Vec<MenuInput>, String) {
        let (mut keyboard, mut now) = (Keyboard::new(MenuKey::default()), Instant::now());
        let (mut inputs, mut to_app) = (Vec::new(), Vec::new());
        for (pause, read) in reads {
            now += Duration::from_millis(*pause);
            keyboard.expire(now, &mut to_app);
            inputs.extend(keyboard.feed(read.as_bytes(), now, &mut to_app));
        }
        (inputs, String::from_utf8(to_app).unwrap())
    }

    #[test]
    fn the_menu_opens_in_each_encoding_and_the_app_sees_none_of_its_keys() {
        for keys in [
            ["\x1d", "a", "\x1b[B", "o", "\x1b"],
            ["\x1b[93;5u", "a", "\x1bOB", "o", "\x1b[27u"],
            ["\x1b[27;5;93~", "a", "j", "o", "\x03"],
            [
                "\x1b[93;133u\x1b[93;133:3u",
                "\x1b[1092::97;129;1092u\x1b[1092::97;129:3u",
                "\x1b[1;1:1B\x1b[1;1:3B",
                "\x1b[111u\x1b[111;1:3u",
                "\x1b[27u\x1b[27;1:3u",
            ],
        ] {
            assert_eq!(
                typed(&keys.map(|key| (400, key))),
                (vec![Open, Down, Choice('o'), Close], String::new())
            );
        }
    }

    #[test]
    fn the_first_key_alone_is_the_apps() {
        assert_eq!(typed(&[(0, "\x1d"), (9, "b"), (9, "a")]), (vec![], "\x1dba".into()));
        assert_eq!(typed(&[(0, "\x1d"), (2000, "a")]), (vec![], "\x1da".into()));
        assert_eq!(typed(&[(0, "\x1d\x1d"), (9, "a")]), (vec![], "\x1da".into()));
    }

    #[test]
    fn a_paste_or_a_terminals_answer_opens_and_chooses_nothing() {
        for (start, end) in
            [("\x1b[200~", "\x1b[201~"), ("\x1b]52;c;", "\x07"), ("\x1bP1+r", "\x1b\\")]
        {
            let reads = [(0, start), (9, "\x1d"), (9, "a"), (9, end)];
            assert_eq!(typed(&reads), (vec![], format!("{start}\x1da{end}")));
            let reads = [(0, "\x1da"), (400, start), (400, "o"), (9, end), (400, "d")];
            assert_eq!(typed(&reads).0, [Open, Choice('d')]);
        }
        assert_eq!(typed(&[(0, "\x1da"), (9, "\x1b[4;2R")]), (vec![Open], "\x1b[4;2R".into()));
    }

    #[test]
    fn keys_that_are_typed_ahead_or_in_a_row_choose_nothing() {
        let reads = [(0, "\x1dao"), (100, "o"), (250, "s"), (250, "s"), (400, "so"), (400, "h")];
        assert_eq!(typed(&reads), (vec![Open, Choice('h')], String::new()));
        let reads = [(0, "\x1daj"), (400, "\x1b[MCj%"), (200, "j"), (200, "\r"), (200, "o")];
        assert_eq!(typed(&reads).0, [Open, Down]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn all_else_reaches_the_app_as_it_came(reads in prop::collection::vec(r"(\x1b|\[|\]|O|200~|97;1:3u|\\|\x07|a|é){1,6}", 0..5)) {
            let timed: Vec<(u64, &str)> = reads.iter().map(|read| (5, read.as_str())).collect();
            prop_assert_eq!(typed(&timed), (vec![], reads.concat()));
        }
    }
}
