//! What the `git` of a committing box runs first, if the project has hidden or read-only files.
//!
//! git replaces files one by one, and finds out too late that it cannot replace those. This spares
//! the app a half-done checkout. It is no guard: the files' mounts are.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{StatVfs, StatVfsMountFlags};

use crate::error::{Error, Result};
use crate::facts::BROUGHT_PROGRAMS;
use crate::launch::git::requests::LOOKS_AHEAD;
use crate::project::commits::{TRACKING_REFS, git_paths};
use crate::text::{shown, some_of};

/// git's own options that are followed by a value.
const WITH_VALUE: [&str; 5] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"];
/// Likewise for the commands that are checked.
const WITH_TEXT: [&str; 12] =
    ["-b", "-B", "-c", "-C", "--orphan", "--create", "-F", "-s", "-X", "-x", "--exec", "--message"];
/// These go on with something that has been checked already, or name paths.
const NO_TARGET: [&str; 7] =
    ["--abort", "--continue", "--skip", "--quit", "--help", "-h", "--patch"];

#[derive(clap::Args)]
pub struct Args {
    words: Vec<OsString>,
}

/// The real git, with the options that came before the command.
struct Git<'a> {
    program: PathBuf,
    options: &'a [OsString],
}

pub fn run(args: &Args) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let others = std::env::split_paths(&path).filter(|dir| dir != Path::new(BROUGHT_PROGRAMS));
    let Some(program) = others.map(|dir| dir.join("git")).find(|file| file.is_file()) else {
        return Ok(());
    };
    let mut at = 0;
    while let Some(option) = args.words.get(at).filter(|it| it.as_bytes().starts_with(b"-")) {
        at += if WITH_VALUE.iter().any(|it| option == it) { 2 } else { 1 };
    }
    let Some((options, words)) = args.words.split_at_checked(at) else { return Ok(()) };
    let git = Git { program, options };
    let mut words: Vec<String> = words.iter().map(|it| it.to_string_lossy().into()).collect();
    if let Some(name) = words.first()
        && let Some(alias) = git.line(&["config", &format!("alias.{name}")])
    {
        words.splice(..1, shlex::split(&alias).unwrap_or_default());
    }
    let Some((command, words)) = words.split_first() else { return Ok(()) };
    let changed = git.changed_by(command, words).unwrap_or_default();
    if changed.is_empty() {
        return Ok(());
    }
    let top = PathBuf::from(git.line(&["rev-parse", "--show-toplevel"]).unwrap_or_default());
    let masked = paths_in(&std::fs::read(git_paths::MASKED).unwrap_or_default());
    let stuck: Vec<String> =
        changed.iter().filter(|it| is_masked(&top.join(it), &masked)).map(shown).collect();
    if stuck.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "git {} was not started, since it would change what is hidden or read-only in this box: {}",
        shown(command),
        some_of(&stuck, 5)
    ))
    .hint("the user can run it outside, and it then shows here at once"))
}

/// Those that were masked during the run are known by their mounts, except under gVisor.
fn is_masked(path: &Path, at_launch: &[PathBuf]) -> bool {
    let is_read_only = |it: StatVfs| it.f_flag.contains(StatVfsMountFlags::RDONLY);
    at_launch.iter().any(|masked| path.starts_with(masked) || masked.starts_with(path))
        || (!path.is_symlink() && rustix::fs::statvfs(path).is_ok_and(is_read_only))
}

fn paths_in(list: &[u8]) -> Vec<PathBuf> {
    let names = list.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| OsStr::from_bytes(name).into()).collect()
}

impl Git<'_> {
    fn output(&self, args: &[&str]) -> Option<Vec<u8>> {
        let mut git = Command::new(&self.program);
        git.env(LOOKS_AHEAD, "1");
        let ran = git.args(self.options).args(args).stdin(Stdio::null()).output().ok()?;
        ran.status.success().then_some(ran.stdout)
    }

    fn line(&self, args: &[&str]) -> Option<String> {
        Some(String::from_utf8_lossy(&self.output(args)?).lines().next()?.into())
    }

    fn commit(&self, word: &str) -> Option<String> {
        let word = if word == "-" { "@{-1}" } else { word };
        self.line(&["rev-parse", "--quiet", "--verify", &format!("{word}^{{commit}}")])
    }

    fn paths(&self, args: &[&str]) -> Option<Vec<PathBuf>> {
        Some(paths_in(
            &self.output(&[args, &["--name-only", "--no-renames", "-z", "--"]].concat())?,
        ))
    }

    fn between(&self, from: &str, to: &str) -> Option<Vec<PathBuf>> {
        self.paths(&["diff-tree", "-r", "--ignore-submodules", from, to])
    }

    /// The files that the command would write or remove. `None` where that cannot be told.
    fn changed_by(&self, command: &str, words: &[String]) -> Option<Vec<PathBuf>> {
        let has = |flags: &[&str]| words.iter().any(|word| flags.contains(&word.as_str()));
        if has(&NO_TARGET) || words.iter().rev().skip(1).any(|word| word == "--") {
            return None;
        }
        let (mut operands, mut rest) = (Vec::new(), words.iter().map(String::as_str));
        while let Some(word) = rest.next() {
            let is_pick = ["cherry-pick", "revert"].contains(&command);
            if (WITH_TEXT.contains(&word) && !is_pick) || (word == "-m" && command == "merge") {
                rest.next();
            } else if word == "-" || !word.starts_with('-') {
                operands.push(word);
            }
        }
        let first = |default| self.commit(operands.first().copied().unwrap_or(default));
        match command {
            "checkout" | "switch" if operands.len() == 1 => {
                let of_remote = || {
                    let pattern = format!("{TRACKING_REFS}*/{}", operands[0]);
                    self.line(&["for-each-ref", "--format=%(objectname)", &pattern])
                };
                self.between("HEAD", &first("HEAD").or_else(of_remote)?)
            }
            "reset" if has(&["--hard", "--merge", "--keep"]) => {
                self.between("HEAD", &first("HEAD")?)
            }
            "worktree" if operands.first() == Some(&"remove") => {
                Some(vec![Path::new(operands.get(1)?).canonicalize().ok()?.join(".git")])
            }
            "merge" => self.merged(&first("@{upstream}")?),
            "rebase" => self.rebased(&first("@{upstream}")?),
            "pull" => {
                self.output(&[&["fetch", "--quiet"], &operands[..]].concat())?;
                let is_set = self.line(&["config", "pull.rebase"]).is_some_and(|it| it != "false");
                let rebases = has(&["--rebase", "-r"]) || (is_set && !has(&["--no-rebase"]));
                let fetched = self.commit("FETCH_HEAD")?;
                if rebases { self.rebased(&fetched) } else { self.merged(&fetched) }
            }
            "cherry-pick" | "revert" if !operands.is_empty() => self.paths(
                &[&["log", "--no-walk", "--no-show-signature", "--format="], &operands[..]]
                    .concat(),
            ),
            _ => None,
        }
    }

    fn merged(&self, other: &str) -> Option<Vec<PathBuf>> {
        let mut theirs = self.between(&self.line(&["merge-base", "HEAD", other])?, other)?;
        let unlike: std::collections::HashSet<_> =
            self.between("HEAD", other)?.into_iter().collect();
        theirs.retain(|path| unlike.contains(path));
        Some(theirs)
    }

    /// A rebase first checks its new base out.
    fn rebased(&self, onto: &str) -> Option<Vec<PathBuf>> {
        let is_on_it = self.output(&["merge-base", "--is-ancestor", onto, "HEAD"]).is_some();
        if is_on_it { None } else { self.between("HEAD", onto) }
    }
}
