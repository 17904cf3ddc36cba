//! `--files`: the arguments that name the host's files, as a launcher passes them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::{Facts, Host, resolve};
use crate::manifest::{FileAccess, HomeMode, ProjectAccess};
use crate::names::UserPath;
use crate::plan::{LENT_FILES, Plan};
use crate::policy::{Grant, Origin, Policy};
use crate::runtime::Loan;
use crate::text::{percent_decoded, percent_encoded, shown, stable_hash};

const MOST_FILES: usize = 500;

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

/// A directory may hold secrets and hooks, so it only ever comes in as the project.
pub fn take_project(host: &Host, policy: &mut Policy, arguments: &[OsString]) {
    let mut named = arguments.iter().filter_map(|argument| Named::by(argument));
    let dir = named.find(|named| named.path.is_dir() && !host.system.contains(&named.path));
    if let Some(dir) = dir.filter(|_| policy.project.access != ProjectAccess::None) {
        policy.project.dir = Some(UserPath::abbreviating(&dir.path, &host.dirs.home));
    }
}

/// Makes the last `count` words of the command name each file as the box will have it.
pub fn lend(
    host: &Host,
    policy: &Policy,
    facts: &Facts,
    plan: &mut Plan,
    count: usize,
) -> Result<Vec<Loan>> {
    let (mut loans, own_home) = (Vec::<Loan>::new(), host.app_homes.join(policy.app.as_str()));
    for at in plan.command.len() - count..plan.command.len() {
        let Some(named) = Named::by(&plan.command[at]) else { continue };
        let real = resolve(&named.path).map_or(named.path.clone(), |resolved| resolved.real);
        let inside = match real.strip_prefix(&own_home) {
            Ok(rest) if policy.home == HomeMode::Persistent => host.home.real.join(rest),
            // What is hidden or read-only there stays so.
            _ if plan.shows(&real) => real,
            _ => {
                let loan = loan_of(host, policy, facts, &named.path)?;
                let inside = loan.inside.clone();
                loans.retain(|earlier| earlier.inside != inside);
                loans.push(loan);
                inside
            }
        };
        plan.command[at] = named.at(&inside);
    }
    if loans.len() > MOST_FILES {
        return Err(Error::new(format!("an app can be given at most {MOST_FILES} files at once"))
            .hint("grant their directory instead, with `--read`"));
    }
    Ok(loans)
}

fn loan_of(host: &Host, policy: &Policy, facts: &Facts, path: &Path) -> Result<Loan> {
    let is_writable = policy.desktop.files == FileAccess::Write;
    let grant =
        Grant { path: UserPath::abbreviating(path, &host.dirs.home), writable: is_writable };
    let source = host.check_grant(&Origin::Flags.of(grant))?.resolved.real;
    let refuse = |why: &str| Error::new(format!("cannot give the app {}: {why}", shown(path)));
    if facts.hidden.iter().chain(&facts.protected).any(|covered| source.starts_with(covered)) {
        return Err(refuse("a secret is read from it"));
    }
    if !source.is_file() {
        return Err(refuse("it is neither a regular file nor its project")
            .hint("grant a directory with `--read` or `--write`"));
    }
    let dir = Path::new(LENT_FILES).join(format!("{:016x}", stable_hash(&source)));
    Ok(Loan { inside: dir.join(path.file_name().unwrap_or_default()), source, is_writable })
}
