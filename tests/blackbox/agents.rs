//! Real agents, started by name, against a stand-in for their provider.

use std::process::Command;

use crate::support::*;

/// What the two keys have after their prefixes.
const KEY_BODY: &str = "made-up-0123456789abcdefghijklmnop";

struct Agent {
    world: World,
    provider: Provider,
    off_the_list: Server,
    path: String,
    one_shot: &'static str,
}

impl Agent {
    fn crush() -> Self {
        Self::install("crush", "openrouter.ai", "crush run -q 'do it'")
    }

    fn claude() -> Self {
        Self::install(
            "claude",
            "api.anthropic.com",
            "claude -p 'do it' --dangerously-skip-permissions",
        )
    }

    fn install(name: &str, host: &str, one_shot: &'static str) -> Self {
        let world = World::with_git();
        let provider = Provider::start(&Authority::new(&world), &[host]);
        let off_the_list = Server::saying(None, "reached");
        let routes = [
            (&*format!("{host}:443"), &provider.server),
            ("platform.claude.com:443", &off_the_list),
            ("elsewhere.test:80", &off_the_list),
        ];
        world.resolve(&routes, Authority::TRUSTED);
        let path =
            world.path_with(&format!("~/.local/bin:{}", program(name).parent().unwrap().display()));
        world
            .appbox(&["install", name, "-y"])
            .env("PATH", &path)
            .ok()
            .stderr
            .has("now runs it in its box");
        Self { world, provider, off_the_list, path, one_shot }
    }

    fn key(&self) -> (&str, String) {
        let is_crush = self.one_shot.starts_with("crush");
        let (name, prefix) = if is_crush {
            ("OPENROUTER_API_KEY", "sk-or-v1-")
        } else {
            ("ANTHROPIC_API_KEY", "sk-ant-api03-")
        };
        (name, format!("{prefix}{KEY_BODY}"))
    }

    fn shell(&self, line: &str) -> Command {
        let mut shell = self.world.command("sh");
        shell.args(["-c", line]).env("PATH", &self.path).envs([self.key()]);
        shell
    }

    /// Has the agent run `script` as its shell tool. Returns what that printed.
    #[track_caller]
    fn tool_call(&self, script: &str) -> String {
        self.world.write("task.sh", script);
        self.provider.will_run("sh task.sh > proof.txt 2>&1");
        self.shell(&format!("rm -f proof.txt; {}", self.one_shot)).ok().stdout.has(Provider::DONE);
        self.world.read("proof.txt")
    }

    #[track_caller]
    fn assert_uses_its_key_unseen(&self) {
        self.tool_call("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
            .has("-appbox")
            .lacks(KEY_BODY);
        let requests = self.provider.server.requests();
        let posted: Vec<_> = requests.iter().filter(|request| !request.body.is_empty()).collect();
        assert!(
            posted.len() >= 2 && posted.iter().all(|request| request.head.contains(&self.key().1))
        );
        assert_eq!(
            self.world.host(&format!("grep -rl {KEY_BODY} {} || true", self.world.root.display())),
            ""
        );
    }
}

#[test]
#[ignore = "needs crush"]
fn crush_uses_a_key_that_it_cannot_read() {
    Agent::crush().assert_uses_its_key_unseen();
}

#[test]
#[ignore = "needs claude"]
fn claude_uses_a_key_that_it_cannot_read() {
    Agent::claude().assert_uses_its_key_unseen();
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
    let mut server = crush
        .shell(&format!("exec {} -S tmux.sock -f /dev/null -D", program("tmux").display()))
        .start();
    let tmux = |args: &[&str]| {
        crush
            .world
            .command(program("tmux"))
            .args(["-uN", "-S", "tmux.sock"])
            .args(args)
            .env("PATH", &crush.path)
            .run()
    };
    let screen = || tmux(&["capture-pane", "-p"]).stdout;
    let shows =
        |text: &str| eventually(&format!("the screen shows {text:?}"), || screen().contains(text));
    eventually("tmux starts", || {
        tmux(&["new-session", "-d", "-x", "120", "-y", "40", "sh"]).status == 0
    });

    tmux(&["send-keys", "crush --yolo", "Enter"]);
    shows("ctrl+p");
    tmux(&["send-keys", "-l", "write the proof"]);
    shows("write the proof");
    tmux(&["send-keys", "Enter"]);
    shows(Provider::DONE);
    assert_eq!(crush.world.read("proof.txt"), "typed\n");

    tmux(&["resize-window", "-x", "170"]);
    eventually("the screen is redrawn wider", || {
        screen().lines().any(|line| line.chars().count() > 130)
    });
    tmux(&["send-keys", "C-z"]);
    shows("Stopped");
    tmux(&["send-keys", "fg; echo status $?", "Enter"]);
    shows(Provider::DONE);
    tmux(&["send-keys", "C-c"]);
    shows("quit?");
    tmux(&["send-keys", "y"]);
    shows("status 0");
    tmux(&["kill-server"]);
    server.finish();
}
