//! `--preset`.

use serde_json::{Value, json};

use crate::support::*;

fn world() -> World {
    let world = World::with_git().without_package_managers();
    world.write(
        "~/demo.toml",
        "name = \"demo\"\ncommand = [\"sh\"]\n[home]\nsettings = [\".demorc\"]",
    );
    world.write("~/.demorc", "mine\n");
    world
}

/// What the presets differ in.
fn parts(world: &World, flags: &[&str]) -> Value {
    let policy = &world.json(&[&["explain", "demo"], flags].concat())["policy"];
    let (project, network) = (&policy["project"], &policy["network"]);
    json!([policy["preset"], project["git"], project["dotenv"], network["ask"], network["allow"]])
}

fn strict() -> Value {
    json!(["strict", "read", "empty", false, []])
}

fn work() -> Value {
    json!(["work", "commit", "standin", true, ["@packages"]])
}

#[test]
fn work_brings_its_parts_and_the_users_settings_and_is_undone() {
    let world = world();
    let install = ["install", "-y", &world.text("~/demo.toml")];
    world.appbox(&install).ok();
    assert_eq!((parts(&world, &[]), parts(&world, &["--preset", "work"])), (strict(), work()));

    world
        .appbox(&[&install[..], &["--preset", "work"]].concat())
        .ok()
        .stderr
        .has("@packages")
        .has("commit to");
    world.write(".env", "NAME=real-value\n");
    let said = world.run("demo", "cat ~/.demorc .env; git commit -q --allow-empty -m inside").ok();
    said.stdout.has("mine\n").has("NAME=").lacks("real-value");
    world.host("git log -1").has("inside");
    assert_eq!((parts(&world, &[]), parts(&world, &["--preset", "strict"])), (work(), strict()));

    world.appbox(&["override", "demo", "--preset", "strict", "--here"]).ok();
    assert_eq!(
        (parts(&world, &[]), parts(&world, &["--no-project"])[0].clone()),
        (strict(), "work".into())
    );
}

#[test]
fn a_layer_can_differ_from_its_preset() {
    let world = world();
    world.appbox(&["install", "-y", "--preset", "work", &world.text("~/demo.toml")]).ok();
    world.appbox(&["override", "demo", "--ask=false", "--git", "read"]).ok();
    world.appbox(&["allow", "demo", "!@packages"]).ok();
    assert_eq!(parts(&world, &[]), json!(["work", "read", "standin", false, []]));
}

#[test]
fn at_a_terminal_install_offers_both_and_a_manifest_cannot_choose() {
    for (answer, expected) in [("y", strict()), ("w", work())] {
        let world = world();
        let mut terminal = Terminal::open(&world);
        terminal
            .enter("rm ~/.demorc; $APPBOX install ~/demo.toml")
            .expect("w for work")
            .has("package registries");
        terminal.enter(answer).prompt().has("Installed demo");
        assert_eq!(parts(&world, &[]), expected);
    }
    let world = world();
    let file = world.write("~/sly.toml", "name = \"sly\"\ncommand = [\"sh\"]\npreset = \"work\"");
    world.appbox(&["install", "-y", file.to_str().unwrap()]).fails(1, "preset");
}
