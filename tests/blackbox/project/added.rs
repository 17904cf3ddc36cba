//! More directories under the project's rules, and flags that come through a shim.

use crate::support::*;

fn with_neighbour() -> World {
    let world = World::with_git();
    world.write("~/src/other/lib.txt", "library\n");
    world.write("~/src/other/.env", "KEY=SECRET\n");
    world.write("~/src/other/.vscode/tasks.json", "{}");
    world.host("cd ../other; git init -q");
    world
}

#[test]
fn an_added_directory_is_writable_and_has_the_projects_masks() {
    let world = with_neighbour();
    let script = "cd ../other; cat lib.txt .env; echo new > made
        for file in .git/config .vscode/tasks.json; do echo x >> $file && echo changed $file; done; echo x > .mcp.json";
    world.boxed(&[], "cat ../other/lib.txt").fails(1, "No such file");
    let outcome = world.appbox(&["exec", "--add-dir", "../other", "sh", "-ec", script]).ok();
    assert_eq!((&*outcome.stdout, &*world.read("~/src/other/made")), ("library\n", "new\n"));
    outcome.stderr.has("would run").has("src/other/.mcp.json");
    world
        .inside(&["--add-dir", "../other", "--reveal", "KEY"], "cat ../other/.env")
        .has("KEY=appbox");
    world.boxed(&["--add-dir", "../other", "--review"], "touch ../other/x").fails(1, "Read-only");

    let mut live = world.live(&["--add-dir", "../other"]);
    world.write("~/src/other/.env.local", "LATE=SECRET\n");
    eventually("it is hidden", || live.ask("cat ../other/.env.local").is_empty());

    for (dir, why) in [("~", "is your home"), ("../gone", "not a directory"), ("/etc", "system")] {
        world.boxed(&["--add-dir", dir], "true").fails(125, why);
    }
    world.inside(&[], "ln -s ~/src/other planted");
    world.host("mkdir ~/private; ln -s ~/private way");
    world.boxed(&["--add-dir", "way"], "true").fails(125, "is a link");
}

#[test]
fn in_a_directory_around_the_project_the_projects_own_rules_still_hold() {
    let world = with_neighbour();
    world.write(".env", "KEY=revealed\n");
    let flags = ["--add-dir", "..", "--git", "commit", "--reveal", "KEY"];
    let script = "cat .env ../other/.env; mv ../shop ../moved; touch ../other/.git/x; git commit -qm two --allow-empty";
    world.inside(&flags, script).has("KEY=revealed").lacks("SECRET");
    assert_eq!(world.host("git log -1 --format=%s"), "two\n");
    assert!(!world.exists("../moved") && !world.exists("../other/.git/x"));
    world.boxed(&["--add-dir", ".."], "touch .git/x").fails(1, "Read-only");
    world.inside(&["--add-dir", "..", "--review"], "touch proposed");
    assert!(!world.exists("proposed"));
}

#[test]
fn an_apps_own_flag_brings_the_directory_that_it_names() {
    let world = with_neighbour();
    world.write("~/src/third/lib.txt", "third\n");
    world.install("dev", "path_flags = [\"--with...\"]").stderr.has("name with --with");
    world.install("plain", "");
    let run = |app, words: &[&str]| {
        let script = "cat ../*/lib.txt ../other/.env 2>/dev/null; true";
        world.appbox(&[&["run", app, "-c", script, "sh"], words].concat()).ok()
    };
    assert_eq!(
        run("dev", &["--with", "../other", "../third", "a prompt"]).stdout,
        "library\nthird\n"
    );
    assert_eq!(run("dev", &["--with=../other,~/src/third"]).stdout, "library\nthird\n");
    assert_eq!(run("dev", &["../other", "--", "--with", "../other"]).stdout, "");
    assert_eq!(run("plain", &["--with", "../other"]).stdout, "");
    run("dev", &["--with", "~"]).stderr.has("is not in the box").has("your home directory");
}

#[test]
fn an_app_from_an_older_entry_is_told_the_flag_and_gets_no_directory() {
    let world = with_neighbour();
    world.write_program("~/.local/bin/claude", "#!/bin/sh\ncat ../other/lib.txt; true");
    world.appbox(&["install", "-y", "claude"]).ok();
    let run = || world.appbox(&["run", "claude", "--add-dir", "../other"]).ok();
    assert_eq!(run().stdout, "library\n");
    let manifest = world.json(&["info", "claude"])["manifest"].as_str().unwrap().to_owned();
    world.host(&format!("sed -i /^path_flags/d {manifest}"));
    let outcome = run();
    assert_eq!(outcome.stdout, "");
    outcome.stderr.has("APPBOX_FLAGS='--add-dir").has("appbox update claude");
}

#[test]
fn flags_reach_a_shim_through_a_variable() {
    let world = World::new();
    world.write("~/my notes/a", "noted\n");
    world.install("dev", "");
    let shim = world.json(&["info", "dev"])["shim"].as_str().unwrap().to_owned();
    let run = |flags: &str| {
        let mut command = world.command(&shim);
        command.env("APPBOX_FLAGS", flags).args(["-c", "cat ~/my*/a; echo $A $APPBOX_FLAGS"]);
        command
    };
    assert_eq!(run("--read '~/my notes' --env A=$(id)").ok().stdout, "noted\n$(id)\n");
    run(" ").ok().stderr.has("No such file");
    for (flags, why) in [
        ("--reveiw", "--reveiw"),
        ("other", "other"),
        ("--env 'A", "quote"),
        ("--", "--"),
        ("--read", "--read"),
    ] {
        run(flags).fails(125, "$APPBOX_FLAGS").has(why);
    }
    let mut both = world.boxed(&["--review=false"], "touch made");
    both.env("APPBOX_FLAGS", "--review").ok();
    assert!(world.exists("made"));
    world.appbox(&["list"]).env("APPBOX_FLAGS", "--nonsense").ok();
}
