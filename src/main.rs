//! appbox gives each app its own home.
//!
//! A module imports only from those above it, here and in each folder. `docs/architecture.md` says
//! what each is for.

mod error;
mod text;
mod credentials;

mod sys;
mod ipc;
mod process;
mod netlink;
mod seccomp;
mod threads;

mod names;
mod dirs;
mod tree;
mod archive;
mod manifest;
mod runtimes;

mod policy;
mod machine;
mod project;
mod facts;
mod plan;

mod sandbox;
mod secrets;
mod proxy;
mod store;
mod desktop;
mod tty;
mod acp;

mod launch;
mod install;
mod cli;

#[cfg(test)]
mod checks;
#[cfg(test)]
mod imports;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
