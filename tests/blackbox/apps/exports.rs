//! Moving an app to another machine.

use tar::{EntryType, Header};

use crate::apps::snapshots::{fill_awkwardly, listing};
use crate::support::*;

const MANIFEST: &str = "name = \"demo\"\ncommand = [\"sh\"]\n";

/// An export made by hand, whose members are each a type, a path, and a symlink or a size.
fn forged(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut add = |kind, path: &str, link: &str, content: &str, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_mode(0o6755);
        header.set_size(size);
        header.set_cksum();
        bytes.extend(header.as_bytes().iter().chain(content.as_bytes()));
        bytes.resize(bytes.len().next_multiple_of(512), 0);
    };
    for (path, text) in
        [("appbox-export.toml", "format = 1\nname = \"demo\""), ("manifest.toml", MANIFEST)]
    {
        add(EntryType::Regular, path, "", text, text.len() as u64);
    }
    for &(kind, path, more) in members {
        match (kind, more.parse()) {
            (_, Ok(size)) => add(kind, path, "", "", size),
            (EntryType::Regular, _) => add(kind, path, "", more, more.len() as u64),
            _ => add(kind, path, more, "", 0),
        }
    }
    [bytes, vec![0; 1024]].concat()
}

#[test]
fn an_app_moves_whole_but_for_its_login() {
    let (here, there) = (World::new(), World::new());
    here.install(
        "demo",
        "[network]\nallow = [\"a.test\"]\n[home]\nlogin = [\"auth.json\", \"keys\"]",
    );
    fill_awkwardly(&here, "demo");
    let original = listing(&here, "~/.var/app/demo");
    here.host("cd ~/.var/app/demo; mkdir keys; echo LOGIN | tee auth.json keys/a");
    let file = there.text("~/demo.tar.zst");
    here.appbox(&["export", "demo", &file]).ok().stderr.has("login is left out");
    assert_eq!(there.host(&format!("stat -c %a {file}")), "600\n");

    let before = there.fingerprint();
    there.appbox(&["import", &file]).fails(1, "pass -y").has("only a.test");
    assert_eq!(there.fingerprint(), before);
    there
        .appbox(&["import", &file, "-y"])
        .ok()
        .stderr
        .has("only a.test")
        .has("now runs it in its box");
    assert_eq!(listing(&there, "~/.var/app/demo"), original);
    assert_eq!(there.host("demo -c 'cat ~/dir/file'"), "text\n");

    here.host("$APPBOX export demo - | $APPBOX import - --as copy -y");
    assert_eq!(listing(&here, "~/.var/app/copy"), original);
    here.appbox(&["import", &file, "-y"]).ok().stderr.has("To undo");
    assert_eq!(
        here.host(
            "test ! -e ~/.var/app/demo/keys; $APPBOX restore demo -y; cat ~/.var/app/demo/keys/a"
        ),
        "LOGIN\n"
    );
}

#[test]
#[ignore = "needs GNU tar and zstd"]
fn gnu_tar_reads_an_export_and_what_it_repacks_imports() {
    let world = World::new();
    world.install("demo", "");
    fill_awkwardly(&world, "demo");
    let original = listing(&world, "~/.var/app/demo");
    world.appbox(&["export", "demo", "x.tar.zst"]).ok();
    world.staged("mkdir out; tar xpf x.tar.zst -C out; tar cSzf again -C out appbox-export.toml manifest.toml home").ok();
    assert_eq!(listing(&world, "out/home"), original);
    world.appbox(&["import", "again", "--as", "again", "-y"]).ok();
    let sums = |listing: &str| {
        listing.lines().filter(|line| line.starts_with(char::is_numeric)).collect::<String>()
    };
    assert_eq!(sums(&listing(&world, "~/.var/app/again")), sums(&original));
}

#[test]
fn the_program_is_fetched_on_import() {
    let world = World::new();
    let _releases = Releases::installed(&world, "1.0");
    world.host("tool -c 'echo kept > ~/file'; $APPBOX export tool x; $APPBOX uninstall tool -y --delete-data");
    assert_eq!(world.host("$APPBOX import x -y; tool -c 'cat ~/file'"), "1.0\nkept\n");
}

#[test]
fn an_archive_cannot_write_outside_its_home() {
    use EntryType::{Char, Directory, Link, Regular, Symlink};
    let world = World::new();
    let (outside, file) = (world.text("~/precious"), world.text("~/precious/file"));
    world.write(&file, "PRECIOUS");
    for (members, cause) in [
        (&[(Regular, "home/../../../../precious/file", "x")][..], "could lead outside"),
        (&[(Regular, &*file, "x")], "outside the home"),
        (&[(Regular, "homely", "x")], "outside the home"),
        (&[(Symlink, "home/link", &outside), (Regular, "home/link/file", "x")], "through a link"),
        (&[(Link, "home/hard", &file)], "outside the home"),
        (&[(Link, "home/hard", "home/../../../../precious/file")], "could lead outside"),
        (
            &[(Symlink, "home/link", &outside), (Link, "home/hard", "home/link/file")],
            "archive lacks",
        ),
        (&[(Symlink, "home", &outside)], "has no name"),
        (&[(Directory, "home/dir", ""), (Symlink, "home/dir", &outside)], "Is a directory"),
    ] {
        world.write("forged", forged(members));
        world.appbox(&["import", "forged", "-y"]).fails(1, cause);
        assert_eq!(world.host("ls -A ~/.var/app; $APPBOX list"), "");
    }
    let replacing = [
        (Symlink, "home/a", &*file),
        (Regular, "home/a", "own"),
        (Symlink, "home/b", &outside),
        (Directory, "home/b", ""),
        (Char, "home/c", ""),
    ];
    world.write("forged", forged(&replacing));
    world.appbox(&["import", "forged", "-y"]).ok();
    assert_eq!(world.host("cd ~/.var/app/demo; ls; cat a; stat -c %a a"), "a\nb\nown755\n");
    assert_eq!(world.host("cd ~/precious; ls -A; cat file; stat -c %h file"), "file\nPRECIOUS1\n");
}

#[test]
fn a_damaged_or_oversized_archive_is_refused_and_loses_nothing() {
    let world = World::new();
    world.install("demo", "");
    world.run("demo", "head -c 3M /dev/urandom > ~/large").ok();
    world.host("$APPBOX export demo good; demo -c 'echo newer > ~/file'; head -c 2M good > short; mkfifo fifo");
    let mut flipped = std::fs::read(world.path("good")).unwrap();
    flipped[1 << 20] ^= 1;
    world.write("flipped", flipped);
    world.write("vast", forged(&[(EntryType::Regular, "home/vast", &(17u64 << 30).to_string())]));
    world.write("named", forged(&[(EntryType::GNULongName, "x", &(1u64 << 40).to_string())]));
    world.write("text", MANIFEST);
    let before = world.fingerprint();
    for (file, cause) in [
        ("short", "cannot import short"),
        ("flipped", "cannot import flipped"),
        ("vast", "more than 16 GiB"),
        ("named", "larger than 1 MiB"),
        ("text", "not an export"),
        ("fifo", "not an export"),
        ("missing", "No such file"),
    ] {
        world.appbox(&["import", file, "-y"]).fails(1, cause);
    }
    world.appbox(&["import", "good", "-y", "--max-size", "2M"]).fails(1, "more than 2 MiB");
    assert_eq!(world.fingerprint(), before);
    world.appbox(&["import", "good", "-y", "--max-size", "4M"]).ok();
}

#[test]
fn export_replaces_only_an_export_and_follows_no_planted_symlink() {
    let world = World::new();
    world.install("demo", "");
    world.write("~/precious/file", "");
    world.write("notes", "mine");
    world
        .run(
            "demo",
            &format!("ln -s {0}/file file-link; ln -s {0} dir-link", world.text("~/precious")),
        )
        .ok();
    world.appbox(&["export", "demo", "notes"]).fails(1, "not an earlier export");
    world.appbox(&["export", "demo", "file-link"]).fails(1, "not an earlier export");
    world.appbox(&["export", "demo", "dir-link/new"]).fails(1, "is a link");
    world.host("$APPBOX export demo x; $APPBOX export demo x");
    assert_eq!(
        world.host("cat notes ~/precious/*; ls -A | xargs"),
        "minedir-link file-link notes x\n"
    );
}
