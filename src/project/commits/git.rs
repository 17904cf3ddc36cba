//! Running git's plumbing, inside a box.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::text::shown_briefly;

pub const BRANCHES: &str = "refs/heads/";
pub const TRACKING_REFS: &str = "refs/remotes/";
pub const TAGS: &str = "refs/tags/";
/// Among worktrees, the project itself.
pub const OWN: &str = "";
const UNFINISHED_FILES: [&str; 4] = ["rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG"];
/// With the reftable backend these are no files.
const UNFINISHED_REFS: [&str; 2] = ["CHERRY_PICK_HEAD", "REVERT_HEAD"];

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub branch: Option<String>,
    pub commit: Option<String>,
}

impl Head {
    /// Whether both name the same branch, or are detached at the same commit.
    pub fn is_at(&self, other: &Self) -> bool {
        self.branch == other.branch && (self.branch.is_some() || self.commit == other.commit)
    }
}

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    pub common_dir: PathBuf,
    pub dir: PathBuf,
    pub work_tree: Option<PathBuf>,
    /// In place of its own.
    pub index: Option<PathBuf>,
    /// Where new objects go instead of into the repository.
    pub quarantine: Option<PathBuf>,
    /// One more place to find objects in.
    pub alternate: Option<PathBuf>,
}

pub struct Ref {
    pub object: String,
    pub is_symbolic: bool,
    pub is_checked_out: bool,
}

impl Git {
    pub fn new(program: &Path, common_dir: &Path, own_part: &Path) -> Self {
        Self {
            program: program.into(),
            common_dir: common_dir.into(),
            dir: common_dir.join(own_part),
            work_tree: None,
            index: None,
            quarantine: None,
            alternate: None,
        }
    }

    pub fn worktree(&self, id: &str) -> Self {
        let dir = if id == OWN { self.dir.clone() } else { self.common_dir.join(part_of(id)) };
        Self { dir, ..self.clone() }
    }

    /// The main worktree, unless this is that.
    pub fn main_worktree(&self) -> Option<Self> {
        (self.dir != self.common_dir).then(|| Self { dir: self.common_dir.clone(), ..self.clone() })
    }

    /// With an index of its own, which is empty.
    pub fn apart(&self) -> Result<Self> {
        let index = PathBuf::from("/tmp/index");
        crate::tree::remove_if_present(&index)?;
        Ok(self.with_index(&index))
    }

    pub fn with_index(&self, file: &Path) -> Self {
        Self { index: Some(file.into()), ..self.clone() }
    }

    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut git = Command::new(&self.program);
        git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]).args(args);
        git.envs(
            ["GIT_CONFIG_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_LITERAL_PATHSPECS"]
                .map(|name| (name, "1")),
        );
        // Otherwise one dangling or misnamed ref stops every command that lists them. None of ours prunes.
        git.env("GIT_REF_PARANOIA", "0");
        git.env("GIT_DIR", &self.dir)
            .envs(self.index.iter().map(|file| ("GIT_INDEX_FILE", file)))
            .envs(self.alternate.iter().map(|dir| ("GIT_ALTERNATE_OBJECT_DIRECTORIES", dir)))
            .envs(self.quarantine.iter().map(|dir| ("GIT_OBJECT_DIRECTORY", dir)));
        if let Some(dir) = &self.work_tree {
            git.env("GIT_WORK_TREE", dir).current_dir(dir);
        }
        git
    }

    pub fn pipe(&self, args: &[impl AsRef<OsStr>], input: Stdio, output: Stdio) -> Result<Vec<u8>> {
        let outcome =
            self.command(args).stdin(input).stdout(output).output().context("cannot run git")?;
        if outcome.status.success() {
            return Ok(outcome.stdout);
        }
        let said = String::from_utf8_lossy(&outcome.stderr);
        let cause = said
            .lines()
            .find(|line| line.starts_with("error") || line.starts_with("fatal"))
            .unwrap_or("it failed");
        Err(Error::new(format!("git {}: {}", args[0].as_ref().display(), shown_briefly(cause))))
    }

    pub fn bytes(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.pipe(args, Stdio::null(), Stdio::piped())
    }

    pub fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(args)?).trim_end().into())
    }

    pub fn feed(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        self.pipe(args, in_memory(input)?.into(), Stdio::piped())
    }

    pub fn empty_tree(&self) -> Result<String> {
        self.text(&["hash-object", "-t", "tree", "--stdin"])
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.bytes(&["merge-base", "--is-ancestor", older, newer]).is_ok()
    }

    pub fn resolve(&self, name: &str) -> Option<String> {
        self.text(&["rev-parse", "--quiet", "--verify", name]).ok()
    }

    pub fn head(&self) -> Head {
        Head {
            branch: self.text(&["symbolic-ref", "--quiet", "HEAD"]).ok(),
            commit: self.resolve("HEAD"),
        }
    }

    /// Whether it is in the middle of a rebase or the like. A merge does not count.
    pub fn is_unfinished(&self) -> bool {
        UNFINISHED_FILES.iter().any(|name| self.dir.join(name).exists())
            || UNFINISHED_REFS.iter().any(|name| self.resolve(name).is_some())
    }

    pub fn lines(&self, args: &[&str]) -> Result<Vec<String>> {
        Ok(self.text(args)?.lines().map(Into::into).collect())
    }

    /// Only if it still has the value `before`. Without a value, it is not there.
    pub fn update_ref(
        &self,
        reason: &str,
        name: &str,
        before: Option<&str>,
        after: Option<&str>,
    ) -> Result<()> {
        let start = ["update-ref", "--no-deref", "-m", reason];
        let change = after.map_or(["-d", name], |after| [name, after]);
        self.bytes(&[&start[..], &change, &[before.unwrap_or_default()]].concat()).map(drop)
    }

    pub fn set_head(&self, reason: &str, head: &Head) -> Result<()> {
        match (&head.branch, &head.commit) {
            (Some(branch), _) => self.bytes(&["symbolic-ref", "-m", reason, "HEAD", branch]),
            (None, Some(commit)) => {
                self.bytes(&["update-ref", "--no-deref", "-m", reason, "HEAD", commit])
            }
            (None, None) => Ok(Vec::new()),
        }
        .map(drop)
    }

    /// As [`Self::refs`]. A branch that a worktree is rebasing or bisecting counts as checked out.
    pub fn refs_in_use(&self) -> Result<BTreeMap<String, Ref>> {
        let mut refs = self.refs()?;
        let linked = std::fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten();
        for dir in linked.flatten().map(|entry| entry.path()).chain([self.common_dir.clone()]) {
            for file in ["rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"] {
                let name = std::fs::read_to_string(dir.join(file)).unwrap_or_default();
                let name = format!("{BRANCHES}{}", name.trim().trim_start_matches(BRANCHES));
                refs.entry(name).and_modify(|known| known.is_checked_out = true);
            }
        }
        Ok(refs)
    }

    /// The refs that are not symbolic, each with its object.
    pub fn values(&self) -> Result<BTreeMap<String, String>> {
        let plain = self.refs()?.into_iter().filter(|(_, it)| !it.is_symbolic);
        Ok(plain.map(|(name, it)| (name, it.object)).collect())
    }

    pub fn refs(&self) -> Result<BTreeMap<String, Ref>> {
        let format =
            "--format=%(refname) %(objectname) %(symref) %(if)%(worktreepath)%(then)used%(end).";
        let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [name, object, target, used] => Some((
                name.into(),
                Ref {
                    object: object.into(),
                    is_symbolic: !target.is_empty(),
                    is_checked_out: used != ".",
                },
            )),
            _ => None,
        };
        Ok(self.text(&["for-each-ref", format])?.lines().filter_map(parse).collect())
    }
}

/// From the common directory to a linked worktree's own.
pub fn part_of(id: &str) -> PathBuf {
    Path::new("worktrees").join(id)
}

/// A branch's name for a terminal.
pub fn short(name: &str) -> String {
    shown_briefly(name.strip_prefix(BRANCHES).unwrap_or(name))
}

pub fn in_memory(content: &[u8]) -> Result<File> {
    let write = || {
        let mut file = File::from(rustix::fs::memfd_create("git-input", MemfdFlags::CLOEXEC)?);
        file.write_all(content).and_then(|()| file.rewind()).map(|()| file)
    };
    write().context("cannot feed git")
}

/// One line of `--raw -z` output.
pub struct Difference<'a> {
    /// `000000` if it was deleted.
    pub mode: &'a str,
    pub object: &'a str,
    pub is_unmerged: bool,
    pub path: &'a [u8],
}

pub fn differences(raw: &[u8]) -> Vec<Difference<'_>> {
    let (mut fields, mut all) = (raw.split(|&byte| byte == 0), Vec::new());
    while let Some(field) = fields.next() {
        let text = str::from_utf8(field).unwrap_or_default().trim_start();
        // A merge's line has a colon, a mode and an object more for each further parent.
        let parents = text.bytes().take_while(|&byte| byte == b':').count();
        let words: Vec<&str> = text.split(' ').collect();
        if parents > 0 && words.len() == 2 * parents + 3 {
            let (mode, object, status) =
                (words[parents], words[2 * parents + 1], words[2 * parents + 2]);
            all.extend(fields.next().map(|path| Difference {
                mode,
                object,
                is_unmerged: status == "U",
                path,
            }));
        }
    }
    all
}
