//! Where an app's hidden logins are kept: `tokens.json`, in a directory that is also their lock.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::token::{Placeholder, Token};
use super::token_set::TokenSet;
use crate::error::{Context, Error, Result};
use crate::manifest::{Format, TokenKind};
use crate::text::shown;
use crate::tree::{self, DraftFile};

/// Each login adds one, and then the one that was renewed longest ago goes.
const MAX_SETS: usize = 16;
/// More than the largest reply can add to the file.
const ROOM_FOR_A_SET: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Tokens {
    format: Format,
    pub sets: Vec<TokenSet>,
}

impl Tokens {
    /// A reader needs no lock, since the file is only ever replaced whole.
    pub fn file_in(dir: &Path) -> PathBuf {
        dir.join("tokens.json")
    }

    /// The error never quotes the file.
    pub fn parse(file: impl Read) -> io::Result<Self> {
        let reader = io::BufReader::new(file.take(2 * MAX_SETS as u64 * ROOM_FOR_A_SET));
        serde_json::from_reader(reader)
            .map_err(|_| io::Error::other("it is damaged, or from a newer appbox"))
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let file = Self::file_in(dir);
        match tree::open_trusted(&file).and_then(Self::parse) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read.map_err(|error| {
                Error::io(format!("cannot read {}", shown(file)), error)
                    .hint("remove it, and log in again")
            }),
        }
    }

    /// A placeholder of any age stands for the newest token of its kind.
    pub fn find(&self, placeholder: Placeholder) -> Option<(&TokenSet, &Token)> {
        let set = self.sets.iter().find(|set| set.id == placeholder.set)?;
        Some((set, set.tokens.get(&placeholder.kind)?))
    }

    pub fn put(&mut self, set: TokenSet) {
        self.sets.retain(|old| old.id != set.id);
        // Keys are counted apart, so that those in an app's backups never push a login out.
        let is_key = |set: &TokenSet| set.tokens.keys().all(|kind| *kind == TokenKind::ApiKey);
        let alike: Vec<usize> =
            (0..self.sets.len()).filter(|&at| is_key(&self.sets[at]) == is_key(&set)).collect();
        if alike.len() >= MAX_SETS {
            self.sets.remove(alike[0]);
        }
        self.sets.push(set);
    }
}

/// The one process that may change an app's tokens, for as long as this lives.
pub struct TokenStore {
    pub tokens: Tokens,
    dir: PathBuf,
    lock: File,
}

impl TokenStore {
    pub fn lock(dir: &Path) -> Result<Self> {
        let step = || format!("cannot lock {}", shown(dir));
        let lock = File::open(dir).with_context(step)?;
        lock.lock().with_context(step)?;
        tree::sweep_drafts(dir);
        Ok(Self { tokens: Tokens::read(dir)?, dir: dir.into(), lock })
    }

    /// Takes the disk space for [`Self::save`]. Once a refresh token is spent, it is too late to
    /// find the disk full.
    pub fn reserve(&self) -> Result<DraftFile> {
        let file = Tokens::file_in(&self.dir);
        let reserve = || {
            let draft = DraftFile::beside(&file, 0o600)?;
            let size = file.metadata().map_or(0, |meta| meta.len()) + ROOM_FOR_A_SET;
            match rustix::fs::fallocate(&draft.file, FallocateFlags::empty(), 0, size) {
                Ok(()) | Err(Errno::OPNOTSUPP) => Ok(draft),
                Err(error) => Err(io::Error::from(error)),
            }
        };
        reserve().context("cannot make room for the login")
    }

    /// When it returns, the tokens would last a power cut.
    pub fn save(&self, mut draft: DraftFile) -> Result<()> {
        let save = || {
            let bytes = serde_json::to_vec(&self.tokens)?;
            draft.file.write_all(&bytes)?;
            draft.file.set_len(bytes.len() as u64)?;
            draft.replace(&Tokens::file_in(&self.dir))?;
            self.lock.sync_all()
        };
        save().context("cannot save the login")
    }
}
