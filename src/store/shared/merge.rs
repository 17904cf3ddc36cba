//! Deciding which way each item goes between two homes, and sending it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::parts::{Group, Item, Parts, Scan, Version};
use super::transfer::{Change, Transfer};
use crate::error::describe;
use crate::text::shown_briefly;

/// What two homes last had in common.
pub type Stamps = Vec<(Item, u64)>;
type Changes<'a> = BTreeMap<&'a Path, Vec<Change<'a>>>;

pub struct Merge<'a> {
    pub main: BorrowedFd<'a>,
    pub own: BorrowedFd<'a>,
    pub parts: &'a Parts,
    /// There is no record, so all that differs goes from the main home to the project's.
    pub is_first: bool,
    pub problems: BTreeSet<String>,
}

impl Merge<'_> {
    /// Returns what has gone to the main home.
    pub fn run(&mut self, group: Group, stamps: &mut Stamps) -> BTreeSet<String> {
        let parts = self.parts;
        let [main, own] = [self.main, self.own].map(|root| Scan::new(root, parts, group));
        for (path, why) in main.unknown.iter().chain(&own.unknown) {
            self.note(path, why);
        }
        let mut common: BTreeMap<Item, u64> = std::mem::take(stamps).into_iter().collect();
        if self.is_first {
            common = own.items.iter().map(|(item, it)| (item.clone(), it.stamp)).collect();
        }
        common.retain(|item, _| {
            [&main, &own].iter().any(|it| it.items.contains_key(item) || !it.knows(item))
        });

        let all: BTreeSet<&Item> = main.items.keys().chain(own.items.keys()).collect();
        let (mut to_main, mut to_own) = (Changes::new(), Changes::new());
        for item in all.into_iter().filter(|item| main.knows(item) && own.knows(item)) {
            let (in_main, in_own, path) =
                (main.items.get(item), own.items.get(item), item.path.as_ref());
            let was = common.get(item).copied();
            // A file that is cut short is no change to pass on, though a change may replace it.
            let stamp = |version: Option<&Version>| match version {
                Some(version) if version.is_cut_short => was,
                version => version.map(|version| version.stamp),
            };
            let (mains, owns) = (stamp(in_main), stamp(in_own));
            if mains == owns {
                common.extend(mains.map(|stamp| (item.clone(), stamp)));
                if in_own.is_some_and(|version| version.is_cut_short) {
                    self.note(path, "it is cut short");
                }
                continue;
            }
            let is_conflict = mains != was && owns != was;
            if is_conflict && group == Group::Settings {
                let path = shown_briefly(path);
                self.problems.insert(format!(
                    "two projects have changed ~/{path}, and only the later change is kept"
                ));
            }
            // What is there is later than what is not.
            let is_later = in_own.map(|it| it.modified) > in_main.map(|it| it.modified);
            if mains == was || (is_conflict && is_later) {
                to_main.entry(path).or_default().push(Change { item, old: in_main, new: in_own });
            } else {
                to_own.entry(path).or_default().push(Change { item, old: in_own, new: in_main });
            }
        }

        let syncs_each = !self.is_first || group == Group::Login;
        self.send(
            &Transfer { from: self.own, to: self.main, parts, syncs_each },
            &to_main,
            &mut common,
        );
        self.send(
            &Transfer { from: self.main, to: self.own, parts, syncs_each },
            &to_own,
            &mut common,
        );
        *stamps = common.into_iter().collect();
        to_main.keys().map(|path| format!("~/{}", shown_briefly(parts.top_of(path)))).collect()
    }

    fn send(
        &mut self,
        transfer: &Transfer<'_>,
        all: &Changes<'_>,
        common: &mut BTreeMap<Item, u64>,
    ) {
        // Removals come first, since a file may take the place of a directory.
        let mut in_order: Vec<_> = all.iter().collect();
        in_order.sort_by_key(|(_, changes)| changes[0].new.is_some());
        for (path, changes) in in_order {
            if let Err(error) = transfer.apply(path, changes) {
                self.note(path, &describe(&error));
                continue;
            }
            for &Change { item, new, .. } in changes {
                match new {
                    Some(version) => common.insert(item.clone(), version.stamp),
                    None => common.remove(item),
                };
            }
        }
    }

    fn note(&mut self, path: &Path, why: &str) {
        self.problems
            .insert(format!("~/{} is not shared between projects: {why}", shown_briefly(path)));
    }
}
