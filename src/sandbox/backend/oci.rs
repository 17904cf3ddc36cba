//! The OCI runtimes: runc and gVisor.
//!
//! Both would follow an app's symlinks to a mount point, and neither can set up a network without
//! root. So the box's first process builds the file tree and the network as for a native box, and
//! then starts the runtime on them: see `child/holder.rs`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::interface::{Backend, Built, output_file};
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::plan::{Identity, Plan};
use crate::sandbox::child::holder::{BUNDLE, CONSOLE, ROOT};
use crate::sandbox::handle::{FirstProcess, Sandbox};
use crate::sandbox::messages::{BuildRequest, Bundle, InitRequest};
use crate::sandbox::mount::proc_atime_options;
use crate::sandbox::network::BoxFds;

pub struct Oci {
    sandbox: Sandbox,
    request: InitRequest,
}

impl Oci {
    pub fn start(
        plan: &Plan,
        arguments: &[&str],
        mut request: InitRequest,
        early: Option<FirstProcess>,
    ) -> Result<Self> {
        let has_console =
            request.terminal.is_some() && !plan.runtime.support().init_makes_terminals;
        let output = output_file()?;
        let bundle = Bundle {
            config: config(plan, has_console).to_string(),
            command: command_line(plan, arguments, has_console),
            has_console,
            output: Fd::duplicate(&output).context("cannot start the runtime")?,
        };
        let mut sandbox = Sandbox::build(
            &BuildRequest { plan: Cow::Borrowed(plan), bundle: Some(bundle) },
            early,
        )?;
        sandbox.runtime_output = Some(output);
        // These runtimes need a uid 0. So init starts as that, and then takes the user's own ids.
        let Identity { uid, gid, .. } = plan.identity;
        if (uid, gid) != (0, 0) {
            request.ids = Some((uid, gid));
        }
        Ok(Self { sandbox, request })
    }
}

impl Backend for Oci {
    fn listeners(&mut self) -> Result<BoxFds> {
        self.sandbox.wait_for_listeners()
    }

    fn finish(self: Box<Self>) -> Result<Built> {
        let Self { mut sandbox, mut request } = *self;
        let mut mounted = sandbox.wait_for_mounts()?;
        let step = "cannot reach the box's init";
        sandbox.channel = mounted.init.take().ok_or(Error::new(step))?.try_into().context(step)?;
        let mut built = Built::new(sandbox, mounted);
        if let Some(init) = built.sandbox.wait_for_init()? {
            built.app_mounts = init.mount_namespace;
        }
        if !request.config.runtime.support().file_streams {
            built
                .spool
                .replace_files(&mut request.streams)
                .context("cannot pass the streams on")?;
        }
        built.sandbox.instruct(&request)?;
        Ok(built)
    }
}

pub fn config(plan: &Plan, has_console: bool) -> Value {
    let has_host_files = plan.runtime.support().host_dev_and_proc;
    let devices = if has_host_files { "/dev" } else { "/dev/shm" };
    let mut proc_options = vec!["nosuid", "nodev", "noexec"];
    if has_host_files {
        proc_options.extend(proc_atime_options().into_iter().map(|(name, _)| name));
    }
    let mounts = [
        json!({ "destination": "/proc", "type": "proc", "source": "proc", "options": proc_options }),
        json!({ "destination": devices, "type": "bind", "source": format!("{ROOT}{devices}"), "options": ["rbind"] }),
    ];
    // The kernel lets the host's uid 0 write its settings without any capability.
    let read_only =
        if has_host_files && plan.identity.host_uid == 0 { kernel_settings() } else { Vec::new() };
    // Init needs these to map its ids, and to give up all capabilities afterwards.
    let capabilities = ["CAP_SETFCAP", "CAP_SETPCAP", "CAP_SETUID", "CAP_SETGID"];
    let namespaces = ["pid", "mount", "ipc", "uts"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "hostname": plan.hostname,
        "root": { "path": ROOT },
        "mounts": mounts,
        "process": {
            "args": plan.init_command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>(),
            "cwd": "/",
            "env": [],
            "terminal": has_console,
            "user": { "uid": 0, "gid": 0 },
            "noNewPrivileges": true,
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "linux": { "namespaces": namespaces, "rootfsPropagation": "rslave", "readonlyPaths": read_only },
    })
}

/// Lists all in `/proc` that is not about one process.
fn kernel_settings() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let is_process = entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
        if !is_process && entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
            paths.push(entry.path());
        }
    }
    paths
}

pub fn command_line(plan: &Plan, arguments: &[&str], has_console: bool) -> Vec<OsString> {
    let mut words =
        vec![plan.runtime_program.clone().into(), format!("--root={BUNDLE}/state").into()];
    words.extend(arguments.iter().map(OsString::from));
    if has_console {
        words.push(format!("--console-socket={CONSOLE}").into());
    }
    words.push(format!("--bundle={BUNDLE}").into());
    // The id must be unique: on the host's network, an abstract socket may be named after it.
    words.push(format!("appbox-{}", jiff::Timestamp::now().as_nanosecond()).into());
    words
}
