//! Real agents that commit, sign and push beside the user.

use super::grants::answer_claudes_own_questions;
use super::{Agent, CLAUDE, CODEX, KEY_BODY};
use crate::support::*;

/// It commits, waits to see the user's commit, builds on that, and pushes both ways.
const TASK: &str = r#"exec >proof.txt 2>&1; set -ex
    name=$APPBOX_APP; echo $name > $name; git add $name; git commit -qm $name
    until git log --format=%s main | grep -q mine; do sleep 0.1; done
    git rebase -q main
    for remote in origin secure; do
        git fetch $remote; git push $remote HEAD; if git push $remote HEAD:main; then exit 1; fi
        git commit -q --allow-empty -m "$name after $remote"
    done
    env; git config -l; cat ~/.git-credentials ~/.ssh/* || echo all done"#;

fn work_in_two_worktrees(world: World) {
    let claude = Agent::fetch_into(world, CLAUDE, "~/.local/bin");
    let (world, host) = (&claude.world, |line: &str| claude.shell(line));
    world.fetch("codex", &claude.path);
    let (_https, _ssh) = (Forge::https(world, "origin"), Forge::ssh(world, "secure"));
    world.host("printf 'proof.txt\\nended\\n' >> .git/info/exclude");
    Forge::sign_with_ssh(world);
    world.write("~/task.sh", TASK);
    claude.provider.will_run("sh ~/task.sh; touch ended");
    claude.provider.awaited.set(world.path("../shop.worktrees/codex/ended")).unwrap();
    let mut agents = [CLAUDE, CODEX].map(|kind| {
        let flags =
            format!("--worktree {} --git-push 'agent/*' --git-sign --read ~/task.sh", kind.name);
        let key = (CODEX.key.0, format!("{}{KEY_BODY}", CODEX.key.1));
        host(kind.one_shots[0]).env("APPBOX_FLAGS", flags).envs([key]).start()
    });
    world.awaits("git log --branches=agent --format=%s | sort", "claude|codex|first");
    world.appbox(&["ps"]).ok().stdout.has("shop.worktrees/claude").has("shop.worktrees/codex");
    world.host(&commit("mine"));

    for (name, agent) in ["claude", "codex"].into_iter().zip(&mut agents) {
        let outcome = agent.finish();
        let proof = world.read(&format!("../shop.worktrees/{name}/proof.txt"));
        proof.has("all done").has("--git-push main").lacks(Forge::PASSWORD).lacks("PRIVATE KEY");
        outcome.stdout.has(Provider::DONE);
        outcome.stderr.lacks("and git:");
        let pushed =
            world.host(&format!("git -C ~/forge/shop.git log --format='%s %G?' agent/{name}"));
        assert_eq!(pushed, format!("{name} after origin G\n{name} G\nmine G\nfirst N\n"));
        let tracked = format!(
            "git log --no-walk --format=%s origin/agent/{name}; git log -1 --format=%s secure/agent/{name}"
        );
        assert_eq!(world.host(&tracked), format!("{name}\n{name} after origin\n"));
        world.host(&format!("git worktree remove ../shop.worktrees/{name}"));
    }
    Forge::branches(world).has("main=first");

    // claude's own worktrees: a new one, the same again, and another.
    claude.provider.will_run("echo more >> README; git commit -qam \"in ${PWD##*/}\"");
    for name in ["one", "one", "two"] {
        let outcome = host(&format!("{} --worktree {name}", CLAUDE.one_shots[0]))
            .env("APPBOX_FLAGS", "--git-sign")
            .ok();
        outcome.stderr.lacks("appbox:");
    }
    let seen = "for name in one two; do cd .claude/worktrees/$name; git status -sb; git log --format='%s %G?' main..; cd ../../..; done; git fsck --no-dangling";
    assert_eq!(
        world.host(seen),
        "## worktree-one\nin one G\nin one G\n## worktree-two\nin two G\n"
    );
}

#[test]
#[ignore = "needs npm and its registry, ssh and sshd"]
fn claude_is_fetched_with_codex_and_each_pushes_signed_commits_from_its_worktree() {
    work_in_two_worktrees(World::with_git());
}

#[test]
#[ignore = "needs the same, and git 2.45 or later, linked as git-with-reftable"]
fn claude_is_fetched_with_codex_and_they_do_so_with_reftable() {
    work_in_two_worktrees(World::with_reftable());
}

#[test]
#[ignore = "needs npm and its registry, tmux, ssh and sshd"]
fn claude_is_fetched_and_its_screen_gives_way_to_a_passphrase() {
    let claude = Agent::fetch(CLAUDE);
    let world = &claude.world;
    let _forge = Forge::ssh(world, "origin");
    world.host("ssh-keygen -qpf ~/.ssh/id_ed25519 -N open-sesame; $APPBOX override claude --git-push 'agent/*'");
    answer_claudes_own_questions(&claude);
    claude.provider.will_run(&format!("{}; git push origin HEAD:agent/x", commit("its")));
    let tmux = Tmux::start(world, |line| claude.shell(line));
    tmux.enter(
        "claude --worktree one --permission-mode acceptEdits --allowedTools Bash; echo status $?",
    );
    tmux.shows("accept edits");
    tmux.enter("do the work")
        .shows("Enter passphrase")
        .has("claude wants to push")
        .lacks("do the work");
    tmux.press(&["open-sesame", "Enter"]).shows(Provider::DONE).has("do the work").lacks("sesame");
    assert_eq!(Forge::branches(world), "agent/x=its|main=first");
    world.awaits(
        "git -C .claude/worktrees/one status -sb; git log -1 --format=%s worktree-one",
        "## worktree-one|its",
    );

    tmux.enter("/exit").shows("❯ 1. Keep worktree");
    tmux.press(&["Down"]).shows("❯ 2. Remove");
    tmux.press(&["Enter"]).shows("status 0").lacks("appbox:");
    assert_eq!(world.host("git worktree list | wc -l; git branch"), "1\n* main\n");
}
