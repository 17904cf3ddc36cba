//! A box as its supervisor sees it, whatever the runtime.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::backend::{Spool, bwrap, native, oci};
use super::child::{InitConfig, InitRequest, setup};
use super::mount::masks::Handles;
use super::{ExecRequest, Order, PtyRequest, Report, diagnose, network};
use crate::error::{Context, Error, Result, describe};
use crate::ipc::channel::Channel;
use crate::manifest::Runtime;
use crate::plan::Plan;
use crate::process;
use crate::text::shown_lines;

/// Dropping it ends everything in the box, or if it is only visited, the visit's command.
pub struct Sandbox {
    /// To init, or until it has arrived, to whatever builds the box.
    channel: Channel,
    /// When this has gone, so has all in the box.
    child: Option<Pid>,
    /// Where that is not init or above it, init.
    init: Option<OwnedFd>,
    /// Where init's channel waits, while a helper has the other.
    aside: Option<(Channel, Pid)>,
    /// All that another runtime prints.
    complaints: Option<File>,
}

/// A box whose app is waiting for [`Order::Start`].
pub struct Built {
    pub handles: Handles,
    /// The app's own, which under runc is not the one that covers are laid in.
    pub mount_namespace: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
    pub notices: Vec<String>,
    pub spool: Spool,
}

impl Sandbox {
    fn over(channel: Channel) -> Self {
        Self { channel, child: None, init: None, aside: None, complaints: None }
    }

    /// Returns at once, while the box is being built.
    pub fn begin(plan: &Plan, pty: Option<&PtyRequest>) -> Result<Self> {
        diagnose::check_kernel()?;
        setup::refuse_directory_streams()?;
        let step = "cannot make a channel to the box";
        let (channel, inside) = Channel::pair().context(step)?;
        let mut sandbox = Self::over(channel);
        if plan.runtime == Runtime::Native {
            sandbox.child = Some(native::begin(plan, pty, &inside)?);
            return Ok(sandbox);
        }
        let complaints = sandbox
            .complaints
            .insert(rustix::fs::memfd_create("runtime", MemfdFlags::CLOEXEC).context(step)?.into());
        sandbox.child = Some(match plan.runtime {
            Runtime::Bwrap => bwrap::begin(plan, &inside, complaints)?,
            _ => oci::begin(plan, pty.is_some(), &inside, complaints)?,
        });
        Ok(sandbox)
    }

    pub fn box_fds(&mut self, plan: &Plan) -> Result<network::BoxFds> {
        let published = network::publish(plan)?;
        if plan.runtime == Runtime::Bwrap {
            let Ok([init, mount, net]) = <[OwnedFd; 3]>::try_from(
                self.expect(|report| matches!(report, Report::Arrived))?.1,
            ) else {
                return Err(Error::new("init cannot name its namespaces"));
            };
            self.init = Some(init);
            let (ours, theirs) = Channel::pair().context("cannot make a channel to a helper")?;
            let helper = bwrap::arrange(plan, [&mount, &net], &theirs)?;
            self.aside = Some((std::mem::replace(&mut self.channel, ours), helper));
        }
        let (Report::Listening(box_fds), fds) =
            self.expect(|report| matches!(report, Report::Listening(_)))?
        else {
            unreachable!()
        };
        Ok(box_fds.into_iter().zip(fds).chain(published).collect())
    }

    pub fn built(&mut self, plan: &Plan, pty: Option<PtyRequest>) -> Result<Built> {
        let is_built = |report: &Report| matches!(report, Report::Built { .. });
        let (Report::Built { notices }, fds) = self.expect(is_built)? else { unreachable!() };
        let (mut fds, lacking) =
            (fds.into_iter(), || Error::new("the box came without its descriptors"));
        let handles = Handles::take_from(&mut fds, plan).ok_or_else(lacking)?;
        let mut built = Built {
            handles,
            mount_namespace: None,
            terminal: None,
            notices,
            spool: Spool::default(),
        };
        let (ids, socket_source) = match self.aside.take() {
            None if plan.runtime == Runtime::Native => {
                return Ok(Built { terminal: fds.next(), ..built });
            }
            Some((init, helper)) => {
                self.channel = init;
                process::wait_for(helper).context("cannot wait for a helper")?;
                (None, fds.next())
            }
            None => {
                self.channel = fds.next().ok_or_else(lacking)?.into();
                built.terminal = fds.next();
                built.mount_namespace =
                    self.expect(|report| matches!(report, Report::Arrived))?.1.into_iter().nth(1);
                (oci::ids_to_take(plan), None)
            }
        };
        let mut fds = setup::streams_to_pass(pty.as_ref());
        let stand_ins = match plan.runtime {
            Runtime::Gvisor => built.spool.stand_ins(&fds).context("cannot pass the streams on")?,
            _ => Vec::new(),
        };
        fds.iter_mut().zip(&stand_ins).for_each(|(stream, stand_in)| *stream = stand_in.as_fd());
        fds.extend(socket_source.as_ref().map(AsFd::as_fd));
        self.channel
            .send_bulky(&InitRequest { config: InitConfig::of(plan), terminal: pty, ids }, &fds)
            .context("cannot instruct the box's init")?;
        built.terminal = self.expect(is_built)?.1.pop().or(built.terminal);
        Ok(built)
    }

    /// Over a channel that a box's init has been handed. Returns the terminal's master side too, or
    /// `None` if the box has just ended.
    pub fn visit(channel: Channel, visit: &ExecRequest) -> Result<Option<(Self, Option<OwnedFd>)>> {
        setup::refuse_directory_streams()?;
        match channel.send_bulky(visit, &setup::streams_to_pass(visit.terminal.as_ref())) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => return Ok(None),
            sent => sent.context("cannot hand the command to the box")?,
        }
        let visited = Self::over(channel);
        let (report, mut fds) = visited.receive()?;
        Ok(matches!(report, Report::Built { .. }).then(|| (visited, fds.pop())))
    }

    /// A pidfd of the process that all in the box dies with.
    pub fn pidfd(&self) -> Result<OwnedFd> {
        let opened = match (&self.init, self.child) {
            (Some(init), _) => init.try_clone(),
            (None, Some(child)) => {
                rustix::process::pidfd_open(child, PidfdFlags::empty()).map_err(Into::into)
            }
            (None, None) => Err(std::io::ErrorKind::NotFound.into()),
        };
        opened.context("cannot take hold of the box")
    }

    pub fn admit(&self, visitor: BorrowedFd<'_>, is_awaited: bool) {
        let _ = self.channel.send_with(&Order::Admit { is_awaited }, &[visitor]);
    }

    /// If init has gone, the next report says so.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    pub fn report(&self) -> Result<Report> {
        self.receive().map(|(report, _)| report)
    }

    fn receive(&self) -> Result<(Report, Vec<OwnedFd>)> {
        match self.channel.receive().context("cannot hear from the box")? {
            Some((Report::Failed(error), _)) => Err(error),
            Some(message) => Ok(message),
            None => Ok((
                Report::Exited { status: 128 + libc::SIGKILL as u8, by_signal: true },
                Vec::new(),
            )),
        }
    }

    /// A step of building it. If that fails, another runtime's own words are likely to say why.
    fn expect(&self, is_wanted: impl Fn(&Report) -> bool) -> Result<(Report, Vec<OwnedFd>)> {
        let mut error = match self.receive() {
            Ok(message) if is_wanted(&message.0) => return Ok(message),
            Ok(_) => Error::new("the box ended before it was ready"),
            Err(error) => error,
        };
        let mut said = String::new();
        if let Some(mut file) = self.complaints.as_ref() {
            let _ = file.rewind().and_then(|()| file.take(2000).read_to_string(&mut said));
        }
        error
            .message
            .extend((!said.trim().is_empty()).then(|| format!(": {}", shown_lines(said.trim()))));
        Err(error)
    }
}

/// For a process that was to become a runtime, and has its standard error.
pub(super) fn complain(outcome: std::io::Result<()>) -> u8 {
    let _ = outcome
        .map_err(|error| writeln!(std::io::stderr(), "cannot start it: {}", describe(&error)));
    125
}

/// Readable when there is a report.
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Sandbox {
    /// When PID 1 dies the kernel kills the rest, and only then lets it be waited for.
    fn drop(&mut self) {
        let helper = self.aside.as_ref().map(|(_, helper)| *helper);
        let killed = helper.into_iter().chain(self.child.filter(|_| self.init.is_none()));
        killed.for_each(|pid| rustix::process::kill_process(pid, Signal::KILL).unwrap_or_default());
        self.init.iter().for_each(|init| {
            rustix::process::pidfd_send_signal(init, Signal::KILL).unwrap_or_default()
        });
        helper.into_iter().chain(self.child).for_each(|pid| drop(process::wait_for(pid)));
    }
}
