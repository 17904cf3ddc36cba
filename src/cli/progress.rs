//! One line at the bottom of a terminal that shows a long job to be alive.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::output;
use crate::install::fetch::Progress;

const BETWEEN_DRAWINGS: Duration = Duration::from_millis(100);
const USUAL_COLUMNS: usize = 80;

pub struct Meter {
    is_shown: bool,
    began: Cell<Instant>,
    drawn: Cell<Option<Instant>>,
}

impl Meter {
    pub fn new() -> Self {
        let is_shown = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { is_shown, began: Cell::new(Instant::now()), drawn: Cell::new(None) }
    }
}

impl Progress for Meter {
    fn begin(&self, what: &str) {
        output::say(&format!("Fetching {what}"));
        self.began.set(Instant::now());
    }

    fn tick(&self, line: &str) {
        if !self.is_shown
            || self.drawn.get().is_some_and(|drawn| drawn.elapsed() < BETWEEN_DRAWINGS)
        {
            return;
        }
        let size = rustix::termios::tcgetwinsize(io::stderr()).ok();
        let columns = size
            .map(|size| usize::from(size.ws_col))
            .filter(|columns| *columns > 0)
            .unwrap_or(USUAL_COLUMNS);
        // In ASCII, whose width is known, so that the line never wraps.
        let text = format!("  {:>3}s  {line}", self.began.get().elapsed().as_secs());
        let text: String = text.chars().filter(char::is_ascii).take(columns - 1).collect();
        let _ = write!(io::stderr(), "\r{text}\x1b[K");
        self.drawn.set(Some(Instant::now()));
    }

    fn end(&self) {
        if self.drawn.take().is_some() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
