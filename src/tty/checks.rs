//! For the fuzzer.

use std::time::Instant;

use super::clipboard_writes::ClipboardWrites;
use super::key::PASTE_TIMEOUT;
use super::keyboard::{Keyboard, MenuInput};
use super::paste::PasteFinder;
use super::screen::Screen;
use crate::manifest::MenuKey;

/// Takes `bytes` as an app's output, and then as the user's input.
pub fn output_and_input(bytes: &[u8]) {
    display_modes(bytes);
    ClipboardWrites::default().observe(bytes);
    pastes(bytes);
    let (mut keyboard, mut to_app) = (Keyboard::new(MenuKey::default()), Vec::new());
    // One burst chooses nothing, and is the app's unless it has the menu's key in it.
    let inputs = keyboard.feed(bytes, Instant::now(), &mut to_app);
    assert!(!inputs.iter().any(|input| matches!(input, MenuInput::Choice(_))));
    assert!(to_app.len() <= bytes.len());
    assert!(to_app == bytes || bytes.iter().any(|byte| b"\x1du~".contains(byte)));
}

/// All that an app has switched on can be switched off and on again, in a few bytes.
fn display_modes(output: &[u8]) {
    let mut screen = Screen::default();
    screen.observe(output);
    assert!(screen.restore().0.len() < output.len() + 256);
    let (undo, redo) = (screen.modes.undo(), screen.modes.redo());
    assert!(undo.len() + redo.len() < 2048);
    assert!(redo.bytes().all(|byte| byte == 0x1b || byte.is_ascii_graphic()));
    screen.observe(undo.as_bytes());
    assert_eq!(screen.modes.undo(), "");
    screen.observe(redo.as_bytes());
    assert_eq!((screen.modes.undo(), screen.modes.redo()), (undo, redo));
}

/// What is not replaced reaches the app as it came.
fn pastes(input: &[u8]) {
    let (mut finder, now, mut to_app) = (PasteFinder::default(), Instant::now(), Vec::new());
    for read in input.chunks(16) {
        finder.feed(read, now, &mut to_app, &mut |_| None);
    }
    finder.feed(b"", now + PASTE_TIMEOUT, &mut to_app, &mut |_| None);
    assert_eq!(to_app, input);
}
