//! One line of the protocol, in either direction.

use std::fmt;

use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value, json};

use crate::error::Error;

/// The same as in the protocol's reference library.
pub const MAX_LINE_BYTES: usize = 32 << 20;
/// A parsed value can take a hundred times the memory of its text.
const MAX_VALUES: usize = 250_000;
const MAX_BATCH: usize = 1000;
const MAX_ID_BYTES: usize = 256;
const MAX_ENVELOPE_BYTES: usize = 64 << 10;

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;

pub type Message = Map<String, Value>;

/// Why a message goes no further.
pub struct Refusal {
    pub code: i32,
    pub why: Error,
}

impl Refusal {
    pub fn new(code: i32, why: impl Into<String>) -> Self {
        Self { code, why: Error::new(why) }
    }

    fn answer(&self, id: &Value) -> Value {
        let hint = self.why.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        let message = format!("appbox: {}{hint}", self.why.message);
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": self.code, "message": message } })
    }
}

/// What becomes of a line.
pub struct Outcome {
    /// For the other side. It is written out anew, so that side reads just what was judged.
    pub passed: Option<Value>,
    /// For the sender.
    pub answer: Option<Value>,
    /// For the user.
    pub notices: Vec<String>,
}

impl Outcome {
    /// Has `judge` pass, change or refuse each message of `line`. It may add notices too.
    pub fn of(
        line: &[u8],
        judge: impl Fn(Message, &mut Vec<String>) -> Result<Message, Refusal>,
    ) -> Self {
        let (messages, is_batch) = match parse(line) {
            Ok(Value::Array(messages)) if messages.is_empty() || messages.len() > MAX_BATCH => {
                let why = format!("a batch must have from 1 to {MAX_BATCH} messages");
                return Self::refusing(&Refusal::new(INVALID_REQUEST, why), Envelope::default());
            }
            Ok(Value::Array(messages)) => (messages, true),
            Ok(message) => (vec![message], false),
            Err(refusal) => return Self::refusing(&refusal, Envelope::of(line)),
        };
        let (mut passed, mut answers, mut notices) = (Vec::new(), Vec::new(), Vec::new());
        for message in messages {
            // A notification has no id, and a response must not be answered.
            let id = match &message {
                Value::Object(message) => message.get("method").and(message.get("id")).cloned(),
                _ => Some(Value::Null),
            };
            let verdict = match message {
                Value::Object(message) => judge(message, &mut notices),
                _ => Err(Refusal::new(INVALID_REQUEST, "a message must be a JSON object")),
            };
            match verdict {
                Ok(message) => passed.push(Value::Object(message)),
                Err(refusal) => {
                    let id = id.map(|id| if is_id(&id) { id } else { Value::Null });
                    answers.extend(id.map(|id| refusal.answer(&id)));
                    notices.push(refusal.why.to_string());
                }
            }
        }
        let pack = |mut all: Vec<Value>| match is_batch && !all.is_empty() {
            true => Some(Value::Array(all)),
            false => all.pop(),
        };
        Self { passed: pack(passed), answer: pack(answers), notices }
    }

    /// Whoever waits for an answer gets the error.
    fn refusing(refusal: &Refusal, envelope: Envelope) -> Self {
        let (error, notices) = (Some(refusal.answer(&envelope.id)), vec![refusal.why.to_string()]);
        match envelope.is_response && !envelope.id.is_null() {
            true => Self { passed: error, answer: None, notices },
            false => Self { passed: None, answer: error, notices },
        }
    }
}

/// What can be told of a message that cannot be parsed, from its start.
#[derive(Default)]
struct Envelope {
    id: Value,
    is_response: bool,
}

impl Envelope {
    fn of(line: &[u8]) -> Self {
        let mut envelope = Self::default();
        let start = &line[..line.len().min(MAX_ENVELOPE_BYTES)];
        let _ = serde_json::Deserializer::from_slice(start).deserialize_map(&mut envelope);
        envelope
    }
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<String>()? {
            self.is_response |= name == "result" || name == "error";
            if name == "id" {
                self.id = Some(members.next_value()?).filter(is_id).unwrap_or_default();
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

pub fn is_id(id: &Value) -> bool {
    id.is_null() || id.is_number() || id.as_str().is_some_and(|id| id.len() <= MAX_ID_BYTES)
}

fn parse(line: &[u8]) -> Result<Value, Refusal> {
    if line.len() > MAX_LINE_BYTES || count_values(line) > MAX_VALUES {
        let why = format!(
            "a message is too large: the limits are {} MiB and {MAX_VALUES} values",
            MAX_LINE_BYTES >> 20
        );
        return Err(Refusal::new(INVALID_REQUEST, why));
    }
    serde_json::from_slice(line)
        .or_else(|_| serde_json::from_slice(&without_lone_surrogates(line)))
        .map_err(|error| Refusal::new(PARSE_ERROR, format!("a line is not JSON: {error}")))
}

/// JavaScript writes half of a pair when it has cut a text within an emoji, and Rust has no such character.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (json.to_vec(), 0);
    while at < json.len() {
        at += match (unit_at(at), json[at]) {
            (Some(0xd800..=0xdbff), _) if matches!(unit_at(at + 6), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                mended[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            (_, b'\\') => 2,
            _ => 1,
        };
    }
    mended
}

/// Counts the marks that a value follows, outside strings.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b'[' | b'{' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
