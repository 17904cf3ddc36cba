//! How often an app may have appbox do something that the user notices.

use std::time::{Duration, Instant};

/// So many at once, and then one for each `INTERVAL`.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(10);

/// It is kept as the time by which a whole burst is allowed again.
#[derive(Default)]
pub struct Rate(Option<Instant>);

impl Rate {
    pub fn allows(&mut self) -> bool {
        let now = Instant::now();
        let next = self.0.map_or(now, |refilled| refilled.max(now)) + INTERVAL;
        if next > now + INTERVAL * BURST {
            return false;
        }
        self.0 = Some(next);
        true
    }
}
