//! Finding an app's settings in the user's real home, with the user's symlinks followed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Extent, Item, Settings};
use crate::credentials;
use crate::error::{Context, Error, Result};
use crate::machine::{Machine, Resolved, read_real, resolve, resolve_existing};
use crate::manifest::{DOCUMENT_LIMIT, Document, FileKey, HomePart, SettingsPart, Syntax};
use crate::names::UserPath;
use crate::policy::{Kind, Policy, lies_among_secrets};
use crate::project::{Project, is_secret_file};
use crate::text::{byte_size, fits_glob, shown};
use crate::tree::SETTINGS_LIMIT;

const MAX_DEPTH: usize = 32;
const MAX_ENTRIES: usize = 100_000;
/// A box has these directories at their usual places, wherever the user's variables put them.
const XDG_DIRECTORIES: [(&str, &str); 2] =
    [(".config", "$XDG_CONFIG_HOME"), (".local/share", "$XDG_DATA_HOME")];

struct Collector<'a> {
    machine: &'a mut Machine,
    policy: &'a Policy,
    /// Credentials, which stay behind.
    withheld: Vec<&'a HomePart>,
    /// The real paths of those that are whole files.
    real_logins: Vec<PathBuf>,
    /// Whether what is being added is to come without secret files.
    is_sifting: bool,
    caches: Vec<PathBuf>,
    /// The directories that a box has been able to write, as a launch there would mask them.
    examined: BTreeMap<PathBuf, Option<Project>>,
    /// The real directories on the way down.
    above: Vec<PathBuf>,
    bytes: u64,
    max_bytes: u64,
    settings: Settings,
}

impl Settings {
    pub fn collect(
        machine: &mut Machine,
        policy: &Policy,
        extent: Extent,
        max_bytes: u64,
    ) -> Result<Self> {
        let mut collector = Collector {
            machine,
            policy,
            withheld: Vec::new(),
            real_logins: Vec::new(),
            is_sifting: false,
            caches: policy.cache_paths(),
            examined: BTreeMap::new(),
            above: Vec::new(),
            bytes: 0,
            max_bytes,
            settings: Self::default(),
        };
        for path in policy.adopt.iter().filter(|_| extent != Extent::Settings) {
            collector.add_named(path.as_path(), None)?;
        }
        if extent == Extent::WithLogin {
            for part in &policy.login {
                collector.add_part(part)?;
            }
        } else {
            collector.withhold_credentials();
        }
        for entry in &policy.settings {
            match entry {
                SettingsPart::Part(part) => collector.add_part(part)?,
                SettingsPart::Files { dir, pattern } => {
                    collector.add_fitting(dir.as_path(), pattern, None)?
                }
            }
        }
        Ok(collector.settings)
    }
}

/// Where the user keeps what the app has at `path` in its home.
pub fn users_path(machine: &Machine, policy: &Policy, path: &Path) -> PathBuf {
    let of_app = policy.elsewhere.iter().map(|(dir, other)| (dir.as_path(), Some(other.clone())));
    let of_all = XDG_DIRECTORIES.map(|(dir, other)| (Path::new(dir), other.parse().ok()));
    let moved = |(dir, other): (&Path, Option<UserPath>)| {
        let rest = path.strip_prefix(dir).ok()?;
        Some(machine.expansions().expand(&other?).ok()?.iter().chain(rest).collect())
    };
    of_app.chain(of_all).find_map(moved).unwrap_or(machine.dirs.home.join(path))
}

impl Collector<'_> {
    fn withhold_credentials(&mut self) {
        self.is_sifting = true;
        self.withheld = self.policy.login.iter().chain(&self.policy.no_export).collect();
        for part in self.withheld.iter().filter(|part| part.key().is_none()) {
            let resolved = resolve_existing(&users_path(self.machine, self.policy, part.file()));
            self.real_logins.extend(resolved.map(|resolved| resolved.real));
        }
    }

    fn add_part(&mut self, part: &HomePart) -> Result<()> {
        match part {
            HomePart::Whole(path) => self.add_named(path.as_path(), None),
            HomePart::InFile(key) => self.add_fitting(key.place().0, key.place().1, Some(key)),
        }
    }

    fn add_fitting(&mut self, dir: &Path, pattern: &str, key: Option<&FileKey>) -> Result<()> {
        if !pattern.contains('*') {
            return self.add_named(&dir.join(pattern), key);
        }
        for name in names_in(&users_path(self.machine, self.policy, dir)) {
            if fits_glob(pattern.as_bytes(), name.as_os_str().as_encoded_bytes()) {
                self.add_named(&dir.join(name), key)?;
            }
        }
        Ok(())
    }

    fn add_named(&mut self, path: &Path, key: Option<&FileKey>) -> Result<()> {
        let source = users_path(self.machine, self.policy, path);
        let resolved =
            resolve(&source).with_context(|| format!("cannot locate {}", shown(&source)))?;
        if self.holds_own_files(&resolved.real) {
            let why = format!("~/{} holds appbox's own files, which no app may have", shown(path));
            return Err(Error::new(why).hint("name the app's own directories"));
        }
        if !resolved.exists {
            return Ok(());
        }
        if !self.has_harmless_links(&resolved) {
            self.machine.resolve_trusted(&source)?;
        }
        if !self.settings.found.iter().any(|other| other == path) {
            self.settings.found.push(path.into());
        }
        match key {
            Some(key) => self.add_keys(path, &resolved.real, Some(key)),
            None => self.add(path, &resolved.real, &resolved.real),
        }
    }

    fn holds_own_files(&self, real: &Path) -> bool {
        let Machine { own, home, .. } = &*self.machine;
        own.is_private(real)
            || own.private.iter().chain([&home.real]).any(|it| it.starts_with(real))
    }

    /// One that an app could have made may lead only to what that app could read.
    fn has_harmless_links(&mut self, resolved: &Resolved) -> bool {
        let tainted = self.machine.tainted.clone();
        let mut roots =
            resolved.symlinks.iter().filter_map(|link| tainted.writable_root(&link.path));
        roots.all(|root| {
            let examined = self.examined.entry(root.into()).or_insert_with(|| {
                let dir = UserPath::abbreviating(root, &self.machine.dirs.home);
                Project::beside(self.machine, &self.policy.project, dir, None).ok()
            });
            let inside = resolved.real.strip_prefix(root).ok();
            examined.as_ref().zip(inside).is_some_and(|(project, path)| {
                !project.hides(path) && !project.survey.hidden.keys().any(|it| it.starts_with(path))
            })
        })
    }

    fn leave_out(&mut self, path: &Path, why: &str) -> Result<()> {
        self.settings.left_out.push(format!("~/{} ({why})", shown(path)));
        Ok(())
    }

    fn is_secret(&self, real: &Path) -> bool {
        let kind = if real.is_dir() { Kind::Directory } else { Kind::File };
        is_secret_file(real, kind) || self.real_logins.iter().any(|login| real.starts_with(login))
    }

    /// `top` is the directory that the last symlink led to.
    fn add(&mut self, path: &Path, real: &Path, top: &Path) -> Result<()> {
        let is_withheld = |part: &&HomePart| part.key().is_none() && path.starts_with(part.file());
        if self.withheld.iter().any(is_withheld) {
            return self.leave_out(path, "credentials");
        }
        let step = || format!("cannot read {}", shown(real));
        let meta = real.symlink_metadata().with_context(step)?;
        if meta.is_symlink() {
            return self.follow(path, real, top);
        }
        let is_dependency = path.iter().any(|name| name == "node_modules");
        if self.is_sifting && !is_dependency && self.is_secret(real) {
            return self.leave_out(path, "a secret file");
        }
        self.bytes += if meta.is_file() { meta.len() } else { 0 };
        self.check_limits(path)?;
        if meta.is_dir() {
            self.settings.items.insert(path.into(), Item::Directory);
            self.above.push(real.into());
            for name in names_in(real) {
                let below = path.join(&name);
                // A repository's config may hold a token, and its history old ones.
                let is_history = name == Path::new(".git") && self.is_sifting;
                if !is_history && !self.caches.contains(&below) {
                    self.add(&below, &real.join(name), top)?;
                }
            }
            self.above.pop();
        } else if self.withheld_keys(path).next().is_some() {
            self.add_keys(path, real, None)?;
        } else if meta.is_file() {
            let is_executable = meta.mode() & 0o100 != 0;
            if self.is_sifting && !is_dependency && holds_credential(path, real, is_executable) {
                return match Syntax::of(&path.to_string_lossy()) {
                    Some(Syntax::Json | Syntax::Toml) => self.add_keys(path, real, None),
                    _ => self.leave_out(path, "it holds a credential"),
                };
            }
            self.settings
                .items
                .insert(path.into(), Item::File { real: real.into(), is_executable });
        }
        Ok(())
    }

    fn check_limits(&self, path: &Path) -> Result<()> {
        let limit = if self.bytes > self.max_bytes {
            byte_size(self.max_bytes)
        } else if self.settings.items.len() >= MAX_ENTRIES {
            format!("{MAX_ENTRIES} entries")
        } else if self.above.len() > MAX_DEPTH {
            format!("{MAX_DEPTH} levels")
        } else {
            return Ok(());
        };
        let named = self.settings.found.last().map_or(path, PathBuf::as_path);
        Err(Error::new(format!("with ~/{}, the settings have more than {limit}", shown(path)))
            .hint(format!(
                "take {} off `home.settings` or `home.adopt` with `!`, in an override",
                shown(named)
            )))
    }

    fn follow(&mut self, path: &Path, link: &Path, top: &Path) -> Result<()> {
        let Some(resolved) = resolve_existing(link) else {
            return self.leave_out(path, "a link to nothing");
        };
        let (target, real) = (&resolved.symlinks[0].target, &resolved.real);
        let depth = link.strip_prefix(top).map_or(0, |rest| rest.iter().count());
        let climbs = target.components().filter(|part| *part == Component::ParentDir).count();
        if target.is_relative() && climbs < depth && real.starts_with(top) {
            self.settings.items.insert(path.into(), Item::Symlink(target.clone()));
            return Ok(());
        }
        if self.is_secret(real) || lies_among_secrets(real) || self.holds_own_files(real) {
            self.leave_out(path, "a link to secrets")
        } else if self.above.iter().any(|dir| dir.starts_with(real)) {
            self.leave_out(path, "a link that goes in a circle")
        } else if !self.has_harmless_links(&resolved) {
            self.leave_out(path, "a link that an app could have made")
        } else {
            self.add(path, real, real)
        }
    }

    fn withheld_keys<'s>(&'s self, path: &'s Path) -> impl Iterator<Item = &'s FileKey> {
        self.withheld.iter().filter_map(|part| part.key()).filter(|key| key.names_file(path))
    }

    /// Without a `key`, all but what is withheld.
    fn add_keys(&mut self, path: &Path, real: &Path, key: Option<&FileKey>) -> Result<()> {
        let syntax = Syntax::of(&path.to_string_lossy());
        let bytes = read_real(real, DOCUMENT_LIMIT).ok();
        let parsed = syntax.zip(bytes).and_then(|(syntax, bytes)| Document::parse(syntax, &bytes));
        let Some(mut document) = parsed else {
            return self.leave_out(path, "it is malformed, and may hold credentials");
        };
        let wanted = key.map(|key| document.find(key));
        let mut taken: usize = self.withheld_keys(path).map(|key| document.take(key).len()).sum();
        if self.is_sifting {
            taken += document.withhold_credentials();
        }
        if taken > 0 && (key.is_none() || wanted != key.map(|key| document.find(key))) {
            self.settings.left_out.push(format!("the credentials in ~/{}", shown(path)));
        }
        match self.settings.items.get_mut(path) {
            Some(Item::Keys { wanted, is_whole, .. }) => {
                wanted.extend(key.cloned());
                *is_whole |= key.is_none();
            }
            Some(_) => {}
            // A comment may hold one too.
            None if key.is_none() && taken == 0 && !holds_credential(path, real, false) => {
                self.settings
                    .items
                    .insert(path.into(), Item::File { real: real.into(), is_executable: false });
            }
            None => {
                let (wanted, is_whole) = (Vec::from_iter(key.cloned()), key.is_none());
                self.settings.items.insert(path.into(), Item::Keys { document, wanted, is_whole });
            }
        }
        Ok(())
    }
}

fn names_in(dir: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().into()).collect()
}

fn holds_credential(path: &Path, real: &Path, is_executable: bool) -> bool {
    let bytes = read_real(real, SETTINGS_LIMIT).unwrap_or_default();
    let Ok(text) = str::from_utf8(&bytes) else { return false };
    let is_script = is_executable || path.extension().is_some_and(|ending| ending == "sh");
    match is_script || Syntax::of(&path.to_string_lossy()).is_some() {
        true => credentials::are_in(text),
        false => credentials::are_surely_in(text),
    }
}
