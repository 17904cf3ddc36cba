//! An exported app: a tar compressed with zstd, of `appbox-export.toml`, `manifest.toml` and `home/`,
//! in that order.

use std::io::{self, BufRead, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::apps::{Installed, Provenance};
use super::caches;
use super::login::Login;
use crate::archive::{self, Form, Kind, Limits, TarReader, TarWriter, Unpacker};
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, Manifest, Source};
use crate::names::AppName;
use crate::text::shown_briefly;
use crate::tree::SETTINGS_LIMIT;

const LABEL: &str = "appbox-export.toml";
const MANIFEST: &str = "manifest.toml";
const HOME: &str = "home";

#[derive(Serialize, Deserialize)]
struct Label {
    format: Format,
    name: AppName,
    /// The entry that `update` is to follow.
    catalogue: Option<AppName>,
}

/// Returns how much its files hold.
pub fn write_export(
    app: &Installed,
    home: Option<impl AsFd>,
    login: &Login,
    caches: &[PathBuf],
    to: impl Write,
) -> Result<u64> {
    let catalogue = match &app.record.provenance {
        Some(Provenance::Catalogue(name)) => Some(name.clone()),
        _ => None,
    };
    let label = toml::to_string(&Label { format: Format, name: app.name.clone(), catalogue })
        .map_err(|error| Error::new(error.to_string()))?;
    let begin = || {
        let mut compressor = zstd::Encoder::new(to, 0)?;
        compressor.include_checksum(true)?;
        let mut tar = TarWriter::new(io::BufWriter::with_capacity(1 << 17, compressor));
        tar.text(LABEL, &label)?;
        tar.text(MANIFEST, &app.manifest.source.text).map(|()| tar)
    };
    let mut tar = begin().context("cannot write")?;
    if let Some(home) = home {
        tar.tree(&home, HOME.as_ref(), |found| {
            !login.holds(found.path)
                && !login.is_mixed(found.path)
                && !caches::is_one(caches, found)
        })?;
        for (path, text) in login.remainders(&home) {
            tar.text(Path::new(HOME).join(path), &text).context("cannot write")?;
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
        let Label { name, catalogue, .. } = text_of(LABEL)?.parse()?;
        let manifest = Manifest::parse(text_of(MANIFEST)?)?;
        Ok(Self { name, manifest, provenance: catalogue.map(Provenance::Catalogue), rest })
    }

    pub fn has_home(mut self) -> bool {
        matches!(self.rest.next_member(), Ok(Some(_)))
    }

    pub fn unpack_home(mut self, into: impl AsFd, limits: Limits) -> Result<()> {
        let within_home = |path: &Path| -> Result<PathBuf> {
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
