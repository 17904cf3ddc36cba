//! The refs under `refs/appbox/APP/RUN/`: work that was kept aside, and old tips of branches.

use super::git::{BRANCHES, Git};
use super::messages::KeptRef;
use crate::error::{Error, Result};

pub const KEPT_REFS: &str = "refs/appbox/";
/// In the name of a run, it marks the old tips of branches.
const REPLACED: &str = "-replaced";
/// Of `20261225-093000`.
const TIME_LENGTH: usize = 15;
const MAX_NUMBER: u32 = 20;

/// Keeps `object` below `place`, for the ref `name`. If an earlier value of that ref is there, and
/// `object` only adds to it, that moves on. Otherwise it returns the ref.
pub fn keep(
    git: &Git,
    reason: &str,
    place: &str,
    name: &str,
    object: &str,
    earlier: Option<&String>,
) -> Result<Option<String>> {
    let name = name.strip_prefix(BRANCHES).or(name.strip_prefix("refs/")).unwrap_or(name);
    let earlier = earlier.filter(|earlier| git.is_ancestor(earlier, object));
    let mut failure = Error::new("it cannot be named");
    // Another run may have begun in the same second, and a branch may be called `stash`.
    for number in 1..=MAX_NUMBER {
        let kept = match number {
            1 => format!("{place}/{name}"),
            MAX_NUMBER => format!("{}/{name}", unique(place)),
            _ => format!("{place}-{number}/{name}"),
        };
        let value = git.resolve(&kept);
        if value.as_deref() == Some(object) {
            return Ok(Some(kept));
        }
        if value.is_none() || value.as_ref() == earlier {
            match git.update_ref(reason, &kept, value.as_deref(), Some(object)) {
                Ok(()) => return Ok(value.is_none().then_some(kept)),
                Err(error) => failure = error,
            }
        }
    }
    Err(failure)
}

/// Moves a branch from `tip`, or deletes it, and in the same step keeps that tip.
pub fn replace(
    git: &Git,
    reason: &str,
    place: &str,
    branch: &str,
    tip: &str,
    new: Option<&str>,
) -> Result<()> {
    let (place, name) =
        (unique(&format!("{place}{REPLACED}")), branch.trim_start_matches(BRANCHES));
    let change = match new {
        Some(new) => format!("update {branch}\0{new}\0{tip}\0"),
        None => format!("delete {branch}\0{tip}\0"),
    };
    let commands = format!("create {place}/{name}\0{tip}\0{change}");
    git.feed(&["update-ref", "--no-deref", "-m", reason, "-z", "--stdin"], commands.as_bytes())
        .map(drop)
}

pub fn unique(place: &str) -> String {
    format!("{place}-{}", jiff::Timestamp::now().as_microsecond())
}

/// The oldest commit comes first.
pub fn list(git: &Git) -> Result<Vec<KeptRef>> {
    let format = "--format=%(refname) %(objectname) %(subject)";
    let parse = |line: &str| {
        let [name, object, subject] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [_, _, app, run, of] = name.splitn(5, '/').collect::<Vec<_>>()[..] else { return None };
        Some(KeptRef {
            name: name.into(),
            app: app.into(),
            run: run.get(..TIME_LENGTH)?.into(),
            of: of.strip_prefix("heads/").unwrap_or(of).into(),
            is_replaced: run.contains(REPLACED),
            object: object.into(),
            subject: subject.into(),
        })
    };
    let listed = git.bytes(&["for-each-ref", "--sort=creatordate", format, KEPT_REFS])?;
    Ok(String::from_utf8_lossy(&listed).lines().filter_map(parse).collect())
}
