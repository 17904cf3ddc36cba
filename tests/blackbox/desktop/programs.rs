//! Real programs on a real desktop.

use std::process::Command;

use crate::support::*;

/// A headless sway, and the variables by which programs find it.
struct Sway<'a> {
    world: &'a World,
    display: Display,
}

impl<'a> Sway<'a> {
    fn start(world: &'a World) -> Self {
        Self { world, display: Display::wayland(world) }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.world.command("sh");
        shell
            .args(["-ec", script])
            .envs(self.display.variables.clone())
            .current_dir(&self.world.home);
        shell
    }

    fn windows(&self) -> String {
        self.shell("swaymsg -t get_tree").ok().stdout
    }

    /// The colour near the screen's bottom right corner.
    fn colour(&self) -> String {
        self.shell("grim -g '1200,600 1x1' -t ppm - | tail -c3 | od -An -tx1 | tr -d ' \n'")
            .ok()
            .stdout
    }
}

#[test]
#[ignore = "needs sway, grim, foot, gio and desktop-file-validate"]
fn a_wayland_program_starts_from_its_entry_and_keeps_its_settings() {
    let world = World::new();
    let sway = Sway::start(&world);
    sway.shell("$APPBOX install foot -y").ok();
    let entry = "~/.local/share/applications/appbox-foot.desktop";
    world.read(entry).has("Name=Foot (appbox)").has("Icon=foot");
    assert_eq!(world.host(&format!("desktop-file-validate {entry}")), "");
    let settings = "mkdir -p ~/.config/foot; printf '[colors]\\nbackground=123456\\n' > ~/.config/foot/foot.ini";
    sway.shell(&format!("foot sh -c \"{settings}\"")).ok();
    assert!(
        world.exists("~/.var/app/foot/.config/foot/foot.ini") && !world.exists("~/.config/foot")
    );

    let mut launchers = sway.shell(&format!("gio launch {entry}; gio launch {entry}")).start();
    eventually("both windows are drawn", || {
        sway.windows().matches("\"app_id\": \"foot\"").count() == 2 && sway.colour() == "123456"
    });
    assert_eq!(world.json(&["ps"]).as_array().unwrap().len(), 1);
    sway.shell("swaymsg '[app_id=foot] kill'").ok();
    launchers.finish();

    sway.shell("$APPBOX run --socket '!wayland' foot true")
        .run()
        .stderr
        .has("failed to connect to wayland");
}

#[test]
#[ignore = "needs sway, grim and chromium"]
fn chromium_keeps_its_sandbox_and_loads_only_an_allowed_page() {
    let world = World::new();
    let page = |colour: &'static str| {
        Server::http(None, move |_| {
            Server::response(
                "200 OK",
                "text/html",
                format!("<title>page {colour}</title><body bgcolor=#{colour}>"),
            )
        })
    };
    let (allowed, denied) = (page("123456"), page("654321"));
    world.resolve(&[("allowed.test:80", &allowed), ("denied.test:80", &denied)], "");
    let sway = Sway::start(&world);
    sway.shell("$APPBOX install chromium -y; $APPBOX override chromium --allow-host '!*' --allow-host allowed.test").ok();

    let mut browser =
        sway.shell("exec chromium --no-first-run http://allowed.test/ 2>/dev/null").start();
    eventually("the page is drawn", || sway.colour() == "123456");
    let of = |pid: i32, name: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
    };
    let renderer = descendants(browser.pid())
        .into_iter()
        .find(|pid| of(*pid, "cmdline").contains("--type=renderer"))
        .unwrap();
    of(renderer, "cmdline").lacks("--no-sandbox");
    let depth = |pid| {
        of(pid, "status")
            .lines()
            .find(|line| line.starts_with("NSpid"))
            .unwrap()
            .split_whitespace()
            .count()
    };
    assert!(depth(renderer) >= depth(browser.pid()) + 2, "it has no namespaces of its own");

    // These return, having handed their page to the first.
    sway.shell("chromium http://denied.test/").ok();
    let is_refused = |line: &serde_json::Value| line["host"] == "denied.test" && line["port"] == 80;
    eventually("the other page is refused", || world.log(&["--denied"]).iter().any(is_refused));
    assert!(denied.requests().is_empty());
    world.write("~/report.html", "<title>my report</title>");
    sway.shell("$APPBOX run --files chromium file://$HOME/report.html").ok();
    eventually("the file is shown", || sway.windows().contains("my report"));
    world.appbox(&["kill", "chromium"]).ok();
    browser.finish();
}

#[test]
#[ignore = "needs pulseaudio and its utilities"]
fn a_sound_played_inside_is_recorded_from_the_hosts_server() {
    let world = World::new();
    let mut server = world.command(program("pulseaudio"));
    server.args([
        "-n",
        "--exit-idle-time=-1",
        "-L",
        "module-native-protocol-unix",
        "-L",
        "module-null-sink norewinds=1",
    ]);
    let _server = server.start();
    eventually("the server answers", || world.command("pactl").arg("info").run().status == 0);
    let mut recorder =
        world.command("parec").args(["-d", "null.monitor", "--latency-msec=20"]).start();
    recorder.expect("\0\0\0\0");

    // Any bytes are samples, and at full volume they arrive as they are.
    let play = "yes 'a tune!' | head -c 100000 | pacat";
    world.boxed(&[], play).fails(1, "Connection refused");
    world.inside(&["--socket", "audio"], play);
    recorder.expect(&"a tune!\n".repeat(100));
}

#[test]
#[ignore = "needs Xvfb, xauth and xdpyinfo"]
fn an_x_server_takes_the_one_key_that_the_box_gets() {
    let world = World::new();
    let (key, other) = ("00112233445566778899aabbccddeeff", "ffeeddccbbaa99887766554433221100");
    world.host(&format!("xauth -qf ~/server add :0 . {key} 2>&1"));
    let mut server = world.command(program("Xvfb"));
    let mut server = server
        .args(["-displayfd", "1", "-nolisten", "tcp", "-auth"])
        .arg(world.path("~/server"))
        .start();
    let display = format!(":{}", server.expect("\n"));
    world.host(&format!("xauth add {display} . {key} 2>&1; xauth add :999 . {other}; xauth add 192.0.2.1{display} . {other}"));

    let launch = |flags: &[&str]| {
        world.boxed(flags, "xdpyinfo && xauth -i nlist").env("DISPLAY", &display).run()
    };
    launch(&["--socket", "x11"]).stdout.has("number of screens").has(key).lacks(other);
    launch(&["--env", "DISPLAY"]).stderr.has("unable to open display");
    server.signal(rustix::process::Signal::TERM);
    server.finish();
}

#[test]
#[ignore = "needs dbus-daemon, dbus-test-tool, xdg-dbus-proxy and gdbus"]
fn the_session_bus_lets_only_named_services_through() {
    const NOTIFICATIONS: &str = "org.freedesktop.Notifications";
    let world = World::new();
    let address = format!("--address=unix:path={}/run/bus", world.root.display());
    let mut bus = world
        .command(program("dbus-daemon"))
        .args(["--session", "--print-address", &address])
        .start();
    bus.expect("\n");
    let _services = [NOTIFICATIONS, "org.example.Shell"].map(|name| {
        let service = world
            .command(program("dbus-test-tool"))
            .args(["echo", "--session", &format!("--name={name}")])
            .start();
        world.host(&format!("gdbus wait --session {name}"));
        service
    });
    let answers = |flags: &[&str], name: &str, path: &str| {
        let call = format!("dbus-send --session --print-reply --dest={name} {path} {name}.Notify");
        world.boxed(flags, &call).run().status == 0
    };
    let (talk, object) = (["--talk", NOTIFICATIONS], "/org/freedesktop/Notifications");
    assert!(answers(&talk, NOTIFICATIONS, object));
    assert!(!answers(&talk, NOTIFICATIONS, "/PlasmaShell"));
    assert!(!answers(&talk, "org.example.Shell", object));
    assert!(!answers(&[], NOTIFICATIONS, object));
    assert!(answers(&["--talk", "org.example.Shell"], "org.example.Shell", "/any"));

    let mut app = world.live(&talk);
    let helpers = descendants(app.0.pid());
    app.0.signal(rustix::process::Signal::KILL);
    app.0.finish();
    eventually("the filter has gone", || !helpers.iter().any(|pid| is_alive(*pid)));
    let mut lacking = world.boxed(&talk, "test -z \"$DBUS_SESSION_BUS_ADDRESS\"");
    lacking.env("PATH", "/nowhere").ok().stderr.has("no program xdg-dbus-proxy");
}

#[test]
#[ignore = "needs ssh-agent"]
fn the_hosts_ssh_agent_signs_with_a_key_that_the_box_lacks() {
    let (world, socket) = (World::new(), "SSH_AUTH_SOCK");
    let mut agent =
        world.command(program("ssh-agent")).arg("-Da").arg(world.root.join("agent")).start();
    agent.expect("Agent pid");
    world.host("ssh-keygen -qN '' -t ed25519 -f ~/key; cp ~/key.pub .; SSH_AUTH_SOCK=~/../agent ssh-add ~/key");
    let sign = |flags: &[&str]| {
        world.boxed(flags, "ssh-add -T key.pub").env(socket, world.root.join("agent")).run().status
    };
    assert_eq!((sign(&["--socket", "ssh-agent"]), sign(&["--env", socket])), (0, 2));
}
