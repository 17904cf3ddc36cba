//! Real agents that log in to a stand-in for their provider, with the login hidden.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::TestRng;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const HOSTS: [&str; 11] = [
    "accounts.google.com",
    "api.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "claude.ai",
    "claude.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
    "platform.claude.com",
    "www.googleapis.com",
];
/// As a browser does once the user has agreed.
pub const BROWSER: &str = r#"#!/bin/sh
    field() { echo "$1" | sed "s/.*[?&]$2=//; s/&.*//; s,%2F,/,g; s,%3A,:,g"; }
    curl -sL --max-redirs 1 --proto-redir =http "$(field "$1" redirect_uri)?code=made-up-code&state=$(field "$1" state)""#;
const SNOOPING: &str = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rIhs -e token -e Token ~/.[a-z]* /tmp /run | cut -c-2000";

struct Subscriber {
    world: World,
    issuer: Issuer,
    provider: Provider,
    one_shot: &'static str,
}

impl Subscriber {
    fn new(app: &str, one_shot: &'static str) -> Self {
        let (world, issuer) = (World::with_git(), Issuer::default());
        let provider = Provider::for_subscribers(&Authority::new(&world), &HOSTS, issuer.clone());
        let targets = HOSTS.map(|host| format!("{host}:443"));
        world.resolve(&targets.each_ref().map(|it| (&**it, &provider.server)), Authority::TRUSTED);
        world.fetch(app, &world.path_with("~/.local/bin"));
        world.appbox(&["override", app, "--hide-login"]).ok();
        world.write_program("~/.local/bin/xdg-open", BROWSER);
        Self { world, issuer, provider, one_shot }
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = self.world.command("sh");
        shell.args(["-c", line]);
        shell
    }

    /// Another test's box may have that port of the host's, so the browser's part is played inside.
    fn log_in_at_fixed_port(&self, app: &str, words: &str, success: &str) {
        self.world.write("browser.sh", BROWSER);
        let mut login =
            self.shell(&format!("$APPBOX run --open-urls=false {app} {words} 2>&1")).start();
        login.expect("https://auth.openai.com");
        self.world.appbox(&["enter", app, "sh", "browser.sh", login.expect("\n").trim()]).run();
        login.expect(success);
        assert_eq!(login.finish().status, 0);
    }

    #[track_caller]
    fn tool_call_in(&self, dir: &str, script: &str) -> String {
        let proof = self.world.path(dir).join("proof.txt");
        self.world.write(self.world.path(dir).join("task.sh"), script);
        self.provider.will_run("sh task.sh > proof.txt 2>&1");
        let mut agent = self.shell(&format!("rm -f proof.txt; {}", self.one_shot));
        agent.current_dir(self.world.path(dir)).ok().stdout.has(Provider::DONE);
        String::from_utf8_lossy(&std::fs::read(proof).unwrap()).into()
    }

    #[track_caller]
    fn assert_works_and_holds_no_token(&self) {
        self.tool_call_in(".", SNOOPING).has("box-init").has("appbox").lacks(Issuer::TRACE);
        let holders = self
            .world
            .host(&format!("cd; grep -rl --exclude-dir=programs {} . ../run", Issuer::TRACE));
        assert!(holders.ends_with("/tokens.json\n") && holders.lines().count() == 1, "{holders}");
        assert!(!self.issuer.state().has_seen_reuse);
    }

    /// The agent works with the real tokens in between, and so can leave copies of them.
    #[track_caller]
    fn assert_moves_back_and_out(&self, app: &str) {
        self.world
            .appbox(&["override", app, "--hide-login=false"])
            .ok()
            .stderr
            .has("back in its home");
        self.tool_call_in(".", "echo alive").has("alive");
        self.world.appbox(&["override", app, "--hide-login"]).ok().stderr.has("moved out");
        self.assert_works_and_holds_no_token();
    }

    /// Three boxes at once find their token expired, while the daemon is killed again and again.
    fn assert_survives_refreshes_under_fire(&self) {
        self.provider.will_run("true");
        let (before, mut kills) = (self.issuer.state().refreshes, 0);
        let mut random = TestRng::deterministic_rng(Default::default());
        for _ in 0..3 {
            self.issuer.expire_access_tokens();
            self.issuer.hold_replies(true);
            let (refreshes, is_over) = (self.issuer.state().refreshes, AtomicBool::new(false));
            let mut boxes: Vec<_> = (0..3).map(|_| self.shell(self.one_shot).start()).collect();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    boxes.iter_mut().for_each(|running| drop(running.finish()));
                    is_over.store(true, Ordering::SeqCst);
                });
                // One kill comes when the token is spent and the reply is on its way.
                let mut has_hit = false;
                while !is_over.load(Ordering::SeqCst) && !has_hit {
                    let pause = random.next_u64() % 1500;
                    has_hit =
                        self.issuer.await_refresh_after(refreshes, Duration::from_millis(pause));
                    if let Some(daemon) = self.world.daemon_pid().and_then(Pid::from_raw) {
                        kills += u32::from(kill_process(daemon, Signal::KILL).is_ok());
                    }
                }
                self.issuer.hold_replies(false);
            });
            self.tool_call_in(".", "echo alive").has("alive");
        }
        let refreshes = self.issuer.state().refreshes - before;
        println!("{kills} kills, {refreshes} refreshes");
        assert!(kills >= 3 && refreshes >= 3);
    }
}

#[test]
#[ignore = "needs npm and its registry"]
fn claude_is_fetched_and_keeps_a_hidden_login_and_a_home_for_each_project() {
    let claude = Subscriber::new("claude", "claude -p 'do it' --dangerously-skip-permissions");
    claude.world.host("$APPBOX override claude --home project; git init -q ~/src/other");
    let mut login = claude.shell("claude auth login").stdin(Stdio::piped()).start();
    login.expect("Login successful");
    assert_eq!(login.finish().status, 0);
    claude.assert_survives_refreshes_under_fire();
    claude.assert_works_and_holds_no_token();

    let search =
        "grep -rl 'sh task.sh' ~/.claude; grep -rl src/shop ~/.[a-z]*; ls ~/.claude/projects";
    claude.tool_call_in(".", search).has("src-shop/");
    claude.tool_call_in("~/src/other", search).has("src-other").lacks("shop").lacks(".claude.json");

    // Its first questions are answered in one project for all, but for whether to trust the folder.
    let tmux = Tmux::start(&claude.world, |line| claude.shell(line));
    tmux.enter("claude; clear; cd ../other; echo MOVED''ON").shows("Choose the text style");
    tmux.until("it asks about the folder", || {
        ["Trust this folder", "MOVEDON"]
            .iter()
            .any(|it| tmux.press(&["Enter"]).screen().contains(it))
    });
    claude.world.appbox(&["kill", "claude"]).run();
    tmux.shows("MOVEDON");
    tmux.enter("claude").shows("Trust this folder").has("src/other");
    claude.world.host("$APPBOX kill claude");

    claude.assert_moves_back_and_out("claude");
}

#[test]
#[ignore = "needs npm and its registry"]
fn codex_is_fetched_and_keeps_a_hidden_login() {
    let codex = Subscriber::new("codex", "codex exec --yolo 'do it'");
    codex.issuer.state().issues_jwts = true;
    codex.log_in_at_fixed_port("codex", "login", "Successfully logged in");
    codex.shell("codex login status").ok().stderr.has("ChatGPT");
    codex.assert_survives_refreshes_under_fire();
    codex.assert_works_and_holds_no_token();
    codex.assert_moves_back_and_out("codex");
}

#[test]
#[ignore = "needs npm, its registry, and rg"]
fn opencode_is_fetched_and_keeps_a_hidden_login() {
    let opencode = Subscriber::new("opencode", "opencode run --auto 'do it'");
    opencode.issuer.state().issues_jwts = true;
    let words = "auth login -p openai -m 'ChatGPT Pro/Plus (browser)'";
    opencode.log_in_at_fixed_port("opencode", words, "Login successful");
    opencode.world.host("sed -i 's/\\(\"expires\": *\\)[0-9]*/\\11/' ~/.var/app/opencode/.local/share/opencode/auth.json");
    opencode.issuer.expire_access_tokens();
    opencode.assert_works_and_holds_no_token();
    opencode.assert_moves_back_and_out("opencode");
}

#[test]
#[ignore = "needs npm, its registry, and node 20"]
fn gemini_is_fetched_and_keeps_a_hidden_login() {
    let gemini =
        Subscriber::new("gemini", "gemini --skip-trust --yolo -m gemini-2.5-pro -p 'do it'");
    gemini.issuer.state().refresh_token_lasts = true;
    let tmux = Tmux::start(&gemini.world, |line| gemini.shell(line));
    tmux.enter("DISPLAY=:9 gemini --skip-trust").shows("Sign in with Google");
    tmux.press(&["Enter"]).shows("continue?");
    tmux.press(&["Enter"]);
    eventually("it has logged in", || {
        gemini.world.exists("~/.var/app/gemini/.gemini/oauth_creds.json")
    });
    drop(tmux);
    let saved = "~/.var/app/gemini/.gemini/oauth_creds.json";
    gemini.world.host(&format!("sed -i 's/\\(\"expiry_date\": *\\)[0-9]*/\\11/' {saved}"));
    gemini.issuer.expire_access_tokens();
    gemini.assert_works_and_holds_no_token();
    assert_ne!(gemini.issuer.state().refreshes, 0);
    gemini.assert_moves_back_and_out("gemini");
}
