//! A box's processes, as the host's `/proc` shows them.

use std::collections::{BTreeSet, HashMap};

use rustix::process::Pid;

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// In clock ticks since the machine started.
    pub started: u64,
    /// In seconds, with that of the children that it has waited for.
    pub cpu_time: f64,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        let fields = crate::process::stat_fields(pid)?;
        // proc(5) counts from 1, and the first two fields are not among these.
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let ticks: u64 = (14..=17).filter_map(number).sum();
        Some(Self {
            pid,
            parent: number(4)?.try_into().ok()?,
            started: number(22)?,
            cpu_time: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        })
    }

    /// In bytes. Pages that several processes have are shared out among them.
    pub fn memory(&self) -> u64 {
        let text =
            std::fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)).unwrap_or_default();
        let size = text.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
        size.and_then(|size| size.trim().parse::<u64>().ok()).unwrap_or(0) << 10
    }

    /// The inodes of the sockets that it has open.
    pub fn sockets(&self) -> BTreeSet<u64> {
        let inode_of = |fd: std::fs::DirEntry| {
            fd.path()
                .read_link()
                .ok()?
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        };
        let fds = std::fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        fds.flatten().filter_map(inode_of).collect()
    }
}

/// All of this machine's, by their parents.
pub struct ProcessTree(HashMap<i32, Vec<Process>>);

impl ProcessTree {
    pub fn read() -> Self {
        let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
        for process in crate::process::all_ids().filter_map(Process::read) {
            children.entry(process.parent).or_default().push(process);
        }
        Self(children)
    }

    pub fn below(&self, ancestor: Pid) -> Vec<Process> {
        let children = |pid: i32| self.0.get(&pid).into_iter().flatten().copied();
        let (mut found, mut next) = (Vec::from_iter(children(ancestor.as_raw_pid())), 0);
        while let Some(process) = found.get(next).copied() {
            // Ids may be used again while `/proc` is read, which could make a loop.
            found.extend(children(process.pid).filter(|it| it.pid != ancestor.as_raw_pid()));
            next += 1;
        }
        found
    }
}
