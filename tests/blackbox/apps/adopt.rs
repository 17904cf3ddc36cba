//! Bringing an app's settings over from the real home.

use crate::support::*;

const SETTINGS: &str = "[home]\nadopt = [\".demo\", \".config/demo\", \".demorc\", \".absent\"]";

#[test]
fn settings_are_merged_in_and_the_old_home_is_kept() {
    let world = World::new();
    world.install("demo", SETTINGS).stderr.has("gets copies of your ~/.demo");
    world.appbox(&["adopt", "demo"]).ok().stderr.has("nothing to adopt");
    world.write("~/.demo/settings", "yours\n");
    world.write("~/.ssh/id_rsa", "PRIVATE");
    world.write("~/dotfiles/demo/theme", "dark\n");
    world.write("~/.demorc", "rc\n");
    world.host(
        "mkdir -p ~/.config; ln -s ../dotfiles/demo ~/.config/demo; ln -s ../.ssh ~/.demo/keys",
    );
    world.run("demo", "mkdir ~/.demo; echo own | tee ~/.demo/settings ~/.demo/history").ok();

    world
        .appbox(&["adopt", "demo"])
        .ok()
        .stderr
        .has("~/.demo, ~/.config/demo, ~/.demorc into")
        .has("~/.demo/keys");
    let seen = world.run("demo", "cd; cat .demo/settings .demo/history .config/demo/theme .demorc; echo changed > .demo/settings");
    assert_eq!({ seen }.ok().stdout, "yours\nown\ndark\nrc\n");
    assert_eq!(world.host("cat ~/.demo/settings; grep -rl PRIVATE ~/.var || true"), "yours\n");
    assert_eq!(world.host("$APPBOX restore demo -y; demo -c 'cat ~/.demo/settings'"), "own\n");
}

#[test]
fn symlinks_that_an_app_planted_steer_neither_end_of_the_copy() {
    let world = World::new();
    world.install("demo", SETTINGS);
    for file in ["~/.demo/file", "~/.config/demo/file", "~/.demorc"] {
        world.write(file, "setting");
    }
    world.write("~/precious/file", "PRECIOUS");
    world
        .run(
            "demo",
            &format!(
                "cd; ln -s {0} .demo; ln -s {0} .config; ln -s {0}/file .demorc",
                world.text("~/precious")
            ),
        )
        .ok();
    world.appbox(&["adopt", "demo"]).ok();
    assert_eq!(
        world.host("cd ~/precious; ls; cat file ~/.var/app/demo/.config/demo/file"),
        "file\nPRECIOUSsetting"
    );

    world.host("rm -r ~/.demo; ln -s src/shop/settings ~/.demo");
    world.run("demo", &format!("ln -s {} settings", world.text("~/precious"))).ok();
    world.appbox(&["adopt", "demo"]).fails(1, "a box has been able to write");
}

#[test]
fn appboxs_own_files_are_never_adopted() {
    let world = World::new();
    for path in [".local", ".local/share/appbox/secrets", ".var/app/other", ".config"] {
        world.install("demo", &format!("[home]\nadopt = [\"{path}\"]"));
        world.appbox(&["adopt", "demo"]).fails(1, "appbox's own files");
    }
    assert_eq!(world.host("ls -A ~/.var/app/demo"), "");
}

/// A home in which claude's settings are read-only links into a repository.
fn with_dotfiles() -> World {
    let world = World::new();
    world.write_program("~/.local/bin/claude", "#!/bin/sh\nexec sh \"$@\"");
    world.write(
        "~/dotfiles/settings.json",
        r#"{"permissions":{"deny":["Bash(rm:*)"]},"env":{"A":"1","GH_TOKEN":"SECRET","DB":"postgres://me:SECRET@db"}}"#,
    );
    world.write("~/dotfiles/AGENTS.md", "be brief\n");
    world.write("~/dotfiles/skills/one/SKILL.md", "a skill\nAPI_KEY=\"your-key-here\"\n");
    world.write("~/dotfiles/skills/one/.env", "SECRET");
    world.write("~/dotfiles/skills/.git/config", "SECRET");
    world.write_program("~/dotfiles/hook", "#!/bin/sh\necho hooked");
    world.write("~/.claude/.credentials.json", "SECRET");
    world.write("~/.claude/projects/client/1.jsonl", "SECRET history");
    world.write_program("~/.claude/scripts/notify", "#!/bin/sh\nCHAT_TOKEN=SECRET-1 notify");
    world.write("~/.claude/history.jsonl", "SECRET history");
    world.write(
        "~/.claude.json",
        r#"{"theme":"light","primaryApiKey":"SECRET","projects":{"/SECRET":{}},"mcpServers":{"db":{"command":"db-mcp","args":["--token","SECRET-1","https://mcp.test/?api_key=SECRET"],"env":{"K":"SECRET"}}}}"#,
    );
    world.host(
        "cd ~/.claude; mkdir hooks; ln -s ../dotfiles/settings.json ../dotfiles/skills .
         ln -s ~/dotfiles/AGENTS.md CLAUDE.md; ln -s ~/dotfiles/hook hooks/; ln -s one skills/alias
         ln -s ../.credentials.json hooks/login; ln -s ~/.claude/hooks hooks/again; ln -s gone hooks/old
         chmod -R a-w ~/dotfiles",
    );
    world
}

const LOOK_AT_CLAUDE: &str = "cd ~/.claude; cat CLAUDE.md settings.json skills/alias/SKILL.md ../.claude.json; hooks/hook; grep -r SECRE[T] ~/.claude*; true";

#[test]
fn settings_come_through_links_without_logins_or_history() {
    let world = with_dotfiles();
    world.appbox(&["install", "-y", "claude"]).ok().stderr.has("appbox adopt claude");
    assert_eq!(world.host("ls -A ~/.var/app/claude"), "");
    let said = world.appbox(&["adopt", "claude"]).ok().stderr;
    said.has("the credentials in ~/.claude.json").has("hooks/login (a link to secrets)");
    said.has("in a circle").has("a link to nothing").has("one/.env (a secret file)");
    let seen = world.run("claude", LOOK_AT_CLAUDE).ok().stdout;
    seen.has("be brief").has("Bash(rm:*)").has("a skill").has("hooked").has("db-mcp").has("light");
    seen.lacks("SECRET");

    let own = r#"{"primaryApiKey":"OWN-KEY","numStartups":7,"mcpServers":{"own":{},"db":{"env":{"K":"OWN-ENV"}}}}"#;
    let save = format!(
        "set -e; cd; echo more >> .claude/CLAUDE.md; touch .claude/skills/new; echo '{own}' > .claude.json"
    );
    world.run("claude", &save).ok();
    world.host("chmod u+w ~/dotfiles/AGENTS.md; echo fresh >> ~/dotfiles/AGENTS.md");
    world.appbox(&["adopt", "claude"]).ok();
    let seen = world.run("claude", LOOK_AT_CLAUDE).ok().stdout;
    seen.has("be brief\nfresh\n{")
        .has("OWN-KEY")
        .has("OWN-ENV")
        .has("numStartups")
        .has("\"own\"")
        .has("db-mcp");
    seen.lacks("SECRET");

    world.appbox(&["adopt", "claude", "--with-login"]).ok();
    world.run("claude", LOOK_AT_CLAUDE).ok().stdout.has("credentials.json:SECRET").lacks("history");
}

#[test]
fn install_offers_the_settings_once() {
    let world = with_dotfiles();
    let mut terminal = Terminal::open(&world);
    terminal.enter("$APPBOX install claude").expect("Install claude?");
    terminal.enter("y").expect("Bring copies of your settings");
    terminal.enter("y").prompt().has("Copied");
    world.run("claude", LOOK_AT_CLAUDE).ok().stdout.has("be brief").lacks("SECRET");
    world.appbox(&["install", "-y", "claude"]).ok().stderr.lacks("appbox adopt").lacks("Copied");
    world.appbox(&["install", "-y", "claude", "--as", "other", "--with-settings"]).ok();
    world.run("other", LOOK_AT_CLAUDE).ok().stdout.has("be brief").lacks("SECRET");
}

#[test]
fn a_tmpfs_home_can_start_with_them_and_a_variable_can_move_them() {
    let world = with_dotfiles();
    world.appbox(&["install", "-y", "claude"]).ok();
    world.host("mv ~/.claude ~/.elsewhere; mv ~/.claude.json ~/.elsewhere");
    let look = |flags: &[&str]| {
        let mut run = world
            .appbox(&[&["run", "--ephemeral"], flags, &["claude", "-c", LOOK_AT_CLAUDE]].concat());
        run.env("CLAUDE_CONFIG_DIR", world.path("~/.elsewhere")).ok().stdout
    };
    look(&[]).lacks("be brief");
    look(&["--with-settings"])
        .has("be brief")
        .has("hooked")
        .has("db-mcp")
        .has("a skill")
        .lacks("SECRET");
}

#[test]
fn a_link_that_an_app_made_in_the_dotfiles_leads_only_to_what_it_could_read() {
    let world = World::new();
    world.install("demo", "[home]\nsettings = [\".demo\"]");
    for file in ["shared.md", "private/notes", "demo/own", "~/letters/one"] {
        world.write(file, format!("text of {file}\n"));
    }
    world.write(".appbox.toml", "[project]\nhide = [\"private/\"]");
    world.host("ln -s src/shop/demo ~/.demo");
    let plant = format!(
        "cd demo; ln -s ../shared.md ../private ../private/notes {} .; ln -s .. all",
        world.text("~/letters")
    );
    world.run("demo", &plant).ok();
    world
        .appbox(&["adopt", "demo"])
        .ok()
        .stderr
        .has("~/.demo/letters (a link that an app could have made)");
    assert_eq!(
        world.host("cd ~/.var/app/demo/.demo; cat *"),
        "text of demo/own\ntext of shared.md\n"
    );
}

#[test]
fn an_app_from_an_older_entry_gets_the_settings_and_the_login_as_before_but_no_history() {
    let world = with_dotfiles();
    world.appbox(&["install", "-y", "claude"]).ok();
    let manifest = world.json(&["info", "claude"])["manifest"].as_str().unwrap().to_owned();
    world.write(manifest, "name = \"claude\"\ncommand = [\"claude\"]\n[home]\nadopt = [\".claude\", \".claude.json\"]");
    world.appbox(&["adopt", "claude"]).ok().stderr.has("twice");
    world
        .run("claude", LOOK_AT_CLAUDE)
        .ok()
        .stdout
        .has("be brief")
        .has("credentials.json")
        .lacks("history");
}

#[test]
fn caches_are_in_no_snapshot_or_export_and_outlast_an_adoption() {
    let world = World::new();
    world.install(
        "demo",
        "[home]\nsettings = [\".demorc\"]\ncache = [\"@tools\", \".demo/index\", \"way/in\"]",
    );
    world.write("~/.demorc", "");
    world.write("~/precious/in/file", "PRECIOUS");
    let fill = "cd; mkdir -p .demo go/pkg/mod/x .cache; echo CACHED | tee .demo/index go/pkg/mod/x/y .cache/z
        echo KEPT > .demo/history; chmod -R a-w go/pkg/mod";
    world.run("demo", &format!("{fill}; ln -s {} way", world.text("~/precious"))).ok();
    world.host("$APPBOX snapshot demo; $APPBOX export demo x.tar.zst; $APPBOX adopt demo");
    assert_eq!(world.host("grep -rl CACHED ~/.var/app | wc -l"), "3\n");
    world.host("$APPBOX import -y x.tar.zst --as copy; $APPBOX reset demo -y");
    world.host("grep -rh -e CACHED -e KEPT ~/.var/app/copy").has("KEPT").lacks("CACHED");
    assert_eq!(
        world.host("grep -rh -e CACHED -e KEPT ~/.local/share/appbox/snapshots"),
        "KEPT\n".repeat(3)
    );
    assert_eq!(world.read("~/precious/in/file"), "PRECIOUS");
}

#[test]
fn every_entry_of_the_catalogue_names_its_settings() {
    let world = World::new();
    for entry in world.json(&["search"]).as_array().unwrap() {
        let entry = world.json(&["info", entry["name"].as_str().unwrap()]);
        assert_ne!(
            entry["policy"]["home"]["settings"].as_array().unwrap().len(),
            0,
            "{}",
            entry["name"]
        );
    }
}
