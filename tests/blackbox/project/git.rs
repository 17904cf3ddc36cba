//! git inside a box: it reads, in every layout, and cannot write.

use crate::support::*;

const READS: &str = "echo more >> README; git status --short; git log --format=%s -1; git diff --stat | wc -l; git show HEAD:README > README";
const WRITES: &str = "for dir in $(git rev-parse --git-dir --git-common-dir); do touch $dir/new; done; git commit --allow-empty -m x; rm -rf .git; git log --format=%s -1";

#[track_caller]
fn assert_read_only_git(world: &World, launch_in: &str, work_in: &str, subject: &str) {
    let run = |script: &str| {
        world.boxed(&[], &format!("cd {work_in}; {script}")).current_dir(world.path(launch_in)).ok()
    };
    let read = run(READS);
    assert_eq!((read.stdout, read.stderr), (format!(" M README\n{subject}\n2\n"), String::new()));
    assert_eq!(run(WRITES).stdout, format!("{subject}\n"));
    assert_eq!(world.host("find ~ -name new"), "");
}

#[test]
fn git_reads_and_cannot_write_from_anywhere_in_the_work_tree() {
    let world = World::with_git();
    world.host("mkdir sub");
    assert_read_only_git(&world, ".", ".", "first");
    assert_read_only_git(&world, "sub", "..", "first");
}

#[test]
fn a_linked_worktree_gets_its_repository_and_not_the_main_work_tree() {
    let world = World::with_git();
    world.host("git worktree add -q ../linked; git worktree add -q inner; git clone -q --bare . ../bare; cd ../bare; git worktree add -q one; git worktree add -q two");
    for (launch_in, work_in) in
        [("../linked", "."), ("inner", "."), (".", "inner"), ("../bare/one", ".")]
    {
        assert_read_only_git(&world, launch_in, work_in, "first");
    }
    assert_eq!(
        world.boxed(&[], "ls -A ../shop").current_dir(world.path("../linked")).ok().stdout,
        ".git\n"
    );
    world.boxed(&[], "ls ..").current_dir(world.path("../bare/one")).ok().stdout.lacks("two");
}

#[test]
fn submodules_and_nested_repositories_are_read_only_too() {
    let world = World::with_git();
    world.host("git clone -q . ../lib; git -C ../lib commit -q --allow-empty -m lib; git submodule -q add ../lib vendor/lib; git clone -q ../lib deep/nested");
    for (launch_in, work_in) in
        [(".", "vendor/lib"), ("vendor/lib", "."), (".", "deep/nested"), ("deep/nested", ".")]
    {
        assert_read_only_git(&world, launch_in, work_in, "lib");
    }
}

#[test]
fn a_git_file_whose_target_does_not_point_back_grants_nothing() {
    let world = World::with_git();
    world.host("git worktree add -q ../linked; mkdir ../forged");
    let (victim, forged) = (world.text(".git"), world.text("~/src/forged"));
    for forgery in [
        format!("echo 'gitdir: {victim}' > .git"),
        format!("echo 'gitdir: {victim}/worktrees/linked' > .git"),
        format!("ln -s {victim} .git"),
        format!("mkdir .git; echo {victim} > .git/commondir"),
        format!(
            "mkdir -p worktrees/x; echo {victim} > worktrees/x/commondir; echo {forged}/.git > worktrees/x/gitdir; echo 'gitdir: worktrees/x' > .git"
        ),
    ] {
        world.host(&format!("cd {forged}; rm -rf .git; {forgery}"));
        assert_eq!(
            world.boxed(&[], "ls ~/src").current_dir(&forged).ok().stdout,
            "forged\n",
            "{forgery}"
        );
    }
}

#[test]
fn with_git_write_it_commits_as_the_user_and_hooks_are_named() {
    let world = World::with_git();
    world.write("a/.env", "SECRET");
    world.write(".ssh/key", "SECRET");
    let script = "echo new > file; git add -A && git commit -qm second && touch .git/hooks/pre-push && git config core.pager x";
    world
        .boxed(&["--git", "write"], script)
        .ok()
        .stderr
        .has(".git/hooks/pre-push")
        .has(".git/config");
    world
        .host("git --no-pager log -1 -p --format='%an <%ae>'")
        .has("Test User <user@example.test>")
        .has("+new")
        .lacks("SECRET");
}

#[test]
fn git_knows_the_user_but_not_their_credentials() {
    let world = World::with_git();
    world.write("~/.git-credentials", "https://user:SECRET@example.test");
    world.write("~/.work", "[user]\nemail = \"work@example.test\"");
    world.write("~/.config/git/ignore", "*.swp");
    world.write("x.swp", "");
    world.host("git config --global credential.helper 'store --file SECRET'; git config --global 'includeIf.gitdir:~/src/.path' .work");
    let said = world.inside(&[], "git config user.name; git config user.email; git status --short; echo; git config -l; cat ~/.git* 2>&1; true");
    assert!(said.lacks("SECRET").starts_with("Test User\nwork@example.test\n\n"), "{said}");
}

#[test]
fn secrets_that_git_would_show_are_warned_of_once_and_by_explain() {
    for index in ["--index-version 2", "--index-version 4", "--split-index"] {
        let world = World::with_git();
        world.write(".env.local", "untracked");
        assert_eq!(world.boxed(&[], "true").ok().stderr, "");

        world.write("config/.env", "tracked");
        world.host(&format!("git add config; git update-index {index}; git remote add origin https://user:TOKEN@example.test/x"));
        for said in
            [world.boxed(&[], "true").ok().stderr, world.appbox(&["explain", "exec"]).ok().stdout]
        {
            said.has("history still shows the app: config/.env\n")
                .has("remote.origin.url")
                .lacks("TOKEN");
        }
        assert_eq!(world.boxed(&[], "true").ok().stderr, "");
    }
}

#[test]
fn a_project_dressed_up_as_a_repository_keeps_its_secrets() {
    let world = World::new();
    world.write("~/src/other/.env", "SECRET");
    let forge = format!(
        "mkdir -p objects worktrees/x; touch HEAD; echo {}/.git > worktrees/x/gitdir",
        world.text("")
    );
    world.boxed(&[], &forge).current_dir(world.path("../other")).ok();
    world.write(".git", "gitdir: ../other/worktrees/x");
    world.inside(&[], "ls -A ../other").has("HEAD").lacks(".env");
}

#[test]
fn a_worktree_of_an_outside_repository_works_within_a_project() {
    let world = World::with_git();
    world.host("git worktree add -q ~/both/one");
    assert_read_only_git(&world, "~/both", "one", "first");
}
