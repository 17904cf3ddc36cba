//! Keeping the copies of the user's tool settings in an app's home up to date.
//!
//! A copy's first line has a hash of the rest. While that fits, the file is appbox's to replace.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use crate::facts::{Merge, SettingsCopy};
use crate::manifest::Document;
use crate::text::{shown, stable_hash};
use crate::tree::{self, SETTINGS_LIMIT};

const MAX_BYTES: u64 = 32 * SETTINGS_LIMIT;

fn first_line(text: &str, merge: Merge) -> String {
    let words = format!("From your own settings, by appbox ({:016x})", stable_hash(text));
    if merge == Merge::Xml { format!("<!-- {words} -->\n") } else { format!("# {words}\n") }
}

fn is_unchanged(text: &str, merge: Merge) -> bool {
    text.split_once('\n').is_some_and(|(_, rest)| text.starts_with(&first_line(rest, merge)))
}

/// Those of `paths` that are copies still, and so no part of the app's own state.
pub fn unchanged<'a>(home: &OwnedFd, paths: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
    let is_copy = |path: &&str| {
        let text = text_at(home, path.as_ref()).ok().flatten().unwrap_or_default();
        [Merge::Lines, Merge::Xml].into_iter().any(|merge| is_unchanged(&text, merge))
    };
    paths.filter(is_copy).map(Into::into).collect()
}

/// `None` if it is no plain file of text.
fn text_at(home: &OwnedFd, path: &Path) -> rustix::io::Result<Option<String>> {
    let file = tree::open_below(home, path, OFlags::NONBLOCK | OFlags::NOCTTY)?;
    Ok(tree::read_limited(file, MAX_BYTES).ok().and_then(|it| String::from_utf8(it).ok()))
}

/// Returns the notices. No symlink in the home is followed.
pub fn refresh(home: &OwnedFd, copies: &[SettingsCopy]) -> Vec<String> {
    let failed = copies.iter().filter_map(|copy| Some((copy, refresh_one(home, copy).err()?)));
    let notice = |(copy, why): (&SettingsCopy, String)| {
        format!(
            "~/{} in the app's home lacks your own settings: {why}. Move it away to get them",
            shown(&copy.path)
        )
    };
    failed.map(notice).collect()
}

fn refresh_one(
    home: &OwnedFd,
    SettingsCopy { path, text, merge, .. }: &SettingsCopy,
) -> Result<(), String> {
    let whole = || first_line(text, *merge) + text;
    let write = |text: &str| {
        tree::replace_below(home, path, text.as_bytes()).map_err(|error| error.to_string())
    };
    let own = match text_at(home, path) {
        Ok(own) => own,
        Err(Errno::NOENT) if text.is_empty() => return Ok(()),
        Err(Errno::NOENT) => Some(String::new()),
        Err(_) => None,
    };
    match own {
        Some(own) if text.is_empty() && is_unchanged(&own, *merge) => {
            remove(home, path);
            Ok(())
        }
        _ if text.is_empty() => Ok(()),
        None => Err("it is no plain file of text".into()),
        Some(own) if own == whole() => Ok(()),
        Some(own) if own.is_empty() || is_unchanged(&own, *merge) => write(&whole()),
        Some(own) => match merged(&own, text, *merge) {
            Some(merged) if merged == own => Ok(()),
            Some(merged) => write(&merged),
            None => Err("the app has changed it".into()),
        },
    }
}

/// The user's settings win, and the app's others stay.
fn merged(own: &str, users: &str, merge: Merge) -> Option<String> {
    match merge {
        Merge::Lines => {
            let present: HashSet<&str> = own.lines().collect();
            let missing: Vec<&str> = users.lines().filter(|line| !present.contains(line)).collect();
            Some(if missing.is_empty() {
                own.into()
            } else {
                format!("{}\n{}\n", own.trim_end(), missing.join("\n"))
            })
        }
        Merge::Keys(syntax) => {
            let before = Document::parse(syntax, own.as_bytes())?;
            let mut after = before.clone();
            after.absorb(Document::parse(syntax, users.as_bytes())?);
            if after == before { Some(own.into()) } else { after.to_text() }
        }
        Merge::Xml | Merge::Never => own.starts_with(&first_line(users, merge)).then(|| own.into()),
    }
}

fn remove(home: impl AsFd, path: &Path) {
    let dir = tree::open_below(home, path.parent().unwrap_or(path), OFlags::PATH);
    let _ = dir.and_then(|dir| {
        rustix::fs::unlinkat(dir, path.file_name().unwrap_or_default(), AtFlags::empty())
    });
}
