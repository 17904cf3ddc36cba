//! `export`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::{homes, output};
use crate::archive::Limits;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::launch::paths_of_copies;
use crate::machine::Machine;
use crate::manifest::HomeMode;
use crate::names::AppName;
use crate::store::{Export, ExportedHome, Home, Homes, Login, copies, write_export};
use crate::text::{byte_size, shown, some_of};
use crate::tree::{self, DraftFile};

/// What any app may have stored by running the usual tools.
const LOGINS_OF_TOOLS: [&str; 8] = [
    ".aws/credentials",
    ".cargo/credentials.toml",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pypirc",
];

#[derive(clap::Args)]
pub struct Args {
    /// The app
    app: AppName,
    /// The file to write, a .tar.zst; or - for standard output
    file: PathBuf,
    #[command(flatten)]
    which: homes::Which,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    let (installed, policy) = homes::installed_policy(dirs, app)?;
    let machine = Machine::survey(dirs)?;
    let names = args.which.homes(dirs, app)?;
    let has_home = policy.home != HomeMode::Tmpfs && Home::was_made(dirs, &names[0]);
    homes::hide_login_if_wanted(dirs, app)?;
    let homes = has_home.then(|| homes::lock_to_read(dirs, &names)).transpose()?;
    homes.iter().try_for_each(|homes| homes.sync(&policy))?;
    let mut left_out = [&policy.login[..], &policy.no_export].concat();
    let names_none = left_out.is_empty();
    for path in LOGINS_OF_TOOLS {
        left_out.push(path.parse()?);
    }
    let mut exported = Vec::new();
    for home in homes.iter().flat_map(Homes::chosen) {
        let from_home = |path: &Path| path.strip_prefix(&machine.home.real).unwrap_or(path).into();
        let project = home.name.project.as_deref().map(from_home);
        let (root, mut caches) = (home.root()?, policy.cache_paths());
        caches.extend(copies::unchanged(&root, paths_of_copies()));
        exported.push(ExportedHome {
            login: Login::find(&root, &dirs.home, &left_out)?,
            root,
            project,
            caches,
        });
    }
    let write = |to: &File| tree::despite_modes(|| write_export(&installed, &exported, to));
    let bytes = match args.file.as_os_str() == "-" {
        true if io::stdout().is_terminal() => {
            Err(Error::new("standard output is a terminal").hint("name a file"))
        }
        true => write(&io::stdout().as_fd().try_clone_to_owned().context("cannot write")?.into()),
        false => replace_file(&machine, &args.file, write),
    }
    .map_err(|error| error.within(format!("cannot export to {}", shown(&args.file))))?;

    let mut logins = Vec::new();
    for name in exported.iter().flat_map(|home| home.login.names()) {
        if !logins.contains(&name) {
            logins.push(name);
        }
    }
    let login = match (names_none, logins.is_empty()) {
        (true, false) => format!(
            "Its manifest names no login, so only these are left out: {}.",
            some_of(&logins, 10)
        ),
        (false, false) => format!("Its login is left out: {}.", some_of(&logins, 10)),
        (true, _) => "Its manifest names no login, so if it has one, that is in there.".into(),
        (false, _) => "It has no login where its manifest says, so nothing is left out.".into(),
    };
    output::say(&format!(
        "Exported the manifest and home of {} ({}). {login}",
        homes::owner_of(dirs, &names),
        byte_size(bytes)
    ));
    if dirs.override_file(Some(app)).exists() {
        output::say(&format!("Your override is not in it: appbox override {app} --show"));
    }
    if bytes > Limits::USUAL.bytes {
        output::say(&format!("Importing that much takes --max-size {}G.", (bytes >> 30) + 1));
    }
    Ok(())
}

/// The file may be in a project, where an app can put symlinks.
fn replace_file(
    machine: &Machine,
    file: &Path,
    write: impl FnOnce(&File) -> Result<u64>,
) -> Result<u64> {
    let path = std::path::absolute(file).context("it has no name")?;
    let (dir, name) = path
        .parent()
        .zip(path.file_name())
        .filter(|_| !file.as_os_str().as_encoded_bytes().ends_with(b"/"))
        .ok_or(Error::new("it names no file"))?;
    let dir = machine.resolve_trusted(dir)?.real;
    if machine.own.is_private(&dir) {
        return Err(Error::new("that is among appbox's own files").hint("name a file elsewhere"));
    }
    let dir = tree::open_real(&dir, OFlags::PATH | OFlags::DIRECTORY).context("its directory")?;
    let is_replaceable = |old: File| {
        old.metadata()
            .is_ok_and(|meta| meta.is_file() && (meta.len() == 0 || Export::open(old).is_ok()))
    };
    if tree::type_at(&dir, name).is_ok()
        && !tree::open_below(&dir, name.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY)
            .is_ok_and(|old| is_replaceable(old.into()))
    {
        return Err(Error::new("it exists, and is not an earlier export")
            .hint("name another file, or - for standard output"));
    }
    let target = tree::path_of(&dir).join(name);
    tree::sweep_drafts(&tree::path_of(&dir));
    let draft = DraftFile::beside(&target, 0o600).context("cannot create it")?;
    let bytes = write(&draft.file)?;
    draft.replace(&target).context("cannot write").map(|()| bytes)
}
