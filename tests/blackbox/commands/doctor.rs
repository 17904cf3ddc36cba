//! `doctor`. What it says where no box can start is in `processes::machines`.

use crate::support::*;

/// The one failure's cure.
#[track_caller]
fn cure_for(world: &World, complaint: &str) -> String {
    let report = world.json(&["doctor"]);
    let failures: Vec<_> = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "failed")
        .collect();
    assert!(failures.len() == 1 && report["ok"] == false, "{report:#}");
    failures[0]["check"].as_str().unwrap().has(complaint);
    failures[0]["cure"].as_str().unwrap().into()
}

#[test]
fn a_healthy_machine_passes_and_is_left_as_it_was() {
    let world = World::new();
    world.install("demo", "");
    let before = world.fingerprint();
    world
        .appbox(&["doctor"])
        .ok()
        .stdout
        .has("secret files are hidden")
        .has("demo: typing it runs the shim")
        .lacks("FAIL");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn the_probe_finds_the_walls_missing_where_there_are_none() {
    let world = World::with_git();
    world.write(".env", "x");
    let server = Server::echo();
    let targets = serde_json::json!({ "outside": world.home, "host_process": std::process::id(), "host_port": server.port });
    let mut probe = world.appbox(&["doctor", "--probe", &targets.to_string()]);
    let findings: Vec<serde_json::Value> =
        serde_json::from_str(&probe.env("APPBOX_DOCTOR_CANARY", "x").ok().stdout).unwrap();
    let failed: String = findings
        .iter()
        .filter(|finding| finding["status"] == "failed")
        .map(|finding| finding["check"].to_string())
        .collect();
    for wall in [
        "home is absent",
        "hidden",
        ".git",
        "variables",
        "processes",
        "privileges",
        "seccomp",
        "own ports",
        "refuses any other",
    ] {
        failed.has(wall);
    }
}

#[test]
fn each_fault_comes_with_a_cure() {
    let world = World::new();
    world.install("demo", "");
    world.host("rm ~/.local/share/appbox/bin/demo");
    let cure = cure_for(&world, "its shim is missing");
    world.host(&format!("{} -y", cure.replacen("appbox", "$APPBOX", 1)));
    world.appbox(&["doctor"]).ok();

    world.configure("[proxy]\nupsteam = \"x\"");
    cure_for(&world, "config.toml:2").has("`upstream`");
    world.configure("");

    world.host("rm ~/.local/bin/demo");
    cure_for(&world, "not on PATH").has("shell-init");
    world.write_program("~/.local/bin/demo", "");
    cure_for(&world, "shadowed").has("shell-init");
}

#[test]
#[ignore = "needs apparmor_parser 4 or later"]
fn the_apparmor_profile_compiles_and_names_this_binary_alone() {
    let world = World::new();
    let appbox =
        world.write_program("~/odd \"dir\" [*]{a,b}/appbox", std::fs::read(binary()).unwrap());
    let profile = world.command(appbox).args(["doctor", "--apparmor-profile"]).ok().stdout;
    profile
        .split_once("# To install it: ")
        .unwrap()
        .0
        .has("userns,")
        .has(&world.text("~/odd "))
        .lacks("*")
        .lacks("/usr/bin/appbox");
    let parser = program("apparmor_parser");
    let base = parser
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join("etc/apparmor.d"))
        .filter(|base| base.exists());
    let compile = |text: &str| {
        let mut command = world.command(&parser);
        command
            .args(["--skip-kernel-load", "--skip-cache", "--config-file=/dev/null", "--base"])
            .arg(base.as_deref().unwrap_or("/etc/apparmor.d".as_ref()));
        command.arg(world.write("profile", text)).run()
    };
    for text in [&profile, include_str!("../../../share/apparmor-profile")] {
        let outcome = compile(text);
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    }
    assert_ne!(compile(&profile.replace("userns,", "usernz,")).status, 0);
}
