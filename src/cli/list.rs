//! `list`.

use serde_json::json;

use super::info::{Description, shim_state};
use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::host::Host;
use crate::manifest::Manifest;
use crate::store::Installed;
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// An app whose files are broken is listed as such, and hides none of the others.
pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let host = Host::survey(dirs)?;
    let names = Installed::names(dirs);
    let apps = names.iter().map(|name| (name, Description::of(&host, name)));
    if args.json {
        let describe = |(name, app): (_, Result<Description>)| {
            app.map_or_else(
                |error| json!({ "name": name, "error": error.message }),
                |app| app.json(&host),
            )
        };
        return output::json(&apps.map(describe).collect::<Vec<_>>());
    }
    if names.is_empty() {
        let catalogue: Vec<&str> = Manifest::catalogue_names().collect();
        output::say(&format!(
            "No apps are installed. `appbox install` knows: {}",
            catalogue.join(", ")
        ));
        return Ok(());
    }
    let mut rows = vec![["NAME", "HOME", "NETWORK", "SHIM", "SUMMARY"].map(String::from).to_vec()];
    for (name, app) in apps {
        let [home, network, summary] = match app {
            Ok(Description { policy, .. }) => [
                policy.home.to_string(),
                policy.network.value.to_string(),
                shown(policy.summary.unwrap_or_default()),
            ],
            Err(_) => ["?".into(), "?".into(), format!("broken; see `appbox info {name}`")],
        };
        rows.push(vec![name.to_string(), home, network, shim_state(&host, name), summary]);
    }
    output::line(&output::table(&rows))
}
