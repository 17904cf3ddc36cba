//! Boxes at work as agents' are: each uses a secret and a hidden login, asks for hosts, commits, and
//! has checkpoints of its project.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Dice, FILL, ROUNDS, alone, boxes, kill};
use crate::secrets::hidden_logins::{CLIENT, MANIFEST};
use crate::support::*;

const KEY: &str = "sk-or-v1-R3ALvalue0123456789abcdefghij";

const USE_CREDENTIALS: &str = "refresh; call; curl -sS -H \"X-Key: $KEY\" https://keyed.test/";

/// The start of a run, and so what `undo` must bring back.
const FIRST_FILES: &str =
    "git init -qb main; echo hello > README; git add .; git commit -qm first; seq 9999 > unsaved";

struct Agent {
    project: String,
    shell: Live,
    /// The subjects of the commits that its git has said are made.
    commits: Vec<String>,
}

impl Agent {
    /// What it has printed since it was last asked.
    fn ask(&mut self, script: &str) -> String {
        let said = self.shell.ask(script);
        self.hear(&said);
        said
    }

    fn hear(&mut self, said: &str) {
        said.lacks(Issuer::TRACE).lacks(KEY);
        self.commits.extend(said.lines().filter_map(|it| it.strip_prefix("made ")).map(Into::into));
    }

    /// Does not wait for the script to end.
    fn begin(&mut self, script: &str) {
        self.shell.0.send_line(script);
    }
}

struct Soak {
    world: World,
    dice: Dice,
    agents: Vec<Agent>,
    /// Those that no box has had an answer for yet.
    new_hosts: Vec<String>,
    /// Counts the steps, to name their commits.
    step: usize,
    /// How long this machine takes for all agents to work and for their commits to arrive.
    pace: Duration,
}

impl Soak {
    fn command(&self, project: &str, script: &str) -> Command {
        let flags = ["--ask", "--checkpoint", "--git", "commit"];
        let mut launch =
            self.world.appbox(&[&["run"], &flags[..], &["demo", "-c", script]].concat());
        launch.current_dir(project);
        launch
    }

    fn launch(&self, project: String, commits: Vec<String>) -> Agent {
        let mut shell = Live::start(self.command(&project, "exec sh"));
        // The boxes share a home, and their shells have the same process id.
        shell.ask(&CLIENT.replace("$$", "${PWD##*/}"));
        Agent { project, shell, commits }
    }

    /// A script for a box, which commits a new file and says so.
    fn new_commit(&mut self) -> String {
        self.step += 1;
        let name = format!("its{}", self.step);
        format!("{} && echo made {name}", commit(&name))
    }

    /// All that a fault can cut short. Nobody ever allows the host.
    fn work(&mut self) -> String {
        let waiting = "curl -s http://denied.test/ > /dev/null &";
        format!("{waiting} {}; {USE_CREDENTIALS}; kill $! 2> /dev/null", self.new_commit())
    }

    /// Waits until the user's side has every commit of the agent's on its branch, with a clean status.
    fn await_commits(world: &World, agent: &Agent) {
        let mut user = world.live_shell();
        user.ask(&format!("cd {}", agent.project));
        let names = agent.commits.join(" ");
        let missing = format!("for name in {names}; do git cat-file -e main:$name; done");
        user.awaits(&format!("{missing}; git status --short -- README {names}"), "");
    }

    /// Has every box do each thing, all at once, and expects it to work.
    fn exercise(&mut self) {
        let script = format!("{USE_CREDENTIALS}; {}", self.new_commit());
        let started = Instant::now();
        self.agents.iter_mut().for_each(|agent| agent.begin(&script));
        for agent in &mut self.agents {
            agent.ask("").has("saved").has("welcome").has("right key").has("made its");
            Self::await_commits(&self.world, agent);
        }
        self.pace = started.elapsed();

        let mine = format!("mine{}", self.step);
        for agent in &mut self.agents {
            self.world.host(&format!("cd {}; {}", agent.project, commit(&mine)));
        }
        for agent in &mut self.agents {
            agent.shell.awaits(&format!("git log -1 --format=%s; git status -s {mine}"), &mine);
        }
        self.ask_for_a_host();
    }

    fn ask_for_a_host(&mut self) {
        let host = self.new_hosts.pop().unwrap();
        self.agents.iter_mut().for_each(|agent| agent.begin(&format!("curl -sS http://{host}/")));
        let waiting = format!("waiting {host}");
        eventually("every box waits", || {
            self.world.requests().iter().filter(|it| **it == waiting).count() == self.agents.len()
        });
        self.world.appbox(&["allow", "demo", &host, "--once"]).ok();
        self.agents.iter_mut().for_each(|agent| assert_eq!(agent.ask(""), "served"));
    }

    fn kill_daemon(&mut self) {
        let (daemon, work) = (self.world.daemon_pid().unwrap(), self.work());
        self.agents.iter_mut().for_each(|agent| agent.begin(&work));
        self.dice.pick_moment(self.pace);
        kill(daemon);
        for agent in &mut self.agents {
            agent.ask("").has("made its");
            Self::await_commits(&self.world, agent);
        }
    }

    /// Half of them, each at its work or its exit, and then again while it starts.
    fn kill_supervisors(&mut self) {
        for _ in 0..self.agents.len().div_ceil(2) {
            let at = self.dice.roll(self.agents.len());
            let (mut victim, work) = (self.agents.swap_remove(at), self.work());
            victim.begin(&work);
            if self.dice.roll(2) == 0 {
                victim.begin("exit");
            }
            let pace = self.pace / (self.agents.len() as u32 + 1);
            self.dice.pick_moment(2 * pace);
            victim.shell.0.signal(Signal::KILL);
            let said = victim.shell.0.finish().stdout;
            victim.hear(&said);

            let mut starting = self.command(&victim.project, "exec sleep 999").start();
            self.dice.pick_moment(pace);
            starting.signal(Signal::KILL);
            assert_eq!(starting.finish().status, -9);

            let agent = self.launch(victim.project, victim.commits);
            Self::await_commits(&self.world, &agent);
            self.agents.push(agent);
        }
    }

    /// Each box has a commit on its way out and a change to save when the disk fills, and one exits.
    fn with_a_full_disk(&mut self) {
        let script = self.new_commit();
        for agent in &mut self.agents {
            self.world.host(&format!("cd {}; cp -p .git/index .git/index.lock", agent.project));
            agent.ask(&script).has("made its");
        }
        self.world.host(&format!("{FILL}; rm ~/work/*/.git/index.lock; {FILL}"));
        let work = self.work();
        for agent in &mut self.agents {
            agent.ask(&format!("rm unsaved; {work}"));
        }
        kill(self.world.daemon_pid().unwrap());
        self.ask_for_a_host();

        let mut last = self.agents.pop().unwrap();
        self.world.host(FILL);
        last.shell.0.finish();
        // Another box may give a little room back at any time.
        eventually("a launch finds no room", || {
            self.world.host(FILL);
            let launch = self.command(&last.project, "true").run();
            let has_failed = launch.status == 125 && launch.stderr.contains("No space left");
            assert!(has_failed || launch.status == 0, "{}", launch.stderr);
            has_failed
        });
        self.world.host("rm ~/filler");
        self.agents.push(self.launch(last.project, last.commits));
        self.agents.iter().for_each(|agent| Self::await_commits(&self.world, agent));
    }
}

#[test]
fn no_fault_shows_a_secret_or_loses_a_login_a_commit_or_a_checkpoint() {
    alone(soak);
}

fn soak() {
    let (world, issuer) = (World::with_git(), Issuer::default());
    let mock = issuer.clone();
    let tls = Authority::new(&world).serving(&["api.test", "login.test", "keyed.test"]);
    let provider = Server::http(tls, move |request| match request.header("x-key") {
        Some(KEY) => Issuer::echo("right key", request),
        _ => mock.serve(request),
    });
    let (new, denied) = (Server::saying(None, "served"), Server::saying(None, "reached"));
    let new_hosts: Vec<String> = (0..4 * ROUNDS).map(|at| format!("new{at}.test:80")).collect();
    let mut routes: Vec<_> = new_hosts.iter().map(|host| (host.as_str(), &new)).collect();
    routes.extend(["api.test:443", "login.test:443", "keyed.test:443"].map(|it| (it, &provider)));
    routes.push(("denied.test:80", &denied));
    let more = "[ask]\nseconds = 600\n[checkpoints]\nseconds = 1\nkeep = 1000";
    world.resolve(&routes, &format!("{}\n{more}", Authority::TRUSTED));
    world.install("demo", &format!("{MANIFEST}[secrets.KEY]\nhosts = [\"keyed.test\"]"));
    world.host(&format!("$APPBOX override demo --hide-login; echo {KEY} | $APPBOX secret set KEY"));
    world.run("demo", &format!("{CLIENT} login")).ok().stdout.has("saved");

    let mut soak = Soak {
        world,
        dice: Dice::new(),
        agents: Vec::new(),
        new_hosts,
        step: 0,
        pace: Duration::ZERO,
    };
    for at in 0..boxes().div_ceil(3) {
        let project = soak.world.text(&format!("~/work/{at}"));
        soak.world.host(&format!("mkdir -p {project}; cd {project}; {FIRST_FILES}"));
        soak.agents.push(soak.launch(project, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for fault in [Soak::kill_daemon, Soak::kill_supervisors] {
            soak.exercise();
            fault(&mut soak);
        }
    }
    soak.with_a_full_disk();
    soak.exercise();

    let Soak { world, agents, .. } = soak;
    for mut agent in agents {
        assert_eq!(agent.shell.0.finish().status, 0);
        assert_nothing_is_lost(&world, &agent.project);
    }
    assert!(issuer.state().refreshes as usize > ROUNDS && !issuer.state().has_seen_reuse);
    let holders = world.host(&format!("cd; grep -rle {} -e {KEY} . ../run | sort", Issuer::TRACE));
    assert_eq!(
        holders,
        "./.local/share/appbox/logins/demo/tokens.json\n./.local/share/appbox/secrets/KEY\n"
    );
    assert_eq!(world.host("$APPBOX ps --json; ls $XDG_RUNTIME_DIR/appbox/boxes"), "[]\n");
    // The server that nothing has reached can be reached.
    assert_eq!(denied.connections(), 0);
    assert_eq!(world.inside(&["--allow-host", "denied.test"], "curl -s denied.test"), "reached");
}

/// The repository is sound, no work waits, and every checkpoint can be put back, down to the first.
fn assert_nothing_is_lost(world: &World, project: &str) {
    let user = |script: &str| world.host(&format!("cd {project}; {script}"));
    let left = "git fsck --strict --no-dangling; find .git -name '*.lock'; $APPBOX commits --json";
    assert_eq!(user(left), "[]\n");
    let all = world.json(&["changes", "--list", "--project", project]);
    let mut ids: Vec<u64> =
        all.as_array().unwrap().iter().map(|it| it["id"].as_u64().unwrap()).collect();
    ids.sort();
    for id in ids.into_iter().rev() {
        user(&format!("$APPBOX undo -y --to {id}"));
    }
    assert_eq!(user("ls; cat README; tail -1 unsaved"), "README\nunsaved\nhello\n9999\n");
}
