//! Desktop entries.

use crate::support::*;

const ENTRY: &str = "~/.local/share/applications/appbox-editor.desktop";
const ORIGINAL: &str = r#"[Desktop Entry]
Type=Application
Name=Fancy Editor
Name[de]=Schicker Editor
Icon=org.example.Editor
MimeType=text/plain;text/x-fancy;
Categories=Utility;TextEditor;
TryExec=editor
Exec=env THEME=dark /opt/bin/editor "--title=a \\"b\\" \\$HOME 100%%" %i %F
DBusActivatable=true
Path=/somewhere
X-KDE-RunOnDiscreteGpu=true
Actions=new;helper;

[Desktop Action new]
Name=New Window
Exec=editor --new-window

[Desktop Action helper]
Name=Helper
Exec=sh -c "editor-helper"
"#;

fn install(world: &World, flags: &[&str]) {
    let script = "#!/bin/sh\nfor word; do if [ -f \"$word\" ]; then cat \"$word\"; else echo \"$word\"; fi; done\necho $APPBOX_APP\n";
    let program = world.write_program("~/tools/editor", script);
    world.write(
        "~/editor.toml",
        format!("name = \"editor\"\ncommand = [{program:?}]\n[desktop]\nsockets = [\"x11\"]"),
    );
    let mut install =
        world.appbox(&[&["install", "-y", &world.text("~/editor.toml")], flags].concat());
    install
        .env(
            "XDG_DATA_DIRS",
            format!("{}:{}", world.text("share"), world.root.join("share").display()),
        )
        .ok();
}

fn with_original() -> World {
    let world = World::new();
    world.write(
        world.root.join("share/applications/org.example.Fancy.desktop"),
        ORIGINAL.replace('\n', "\r\n"),
    );
    world
}

#[test]
fn a_graphical_apps_entry_is_the_hosts_with_every_exec_through_appbox() {
    let world = with_original();
    // A box has been able to write this one.
    world.inside(&[], "mkdir -p share/applications; printf '[Desktop Entry]\\nName=Planted\\nExec=editor\\n' > share/applications/editor.desktop");
    let shortcut = "[Desktop Entry]\nName=Shortcut\nExec=editor --a --b --c --d";
    world.write("~/.local/share/applications/shortcut.desktop", shortcut);
    install(&world, &[]);
    let entry = world.read(ENTRY);
    entry
        .has("\nName=Fancy Editor (appbox)\nName[de]=Schicker Editor (appbox)\n")
        .has("\nIcon=org.example.Editor\n");
    entry
        .has("\nMimeType=text/plain;text/x-fancy;\n")
        .has("\nTerminal=false\nDBusActivatable=false\n")
        .has("\nActions=new;\n");
    entry.lacks("=true").lacks("TryExec").lacks("Path=").lacks("helper");
    let start = format!("Exec=\"{}\" run", binary().canonicalize().unwrap().display());
    let commands: Vec<&str> = entry
        .lines()
        .filter(|line| line.contains("Exec"))
        .map(|line| line.strip_prefix(&start).unwrap())
        .collect();
    assert_eq!(
        commands,
        [
            r#" --env THEME=dark --files=1 editor "--title=a \\"b\\" \\$HOME 100%%" %F"#,
            " editor --new-window"
        ]
    );

    install(&world, &["--as", "work"]);
    world.read(&ENTRY.replace("editor", "work")).has("(appbox: work)").has(" work --new-window");
}

#[test]
fn an_app_without_one_gets_an_icon_and_uninstall_removes_all_of_it() {
    let world = with_original();
    world.install("demo", "");
    install(&world, &[]);
    let entry = world.read(&ENTRY.replace("editor", "demo"));
    entry.has("\nName=demo\n").has("\nTerminal=true\n");
    world.read(entry.split_once("\nIcon=").unwrap().1.lines().next().unwrap()).has(">D</text>");

    let files =
        "cd ~/.local; find bin share/applications share/appbox/bin share/appbox/icons ! -type d";
    world.host(files).has("demo.svg");
    world.host("$APPBOX uninstall -y demo; $APPBOX uninstall -y editor");
    assert_eq!(world.host(files), "");
}

#[test]
#[ignore = "needs desktop-file-utils and gio"]
fn a_launcher_finds_the_entry_valid_and_its_files_are_granted() {
    let world = with_original();
    install(&world, &[]);
    assert_eq!(
        world.command(program("desktop-file-validate")).arg(world.path(ENTRY)).ok().stdout,
        ""
    );
    world.host("gio mime text/x-fancy").has("appbox-editor.desktop");
    let files = ["~/-a b.txt", "~/100% $x"].map(|file| world.write(file, "granted\n"));
    let seen =
        world.command(program("gio")).arg("launch").arg(world.path(ENTRY)).args(files).ok().stdout;
    assert_eq!(seen, "--title=a \"b\" $HOME 100%\ngranted\ngranted\neditor\n");
}
