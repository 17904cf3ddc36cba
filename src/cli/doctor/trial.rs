//! Starting a real box, in a made-up project, with the probe inside.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Finding;
use super::probe::{ALLOWED_HOST, CANARY_VARIABLE, SERVER_REPLY, Targets};
use crate::error::{Context, Error, HINT_MARK, Result};
use crate::machine::Machine;
use crate::manifest::{Runtime, read_override};
use crate::text::shown;

/// Removed when dropped.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

pub fn run(machine: &Machine) -> Vec<Finding> {
    attempt(machine).unwrap_or_else(|error| vec![Finding::of_error(error)])
}

fn attempt(machine: &Machine) -> Result<Vec<Finding>> {
    let scratch = scratch()?;
    let (home, runtime) = (scratch.0.join("home"), scratch.0.join("run"));
    let project = home.join("project");
    let (granted, withheld) = (greeter()?, greeter()?);
    let config = format!(
        "[proxy]\nupstream = \"\"\n[proxy.resolve]\n\"{ALLOWED_HOST}:80\" = \"127.0.0.1:{granted}\"\n"
    );
    let files = [
        ("outside", "x"),
        ("project/.env", "x"),
        ("project/.git/HEAD", "x"),
        (".config/appbox/config.toml", &config),
    ];
    for (name, content) in files {
        let file = home.join(name);
        let dir = file.parent().unwrap_or(&home);
        std::fs::create_dir_all(dir)
            .and_then(|()| std::fs::write(&file, content))
            .with_context(|| format!("cannot write {}", shown(&file)))?;
    }
    crate::dirs::create_private(&runtime)?;

    // With a home and a daemon of its own, so that the user's overrides and log stay out of it.
    let appbox = || {
        let mut command = Command::new(&machine.own.executable);
        command
            .env_clear()
            .env("PATH", machine.trusted_path())
            .env("HOME", &home)
            .env("XDG_RUNTIME_DIR", &runtime)
            .env(CANARY_VARIABLE, "x");
        command.current_dir(&project).stdin(Stdio::null());
        command
    };
    let global = read_override(&machine.dirs.override_file(None)).unwrap_or_default();
    let runtime_in_use = global.sandbox.runtime.unwrap_or(Runtime::Native);
    let targets = Targets {
        hides_mount_flags: !runtime_in_use.support().mount_flags,
        outside: home.join("outside"),
        host_process: std::process::id(),
        host_port: withheld,
    };
    let targets = serde_json::to_string(&targets).context("cannot describe the trial")?;
    let mut trial = appbox();
    trial
        .args([
            "exec",
            "--runtime",
            &runtime_in_use.to_string(),
            "--allow-host",
            ALLOWED_HOST,
            "--",
        ])
        .arg(&machine.own.executable)
        .args(["doctor", "--probe", &targets]);
    let output = trial.output().context("cannot start appbox");
    let _ = appbox().args(["daemon", "stop"]).output();

    let output = output?;
    let findings = serde_json::from_slice::<Vec<Finding>>(&output.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.trim().trim_start_matches("appbox: error: ");
        said.split_once(HINT_MARK)
            .map_or(Error::new(said), |(cause, cure)| Error::new(cause).hint(cure))
            .within("no box starts")
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(said.trim()).within("a box does not end cleanly"));
    }
    Ok([Finding::ok("a box starts")].into_iter().chain(findings).collect())
}

fn scratch() -> Result<Scratch> {
    let stamp = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let dir = Path::new("/tmp").join(format!("appbox-doctor-{stamp}"));
    std::fs::DirBuilder::new()
        .mode(0o700)
        .create(&dir)
        .with_context(|| format!("cannot create {}", shown(&dir)))?;
    Ok(Scratch(dir))
}

/// A server on the host's loopback. Returns its port.
fn greeter() -> Result<u16> {
    let step = "cannot listen on this machine's loopback";
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(step)?;
    let port = listener.local_addr().context(step)?.port();
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|mut client| drop(client.write_all(SERVER_REPLY.as_bytes())))
    });
    Ok(port)
}
