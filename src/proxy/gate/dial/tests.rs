use std::cell::RefCell;

use tokio::io::DuplexStream;

use super::*;
use crate::policy::Origin;

/// Answers every name with `answers`, refuses every connection, and notes both.
#[derive(Default)]
struct Recorder {
    answers: Vec<IpAddr>,
    own: Option<IpAddr>,
    looked_up: RefCell<Vec<String>>,
    dialled: RefCell<Vec<String>>,
}

impl Network for Recorder {
    type Stream = DuplexStream;

    async fn look_up(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.looked_up.borrow_mut().push(name.into());
        Ok(self.answers.clone())
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<DuplexStream> {
        self.dialled.borrow_mut().push(address.ip().to_string());
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    fn is_own(&self, address: IpAddr) -> bool {
        self.own == Some(address)
    }
}

fn answering(addresses: &[&str]) -> Recorder {
    Recorder {
        answers: addresses.iter().map(|address| address.parse().unwrap()).collect(),
        ..Recorder::default()
    }
}

fn vouching(rule: &str) -> Routes {
    Routes { private_hosts: vec![rule.parse().unwrap()], ..Routes::default() }
}

/// The addresses that are dialled for `host`, allowed by a rule from `origin`.
async fn dialled(network: &Recorder, routes: &Routes, host: &str, origin: Origin) -> Vec<String> {
    let rule = ListedRule { rule: host.parse().unwrap(), group: None, origin };
    let target = Target::with_default_port(host, 443).unwrap();
    assert!(reach(network, routes, &target, &rule, Mode::Tunnel).await.is_err());
    network.dialled.take()
}

fn manifest() -> Origin {
    Origin::Manifest("app.toml".into())
}

const NOT_PUBLIC: &[&str] = &[
    "127.0.0.1",
    "127.9.9.9",
    "0.0.0.0",
    "10.0.0.1",
    "172.16.0.1",
    "172.31.255.255",
    "192.168.1.1",
    "100.64.0.1",
    "169.254.169.254",
    "168.63.129.16",
    "198.18.0.2",
    "192.0.0.8",
    "224.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "fe80::1",
    "fc00::1",
    "fd00:ec2::254",
    "fec0::1",
    "ff02::1",
    "::ffff:127.0.0.1",
    "::ffff:10.0.0.1",
    "::10.0.0.1",
    "::ffff:0:7f00:1",
    "64:ff9b::7f00:1",
    "64:ff9b::a9fe:a9fe",
    "64:ff9b:1::1",
    "2002:7f00:1::",
    "2002:c0a8:101::",
    "2001::1",
];

#[tokio::test]
async fn no_address_of_a_local_kind_is_dialled() {
    for address in NOT_PUBLIC {
        let dialled =
            dialled(&answering(&[address]), &Routes::default(), "a.example", manifest()).await;
        assert_eq!(dialled, [""; 0], "{address}");
    }
    for address in
        ["93.184.216.34", "172.32.0.1", "100.128.0.1", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]
    {
        assert_eq!(
            dialled(&answering(&[address]), &Routes::default(), "a.example", manifest()).await,
            [address]
        );
    }
}

#[tokio::test]
async fn a_name_is_resolved_once_and_only_its_public_addresses_are_dialled() {
    let network =
        answering(&["127.0.0.1", "93.184.216.34", "10.0.0.1", "93.184.216.35", "2606:2800::1"]);
    let dialled = dialled(&network, &Routes::default(), "a.example", manifest()).await;
    assert_eq!(dialled, ["93.184.216.34", "2606:2800::1", "93.184.216.35"]);
    assert_eq!(network.looked_up.take(), ["a.example"]);
}

#[tokio::test]
async fn this_machines_own_address_counts_as_loopback() {
    let mut network = answering(&["93.184.216.34", "93.184.216.35"]);
    network.own = Some(network.answers[0]);
    assert_eq!(
        dialled(&network, &Routes::default(), "a.example", manifest()).await,
        ["93.184.216.35"]
    );
}

#[tokio::test]
async fn a_wildcard_vouches_for_private_addresses_and_an_exact_name_for_local_ones() {
    let network = answering(&["10.0.0.1", "127.0.0.1", "169.254.169.254", "224.0.0.1"]);
    let host = "git.corp.example";
    assert_eq!(dialled(&network, &vouching("*.other.example"), host, manifest()).await, [""; 0]);
    assert_eq!(
        dialled(&network, &vouching("*.corp.example"), host, manifest()).await,
        ["10.0.0.1"]
    );
    assert_eq!(
        dialled(&network, &vouching(host), host, manifest()).await,
        ["10.0.0.1", "127.0.0.1", "169.254.169.254"]
    );
}

#[tokio::test]
async fn a_vpns_fake_addresses_are_dialled_for_names_alone_and_open_no_other_address() {
    let mut network = answering(&["10.0.0.1", "198.18.0.1", "198.19.0.7", "127.0.0.1"]);
    network.own = Some(network.answers[1]);
    let routes = Routes { fake_ip_dns: true, ..Routes::default() };
    assert_eq!(
        dialled(&network, &vouching("*"), "a.example", manifest()).await,
        ["10.0.0.1", "198.19.0.7"]
    );
    assert_eq!(dialled(&network, &routes, "a.example", manifest()).await, ["198.19.0.7"]);
    assert_eq!(dialled(&network, &routes, "198.19.0.7", manifest()).await, [""; 0]);
}

#[tokio::test]
async fn a_private_literal_needs_the_users_own_word() {
    let (network, address) = (Recorder::default(), "192.168.1.5");
    assert_eq!(dialled(&network, &Routes::default(), address, manifest()).await, [""; 0]);
    assert_eq!(dialled(&network, &vouching("*"), address, manifest()).await, [""; 0]);
    assert_eq!(dialled(&network, &vouching(address), address, manifest()).await, [address]);
    assert_eq!(dialled(&network, &Routes::default(), address, Origin::Flags).await, [address]);
    assert_eq!(network.looked_up.take(), [""; 0]);
}

#[tokio::test]
async fn the_catch_all_does_not_open_an_intranet_through_an_upstream() {
    let upstream =
        Upstream { address: "10.0.0.9:3128".parse().unwrap(), is_socks: false, login: None };
    let routes = Routes { upstream: Some(upstream), ..Routes::default() };
    let rule = ListedRule { rule: "*".parse().unwrap(), group: None, origin: manifest() };
    for (answer, expected) in [("10.0.0.1", &[][..]), ("93.184.216.34", &["10.0.0.9"])] {
        let network = answering(&[answer]);
        assert!(
            reach(&network, &routes, &"a.example:443".parse().unwrap(), &rule, Mode::Tunnel)
                .await
                .is_err()
        );
        assert_eq!(network.dialled.take(), expected);
    }
}
