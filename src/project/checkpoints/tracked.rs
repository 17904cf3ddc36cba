//! What the repositories in a project track. An index is read only once it is asked about.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use super::listing::Node;
use crate::project::Project;
use crate::project::findings::Survey;

/// The size and the time that git knows for each path.
type Index = BTreeMap<Vec<u8>, [u32; 2]>;

pub struct Tracked<'a> {
    project: &'a Project,
    /// By the work tree.
    indexes: BTreeMap<&'a Path, OnceLock<Index>>,
}

impl<'a> Tracked<'a> {
    pub fn new(project: &'a Project, survey: &'a Survey) -> Self {
        let work_trees = survey.work_trees.iter();
        Self { project, indexes: work_trees.map(|top| (top.as_path(), OnceLock::new())).collect() }
    }

    /// Whether it is a work tree, or has one below it.
    pub fn holds_work_tree(&self, dir: &Path) -> bool {
        self.indexes.range(dir..).next().is_some_and(|(top, _)| top.starts_with(dir))
    }

    /// Whether git tracks `path`, or anything below it.
    pub fn has(&self, path: &Path) -> bool {
        let Some((index, name)) = self.index_for(path) else { return false };
        let below = [name, b"/"].concat();
        index.contains_key(name)
            || index.range(below.clone()..).next().is_some_and(|(it, _)| it.starts_with(&below))
    }

    /// Whether the file is as git last saw it.
    pub fn is_unchanged(&self, path: &Path, node: &Node) -> bool {
        let now = [node.stamp.size as u32, (node.stamp.modified / 1_000_000_000) as u32];
        self.index_for(path).is_some_and(|(index, name)| index.get(name) == Some(&now))
    }

    fn index_for<'p>(&self, path: &'p Path) -> Option<(&Index, &'p [u8])> {
        let (top, index) =
            path.ancestors().skip(1).find_map(|it| self.indexes.get_key_value(it))?;
        let read = || {
            let mut entries = Vec::new();
            if let Some(repository) = self.project.repository_at(top) {
                repository.for_each_tracked(&self.project.user_git.home, |entry| {
                    entries.push((entry.path.to_vec(), entry.size_and_time()))
                });
            }
            Index::from_iter(entries)
        };
        Some((index.get_or_init(read), path.strip_prefix(top).ok()?.as_os_str().as_bytes()))
    }
}
