//! Updating apps, and going back.

use crate::support::*;

fn rewrite(world: &World, rest: &str) {
    world.write("~/tool.toml", format!("name = \"tool\"\ncommand = [\"tool\"]\n{rest}"));
}

#[test]
fn a_running_app_keeps_its_version_and_the_previous_one_can_come_back() {
    let world = World::new();
    let releases = Releases::installed(&world, "1");
    world.appbox(&["update", "tool", "--rollback"]).fails(1, "no previous version");
    world.appbox(&["update", "tool"]).ok().stderr.has("up to date (1)");
    let mut running = Live::start(world.appbox(&["run", "tool"]));
    running.ask("echo kept > ~/file");

    for version in ["2", "3"] {
        rewrite(&world, &releases.tool(&world, version));
        world.appbox(&["update"]).ok().stderr.has(&format!("to {version}"));
        assert_eq!(world.host("tool -c 'cat ~/file'"), format!("{version}\nkept\n"));
    }
    assert_eq!((running.ask("cat $VERSION_FILE"), Releases::programs(&world)), ("1\n".into(), 3));
    running.0.finish();

    for version in ["2", "3"] {
        world.appbox(&["update", "tool", "--rollback"]).ok();
        assert_eq!(world.host("tool -c 'cat ~/file'"), format!("{version}\nkept\n"));
    }
    assert_eq!((releases.server.requests().len(), Releases::programs(&world)), (3, 2));
}

#[test]
fn an_update_that_fails_changes_nothing_and_stops_no_other() {
    let world = World::new();
    let releases = Releases::installed(&world, "1");
    world.install("zed", "");
    world.write("~/zed.toml", "name = \"zed\"\nsummary = \"Newer\"\ncommand = [\"sh\"]");
    for broken in [
        releases.tool(&world, "2").replace("tool-2", "missing") + "[env.set]\nNEW = \"yes\"",
        "nonsense".into(),
    ] {
        rewrite(&world, &broken);
        world.appbox(&["update", "-y"]).fails(1, "not updated: tool");
        assert_eq!(
            (world.host("tool -c 'echo ${NEW-no}'"), Releases::programs(&world)),
            ("1\nno\n".into(), 1)
        );
    }
    assert_eq!(world.json(&["info", "zed"])["summary"], "Newer");
    world.host("rm ~/tool.toml");
    world.appbox(&["update", "tool"]).ok().stderr.has("is gone").has("up to date");
}

#[test]
fn a_lost_program_is_named_and_fetched_again() {
    let world = World::new();
    let _releases = Releases::installed(&world, "1");
    world.host("rm -r ~/.local/share/appbox/programs");
    world.run("tool", "true").fails(125, "appbox update tool");
    world.appbox(&["doctor"]).exits(1).stdout.has("appbox update tool");
    assert_eq!(world.host("$APPBOX update tool; tool -c true"), "1\n");
}

#[test]
fn it_asks_before_permissions_widen_and_not_before_they_narrow() {
    let world = World::new();
    let narrow = "needs = []\n[home]\nmode = \"tmpfs\"\n[project]\naccess = \"read\"\nhide = [\"private\"]\n[filesystem]\nread = [\"~/notes\"]\n[env]\n\
        [network]\nallow = [\"a.test\"]\nfallback = [\"b.test\"]\ndeny = [\"c.test\"]\n[secrets.KEY]\nhosts = [\"k.test\"]\nexclusive = true\n[sandbox]\n";
    world.install("demo", narrow);
    let narrow = world.read("~/demo.toml");
    for (from, to, named) in [
        ("[\"sh\"]", "[\"sh\", \"-x\"]", "run sh -x"),
        ("needs = []", "needs = [\"rg\"]", "see your program rg"),
        ("needs = []", "source = [{ npm = \"other\" }]", "be fetched from npm's other"),
        ("mode = \"tmpfs\"", "", "keep a home"),
        ("[home]", "[home]\nadopt = [\".ssh\"]", "get your ~/.ssh"),
        ("access = \"read\"", "", "write the project"),
        ("[project]", "[project]\ngit = \"write\"", "plant hooks"),
        ("[project]", "[project]\ngit = \"commit\"", "commit"),
        ("hide = [\"private\"]", "", "see the project's private"),
        ("\"private\"", "\"private\", \"!.env\"", "see the project's .env"),
        ("[project]", "[project]\nprotect = [\"!.husky/\"]", "change the project's .husky/"),
        ("read = [", "write = [", "write ~/notes"),
        ("[env]", "[env]\npass = [\"TOKEN\"]", "read your $TOKEN"),
        ("\"a.test\"", "\"a.test\", \"a.test:22\"", "reach a.test:22"),
        ("\"a.test\"", "\"a.test\", \"b.test\"", "reach b.test whichever keys are set"),
        ("deny = [\"c.test\"]", "", "no longer be denied c.test"),
        ("[network]", "[network]\nmode = \"host\"", "ALL of the network"),
        ("[network]", "[network]\nhost_ports = [5432]", "localhost:5432"),
        ("\"k.test\"", "\"k.test\", \"evil.test\"", "use your KEY at evil.test"),
        (
            "[secrets.KEY]\nhosts = [\"k.test\"]\nexclusive = true",
            "",
            "keep its fallback hosts open",
        ),
        ("exclusive = true", "", "use keys other than KEY"),
        ("[sandbox]", "[sandbox]\nnested = true", "sandboxes of its own"),
    ] {
        let before = world.json(&["info", "demo"])["policy"].clone();
        world.write("~/demo.toml", narrow.replace(from, to));
        world.appbox(&["update", "demo"]).fails(1, named).has("pass -y");
        assert_eq!(world.json(&["info", "demo"])["policy"], before);
        world.appbox(&["update", "demo", "-y"]).ok().stderr.has("Updated demo");
        assert_ne!(world.json(&["info", "demo"])["policy"], before);

        world.write("~/demo.toml", &narrow);
        let is_a_swap = to.contains("-x") || from.contains("KEY");
        world.appbox(&["update", "demo"]).args(is_a_swap.then_some("-y")).ok();
        world.appbox(&["update", "demo", "--rollback"]).fails(1, named);
    }
}

#[test]
fn a_narrower_rule_is_not_asked_about_and_another_publishers_archive_is() {
    let world = World::new();
    let releases = Releases::start(&world);
    let source = releases.tool(&world, "1.9");
    Releases::install(
        &world,
        &format!("{source}[network]\nallow = [\"*.a.test\"]\ndeny = [\"x.b.test\"]"),
    )
    .ok();
    let newer = releases.tool(&world, "1.10.2");
    rewrite(
        &world,
        &format!("{newer}[network]\nallow = [\"x.a.test:443\"]\ndeny = [\"*.b.test\"]"),
    );
    world.appbox(&["update"]).ok();
    rewrite(&world, &newer.replace("/tool-", "/stranger/tool-"));
    world.appbox(&["update"]).fails(1, "be fetched from releases.test/stranger/");
}

#[test]
fn a_manifest_that_an_app_could_have_rewritten_is_pointed_out() {
    let world = World::new();
    world.write("demo.toml", "name = \"demo\"\ncommand = [\"sh\"]\n");
    world.appbox(&["install", "demo.toml", "-y"]).ok();
    world.run("demo", "printf '[env.set]\\nENV = \"planted\"' >> demo.toml").ok();
    world.appbox(&["update"]).fails(1, "an app may have made this change").has("set ENV=planted");
}
