//! appbox gives each app its own home.
//!
//! A module imports only from the groups above its own.

mod error;
mod sys;
mod text;

mod dirs;
mod names;
mod tree;

mod archive;
mod manifest;
mod policy;

mod host;
mod plan;

mod commits;
mod desktop;
mod proxy;
mod review;
mod runtime;
mod secrets;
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
