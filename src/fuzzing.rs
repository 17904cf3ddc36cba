//! The root of a library that is empty, except under cargo-fuzz. Then it holds the parsers that read
//! a box's bytes or an archive, with a check of each. `docs/development.md` says how to run them.
#![cfg(fuzzing)]
#![allow(dead_code, unused_imports)]

mod acp;
mod archive;
mod credentials;
mod dirs;
mod error;
mod facts;
mod ipc;
mod process;
mod machine;
mod netlink;
mod seccomp;
mod project;
mod threads;
mod manifest;
mod runtimes;
mod names;
mod plan;
mod policy;
mod proxy;
mod sandbox;
mod secrets;
mod sys;
mod text;
mod tree;
mod tty;

mod checks;

pub fn check(target: &str, input: &[u8]) {
    let found = checks::CHECKS.iter().find(|(name, _)| *name == target);
    found.expect("a check for each target").1(input);
}
