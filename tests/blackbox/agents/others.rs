//! pi, qwen, vibe, copilot, cline and kilo.

use super::{Agent, CLAUDE, GATEWAY, Kind, OPENROUTER};
use crate::support::*;

const V1_GATEWAY: &str = "https://gateway.test/v1";

#[test]
#[ignore = "needs npm, micromamba, their registries, and a node before 22"]
fn pi_is_fetched_with_a_newer_node_that_its_commands_do_not_get() {
    let one_shots = ["pi -p 'do it'", "$APPBOX run --yolo pi -p 'do it'"];
    let pi = Agent::fetch(Kind { name: "pi", host: "openrouter.ai", key: OPENROUTER, one_shots });
    pi.assert_uses_its_key_unseen();
    pi.tool_call("node --version").has(&pi.world.host("node --version"));
    pi.assert_takes_a_pasted_image("pi", "Pi can explain", ".png", "/tmp");

    let models =
        format!(r#"{{ "providers": {{ "anthropic": {{ "baseUrl": "{}" }} }} }}"#, GATEWAY.1);
    pi.world.write("~/.pi/agent/models.json", models);
    pi.shell("pi --version").fails(125, "appbox adopt pi");
    pi.world.host("$APPBOX adopt pi");
    pi.assert_uses_a_gateway(CLAUDE.key, GATEWAY);
    let mut update = pi.world.appbox(&["update", "pi"]);
    update.with_real_registries().ok_in_time().stderr.has("up to date").lacks("nodejs");
}

#[test]
#[ignore = "needs npm, micromamba and their registries"]
fn qwen_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let key = ("OPENAI_API_KEY", "sk-proj-");
    let one_shots = ["qwen --yolo 'do it'", "$APPBOX run --yolo qwen 'do it'"];
    let mut qwen = Agent::fetch(Kind { name: "qwen", host: "api.openai.com", key, one_shots });
    qwen.variables =
        vec![("OPENAI_BASE_URL", "https://api.openai.com/v1"), ("OPENAI_MODEL", "qwen3-vl-plus")];
    qwen.assert_uses_its_key_unseen();
    qwen.assert_starts_without_asking("qwen", "Type your message");
    qwen.assert_works_for_an_editor();
    qwen.assert_uses_a_gateway(key, ("OPENAI_BASE_URL", V1_GATEWAY));
}

#[test]
#[ignore = "needs Python 3.13, and PyPI"]
fn vibe_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let one_shots = ["vibe --yolo -p 'do it'", "$APPBOX run --yolo vibe -p 'do it'"];
    let kind =
        Kind { name: "vibe", host: "api.mistral.ai", key: ("MISTRAL_API_KEY", ""), one_shots };
    let path = format!("~/.local/bin:{}", program("python3.13").parent().unwrap().display());
    let vibe = Agent::fetch_into(World::with_git(), kind, &path);
    vibe.assert_uses_its_key_unseen();
    vibe.assert_sends_a_pasted_image("vibe", "Type /help", "[Image #1]");
    vibe.assert_works_for_an_editor();
    vibe.tool_call("cat README").has("hello");
}

#[test]
#[ignore = "needs npm and its registry"]
fn copilot_is_fetched_and_uses_a_token_that_reaches_no_repository() {
    let key = ("COPILOT_GITHUB_TOKEN", "github_pat_");
    let one_shots = ["copilot -p 'do it' --yolo", "$APPBOX run --yolo copilot -p 'do it'"];
    let mut copilot =
        Agent::fetch(Kind { name: "copilot", host: "api.github.com", key, one_shots });
    copilot.assert_uses_its_key_unseen();
    copilot.assert_starts_without_asking("copilot", "Copilot v");
    copilot.assert_works_for_an_editor();
    let ask = r#"$APPBOX shell copilot -c 'curl -sS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.github.com/user/repos'"#;
    copilot.shell(ask).ok().stdout.has("appbox");
    assert!(copilot.provider.server.requests().iter().all(|it| it.target() != "/user/repos"));

    copilot.variables = vec![("COPILOT_MODEL", "mock")];
    copilot.assert_uses_a_gateway(
        ("COPILOT_PROVIDER_API_KEY", "sk-"),
        ("COPILOT_PROVIDER_BASE_URL", V1_GATEWAY),
    );
}

#[test]
#[ignore = "needs npm and its registry"]
fn cline_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let one_shots =
        ["cline -P openrouter 'do it'", "$APPBOX run --yolo cline -P openrouter 'do it'"];
    let mut cline =
        Agent::fetch(Kind { name: "cline", host: "openrouter.ai", key: OPENROUTER, one_shots });
    cline.assert_uses_its_key_unseen();
    cline.assert_starts_without_asking("cline -P openrouter", "What can I do for you?");
    cline.kind.one_shots[0] = "cline -P cline 'do it'";
    cline.assert_uses_a_gateway(
        ("CLINE_API_KEY", "sk-"),
        ("CLINE_API_BASE_URL", "https://gateway.test"),
    );
}

#[test]
#[ignore = "needs npm, its registry, and rg"]
fn kilo_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let one_shots = ["kilo run --auto 'do it'", "$APPBOX run --yolo kilo run 'do it'"];
    let kilo =
        Agent::fetch(Kind { name: "kilo", host: "openrouter.ai", key: OPENROUTER, one_shots });
    kilo.assert_uses_its_key_unseen();
    kilo.assert_starts_without_asking("kilo", "Ask anything");
    kilo.with_model_in(".config/kilo/kilo.json", Agent::assert_works_for_an_editor);
    kilo.assert_uses_a_gateway(CLAUDE.key, (GATEWAY.0, V1_GATEWAY));
}
