//! Turning `--hide-login` on and off, and what the commands for homes make of a hidden login.

use super::hidden_logins::{MANIFEST, STORE, Setting};
use crate::support::*;

const AUTH: &str = "~/.var/app/demo/auth.json";

#[test]
fn turning_it_on_moves_the_login_out_and_turning_it_off_moves_it_back() {
    let setting = Setting::unhidden();
    let world = &setting.world;
    world.host("$APPBOX snapshot demo before");
    setting.inside("login; sed -i 's/,\"session_key\":\"[^\"]*\"//' ~/auth.json");
    let key = format!("{{\"key\": \"sk-proj-{}-key\", \"theme\": \"dark\"}}", Issuer::TRACE);
    world.write("~/.var/app/demo/key.json", &key);
    world.write("~/.var/app/demo/key.json.backup", &key);
    world.host("$APPBOX snapshot demo after");

    let said = world.appbox(&["override", "demo", "--hide-login"]).ok().stderr;
    said.has("moved out").has("still hold a real token: after.").has("only against a mock");
    world.host("$APPBOX snapshot demo after --delete");
    assert_eq!(setting.holders(), STORE);
    setting
        .inside("cat ~/key.json; cmp ~/key.json*")
        .has("sk-proj-appbox")
        .has("dark")
        .lacks("differ");
    setting.inside("curl -s -H \"X-Api-Key: $(grep -o 'sk-[^\"]*' ~/key.json)\" https://api.test/");
    setting.server.requests().pop().unwrap().head.has(&format!("sk-proj-{}-key", Issuer::TRACE));
    setting.inside("call").has("welcome");
    // The home keeps the placeholders of a token that is then spent.
    setting.inside("renew $(token refresh_token)").has("access_token");

    world.appbox(&["override", "demo", "--hide-login=false"]).ok().stderr.has("back in its home");
    setting.holders().has("demo/auth.json").has("key.json.backup").lacks("tokens.json");
    setting.issuer.expire_access_tokens();
    setting.command(&[], "refresh; call").ok().stdout.has("saved").has("welcome");
    assert_eq!(world.host("$APPBOX secret list"), "");
}

#[test]
fn a_flag_does_the_same_for_one_run_but_never_under_a_box_that_is_running() {
    let setting = Setting::unhidden();
    setting.inside("login");
    let hidden =
        || setting.command(&["--hide-login"], "call; token access_token; token refresh_token");
    let mut open = Live::start(setting.command(&[], "exec sh"));
    open.ask("true");
    hidden().fails(125, "cannot hide the login: demo is running");
    drop(open);

    let mut launches: Vec<_> = (0..3).map(|_| hidden().start()).collect();
    for launch in &mut launches {
        launch.finish().stdout.has("welcome").lacks(Issuer::TRACE);
    }
    let mut closed = Live::start(setting.command(&["--hide-login"], "exec sh"));
    closed.ask("true");
    setting.command(&[], "true").fails(125, "cannot move the hidden login back: demo is running");
    drop(closed);
    let outcome = setting.command(&[], "token refresh_token").ok();
    outcome.stdout.has(Issuer::TRACE);
    outcome.stderr.has("back in its home");
}

#[test]
fn snapshots_and_exports_hold_no_token_and_restore_never_brings_a_spent_one() {
    let setting = Setting::unhidden();
    let world = &setting.world;
    setting
        .inside("login; sed -i 's/,\"session_key\":\"[^\"]*\"//' ~/auth.json; echo old > ~/notes");
    world.host("$APPBOX snapshot demo open");
    for command in ["export demo ~/out.tar.zst", "snapshot demo hidden"] {
        world.host("$APPBOX override demo --hide-login=false");
        // As if by hand, so that only this command can have moved it.
        world.write("~/.config/appbox/overrides/demo.toml", "[home]\nhide_login = true");
        world.host(&format!("$APPBOX {command}"));
        setting.holders().lacks(".var/app");
    }
    let open = "./.local/share/appbox/snapshots/demo/open/home/auth.json\n";
    assert_eq!(setting.holders(), format!("{STORE}{open}"));
    let exported =
        zstd::decode_all(&std::fs::read(world.path("~/out.tar.zst")).unwrap()[..]).unwrap();
    String::from_utf8_lossy(&exported).has("notes").lacks(Issuer::TRACE);

    setting.inside("refresh; refresh; echo new > ~/notes");
    world.appbox(&["restore", "demo", "open", "-y", "--with-login"]).fails(1, "may be spent");
    for words in ["open", "hidden", "hidden --with-login"] {
        world.host(&format!("$APPBOX restore demo -y {words}"));
        setting.issuer.expire_access_tokens();
        setting.inside("refresh; refresh; call; cat ~/notes").has("welcome").has("old");
    }

    world.host("$APPBOX uninstall demo -y");
    world.appbox(&["restore", "demo", "open", "-y"]).fails(1, "install it again first");
    world.host(
        "$APPBOX install -y ~/demo.toml; $APPBOX override demo --hide-login; $APPBOX reset demo -y",
    );
    world.appbox(&["restore", "demo", "open", "-y"]).ok().stderr.has("login is left out");
    setting.inside("ls ~").has("notes").lacks("auth.json");
    assert_eq!(setting.holders(), open);
    assert!(!setting.issuer.state().has_seen_reuse);
}

#[test]
fn reset_ends_the_login_unless_it_is_kept_and_so_do_secret_rm_and_uninstall() {
    let setting = Setting::logged_in();
    let world = &setting.world;
    world.host("$APPBOX reset demo -y --keep-login");
    setting.inside("refresh; call").has("welcome");

    let placeholders = world.read(AUTH);
    world.appbox(&["reset", "demo", "-y"]).ok().stderr.has("hidden login has ended");
    assert_eq!(setting.holders(), "");
    // They do not come to stand for the next login either.
    setting.inside("login; call").has("welcome");
    world.write(AUTH, placeholders);
    setting.inside("call; refresh").has("who?").has("log in again");

    assert_eq!(world.json(&["secret", "list"]), serde_json::json!(["demo/main"]));
    world.appbox(&["secret", "rm", "demo/other"]).fails(1, "no such hidden login");
    world.host("$APPBOX secret rm demo/main");
    assert_eq!(setting.holders(), "");

    setting.inside("login");
    world.appbox(&["uninstall", "demo", "-y"]).ok().stderr.has("hidden login");
    assert_eq!(setting.holders(), STORE);
    world.host("$APPBOX uninstall demo -y --delete-data");
    assert_eq!(setting.holders(), "");
}

#[test]
fn an_adopted_login_never_reaches_the_box() {
    let setting = Setting::new();
    let world = &setting.world;
    world.write(
        "~/demo.toml",
        world.read("~/demo.toml").replace("[home]", "[home]\nsettings = [\"rc\"]"),
    );
    world.write(
        "~/auth.json",
        format!("\u{feff}{{\r\n\"access_token\": \"{} \"\r\n}}", Issuer::TRACE),
    );
    world.host("$APPBOX update demo -y; $APPBOX adopt demo --with-login; rm ~/auth.json");
    assert_eq!(setting.holders(), STORE);
    setting.inside("token access_token").has("appbox");
}

#[test]
fn links_in_the_home_steer_neither_move_and_a_file_that_cannot_be_read_stops_the_launch() {
    let setting = Setting::new();
    let world = &setting.world;
    let outside = format!("{{\"access_token\": \"{}\"}}", Issuer::TRACE);
    world.write("~/outside.json", &outside);
    world.host(&format!("ln -s ../../../outside.json {AUTH}; mkfifo ~/.var/app/demo/key.json"));
    setting.inside("true");
    assert_eq!(setting.holders(), "./outside.json\n");

    world.host(&format!("cp ~/outside.json ~/.var/app/demo/inside; ln -sf inside {AUTH}; chmod 0 ~/.var/app/demo/inside"));
    setting.inside("token access_token").has("appbox");
    world.host(&format!(
        "cp ~/.var/app/demo/inside ~/placeholder.json; ln -sf ~/placeholder.json {AUTH}"
    ));
    setting.command(&["--hide-login=false"], "true").ok();
    assert_eq!(setting.holders(), "./outside.json\n");

    world.host(&format!("rm {AUTH}"));
    world.write(AUTH, &outside[..outside.len() - 2]);
    setting
        .command(&[], "true")
        .fails(125, "~/.var/app/demo: auth.json is malformed")
        .lacks(Issuer::TRACE);
    world.host("$APPBOX reset demo -y --purge");
    setting.command(&[], "true").ok();
}

#[test]
fn the_homes_of_projects_share_one_hidden_login() {
    let setting = Setting::unhidden();
    let world = &setting.world;
    world.host("$APPBOX override demo --home project; git init -q ~/src/other");
    let in_other = |script: &str| {
        setting.command(&[], script).current_dir(world.path("~/src/other")).ok().stdout
    };
    let clean = "sed -i 's/,\"session_key\":\"[^\"]*\"//' ~/auth.json";
    setting.inside(&format!("login; {clean}"));
    // The first project's copy is then spent.
    in_other(&format!("refresh; {clean}")).has("saved");
    world.host("$APPBOX override demo --hide-login");
    assert_eq!(setting.holders(), STORE);

    setting.inside("refresh; call").has("welcome");
    in_other("refresh; call").has("welcome").lacks(Issuer::TRACE);
    world.host("$APPBOX reset demo --here -y; $APPBOX override demo --hide-login=false");
    setting.command(&[], "refresh").ok().stdout.has("saved");
    in_other("refresh; call").has("saved").has("welcome");
    assert!(!setting.issuer.state().has_seen_reuse);
}

#[test]
fn neither_a_manifest_without_the_table_nor_a_heap_of_keys_ends_the_login() {
    let setting = Setting::logged_in();
    let world = &setting.world;
    setting.inside(
        "for n in $(seq 20); do echo \"{\\\"key\\\": \\\"key-$n\\\"}\" > ~/key.json.$n; done",
    );
    setting.inside("cat ~/key.json.20; call").lacks("key-20").has("welcome");

    world.install("demo", "");
    setting.command(&[], "true").fails(125, "no [oauth.main] table").has("secret rm demo/main");
    world.install("demo", MANIFEST);
    setting.inside("refresh; call").has("welcome");
}

#[test]
fn snapshots_with_a_token_are_named_even_if_the_app_is_logged_out() {
    let setting = Setting::unhidden();
    setting.command(&[], "login").ok();
    setting.world.host("$APPBOX reset demo -y");
    setting
        .world
        .appbox(&["override", "demo", "--hide-login"])
        .ok()
        .stderr
        .has("real token: auto-");
}
