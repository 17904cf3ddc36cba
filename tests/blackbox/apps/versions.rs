//! The lowest versions that a manifest fits, and installing several apps at once.

use crate::support::*;

fn put_on_host(world: &World, name: &str, version: &str) {
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && touch ~/asked\necho \"the host's {name} {version}\""
    );
    world.write_program(format!("~/host/{name}"), script);
}

fn install(world: &World, rest: &str) -> std::process::Command {
    let mut install = Releases::install(world, rest);
    install.env("PATH", world.path_with("~/.local/bin:~/host"));
    install
}

#[test]
fn an_older_program_on_the_host_is_asked_in_a_box_and_passed_over() {
    let world = World::new();
    let releases = Releases::start(&world);
    let source = releases.tool(&world, "1.12");
    let manifest = |lowest: &str| format!("min_version = \"{lowest}\"\n{source}");
    let runs = || world.host("PATH=$PATH:~/host tool -c true");
    put_on_host(&world, "tool", "v1.9.3");
    install(&world, &manifest("1.9")).ok();
    runs().has("the host's");

    world.write("~/tool.toml", world.read("~/tool.toml").replace("\"1.9\"", "\"1.10\""));
    world
        .host("PATH=$PATH:~/host $APPBOX update tool 2>&1")
        .has("is version 1.9.3, and tool needs 1.10");
    assert_eq!(runs(), "1.12\n");
    world.appbox(&["uninstall", "-y", "tool"]).ok();
    install(&world, &manifest("1.10"))
        .ok()
        .stderr
        .has("is version 1.9.3")
        .has("Installed tool 1.12");
    assert!(!world.exists("~/asked"));

    install(&world, &manifest("2")).fails(1, "it has version 1.12, and the manifest needs 2");
    assert_eq!(runs(), "1.12\n");
    install(&world, "min_version = \"2\"").fails(1, "install a newer one");
    put_on_host(&world, "tool", "of old");
    install(&world, "min_version = \"1\"").fails(1, "gives no version");
    install(&world, "min_version = \">=1\"").fails(1, "is not a version");
}

#[test]
fn an_older_interpreter_stops_an_install_that_cannot_fetch_one() {
    let world = World::new();
    world.write_program("~/host/tool", "#!/usr/bin/env lang");
    let manifest =
        "[interpreter]\nname = \"lang\"\nmin_version = \"22.19\"\n[[source]]\nnpm = \"tool\"";
    install(&world, manifest).fails(1, "lang is not on PATH");
    put_on_host(&world, "lang", "v22.3.0");
    install(&world, manifest)
        .fails(1, "is version 22.3.0, and tool needs 22.19")
        .has("put a newer lang");
    put_on_host(&world, "lang", "v24.0.0");
    install(&world, manifest).ok().stderr.has("runs on lang 22.19 or later").lacks("Fetching");
    put_on_host(&world, "lang", "v20.0.0");
    world
        .host("PATH=$PATH:~/host $APPBOX doctor || true")
        .has("is version 20.0.0")
        .has("appbox update tool");
    put_on_host(&world, "tool", "with an interpreter of its own");
    install(&world, manifest).ok().stderr.lacks("passed over");
}

#[test]
fn several_apps_are_installed_at_once_and_one_failure_stops_no_other() {
    let world = World::new();
    for (name, command) in [("a", "sh"), ("b", "missing"), ("c", "sh")] {
        world
            .write(format!("{name}.toml"), format!("name = \"{name}\"\ncommand = [\"{command}\"]"));
    }
    world.write("twin.toml", world.read("a.toml"));
    let install = |words: &[&str]| world.appbox(&[&["install", "-y"], words].concat());
    install(&["a.toml", "clade"]).fails(1, "did you mean `claude`");
    install(&["a.toml", "twin.toml"]).fails(1, "both called a");
    install(&["a.toml", "c.toml", "--as", "d"]).fails(2, "--as names one app");
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 0);

    let said = install(&["a.toml", "b.toml", "c.toml", "a.toml"]).fails(1, "not installed: b");
    assert_eq!(said.has("`missing` is not on PATH").matches("Installed ").count(), 2);
    assert_eq!(world.host("a -c 'echo $APPBOX_APP'; c -c 'echo $APPBOX_APP'"), "a\nc\n");
}
