//! Bringing an app's settings over from the real home.

use crate::support::*;

const SETTINGS: &str = "[home]\nadopt = [\".demo\", \".config/demo\", \".demorc\", \".absent\"]";

#[test]
fn settings_are_merged_in_and_the_old_home_is_kept() {
    let world = World::new();
    world.install("demo", SETTINGS).stderr.has("gets copies of your ~/.demo");
    world.appbox(&["adopt", "demo"]).ok().stderr.has("nothing to adopt");
    world.write("~/.demo/settings", "yours\n");
    world.write("~/.ssh/id_rsa", "PRIVATE");
    world.write("~/dotfiles/demo/theme", "dark\n");
    world.write("~/.demorc", "rc\n");
    world.host(
        "mkdir -p ~/.config; ln -s ../dotfiles/demo ~/.config/demo; ln -s ../.ssh ~/.demo/keys",
    );
    world.run("demo", "mkdir ~/.demo; echo own | tee ~/.demo/settings ~/.demo/history").ok();

    world
        .appbox(&["adopt", "demo"])
        .ok()
        .stderr
        .has("~/.demo, ~/.config/demo, ~/.demorc into")
        .has("~/.demo/keys");
    let seen = world.run("demo", "cd; cat .demo/settings .demo/history .config/demo/theme .demorc; echo changed > .demo/settings");
    assert_eq!({ seen }.ok().stdout, "yours\nown\ndark\nrc\n");
    assert_eq!(world.host("cat ~/.demo/settings; grep -rl PRIVATE ~/.var || true"), "yours\n");
    assert_eq!(world.host("$APPBOX restore demo -y; demo -c 'cat ~/.demo/settings'"), "own\n");
}

#[test]
fn symlinks_that_an_app_planted_steer_neither_end_of_the_copy() {
    let world = World::new();
    world.install("demo", SETTINGS);
    for file in ["~/.demo/file", "~/.config/demo/file", "~/.demorc"] {
        world.write(file, "setting");
    }
    world.write("~/precious/file", "PRECIOUS");
    world
        .run(
            "demo",
            &format!(
                "cd; ln -s {0} .demo; ln -s {0} .config; ln -s {0}/file .demorc",
                world.text("~/precious")
            ),
        )
        .ok();
    world.appbox(&["adopt", "demo"]).ok();
    assert_eq!(
        world.host("cd ~/precious; ls; cat file ~/.var/app/demo/.config/demo/file"),
        "file\nPRECIOUSsetting"
    );

    world.host("rm -r ~/.demo; ln -s src/shop/settings ~/.demo");
    world.run("demo", &format!("ln -s {} settings", world.text("~/precious"))).ok();
    world.appbox(&["adopt", "demo"]).fails(1, "a box has been able to write");
}

#[test]
fn appboxs_own_files_are_never_adopted() {
    let world = World::new();
    for path in [".local", ".local/share/appbox/secrets", ".var/app/other", ".config"] {
        world.install("demo", &format!("[home]\nadopt = [\"{path}\"]"));
        world.appbox(&["adopt", "demo"]).fails(1, "appbox's own files");
    }
    assert_eq!(world.host("ls -A ~/.var/app/demo"), "");
}
