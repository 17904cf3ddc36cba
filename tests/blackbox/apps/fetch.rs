//! Fetching a program that the machine lacks.

use rustix::process::Signal;

use crate::support::*;

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    assert_eq!(
        world.host("cd; find .local/share .local/bin .var ! -type d 2>/dev/null || true"),
        ""
    );
    assert_eq!(Releases::programs(world), 0);
}

/// A stand-in for npm that runs `script` where an install script would run, and keeps what it says.
fn install_with_script(world: &World, script: &str) -> std::process::Command {
    let npm = format!(
        "#!/usr/bin/env node\nmkdir -p $TREE/program/bin; cd $TREE/program\n({script}) > said 2>&1\n\
         printf '#!/bin/sh\\ncat %s' $PWD/said > bin/tool; chmod +x bin/tool"
    );
    world.write_program("~/managers/npm", npm);
    world.write_program("~/managers/node", "#!/bin/sh\n[ $1 = -p ] && echo 1.0 || exec sh \"$@\"");
    let mut install =
        Releases::install(world, "[[source]]\nnpm = \"tool\"\n[secrets.KEY]\nhosts = [\"a.test\"]");
    install.env("PATH", world.path_with("~/.local/bin:~/managers"));
    install
}

#[test]
fn an_archive_is_checked_unpacked_and_read_only_and_goes_with_its_last_profile() {
    let world = World::new();
    let releases = Releases::start(&world);
    let source = releases.tool(&world, "1.0");
    Releases::install(&world, &source)
        .ok()
        .stderr
        .has("to be fetched from https://releases.test/")
        .has("Installed tool 1.0.");
    let outcome = world.host(
        "tool -c 'touch $VERSION_FILE /.appbox/fetched/new 2>&1 | grep -c Read-only; tool -c true'",
    );
    assert_eq!(outcome, "1.0\n2\n1.0\n");
    assert_eq!(world.appbox(&["shell", "tool", "-c", "tool -c true"]).ok().stdout, "1.0\n");
    assert_eq!(world.json(&["info", "tool"])["version"], "1.0");

    world.appbox(&["install", "-y", &world.text("~/tool.toml"), "--as", "work"]).ok();
    assert_eq!((releases.server.requests().len(), Releases::programs(&world)), (1, 1));
    world.appbox(&["uninstall", "tool", "-y"]).ok();
    assert_eq!(world.host("work -c true"), "1.0\n");
    world.appbox(&["uninstall", "work", "-y"]).ok();
    assert_eq!(Releases::programs(&world), 0);
}

#[test]
fn the_hosts_program_is_taken_unless_a_fetch_is_asked_for() {
    let world = World::new();
    let releases = Releases::start(&world);
    let source = releases.tool(&world, "fetched");
    world.write_program("~/host/tool", "#!/bin/sh\necho \"the host's\"");
    let path = world.path_with("~/.local/bin:~/host");
    for (flags, expected) in
        [(&[][..], "the host's\n"), (&["--fetch"], "fetched\n"), (&[], "fetched\n")]
    {
        Releases::install(&world, &source).args(flags).env("PATH", &path).ok();
        assert_eq!(world.run("tool", "true").env("PATH", &path).ok().stdout, expected);
    }
}

fn assert_each_form_installs(packings: &[&str]) {
    let world = World::new();
    let releases = Releases::start(&world);
    releases.tool(&world, "1.0");
    world.write_program("~/build/bare", "#!/bin/sh\necho 1.0");
    for packing in packings {
        world.host(&format!("cd ~/build; rm out; {packing}"));
        Releases::install(&world, &releases.publish(&world, "download")).arg("--fetch").ok();
        assert_eq!(world.host("tool -c true"), "1.0\n", "{packing}");
    }
}

#[test]
fn a_release_may_be_a_tar_or_a_bare_program() {
    assert_each_form_installs(&[
        "tar cf out ./tool-x",
        "tar cf out --format=pax -C tool-x .",
        "cp bare out",
        "gzip < bare > out",
    ]);
}

#[test]
#[ignore = "needs xz, zstd, bzip2 and zip"]
fn a_release_may_be_compressed_in_any_usual_way() {
    assert_each_form_installs(&[
        "tar cJf out tool-x",
        "tar cf out --zstd tool-x",
        "tar cjf out tool-x",
        "zip -qr - tool-x > out",
    ]);
}

#[test]
fn sources_are_tried_in_order_and_a_failure_says_what_was_tried_and_leaves_nothing() {
    let world = World::new();
    let releases = Releases::start(&world);
    let good = releases.tool(&world, "1.0");
    world.host("cd ~/build; echo tampered >> out");
    let tampered = releases.publish(&world, "x").replace("/x", "/tool-1.0.tar.gz");
    world.host("cd ~/build; echo '<html>' > out");
    let page = releases.publish(&world, "page");
    world.host("cd ~/build; tar cf out tool-x/share");
    let empty = releases.publish(&world, "empty");
    world.host("cd ~/build; tar cPf out ../build/tool-x");
    let escaping = releases.publish(&world, "escaping");
    let missing = good.replace("tool-1.0", "missing");
    let bad = format!(
        "[[source]]\nnpm = \"tool\"\n[[source]]\nconda = \"tool\"\n{tampered}{page}{empty}{escaping}{missing}"
    );

    let said = Releases::install(&world, &bad)
        .env("PATH", world.text("~/.local/bin"))
        .fails(1, "no source has given tool");
    said.has("it needs npm")
        .has("install npm; or micromamba, mamba or conda")
        .has("but the manifest says");
    said.has("no tar file")
        .has("no executable file called tool")
        .has("could lead outside")
        .has("404");
    assert_nothing_is_left(&world);

    releases.reply(
        "/moved",
        b"HTTP/1.1 302 Found\r\nLocation: /tool-1.0.tar.gz\r\nContent-Length: 0\r\n\r\n".into(),
    );
    Releases::install(&world, &(bad + &good.replace("tool-1.0.tar.gz", "moved")))
        .env("PATH", world.text("~/.local/bin"))
        .ok();
    assert_eq!((world.host("tool -c true"), Releases::programs(&world)), ("1.0\n".into(), 1));
}

#[test]
fn an_install_script_sees_no_home_project_or_secret() {
    let world = World::with_git();
    for file in ["~/.ssh/id_rsa", "~/notes", "notes", "~/.cargo/registry/cache/private"] {
        world.write(file, "PRIVATE");
    }
    world.write_program("~/.local/bin/cargo", "#!/bin/sh\n# PRIVATE");
    world.write(
        "~/.npmrc",
        "//registry.test/:_authToken=PRIVATE\nregistry=https://mirror.test/npm/\n",
    );
    world.host(
        "echo PRIVATE | $APPBOX secret set KEY; $APPBOX override global --read ~/notes --env TOKEN",
    );
    let script = format!(
        "env; cat ~/.npmrc; git config user.email; grep -rs PRIV.TE ~ /.appbox {}; echo looked",
        world.root.display()
    );
    install_with_script(&world, &script).env("TOKEN", "PRIVATE").ok();
    world
        .host("tool")
        .has("registry=https://mirror.test/npm/")
        .has("looked")
        .lacks("PRIVATE")
        .lacks("user@example.test")
        .lacks("KEY=");
}

#[test]
fn mirror_settings_are_read_as_people_write_them_and_their_logins_are_not_passed_on() {
    let (conda, pypi) = (("micromamba", "conda"), ("uv", "pypi"));
    let pip = "~/.config/pip/pip.conf";
    for ((manager, kind), file, text, expected) in [
        (
            pypi,
            pip,
            "[install]\nindex_url:https://u:PRIVATE,'@a.test/s\n[global]\nindex-url = https://b.test",
            "UV_DEFAULT_INDEX=https://a.test/s",
        ),
        (
            pypi,
            pip,
            "[global]\r\nextra-index-url =\r\n  https://a.test\r\n  https://PRIVATE@b.test:81",
            "UV_INDEX=https://a.test https://b.test:81",
        ),
        (pypi, pip, "[global]\nno-index = true\nfind-links = https://a.test/w", "NO_INDEX=1"),
        (
            pypi,
            "~/.config/uv/uv.toml",
            "[[index]]\nname = \"corp\"\nurl = \"https://u:PRIVATE@a.test\"",
            "url = \"https://a.test\"",
        ),
        (
            conda,
            "~/.condarc",
            "channels: [defaults, https://u:PRIVATE@a.test/conda-forge-proxy]",
            "CHANNEL=https://a.test/conda-forge-proxy",
        ),
        (
            conda,
            "~/.condarc",
            "anaconda_token: PRIVATE\ncustom_channels:\n  conda-forge: https://a.test/t/PRIVATE/c",
            "\"conda-forge\": \"https://a.test/c\"",
        ),
    ] {
        let world = World::new();
        world.write(file, text);
        // After a first box with the logins, the second starts only the new virtualenv's Python.
        world.write_program(
            format!("~/managers/{manager}"),
            "#!/bin/sh\n[ -z \"$LOGGED_IN\" ] || exec install -D $0 $TREE/program/bin/python\nenv | grep 'a.test\\|NO_INDEX\\|PRIVATE'; exit 1",
        );
        let mut install = Releases::install(&world, &format!("[[source]]\n{kind} = \"tool\""));
        install.env("PATH", world.text("~/managers")).fails(1, expected).lacks("PRIVATE");
    }
}

#[test]
fn settings_that_an_app_could_have_written_stop_a_fetch() {
    let world = World::new();
    world.host("echo registry=https://a.test > npmrc; ln -s $PWD/npmrc ~/.npmrc");
    install_with_script(&world, "true").ok();
    world.host("tool");
    install_with_script(&world, "true")
        .arg("--fetch")
        .fails(1, ".npmrc is where a box has been able to write");
}

#[test]
fn a_fetch_reaches_any_host_but_not_this_machine() {
    let (world, anywhere, local) =
        (World::new(), Server::saying(None, "anywhere\n"), Server::saying(None, "LOCAL"));
    world.resolve(
        &[("anywhere.test:80", &anywhere), ("denied.test:80", &local)],
        "private_hosts = [\"localhost\", \"127.0.0.1\"]",
    );
    world.appbox(&["override", "global", "--deny-host", "denied.test"]).ok();
    // Being the user's mirror opens its port, and still not its address.
    let mirrors =
        format!("registry=http://localhost:{0}/\n@a:registry=http://127.0.0.1:{0}/\n", local.port);
    world.write("~/.npmrc", mirrors);
    let script = format!(
        "for host in anywhere.test denied.test localhost:{0} 127.0.0.1:{0}; do curl -s --noproxy '' http://$host/; done",
        local.port
    );
    install_with_script(&world, &script).ok();
    assert_eq!(world.host("tool").has("anywhere\n").matches("loopback").count(), 2);
    assert!(local.requests().is_empty());
}

#[test]
fn what_an_install_script_prints_or_plants_steers_nothing() {
    let world = World::new();
    world.write("~/precious/file", "safe");
    let mut failing = install_with_script(&world, "true");
    world.write_program("~/managers/npm", "#!/bin/sh\nmkdir $TREE/shut; touch $TREE/shut/x; chmod 0 $TREE/shut $TREE; printf '\\033]0;title\\007broke'; exit 1");
    failing.fails(1, "broke").lacks("\x1b");
    assert_nothing_is_left(&world);

    let plant = format!(
        "rm -r $TREE/scratch; ln -s {0} $TREE/scratch; ln -s {0} link; cat link/file",
        world.text("~/precious")
    );
    install_with_script(&world, &plant).ok();
    world.host("tool").lacks("safe");
    world.appbox(&["uninstall", "tool", "-y"]).ok();
    assert_eq!(world.read("~/precious/file"), "safe");
}

#[test]
fn progress_shows_on_a_terminal_and_ctrl_c_leaves_nothing() {
    let world = World::new();
    install_with_script(&world, "true");
    world.write_program("~/managers/npm", "#!/bin/sh\necho half-way; exec sleep 600");
    let mut terminal = Terminal::open(&world);
    terminal.enter("PATH=~/managers:$PATH $APPBOX install ~/tool.toml").expect("[y/N]");
    terminal.enter("y").expect("s  half-way");
    let inside = descendants(terminal.shell.pid());
    terminal.send("\x03").prompt().has("interrupted");
    assert_nothing_is_left(&world);
    eventually("the box is empty", || !inside.iter().any(|&pid| is_alive(pid)));
    terminal.hang_up().signal(Signal::HUP);
}
