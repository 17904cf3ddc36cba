//! Reading the user's own variables and settings files, for a policy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::error::{Error, Result};
use crate::machine::{Machine, read_real, resolve};
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, Syntax};
use crate::names::{AppName, EnvName};
use crate::policy::{Lookup, ProjectPolicy};
use crate::project::{Project, dotenv, worktrees_of};
use crate::text::{fits_glob, shown};
use crate::tree::SETTINGS_LIMIT;

/// Files that exist, with their content.
type Files = Rc<Vec<(PathBuf, Vec<u8>)>>;

pub struct UserSettings<'a> {
    machine: &'a Machine,
    app: AppName,
    /// Several settings are looked for in each.
    read: RefCell<HashMap<String, Files>>,
}

impl<'a> UserSettings<'a> {
    pub fn new(machine: &'a Machine, app: AppName) -> Self {
        Self { machine, app, read: RefCell::default() }
    }

    fn users_files(&self, key: &FileKey) -> Files {
        let read = || {
            if key.is_in_project() {
                return Rc::new(self.projects_files(key));
            }
            let (dir, pattern) = key.place();
            let dir = match key.is_in_home() {
                true => Ok(self.machine.dirs.home.join(dir)),
                false => dir
                    .to_string_lossy()
                    .parse()
                    .and_then(|dir| self.machine.expansions().expand(&dir)),
            };
            let paths = dir.map(|dir| files_in(&dir, pattern)).unwrap_or_default().into_iter();
            let with_content = |path: PathBuf| {
                let bytes = read_real(&resolve(&path).ok()?.real, DOCUMENT_LIMIT).ok()?;
                Some((path, bytes))
            };
            Rc::new(paths.filter_map(with_content).collect())
        };
        self.read.borrow_mut().entry(key.file.clone()).or_insert_with(read).clone()
    }

    /// In the current directory and above it, up to the top of its work tree. No symlink is followed.
    fn projects_files(&self, key: &FileKey) -> Vec<(PathBuf, Vec<u8>)> {
        let mut files = Vec::new();
        for dir in self.machine.cwd.iter().flat_map(|cwd| cwd.real.ancestors()) {
            if self.machine.home.real.starts_with(dir) {
                break;
            }
            let path: PathBuf = dir.join(&key.file).components().collect();
            files.extend(read_real(&path, SETTINGS_LIMIT).ok().map(|bytes| (path, bytes)));
            if dir.join(".git").symlink_metadata().is_ok() {
                break;
            }
        }
        files
    }
}

impl Lookup for UserSettings<'_> {
    fn is_stored(&self, name: &EnvName) -> bool {
        crate::secrets::store::has(&self.machine.dirs, name)
    }

    fn variable(&self, name: &EnvName) -> Option<String> {
        let value = std::env::var_os(name.as_str())?;
        Some(value.to_string_lossy().trim_ascii().to_owned()).filter(|value| !value.is_empty())
    }

    fn in_file(&self, key: &FileKey) -> Result<Vec<String>> {
        let mut values = Vec::new();
        for (path, bytes) in self.users_files(key).iter() {
            let found = values_in(bytes, key).ok_or_else(|| {
                Error::new(format!("{} is malformed, and may name a gateway", shown(path)))
                    .hint("mend it")
            })?;
            // A project's own file can only ever stop a launch.
            if !found.is_empty()
                && !key.is_in_project()
                && !self.machine.is_out_of_boxes_reach(path)
            {
                return Err(Error::new(format!(
                    "{} is where a box has been able to write, so an app may have chosen `{}` in it",
                    shown(path),
                    shown(key.key.join("."))
                ))
                .hint("look it over, and put a copy in its place that is outside every project"));
            }
            values.extend(found);
        }
        Ok(values)
    }

    fn dotenv_file_with(&self, name: &EnvName, project: &ProjectPolicy) -> Option<PathBuf> {
        let root = Project::root(self.machine, project)?;
        let cwd =
            self.machine.cwd.as_ref().map(|cwd| &cwd.real).filter(|cwd| cwd.starts_with(&root));
        let dirs = cwd.unwrap_or(&root).ancestors().take_while(|dir| dir.starts_with(&root));
        // A worktree has none of the untracked files.
        let main = Project::main_work_tree(self.machine, project);
        let dirs =
            dirs.chain(main.as_deref().filter(|it| root.parent() == Some(&worktrees_of(it))));
        let mut files = dirs.flat_map(|dir| dotenv::LOADED_BY_DEFAULT.map(|file| dir.join(file)));
        files.find(|file| dotenv::value_in(file, name).is_some())
    }

    fn is_adopted(&self, key: &FileKey) -> bool {
        let (home, users) =
            (self.machine.app_homes.join(self.app.as_str()), self.in_file(key).unwrap_or_default());
        // By the user's names, so that nothing in the app's home is listed. No symlink there is followed.
        let copy_of = |path: &Path| {
            let copy = home.join(path.strip_prefix(&self.machine.dirs.home).ok()?);
            values_in(&read_real(&copy, DOCUMENT_LIMIT).ok()?, key)
        };
        let apps: Vec<String> =
            self.users_files(key).iter().filter_map(|(path, _)| copy_of(path)).flatten().collect();
        users.iter().all(|value| apps.contains(value))
    }
}

fn files_in(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') {
        return vec![dir.join(pattern)];
    }
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let fitting =
        entries.filter(|entry| fits_glob(pattern.as_bytes(), entry.file_name().as_bytes()));
    fitting.map(|entry| entry.path()).collect()
}

/// `None` if the file is malformed.
fn values_in(bytes: &[u8], key: &FileKey) -> Option<Vec<String>> {
    if !key.may_be_in(bytes) {
        return Some(Vec::new());
    }
    let members = Document::parse(Syntax::of(&key.file)?, bytes)?.find(key);
    let as_text = |value: serde_json::Value| match value {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => {
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        }
        other => Some(other.to_string()),
    };
    Some(members.into_iter().filter_map(|(_, value)| as_text(value)).collect())
}
