//! What appbox promises, tried on the real binary and kernel, in temporary homes.
//!
//! `APPBOX_TEST_RUNTIME` names the runtime that boxes are started on.

mod support;

mod adopt;
mod agents;
mod boxes;
mod clients;
mod commits;
mod company;
mod completions;
mod covers;
mod crashes;
mod daemon;
mod desktop;
mod doctor;
mod entries;
mod explain;
mod exports;
mod fetch;
mod format_1;
mod gateways;
mod git;
mod hiding;
mod homes;
mod hosts;
mod install;
mod joining;
mod large;
mod links;
mod log;
mod logins;
mod manifests;
mod manual;
mod overrides;
mod processes;
mod project;
mod proxy;
mod registries;
mod review;
mod rootfs;
mod runtimes;
mod secrets;
mod snapshots;
mod soak;
mod sockets;
mod sources;
mod terminal;
mod toolchains;
mod transparent;
mod tunnels;
mod update;
mod walls;
mod watching;
