//! A TOML file's text, however it was saved, and errors that point into it.

use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, HINT_MARK, Result};
use crate::text::{nearest, shown};
use crate::tree;

const QUOTED_LINE_WIDTH: usize = 120;
/// As serde names them, and in plain words.
const NUMBERS: [(&str, &str); 2] = [
    ("expected a nonzero u32", "expected a whole number above 0"),
    ("expected u32", "expected a whole number"),
];

#[derive(Clone)]
pub struct Source {
    /// The file's name, ready for a terminal.
    pub name: String,
    /// UTF-8 with plain line feeds.
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        tree::read_trusted(path)?.map(|bytes| Self::decode(shown(path), &bytes)).transpose()
    }

    pub fn read_required(path: &Path) -> Result<Self> {
        Self::read(path)?.ok_or_else(|| Error::new(format!("{} does not exist", shown(path))))
    }

    /// `bytes` are UTF-8, unless a byte order mark says that they are UTF-16.
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == '\u{fffd}')) {
            let line = 1 + text[..at].matches('\n').count();
            return Err(Error::new(format!("{name}:{line}: the file is not UTF-8 text"))
                .hint("save it as UTF-8"));
        }
        // Editors sometimes add a second mark to a file that has one.
        Ok(Self { name, text: text.trim_start_matches('\u{feff}').into() })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let cause = explain(error.message(), self.line_at(span.start).1);
            self.error_at(span, cause)
        })
    }

    /// Fails on the first of these dotted keys that is marked as present.
    pub fn refuse_keys(&self, keys: &[(&str, bool)], why: &str) -> Result<()> {
        match keys.iter().find(|(_, present)| *present) {
            Some((key, _)) => Err(self
                .error_at(self.span_of(key).unwrap_or(0..0), Error::new(format!("`{key}` {why}")))
                .hint("remove it")),
            None => Ok(()),
        }
    }

    fn span_of(&self, dotted_key: &str) -> Option<Range<usize>> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (mut value, mut span) = (&root, None);
        for key in dotted_key.split('.') {
            let found = value.get(key)?;
            (value, span) = (found.get_ref(), Some(found.span()));
        }
        span
    }

    /// For a value that turns out to be wrong only when it is used.
    pub fn error_at_text(&self, text: &str, cause: Error) -> Error {
        let quoted =
            ['"', '\''].into_iter().find_map(|quote| self.text.find(&format!("{quote}{text}")));
        self.error_at(quoted.map_or(0..0, |start| start..start + 1), cause)
    }

    pub fn error_at(&self, span: Range<usize>, cause: Error) -> Error {
        let (start, line) = self.line_at(span.start);
        let number = 1 + self.text[..start].matches('\n').count();
        // Somebody may have pasted a key where its name or its source belongs.
        let table =
            self.text[..start].lines().rfind(|line| line.starts_with('[')).unwrap_or_default();
        let line = if table.starts_with("[secrets") {
            line.split_inclusive('=').next().unwrap_or(line)
        } else {
            line
        };
        let quoted: String = without_login(line.trim()).chars().take(QUOTED_LINE_WIDTH).collect();
        let mut error = cause.within(format!("{}:{number}", self.name));
        if !span.is_empty() || span.start > 0 {
            error.message += &format!("\n  {number:>4} | {}", shown(quoted.replace('\t', " ")));
        }
        error
    }

    /// The line around a byte offset, and where it starts.
    fn line_at(&self, offset: usize) -> (usize, &str) {
        let before = &self.text.as_bytes()[..offset.min(self.text.trim_end().len())];
        let start = before.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        (start, self.text[start..].lines().next().unwrap_or_default())
    }
}

/// A line may hold a proxy's password, and errors get pasted into bug reports.
fn without_login(line: &str) -> String {
    match (line.find("://"), line.rfind('@')) {
        (Some(scheme), Some(at)) if scheme < at => {
            format!("{}://…{}", &line[..scheme], &line[at..])
        }
        _ => line.into(),
    }
}

/// Turns serde's and the parser's wording into a cause and a hint.
fn explain(message: &str, line: &str) -> Error {
    if let Some((cause, hint)) = message.split_once(HINT_MARK) {
        return Error::new(cause).hint(hint);
    }
    for (prefix, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((word, known)) =
            message.strip_prefix(prefix).and_then(|rest| rest.rsplit_once("`, expected "))
        {
            let known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
            let hint = match nearest(word, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the {what}s here are `{}`", known.join("`, `")),
            };
            return Error::new(format!("unknown {what} `{}`", shown(word))).hint(hint);
        }
    }
    let hint = if line.contains(['“', '”', '‘', '’']) {
        "this line has curly quotes; TOML needs straight ones (\")"
    } else if line.chars().any(|c| (c.is_whitespace() && !c.is_ascii()) || c == '\u{200b}') {
        "this line has a no-break or zero-width space; type an ordinary one"
    } else if line.starts_with("```") {
        "this line is Markdown's code fence; remove it, and the one at the end"
    } else if line.trim() == "[source]" {
        "write [[source]], with two brackets"
    } else if message.contains("expected a sequence") {
        "write a list: [\"one\", \"two\"]"
    } else if message.contains("expected a string") || message.contains("must be quoted") {
        "put the value in quotes"
    } else if message.contains("expected a boolean") {
        "write true or false, without quotes"
    } else if message.contains(NUMBERS[0].0) || message.contains(NUMBERS[1].0) {
        "write it in digits, without quotes"
    } else if message.contains("duplicate key") {
        "give each key and each [table] once"
    } else {
        "write `key = \"value\"` or `key = [\"one\", \"two\"]` under its [table]"
    };
    // Nor is a misplaced string repeated, for the same reason.
    let message =
        match (message.split_once("invalid type: string \""), message.rsplit_once(", expected")) {
            (Some(_), Some((_, wanted))) => format!("found a string, expected{wanted}"),
            _ => message.into(),
        };
    let message = NUMBERS.iter().fold(message, |text, (typed, plain)| text.replace(typed, plain));
    Error::new(shown(message.replace("a sequence", "a list"))).hint(hint)
}
