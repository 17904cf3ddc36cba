//! Completing words at a shell's prompt.

use crate::support::*;

#[test]
fn commands_flags_apps_snapshots_and_boxes_are_known() {
    let world = World::new();
    world.install("demo", "");
    world.install("other", "");
    world.appbox(&["snapshot", "demo", "first"]).ok();
    let _running = Live::start(world.run("other", "exec sh"));
    for (line, expected) in [
        ("res", "reset restore"),
        ("comp", "completions"),
        ("run ", "demo other"),
        ("run --read x --yolo d", "demo"),
        ("run --network ", "host none proxy"),
        ("run --read ", ""),
        ("run demo --", ""),
        ("reset demo --k", "--keep-login"),
        ("restore demo ", "first"),
        ("install cr", "crush"),
        ("override g", "global"),
        ("kill o", "other"),
        ("kill d", ""),
        ("secret l", "list"),
        ("completions z", "zsh"),
    ] {
        let offered = world.appbox(&["complete", "--"]).args(line.split(' ')).ok().stdout;
        assert_eq!(offered.trim().replace('\n', " "), expected, "{line}");
    }
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn tab_completes_an_apps_name_and_a_file_in_each_shell() {
    for (shell, load) in [
        ("bash --norc", "source <(appbox completions bash)"),
        ("zsh -f", "autoload compinit; compinit -u; source <(appbox completions zsh)"),
        ("fish -N", "appbox completions fish | source"),
    ] {
        let world = World::new();
        world.install("demo-app", "");
        world.write("manifest.toml", "name = \"from-a-file\"\ncommand = [\"sh\"]");
        world.host("ln -s $APPBOX ~/.local/bin/appbox");
        let mut terminal = Terminal::open(&world);
        terminal.send(&format!("{shell}\n{load}; echo load''ed\n")).expect("loaded");
        terminal.send("appbox inf\tde\t\n").expect("~/.var/app/demo-app");
        terminal.send("appbox check man\t\n").expect("~/.var/app/from-a-file");
    }
}
