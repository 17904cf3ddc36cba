//! The host's files that the user names for an app: in a launcher's arguments, or by dropping them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::prepared::Launch;
use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::machine::{Machine, resolve};
use crate::manifest::FileAccess;
use crate::names::UserPath;
use crate::plan::ForwardedFile;
use crate::plan::{FORWARDED_FILES, Plan};
use crate::policy::{Grant, Kind, Origin, PROJECT_FILE, PathRules, Policy};
use crate::project::holds_secret;
use crate::text::{percent_decoded, percent_encoded, replaced, shell_word, shown, stable_hash};

pub const MAX_FILES: usize = 500;

/// An argument that names something that exists.
struct Named {
    /// As in `--file=`.
    option: Vec<u8>,
    path: PathBuf,
    /// If it is a `file:` address, what follows the path.
    address_end: Option<String>,
}

impl Named {
    /// A bare name is more likely a word that means something to the app.
    fn by(argument: &OsStr) -> Option<Self> {
        let bytes = argument.as_bytes();
        let equals =
            bytes.iter().position(|byte| *byte == b'=').filter(|_| bytes.starts_with(b"-"));
        let (option, value) = bytes.split_at(equals.map_or(0, |at| at + 1));
        let (path, address_end) = match value.strip_prefix(b"file://") {
            Some(rest) => {
                let rest = str::from_utf8(rest.strip_prefix(b"localhost").unwrap_or(rest)).ok()?;
                let (path, end) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
                (percent_decoded(path), Some(end.into()))
            }
            None => (value.to_vec(), None),
        };
        let is_path = [&b"/"[..], b"./", b"../"].iter().any(|start| path.starts_with(start));
        let path = std::path::absolute(OsString::from_vec(path)).ok()?;
        (is_path && path.exists()).then(|| Self { option: option.into(), path, address_end })
    }

    fn at(&self, path: &Path) -> OsString {
        let path = path.as_os_str().as_bytes();
        let value = match &self.address_end {
            Some(end) => {
                format!("file://{}{end}", percent_encoded(path).replace("%2F", "/")).into()
            }
            None => path.to_vec(),
        };
        OsString::from_vec([&self.option[..], &value].concat())
    }
}

/// Returns the first directory among `arguments`. A directory may hold secrets and hooks, so it only
/// ever comes in as the project.
pub fn named_directory(machine: &Machine, arguments: &[OsString]) -> Result<Option<UserPath>> {
    for named in arguments.iter().filter_map(|argument| Named::by(argument)) {
        if named.path.is_dir() && !machine.system.contains(&named.path) {
            refuse_stray_symlinks(machine, &named.path)?;
            return Ok(Some(UserPath::abbreviating(&named.path, &machine.dirs.home)));
        }
    }
    Ok(None)
}

/// Returns `arguments` with the last `count` naming each file as the box will have it, and the files
/// that `plan` does not show.
pub fn forward(
    machine: &Machine,
    policy: &Policy,
    facts: &Facts,
    plan: &Plan,
    arguments: &[OsString],
    count: usize,
) -> Result<(Vec<OsString>, Vec<ForwardedFile>)> {
    let mut arguments = arguments.to_vec();
    let mut forwarded_files = Vec::<ForwardedFile>::new();
    let view = View { machine, policy, facts, plan };
    for argument in arguments.iter_mut().rev().take(count).rev() {
        let Some(named) = Named::by(argument) else { continue };
        let inside = match view.place_of(&named.path) {
            Some(inside) => inside,
            None => {
                let forwarded = view.check_file(&named.path, policy.desktop.files)?;
                let inside = forwarded.inside.clone();
                forwarded_files.retain(|earlier| earlier.inside != inside);
                forwarded_files.push(forwarded);
                inside
            }
        };
        *argument = named.at(&inside);
    }
    if forwarded_files.len() > MAX_FILES {
        return Err(Error::new(format!("an app can be given at most {MAX_FILES} files at once"))
            .hint("grant their directory instead, with `--read`"));
    }
    Ok((arguments, forwarded_files))
}

/// Returns the paths in the box of the files that a pasted `text` names, and those that the box lacks.
/// `None` if the text is anything more than such names, or will do as it is.
pub fn forward_dropped(
    launch: &Launch,
    text: &[u8],
) -> Result<Option<(OsString, Vec<ForwardedFile>)>> {
    let Launch { machine, policy, facts, plan, .. } = launch;
    let view = View { machine, policy, facts, plan };
    let dropped = paths_in(text.trim_ascii());
    let (mut words, mut files, mut is_changed) = (Vec::new(), Vec::new(), false);
    for path in &dropped {
        let inside = match view.place_of(path) {
            Some(inside) if plan.hides(&inside) => {
                return Err(Error::new(format!("{} is hidden from the box", shown(path))));
            }
            // It keeps its spelling, which may matter, as that of a virtualenv's Python does.
            Some(inside) if path.canonicalize().is_ok_and(|real| real == inside) => path.clone(),
            Some(inside) => inside,
            None => {
                let mut file = view.check_file(path, FileAccess::Read)?;
                // Each app undoes quoting in its own way, so the name is to need none.
                let name = file.inside.file_name().unwrap_or_default().to_string_lossy();
                file.inside.set_file_name(
                    name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_"),
                );
                files.push(file.clone());
                file.inside
            }
        };
        is_changed |= inside != *path;
        words.push(match inside.starts_with(FORWARDED_FILES) {
            true => inside.into_os_string().into_vec(),
            false => shell_word(inside),
        });
    }
    let mut paths = words.join(&b' ');
    paths.extend(text.ends_with(b" ").then_some(b' '));
    Ok(is_changed.then(|| (OsString::from_vec(paths), files)))
}

/// Terminals report dropped files as bare paths or `file:` addresses on a line each, or as a shell's words.
fn paths_in(text: &[u8]) -> Vec<PathBuf> {
    let lines = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
    // A shell would drop a comment, and the last word with it.
    let mut words = shlex::bytes::split(&[&replaced(text, b"\n", b" ")[..], b" end"].concat())
        .unwrap_or_default();
    if words.pop().is_none_or(|last| last != b"end") {
        words.clear();
    }
    let readings = [lines.map(Vec::from).collect(), words];
    let path_of = |word: &Vec<u8>| {
        let is_whole = word.starts_with(b"/")
            || word.starts_with(b"file:///")
            || word.starts_with(b"file://localhost/");
        let path = Named::by(OsStr::from_bytes(word)).filter(|_| is_whole)?.path;
        // Code has words such as `//` and `/`.
        path.file_name().is_some().then_some(path)
    };
    readings
        .iter()
        .find_map(|words: &Vec<_>| words.iter().map(path_of).collect())
        .unwrap_or_default()
}

/// A fresh clone or an unpacked archive can hold a symlink to anything, under a harmless name.
fn refuse_stray_symlinks(machine: &Machine, path: &Path) -> Result<()> {
    let resolved = machine.resolve_trusted(path)?;
    let own = path.parent().and_then(|dir| dir.canonicalize().ok()).filter(|_| path.is_symlink());
    let work_trees = resolved.symlinks.iter().filter_map(|symlink| {
        let mut above =
            symlink.path.ancestors().skip(1).take_while(|dir| !machine.home.real.starts_with(dir));
        above.find(|dir| dir.join(".git").exists())
    });
    match work_trees.chain(own.as_deref()).all(|dir| resolved.real.starts_with(dir)) {
        true => Ok(()),
        false => Err(Error::new(format!("{} is a link that leads elsewhere", shown(path)))
            .hint(format!("name {} instead if you mean it", shown(&resolved.real)))),
    }
}

/// What decides whether a box has a file, or may get it.
struct View<'a> {
    machine: &'a Machine,
    policy: &'a Policy,
    facts: &'a Facts,
    plan: &'a Plan,
}

impl View<'_> {
    /// Where the box has `path` anyway. What is hidden or read-only there stays so.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let real = resolve(path).map_or(path.into(), |resolved| resolved.real);
        let own_home =
            self.policy.home_name().map(|name| self.machine.app_homes.join(name.to_string()));
        match own_home.as_ref().and_then(|home| real.strip_prefix(home).ok()) {
            Some(rest) => Some(self.machine.home.real.join(rest)),
            None => self.plan.shows(&real).then_some(real),
        }
    }

    fn check_file(&self, path: &Path, access: FileAccess) -> Result<ForwardedFile> {
        let Self { machine, policy, facts, .. } = self;
        refuse_stray_symlinks(machine, path)?;
        let is_editor = access == FileAccess::Write;
        let grant =
            Grant { path: UserPath::abbreviating(path, &machine.dirs.home), writable: is_editor };
        let source = machine.check_grant(&Origin::Flags.of(grant))?.resolved.real;
        let refuse = |why: &str| Error::new(format!("cannot give the app {}: {why}", shown(path)));
        if facts.hidden.iter().chain(&facts.protected).any(|masked| source.starts_with(masked)) {
            return Err(refuse("a secret is read from it"));
        }
        if !source.is_file() {
            return Err(refuse("it is neither a regular file nor its project")
                .hint("grant a directory with `--read` or `--write`"));
        }

        // The rules for a project's files, as if the home were the project.
        let (below, spellings) = match source.strip_prefix(&machine.home.real) {
            Ok(below) => (below, vec![Path::new("~"), &machine.dirs.home, &machine.home.real]),
            Err(_) => (source.strip_prefix("/").unwrap_or(&source), Vec::new()),
        };
        let caught = |rules: PathRules| {
            let kind = |part| if part == below { Kind::File } else { Kind::Directory };
            let mut parts = below.ancestors().filter(|part| part.file_name().is_some());
            let applies = |(rule, condition)| holds_secret(condition, &source).then_some(rule);
            parts.find_map(|part| rules.matched(part, kind(part), false).and_then(applies))
        };
        if let Some(rule) = caught(PathRules::hidden(&policy.project.hide, &spellings)?) {
            return Err(refuse(&format!(
                "it is hidden by `{}`, from {}",
                shown(rule.value),
                rule.origin
            )));
        }
        let is_protected = below.iter().any(|name| name == ".git" || name == PROJECT_FILE)
            || caught(PathRules::protected(&policy.project.protect, &spellings)?).is_some();

        let dir = Path::new(FORWARDED_FILES).join(format!("{:016x}", stable_hash(&source)));
        let inside = dir.join(path.file_name().unwrap_or_default());
        Ok(ForwardedFile { inside, source, is_writable: is_editor && !is_protected })
    }
}
