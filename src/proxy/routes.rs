//! How an allowed host is reached, as the user's config and shell say. None of it allows anything.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs, UdpSocket};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::manifest::Config;
use crate::names::{AddressClass, Host, HostRule, Target, Upstream, UpstreamUrl};
use crate::policy::ListedRule;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Routes {
    pub resolve: Vec<(Target, Target)>,
    pub private_hosts: Vec<HostRule>,
    pub fake_ip_dns: bool,
    pub upstream: Option<Upstream>,
    pub no_proxy: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Route<'a> {
    /// To where the user says, unchecked.
    Redirected(&'a Target),
    Through(&'a Upstream),
    Direct,
}

impl Routes {
    pub fn from_settings(
        config: &Config,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let either_case = |name: &str| {
            let set =
                |name: String| Some((variable(&name).filter(|value| !value.is_empty())?, name));
            set(name.to_lowercase()).or_else(|| set(name.into()))
        };
        let named = ["HTTPS_PROXY", "ALL_PROXY", "HTTP_PROXY"].into_iter().find_map(either_case);
        let upstream = match (&config.proxy.upstream, named) {
            (Some(url), _) => url.0.clone(),
            (None, Some((url, name))) => {
                url.parse::<UpstreamUrl>()
                    .map_err(|error| {
                        let form = error.hint.clone().unwrap_or_default();
                        error.within(format!("${name}")).hint(format!(
                            "{form}, or go without: `upstream = \"\"` under [proxy] in config.toml"
                        ))
                    })?
                    .0
            }
            (None, None) => None,
        };
        let from_shell = || {
            let (list, _) = either_case("NO_PROXY").unwrap_or_default();
            list.split([',', ' ']).filter(|entry| !entry.is_empty()).map(str::to_owned).collect()
        };
        Ok(Self {
            resolve: config.proxy.resolve.clone().into_iter().collect(),
            private_hosts: config.proxy.private_hosts.clone(),
            fake_ip_dns: config.proxy.fake_ip_dns,
            no_proxy: config.proxy.no_proxy.clone().unwrap_or_else(from_shell),
            upstream,
        })
    }

    pub fn route(&self, target: &Target) -> Route<'_> {
        match (self.resolve.iter().find(|(from, _)| from == target), &self.upstream) {
            (Some((_, to)), _) => Route::Redirected(to),
            (_, Some(upstream)) if !self.no_proxy.iter().any(|entry| bypasses(entry, target)) => {
                Route::Through(upstream)
            }
            _ => Route::Direct,
        }
    }

    /// Whether the user's config knows `host` as one of their own network.
    pub fn names(&self, host: &Host) -> bool {
        self.private_hosts.iter().any(|rule| rule.names(host))
            || self.resolve.iter().any(|(from, _)| from.host == *host)
    }

    /// Whether the daemon looks at the addresses of `target`. An upstream proxy resolves names
    /// itself, but `*` should still not open a company's intranet.
    pub fn checks_addresses(&self, target: &Target, rule: &ListedRule) -> bool {
        match self.route(target) {
            Route::Direct => true,
            Route::Redirected(_) => false,
            Route::Through(_) => {
                rule.rule.is_catch_all() || matches!(target.host, Host::Address(_))
            }
        }
    }

    /// The one address check. Returns those that may be dialled, and the class of one that may not.
    pub fn sort_addresses(
        &self,
        target: &Target,
        rule: &ListedRule,
        addresses: Vec<IpAddr>,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> (Vec<IpAddr>, Option<AddressClass>) {
        let (mut allowed, mut refused) = (Vec::new(), None);
        for address in addresses {
            let class = match AddressClass::of(address) {
                AddressClass::Public | AddressClass::Private | AddressClass::FakeIp
                    if is_own(address) =>
                {
                    AddressClass::Loopback
                }
                class => class,
            };
            if self.may_dial(target, rule, class) {
                allowed.push(address);
            } else {
                refused.get_or_insert(class);
            }
        }
        (allowed, refused)
    }

    /// The same outside the daemon, with a look-up that blocks. A name that is not found has none.
    pub fn look_up_and_sort(
        &self,
        target: &Target,
        rule: &ListedRule,
    ) -> (Vec<IpAddr>, Option<AddressClass>) {
        let addresses = match &target.host {
            Host::Address(address) => vec![*address],
            host if host.is_loopback() => vec![Ipv4Addr::LOCALHOST.into()],
            Host::Name(name) => addresses_of(name).unwrap_or_default(),
        };
        self.sort_addresses(target, rule, addresses, is_own_address)
    }

    /// Whether `target` may be dialled at an address of this class. In `private_hosts`, a wildcard
    /// is enough for a private network, but loopback and link-local addresses need an exact entry.
    fn may_dial(&self, target: &Target, rule: &ListedRule, class: AddressClass) -> bool {
        let mut listed = self
            .private_hosts
            .iter()
            .filter(|rule| rule.names(&target.host) && rule.denies(target));
        match class {
            AddressClass::Public => true,
            AddressClass::Unusable => false,
            // An address that the user typed into a rule is their own choice. A manifest's is not.
            _ if matches!(target.host, Host::Address(_)) && rule.origin.is_the_users() => true,
            // A fake address by itself would lead to whichever name the VPN has given it to.
            AddressClass::FakeIp if self.fake_ip_dns && matches!(target.host, Host::Name(_)) => {
                true
            }
            AddressClass::Private | AddressClass::FakeIp => listed.next().is_some(),
            AddressClass::Loopback | AddressClass::LinkLocal => {
                listed.any(|rule| rule.exact_host().is_some())
            }
        }
    }
}

pub fn addresses_of(name: &str) -> std::io::Result<Vec<IpAddr>> {
    Ok((name, 0).to_socket_addrs()?.map(|address| address.ip().to_canonical()).collect())
}

/// Whether it is this machine's. Connecting a datagram socket picks a route and sends nothing.
pub fn is_own_address(address: IpAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0u8; 16].into() };
    let source = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((address, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}

/// One entry of `NO_PROXY`: `*`, a domain with all below it, an address or a CIDR range.
fn bypasses(entry: &str, target: &Target) -> bool {
    if let (Some((network, bits)), Host::Address(address)) = (entry.split_once('/'), &target.host) {
        return network
            .parse()
            .ok()
            .zip(bits.parse().ok())
            .is_some_and(|(network, bits)| in_range(*address, network, bits));
    }
    let bare = entry.trim_start_matches("*.").trim_start_matches('.');
    let rule = format!("*.{bare}").parse::<HostRule>().or_else(|_| bare.parse());
    rule.is_ok_and(|rule| rule.denies(target))
}

fn in_range(address: IpAddr, network: IpAddr, bits: u32) -> bool {
    match (address, network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_entries_mean_what_they_do_to_curl() {
        for (entry, target, expected) in [
            ("*", "a.example:443", true),
            ("*", "10.0.0.1:443", true),
            (".corp.example", "git.corp.example:22", true),
            ("corp.example", "corp.example:443", true),
            ("corp.example", "notcorp.example:443", false),
            ("corp.example:80", "corp.example:443", false),
            ("10.0.0.0/8", "10.9.8.7:443", true),
            ("10.0.0.0/8", "11.0.0.1:443", false),
            ("::1", "[::1]:80", true),
            ("<local>", "a.example:80", false),
        ] {
            assert_eq!(bypasses(entry, &target.parse().unwrap()), expected, "{entry} {target}");
        }
    }
}
