//! An exported app: a tar compressed with zstd, of `appbox-export.toml`, `manifest.toml` and `home/`,
//! in that order. The homes of projects follow as `projects/0/` and so on.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::apps::{Installed, Provenance};
use super::caches;
use super::login::Login;
use crate::archive::{self, Form, Kind, Limits, TarReader, TarWriter, Unpacker};
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Manifest, Source};
use crate::names::AppName;
use crate::text::{percent_decoded, percent_encoded, shown_briefly};
use crate::tree::SETTINGS_LIMIT;

const LABEL: &str = "appbox-export.toml";
const MANIFEST: &str = "manifest.toml";
const HOME: &str = "home";
const PROJECTS: &str = "projects";
const MAX_PROJECTS: usize = 500;

#[derive(Serialize, Deserialize)]
struct Label {
    format: Format,
    name: AppName,
    /// The entry that `update` is to follow.
    catalogue: Option<AppName>,
    /// Their paths, from the user's home if they are in it, and percent-encoded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    projects: Vec<String>,
    /// `home/` is a project's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_of_project: bool,
}

pub struct ExportedHome {
    pub root: OwnedFd,
    /// Absolute, or from the user's home.
    pub project: Option<PathBuf>,
    /// These two are left out.
    pub login: Login,
    pub caches: Vec<PathBuf>,
}

fn check_count(projects: usize) -> Result<()> {
    if projects > MAX_PROJECTS {
        return Err(Error::new(format!("it has homes for over {MAX_PROJECTS} projects"))
            .hint("export them one by one, with --here"));
    }
    Ok(())
}

/// The first of `homes` becomes `home/`. Returns how much their files hold.
pub fn write_export(app: &Installed, homes: &[ExportedHome], to: impl Write) -> Result<u64> {
    let projects = homes.iter().skip(1).filter_map(|home| home.project.as_ref());
    let projects: Vec<_> = projects.map(|it| percent_encoded(it.as_os_str().as_bytes())).collect();
    check_count(projects.len())?;
    let is_of_project = homes.first().is_some_and(|home| home.project.is_some());
    let catalogue = match &app.record.provenance {
        Some(Provenance::Catalogue(name)) => Some(name.clone()),
        _ => None,
    };
    let label = toml::to_string(&Label {
        format: Format,
        name: app.name.clone(),
        catalogue,
        projects,
        is_of_project,
    })
    .map_err(|error| Error::new(error.to_string()))?;
    let begin = || {
        let mut compressor = zstd::Encoder::new(to, 0)?;
        compressor.include_checksum(true)?;
        let mut tar = TarWriter::new(io::BufWriter::with_capacity(1 << 17, compressor));
        tar.text(LABEL, &label)?;
        tar.text(MANIFEST, &app.manifest.source.text).map(|()| tar)
    };
    let mut tar = begin().context("cannot write")?;
    for (number, ExportedHome { root, login, caches, .. }) in homes.iter().enumerate() {
        let place = number
            .checked_sub(1)
            .map_or(HOME.into(), |it| Path::new(PROJECTS).join(it.to_string()));
        tar.tree(root, &place, |found| {
            !login.holds(found.path)
                && !login.is_mixed(found.path)
                && !caches::is_one(caches, found)
        })?;
        for (path, text) in login.remainders(root) {
            tar.text(place.join(path), &text).context("cannot write")?;
        }
    }
    let bytes = tar.bytes;
    let end = || tar.finish()?.into_inner()?.finish()?.flush();
    end().context("cannot write").map(|()| bytes)
}

/// An export that has been read as far as its home.
pub struct Export {
    pub name: AppName,
    pub manifest: Manifest,
    pub provenance: Option<Provenance>,
    /// Those that have a home in it, each absolute or from the user's home.
    pub projects: Vec<PathBuf>,
    /// `export --here` wrote it.
    pub is_of_project: bool,
    rest: TarReader<Box<dyn BufRead>>,
}

impl Export {
    pub fn open(stream: impl Read + 'static) -> Result<Self> {
        let not_ours = || {
            Error::new("it is not an export of appbox's").hint("`appbox export APP FILE` makes one")
        };
        let (Form::Tar, stream) = archive::decompressed(stream).context("it is damaged")? else {
            return Err(not_ours());
        };
        let mut rest = TarReader::new(stream);
        let mut text_of = |name: &str| {
            let member = rest.next_member().context("it is damaged")?.ok_or_else(not_ours)?;
            match member.kind {
                Kind::File { size: ..=SETTINGS_LIMIT, .. }
                    if without_dot(&member.path) == Path::new(name) => {}
                _ => return Err(not_ours()),
            }
            let mut bytes = Vec::new();
            rest.read_to_end(&mut bytes).context("it is damaged")?;
            Source::decode(name.into(), &bytes)
        };
        let Label { name, catalogue, projects, is_of_project, .. } = text_of(LABEL)?.parse()?;
        check_count(projects.len())?;
        let projects =
            projects.iter().map(|it| OsString::from_vec(percent_decoded(it)).into()).collect();
        let manifest = Manifest::parse(text_of(MANIFEST)?)?;
        Ok(Self {
            name,
            manifest,
            provenance: catalogue.map(Provenance::Catalogue),
            projects,
            is_of_project,
            rest,
        })
    }

    pub fn has_home(mut self) -> bool {
        matches!(self.rest.next_member(), Ok(Some(_)))
    }

    /// The homes of projects are put in `aside` there, each under its number. `limits` are for all
    /// together.
    pub fn unpack_home(mut self, into: impl AsFd, aside: &Path, limits: Limits) -> Result<()> {
        let has_projects = !self.projects.is_empty();
        let within_home = |path: &Path| -> Result<PathBuf> {
            if has_projects && let Ok(rest) = without_dot(path).strip_prefix(PROJECTS) {
                return Ok(aside.join(rest));
            }
            let outside = |_| Error::new(format!("{} is outside the home", shown_briefly(path)));
            without_dot(path).strip_prefix(HOME).map(Into::into).map_err(outside)
        };
        let mut unpacker = Unpacker::new(into, limits)?;
        while let Some(mut member) = self.rest.next_member().context("it is damaged")? {
            member.path = within_home(&member.path)?;
            if let Kind::HardLink(first) = &mut member.kind {
                *first = within_home(first)?;
            }
            unpacker.add(&member, &mut self.rest)?;
        }
        unpacker.finish()
    }
}

fn without_dot(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}
