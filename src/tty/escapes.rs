//! Splitting what goes to or comes from a terminal into plain text and escape sequences.

pub const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
/// Either one cancels a sequence.
const CANCELS: [u8; 2] = [0x18, 0x1a];
const MAX_PIECE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    /// A whole one, from its ESC on.
    Sequence,
    /// All or a part of a control string, such as a window's title or the clipboard's content.
    String,
    /// The start of a sequence that did not go on as one.
    Broken,
}

#[derive(Default)]
pub struct Splitter {
    /// What has come of the present sequence or string.
    pending: Vec<u8>,
    is_in_string: bool,
}

impl Splitter {
    /// Each byte is in exactly one piece, once its sequence has ended.
    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(Kind, &[u8])) {
        while let Some(&byte) = bytes.first() {
            if self.pending.is_empty() && !self.is_in_string && byte != ESC {
                let plain;
                (plain, bytes) = bytes.split_at(memchr::memchr(ESC, bytes).unwrap_or(bytes.len()));
                emit(Kind::Plain, plain);
                continue;
            }
            let is_taken = if self.is_in_string {
                self.in_string(byte, emit)
            } else {
                self.in_sequence(byte, emit)
            };
            bytes = &bytes[usize::from(is_taken)..];
        }
    }

    fn in_sequence(&mut self, byte: u8, emit: &mut impl FnMut(Kind, &[u8])) -> bool {
        let is_last = match (&self.pending[..], byte) {
            ([], _) | ([ESC], b'[' | b'O') => false,
            ([ESC], b']' | b'P' | b'X' | b'^' | b'_') => {
                self.is_in_string = true;
                false
            }
            (pending, 0x20..=0x7e) if pending.len() < MAX_PIECE_BYTES => {
                byte >= if pending.get(1) == Some(&b'[') { 0x40 } else { 0x30 }
            }
            _ => {
                self.flush(Kind::Broken, emit);
                return false;
            }
        };
        self.pending.push(byte);
        if is_last {
            self.flush(Kind::Sequence, emit);
        }
        true
    }

    fn in_string(&mut self, byte: u8, emit: &mut impl FnMut(Kind, &[u8])) -> bool {
        let follows_escape = self.pending.last() == Some(&ESC);
        if follows_escape && byte != b'\\' {
            // Another sequence begins, which ends the string.
            self.pending.pop();
            self.is_in_string = false;
            self.flush(Kind::String, emit);
            self.pending.push(ESC);
            return false;
        }
        self.pending.push(byte);
        self.is_in_string = !(follows_escape || byte == BELL || CANCELS.contains(&byte));
        if !self.is_in_string || (self.pending.len() >= MAX_PIECE_BYTES && byte != ESC) {
            self.flush(Kind::String, emit);
        }
        true
    }

    fn flush(&mut self, kind: Kind, emit: &mut impl FnMut(Kind, &[u8])) {
        emit(kind, &self.pending);
        self.pending.clear();
    }

    /// Emits what it holds without waiting for its end. A string is still taken to go on.
    pub fn let_go(&mut self, emit: &mut impl FnMut(Kind, &[u8])) {
        if !self.pending.is_empty() {
            self.flush(if self.is_in_string { Kind::String } else { Kind::Broken }, emit);
        }
    }

    /// `None` between sequences.
    pub fn unfinished(&self) -> Option<&[u8]> {
        (self.is_in_string || !self.pending.is_empty()).then_some(&self.pending)
    }
}
