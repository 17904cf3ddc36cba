//! For the fuzzer.

use super::modes::Modes;

/// All that an app has switched on can be switched off and on again, in a few bytes.
pub fn display_modes(output: &[u8]) {
    let mut modes = Modes::default();
    modes.observe(output);
    let (undo, redo) = (modes.undo(), modes.redo());
    assert!(undo.len() + redo.len() < 2048);
    assert!(redo.bytes().all(|byte| byte == 0x1b || byte.is_ascii_graphic()));
    modes.observe(undo.as_bytes());
    assert_eq!(modes.undo(), "");
    modes.observe(redo.as_bytes());
    assert_eq!((modes.undo(), modes.redo()), (undo, redo));
}
