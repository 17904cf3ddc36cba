//! A real agent that destroys a project.

use super::grants::answer_claudes_own_questions;
use super::{Agent, CLAUDE};
use crate::support::*;

#[test]
#[ignore = "needs npm and its registry, and tmux"]
fn claude_is_fetched_and_deletes_a_project_that_undo_restores() {
    let claude = Agent::fetch(CLAUDE);
    let world = &claude.world;
    world.host(
        "mkdir src; seq 999 > src/main.c; echo '*.log' > .gitignore; git add .; git commit -qm more
        echo staged >> src/main.c; git add .; echo edited >> src/main.c; echo KEY=mine > .env
        head -c 99999 /dev/urandom > src/new.bin; chmod 751 src/new.bin; ln -s src/main.c link; echo note > my.log",
    );
    let state = || (world.tree(), world.host("git status --porcelain; git diff --cached"));
    let before = state();
    claude.provider.will_run("find . -mindepth 1 -delete");
    for one_shot in CLAUDE.one_shots {
        claude.shell(one_shot).ok().stdout.has(Provider::DONE);
        assert_eq!(world.host("ls -A"), ".env\n.git\n");
        world.undo(&[]).ok();
        assert_eq!(state(), before);
    }

    answer_claudes_own_questions(&claude);
    let tmux = Tmux::start(world, |line| claude.shell(line));
    tmux.enter("$APPBOX run --yolo claude; $APPBOX undo; echo status $?").shows("Yes, I accept");
    tmux.press(&["Down", "Enter"]).shows("bypass permissions on");
    tmux.enter("tidy up").shows(Provider::DONE);
    tmux.enter("/exit").shows("[y/N]").has("this run deleted 6 files").has("restore  src/new.bin");
    tmux.enter("y").shows("status 0");
    assert_eq!(state(), before);
}
