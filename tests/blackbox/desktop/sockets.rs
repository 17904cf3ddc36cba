//! What `sockets` grants, against stand-ins for the desktop's servers.

use std::io::Read;

use crate::support::*;

/// Prints what answers on each socket that the box has.
const ASK_ALL: &str = "for socket in $(find /run /tmp ! -type d | sort); do test -S $socket && curl -s --unix-socket $socket http://localhost/; done";

#[test]
fn each_socket_is_there_by_its_own_grant_alone() {
    let world = World::new();
    let _compositor = Compositor::start(world.root.join("run/wayland-7"), Manner::Plain);
    let _servers = [
        ("run/pulse/native", "pulse"),
        ("run/pipewire-0", "pipewire"),
        ("agent", "agent"),
        ("run/bus", "bus"),
    ]
    .map(|(path, text)| UnixServer::saying(UnixServer::bind(world.root.join(path)), text));
    let seen = |flags: &[&str]| {
        let script = format!(
            "{ASK_ALL}; echo $WAYLAND_DISPLAY ${{PULSE_SERVER##*/}} ${{SSH_AUTH_SOCK##*/}}"
        );
        let mut launch = world.boxed(flags, &script);
        let outcome = launch
            .env("WAYLAND_DISPLAY", "wayland-7")
            .env("SSH_AUTH_SOCK", world.root.join("agent"))
            .ok();
        outcome.stdout + &outcome.stderr
    };
    assert_eq!(seen(&[]), "\n");
    assert_eq!(seen(&["--socket", "wayland"]), "unconfined\nwayland-0\n");
    assert_eq!(seen(&["--socket", "audio"]), "pipewire\npulse\nnative\n");
    assert_eq!(seen(&["--socket", "ssh-agent", "--env", "SSH_AUTH_SOCK"]), "agent\nssh-agent\n");

    world.host("$APPBOX override exec --socket audio");
    assert_eq!(seen(&["--socket", "!audio"]), "\n");
}

#[test]
fn a_socket_that_is_not_there_stops_no_launch_and_a_planted_one_does() {
    let world = World::new();
    world
        .boxed(&["--socket", "ssh-agent"], "test -z \"$SSH_AUTH_SOCK\"")
        .ok()
        .stderr
        .has("no `ssh-agent`");
    world.install("demo", "[desktop]\nsockets = [\"ssh-agent\", \"audio\", \"x11\"]");
    assert_eq!(world.run("demo", "true").ok().stderr, "");
    world.appbox(&["explain", "demo"]).ok().stdout.has("no `audio`");

    let _other = UnixServer::saying(UnixServer::bind(world.root.join("docker.sock")), "docker");
    world.inside(&[], &format!("ln -s {}/docker.sock agent", world.root.display()));
    world.run("demo", "true").env("SSH_AUTH_SOCK", world.path("agent")).fails(125, "is a link");
    // Nor does a variable bring in what is no socket.
    let mut launch = world.run("demo", "test -z \"$SSH_AUTH_SOCK\"");
    launch.env("SSH_AUTH_SOCK", world.write("~/.ssh/id_rsa", "SECRET")).ok();
}

#[test]
fn a_compositor_that_offers_a_security_context_gets_one() {
    let world = World::new();
    let compositor = Compositor::start(world.root.join("run/wayland-0"), Manner::Confining);
    world
        .install("demo", "[desktop]\nsockets = [\"wayland\"]")
        .stderr
        .has("(security-context)")
        .lacks("UNCONFINED");
    let mut app = Live::start(world.run("demo", "exec sh"));
    assert_eq!(app.ask(ASK_ALL), "confined\n");

    let mut context = compositor.context.lock().unwrap();
    assert_eq!(context.labels, ["org.appbox", "demo", &app.0.pid().to_string()]);
    let mut until = std::fs::File::from(context.fds.remove(0));
    rustix::io::ioctl_fionbio(&until, true).unwrap();
    assert!(until.read(&mut [0]).is_err());
    app.0.finish();
    assert_eq!(until.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_compositor_that_refuses_the_context_stops_the_launch() {
    let world = World::new();
    let _compositor = Compositor::start(world.root.join("run/wayland-0"), Manner::Refusing);
    world
        .boxed(&["--socket", "wayland"], "touch ran")
        .fails(125, "no security context")
        .has("not today");
    assert!(!world.exists("ran"));
}

#[test]
fn the_permission_list_says_what_each_socket_exposes() {
    let world = World::new();
    let _compositor = Compositor::start(world.root.join("run/wayland-0"), Manner::Plain);
    let all = "[desktop]\nsockets = [\"wayland\", \"x11\", \"audio\", \"gpu\", \"ssh-agent\"]";
    world.install("demo", "").stderr.lacks("Desktop");
    world.write("~/demo.toml", world.read("~/demo.toml") + all);
    world.appbox(&["update", "demo"]).fails(1, "use the socket x11");
    let said = world.install("demo", all).stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    said.has("Wayland, UNCONFINED")
        .has("record your screen")
        .has("your keystrokes")
        .has("microphone")
        .has("log in as you");
}

#[test]
fn fonts_and_themes_come_read_only_with_a_display() {
    let world = World::new();
    for file in
        ["~/.local/share/fonts/a.ttf", "~/dotfiles/themes/b.css", "~/.config/gtk-3.0/settings.ini"]
    {
        world.write(file, "seen\n");
    }
    world.write("~/.config/gtk-3.0/bookmarks", "SECRET");
    world.host("ln -s dotfiles/themes ~/.themes; ln -s . ~/.icons");
    let script = "cat ~/.local/share/fonts/* ~/.themes/* ~/.config/gtk-3.0/* ~/.icons/.config/*/* 2>/dev/null; touch ~/.themes/x 2>&1; true";
    world
        .inside(&["--socket", "x11"], script)
        .has("seen\nseen\nseen\n")
        .has("Read-only")
        .lacks("SECRET");
    world.inside(&["--socket", "audio"], script).lacks("seen");
}

#[test]
fn the_gpu_is_its_render_nodes_alone() {
    let world = World::new();
    let seen = |flags: &str| {
        let script = format!(
            "mkdir -p ~/dev; mount -t tmpfs dev ~/dev; mkdir ~/dev/dri
             for name in null zero full random urandom tty; do touch ~/dev/$name; mount --bind /dev/$name ~/dev/$name; done
             for name in dri/renderD128 dri/card0 nvidiactl; do touch ~/dev/$name; mount --bind /dev/zero ~/dev/$name; done
             mount --rbind ~/dev /dev
             $APPBOX exec --network none {flags} sh -c 'ls /dev/dri /dev/nvidiactl /sys/dev; head -c3 /dev/dri/renderD128 | wc -c'"
        );
        world.staged(&script).ok().stdout
    };
    seen("--socket gpu").has("renderD128").has("nvidiactl").has("char").has("\n3\n").lacks("card0");
    assert_eq!(seen(""), "0\n");
}
