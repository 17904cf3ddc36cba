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
