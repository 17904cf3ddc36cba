//! Projects large enough for appbox to remember what it found in them.

use crate::support::*;

const LISTINGS: &str = "~/.local/share/appbox/listings";
const SHOWS_SECRETS: &str = "grep -rl SECRET . | sort | xargs";

/// In memory, where listings are kept whatever filesystem this machine has.
fn remembered_world() -> World {
    let world = World::under("/dev/shm".as_ref());
    for at in 0..400 {
        world.write(format!("d{}/e{}/plain", at / 20, at % 20), "");
    }
    world.write("d1/e1/.env", "SECRET");
    world.write("d1/e2/notes", "SECRET");
    // Not before the directories' stamps have aged.
    eventually("it remembers the last directory", || {
        world
            .host(&format!(
                "rm -rf {LISTINGS}; $APPBOX exec true; grep -lr d19/e19 {LISTINGS} || true"
            ))
            .contains("listings")
    });
    world
}

#[test]
fn what_has_changed_since_the_last_run_is_searched_again() {
    let world = remembered_world();
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./d1/e2/notes\n");
    for change in [
        "echo SECRET > d2/e2/.env",
        "touch -r d3/e3 ~/time; echo SECRET > d3/e3/id_rsa; touch -r ~/time d3/e3",
        "mkdir -p d4/e4/new/deeper; echo SECRET > d4/e4/new/deeper/.env",
        "echo SECRET > d5/e5/plain; mv d5/e5 d5/.ssh",
        "mv d6/e6 ~/away; cp -a d1/e1 d6/e6",
        "mv d7 d0/e0/moved; mkdir d7; cp -a d1/e1 d7/e7",
        "echo SECRET > d8/e8/plain; ln -s ../e8/plain d8/e9/.env",
    ] {
        world.host(change);
        assert_eq!(world.inside(&[], SHOWS_SECRETS), "./d1/e2/notes\n", "{change}");
    }
    assert_eq!(world.inside(&["--hide", "notes"], SHOWS_SECRETS), "\n");
    world.write(".appbox.toml", "[project]\nhide = [\"notes\"]");
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "\n");

    let script =
        "mount -t tmpfs other d9/e9; echo SECRET > d9/e9/.env; $APPBOX exec cat d9/e9/.env";
    assert_eq!(world.staged(script).ok().stdout, "");
}

#[test]
fn a_directory_that_has_not_changed_is_not_read_again() {
    use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
    let world = remembered_world();
    let events = init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    add_watch(&events, world.path("d3/e3"), WatchFlags::ACCESS).unwrap();
    let was_read = || {
        world.host("$APPBOX exec true");
        rustix::io::read(&events, &mut [0; 4096]).is_ok()
    };
    assert!(!was_read());
    world.write("d3/e3/another", "");
    assert!(was_read());
}

#[test]
fn a_box_cannot_reach_the_listings_and_what_it_leaves_is_still_named() {
    let world = remembered_world();
    let data = world.text("~/.local/share");
    assert_eq!(world.inside(&["--read", &data], "find ~/.local/share -type f"), "");
    world.boxed(&["--write", &data], "true").fails(125, "appbox's own");

    let planting =
        "touch -r d2/e2 /tmp/time; touch d2/e2/.envrc; mkdir d3/e3/.git; touch -r /tmp/time d2/e2";
    world.boxed(&[], planting).ok().stderr.has("d2/e2/.envrc").has("d3/e3/.git");
}

#[test]
fn damaged_listings_hide_no_less() {
    let world = remembered_world();
    for damage in ["truncate -s -7", "truncate -s 1000", "shred -n 1", "truncate -s 0"] {
        world.host(&format!("{damage} {LISTINGS}/*"));
        assert_eq!(world.inside(&[], SHOWS_SECRETS), "./d1/e2/notes\n", "{damage}");
    }
}
