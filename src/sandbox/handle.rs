//! A box as its supervisor holds it, whatever the runtime.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::child::checklist::{self, Variables};
use super::messages::{
    BuildRequest, ExecRequest, InitHandles, InitRequest, Mounted, Order, Report,
};
use super::mount::proc_atime_options;
use super::network::BoxFds;
use super::streams::Streams;
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::machine::System;
use crate::plan::{Base, Plan};
use crate::process;
use crate::text::shown_lines;

const MAX_RUNTIME_OUTPUT_BYTES: u64 = 2000;

/// Dropping it ends everything in the box. If it came from [`Self::exec`], it ends only that command.
pub struct Sandbox {
    /// The channel to init, or at first to whatever builds the box.
    pub(super) channel: Channel,
    /// Our own child. Once it can be waited for, everything in the box has gone.
    child: Option<Pid>,
    /// Init's pidfd, where killing `child` would not kill init.
    pub(super) init: Option<Fd>,
    /// The file that takes all that another runtime prints.
    pub(super) runtime_output: Option<File>,
}

/// A box's first process, started before there is a plan so that the two are made at the same time.
pub struct FirstProcess {
    sandbox: Sandbox,
    base: Base,
    /// The host's mount table, opened before the process got its copy.
    mount_table: File,
}

impl FirstProcess {
    /// Must be called before this process reads any environment variable.
    ///
    /// It builds the usual start of a box. If that does not fit the plan, or if this fails, another
    /// process is started once there is a plan.
    pub fn start() -> Option<Self> {
        let mount_table = File::open("/proc/self/mountinfo").ok()?;
        let sandbox = Sandbox::spawn(true, Variables::Unread).ok()?;
        process::move_off_this_processor(sandbox.child?).ok()?;
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let base = Base::usual(&System::survey().ok()?, uid, gid);
        sandbox.request(&base, "cannot start the box").ok()?;
        Some(Self { sandbox, base, mount_table })
    }

    /// Planning can make the host mount something, as under autofs, which this process would miss.
    fn fits(&self, plan: &Plan) -> bool {
        let changes = &mut [PollFd::new(&self.mount_table, PollFlags::PRI)];
        self.base.fits(plan) && poll(changes, Some(&Timespec::default())) == Ok(0)
    }
}

impl Sandbox {
    pub(super) fn new(channel: Channel, child: Option<Pid>) -> Self {
        Self { channel, child, init: None, runtime_output: None }
    }

    fn spawn(own_network: bool, variables: Variables) -> Result<Self> {
        process::allow_waiting();
        let (ours, theirs) = Channel::pair().context("cannot make a channel to the box")?;
        let child = checklist::spawn(own_network, variables, &theirs)?;
        Ok(Self::new(ours, Some(child)))
    }

    /// Sends `request` to a first process: to `early`, if that fits the plan. Does not wait.
    pub(super) fn build(request: &BuildRequest, early: Option<FirstProcess>) -> Result<Self> {
        let sandbox = match early {
            Some(early) if request.bundle.is_none() && early.fits(&request.plan) => early.sandbox,
            _ => {
                let mut base = Base::without_mounts(&request.plan);
                if request.bundle.is_some() {
                    // An OCI runtime must be root in the user namespace.
                    (base.identity.uid, base.identity.gid) = (0, 0);
                }
                let sandbox = Self::spawn(base.own_network, Variables::Read)?;
                sandbox.request(&base, "cannot start the box")?;
                sandbox
            }
        };
        sandbox.request(request, "cannot send the plan to the box")?;
        Ok(sandbox)
    }

    /// Tells init what to run. Does not wait.
    pub(super) fn instruct(&self, request: &InitRequest) -> Result<()> {
        self.request(request, "cannot instruct the box's init")
    }

    fn request(&self, request: &impl serde::Serialize, step: &str) -> Result<()> {
        match self.channel.send_bulky(request, &[]) {
            // The process has failed already, and its report of why is waiting.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
            sent => sent.context(step),
        }
    }

    pub(super) fn wait_for_init(&self) -> Result<Option<InitHandles>> {
        match self.report() {
            Ok(Report::InitStarted(handles)) => Ok(handles),
            other => Err(self.build_failure(other)),
        }
    }

    pub(super) fn wait_for_listeners(&self) -> Result<BoxFds> {
        match self.report() {
            Ok(Report::Listening(box_fds)) => Ok(box_fds),
            other => Err(self.build_failure(other)),
        }
    }

    pub(super) fn wait_for_mounts(&self) -> Result<Mounted> {
        match self.report() {
            Ok(Report::Mounted(mounted)) => Ok(mounted),
            other => Err(self.build_failure(other)),
        }
    }

    /// Returns the master side of the box's terminal, if init has made one.
    pub fn wait_until_confined(&self) -> Result<Option<Fd>> {
        match self.report() {
            Ok(Report::Confined { terminal }) => Ok(terminal),
            other => Err(self.build_failure(other)),
        }
    }

    /// Adds what another runtime has printed, which is likely to say why.
    fn build_failure(&self, report: Result<Report>) -> Error {
        let mut error = report.err().unwrap_or(Error::new("the box ended before it was ready"));
        let mut printed = String::new();
        if let Some(mut file) = self.runtime_output.as_ref()
            && file.rewind().is_ok()
        {
            let _ = file.take(MAX_RUNTIME_OUTPUT_BYTES).read_to_string(&mut printed);
        }
        if !printed.trim().is_empty() {
            error.message += &format!(": {}", shown_lines(printed.trim()));
            if let Some((option, _)) = proc_atime_options().first() {
                error.hint.get_or_insert(format!(
                    "bubblewrap and an old gVisor cannot start where /proc is mounted `{option}`; use another runtime, or: sudo mount -o remount,atime,diratime,relatime /proc"
                ));
            }
        }
        error
    }

    /// Asks for a command on a `channel` whose other end a running box's init has been given. Also
    /// returns the terminal's master side. Returns `None` if the box has just ended.
    pub fn exec(
        channel: Channel,
        request: &ExecRequest,
    ) -> Result<Option<(Self, Option<OwnedFd>)>> {
        let streams = Streams::own(request.terminal.as_ref())?;
        match channel.send_bulky(request, &streams.to_list()) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => return Ok(None),
            sent => sent.context("cannot hand the command to the box")?,
        }
        match channel.receive().context("cannot hear from the box")? {
            Some((Report::ExecReady { .. }, mut fds)) => {
                Ok(Some((Self::new(channel, None), fds.pop())))
            }
            Some((Report::Failed(error), _)) => Err(error),
            _ => Ok(None),
        }
    }

    /// Returns a pidfd of the process that everything in the box dies with.
    pub fn pidfd(&self) -> Result<Fd> {
        if let Some(init) = &self.init {
            return Ok(init.clone());
        }
        let step = "cannot take hold of the box";
        let child = self.child.ok_or(Error::new(step))?;
        rustix::process::pidfd_open(child, PidfdFlags::empty()).map(Fd::new).context(step)
    }

    /// The id of that process, which is in the box's network namespace.
    pub fn pid(&self) -> Option<Pid> {
        let Some(init) = &self.init else { return self.child };
        let about =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", init.as_raw_fd())).ok()?;
        let number = about.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok();
        Pid::from_raw(number.filter(|number| *number > 0)?)
    }

    /// The process from which all of the box descends, with any runtime of its own.
    pub fn first_process(&self) -> Option<Pid> {
        self.child
    }

    /// Does not wait.
    pub fn kill(&self) {
        let Some(child) = self.child else { return };
        let _ = match &self.init {
            Some(init) => rustix::process::pidfd_send_signal(init, Signal::KILL),
            None => rustix::process::kill_process(child, Signal::KILL),
        };
    }

    /// If init has gone, the next report says so.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    pub fn report(&self) -> Result<Report> {
        match self.channel.receive().context("cannot hear from the box")? {
            Some((Report::Failed(error), _)) => Err(error),
            Some((report, _)) => Ok(report),
            None => Ok(Report::Exited { status: 128 + libc::SIGKILL as u8, by_signal: true }),
        }
    }
}

/// It is readable when there is a report.
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Sandbox {
    /// When PID 1 dies the kernel kills the rest, and only then lets it be waited for.
    fn drop(&mut self) {
        self.kill();
        if let Some(child) = self.child {
            let _ = process::wait_for(child);
        }
    }
}
