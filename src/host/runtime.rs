//! Another runtime's program, and what appbox needs in order to be its box's init.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Host, Share};
use crate::error::{Context, Result};
use crate::manifest::Runtime;
use crate::sys::process;

const INSIDE: &str = "/.appbox/init";

#[derive(Default)]
pub struct RuntimeFacts {
    pub program: PathBuf,
    /// appbox with its loader and libraries, since a root filesystem may have other ones or none.
    pub init_files: Vec<Share>,
    pub init_command: Vec<OsString>,
}

impl Host {
    pub fn runtime_facts(&self, runtime: Runtime) -> Result<RuntimeFacts> {
        let (program, package) = match runtime {
            Runtime::Native => return Ok(RuntimeFacts::default()),
            Runtime::Bwrap => ("bwrap", "bubblewrap"),
            Runtime::Runc => ("runc", "runc"),
            Runtime::Gvisor => ("runsc", "runsc"),
        };
        // Debian has runc where only root's PATH leads.
        let found = self.trusted_program(program).or_else(|error| {
            self.trusted_program(&format!("/usr/sbin/{program}")).map_err(|_| error)
        });
        let found = found.map_err(|error| {
            error
                .within(format!("the runtime `{runtime}`"))
                .hint(format!("install the package {package}, or use `--runtime native`"))
        })?;

        let inside = |path: &Path| Path::new(INSIDE).join(path.file_name().unwrap_or_default());
        let libraries = process::loaded_libraries();
        let loader = libraries
            .iter()
            .map(|path| inside(path))
            .find(|path| path.to_string_lossy().contains("/ld-"));
        let through_loader = loader
            .into_iter()
            .flat_map(|loader| [loader.into(), "--library-path".into(), INSIDE.into()]);
        let appbox = Path::new(INSIDE).join("appbox");
        let share =
            |path: &PathBuf| path.canonicalize().map(|real| Share::readable(real, inside(path)));
        let mut init_files: Vec<Share> = libraries
            .iter()
            .map(share)
            .collect::<Result<_, _>>()
            .context("cannot find appbox's own libraries")?;
        init_files.push(Share::readable(&self.own.executable, &appbox));
        Ok(RuntimeFacts {
            program: found.canonicalize().context("cannot locate the runtime")?,
            init_command: through_loader.chain([appbox.into(), "box-init".into()]).collect(),
            init_files,
        })
    }

    /// Some systems let it create user namespaces, and no other program.
    pub fn bubblewrap_works(&self) -> bool {
        self.trusted_program("bwrap").is_ok_and(|bwrap| {
            let mut trial = Command::new(bwrap);
            trial
                .env_clear()
                .args(["--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--"])
                .arg(&self.own.executable)
                .arg("--version");
            trial.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success())
        })
    }
}
