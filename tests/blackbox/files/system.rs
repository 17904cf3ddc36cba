//! The system's own set-up: login shells, accounts and packages' data.

use crate::support::*;

#[test]
fn a_login_shell_keeps_the_boxs_path_and_the_rest_of_the_profile() {
    let world = World::new();
    world.write_program("~/.cargo/bin/tool", "#!/bin/sh\necho found\n");
    world.write("~/profile", "PATH=/usr/bin:/bin:/usr/games\nexport PATH GREETING=hello\n");
    let stage = r#"mount --bind ~/profile /etc/profile
        $APPBOX exec sh -c 'echo $PATH; sh -lc "echo \$PATH \$GREETING; tool"'"#;
    let seen = world.staged(stage).env("PATH", world.path_with("~/.cargo/bin")).ok().stdout;
    let (path, in_login_shell) = seen.split_once('\n').unwrap();
    assert_eq!(in_login_shell, format!("{path}:/usr/games hello\nfound\n"));
}

#[test]
fn the_systems_accounts_are_known_and_other_peoples_are_not() {
    let world = World::new();
    world.write("~/passwd", "root:x:0:0::/root:/bin/sh\nmail:hash:8:9:Post:/var/mail:/bin/sh\nother:x:1001:1001::/home/other:/bin/sh\n");
    world.write("~/group", "root:x:0:\naudio:x:29:other\nother:x:1001:\n");
    let stage = "mount --bind ~/passwd /etc/passwd; mount --bind ~/group /etc/group
        $APPBOX exec sh -c 'getent passwd; getent group'";
    let seen = world.staged(stage).ok().stdout;
    seen.has("mail:x:8:9::").has("audio:x:29:\n").has("root:x:0:\n").lacks("other").lacks("hash");
}

#[test]
#[ignore = "needs aspell, on Debian"]
fn packages_find_their_data_and_nothing_else_of_var() {
    let world = World::new();
    let seen =
        world.inside(&[], "echo helo hello | aspell list -l en; dpkg -s bash; getent group 0");
    seen.has("helo\nPackage: bash").has("root:x:0:");
    let var = world.inside(&[], "ls /var /var/lib /var/cache; touch /var/lib/dpkg/x 2>&1 || true");
    var.lacks("log").lacks("debconf").lacks("systemd").has("Read-only");
}
