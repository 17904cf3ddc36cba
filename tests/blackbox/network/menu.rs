//! The menu, typed at a real terminal.

use std::net::TcpStream;
use std::time::Duration;

use crate::support::*;

const MENU: &str = "\x1da";
const LAST_LINE: &str = "Esc goes back";
/// It keeps all that it is typed in `heard`, up to a full stop.
const LISTENER: &str = "stty raw -echo; printf ready; while key=$(dd bs=1 count=1 2>/dev/null); [ \"$key\" != . ]; do printf %s \"$key\" >>heard; done";

/// Chooses as a person does, after a look at the menu. The redraw shows that it is up.
fn choose(terminal: &mut Terminal, key: &str) {
    terminal.send("k").expect(LAST_LINE);
    std::thread::sleep(Duration::from_millis(350));
    terminal.send(key);
}

fn open_menu(terminal: &mut Terminal) -> String {
    terminal.send(MENU).expect(LAST_LINE)
}

#[test]
fn each_answer_lets_the_waiting_request_through_or_not_and_lasts_as_it_says() {
    let (world, server) = (World::with_git(), Server::saying(None, "served"));
    let hosts = ["o", "h", "s", "d"].map(|key| format!("{key}.test:80"));
    world.resolve(&hosts.each_ref().map(|host| (host.as_str(), &server)), "");
    world.host("git init -q ../other");
    let mut terminal = Terminal::open(&world);
    for (key, outcome, here, elsewhere) in [
        ("o", "served", "denied", "denied"),
        ("h", "served", "allowed", "denied"),
        ("s", "served", "allowed", "allowed"),
        ("d", "your answer for this run", "denied", "denied"),
    ] {
        let host = format!("{key}.test");
        terminal.enter(&format!("$BOX --ask curl -s {host}")).expect("Press Ctrl-] a");
        open_menu(&mut terminal).has(&format!("Let exec reach {host}?")).has("here, in ~/src/shop");
        choose(&mut terminal, key);
        terminal.prompt().has(outcome);
        let mut explain = world.appbox(&["explain", "exec", &host]);
        explain.ok().stdout.has(here);
        explain.current_dir(world.path("../other")).ok().stdout.has(elsewhere);
    }
}

#[test]
fn it_rings_and_notifies_but_never_opens_by_itself_or_takes_keys_that_were_typed_ahead() {
    let (world, server) = (World::new(), Server::saying(None, "served"));
    world.resolve(&[("new.test:80", &server)], "");
    world.write_program(
        "~/.local/bin/notify-send",
        "#!/bin/sh\necho \"$@\" > ~/draft; mv ~/draft ~/notified",
    );
    // The app prints the menu's keys, and asks for them back.
    world.write(
        "app",
        format!("stty raw -echo; curl -s new.test & printf '\\035ao\\033[6n'; {LISTENER}; wait"),
    );
    let mut terminal = Terminal::open(&world);
    let before = terminal
        .enter("$BOX --ask sh app")
        .expect("\x07\x1b]9;appbox: exec waits to reach new.test:80");
    before.lacks(LAST_LINE);
    eventually("the desktop is told", || world.exists("~/notified"));
    world.read("~/notified").has("exec waits to reach new.test:80");

    terminal.send("o\x1b[200~\x1dao\x1b[201~");
    terminal.send("\x1daosh").expect(LAST_LINE).has("waits for your answer");
    terminal.send("\x1b[3;7R").send("k").expect(LAST_LINE);
    assert_eq!(
        (world.requests(), server.requests().len()),
        (vec!["waiting new.test:80".into()], 0)
    );
    choose(&mut terminal, "o");
    terminal.expect("served");
    terminal.send("x.").prompt();
    assert_eq!(world.read("heard"), "o\x1b[200~\x1dao\x1b[201~\x1b[3;7Rx");
}

#[test]
fn its_key_is_known_under_the_kitty_protocol_and_can_be_changed_or_turned_off() {
    let world = World::new();
    world.write("app", LISTENER);
    for (setting, opening, passed) in [
        ("ctrl-] a", "\x1b[93;5u\x1b[93;5:3u\x1b[97u\x1b[97;1:3u", "\x1db"),
        ("Ctrl+G", "\x07", MENU),
        ("", "", MENU),
    ] {
        world.configure(&format!("[ask]\nmenu_key = \"{setting}\""));
        world.write("heard", "");
        let mut terminal = Terminal::open(&world);
        terminal.enter("$BOX sh app").expect("ready");
        if !opening.is_empty() {
            terminal.send(opening).expect(LAST_LINE).has("Nothing waits");
            terminal.send("\x1b[27u").expect("\x1b[?1049l");
        }
        terminal.send(passed).send(".").prompt().lacks(LAST_LINE);
        assert_eq!(world.read("heard"), passed);
    }
    world.configure("[ask]\nmenu_key = \"a\"");
    world.boxed(&[], "true").fails(125, "cannot be the menu's key");
}

#[test]
fn the_apps_screen_comes_back_as_it_was() {
    let world = World::new();
    let drawing = r"\033[2;20r\033[5;9H\033[1;31mred \346\227\245\033[6n\033[?25l\033[44m";
    // The last two are cut off in a sequence and in a character.
    for (start, first_part, rest) in [
        ("", "", ""),
        (r"\033[?1049h", "", ""),
        ("", r"\033[9", ";3H"),
        (r"\033[?1049h", r"\346", r"\227\245"),
    ] {
        let script = format!(
            "stty raw -echo; printf '\\033[H\\033[2J{start}\\033[H{drawing}<1>{first_part}'; head -c 1 >/dev/null; printf '{rest}more<2>'"
        );
        world.write("app", script);
        let screen_after = |opens_menu: bool| {
            let (mut terminal, mut screen) = (Terminal::open(&world), vt100::Parser::default());
            terminal.enter("$BOX sh app");
            screen.process(&terminal.shell.expect_bytes("<1>"));
            if opens_menu {
                screen.process(&terminal.send(MENU).shell.expect_bytes(LAST_LINE));
                screen.screen().contents().has("Nothing waits").lacks("red");
                let closing = terminal.send("q").shell.expect_bytes("\x1b[?25l");
                screen.process(&closing);
            }
            let after = terminal.send("x").shell.expect_bytes("<2>");
            String::from_utf8_lossy(&after).lacks("\x1b[6n");
            screen.process(&after);
            (screen.screen().alternate_screen(), screen.screen().state_formatted())
        };
        assert_eq!(screen_after(true), screen_after(false), "{start} {first_part}");
    }
}

#[test]
fn an_app_that_has_drawn_too_much_to_repeat_draws_again() {
    let world = World::new();
    let script = r"trap 'stty size' WINCH; printf '\033[?1049h'; seq 60000; echo ready; while :; do sleep 600 & wait; done";
    world.write("app", script);
    let mut terminal = Terminal::open(&world);
    terminal.enter("$BOX sh app").expect("ready");
    open_menu(&mut terminal);
    terminal.send("q").expect("24 80");
    terminal.send("\x03").prompt();
}

#[test]
fn it_publishes_a_server_and_opens_a_port_that_was_refused() {
    let (world, database, port) = (World::new(), Server::saying(None, "rows"), unused_port());
    world.probe();
    let mut terminal = Terminal::open(&world);
    let ask = format!("curl -s 127.0.0.1:{}", database.port);
    terminal.enter(&format!("$BOX sh -c '{ask}; echo tried; read x; {ask}'")).expect("tried");
    world.await_request(&format!("refused localhost:{}", database.port));
    open_menu(&mut terminal).has(&format!("reach this machine's localhost:{}?", database.port));
    choose(&mut terminal, "o");
    terminal.expect("\x1b[?1049l");
    terminal.send("\n").prompt().has("rows");

    terminal.enter(&format!("$BOX ./probe serve {port}")).expect("listening");
    open_menu(&mut terminal).has(&format!("port {port}"));
    choose(&mut terminal, "h");
    terminal.expect("\x1b[?1049l");
    assert_eq!(TcpStream::connect(("127.0.0.1", port)).unwrap().rest(), "served\n");
    terminal.prompt();
    world.appbox(&["override", "exec", "--here"]).ok().stdout.has(&format!("publish = [{port}]"));
}
