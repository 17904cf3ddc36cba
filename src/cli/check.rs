//! `check`.

use std::path::PathBuf;

use serde_json::json;

use super::info::{policy_json, title};
use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::machine::Machine;
use crate::manifest::Manifest;
use crate::policy::{Origin, Policy};

#[derive(clap::Args)]
pub struct Args {
    /// The manifest
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let machine = Machine::survey(dirs)?;
    match checked(&machine, args) {
        Ok(policy) if args.json => output::json(
            &json!({ "valid": true, "name": policy.app, "summary": policy.summary, "policy": policy_json(&policy) }),
        ),
        Ok(policy) => output::line(&format!(
            "{}\n{}",
            title(&policy),
            output::topics(&machine.permissions(&policy))
        )),
        Err(error) => {
            if args.json {
                output::json(
                    &json!({ "valid": false, "error": error.message, "hint": error.hint }),
                )?;
            }
            Err(error)
        }
    }
}

/// The manifest alone, without the user's overrides.
fn checked(machine: &Machine, args: &Args) -> Result<Policy> {
    let manifest = Manifest::read(&args.file)?;
    let mut policy = Policy::new(manifest.name.clone());
    policy.apply(
        manifest.layer.clone(),
        &Origin::Manifest(args.file.clone().into()),
        &machine.expansions(),
    );
    crate::launch::settle_secrets(machine, &mut policy)?;
    crate::launch::check_policy(machine, &policy, Some(&manifest.source))?;
    Ok(policy)
}
