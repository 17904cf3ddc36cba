//! An app's settings as the user has them, and how they go together with the app's own.

mod collect;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use self::collect::users_path;
use crate::machine::read_real;
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, HomePart, Syntax};
use crate::policy::Policy;

/// Each takes in the one before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// What `home.settings` names, without its credentials.
    Settings,
    /// What `home.adopt` names, as it is.
    Adopted,
    /// The login, and the credentials among the settings.
    WithLogin,
}

pub enum Item {
    Directory,
    File {
        real: PathBuf,
        is_executable: bool,
    },
    /// It stays within what is copied.
    Symlink(PathBuf),
    /// A file of which only some keys are taken. If `is_whole`, it replaces the app's own.
    Keys {
        document: Document,
        wanted: Vec<FileKey>,
        is_whole: bool,
    },
}

#[derive(Default)]
pub struct Settings {
    /// By their paths in the home, so each directory comes before what is in it.
    pub items: BTreeMap<PathBuf, Item>,
    /// Those that the manifest names and the user has.
    pub found: Vec<PathBuf>,
    /// Each with its reason.
    pub left_out: Vec<String>,
}

impl Settings {
    /// The text of each file that is not a plain copy. `own` reads the app's file at a path, whose
    /// credentials it keeps.
    pub fn merged(
        &self,
        policy: &Policy,
        own: impl Fn(&Path, Syntax) -> Option<Document>,
    ) -> BTreeMap<&Path, String> {
        let mut texts = BTreeMap::new();
        for (path, item) in &self.items {
            let credentials =
                policy.login.iter().chain(&policy.no_export).filter_map(HomePart::key);
            let credentials: Vec<&FileKey> =
                credentials.filter(|key| key.names_file(path)).collect();
            let Some(syntax) = Syntax::of(&path.to_string_lossy()) else { continue };
            let apps = || own(path, syntax).unwrap_or(Document::empty(syntax));
            let mut document = match item {
                Item::Keys { document, is_whole: true, .. } => document.clone(),
                Item::Keys { document, wanted, .. } => {
                    let mut merged = apps();
                    wanted.iter().flat_map(|key| document.find(key)).for_each(|it| merged.put(it));
                    merged
                }
                Item::File { real, .. } if !credentials.is_empty() => {
                    let bytes = read_real(real, DOCUMENT_LIMIT).unwrap_or_default();
                    let Some(document) = Document::parse(syntax, &bytes) else { continue };
                    document
                }
                _ => continue,
            };
            let (apps, mut has_kept_any) = (apps(), false);
            for key in credentials {
                let is_login = policy.login.iter().any(|part| part.key() == Some(key));
                let users = document.find(key);
                for member in apps.find(key) {
                    // A server's variables are of no use without the server.
                    if (is_login || document.has_table_for(&member))
                        && !users.iter().any(|(place, _)| *place == member.0)
                    {
                        document.put(member);
                        has_kept_any = true;
                    }
                }
            }
            // A plain copy keeps its comments.
            if has_kept_any || matches!(item, Item::Keys { .. }) {
                texts.extend(document.to_text().map(|text| (path.as_path(), text)));
            }
        }
        texts
    }

    /// Whether some of `login` is among them.
    pub fn has_any_of(&self, login: &[HomePart]) -> bool {
        let is_part = |part: &HomePart, path: &Path, item: &Item| match (part.key(), item) {
            (None, _) => path == part.file(),
            (Some(key), Item::Keys { document, wanted, .. }) => {
                key.names_file(path) && wanted.contains(key) && !document.find(key).is_empty()
            }
            _ => false,
        };
        login.iter().any(|part| self.items.iter().any(|(path, item)| is_part(part, path, item)))
    }
}
