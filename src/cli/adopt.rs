//! `adopt`.

use std::path::Path;

use super::{homes, output};
use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::manifest::{HomeMode, HomePart, RelativePath};
use crate::names::AppName;
use crate::store::Adoptee;
use crate::text::shown;

#[derive(clap::Args)]
pub struct Args {
    /// The app
    app: AppName,
    /// Accepted for likeness with other commands; nothing is asked
    #[arg(short, long, hide = true)]
    yes: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let app = &args.app;
    let (_, policy) = homes::installed_policy(dirs, app)?;
    if policy.home == HomeMode::Tmpfs {
        return Err(homes::keeps_no_home(app));
    }
    if policy.adopt.is_empty() {
        return Err(Error::new(format!(
            "the manifest of {app} does not say where its settings are"
        ))
        .hint("name them under `home.adopt`"));
    }
    let adoptees = Adoptee::all(&Machine::survey(dirs)?, &policy.adopt)?;
    if adoptees.is_empty() {
        output::say(&format!(
            "There is nothing to adopt: your home has no {}.",
            listed(&policy.adopt)
        ));
        return Ok(());
    }
    let (kept, stray_symlinks) = homes::lock_to_replace(dirs, app)?.adopt(&adoptees)?;
    output::say(&format!(
        "Copied {} into the home of {app}, which can now read any login or key in there. Yours are untouched.",
        listed(adoptees.iter().map(|adoptee| adoptee.path))
    ));
    let is_copied = |name: &str| {
        adoptees.iter().any(|adoptee| Path::new(name).starts_with(adoptee.path.as_path()))
    };
    let has_login = policy.login.iter().any(|part| match part {
        HomePart::Whole(path) => {
            is_copied(&path.to_string()) && dirs.home.join(path.as_path()).exists()
        }
        HomePart::InFile(_) => false,
    });
    if has_login {
        output::notice(&format!(
            "your login now exists twice. Where its refresh token works only once, as many do, the side that renews it first logs the other out. To keep both, log in anew inside the box of {app}"
        ));
    }
    if !stray_symlinks.is_empty() {
        output::say(&format!(
            "Links were copied as links, and these may lead nowhere in its box: {}",
            stray_symlinks.join(", ")
        ));
    }
    homes::say_how_to_undo(app, &kept, !policy.login.is_empty());
    Ok(())
}

fn listed<'a>(paths: impl IntoIterator<Item = &'a RelativePath>) -> String {
    paths.into_iter().map(|path| format!("~/{}", shown(path))).collect::<Vec<_>>().join(", ")
}
