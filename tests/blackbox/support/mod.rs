mod checkpoints;
mod compositor;
mod display;
mod editor;
mod fetched;
mod forge;
mod git;
mod homes;
mod issuer;
mod net;
mod process;
mod provider;
mod releases;
mod servers;
mod terminal;
mod tmux;
mod toolchains;
mod world;

use std::time::{Duration, Instant};

pub use checkpoints::CHECKPOINT;
pub use compositor::{Compositor, Manner};
pub use display::Display;
pub use editor::SCHEMAS;
pub use forge::Forge;
pub use git::commit;
pub use homes::{AWKWARD_HOME, LIST_HOME};
pub use issuer::Issuer;
pub use net::{Inside, Wire, unused_port};
pub use process::{
    Live, Outcome, Run, Running, descendants, init_of, is_alive, process_state, writable_memory,
};
pub use provider::Provider;
pub use releases::Releases;
pub use servers::{Authority, Request, Server, UnixServer, crypto};
pub use terminal::Terminal;
pub use tmux::Tmux;
pub use world::{World, binary, program, runtime};

/// Reached only when something is wrong.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// For the few conditions that have no event to wait on.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub trait Text: AsRef<str> {
    #[track_caller]
    fn has(&self, part: &str) -> &Self {
        assert!(self.as_ref().contains(part), "expected {part:?} in:\n{}", self.as_ref());
        self
    }

    #[track_caller]
    fn lacks(&self, part: &str) -> &Self {
        assert!(!self.as_ref().contains(part), "did not expect {part:?} in:\n{}", self.as_ref());
        self
    }
}

impl<T: AsRef<str> + ?Sized> Text for T {}
