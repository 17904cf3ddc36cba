//! appbox gives each app its own home.
//!
//! A module imports only from those above it. `docs/architecture.md` says what each is for.

mod error;
mod sys;
mod text;

mod names;

mod dirs;
mod tree;

mod archive;
mod manifest;
mod policy;

mod host;
mod plan;

mod runtime;
mod secrets;

mod commits;
mod desktop;
mod proxy;
mod review;
mod store;
mod tty;

mod launch;

mod fetch;

mod cli;

#[cfg(test)]
mod checks;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
