//! What appbox promises, tried on the real binary and kernel, in temporary homes.
//!
//! `APPBOX_TEST_RUNTIME` names the runtime that boxes are started on.

mod support;

mod agents;
mod clients;
mod company;
mod covers;
mod daemon;
mod doctor;
mod explain;
mod git;
mod homes;
mod hosts;
mod install;
mod log;
mod manifests;
mod manual;
mod overrides;
mod processes;
mod project;
mod proxy;
mod secrets;
mod sources;
mod terminal;
mod toolchains;
mod transparent;
mod tunnels;
mod walls;
