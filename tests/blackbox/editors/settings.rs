//! `appbox editor`, and what `doctor` says of editors' settings.

use serde_json::{Value, json};

use crate::support::*;

/// With the host's own `demo` and `claude`, each of which says where it runs.
fn world_with_agents() -> World {
    let world = World::new();
    let script = "#!/bin/sh\necho \"in [$APPBOX_APP] with [$*]\" >&2";
    for (name, more) in [("demo", "acp = [\"--acp\"]"), ("claude", "")] {
        world.write_program(format!("~/tools/{name}"), script);
        world.write(
            format!("~/{name}.toml"),
            format!("name = \"{name}\"\ncommand = [\"~/tools/{name}\"]\n{more}"),
        );
    }
    world.host("$APPBOX install -y ~/demo.toml ~/claude.toml");
    world
}

fn setting(world: &World, words: &[&str]) -> Value {
    serde_json::from_str(&world.appbox(&[&["editor"], words].concat()).ok().stdout).unwrap()
}

fn warnings(world: &World, path: &str) -> String {
    let report =
        world.appbox(&["doctor", "--json"]).env("PATH", world.path_with(path)).run().stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let notes = report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "note");
    notes.map(|it| format!("{} {}\n", it["check"].as_str().unwrap(), it["cure"])).collect()
}

#[test]
fn the_setting_starts_the_agent_in_its_box_behind_the_filter_whatever_the_editors_path() {
    let world = world_with_agents();
    for words in [&["zed"][..], &["JetBrains", "demo"]] {
        let servers = setting(&world, words)["agent_servers"].as_object().unwrap().clone();
        assert_eq!(servers.keys().collect::<Vec<_>>(), ["demo (appbox)"]);
        let server = &servers["demo (appbox)"];
        assert_eq!(server["type"] == "custom", words[0] == "zed");
        let arguments =
            server["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let mut agent = world.command(server["command"].as_str().unwrap());
        agent
            .args(arguments)
            .env("PATH", "/usr/bin:/bin")
            .ok()
            .stderr
            .has("demo: in [demo] with [--acp]");
    }
    world.appbox(&["editor", "zed", "claude"]).fails(1, "claude does not speak ACP");
    world.appbox(&["editor", "zed", "dmeo"]).fails(1, "not installed");
    world.appbox(&["editor", "notepad"]).exits(2).stderr.has("jetbrains");
}

#[test]
fn the_panels_wrapper_runs_the_boxed_app_in_place_of_the_panels_own() {
    let world = world_with_agents();
    let wrapper = setting(&world, &["vscode"])["claudeCode.claudeProcessWrapper"]
        .as_str()
        .unwrap()
        .to_owned();
    let own = world.write_program("~/extension/claude", "#!/bin/sh\ntouch ~/unboxed");
    for start in [&[own.to_str().unwrap()][..], &["node", "/extension/cli.js"], &[]] {
        let mut panel = world.command(&wrapper);
        panel
            .args(start)
            .args(["--verbose", "a b"])
            .ok()
            .stderr
            .has("in [claude] with [--verbose a b]");
    }
    assert!(!world.exists("~/unboxed"));
    world.appbox(&["uninstall", "claude", "-y"]).ok();
    assert!(!world.exists(&wrapper));
    world.appbox(&["editor", "vscode"]).fails(1, "appbox install claude");
}

#[test]
fn doctor_names_each_server_that_misses_the_box_or_the_filter() {
    let world = world_with_agents();
    let (shim, appbox) = (world.text("~/.local/bin/demo"), binary());
    let mut servers = setting(&world, &["zed"])["agent_servers"].clone();
    for (name, server) in [
        ("by shim", json!({ "command": shim, "args": ["--acp"] })),
        ("by name", json!({ "command": "demo", "args": ["--acp"] })),
        ("another", json!({ "command": "demolish", "args": ["--model", "claude-1"] })),
        ("direct", json!({ "command": world.text("~/tools/demo"), "args": ["--acp"] })),
        ("by npx", json!({ "command": "npx", "args": ["-y", "@makers/demo-cli@latest"] })),
        ("remote", json!({ "command": "ssh", "args": ["demo", "agent"] })),
        ("one-shot", json!({ "command": appbox, "args": ["exec", "demo", "--acp"] })),
        (
            "by variable",
            json!({ "command": shim, "args": ["--acp"], "env": { "APPBOX_FLAGS": "--acp=false" } }),
        ),
        ("claude-acp", json!({ "type": "registry" })),
        ("unknown flag", json!({ "command": shim, "args": ["--serve"] })),
        (
            "turned off",
            json!({ "command": appbox, "args": ["run", "--acp=false", "demo", "--acp"] }),
        ),
    ] {
        servers[name] = server;
    }
    world.write(
        "~/.config/zed/settings.json",
        format!("\u{feff}// Mine.\r\n{{ \"agent_servers\": {servers:#},\r\n}}"),
    );
    let said = warnings(&world, "~/.local/bin");
    for name in ["direct", "by npx"] {
        said.has(&format!("\"{name}\" in ~/.config/zed/settings.json starts demo outside any box"));
    }
    said.has("starts claude outside").has("appbox editor zed demo");
    for name in ["unknown flag", "turned off", "by variable", "one-shot"] {
        said.has(&format!(
            "\"{name}\" in ~/.config/zed/settings.json starts demo in its box, but with no filter"
        ));
    }
    said.lacks("remote").lacks("(appbox)").lacks("by shim").lacks("by name").lacks("another");
    warnings(&world, "~/.local/bin:~/tools").has("\"by name\"").has("unless the editor's PATH");

    world.write("~/.config/zed/settings.json", "{ oops");
    world.write("~/.jetbrains/acp.json", json!({ "agent_servers": servers }).to_string());
    warnings(&world, "~/.local/bin")
        .has("zed/settings.json is not JSON")
        .has("appbox editor jetbrains demo");
}

#[test]
fn doctor_names_the_panel_and_neovim_until_they_have_the_setting() {
    let world = world_with_agents();
    let said = || warnings(&world, "~/.local/bin");
    world.write("~/.config/nvim/init.lua", "-- codecompanion, for demo\nvim.o.number = true");
    world.write("~/.config/Code/User/settings.json", "");
    said().lacks("any box").lacks("not JSON");

    world.write("~/.vscode/extensions/anthropic.claude-code-2.1.0-linux-x64/package.json", "{}");
    let plugin = "~/.config/nvim/lua/plugins/ai.lua";
    world.write(
        plugin,
        "return { 'avante.nvim', opts = { acp_providers = { x = { command = 'demo' } } } }",
    );
    said()
        .has("appbox editor vscode claude")
        .has("plugins/ai.lua names demo")
        .has("appbox editor neovim demo");

    world.host(&format!("$APPBOX editor vscode > ~/.config/Code/User/settings.json; $APPBOX editor neovim > {plugin}"));
    said().lacks("any box");

    world.host(&format!("echo 'other = {{ command = \"/opt/demo\" }}' >> {plugin}"));
    world.write("~/.config/Code/User/profiles/1/settings.json", "{}");
    said().has("ai.lua names demo").has("profiles/1/settings.json");
}

#[test]
#[ignore = "needs nvim"]
fn neovim_reads_its_setting_whatever_is_in_appboxs_path() {
    let world = world_with_agents();
    let dir = "~/o'dd \"é\" \\1 ]]";
    world.host("mkdir ~/odd; ln -s $APPBOX ~/odd/appbox");
    std::fs::rename(world.path("~/odd"), world.path(dir)).unwrap();
    let setting = world.appbox(&["editor", "nvim"]).env("PATH", world.path_with(dir)).ok().stdout;
    let plugins = r#"
        local function try(words) io.stdout:write(words[1], " ", vim.fn.system(words, "\n")) end
        package.loaded["codecompanion.adapters"] = { extend = function(_, adapter) return adapter end }
        package.loaded.codecompanion = { setup = function(it) try(it.adapters.acp.demo_appbox().commands.default) end }
        package.loaded.avante = { setup = function(it)
            local provider = it.acp_providers.demo_appbox
            try({ provider.command, unpack(provider.args) })
        end }
    "#;
    world.write("init.lua", plugins.to_owned() + &setting);
    let said =
        world.command(program("nvim")).args(["--headless", "-u", "init.lua", "+q"]).ok().stdout;
    assert_eq!(
        said,
        format!("{}/appbox demo: in [demo] with [--acp]\n", world.text(dir)).repeat(2)
    );
}
