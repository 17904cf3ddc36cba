//! URLs that an app wants opened in the user's browser.
//!
//! A URL carries data out as a connection does, so it is judged by the same rules. The app sends
//! one packet on [`URL_SOCKET`], and gets back an empty line or why the URL was not opened.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketFlags};

use super::prepared::Launch;
use super::rate::Rate;
use crate::desktop::browser;
use crate::error::{Context, Error, Result};
use crate::ipc::channel::{self, Channel};
use crate::manifest::NetworkMode;
use crate::names::WebUrl;
use crate::plan::{URL_SOCKET, check_callback_port};
use crate::policy::{HostRules, ListedRule, Verdict};
use crate::process;
use crate::proxy::log::{self, Record, Via};
use crate::proxy::{DaemonConnection, Route};
use crate::sys::signals;
use crate::text::{percent_encoded, shown, shown_briefly, shown_word};

const MAX_URL_BYTES: usize = 8 << 10;
const MAX_WAITING: usize = 16;

pub struct UrlOpener<'a> {
    launch: &'a Launch,
    listener: OwnedFd,
    /// Connections that have not sent their URL yet.
    clients: VecDeque<OwnedFd>,
    openings: Vec<Opening>,
    opened: Rate,
    told: Rate,
    log: log::Writer,
}

/// A URL that the rules allow, on its way to the browser.
struct Opening {
    client: OwnedFd,
    request: Request,
    rule: String,
    /// From the process that starts the browser.
    outcome: Channel,
}

struct Request {
    text: String,
    url: Option<WebUrl>,
}

impl<'a> UrlOpener<'a> {
    /// Listens at the path `socket`.
    pub fn listen(launch: &'a Launch, socket: &Path) -> Result<Self> {
        let listener = channel::listen(socket, MAX_WAITING)
            .and_then(|listener| Ok(rustix::io::ioctl_fionbio(&listener, true).map(|()| listener)?))
            .context("cannot take the box's links")?;
        Ok(Self {
            launch,
            listener,
            clients: VecDeque::new(),
            openings: Vec::new(),
            opened: Rate::default(),
            told: Rate::default(),
            log: log::Writer::new(),
        })
    }

    /// When one of these is ready, call [`Self::serve`].
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let outcomes = self.openings.iter().map(|opening| opening.outcome.as_fd());
        let all = self.clients.iter().chain([&self.listener]).map(AsFd::as_fd).chain(outcomes);
        all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
    }

    /// Never waits for the box. Returns what the user should be told.
    pub fn serve(&mut self, mut daemon: Option<&mut DaemonConnection>) -> Vec<String> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        self.clients.extend(rustix::net::accept_with(&self.listener, flags));
        self.clients.drain(..self.clients.len().saturating_sub(MAX_WAITING));

        let (mut notices, mut packet) = (Vec::new(), [0; MAX_URL_BYTES + 1]);
        for client in std::mem::take(&mut self.clients) {
            match rustix::net::recv(&client, &mut packet, RecvFlags::empty()) {
                Err(Errno::AGAIN) => self.clients.push_back(client),
                Ok((length @ 1.., _)) => {
                    notices.extend(self.begin(client, &packet[..length], daemon.as_deref_mut()))
                }
                _ => {}
            }
        }
        for opening in std::mem::take(&mut self.openings) {
            let outcome = match opening.outcome.receive::<Result<()>>() {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    self.openings.push(opening);
                    continue;
                }
                Ok(Some((outcome, _))) => outcome,
                _ => Err(Error::new("the browser was not started")),
            };
            notices.extend(self.end(
                &opening.client,
                &opening.request,
                outcome.map(|()| opening.rule),
            ));
        }
        notices
    }

    fn begin(
        &mut self,
        client: OwnedFd,
        packet: &[u8],
        daemon: Option<&mut DaemonConnection>,
    ) -> Option<String> {
        let request = Request::of(packet);
        match self.start_opening(&request, daemon) {
            Ok((rule, outcome)) => {
                self.openings.push(Opening { client, request, rule, outcome });
                None
            }
            Err(error) => self.end(&client, &request, Err(error)),
        }
    }

    fn start_opening(
        &mut self,
        request: &Request,
        daemon: Option<&mut DaemonConnection>,
    ) -> Result<(String, Channel)> {
        let machine = &self.launch.machine;
        let url = request
            .url
            .as_ref()
            .ok_or(Error::new("it is no plain http or https address of up to 8 KiB"))?;
        let rule = self.judge(url, daemon.as_deref())?;
        if self.openings.len() >= MAX_WAITING || !self.opened.allows() {
            return Err(Error::new("it opens links too fast"));
        }
        if let Some((port, daemon)) = url.callback_port().zip(daemon)
            && !daemon.ports(true).contains(&port)
        {
            check_callback_port(&daemon.ports(false), port)?;
            daemon.open_callback(port)?;
        }

        let step = "cannot start the browser";
        let (ours, theirs) = Channel::pair().context(step)?;
        let open = || {
            signals::reset_for_exec();
            process::close_inherited(&[theirs.as_fd()])
                .and_then(|()| process::release_streams(true))
                .context(step)?;
            if let Some(rule) = &rule {
                self.check_addresses(url, rule)?;
            }
            browser::open(machine, &request.text)
        };
        process::detach(|| theirs.send(&open()).is_err().into()).context(step)?;
        rustix::io::ioctl_fionbio(&ours, true).context(step)?;
        Ok((rule.map_or("the host's network".into(), |rule| rule.to_string()), ours))
    }

    /// The rule that allows it. On the host's network it needs none.
    fn judge(&self, url: &WebUrl, daemon: Option<&DaemonConnection>) -> Result<Option<ListedRule>> {
        let policy = &self.launch.policy;
        let verdict = match policy.network.value {
            NetworkMode::None => return Err(Error::new("the box has no network")),
            NetworkMode::Host => return Ok(None),
            NetworkMode::Proxy => {
                let layers = daemon.and_then(DaemonConnection::host_layers);
                let mut rules = HostRules::from_layers(
                    &layers.ok_or(Error::new("an override cannot be read"))?,
                );
                // The browser has the user's session with a registry, and would run a package's pages.
                rules.allow.retain(|listed| !listed.is_of_packages());
                rules.verdict_on_request(&url.target, &url.request())
            }
        };
        let wanted = url.target.as_rule();
        match verdict {
            Verdict::Allowed(rule) => Ok(Some(rule)),
            Verdict::Denied(rule) => Err(Error::new(format!("{wanted} is denied by {rule}"))),
            Verdict::Unlisted => Err(Error::new(format!("{wanted} is not among its hosts")).hint(
                format!("if you trust it: appbox allow {} {}", policy.app, shown_word(&wanted)),
            )),
        }
    }

    /// The browser must not be sent where the app itself may not go. If the name has no address
    /// here, the browser may still have a proxy that knows one.
    fn check_addresses(&self, url: &WebUrl, rule: &ListedRule) -> Result<()> {
        let (routes, target) = (self.launch.routes()?, &url.target);
        if !matches!(routes.route(target), Route::Redirected(_))
            && routes.look_up_and_sort(target, rule).1.is_some()
        {
            return Err(Error::new(format!(
                "{} is on this machine or a private network",
                target.host
            )));
        }
        Ok(())
    }

    /// Logs the outcome and answers the app.
    fn end(
        &mut self,
        client: &OwnedFd,
        request: &Request,
        outcome: Result<String>,
    ) -> Option<String> {
        let app = &self.launch.policy.app;
        let target = request.url.as_ref().map(|url| &url.target);
        let verdict = outcome
            .clone()
            .map_err(|error| format!("{}: {}", error.message, shown_briefly(&request.text)));
        let host = target.map_or("?".into(), |target| target.host.to_string());
        let port = target.map(|target| target.port);
        let record = Record { port, ..Record::of_request(app, Via::Url, &host, verdict) };
        self.log.write(record, || log::open(&log::file_of(&self.launch.machine.dirs, app)));

        let refusal = outcome.err();
        let answer = refusal.as_ref().map_or(String::new(), ToString::to_string) + "\n";
        let _ = rustix::net::send(client, answer.as_bytes(), SendFlags::NOSIGNAL);
        let refusal = refusal.filter(|_| self.told.allows())?;
        let text =
            if request.url.is_some() { shown(&request.text) } else { shown_briefly(&request.text) };
        let message = format!("a link from {app} was not opened: {}\n  {text}", refusal.message);
        Some(Error { message, ..refusal }.to_string())
    }
}

impl Request {
    /// The browser gets the address as it was understood here, and never the app's own spelling.
    fn of(packet: &[u8]) -> Self {
        let text = String::from_utf8_lossy(packet);
        let url = text.parse::<WebUrl>().ok().filter(|_| packet.len() <= MAX_URL_BYTES);
        let spell = |c: char| match c.is_ascii_alphanumeric() || "/?:@!&=+,;%".contains(c) {
            true => c.to_string(),
            false => percent_encoded(c.to_string()),
        };
        let fragment = text
            .trim()
            .split_once('#')
            .map(|(_, part)| part.chars().map(spell).collect::<String>());
        let text = match (&url, fragment) {
            (Some(url), Some(fragment)) => format!("{url}#{fragment}"),
            (Some(url), None) => url.to_string(),
            (None, _) => text.into(),
        };
        Self { text, url }
    }
}

/// Inside a box: returns once the URL is open.
pub fn ask_to_open(request: &[u8]) -> Result<()> {
    let supervisor = channel::connect(URL_SOCKET.as_ref()).map_err(|_| {
        Error::new("no link can be opened from here")
            .hint("this works in a box that has `open_urls`")
    })?;
    let mut answer = [0; 2048];
    let (length, _) = rustix::net::send(
        &supervisor,
        &request[..request.len().min(MAX_URL_BYTES + 1)],
        SendFlags::NOSIGNAL,
    )
    .and_then(|_| rustix::net::recv(&supervisor, &mut answer, RecvFlags::empty()))
    .context("cannot ask for the link to be opened")?;
    match &answer[..length] {
        b"\n" => Ok(()),
        why => Err(Error::new(format!(
            "the link was not opened: {}",
            String::from_utf8_lossy(why).trim()
        ))),
    }
}
