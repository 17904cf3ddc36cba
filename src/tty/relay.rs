//! Moving bytes between the user's terminal and the box's.
//!
//! Output flows unless the menu is open. Input flows only while the relay is *engaged*, with the user's terminal
//! raw so that the box's own does the echoing and the signals. An interactive run engages at once.
//! In a pipeline it waits until the app asks, since the keyboard may be a pager's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::termios::{
    LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, Winsize, tcgetattr,
    tcgetwinsize, tcsetattr, tcsetwinsize,
};

use super::clipboard_writes::{ClipboardWrites, Forgeable};
use super::keyboard::{Keyboard, MenuInput};
use super::paste::{Paste, PasteFinder};
use super::screen::Screen;
use super::{RELAY_MARK, Terminal, is_another_relays};
use crate::manifest::MenuKey;

const CHUNK: usize = 16 << 10;
/// More than a terminal can hold, so that draining it ends even if something keeps writing.
const MAX_DRAINED_CHUNKS: usize = 64;
/// Shells send no signal when they bring a running job to the foreground, so we have to look.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// For so long an app has a narrower window, so that it draws its screen anew.
const REDRAW_TIME: Duration = Duration::from_millis(150);

/// The terminal of a program outside the box that asks the user for something.
struct Prompt {
    master: OwnedFd,
    /// Until it is shown.
    title: Option<String>,
}

pub struct Relay {
    terminal: Terminal,
    /// `None` once the user's terminal has hung up.
    master: Option<OwnedFd>,
    /// The user's modes, while engaged.
    saved: Option<Termios>,
    /// Should be engaged whenever it is in the foreground.
    wanted: bool,
    to_app: Vec<u8>,
    to_user: Vec<u8>,
    screen: Screen,
    keyboard: Keyboard,
    /// Only if the app may get what the user pastes.
    pastes: Option<(PasteFinder, ClipboardWrites)>,
    is_covered: bool,
    prompt: Option<Prompt>,
    /// Bytes of ours that wait until the app's output is between two sequences.
    aside: Vec<u8>,
    /// When the app gets its real size back.
    redrawn_at: Option<Instant>,
    next_look: Instant,
    saw_unread_line: bool,
    saw_interrupt_key: bool,
}

impl Relay {
    pub fn new(terminal: Terminal, master: OwnedFd, menu_key: MenuKey, finds_pastes: bool) -> Self {
        terminal.copy_settings_to(&master);
        let mut pastes = finds_pastes.then(<(PasteFinder, ClipboardWrites)>::default);
        if let Some((_, writes)) = pastes.as_mut().filter(|_| terminal.has_bypass()) {
            writes.forgeable = Forgeable::DropsAndKeys;
        }
        Self {
            wanted: terminal.is_interactive(),
            terminal,
            master: Some(master),
            saved: None,
            to_app: Vec::new(),
            to_user: Vec::new(),
            screen: Screen::default(),
            keyboard: Keyboard::new(menu_key),
            pastes,
            is_covered: false,
            prompt: None,
            aside: Vec::new(),
            redrawn_at: None,
            next_look: Instant::now() + LOOK_INTERVAL,
            saw_unread_line: false,
            saw_interrupt_key: false,
        }
    }

    pub fn is_engaged(&self) -> bool {
        self.saved.is_some()
    }

    pub fn saw_interrupt_key(&self) -> bool {
        self.saw_interrupt_key
    }

    pub fn has_hung_up(&self) -> bool {
        self.master.is_none()
    }

    /// The app has asked for the keyboard.
    pub fn want(&mut self) {
        self.wanted = true;
    }

    /// Engages, if that is wanted and we are in the foreground.
    pub fn engage(&mut self) {
        if !self.wanted || self.is_engaged() || self.has_hung_up() || !self.terminal.is_foreground()
        {
            return;
        }
        let Ok(saved) = tcgetattr(&self.terminal.device) else { return };
        if saved.local_modes.contains(LocalModes::ICANON) {
            self.forward_typed_lines(&saved);
        }
        let mut raw = saved.clone();
        raw.make_raw();
        raw.special_codes[RELAY_MARK.0] = RELAY_MARK.1;
        if !self.terminal.is_interactive() {
            // Others in the pipeline still write to this terminal.
            raw.output_modes = saved.output_modes;
        }
        if tcsetattr(&self.terminal.device, OptionalActions::Now, &raw).is_ok() {
            self.saved = Some(saved);
        }
        self.resize();
    }

    /// Lines typed ahead have been echoed already, and raw mode would turn a Ctrl-D into a NUL.
    fn forward_typed_lines(&mut self, modes: &Termios) {
        let mut line = [0; 4096];
        while self.to_app.len() < CHUNK && is_ready(self.terminal.device.as_fd(), PollFlags::IN) {
            let Ok(length) = rustix::io::read(&self.terminal.device, &mut line) else { break };
            self.to_app.extend(&line[..length]);
            if !line[..length].ends_with(b"\n") {
                self.to_app.push(modes.special_codes[SpecialCodeIndex::VEOF]);
            }
        }
        let Some(master) = self.master.as_ref().filter(|_| !self.to_app.is_empty()) else { return };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let (Ok(echoing), Ok(inner)) =
            (tcgetattr(master), rustix::pty::ioctl_tiocgptpeer(master, flags))
        else {
            return;
        };
        let mut silent = echoing.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        let _ = tcsetattr(master, OptionalActions::Now, &silent);
        let _ = write_some(master, &mut self.to_app);
        // Polling makes the kernel take the input in now, while the echo is off.
        is_ready(inner.as_fd(), PollFlags::IN);
        let _ = tcsetattr(master, OptionalActions::Now, &echoing);
    }

    /// Shows all that the app has written, and gives the terminal back as it was found.
    pub fn release(&mut self) {
        self.end_prompt();
        self.uncover();
        for _ in 0..MAX_DRAINED_CHUNKS {
            self.flush();
            if !self.read_output() {
                break;
            }
        }
        if self.terminal.is_foreground() {
            self.to_user.extend(self.screen.modes.undo().bytes());
        }
        self.flush();
        self.disengage();
    }

    fn disengage(&mut self) {
        if let Some(saved) = self
            .saved
            .take()
            .filter(|saved| !is_another_relays(saved) && self.terminal.is_foreground())
        {
            let _ = tcsetattr(&self.terminal.device, OptionalActions::Now, &saved);
        }
    }

    /// Lets `say` write whole lines of our own amid the app's output, unless the menu is open.
    pub fn interject(&mut self, say: impl FnOnce()) {
        if self.is_covered {
            return;
        }
        self.flush();
        let device = &self.terminal.device;
        let modes = self.saved.as_ref().zip(tcgetattr(device).ok());
        let Some((saved, raw)) = modes else { return say() };
        let mut plain = raw.clone();
        plain.output_modes = saved.output_modes;
        let _ = tcsetattr(device, OptionalActions::Now, &plain);
        let _ = rustix::io::write(device, b"\n");
        say();
        let _ = tcsetattr(device, OptionalActions::Now, &raw);
    }

    /// Whether the app takes its input in lines, and so has no screen that a line of ours could spoil.
    pub fn app_writes_lines(&self) -> bool {
        let modes = self.master.as_ref().and_then(|master| tcgetattr(master).ok());
        modes.is_some_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
            && !self.screen.modes.is_on_alternate_screen()
    }

    /// Sends the terminal `sequences` that leave its screen as it is.
    pub fn signal_user(&mut self, sequences: &str) {
        self.aside = sequences.into();
        self.add_aside();
    }

    fn add_aside(&mut self) {
        if self.is_covered || self.screen.is_at_rest() {
            self.to_user.append(&mut self.aside);
        }
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        let size = tcgetwinsize(&self.terminal.device)
            .ok()
            .filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
    }

    pub fn is_covered(&self) -> bool {
        self.is_covered
    }

    /// Shows `text` in place of the app, whose output waits meanwhile.
    pub fn cover(&mut self, text: &str) {
        let is_new = !std::mem::replace(&mut self.is_covered, true);
        if is_new {
            self.to_user.extend(self.screen.leave().bytes());
        }
        self.to_user.extend(Screen::page(text).bytes());
        if is_new {
            // No key can be an answer to the menu before that has been written.
            self.flush();
            self.keyboard.hold_choices(Instant::now());
        }
    }

    /// Gives the screen and the keyboard to the terminal `master`, as soon as we have them.
    pub fn begin_prompt(&mut self, title: String, master: OwnedFd) {
        self.end_prompt();
        self.uncover();
        if let Ok(size) = tcgetwinsize(&self.terminal.device) {
            let _ = tcsetwinsize(&master, size);
        }
        self.prompt = Some(Prompt { master, title: Some(title) });
        self.want();
        self.engage();
    }

    pub fn end_prompt(&mut self) {
        if self.prompt.take().is_some_and(|prompt| prompt.title.is_none()) {
            self.to_user.extend(self.screen.take_back().bytes());
            self.uncover();
        }
    }

    fn show_prompt(&mut self) {
        let Some(prompt) = self.prompt.as_mut().filter(|_| self.saved.is_some()) else { return };
        if let Some(title) = prompt.title.take() {
            self.is_covered = true;
            self.to_user.extend((self.screen.lend() + &Screen::page(&title)).bytes());
        }
        let mut output = [0; CHUNK];
        match rustix::io::read(&prompt.master, &mut output) {
            Ok(length @ 1..) => self.to_user.extend(&output[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.end_prompt(),
        }
    }

    /// Gives the app its screen and the keyboard back, unless a prompt has them.
    pub fn uncover(&mut self) {
        if self.prompt.is_some() {
            return;
        }
        self.keyboard.close_menu();
        if !std::mem::take(&mut self.is_covered) {
            return;
        }
        let (bytes, needs_redraw) = self.screen.restore();
        self.to_user.extend(bytes);
        if needs_redraw
            && let (Some(master), Ok(size)) = (&self.master, tcgetwinsize(&self.terminal.device))
        {
            let _ = tcsetwinsize(master, Winsize { ws_col: size.ws_col.saturating_sub(1), ..size });
            self.redrawn_at = Some(Instant::now() + REDRAW_TIME);
        }
    }

    /// The reverse of [`Self::release`], after `fg` or `bg`.
    pub fn resume(&mut self) {
        self.engage();
        if self.is_engaged() {
            self.to_user.extend(self.screen.modes.redo().bytes());
        }
    }

    /// After a stop that we did not see coming, the shell has put its own modes back.
    pub fn reassert(&mut self) {
        self.disengage();
        self.engage();
    }

    pub fn resize(&self) {
        if let (Some(master), Ok(size)) = (&self.master, tcgetwinsize(&self.terminal.device)) {
            let _ = tcsetwinsize(master, size);
        }
    }

    /// What to wait for before the next [`Self::pump`].
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let Some(master) = &self.master else { return Vec::new() };
        let events = |reads: bool, writes: bool| {
            let mut events = PollFlags::empty();
            events.set(PollFlags::IN, reads);
            events.set(PollFlags::OUT, writes);
            events
        };
        let mut interests = vec![
            PollFd::new(master, events(self.takes_output(), !self.to_app.is_empty())),
            PollFd::new(
                &self.terminal.device,
                events(self.takes_input(), !self.to_user.is_empty()),
            ),
        ];
        let prompt = self.prompt.as_ref().filter(|_| self.is_engaged());
        interests.extend(prompt.map(|prompt| PollFd::new(&prompt.master, PollFlags::IN)));
        interests
    }

    pub fn due(&self) -> Option<Instant> {
        let of_paste = self.pastes.as_ref().and_then(|(finder, _)| finder.due());
        [self.look_due(), self.keyboard.due(), of_paste, self.redrawn_at]
            .into_iter()
            .flatten()
            .min()
    }

    fn look_due(&self) -> Option<Instant> {
        let may_engage = self.wanted || self.terminal.streams[0];
        (may_engage && !self.is_engaged() && !self.has_hung_up()).then_some(self.next_look)
    }

    /// Moves whatever can be moved without waiting. Returns the keys that are the menu's.
    /// `on_paste` hears of a paste before the app does, and of what the app could have made up.
    pub fn pump(
        &mut self,
        mut on_paste: impl FnMut(Paste<'_>, Forgeable) -> Option<Vec<u8>>,
    ) -> Vec<MenuInput> {
        let (now, mut for_menu) = (Instant::now(), Vec::new());
        if self.look_due().is_some_and(|due| due <= now) {
            self.look();
        }
        if self.redrawn_at.take_if(|due| *due <= now).is_some() {
            self.resize();
        }
        self.show_prompt();
        let mut keys = Vec::new();
        let takes_input = self.takes_input();
        if let Some((finder, _)) = self.pastes.as_mut().filter(|_| !self.to_app.is_empty()) {
            finder.note_backlog(now);
        }
        self.keyboard.expire(now, &mut keys);
        let device = self.terminal.device.as_fd();
        let mut hung_up = is_ready(device, PollFlags::HUP);
        if takes_input && is_ready(device, PollFlags::IN) {
            let mut input = [0; CHUNK];
            match rustix::io::read(device, &mut input) {
                Ok(length @ 1..) => {
                    let key = self
                        .saved
                        .as_ref()
                        .map(|modes| modes.special_codes[SpecialCodeIndex::VINTR]);
                    for_menu = self.keyboard.feed(&input[..length], now, &mut keys);
                    self.saw_interrupt_key |=
                        self.prompt.is_none() && key.is_some_and(|key| keys.contains(&key));
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ if !self.terminal.is_foreground() => self.saved = None,
                _ => hung_up = true,
            }
        }
        if let Some(prompt) = &self.prompt {
            // The menu's key does nothing here, which tells a real prompt from an app's copy of one.
            for_menu.clear();
            self.keyboard.close_menu();
            let _ = write_some(&prompt.master, &mut std::mem::take(&mut keys));
        }
        match &mut self.pastes {
            Some((finder, writes)) => finder
                .feed(&keys, now, &mut self.to_app, &mut |paste| on_paste(paste, writes.forgeable)),
            None => self.to_app.append(&mut keys),
        }
        if let Some(master) = &self.master {
            let _ = write_some(master, &mut self.to_app);
        }
        if self.takes_output() {
            self.read_output();
            self.add_aside();
        }
        if hung_up || write_some(&self.terminal.device, &mut self.to_user).is_err() {
            self.hang_up();
        }
        for_menu
    }

    /// Closes the box's terminal, so that the app's reads and writes fail as they would outside.
    pub fn hang_up(&mut self) {
        self.master = None;
        self.to_user.clear();
    }

    /// An app that polls its input before reading never asks. A line that nobody takes is for it.
    fn look(&mut self) {
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let device = self.terminal.device.as_fd();
        let unread_line = self.terminal.is_foreground()
            && tcgetattr(device).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
            && is_ready(device, PollFlags::IN);
        self.wanted |= unread_line && self.saw_unread_line;
        self.saw_unread_line = unread_line;
        self.engage();
    }

    fn takes_output(&self) -> bool {
        self.to_user.is_empty() && !self.is_covered
    }

    fn takes_input(&self) -> bool {
        self.is_engaged() && (self.to_app.is_empty() || self.prompt.is_some())
    }

    /// True if there was some.
    fn read_output(&mut self) -> bool {
        let mut output = [0; CHUNK];
        let Some(Ok(length @ 1..)) =
            self.master.as_ref().map(|master| rustix::io::read(master, &mut output))
        else {
            return false;
        };
        let output = &output[..length];
        self.screen.observe(output);
        self.pastes.iter_mut().for_each(|(_, writes)| writes.observe(output));
        let adds_returns = !(self.is_engaged() && self.terminal.is_interactive())
            && tcgetattr(&self.terminal.device).is_ok_and(|modes| {
                modes.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR)
            });
        let is_doubled = |at: usize| adds_returns && output[at..].starts_with(b"\r\n");
        self.to_user.extend((0..length).filter(|&at| !is_doubled(at)).map(|at| output[at]));
        true
    }

    fn flush(&mut self) {
        while !self.to_user.is_empty() {
            let _ = rustix::event::poll(
                &mut [PollFd::new(&self.terminal.device, PollFlags::OUT)],
                None,
            );
            if write_some(&self.terminal.device, &mut self.to_user).is_err() {
                self.to_user.clear();
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release();
    }
}

fn is_ready(fd: BorrowedFd<'_>, event: PollFlags) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(fd, event)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().contains(event)
}

fn write_some(fd: &OwnedFd, pending: &mut Vec<u8>) -> rustix::io::Result<()> {
    if !pending.is_empty() {
        match rustix::io::write(fd, pending) {
            Ok(written) => drop(pending.drain(..written)),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
