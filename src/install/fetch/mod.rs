//! Fetching an app's program from the first of its sources that works.

mod download;
mod fetching_box;
mod mirrors;
mod managers;
mod release;

use std::fs::File;

use rustix::fs::OFlags;

pub use self::download::download;
use self::fetching_box::Failure;
pub use self::fetching_box::Progress;
use self::managers::Manager;
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::manifest::{Interpreter, Package, Place, ProgramName, Runtime, Version};
use crate::store::{Fetched, NewProgram};
use crate::text::shown;
use crate::tree;

const MAX_VERSION_BYTES: u64 = 100;

/// A program, and if it is new, what keeps it until an app's record names it.
pub type Fetch = (Fetched, Option<NewProgram>);

pub struct FetchRequest<'a> {
    pub machine: &'a Machine,
    pub runtime: Runtime,
    pub command: ProgramName,
    pub sources: &'a [Package],
    /// What is installed, which is the answer if its source has nothing newer.
    pub current: Option<&'a Fetched>,
    pub min_version: Option<&'a Version>,
    pub interpreter: Option<NewInterpreter<'a>>,
    pub progress: &'a dyn Progress,
}

/// One to fetch along with a program from npm, in place of the host's.
pub struct NewInterpreter<'a> {
    pub needed: &'a Interpreter,
    pub package: Package,
    /// What is wrong with the host's.
    pub why: String,
}

impl FetchRequest<'_> {
    pub fn fetch(&self) -> Result<Fetch> {
        let (mut attempts, mut lacking) = (Vec::new(), Vec::new());
        for source in self.sources {
            let current = self.current.filter(|current| current.source == *source);
            let is_fixed =
                source.version.is_some() || matches!(source.place, Place::Archive { .. });
            if let Some(current) = current.filter(|_| is_fixed) {
                return Ok((current.clone(), None));
            }
            let managers = Manager::all_for(self.machine, &source.place);
            if managers.is_empty() {
                let needed = managers::needed_for(&source.place);
                attempts.push(format!("{source}: it needs {needed}, and there is none on PATH"));
                lacking.push(needed);
            }
            for manager in managers {
                let what = format!("{source}{}", manager.in_words(self.machine));
                self.progress.begin(&what);
                match self.attempt(source, &manager, current) {
                    Ok(fetch) => return Ok(fetch),
                    Err(Failure::Fatal(error)) => return Err(error),
                    Err(Failure::OfSource(why)) => {
                        attempts.push(format!("{what}: {}", why.replace('\n', "\n      ")))
                    }
                }
            }
        }
        let own = format!("put `{}` on PATH yourself", self.command);
        let hint = match lacking.is_empty() {
            true => {
                format!("mend that, or {own}; `appbox log appbox` shows the hosts that were asked")
            }
            false => format!("install {}; or {own}", lacking.join("; or ")),
        };
        Err(Error::new(format!(
            "no source has given {}. Tried:\n  - {}",
            self.command,
            attempts.join("\n  - ")
        ))
        .hint(hint))
    }

    fn attempt(
        &self,
        source: &Package,
        manager: &Manager,
        current: Option<&Fetched>,
    ) -> Result<Fetch, Failure> {
        let new = NewProgram::begin(&self.machine.dirs, &self.command)?;
        let root = File::open(new.tree()).context("cannot open the new program")?;
        let version = match &source.place {
            Place::Archive { url, sha256, path } => {
                release::fetch(self, &new.share()?, url, sha256, path.as_ref())?;
                source.version.clone().unwrap_or(sha256[..12].into())
            }
            _ => {
                manager.install(self, &new.share()?, source, current)?;
                version_in(&root)
                    .ok_or(Failure::OfSource("it did not say which version it installed".into()))?
            }
        };
        if let Some(current) = current.filter(|current| current.version == version) {
            return Ok((current.clone(), None));
        }
        let mut fetched = new.describe(source, version, manager.interpreter())?;
        if let (Some(own), Manager::Npm(_)) = (&self.interpreter, manager) {
            (fetched.interpreter, fetched.own_interpreter) =
                (None, Some(own.needed.min_version.clone()));
        }
        if let Some(lowest) = self.min_version.filter(|_| fetched.is_below(self.min_version)) {
            return Err(Failure::OfSource(format!(
                "it has version {}, and the manifest needs {lowest} or later",
                fetched.version
            )));
        }
        tree::remove_tree(&root, "scratch".as_ref()).context("cannot remove the downloads")?;
        // An app's record is about to vouch for it, also after a power cut.
        rustix::fs::syncfs(&root).context("cannot write the program out")?;
        Ok((fetched, Some(new)))
    }
}

/// Whatever an install script has made of that file.
fn version_in(root: &File) -> Option<String> {
    let file = tree::open_below(root, "version".as_ref(), OFlags::NONBLOCK).ok()?;
    let bytes = tree::read_limited(file, MAX_VERSION_BYTES).ok()?;
    Some(shown(String::from_utf8_lossy(&bytes).trim())).filter(|version| !version.is_empty())
}
