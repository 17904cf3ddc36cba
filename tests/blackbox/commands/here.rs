//! Overrides for one project.

use std::process::Command;

use crate::support::*;

fn at(mut command: Command, world: &World, dir: &str) -> Command {
    command.current_dir(world.path(dir));
    command
}

#[test]
fn one_clients_hosts_ports_secrets_and_revealed_values_stay_in_its_project() {
    let world = World::with_git();
    let server = Server::saying(None, "served\n");
    let api = Server::saying(Authority::new(&world).serving(&["api.test"]), "keyed\n");
    world.resolve(&[("docs.test:80", &server), ("api.test:443", &api)], Authority::TRUSTED);
    world.install("demo", "");
    world.host("git worktree add -q ../linked; git init -q ../other; mkdir sub");
    for dir in [".", "../linked", "../other"] {
        world.write(format!("{dir}/.env"), "REGION=north-east\n");
    }
    let port = server.port.to_string();
    let flags = ["--host-port", &port, "--secret", "TOKEN=api.test", "--reveal", "REGION"];
    world
        .appbox(&[&["override", "demo", "--here"], &flags[..]].concat())
        .ok()
        .stderr
        .has("for ~/src/shop");
    at(world.appbox(&["allow", "demo", "docs.test", "--here"]), &world, "../linked").ok();
    assert_eq!(world.host("git status --short"), "?? .env\n");

    let script = format!(
        "curl -sf docs.test; curl -sf localhost:{port}; curl -sf https://api.test; echo ${{TOKEN:+has}}
        grep -o north-east $(git rev-parse --show-toplevel)/.env; true"
    );
    let said_in =
        |dir| at(world.run("demo", &script), &world, dir).env("TOKEN", "made-up-token").ok().stdout;
    for dir in [".", "sub", "../linked"] {
        assert_eq!(said_in(dir), "served\nserved\nkeyed\nhas\nnorth-east\n", "{dir}");
    }
    assert_eq!(said_in("../other"), "\n");
    world.appbox(&["explain", "demo", "--no-project", "docs.test"]).ok().stdout.has("denied");

    world.appbox(&["info", "demo"]).ok().stdout.has("docs.test").has("overrides/projects/shop-");
    let elsewhere = at(world.appbox(&["override", "demo"]), &world, "../other").ok();
    elsewhere.stderr.has("has no override").has("overrides/projects/shop-");
    world.appbox(&["override", "demo", "--here", "--reset"]).ok();
    assert_eq!(said_in("."), "\n");
}

#[test]
fn a_project_cannot_pass_for_a_worktree_of_another() {
    let world = World::with_git();
    world.host("git worktree add -q ../linked; mkdir ../forged");
    world.appbox(&["allow", "exec", "docs.test", "--here"]).ok();
    let verdict_in =
        |dir| at(world.appbox(&["explain", "exec", "docs.test"]), &world, dir).ok().stdout;
    verdict_in("../linked").has("allowed");
    for target in ["../shop/.git/worktrees/linked", "../shop/.git"] {
        world.write("../forged/.git", format!("gitdir: {target}\n"));
        verdict_in("../forged").has("denied");
    }
    // An app in the directory above has both in its reach.
    world.write("../.git", "gitdir: shop/.git/worktrees/linked\n");
    verdict_in("..").has("denied");
}

#[test]
fn it_wins_over_the_apps_override_and_global_is_every_app_here() {
    let world = World::with_git();
    world.host("git init -q ../other");
    world.install("demo", "");
    world.appbox(&["override", "demo", "--env", "WHO=app", "--deny-host", "docs.test"]).ok();
    world.appbox(&["override", "global", "--here", "--env", "WHO=project"]).ok();
    assert_eq!(world.run("demo", "echo $WHO").ok().stdout, "project\n");
    assert_eq!(world.inside(&[], "echo $WHO"), "project\n");
    world.appbox(&["override", "demo", "--here", "--env", "WHO=both"]).ok();
    assert_eq!(world.run("demo", "echo $WHO").ok().stdout, "both\n");
    assert_eq!(at(world.run("demo", "echo $WHO"), &world, "../other").ok().stdout, "app\n");

    world.appbox(&["allow", "demo", "docs.test", "--here"]).ok();
    let verdict_in =
        |dir| at(world.appbox(&["explain", "demo", "docs.test"]), &world, dir).ok().stdout;
    verdict_in(".").has("allowed");
    verdict_in("../other").has("denied");

    let before = world.fingerprint();
    at(world.appbox(&["allow", "demo", "a.test", "--here"]), &world, "~")
        .fails(1, "needs a project");
    world
        .appbox(&["override", "demo", "--here", "--project", "../other"])
        .fails(1, "cannot choose another");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn only_the_running_boxes_of_that_project_obey() {
    let (world, echo) = (World::with_git(), Server::echo());
    world.resolve(
        &[("saved.test:443", &echo), ("once.test:443", &echo), ("asked.test:443", &echo)],
        "",
    );
    world.host("git init -q ../other");
    std::fs::hard_link(world.probe(), world.path("../other/probe")).unwrap();
    let here = Inside::exec(&world, &[]);
    let there = Inside::start(&world, at(world.boxed(&[], Inside::SCRIPT), &world, "../other"));
    world.appbox(&["allow", "exec", "saved.test", "--here"]).ok();
    world.appbox(&["allow", "exec", "once.test", "--here", "--once"]).ok();
    for host in ["saved.test:443", "once.test:443"] {
        assert_eq!((here.verdict(host), there.verdict(host)), (200, 403));
    }

    // So does the command that `requests` gives, wherever it is typed.
    assert_eq!((here.verdict("asked.test:443"), there.verdict("asked.test:443")), (403, 403));
    let listed = world.appbox(&["requests"]).ok().stdout;
    let row = listed.lines().find(|row| row.contains("src/other") && row.contains("asked.test"));
    let (_, command) = row.unwrap().split_once("asked.test:443").unwrap();
    world.host(&command.replace("appbox allow", "$APPBOX allow"));
    assert_eq!((here.verdict("asked.test:443"), there.verdict("asked.test:443")), (403, 200));
}

#[test]
fn what_one_project_has_does_not_hide_a_wider_manifest_from_update() {
    let world = World::with_git();
    world.install("demo", "");
    world.appbox(&["allow", "demo", "docs.test", "--here"]).ok();
    world.write("~/demo.toml", world.read("~/demo.toml") + "[network]\nallow = [\"docs.test\"]");
    world.appbox(&["update", "demo"]).fails(1, "reach docs.test");
}

#[test]
fn worktrees_beside_a_bare_repository_are_one_project_with_it() {
    let world = World::with_git();
    world.host("git clone -q --bare . ../all/.bare; cd ../all; echo 'gitdir: .bare' >.git; git worktree add -q one");
    at(world.appbox(&["allow", "exec", "docs.test", "--here"]), &world, "../all").ok();
    at(world.appbox(&["explain", "exec", "docs.test"]), &world, "../all/one")
        .ok()
        .stdout
        .has("allowed");
}

#[test]
fn recovering_a_moved_project_names_the_overrides_that_stay_behind() {
    let world = World::with_git();
    world.host(
        "$APPBOX exec --checkpoint true; $APPBOX deny exec a.test --here; mv ../shop ../moved",
    );
    let recover = at(world.appbox(&["recover", "--from", "../shop"]), &world, "~/src/moved").ok();
    recover.stderr.has("/exec.toml applies only at the old path").has("its checkpoints again");
}
