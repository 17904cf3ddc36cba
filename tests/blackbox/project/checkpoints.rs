//! What checkpoints hold, when they are taken, and how long they are kept.

use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

const STORE: &str = "~/.local/share/appbox/checkpoints";

fn stored_kilobytes(world: &World) -> u64 {
    world.host(&format!("du -sk {STORE} | cut -f1")).trim().parse().unwrap()
}

fn has_stored(world: &World, content: &str) -> bool {
    let hash = world.host(&format!("printf '{content}' | sha256sum | cut -c-64"));
    // A running box makes and removes `incoming`, on which find would stumble.
    let find = format!("find {STORE}/*/objects -name {}", hash.trim());
    !world.host(&find).is_empty()
}

#[test]
fn they_come_with_yolo_mode_and_work_and_with_nothing_else() {
    let world = World::new().without_package_managers();
    world.install("demo", "yolo = [\"-e\"]");
    let count_after = |words: &[&str]| {
        world.appbox(&[&["run"], words, &["-c", "true"]].concat()).ok();
        world.checkpoints().split_whitespace().count()
    };
    assert_eq!(count_after(&["demo"]), 0);
    assert_eq!(count_after(&["--yolo", "--checkpoint=false", "demo"]), 0);
    assert_eq!(count_after(&["--yolo", "--review", "demo"]), 0);
    assert!(!world.exists(STORE));
    world.undo(&[]).fails(1, "has no checkpoints").has("--checkpoint");

    assert_eq!(count_after(&["--yolo", "demo"]), 1);
    assert_eq!(count_after(&["demo", "-e"]), 2);
    assert_eq!(count_after(&["--preset", "work", "demo"]), 3);
    world.appbox(&["override", "demo", "--checkpoint"]).ok();
    assert_eq!(count_after(&["demo"]), 4);
    assert_eq!(world.json(&["info", "demo"])["policy"]["project"]["checkpoint"], true);
    world.appbox(&["info", "demo"]).ok().stdout.has("checkpoints are saved");
    world.appbox(&["explain", "demo"]).ok().stdout.has("Checkpoints");
}

#[test]
fn one_that_cannot_be_saved_stops_the_launch_unless_only_yolo_mode_wanted_it() {
    let world = World::new();
    world.install("demo", "yolo = [\"-e\"]");
    world.write(STORE, "in the way");
    world.boxed(CHECKPOINT, "touch ran").fails(125, "no checkpoint of").has("--checkpoint=false");
    assert!(!world.exists("ran"));
    let said = world.appbox(&["run", "--yolo", "demo", "-c", "touch ran"]).ok().stderr;
    assert_eq!(said.has("cannot undo this run").lines().count(), 1);
    assert!(world.exists("ran"));
}

#[test]
fn a_full_disk_stops_the_launch_and_spoils_no_checkpoint() {
    let world = World::new();
    world.write("small", "mine");
    let script = format!(
        "mkdir -p {STORE}; mount -t tmpfs -o size=256k tmpfs {STORE}
        $APPBOX exec --checkpoint true; head -c 1M /dev/urandom > large
        $APPBOX exec --checkpoint rm small || echo status $?
        rm small; $APPBOX undo -y || echo status $?; ls
        rm large; $APPBOX undo -y; cat small"
    );
    let outcome = world.staged(&script).ok();
    assert_eq!(outcome.stdout, "status 125\nstatus 1\nlarge\nmine");
    outcome.stderr.has("No space left").has("nothing was changed");
}

#[test]
fn small_ignored_files_are_saved_but_no_secrets_dependencies_or_build_trees() {
    let world = World::with_git();
    world.write(".gitignore", "\u{feff}*.log\r\nnotes/\r\ndist/\r\nout/\r\n*.o\r\n");
    world.write("~/.config/git/ignore", "coverage/\n");
    world.host("echo deps/ >> .gitignore; git init -q deps/clone");
    let saved = [
        "deps/clone/x",
        "run.log",
        "notes/idea",
        "build/script",
        "out/tracked",
        "vendor/node_modules/x",
    ];
    let unsaved = [".env", "private", "node_modules/x", "dist/x", "a.o", "coverage/x", "cache/x"];
    for path in saved.iter().chain(&unsaved) {
        world.write(path, path);
    }
    world.write("cache/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55");
    world.host("git add -f out vendor");

    let flags = ["--checkpoint", "--hide", "private"];
    assert_eq!(world.boxed(&flags, "rm -rf * 2>/dev/null; true").ok().stderr, "");
    assert!(saved.iter().all(|path| has_stored(&world, path)));
    world.undo(&[]).ok().stderr.has("lost").has("dependencies or build output");
    assert!(saved.iter().all(|path| world.read(path) == *path));
    assert!(!unsaved.iter().any(|path| has_stored(&world, path)));
    assert_eq!(world.host("cat .env private"), ".envprivate");
    assert_eq!(world.changes(&[]), "d?:a.o d?:cache d?:coverage d?:dist d?:node_modules");
}

#[test]
fn what_is_too_large_is_named_before_the_run_and_left_alone() {
    let world = World::with_git();
    world.configure("[checkpoints]\nfile_size = \"1M\"\nsize = \"8M\"");
    world.host(
        "echo data/ > .gitignore; mkdir data; cd data; seq 1001 | xargs touch; cd ..
        truncate -s 2M committed video read-only; truncate -s 900K old-part; git add committed old-part
        truncate -s 950K part1 part2; truncate -s 1M part3",
    );
    let flags = ["--checkpoint", "--protect", "read-only"];
    let outcome = world
        .boxed(
            &flags,
            "echo started >&2; rm committed old-part part1; echo >> video; truncate -s 1T sparse",
        )
        .ok();
    assert_eq!(
        outcome.stderr,
        "appbox: too large for a checkpoint, so `appbox undo` cannot bring back: data/, part3, video. --protect keeps a path from the app\nstarted\n"
    );
    assert_eq!(world.changes(&[]), "d?:committed d?:old-part d:part1 a?:sparse c?:video");
    world
        .undo(&[])
        .ok()
        .stderr
        .has("but git has it")
        .has("no checkpoint has them: committed, old-part, video");
    world.undo(&["video"]).fails(1, "not put back: video (not saved: too large)");
    assert!(["part1", "sparse", "video", "data/1"].iter().all(|path| world.exists(path)));
}

#[test]
fn no_box_can_reach_them() {
    let world = World::new();
    world.write("file", "mine");
    world.write("~/.local/share/other", "visible");
    let script = format!(
        "cat ~/.local/share/other; find {STORE}/ -type f 2>/dev/null; rm -rf {STORE} file 2>/dev/null; true"
    );
    assert_eq!(world.inside(&["--checkpoint", "--read", "~/.local/share"], &script), "visible");
    world.boxed(&["--write", STORE], "true").fails(125, "appbox's own");
    assert_eq!(world.host("ls -A"), "");
    world.undo(&[]).ok();
    assert_eq!(world.read("file"), "mine");
}

#[test]
fn more_are_taken_while_files_change_and_none_holds_a_new_secret() {
    let world = World::new();
    world.configure("[checkpoints]\nseconds = 1");
    let mut app = world.live(CHECKPOINT);
    world.write(".env", "KEY=new");
    app.ask("echo good > /tmp/work; cp /tmp/work draft; mv draft work");
    eventually("its work is saved", || {
        has_stored(&world, "good\\n") && world.checkpoints().contains("during")
    });
    world.appbox(&["changes"]).ok().stderr.has("still running");
    app.0.signal(Signal::KILL);
    app.0.finish();

    let last = world.checkpoints().rsplit([' ', ':']).nth(1).unwrap().to_owned();
    world.write("work", "bad");
    world.undo(&["--to", &last]).ok().stderr.has("was killed");
    assert_eq!(world.read("work"), "good\n");
    assert!(!has_stored(&world, "KEY=new"));
}

#[test]
fn unchanged_data_is_shared_and_old_ones_go_by_count_and_by_size() {
    let world = World::new();
    world.configure("[checkpoints]\nkeep = 3\nsize = \"4M\"");
    world.host("head -c 900K /dev/urandom > data");
    for round in 1..=4 {
        world.inside(CHECKPOINT, &format!("echo {round} > note"));
    }
    assert_eq!(world.checkpoints(), "2:start 3:start 4:start");
    assert!((900..1100).contains(&stored_kilobytes(&world)));

    // Runs that change nothing push out only each other.
    eventually("the runs repeat", || {
        let before = world.checkpoints();
        world.inside(CHECKPOINT, "true");
        world.checkpoints().split(' ').next() == before.split(' ').next()
    });

    world.configure("[checkpoints]\nkeep = 50\nsize = \"4M\"");
    let mut running = world.live(CHECKPOINT);
    let held = world.checkpoints().rsplit(' ').next().unwrap().to_owned();
    for _ in 0..6 {
        world.host("head -c 900K /dev/urandom > data; $APPBOX exec --checkpoint true");
    }
    assert!((3600..4300).contains(&stored_kilobytes(&world)));
    let kept = world.checkpoints();
    assert!(kept.split(' ').any(|it| it == held), "{kept}");
    running.0.finish();
    for id in kept.split(' ').map(|it| it.trim_end_matches(":start")) {
        world.undo(&["--to", id]).run().stderr.lacks("not put back");
    }

    world.host(&format!("touch -d '89 days ago' {STORE}/*; $APPBOX list"));
    assert_ne!(world.checkpoints(), "");
    world.host(&format!("touch -d '91 days ago' {STORE}/*; $APPBOX list"));
    assert_eq!(world.checkpoints(), "");
}

#[test]
fn an_edit_that_leaves_a_files_times_as_they_were_is_saved() {
    let world = World::new();
    world.host("mkdir dir; echo old | tee mapped touched dir/old; touch -d 2020-01-01 touched");
    let mut writer =
        world.command(world.probe()).args(["map", "mapped"]).stdin(Stdio::piped()).start();
    let mut write = |word: &str| {
        writer.send_line(word);
        writer.expect(word);
    };
    write("one");
    // Only the stamp of a file that has been left alone for a while is believed.
    eventually("the files are old", || world.host("find . -newerct '1 second ago'").is_empty());
    world.inside(CHECKPOINT, "true");

    write("new");
    world.host("touch -r dir ~/time; echo new | tee touched dir/new; touch -r ~/time dir; touch -d 2020-01-01 touched");
    world.inside(CHECKPOINT, "rm -r mapped dir; echo bad > touched; touch -d 2020-01-01 touched");
    world.undo(&[]).ok();
    assert_eq!(world.host("cat mapped touched dir/*"), "new\nnew\nnew\nold\n");
}

#[test]
fn a_fifo_in_a_repository_holds_up_no_launch() {
    let world = World::new();
    world.inside(CHECKPOINT, "git init -q; mkfifo .git/index");
    world.boxed(CHECKPOINT, "true").ok().stderr.has("lacks git's index").has("FIFO");
    world.host("rm .git/index");
    assert_eq!(world.boxed(CHECKPOINT, "true").ok().stderr, "");
}

#[test]
fn those_of_format_1_open() {
    let world = World::with_git();
    world.inside(CHECKPOINT, "true");
    world.write("~/store.tar.gz", include_bytes!("../../fixtures/checkpoints-1/store.tar.gz"));
    world.host(&format!("cd {STORE}/*; rm -r ./*; tar --no-same-owner -xmzf ~/store.tar.gz"));
    assert_eq!(world.checkpoints(), "1:start 2:undo");
    world.undo(&[]).ok().stderr.has("lost     node_modules/");
    let seen = "ls; stat -c %a dir dir/file; cat link; git show :dir/file";
    assert_eq!(world.host(seen), "dir\nlink\n750\n700\nedited\nstaged\n");
    world.undo(&["--to", "2"]).ok();
    assert_eq!(world.host("ls"), "new\n");
}

#[test]
fn an_added_directory_has_its_own_and_a_moved_project_can_have_its_back() {
    let world = World::new();
    world.write("../library/code", "mine");
    world.write("file", "mine");
    world.inside(&["--checkpoint", "--add-dir", ".."], "rm ../library/code file");
    world.undo(&["--project", ".."]).ok();
    assert_eq!(world.host("ls . ../library"), ".:\n\n../library:\ncode\n");

    world.host("cd ..; mv shop moved; cd moved; $APPBOX recover --from ../shop; $APPBOX undo -y; test -f file");
}

#[test]
fn a_damaged_object_or_a_later_format_is_named_and_costs_nothing_else() {
    let world = World::new();
    world.host("echo one > one; seq 999 > two");
    world.inside(CHECKPOINT, "echo bad > one; echo bad > two");
    world.host(&format!(
        "printf x | dd of=$(echo {STORE}/*/objects/$(seq 999 | sha256sum | cut -c-64)) bs=1 seek=900 conv=notrunc"
    ));
    world.undo(&[]).fails(1, "not put back: two");
    assert_eq!(world.host("ls -A; cat one two"), "one\ntwo\none\nbad\n");

    world.host(&format!("sed -i 's/\"format\":1/\"format\":2/' {STORE}/*/1.json"));
    world.undo(&[]).fails(1, "cannot read format 2");
    let objects = world.host(&format!("ls {STORE}/*/objects"));
    world.host("rm one; echo other > two; $APPBOX exec --checkpoint true");
    let later = world.host(&format!("ls {STORE}/*/objects"));
    assert!(objects.lines().all(|object| later.contains(object)));
}

#[test]
fn pruning_removes_nothing_while_a_listing_cannot_be_read() {
    let world = World::new();
    for content in ["one", "two"] {
        world.write("file", content);
        world.inside(CHECKPOINT, "true");
    }
    let listing = format!(
        "cd {STORE}/*; listing=objects/$(sed 's/.*\"listing\":\"\\([^\"]*\\).*/\\1/' 1.json)"
    );
    world.host(&format!("echo three > file; {listing}; mv $listing ~/away"));
    world.boxed(CHECKPOINT, "true").ok().stderr.has("cannot remove old checkpoints");
    world.host(&format!("{listing}; mv ~/away $listing"));
    world.undo(&["--to", "1"]).ok();
    assert_eq!(world.read("file"), "one");
}
