//! Commands that are killed, or run out of room.

use std::time::Instant;

use rustix::process::Signal;

use crate::support::*;

const MOMENTS: u32 = 25;

/// Kills `command` at moments all through its run, each time after `prepare`, and has `check` look.
fn kill_throughout(world: &World, prepare: &str, command: &[&str], check: impl Fn()) {
    world.host(prepare);
    let began = Instant::now();
    world.appbox(command).ok();
    let whole = began.elapsed();
    let mut killed = 0;
    for step in 0..MOMENTS {
        world.host(prepare);
        let mut running = world.appbox(command).start();
        // Not a wait for anything: this is what picks the moment.
        std::thread::sleep(whole * step / MOMENTS);
        running.signal(Signal::KILL);
        killed += u32::from(running.finish().status == -9);
        check();
    }
    assert!(killed > 0);
}

/// What the files in a directory say, if it has them all.
fn state_of(world: &World, dir: &str) -> String {
    world.host(&format!("cd {dir}; cat dir/* 2>/dev/null | uniq -c | xargs")).trim().into()
}

fn fill(dir: &str, word: &str) -> String {
    format!("mkdir -p {dir}/dir; for i in $(seq 60); do echo {word} > {dir}/dir/$i; done")
}

#[test]
fn a_killed_command_leaves_the_old_home_or_the_new_and_the_next_one_cleans_up() {
    let home = "~/.var/app/demo";
    for is_elsewhere in [false, true] {
        let world = World::new();
        let _other = is_elsewhere.then(|| world.keep_snapshots_on_another_filesystem());
        world.install("demo", "[home]\nadopt = [\"dir\"]");
        world.host(&format!(
            "{}; $APPBOX snapshot demo new; $APPBOX export demo x; {}",
            fill(home, "new"),
            fill("~", "new")
        ));
        let prepare =
            format!("rm -rf ~/.local/share/appbox/snapshots/demo/[a2]*; {}", fill(home, "old"));
        for (command, new) in [
            (&["reset", "demo", "-y"][..], ""),
            (&["restore", "demo", "new", "-y"], "60 new"),
            (&["import", "x", "-y"], "60 new"),
            (&["adopt", "demo"], "60 new"),
            (&["snapshot", "demo"], "60 old"),
        ] {
            kill_throughout(&world, &prepare, command, || {
                let state = state_of(&world, home);
                assert!(state == "60 old" || state == new, "{command:?}: {state}");
                let listed = world.json(&["snapshot", "demo", "--list"]);
                let saved = |snapshot: &serde_json::Value| {
                    state_of(
                        &world,
                        &format!("~/.local/share/appbox/snapshots/demo/{}/home", snapshot["name"]),
                    )
                };
                let saved: Vec<String> = listed.as_array().unwrap().iter().map(saved).collect();
                assert!(
                    saved == ["60 new", "60 old"] || (saved == ["60 new"] && state == "60 old"),
                    "{command:?}: {saved:?}"
                );
                let left = world.host("ls -A ~/.var/app; ls -A ~/.local/share/appbox/snapshots/demo | wc -l; ls -A ~/.local/share/appbox/apps | wc -l");
                assert_eq!(left, format!("demo\n{}\n2\n", saved.len()), "{command:?}");
            });
        }
    }
}

#[test]
fn a_swap_that_was_cut_short_at_its_very_middle_is_finished() {
    let world = World::new();
    world.install("demo", "");
    let start = "cd ~/.var/app; rm -rf ~/.local/share/appbox/snapshots; echo old > demo/file; mkdir -p .appbox-work-demo/new; echo new > .appbox-work-demo/new/file
        ready=.appbox-work-demo/restore.$(stat -c %i .appbox-work-demo/new); mv .appbox-work-demo/new $ready";
    for (step, expected) in [
        ("true", "old\n"),
        ("mv demo x; mv $ready demo; mv x $ready", "new\nold\n"),
        // Where two directories cannot be exchanged.
        ("mv demo .appbox-work-demo/restore.0", "new\nold\n"),
    ] {
        world.host(&format!("{start}; {step}"));
        let outcome = world.host("demo -c 'cat ~/file' 2>&1; cat ~/.local/share/appbox/snapshots/demo/*/home/file || true; ls -A ~/.var/app");
        assert_eq!(outcome, format!("{expected}demo\n"));
    }
}

#[test]
fn a_killed_update_leaves_one_version_or_the_other() {
    let world = World::new();
    let releases = Releases::start(&world);
    for version in ["1", "2"] {
        let source = releases.tool(&world, version);
        world.write(
            format!("~/{version}.toml"),
            format!("name = \"tool\"\ncommand = [\"tool\"]\n{source}[env.set]\nV = \"{version}\""),
        );
    }
    let prepare = "$APPBOX uninstall tool -y || true; cp ~/1.toml ~/tool.toml; $APPBOX install ~/tool.toml -y; cp ~/2.toml ~/tool.toml";
    kill_throughout(&world, prepare, &["update"], || {
        let (seen, programs) = (world.host("tool -c 'echo $V'"), || Releases::programs(&world));
        eventually("the rest has been cleared away", || {
            world.appbox(&["list"]).ok();
            (&*seen, programs()) == ("1\n1\n", 1) || (&*seen, programs()) == ("2\n2\n", 2)
        });
    });
}

#[test]
fn a_killed_export_leaves_the_old_file_or_the_new() {
    let world = World::new();
    world.install("demo", "");
    world.host(&format!("{}; $APPBOX export demo x", fill("~/.var/app/demo", "old")));
    kill_throughout(&world, "true", &["export", "demo", "x"], || {
        assert_eq!(
            world.host("$APPBOX import x -y --as copy; $APPBOX export demo x; ls -A"),
            "x\n"
        );
    });
}

#[test]
fn a_full_disk_loses_nothing() {
    for full in ["~/.var", "~/.local/share"] {
        let world = World::new();
        world.write("~/demo.toml", "name = \"demo\"\ncommand = [\"sh\"]\n[home]\nadopt = [\"settings\"]\nlogin = [\"large\"]");
        world.write("~/settings", "x");
        let script = format!(
            "mkdir -p {full}; mount -t tmpfs -o size=8M small {full}; home=~/.var/app/demo
             $APPBOX install ~/demo.toml -y; head -c 1M /dev/urandom | tee $home/large > $home/other
             $APPBOX snapshot demo first; $APPBOX export demo x; echo newer > $home/file
             cat /dev/zero > {full}/filler || true
             state() {{ find ~/.var ~/.local/share ! -type d -exec cksum {{}} + | sort; ls -AR ~/.var ~/.local/share; }}
             before=$(state)
             for command in 'restore demo -y' 'import x -y' 'adopt demo' 'reset demo -y --keep-login' 'export demo {full}/x'; do
                 eval $APPBOX $command 2>&1 | grep -c 'No space left'; test \"$(state)\" = \"$before\"
             done
             $APPBOX reset demo -y --purge; ls -A $home; rm {full}/filler; $APPBOX restore demo -y; ls $home | xargs"
        );
        assert_eq!(world.staged(&script).ok().stdout, "1\n1\n1\n1\n1\nlarge other\n");
    }
}
