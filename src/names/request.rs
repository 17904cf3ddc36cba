//! The method and path of a request, and the part of a rule that names them.

use std::fmt;

use crate::error::{Error, Result};
use crate::text::{fits_glob, percent_decoded, shown, shown_briefly};

const MAX_PATTERN_BYTES: usize = 1024;
/// So much of a path is logged, and quoted in a refusal.
const MAX_SHOWN_BYTES: usize = 200;
/// Any other word is likely a typo, and a `deny` with a typo would deny nothing.
const METHODS: [&str; 18] = [
    "COPY",
    "DELETE",
    "GET",
    "HEAD",
    "LOCK",
    "MKCOL",
    "MOVE",
    "OPTIONS",
    "PATCH",
    "POST",
    "PROPFIND",
    "PROPPATCH",
    "PURGE",
    "PUT",
    "QUERY",
    "REPORT",
    "TRACE",
    "UNLOCK",
];

pub fn is_method(word: &str) -> bool {
    METHODS.iter().any(|method| method.eq_ignore_ascii_case(word))
}

/// A path's segments, decoded. One may hold a slash, which was written as `%2F`.
type Segments = Vec<Vec<u8>>;

/// What the rules are told of a request.
#[derive(Debug, Clone)]
pub struct RequestLine {
    /// In printable ASCII, and cut short, as is `path`.
    pub method: String,
    pub path: String,
    /// Or why servers differ in what the path means.
    segments: Result<Segments, &'static str>,
    /// It opens a WebSocket, which can carry anything.
    is_upgrade: bool,
}

impl RequestLine {
    /// `path` is as it is sent, without the query.
    pub fn new(method: &str, path: &str, is_upgrade: bool) -> Self {
        let printable = |text: &str| {
            text.as_bytes()[..text.len().min(MAX_SHOWN_BYTES)].escape_ascii().to_string()
        };
        Self {
            method: printable(method),
            path: printable(path),
            segments: segments_of(path),
            is_upgrade,
        }
    }

    pub fn ambiguity(&self) -> Option<&'static str> {
        self.segments.as_ref().err().copied()
    }

    /// The rule that allows it at `host`, and no more. `None` if there is none.
    pub fn as_rule(&self, host: &str) -> Option<String> {
        let has_wildcard = self.segments.as_ref().ok()?.iter().any(|it| it.contains(&b'*'));
        if has_wildcard
            || self.path.contains(' ')
            || self.path.len() >= MAX_SHOWN_BYTES
            || (self.is_upgrade && self.path == "/")
        {
            return None;
        }
        let method = if self.is_upgrade { String::new() } else { format!("{} ", self.method) };
        Some(format!("{method}{host}{}", self.path))
    }
}

impl fmt::Display for RequestLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_upgrade { "a WebSocket at" } else { &self.method };
        write!(f, "{what} {}", self.path)
    }
}

/// A trailing slash makes no difference.
fn segments_of(path: &str) -> Result<Segments, &'static str> {
    let path = path.strip_prefix('/').ok_or("the path does not start with a slash")?;
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    let escapes = |text: &[u8]| -> Vec<bool> {
        text.split(|&byte| byte == b'%').skip(1).map(is_escape).collect()
    };
    if escapes(path.as_bytes()).contains(&false) {
        return Err("the path has a malformed escape");
    }
    let mut segments = Vec::new();
    for segment in path.split_terminator('/').map(percent_decoded) {
        let text = str::from_utf8(&segment).map_err(|_| "the path is not UTF-8")?;
        if escapes(&segment).contains(&true) {
            return Err("the path is escaped twice");
        }
        if text.contains(|c: char| c.is_control() || "\\;?#".contains(c)) {
            return Err(
                "the path has a `;`, `?`, `#`, backslash or control character, where some servers end it",
            );
        }
        // Windows drops spaces at the end of a name.
        if text.split('/').any(|part| matches!(part.trim_end(), "" | "." | "..")) {
            return Err("the path has an empty segment, or a `.` or `..`");
        }
        segments.push(segment);
    }
    Ok(segments)
}

/// Methods, a path, or both.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RequestPattern {
    /// Sorted. None means any.
    methods: Vec<&'static str>,
    /// As it was written, and its segments.
    path: Option<(String, Segments)>,
}

impl RequestPattern {
    /// `methods` are separated by commas, and either may be empty. `None` if both are.
    pub(super) fn parse(methods: &str, path: &str) -> Result<Option<Self>> {
        let mut known = Vec::new();
        for word in methods.split([',', ' ', '\t']).filter(|word| !word.is_empty()) {
            known.push(METHODS.into_iter().find(|it| it.eq_ignore_ascii_case(word)).ok_or_else(
                || {
                    Error::new(format!("`{}` is not a method", shown_briefly(word)))
                        .hint("write one host in each rule, like \"GET,HEAD example.com/docs/**\"")
                },
            )?);
        }
        known.sort();
        known.dedup();

        let refuse = |why: &str| {
            Error::new(why)
                .hint("write it like /repos/*/issues/**, with no query; `*` is one segment, and `**` any number")
        };
        let path = match path.strip_suffix('/').unwrap_or(path) {
            "" if !known.is_empty() && path == "/" => Some((path.to_owned(), Vec::new())),
            "" => None,
            _ if path.len() > MAX_PATTERN_BYTES => return Err(refuse("the path is too long")),
            text => Some((text.to_owned(), segments_of(path).map_err(refuse)?)),
        };
        let is_stray =
            |segment: &Vec<u8>| segment != b"**" && segment.windows(2).any(|it| it == b"**");
        if path.iter().flat_map(|(_, segments)| segments).any(is_stray) {
            return Err(refuse("`**` must be a whole segment"));
        }
        Ok((!known.is_empty() || path.is_some()).then_some(Self { methods: known, path }))
    }

    /// As in an allow rule: only if it fits however the server reads the path.
    pub fn allows(&self, request: &RequestLine) -> bool {
        let has_method = self.methods.contains(&request.method.as_str()) && !request.is_upgrade;
        if !self.methods.is_empty() && !has_method {
            return false;
        }
        let Some((_, pattern)) = &self.path else { return true };
        let Ok(segments) = &request.segments else { return false };
        let fitting = fits_each_reading(pattern, segments);
        // npm writes a package as `@scope%2Fname`, which its registries read either way.
        let is_plain_or_scoped = |segment: &Vec<u8>| {
            let slashes = segment.iter().filter(|&&byte| byte == b'/').count();
            slashes == 0 || (slashes == 1 && segment.starts_with(b"@"))
        };
        if segments.iter().all(is_plain_or_scoped) {
            fitting.contains(&true)
        } else {
            fitting == [true; 2]
        }
    }

    /// As in a deny rule: if it fits any way that the server may read the request.
    pub fn denies(&self, request: &RequestLine) -> bool {
        let has_method = self.methods.iter().any(|it| it.eq_ignore_ascii_case(&request.method));
        if !self.methods.is_empty() && !has_method {
            return false;
        }
        let (Some((_, pattern)), Ok(segments)) = (&self.path, &request.segments) else {
            return true;
        };
        // Windows knows no case, and drops dots and spaces at the end of a name.
        let fold = |name: &Vec<u8>| {
            String::from_utf8_lossy(name).trim_end_matches(['.', ' ']).to_lowercase().into()
        };
        let folded = |segments: &Segments| -> Segments { segments.iter().map(fold).collect() };
        // Whoever pastes `https://host/` may well mean all of it.
        pattern.is_empty() || fits_each_reading(&folded(pattern), &folded(segments)).contains(&true)
    }

    /// Writes the rule, with `host` in its place.
    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, host: &str) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", self.methods.join(","))?;
        }
        write!(f, "{host}{}", self.path.as_ref().map_or(String::new(), |(text, _)| shown(text)))
    }
}

/// With `%2F` as part of a segment, and with it as a slash.
fn fits_each_reading(pattern: &Segments, segments: &Segments) -> [bool; 2] {
    fn read(segments: &Segments, splits: bool) -> Vec<&[u8]> {
        segments.iter().flat_map(|it| it.split(move |&byte| splits && byte == b'/')).collect()
    }
    [false, true].map(|splits| fits(&read(pattern, splits), &read(segments, splits)))
}

fn fits(pattern: &[&[u8]], mut segments: &[&[u8]]) -> bool {
    let agree = |piece: &[&[u8]], found: &[&[u8]]| {
        piece.len() == found.len()
            && piece.iter().zip(found).all(|(glob, name)| fits_glob(glob, name))
    };
    let mut pieces = pattern.split(|glob| *glob == b"**");
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else { return agree(first, segments) };
    if !segments.split_off(..first.len()).is_some_and(|start| agree(first, start)) {
        return false;
    }
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match segments.windows(piece.len()).position(|window| agree(piece, window)) {
            Some(at) => segments = &segments[at + piece.len()..],
            None => return false,
        }
    }
    segments.len().checked_sub(last.len()).is_some_and(|at| agree(last, &segments[at..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pattern(path: &str) -> RequestPattern {
        RequestPattern::parse("GET", path).unwrap().unwrap()
    }

    #[test]
    fn a_path_fits_as_the_manual_says() {
        // The pattern, the path, and whether it fits as an allow and as a deny.
        for (text, path, expected) in [
            ("/a/**", "/a", (true, true)),
            ("/a/**", "/a/b/c/", (true, true)),
            ("/a/**", "/ab", (false, false)),
            ("/a/*", "/a/b/c", (false, false)),
            ("/a/*", "/a/", (false, false)),
            ("/**/b/**/*.tgz", "/a/b/b/x.tgz", (true, true)),
            ("/a/**/a", "/a", (false, false)),
            ("/admin", "/%61dmin/", (true, true)),
            ("/admin", "/ADMIN", (false, true)),
            ("/admin/**", "/admin.%20/x", (false, true)),
            ("/", "/", (true, true)),
            ("/", "/a", (false, true)),
            ("/a/*", "/a/b%2Fc", (false, true)),
            ("/a/b", "/a%2fb", (false, true)),
            ("/a/**", "/a/b%2Fc", (true, true)),
            ("/p/g%2Fx/*", "/p/g%2fx/issues", (true, true)),
            ("/@shop/*", "/@shop%2fcart", (true, true)),
            ("/*", "/@shop%2fcart", (true, true)),
            ("/@shop/*", "/@other%2fcart", (false, false)),
        ] {
            let request = RequestLine::new("GET", path, false);
            assert_eq!(
                (pattern(text).allows(&request), pattern(text).denies(&request)),
                expected,
                "{text} {path}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_spelling_leads_out_of_an_allowed_directory(rest in r"(/|\.|%2e|%2F|%5c|\\|;|%25|2e|a| |%00){0,8}") {
            let path = format!("/public/{rest}");
            let request = RequestLine::new("GET", &path, false);
            if pattern("/public/**").allows(&request) {
                // A server that decodes twice, and knows every separator.
                let decode = |text: &str| String::from_utf8(percent_decoded(text)).unwrap();
                let seen = decode(&decode(&path));
                prop_assert!(!seen.split(['/', '\\', ';', '\0']).any(|part| part.trim() == ".."));
            } else {
                prop_assert!(pattern("/private/**").denies(&request));
            }
        }
    }
}
