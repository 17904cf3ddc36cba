//! `--paste`: the clipboard's image after Ctrl-V, and dropped files.

use std::time::Duration;

use crate::support::*;

const IMAGE: &[u8] = b"\x89PNG\r\n\x1a\nPIXELS";
const REFUSED: &str = "only just after the user's Ctrl-V";

/// A terminal on which a shell runs in a box. Its input is raw, as a full-screen app's is.
struct Session(Terminal);

impl Session {
    /// `launch` ends where the box's command goes.
    fn start(world: &World, launch: &str) -> Self {
        let script = "stty raw -echo; echo '<ready>'; while read -r line; do eval \"${line##*@}\" 2>&1; echo '<done>'; done";
        world.write("session.sh", script);
        let mut terminal = Terminal::open(world);
        terminal.send(&format!("{launch} sh session.sh\n")).expect("<ready>");
        Self(terminal)
    }

    /// Sends `keys`, and runs `script`, in which `$line` starts with what the app got for them.
    #[track_caller]
    fn after(&mut self, keys: &str, script: &str) -> String {
        self.0.send(&format!("{keys}@{script}\n")).expect("<done>")
    }

    /// Pastes `text`, and runs `script` with what the app got for it as `$pasted`.
    #[track_caller]
    fn after_pasting(&mut self, text: &str, script: &str) -> String {
        self.after(&format!("\x1b[200~{text}\x1b[201~"), &format!("{UNWRAP}; {script}"))
    }
}

const UNWRAP: &str = "pasted=${line#*200~}; pasted=${pasted%%?[[]201~*}";

/// The host's two tools, on a clipboard that is the files `~/types` and `~/content`.
fn world_with_clipboard() -> World {
    let world = World::new();
    let tool = "#!/bin/sh\necho \"${0##*/}\" >> ~/asked\ncase $* in *list-types* | *TARGETS*) cat ~/types ;; *) cat ~/content ;; esac";
    for name in ["wl-paste", "xclip"] {
        world.write_program(format!("~/.local/bin/{name}"), tool);
    }
    world.write("~/types", "text/plain\nimage/bmp\nimage/png\n");
    world.write("~/content", IMAGE);
    world
}

#[test]
fn the_image_is_there_for_a_moment_after_ctrl_v_and_at_no_other_time() {
    let world = world_with_clipboard();
    let mut session = Session::start(&world, "WAYLAND_DISPLAY=none $BOX --paste --");
    session.after("", "echo $XDG_SESSION_TYPE; wl-paste -t image/png").has("wayland").has(REFUSED);
    // The app writes the key to its own terminal, has it pasted, and has the terminal answer with it.
    session.after("", r"printf '\026' > /dev/tty; wl-paste").has(REFUSED);
    session.after_pasting("\x16", "wl-paste").has(REFUSED);
    session.after("\x1b]l\x16\x1b\\", "wl-paste").has(REFUSED);
    assert!(!world.exists("~/asked"));

    session
        .after("\x16", "wl-paste --list-types; wl-paste -n --type image/png")
        .has("image/png\n")
        .has("PIXELS")
        .lacks("text/");
    world.write("~/content", [IMAGE, b"-LATER"].concat());
    std::thread::sleep(Duration::from_millis(3100));
    session.after("", "wl-paste").has(REFUSED);
    let by_xclip = "xclip -selection clipboard -t TARGETS -o; xclip -sel c -o -target image/png";
    session.after("\x1b[118;5u", by_xclip).has("image/png\n").has("PIXELS-LATER");
    assert_eq!(world.read("~/asked"), "wl-paste\n".repeat(4));
}

#[test]
fn text_never_gets_in() {
    let world = world_with_clipboard();
    let mut session = Session::start(&world, "DISPLAY=:none $BOX --paste --");
    session.after("\x16", "wl-paste").has("PIXELS");
    for request in [
        "wl-paste -t text/plain",
        "wl-paste --primary",
        "xclip -selection clipboard -o",
        "xclip -i < /dev/null",
    ] {
        session.after("\x16", request).has("only gives an image");
    }
    world.write("~/content", "TOP-SECRET");
    for types in ["UTF8_STRING\ntext/plain\n", "image/svg+xml\n", "image/png\n"] {
        world.write("~/types", types);
        session.after("\x16", "wl-paste").has("has no image").lacks("TOP-SECRET");
    }
    world.read("~/asked").has("xclip").lacks("wl-paste");
}

#[test]
fn what_keeps_an_image_out_is_said() {
    let world = world_with_clipboard();
    world.write("~/content", [IMAGE, &vec![0; 32 << 20]].concat());
    let ask = |launch: &str| {
        let mut session = Session::start(&world, launch);
        session.after("\x16", "wl-paste").lacks("PIXELS");
        session.0.send("exit\n").prompt()
    };
    ask("DISPLAY=:none $BOX --paste --").has("over 32 MiB");
    ask("$BOX --paste --").has("neither WAYLAND_DISPLAY nor DISPLAY");
}

#[test]
fn without_the_flag_nothing_gets_in_and_the_work_preset_has_it() {
    let world = world_with_clipboard();
    let file = world.write("~/shot.png", IMAGE).display().to_string();
    let mut session = Session::start(&world, "WAYLAND_DISPLAY=none $BOX --");
    session.after("\x16", "ls /.appbox/bin /run").lacks("paste");
    session
        .after_pasting(&file, "echo \"[$pasted]\"; cat $pasted")
        .has(&format!("[{file}]"))
        .has("No such file");
    world.install("demo", "");
    world.host("$APPBOX override demo --preset work --allow-host '!@packages'");
    world.host("$APPBOX info demo").has("Ctrl-V");
    world.host("$APPBOX override demo --paste=false; $APPBOX info demo").lacks("Ctrl-V");
}

#[test]
fn an_app_that_reads_the_display_itself_gets_the_images_path_for_ctrl_v() {
    let world = world_with_clipboard();
    world.install("demo", "[desktop]\npaste = true\npaste_as = \"path\"");
    let mut session = Session::start(&world, "DISPLAY=:none $APPBOX run --command env demo");
    session
        .after("\x16", &format!("{UNWRAP}; echo $pasted; cat $pasted"))
        .has(".png")
        .has("PIXELS");
    world.write("~/types", "text/plain\n");
    session.after("\x16", "echo $line | od -c").has("026");

    // The app knows the next name, and has a symlink there.
    world.write("~/types", "image/png\n");
    let target = world.write("~/target", "as it was").display().to_string();
    session.after("", &format!("ln -s {target} ${{pasted%1.png}}2.png"));
    session.after("\x16", "echo $line | od -c").has("026");
    assert_eq!(world.read("~/target"), "as it was");
}

#[test]
fn a_dropped_file_can_be_read_however_the_terminal_spells_it_and_nothing_beside_it() {
    let world = World::new();
    let dir = world.text("~/Pictures");
    world.write("~/Pictures/it's a shot.png", "FIRST");
    world.write("~/Pictures/b.png", "SECOND");
    world.write("~/Pictures/other.png", "TOP-SECRET");
    let inside = world.write("in project.png", "THIRD").display().to_string();
    let mut session = Session::start(&world, "$BOX --paste --");
    for spelling in [
        format!("'{dir}/it'\\''s a shot.png' "),
        format!(r"{dir}/it\'s\ a\ shot.png"),
        format!("{dir}/it's a shot.png"),
        format!("file://{dir}/it's%20a%20shot.png\r\n"),
    ] {
        let script =
            "found=$(cat $pasted; ls ${pasted%/*}); echo $found; echo changed > ${pasted% }";
        session
            .after_pasting(&spelling, script)
            .has("FIRSTit_s_a_shot.png\n")
            .has("Read-only")
            .lacks("other");
    }
    session
        .after_pasting(&format!("{dir}/b.png '{inside}'"), "echo $(eval cat $pasted)")
        .has("SECONDTHIRD");
    for text in [
        format!("'{inside}'"),
        format!("{dir}/other.png is wrong"),
        "// a comment".into(),
        format!("{dir}/other.png # a remark"),
        "/bin/sh".into(),
    ] {
        session.after_pasting(&text, "echo \"[$pasted]\"").has(&format!("[{text}]"));
    }
    session.after(&format!("{dir}/other.png"), "cat /run/appbox-files/*/*").lacks("TOP-SECRET");
    session.0.send("exit\n").prompt().has("exec may now read ~/Pictures/b.png");
}

#[test]
fn no_secret_directory_or_stray_symlink_is_given_nor_a_path_that_the_app_has_copied() {
    let world = World::new();
    for secret in ["~/.ssh/id_ed25519", "~/src/other/.env", ".env", "~/notes/plans"] {
        world.write(secret, "TOP-SECRET");
    }
    world.write("~/shot.png", "PIXELS");
    let mut session = Session::start(&world, "$BOX --paste --");
    session.after("", "ln -s ~/notes/plans shot.png");
    let look = "cat $pasted $pasted/* /run/appbox-files/*/*";
    for path in ["~/.ssh/id_ed25519", "~/src/other/.env", ".env", "~/notes", "shot.png"] {
        session.after_pasting(&world.text(path), look).lacks("TOP-SECRET");
    }
    let copy = |text: &str| format!(r"printf '\033]52;c;%s\a' $(printf {text} | base64 -w0)");
    session.after("", &copy("words"));
    session.after_pasting(&world.text("~/shot.png"), look).has("PIXELS");
    session.after("", &copy("~/notes/plans"));
    session.after_pasting(&world.text("~/notes/plans"), look).lacks("TOP-SECRET");
    session
        .0
        .send("exit\n")
        .prompt()
        .has("is hidden by")
        .has("shop/.env is hidden from the box")
        .has("no dropped file counts");
}

#[test]
fn no_ctrl_v_counts_that_the_app_can_have_copied_or_kept_waiting() {
    let world = world_with_clipboard();
    // On a busy machine the key may come so late that it has not waited for the app.
    let mut refused = None;
    eventually("a key that has waited is refused", || {
        let mut session = Session::start(&world, "DISPLAY=:none $BOX --paste --");
        let stall = "rm -f go; echo stalling; until test -e go; do sleep .01; done";
        session.0.send(&format!("@{stall}\n")).expect("stalling");
        session.0.fill();
        world.write("go", "");
        session.0.send("\x16").expect("<done>");
        refused = session.after("", "wl-paste").contains(REFUSED).then_some(session);
        refused.is_some()
    });
    std::thread::sleep(Duration::from_millis(400));
    refused.unwrap().after("\x16", "wl-paste").has("PIXELS");

    for (script, pipe) in [(r"printf '\033]52;p;Fg==\a'", ""), (":", "| cat")] {
        world.write("piped.sh", format!("DISPLAY=:none $BOX --paste -- \"$@\" {pipe}"));
        let mut session = Session::start(&world, "sh piped.sh");
        session.after("", script);
        session.after("\x16", "wl-paste").has(REFUSED);
    }
}

fn assert_works_on(world: &World, display: &Display) {
    let put = |media_type, content: &[u8]| display.copy(world, media_type, content);
    let mut session = Session::start(world, &(display.assignments() + "$BOX --paste --"));
    put("image/png", IMAGE);
    eventually("the image is pasted", || session.after("\x16", "wl-paste").contains("PIXELS"));
    put("text/plain", b"TOP-SECRET");
    eventually("the text is refused", || {
        session.after("\x16", "wl-paste").lacks("TOP-SECRET").contains("has no image")
    });
}

#[test]
#[ignore = "needs Xvfb and xclip"]
fn the_image_comes_from_a_real_x_server() {
    let world = World::new();
    assert_works_on(&world, &Display::x11(&world));
}

#[test]
#[ignore = "needs sway and wl-clipboard"]
fn the_image_comes_from_a_real_compositor() {
    let world = World::new();
    assert_works_on(&world, &Display::wayland(&world));
}
