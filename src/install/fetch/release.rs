//! A program that is released as an archive, or bare. It is downloaded in a box, and nothing of it
//! is unpacked until its checksum is known to be right.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;

use super::FetchRequest;
use super::fetching_box::{self, Failure};
use super::mirrors::Mirrors;
use crate::archive::{self, Form, Kind, Limits, Member, TarReader, Unpacker};
use crate::dirs::create_private;
use crate::error::{Context, Error, Result};
use crate::facts::Share;
use crate::launch::HelperBox;
use crate::manifest::RelativePath;
use crate::names::WebUrl;
use crate::text::{byte_size, shown};
use crate::tree;

const DOWNLOAD: &str = "scratch";
const UNPACKED: &str = "unpacked";

pub fn fetch(
    request: &FetchRequest<'_>,
    share: &Share,
    url: &WebUrl,
    sha256: &str,
    path: Option<&RelativePath>,
) -> Result<(), Failure> {
    let appbox = &request.machine.own.executable;
    let mut mirrors = Mirrors::of_archive(request.machine);
    mirrors.online.servers.push(url.target.clone());
    let target = share.inside.join(DOWNLOAD);
    let helper = HelperBox {
        shares: vec![share.clone()],
        programs: vec![appbox.clone()],
        command: vec![appbox.into(), "download".into(), url.to_string().into(), target.into()],
        runtime: Some(request.runtime),
        online: Some(mirrors.online.clone()),
        ..HelperBox::default()
    };
    fetching_box::run(request, &helper).map_err(|failure| match failure {
        Failure::OfSource(why) => Failure::OfSource(why + &mirrors.remark()),
        fatal => fatal,
    })?;

    let install = || {
        let mut file = File::from(
            tree::open_real(&share.source.join(DOWNLOAD), OFlags::NONBLOCK)
                .context("cannot open the download")?,
        );
        let found = tree::sha256(&file)
            .and_then(|sum| file.rewind().map(|()| sum))
            .context("cannot read the download")?;
        if found != sha256 {
            return Err(Error::new(format!(
                "its sha256 is {found}, but the manifest says {sha256}"
            )));
        }
        let (prefix, command) = (share.source.join("program"), request.command.as_str());
        [UNPACKED, "bin"].into_iter().try_for_each(|dir| create_private(&prefix.join(dir)))?;
        let wanted = path.map_or(Path::new(command), RelativePath::as_path);
        let program = unpack(file, &prefix.join(UNPACKED), wanted)?;
        std::os::unix::fs::symlink(
            Path::new("..").join(UNPACKED).join(program),
            prefix.join("bin").join(command),
        )
        .context("cannot link the program")
    };
    install().map_err(|error| Failure::OfSource(error.message))
}

/// Returns the path of the program: the one nearest the top that ends with `wanted`.
fn unpack(file: File, into: &Path, wanted: &Path) -> Result<PathBuf> {
    let damaged = "the archive is damaged";
    let mut unpacker =
        Unpacker::new(File::open(into).context("cannot start to unpack")?, Limits::USUAL)?;
    let mut candidates = Vec::new();
    let mut add = |member: Member, content: &mut dyn Read| {
        let can_run = match member.kind {
            Kind::File { .. } => member.attributes.mode & 0o100 != 0,
            Kind::Symlink(_) | Kind::HardLink(_) => true,
            _ => false,
        };
        if can_run && member.path.ends_with(wanted) {
            candidates.push(
                member
                    .path
                    .components()
                    .filter(|part| matches!(part, Component::Normal(_)))
                    .collect::<PathBuf>(),
            );
        }
        unpacker.add(&member, content)
    };
    match archive::decompressed(&file).context(damaged)? {
        (Form::Tar, stream) => {
            let mut tar = TarReader::new(stream);
            while let Some(member) = tar.next_member().context(damaged)? {
                add(member, &mut tar)?;
            }
        }
        (Form::Zip, _) => archive::unpack_zip(file.try_clone().context(damaged)?, add)?,
        (Form::Program, stream) => return bare(stream, into, wanted),
        (Form::Unknown, _) => return Err(Error::new("it is no tar file, zip file or program")),
    }
    unpacker.finish()?;
    candidates.into_iter().min_by_key(|path| path.iter().count()).ok_or_else(|| {
        Error::new(format!(
            "it has no executable file called {}; `path` can name another",
            shown(wanted)
        ))
    })
}

fn bare(stream: impl Read, into: &Path, wanted: &Path) -> Result<PathBuf> {
    let (name, most) = (wanted.file_name().unwrap_or_default(), Limits::USUAL.bytes);
    let file = File::options().write(true).create_new(true).mode(0o755).open(into.join(name));
    let written = file.and_then(|mut file| io::copy(&mut stream.take(most + 1), &mut file));
    if written.context("cannot write the program")? > most {
        return Err(Error::new(format!("it unpacks to more than {}", byte_size(most))));
    }
    Ok(name.into())
}
