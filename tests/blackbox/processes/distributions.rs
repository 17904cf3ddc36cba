//! The layouts and versions of other distributions, each staged in namespaces of the test's own.

use crate::support::*;

/// Leaves `/etc` without any bundle of roots.
const NO_ROOTS: &str =
    "mkdir -p ~/etc; cp /etc/hosts /etc/ld.so.cache /etc/passwd ~/etc/; mount --bind ~/etc /etc";

#[test]
fn fedoras_roots_are_found_and_having_none_is_an_error() {
    let world = World::new();
    let server = Server::saying(Authority::new(&world).serving(&["a.test"]), "reached");
    world.resolve(&[("a.test:443", &server)], "");
    world.install("demo", "[secrets.KEY]\nhosts = ['a.test']");
    let on_it = |line: &str| {
        let mut staged = world.staged(&format!("{NO_ROOTS}; {line}"));
        staged.env("KEY", "made-up-key");
        staged
    };
    let call = "$APPBOX run demo -c 'curl -sS -H \"Authorization: $KEY\" https://a.test/'";
    on_it(call).fails(125, "no root certificates").has("ca-certificates");
    on_it("$APPBOX doctor").exits(1).stdout.has("no root certificates");
    on_it("$APPBOX exec true").ok();

    world.write("~/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", world.read("~/ca.pem"));
    assert_eq!(on_it(call).ok().stdout, "reached");
    assert_eq!(server.requests()[0].header("authorization"), Some("made-up-key"));
    on_it("$APPBOX doctor").ok();
}

#[test]
fn a_gateway_without_tls_needs_no_roots() {
    let (world, server) = (World::new(), Server::saying(None, "reached"));
    world.install("demo", "[secrets.DEMO_API_KEY]\nhosts = ['a.test']");
    let mut call =
        world.staged(&format!("{NO_ROOTS}; $APPBOX run demo -c 'curl -sS $DEMO_BASE_URL'"));
    call.env("DEMO_API_KEY", "made-up-key")
        .env("DEMO_BASE_URL", format!("http://localhost:{}", server.port));
    assert_eq!(call.ok().stdout, "reached");
}

#[test]
#[ignore = "needs ssh, on Debian"]
fn ssh_starts_though_its_settings_include_files_of_roots() {
    let world = World::new();
    world.write("~/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
    world.write("~/ssh/ssh_config.d/50-vendor.conf", "Match all\n  include = policy\nPort 2222\n");
    // As on Fedora, a symlink leads to it. For root it needs another owner, and other users borrow a file of root's.
    world.host("cd ~/ssh; ln -s real policy; touch real");
    let stage = match rustix::process::geteuid().is_root() {
        true => world.host("chown 4242 ~/ssh/real"),
        false => "mount --bind /etc/gai.conf ~/ssh/real;".into(),
    };
    let line = format!("{stage} mount --rbind ~/ssh /etc/ssh; $APPBOX exec ssh -G a.test");
    world.staged(&line).ok().stdout.has("port 2222");
}

#[test]
#[ignore = "needs Debian 13's runsc as `runsc-of-debian-13`"]
fn a_newer_gvisor_runs_a_box() {
    let world = World::with_git();
    world.write(".env", "SECRET");
    world
        .write_program("~/.local/bin/runsc", std::fs::read(program("runsc-of-debian-13")).unwrap());
    let seen = world.inside(
        &["--runtime", "gvisor"],
        "cat /proc/version .env; ls -l >listing; touch .git/x 2>&1 || true",
    );
    // That is the version which gVisor claims to be.
    seen.has("Linux version 4.4.0").has("Read-only").lacks("SECRET");
    world.read("listing").has("listing");
}

#[test]
#[ignore = "needs root, and Debian 12's bubblewrap, runc and runsc"]
fn as_root_any_atime_option_of_proc_works_or_is_named() {
    let world = World::new();
    for options in ["noatime", "strictatime", "relatime,nodiratime"] {
        let on = |runtime: &str| {
            // The kernel would go by any other that is in view, as in a chroot.
            let line = format!(
                "findmnt -lnt proc -o TARGET | grep -vx /proc | xargs -r umount --lazy
                mount -o remount,bind,{options} /proc; $APPBOX exec --runtime {runtime} test -d /proc/self"
            );
            let mut staged = world.command("unshare");
            staged.args(["--mount", "sh", "-ec", &line]);
            staged
        };
        for runtime in ["native", "runc"] {
            on(runtime).ok();
        }
        for runtime in ["bwrap", "gvisor"] {
            on(runtime).fails(125, "atime`").has("mount -o remount");
        }
    }
}

/// In an empty network namespace, so a connection that is allowed finds no route.
#[test]
fn a_vpn_with_fake_addresses_has_one_cure_that_opens_no_private_network() {
    let world = World::new();
    world.write("~/hosts", "198.18.0.7 a.test\n10.0.0.7 intranet.test\n");
    let seen = || {
        let script =
            "$APPBOX exec --allow-host '*.test' sh -c 'curl -s a.test; curl -s intranet.test'
            $APPBOX explain --allow-host a.test exec a.test; $APPBOX daemon stop";
        let mut staged =
            world.staged("mount --bind ~/hosts /etc/hosts; unshare --net sh -c \"$0\"");
        staged.arg(script).ok().stdout
    };
    let refused = seen();
    assert_eq!(refused.has("refused a.test:80").matches("set fake_ip_dns = true").count(), 2);
    world.configure("[proxy]\nfake_ip_dns = true");
    seen().has("could not reach a.test:80").has("refused intranet.test:80").lacks("fake_ip_dns");
}
