//! `rootfs`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::fs::OFlags;
use serde_json::json;

use super::{import, output};
use crate::archive::{self, Form, Limits, TarReader, Unpacker};
use crate::dirs::{Dirs, create_private};
use crate::error::{Context, Error, Result};
use crate::launch::{Subject, edit_rootfs, policy_of};
use crate::machine::Machine;
use crate::manifest::{Layer, ProgramName, RootName, Size};
use crate::names::{AppName, WebUrl};
use crate::store::Installed;
use crate::store::roots::{self, NewRoot};
use crate::text::{byte_size, shown};
use crate::tree;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make one from a tar, as `docker export` writes it
    Import {
        name: RootName,
        /// Plain or compressed; or - for standard input
        #[arg(value_name = "TAR")]
        file: PathBuf,
        /// Refuse an archive that unpacks to more than this [default: 16G]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<Size>,
        /// Replace one of that name; running boxes keep the old
        #[arg(long)]
        replace: bool,
    },
    /// Build a Debian one, with mmdebstrap or debootstrap
    Bootstrap {
        name: RootName,
        /// Such as bookworm or stable
        suite: ProgramName,
        /// More packages, separated by commas
        #[arg(long, value_name = "PACKAGES", value_delimiter = ',')]
        include: Vec<ProgramName>,
        /// Instead of the tool's own default
        #[arg(long, value_name = "URL")]
        mirror: Option<WebUrl>,
        /// Replace one of that name; running boxes keep the old
        #[arg(long)]
        replace: bool,
    },
    /// Run a shell or a command as root in a copy of one, which replaces it if that succeeds
    Edit {
        #[arg(value_name = "ROOTFS")]
        name: RootName,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// List them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove one that no app uses
    Rm {
        #[arg(value_name = "ROOTFS")]
        name: RootName,
    },
}

pub fn run(dirs: &Dirs, args: Args) -> Result<()> {
    match args.action {
        Action::Import { name, file, max_size, replace } => {
            let limits = Limits {
                bytes: max_size.map_or(Limits::USUAL.bytes, |size| size.0),
                ..Limits::USUAL
            };
            let new = begin(dirs, &name, replace)?;
            import::open(&file)
                .and_then(|stream| unpack(stream, &new, limits))
                .map_err(|error| error.within(format!("cannot import {}", shown(&file))))?;
            finish(new, &name)
        }
        Action::Bootstrap { name, suite, include, mirror, replace } => {
            let new = begin(dirs, &name, replace)?;
            bootstrap(&Machine::survey(dirs)?, &new, &suite, &include, mirror.as_ref())?;
            finish(new, &name)
        }
        Action::Edit { name, command } => edit(dirs, &name, command),
        Action::List { json } => list(dirs, json),
        Action::Rm { name } => {
            if let [first, ..] = &users(&Machine::survey(dirs)?, &name)[..] {
                return Err(Error::new(format!("{first} uses the root filesystem {name}")).hint(
                    format!("uninstall that, or first: appbox override {first} --rootfs host"),
                ));
            }
            roots::remove(dirs, &name)
                .map(|()| output::say(&format!("Removed the root filesystem {name}.")))
        }
    }
}

fn begin<'a>(dirs: &'a Dirs, name: &'a RootName, replaces: bool) -> Result<NewRoot<'a>> {
    if !replaces && roots::names(dirs).contains(name) {
        return Err(Error::new(format!("there already is a root filesystem {name}"))
            .hint("choose another name, or pass --replace"));
    }
    NewRoot::begin(dirs, name)
}

fn finish(new: NewRoot<'_>, name: &RootName) -> Result<()> {
    new.put_in_place().map(|()| {
        output::say(&format!(
            "The root filesystem {name} is ready. To try it: appbox exec --rootfs {name} sh"
        ))
    })
}

fn unpack(stream: impl Read, new: &NewRoot<'_>, limits: Limits) -> Result<()> {
    tree::despite_modes(|| {
        let (Form::Tar, stream) = archive::decompressed(stream).context("it is damaged")? else {
            return Err(
                Error::new("it is not a tar file").hint("`docker export CONTAINER` writes one")
            );
        };
        let (mut tar, mut unpacker) = (TarReader::new(stream), Unpacker::new(new.open()?, limits)?);
        while let Some(member) = tar.next_member().context("it is damaged")? {
            unpacker.add(&member, &mut tar)?;
        }
        unpacker.finish()?;
        if ["manifest.json", "blobs"]
            .iter()
            .all(|name| new.open().is_ok_and(|root| tree::type_at(root, name).is_ok()))
        {
            return Err(Error::new("it is an image in layers, as `docker save` writes it")
                .hint("use: docker export $(docker create IMAGE)"));
        }
        let root = new.open()?;
        let entries = std::fs::read_dir(tree::path_of(&root)).context("cannot list it")?;
        if let [only] = &entries.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>()[..]
            && tree::open_below(&root, &PathBuf::from(only).join("etc"), OFlags::PATH).is_ok()
            && only != "usr"
        {
            return Err(Error::new(format!("all of it lies in the directory {}", shown(only)))
                .hint("pack what is in that: tar -C DIRECTORY -cf root.tar ."));
        }
        Ok(())
    })
}

fn bootstrap(
    machine: &Machine,
    new: &NewRoot<'_>,
    suite: &ProgramName,
    include: &[ProgramName],
    mirror: Option<&WebUrl>,
) -> Result<()> {
    // Without the first, nothing inside could verify a server.
    let packages: Vec<&str> =
        ["ca-certificates"].into_iter().chain(include.iter().map(ProgramName::as_str)).collect();
    let (scratch, mirror) = (new.scratch(), mirror.map(ToString::to_string));
    create_private(&scratch)?;
    let run = |program: PathBuf, target: &std::path::Path, output: Stdio| {
        let mut tool = Command::new(&program);
        tool.args([
            "--variant=minbase",
            &format!("--include={}", packages.join(",")),
            suite.as_str(),
        ])
        .arg(target)
        .args(&mirror);
        let status = tool
            .env("PATH", machine.trusted_path())
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(output)
            .status();
        let failed = Error::new(format!("{} has failed", shown(&program)))
            .hint("it says why above. Without root it needs the package uidmap and a line in /etc/subuid, or the packages fakechroot and fakeroot");
        status
            .with_context(|| format!("cannot run {}", shown(&program)))?
            .success()
            .then_some(())
            .ok_or(failed)
    };
    let debootstrap = machine.trusted_program("debootstrap").ok().filter(|_| machine.user.uid == 0);
    match (machine.trusted_program("mmdebstrap"), debootstrap) {
        (Ok(program), _) => {
            let tar = scratch.join("root.tar");
            run(
                program,
                "-".as_ref(),
                File::create(&tar).context("cannot write the archive")?.into(),
            )?;
            unpack(File::open(&tar).context("cannot read the archive")?, new, Limits::USUAL)
        }
        (_, Some(program)) => {
            run(program, &scratch, std::io::stderr().into())?;
            // A copy, so that it has one owner as an imported one does.
            tree::copy_tree(
                File::open(&scratch).context("cannot open what debootstrap made")?,
                new.open()?,
                |_| true,
            )
        }
        (Err(_), None) => {
            Err(Error::new("building a root filesystem takes mmdebstrap, or for root debootstrap")
                .hint("install the package mmdebstrap"))
        }
    }
}

fn edit(dirs: &Dirs, name: &RootName, command: Vec<OsString>) -> Result<()> {
    let new = NewRoot::begin(dirs, name)?;
    let (old, held) = roots::hold(dirs, name)?;
    tree::despite_modes(|| {
        tree::copy_tree(File::open(&old.source).context("cannot open it")?, new.open()?, |_| true)
    })?;
    drop(held);
    let modes = new.loosen_modes()?;
    let status = edit_rootfs(dirs, new.tree()?, command, &output::notice)?;
    if status != 0 {
        return Err(Error::new(format!("it exited with {status}, so {name} stays as it was")));
    }
    new.restore_modes(&modes)?;
    new.put_in_place()?;
    output::say(&format!("Changed {name}. Boxes that start from now on have that."));
    Ok(())
}

fn users(machine: &Machine, name: &RootName) -> Vec<AppName> {
    let uses_it = |app: &AppName| {
        let policy = Subject::named(&machine.dirs, app)
            .and_then(|subject| policy_of(machine, &subject, Layer::default()));
        policy.is_ok_and(|policy| policy.rootfs.as_ref() == Some(name))
    };
    Installed::names(&machine.dirs)
        .into_iter()
        .chain([AppName::one_shot()])
        .filter(uses_it)
        .collect()
}

fn list(dirs: &Dirs, as_json: bool) -> Result<()> {
    let (machine, names) = (Machine::survey(dirs)?, roots::names(dirs));
    let size =
        |name| roots::hold(dirs, name).ok().and_then(|(tree, _held)| tree::size_at(&tree.source));
    if as_json {
        return output::json(
            &names
                .iter()
                .map(
                    |name| json!({ "name": name, "bytes": size(name), "apps": users(&machine, name) }),
                )
                .collect::<Vec<_>>(),
        );
    }
    if names.is_empty() {
        output::say("There are no root filesystems.");
        return Ok(());
    }
    let row = |name| {
        let apps: Vec<String> = users(&machine, name).iter().map(ToString::to_string).collect();
        vec![RootName::to_string(name), size(name).map_or("?".into(), byte_size), apps.join(", ")]
    };
    output::line(&output::table(["NAME", "SIZE", "APPS"], names.iter().map(row)))
}
