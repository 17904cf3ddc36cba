//! A home for each project, with one login and one set of settings.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

const MANIFEST: &str = r#"
[home]
mode = "project"
login = [".demo/auth.json", "state.json#account"]
settings = [".demo/settings.json", ".demo/skills", ".demo/*.md", "state.json#theme"]
cache = [".demo/skills/cache"]
[env.set]
STATE = "{state}"
"#;
const SAVE: &str = "save() { mkdir -p $(dirname ~/$1); echo \"$2\" > ~/draft; mv ~/draft ~/$1; }; ";
const OTHER: &str = "~/src/other";
/// A run from here gets the main home.
const MAIN: &str = "~/src";

fn world() -> World {
    let world = World::with_git();
    world.host("git init -q ~/src/other");
    world.install("demo", MANIFEST);
    world
}

fn command_in(world: &World, dir: &str, script: &str) -> Command {
    let mut launch = world.run("demo", &format!("{SAVE}{script}"));
    launch.current_dir(world.path(dir));
    if dir == MAIN {
        launch.env("APPBOX_FLAGS", "--home persistent --no-project");
    }
    launch
}

#[track_caller]
fn run_in(world: &World, dir: &str, script: &str) -> String {
    command_in(world, dir, script).ok().stdout
}

/// In the shop, in the other project, and in the main home.
#[track_caller]
fn histories(world: &World) -> [String; 3] {
    [".", OTHER, MAIN]
        .map(|dir| run_in(world, dir, "cat ~/history 2>/dev/null; true").trim().into())
}

fn write_histories(world: &World, word: &str) {
    for (dir, name) in [(".", "shop"), (OTHER, "other"), (MAIN, "main")] {
        run_in(world, dir, &format!("save history '{word} {name}'"));
    }
}

#[test]
fn a_project_and_its_worktrees_have_a_home_that_no_other_can_reach() {
    let world = world();
    world.host("mkdir sub; git worktree add -q ~/src/tree");
    run_in(
        &world,
        ".",
        "save .demo/history PRIVATE; save state.json '{\"theme\":\"dark\",\"last\":\"PRIVATE\"}'",
    );
    for dir in ["sub", "~/src/tree"] {
        run_in(&world, dir, "cat ~/.demo/history").has("PRIVATE");
    }
    world.host("$APPBOX run --worktree second demo -c 'cat ~/.demo/history'").has("PRIVATE");
    run_in(&world, MAIN, "save history PRIVATE");
    // The last of these has no project, by the app's doing.
    run_in(&world, OTHER, "ln -s ../shop docs");
    for dir in [OTHER, "~", "~/src/other/docs"] {
        let seen = command_in(
            &world,
            dir,
            "grep -r '' ~/.demo ~/*.json ~/history; ls -A ~/* ~/.appbox-state; true",
        )
        .env("PWD", world.path(dir))
        .ok();
        seen.stdout.has("dark").lacks("PRIVATE").lacks("shop");
    }
    let homes = world.host("ls ~/.var/app | sed 's/-[0-9a-f]*$//'");
    assert_eq!(homes, "demo\ndemo@\ndemo@other\ndemo@shop\n");
    world.json(&["info", "demo"])["home"].as_str().unwrap().has("demo@shop-");
    world.host("$APPBOX explain demo").has("demo@shop-");
    world.appbox(&["exec", "--home", "project", "true"]).fails(125, "keeps no home");
}

#[test]
fn the_login_and_settings_are_shared_however_the_app_saves_them() {
    let world = world();
    let said = command_in(
        &world,
        ".",
        "save .demo/auth.json first; save .demo/A.md a; save .demo/skills/x/run x
         chmod +x ~/.demo/skills/x/run; ln -s x ~/.demo/skills/link; save .demo/skills/cache/big x
         save state.json '{\"account\":1,\"last\":\"shop\"}'; chmod 0 ~/.demo/A.md",
    )
    .ok()
    .stderr;
    said.has("settings that all its projects share: ~/.demo/A.md, ~/.demo/skills");
    let seen = run_in(
        &world,
        OTHER,
        "cd; cat .demo/auth.json state.json; chmod 600 .demo/A.md; cat .demo/A.md; test -x .demo/skills/link/run && ls .demo/skills",
    );
    assert_eq!(seen, "first\n{\n  \"account\": 1\n}\na\nlink\nx\n");

    run_in(
        &world,
        OTHER,
        "echo second > ~/.demo/auth.json; rm -r ~/.demo/skills/x; save .demo/skills/x file; save state.json '{\"theme\":2}'",
    );
    let outcome = command_in(
        &world,
        ".",
        "cd; cat .demo/auth.json .demo/skills/x; tr -d ' \\n' < state.json",
    )
    .ok();
    assert_eq!(
        (&*outcome.stdout, &*outcome.stderr),
        ("second\nfile\n{\"last\":\"shop\",\"theme\":2}", "")
    );

    world.write("~/.demo/settings.json", "{\"users\": true}");
    world.host("$APPBOX adopt demo");
    for dir in [".", OTHER] {
        run_in(&world, dir, "cat ~/.demo/settings.json ~/.demo/auth.json")
            .has("users")
            .has("second");
    }
}

#[test]
fn boxes_that_are_running_get_each_others_new_login_and_lose_no_setting() {
    let world = world();
    let [mut shop, mut other] =
        [".", OTHER].map(|dir| Live::start(command_in(&world, dir, "exec sh")));
    other.ask("true");
    shop.ask(&format!(
        "{SAVE}save .demo/auth.json first; save .demo/skills/a a; save .demo/settings.json early"
    ));
    eventually("the login arrives", || other.ask("cat ~/.demo/auth.json") == "first\n");
    other.ask(&format!("{SAVE}echo second > ~/.demo/auth.json; save .demo/skills/b b; save .demo/settings.json late; touch -d tomorrow ~/.demo/settings.json"));
    eventually("the refresh arrives", || shop.ask("cat ~/.demo/auth.json") == "second\n");
    other.ask("rm ~/.demo/auth.json");
    eventually("the logout arrives", || shop.ask("ls ~/.demo") == "settings.json\nskills\n");

    // Neither gets to its exit.
    for Live(running) in [&mut shop, &mut other] {
        let processes = descendants(running.pid());
        running.signal(Signal::KILL);
        running.finish();
        eventually("all have gone", || !processes.iter().any(|pid| is_alive(*pid)));
    }
    assert_eq!(run_in(&world, MAIN, "cd ~/.demo; cat skills/* settings.json"), "a\nb\nlate\n");
}

#[test]
fn a_setting_that_two_projects_have_changed_is_named() {
    let world = world();
    let mut shop = command_in(
        &world,
        ".",
        "echo ready; read line; save .demo/settings.json later; touch -d tomorrow ~/.demo/*",
    )
    .stdin(Stdio::piped())
    .start();
    shop.expect("ready");
    run_in(&world, OTHER, "save .demo/settings.json earlier");
    shop.child.stdin.take();
    shop.finish().stderr.has("two projects have changed ~/.demo/settings.json");
    assert_eq!(run_in(&world, OTHER, "cat ~/.demo/settings.json"), "later\n");
}

#[test]
fn no_link_in_a_home_leads_the_sharing_to_anything_else() {
    let world = world();
    world.write("~/outside/auth.json", "HOSTS");
    world.write("~/outside/skills/file", "HOSTS");
    run_in(
        &world,
        OTHER,
        "save history PRIVATE; save .demo/auth.json login; save state.json '{\"theme\":1}'",
    );
    let outside = world.text("~/outside");
    run_in(&world, ".", "true");
    // With no box running, or the moment without the file could count as a logout.
    let plant = |script: String| world.host(&format!("cd ~/.var/app/demo@shop-*; {script}"));
    plant(format!("mv .demo moved; ln -s {outside} .demo; rm state.json; mkfifo state.json"));
    command_in(&world, ".", "true")
        .ok()
        .stderr
        .has("~/.demo/auth.json is not shared")
        .has("~/state.json is not shared");
    run_in(&world, OTHER, "cat ~/.demo/auth.json ~/state.json; save .demo/auth.json newer")
        .has("login")
        .has("theme");

    plant(format!(
        "rm .demo; mv moved .demo; ln -s .. .demo/skills; ln -s {outside}/auth.json .demo/x.md; ln -s ../history .demo/y.md"
    ));
    run_in(&world, ".", "true");
    run_in(&world, OTHER, "test -L ~/.demo/y.md");
    run_in(&world, ".", "grep -r '' ~/.demo; true").has("newer").lacks("PRIVATE").lacks("HOSTS");
    assert_eq!(world.host("cd ~/outside; find . -type f | sort | xargs cat"), "HOSTSHOSTS");

    let vast = "rm ~/.demo/skills; mkdir ~/.demo/skills; truncate -s 2G ~/.demo/skills/vast; save .demo/z.md z";
    command_in(&world, ".", vast).ok().stderr.has("~/.demo/skills is not shared").has("1 GiB");
    run_in(&world, OTHER, "cat ~/.demo/z.md; ls ~/.demo/skills/").has("z").lacks("vast");
}

#[test]
fn reset_snapshot_and_restore_know_all_homes_and_take_here() {
    let world = world();
    world.appbox(&["reset", "demo", "--here", "-y"]).fails(1, "no home of its own for ~/src/shop");
    write_histories(&world, "old");
    run_in(&world, ".", "save .demo/auth.json spent");
    world.host("$APPBOX snapshot demo all");
    write_histories(&world, "new");
    run_in(&world, OTHER, "save .demo/auth.json current");
    let login = |dir| run_in(&world, dir, "cat ~/.demo/auth.json 2>/dev/null; true");
    world.host("$APPBOX snapshot demo shop --here");
    world.appbox(&["snapshot", "demo", "shop"]).fails(1, "shop --delete --project");
    // Only a command for that project takes such a snapshot, and each project can have the name.
    world.host("$APPBOX snapshot demo shop --project ../other; $APPBOX snapshot demo shop --project ../other --delete");
    world.appbox(&["snapshot", "demo", "shop", "--delete"]).fails(1, "only of demo in ~/src/shop");
    world.appbox(&["restore", "demo"]).exits(1).stderr.has("2 projects with all,");
    let count = |flags: &[&str]| {
        world.json(&[&["snapshot", "demo", "--list"], flags].concat()).as_array().unwrap().len()
    };
    assert_eq!((count(&[]), count(&["--here"]), count(&["--project", "../other"])), (4, 2, 1));

    // A box in another project is no hindrance to `--here`.
    let mut running = Live::start(command_in(&world, OTHER, "exec sh"));
    running.ask("true");
    world.appbox(&["reset", "demo", "-y"]).fails(1, "demo is running");
    world.host("$APPBOX restore demo all --here -y");
    assert_eq!(histories(&world), ["old shop", "new other", "new main"]);
    assert_eq!([login("."), login(OTHER)], ["current\n"; 2]);
    world.appbox(&["reset", "demo", "--here", "-y"]).ok().stderr.has(" --project /");
    assert_eq!(histories(&world), ["", "new other", "new main"]);
    assert_eq!([login("."), login(OTHER)], ["current\n"; 2]);
    drop(running);

    world
        .appbox(&["restore", "demo", "shop", "--here", "-y", "--with-login"])
        .fails(1, "all projects share the login");
    world.host("$APPBOX restore demo all -y");
    assert_eq!(histories(&world), ["old shop", "old other", "old main"]);
    assert_eq!(login("."), "current\n");
    world.host("$APPBOX reset demo -y --keep-login");
    assert_eq!((histories(&world), login(OTHER)), (Default::default(), "current\n".into()));

    write_histories(&world, "last");
    let said = world.appbox(&["reset", "demo", "-y"]).ok().stderr;
    assert_eq!((histories(&world), login(OTHER)), Default::default());
    // Nor does a project's snapshot log all of them in with a spent token.
    world.host("$APPBOX restore demo all --here -y");
    assert_eq!([login("."), login(OTHER)], [""; 2]);
    let undo = said.lines().find_map(|line| line.split_once("To undo: appbox")).unwrap().1;
    world.host(&format!("$APPBOX {undo} -y"));
    assert_eq!(
        (histories(&world), login(".")),
        (["last shop", "last other", "last main"].map(Into::into), "current\n".into())
    );
    world.host("$APPBOX snapshot demo all --delete; ! $APPBOX snapshot demo --list | grep '^all'");
}

#[test]
fn an_export_has_all_homes_or_one_and_no_login() {
    let world = world();
    write_histories(&world, "of");
    for dir in [".", OTHER] {
        run_in(&world, dir, "yes | head -c 600K > ~/large");
    }
    run_in(&world, ".", "save .demo/auth.json TOKEN; save .demo/A.md setting");
    run_in(&world, OTHER, "cat ~/.demo/auth.json").has("TOKEN");
    world.host("$APPBOX export demo ~/all; $APPBOX export demo ~/shop --here");
    let text_of = |file| {
        String::from_utf8_lossy(
            &zstd::decode_all(&std::fs::read(world.path(file)).unwrap()[..]).unwrap(),
        )
        .into_owned()
    };
    text_of("~/all").has("of other").lacks("TOKEN");
    text_of("~/shop")
        .has("of shop")
        .has("A.md")
        .lacks("of other")
        .lacks("of main")
        .lacks("src%2Fother")
        .lacks("TOKEN");

    let second = World::with_git();
    second.host("git init -q ~/src/other");
    second
        .appbox(&["import", "-y", "--max-size", "1M", &world.text("~/all")])
        .fails(1, "more than 1");
    assert_eq!(second.host("ls -A ~/.var/app 2>/dev/null; true"), "");
    second.appbox(&["import", "-y", &world.text("~/all")]).ok();
    assert_eq!(histories(&second), ["of shop", "of other", "of main"]);
    assert_eq!(run_in(&second, OTHER, "ls -A ~/.demo"), "A.md\n");
    run_in(&second, MAIN, "ls -A ~").lacks("projects");

    world.host("$APPBOX reset demo --here -y");
    world.appbox(&["import", "-y", "../../shop"]).fails(1, "with --here");
    world.appbox(&["import", "-y", "../../all", "--here"]).fails(1, "several homes");
    world.host("$APPBOX import -y ~/shop --here; $APPBOX import -y ~/shop --here --as copy");
    assert_eq!(histories(&world), ["of shop", "of other", "of main"]);
    run_in(&world, ".", "cat ~/.demo/auth.json").has("TOKEN");
    assert_eq!(world.run("copy", "cat ~/history ~/.demo/A.md").ok().stdout, "of shop\nsetting\n");
}

#[test]
fn list_and_uninstall_know_all_homes_and_take_here() {
    let world = world();
    write_histories(&world, "of");
    world.host("$APPBOX snapshot demo; $APPBOX list").has("~/src/shop").has("~/src/other");
    world.host("$APPBOX list --here").has("~/src/shop").lacks("other");
    let homes =
        |flags: &[&str]| world.json(&[&["list"], flags].concat())[0]["project_homes"].clone();
    assert_eq!(homes(&[])[0]["project"], world.text(OTHER));
    assert_eq!(homes(&["--here"])[0]["project"], world.text("~/src/shop"));

    world.appbox(&["uninstall", "demo", "--here", "-y"]).fails(1, "add --delete-data");
    world.host(
        "$APPBOX uninstall demo --here --delete-data -y; ! grep -rs 'of shop' ~/.var ~/.local",
    );
    assert_eq!(histories(&world), ["", "of other", "of main"]);
    world.appbox(&["uninstall", "demo", "-y"]).ok().stderr.has("2 projects");
    world.host("$APPBOX uninstall demo --delete-data -y");
    assert_eq!(
        world.host(
            "cd; find .var/app .local/share/appbox/homes .local/share/appbox/snapshots -mindepth 1"
        ),
        ""
    );
}

#[test]
fn switching_modes_loses_nothing() {
    let world = world();
    world.host("$APPBOX override demo --home persistent");
    run_in(&world, ".", "save history all; save .demo/auth.json first");
    world.host("$APPBOX run --home project demo -c true");
    world
        .appbox(&["reset", "demo", "--here", "-y"])
        .ok()
        .stderr
        .has("uses only with `--home project`");
    world.host("$APPBOX override demo --home project --here");
    assert_eq!(histories(&world), ["", "all", "all"]);
    world
        .appbox(&["override", "demo", "--home", "project"])
        .ok()
        .stderr
        .has("stays in its main home");
    assert_eq!(
        run_in(
            &world,
            ".",
            "cat ~/.demo/auth.json; save history shop; save .demo/auth.json second"
        ),
        "first\n"
    );
    assert_eq!(histories(&world), ["shop", "", "all"]);

    let in_main = "$APPBOX run --home persistent demo -c 'cat ~/history ~/.demo/auth.json; echo third > ~/.demo/auth.json'";
    assert_eq!(world.host(in_main), "all\nsecond\n");
    assert_eq!(run_in(&world, ".", "cat ~/history ~/.demo/auth.json"), "shop\nthird\n");

    // A home that has vanished is no logout.
    world.host("rm -r ~/.var/app/demo@shop-*");
    let outcome = command_in(&world, ".", "cat ~/.demo/auth.json").ok();
    outcome.stderr.has("home of demo in ~/src/shop had vanished");
    assert_eq!(outcome.stdout, "third\n");
}

#[test]
fn no_accident_in_one_home_costs_the_others_their_login() {
    let world = world();
    let (read, newest) = ("cat ~/.demo/auth.json ~/.demo/skills/*", "{}\nskill\n");
    run_in(&world, ".", "save .demo/auth.json spent");
    world.host("cp -a ~/.var/app/demo@shop-* ~/backup");
    run_in(&world, ".", "save .demo/auth.json {}; save .demo/skills/new skill");
    world.host("home=$(echo ~/.var/app/demo@shop-*); rm -r $home; mv ~/backup $home");
    assert_eq!([".", OTHER].map(|dir| run_in(&world, dir, read)), [newest; 2]);

    world.host("rm -r ~/.var/app/demo");
    command_in(&world, ".", "true").ok().stderr.has("home of demo had vanished");
    assert_eq!([".", OTHER, MAIN].map(|dir| run_in(&world, dir, read)), [newest; 3]);

    command_in(&world, ".", "printf '{\"a' > ~/.demo/auth.json").ok().stderr.has("cut short");
    assert_eq!(run_in(&world, OTHER, &format!("{read}; save .demo/auth.json []")), newest);
    run_in(&world, ".", read).has("[]");
}

#[test]
fn a_moved_project_can_have_its_home_back() {
    let world = world();
    run_in(&world, OTHER, "save history old; echo kept > $STATE/file");
    world.host("$APPBOX snapshot demo mine --project ../other");
    world.appbox(&["recover", "--from", "../other"]).fails(1, "a directory that is gone");
    let moved = "~/src/new \u{e9}\n%41";
    std::fs::rename(world.path(OTHER), world.path(moved)).unwrap();
    world.host("$APPBOX list").has("~/src/other (gone)");
    command_in(&world, moved, "save history new").ok().stderr.has("If it was at ~/src/other");

    let appbox = |args: &[&str]| world.appbox(args).current_dir(world.path(moved)).ok();
    appbox(&["recover", "--from", "../other"]).stderr.has("its home of demo again");
    assert_eq!(run_in(&world, moved, "cat ~/history $STATE/file"), "old\nkept\n");
    appbox(&["snapshot", "demo", "--list", "--here"]).stdout.has("mine").has("before recover");
    world.host("$APPBOX list").lacks("other");
}

#[test]
fn a_new_profile_can_start_from_anothers_overrides() {
    let world = world();
    let install = |more: &[&str]| {
        world.appbox(
            &[&["install", "../../demo.toml", "--as", "second", "--from", "demo"], more].concat(),
        )
    };
    install(&["-y"]).fails(1, "demo has no overrides");
    world.host("$APPBOX allow demo all.test; $APPBOX allow demo shop.test --here; echo '# Why.' >> ~/.config/appbox/overrides/demo.toml");
    install(&[]).exits(1).stderr.has("all.test").has("For one project alone");
    assert!(!world.exists("~/.config/appbox/overrides/second.toml"));

    install(&["-y", "--preset", "strict"]).ok();
    world.read("~/.config/appbox/overrides/second.toml").has("# Why.").has("strict");
    world
        .host("$APPBOX allow second own.test; $APPBOX info second")
        .has("all.test")
        .has("shop.test");
    world.host("$APPBOX info demo").lacks("own.test");
    install(&["-y"]).fails(1, "has an override of its own");
}
