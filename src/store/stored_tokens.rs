//! The tokens that an app has saved in its home, and swapping them with placeholders.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};

use super::login::{files_of, replace_file};
use crate::error::{Context, Error, Result};
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, Syntax, TokenKind};
use crate::names::LoginName;
use crate::policy::Policy;
use crate::secrets::oauth::{Placeholder, Token, TokenSet, Tokens};
use crate::text::shown;
use crate::tree;

/// An app has a few, with their backups.
const MAX_FILES: usize = 64;

/// One of the app's files, with the texts that it has under the keys of `stored`.
pub struct TokenFile {
    path: PathBuf,
    document: Document,
    found: Vec<Stored>,
}

struct Stored {
    login: LoginName,
    kind: TokenKind,
    key: Vec<String>,
    token: Token,
}

impl Stored {
    fn placeholder(&self) -> Option<Placeholder> {
        Placeholder::at_end_of(self.token.value.expose())
    }

    /// The tokens in one table are of one login.
    fn table(&self) -> (&LoginName, &[String]) {
        (&self.login, &self.key[..self.key.len() - 1])
    }
}

impl TokenFile {
    /// Those in the home at `root`, which a box has at `inside`.
    pub fn all(root: BorrowedFd<'_>, inside: &Path, policy: &Policy) -> Result<Vec<Self>> {
        let mut wanted: BTreeMap<PathBuf, Vec<_>> = BTreeMap::new();
        for (name, login) in &policy.oauth {
            for (&kind, keys) in &login.stored {
                for key in keys {
                    for (path, _) in files_of(root, inside, &key.0) {
                        wanted.entry(path).or_default().push((name, kind, &key.0));
                    }
                }
            }
        }
        if wanted.len() > MAX_FILES {
            return Err(Error::new(format!("over {MAX_FILES} files could hold tokens"))
                .hint("remove some of those that `stored` names in its manifest"));
        }
        let read = wanted.into_iter().map(|(path, keys)| Self::read(root, path, &keys));
        read.filter_map(Result::transpose).collect()
    }

    fn read(
        root: BorrowedFd<'_>,
        path: PathBuf,
        keys: &[(&LoginName, TokenKind, &FileKey)],
    ) -> Result<Option<Self>> {
        let step = || format!("cannot read {}", shown(&path));
        let opened = tree::open_below(root, &path, OFlags::PATH).with_context(step)?;
        if tree::type_of(opened) != Ok(FileType::RegularFile) {
            return Ok(None);
        }
        let (file, _) = tree::open_file_below(root, &path).with_context(step)?;
        let bytes = tree::read_limited(file, DOCUMENT_LIMIT).with_context(step)?;
        if !keys.iter().any(|(.., key)| key.may_be_in(&bytes)) {
            return Ok(None);
        }
        let parsed = Syntax::of(&keys[0].2.file).and_then(|syntax| Document::parse(syntax, &bytes));
        let document = parsed.ok_or_else(|| {
            Error::new(format!("{} is malformed, and may hold a token", shown(&path)))
                .hint("mend it, or remove it")
        })?;
        let mut found = Vec::new();
        for &(login, kind, wanted) in keys {
            for (key, value) in document.find(wanted) {
                if let Some(token) = value.as_str().and_then(|text| Token::new(text.trim())) {
                    found.push(Stored { login: login.clone(), kind, key, token });
                }
            }
        }
        Ok(Some(Self { path, document, found }))
    }

    pub fn has_real_token(&self) -> bool {
        self.found.iter().any(|stored| stored.placeholder().is_none())
    }

    /// Adds its real tokens to `tokens`, and takes their placeholders.
    pub fn hide(&mut self, tokens: &mut Tokens) -> Result<()> {
        let mut tables: BTreeMap<_, Vec<&Stored>> = BTreeMap::new();
        for stored in self.found.iter().filter(|stored| stored.placeholder().is_none()) {
            tables.entry(stored.table()).or_default().push(stored);
        }
        for ((login, _), members) in tables {
            // A backup has the same tokens, and so has a file that a killed command did not get to.
            let has_them = |set: &&TokenSet| {
                let has = |it: &&Stored| {
                    set.tokens.get(&it.kind).map(|own| own.value.expose())
                        == Some(it.token.value.expose())
                };
                set.login == *login && members.iter().all(has)
            };
            let set = match tokens.sets.iter().find(has_them) {
                Some(set) => set.clone(),
                None => {
                    let found = members.iter().map(|it| (it.kind, it.token.clone()));
                    TokenSet::new(login.clone(), found.collect())?
                }
            };
            for Stored { kind, key, .. } in members {
                self.document.put((key.clone(), set.placeholder(*kind, &set.tokens[kind]).into()));
            }
            tokens.put(set);
        }
        Ok(())
    }

    /// Takes the real token for each placeholder. Returns whether there was any.
    pub fn reveal(&mut self, tokens: &Tokens) -> bool {
        let mut has_any = false;
        for stored in &self.found {
            if let Some((_, token)) = stored.placeholder().and_then(|it| tokens.find(it)) {
                self.document.put((stored.key.clone(), token.value.expose().into()));
                has_any = true;
            }
        }
        has_any
    }

    pub fn write(&self, root: BorrowedFd<'_>) -> Result<()> {
        let unfit = || Error::new(format!("cannot write ~/{} anew", shown(&self.path)));
        replace_file(root, &self.path, &self.document.to_text().ok_or_else(unfit)?)
    }
}
