//! A login stays out of an export, and outlives a reset or a restore, wherever the app keeps it.

use crate::support::*;

/// With a stand-in for each catalogue agent, whose home `files` fills.
fn world_with(app: &str, files: &[(&str, &str)]) -> World {
    let world = World::new();
    world.write_program(format!("~/bin/{app}"), "#!/bin/sh\necho 999.0.0");
    world.host(&format!("PATH=~/bin:$PATH $APPBOX install -y {app}"));
    for (file, text) in files {
        world.write(format!("~/.var/app/{app}/{file}"), text);
    }
    world
}

fn everything_in(world: &World, app: &str) -> String {
    world.host(&format!("find ~/.var/app/{app} -type f -exec cat {{}} +"))
}

const CLAUDE: [(&str, &str); 4] = [
    (
        ".claude.json",
        r#"{"primaryApiKey":"LOGIN-1","theme":"SETTING","mcpServers":{"a":{"command":"x","env":{"T":"TOKEN"}}}}"#,
    ),
    (".claude/.credentials.json", "LOGIN-2"),
    (".claude/backups/.claude.json.backup.1", r#"{"primaryApiKey":"TOKEN"}"#),
    (".claude.json.corrupted.1", r#"{"primaryApiKey":"TOKEN"#),
];

#[test]
fn no_agents_login_is_in_an_export_and_keep_login_keeps_them_all() {
    let gemini = [
        (".gemini/gemini-credentials.json", "LOGIN-1"),
        (".gemini/mcp-oauth-tokens.json", "LOGIN-2"),
        (
            ".gemini/settings.json",
            r#"{"theme":"SETTING","mcpServers":{"a":{"headers":{"a":"TOKEN"}}}}"#,
        ),
    ];
    let codex = [
        (".codex/auth.json", "LOGIN-1"),
        (".codex/.credentials.json", "LOGIN-2"),
        (".codex/config.toml", "model = 'SETTING'\n[mcp_servers.a]\nenv = { T = 'TOKEN' }"),
    ];
    let aider =
        [(".aider.conf.yml", "model: SETTING\nopenai-api-key: LOGIN-1\napi-key:\n- a=LOGIN-2")];
    for (app, files) in
        [("claude", &CLAUDE[..]), ("gemini", &gemini), ("codex", &codex), ("aider", &aider)]
    {
        let world = world_with(app, files);
        world.appbox(&["export", app, "x.tar.zst"]).ok().stderr.has("login is left out");
        world.host("PATH=~/bin:$PATH $APPBOX import -y x.tar.zst --as copy");
        everything_in(&world, "copy").has("SETTING").lacks("LOGIN").lacks("TOKEN");

        world.appbox(&["reset", app, "-y", "--keep-login"]).ok();
        everything_in(&world, app).has("LOGIN-1").has("LOGIN-2").lacks("SETTING").lacks("TOKEN");
    }
}

#[test]
fn restore_keeps_the_current_login_unless_told_otherwise() {
    let world = world_with("claude", &CLAUDE);
    world.appbox(&["snapshot", "claude", "old"]).ok();
    world.host("cd ~/.var/app/claude; sed -i 's/LOGIN/RENEWED/; s/SETTING/LATER/' .claude.json .claude/.credentials.json");
    world.appbox(&["restore", "claude", "old", "-y"]).ok().stderr.has("current login is kept");
    everything_in(&world, "claude")
        .has("RENEWED-1")
        .has("RENEWED-2")
        .has("SETTING")
        .lacks("LOGIN")
        .lacks("LATER");

    for prepare in [
        "$APPBOX restore claude old -y --with-login",
        "$APPBOX reset claude -y; $APPBOX restore claude old -y",
    ] {
        world.host(prepare);
        everything_in(&world, "claude").has("LOGIN-1").has("LOGIN-2").lacks("RENEWED");
    }
}

#[test]
fn adopt_warns_that_a_login_now_exists_twice() {
    let world = world_with("claude", &[]);
    world.write("~/.claude/settings.json", "{}");
    world.appbox(&["adopt", "claude"]).ok().stderr.lacks("twice");
    world.write("~/.claude/.credentials.json", "{}");
    world.appbox(&["adopt", "claude"]).ok().stderr.has("not copied").has("--with-login");
    world
        .appbox(&["adopt", "claude", "--with-login"])
        .ok()
        .stderr
        .has("twice")
        .has("logs the other out");
}

#[test]
fn the_command_that_undoes_an_adoption_brings_the_boxs_own_login_back() {
    let world = world_with("claude", &CLAUDE);
    world.write("~/.claude/.credentials.json", "THE-HOSTS");
    let said = world.appbox(&["adopt", "claude", "-y", "--with-login"]).ok().stderr;
    let undo = said.split("To undo: appbox").nth(1).unwrap().lines().next().unwrap();
    world.host(&format!("$APPBOX {undo} -y"));
    everything_in(&world, "claude").has("LOGIN-1").lacks("THE-HOSTS");
}

#[test]
fn the_usual_tools_logins_are_in_no_export() {
    let world = world_with("claude", &[]);
    world.host("cd ~/.var/app/claude; echo TOKEN > .git-credentials; echo KEPT > .gitconfig");
    world.host(
        "$APPBOX export claude x.tar.zst; PATH=~/bin:$PATH $APPBOX import -y x.tar.zst --as copy",
    );
    everything_in(&world, "copy").has("KEPT").lacks("TOKEN");
}

#[test]
fn a_symlink_in_place_of_a_mixed_file_leads_nowhere_outside() {
    let world = world_with("claude", &[]);
    let outside = world.write("~/outside.json", r#"{"primaryApiKey":"OUTSIDE","b":"OUTSIDE"}"#);
    world.host(&format!("ln -s {} ~/.var/app/claude/.claude.json", outside.display()));
    world.host("$APPBOX snapshot claude old; $APPBOX restore claude old -y; $APPBOX export claude x.tar.zst
                PATH=~/bin:$PATH $APPBOX import -y x.tar.zst --as copy; $APPBOX reset claude -y --keep-login");
    (everything_in(&world, "copy") + &everything_in(&world, "claude")).lacks("OUTSIDE");
    world.read("~/outside.json").has("primaryApiKey");
}
