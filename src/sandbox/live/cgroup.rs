//! Limits on memory, processes and CPUs: a cgroup v2 scope from the user's systemd.
//!
//! Only the box goes into it, once it is built and before the app starts. The supervisor stays
//! outside, and so does all that it starts, the daemon included.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::processes::ProcessTree;
use crate::error::{Context, Error, Result};
use crate::policy::Limits;
use crate::process::{self, KillOnDrop};
use crate::text::{shown, shown_briefly};

const ROOT: &str = "/sys/fs/cgroup";
const START_TIMEOUT: Duration = Duration::from_secs(20);
const MANAGER: [&str; 3] =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];

pub struct Scope {
    dir: PathBuf,
    /// The processes that it started with: init, any runtime, and the placeholder.
    pub own: Vec<i32>,
    /// A process that does nothing. systemd removes a scope as soon as it is empty, and with it the
    /// counts that say why the box has ended.
    _placeholder: KillOnDrop,
}

/// Fails on a machine that cannot have such a scope. `is_nested`: the app can mount its own cgroup.
pub fn check_machine(is_nested: bool) -> Result<()> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").context("cannot list the mounts")?;
    let options =
        mounts.lines().rev().find_map(|line| line.split_once(&format!(" {ROOT} cgroup2 ")));
    let Some((_, options)) = options else {
        return Err(Error::new(format!("{ROOT} is not cgroup v2"))
            .hint("it takes a machine with systemd, which on older systems is booted with systemd.unified_cgroup_hierarchy=1"));
    };
    if is_nested && !options.contains("nsdelegate") {
        return Err(Error::new(format!(
            "{ROOT} is mounted without nsdelegate, so a nested box could lift its limits"
        ))
        .hint("use --nested=false"));
    }
    Ok(())
}

impl Scope {
    /// Takes in `first` and all below it, which must be at rest.
    pub fn start(busctl: &Path, name: &str, first: Pid, limits: &Limits) -> Result<Self> {
        let idle = || {
            let _ = process::close_inherited(&[]).and_then(|()| process::release_streams(true));
            // A session of its own keeps Ctrl-Z and Ctrl-C from it.
            let _ = rustix::process::setsid();
            loop {
                rustix::event::pause();
            }
        };
        let placeholder = KillOnDrop(process::fork_tied(idle).context("cannot start a process")?);
        let of_box = || {
            let below = ProcessTree::read().below(first).into_iter().map(|it| it.pid);
            Vec::from_iter(below.chain([first.as_raw_pid()]))
        };
        let own = [of_box(), vec![placeholder.0.as_raw_pid()]].concat();
        // The user's number is for the app, and not for these.
        let threads =
            |pid: &i32| std::fs::read_dir(format!("/proc/{pid}/task")).map_or(1, Iterator::count);
        let tasks = limits
            .processes
            .map(|it| u64::from(it.0) + own.iter().map(threads).sum::<usize>() as u64);
        let unit = format!(
            "appbox-{name}-{}-{}.scope",
            std::process::id(),
            jiff::Timestamp::now().as_second()
        );
        request(busctl, &unit, &own, limits, tasks)?;

        // systemd answers before it has done it.
        let deadline = Instant::now() + START_TIMEOUT;
        let is_in = |pid: &i32| cgroup_of(*pid).is_none_or(|dir| dir.ends_with(&unit));
        while !(own.iter().all(is_in) && of_box().iter().all(is_in)) {
            if Instant::now() > deadline {
                return Err(Error::new("systemd has not moved the box into its scope")
                    .hint("`journalctl --user` may say why"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let dir = cgroup_of(first.as_raw_pid()).ok_or(Error::new("the box has ended"))?;
        let scope = Self { dir, own, _placeholder: placeholder };
        scope.check(limits, tasks)?;
        Ok(scope)
    }

    /// systemd says nothing of a limit that it cannot set.
    fn check(&self, limits: &Limits, tasks: Option<u64>) -> Result<()> {
        let numbers = |file: &str| -> Vec<u64> {
            self.read(file).split_whitespace().map_while(|word| word.parse().ok()).collect()
        };
        let is_at_most =
            |file: &str, most: u64| numbers(file).first().is_some_and(|it| *it <= most);
        let has_cpus = |percent: u32| match numbers("cpu.max")[..] {
            [quota, period] => quota * 100 <= period * u64::from(percent),
            _ => false,
        };
        let has_swap =
            || std::fs::read_to_string("/proc/swaps").is_ok_and(|it| it.lines().count() > 1);
        let controllers = [
            ("memory", limits.memory.is_none_or(|size| is_at_most("memory.max", size.0))),
            ("pids", tasks.is_none_or(|tasks| is_at_most("pids.max", tasks))),
            ("cpu", limits.cpus.is_none_or(|cpus| has_cpus(cpus.percent))),
        ];
        if let Some((controller, _)) = controllers.iter().find(|(_, is_set)| !is_set) {
            return Err(Error::new(format!("your systemd does not have the {controller} controller")).hint(
                "run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under [Service], and log in again",
            ));
        }
        if limits.memory.is_some() && !is_at_most("memory.swap.max", 0) && has_swap() {
            return Err(Error::new("this kernel does not count a cgroup's swap")
                .hint("boot with swapaccount=1"));
        }
        Ok(())
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.dir.join(file)).unwrap_or_default()
    }

    fn count(&self, file: &str, key: &str) -> u64 {
        let text = self.read(file);
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
            .unwrap_or(0)
    }

    /// How many processes have been killed for want of memory.
    pub fn kills(&self) -> u64 {
        self.count("memory.events", "oom_kill")
    }

    /// How many processes and threads could not be started.
    pub fn refused_forks(&self) -> u64 {
        self.count("pids.events", "max")
    }

    pub fn processes(&self) -> Vec<i32> {
        self.read("cgroup.procs").lines().filter_map(|line| line.parse().ok()).collect()
    }
}

fn request(
    busctl: &Path,
    unit: &str,
    pids: &[i32],
    limits: &Limits,
    tasks: Option<u64>,
) -> Result<()> {
    let pids: Vec<String> = pids.iter().map(ToString::to_string).collect();
    let mut properties = vec![
        format!("PIDs au {} {}", pids.len(), pids.join(" ")),
        // Otherwise systemd would end all of the scope when the kernel kills one process.
        "Delegate b true".into(),
        "CollectMode s inactive-or-failed".into(),
    ];
    if let Some(size) = limits.memory {
        properties.extend([format!("MemoryMax t {}", size.0), "MemorySwapMax t 0".into()]);
    }
    properties.extend(tasks.map(|tasks| format!("TasksMax t {tasks}")));
    properties.extend(
        limits.cpus.map(|it| format!("CPUQuotaPerSecUSec t {}", u64::from(it.percent) * 10_000)),
    );

    let mut command = Command::new(busctl);
    command.args(["--user", "call"]).args(MANAGER);
    command.args([
        "StartTransientUnit",
        "ssa(sv)a(sa(sv))",
        unit,
        "fail",
        &properties.len().to_string(),
    ]);
    command.args(properties.iter().flat_map(|property| property.split(' '))).arg("0");
    let outcome = command.current_dir("/").stdin(Stdio::null()).output();
    let outcome = outcome.with_context(|| format!("cannot run {}", shown(busctl)))?;
    if outcome.status.success() {
        return Ok(());
    }
    let said = shown_briefly(String::from_utf8_lossy(&outcome.stderr).trim());
    Err(Error::new(format!("your systemd made no scope: {said}"))
        .hint("log in directly rather than by su or sudo, with dbus-user-session installed"))
}

fn cgroup_of(pid: i32) -> Option<PathBuf> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("0::/")).map(|path| Path::new(ROOT).join(path))
}
