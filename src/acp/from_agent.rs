//! What an agent may say to its editor. This is the wall: an agent need not heed what it was offered.

use serde_json::Value;

use super::message::{INVALID_REQUEST, METHOD_NOT_FOUND, Message, Outcome, Refusal, is_id};
use crate::text::shown_briefly;

/// Each only shows the user something, or asks them.
pub const HARMLESS: [&str; 6] = [
    "session/update",
    "session/request_permission",
    "elicitation/create",
    "auth/status_update",
    "quota/status_update",
    "$/cancel_request",
];
/// All that is kept of a way to log in. The other members name commands and their variables.
const OF_LOGINS: [&str; 5] = ["id", "methodId", "type", "name", "description"];

pub fn filter(line: &[u8]) -> Outcome {
    Outcome::of(line, |message, _| judge(message))
}

fn judge(mut message: Message) -> Result<Message, Refusal> {
    let is_response = message.contains_key("result") != message.contains_key("error");
    let members: &[&str] = match message.get("method") {
        _ if !message.get("id").is_none_or(is_id) => {
            return Err(Refusal::new(INVALID_REQUEST, "a message has no valid id"));
        }
        Some(Value::String(method)) => {
            check_call(method, message.get("params").unwrap_or(&Value::Null))?;
            &["id", "method", "params"]
        }
        None if is_response && message.contains_key("id") => &["id", "result", "error"],
        _ => {
            return Err(Refusal::new(
                INVALID_REQUEST,
                "a message is neither a call nor a response",
            ));
        }
    };
    // Some parsers would take a member such as `Method` for the method.
    message.retain(|name, _| members.contains(&name.as_str()));
    message.insert("jsonrpc".into(), "2.0".into());
    clean_members(&mut message);
    Ok(message)
}

fn check_call(method: &str, params: &Value) -> Result<(), Refusal> {
    if !HARMLESS.contains(&method) {
        let why = format!(
            "`{}` is not passed to the editor, which is outside the box",
            shown_briefly(method)
        );
        return Err(Refusal::new(METHOD_NOT_FOUND, why));
    }
    // A URL would carry data to any host. With `url` absent, no spelling of the mode can open one.
    let has_url =
        || params.as_object().is_none_or(|it| it.keys().any(|name| is_called(name, "url")));
    if method == "elicitation/create" && (params["mode"] != "form" || has_url()) {
        return Err(Refusal::new(
            METHOD_NOT_FOUND,
            "the editor shows the app's forms, but opens no URL for it",
        ));
    }
    Ok(())
}

/// Compares as the parsers do that ignore case.
fn is_called(name: &str, wanted: &str) -> bool {
    name.to_uppercase() == wanted.to_uppercase()
}

/// Removes extensions, which can mean anything to an editor, and the logins that it would run as commands.
fn clean_members(members: &mut Message) {
    members.retain(|name, _| !is_called(name, "_meta"));
    for (name, value) in members {
        if is_called(name, "authMethods") {
            let all = value.as_array().into_iter().flatten();
            *value = all.filter_map(login_in_box).collect();
        }
        clean(value);
    }
}

fn clean(value: &mut Value) {
    match value {
        Value::Object(members) => clean_members(members),
        Value::Array(items) => items.iter_mut().for_each(clean),
        _ => {}
    }
}

/// `None` unless the agent does that login itself.
fn login_in_box(method: &Value) -> Option<Value> {
    let mut method = method.as_object()?.clone();
    method.retain(|name, _| OF_LOGINS.contains(&name.as_str()));
    method.get("type").is_none_or(|kind| kind == "agent").then_some(method.into())
}
