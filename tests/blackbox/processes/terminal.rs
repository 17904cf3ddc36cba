//! Interactive runs, typed at a real terminal. `$BOX` is `appbox exec`.

use crate::support::*;

#[test]
fn the_app_has_a_terminal_of_its_own_with_the_users_size_and_modes() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    let describe =
        "sh -c 'stty -g; stty size; stat -Lc %d:%i /dev/stdin /dev/stdout /dev/stderr; tty'";
    terminal.enter("stty erase ^H").prompt();
    let outside = terminal.enter(describe).prompt();
    let inside = terminal.enter(&format!("$BOX {describe}")).prompt();
    let [outside, inside] =
        [outside, inside].map(|said| said.lines().map(String::from).collect::<Vec<_>>());
    assert_eq!(inside[..2], outside[..2]);
    assert!(
        inside[2..5].iter().all(|device| *device != outside[2]) && inside[5] == "/dev/pts/0",
        "{inside:?}"
    );
}

#[test]
fn resize_ctrl_c_and_raw_keys_arrive() {
    let world = World::new();
    world.write("app", "trap 'stty size' WINCH; trap 'echo interrupted; exit 4' INT; echo ready; while :; do sleep 600 & wait; done");
    let mut terminal = Terminal::open(&world);
    terminal.enter("$BOX sh app; echo status $?").expect("ready");
    terminal.resize(50, 132);
    terminal.expect("50 132");
    terminal.send("\x03").prompt().has("interrupted").has("status 4");

    terminal
        .enter("$BOX sh -c 'stty raw -echo; echo ready; head -c 5 | od -An -tx1'")
        .expect("ready");
    terminal.send("\x03\x1a\r\x04\x13").prompt().has("03 1a 0d 04 13");
}

#[test]
fn ctrl_z_stops_the_whole_box_and_fg_masks_files_before_it_resumes() {
    let world = World::new();
    world.write(".env", "SECRET");
    world.write("app", "setsid sleep 600 & trap 'cat .env; echo resumed' CONT; echo ready; until read line; do :; done; echo got $line");
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    terminal.enter("$BOX sh app").expect("ready");
    for _ in 0..3 {
        // A trap that comes just before `read` would wait for its end.
        eventually("the app reads", || {
            descendants(terminal.shell.pid()).into_iter().all(|pid| process_state(pid) == Some('S'))
        });
        terminal.await_raw().send("\x1a").prompt().has("Stopped");
        assert_eq!(terminal.modes(), modes);
        let mut in_box = descendants(terminal.shell.pid());
        in_box.retain(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|name| ["sh\n", "setsid\n", "sleep\n"].contains(&name.as_str()))
        });
        eventually("all are stopped", || {
            in_box.len() == 2 && in_box.iter().all(|&pid| process_state(pid) == Some('T'))
        });
        world.host("echo SECRET > new; mv new .env");
        terminal.enter("fg").expect("resumed").lacks("SECRET");
    }
    terminal.enter("typed").prompt().has("got typed");
    assert_eq!(terminal.modes(), modes);
}

#[test]
fn job_control_works_in_appbox_shell() {
    let world = World::new();
    world.install("demo", "[env]\nset = { PS1 = \"<box>\" }");
    let mut terminal = Terminal::open(&world);
    terminal.enter("$APPBOX shell demo; echo status $?").expect("<box>");
    terminal.enter("sh -c 'echo ready; exec cat'").expect("ready");
    terminal.send("\x1a").expect("<box>").has("Stopped");
    terminal.enter("fg").enter("echoed").expect("echoed\r\n");
    terminal.send("\x03").expect("<box>");
    terminal.enter("exit 6").prompt().has("status 6");
}

#[test]
fn a_crash_leaves_the_terminal_as_it_was() {
    let world = World::new();
    world.write("app", r"stty raw -echo; printf '\033[?1049h\033[?25l\033[?1000;2004h\033[?2004l\033[>1udrawn'; kill -KILL $$");
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    terminal.enter("$BOX sh app").expect("drawn");
    assert_eq!(terminal.prompt(), "\x1b[<1u\x1b[?1000l\x1b[?25h\x1b[?1049l");
    assert_eq!(terminal.modes(), modes);
}

#[test]
fn all_output_and_lines_typed_ahead_arrive() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    let expected: String = (1..=30_000).map(|number| format!("{number}\r\n")).collect();
    assert!(terminal.enter("$BOX seq 30000").prompt() == expected);

    world.host("mkfifo gate");
    terminal.enter("cat gate; $BOX wc -l").enter("early").send("\x04");
    world.write("gate", "");
    assert_eq!(terminal.prompt(), "1\r\n");
}

#[test]
fn in_a_pipeline_the_keyboard_is_left_alone_until_the_app_asks() {
    let world = World::new();
    world.host("mkfifo gate");
    let mut terminal = Terminal::open(&world);
    assert_eq!(
        terminal.enter("echo x | $BOX sh -c 'cat; tty; test -t 2 && echo own' | cat").prompt(),
        "x\r\nnot a tty\r\nown\r\n"
    );

    terminal.enter("$BOX sh -c 'echo ready >&2; cat gate' | (read key < /dev/tty; echo pager got $key; : > gate)").expect("ready\r\n");
    assert!(!terminal.is_raw());
    terminal.enter("q").prompt().has("pager got q");

    terminal.enter("echo | $BOX sh -c 'stty -echo < /dev/tty; echo password >&2; read p < /dev/tty; echo ${#p} letters' | cat").expect("password");
    terminal.send("hunter2\n").prompt().has("7 letters").lacks("hunter2");

    terminal.enter("$BOX sh -c 'echo ready; exec sleep 600' | cat; echo after").expect("ready");
    terminal.send("\x03").prompt();
}

#[test]
fn a_background_box_waits_for_fg_before_it_reads() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    terminal.enter("$BOX sh -c 'read line; echo got $line' &").prompt();
    let supervisor = descendants(terminal.shell.pid())[0];
    eventually("it stops for input", || process_state(supervisor) == Some('T'));
    terminal.enter("echo $((6 * 7))").prompt().has("42");
    terminal.enter("fg").await_raw().enter("typed").prompt().has("got typed");
}

#[test]
fn closing_the_terminal_hangs_the_app_up() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    terminal
        .enter("$BOX sh -c 'trap \"touch hung-up; exit\" HUP; echo rea\"\"dy; sleep 600 & wait'")
        .expect("ready");
    let all = descendants(terminal.shell.pid());
    terminal.hang_up().finish();
    eventually("the box is gone", || !all.iter().any(|&pid| is_alive(pid)));
    assert!(world.exists("hung-up"));
}

#[test]
fn colour_is_only_for_terminals_that_want_it() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    terminal.enter("$APPBOX info nothing").prompt().has("\x1b[");
    terminal.enter("NO_COLOR=1 $APPBOX info nothing").prompt().has("error").lacks("\x1b");
}

#[test]
fn ctrl_c_ends_the_script_around_a_box_too() {
    let world = World::new();
    world.write(
        "loop",
        "for round in 1 2; do $BOX sh -c 'echo ready; exec sleep 600'; done; echo carried on",
    );
    let mut terminal = Terminal::open(&world);
    terminal.enter("sh loop").expect("ready");
    terminal.send("\x03").prompt().lacks("ready").lacks("carried on");
    terminal.enter("echo $?").prompt().has("130");
}

#[test]
fn overlapping_boxes_leave_the_terminal_as_it_was() {
    let world = World::new();
    world.host("mkfifo first second");
    world.write("both", "$BOX sh -c 'echo one; cat first' < /dev/tty & cat second; $BOX sh -c 'echo two; cat second'");
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    terminal.enter("sh both").expect("one\r\n");
    world.write("second", "");
    terminal.expect("two\r\n");
    world.write("first", "");
    eventually("the first has ended", || !terminal.is_raw());
    world.write("second", "");
    terminal.prompt();
    assert_eq!(terminal.modes(), modes);
}
