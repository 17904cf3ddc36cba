//! The README's first commands and the recipes, taken from those pages and run with a real agent.

use super::{Agent, CRUSH, KEY_BODY};
use crate::support::*;

/// The first block of code in `language` below `heading`.
fn block(page: &str, heading: &str, language: &str) -> String {
    let (_, section) = page.split_once(heading).unwrap();
    let (_, code) = section.split_once(&format!("```{language}\n")).unwrap();
    code.split_once("```").unwrap().0.into()
}

fn recipe(heading: &str, language: &str) -> String {
    block(include_str!("../../../docs/recipes.md"), &format!("## {heading}"), language)
}

/// On `PATH`, and not yet installed.
fn unboxed_crush() -> Agent {
    let world = World::with_git().without_package_managers();
    world.host(&format!(
        "/bin/ln -s {} /bin/env /bin/basename ~/system/",
        program("crush").display()
    ));
    Agent::new(world, CRUSH, "~/.local/bin")
}

fn crush() -> Agent {
    let crush = unboxed_crush();
    crush.shell("$APPBOX install crush --preset work -y").ok();
    crush
}

impl Agent {
    /// With each of its questions answered yes.
    #[track_caller]
    fn follow(&self, recipe: &str) -> String {
        let script = recipe.replace("appbox install", "appbox install -y");
        self.shell(&format!("set -e; appbox() {{ $APPBOX \"$@\"; }}\n{script}")).ok().stdout
    }
}

#[test]
#[ignore = "needs crush and tmux"]
fn the_readme_leads_to_a_tool_call_and_its_undoing() {
    let crush = unboxed_crush();
    let world = &crush.world;
    world.host(&format!("/bin/ln -s $APPBOX {} ~/system/", program("tmux").display()));
    world.write("AGENTS.md", "So that crush doesn't offer to write one.");
    world.write(".env", "SECRET=mine");
    crush.provider.will_run("cat .env > proof.txt; rm README");
    let code = block(include_str!("../../../README.md"), "Then", "sh");
    let lines: Vec<&str> =
        code.lines().map(|line| line.split(" #").next().unwrap().trim()).collect();
    let [install, run, undo] = lines[..] else { panic!("{code}") };

    let tmux = Tmux::start(world, |line| crush.shell(line));
    tmux.enter(install).shows("[y/N]");
    tmux.enter("y").shows("now runs it in its box");
    tmux.enter(&format!("{run}; echo status $?")).shows("ctrl+p");
    tmux.enter("tidy up").shows(Provider::DONE);
    world.read("proof.txt").has("SECRET=").lacks("mine");
    assert!(!world.exists("README"));
    tmux.press(&["C-c"]).shows("quit?");
    tmux.press(&["y"]).shows("status 0");
    tmux.enter(&format!("{undo}; echo undone $?")).shows("restore  README");
    tmux.enter("y").shows("undone 0");
    assert_eq!((world.read("README"), world.exists("proof.txt")), ("hello\n".into(), false));
}

#[test]
#[ignore = "needs crush"]
fn the_recipe_for_a_gateway_works() {
    let crush = crush();
    crush.gateway.will_run("env > proof.txt");
    let recipe =
        recipe("A company's gateway", "sh").replace("gateway.corp.example", "gateway.test");
    crush.follow(&format!("unset {}; {recipe}", CRUSH.key.0)).has(Provider::DONE);
    crush.world.read("proof.txt").has("ANTHROPIC_API_KEY=").lacks("your-key");
    crush.gateway.server.requests().last().unwrap().head.has("your-key");
    assert!(crush.provider.server.requests().is_empty());
}

#[test]
#[ignore = "needs crush"]
fn the_recipe_for_a_local_model_works() {
    let (crush, model) = (crush(), Provider::without_tls());
    let recipe = |language| {
        recipe("A local model", language).replace("11434", &model.server.port.to_string())
    };
    crush.world.write("~/.config/crush/crush.json", recipe("json"));
    model.will_run("env curl -s http://api.openai.com/ > proof.txt");
    crush.follow(&format!("unset {}; {}", CRUSH.key.0, recipe("sh"))).has(Provider::DONE);
    crush.world.read("proof.txt").has("denies it");
}

#[test]
#[ignore = "needs crush"]
fn the_recipe_for_a_database_works() {
    let (crush, database) = (crush(), Server::saying(None, "rows"));
    let port = database.port.to_string();
    crush.world.write(".env", format!("DATABASE_URL=http://localhost:{port}\nOTHER={KEY_BODY}"));
    let test = ". ./.env; curl -s $DATABASE_URL; cat .env";
    crush.world.write("test.sh", test);
    crush.provider.will_run("sh test.sh > proof.txt");
    crush.follow(&recipe("A database", "sh").replace("5432", &port));
    crush.world.read("proof.txt").has("rows").has("OTHER=").lacks(KEY_BODY);
    let elsewhere = format!(
        "cd ..; git init -q other; cd other; $APPBOX shell crush -c 'curl localhost:{port}'"
    );
    crush.shell(&elsewhere).exits(7);
}

#[test]
#[ignore = "needs crush"]
fn the_recipe_for_two_clients_works() {
    let mut crush = crush();
    crush.world.host("git init -q ~/clients/shop; git init -q ~/clients/bank");
    crush.follow(&recipe("Two clients", "sh"));
    crush.variables =
        vec![("SHOP_TOKEN", "made-up-shop-token"), ("BANK_TOKEN", "made-up-bank-token")];
    for (own, other) in [("shop", "bank"), ("bank", "shop")] {
        crush
            .provider
            .will_run(&format!("echo > ~/history-{own}; (env; echo ~/history-*) > proof.txt"));
        crush.follow(&format!("cd ~/clients/{own}; crush run 'do it'"));
        let seen = crush.world.read(&format!("~/clients/{own}/proof.txt")).to_lowercase();
        seen.has(&format!("{own}_token=")).has(&format!("history-{own}")).lacks("made-up-");
        seen.lacks(&format!("{other}_token")).lacks(&format!("history-{other}"));
    }
}

#[test]
#[ignore = "needs crush"]
fn the_recipe_for_parallel_agents_works() {
    let crush = crush();
    crush.provider.will_run(&format!("task=$(basename $PWD); {}", commit("$task")));
    crush.follow(&recipe("Agents in parallel", "sh"));
    assert_eq!(crush.world.host("git ls-files; git status --short"), "README\nlogin\nsearch\n");
}
