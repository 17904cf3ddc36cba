//! Choosing a runtime, and what each must give. The rest of the suite runs on them too.

use crate::support::*;

const OTHERS: [&str; 3] = ["bwrap", "runc", "gvisor"];

fn on(runtime: &str, world: &World, script: &str) -> std::process::Command {
    let mut launch = world.command(binary());
    launch.args(["run", "--runtime", runtime, "demo", "-c", script]);
    launch
}

#[test]
#[ignore = "needs bubblewrap, runc and runsc"]
fn one_manifest_gives_the_same_box_on_each() {
    let (world, server) = (World::with_git(), Server::saying(None, "reached\n"));
    world.resolve(&[("a.test:80", &server), ("b.test:80", &server)], "");
    world.write("sub/.env", "SECRET");
    world.write("~/outside", "SECRET");
    world.install("demo", "[network]\nallow = [\"a.test\"]");
    let look = "cat sub/.env ~/outside; touch .git/x /usr/x; id -u; pwd; echo $0 >> ~/kept; echo made > made
        curl -sf a.test; curl -sf --noproxy '*' a.test; curl -sf b.test; curl -sf --noproxy '*' b.test; exit 7";
    let native = on("native", &world, look).run();
    native.stdout.has("reached\nreached\n").lacks("SECRET");
    for runtime in OTHERS {
        std::fs::remove_file(world.path("made")).unwrap();
        let seen = on(runtime, &world, look).run();
        assert_eq!((seen.status, &seen.stdout), (7, &native.stdout), "{runtime}: {}", seen.stderr);
        assert_eq!(seen.stderr.matches("cannot touch").count(), 2, "{runtime}: {}", seen.stderr);
        assert_eq!(world.read("made"), "made\n");
    }
    assert_eq!(world.read("~/.var/app/demo/kept").lines().count(), 4);
}

#[test]
#[ignore = "needs runsc"]
fn gvisor_puts_its_kernel_in_between() {
    let world = World::new();
    world.install("demo", "");
    let release = |runtime| on(runtime, &world, "uname -r").ok().stdout;
    assert_eq!(release("native"), world.host("uname -r"));
    assert_ne!(release("gvisor"), release("native"));
    world
        .host("$APPBOX explain --runtime gvisor demo")
        .has("no Landlock")
        .has("no size limit on gVisor's /dev");
    world.install("small", "[sandbox]\nruntime = \"gvisor\"\ntmpfs_size = \"2M\"");
    for dir in ["/tmp", "/var/tmp", "/dev/shm", "/run"] {
        let fill = |megabytes| {
            world.run("small", &format!("head -c {megabytes}000000 /dev/zero > {dir}/big"))
        };
        fill(1).ok();
        fill(3).fails(1, "No space left");
    }
}

#[test]
#[ignore = "needs bubblewrap, runc and runsc"]
fn explain_prints_what_the_runtime_is_given() {
    let world = World::new();
    world.install("demo", "");
    let given = |runtime| ["explain", "--runtime-config", "--runtime", runtime, "demo"];
    world
        .appbox(&given("bwrap"))
        .ok()
        .stdout
        .has("bwrap --unshare-user")
        .has(&world.text("~/.var/app/demo"));
    for runtime in ["runc", "gvisor"] {
        assert_eq!(world.json(&given(runtime))["hostname"], "appbox-demo");
    }
    world.appbox(&given("native")).run().stderr.has("it is appbox itself");
}

#[test]
fn a_runtime_that_is_missing_stops_the_launch_and_names_its_package() {
    let world = World::new();
    world.install("demo", "");
    for (runtime, program, package) in
        [("bwrap", "bwrap", "bubblewrap"), ("runc", "runc", "runc"), ("gvisor", "runsc", "runsc")]
    {
        let without_it = format!(
            "for file in /usr/bin/{program} /usr/sbin/{program} /usr/local/bin/{program}; do
                 [ ! -e $file ] || mount --bind /dev/null $file
             done
             exec $APPBOX run --runtime {runtime} demo -c 'touch ran'"
        );
        world.staged(&without_it).fails(125, &format!("install the package {package}"));
    }
    assert!(!world.exists("ran"));
    on("native", &world, "touch ran").ok();
}

#[test]
#[ignore = "needs bubblewrap, runc and runsc"]
fn redirected_files_go_on_from_where_the_shell_left_them() {
    let world = World::new();
    world.write("in", "first\nsecond\n");
    for runtime in OTHERS {
        let launch =
            format!("$APPBOX exec --runtime {runtime} sh -c 'cat; echo error >&2; echo last'");
        let seen = world
            .host(&format!("(read x; echo before; {launch}; echo after) < in > out 2>&1; cat out"));
        assert_eq!(seen, "before\nsecond\nerror\nlast\nafter\n", "{runtime}");
        let launch = format!("$APPBOX exec --runtime {runtime}");
        assert_eq!(
            world.host(&format!("({launch} true; cat) < in")),
            "first\nsecond\n",
            "{runtime}"
        );
        let full = format!(
            "mkdir -p small; mount -t tmpfs -o size=4k small small; {launch} head -c 9000 /dev/zero > small/out"
        );
        let outcome = world.staged(&full).run();
        assert_ne!(outcome.status, 0, "{runtime}");
        outcome.stderr.has("No space left");
    }
}

#[test]
#[ignore = "needs bubblewrap, runc and runsc"]
fn ctrl_z_and_ctrl_c_work_at_a_terminal() {
    let world = World::new();
    world.write("app", "echo ready > /dev/tty; until read line < /dev/tty; do :; done; echo got $line; exec sleep 600");
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    for runtime in OTHERS {
        terminal.enter(&format!("$APPBOX exec --runtime {runtime} sh app")).expect("ready");
        terminal.await_raw().send("\x1a").prompt().has("Stopped");
        assert_eq!(terminal.modes(), modes);
        terminal.enter("fg").await_raw().enter("typed").expect("got typed");
        terminal.send("\x03").prompt();
        terminal.enter("echo status $?").prompt().has("status 130");
    }
}

#[test]
#[ignore = "needs bubblewrap, runc, runsc, bash and python3"]
fn ports_lead_in_and_out() {
    let (world, server) = (World::new(), Server::saying(None, "from the host\n"));
    world.write("page", "from the box\n");
    // bash waits in `read`, where curl would poll.
    let ask = "exec 3<> /dev/tcp/127.0.0.1/$1; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; grep -m1 host <&3";
    world.write("ask", ask);
    for runtime in OTHERS {
        let (inward, outward) = (unused_port().to_string(), server.port.to_string());
        let script = format!("bash ask {outward} && exec python3 -um http.server {inward}");
        for way_in in ["--publish", "--callback-port"] {
            let flags = ["exec", "--runtime", runtime, way_in, &inward, "--host-port", &outward];
            let mut running =
                world.command(binary()).args(flags).args(["sh", "-c", &script]).start();
            running.expect("Serving").has("from the host");
            assert_eq!(world.host(&format!("curl -sf 127.0.0.1:{inward}/page")), "from the box\n");
            running.signal(rustix::process::Signal::TERM);
            running.finish();
        }
    }
}

#[test]
#[ignore = "needs runsc"]
fn gvisor_refuses_what_it_cannot_give() {
    let world = World::new();
    world.install("demo", "");
    let _app = Live::start(on("gvisor", &world, "exec sh"));
    assert_eq!(world.host("$APPBOX enter demo echo piped"), "piped\n");
    world.command("sh").args(["-c", "$APPBOX enter demo true > file"]).fails(125, "use pipes");

    for socket in ["wayland", "audio", "gpu"] {
        world
            .appbox(&["exec", "--runtime", "gvisor", "--socket", socket, "true"])
            .fails(125, "go without");
    }
    world.install("asker", "[secrets.PASSWORD]\nprograms = [\"/usr/bin/true\"]");
    let launch = |runtime| {
        let mut launch = world.command(binary());
        launch
            .args(["run", "--runtime", runtime, "asker", "-c", "true"])
            .env("PASSWORD", "a-made-up-password");
        launch
    };
    world.host("! $APPBOX exec --runtime gvisor --nested true 2>&1").has("which `nested` asks for");
    launch("native").ok();
    launch("gvisor").fails(125, "does not tell which program is asking");
}

/// Staged by a limit of no user namespaces, which starting bubblewrap raises to its own one.
#[test]
#[ignore = "needs bubblewrap"]
fn where_only_bubblewrap_gets_a_user_namespace_it_is_offered_and_works() {
    let world = World::new();
    world.write(".env", "SECRET");
    let (limit, real) = ("/proc/sys/user/max_user_namespaces", program("bwrap"));
    let copy = world.write_program("~/bwrap", std::fs::read(&real).unwrap());
    let allowed = format!("#!/bin/sh\necho 1 > {limit}; exec {} \"$@\"", copy.display());
    world.write_program("~/allowed", allowed);
    let refused = format!("echo 0 > {limit};");
    let staged = |words: &str| {
        world.staged(&format!(
            "{refused} mount --bind ~/allowed {}; $APPBOX {words}",
            real.display()
        ))
    };
    staged("exec true").fails(125, "--runtime bwrap");
    staged("doctor").exits(1).stdout.has("--runtime bwrap");
    assert_eq!(staged("exec --runtime bwrap sh -c 'cat .env; echo ran'").ok().stdout, "ran\n");
    world.staged(&format!("{refused} $APPBOX exec true")).exits(125).stderr.lacks("bwrap");
}
