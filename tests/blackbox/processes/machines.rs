//! Machines that are set up in other ways, each staged in namespaces of the test's own.

use crate::support::*;

const STAGE_ETC: &str = "mkdir -p ~/etc; cp /etc/ld.so.cache ~/etc/; echo staged > ~/etc/marker";
const LOOKS_AROUND: &str = "sh -c 'cat /etc/marker /etc/resolv.conf; id -un; getent hosts localhost | wc -l; touch /etc/x || echo fixed'";

#[test]
fn a_dangling_resolv_conf_and_no_passwd_entry_are_fine() {
    let world = World::new();
    let as_stranger = "USER=guest unshare --map-user=4242 --map-group=4242";
    for files in [
        "touch passwd group hosts nsswitch.conf; ln -sf /run/gone resolv.conf",
        "rm passwd hosts; ln -s marker link",
    ] {
        let script = format!(
            "{STAGE_ETC}; (cd ~/etc; {files}); mount --bind ~/etc /etc; {as_stranger} $APPBOX exec {LOOKS_AROUND}"
        );
        assert_eq!(
            world.staged(&script).ok().stdout,
            "staged\nnameserver 127.0.0.1\nguest\n1\nfixed\n"
        );
    }
}

#[test]
fn the_boxs_resolver_survives_the_hosts_being_replaced() {
    let world = World::new();
    let files = "(cd ~/etc; touch passwd group hosts nsswitch.conf resolv.conf)";
    let mut live =
        Live::start(world.staged(&format!(
            "{STAGE_ETC}; {files}; mount --bind ~/etc /etc; exec $APPBOX exec sh"
        )));
    world.host("cd ~/etc; echo nameserver 192.0.2.1 > new; mv new resolv.conf");
    eventually("it is back", || live.ask("cat /etc/resolv.conf") == "nameserver 127.0.0.1\n");
}

#[test]
fn what_the_host_mounts_while_a_launch_is_planned_is_in_the_box() {
    let world = World::new();
    // A secret's command runs at the same stage as the look-ups that would wake an automounter.
    let mounting = "mount -t tmpfs late /opt; echo mounted > /opt/marker; echo the-value";
    world.install("demo", "[secrets.KEY]\nhosts = ['a.test']");
    world
        .override_all(&format!("[secrets.KEY]\nfrom = {{ command = ['sh', '-c', '{mounting}'] }}"));
    assert_eq!(world.staged("$APPBOX run demo -c 'cat /opt/marker'").ok().stdout, "mounted\n");
}

#[test]
fn the_session_and_the_daemon_may_be_outside_the_pid_namespace() {
    let world = World::new();
    let contained = "unshare --user --map-current-user --pid --fork --mount-proc";
    let mut terminal = Terminal::open(&world);
    for _ in [false, true] {
        world
            .command("sh")
            .args(["-c", &format!("{contained} $BOX sh -c 'exit 3'")])
            .env("BOX", format!("{} exec", binary().display()))
            .exits(3);
        world.inside(&[], "true");
    }
    terminal.enter(&format!("{contained} $BOX sh -c 'exit 3'; echo status=$?")).expect("status=3");
}

#[test]
fn an_unmerged_usr_and_uid_0_are_fine() {
    let world = World::new();
    let script = format!(
        "new=$(mktemp -d -p ~); mount -t tmpfs root $new; cp $APPBOX $new/appbox; cd $new; mkdir old home-of-root
         for dir in usr bin sbin lib lib64 etc proc dev; do [ ! -e /$dir ] || {{ mkdir $dir; mount --rbind /$dir/ $dir; }}; done
         pivot_root . old; cd /; HOME=/home-of-root XDG_RUNTIME_DIR= /appbox exec --network none /bin/sh -c '{}'",
        "stat -c %F /bin /lib; id -u; touch /bin/x || echo fixed"
    );
    assert_eq!(world.staged(&script).ok().stdout, "directory\ndirectory\n0\nfixed\n");
}

#[test]
fn the_runtime_directory_may_be_missing_long_or_somebody_elses() {
    let world = World::new();
    let server = Server::saying(None, "reached");
    world.resolve(&[("a.test:80", &server)], "");
    let long = world.root.join("long-".repeat(40)).join("long-".repeat(40));
    std::fs::create_dir_all(&long).unwrap();
    for dir in ["", "relative", "/no/such/directory", "/tmp", long.to_str().unwrap()] {
        let mut launch = world.boxed(&["--allow-host", "a.test"], "curl -s http://a.test/");
        assert_eq!(launch.env("XDG_RUNTIME_DIR", dir).ok().stdout, "reached");
        world.appbox(&["daemon", "stop"]).env("XDG_RUNTIME_DIR", dir).ok().stderr.has("Stopped");
    }
    world.host("mkdir -m 777 $XDG_RUNTIME_DIR/appbox");
    world.boxed(&[], "true").fails(125, "is not private to you");
}

#[test]
fn where_namespaces_are_refused_the_cause_and_the_cure_are_named() {
    let world = World::new();
    let probe = world.probe();
    for (obstacle, cause, cure) in [
        (
            "echo 0 > /proc/sys/user/max_user_namespaces;".into(),
            "user.max_user_namespaces is 0",
            "sysctl user.max_user_namespaces=",
        ),
        (
            "echo 0 > /proc/sys/user/max_net_namespaces;".into(),
            "user.max_net_namespaces is 0",
            "sysctl user.max_net_namespaces=",
        ),
        (
            "mount -t tmpfs masked /proc/irq;".into(),
            "parts of /proc are masked",
            "systempaths=unconfined",
        ),
        (format!("{} contained", probe.display()), "a seccomp filter", "seccomp profile"),
    ] {
        world.staged(&format!("{obstacle} $APPBOX exec touch ran")).fails(125, cause).has(cure);
        world.staged(&format!("{obstacle} $APPBOX doctor")).exits(1).stdout.has(cause).has(cure);
    }
    assert!(!world.exists("ran"));
    world.staged("$APPBOX exec touch ran").ok();
}

#[test]
fn an_old_kernel_is_refused_with_the_version_that_is_needed() {
    let world = World::new();
    let under = |flags: &str, command: &str| {
        let mut setarch = world.command("sh");
        setarch.args(["-c", &format!("setarch $(uname -m) {flags} $APPBOX {command}")]);
        setarch
    };
    under("--uname-2.6", "exec touch ran").fails(125, "is too old").has("5.12 or later");
    under("--uname-2.6", "doctor").exits(1).stdout.has("5.12 or later");
    assert!(!world.exists("ran"));
    under("", "exec touch ran").ok();
}

/// With Ubuntu's switch staged, and a filter refusing what its AppArmor would.
#[test]
fn under_apparmors_rule_doctor_prints_the_command_for_this_binary() {
    let world = World::new();
    let switch = "mount -t tmpfs staged /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    let refused = format!("{switch}; {} contained $APPBOX", world.probe().display());
    world.staged(&format!("{refused} exec true")).fails(125, "AppArmor").has("appbox doctor");
    let report = world.staged(&format!("{refused} doctor")).exits(1).stdout;
    report.has(&format!(
        "{} doctor --apparmor-profile | sudo tee",
        binary().canonicalize().unwrap().display()
    ));
}

#[test]
fn the_app_may_use_the_processors_that_its_launcher_may() {
    let world = World::new();
    let allowed = "grep Cpus_allowed_list /proc/self/status";
    let first = world.host(&format!("{allowed} | grep -o '[0-9]*' | head -n 1"));
    for launcher in [String::new(), format!("taskset --cpu-list {}", first.trim())] {
        assert_eq!(
            world.host(&format!("{launcher} $APPBOX exec -- {allowed}")),
            world.host(&format!("{launcher} {allowed}"))
        );
    }
}
