//! The paths that `read` and `write` name, checked against what no grant may give.

use std::path::Path;

use super::Machine;
use super::resolve::Resolved;
use super::system::is_system_directory;
use crate::error::{Error, Result};
use crate::policy::{Grant, Origin, Sourced};
use crate::text::shown;

#[derive(Debug)]
pub struct GrantedPath {
    pub resolved: Resolved,
    pub writable: bool,
    pub origin: Origin,
}

impl Machine {
    /// A stored grant of a path that isn't there gives nothing, but a flag is more likely a typo.
    pub fn check_grant(&self, grant: &Sourced<Grant>) -> Result<GrantedPath> {
        let Sourced { value: Grant { path, writable }, origin } = grant;
        let verb = if *writable { "write" } else { "read" };
        let refuse = |why: &str| {
            Error::new(format!("cannot let the app {verb} {}: {why}", shown(path.to_string())))
        };
        let from = |error: Error| {
            if matches!(origin, Origin::Flags | Origin::BuiltIn) {
                error
            } else {
                error.within(origin)
            }
        };

        let resolved = self
            .expansions()
            .expand(path)
            .and_then(|path| self.resolve_trusted(&path))
            .map_err(from)?;
        let real = &resolved.real;
        let narrower = "name the directories in it that the app needs";
        let is_kernels = ["/proc", "/dev", "/.appbox"].iter().any(|dir| real.starts_with(dir))
            && !(real.starts_with("/dev/shm") && real != Path::new("/dev/shm"));
        let refusal = if real.parent().is_none() || *real == self.home.real {
            refuse("the box has its own there").hint(narrower)
        } else if is_kernels {
            refuse("the box has its own there").hint("leave it out")
        } else if self.own.is_private(real) {
            refuse("it is one of appbox's own files").hint("leave it out")
        } else if let Some(own) = self.endangered(real).filter(|_| *writable) {
            refuse(&format!("it could then change {}, one of appbox's own files", shown(own)))
                .hint(narrower)
        } else if *writable
            && is_system_directory(real)
            && (self.system.contains(real) || real.starts_with("/sys"))
            && !real.starts_with(&self.home.real)
        {
            refuse("system directories are read-only").hint("leave it out")
        } else if !resolved.exists && *origin == Origin::Flags {
            refuse("it does not exist").hint("create it first")
        } else {
            return Ok(GrantedPath { resolved, writable: *writable, origin: origin.clone() });
        };
        Err(from(refusal))
    }

    fn endangered<'a>(&'a self, real: &'a Path) -> Option<&'a Path> {
        let executable = Some(self.own.executable.as_path()).filter(|path| path.starts_with(real));
        self.own.endangered_by(real).or(executable)
    }
}
