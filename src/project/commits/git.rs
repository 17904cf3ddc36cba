//! Running git's plumbing, inside a box.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::MemfdFlags;

use super::Head;
use crate::error::{Context, Error, Result};
use crate::text::shown_briefly;

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    pub dir: PathBuf,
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
    pub fn new(program: &Path, dir: PathBuf) -> Self {
        Self { program: program.into(), dir, quarantine: None, alternate: None }
    }

    pub fn pipe(&self, args: &[impl AsRef<OsStr>], input: Stdio, output: Stdio) -> Result<Vec<u8>> {
        let mut git = Command::new(&self.program);
        git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]).args(args);
        git.envs(
            ["GIT_CONFIG_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_LITERAL_PATHSPECS"]
                .map(|name| (name, "1")),
        );
        // Otherwise one dangling or misnamed ref stops every command that lists them. None of ours prunes.
        git.env("GIT_REF_PARANOIA", "0");
        git.env("GIT_DIR", &self.dir)
            .envs(self.alternate.iter().map(|dir| ("GIT_ALTERNATE_OBJECT_DIRECTORIES", dir)))
            .envs(self.quarantine.iter().map(|dir| ("GIT_OBJECT_DIRECTORY", dir)));
        let outcome = git.stdin(input).stdout(output).output().context("cannot run git")?;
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

pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
