//! How a connection from a box is judged: every step, in order.
//!
//! A box has no network but its listeners, unless the user has put it on the host's, which nothing
//! judges. Whether a connection comes by `CONNECT`, plain HTTP, SOCKS5 or the transparent listener,
//! it gets here with a target: a host and a port. It goes through [`Client::open`] or
//! [`Client::admit_request`], and then [`Admitted::dial`]. Only that and
//! [`Client::open_host_port`] connect to the outside, and each attempt has a [`LogEntry`], which
//! writes its line in the app's log.

mod log_entry;
mod ask;
mod dial;
pub mod packages;

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use hyper::http::request::Parts;
use tokio::net::TcpStream;

use self::dial::System;
pub use self::dial::{Mode, WANTS_LOGIN};
pub use self::log_entry::LogEntry;
use super::log::Via;
use super::refusal::Refusal;
use super::state::{LOOPBACKS, Session};
use crate::names::{Host, RequestLine, Target};
use crate::policy::{ListedRule, Verdict};

/// Servers and their frameworks take the method or the path from these, if a request has them.
const OVERRIDING_HEADERS: [&str; 6] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
];

/// One connection from a box. The listener that it came to tells which box, so it cannot lie.
#[derive(Clone)]
pub struct Client {
    pub session: Rc<Session>,
    /// The app had all the connections that it may have when this one came.
    pub over_limit: bool,
    /// While it may have to wait for the user, its socket, which shows whether it has given up.
    pub socket: Rc<RefCell<Option<OwnedFd>>>,
}

/// A target that the rules allow. Only a [`Client`] makes one.
pub struct Admitted {
    pub entry: Rc<LogEntry>,
    rule: ListedRule,
}

/// An allowed connection, which `relay` carries from here on.
pub enum Opened {
    /// The bytes pass unchanged. But one address may serve many sites, so the connection is cut if
    /// the TLS server name (SNI), or the `Host` of a plain request, is not the target's. TLS that names
    /// no server, and any other protocol, has no name to check, and passes.
    Tunnel { entry: Rc<LogEntry>, server: TcpStream },
    /// The daemon answers the TLS handshake itself. Each request must name the target, is admitted
    /// anew, and has its placeholders replaced by the real keys.
    Intercepted(Admitted),
}

impl Client {
    /// Judges the target of `entry` by its name and port. Nothing is looked up or dialled before it
    /// passes, so a refused name does not even reach a name server.
    async fn admit(
        &self,
        entry: &LogEntry,
        request: Option<&RequestLine>,
    ) -> Result<ListedRule, Refusal> {
        // 1. The app's limit on open connections, so that one app cannot starve the others.
        self.check_limit(entry)?;

        // 2. While one of the user's overrides cannot be read, all is refused: it may deny anything.
        if !self.session.rules.are_readable().await {
            return Err(entry.refuse(Refusal::UnreadableOverride));
        }

        // 3. The host lists as they are now. A `deny` rule beats any `allow` rule, and a target
        // that no rule names is refused. With `ask`, it first waits for the user to add a rule.
        let mut verdict = self.session.rules.current().verdict(&entry.target);
        if let (Verdict::Unlisted, Some(request)) = (&verdict, request) {
            verdict = self.session.rules.current().verdict_on_request(&entry.target, request);
        }
        if verdict.rule().is_none() && ask::is_asked_about(&self.session, &entry.target) {
            verdict = Box::pin(ask::await_answer(entry, &self.socket)).await?;
        }
        entry.allowed_by(verdict).inspect(|_| self.session.note_reached(&entry.target))
    }

    /// Admits `target` for a whole connection.
    pub async fn open(&self, target: &Target, via: Via) -> Result<Opened, Refusal> {
        let entry = LogEntry::new(&self.session, target.clone(), via);
        let admitted = Admitted { rule: self.admit(&entry, None).await?, entry: entry.into() };
        self.socket.take();

        // 4. A host is intercepted if a secret or a login is bound to it, or if its rules
        // name methods or paths. Any other gets a tunnel.
        let has_login = self.session.registry_logins.iter().any(|login| login.target == *target);
        if self.session.injector(target).has_secrets()
            || has_login
            || self.session.hidden_logins.concern(target)
            || self.judges_requests_to(target)
        {
            if target.port == 443 && !self.session.tls.can_vouch_for(target) {
                return Err(admitted.entry.refuse(Refusal::CannotIntercept));
            }
            return Ok(Opened::Intercepted(admitted));
        }
        let server = admitted.dial(Mode::Tunnel).await?;
        Ok(Opened::Tunnel { entry: admitted.entry, server })
    }

    /// Admits one request, to the proxy or on an intercepted connection. Returns it as it was judged, too.
    pub async fn admit_request(
        &self,
        target: &Target,
        via: Via,
        head: &Parts,
    ) -> Result<(Admitted, RequestLine), Refusal> {
        let mut entry = LogEntry::new(&self.session, target.clone(), via);
        if head.version == hyper::Version::HTTP_2 {
            entry.stream = Some(self.session.count_connection());
        }
        let is_upgrade = head.headers.get(hyper::header::UPGRADE).is_some_and(|to| to != "h2c");
        let request = RequestLine::new(head.method.as_str(), head.uri.path(), is_upgrade);
        let mut rule = self.admit(&entry, Some(&request)).await?;
        entry.is_judged_by_request = self.judges_requests_to(target);
        // What follows an upgrade is judged as a tunnel is, where the whole host is allowed.
        if entry.is_judged_by_request || !head.headers.contains_key(hyper::header::UPGRADE) {
            entry.request = Some(request.clone());
        }

        // 5. Where rules name methods or paths, they judge the request as the server will read it.
        // One that servers differ on fits every `deny` rule's path, and no `allow` rule's.
        if entry.is_judged_by_request {
            if overrides_its_method_or_path(head) {
                return Err(entry.refuse(Refusal::Malformed(
                    "the request names another method or path besides its own",
                )));
            }
            let verdict = self.session.rules.current().verdict_on_request(target, &request);
            if let Some(why) = request.ambiguity().filter(|_| !verdict.is_allowed()) {
                return Err(entry.refuse(Refusal::Malformed(why)));
            }
            rule = entry.allowed_by(verdict)?;
        }

        // 6. A request that only `@packages` allows may have no credential but a placeholder.
        if rule.is_of_packages() {
            packages::check_credentials(head).map_err(|refusal| entry.refuse(refusal))?;
        }

        // 7. At a hidden login's hosts, no call may mint another credential. A request for its token
        // endpoint is not sent on: `relay` hands it to a login writer.
        let logins = &self.session.hidden_logins;
        if logins.concern(target)
            && (logins.refuse(target, &request) || overrides_its_method_or_path(head))
        {
            return Err(entry.refuse(Refusal::HiddenLogin("this call may mint a lasting key")));
        }
        Ok((Admitted { entry: entry.into(), rule }, request))
    }

    fn judges_requests_to(&self, target: &Target) -> bool {
        !self.session.rules.current().verdict_on_tunnel(target).is_allowed()
    }

    fn check_limit(&self, entry: &LogEntry) -> Result<(), Refusal> {
        let quota = &self.session.quota;
        let limit = quota.connection_limit.get();
        if self.over_limit || (entry.stream.is_some() && quota.connections.get() > limit) {
            return Err(entry.refuse(Refusal::TooManyConnections(limit)));
        }
        Ok(())
    }
}

pub fn overrides_its_method_or_path(head: &Parts) -> bool {
    let is_overriding = |name: &str| OVERRIDING_HEADERS.contains(&&*name.replace('_', "-"));
    let query = head.uri.query().unwrap_or_default().replace(';', "&");
    let mut parameters = url::form_urlencoded::parse(query.as_bytes());
    head.headers.keys().any(|name| is_overriding(name.as_str()))
        || parameters.any(|(name, _)| name.eq_ignore_ascii_case("_method"))
}

impl Admitted {
    pub fn is_for_packages_alone(&self) -> bool {
        self.rule.is_of_packages()
    }

    pub async fn dial(&self, mode: Mode) -> Result<TcpStream, Refusal> {
        let LogEntry { session, target, .. } = &*self.entry;
        let network = System(&session.quota);

        // 8. Look the name up once, and connect only to addresses that pass, so that no second
        // answer can change them. A public address passes. One of this machine or of a private or
        // link-local network passes only if the user has listed the host in `private_hosts`, or has
        // typed that address into a rule: see `Routes::sort_addresses`. The user's config may send
        // the target to a fixed address instead, which is not checked. That config or the shell
        // may name an upstream proxy, which does its own look-up: see `Routes::checks_addresses`.
        let dialled = dial::reach(&network, &session.routes, target, &self.rule, mode);

        // 9. The permission lasts only while the rules give it. A later `appbox deny` ends this
        // attempt, and `relay` waits for the same event to cut an open connection.
        tokio::select! {
            biased;
            verdict = session.rules.revocation(|rules| rules.verdict(target)) => Err(self.entry.refuse_by(verdict)),
            dialled = dialled => dialled.map_err(|refusal| self.entry.refuse(refusal)),
        }
    }
}

/// Ports that are granted by number: `host_ports`, `publish`, and the callback port of a login. They
/// only join the box's loopback to the host's, so no host list judges them. Each has a listener of
/// its own, which fixes the port. A gateway's port is the exception: it takes the steps above, as
/// `localhost` and that port.
impl Client {
    /// For a connection in either direction. `setting` names the grant in the log.
    pub fn admit_port(&self, port: u16, via: Via, setting: &str) -> Result<LogEntry, Refusal> {
        let entry = LogEntry::new(&self.session, Target::on_localhost(port), via);
        entry.note_rule(setting);
        self.check_limit(&entry)?;
        Ok(entry)
    }

    pub async fn open_host_port(&self, port: u16) -> Result<(LogEntry, TcpStream), Refusal> {
        let entry = self.admit_port(port, Via::HostPort, "host_ports")?;
        match dial::connect_to_any(&System(&self.session.quota), &LOOPBACKS, port).await {
            Ok(server) => Ok((entry, server)),
            Err(refusal) => Err(entry.refuse(refusal)),
        }
    }
}

/// Whether the box's name server may answer for `name`: yes, if the rules allow it on any port, or
/// the user would be asked about it. The answer is a fake address, and a connection to that is
/// judged like any other.
///
/// Only a refusal is logged, and only once for a query that `is_repeat`.
pub async fn may_resolve(session: &Rc<Session>, name: &Host, is_repeat: bool) -> bool {
    // Rules that cannot be read allow nothing, so this only has them read again.
    session.rules.are_readable().await;
    let verdict = session.rules.current().verdict_on_any_port(name);
    let on_the_web = Target { host: name.clone(), port: 443 };
    if verdict.is_allowed()
        || (verdict.rule().is_none() && ask::is_asked_about(session, &on_the_web))
    {
        return true;
    }
    if !is_repeat {
        LogEntry::of_query(session, name).refuse_by(verdict);
    }
    false
}

/// Whether a query for the records at `name` may go to the host's name server: yes, if the rules
/// allow its `owner` on any port. Either way it is logged.
pub async fn admit_query(session: &Rc<Session>, name: &Host, owner: &Host) -> Option<LogEntry> {
    session.rules.are_readable().await;
    let verdict = session.rules.current().verdict_on_any_port(owner);
    let Verdict::Allowed(rule) = verdict else {
        LogEntry::of_query(session, owner).refuse_by(verdict);
        return None;
    };
    let entry = LogEntry::of_query(session, name);
    entry.note_rule(rule);
    Some(entry)
}
