//! The display modes that an app has switched on, so that a crash doesn't leave them on.

use std::collections::BTreeMap;
use std::fmt::Write;

/// DEC private modes: cursor keys, the alternate screens, the mouse, focus, bracketed paste,
/// synchronised output, and reports of theme and size. All are off by default.
const OFF_BY_DEFAULT: [u16; 15] =
    [1, 47, 1047, 1049, 1000, 1002, 1003, 1004, 1006, 1015, 1016, 2004, 2026, 2031, 2048];
/// Line wrap and the visible cursor.
const ON_BY_DEFAULT: [u16; 2] = [7, 25];
const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
/// A scroll region's reset also moves the cursor, hence the save and restore.
const RESET_REGION: &str = "\x1b7\x1b[r\x1b8";
const MAX_SEQUENCE_BYTES: usize = 64;
const DEEPEST_KEYBOARD_STACK: usize = 16;

#[derive(Default)]
pub struct Modes {
    /// In the order that they left their defaults.
    changed: Vec<u16>,
    /// Flags pushed with the kitty keyboard protocol.
    keyboard: Vec<u16>,
    /// Other settings in force: what undoes each, and what set it.
    settings: BTreeMap<&'static str, String>,
}

impl Modes {
    pub fn observe(&mut self, sequence: &[u8]) {
        if let [_, start @ .., last] = sequence
            && start.len() <= MAX_SEQUENCE_BYTES
            && start.iter().all(|byte| *byte >= b'0')
        {
            self.apply(start, *last);
        }
    }

    pub fn is_on_alternate_screen(&self) -> bool {
        self.changed.iter().any(|mode| ALTERNATE_SCREENS.contains(mode))
    }

    /// What sets the scroll region, the wrapping and the cursor's visibility as the app had them.
    pub fn redo_layout(&self) -> String {
        let region = self.settings.get(RESET_REGION).cloned().unwrap_or_default();
        let switch =
            |mode| format!("\x1b[?{mode}{}", if self.changed.contains(&mode) { 'l' } else { 'h' });
        format!("{region}{}", ON_BY_DEFAULT.map(switch).concat())
    }

    fn apply(&mut self, start: &[u8], last: u8) {
        let is_plain = start.iter().skip(1).all(|byte| b"0123456789;:".contains(byte));
        let (undo, is_default) = match (start, last) {
            (b"", b'=' | b'>') => ("\x1b>", last == b'>'),
            ([b'[', ..], b'r') if is_plain => (RESET_REGION, start == b"["),
            ([b'[', ..], b'm') if is_plain => ("\x1b[m", matches!(start, b"[" | b"[0" | b"[00")),
            ([b'[', b'>', b'4', level @ ..], b'm') => {
                ("\x1b[>4m", matches!(level, b"" | b";" | b";0"))
            }
            ([b'[', b'=', flags @ ..], b'u') => ("\x1b[=0u", matches!(flags, b"" | b"0" | b"0;1")),
            _ => return self.apply_stacking(start, last),
        };
        if is_default {
            self.settings.remove(undo);
        } else {
            self.settings.insert(
                undo,
                format!("\x1b{}{}", String::from_utf8_lossy(start), char::from(last)),
            );
        }
    }

    fn apply_stacking(&mut self, start: &[u8], last: u8) {
        let [b'[', kind, parameters @ ..] = start else { return };
        let mut numbers = parameters
            .split(|&byte| byte == b';')
            .filter_map(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok());
        match (kind, last) {
            (b'?', b'h' | b'l') => {
                for mode in numbers {
                    self.changed.retain(|&changed| changed != mode);
                    let leaving_default =
                        if last == b'h' { &OFF_BY_DEFAULT[..] } else { &ON_BY_DEFAULT[..] };
                    self.changed.extend(leaving_default.contains(&mode).then_some(mode));
                }
            }
            (b'>', b'u') if self.keyboard.len() < DEEPEST_KEYBOARD_STACK => {
                self.keyboard.push(numbers.next().unwrap_or(0))
            }
            (b'<', b'u') => self
                .keyboard
                .truncate(self.keyboard.len().saturating_sub(numbers.next().unwrap_or(1).into())),
            _ => {}
        }
    }

    /// What returns the terminal to its defaults.
    pub fn undo(&self) -> String {
        let mut out = if self.keyboard.is_empty() {
            String::new()
        } else {
            format!("\x1b[<{}u", self.keyboard.len())
        };
        out.extend(self.settings.keys().copied());
        for mode in self.changed.iter().rev() {
            let _ =
                write!(out, "\x1b[?{mode}{}", if ON_BY_DEFAULT.contains(mode) { 'h' } else { 'l' });
        }
        out
    }

    /// What takes it from there back to how the app had it.
    pub fn redo(&self) -> String {
        let modes = self.changed.iter().map(|mode| {
            format!("\x1b[?{mode}{}", if ON_BY_DEFAULT.contains(mode) { 'l' } else { 'h' })
        });
        modes
            .chain(self.keyboard.iter().map(|flags| format!("\x1b[>{flags}u")))
            .chain(self.settings.values().cloned())
            .collect()
    }
}
