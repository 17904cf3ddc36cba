//! The native runtime: one process takes every step of the checklist, and stays as init.

use std::borrow::Cow;

use super::interface::{Backend, Built};
use crate::error::Result;
use crate::plan::Plan;
use crate::sandbox::handle::{FirstProcess, Sandbox};
use crate::sandbox::messages::{BuildRequest, InitRequest};
use crate::sandbox::network::BoxFds;

pub struct Native(Sandbox);

impl Native {
    pub fn start(plan: &Plan, request: InitRequest, early: Option<FirstProcess>) -> Result<Self> {
        let sandbox =
            Sandbox::build(&BuildRequest { plan: Cow::Borrowed(plan), bundle: None }, early)?;
        sandbox.instruct(&request)?;
        Ok(Self(sandbox))
    }
}

impl Backend for Native {
    fn listeners(&mut self) -> Result<BoxFds> {
        self.0.wait_for_listeners()
    }

    fn finish(self: Box<Self>) -> Result<Built> {
        let mounted = self.0.wait_for_mounts()?;
        Ok(Built::new(self.0, mounted))
    }
}
