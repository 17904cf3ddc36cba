//! The few netlink requests that set up a box's network. A socket acts on the namespace that it
//! was made in, whoever holds it.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

const LOOPBACK_INDEX: u32 = 1;
const REQUEST: u16 = libc::NLM_F_REQUEST as u16;
const CREATE: u16 = REQUEST | (libc::NLM_F_CREATE | libc::NLM_F_EXCL) as u16;

pub fn raise_loopback(routes: BorrowedFd<'_>) -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    // ifinfomsg: family and type, index, flags, and the mask of flags to change.
    let link = [[0; 4], LOOPBACK_INDEX.to_ne_bytes(), up, up].concat();
    request(routes, &message(libc::RTM_NEWLINK, REQUEST, &link))
}

/// On loopback, an address makes its whole prefix local.
pub fn add_local_address(
    routes: BorrowedFd<'_>,
    address: Ipv4Addr,
    prefix_bits: u8,
) -> io::Result<()> {
    // ifaddrmsg: family, prefix length, flags and scope, then the index.
    let header = [[libc::AF_INET as u8, prefix_bits, 0, 0], LOOPBACK_INDEX.to_ne_bytes()].concat();
    let body = [header, attribute(libc::IFA_LOCAL, &address.octets())].concat();
    request(routes, &message(libc::RTM_NEWADDR, CREATE, &body))
}

/// Makes every address local, as `ip route add local default dev lo src SOURCE table main` does.
pub fn route_everything_locally(routes: BorrowedFd<'_>, source: Ipv4Addr) -> io::Result<()> {
    // rtmsg: family, two prefix lengths and the type of service; table, protocol, scope and type; flags.
    let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let body = [
        [[libc::AF_INET as u8, 0, 0, 0], kind, [0; 4]].concat(),
        attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()),
        attribute(libc::RTA_PREFSRC, &source.octets()),
    ];
    request(routes, &message(libc::RTM_NEWROUTE, CREATE, &body.concat()))
}

/// The nftables rule `ip daddr != 127.0.0.0/8 ip daddr != OWN meta l4proto tcp redirect to :PORT`,
/// in an output chain. The numbers are those of `linux/netfilter/nf_tables.h`.
pub fn redirect_tcp(filter: BorrowedFd<'_>, own: Ipv4Addr, port: u16) -> io::Result<()> {
    const REGISTER: u32 = 1;
    const DESTINATION_OFFSET: u32 = 16;
    let number = |kind, value: u32| attribute(kind, &value.to_be_bytes());
    let nested =
        |kind: u16, parts: &[Vec<u8>]| attribute(kind | libc::NLA_F_NESTED as u16, &parts.concat());
    let data = |kind, bytes: &[u8]| nested(kind, &[attribute(1, bytes)]);
    let expression =
        |name: &[u8], parts: &[Vec<u8>]| nested(1, &[attribute(1, name), nested(2, parts)]);
    let compare = |test: i32, bytes: &[u8]| {
        expression(b"cmp\0", &[number(1, REGISTER), number(2, test as u32), data(3, bytes)])
    };
    let network_header = libc::NFT_PAYLOAD_NETWORK_HEADER as u32;

    let name = b"appbox\0";
    let hook = nested(
        4,
        &[number(1, libc::NF_INET_LOCAL_OUT as u32), number(2, libc::NF_IP_PRI_NAT_DST as u32)],
    );
    let expressions = [
        expression(
            b"payload\0",
            &[
                number(1, REGISTER),
                number(2, network_header),
                number(3, DESTINATION_OFFSET),
                number(4, 4),
            ],
        ),
        compare(libc::NFT_CMP_NEQ, &[127]),
        compare(libc::NFT_CMP_NEQ, &own.octets()),
        expression(b"meta\0", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO as u32)]),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
        expression(b"immediate\0", &[number(1, REGISTER), data(2, &port.to_be_bytes())]),
        expression(b"redir\0", &[number(1, REGISTER)]),
    ];

    let subsystem = libc::NFNL_SUBSYS_NFTABLES as u16;
    let edge =
        |kind: i32| message(kind as u16, REQUEST, &[[0, 0], subsystem.to_be_bytes()].concat());
    let create = |kind: i32, parts: &[Vec<u8>]| {
        message(
            subsystem << 8 | kind as u16,
            CREATE,
            &[vec![libc::NFPROTO_IPV4 as u8, 0, 0, 0], parts.concat()].concat(),
        )
    };
    let batch = [
        edge(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, &[attribute(1, name)]),
        create(
            libc::NFT_MSG_NEWCHAIN,
            &[attribute(1, name), attribute(3, name), hook, attribute(7, b"nat\0")],
        ),
        create(
            libc::NFT_MSG_NEWRULE,
            &[attribute(1, name), attribute(2, name), nested(4, &expressions)],
        ),
        edge(libc::NFNL_MSG_BATCH_END),
    ];
    request(filter, &batch.concat())
}

/// The kernel acts within `send`, and queues a reply only on failure. What exists already is fine.
fn request(socket: BorrowedFd<'_>, messages: &[u8]) -> io::Result<()> {
    rustix::net::send(socket, messages, SendFlags::empty())?;
    let mut outcome = Ok(());
    let mut reply = [0; 20];
    while let Ok((20, _)) = rustix::net::recv(socket, &mut reply, RecvFlags::DONTWAIT) {
        let [.., a, b, c, d] = reply;
        let code = -i32::from_ne_bytes([a, b, c, d]);
        if code > 0 && code != Errno::EXIST.raw_os_error() && outcome.is_ok() {
            outcome = Err(io::Error::from_raw_os_error(code));
        }
    }
    outcome
}

fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let length = 16 + body.len() as u32;
    // The header ends with a sequence number and a port id, which may both be 0.
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
