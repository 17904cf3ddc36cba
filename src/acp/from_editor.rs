//! What an editor says to an agent: it offers no more than the filter allows, names only directories
//! that the box has, and hands over no key.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::message::{INVALID_PARAMS, Message, Outcome, Refusal};
use crate::credentials;
use crate::error::{Error, Result};
use crate::text::shown_briefly;

const CURE: &str = "`--secret` lets an app use a key that it cannot read";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The session works in it.
    Project,
    Additional,
}

/// Returns the path at which the box has a directory of the host's, or why it has none.
pub type CheckDirectory<'a> = &'a (dyn Fn(&Path, Role) -> Result<PathBuf> + Sync);

pub fn filter(line: &[u8], check: CheckDirectory<'_>) -> Outcome {
    Outcome::of(line, |mut message, notices| {
        let method = message.get("method").and_then(Value::as_str).unwrap_or_default().to_owned();
        let Some(Value::Object(params)) = message.get_mut("params") else { return Ok(message) };
        match method.as_str() {
            "initialize" => withdraw_capabilities(params),
            // Its directory only chooses among old sessions, so any will do.
            "session/list" => drop(check_directories(params, check)),
            "providers/set"
                if params.get("headers").and_then(Value::as_object).is_some_and(has_key) =>
            {
                let why = Error::new("the app could read the key in that provider's headers");
                return Err(Refusal { code: INVALID_PARAMS, why: why.hint(CURE) });
            }
            _ if method.starts_with("session/") => {
                check_directories(params, check)?;
                if let Some(Value::Array(servers)) = params.get_mut("mcpServers") {
                    servers.retain_mut(|server| keep_server(server, notices));
                }
            }
            _ => {}
        }
        Ok(message)
    })
}

/// An agent that is offered no files and no terminal uses its own, in the box.
fn withdraw_capabilities(params: &mut Message) {
    // The protocol's two versions have a name each.
    for name in ["clientCapabilities", "capabilities"] {
        let Some(Value::Object(offered)) = params.get_mut(name) else { continue };
        if let Some(files) = offered.get_mut("fs") {
            *files = json!({ "readTextFile": false, "writeTextFile": false });
        }
        if let Some(terminal) = offered.get_mut("terminal") {
            *terminal = false.into();
        }
        for (group, member) in [("auth", "terminal"), ("elicitation", "url")] {
            if let Some(Value::Object(group)) = offered.get_mut(group) {
                group.remove(member);
            }
        }
        offered.remove("_meta");
    }
}

fn check_directories(params: &mut Message, check: CheckDirectory<'_>) -> Result<(), Refusal> {
    let check_one = |value: &mut Value, role| {
        let Some(path) = value.as_str() else { return Ok(()) };
        let inside =
            check(path.as_ref(), role).map_err(|why| Refusal { code: INVALID_PARAMS, why })?;
        *value = inside.to_string_lossy().into();
        Ok(())
    };
    if let Some(cwd) = params.get_mut("cwd") {
        check_one(cwd, Role::Project)?;
    }
    if let Some(Value::Array(others)) = params.get_mut("additionalDirectories") {
        for other in others {
            check_one(other, Role::Additional)?;
        }
    }
    Ok(())
}

/// The agent starts or reaches an MCP server from within the box, so it could read that server's keys.
fn keep_server(server: &mut Value, notices: &mut Vec<String>) -> bool {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let title = format!("the editor's MCP server {}", shown_briefly(text(&server["name"])));
    if server["type"] == "acp" {
        notices.push(format!("{title} is left out, since it would run outside the box"));
        return false;
    }
    let arguments: Vec<String> =
        server["args"].as_array().into_iter().flatten().map(text).collect();
    let url = text(&server["url"]);
    if credentials::are_in(&arguments.join(" ")) || credentials::without_tokens(&url) != url {
        notices.push(format!(
            "{title} is left out, since its arguments or its URL may hold a key; {CURE}"
        ));
        return false;
    }
    for list in ["env", "headers"] {
        let Some(Value::Array(entries)) = server.get_mut(list) else { continue };
        entries.retain(|entry| {
            let (name, value) = (text(&entry["name"]), text(&entry["value"]));
            let is_key = is_key(&name, &value);
            if is_key {
                notices.push(format!("{title} goes without its {}; {CURE}", shown_briefly(&name)));
            }
            !is_key
        });
    }
    true
}

fn has_key(headers: &Message) -> bool {
    headers.iter().any(|(name, value)| is_key(name, value.as_str().unwrap_or_default()))
}

/// Of a variable or a header.
fn is_key(name: &str, value: &str) -> bool {
    credentials::is_name_of_one(name)
        || name.to_lowercase().contains("cookie")
        || credentials::are_in(value)
}
