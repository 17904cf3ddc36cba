//! What appbox promises, tried on the real binary and kernel, in temporary homes.
//!
//! The folders follow the headings of `docs/security.md`. `APPBOX_TEST_RUNTIME` names the runtime
//! that boxes are started on.

mod support;

mod editors;
mod files;
mod apps;
mod project;
mod processes;
mod network;
mod secrets;
mod desktop;
mod commands;

mod soak;
mod agents;
