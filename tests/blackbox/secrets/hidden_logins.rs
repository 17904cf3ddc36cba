//! Logins whose tokens stay outside the box.

use std::io::Write;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

pub const MANIFEST: &str = r#"
[home]
login = ["auth.json"]
[network]
allow = ["api.test", "login.test", "other.test"]
[oauth.main]
token_url = "https://login.test/oauth/token"
hosts = ["api.test", "login.test/userinfo"]
refuse = ["api.test/keys/**"]
public = ["account"]
stored.access_token = ["auth.json#access_token"]
stored.refresh_token = ["auth.json#refresh_token"]
stored.id_token = ["auth.json#id_token"]
stored.api_key = ["key.json*#key"]
"#;

/// An app's side of it, in shell. It saves each reply as it comes, by rename.
pub const CLIENT: &str = r#"
token() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p" ~/auth.json; }
post() { curl -sS --compressed https://login.test/oauth/token "$@"; }
save() { grep -q access_token ~/new.$$ && mv ~/new.$$ ~/auth.json && echo saved || cat ~/new.$$; }
login() { post -d grant_type=authorization_code -d code=made-up-code > ~/new.$$; save; }
renew() { post -H 'Content-Type: application/json' -d "{\"grant_type\":\"refresh_token\",\"refresh_token\":\"$1\"}"; }
refresh() { renew "$(token refresh_token)" > ~/new.$$; save; }
call() { curl -sS -H "Authorization: Bearer $(token access_token)" "${1:-https://api.test/}"; }
"#;

/// Turns the members of a reply into the response.
type Manner = Box<dyn Fn(Value) -> Vec<u8> + Send + Sync>;

pub struct Setting {
    pub world: World,
    pub issuer: Issuer,
    /// At all three hosts. Anywhere but at the token endpoint, it echoes the request's head.
    pub server: Server,
    manner: Arc<Mutex<Option<Arc<Manner>>>>,
}

impl Setting {
    pub fn unhidden() -> Self {
        let (world, issuer) = (World::with_git(), Issuer::default());
        let (mock, manner) = (issuer.clone(), Arc::<Mutex<Option<Arc<Manner>>>>::default());
        let chosen = manner.clone();
        let tls = Authority::new(&world).serving(&["api.test", "login.test", "other.test"]);
        let server = Server::http(tls, move |request| {
            let manner = chosen.lock().unwrap().clone();
            match manner.filter(|_| request.target().contains("token")) {
                Some(manner) => manner(mock.grant(request).unwrap()),
                None => mock.serve(request),
            }
        });
        let routes = ["api.test:443", "login.test:443", "other.test:443"].map(|it| (it, &server));
        world.resolve(&routes, Authority::TRUSTED);
        world.install("demo", MANIFEST);
        Self { world, issuer, server, manner }
    }

    pub fn new() -> Self {
        let setting = Self::unhidden();
        setting.world.host("$APPBOX override demo --hide-login");
        setting
    }

    pub fn logged_in() -> Self {
        let setting = Self::new();
        setting.inside("login").has("saved");
        setting
    }

    pub fn command(&self, flags: &[&str], script: &str) -> std::process::Command {
        let script = format!("{CLIENT}{script}");
        self.world.appbox(&[&["run"], flags, &["demo", "-c", &script]].concat())
    }

    /// What `script` prints, which must have no trace of a real token.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        let outcome = self.command(&[], script).run();
        (outcome.stdout + &outcome.stderr).lacks(Issuer::TRACE).clone()
    }

    /// The files that hold a real token, from the user's home.
    pub fn holders(&self) -> String {
        self.world.host(&format!("cd; grep -rl {} . ../run | sort", Issuer::TRACE))
    }

    fn reply_by(&self, manner: impl Fn(Value) -> Vec<u8> + Send + Sync + 'static) {
        *self.manner.lock().unwrap() = Some(Arc::new(Box::new(manner)));
    }

    fn last_request(&self) -> Request {
        self.server.requests().pop().unwrap()
    }
}

pub const STORE: &str = "./.local/share/appbox/logins/demo/tokens.json\n";

fn as_json(reply: Value) -> Vec<u8> {
    Server::response("200 OK", "application/json", reply.to_string())
}

#[test]
fn an_app_logs_in_and_refreshes_with_placeholders_of_the_same_shape() {
    let setting = Setting::logged_in();
    let saved = || serde_json::from_str::<Value>(&setting.inside("cat ~/auth.json")).unwrap();
    let first = saved();
    first["access_token"].as_str().unwrap().has("sk-ant-oat01-appbox");
    first["refresh_token"].as_str().unwrap().has("sk-ant-ort01-appbox");
    let claims = setting.inside("token id_token | cut -d. -f2 | tr _- /+ | base64 -d");
    claims.has("user@example.test");
    assert_eq!(
        (&first["account"]["uuid"], &first["token_type"]),
        (&json!("account-1"), &json!("Bearer"))
    );
    assert_eq!((first.get("organization"), first.get("session_key")), (None, None));

    setting.inside("call").has("welcome").has("Bearer sk-ant-oat01-appbox");
    setting.issuer.expire_access_tokens();
    setting.issuer.state().issues_jwts = true;
    setting.inside("call").has("who?");
    setting.inside("refresh; call").has("saved").has("welcome").has("Bearer eyJ");
    assert_ne!(saved()["refresh_token"], first["refresh_token"]);
    // A box that has not heard of the refresh goes on working.
    let old = format!(
        "curl -s -H 'Authorization: Bearer {}' https://api.test/",
        first["access_token"].as_str().unwrap()
    );
    setting.inside(&old).has("welcome");

    setting
        .inside("env; cat /proc/[0-9]*/environ; grep -r '' ~ /tmp /run 2>/dev/null")
        .has("auth.json");
    assert_eq!(setting.holders(), STORE);
    assert_eq!(setting.world.host(&format!("cd; stat -c %a {STORE}")), "600\n");
    assert_eq!(setting.world.host("$APPBOX secret list"), "demo/main\n");
}

#[test]
fn without_the_flag_the_app_has_the_real_tokens_and_info_offers_it() {
    let setting = Setting::unhidden();
    setting.command(&[], "login; cat ~/auth.json").ok().stdout.has(Issuer::TRACE);
    let info = setting.world.host("$APPBOX info demo | xargs -0 echo | tr -s ' \\n' ' '");
    info.has("appbox override demo --hide-login")
        .has("only against a mock")
        .has("provider's terms");
    assert_eq!(setting.world.json(&["info", "demo"])["policy"]["home"]["hide_login"], false);
    for app in ["claude", "codex", "gemini", "opencode"] {
        setting.world.appbox(&["info", app]).ok().stdout.has("--hide-login");
    }
}

#[test]
fn a_token_goes_back_only_in_its_own_place_at_its_own_hosts() {
    let setting = Setting::logged_in();
    let sends_real = |script: &str| {
        let earlier = setting.server.requests().len();
        setting.inside(&format!("A=$(token access_token); {script}"));
        assert_eq!(setting.server.requests().len(), earlier + 1, "{script}");
        let Request { head, body } = setting.last_request();
        (head + &String::from_utf8_lossy(&body)).contains(Issuer::TRACE)
    };
    assert!(sends_real("call"));
    assert!(sends_real("call https://login.test/userinfo"));
    assert!(sends_real("curl -s -H \"X-Api-Key: $A\" https://api.test/"));
    for script in [
        "call https://other.test/",
        "call https://login.test/elsewhere",
        "curl -s -H \"X-Note: $A\" https://api.test/",
        "curl -s https://api.test/$A?key=$A",
        "curl -s -d $A -d $(token refresh_token) https://api.test/",
        "curl -s -H \"Authorization: Bearer $(token refresh_token)\" https://api.test/",
        "curl -s -H \"Authorization: Bearer $(token id_token)\" https://api.test/",
        "curl -s -d grant_type=refresh_token -d refresh_token=$(token refresh_token) https://other.test/oauth/token",
        "post -d grant_type=authorization_code -d code=$(token refresh_token) -d refresh_token=$(token refresh_token)",
    ] {
        assert!(!sends_real(script), "{script}");
    }

    // Nor does another app's box, or one with a home of its own, get anything for the placeholder.
    let call = format!(
        "curl -s -H 'Authorization: Bearer {}' https://api.test/",
        setting.inside("token access_token").trim()
    );
    setting.world.install("second", MANIFEST);
    setting.world.appbox(&["run", "--hide-login", "second", "-c", &call]).ok().stdout.has("who?");
    setting.command(&["--ephemeral"], &call).ok().stdout.has("who?");
    setting.inside(&call).has("welcome");

    let plain = Server::saying(None, "plain");
    setting.world.resolve(&[("api.test:80", &plain)], Authority::TRUSTED);
    setting.inside("call http://api.test/").has("plain");
    plain.requests()[0].head.has("appbox").lacks(Issuer::TRACE);
}

#[test]
fn no_call_that_could_mint_a_credential_reaches_the_server() {
    let setting = Setting::logged_in();
    let (earlier, login) =
        (setting.server.requests().len(), "-d grant_type=authorization_code -d code=made-up-code");
    for script in [
        "call https://api.test/keys".into(),
        "call https://api.test/KEYS/new".into(),
        "call https://api.test/%6beys/new".into(),
        "curl -s --path-as-is https://api.test/x/../keys".into(),
        "curl -s -H 'X-Original-URL: /keys' https://api.test/".into(),
        "post -d grant_type=urn:ietf:params:oauth:grant-type:token-exchange -d subject_token=$(token id_token)".into(),
        "post -d grant_type=client_credentials".into(),
        "post -H 'Content-Type: text/plain' -d x".into(),
        "post -H 'Content-Type: application/json' -d '{'".into(),
        format!("head -c 40000 /dev/zero | tr '\\0' x | post {login} -d @-"),
        format!("post -G {login}"),
        format!("curl -s {login} https://login.test/oauth/token/"),
        format!("curl -s {login} https://login.test//oauth/Token"),
        format!("curl -s {login} http://login.test/oauth/token"),
    ] {
        setting.inside(&script).has("the login is hidden");
    }
    setting.inside("renew $(token access_token); renew $(token id_token)").has("log in again");
    assert_eq!(setting.server.requests().len(), earlier);
    setting.inside("call https://api.test/keyboard").has("welcome");
    setting.world.appbox(&["log", "--denied"]).ok().stdout.has("may mint a lasting key");

    // What the server reads is what was judged.
    setting.inside(&format!(
        "curl -s -d grant_type=client_credentials {login} 'https://login.test/oauth/token?a=b'"
    ));
    let Request { head, body } = setting.last_request();
    head.has("POST /oauth/token HTTP").has("User-Agent: curl");
    assert_eq!(body, b"code=made-up-code&grant_type=authorization_code");
}

#[test]
fn a_reply_in_any_usual_form_is_understood_and_any_other_brings_nothing_in() {
    let setting = Setting::logged_in();
    setting.reply_by(|reply| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(reply.to_string().as_bytes()).unwrap();
        Server::response(
            "200 OK\r\nContent-Encoding: gzip",
            "application/json",
            packed.finish().unwrap(),
        )
    });
    setting.inside("refresh; call").has("saved").has("welcome");
    setting.reply_by(|reply| {
        let [access, refresh] = ["access_token", "refresh_token"]
            .map(|it| format!("{it}={}", reply[it].as_str().unwrap()));
        Server::response(
            "200 OK",
            "application/x-www-form-urlencoded",
            format!("{access}&{refresh}"),
        )
    });
    setting.inside("refresh; call").has("saved").has("welcome");
    setting.reply_by(|mut reply| {
        reply["account"] = json!({ "again": reply["refresh_token"] });
        let headers = format!("200 OK\r\nSet-Cookie: {0}\r\nX-Token: {0}", reply["session_key"]);
        Server::response(&headers, "application/json", reply.to_string())
    });
    setting.inside("post -i -d grant_type=authorization_code -d code=made-up-code").has("again");

    let unreadable: [fn(Value) -> Vec<u8>; 6] = [
        |reply| Server::response("200 OK", "text/html", format!("<p>{reply}")),
        |reply| as_json(json!({ "data": reply })),
        |reply| as_json(json!({ "access_token": { "value": reply["access_token"] } })),
        |reply| {
            as_json(json!({ "access_token": reply["access_token"], "more": "x".repeat(70_000) }))
        },
        |reply| {
            Server::response(
                "200 OK\r\nContent-Encoding: br",
                "application/json",
                reply.to_string(),
            )
        },
        |reply| {
            Server::response(
                &format!("302 Found\r\nLocation: /?{}", reply["access_token"]),
                "application/json",
                reply.to_string(),
            )
        },
    ];
    for manner in unreadable {
        setting.reply_by(manner);
        let said = setting.inside("post -i -d grant_type=authorization_code -d code=made-up-code");
        said.has("502").has("is withheld");
    }
    setting.reply_by(|reply| {
        let why = format!("Bad token {}", reply["session_key"]);
        let refusal =
            json!({ "error": { "code": "refresh_token_reused", "message": why }, "sent": reply });
        Server::response("401 Unauthorized", "application/json", refusal.to_string())
    });
    let said = setting.inside("post -i -d grant_type=authorization_code -d code=made-up-code");
    said.has("401").has("refresh_token_reused").has("Bad token withheld");
}

#[test]
fn refreshes_from_several_boxes_and_daemons_become_one() {
    let setting = Setting::logged_in();
    let script = format!("renew {}", setting.inside("token refresh_token").trim());
    setting.issuer.hold_replies(true);
    let mut boxes: Vec<_> = (0..2).map(|_| setting.command(&[], &script).start()).collect();
    // Without that variable, a shell has a daemon of its own.
    boxes.push(setting.command(&[], &script).env_remove("XDG_RUNTIME_DIR").start());
    assert!(setting.issuer.await_refresh_after(0, TIMEOUT));
    setting.issuer.hold_replies(false);
    let mut replies: Vec<String> = boxes.iter_mut().map(|it| it.finish().stdout).collect();
    replies.push(setting.inside(&script));
    let token_in =
        |reply: &String| serde_json::from_str::<Value>(reply).unwrap()["refresh_token"].clone();
    assert!(replies.iter().all(|reply| token_in(reply) == token_in(&replies[0])));
    assert_eq!(setting.issuer.state().refreshes, 1);

    setting.inside(&format!("renew {}", token_in(&replies[0]))).has("access_token");
    assert_eq!(setting.issuer.state().refreshes, 2);
}

#[test]
fn a_refresh_token_that_lasts_is_kept_and_used_again() {
    let setting = Setting::logged_in();
    setting.issuer.state().refresh_token_lasts = true;
    for _ in 0..2 {
        setting.issuer.expire_access_tokens();
        setting.inside("refresh; call").has("welcome");
    }
}

#[test]
fn killing_the_daemon_and_the_box_in_the_middle_of_a_refresh_does_not_cost_the_login() {
    let setting = Setting::logged_in();
    setting.issuer.hold_replies(true);
    let mut running = setting.command(&[], "refresh").start();
    assert!(setting.issuer.await_refresh_after(0, TIMEOUT));
    let daemon = setting.world.daemon_pid().unwrap();
    let others = descendants(daemon);
    let is_writer = |pid: &&i32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "appbox-login\n")
    };
    let writer = *others.iter().find(is_writer).unwrap();
    std::fs::read_to_string(format!("/proc/{writer}/status")).unwrap().has("Seccomp:\t2");

    running.signal(Signal::KILL);
    running.finish();
    // A service manager would end the writer like this.
    kill_process(Pid::from_raw(writer).unwrap(), Signal::TERM).unwrap();
    kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    eventually("the daemon has gone", || !is_alive(daemon));
    setting.issuer.hold_replies(false);

    setting.inside("refresh; call").has("saved").has("welcome");
    assert_eq!(setting.issuer.state().refreshes, 1);
    setting.inside("refresh; call").has("saved").has("welcome");
    assert!(!setting.issuer.state().has_seen_reuse);
}

#[test]
fn on_a_full_disk_the_refresh_token_is_not_spent() {
    let setting = Setting::new();
    setting.world.write("app.sh", format!("{CLIENT}\"$@\""));
    let script =
        "dir=~/.local/share/appbox/logins; mount -t tmpfs -o size=4M small $dir; mkdir $dir/demo
         trap '$APPBOX daemon stop' EXIT; $APPBOX daemon stop
         $APPBOX run demo app.sh login; cat /dev/zero > $dir/filler || true
         $APPBOX run demo app.sh refresh; rm $dir/filler
         $APPBOX run demo app.sh refresh";
    let said = setting.world.staged(script).ok().stdout;
    said.has("cannot make room for the login: No space left");
    assert_eq!((said.matches("saved").count(), setting.issuer.state().refreshes), (2, 1));
}

#[test]
fn a_login_in_a_tmpfs_home_is_hidden_too_and_goes_with_the_box() {
    let setting = Setting::new();
    let said =
        setting.command(&["--ephemeral"], "login; refresh; call; cat ~/auth.json").ok().stdout;
    said.has("welcome").lacks(Issuer::TRACE);
    assert_eq!(setting.holders(), "");
}

#[test]
fn what_cannot_be_hidden_is_refused_or_said() {
    let setting = Setting::new();
    let world = &setting.world;
    setting
        .command(&["--network", "host"], "true")
        .fails(125, "no proxy to put the hidden login in");
    world.appbox(&["override", "demo", "--network", "host"]).fails(1, "no proxy");
    setting.command(&["--network", "none"], "true").ok();

    world.install("plain", "[home]\nlogin = [\"auth.json\"]");
    world.appbox(&["run", "--hide-login", "plain"]).fails(125, "does not know how plain logs in");
    world
        .appbox(&["override", "plain", "--hide-login"])
        .fails(1, "does not know how plain logs in");
    world
        .host("$APPBOX override global --hide-login; $APPBOX run plain -c true; $APPBOX info plain")
        .has("NOT hidden");

    world.install("routed", &format!("{MANIFEST}[secrets.DEMO_API_KEY]\nhosts = [\"api.test\"]"));
    let mut routed = world.run("routed", "true");
    routed.env("DEMO_BASE_URL", "https://gateway.test").ok().stderr.has("not sent to the gateway");

    for (old, new, cause) in [
        ("https://login.test/oauth/token", "http://login.test/oauth/token", "is no token endpoint"),
        ("[\"api.test\", \"login.test/userinfo\"]", "[\"*\"]", "cannot be for `*`"),
        ("auth.json#id_token", "auth.json", "names no key"),
        ("auth.json#id_token", "../auth.json#id_token", "outside the home"),
        ("stored.id_token", "stored.idtoken", "unknown value `idtoken`"),
        ("oauth.main", "oauth.'../x'", "not a login's name"),
    ] {
        world.write(
            "bad.toml",
            format!("name = \"bad\"\ncommand = [\"sh\"]\n{}", MANIFEST.replace(old, new)),
        );
        world.appbox(&["check", "bad.toml"]).fails(1, cause);
    }
}

#[test]
fn an_update_that_would_send_the_tokens_elsewhere_asks_first() {
    let setting = Setting::logged_in();
    let changed =
        setting.world.read("~/demo.toml").replace("https://login.test", "https://other.test");
    setting.world.write("~/demo.toml", changed.replace("refuse = [\"api.test/keys/**\"]", ""));
    let said = setting.world.appbox(&["update", "demo"]).exits(1).stderr;
    said.has("use its hidden login main at https://other.test/oauth/token")
        .has("credential from api.test/keys/**");
}

#[test]
fn a_token_file_that_is_damaged_during_a_run_is_named_as_the_cause() {
    let setting = Setting::logged_in();
    let world = &setting.world;
    let mut shell = Live::start(world.run("demo", "exec sh"));
    shell.ask(&format!("{CLIENT}call")).has("welcome");
    world.write("~/.local/share/appbox/logins/demo/tokens.json", "{");
    shell.ask("call").has("its tokens is damaged");
    shell.ask("curl -sS https://api.test/").has("who?");
    world.appbox(&["secret", "list"]).run().stderr.has("tokens.json");
}
