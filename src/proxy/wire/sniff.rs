//! Which host a client's first bytes ask for. One address often serves many sites, so a tunnel to
//! an allowed one must not be a way to the others.

use crate::names::{Host, Target};

/// Several times the size of a ClientHello with post-quantum key shares, or of a head with cookies.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 200;
const CLIENT_HELLO: u8 = 1;

#[derive(Debug, PartialEq)]
pub enum Sniffed {
    /// Names no host so far. It may be all that some protocol has to say for now, so it is passed
    /// on, but it is judged again with what follows.
    Unclear,
    Incomplete,
    Tls {
        hosts: Vec<Host>,
    },
    Request {
        hosts: Vec<Host>,
        length: usize,
        body: Body,
        may_switch: bool,
    },
    Malformed {
        why: &'static str,
        is_http: bool,
    },
    Other,
}

#[derive(Debug, PartialEq)]
pub enum Body {
    Length(u64),
    Chunked,
}

pub fn sniff(bytes: &[u8], port: u16) -> Sniffed {
    let sniffed = match bytes {
        [] => Sniffed::Incomplete,
        // Only the sixth byte tells a hello with a wrong version from another protocol.
        [0x16, ..] if bytes.len() < 6 && bytes.get(1) != Some(&3) => Sniffed::Incomplete,
        [0x14..=0x18] => Sniffed::Unclear,
        // Servers skip over other records, and some over a wrong version, to get to the hello.
        [0x14..=0x18, 3, ..] | [0x16, _, _, _, _, 1, ..] => match tls(bytes) {
            Sniffed::Malformed { .. } if port != 443 && is_mongodb(bytes) => Sniffed::Other,
            sniffed => sniffed,
        },
        _ => http(bytes, port),
    };
    match sniffed {
        // Servers skip any number of blank lines to get to a request.
        Sniffed::Unclear
            if bytes.len() > MAX_HEAD_BYTES
                && !starts_like_request(bytes)
                && !bytes[0].is_ascii_whitespace() =>
        {
            Sniffed::Other
        }
        Sniffed::Incomplete | Sniffed::Unclear if bytes.len() > MAX_HEAD_BYTES => {
            Sniffed::Malformed {
                why: "the greeting is too long",
                is_http: bytes[0].is_ascii_alphabetic(),
            }
        }
        sniffed => sniffed,
    }
}

/// Its messages start with their length, which now and then looks like a TLS record. They go on with
/// an id, a zero, and one of the three operations that a client may begin with.
fn is_mongodb(bytes: &[u8]) -> bool {
    let &[_, _, 0, 0, _, second_of_id, _, _, 0, 0, 0, 0, low, high, 0, 0, ..] = bytes else {
        return false;
    };
    second_of_id != CLIENT_HELLO && [2004, 2012, 2013].contains(&u16::from_le_bytes([low, high]))
}

fn tls(mut records: &[u8]) -> Sniffed {
    const HANDSHAKE: u8 = 0x16;
    let malformed = Sniffed::Malformed { why: "the TLS greeting is malformed", is_http: false };
    let mut message = Vec::new();
    loop {
        if let [kind, a, b, c, ref body @ ..] = message[..] {
            let hello = body.get(..u32::from_be_bytes([0, a, b, c]) as usize);
            match hello {
                _ if kind != CLIENT_HELLO => return malformed,
                Some(hello) => {
                    return server_names(hello).map_or(malformed, |hosts| Sniffed::Tls { hosts });
                }
                None => {}
            }
        }
        match records {
            [HANDSHAKE, _, _, rest @ ..] => records = rest,
            [] | [HANDSHAKE, ..] => return Sniffed::Incomplete,
            _ => return malformed,
        }
        match counted(&mut records, 2) {
            Some([]) => return malformed,
            Some(fragment) => message.extend(fragment),
            None => return Sniffed::Incomplete,
        }
    }
}

/// Every name, should there be several: servers differ in which they believe.
fn server_names(hello: &[u8]) -> Option<Vec<Host>> {
    const VERSION_AND_RANDOM: usize = 34;
    let mut rest = hello.get(VERSION_AND_RANDOM..)?;
    // The session id, the cipher suites and the compression methods.
    for width in [1, 2, 1] {
        counted(&mut rest, width)?;
    }
    let mut extensions =
        if rest.is_empty() { rest } else { counted(&mut rest, 2).filter(|_| rest.is_empty())? };
    let mut hosts = Vec::new();
    while !extensions.is_empty() {
        let is_server_name = extensions.split_off(..2)? == [0, 0];
        let mut data = counted(&mut extensions, 2)?;
        if is_server_name {
            let mut names = counted(&mut data, 2).filter(|_| data.is_empty())?;
            while names.split_off_first().is_some() {
                hosts.push(
                    str::from_utf8(counted(&mut names, 2)?)
                        .ok()
                        .filter(|name| name.is_ascii())?
                        .parse()
                        .ok()?,
                );
            }
        }
    }
    Some(hosts)
}

/// Takes a field that starts with its own length, in `width` bytes.
fn counted<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length =
        rest.split_off(..width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    rest.split_off(..length)
}

fn http(bytes: &[u8], port: u16) -> Sniffed {
    let text = bytes.trim_ascii_start();
    let Some(end) = text.iter().position(|&byte| byte == b'\n') else {
        let may_be_request =
            text.iter().take_while(|byte| !byte.is_ascii_whitespace()).all(u8::is_ascii_graphic);
        return if may_be_request { Sniffed::Unclear } else { Sniffed::Other };
    };
    // Servers are lenient about the version, and some do without. HTTP/2's preface is not a request.
    let words: Vec<&[u8]> =
        text[..end].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    let has_version = matches!(words[..], [method, _, version] if method != b"PRI" && version.to_ascii_uppercase().starts_with(b"HTTP/"));
    let names_site = words.get(1).is_some_and(|target| !target.starts_with(b"/"));
    if !(has_version
        || ((names_site || matches!(port, 80 | 443)) && starts_like_request(&text[..end])))
    {
        return Sniffed::Other;
    }

    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let described = match request.parse(bytes) {
        Ok(httparse::Status::Partial) => return Sniffed::Incomplete,
        Ok(httparse::Status::Complete(length)) => describe_request(&request, length),
        Err(_) => Err("the request is malformed"),
    };
    described.unwrap_or_else(|why| Sniffed::Malformed { why, is_http: true })
}

/// A method, and then a path or a URL.
fn starts_like_request(text: &[u8]) -> bool {
    let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let is_method = words
        .next()
        .is_some_and(|word| word.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'-'));
    is_method
        && words.next().is_some_and(|target| {
            target.starts_with(b"/") || target.windows(3).take(8).any(|part| part == b"://")
        })
}

fn describe_request(
    request: &httparse::Request<'_, '_>,
    length: usize,
) -> Result<Sniffed, &'static str> {
    let values = |name: &str| -> Vec<&str> {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).unwrap_or("?").trim()).collect()
    };
    let in_target = match request.path.unwrap_or_default() {
        path if path.starts_with('/') || path == "*" => None,
        path => path.split_once("://").map_or(path, |(_, rest)| rest).split('/').next(),
    };
    let hosts = values("host")
        .into_iter()
        .chain(in_target)
        .map(|text| Target::with_default_port(text, 80).map(|target| target.host));
    let hosts =
        hosts.collect::<Result<_, _>>().map_err(|_| "the request names a malformed host")?;
    let body = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Some(Body::Length(0)),
        ([number], []) if number.bytes().all(|byte| byte.is_ascii_digit()) => {
            number.parse().ok().map(Body::Length)
        }
        ([], [coding]) if coding.eq_ignore_ascii_case("chunked") && request.version == Some(1) => {
            Some(Body::Chunked)
        }
        _ => None,
    };
    Ok(Sniffed::Request {
        hosts,
        length,
        body: body.ok_or(AMBIGUOUS)?,
        may_switch: request.method == Some("CONNECT") || !values("upgrade").is_empty(),
    })
}

pub const AMBIGUOUS: &str = "the length of the request's body is ambiguous";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with_length(width: usize, body: &[u8]) -> Vec<u8> {
        [&body.len().to_be_bytes()[8 - width..], body].concat()
    }

    fn hello(names: &[String], padding: usize) -> Vec<u8> {
        let name = |name: &String| {
            [
                &[0, 0][..],
                &with_length(
                    2,
                    &with_length(2, &[&[0][..], &with_length(2, name.as_bytes())].concat()),
                ),
            ]
            .concat()
        };
        let mut extensions = [&[0, 21][..], &with_length(2, &vec![0; padding])].concat();
        extensions.extend(names.iter().flat_map(name));
        let body =
            [&[3; 34][..], &[0], &[0, 2, 0x13, 1], &[1, 0], &with_length(2, &extensions)].concat();
        [&[1][..], &with_length(3, &body)].concat()
    }

    fn in_records(message: &[u8], size: usize) -> Vec<u8> {
        message
            .chunks(size)
            .flat_map(|fragment| [&[0x16, 3, 1][..], &with_length(2, fragment)].concat())
            .collect()
    }

    fn sniff(bytes: &[u8]) -> Sniffed {
        super::sniff(bytes, 443)
    }

    #[test]
    fn another_record_before_the_hello_is_no_way_around() {
        let hello = in_records(&hello(&["a.example".into()], 0), 999);
        for before in [&[0x15, 3, 3, 0, 2, 1, 90][..], &[0x14, 3, 3, 0, 1, 1], &[0x16, 3, 1, 0, 0]]
        {
            assert!(matches!(sniff(&[before, &hello].concat()), Sniffed::Malformed { .. }));
        }
        let like_a_length = [&[0x16, 3, 0, 0, 0], &hello[..]].concat();
        assert!(matches!(super::sniff(&like_a_length, 8443), Sniffed::Malformed { .. }));
    }

    #[test]
    fn nor_are_blank_lines_before_a_request_or_one_without_a_version() {
        for first in [&b"\r\n".repeat(MAX_HEAD_BYTES)[..], b"GET http://other.example/\r\n"] {
            assert!(matches!(super::sniff(first, 8080), Sniffed::Malformed { .. }));
        }
        assert_eq!(super::sniff(&b"{".repeat(2 * MAX_HEAD_BYTES), 8080), Sniffed::Other);
    }

    #[test]
    fn other_protocols_are_let_through_at_once() {
        for first in [
            &b"SSH-2.0-x\r\n"[..],
            b"\0\0\0\x08\x04\xd2\x16\x2f",
            b"*1\r\n$4\r\nPING\r\n",
            b"GET key\r\n",
            b"PRIVMSG #c :I use HTTP/1.1\r\n",
            b"\x81\x85",
        ] {
            assert_eq!(sniff(first), Sniffed::Other);
        }
        let mongodb = [790u32, 7, 0, 2013].map(u32::to_le_bytes).concat();
        assert_eq!(super::sniff(&[&mongodb[..], &[7; 774]].concat(), 27017), Sniffed::Other);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_hello_is_read_whole_or_not_at_all_however_it_is_cut(
            names in prop::collection::vec("[a-z]{1,9}\\.example", 0..3),
            padding in 0usize..600,
            record_size in 1usize..700,
            cut in any::<prop::sample::Index>(),
        ) {
            let bytes = in_records(&hello(&names, padding), record_size);
            let hosts = names.iter().map(|name| name.parse().unwrap()).collect();
            prop_assert_eq!(sniff(&bytes), Sniffed::Tls { hosts });
            prop_assert_eq!(sniff(&bytes[..cut.index(bytes.len())]), Sniffed::Incomplete);
        }

        #[test]
        fn a_damaged_hello_is_never_taken_for_another_protocol(at in any::<prop::sample::Index>(), byte: u8) {
            let mut bytes = in_records(&hello(&["a.example".into()], 9), 999);
            let at = 1 + at.index(bytes.len() - 1);
            bytes[at] = byte;
            prop_assert_ne!(sniff(&bytes), Sniffed::Other);
        }

        #[test]
        fn a_request_is_judged_only_once_its_head_is_whole(
            method in "GET|POST|PROPFIND", path in "/[a-z]{0,9}", body in 0u64..99999, cut in any::<prop::sample::Index>(),
        ) {
            let head = format!("{method} {path} HTTP/1.1\r\nhOsT: A.Example.:81\r\nContent-Length: {body}\r\n\r\n");
            let hosts = vec!["a.example".parse().unwrap()];
            prop_assert_eq!(sniff(head.as_bytes()), Sniffed::Request { hosts, length: head.len(), body: Body::Length(body), may_switch: false });
            let start = sniff(&head.as_bytes()[..cut.index(head.len())]);
            prop_assert!(matches!(start, Sniffed::Incomplete | Sniffed::Unclear));
        }

        #[test]
        fn any_bytes_get_an_answer_within_them(start in "|\x16\x03\x01\0|GET / HTTP/1.1\r\n", rest: Vec<u8>) {
            let bytes = [start.as_bytes(), &rest].concat();
            if let Sniffed::Request { length, .. } = sniff(&bytes) {
                prop_assert!(length <= bytes.len());
            }
        }
    }
}
