//! The backends: each has another runtime build the same box from a plan.
//!
//! `runtimes.rs` has the table of what each runtime supports.

mod spool;
mod interface;
mod native;
mod bwrap;
mod oci;

use std::ffi::OsString;

pub use self::interface::{Backend, Built};
use super::diagnose;
use super::handle::FirstProcess;
use super::messages::{InitConfig, InitRequest};
use super::streams::{PtyRequest, Streams};
use crate::error::Result;
use crate::plan::Plan;
use crate::runtimes::Interface;

/// Starts to build the box. Its app has `streams`, and a terminal in place of those that are missing.
pub fn start(
    plan: &Plan,
    terminal: Option<PtyRequest>,
    streams: Streams,
    early: Option<FirstProcess>,
) -> Result<Box<dyn Backend>> {
    diagnose::check_kernel()?;
    let request = InitRequest {
        config: InitConfig::of(plan),
        terminal,
        streams,
        ids: None,
        socket_source: None,
    };
    Ok(match plan.runtime.support().interface {
        Interface::Native => Box::new(native::Native::start(plan, request, early)?),
        Interface::Bubblewrap => Box::new(bwrap::Bubblewrap::start(plan, request)?),
        Interface::Oci(arguments) => Box::new(oci::Oci::start(plan, arguments, request, early)?),
    })
}

/// What another runtime is given.
pub struct Invocation {
    pub command: Vec<OsString>,
    /// An OCI runtime's `config.json`.
    pub bundle_config: Option<serde_json::Value>,
}

/// Returns `None` for the native runtime.
pub fn invocation(plan: &Plan) -> Option<Invocation> {
    match plan.runtime.support().interface {
        Interface::Native => None,
        Interface::Bubblewrap => {
            Some(Invocation { command: bwrap::command_line(plan), bundle_config: None })
        }
        Interface::Oci(arguments) => Some(Invocation {
            command: oci::command_line(plan, arguments, false),
            bundle_config: Some(oci::config(plan, false)),
        }),
    }
}
