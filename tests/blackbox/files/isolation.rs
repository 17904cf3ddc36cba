//! Which of the host's files a box can see and change, whatever it has planted.

use crate::support::*;

#[test]
fn the_real_home_other_projects_and_appboxs_files_are_absent() {
    let world = World::new();
    world.install("demo", "");
    world.install("other", "");
    world.appbox(&["allow", "demo", "a.test"]).ok();
    for file in ["~/.ssh/id_ed25519", "~/src/sibling/file", "~/.var/app/other/file", "file"] {
        world.write(file, file);
    }
    let listing = world
        .run("demo", &format!("cd {}; find . ! -type d; ls home", world.root.display()))
        .ok()
        .stdout;
    assert_eq!(listing, "./home/src/shop/file\nsrc\n");
}

#[test]
fn appboxs_files_stay_hidden_within_a_granted_directory() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/.var/app/demo/file", "x");
    world.write("~/.config/editor/settings", "x");
    world.write("~/.local/share/fonts/font", "x");
    let run = world.root.join("run");
    let mut live = world.live(&[
        "--read",
        "~/.config",
        "--read",
        "~/.local",
        "--read",
        "~/.var",
        "--read",
        run.to_str().unwrap(),
    ]);
    world.appbox(&["allow", "demo", "a.test"]).ok();
    let listing = live.ask(&format!("cd; find . {} -type f -o -type s | sort", run.display()));
    assert_eq!(
        listing,
        "./.config/editor/settings\n./.local/share/applications/appbox-demo.desktop\n./.local/share/fonts/font\n"
    );
}

#[test]
fn the_system_and_the_kernels_settings_are_read_only() {
    let world = World::new();
    let places = "/ /usr /usr/bin /etc /etc/passwd /dev /.appbox /sys/devices/system/cpu /proc/sys/kernel/core_pattern /proc/sysrq-trigger";
    for flags in [&[][..], &["--nested"]] {
        let script = format!(
            "for place in {places} /tmp /run /dev/shm ~ .; do env test -w $place && echo $place; done; chmod 666 /dev/null || echo fixed"
        );
        assert_eq!(
            world.inside(flags, &script),
            format!("/tmp\n/run\n/dev/shm\n{}\n.\nfixed\n", world.text("~"))
        );
    }
    assert_eq!(
        world.inside(&[], "cat /etc/shadow 2>/dev/null; ls /dev | xargs"),
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n"
    );
}

#[test]
fn symlinks_planted_in_the_home_steer_no_mount_or_write() {
    let world = World::new();
    world.write("~/.ssh/id_ed25519", "secret");
    world.write("~/notes.txt", "notes\n");
    world.write("file", "project\n");
    world.install(
        "demo",
        "[filesystem]\nread = [\"~/notes.txt\"]\n[env]\nset = { STATE = \"{state}\" }",
    );
    for target in [world.text("~/.ssh"), "../../../.ssh".into(), "/tmp".into()] {
        world.appbox(&["reset", "demo", "-y"]).ok();
        world.host(&format!("cd ~/.var/app/demo; ln -s {target} src; ln -s {target} .appbox-state; ln -s {target}/id_ed25519 notes.txt"));
        let outcome = world.run("demo", "cat file ~/notes.txt; touch $STATE/x; cat ~/*/id_ed25519 2>/dev/null; ls /tmp | wc -l").ok();
        outcome.stdout.has("project\nnotes\n").lacks("secret");
        outcome.stderr.has("was in the way");
        assert_eq!(world.host("cd ~/.ssh; ls -A; cat *"), "id_ed25519\nsecret");
    }
}

#[test]
fn symlinks_planted_in_a_project_steer_no_grant() {
    let world = World::new();
    world.write("~/.ssh/id_ed25519", "secret");
    world.write("docs/page", "page");
    world.host("mkdir ~/src/other; ln -s src/shop/docs ~/own-link");
    let from_elsewhere = |flags: &[&str], script: &str| {
        let mut launch = world.boxed(flags, script);
        launch.current_dir(world.path("~/src/other"));
        launch
    };
    assert_eq!(
        from_elsewhere(&["--read", "~/own-link"], "cat ~/own-link/page").ok().stdout,
        "page"
    );

    world.host("ln -s ~/.ssh cloned");
    world
        .boxed(&["--read", "cloned"], "true")
        .fails(125, "is a link, in a directory that a box has been able to write");
    world.inside(&[], "rm -r docs; ln -s ../../.ssh docs");
    for flags in
        [["--read", "~/src/shop/docs"], ["--write", "~/own-link"], ["--project", "~/src/shop/docs"]]
    {
        from_elsewhere(&flags, "true").fails(125, "is a link");
    }
}

#[test]
fn a_program_that_a_box_wrote_names_nothing_for_the_next_to_see() {
    let world = World::new();
    let tool = world.write_program("~/private/tool", "#!/bin/sh\necho secret");
    world.write("~/private/pyvenv.cfg", "");
    world.inside(
        &[],
        &format!("printf '#!{0}\\n' > script; chmod +x script; ln -s {0} link", tool.display()),
    );
    for planted in ["./script", "./link"] {
        world.appbox(&["exec", planted]).exits(127).stdout.lacks("secret");
    }
    assert_eq!(world.appbox(&["exec", tool.to_str().unwrap()]).ok().stdout, "secret\n");
}

#[test]
fn nothing_that_a_box_can_write_runs_on_the_host() {
    let world = World::with_git();
    world.install("demo", "");
    let trap = format!("#!/bin/sh\ntouch {}/sprung\n", world.root.display());
    for name in ["git", "sh", "appbox", "env", "mount", "hook"] {
        world.write_program(format!("bin/{name}"), &trap);
    }
    world.host("for key in fsmonitor pager sshCommand; do git config core.$key $PWD/bin/hook; done; git config core.hooksPath bin");
    for args in [&["exec", "/bin/true"][..], &["explain", "demo"], &["doctor"], &["daemon", "stop"]]
    {
        assert_ne!(world.appbox(args).env("PATH", world.path_with("bin:.")).run().status, 125);
    }
    // Nor does another app's program come from there.
    assert_eq!(
        world.run("demo", "echo real").env("PATH", world.path_with("bin")).ok().stdout,
        "real\n"
    );
    assert!(!world.root.join("sprung").exists());
}

#[test]
fn appboxs_own_program_is_read_only_in_a_project_that_holds_it() {
    let world = World::new();
    let appbox = world.write_program("target/debug/appbox", std::fs::read(binary()).unwrap());
    let script = "rm target/debug/appbox; mv target/debug target/x; mv target y; touch target/debug/other; ls target/debug";
    assert_eq!(
        world.command(&appbox).args(["exec", "sh", "-c", script]).ok().stdout,
        "appbox\nother\n"
    );
    world
        .command(&appbox)
        .args(["exec", "--write", "target", "true"])
        .fails(125, "appbox's own files");
}

#[test]
fn with_nested_a_project_may_not_hold_appboxs_own_program() {
    let world = World::new();
    let appbox = world.write_program("target/debug/appbox", std::fs::read(binary()).unwrap());
    world.command(&appbox).args(["exec", "--nested", "true"]).fails(125, "appbox's own program");
}

#[test]
fn a_grant_that_is_empty_unset_or_dangerous_is_an_error() {
    let world = World::new();
    world.write("~/.config/editor/settings", "x");
    world.install("demo", "");
    world.host("ln -s .local/share ~/data");
    // The .deb puts appbox itself there, which is then the first objection.
    let why_not_usr = if binary().starts_with("/usr") {
        "appbox's own files"
    } else {
        "system directories are read-only"
    };
    for (flag, path, cause) in [
        ("--read", "", "the path is empty"),
        ("--read", "$UNSET/x", "$UNSET is not set"),
        ("--read", "~/typo", "does not exist"),
        ("--read", "/", "has its own"),
        ("--read", "~", "has its own"),
        ("--read", "/proc", "has its own"),
        ("--read", "~/.var/app/demo", "appbox's own files"),
        ("--write", "/usr", why_not_usr),
        ("--write", "/usr/lib", "system directories are read-only"),
        ("--write", "~/.config", "appbox's own files"),
        ("--write", "~/.config/editor/..", "appbox's own files"),
        ("--write", "~/.local/bin", "appbox's own files"),
        ("--write", "~/.local/share/applications", "appbox's own files"),
        ("--write", "~/.local/share/appbox/bin", "appbox's own files"),
        ("--write", "~/data", "appbox's own files"),
        ("--write", "~/..", "appbox's own files"),
        ("--project", "", "the path is empty"),
    ] {
        world.boxed(&[flag, path], "true").fails(125, cause);
    }
    world.inside(&["--write", "~/.config/editor"], "echo changed > ~/.config/editor/settings");
    world
        .boxed(&["--read", "~/.config/editor"], "echo again > ~/.config/editor/settings")
        .fails(2, "Read-only");
    assert_eq!(world.read("~/.config/editor/settings"), "changed\n");
}

#[test]
fn a_planted_symlink_that_the_user_enters_is_no_project() {
    let world = World::new();
    world.write("~/.config/tool/token", "secret");
    world.inside(&[], "ln -s ../../.config/tool docs");
    world.host("cd docs; $APPBOX exec ls 2>&1").has("no project").has("cd -P").lacks("token");
    assert_eq!(world.host("cd -P docs; $APPBOX exec ls"), "token\n");
}

#[test]
fn the_symlink_by_which_shims_start_appbox_cannot_be_replaced() {
    let world = World::new();
    world.write("demo.toml", "name = \"demo\"\ncommand = [\"sh\"]");
    world.host(
        "mkdir ~/bin; ln -s $APPBOX ~/bin/appbox; PATH=~/bin:$PATH appbox install demo.toml -y",
    );
    world.read("~/.local/share/appbox/bin/demo").has(&world.text("~/bin/appbox"));
    world
        .boxed(&[], "rm appbox")
        .current_dir(world.path("~/bin"))
        .fails(1, "holds appbox's own files");
    for own in ["~/bin", "~/.local/share/applications/appbox-demo.desktop"] {
        world.boxed(&["--write", own], "true").fails(125, "appbox's own files");
    }
}
