//! Which directory is the project, and what of it a box sees.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::inotify;

use crate::support::*;

const SHOWS_SECRETS: &str = "grep -rl SECRET . | sort";

fn plant(world: &World, files: &[&str]) {
    files.iter().for_each(|file| drop(world.write(file, "SECRET")));
}

#[test]
fn the_project_is_the_work_tree_at_its_own_path() {
    let world = World::with_git();
    world.host("mkdir -p a/b ~/plain/sub; touch ~/plain/file; git init -q ~");
    let from =
        |dir: &str, script: &str| world.boxed(&[], script).current_dir(world.path(dir)).ok().stdout;
    assert_eq!(
        from("a/b", "pwd; echo made > ../../new; cat ../../README"),
        world.text("a/b") + "\nhello\n"
    );
    assert_eq!(world.read("new"), "made\n");
    // The repository in the home is no project.
    assert_eq!(from("~/plain/sub", "ls -A ~ ..  | grep -v :"), "sub\n\nplain\n");
}

#[test]
fn home_system_and_appboxs_own_directories_are_no_project() {
    let world = World::new();
    world.install("demo", "");
    plant(&world, &["~/file", "~/.ssh/config", "~/.config/file"]);
    for (dir, why) in [
        ("~", "is your home"),
        ("~/..", "holds your home"),
        ("/", "holds your home"),
        ("/usr/share", "is a system directory"),
        ("/etc", "is a system directory"),
        ("~/.config", "holds appbox's own files"),
        ("~/.local/bin", "holds appbox's own files"),
        ("~/.var/app/demo", "holds appbox's own files"),
        ("~/.ssh", "holds secrets"),
    ] {
        let outcome = world.boxed(&[], "pwd; ls -A").current_dir(world.path(dir)).ok();
        assert_eq!(outcome.stdout, world.text("~") + "\n", "{dir}");
        assert_eq!(outcome.stderr.has("no project").has(why).lines().count(), 1);
    }
}

#[test]
fn access_can_be_read_none_or_another_directory() {
    let world = World::new();
    world.write("file", "here\n");
    world.write("~/src/other/file", "there\n");
    world.install("reader", "[project]\naccess = \"read\"");
    world.run("reader", "cat file; touch new").fails(1, "Read-only");
    let outcome = world.boxed(&["--no-project"], "ls -A").ok();
    assert_eq!((outcome.stdout, outcome.stderr), (String::new(), String::new()));
    assert_eq!(world.inside(&["--project", "../other"], "cat file; ls .."), "there\nother\n");
}

#[test]
fn secrets_are_hidden_at_any_depth_and_nothing_else_is() {
    let world = World::new();
    let hidden = [
        ".env",
        ".env.local",
        ".envrc",
        ".netrc",
        ".git-credentials",
        "id_rsa",
        "id_ed25519",
        "id_ecdsa_sk",
        "x.tfstate",
    ];
    let hidden_directories = [".ssh/config", ".aws/credentials", ".gnupg/a/b", ".secrets/x"];
    let shown =
        [".env.example", ".env.sample", ".env.template", ".environment", "cert.pem", "id_rsa.pub"];
    for prefix in ["", "a/b/c/"] {
        for file in hidden.iter().chain(&hidden_directories).chain(&shown) {
            world.write(format!("{prefix}{file}"), "SECRET");
        }
    }
    let expected: String = [&shown[..4], &["a/b/c"], &shown[4..]]
        .concat()
        .iter()
        .flat_map(|name| match *name {
            "a/b/c" => shown.map(|name| format!("./a/b/c/{name}\n")).to_vec(),
            _ => vec![format!("./{name}\n")],
        })
        .collect();
    assert_eq!(world.inside(&[], SHOWS_SECRETS), expected);

    let script = "stat -c %F .env a/b/c/id_rsa; ls -A .ssh; touch .ssh/x || rm .env || (echo x > .env) || chmod 666 .env || ln .env y || echo fixed";
    assert_eq!(world.inside(&[], script), "regular empty file\nregular empty file\nfixed\n");
    assert_eq!(world.read(".env"), "SECRET");
}

const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

#[test]
fn dependency_trees_are_left_alone() {
    let world = World::new();
    plant(
        &world,
        &[
            "node_modules/x/.env",
            ".env/lib/id_rsa",
            "target/debug/.env",
            "untagged/.env",
            "node_modules/private/key",
        ],
    );
    world.write(".env/pyvenv.cfg", "");
    world.write("target/CACHEDIR.TAG", CACHE_TAG);
    world.write("untagged/CACHEDIR.TAG", "no signature");
    let seen = world.inside(&["--hide", "node_modules/private/"], SHOWS_SECRETS);
    assert_eq!(seen, "./.env/lib/id_rsa\n./node_modules/x/.env\n./target/debug/.env\n");
}

#[test]
fn an_app_cannot_pass_a_directory_off_as_a_dependency_tree() {
    let world = World::new();
    plant(&world, &["config/.env", "later/readme"]);
    let mut live = world.live(&[]);
    live.ask(&format!(
        "touch pyvenv.cfg config/pyvenv.cfg; printf '{CACHE_TAG}' > later/CACHEDIR.TAG"
    ));
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./later/readme\n");
    live.0.finish();
    plant(&world, &["later/.env", "later/sub/.env"]);
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./later/readme\n");
}

#[test]
fn hide_adds_patterns_takes_them_away_and_beats_every_grant() {
    let world = World::new();
    plant(
        &world,
        &[
            ".env",
            ".env.test",
            "private/x",
            "sub/private/y",
            "a.key",
            "sub/b.key",
            "top",
            "sub/top",
            "whole",
            "~/notes/diary",
            "~/notes/todo",
        ],
    );
    let whole = world.text("whole");
    let hide = ["private/", "*.key", "!b.key", "./top", "!.env.test", &whole]
        .map(|pattern| ["--hide", pattern])
        .concat();
    assert_eq!(world.inside(&hide, SHOWS_SECRETS), "./.env.test\n./sub/b.key\n./sub/top\n");

    world.host("ln -s src/shop ~/alias");
    for grant in [
        ["--write", ".env"],
        ["--read", ".env"],
        ["--write", "~/src"],
        ["--read", "~/alias"],
        ["--write", "private/x"],
    ] {
        let seen = world.inside(
            &[&hide[..], &grant].concat(),
            "cat .env ~/alias/.env private/x README 2>/dev/null; true",
        );
        assert_eq!(seen, "", "{grant:?}");
    }
    assert_eq!(
        world.inside(
            &["--read", "~/notes", "--hide", "~/notes/diary"],
            "cd ~/notes; grep -l SECRET *"
        ),
        "todo\n"
    );
}

#[test]
fn a_linked_secret_is_hidden_along_with_its_target() {
    let world = World::new();
    plant(&world, &["config/production", "config/public"]);
    world.host("ln -s config/production .env");
    assert_eq!(
        world.inside(&[], &format!("cat .env; rm .env 2>/dev/null; {SHOWS_SECRETS}")),
        "./config/public\n"
    );
    assert!(world.path(".env").is_symlink());
}

#[test]
fn the_projects_own_file_can_only_tighten() {
    let world = World::with_git();
    plant(&world, &["sub/private/x", "Makefile"]);
    world.write(".appbox.toml", "[project]\nhide = [\"/sub/private/\"]\nprotect = [\"Makefile\"]\n[network]\ndeny = [\"a.test\"]\n");
    let loosening = [
        "--hide",
        "!private/",
        "--protect",
        "!Makefile",
        "--protect",
        "!.appbox.toml",
        "--allow-host",
        "a.test",
        "--deny-host",
        "!a.test",
    ];
    let said = world.inside(
        &loosening,
        &format!("{SHOWS_SECRETS}; rm -f Makefile .appbox.toml 2>&1; curl -s http://a.test/"),
    );
    said.has("./Makefile\n")
        .lacks("private")
        .has("'Makefile': Device or resource busy")
        .has("'.appbox.toml': Device")
        .has("denies it");
    world.boxed(&["--network", "host"], "true").fails(125, "nothing can be denied");

    world.inside(&[], "mkdir sub/.git");
    assert_eq!(world.boxed(&[], SHOWS_SECRETS).current_dir(world.path("sub")).ok().stdout, "");

    for (content, cause) in [
        ("[network]\nallow = [\"a.test\"]", "unknown key `allow`"),
        ("[project]\nhide = [\"!.env\"]", "cannot take a rule away"),
    ] {
        world.write(".appbox.toml", content);
        world.boxed(&[], "true").fails(125, ".appbox.toml:2").has(cause);
    }
    world.host("rm .appbox.toml; mkfifo .appbox.toml");
    world.boxed(&[], "true").fails(125, "not a regular file");
    world.host("rm -r .appbox.toml sub/.git; ln -s nowhere .appbox.toml");
    world.write("sub/.appbox.toml", "[project]\nhide = [\"/private/\"]");
    assert_eq!(world.boxed(&[], "ls -A private").current_dir(world.path("sub")).ok().stdout, "");
    world.boxed(&[], "true").current_dir(world.path("sub/private")).fails(125, "which is hidden");
}

#[test]
fn launching_creates_nothing_in_the_project_even_briefly() {
    let world = World::with_git();
    plant(&world, &["a/.env", ".vscode/tasks.json"]);
    world.install("demo", "[project]\nhide = [\"absent/\"]\nprotect = [\"Makefile\"]");
    let watcher =
        inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    let changes = inotify::WatchFlags::CREATE
        | inotify::WatchFlags::MOVE
        | inotify::WatchFlags::MODIFY
        | inotify::WatchFlags::ATTRIB;
    for dir in [".", "a", ".git", ".git/hooks", ".vscode"] {
        inotify::add_watch(&watcher, world.path(dir), changes).unwrap();
    }
    let has_changed = || rustix::io::read(&watcher, &mut [0; 4096]).is_ok();
    world.run("demo", "true").ok();
    drop(world.live(&[]));
    assert!(!has_changed());
    world.inside(&[], "touch a/new");
    assert!(has_changed());
}

#[test]
fn odd_names_symlinks_and_modes_stop_no_launch_and_free_no_secret() {
    let world = World::new();
    for dir in
        [&b"with space"[..], b"line\nbreak", b"\xff\xfe", b"-dash", b"locked", b"unsearchable"]
    {
        world.write(std::path::Path::new(OsStr::from_bytes(dir)).join(".env"), "SECRET");
    }
    plant(&world, &["shown", &format!("{}.env", "d/".repeat(200))]);
    world.host("chmod 0 locked; chmod 444 unsearchable; ln -s nowhere .envrc; ln -s loop loop; ln -s . .ssh; ln -s gone .vscode; mkfifo .netrc");
    assert_eq!(
        world.inside(&[], &format!("chmod 755 locked unsearchable 2>/dev/null; {SHOWS_SECRETS}")),
        "./shown\n"
    );

    let odd = world.home.join(OsStr::from_bytes(b"p\xff \n"));
    world.write(odd.join(".env"), "SECRET");
    assert_eq!(world.boxed(&[], "cat .env; ls -A").current_dir(odd).ok().stdout, ".env\n");
}

#[test]
fn a_linked_home_and_a_linked_project_work() {
    let world = World::new();
    plant(&world, &[".env", "shown"]);
    world.host("ln -s home ../../../linked; ln -s src/shop ~/shortcut");
    let script = format!("cd ~/shortcut; {SHOWS_SECRETS}; echo $HOME");
    let home = world.root.join("linked");
    let said =
        world.boxed(&[], &script).env("HOME", &home).env("PWD", home.join("shortcut")).ok().stdout;
    assert_eq!(said, format!("./shown\n{}\n", home.display()));
}

#[test]
fn files_that_come_and_go_during_the_scan_stop_no_launch() {
    let world = World::new();
    plant(&world, &["stable/.env"]);
    let _churn = world
        .command("sh")
        .args(["-c", "while :; do mkdir -p a/b/c a/.ssh; touch a/.env a/b/c/.env; rm -rf a; done"])
        .start();
    for _ in 0..25 {
        assert_eq!(world.inside(&[], "cat stable/.env; echo ran"), "ran\n");
    }
}
