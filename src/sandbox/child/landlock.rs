//! Landlock, the second line of defence: should a descriptor or a mount ever lead out, it leads to nothing.

use std::os::fd::BorrowedFd;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{FileType, OFlags};

use crate::error::{Error, Result};
use crate::sandbox::messages::{InitConfig, PathRight, Right};
use crate::sys::security::landlock_abi;
use crate::tree;

/// Version 1 refuses every rename between directories.
const OLDEST_USEFUL: u32 = 2;
/// Keeps abstract sockets and signals inside.
const WITH_SCOPES: u32 = 6;
/// The newest whose rights are granted below.
const NEWEST_KNOWN: u32 = 9;

/// The version that boxes use, if this kernel has one.
pub fn landlock_version() -> Option<u32> {
    landlock_abi()
        .filter(|version| *version >= OLDEST_USEFUL)
        .map(|version| version.min(NEWEST_KNOWN))
}

/// Whether a box on the host's network can be kept from the host's abstract sockets.
pub fn landlock_has_scopes() -> bool {
    landlock_version().is_some_and(|version| version >= WITH_SCOPES)
}

/// Run it inside the finished tree.
pub fn restrict(config: &InitConfig) -> Result<()> {
    // File rules forbid all mounting, so a box that may nest gets only the scopes.
    match landlock_version().filter(|version| !config.nested || *version >= WITH_SCOPES) {
        Some(version) => enforce(config, version)
            .map_err(|error| Error::new(format!("cannot set up Landlock: {error}"))),
        None => Ok(()),
    }
}

type Failure = Box<dyn std::error::Error>;

fn enforce(config: &InitConfig, version: u32) -> Result<(), Failure> {
    let abi = ABI::from(version as i32);
    let all = AccessFs::from_all(abi);
    // The crate would otherwise drop, silently, whatever the kernel refuses.
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    if version >= WITH_SCOPES {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }
    if config.nested {
        return Ok(ruleset.create()?.restrict_self().map(drop)?);
    }

    let mut rules = Rules { ruleset: ruleset.handle_access(all)?.create()?, abi };
    rules.allow_path("/".as_ref(), AccessFs::from_read(abi))?;
    for PathRight { path, right } in &config.rights {
        let rights = match right {
            Right::All => all,
            Right::Connect => AccessFs::ResolveUnix.into(),
            Right::Device => AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        };
        rules.allow_path(path, rights)?;
    }
    // So that /dev/stdout opens when it is a file on the host, but no further than it is open.
    for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let mode = rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE;
        let mut rights = BitFlags::empty();
        rights.set(AccessFs::ReadFile, mode != OFlags::WRONLY);
        rights.set(AccessFs::WriteFile | AccessFs::Truncate, mode != OFlags::RDONLY);
        // Pipes, sockets and memory files take no rule, and need none.
        let _ = rules.allow(stream, rights);
    }
    Ok(rules.ruleset.restrict_self().map(drop)?)
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn allow_path(
        &mut self,
        path: &std::path::Path,
        rights: BitFlags<AccessFs>,
    ) -> Result<(), Failure> {
        match tree::open_real(path, OFlags::PATH) {
            Ok(file) => self.allow(std::os::fd::AsFd::as_fd(&file), rights),
            // It lies in a hidden directory, or in one that the app has closed in its home.
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn allow(&mut self, file: BorrowedFd<'_>, rights: BitFlags<AccessFs>) -> Result<(), Failure> {
        let possible = match tree::type_of(file)? {
            FileType::Directory => AccessFs::from_all(self.abi),
            _ => AccessFs::from_file(self.abi),
        };
        if !(rights & possible).is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(file, rights & possible))?;
        }
        Ok(())
    }
}
