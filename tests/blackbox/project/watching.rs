//! Secrets that turn up or move during a run, and what watching for them costs.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[track_caller]
fn assert_hides(world: &World, live: &mut Live, script: &str) {
    world.host(script);
    eventually(script, || live.ask("grep -rl SECRET . 2>/dev/null").is_empty());
}

#[test]
fn a_new_or_moved_secret_file_is_masked_during_the_run() {
    for flags in [&[][..], &["--review"]] {
        let world = World::with_git();
        for file in [".env", "api/.env", "deep/er/.env"] {
            world.write(file, "SECRET");
        }
        world.host("mkdir docs");
        let mut live = world.live(flags);
        for (script, path) in [
            ("echo SECRET > .env.local", ".env.local"),
            ("echo SECRET > api/prod.env", "api/prod.env"),
            ("mkdir .aws; echo SECRET > .aws/credentials", ".aws"),
            ("echo //a.test/:_authToken=SECRET > draft; mv draft .npmrc", ".npmrc"),
            ("mv .env .env.old", ".env.old"),
            ("mv .env.old docs/notes", "docs/notes"),
            ("mv api backend", "backend/.env"),
            ("echo SECRET > backend/.env.test", "backend/.env.test"),
            ("mv deep shallow", "shallow/er/.env"),
        ] {
            world.host(script);
            let look = format!("test -e {path} && ! grep -rq SECRET . 2>/dev/null && echo hidden");
            eventually(&format!("{flags:?} {script}"), || live.ask(&look) == "hidden\n");
        }
        world.host("echo plain > .environment");
        assert_eq!(live.ask("cat .environment"), "plain\n");
    }
}

#[test]
fn a_secret_that_turns_up_during_a_run_is_not_committed_as_empty() {
    let world = World::with_git();
    let mut live = world.live(&["--git", "commit"]);
    assert_hides(&world, &mut live, "echo SECRET > .env");
    eventually("git passes over it", || live.ask("git status --short").is_empty());
    live.ask("git add -f .env; git commit -qm forced");
    live.0.finish().stderr.has("empties a hidden file");
}

/// The supervisor's child that is outside the box.
pub fn watcher_of(live: &Live) -> i32 {
    let leads_session =
        |pid: &i32| rustix::process::getsid(Pid::from_raw(*pid)).ok() == Pid::from_raw(*pid);
    let is_outside = |pid: &i32| {
        let namespace = |pid: i32| std::fs::read_link(format!("/proc/{pid}/ns/user")).ok();
        let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
        namespace(*pid) == namespace(live.0.pid()) && program == binary().canonicalize().ok()
    };
    let mut watcher = None;
    // The app may start before the watcher has had its first turn.
    eventually("the watcher has a session of its own", || {
        watcher = descendants(live.0.pid()).into_iter().filter(leads_session).find(is_outside);
        watcher.is_some()
    });
    watcher.unwrap()
}

#[test]
fn masks_are_restored_while_the_supervisor_is_stalled() {
    let world = World::new();
    world.write(".env", "SECRET");
    let mut live = world.live(&[]);
    live.0.signal(Signal::STOP);
    assert_hides(&world, &mut live, "echo SECRET > new; mv new .env");
    live.0.signal(Signal::CONT);
    assert_eq!(live.0.finish().status, 0);
}

#[test]
fn a_box_does_not_outlive_its_watcher() {
    let world = World::new();
    let mut live = world.live(&[]);
    kill_process(Pid::from_raw(watcher_of(&live)).unwrap(), Signal::KILL).unwrap();
    live.0.expect_end_of_output();
    live.0.finish().stderr.has("the box was stopped");
}

#[test]
fn a_change_that_needs_no_repair_starts_no_helper() {
    let world = World::new();
    world.write(".devcontainer/.env", "SECRET");
    let live = world.live(&[]);
    let stat = format!("/proc/{}/stat", watcher_of(&live));
    let faults_of_children = || world.host(&format!("cut -d ' ' -f 11 {stat}"));
    let at_first = faults_of_children();
    world.host("rm -r .devcontainer; mkdir .devcontainer");
    eventually("a helper has protected the new directory", || faults_of_children() != at_first);
    // That nothing happens has no event to wait on.
    eventually("a new file starts none", || {
        let before = faults_of_children();
        world.host("touch plain; rm plain");
        std::thread::sleep(std::time::Duration::from_millis(200));
        faults_of_children() == before
    });
}

#[test]
fn many_directories_are_watched_without_polling() {
    let world = World::new();
    world.host("mkdir $(seq 800); for dir in *; do echo SECRET > $dir/.env; done");
    for limit in ["", "ulimit -n 1024;"] {
        let mut launch = world.command("sh");
        launch.args(["-c", &format!("{limit} exec $APPBOX exec --network none sh")]);
        let mut live = Live::start(launch);
        let watcher = watcher_of(&live);
        let wakings = || {
            let status = std::fs::read_to_string(format!("/proc/{watcher}/status")).unwrap();
            status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
        };
        // That nothing happens has no event to wait on.
        eventually("it sleeps through ten of its polling intervals", || {
            let before = wakings();
            std::thread::sleep(std::time::Duration::from_millis(200));
            wakings() == before && process_state(watcher) == Some('S')
        });
        assert_hides(
            &world,
            &mut live,
            "for dir in 1 99; do echo SECRET > ~/new; mv ~/new $dir/.env; done",
        );
    }
}

#[test]
fn parallel_boxes_lose_nothing_of_a_projects_record() {
    let world = World::new();
    world.host("for i in $(seq 12); do mkdir d$i; touch d$i/k$i; done
                for i in $(seq 12); do $APPBOX exec --network none --hide k$i true & done; wait
                for i in $(seq 12); do rm d$i/k$i; mkdir d$i/lib; touch d$i/pyvenv.cfg; echo SECRET > d$i/lib/.env; done");
    assert_eq!(world.inside(&[], "grep -rl SECRET . || true"), "");
}

/// Returns once the watcher has had its look at all that is there now.
fn let_watcher_look(world: &World, live: &mut Live) {
    for _ in 0..2 {
        let name = world.host("mktemp .env.XXXXXX").trim().to_owned();
        let look = format!("test -e {name} && ! echo x 2>/dev/null >> {name} && echo hidden");
        eventually("a new file is covered", || live.ask(&look) == "hidden\n");
    }
}

#[test]
fn copies_of_what_the_box_can_read_anyway_stay_usable_until_they_hold_more() {
    let world = World::with_git();
    world.write(".env.example", "A=1\n");
    world.write("ci.env", "B=1\n");
    world.host("git add .; git commit -qm settings; echo edited >> ci.env");
    let mut live = world.live(&[]);
    live.ask("cp .env.example draft; mv draft .env; sed -i.bak d ci.env");
    let_watcher_look(&world, &mut live);
    assert_eq!(live.ask("cp ci.env.bak ci.env; cat .env ci.env"), "A=1\nB=1\nedited\n");
    assert_hides(&world, &mut live, "echo SECRET >> .env");
}

#[test]
fn files_that_git_checks_out_or_renames_during_a_run_stay_readable() {
    let world = World::with_git();
    world.host("git checkout -qb feature; echo 1 > test.key; echo 2 > ci.env; echo 3 > .env.test; git add .; git commit -qm keys; git checkout -q main");
    let mut live = world.live(&["--git", "commit"]);
    live.ask("git checkout -q feature; git mv ci.env test.env");
    let_watcher_look(&world, &mut live);
    assert_eq!(live.ask("cat test.key test.env .env.test; git commit -qam renamed"), "1\n2\n3\n");
    live.0.finish().stderr.lacks("kept as");
    assert_eq!(world.host("git show feature:test.env; git checkout -q main"), "2\n");

    let mut live = world.live(&[]);
    world.host("git checkout -q feature");
    let_watcher_look(&world, &mut live);
    assert_eq!(live.ask("cat test.key test.env .env.test"), "1\n2\n3\n");
    assert_hides(&world, &mut live, "echo SECRET >> .env.test");
}

#[test]
fn a_file_that_gets_a_key_or_a_token_later_is_masked_then() {
    for flags in [&[][..], &["--review"]] {
        let world = World::with_git();
        world.write(".npmrc", "@shop:registry=https://a.test/\n");
        let mut live = world.live(flags);
        world.write("real.pem", "");
        let_watcher_look(&world, &mut live);
        assert_hides(&world, &mut live, "echo 'BEGIN PRIVATE KEY SECRET' >> real.pem");
        assert_hides(&world, &mut live, "echo //a.test/:_authToken=SECRET >> .npmrc");
        assert_eq!(
            live.ask("cat .npmrc; ls -A /.appbox/empty-dir*"),
            "@shop:registry=https://a.test/\n"
        );
    }
}
