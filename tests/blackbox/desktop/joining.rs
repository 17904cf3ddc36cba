//! A graphical app's second launch, and the files that a launcher passes.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

const GRAPHICAL: &str = "[desktop]\nsockets = [\"x11\"]\n";

fn with_files(world: &World, script: &str, files: &[&str]) -> Command {
    world.appbox(&[&["run", "--files", "demo", "-c", script, "sh"], files].concat())
}

#[test]
fn a_second_launch_joins_the_first_box_unless_it_would_be_another() {
    let world = World::new();
    world.install("demo", GRAPHICAL);
    let mut first = Live::start(world.run("demo", "touch /var/tmp/first; exec sh"));
    let mut second = world.run("demo", "ls /var/tmp; echo $XDG_ACTIVATION_TOKEN; exit 3");
    let joined = second.env("XDG_ACTIVATION_TOKEN", "token").exits(3);
    assert_eq!((&*joined.stdout, &*joined.stderr), ("first\ntoken\n", ""));

    let tighter = world.appbox(&["run", "--network", "none", "demo", "-c", "ls /var/tmp"]).ok();
    assert_eq!(tighter.stdout, "");
    tighter.stderr.has("a second box");
    world.write("~/src/other/file", "");
    let elsewhere = world.run("demo", "ls /var/tmp").current_dir(world.path("~/src/other")).ok();
    assert_eq!(elsewhere.stdout + &elsewhere.stderr, "");
    world.host("$APPBOX override demo --socket '!x11'");
    world.run("demo", "test -e /var/tmp/first").ok().stderr.has("have changed");
    assert_eq!(first.0.finish().status, 0);

    // A terminal app stays one when the user gives it a display.
    world.install("agent", "");
    world.host("$APPBOX override agent --socket x11");
    let _running = Live::start(world.run("agent", "touch /var/tmp/first; exec sh"));
    assert_eq!(world.run("agent", "ls /var/tmp").ok().stdout, "");
}

#[test]
fn simultaneous_launches_share_one_box_which_stays_for_the_last() {
    let world = World::new();
    world.install("demo", GRAPHICAL);
    let start =
        |_| world.run("demo", "echo >> /tmp/launches; exec sh").stdin(Stdio::piped()).start();
    let mut all: Vec<Live> = (0..4).map(start).collect::<Vec<_>>().into_iter().map(Live).collect();
    all.iter_mut().for_each(|launch| drop(launch.ask("true")));
    assert_eq!(all[0].ask("wc -l < /tmp/launches"), "4\n");

    let boxes = world.json(&["ps"]);
    assert_eq!(boxes.as_array().unwrap().len(), 1);
    let mut owner =
        all.remove(all.iter().position(|launch| boxes[0]["pid"] == launch.0.pid()).unwrap());
    owner.ask("trap 'exit 5' EXIT; echo $$ > /tmp/owner");
    drop(owner.0.child.stdin.take());
    eventually("the first app has gone", || {
        !all[0].ask("kill -0 $(cat /tmp/owner) 2>&1").is_empty()
    });
    all.iter_mut().for_each(|launch| assert_eq!(launch.0.finish().status, 0));
    assert_eq!(owner.0.finish().status, 5);
}

#[test]
fn a_signal_ends_a_box_that_only_stays_for_other_launches() {
    let world = World::new();
    world.install("demo", GRAPHICAL);
    let mut first = Live::start(world.run("demo", "echo $$ > /var/tmp/first; exec sh"));
    let mut second = Live::start(world.run("demo", "exec sh"));
    drop(first.0.child.stdin.take());
    eventually("the first app has gone", || {
        !second.ask("kill -0 $(cat /var/tmp/first)").is_empty()
    });
    first.0.signal(Signal::TERM);
    assert_eq!(first.0.finish().status, 143);
    assert_eq!(second.0.finish().status, 137);
}

#[test]
fn a_passed_file_is_granted_alone_and_for_that_run() {
    let world = World::new();
    world.install("demo", GRAPHICAL);
    let file = world.write("~/Documents/-a \"b\" $c%20.txt", "mine\n").display().to_string();
    world.write("~/Documents/other", "SECRET");
    let script = "cat \"$1\"; ls -A \"${1%/*}\"; echo edited > \"$1\"; touch \"$1.new\" 2>&1; cat ~/Documents/* 2>&1; echo \"$1\" > ~/last";
    with_files(&world, script, &[&file])
        .ok()
        .stdout
        .has("mine\n-a \"b\" $c%20.txt\n")
        .has("Read-only")
        .lacks("SECRET");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "edited\n");
    world.run("demo", "cat \"$(cat ~/last)\"").exits(1);
    world.appbox(&["run", "demo", "-c", "cat \"$0\"", &file]).exits(1);

    let address = format!("file://{}/oth%65r#part", world.text("~/Documents"));
    let script =
        "cat $(echo $1 | sed 's,^file://,,; s,#part$,,') ${2#--in=}; shift 2; echo \" $*\"";
    let seen = with_files(
        &world,
        script,
        &[&address, "--in=../../Documents/other", "https://a.test/", "/no/such"],
    )
    .ok();
    assert_eq!(seen.stdout, "SECRETSECRET https://a.test/ /no/such\n");

    world.install("demo", &format!("{GRAPHICAL}files = \"read\""));
    with_files(&world, "echo again > \"$1\"", &[&file]).fails(2, "Read-only");
}

#[test]
fn a_file_passed_to_a_second_launch_reaches_the_first() {
    let world = World::new();
    world.install("demo", GRAPHICAL);
    let mut first = Live::start(world.run("demo", "exec sh"));
    for text in ["one\n", "two\n"] {
        std::fs::rename(world.write("~/draft", text), world.path("~/letter")).unwrap();
        with_files(&world, "echo $1 > /tmp/request", &[&world.text("~/letter")]).ok();
        assert_eq!(first.ask("cat $(cat /tmp/request)"), text);
    }
}

#[test]
fn passing_a_file_gets_around_no_other_rule() {
    let world = World::with_git();
    world.install("demo", GRAPHICAL);
    world.write(".env", "SECRET");
    let (env, config) = (world.text(".env"), world.text(".git/config"));
    with_files(&world, "cat $1; echo >> $2", &[&env, &config]).exits(2).stdout.lacks("SECRET");

    // A directory is a project, with all that goes with one.
    let mut from_home = with_files(&world, "cat $1/README $1/.env", &[&world.text("")]);
    assert_eq!(from_home.current_dir(&world.home).ok().stdout, "hello\n");
    world.write("~/.ssh/id_rsa", "SECRET");
    with_files(&world, "true", &[&world.text("~/.ssh")])
        .fails(125, "neither a regular file nor its project");

    world
        .run(
            "demo",
            &format!("ln -s {} ~/photo.png; echo own > ~/saved", world.text("~/.ssh/id_rsa")),
        )
        .ok();
    with_files(&world, "cat $1", &[&world.text("~/.var/app/demo/photo.png")])
        .fails(125, "is a link");
    assert_eq!(
        with_files(&world, "cat $1", &[&world.text("~/.var/app/demo/saved")]).ok().stdout,
        "own\n"
    );
    let from_home = |script: &str, file: &str| {
        with_files(&world, script, &[&world.text(file)]).current_dir(&world.home).run()
    };
    from_home("true", ".env").stderr.has("hidden by `.env`");
    from_home("echo >> $1", ".git/config").stderr.has("Read-only");
    world.host("$APPBOX override demo --hide '~/private'; mkdir ~/private ~/clone; touch ~/private/a ~/.bashrc; ln -s ../.bashrc ~/clone/README");
    from_home("true", "~/private/a").stderr.has("hidden by");
    from_home("true", "~/clone/README").stderr.has("a link that leads elsewhere");
    world
        .appbox(&["run", "--files=4", "demo", "-c", "cat $1", "sh", &world.text("~/.bashrc")])
        .exits(1);
    let own = world.write("~/.config/appbox/config.toml", "");
    with_files(&world, "true", &[own.to_str().unwrap()]).fails(125, "appbox's own files");
    world.write(
        "~/.config/appbox/overrides/demo.toml",
        "[secrets.KEY]\nhosts = [\"a.test\"]\nfrom = { file = \"~/key\" }",
    );
    with_files(&world, "true", &[world.write("~/key", "made-up-0123456789").to_str().unwrap()])
        .fails(125, "a secret is read from it");
}
