//! Installing, finding and removing apps.

use crate::support::*;

const PRINTS_ARGUMENTS: &str = "#!/bin/sh\nprintf '[%s]' \"$APPBOX_APP\" \"$@\"\n";

fn install_demo(world: &World, path: &str) -> String {
    world.write_program("~/tools/demo", PRINTS_ARGUMENTS);
    world.write(
        "demo.toml",
        "name = \"demo\"\ncommand = [\"demo\", \"--fixed\"]\nyolo = [\"--wild\"]\n",
    );
    world.appbox(&["install", "demo.toml", "-y"]).env("PATH", world.path_with(path)).ok().stderr
}

#[test]
fn install_shows_the_permissions_and_wraps_the_program() {
    let world = World::new();
    let said = world.install("demo", "[network]\nallow = [\"api.example.test\"]\n[env]\npass = [\"KEY\"]\n[filesystem]\nwrite = [\"~/notes\"]").stderr;
    said.has("~/.var/app/demo")
        .has("only api.example.test")
        .has("can read your KEY")
        .has("read and write ~/notes");
    said.has("Typing `demo` now runs it in its box");
    assert_eq!(world.host("stat -c %a%F ~/.var/app/demo"), "700directory\n");
    assert_eq!(
        world.path("~/.local/bin/demo").read_link().unwrap(),
        world.path("~/.local/share/appbox/bin/demo")
    );

    let outcome = world.command("sh").args(["-c", "demo -c 'echo $APPBOX_APP $HOME'"]).ok();
    assert_eq!(
        (outcome.stdout, outcome.stderr),
        (format!("demo {}\n", world.text("~")), String::new())
    );
}

#[test]
fn a_question_needs_a_terminal_or_yes() {
    let world = World::new();
    world.write("demo.toml", "name = \"demo\"\ncommand = [\"sh\"]");
    let mut terminal = Terminal::open(&world);
    let before = world.fingerprint();
    world.appbox(&["install", "demo.toml"]).fails(1, "pass -y");
    terminal.enter("$APPBOX install demo.toml").expect("Install demo? [y/N]");
    terminal.enter("").prompt().has("nothing was changed");
    assert_eq!(world.fingerprint(), before);

    terminal.enter("$APPBOX install demo.toml").expect("[y/N]");
    terminal.enter("y").prompt().has("Installed demo");
    world.appbox(&["reset", "demo"]).fails(1, "pass -y");
    world.appbox(&["uninstall", "demo"]).fails(1, "pass -y");
}

#[test]
fn all_after_the_app_is_the_apps_and_a_shim_never_calls_itself() {
    let world = World::new();
    install_demo(&world, "~/.local/bin:~/tools");
    let words = ["--help", "--", "-x", "--yolo", "a b", "", "$HOME", "%s", "'\"", "{state}", "\n"];
    let expected = format!("[demo][--fixed]{}", words.map(|word| format!("[{word}]")).concat());
    let path = world.path_with("~/.local/share/appbox/bin:~/.local/bin:~/tools");
    assert_eq!(
        world.command(world.path("~/.local/bin/demo")).args(words).env("PATH", &path).ok().stdout,
        expected
    );
    assert_eq!(world.appbox(&["run", "demo", "--", "x"]).ok().stdout, "[demo][--fixed][--][x]");
    assert_eq!(
        world.appbox(&["run", "--yolo", "demo", "x"]).ok().stdout,
        "[demo][--fixed][--wild][x]"
    );
    assert_eq!(world.appbox(&["run", "--command", "echo", "demo", "x"]).ok().stdout, "x\n");

    world.host("rm ~/tools/demo");
    world.appbox(&["run", "demo"]).env("PATH", &path).fails(127, "demo: command not found");
}

#[test]
fn a_shim_survives_an_upgrade_and_a_move_of_appbox() {
    let world = World::new();
    world.write("~/demo.toml", "name = \"demo\"\ncommand = [\"sh\"]");
    for planted in ["bin/appbox", "~/.cargo/bin/appbox"] {
        world.write_program(planted, "#!/bin/sh\necho planted");
    }
    world.host("install -D $APPBOX ~/v1/appbox; mkdir ~/bin; ln -s ~/v1/appbox ~/bin");
    world.host("PATH=~/bin:$PATH; appbox install -y ~/demo.toml; demo -c 'echo kept > ~/file'");
    let shim = "PATH=$PWD/bin:~/.cargo/bin:$PATH demo -c 'cat ~/file'";
    assert_eq!(world.host(&format!("mv ~/v1 ~/v2; ln -sf ~/v2/appbox ~/bin; {shim}")), "kept\n");

    world.host("mv ~/v2 ~/v3");
    let moved = format!("mount --bind ~/v3 /usr/local/bin; {shim}");
    assert_eq!(world.staged(&moved).ok().stdout, "kept\n");
    let nowhere = "for it in /usr/bin/appbox /usr/local/bin/appbox; do
        [ ! -e $it ] || mount --bind /dev/null $it; done";
    world.staged(&format!("{nowhere}; {shim}")).fails(127, "appbox is gone");
}

#[test]
fn a_shadowed_shim_is_reported_with_a_line_that_fixes_it() {
    let world = World::new();
    for (path, complaint) in [
        ("~/tools:~/.local/bin", "NOT in a box"),
        ("~/tools", "NOT in a box"),
        ("~/none", "not on PATH"),
    ] {
        let said = install_demo(&world, path);
        let cure = said.has(complaint).lines().last().unwrap();
        for script in [format!("{cure}; demo"), ". ~/.profile; demo".into()] {
            let typed =
                world.command("sh").args(["-c", &script]).env("PATH", world.path_with(path)).ok();
            assert_eq!(typed.stdout, "[demo][--fixed]");
        }
    }
    let twice = "eval \"$($APPBOX shell-init bash)\"; a=$PATH; eval \"$($APPBOX shell-init bash)\"; [ \"$a\" = \"$PATH\" ]";
    world.host(twice);
}

#[test]
fn a_file_that_is_not_appboxs_is_never_replaced_or_removed() {
    let world = World::new();
    world.write_program("~/.local/bin/demo", PRINTS_ARGUMENTS);
    install_demo(&world, "~/.local/bin").has("still runs").has(".local/bin/demo");
    assert_eq!(world.appbox(&["run", "demo"]).ok().stdout, "[demo][--fixed]");
    world.appbox(&["uninstall", "demo", "-y"]).ok();
    assert_eq!(world.read("~/.local/bin/demo"), PRINTS_ARGUMENTS);

    for theirs in
        ["~/.local/share/appbox/bin/demo", "~/.local/share/applications/appbox-demo.desktop"]
    {
        let file = world.write(theirs, "mine");
        world.appbox(&["install", "demo.toml", "-y"]).fails(1, "is not appbox's");
        assert_eq!(world.read(theirs), "mine");
        std::fs::remove_file(file).unwrap();
    }
}

const AWKWARD: &str = "~/-a b'c\"d$e%f`g\\h=i";

/// Installs `demo` with an appbox, and into a data directory, whose paths need every escape.
fn install_awkwardly(world: &World) -> impl Fn(&str) -> std::process::Command {
    let appbox = world.write_program(format!("{AWKWARD}/appbox"), std::fs::read(binary()).unwrap());
    world.write("demo.toml", "name = \"demo\"\nsummary = \"one\\nExec=two\"\ncommand = [\"sh\", \"-c\", \"echo started | tee started\"]");
    let command = |program: &str| {
        let mut command = world.command(program);
        command.env("XDG_DATA_HOME", world.path(format!("{AWKWARD}/data")));
        command
    };
    command(appbox.to_str().unwrap()).args(["install", "demo.toml", "-y"]).ok();
    command
}

#[test]
fn awkward_paths_survive_shims_and_shell_init() {
    let world = World::new();
    let command = install_awkwardly(&world);
    assert_eq!(command("sh").args(["-c", "demo"]).ok().stdout, "started\n");
    let script = "eval \"$($APPBOX shell-init sh)\"; command -v demo";
    assert_eq!(
        command("sh").args(["-c", script]).ok().stdout,
        world.text(AWKWARD) + "/data/appbox/bin/demo\n"
    );
    let entry = world.read(&format!("{AWKWARD}/data/applications/appbox-demo.desktop"));
    assert_eq!(entry.lines().filter(|line| line.starts_with("Exec=")).count(), 1);
}

#[test]
#[ignore = "needs desktop-file-validate, gio, bash, zsh and fish"]
fn awkward_paths_survive_desktop_entries_and_every_shell() {
    let world = World::new();
    let command = install_awkwardly(&world);
    let tool = |name: &str| command(program(name).to_str().unwrap());
    let entry = format!("{AWKWARD}/data/applications/appbox-demo.desktop");
    assert_eq!(tool("desktop-file-validate").arg(world.path(&entry)).ok().stdout, "");
    let without_terminal =
        world.write("~/plain.desktop", world.read(&entry).replace("Terminal=true", ""));
    tool("gio").arg("launch").arg(without_terminal).ok().stdout.has("started");

    for shell in ["bash", "zsh", "fish"] {
        let mut install = command(&world.text(&format!("{AWKWARD}/appbox")));
        let said = install
            .args(["install", "demo.toml", "-y"])
            .env("SHELL", program(shell))
            .env("PATH", "/usr/bin:/bin")
            .ok()
            .stderr;
        let mended = tool(shell)
            .args(["-c", &format!("{}; demo", said.lines().last().unwrap())])
            .env("PATH", "/usr/bin:/bin")
            .ok();
        assert_eq!(mended.stdout, "started\n", "{shell}");
        tool(shell).args(["-ic", "demo"]).env("PATH", "/usr/bin:/bin").ok().stdout.has("started");
    }
}

#[test]
fn a_missing_program_or_app_is_named_and_changes_nothing() {
    let world = World::new();
    world.write("gone.toml", "name = \"gone\"\ncommand = [\"no-such-program\"]");
    world.write("one-string.toml", "name = \"gone\"\ncommand = [\"sh -x\"]");
    world.write("global.toml", "name = \"global\"\ncommand = [\"sh\"]");
    let before = world.fingerprint();
    world.appbox(&["install", "gone.toml", "-y"]).fails(1, "`no-such-program` is not on PATH");
    world.appbox(&["install", "one-string.toml", "-y"]).fails(1, "a string of its own");
    world.appbox(&["install", "global.toml", "-y"]).fails(1, "is taken");
    world.appbox(&["install", "crsh", "-y"]).fails(1, "did you mean `crush`?");
    world.appbox(&["install", "gone.toml", "--as", "../x"]).fails(2, "not an app name");
    world.appbox(&["run", "crush"]).fails(125, "appbox install crush");
    world.appbox(&["run", "--no-such-flag", "crush"]).fails(125, "--no-such-flag");
    world.appbox(&["info", "gone"]).fails(1, "not installed");
    world.appbox(&["list", "--no-such-flag"]).exits(2);
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn list_and_info_report_in_words_and_in_json() {
    let world = World::new();
    assert_eq!(world.appbox(&["list"]).ok().stdout, "");
    world.install("one", "summary = \"The first\"\n[network]\nallow = [\"a.test\"]");
    world.install("two", "");
    world.write("~/.config/appbox/overrides/two.toml", "broken");
    world.appbox(&["list"]).ok().stdout.has("one").has("The first").has("broken");
    world.appbox(&["info", "one"]).ok().stdout.has("only a.test").has("on PATH");

    let listed = world.json(&["list"]);
    assert_eq!(listed[0], world.json(&["info", "one"]));
    assert_eq!(listed[0]["home"], world.text("~/.var/app/one"));
    assert_eq!(listed[0]["policy"]["network"]["allow"][0], "a.test");
    listed[1]["error"].as_str().unwrap().has("two.toml:1");
}

#[test]
fn the_catalogues_crush_may_reach_providers_but_not_its_makers() {
    let info = World::new().json(&["info", "crush"]);
    let policy = &info["policy"];
    policy["network"]["allow"].to_string().has("*.openrouter.ai").has("api.anthropic.com");
    policy["network"]["deny"].to_string().has("*.charm.land").has("*.charm.sh");
    assert_eq!(info["installed"], false);
}

#[test]
fn search_finds_entries_by_name_summary_and_package() {
    let world = World::new();
    let names = |words: &[&str]| -> Vec<String> {
        let found = world.json(&[&["search"], words].concat());
        found
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["name"].as_str().unwrap().into())
            .collect()
    };
    assert!(
        ["aider", "claude", "codex", "crush", "gemini", "opencode"]
            .iter()
            .all(|name| names(&[]).contains(&name.to_string()))
    );
    assert_eq!(names(&["GOOGLE", "agent"]), ["gemini"]);
    assert_eq!(names(&["pypi"]), ["aider", "vibe"]);
    world.appbox(&["search", "charm"]).ok().stdout.has("crush").lacks("codex");
    world.appbox(&["search", "crsuh"]).ok().stderr.has("Did you mean `crush`?");
}

#[test]
fn a_program_that_it_needs_comes_along_or_is_missed() {
    let world = World::new();
    world.install("demo", "needs = [\"helper\"]").stderr.has("also needs `helper`");
    world.write_program("~/.local/bin/helper", "#!/bin/sh\necho helped");
    world
        .install("demo", "needs = [\"helper\"]\nsandbox.user_tools = false")
        .stderr
        .lacks("also needs");
    world.install("plain", "sandbox.user_tools = false");
    assert_eq!(world.host("demo -c helper; plain -c helper || true"), "helped\n");
}

#[test]
fn uninstall_keeps_the_home_unless_told_otherwise() {
    let world = World::new();
    world.install("demo", "");
    world.run("demo", "echo kept > ~/file").ok();
    world.appbox(&["uninstall", "demo", "-y"]).ok();
    assert_eq!(world.host("find ~/.local -name '*demo*' ! -path '*/homes/*'"), "");
    world.run("demo", "true").fails(125, "not installed");

    world.install("demo", "");
    assert_eq!(world.run("demo", "cat ~/file").ok().stdout, "kept\n");
    world.appbox(&["reset", "demo", "-y"]).ok();
    world.appbox(&["uninstall", "demo", "-y", "--delete-data"]).ok();
    assert_eq!(world.host("find ~/.local ~/.var -name '*demo*'"), "");
}
