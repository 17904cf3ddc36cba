//! Listing, entering and ending the boxes that are running.

use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

fn enter(world: &World, which: &str, script: &str) -> std::process::Command {
    world.appbox(&["enter", which, "sh", "-c", script])
}

#[test]
fn ps_lists_the_boxes_of_every_shell_and_none_that_has_gone() {
    let world = World::new();
    world.install("demo", "");
    assert_eq!(world.appbox(&["ps"]).ok().stdout, "");
    let mut demo = Live::start(world.run("demo", "exec sh # \x1b[1m"));
    let mut elsewhere = world.boxed(&["--no-project", "--network", "none"], "exec sh");
    elsewhere.env_remove("XDG_RUNTIME_DIR");
    let mut one_shot = Live::start(elsewhere);
    world
        .appbox(&["ps"])
        .ok()
        .stdout
        .has("~/src/shop")
        .has(&demo.0.pid().to_string())
        .lacks("\x1b");
    let listed = world.json(&["ps"]);
    assert_eq!(
        [&listed[0]["app"], &listed[1]["app"], &listed[0]["project"]],
        ["demo", "exec", &world.text("")]
    );

    demo.0.finish();
    one_shot.0.signal(Signal::KILL);
    one_shot.0.finish();
    assert_eq!(world.json(&["ps"]), serde_json::json!([]));
    assert_eq!(world.host(&format!("find {} -path '*/boxes/*'", world.root.display())), "");
}

#[test]
fn what_enters_is_behind_the_same_walls_as_the_app() {
    let (world, server) = (World::with_git(), Server::saying(None, "reached\n"));
    world.resolve(&[("a.test:80", &server), ("b.test:80", &server)], "");
    world.probe();
    world.write("sub/.env", "SECRET");
    world.write("~/outside", "SECRET");
    world.install("demo", "[network]\nallow = [\"a.test\"]\n[env.set]\nSETTING = \"set\"");
    let mut app = Live::start(world.run("demo", "exec sh"));
    let pid = app.ask("echo running > /tmp/note; printf $$");

    let look = format!(
        "cat /tmp/note sub/.env ~/outside; touch .git/x /usr/x; readlink /proc/self/ns/*; grep -E '^(Cap|NoNew|Seccomp|Uid)' /proc/self/status
         env | grep -E 'SETTING|PROXY|TOKEN'; ls /proc/self/fd; curl -s a.test b.test; ./probe syscall {} 0 0 0; kill -0 {pid}; head -c1 /proc/{pid}/environ",
        libc::SYS_keyctl
    );
    let as_guest = world
        .command("sh")
        .args(["-c", "exec $APPBOX enter demo sh -c \"$0\" 2>&1 7< ~/outside", &look])
        .env("TOKEN", "SECRET")
        .ok()
        .stdout;
    as_guest
        .has("running\n")
        .has("Read-only")
        .has("reached\nappbox refused b.test")
        .has("SETTING=set")
        .has("NoNewPrivs:\t1")
        .lacks("SECRET");
    world.write("look", &look);
    assert_eq!(as_guest, app.ask("sh -c \"$(cat look)\""));
}

#[test]
fn enter_passes_streams_status_and_directory_as_run_does() {
    let world = World::new();
    world.install("demo", "");
    enter(&world, "demo", "true").fails(125, "not running");
    let mut app = Live::start(world.run("demo", "exec sh"));
    assert_eq!(
        world.host("mkdir sub; cd sub; echo in | $APPBOX enter demo -- sh -c 'cat; pwd'"),
        format!("in\n{}\n", world.text("sub"))
    );
    assert_eq!(world.host("cd; echo pwd | $APPBOX enter demo"), world.text("") + "\n");
    enter(&world, "demo", "echo said >&2; exit 3").fails(3, "said");
    world.appbox(&["enter", "demo", "missing"]).fails(127, "command not found");
    world.command("sh").args(["-c", "$APPBOX enter demo true < ~"]).fails(125, "is a directory");

    for (signal, status) in [(Signal::TERM, 143), (Signal::KILL, -9)] {
        let mut guest = enter(&world, "demo", "echo ready; exec sleep 600").start();
        guest.expect("ready");
        guest.signal(signal);
        assert_eq!(guest.finish().status, status);
    }
    let mut guest = Live::start(enter(&world, "demo", "exec sh"));
    assert_eq!(app.ask("echo unharmed"), "unharmed\n");
    app.0.finish();
    guest.0.expect_end_of_output();
    assert_eq!(guest.0.finish().status, 137);
}

#[test]
fn an_entered_command_gets_a_terminal_of_its_own_with_job_control() {
    let world = World::new();
    let mut app = world.live(&[]);
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    terminal.send("$APPBOX enter exec env 'PS1=<guest''>' sh -i\n").expect("<guest>");
    terminal.enter("stty size; test $(tty) -ef /dev/pts/0 && echo own").expect("24 80\r\nown");
    terminal.enter("sh -c 'echo rea\"\"dy; exec sleep 600'").expect("ready");
    terminal.send("\x1a").expect("Stopped");
    assert_eq!(app.ask("echo going"), "going\n");
    terminal.send("kill -9 %1; exec sh -c 'exit 4'\n").prompt();
    terminal.enter("echo status $?").expect("status 4");
    assert_eq!(terminal.modes(), modes);
}

#[test]
fn one_of_several_boxes_is_chosen_by_its_project_or_its_id() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/src/other/file", "");
    let mut in_other = world.run("demo", "exec sh");
    in_other.current_dir(world.path("~/src/other"));
    let (_shop, mut other) = (Live::start(world.run("demo", "exec sh")), Live::start(in_other));
    let id = other.0.pid().to_string();
    assert_eq!(
        [enter(&world, "demo", "ls").ok().stdout, enter(&world, &id, "ls").ok().stdout],
        ["", "file\n"]
    );
    enter(&world, "demo", "ls").current_dir(&world.home).fails(125, "2 boxes").has(&id);

    world.appbox(&["kill", &id]).ok();
    assert_eq!(other.0.finish().status, 143);
    assert_eq!(world.json(&["ps"]).as_array().unwrap().len(), 1);
}

#[test]
fn kill_asks_first_and_then_ends_all_that_is_left() {
    let world = World::new();
    world.install("demo", "");
    world.appbox(&["kill", "demo"]).fails(1, "not running");
    let start = |script: &str| {
        let mut running = world
            .run("demo", &format!("{script}; setsid sleep 600 & echo ready; wait; cat"))
            .stdin(Stdio::piped())
            .start();
        running.expect("ready");
        running
    };
    let (mut polite, mut deaf, mut stopped) =
        (start("trap 'echo saved; exit 7' TERM"), start("trap '' TERM"), start("true"));
    let mut bystander = world.live(&[]);
    stopped.signal(Signal::STOP);
    eventually("it is suspended", || world.json(&["ps"])[2]["state"] == "suspended");
    enter(&world, &stopped.pid().to_string(), "true").fails(125, "suspended");
    let inside = [polite.pid(), deaf.pid(), stopped.pid()].map(descendants).concat();

    world.appbox(&["kill", "demo"]).ok().stderr.has("3 boxes");
    assert!(!inside.into_iter().any(is_alive));
    world.appbox(&["reset", "demo", "-y"]).ok();
    polite.expect("saved");
    assert_eq!(
        [polite.finish().status, deaf.finish().status, stopped.finish().status],
        [7, 137, 143]
    );
    assert_eq!(bystander.ask("echo unharmed"), "unharmed\n");
}
