//! Speaking to the user's compositor, which may be able to tell a box's windows from others.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use wayland_client::backend::WaylandError;
use wayland_client::protocol::wl_callback::{self, WlCallback};
use wayland_client::protocol::wl_registry::{self, WlRegistry};
use wayland_client::{Connection, Dispatch, EventQueue, Proxy, QueueHandle, delegate_noop};
use wayland_protocols::wp::security_context::v1::client::wp_security_context_manager_v1::WpSecurityContextManagerV1;
use wayland_protocols::wp::security_context::v1::client::wp_security_context_v1::WpSecurityContextV1;

use crate::error::{Context, Error, Result};
use crate::names::AppName;
use crate::text::shown;
use crate::tree;

const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// The protocol asks for a name in reverse-DNS style.
const ENGINE: &str = "org.appbox";

pub struct Compositor {
    connection: Connection,
    queue: EventQueue<Heard>,
    registry: WlRegistry,
    heard: Heard,
}

#[derive(Default)]
struct Heard {
    /// The number by which the compositor offers security contexts.
    manager: Option<u32>,
    is_in_step: bool,
}

impl Compositor {
    /// `None` if nothing listens there any more.
    pub fn connect(socket: &Path) -> Result<Option<Self>> {
        let step = || format!("cannot speak to the compositor at {}", shown(socket));
        // By descriptor, since a socket's address holds only a short path.
        let file = tree::open_real(socket, rustix::fs::OFlags::PATH).with_context(step)?;
        let stream = match UnixStream::connect(tree::path_of(&file)) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            stream => stream.with_context(step)?,
        };
        let connection =
            Connection::from_socket(stream).map_err(io::Error::other).with_context(step)?;
        let queue = connection.new_event_queue();
        let registry = connection.display().get_registry(&queue.handle(), ());
        let mut compositor = Self { connection, queue, registry, heard: Heard::default() };
        compositor.catch_up().with_context(step)?;
        Ok(Some(compositor))
    }

    pub fn can_confine(&self) -> bool {
        self.heard.manager.is_some()
    }

    /// Has it serve `listener` as a box's, until the other end of the pipe `until` is closed.
    pub fn confine(
        mut self,
        listener: BorrowedFd<'_>,
        until: BorrowedFd<'_>,
        app: &AppName,
    ) -> Result<()> {
        let step = "the compositor gives the box no security context";
        let (number, queue) = (self.heard.manager.ok_or(Error::new(step))?, self.queue.handle());
        let manager: WpSecurityContextManagerV1 = self.registry.bind(number, 1, &queue, ());
        let context = manager.create_listener(listener, until, &queue, ());
        context.set_sandbox_engine(ENGINE.into());
        context.set_app_id(app.to_string());
        context.set_instance_id(std::process::id().to_string());
        context.commit();
        self.catch_up().context(step)
    }

    /// The crate's own round trip would wait for ever.
    fn catch_up(&mut self) -> io::Result<()> {
        self.heard.is_in_step = false;
        self.connection.display().sync(&self.queue.handle(), ());
        self.connection.flush().map_err(io::Error::other)?;
        let deadline = Instant::now() + REPLY_TIMEOUT;
        while !self.heard.is_in_step {
            if let Some(reading) = self.queue.prepare_read() {
                let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
                let left = left.map_err(io::Error::other)?;
                let mut socket = [PollFd::from_borrowed_fd(reading.connection_fd(), PollFlags::IN)];
                if rustix::io::retry_on_intr(|| rustix::event::poll(&mut socket, Some(&left)))? == 0
                {
                    return Err(io::Error::other("it does not answer"));
                }
                match reading.read() {
                    Err(WaylandError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                    read => drop(read.map_err(io::Error::other)?),
                }
            }
            self.queue.dispatch_pending(&mut self.heard).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

impl Dispatch<WlRegistry, ()> for Heard {
    fn event(
        heard: &mut Self,
        _: &WlRegistry,
        event: wl_registry::Event,
        (): &(),
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
        if let wl_registry::Event::Global { name, interface, .. } = event
            && interface == WpSecurityContextManagerV1::interface().name
        {
            heard.manager = Some(name);
        }
    }
}

impl Dispatch<WlCallback, ()> for Heard {
    fn event(
        heard: &mut Self,
        _: &WlCallback,
        _: wl_callback::Event,
        (): &(),
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
        heard.is_in_step = true;
    }
}

delegate_noop!(Heard: WpSecurityContextManagerV1);
delegate_noop!(Heard: WpSecurityContextV1);
