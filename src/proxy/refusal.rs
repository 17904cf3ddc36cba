//! Why a connection was not made, in words for the app and for the log.

use crate::names::{AddressClass, AppName, EnvName, Host, RequestLine, Target};
use crate::policy::{ClosedHost, ListedRule, Origin};
use crate::text::shown_word;

#[derive(Debug, Clone)]
pub enum Refusal {
    Unlisted,
    /// No rule allows it, and the user was asked in vain, for this reason.
    Unanswered(String),
    /// Nothing listens on this port of the box's loopback. The text is the cure.
    ClosedPort(String),
    /// The host is allowed only for other methods or paths.
    UnlistedRequest(Box<RequestLine>),
    /// The same at a host of `@packages`.
    NoDownload(Box<RequestLine>),
    /// A download has a credential of the app's own in this place.
    ForeignLogin(String),
    /// A rule by method or path has come since the box's CA was made.
    CannotIntercept,
    Closed(Box<ClosedHost>),
    Denied(ListedRule),
    UnreadableOverride,
    /// The host is allowed, but not the kind of address that it has.
    Address(AddressClass),
    /// A TLS ClientHello or a request in a tunnel is for this other host.
    OtherHost(String),
    /// The host is for one secret's use alone, and the request has another key in this place.
    OtherCredential {
        place: String,
        secret: EnvName,
    },
    /// A request could bring a real credential to a box whose login is hidden, for this reason.
    HiddenLogin(&'static str),
    Malformed(&'static str),
    TooManyConnections(usize),
    /// Not our refusal: the host could not be reached.
    Unreachable(String),
}

impl Refusal {
    pub fn status(&self) -> (u16, &'static str) {
        match self {
            Self::Malformed(_) => (400, "Bad Request"),
            Self::Unreachable(_) => (502, "Bad Gateway"),
            Self::TooManyConnections(_) => (503, "Service Unavailable"),
            _ => (403, "Forbidden"),
        }
    }

    pub fn cause(&self) -> String {
        match self {
            Self::Unlisted => "no rule allows it".into(),
            Self::Unanswered(why) => format!("no rule allows it, and {why}"),
            Self::ClosedPort(cure) => {
                format!("the box has a localhost of its own; for this machine's: {cure}")
            }
            Self::UnlistedRequest(request) => format!("no rule allows {request}"),
            Self::NoDownload(request) => {
                format!("@packages allows only downloads, and not {request}")
            }
            Self::ForeignLogin(place) => {
                format!("`{place}` holds a credential, and @packages takes none from a box")
            }
            Self::CannotIntercept => "its rule by method or path is newer than the box".into(),
            Self::Closed(closed) => closed.cause.clone(),
            Self::Denied(listed) => {
                format!("the rule `{listed}` in {} denies it", listed.origin.without_path())
            }
            Self::UnreadableOverride => "an override has a mistake in it".into(),
            Self::Address(class) => format!("it has a {class} address"),
            Self::OtherHost(other) => format!("the connection then asked for {other}"),
            Self::OtherCredential { place, secret } => {
                format!("`{place}` holds a credential other than {secret}, which is exclusive")
            }
            Self::HiddenLogin(why) => format!("the login is hidden, and {why}"),
            Self::Malformed(why) => (*why).into(),
            Self::TooManyConnections(limit) => {
                format!("the app is at its limit of {limit} open connections")
            }
            Self::Unreachable(why) => why.clone(),
        }
    }

    /// One line of ASCII. Agents pass it on to their users, so it says what to type.
    pub fn explain(&self, app: &AppName, target: &Target) -> String {
        let allow = format!("appbox allow {app} {}", shown_word(target.as_rule()));
        let cure = match self {
            Self::Unlisted | Self::Unanswered(_) => {
                format!(" To allow it, run outside the box: {allow}")
            }
            Self::UnlistedRequest(request) | Self::NoDownload(request) => {
                let cure = |rule| {
                    format!(
                        " To allow it, run outside the box: appbox allow {app} {}",
                        shown_word(rule)
                    )
                };
                let login = match self {
                    Self::NoDownload(_) => {
                        " The user's login goes only with downloads, so publish from outside the box."
                    }
                    _ => "",
                };
                login.to_owned() + &request.as_rule(&target.as_rule()).map(cure).unwrap_or_default()
            }
            Self::ForeignLogin(_) => format!(
                " Log in outside the box, or allow all of the host, publishing too: {allow}"
            ),
            Self::HiddenLogin(_) => {
                " Make a key outside the box, and give it to the app with `appbox secret set`."
                    .into()
            }
            Self::CannotIntercept => format!(" Start {app} again."),
            Self::Closed(closed) => format!(
                " To change that, outside the box: {}; or, for this host alone: {allow}",
                closed.cure
            ),
            Self::Denied(ListedRule { origin: Origin::Project(_), .. }) => {
                format!(" To allow it, remove that rule and run outside the box: {allow}")
            }
            Self::Denied(ListedRule { origin: Origin::Once, .. }) => String::new(),
            Self::Denied(listed) => {
                let lift = shown_word(format!("!{}", listed.rule));
                format!(" To allow it, run outside the box: appbox deny {app} {lift} && {allow}")
            }
            Self::UnreadableOverride => {
                format!(" To see where, run outside the box: appbox explain {app}")
            }
            Self::Address(AddressClass::Loopback) => format!(
                " To reach the host's own port, run outside the box: appbox override {app} --host-port {}",
                target.port
            ),
            Self::Address(AddressClass::Unusable) => String::new(),
            Self::Address(class) => {
                format!(" To allow that, {}.", cure_for_address(target, *class))
            }
            Self::TooManyConnections(_) => {
                " Close some, or raise connections_per_app in appbox's config.toml.".into()
            }
            _ => String::new(),
        };
        let verb = if matches!(self, Self::Unreachable(_)) { "could not reach" } else { "refused" };
        format!("appbox {verb} {target}: {}.{cure}", self.cause())
    }

    /// The same as a whole response, for where hyper is not in the way.
    pub fn http_response(&self, app: &AppName, target: &Target) -> String {
        let ((code, reason), body) = (self.status(), self.explain(app, target) + "\n");
        let length = body.len();
        format!(
            "HTTP/1.1 {code} {reason}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
        )
    }
}

/// For an allowed host whose address may not be dialled.
pub fn cure_for_address(target: &Target, class: AddressClass) -> &'static str {
    if class == AddressClass::FakeIp && matches!(target.host, Host::Name(_)) {
        "if your VPN gives every name an address in 198.18.0.0/15, set fake_ip_dns = true under [proxy] in appbox's config.toml"
    } else {
        "list it under private_hosts in appbox's config.toml"
    }
}
