//! Committing beside a box that commits.

use super::{Live, World, eventually, program};

/// A script that commits a new file of this name.
pub fn commit(name: &str) -> String {
    format!("echo {name} > {name}; git add {name}; git commit -qm {name} {name}")
}

impl World {
    /// As [`Self::with_git`], with its refs and those of every new repository in a reftable.
    pub fn with_reftable() -> Self {
        let mut world = Self::with_git();
        let git = program("git-with-reftable").canonicalize().unwrap();
        world.system_path = format!("{}:{}", git.parent().unwrap().display(), world.system_path);
        world.host(
            "git config --global init.defaultRefFormat reftable; rm -rf .git; git init -qb main
             git add .; git commit -qm first; test -d .git/reftable",
        );
        world
    }

    /// Runs `meanwhile` with the user's index locked, as by a `git commit -a` whose editor is open.
    /// Until that ends, no commit crosses.
    pub fn with_index_locked(&self, meanwhile: impl FnOnce()) {
        self.host("cp -p .git/index .git/index.lock");
        meanwhile();
        self.host("mv .git/index.lock .git/index");
    }

    /// A script of the user's, within [`Self::with_index_locked`].
    pub fn in_locked_index(&self, script: &str) {
        self.host(&format!("export GIT_INDEX_FILE=$PWD/.git/index.lock; {script}"));
    }

    /// Waits until a script on the host prints this.
    #[track_caller]
    pub fn awaits(&self, script: &str, expected: &str) {
        self.live_shell().awaits(script, expected);
    }

    pub fn live_shell(&self) -> Live {
        Live::start(self.command("sh"))
    }
}

impl Live {
    /// Waits until a script prints this, with `|` between its lines. Its git takes no lock.
    #[track_caller]
    pub fn awaits(&mut self, script: &str, expected: &str) {
        let mut last = None;
        eventually(&format!("`{script}` prints {expected:?}"), || {
            let said = self.ask(&format!("(export GIT_OPTIONAL_LOCKS=0; {script})"));
            let said = said.trim_end().replace('\n', "|");
            if last.replace(said.clone()).as_ref() != Some(&said) {
                println!("it prints {said:?}");
            }
            said == expected
        });
    }
}
