//! `explain` says what a box then finds.

use crate::support::*;

#[test]
fn the_verdict_on_a_path_is_what_the_box_finds() {
    let world = World::with_git();
    world.install("demo", "[filesystem]\nread = [\"~/notes\"]\n[project]\nhide = [\"private/\"]");
    world.appbox(&["override", "demo", "--write", "~/out"]).ok();
    for (path, verdict, reason) in [
        ("README", "read-write", "the project"),
        (".git/description", "read-only", "`.git`"),
        ("a/.env", "hidden", "`.env`, from appbox's defaults"),
        ("private/x", "hidden", "demo/manifest.toml"),
        ("~/notes/x", "read-only", "demo/manifest.toml"),
        ("~/out/x", "read-write", "overrides/demo.toml"),
        ("~/.ssh/id_rsa", "absent", "not yours"),
        ("~/.config/appbox/x", "absent", "appbox's own"),
        ("../../../elsewhere", "absent", ""),
    ] {
        world.write(path, "content");
        let answer = world.json(&["explain", "demo", path]);
        assert_eq!(answer["verdict"], verdict, "{path}");
        answer["reason"].as_str().unwrap().has(reason);
        let found = world
            .run("demo", &format!("cat {path} && (: >> {path}) && echo writable"))
            .run()
            .stdout;
        let expected = match verdict {
            "read-write" => "contentwritable\n",
            "read-only" => "content",
            _ => "",
        };
        assert_eq!(found, expected, "{path}");
    }
}

#[test]
fn the_verdict_on_a_host_names_the_rule_and_its_file() {
    let world = World::new();
    world.install("demo", "[network]\nallow = [\"@llm\", \"*.a.test\", \"10.0.0.1\"]");
    world.appbox(&["deny", "global", "bad.a.test"]).ok();
    let explain = |question: &str| world.appbox(&["explain", "demo", question]).ok().stdout;
    explain("openrouter.ai").has("allowed").has("*.openrouter.ai (@llm)").has("demo/manifest.toml");
    explain("https://BAD.a.test/path").has("bad.a.test:443: denied").has("overrides/global.toml");
    explain("a.test:22").has("denied").has("appbox allow demo a.test:22");
    explain("10.0.0.1").has("denied").has("private_hosts");
    explain("localhost:5432").has("denied").has("--host-port 5432");
    world
        .appbox(&["explain", "--network", "none", "demo", "a.test"])
        .ok()
        .stdout
        .has("denied")
        .has("the command line");
}

#[test]
fn the_overview_shows_all_but_values_and_changes_nothing() {
    let world = World::with_git();
    world.write(".env", "");
    world.install("demo", "[env]\npass = [\"KEY\"]\n[network]\nallow = [\"a.test\"]\n[filesystem]\nread = [\"~/gone\"]");
    let before = world.fingerprint();
    let explain = |flags: &[&str]| {
        world.appbox(&[&["explain", "demo"], flags].concat()).env("KEY", "VALUE").ok().stdout
    };
    explain(&[])
        .has("~/.var/app/demo")
        .has("~/src/shop/.env")
        .has("a.test")
        .has("KEY")
        .has("~/gone is granted")
        .lacks("VALUE");
    explain(&["--json"]).has("\"covers\"").lacks("VALUE");
    explain(&["--nested"]).has("no Landlock");
    assert_eq!(world.fingerprint(), before);
}

#[test]
fn an_allowed_name_gets_the_verdict_of_its_address() {
    let world = World::new();
    world.write("~/hosts", "10.1.2.3 intranet.test\n");
    let script = "mount --bind ~/hosts /etc/hosts; $APPBOX explain --allow-host intranet.test exec intranet.test";
    world.staged(script).ok().stdout.has("denied").has("private_hosts");
    world.configure("[proxy]\nprivate_hosts = ['intranet.test']");
    world.staged(script).ok().stdout.has(": allowed");
}
