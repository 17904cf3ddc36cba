//! Root filesystems: making, using and removing them.

use crate::support::*;

/// `~/root.tar`: this machine's `sh` and `cat` with their libraries, and a program of its own.
fn with_small_root() -> World {
    let world = World::new();
    world.write_program("~/root/usr/bin/only-here", "#!/bin/sh\necho from the root\n");
    world.host(
        "cd ~/root; mkdir etc; echo small > etc/which; ln -s usr/bin bin; cp -L /bin/sh /bin/cat usr/bin/
         for file in $(ldd /bin/sh /bin/cat | grep -o '/[^ :]*\\.so[^ ]*'); do
             mkdir -p .${file%/*}; cp -L $file .$file
         done
         tar -cf ~/root.tar .",
    );
    world
}

fn stored(world: &World) -> String {
    world.host("find ~/.local/share/appbox/rootfs -type f -size +0 2>/dev/null || true")
}

#[test]
fn an_imported_root_replaces_the_hosts_system_and_is_read_only() {
    let world = with_small_root();
    world.host(
        "$APPBOX rootfs import plain ~/root.tar; gzip < ~/root.tar | $APPBOX rootfs import piped -",
    );
    world.write("notes", "project\n");
    world.write(".env", "SECRET");
    let look = "only-here; cat /etc/which notes .env; test -e /usr/bin/git || echo no git; echo x > /etc/which";
    for name in ["plain", "piped"] {
        let seen = world.boxed(&["--rootfs", name], look).run();
        assert_eq!(seen.stdout, "from the root\nsmall\nproject\nno git\n", "{}", seen.stderr);
        seen.stderr.has("Read-only");
    }
    world.appbox(&["exec", "only-here"]).fails(127, "only-here");
    world.appbox(&["exec", "--rootfs", "absent", "sh"]).fails(125, "absent");
}

#[test]
fn a_broken_archive_leaves_nothing_and_keeps_the_old_root() {
    let world = with_small_root();
    world.host("head -c 100000 ~/root.tar > cut.tar; gzip < ~/root.tar | head -c 50000 > cut.tgz; echo words > text; tar -C ~ -cf wrapped.tar root");
    for file in ["cut.tar", "cut.tgz", "text", "wrapped.tar"] {
        world
            .appbox(&["rootfs", "import", "small", file])
            .fails(1, &format!("cannot import {file}"));
        assert_eq!(stored(&world), "");
    }
    world.host("$APPBOX rootfs import small ~/root.tar");
    world.appbox(&["rootfs", "import", "small", &world.text("~/root.tar")]).fails(1, "--replace");
    world.appbox(&["rootfs", "import", "small", "cut.tar", "--replace"]).fails(1, "cannot import");
    assert_eq!(world.inside(&["--rootfs", "small"], "only-here"), "from the root\n");
}

#[test]
fn no_path_or_symlink_in_an_archive_writes_outside() {
    let world = with_small_root();
    world.write("~/victim/file", "mine");
    world.host(
        "cd ~; mkdir made; cd made; echo theirs > file; ln -s ~/victim link
         add() { cp ~/root.tar ~/$1.tar; name=$1; shift; tar -rPf ~/$name.tar \"$@\"; }
         add up --transform 's,^file,../../../../../../victim/file,' file
         add absolute --transform \"s,^file,$HOME/victim/file,\" file
         add through --transform 's,^file,link/file,' link file
         add device /dev/null",
    );
    for name in ["up", "absolute", "through"] {
        world.appbox(&["rootfs", "import", name, &world.text(&format!("~/{name}.tar"))]).run();
        assert_eq!(world.host("ls ~/victim; cat ~/victim/file"), "file\nmine", "{name}");
    }
    let outside =
        "grep -rlx theirs ~ --exclude='*.tar' --exclude-dir=made --exclude-dir=rootfs || true";
    assert_eq!(world.host(outside), "");
    assert_eq!(world.host("$APPBOX rootfs import device ~/device.tar; find ~/.local -type c"), "");
}

#[test]
fn rm_refuses_a_root_that_an_app_names_or_a_box_runs_on() {
    let world = with_small_root();
    world.host("$APPBOX rootfs import small ~/root.tar");
    let remove = || world.appbox(&["rootfs", "rm", "small"]);
    world.install("demo", "[sandbox]\nrootfs = \"small\"");
    assert_eq!(world.json(&["rootfs", "list"])[0]["apps"][0], "demo");
    remove().fails(1, "demo uses the root filesystem small");
    world.host("$APPBOX override demo --rootfs host");
    let mut live = world.live(&["--rootfs", "small"]);
    remove().fails(1, "small");
    assert_eq!(live.ask("only-here"), "from the root\n");
    live.0.finish();
    remove().ok();
    assert_eq!(stored(&world), "");
}

#[test]
fn an_edit_counts_only_if_it_succeeds_and_leaves_running_boxes_alone() {
    let world = with_small_root();
    world.host("$APPBOX rootfs import small ~/root.tar");
    let edit = |script| world.appbox(&["rootfs", "edit", "small", "sh", "-c", script]);
    let which = || world.inside(&["--rootfs", "small"], "cat /etc/which");
    let mut live = world.live(&["--rootfs", "small"]);
    edit("echo lost > /etc/which; exit 3").fails(1, "stays as it was");
    assert_eq!(which(), "small\n");
    edit("echo edited > /etc/which").ok();
    assert_eq!((&*which(), &*live.ask("cat /etc/which")), ("edited\n", "small\n"));

    let mut slower = Live::start(edit("exec sh"));
    slower.ask("echo slower > /etc/which");
    edit("echo faster > /etc/which").ok();
    slower.0.finish().stderr.has("meanwhile");
    assert_eq!(which(), "faster\n");
}

#[test]
fn an_edit_writes_whatever_the_modes_say_and_keeps_them() {
    let world = with_small_root();
    world.host("cd ~/root; chmod 555 usr/bin; chmod 444 etc/which; tar -cf ~/root.tar .");
    world.host("$APPBOX rootfs import small ~/root.tar");
    world.host(
        "$APPBOX rootfs edit small sh -ec 'echo new > /usr/bin/new; echo edited > /etc/which'",
    );
    assert_eq!(
        world.inside(&["--rootfs", "small"], "cat /usr/bin/new /etc/which"),
        "new\nedited\n"
    );
    let modes = "cd ~/.local/share/appbox/rootfs/small/root; stat -c %a usr/bin etc/which";
    assert_eq!(world.host(modes), "555\n444\n");
}

#[test]
#[ignore = "needs mmdebstrap, uidmap, the other runtimes, and apt's Debian mirror"]
fn a_bootstrapped_debian_runs_its_own_programs_with_the_project_and_the_proxy() {
    let (world, server) = (World::new(), Server::saying(None, "reached\n"));
    world.resolve(&[("a.test:80", &server), ("b.test:80", &server)], "");
    world.write("notes", "project\n");
    let mirror =
        world.host("apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p");
    let build = ["rootfs", "bootstrap", "debian", "bookworm", "--include", "hello,curl"];
    world.appbox(&build).args(["--mirror", mirror.trim()]).with_real_registries().ok_in_time();

    world.appbox(&["exec", "hello"]).fails(127, "command not found");
    let script = "hello; cat notes; curl -sf a.test; curl -sf b.test";
    for runtime in ["native", "bwrap", "runc", "gvisor"] {
        let flags = ["exec", "--runtime", runtime, "--rootfs", "debian", "--allow-host", "a.test"];
        let seen = world.command(binary()).args(flags).args(["sh", "-c", script]).run();
        assert_eq!(seen.stdout, "Hello, world!\nproject\nreached\n", "{runtime}: {}", seen.stderr);
    }
}
