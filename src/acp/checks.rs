//! For the fuzzer.

use std::path::Path;

use serde_json::Value;

use super::from_agent::{self, HARMLESS};
use super::from_editor;
use crate::error::Error;

/// Takes `line` as the agent's, and then as the editor's.
pub fn line_from_either_side(line: &[u8]) {
    let outcome = from_agent::filter(line);
    for answer in messages(&outcome.answer) {
        assert!(answer["error"]["code"].is_i64() && answer.get("method").is_none());
    }
    for message in messages(&outcome.passed) {
        for (name, value) in message.as_object().expect("an object") {
            match name.as_str() {
                "method" => assert!(HARMLESS.iter().any(|method| value == method)),
                name => assert!(["jsonrpc", "id", "params", "result", "error"].contains(&name)),
            }
        }
        for login in message["result"]["authMethods"].as_array().into_iter().flatten() {
            assert!(["args", "env", "_meta"].iter().all(|member| login.get(member).is_none()));
            assert!(login["type"] != "terminal");
        }
    }
    if let Some(passed) = outcome.passed {
        let text = passed.to_string();
        assert!(!text.contains(['\n', '\r']));
        // The editor reads what was judged, so a second look finds nothing to refuse.
        let again = from_agent::filter(text.as_bytes());
        assert!(again.answer.is_none() && again.notices.is_empty());
    }

    let check = |dir: &Path, _| match dir.starts_with("/project") {
        true => Ok(dir.into()),
        false => Err(Error::new("elsewhere")),
    };
    for message in messages(&from_editor::filter(line, &check).passed) {
        let params = &message["params"];
        if message["method"] == "initialize" {
            let offered = &params["clientCapabilities"];
            assert!(offered["terminal"] != true && offered["fs"]["writeTextFile"] != true);
        }
        if message["method"] == "session/new" {
            assert!(
                params["cwd"].as_str().is_none_or(|cwd| Path::new(cwd).starts_with("/project"))
            );
        }
    }
}

fn messages(line: &Option<Value>) -> &[Value] {
    match line {
        Some(Value::Array(batch)) => batch,
        single => single.as_slice(),
    }
}
