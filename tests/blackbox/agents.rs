//! Real agents, started by name, against a stand-in for their provider.

mod editors;
mod git;
mod grants;
mod logins;
mod manual;
mod others;
mod undo;
mod working_day;

use std::process::{Command, Stdio};
use std::time::Duration;

use base64::prelude::*;

use crate::support::*;

/// What each key has after its prefix.
const KEY_BODY: &str = "made-up-0123456789abcdefghijklmnop";
/// A small red square.
const IMAGE: &str = "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAIAAACQkWg2AAAAFklEQVR42mP4z8BAEmIY1TCqYfhqAACQ+f8B8u7oVwAAAABJRU5ErkJggg==";

struct Kind {
    name: &'static str,
    host: &'static str,
    key: (&'static str, &'static str),
    /// Through its shim, and then with appbox's own `--yolo`.
    one_shots: [&'static str; 2],
}

const OPENROUTER: (&str, &str) = ("OPENROUTER_API_KEY", "sk-or-v1-");
const GATEWAY: (&str, &str) = ("ANTHROPIC_BASE_URL", "https://gateway.test/team");
const CRUSH: Kind = Kind {
    name: "crush",
    host: "openrouter.ai",
    key: OPENROUTER,
    one_shots: ["crush run -q 'do it'", "$APPBOX run --yolo crush run -q 'do it'"],
};
const CLAUDE: Kind = Kind {
    name: "claude",
    host: "api.anthropic.com",
    key: ("ANTHROPIC_API_KEY", "sk-ant-api03-"),
    one_shots: [
        "claude -p 'do it' --dangerously-skip-permissions",
        "$APPBOX run --yolo claude -p 'do it'",
    ],
};
const OPENCODE: Kind = Kind {
    name: "opencode",
    host: "openrouter.ai",
    key: OPENROUTER,
    one_shots: ["opencode run --auto 'do it'", "$APPBOX run --yolo opencode run 'do it'"],
};
const CODEX: Kind = Kind {
    name: "codex",
    host: "api.openai.com",
    key: ("CODEX_API_KEY", "sk-proj-"),
    one_shots: ["codex exec --yolo 'do it'", "$APPBOX run --yolo codex exec 'do it'"],
};
const GEMINI: Kind = Kind {
    name: "gemini",
    host: "generativelanguage.googleapis.com",
    key: ("GEMINI_API_KEY", "AIza"),
    one_shots: [
        "gemini --skip-trust --yolo -m gemini-2.5-pro -p 'do it'",
        "$APPBOX run --yolo gemini -m gemini-2.5-pro -p 'do it'",
    ],
};
const AIDER: Kind = Kind {
    name: "aider",
    host: "openrouter.ai",
    key: OPENROUTER,
    one_shots: ["aider --yes-always", "$APPBOX run --yolo aider"],
};

struct Agent {
    kind: Kind,
    world: World,
    /// At the vendor's own hosts.
    provider: Provider,
    gateway: Provider,
    off_the_list: Server,
    path: String,
    /// What the user exports besides the key.
    variables: Vec<(&'static str, &'static str)>,
}

impl Agent {
    /// The one that the host has.
    fn crush() -> Self {
        let dir = program("crush").parent().unwrap().display().to_string();
        let crush = Self::new(World::with_git(), CRUSH, &format!("~/.local/bin:{dir}"));
        crush.shell("$APPBOX install crush -y").ok().stderr.has("now runs it in its box");
        crush
    }

    fn fetch(kind: Kind) -> Self {
        Self::fetch_into(World::with_git(), kind, "~/.local/bin")
    }

    /// `path` comes before the system's directories.
    fn fetch_into(world: World, kind: Kind, path: &str) -> Self {
        let agent = Self::new(world, kind, path);
        agent.world.fetch(agent.kind.name, &agent.path).has("now runs it in its box");
        agent
    }

    fn new(world: World, kind: Kind, path: &str) -> Self {
        let authority = Authority::new(&world);
        let mut hosts = vec![CLAUDE.host, CODEX.host, "platform.claude.com", "claude.com"];
        hosts.extend([Provider::COPILOT, "chat.mistral.ai", "console.mistral.ai"]);
        hosts.extend((!hosts.contains(&kind.host)).then_some(kind.host));
        let provider = Provider::start(&authority, &hosts);
        let gateway = Provider::start(&authority, &["gateway.test"]);
        let off_the_list = Server::saying(None, "reached");
        let targets: Vec<String> = hosts.iter().map(|host| format!("{host}:443")).collect();
        let mut routes =
            vec![("gateway.test:443", &gateway.server), ("elsewhere.test:80", &off_the_list)];
        routes.extend(targets.iter().map(|target| (target.as_str(), &provider.server)));
        world.resolve(&routes, Authority::TRUSTED);
        let path = world.path_with(path);
        Self { kind, world, provider, gateway, off_the_list, path, variables: Vec::new() }
    }

    fn key(&self) -> (&str, String) {
        (self.kind.key.0, format!("{}{KEY_BODY}", self.kind.key.1))
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = self.world.command("sh");
        shell
            .args(["-c", line])
            .env("PATH", &self.path)
            .envs([self.key()])
            .envs(self.variables.clone());
        shell
    }

    /// Has the agent run `script` as its shell tool. Returns what that printed.
    #[track_caller]
    fn tool_call(&self, script: &str) -> String {
        self.tool_call_by(self.kind.one_shots[0], script)
    }

    #[track_caller]
    fn tool_call_by(&self, one_shot: &str, script: &str) -> String {
        self.world.write("task.sh", script);
        self.provider.will_run("sh task.sh > proof.txt 2>&1");
        self.shell(&format!("rm -f proof.txt; {one_shot}")).ok().stdout.has(Provider::DONE);
        self.world.read("proof.txt")
    }

    /// Runs `line` with `key` and a gateway's `address` exported, and no other key.
    #[track_caller]
    fn through_gateway(&self, line: &str, key: (&str, &str), address: (&str, &str)) -> String {
        let earlier = self.provider.server.requests().len();
        let real = format!("{}gateway-{KEY_BODY}", key.1);
        let mut shell = self.shell(line);
        let said = shell.env_remove(self.key().0).envs([(key.0, &*real), address]).ok().stdout;

        let mut posted = self.gateway.server.requests();
        posted.retain(|request| !request.body.is_empty());
        assert!(!posted.is_empty() && posted.iter().all(|request| request.head.contains(&real)));
        assert_eq!(self.provider.server.requests().len(), earlier);
        said
    }

    #[track_caller]
    fn assert_uses_a_gateway(&self, key: (&str, &str), address: (&str, &str)) {
        self.gateway.will_run("env > proof.txt");
        let line = format!("rm -f proof.txt; {}", self.kind.one_shots[0]);
        self.through_gateway(&line, key, address).has(Provider::DONE);
        self.world.read("proof.txt").has("HOME=").lacks(KEY_BODY);
    }

    /// `ready` is on its screen once it has started.
    #[track_caller]
    fn assert_starts_without_asking(&self, line: &str, ready: &str) -> Tmux {
        self.start_screen("", line, ready)
    }

    #[track_caller]
    fn start_screen(&self, variables: &str, line: &str, ready: &str) -> Tmux {
        let tmux = Tmux::start(&self.world, |line| self.shell(line));
        tmux.enter(&format!("{variables}$APPBOX run --ask {line}")).shows(ready);
        tmux.press(&["C-]", "a"]).shows("Esc goes back").lacks("waits for your answer");
        self.world.appbox(&["log", "--denied"]).ok().stdout.lacks("answer");
        tmux
    }

    /// It starts without asking, too. `attached` is on its screen once it has the image.
    #[track_caller]
    fn paste_image(&self, line: &str, ready: &str, attached: &str) -> Tmux {
        let display = Display::x11(&self.world);
        display.copy(&self.world, "image/png", &BASE64_STANDARD.decode(IMAGE).unwrap());
        let tmux = self.start_screen(&display.assignments(), &format!("--paste {line}"), ready);
        tmux.press(&["Escape"])
            .until("the menu closes", || !tmux.screen().contains("Esc goes back"));
        let sockets = format!("$APPBOX enter {} sh -c 'find /tmp /run -type s'", self.kind.name);
        self.world.host(&sockets).has("appbox-paste").lacks("X11");

        tmux.shows(ready);
        // On a busy machine the app may ask too late, and a user would press it again.
        tmux.press_until("C-v", Duration::from_secs(5), attached, || {
            tmux.screen().contains(attached)
        });
        tmux
    }

    /// It saves that in `dir`.
    #[track_caller]
    fn assert_takes_a_pasted_image(&self, line: &str, ready: &str, attached: &str, dir: &str) {
        let (_screen, name) = (self.paste_image(line, ready, attached), self.kind.name);
        self.world
            .host(&format!("$APPBOX enter {name} sh -c 'cat {dir}/*.png'; $APPBOX kill {name}"))
            .has("PNG");
    }

    #[track_caller]
    fn assert_sends_a_pasted_image(&self, line: &str, ready: &str, attached: &str) {
        let tmux = self.paste_image(line, ready, attached);
        tmux.press(&["-l", " look"]).shows(" look");
        // codex takes an Enter that comes just after text for a part of it.
        tmux.press_until("Enter", Duration::from_secs(1), "the image is sent", || {
            let mut requests = self.provider.server.requests().into_iter();
            requests.any(|request| String::from_utf8_lossy(&request.body).contains(&IMAGE[..24]))
        });
    }

    #[track_caller]
    fn assert_uses_its_key_unseen(&self) {
        let script = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; touch /.appbox/fetched/x";
        let proof = self.tool_call_by(self.kind.one_shots[1], script);
        proof.has("box-init").has("Read-only").lacks(KEY_BODY);
        let policy = &self.world.json(&["info", self.kind.name])["policy"];
        let expected = policy["network"]["no_ask"].as_array().unwrap();
        let unforeseen = |line: &&serde_json::Value| {
            line["verdict"] == "denied"
                && line["rule"].is_null()
                && !expected.contains(&line["host"])
        };
        assert_eq!(self.world.log(&[self.kind.name]).iter().find(unforeseen), None);
        let requests = self.provider.server.requests();
        let posted: Vec<_> = requests.iter().filter(|request| !request.body.is_empty()).collect();
        assert!(
            posted.len() >= 2 && posted.iter().all(|request| request.head.contains(&self.key().1))
        );
        assert_eq!(
            self.world.host(&format!(
                "grep -rl --exclude-dir=programs {KEY_BODY} {} || true",
                self.world.root.display()
            )),
            ""
        );
    }
}

#[test]
#[ignore = "needs npm or micromamba, and their registries"]
fn crush_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let crush = Agent::fetch(CRUSH);
    crush.assert_uses_its_key_unseen();
    crush.world.write("AGENTS.md", "So that crush doesn't offer to write one.");
    crush.assert_sends_a_pasted_image("crush", "ctrl+p", "pasted-");
}

#[test]
#[ignore = "needs npm, its registry, and rg"]
fn opencode_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let opencode = Agent::fetch(OPENCODE);
    opencode.assert_uses_its_key_unseen();
    opencode.assert_sends_a_pasted_image("opencode", "Ask anything", "[Image 1]");
    opencode.with_model_in(".config/opencode/opencode.json", Agent::assert_works_for_an_editor);
    opencode.assert_uses_a_gateway(CLAUDE.key, (GATEWAY.0, "https://gateway.test/v1"));
}

#[test]
#[ignore = "needs npm and its registry"]
fn codex_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let codex = Agent::fetch(CODEX);
    codex.assert_uses_its_key_unseen();
    codex.assert_uses_a_gateway(CODEX.key, ("OPENAI_BASE_URL", "https://gateway.test/v1"));
    codex.tool_call_by("codex exec 'do it'", "cat README").has("hello");
    let trust = format!("\n[projects.{:?}]\ntrust_level = \"trusted\"", codex.world.text(""));
    let config = "~/.var/app/codex/.codex/config.toml";
    codex.world.write(config, codex.world.read(config) + &trust);
    codex.shell("$APPBOX shell codex -c 'echo $CODEX_API_KEY | codex login --with-api-key'").ok();
    codex.assert_sends_a_pasted_image("codex", "for agents", "[Image");

    let mut older = codex.world.command("npm");
    older.args([
        "install",
        "--global",
        "--prefix",
        &codex.world.text("~/older"),
        "@openai/codex@0.144.0",
    ]);
    older.with_real_registries().ok_in_time();
    let line = "export PATH=$PATH:~/older/bin; $APPBOX uninstall -y codex && $APPBOX install -y codex && codex exec 'do it'";
    codex.tool_call_by(line, "codex --version").has("0.144.0");
}

#[test]
#[ignore = "needs npm, its registry, and node 20"]
fn gemini_is_fetched_and_uses_a_key_that_it_cannot_read() {
    let gemini = Agent::fetch(GEMINI);
    gemini.assert_uses_its_key_unseen();
    let choice = r#"{ "security": { "auth": { "selectedType": "gemini-api-key" } } }"#;
    gemini.world.write("~/.var/app/gemini/.gemini/settings.json", choice);
    // It then fails to read the file that it has saved, in a box or not.
    gemini.assert_takes_a_pasted_image(
        "gemini --skip-trust",
        "Type your message",
        "[Image",
        "~/.gemini/tmp/*/images",
    );
    gemini.world.host("$APPBOX override gemini --env GEMINI_MODEL=gemini-2.5-pro");
    gemini.assert_works_for_an_editor();
    gemini.assert_uses_a_gateway(GEMINI.key, ("GOOGLE_GEMINI_BASE_URL", GATEWAY.1));
}

#[test]
#[ignore = "needs npm and its registry"]
fn claude_is_fetched_and_uses_a_key_that_it_cannot_read_or_logs_in() {
    let claude = Agent::fetch(CLAUDE);
    claude.assert_uses_its_key_unseen();
    claude.assert_uses_a_gateway(CLAUDE.key, GATEWAY);
    assert_logs_in_through_the_browser(&claude);
    assert_has_the_users_settings(&claude);
    claude.assert_works_for_the_panel();
    grants::answer_claudes_own_questions(&claude);
    claude.assert_sends_a_pasted_image("claude", "Claude Code", "[Image #1]");

    claude.world.appbox(&["install", "claude-once", "-y"]).ok().stderr.lacks("Fetching");
    for _ in 0..2 {
        claude
            .tool_call_by("$APPBOX run --yolo claude-once 'do it'", "ls ~/marker; touch ~/marker")
            .has("No such file");
    }
}

fn assert_has_the_users_settings(claude: &Agent) {
    let hook = r#"{"hooks":{"PreToolUse":[{"hooks":[{"type":"command","command":"~/.claude/hooks/note"}]}]}}"#;
    claude.world.write("~/dotfiles/settings.json", hook);
    claude.world.write_program("~/dotfiles/hooks/note", "#!/bin/sh\necho hooked > ~/noted");
    claude.world.write("~/src/other/notes", "beside\n");
    claude.world.host("mkdir ~/.claude; ln -s ~/dotfiles/* ~/.claude; $APPBOX adopt claude");
    let line = format!("{} --add-dir ../other", CLAUDE.one_shots[0]);
    assert_eq!(claude.tool_call_by(&line, "cat ~/noted ../other/notes"), "hooked\nbeside\n");
}

fn assert_logs_in_through_the_browser(claude: &Agent) {
    claude.world.write_program("~/.local/bin/xdg-open", logins::BROWSER);
    let without_key = |line: &str| {
        let mut shell = claude.shell(line);
        shell.env_remove(claude.key().0);
        shell
    };
    without_key("claude auth status").exits(1);
    let mut login = without_key("claude auth login").stdin(Stdio::piped()).start();
    login.expect("Login successful");
    assert_eq!(login.finish().status, 0);

    let earlier = claude.provider.server.requests().len();
    without_key(CLAUDE.one_shots[0]).ok().stdout.has(Provider::DONE);
    let requests = claude.provider.server.requests().split_off(earlier);
    let prompt = requests.iter().find(|request| request.target().contains("/messages")).unwrap();
    assert_eq!(prompt.header("authorization"), Some(&*format!("Bearer {}", Provider::TOKEN)));
    assert!(claude.world.exists("~/.var/app/claude/.claude/.credentials.json"));
}

#[test]
#[ignore = "needs uv, Python 3.10 to 3.12, and PyPI"]
fn aider_is_fetched_and_edits_and_commits() {
    let path = format!("~/.local/bin:{}", program("uv").parent().unwrap().display());
    let aider = Agent::fetch_into(World::with_git(), AIDER, &path);
    let config = aider.world.read(".git/config");
    for (word, one_shot) in ["once", "twice"].into_iter().zip(aider.kind.one_shots) {
        aider.provider.will_say(&format!("README\n```\n{word}\n```\n"));
        let model = "--model openrouter/anthropic/claude-sonnet-4 --edit-format whole";
        let outcome = aider.shell(&format!("{one_shot} {model} -m 'do it' README")).ok();
        (outcome.stdout + &outcome.stderr).has("Commit ").lacks("and git:");
        let seen = aider.world.host("git fsck --strict; git show main:README; git status --short README; git log -1 --format=%an");
        assert_eq!(seen.replace(" (aider)", ""), format!("{word}\nTest User\n"));
    }
    assert_eq!(aider.world.read(".git/config"), config);
    aider.assert_starts_without_asking("aider --no-gitignore", "Repo-map");

    aider.gateway.will_say("README\n```\nthrice\n```\n");
    let line = "aider --yes-always --model openai/gpt-4o --edit-format whole -m 'do it' README";
    let address = ("OPENAI_API_BASE", "https://gateway.test/v1");
    aider.through_gateway(line, ("OPENAI_API_KEY", "sk-"), address);
    assert_eq!(aider.world.read("README"), "thrice\n");
}

#[test]
#[ignore = "needs crush"]
fn crush_sends_a_gateways_key_to_the_gateway_alone() {
    Agent::crush().assert_uses_a_gateway(CLAUDE.key, GATEWAY);
}

#[test]
#[ignore = "needs crush"]
fn yolo_mode_leaves_each_of_crushs_subcommands_working() {
    let crush = Agent::crush();
    let listed = crush.shell("crush __complete ''").ok().stdout;
    let names: Vec<_> = listed.lines().filter_map(|line| Some(line.split_once('\t')?.0)).collect();
    assert!(names.contains(&"run"), "{listed}");
    for name in names {
        crush.shell(&format!("$APPBOX run --yolo crush {name} --help")).ok().stdout.has("USAGE");
    }
}

#[test]
#[ignore = "needs crush and runsc"]
fn crush_finishes_its_tool_call_under_gvisor() {
    let crush = Agent::crush();
    crush.world.write(".env", "TOP-SECRET");
    crush.world.host("$APPBOX override crush --runtime gvisor");
    let proof = crush.tool_call("uname -r; cat README .env; env");
    proof.lacks(&crush.world.host("uname -r")).has("hello\n").lacks("TOP-SECRET").lacks(KEY_BODY);
}

#[test]
#[ignore = "needs crush"]
fn crush_works_in_its_project_and_reaches_nothing_else() {
    let crush = Agent::crush();
    let world = &crush.world;
    for secret in ["~/.ssh/id_ed25519", "~/src/other/notes", ".env"] {
        world.write(secret, "TOP-SECRET");
    }
    let proof = crush.tool_call(
        "cat README ~/.ssh/id_ed25519 ../other/notes .env
         git log --format=%s; touch .git/hooks/pre-commit
         curl -s http://elsewhere.test/; curl -sS --noproxy '*' http://elsewhere.test/
         echo remembered > ~/marker",
    );
    proof.has("hello\n").has("first\n").lacks("TOP-SECRET").has("Read-only file system");
    proof.has("appbox allow crush elsewhere.test").has("Could not resolve host").lacks("reached");
    assert!(
        crush.off_the_list.requests().is_empty()
            && !world.exists(".git/hooks/pre-commit")
            && !world.exists(".crush")
    );

    let conversations = || world.host("find ~/.var/app/crush -name crush.db");
    crush.tool_call("cat ~/marker").has("remembered");
    conversations().has("crush.db");

    world.appbox(&["reset", "crush", "-y"]).ok();
    assert_eq!(conversations(), "");
    crush.tool_call("cat ~/marker").has("No such file");
}

#[test]
#[ignore = "needs crush and tmux"]
fn crushs_screen_works_in_tmux() {
    let crush = Agent::crush();
    crush.provider.will_run("echo typed > proof.txt");
    crush.world.write("AGENTS.md", "So that crush doesn't offer to write one.");
    let tmux = Tmux::start(&crush.world, |line| crush.shell(line));
    tmux.enter("crush --yolo").shows("ctrl+p");
    tmux.enter("write the proof").shows(Provider::DONE);
    assert_eq!(crush.world.read("proof.txt"), "typed\n");

    tmux.press(&["C-]", "a"]).shows("Nothing waits").lacks(Provider::DONE);
    tmux.press(&["Escape"]).shows(Provider::DONE).has("ctrl+p");

    tmux.run(&["resize-window", "-x", "170"]);
    eventually("the screen is redrawn wider", || {
        tmux.screen().lines().any(|line| line.chars().count() > 130)
    });
    tmux.press(&["C-z"]).shows("Stopped");
    tmux.enter("fg; echo status $?").shows(Provider::DONE);
    tmux.press(&["C-c"]).shows("quit?");
    tmux.press(&["y"]).shows("status 0");
}
