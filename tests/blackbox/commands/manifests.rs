//! Manifests as people write and save them.

use crate::support::*;

const START: &str = "name = \"demo\"\ncommand = [\"sh\"]\n";

#[test]
fn a_bad_manifest_gets_file_line_cause_and_hint_and_changes_nothing() {
    let world = World::new();
    for (rest, line, cause, hint) in [
        ("[network]\nalow = []", 4, "unknown key `alow`", "did you mean `allow`?"),
        ("[netwrok]", 3, "unknown key `netwrok`", "did you mean `network`?"),
        ("[network]\nmode = \"open\"", 4, "unknown value `open`", "`proxy`, `none`, `host`"),
        ("[network]\nallow = \"a.test\"", 4, "expected a list", "write a list"),
        (
            "[network]\nallow = [\n\"a.test\",\n\"a.*.test\",\n]",
            6,
            "not a host rule",
            "*.example.com",
        ),
        ("[network]\nallow = [\"https://a.test/v1?x\"]", 4, "is not a host rule", "with no query"),
        ("[network]\nallow = [\"a..test\"]", 4, "has an empty part", "example.com"),
        ("[network]\nallow = [\"@lmm\"]", 4, "no host group", "@llm"),
        ("[network]\npublish = [70000]", 4, "not a port", "65535"),
        ("[filesystem]\nread = [\"\"]", 4, "the path is empty", "name a file"),
        ("[filesystem]\nread = [\"notes\"]", 4, "relative path", "`~/`"),
        ("[filesystem]\nread = [\"$UNSET/x\"]", 4, "$UNSET is not set", "set the variable"),
        ("[filesystem]\nwrite = [\"~/.config\"]", 4, "appbox's own files", "name the directories"),
        ("[project]\nhide = [\"../x\"]", 4, "can never match", "without"),
        ("[env]\npass = [\"A B\"]", 4, "not a variable name", "letters"),
        ("summary = “curly”", 3, "", "curly quotes"),
        ("always_yolo = true", 3, "belongs in an override", "remove it"),
        ("[secrets.KEY]\nhosts = [\"*\"]", 4, "cannot be for `*`", "name its site"),
        ("[secrets.KEY]\nexclusive = true", 3, "either `hosts` or `programs`", "one of the two"),
        (
            "[secrets.KEY]\nhosts = [\"a.test\"]\nfrom = { env = \"X\" }",
            5,
            "belongs in an override",
            "remove it",
        ),
        ("```", 3, "key with no value", "code fence"),
        ("format = \"1\"", 3, "expected a whole number", "without quotes"),
        ("format = 2", 3, "cannot read format 2", "upgrade"),
    ] {
        world.write("bad.toml", format!("{START}{rest}\n"));
        let before = world.fingerprint();
        for command in [&["check", "bad.toml"][..], &["install", "bad.toml", "-y"]] {
            let said = world.appbox(command).fails(1, &format!("bad.toml:{line}: "));
            said.has(cause).split_once("hint: ").unwrap().1.has(hint);
        }
        assert_eq!(world.fingerprint(), before);
    }
    world.write("bad.toml", "name = \"demo\"");
    world.appbox(&["check", "bad.toml"]).fails(1, "has no `command`");
    assert_eq!(world.json(&["check", "bad.toml"])["valid"], false);
}

#[test]
fn a_setting_that_cannot_be_honoured_is_an_error() {
    let world = World::new();
    for (line, cause) in [
        ("sockets = [\"dbus\"]", "`wayland`, `x11`"),
        ("talk = [\"org.*\"]", "not a name on the session bus"),
        ("callback_ports = [80]", "below 1024"),
        ("callback_ports = [18923]", "the proxy's"),
    ] {
        world.write("demo.toml", format!("{START}[desktop]\n{line}\n"));
        world.appbox(&["check", "demo.toml"]).fails(1, cause);
    }
    world
        .write("demo.toml", format!("{START}[sandbox]\nruntime = \"native\"\nrootfs = \"host\"\n"));
    world.appbox(&["check", "demo.toml"]).ok();
}

#[test]
fn a_source_or_a_path_in_the_home_that_could_mislead_is_refused() {
    let world = World::new();
    let archive = "[[source]]\narchive = \"https://a.test/x\"\n";
    for (rest, cause) in [
        ("[[source]]\nnpm = \"--registry=x\"", "not an npm package"),
        ("[[source]]\nnpm = \"user/repository\"", "not an npm package"),
        ("[[source]]\npypi = \"x @ https://a.test\"", "not a PyPI package"),
        ("[[source]]\nconda = \"other::x\"", "not a conda package"),
        ("[[source]]\nnpm = \"x\"\nversion = \"^1\"", "not one exact version"),
        ("[[source]]\nnpm = \"x\"\nconda = \"x\"", "exactly one of"),
        ("[[source]]\nnpm = \"x\"\nsha256 = \"0\"", "only with `archive`"),
        ("[source]\nnpm = \"x\"", "two brackets"),
        (archive, "needs its `sha256`"),
        ("[[source]]\narchive = \"file:///etc/passwd\"", "not a web address"),
        ("[home]\nlogin = [\"../x\"]", "could lead outside"),
        ("[home]\nadopt = [\"/etc\"]", "could lead outside"),
        ("[home]\nadopt = [\"~\"]", "names nothing"),
        ("[home]\nlogin = [\"*.json\"]", "is a pattern"),
    ] {
        world.write("demo.toml", format!("{START}{rest}\n"));
        world.appbox(&["check", "demo.toml"]).fails(1, cause).has("demo.toml:");
    }
    let pasted = format!(
        "{START}{archive}sha256 = \"SHA256:{} \"\n[home]\nlogin = [\"~/.x/\"]",
        "A".repeat(64)
    );
    world.write("demo.toml", pasted);
    assert_eq!(world.json(&["check", "demo.toml"])["policy"]["home"]["login"][0], ".x");
}

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    let world = World::new();
    let clean = format!(
        "{START}summary = \"Café\"\n[network]\nallow = [\"a.test\", \"*.xn--bcher-kva.test:8443\"]\npublish = [3000]\n"
    );
    let loaded = |content: &[u8]| {
        world.write("demo.toml", content);
        world.appbox(&["check", "demo.toml", "--json"]).ok().stdout
    };
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = loaded(clean.as_bytes());
    assert_eq!(loaded(&utf16), expected);
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.trim_end().into(),
        clean.replace("\"a.test", "\" HTTPS://A.Test./ "),
        clean.replace("xn--bcher-kva", "BÜCHER"),
        clean.replace("3000", "\"3000\""),
    ] {
        assert_eq!(loaded(saved.as_bytes()), expected, "{saved:?}");
    }
    world.write("demo.toml", clean.chars().map(|c| c as u8).collect::<Vec<u8>>());
    world.appbox(&["check", "demo.toml"]).fails(1, "demo.toml:3: the file is not UTF-8");
}

#[test]
fn a_fifo_or_a_huge_file_is_refused_at_once() {
    let world = World::new();
    world.host("mkfifo fifo.toml");
    world.appbox(&["check", "fifo.toml"]).fails(1, "not a regular file");
    world.appbox(&["check", "/dev/zero"]).fails(1, "not a regular file");
    let padded = |length: usize| format!("{START}#{}", "x".repeat(length - START.len() - 1));
    world.write("demo.toml", padded(1 << 20));
    world.appbox(&["check", "demo.toml"]).ok();
    world.write("demo.toml", padded((1 << 20) + 1));
    world.appbox(&["check", "demo.toml"]).fails(1, "larger than 1 MiB");
}

#[test]
fn state_is_a_directory_for_each_project_in_the_apps_home() {
    let world = World::new();
    world.install("demo", "[env]\nset = { DATA = \"{state}/data\" }");
    let count = |dir: &str| {
        world.run("demo", "echo x >> $DATA; wc -l < $DATA").current_dir(world.path(dir)).ok().stdout
    };
    world.host("mkdir ~/src/other");
    assert_eq!([count("."), count("."), count("~/src/other")], ["1\n", "2\n", "1\n"]);
    assert_eq!(world.host("find ~/.var/app/demo -name data | wc -l; ls -A"), "2\n");
}
