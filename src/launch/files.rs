//! `--files`: the arguments that name the host's files, as a launcher passes them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::facts::Facts;
use crate::machine::{Machine, resolve};
use crate::manifest::FileAccess;
use crate::names::UserPath;
use crate::plan::ForwardedFile;
use crate::plan::{FORWARDED_FILES, Plan};
use crate::policy::{Grant, Kind, Origin, PROJECT_FILE, PathRules, Policy};
use crate::project::holds_secret;
use crate::text::{percent_decoded, percent_encoded, shown, stable_hash};

const MAX_FILES: usize = 500;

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
    let own_home = policy.home_name().map(|name| machine.app_homes.join(name.to_string()));
    for argument in arguments.iter_mut().rev().take(count).rev() {
        let Some(named) = Named::by(argument) else { continue };
        let real = resolve(&named.path).map_or(named.path.clone(), |resolved| resolved.real);
        let inside = match own_home.as_ref().and_then(|home| real.strip_prefix(home).ok()) {
            Some(rest) => machine.home.real.join(rest),
            // What is hidden or read-only there stays so.
            _ if plan.shows(&real) => real,
            _ => {
                let forwarded = check_file(machine, policy, facts, &named.path)?;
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

fn check_file(
    machine: &Machine,
    policy: &Policy,
    facts: &Facts,
    path: &Path,
) -> Result<ForwardedFile> {
    refuse_stray_symlinks(machine, path)?;
    let is_editor = policy.desktop.files == FileAccess::Write;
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
