//! How terminals encode the user's keys and pastes.

use std::time::Duration;

use super::escapes::{ESC, Kind};

/// A terminal puts these around a paste, if the app has asked it to.
pub const PASTE_START: &[u8] = b"\x1b[200~";
pub const PASTE_END: &[u8] = b"\x1b[201~";
/// A string or a paste has ended after such a pause. Alt-] looks like the start of a string.
pub const PASTE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Modifiers {
    None,
    Ctrl,
    Others,
}

#[derive(Clone, Copy)]
pub struct Key {
    pub code: char,
    pub modifiers: Modifiers,
    pub is_release: bool,
}

/// Whether it is the terminal's own word, which the app may be waiting for.
pub fn is_report(kind: Kind, piece: &[u8]) -> bool {
    match piece {
        [ESC, b'[', first, .., last] if kind == Kind::Sequence => {
            *first == b'?' || b"Rcnty".contains(last)
        }
        _ => kind == Kind::String || matches!(piece, b"\x1b[I" | b"\x1b[O"),
    }
}

impl Key {
    /// In the old encoding, in kitty's, or in xterm's `modifyOtherKeys`. `None` if it is no key.
    pub fn of(kind: Kind, piece: &[u8]) -> Option<Self> {
        let pressed = |code, modifiers| Some(Self { code, modifiers, is_release: false });
        match (kind, piece) {
            (Kind::Plain, &[byte @ 0x01..=0x1f]) => {
                pressed(char::from(byte | 0x40).to_ascii_lowercase(), Modifiers::Ctrl)
            }
            (Kind::Plain | Kind::Broken, &[byte]) => pressed(byte.into(), Modifiers::None),
            (Kind::Sequence, [ESC, b'O', last]) => Self::of_sequence("", *last),
            (Kind::Sequence, [ESC, b'[', parameters @ .., last]) if !is_report(kind, piece) => {
                Self::of_sequence(str::from_utf8(parameters).ok()?, *last)
            }
            (Kind::Sequence, &[ESC, byte]) => pressed(byte.into(), Modifiers::Others),
            _ => None,
        }
    }

    /// The parameters are `code:shifted:base;modifiers:event`, or `27;modifiers;code`.
    fn of_sequence(parameters: &str, last: u8) -> Option<Self> {
        const CTRL: u32 = 4;
        const LOCKS: u32 = 64 | 128;
        const RELEASE: u32 = 3;
        let number = |field: usize, part: usize| {
            parameters.split(';').nth(field)?.split(':').nth(part)?.parse::<u32>().ok()
        };
        let code = match last {
            // On a layout without Latin letters, a key goes by its place on a US keyboard.
            b'u' => number(0, 0).filter(|code| *code < 0x80).or(number(0, 2)).or(number(0, 0))?,
            b'~' if number(0, 0) == Some(27) => number(2, 0)?,
            b'A' => '↑'.into(),
            b'B' => '↓'.into(),
            // The mouse.
            b'M' | b'm' => return None,
            _ => char::REPLACEMENT_CHARACTER.into(),
        };
        let modifiers = match number(1, 0).unwrap_or(1).saturating_sub(1) & !LOCKS {
            0 => Modifiers::None,
            CTRL => Modifiers::Ctrl,
            _ => Modifiers::Others,
        };
        Some(Self {
            code: char::from_u32(code)?,
            modifiers,
            is_release: number(1, 1) == Some(RELEASE),
        })
    }
}
