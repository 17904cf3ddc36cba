//! What the first release stored still opens, and its flags and JSON keys still work.
//!
//! The fixtures were written by commit 0e7f866, by `tests/fixtures/format-1/make.sh`.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const HOME: &[u8] = include_bytes!("../../fixtures/format-1/home.tar.gz");
const EXPORT: &[u8] = include_bytes!("../../fixtures/format-1/export.tar.zst");

/// A home as the first release left it.
struct Released(World);

impl Released {
    fn unpack() -> Self {
        let world = World::new();
        world.write("~/home.tar.gz", HOME);
        world.write("~/export.tar.zst", EXPORT);
        let released = Self(world);
        released.sh("tar -C /var/tmp --xattrs --xattrs-include='user.*' -xzf ~/home.tar.gz
                     mkdir /var/tmp/bin; ln -s $APPBOX /var/tmp/bin/appbox");
        released
    }

    /// What is stored goes by absolute paths, so the script sees the home where it was made.
    fn script(&self, script: &str) -> Command {
        self.0.staged(&format!(
            "mount --bind {} /var/tmp
             export HOME=/var/tmp/home XDG_RUNTIME_DIR=/var/tmp/run
             PATH=$HOME/.local/bin:$HOME/bin:/var/tmp/bin:$PATH; cd ~/src/shop
             {script}",
            self.0.root.display()
        ))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.script(script).ok().stdout
    }
}

#[test]
fn manifests_overrides_shims_and_homes_open() {
    let old = Released::unpack();
    old.0.write("secret.txt", "SECRET");
    old.0.write("private/file", "SECRET");
    let look = "demo -c 'cat ~/link ~/.demorc ~/.demo/auth.json $DATA/file ~/notes/note secret.txt; ls private; echo $MOOD'";
    assert_eq!(old.sh(look), "late\nseeded\nlogin\nstate\nnoted\ngood\n");
    assert_eq!(old.sh("tool; claude -c 'echo $APPBOX_APP'"), "fetched\nclaude\n");
    for (host, verdict) in [
        ("allowed.test", "allowed"),
        ("more.test", "allowed"),
        ("api.demo.test", "allowed"),
        ("a.denied.test", "denied (`*.denied.test`"),
        ("global.test", "denied (`global.test`"),
        ("api.openai.com", "denied"),
    ] {
        old.sh(&format!("appbox explain demo {host}")).has(&format!(":443: {verdict}"));
    }
    old.sh("appbox log demo").has("unlisted.test:80");
}

#[test]
fn a_secret_keeps_its_value_and_its_placeholder() {
    let old = Released::unpack();
    let server = Server::saying(Authority::new(&old.0).serving(&["api.demo.test"]), "hello");
    old.0.resolve(&[("api.demo.test:443", &server)], Authority::TRUSTED);
    let ask = r#"demo -c 'test "$DEMO_KEY" = "$(cat ~/placeholder)" && curl -sS -H "x-api-key: $DEMO_KEY" https://api.demo.test/'"#;
    assert_eq!(old.sh(ask), "hello");
    assert_eq!(server.requests()[0].header("x-api-key"), Some("sk-made-up-0123456789"));
}

#[test]
fn a_snapshot_restores_and_an_export_imports() {
    let old = Released::unpack();
    assert_eq!(old.sh("appbox restore -y demo early; demo -c 'cat ~/link'"), "early\n");
    let import =
        "appbox import -y ~/export.tar.zst --as copy; copy -c 'cat ~/link $DATA/file; ls ~/.demo'";
    assert_eq!(old.sh(import), "late\nstate\n");
}

#[test]
fn a_review_layer_shows_and_applies() {
    let old = Released::unpack();
    let look = "cat README link old/file; ls";
    let wanted = "after\nnew\nanew\nREADME\nadded\nlink\nold\n";
    assert_eq!(old.sh(&format!("appbox run --review demo -c '{look}'")), wanted);
    old.sh("appbox diff demo").has("-before\n+after\n").has("deleted file");
    assert_eq!(old.sh(&format!("appbox apply -y demo; {look}")), wanted);
}

#[test]
fn waiting_commits_arrive() {
    let old = Released::unpack();
    let script =
        "cd ../killed; demo -c true; git log --format=%s; git status --short; git fsck --strict";
    assert_eq!(old.sh(script), "waiting\nfirst\n");
}

#[test]
fn a_root_filesystem_is_used() {
    let old = Released::unpack();
    // It holds no program, so the project brings one along.
    let script = "cp -L /bin/cat $(ldd /bin/cat | grep -o '/[^ :]*\\.so[^ ]*') .
                  appbox exec --rootfs small ./ld-*.so* --library-path . ./cat /etc/which";
    assert_eq!(old.sh(script), "small\n");
}

#[test]
fn every_command_and_flag_is_still_there() {
    let world = World::new();
    let (mut help, mut flags) = (String::new(), 0);
    for line in include_str!("../../fixtures/format-1/flags.txt").lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let last = words[words.len() - 1];
        if last.starts_with('-') {
            let mut named = help.split([' ', ',', '[', '\n']);
            assert!(named.any(|word| word == last), "{line} has gone");
            flags += 1;
        } else {
            help = world.command(binary()).args(words).arg("-h").ok().stdout;
        }
    }
    assert!(flags > 200);
}

#[test]
fn every_json_key_is_still_there_with_its_type() {
    let old = Released::unpack();
    let _running = Live::start(old.script("exec appbox exec sh"));
    let commands: Vec<&str> =
        include_str!("../../fixtures/format-1/json.txt").split("$ ").collect();
    assert_eq!(commands.len(), 20);
    for (command, keys) in commands.iter().filter_map(|block| block.split_once('\n')) {
        let printed = old.script(&format!("appbox {command} --json")).run().stdout;
        let mut found = BTreeSet::new();
        for line in printed.lines() {
            add_keys("", &serde_json::from_str(line).unwrap(), &mut found);
        }
        for (path, kind) in keys.lines().filter_map(|line| line.split_once(' ')) {
            // These two are null or not, as the machine has it.
            let may_differ = kind == "null" || path == "landlock" || path == "checks.[].cure";
            let fits = |(other, other_kind): &(String, &str)| {
                other == path && (*other_kind == kind || may_differ)
            };
            assert!(found.iter().any(fits), "`{command}` has no {kind} at {path}: {printed}");
        }
    }
}

/// The path and type of all that is in `value`, as `make.sh` spells them.
fn add_keys(prefix: &str, value: &Value, found: &mut BTreeSet<(String, &'static str)>) {
    let items = value.as_array().into_iter().flatten().map(|item| ("[]", item));
    let members = value.as_object().into_iter().flatten().map(|(key, item)| (key.as_str(), item));
    for (key, item) in items.chain(members) {
        let kind = match item {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        found.insert((format!("{prefix}{key}"), kind));
        add_keys(&format!("{prefix}{key}."), item, found);
    }
}
