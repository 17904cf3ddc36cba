//! Many boxes at once, while things are killed and run out.
//!
//! `APPBOX_SOAK_BOXES` is the number of boxes, and `APPBOX_SOAK_SEED` picks the faults.

mod agents;
mod tunnels;

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, getegid, geteuid, kill_process};

use crate::support::*;

const ROUNDS: usize = 3;

/// A script that leaves no room on the disk.
const FILL: &str = "cat /dev/zero >> ~/filler || true";

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |it| it.parse().unwrap())
}

fn boxes() -> usize {
    setting("APPBOX_SOAK_BOXES", 6)
}

/// The same faults and data on every run.
struct Dice(u64);

impl Dice {
    fn new() -> Self {
        Self(setting("APPBOX_SOAK_SEED", 1) as u64)
    }

    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % sides
    }

    /// It starts as no known protocol does, and no two are alike.
    fn data(&mut self) -> Vec<u8> {
        let length = if self.roll(20) == 0 { 60_000 } else { 1 + self.roll(3000) };
        [0].into_iter().chain((0..length).map(|_| self.roll(256) as u8)).collect()
    }

    /// This waits for nothing: it decides where in a piece of work the next fault comes.
    fn pick_moment(&mut self, within: Duration) {
        std::thread::sleep(Duration::from_micros(self.roll(within.as_micros() as usize) as u64));
    }
}

fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}

/// Runs the calling test again with a small disk and a table of processes to itself. There it does
/// `soak`, which may leave no process or mount behind.
fn alone(soak: fn()) {
    if std::env::var_os("APPBOX_SOAK_IS_ALONE").is_some() {
        let mounts = || std::fs::read_to_string("/proc/self/mountinfo").unwrap();
        let mounts_before = mounts();
        soak();
        eventually("no other process is left", || descendants(1) == [std::process::id() as i32]);
        return assert_eq!(mounts(), mounts_before);
    }
    let (disk, test) = (tempfile::tempdir().unwrap(), std::thread::current());
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let script = format!(
        "mount -t tmpfs -o size=128M small $TMPDIR; unshare --map-user={uid} --map-group={gid} \"$@\" >&2; true"
    );
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
    again.args(["sh", "-ec", &script, "sh"]);
    again.arg(std::env::current_exe().unwrap()).args(["--exact", test.name().unwrap()]);
    again.env("TMPDIR", disk.path()).env("APPBOX_SOAK_IS_ALONE", "yes").stdin(Stdio::null());
    again.ok_in_time().stderr.has("1 passed");
}
