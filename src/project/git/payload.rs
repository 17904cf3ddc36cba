//! What git has signed: a commit or a tag, without its signature.

use crate::error::{Error, Result};

const MAX_BYTES: usize = 1 << 20;

pub struct Payload<'a> {
    /// "commit" or "tag".
    pub kind: &'static str,
    /// The committer or the tagger, as `Name <address>`.
    pub signer: &'a str,
    /// With the time.
    pub author: Option<(&'a str, &'a str)>,
}

impl<'a> Payload<'a> {
    /// It takes only the headers that git writes, in git's order, so that no reader of the signed
    /// bytes can find another identity there, or take them for another kind of message.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::new("a commit or tag of more than 1 MiB is not signed"));
        }
        let end = bytes.windows(2).position(|pair| pair == b"\n\n").filter(|_| !bytes.contains(&0));
        let headers = end.and_then(|end| str::from_utf8(&bytes[..end]).ok());
        headers
            .and_then(Self::of_headers)
            .ok_or(Error::new("only a well-formed commit or tag is signed"))
    }

    fn of_headers(text: &'a str) -> Option<Self> {
        let mut lines = text.split('\n').peekable();
        let mut take = |start: &str| {
            lines.next_if(|line| line.starts_with(start)).map(|line| &line[start.len()..])
        };
        let payload = if let Some(object) = take("object ") {
            let (kind, name) = (take("type ")?, take("tag ")?);
            let is_sound = is_object_id(object)
                && ["commit", "tag", "tree", "blob"].contains(&kind)
                && !name.is_empty();
            Self {
                kind: "tag",
                signer: person(take("tagger ").filter(|_| is_sound)?)?.0,
                author: None,
            }
        } else {
            let mut objects = vec![take("tree ")?];
            objects.extend(std::iter::from_fn(|| take("parent ")));
            let author =
                person(take("author ").filter(|_| objects.into_iter().all(is_object_id))?)?;
            let (signer, _) = person(take("committer ")?)?;
            take("encoding ");
            while take("mergetag ").is_some() {
                while take(" ").is_some() {}
            }
            Self { kind: "commit", signer, author: Some(author) }
        };
        lines.next().is_none().then_some(payload)
    }
}

/// Splits `Name <address> 1700000000 +0100` before the time.
fn person(line: &str) -> Option<(&str, &str)> {
    let (who, time) = line.split_at(line.find("> ")? + 1);
    let (seconds, zone) = time[1..].split_once(' ')?;
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let is_sound = who.matches(['<', '>']).eq(["<", ">"])
        && !who.contains(char::is_control)
        && is_number(seconds)
        && zone.strip_prefix(['+', '-']).is_some_and(|it| it.len() == 4 && is_number(it));
    is_sound.then_some((who, &time[1..]))
}

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
