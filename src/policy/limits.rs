//! What a box may consume.

use super::origin::{Origin, Sourced};
use crate::manifest::{Cpus, LimitsTable, Processes, Size, Time};
use crate::text::byte_size;

#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub memory: Option<Size>,
    pub processes: Option<Processes>,
    pub cpus: Option<Cpus>,
    pub time: Option<Time>,
    /// The flags of those that take a cgroup, each with the layer that has set it.
    pub of_cgroup: Vec<Sourced<&'static str>>,
}

impl Limits {
    pub(super) fn apply(&mut self, table: LimitsTable, origin: &Origin) {
        if let Some(memory) = table.memory {
            self.memory = memory.0;
            self.note("--memory", memory.0.is_some(), origin);
        }
        if let Some(processes) = table.processes {
            self.processes = processes.0;
            self.note("--processes", processes.0.is_some(), origin);
        }
        if let Some(cpus) = table.cpus {
            self.cpus = cpus.0;
            self.note("--cpus", cpus.0.is_some(), origin);
        }
        if let Some(time) = table.time {
            self.time = time.0;
        }
    }

    fn note(&mut self, flag: &'static str, is_set: bool, origin: &Origin) {
        self.of_cgroup.retain(|it| it.value != flag);
        if is_set {
            self.of_cgroup.push(origin.of(flag));
        }
    }

    /// Memory, processes, CPUs and time, each so as to follow "at most".
    fn each_in_words(&self) -> [Option<String>; 4] {
        [
            self.memory.map(|size| format!("{} of memory", byte_size(size.0))),
            self.processes.map(|count| format!("{count} processes and threads")),
            self.cpus.map(|it| format!("{it} {}", if it.percent == 100 { "CPU" } else { "CPUs" })),
            self.time.map(|time| format!("{time} for a run")),
        ]
    }

    pub fn in_words(&self) -> Option<String> {
        let all: Vec<String> = self.each_in_words().into_iter().flatten().collect();
        (!all.is_empty()).then(|| format!("at most {}", all.join(", ")))
    }

    /// The limits of `old` that are higher here, or gone, each so as to follow "it may".
    pub(super) fn raised_from(&self, old: &Self) -> Vec<String> {
        let is_raised = [
            self.memory.is_none() || self.memory > old.memory,
            self.processes.is_none() || self.processes > old.processes,
            self.cpus.is_none() || self.cpus > old.cpus,
            self.time.is_none() || self.time > old.time,
        ];
        let mut lines = Vec::new();
        for (limit, is_raised) in old.each_in_words().into_iter().zip(is_raised) {
            if let Some(limit) = limit
                && is_raised
            {
                lines.push(format!("take more than {limit}"));
            }
        }
        lines
    }
}
