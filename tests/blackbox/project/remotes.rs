//! `--git-fetch` and `--git-push`.

use std::process::Command;

use super::live::SEEN;
use crate::support::*;

const PUSH: &[&str] = &["--git-push", "agent/*"];
const FETCH: &[&str] = &["--git-fetch"];

/// Each logged act, as its verdict, its kind and its subject.
fn acts(world: &World) -> Vec<String> {
    let lines = world.log(&[]).into_iter().filter(|line| line["via"] == "git");
    lines
        .map(|it| format!("{} {} {}", it["verdict"], it["method"], it["path"]).replace('"', ""))
        .collect()
}

fn fetches_pulls_and_pushes(world: &World) {
    world.host(&format!(
        "cd ~/colleague; {}; git tag -am v1 v1; git push -q --tags origin main; {}; git push -q origin HEAD:refs/pull/1/head",
        commit("theirs"),
        commit("proposed")
    ));
    let mut live = world.live(PUSH);
    assert_eq!(live.ask(&format!("git pull -q; {SEEN}; git tag")), "main\ntheirs\nfirst\nv1\n");
    world.awaits(
        &format!("{SEEN}; git tag; git log -1 --format=%s origin/main"),
        "main|theirs|first|v1|theirs",
    );
    assert_eq!(
        live.ask("git fetch -q origin pull/1/head; git log -1 --format=%s FETCH_HEAD"),
        "proposed\n"
    );

    live.ask(&format!("git checkout -qb agent/x; {}; git push -n origin HEAD", commit("one")))
        .has("new branch");
    Forge::branches(world).lacks("agent/x");
    live.ask("git push -u origin HEAD").has("new branch");
    live.ask(&format!("{}; git push", commit("two"))).has("..").has("agent/x -> agent/x");
    live.ask("git push").has("up-to-date");
    Forge::branches(world).has("agent/x=two|main=theirs");
    assert_eq!(world.host("git log -1 --format=%s origin/agent/x"), "two\n");

    // It has the remote's address, and nothing to log in with.
    assert_eq!(live.ask("git remote get-url origin"), world.host("git remote get-url origin"));
    let all = live.ask("env; git config -l; cat ~/.git-credentials ~/.ssh/id_ed25519; grep -r . /.appbox/git/0 .git/*");
    all.lacks(Forge::PASSWORD).lacks("PRIVATE KEY").lacks("SSH_AUTH_SOCK");
    live.ask("git ls-remote $(git remote get-url origin); echo $?").has("128");
    live.0.finish().stderr.lacks("kept");
    world.host("git config --global push.followTags true");
    world.inside(PUSH, &format!("set -e; git pull; {}; git push", commit("next-run")));
    Forge::branches(world).has("agent/x=next-run");
    acts(world)
        .join("|")
        .has("allowed fetch the list of refs")
        .has("allowed push refs/heads/agent/x");
}

#[test]
fn plain_git_fetches_pulls_and_pushes_over_https_with_no_host_or_token() {
    let world = World::with_git();
    let _forge = Forge::https(&world, "origin");
    fetches_pulls_and_pushes(&world);
}

#[test]
#[ignore = "needs ssh and sshd, and git 2.45 or later, linked as git-with-reftable"]
fn it_does_over_ssh_and_with_reftable_too() {
    for world in [World::with_git(), World::with_reftable()] {
        let _forge = Forge::ssh(&world, "origin");
        fetches_pulls_and_pushes(&world);
    }
}

#[test]
fn a_push_goes_only_to_a_matching_branch_and_only_forwards() {
    let world = World::with_git();
    let forge = Forge::https(&world, "origin");
    let mut live = world.live(PUSH);
    live.ask(&format!(
        "git checkout -qb agent/x; {}; git push origin HEAD; git tag v1",
        commit("one")
    ));
    let requests = forge.server.requests().len();
    for (arguments, why) in [
        ("HEAD:main", "--git-push main"),
        ("HEAD:agentx", "only agent/*"),
        ("-f main:agent/x", "--git-push never forces"),
        ("+main:agent/x", "--git-push never forces"),
        ("--force-with-lease main:agent/x", "--git-push never forces"),
        (":agent/x", "--git-push never deletes"),
        ("v1", "--git-push allows only branches"),
        ("HEAD:refs/for/agent/x", "--git-push allows only branches"),
    ] {
        live.ask(&format!("git push origin {arguments}; echo exit $?")).has(why).has("exit 1");
    }
    assert_eq!(forge.server.requests().len(), requests);
    assert_eq!(acts(&world).iter().filter(|act| act.starts_with("denied push")).count(), 8);

    live.ask("git push origin main:agent/x; echo exit $?").has("non-fast-forward").has("exit 1");
    live.ask("git push origin HEAD:main HEAD:agent/y; echo exit $?")
        .has("new branch")
        .has("exit 1");
    assert_eq!(Forge::branches(&world), "agent/x=one|agent/y=one|main=first");

    world
        .boxed(&["--git", "commit"], "git push origin HEAD:agent/z")
        .fails(128, "--git-push PATTERN");
    assert_eq!(world.boxed(&["--git", "commit"], "git fetch -q .").ok().stderr, "");
    world.boxed(FETCH, "git fetch && git push origin HEAD:agent/z").fails(1, "--git-push agent/z");
    world.boxed(&[PUSH, &["--git-fetch=false"]].concat(), "git fetch").fails(128, "--git-fetch");
    world.boxed(&[PUSH, &["--review"]].concat(), "true").fails(125, "around the review");
    world
        .boxed(
            &["--preset=work", "--allow-host=!@packages", "--review"],
            "git push origin HEAD:agent/z",
        )
        .fails(1, "--review");
    world.boxed(&[FETCH, &["--git=write"]].concat(), "true").fails(125, "--git commit");
    world.boxed(&["--git-push", "a b"], "true").fails(125, "not a pattern for branches");
    Forge::branches(&world).lacks("agent/z");
}

#[test]
fn the_app_chooses_neither_the_server_nor_what_it_is_asked() {
    let world = World::with_git();
    let (forge, other) = (Forge::https(&world, "origin"), Server::saying(None, "reached"));
    let mut live = world.live(PUSH);
    let url = format!("http://127.0.0.1:{}/x", other.port);
    live.ask(&format!("git remote add own {url}; git config remote.own.vcs appbox; git push own HEAD:refs/heads/agent/x"))
        .has("no remote own");
    live.ask(&format!("git fetch appbox::{url}")).has("no remote");
    live.ask(&format!("git remote set-url origin {url}; git push origin HEAD:refs/heads/agent/x"))
        .has("new branch");
    assert!(other.requests().is_empty());

    let (head, requests) = (world.host("git rev-parse HEAD"), forge.server.requests().len());
    let say = |line: &str| format!("printf '%s\\n\\n' '{line}' | git-remote-appbox origin");
    for name in ["refs/heads/TOP-SECRET", "--upload-pack=x", "main:refs/heads/main"] {
        live.ask(&say(&format!("fetch {} {name}", head.trim()))).has("no such ref");
    }
    live.ask(&say("push HEAD:refs/heads/agent/../main")).has("only branches");
    live.ask(&say("push HEAD^{tree}:refs/heads/agent/tree")).has("not a commit");
    let broken = "$(git commit-tree -m bad $(printf '100644 blob %s\\t.GIT' $(git rev-parse HEAD:README) | git mktree))";
    live.ask(&format!("git push origin {broken}:refs/heads/agent/bad")).has("hasDotgit");
    assert_eq!(forge.server.requests().len(), requests);
}

#[test]
fn a_transfer_runs_no_hook_and_no_program_that_a_box_can_have_written() {
    let world = World::with_git();
    let _forge = Forge::https(&world, "origin");
    let trap = format!("#!/bin/sh\ntouch {} 2>/dev/null; exit 0", world.text("~/ran"));
    for path in [
        "trap",
        ".git/hooks/pre-push",
        ".git/hooks/reference-transaction",
        "~/hooks/pre-push",
        "~/helper",
    ] {
        world.write_program(path, &trap);
    }
    world.host("git config --global core.hooksPath ~/hooks; git config core.fsmonitor $PWD/trap; git config include.path ../included");
    world.write("included", format!("[credential]\nhelper = !{}\n", world.text("~/helper")));
    let push = |branch: &str| {
        world
            .boxed(PUSH, &format!("git push -q origin HEAD:refs/heads/agent/{branch} && git fetch"))
    };
    push("one").ok();

    let (in_reach, not_obeyed) =
        ("where a box has been able to write", "appbox does not obey it there");
    for (scope, key, value, why) in [
        ("--local", "credential.helper", "$PWD/trap", in_reach),
        ("--global", "core.askPass", "\"sh $PWD/trap\"", in_reach),
        ("--local", "credential.helper", "'!touch ~/ran; true'", not_obeyed),
        ("--local", "credential.helper", "'store --file=../git/leak'", not_obeyed),
        ("--local", "credential.helper", "\"cache --timeout=5 --'s'ocket=../git/x\"", not_obeyed),
        ("--local", "core.sshCommand", "'ssh -F ~/.git-credentials'", not_obeyed),
        ("--local", "core.sshCommand", "sh", not_obeyed),
        ("--local", "core.sshCommand", "'ssh -F ../git/config'", not_obeyed),
        (
            "--local",
            "core.sshCommand",
            "'ssh -F /proc/self/cwd/../git/ssh_config'",
            "git's core.sshcommand",
        ),
        ("--local", "core.sshCommand", "'ssh -o ProxyCommand=x'", not_obeyed),
        ("--local", "core.sshCommand", "'ssh -o UserKnownHostsFile=~/.profile'", not_obeyed),
        ("--local", "remote.origin.receivepack", "sh", not_obeyed),
        ("--local", "http.cookieFile", "~/.profile", not_obeyed),
        ("--local", "http.proxy", "127.0.0.1:1", not_obeyed),
        ("--local", "url.../git.insteadOf", "$(git remote get-url origin)", "where a box may have"),
    ] {
        world.host(&format!("git config {scope} {key} {value}"));
        push("two").fails(1, why);
        world.host(&format!("git config {scope} --unset {key}"));
    }
    world.host(r#"cp .git/config ~/config; printf '[credential "helper\0"]\nusername = "!touch ~/ran #"\n' >> .git/config"#);
    push("two").ok();
    assert!(!world.exists("~/ran"));
    world.host("cp ~/config .git/config; git config credential.helper store; git config http.postBuffer 9999999; git config core.sshCommand 'ssh -q -i $HOME/key -oIdentitiesOnly=yes -F ~/.ssh/config'");
    push("two").ok();

    // The user's own command does run, and a repository that a box can write is no remote.
    world.host("git config --global --add credential.helper '!touch ~/ran; true'");
    push("three").ok();
    assert!(world.exists("~/ran"));
    world.host("git clone -q --bare . inner.git; git remote add inner inner.git; git remote add near ~/forge/shop.git");
    world
        .boxed(FETCH, "git fetch near && git fetch inner")
        .fails(128, "where a box may have written");
    world.host(r#"git worktree add -q ../linked; git remote add linked ../linked; git remote add odd "file:///none@[x]$PWD/inner.git""#);
    for remote in ["linked", "odd"] {
        world
            .boxed(FETCH, &format!("git fetch {remote}"))
            .fails(128, "where a box may have written");
    }
}

#[test]
fn settings_that_are_included_for_this_project_count_and_those_for_another_do_not() {
    let world = World::with_git();
    let _forge = Forge::https(&world, "origin");
    world.write(
        "~/login",
        format!(
            "[credential]\nhelper = \"!echo username=me; echo password={}; :\"\n",
            Forge::PASSWORD
        ),
    );
    world.write("~/trust", "[http]\nsslCAInfo = ~/forge/ca.pem\n");
    world.write("~/src/other/settings", "[user]\nname = Other\n");
    world.host(
        "git config --global --remove-section credential; git config --global --remove-section http
         git config --global includeIf.gitdir:~/src/other/.path ~/src/other/settings; (cd ../other; $APPBOX exec true)
         git config --global includeIf.gitdir:~/src/shop/.path ~/login",
    );
    world.boxed(FETCH, "git fetch").fails(128, "certificate");
    world.host("git config includeIf.gitdir:~/src/.path ~/trust");
    world.boxed(FETCH, "git fetch").ok();
}

#[test]
fn a_transfer_that_the_app_gives_up_holds_no_commit_back() {
    let (world, (server, accept)) = (World::with_git(), Server::manual());
    world.host(&format!("git remote add origin http://127.0.0.1:{}/x", server.port));
    let mut live = world.live(FETCH);
    live.ask("setsid git fetch & fetch=$!");
    let _stalled = accept();
    live.ask(&format!("kill -9 -$fetch; {}", commit("its")));
    world.awaits(SEEN, "main|its|first");
}

#[test]
fn a_pull_that_is_checked_first_connects_no_more_often() {
    let world = World::with_git();
    let _forge = Forge::https(&world, "origin");
    world.write(".env", "SECRET");
    world.host(&format!("cd ~/colleague; {}; git push -q", commit("theirs")));
    world.inside(FETCH, "git pull -q");
    assert_eq!(acts(&world).len(), 2);
    world.host("cd ~/colleague; echo A=1 > .env; git add .; git commit -qm env; git push -q");
    world.boxed(FETCH, "git pull").fails(1, "git pull was not started");
    assert_eq!(world.host("git log -1 --format=%s; cat .env"), "theirs\nSECRET");
}

#[test]
fn the_new_permissions_show_and_can_be_undone() {
    let world = World::with_git().without_package_managers();
    world
        .install("demo", "[project]\ngit_push = [\"agent/*\"]\ngit_sign = true\n")
        .stderr
        .has("push, never by force, to the branches agent/*")
        .has("signed");
    world
        .appbox(&["explain", "demo"])
        .ok()
        .stdout
        .has("may have your git push")
        .has("may have its commits");
    let project = || world.json(&["info", "demo"])["policy"]["project"].clone();
    let acts = |it: serde_json::Value| {
        format!("{} {} {} {}", it["git"], it["git_fetch"], it["git_push"], it["git_sign"])
    };
    assert_eq!(acts(project()), r#""commit" true ["agent/*"] true"#);
    world
        .appbox(&[
            "override",
            "demo",
            "--git-push",
            "!agent/*",
            "--git-fetch=false",
            "--git-sign=false",
        ])
        .ok();
    assert_eq!(acts(project()), r#""commit" false [] false"#);
    world.appbox(&["override", "demo", "--reset", "--git", "read"]).ok();
    assert_eq!(acts(project()), r#""read" false [] false"#);
}

#[test]
#[ignore = "needs ssh, sshd and tmux"]
fn a_passphrase_is_asked_of_the_user_and_the_app_sees_none_of_it() {
    let world = World::with_git();
    let _forge = Forge::ssh(&world, "origin");
    world.host("ssh-keygen -qpf ~/.ssh/id_ed25519 -N open-sesame");
    let script =
        "stty raw -echo; printf 'the app draws'; cat > heard & for name in yes no again; do
        git push origin HEAD:refs/heads/agent/$name >>said 2>&1; done; printf ' and is done'; wait";
    world.write("app.sh", script.replace("cat >", "cat </dev/tty >"));
    let shell = |line: &str| -> Command {
        let mut shell = world.command("sh");
        shell.args(["-c", line]);
        shell
    };
    let tmux = Tmux::start(&world, shell);
    tmux.enter("$APPBOX exec --git-push 'agent/*' sh app.sh");
    tmux.shows("Enter passphrase")
        .has("wants to push refs/heads/agent/yes to origin")
        .lacks("the app draws");
    tmux.press(&["open-", "C-]", "a"]).shows("Enter passphrase");
    tmux.press(&["sesame", "Enter"]).shows("agent/no");
    tmux.shows("Enter passphrase");
    tmux.press(&["C-c"]).shows("the app draws and is done");
    tmux.press(&["x"]);
    eventually("the app has the keyboard again", || world.read("heard") == "x");
    world
        .read("said")
        .has("new branch")
        .has("has refused it")
        .has("has just refused")
        .lacks("passphrase");
    assert_eq!(Forge::branches(&world), "agent/yes=first|main=first");

    // With no terminal, nothing waits.
    world.boxed(PUSH, "git fetch").fails(128, "Permission denied");
}

#[test]
#[ignore = "needs gh"]
fn gh_works_with_a_placeholder_for_its_token() {
    let world = World::with_git();
    let token = "gho_madeUp0123456789abcdefghijklmnopqrst";
    world.write(
        "~/.config/gh/hosts.yml",
        format!("github.com:\n    oauth_token: {token}\n    user: me\n"),
    );
    world.write("~/.config/gh/config.yml", "version: \"1\"\n");
    let tls = Authority::new(&world).serving(&["api.github.com"]);
    let api =
        Server::http(tls, |_| Server::response("200 OK", "application/json", r#"{"login":"me"}"#));
    world.resolve(&[("api.github.com:443", &api)], Authority::TRUSTED);
    world.host("git remote add origin git@github.com:me/shop.git");
    // As the manual has it.
    world.install("demo", "");
    world.write(
        "~/.config/appbox/overrides/demo.toml",
        r#"[project]
git_push = ["agent/*"]

[secrets.GH_TOKEN]
from = { command = ["gh", "auth", "token"] }
hosts = ["api.github.com"]
provider = false

[network]
deny = ["PUT,PATCH,DELETE api.github.com/**"]
"#,
    );
    let said = world
        .run("demo", "gh api 'repos/{owner}/{repo}/pulls' -f title=x; gh auth token; env")
        .ok()
        .stdout;
    said.has(r#"{"login":"me"}"#).lacks(token);
    world.run("demo", "gh api -X DELETE repos/me/shop").fails(1, "403");
    let requests = api.requests();
    assert_eq!((requests.len(), requests[0].target()), (1, "/repos/me/shop/pulls"));
    requests[0].header("authorization").unwrap().has(token);
}
