//! The manual says nothing that has gone stale.

use crate::support::*;

#[test]
fn each_promise_names_a_test_that_exists() {
    let tests =
        std::process::Command::new(std::env::current_exe().unwrap()).arg("--list").ok().stdout;
    let quoted = include_str!("../../../docs/security.md").split('`').skip(1).step_by(2);
    let named: Vec<&str> = quoted.filter(|text| text.contains("::")).collect();
    assert!(named.len() > 30);
    for name in named {
        assert!(tests.contains(&format!("{name}: test")), "there is no test {name}");
    }
}

#[test]
fn help_has_each_command_and_flag_under_the_heading_of_its_task() {
    let world = World::new();
    let entries = |help: &str| -> Vec<(String, String)> {
        let (mut heading, mut entries) = ("", Vec::new());
        for line in help.lines() {
            match line.strip_suffix(':') {
                Some(title) if !line.starts_with(' ') => heading = title,
                _ => entries
                    .extend(line.split_whitespace().next().map(|it| (it.into(), heading.into()))),
            }
        }
        entries
    };
    let commands = entries(&world.host("$APPBOX --help"));
    for name in world.host("$APPBOX complete -- ''").lines().filter(|name| *name != "help") {
        assert!(
            commands.iter().any(|(first, heading)| first == name && !heading.is_empty()),
            "{name}"
        );
    }
    assert_eq!(entries(&world.appbox(&[]).exits(2).stderr), entries(&world.host("$APPBOX -h")));
    let flags = entries(&world.host("$APPBOX run -h"));
    for (entries, name, heading) in [
        (&commands, "install", "Install apps"),
        (&commands, "undo", "See, take or undo their work"),
        (&commands, "daemon", "Set up this machine"),
        (&flags, "--allow-host", "Network"),
        (&flags, "--memory", "Limits"),
    ] {
        assert!(entries.contains(&(name.into(), heading.into())), "{name}");
    }
}

#[test]
fn the_example_manifest_and_config_load() {
    let world = World::new();
    let example =
        |page: &'static str| page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let (walk, keys) = include_str!("../../../docs/manifest.md").split_once("## Keys").unwrap();
    let steps = walk.split("```toml\n").skip(1).map(|step| step.split("```").next().unwrap());
    for manifest in [example(keys).into(), steps.collect::<String>()] {
        world.write("demo.toml", manifest);
        world.appbox(&["check", "demo.toml"]).ok();
    }
    world.write("~/corp-ca.pem", Authority::new(&world).der());
    world.configure(example(include_str!("../../../docs/network.md")));
    world.appbox(&["explain", "exec"]).ok().stdout.has("proxy.corp.example:3128");
}

#[test]
fn each_exception_names_a_test_that_exists() {
    let tests =
        std::process::Command::new(std::env::current_exe().unwrap()).arg("--list").ok().stdout;
    let lines = include_str!("../../runtime-exceptions.txt").lines();
    for name in lines.filter(|line| line.starts_with(char::is_lowercase)) {
        assert!(tests.lines().any(|test| test.starts_with(name)), "there is no test {name}");
    }
}
