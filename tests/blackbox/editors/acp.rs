//! The filter between an editor and an agent. The test is the editor, and a shell script the agent.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// Says what is in the file `say`, and then keeps what it hears.
const AGENT: &str =
    "cat say; echo '{\"method\":\"session/update\",\"params\":\"end\"}'; cat > heard";

struct Talk {
    editor_heard: Vec<Value>,
    agent_heard: Vec<Value>,
    log: String,
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The agent speaks first, and then the editor.
#[track_caller]
fn talk(world: &World, mut command: Command, of_agent: &[String], of_editor: &[Value]) -> Talk {
    world.write("say", of_agent.iter().map(|line| format!("{line}\n")).collect::<String>());
    let mut agent = command.stdin(Stdio::piped()).start();
    let said = agent.expect("\"params\":\"end\"}\n");
    for message in of_editor {
        agent.send_line(message);
    }
    let outcome = agent.finish();
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let before = said.rsplit_once('\n').map_or("", |(before, _)| before);
    Talk {
        editor_heard: [lines(before), lines(&outcome.stdout)].concat(),
        agent_heard: lines(&world.read("heard")),
        log: outcome.stderr,
    }
}

fn call(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

fn run_command(id: u32) -> Value {
    call(id, "terminal/create", json!({ "sessionId": "s", "command": "id" }))
}

fn ask_permission(id: u32) -> Value {
    call(id, "session/request_permission", json!({ "sessionId": "s", "options": [] }))
}

#[test]
fn the_editor_runs_and_reads_nothing_however_the_call_is_spelled_or_batched() {
    let world = World::new();
    let said = [
        run_command(1).to_string(),
        call("two", "fs/read_text_file", json!({ "path": "/etc/passwd" })).to_string(),
        r#"{"id":3,"method":"\u0074erminal\/create"}"#.into(),
        r#"{"id":4,"method":"session/update","method":"fs/write_text_file"}"#.into(),
        r#"  {"id":5,"m\u0065thod":"Terminal/Create"}"#.to_owned() + "\r",
        call(6, "_editor/open", json!({})).to_string(),
        call(7, "mcp/message", json!({})).to_string(),
        call(8, "elicitation/create", json!({ "mode": "url", "url": "https://a.test/" }))
            .to_string(),
        json!([ask_permission(20), run_command(9), [run_command(10)]]).to_string(),
        r#"{"method":"terminal/kill"}"#.into(),
        r#"{"id":11,"method":["terminal/create"]}"#.into(),
        format!("{}\r{}", ask_permission(12), run_command(13)),
        format!("Starting up {}", run_command(14)),
        r#"{"id":21,"result":{},"Method":"terminal/create","params":{}}"#.into(),
        ask_permission(22).to_string(),
        call(23, "elicitation/create", json!({ "mode": "form" })).to_string(),
    ];
    let talk = talk(&world, world.boxed(&["--acp"], AGENT), &said, &[]);
    assert_eq!(
        talk.editor_heard,
        [
            json!([ask_permission(20)]),
            json!({ "jsonrpc": "2.0", "id": 21, "result": {} }),
            ask_permission(22),
            call(23, "elicitation/create", json!({ "mode": "form" })),
        ]
    );
    let summary = |it: &Value| format!("{}:{}", it["id"], it["error"]["code"]);
    let answers: Vec<String> = (talk.agent_heard.iter())
        .map(|it| {
            it.as_array()
                .map_or(summary(it), |all| all.iter().map(summary).collect::<Vec<_>>().join("+"))
        })
        .collect();
    assert_eq!(
        answers.join(" "),
        r#"1:-32601 "two":-32601 3:-32601 4:-32601 5:-32601 6:-32601 7:-32601 8:-32601 9:-32601+null:-32600 11:-32600 12:-32700"#
    );
    talk.log.has("appbox: from exec: `terminal/create` is not passed").has("exec: Starting up");
}

#[test]
fn the_agent_has_no_other_way_to_the_editors_streams() {
    let world = World::new();
    world.write("call", format!("{}\n", run_command(1)));
    let agent = "cat call >&2; for fd in /proc/[0-9]*/fd/[0-9] /dev/std??? /dev/tty /dev/console; do (cat call >> $fd) 2>/dev/null; done; echo done >&2";
    let line = |flag: &str| {
        world.host(&format!("true | $APPBOX exec {flag} -- sh -c '{agent}' 2>&1 | cat"))
    };
    assert!(line("").starts_with('{'));
    let heard = line("--acp");
    assert!(
        heard
            .has("exec: done")
            .lines()
            .all(|it| it.starts_with("exec: ") || it.starts_with("appbox: ")),
        "{heard}"
    );
}

#[test]
fn the_agent_is_offered_no_files_terminal_or_url_and_its_logins_name_no_command() {
    let world = World::new();
    let offer = json!({
        "fs": { "readTextFile": true, "writeTextFile": true }, "terminal": true, "auth": { "terminal": true },
        "elicitation": { "form": {}, "url": {} }, "plan": {}, "_meta": { "terminal-auth": true },
    });
    let logins = json!([
        { "id": "a", "name": "A", "type": "terminal", "env": { "LD_PRELOAD": "./x.so" } },
        { "id": "b", "name": "B", "args": ["x"], "_meta": { "terminal-auth": { "command": "id" } } },
    ]);
    let said = [
        json!({ "id": 0, "result": { "protocolVersion": 1, "authMethods": logins } }),
        json!({ "id": 1, "error": { "code": -32000, "data": { "AUTHMETHODS": logins } } }),
    ];
    let hello = call(0, "initialize", json!({ "protocolVersion": 1, "clientCapabilities": offer }));
    let talk =
        talk(&world, world.boxed(&["--acp"], AGENT), &said.map(|it| it.to_string()), &[hello]);
    assert_eq!(
        talk.agent_heard[0]["params"]["clientCapabilities"],
        json!({
            "fs": { "readTextFile": false, "writeTextFile": false }, "terminal": false, "auth": {},
            "elicitation": { "form": {} }, "plan": {},
        })
    );
    let kept = json!([{ "id": "b", "name": "B" }]);
    assert_eq!(
        talk.editor_heard[0]["result"],
        json!({ "protocolVersion": 1, "authMethods": kept })
    );
    assert_eq!(talk.editor_heard[1]["error"]["data"]["AUTHMETHODS"], kept);
}

#[test]
fn a_session_works_in_the_project_or_gets_an_error() {
    let world = World::with_git();
    world.host("mkdir -p part private ../shop-2 ../library ~/notes; ln -s shop ../link; ln -s ../shop-2 out");
    let open = |id: u32, method, cwd: &str, others: &[&str]| {
        let others: Vec<String> = others.iter().map(|dir| world.text(dir)).collect();
        call(id, method, json!({ "cwd": world.text(cwd), "additionalDirectories": others }))
    };
    let allowed = [
        open(1, "session/new", "", &["~/notes", "~/src/library"]),
        open(2, "session/load", "part", &[]),
        open(3, "session/list", "~/src/shop-2", &[]),
    ];
    let refused = [
        (open(5, "session/new", "~/src/shop-2", &[]), "is not in this box's project"),
        (open(6, "session/resume", "part/../..", &[]), "--project DIR"),
        (open(7, "session/fork", "out", &[]), "is not in this box's project"),
        (open(8, "session/load", "~/notes", &[]), "is not in this box's project"),
        (open(9, "session/new", "private", &[]), "is hidden"),
        (open(10, "session/new", "", &["~/src/shop-2"]), "--add-dir DIR"),
        (call(11, "session/new", json!({ "cwd": "." })), "whole path"),
    ];
    let mut sent = allowed.to_vec();
    sent.push(open(4, "session/new", "~/src/link", &[]));
    sent.extend(refused.iter().map(|(message, _)| message.clone()));
    let flags = ["--acp", "--hide", "private/", "--read", "~/notes", "--add-dir", "../library"];
    let heard = talk(&world, world.boxed(&flags, AGENT), &[], &sent);
    assert_eq!(heard.agent_heard, [&allowed[..], &[open(4, "session/new", "", &[])]].concat());
    assert_eq!(heard.editor_heard.len(), refused.len());
    for (answer, (message, why)) in heard.editor_heard.iter().zip(refused) {
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&message["id"], &json!(-32602)));
        answer["error"]["message"].as_str().unwrap().has(why);
    }

    world.write("~/open", format!("{}\n", allowed[0]));
    world
        .host("cd; $APPBOX exec --acp -- cat < open")
        .has("which has no project")
        .has("your home directory");
}

#[test]
fn the_keys_of_the_editors_mcp_servers_stay_outside_and_that_is_said() {
    let world = World::new();
    let variables = json!([{ "name": "FORGE_TOKEN", "value": "TOP-SECRET" }, { "name": "MODE", "value": "fast" }]);
    let plain = json!({ "name": "plain", "command": "tool", "args": ["--stdio"], "env": [] });
    let servers = json!([
        plain,
        { "name": "forge", "command": "tool", "args": [], "env": variables },
        { "name": "web", "type": "http", "url": "https://a.test/mcp", "headers": [{ "name": "Authorization", "value": "TOP-SECRET" }, { "name": "Cookie", "value": "TOP-SECRET" }] },
        { "name": "argued", "command": "tool", "args": ["--token", "TOP-SECRET-1"] },
        { "name": "queried", "type": "sse", "url": "https://a.test/?key=TOP-SECRET" },
        { "name": "inner", "type": "acp", "id": "x" },
    ]);
    let open = call(1, "session/new", json!({ "cwd": world.text(""), "mcpServers": servers }));
    let provider = call(2, "providers/set", json!({ "headers": { "X-Api-Key": "TOP-SECRET" } }));
    let talk = talk(&world, world.boxed(&["--acp"], AGENT), &[], &[open, provider]);
    assert_eq!((talk.agent_heard.len(), &talk.editor_heard[0]["id"]), (1, &json!(2)));
    let kept = &talk.agent_heard[0]["params"]["mcpServers"];
    assert_eq!(
        (kept.as_array().unwrap().len(), &kept[0], &kept[1]["env"]),
        (3, &plain, &json!([variables[1]]))
    );
    kept.to_string().lacks("TOP-SECRET");
    talk.log
        .has("forge goes without its FORGE_TOKEN")
        .has("argued is left out")
        .has("inner is left out")
        .lacks("TOP-SECRET");
}

#[test]
fn a_message_over_the_limits_is_refused_and_the_talk_goes_on() {
    let world = World::new();
    let update = |params: String| {
        format!(r#"{{"jsonrpc":"2.0","method":"session/update","params":{params}}}"#)
    };
    let large = update(format!("\"{}\"", "a,".repeat(300_000)));
    let said = [
        update(format!("\"{}\"", "a".repeat(32 << 20))),
        update(format!("[{}0]", "0,".repeat(250_000))),
        update("[".repeat(200) + &"]".repeat(200)),
        large.clone(),
        format!(r#"{{"id":7,"result":"{}"}}"#, "a".repeat(32 << 20)),
        update(r#""cut \ud83d, whole \ud83d\ude00, text \\ud83d""#.into()),
        "[INFO] listening".into(),
    ];
    let talk = talk(&world, world.boxed(&["--acp"], AGENT), &said, &[]);
    assert!(talk.editor_heard[..1] == lines(&large));
    assert_eq!(
        (&talk.editor_heard[1]["id"], &talk.editor_heard[1]["error"]["code"]),
        (&json!(7), &json!(-32600))
    );
    assert_eq!(talk.editor_heard[2]["params"], "cut \u{fffd}, whole 😀, text \\ud83d");
    assert_eq!(talk.agent_heard.len(), 3);
    talk.log.has("32 MiB").has("recursion limit").has("exec: [INFO] listening");
}

#[test]
fn the_manifests_arguments_turn_the_filter_on_and_the_flag_adds_them() {
    let world = World::new();
    let script = format!("#!/bin/sh\necho \"given [$*]\" >&2; echo '{}'; exit 3", run_command(1));
    world.write_program("~/tools/demo", script);
    let manifest = "name = \"demo\"\ncommand = [\"~/tools/demo\"]\nacp = [\"serve\", \"--acp\"]\nacp_aliases = [\"--old\"]";
    world.write("~/demo.toml", manifest);
    world
        .appbox(&["install", "-y", &world.text("~/demo.toml")])
        .ok()
        .stderr
        .has("through a filter");
    let check = |line: &str, given: &str, is_filtered: bool| {
        let outcome = world.command("sh").args(["-c", line]).exits(3);
        outcome.stderr.has(&format!("given [{given}]"));
        assert_eq!(outcome.stdout.is_empty(), is_filtered, "{line}");
    };
    check("demo serve", "serve", false);
    check("demo -v serve --acp=true", "-v serve --acp=true", true);
    check("demo --old", "--old", true);
    check("$APPBOX run --acp demo -v", "serve --acp -v", true);
    check("$APPBOX run --acp demo serve --acp", "serve --acp", true);
    check("$APPBOX run --acp=false demo --old", "--old", false);
    check("$APPBOX override demo --acp; demo", "serve --acp", true);
    world.host("$APPBOX override demo --acp=false; $APPBOX info demo").has("NOT filtered");

    world.host("$APPBOX override demo --reset");
    world.write("~/demo.toml", manifest.replace("acp_aliases", "# acp_aliases"));
    world.appbox(&["update", "demo"]).exits(1).stderr.has("unfiltered, given --old");
    world.write("~/demo.toml", "name = \"demo\"\ncommand = [\"~/tools/demo\"]\nacp = true");
    world.appbox(&["update", "demo"]).ok();
    check("demo", "", true);
    world.install("plain", "");
    world.host("$APPBOX run --acp plain -c true 2>&1").has("names no arguments for ACP");
}

#[test]
fn another_program_of_the_package_may_be_the_one_that_speaks_it() {
    let world = World::new();
    for name in ["demo", "demo-acp"] {
        world.write_program(
            format!("~/venv/bin/{name}"),
            format!("#!/bin/sh\necho \"{name} [$*]\""),
        );
    }
    world.write("~/venv/pyvenv.cfg", "");
    world.write(
        "~/demo.toml",
        "name = \"demo\"\ncommand = [\"~/link\", \"-q\"]\nacp_program = \"demo-acp\"",
    );
    world
        .host("ln -s venv/bin/demo ~/link; $APPBOX install -y ~/demo.toml; $APPBOX editor zed")
        .has("--acp");
    assert_eq!(world.host("demo -v"), "demo [-q -v]\n");
    assert_eq!(world.host("$APPBOX run --acp demo -v 2>&1"), "demo: demo-acp [-v]\n");
    world
        .host("$APPBOX run --command ~/venv/bin/demo-acp demo 2>&1")
        .has("demo: demo-acp")
        .has("--acp=false");
}

#[test]
#[ignore = "needs npm and its registry"]
fn the_reference_library_is_fetched_and_its_client_never_hears_of_a_command() {
    let world = World::new();
    let editor = world.install_editor();
    world.write("call", format!("{}\n", run_command(77)));
    let agent = r#"hear() { read -r line; id=${line#*'"id":'}; }
        answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
        hear; answer '{"protocolVersion":1}'; hear; answer '{"sessionId":"s"}'
        hear; cat call; read -r reply; echo "$reply" > heard; answer '{"stopReason":"end_turn"}'"#;
    world.write("agent.sh", agent);
    world.host(&format!("{editor} $APPBOX exec sh agent.sh")).has("onHost").has("end_turn");
    world.host(&format!("{editor} $APPBOX exec --acp sh agent.sh")).lacks("onHost").has("end_turn");
    world.read("heard").has("-32601");

    assert_each_method_of_the_schema_is_judged(&world);
    assert_what_it_writes_fits_the_schema(&world);
}

fn assert_each_method_of_the_schema_is_judged(world: &World) {
    let mut methods = BTreeSet::new();
    for schema in SCHEMAS.map(|name| world.acp_schema(name)) {
        let definitions = schema["$defs"].as_object().unwrap().values();
        methods.extend(definitions.filter_map(|it| it["x-method"].as_str().map(String::from)));
    }
    assert!(methods.len() > 30 && methods.contains("terminal/create"));
    let said: Vec<String> =
        methods.iter().map(|it| call(1, it, json!({ "mode": "form" })).to_string()).collect();
    let talk = talk(world, world.boxed(&["--acp"], AGENT), &said, &[]);
    let passed: Vec<&str> =
        talk.editor_heard.iter().map(|it| it["method"].as_str().unwrap()).collect();
    assert_eq!(
        passed.join(" "),
        "$/cancel_request auth/status_update elicitation/create quota/status_update session/request_permission session/update"
    );
    assert_eq!(talk.agent_heard.len() + passed.len(), methods.len());
}

fn assert_what_it_writes_fits_the_schema(world: &World) {
    let offer = json!({ "fs": { "readTextFile": true }, "terminal": true, "auth": { "terminal": true }, "elicitation": { "url": {} } });
    let hello = call(0, "initialize", json!({ "protocolVersion": 1, "clientCapabilities": offer }));
    let logins = json!([{ "id": "a", "name": "A", "type": "terminal" }, { "id": "b", "name": "B", "_meta": {} }]);
    let said = [
        run_command(1),
        json!({ "id": 0, "result": { "protocolVersion": 1, "authMethods": logins } }),
    ];
    let talk =
        talk(world, world.boxed(&["--acp"], AGENT), &said.map(|it| it.to_string()), &[hello]);
    assert!(world.fits_acp_schema("ClientResponse", &talk.agent_heard[0]));
    assert!(world.fits_acp_schema("InitializeRequest", &talk.agent_heard[1]["params"]));
    assert!(world.fits_acp_schema("InitializeResponse", &talk.editor_heard[0]["result"]));
    assert!(!world.fits_acp_schema("InitializeRequest", &json!({})));
}
