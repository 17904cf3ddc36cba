//! A stand-in for a model provider, which has an agent run one shell command.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::{Authority, Issuer, Request, Server, eventually};

const SAY: &str = "say ";

pub struct Provider {
    pub server: Server,
    command: Arc<Mutex<String>>,
    /// codex stops waiting for a long command, so the last reply to it waits for this file.
    pub awaited: Arc<OnceLock<PathBuf>>,
}

impl Provider {
    /// What it says once the command has run.
    pub const DONE: &str = "ALL_FINISHED";
    /// What it gives for the code of a login.
    pub const TOKEN: &str = "token-of-a-login";
    /// The host that it sends copilot to for the models.
    pub const COPILOT: &str = "api.individual.githubcopilot.com";

    pub fn start(authority: &Authority, hosts: &[&str]) -> Self {
        Self::guarded(authority.serving(hosts), |_| None)
    }

    pub fn without_tls() -> Self {
        Self::guarded(None, |_| None)
    }

    /// It takes only the tokens of `issuer`, whose endpoint it serves too.
    pub fn for_subscribers(authority: &Authority, hosts: &[&str], issuer: Issuer) -> Self {
        Self::guarded(authority.serving(hosts), move |request| {
            let path = request.target().split('?').next().unwrap();
            let account = match path {
                _ if path.ends_with("/token") => return Some(issuer.answer(request)),
                _ if path.ends_with("/hello") => json!({}),
                _ if !issuer.accepts(request) => {
                    let refusal = json!({ "type": "error", "error": { "type": "authentication_error", "message": "OAuth token has expired." } });
                    return Some(Server::response(
                        "401 Unauthorized",
                        "application/json",
                        refusal.to_string(),
                    ));
                }
                "/backend-api/wham/accounts/check" => {
                    json!({ "accounts": [{ "id": "account-1", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" }] })
                }
                "/tokeninfo" => json!({ "expires_in": 3600, "scope": "all" }),
                "/v1internal:loadCodeAssist" => {
                    json!({ "currentTier": { "id": "standard-tier" }, "cloudaicompanionProject": "project-1" })
                }
                _ => return None,
            };
            Some(Server::response("200 OK", "application/json", account.to_string()))
        })
    }

    /// `guard` may answer a request in its place.
    fn guarded(
        tls: Option<Arc<rustls::ServerConfig>>,
        guard: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let command = Arc::<Mutex<String>>::default();
        let awaited = Arc::<OnceLock<PathBuf>>::default();
        let (current, file) = (command.clone(), awaited.clone());
        let server = Server::http(tls, move |request| {
            if let Some(response) = guard(request) {
                return response;
            }
            let has_run = || has_tool_output(&body_of(request));
            if let Some(file) = file.get().filter(|_| has_run()) {
                eventually("the command ends", || file.exists());
            }
            answer(request, &current.lock().unwrap())
        });
        Self { server, command, awaited }
    }

    /// To an agent that offers no tools, and edits files by what the model says.
    pub fn will_say(&self, text: &str) {
        self.will_run(&format!("{SAY}{text}"));
    }

    pub fn will_run(&self, command: &str) {
        *self.command.lock().unwrap() = command.into();
    }
}

/// codex compresses it for a subscriber.
fn body_of(request: &Request) -> Value {
    let plain = zstd::decode_all(&request.body[..]).unwrap_or(request.body.clone());
    serde_json::from_slice(&plain).unwrap_or_default()
}

fn answer(request: &Request, command: &str) -> Vec<u8> {
    let body = body_of(request);
    match request.target().split('?').next().unwrap() {
        path if path.ends_with("/chat/completions") => chat(&body, command),
        path if path.ends_with("/messages") => messages(&body, command),
        path if path.ends_with("/responses") && request.header("upgrade").is_none() => {
            responses(&body, command)
        }
        path if path.ends_with("/responses") => {
            Server::response("426 Upgrade Required", "application/json", "{}")
        }
        path if path.to_lowercase().ends_with("generatecontent") => {
            generate(&body, command, path.contains("stream"))
        }
        path if path.ends_with("/oauth/token") && body["code"] == "made-up-code" => {
            let grant = json!({ "access_token": Provider::TOKEN, "refresh_token": "again", "expires_in": 86400, "scope": "user:profile user:inference" });
            Server::response("200 OK", "application/json", grant.to_string())
        }
        "/copilot_internal/user" => {
            let user = json!({ "login": "user", "copilot_plan": "individual", "chat_enabled": true, "cli_enabled": true, "endpoints": { "api": format!("https://{}", Provider::COPILOT) } });
            Server::response("200 OK", "application/json", user.to_string())
        }
        "/models" if request.header("host") == Some(Provider::COPILOT) => {
            let limits =
                json!({ "max_prompt_tokens": 128000, "max_context_window_tokens": 128000 });
            let capabilities = json!({ "type": "chat", "family": "mock", "supports": { "tool_calls": true, "streaming": true, "vision": true }, "limits": limits });
            let model = json!({ "id": "claude-sonnet-4.6", "name": "Mock", "model_picker_enabled": true, "policy": { "state": "enabled" }, "supported_endpoints": ["/chat/completions"], "capabilities": capabilities });
            Server::response("200 OK", "application/json", json!({ "data": [model] }).to_string())
        }
        _ => Server::response("404 Not Found", "application/json", "{}"),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Each agent has its own name for its shell, and one ends its turn by a tool too.
fn next_call<'a>(request: &'a Value, command: &str, has_run: bool) -> Option<(&'a str, Value)> {
    items(&request["tools"]).find_map(|tool| {
        let (name, parameters) = (tool["function"]["name"].as_str()?, &tool["function"]["parameters"]);
        let arguments = match (name, has_run) {
            ("bash" | "run_shell_command", false) if parameters["properties"]["description"].is_null() => json!({ "command": command }),
            ("bash" | "run_shell_command", false) => json!({ "command": command, "description": "test" }),
            ("run_commands", false) => json!({ "commands": [command] }),
            ("submit_and_exit", true) => json!({ "summary": format!("{}: the command has run", Provider::DONE), "verified": true }),
            _ => return None,
        };
        Some((name, arguments))
    })
}

/// OpenAI's chat completions.
fn chat(request: &Value, command: &str) -> Vec<u8> {
    let has_run = items(&request["messages"]).any(|message| message["role"] == "tool");
    let (delta, reason) = if let Some((name, arguments)) = next_call(request, command, has_run) {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        (
            json!({ "role": "assistant", "tool_calls": [{ "index": 0, "id": format!("call-{has_run}"), "type": "function", "function": function }] }),
            "tool_calls",
        )
    } else {
        (
            json!({ "role": "assistant", "content": if has_run { Provider::DONE } else { command.strip_prefix(SAY).unwrap_or("A title") } }),
            "stop",
        )
    };
    if request["stream"] != true {
        let reply = json!({ "id": "reply", "model": request["model"], "choices": [{ "index": 0, "message": delta, "finish_reason": reason }] });
        return Server::response("200 OK", "application/json", reply.to_string());
    }
    let event = |delta: Value, reason: Option<&str>| {
        let usage = json!({ "prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2 });
        let choices = json!([{ "index": 0, "delta": delta, "finish_reason": reason }]);
        format!(
            "data: {}\n\n",
            json!({ "id": "reply", "created": 1, "object": "chat.completion.chunk", "model": request["model"], "choices": choices, "usage": usage })
        )
    };
    Server::response(
        "200 OK",
        "text/event-stream",
        event(delta, None) + &event(json!({}), Some(reason)) + "data: [DONE]\n\n",
    )
}

/// Anthropic's messages, streamed.
fn messages(request: &Value, command: &str) -> Vec<u8> {
    let mut names = items(&request["tools"]).filter_map(|tool| tool["name"].as_str());
    let shell = names.find(|name| name.eq_ignore_ascii_case("bash"));
    let has_run = items(&request["messages"])
        .flat_map(|message| items(&message["content"]))
        .any(|block| block["type"] == "tool_result");
    let (block, delta, reason) = if shell.is_some() && !has_run {
        let input = json!({ "command": command, "description": "test" }).to_string();
        (
            json!({ "type": "tool_use", "id": "call", "name": shell, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input }),
            "tool_use",
        )
    } else {
        (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": Provider::DONE }),
            "end_turn",
        )
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({ "id": format!("reply-{has_run}"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage });
    let events = [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ];
    named_events(&events)
}

fn named_events(events: &[Value]) -> Vec<u8> {
    let event =
        |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    Server::response("200 OK", "text/event-stream", events.iter().map(event).collect::<String>())
}

fn has_tool_output(request: &Value) -> bool {
    items(&request["input"])
        .any(|item| item["type"].as_str().is_some_and(|it| it.ends_with("_call_output")))
}

/// OpenAI's responses, streamed. The one tool that codex offers runs JavaScript, which can start a shell.
fn responses(request: &Value, command: &str) -> Vec<u8> {
    let has_shell = items(&request["tools"]).any(|tool| tool["name"] == "bash");
    let item = if has_tool_output(request) {
        json!({ "type": "message", "id": "item", "role": "assistant", "content": [{ "type": "output_text", "text": Provider::DONE }] })
    } else if has_shell {
        let arguments = json!({ "command": command, "description": "test" }).to_string();
        json!({ "type": "function_call", "id": "item", "call_id": "call", "name": "bash", "arguments": arguments, "status": "completed" })
    } else {
        let script = format!("await tools.exec_command({})", json!({ "cmd": command }));
        json!({ "type": "custom_tool_call", "call_id": "call", "name": "exec", "input": script })
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 });
    let mut events = vec![
        json!({ "type": "response.created", "response": { "id": "reply", "created_at": 1, "model": request["model"] } }),
        json!({ "type": "response.output_item.done", "output_index": 0, "item": item }),
        json!({ "type": "response.completed", "response": { "id": "reply", "usage": usage } }),
    ];
    if has_shell {
        events.insert(
            1,
            json!({ "type": "response.output_item.added", "output_index": 0, "item": item }),
        );
    }
    if has_shell && has_tool_output(request) {
        events.insert(2, json!({ "type": "response.output_text.delta", "item_id": "item", "delta": Provider::DONE }));
    }
    named_events(&events)
}

/// Google's generateContent.
fn generate(outer: &Value, command: &str, is_streamed: bool) -> Vec<u8> {
    // For a subscriber, the request and the reply are each wrapped.
    let request = outer.get("request").unwrap_or(outer);
    let mut parts = items(&request["contents"]).flat_map(|content| items(&content["parts"]));
    let part = match parts.any(|part| part["functionResponse"].is_object())
        || request["tools"].is_null()
    {
        true => json!({ "text": Provider::DONE }),
        false => {
            json!({ "functionCall": { "name": "run_shell_command", "args": { "command": command } } })
        }
    };
    let reply = json!({ "candidates": [{ "finishReason": "STOP", "content": { "role": "model", "parts": [part] } }] });
    let reply = if outer.get("request").is_some() { json!({ "response": reply }) } else { reply };
    match is_streamed {
        true => Server::response("200 OK", "text/event-stream", format!("data: {reply}\n\n")),
        false => Server::response("200 OK", "application/json", reply.to_string()),
    }
}
