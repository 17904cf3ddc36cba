//! Layers: the manifest, then the global override, the app's, and flags.

use crate::support::*;

#[test]
fn later_layers_win() {
    let world = World::new();
    world.install(
        "demo",
        "[env]\nset = { A = \"manifest\", B = \"manifest\", C = \"manifest\", D = \"manifest\" }",
    );
    world
        .appbox(&[
            "override", "global", "--env", "B=global", "--env", "C=global", "--env", "D=global",
        ])
        .ok();
    world.appbox(&["override", "demo", "--env", "C=own", "--env", "D=own"]).ok();
    let said =
        world.appbox(&["run", "--env", "D=flag", "demo", "-c", "echo $A $B $C $D"]).ok().stdout;
    assert_eq!(said, "manifest global own flag\n");

    world.appbox(&["override", "demo", "--show"]).ok().stdout.has("C = \"own\"");
    assert_eq!(world.json(&["override", "demo", "--show"])["env"]["set"]["C"], "own");
    world.appbox(&["override", "demo", "--reset"]).ok();
    assert_eq!(world.run("demo", "echo $C").ok().stdout, "global\n");
}

#[test]
fn lists_add_up_and_an_override_can_take_an_entry_away() {
    let world = World::new();
    world.write("~/one/file", "1");
    world.write("~/two/file", "2");
    world.install("demo", "[filesystem]\nread = [\"~/one\"]\n[env]\npass = [\"KEY\"]\n[network]\nallow = [\"@llm\", \"a.test\"]");
    let seen =
        || world.run("demo", "cat ~/one/file ~/two/file; echo $KEY").env("KEY", "k").run().stdout;
    world.appbox(&["override", "demo", "--read", "../../two", "--allow-host", "b.test"]).ok();
    assert_eq!(seen(), "12k\n");

    let absolute = format!("!{}/", world.text("~/one"));
    world
        .appbox(&[
            "override",
            "demo",
            "--read",
            &absolute,
            "--env",
            "!KEY",
            "--allow-host",
            "!api.openai.com",
        ])
        .ok();
    assert_eq!(seen(), "2\n");
    let allowed = world.json(&["info", "demo"])["policy"]["network"]["allow"].to_string();
    allowed.has("a.test").has("b.test").has("api.anthropic.com").lacks("api.openai.com");
}

#[test]
fn editing_keeps_the_users_comments_symlinks_and_layout() {
    let world = World::new();
    world.install("demo", "");
    let written = "# mine\n[network]\nmode = \"proxy\" # why\nallow = [\n    \"a.test\", # first\n    \"B.test\",\n    \"c.test\", # third\n]\n";
    world.write("~/dotfiles/demo.toml", written);
    world.host("mkdir -p ~/.config/appbox/overrides; ln -s ~/dotfiles/demo.toml ~/.config/appbox/overrides/");
    world
        .appbox(&[
            "override",
            "demo",
            "--allow-host",
            "d.test",
            "--deny-host",
            "b.test",
            "--network",
            "none",
        ])
        .ok();
    world.appbox(&["override", "demo", "--allow-host", "d.test"]).ok();
    assert_eq!(
        world.read("~/dotfiles/demo.toml"),
        "# mine\n[network]\nmode = \"none\" # why\nallow = [\n    \"a.test\", # first\n    \"c.test\", # third\n    \"d.test\",\n]\ndeny = [\"b.test\"]\n"
    );
}

#[test]
fn a_bad_change_or_a_broken_override_loses_nothing_and_stops_the_launch() {
    let world = World::new();
    world.install("demo", "");
    let before = world.fingerprint();
    world.appbox(&["override", "demo", "--allow-host", "a b"]).fails(2, "is not a host");
    world.appbox(&["override", "demo", "--write", "~/.config"]).fails(1, "appbox's own files");
    world.appbox(&["override", "nobody", "--allow-host", "a.test"]).fails(1, "not installed");
    assert_eq!(world.fingerprint(), before);

    world.write("~/.config/appbox/overrides/demo.toml", "[network]\ndenny = [\"a.test\"]\n");
    world.appbox(&["override", "demo", "--allow-host", "a.test"]).fails(1, "demo.toml:2");
    world.run("demo", "true").fails(125, "did you mean `deny`?");
    world.read("~/.config/appbox/overrides/demo.toml").has("denny");
    world.appbox(&["override", "demo", "--reset"]).ok();
    world.run("demo", "true").ok();
}

#[test]
fn a_subcommand_can_have_its_own_yolo_arguments_after_it() {
    let world = World::new();
    world.write("demo.toml", "name = \"demo\"\ncommand = [\"echo\"]\nyolo = [\"WILD\"]\nyolo_after = { run = [\"AUTO\"], login = [] }");
    world.appbox(&["install", "demo.toml", "-y"]).ok();
    assert_eq!(
        world.host("for words in 'x run' 'run x' login; do $APPBOX run --yolo demo $words; done; demo run x"),
        "WILD x run\nrun AUTO x\nlogin\nrun x\n"
    );
}

#[test]
fn yolo_is_never_added_unasked() {
    let world = World::new();
    world.install("demo", "yolo = [\"-x\"]");
    world.install("tame", "");
    assert_eq!(world.run("demo", "true").ok().stderr, "");
    world.appbox(&["run", "--yolo", "tame"]).fails(125, "no yolo mode");
    world.appbox(&["override", "demo", "--yolo"]).ok();
    assert_eq!(world.run("demo", "true").ok().stderr, "+ true\n");
    assert_eq!(world.appbox(&["shell", "demo", "-c", "true"]).ok().stderr, "");
}
