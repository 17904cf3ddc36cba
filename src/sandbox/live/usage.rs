//! What running boxes consume.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::processes::{Process, ProcessTree};
use crate::sandbox::network::listeners;

/// The use of processors is measured over this time.
const SAMPLE_TIME: Duration = Duration::from_millis(200);

pub struct Usage {
    pub memory: u64,
    pub cpu_seconds: f64,
    /// Of one processor.
    pub cpu_percent: f64,
    pub ports: BTreeSet<u16>,
}

impl Usage {
    /// Of all that runs below each supervisor, appbox's own helpers included.
    pub fn of_each(supervisors: &[Option<Pid>]) -> Vec<Option<Self>> {
        if supervisors.is_empty() {
            return Vec::new();
        }
        let (before, since) = (ProcessTree::read(), Instant::now());
        std::thread::sleep(SAMPLE_TIME);
        let (after, elapsed) = (ProcessTree::read(), since.elapsed());
        let cpu_time = |all: &[Process]| all.iter().map(|it| it.cpu_time).sum::<f64>();
        let measure = |supervisor: Pid| {
            let all = after.below(supervisor);
            let used = (cpu_time(&all) - cpu_time(&before.below(supervisor))).max(0.0);
            Self {
                memory: all.iter().map(Process::memory).sum(),
                cpu_seconds: (cpu_time(&all) * 100.0).round() / 100.0,
                cpu_percent: (100.0 * used / elapsed.as_secs_f64()).round(),
                ports: ports_of(&all),
            }
        };
        supervisors.iter().map(|supervisor| supervisor.map(measure)).collect()
    }
}

/// The proxy's listeners are in the box's network too, but no process of the box has them.
fn ports_of(all: &[Process]) -> BTreeSet<u16> {
    let sockets: BTreeSet<u64> = all.iter().flat_map(Process::sockets).collect();
    let (mut networks, mut ports) = (BTreeSet::new(), BTreeSet::new());
    for Process { pid, .. } in all {
        if std::fs::read_link(format!("/proc/{pid}/ns/net")).is_ok_and(|it| networks.insert(it)) {
            let own = listeners(*pid).into_iter().filter(|(_, inode)| sockets.contains(inode));
            ports.extend(own.map(|(port, _)| port));
        }
    }
    ports
}
