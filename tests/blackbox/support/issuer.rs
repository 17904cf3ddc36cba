//! A stand-in for a provider's token endpoint. Each refresh token works once, and using one again
//! ends the login.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::{Request, Server, TIMEOUT};

#[derive(Clone, Default)]
pub struct Issuer(Arc<(Mutex<IssuerState>, Condvar)>);

#[derive(Default)]
pub struct IssuerState {
    /// How many replies have had tokens.
    pub serial: u32,
    pub refreshes: u32,
    pub has_seen_reuse: bool,
    /// Access tokens are JWTs, and not opaque.
    pub issues_jwts: bool,
    pub refresh_token_lasts: bool,
    holds_replies: bool,
    access_tokens: Vec<String>,
    refresh_token: String,
}

impl Issuer {
    /// The secret part of every token has this in it.
    pub const TRACE: &str = "R3ALt0kenOFaLOGIN";
    pub const CODE: &str = "made-up-code";

    pub fn state(&self) -> MutexGuard<'_, IssuerState> {
        self.0.0.lock().unwrap()
    }

    pub fn expire_access_tokens(&self) {
        self.state().access_tokens.clear();
    }

    /// Whether there are more than `count` refreshes within `time`.
    pub fn await_refresh_after(&self, count: u32, time: Duration) -> bool {
        let waited = self.0.1.wait_timeout_while(self.state(), time, |it| it.refreshes <= count);
        waited.unwrap().0.refreshes > count
    }

    /// While they are held, a refresh token is spent and nobody has the next.
    pub fn hold_replies(&self, holds: bool) {
        self.state().holds_replies = holds;
        self.0.1.notify_all();
    }

    pub fn accepts(&self, request: &Request) -> bool {
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        self.state().access_tokens.iter().any(|valid| Some(valid.as_str()) == token)
    }

    /// The members of its reply, or of its refusal.
    pub fn grant(&self, request: &Request) -> Result<Value, Value> {
        let fields: HashMap<String, Value> =
            serde_json::from_slice(&request.body).unwrap_or_else(|_| {
                let pairs = url::form_urlencoded::parse(&request.body);
                pairs.map(|(name, value)| (name.into(), value.into())).collect()
            });
        let field = |name: &str| fields.get(name).and_then(Value::as_str).unwrap_or_default();
        let mut state = self.state();
        let is_refresh = field("grant_type") == "refresh_token";
        if field("grant_type").ends_with("token-exchange") {
            return Ok(json!({ "access_token": format!("sk-proj-{}-minted", Self::TRACE) }));
        } else if is_refresh
            && (field("refresh_token") != state.refresh_token || state.has_seen_reuse)
        {
            state.has_seen_reuse |= field("refresh_token").contains(Self::TRACE);
            let why = format!("The token {} is spent.", field("refresh_token"));
            return Err(json!({ "error": "invalid_grant", "error_description": why }));
        } else if !is_refresh && field("code") != Self::CODE {
            return Err(json!({ "error": "invalid_grant" }));
        }
        state.serial += 1;
        state.refreshes += u32::from(is_refresh);
        let secret = |kind: &str| format!("{}{kind}{:06}x", Self::TRACE, state.serial);
        let expiry = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 86400;
        let account = json!({ "chatgpt_plan_type": "pro", "chatgpt_account_id": "account-1", "chatgpt_user_id": "user-1" });
        let claims = json!({ "exp": expiry, "email": "user@example.test", "serial": state.serial, "https://api.openai.com/auth": account });
        let jwt = |signature: String| {
            let [header, payload] = [json!({ "alg": "RS256" }), claims.clone()]
                .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()));
            format!("{header}.{payload}.{signature}")
        };
        let access = match state.issues_jwts {
            true => jwt(secret("A")),
            false => format!("sk-ant-oat01-{}", secret("A")),
        };
        let mut reply = json!({
            "access_token": access, "id_token": jwt(secret("I")), "token_type": "Bearer", "expires_in": 86400,
            "scope": "user:profile user:inference", "account": { "uuid": "account-1", "email_address": "user@example.test" },
            "organization": { "uuid": "organization-1" }, "session_key": secret("S"),
        });
        if !(is_refresh && state.refresh_token_lasts) {
            state.refresh_token = format!("sk-ant-ort01-{}", secret("R"));
            reply["refresh_token"] = state.refresh_token.clone().into();
        }
        state.access_tokens.push(access);
        self.0.1.notify_all();
        drop(self.0.1.wait_timeout_while(state, TIMEOUT, |it| it.holds_replies));
        Ok(reply)
    }

    /// As the token endpoint, or as an API that takes its access tokens.
    pub fn serve(&self, request: &Request) -> Vec<u8> {
        if request.target().contains("token") {
            return self.answer(request);
        }
        Self::echo(if self.accepts(request) { "welcome" } else { "who?" }, request)
    }

    /// A reply that sends each credential back, for the daemon to take out again.
    pub fn echo(verdict: &str, request: &Request) -> Vec<u8> {
        Server::response("200 OK", "text/plain", format!("{verdict}\n{}", request.head))
    }

    pub fn answer(&self, request: &Request) -> Vec<u8> {
        match self.grant(request) {
            Ok(reply) => Server::response("200 OK", "application/json", reply.to_string()),
            Err(reply) => {
                Server::response("400 Bad Request", "application/json", reply.to_string())
            }
        }
    }
}
