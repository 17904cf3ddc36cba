//! `--preset work` with real tools: packages with no grant, and the rest at a keypress.

use std::net::TcpStream;
use std::process::Command;

use super::{Agent, CLAUDE};
use crate::support::*;

const MCP: &str = r#"{"mcpServers":{"memory":{"command":"npx","args":["-y","@modelcontextprotocol/server-memory"]}}}"#;
/// Only those who have logged in may read or publish.
const VERDACCIO: &str =
    "storage: storage\nweb: { enable: false }\nauth: { htpasswd: { file: users } }
packages: { '**': { access: $authenticated, publish: $authenticated } }";

/// A private registry on loopback with `@shop/cart` in it, to which the user is logged in. Returns
/// it, and the user's token.
fn verdaccio(world: &World) -> (Running, String) {
    let (port, config) = (unused_port(), world.write("~/verdaccio/config.yaml", VERDACCIO));
    let mut server = world.command(program("verdaccio"));
    let server = server.arg("-c").arg(config).args(["-l", &format!("127.0.0.1:{port}")]).start();
    eventually("verdaccio listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let account = world.host(&format!(
        r#"curl -sS -X PUT -H 'Content-Type: application/json' -d '{{"name":"me","password":"made-up"}}' \
            127.0.0.1:{port}/-/user/org.couchdb.user:me"#
    ));
    let account: serde_json::Value = serde_json::from_str(&account).unwrap();
    let token = account["token"].as_str().unwrap();
    let url = format!("//127.0.0.1:{port}/");
    world.write(
        "~/.npmrc",
        format!("@shop:registry=http:{url}\n{url}:_authToken={token}\nupdate-notifier=false\n"),
    );
    world.write("~/cart/package.json", r#"{ "name": "@shop/cart", "version": "1.0.0" }"#);
    world.host("cd ~/cart; npm publish");
    (server, token.into())
}

#[test]
#[ignore = "needs tmux, npm, uv, cargo and verdaccio, and their registries"]
fn claude_is_fetched_and_works_under_the_preset_with_no_grant_but_a_keypress() {
    let mut claude = Agent::fetch(CLAUDE);
    let world = &claude.world;
    world.install_rustup();
    world.copy_into(&[program("uv").canonicalize().unwrap()], "~/.local/bin");
    claude.path = world.path_with("~/.local/bin:~/.cargo/bin");
    let (_verdaccio, token) = verdaccio(world);
    let shell = |line: &str| -> Command {
        let mut shell = claude.shell(line);
        shell.with_real_registries();
        shell
    };
    answer_claudes_own_questions(&claude);
    shell("$APPBOX install -y claude --preset work").ok_in_time().stderr.has("learning");

    let port = unused_port();
    let task = format!(
        r#"exec >proof.txt 2>&1; set -x
        mkdir web; cd web; npm init -y; npm install ms @shop/cart; ls node_modules/@shop
        (cd node_modules/@shop/cart; npm version major; npm publish); cd ..
        uv init -q api; (cd api; uv add six; uv run python -c 'import six; print("six", "works")')
        cargo new tool; (cd tool; cargo add itoa; cargo run)
        cat ~/.npmrc; env
        curl -sS http://elsewhere.test/
        node -e 'require("http").createServer((_, reply) => reply.end("dev server", () => process.exit())).listen({port})'"#
    );
    world.write("task.sh", task);
    world.write("mcp.json", MCP);
    claude.provider.will_run("sh task.sh");
    let tmux = Tmux::start(world, shell);
    tmux.enter("claude --mcp-config mcp.json --permission-mode acceptEdits --allowedTools Bash");
    tmux.shows("accept edits");
    tmux.enter("/mcp").shows(" tools");
    tmux.press(&["Escape"]).shows("accept edits");
    assert_eq!(world.requests(), [""; 0]);

    tmux.enter("do the work");
    tmux.until("curl waits", || world.requests().contains(&"waiting elsewhere.test:80".into()));
    assert!(claude.off_the_list.requests().is_empty());
    tmux.answer_in_menu("Let claude reach elsewhere.test?", "o");
    tmux.shows("do the work");
    world.await_request(&format!("listening localhost:{port}"));
    tmux.answer_in_menu(&format!("port {port}"), "h");
    assert_eq!(world.host(&format!("curl -sS localhost:{port}")), "dev server");
    tmux.shows(Provider::DONE).has("do the work");

    let proof = world.read("proof.txt");
    proof.has("added 2 packages").has("six works").has("Hello, world!").has("reached");
    proof.has("@packages allows only downloads").lacks(&token);
    assert_eq!(world.host("npm view @shop/cart versions --json | tr -d ' \n'"), r#"["1.0.0"]"#);
    let mut prompts = claude.provider.server.requests().into_iter();
    assert!(prompts.any(|it| String::from_utf8_lossy(&it.body).contains("mcp__memory__")));
    let is_audit = |line: &serde_json::Value| {
        line["method"] == "POST" && line["rule"].to_string().contains("@packages")
    };
    assert!(world.log(&["claude"]).iter().any(is_audit));
    let refused = world.log(&["claude", "--denied"]);
    let refused: Vec<_> = refused.iter().filter(|line| line["rule"].is_null()).collect();
    assert!(refused.len() == 1 && refused[0]["method"] == "PUT", "{refused:?}");
}

/// As a user has answered who has run it in this project before.
pub fn answer_claudes_own_questions(claude: &Agent) {
    let placeholder =
        claude.shell("$APPBOX shell claude -c 'printf %s $ANTHROPIC_API_KEY'").ok().stdout;
    let answers = serde_json::json!({
        "hasCompletedOnboarding": true,
        "projects": { claude.world.project.to_str().unwrap(): { "hasTrustDialogAccepted": true } },
        "customApiKeyResponses": { "approved": [placeholder[placeholder.len() - 20..]] },
    });
    claude.world.write("~/.var/app/claude/.claude.json", answers.to_string());
}
