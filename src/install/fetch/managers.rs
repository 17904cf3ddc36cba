//! The host's package managers, and what `share/fetch.sh` needs in order to drive each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::fetching_box::{self, Failure};
use super::mirrors::Mirrors;
use super::{FetchRequest, NewInterpreter};
use crate::error::Error;
use crate::facts::{FetchedTree, Share};
use crate::launch::HelperBox;
use crate::machine::Machine;
use crate::manifest::{Interpreter, Package, Place};
use crate::store::Fetched;

const SCRIPT: &str = include_str!("../../../share/fetch.sh");

pub enum Manager {
    Npm(PathBuf),
    Uv(PathBuf),
    Python(PathBuf),
    Conda(PathBuf),
    /// appbox itself, for an archive.
    Own,
}

/// For somebody who has no manager for it.
pub fn needed_for(place: &Place) -> String {
    match place {
        Place::Pypi(_, versions) if !versions.is_empty() => {
            format!("uv or Python {}", versions.join(" or "))
        }
        Place::Pypi(..) => "uv or python3".into(),
        Place::Conda(_) => "micromamba, mamba or conda".into(),
        Place::Npm(_) | Place::Archive { .. } => "npm".into(),
    }
}

impl Manager {
    /// In the order to try them in. None that a box could have written.
    pub fn all_for(machine: &Machine, place: &Place) -> Vec<Self> {
        let find = |name: &str| machine.trusted_program(name).ok();
        match place {
            Place::Npm(_) => Vec::from_iter(find("npm").map(Self::Npm)),
            Place::Conda(_) => Vec::from_iter(
                ["micromamba", "mamba", "conda"].into_iter().find_map(find).map(Self::Conda),
            ),
            Place::Archive { .. } => vec![Self::Own],
            Place::Pypi(_, versions) => {
                let names = versions
                    .iter()
                    .map(|version| format!("python{version}"))
                    .chain(["python3".into()]);
                let mut seen = std::collections::HashSet::new();
                let pythons = names
                    .filter_map(|name| find(&name))
                    .filter(|path| seen.insert(path.canonicalize().ok()));
                find("uv").map(Self::Uv).into_iter().chain(pythons.map(Self::Python)).collect()
            }
        }
    }

    /// Its function in the script, and its program.
    fn parts(&self) -> Option<(&'static str, &Path)> {
        match self {
            Self::Npm(path) => Some(("npm", path)),
            Self::Uv(path) => Some(("uv", path)),
            Self::Python(path) => Some(("python", path)),
            Self::Conda(path) => Some(("conda", path)),
            Self::Own => None,
        }
    }

    pub fn in_words(&self, machine: &Machine) -> String {
        self.parts()
            .map_or(String::new(), |(_, path)| format!(", with {}", machine.dirs.short(path)))
    }

    /// What of the host's the program will run on. Nothing that it installed gets a say in that.
    pub fn interpreter(&self) -> Option<String> {
        match self {
            Self::Npm(_) => Some("node".into()),
            Self::Python(path) => path.to_str().map(Into::into),
            Self::Uv(_) | Self::Conda(_) | Self::Own => None,
        }
    }

    pub fn install(
        &self,
        request: &FetchRequest<'_>,
        share: &Share,
        source: &Package,
        current: Option<&Fetched>,
    ) -> Result<(), Failure> {
        self.install_part(request, share, source, current, None)
    }

    /// Installs the app's program, or else its `interpreter`.
    fn install_part(
        &self,
        request: &FetchRequest<'_>,
        share: &Share,
        source: &Package,
        current: Option<&Fetched>,
        interpreter: Option<&Interpreter>,
    ) -> Result<(), Failure> {
        let Some((function, program)) = self.parts() else { return Ok(()) };
        let (package, pythons, mirrors) = match &source.place {
            Place::Npm(name) => (name, &[][..], Mirrors::of_npm(request.machine)?),
            Place::Pypi(name, versions) if matches!(self, Self::Uv(_)) => {
                (name, &versions[..], Mirrors::of_uv(request.machine)?)
            }
            Place::Pypi(name, versions) => (name, &versions[..], Mirrors::of_pip(request.machine)?),
            Place::Conda(name) => (name, &[][..], Mirrors::of_conda(request.machine)?),
            Place::Archive { .. } => return Ok(()),
        };
        let lowest = interpreter.map(|it| it.min_version.to_string()).unwrap_or_default();
        let new_interpreter = request.interpreter.as_ref().filter(|_| matches!(self, Self::Npm(_)));
        let run = |settings: &BTreeMap<String, String>, step: &str| {
            let variables = [
                ("TREE", FetchedTree::INSIDE),
                ("PART", if interpreter.is_some() { "interpreter" } else { "program" }),
                ("INTERPRETER", new_interpreter.map_or("", |it| it.needed.name.as_str())),
                ("LOWEST", &lowest),
                ("PACKAGE", package),
                ("VERSION", source.version.as_deref().unwrap_or_default()),
                ("COMMAND", interpreter.map_or(&request.command, |it| &it.name).as_str()),
                ("CURRENT", current.map_or("", |current| &current.version)),
                ("PYTHONS", &pythons.join(" ")),
                ("STEP", step),
            ]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
            let words = ["/bin/sh", "-c", SCRIPT, "fetch", function].map(Into::into);
            let helper = HelperBox {
                shares: [std::slice::from_ref(share), &mirrors.shares].concat(),
                programs: vec![program.into()],
                command: words.into_iter().chain([program.into()]).collect(),
                variables: settings.clone().into_iter().chain(variables).collect(),
                runtime: Some(request.runtime),
                online: Some(mirrors.online.clone()),
                ..HelperBox::default()
            };
            fetching_box::run(request, &helper)
        };
        let downloaded = match mirrors.with_logins().map(|settings| run(&settings, "download")) {
            Some(Err(Failure::Fatal(error))) => return Err(error.into()),
            Some(Err(Failure::OfSource(why))) if mirrors.has_several_indexes => {
                let limit = "\nWith a login and more than one index, only wheels are installed";
                return Err(Failure::OfSource(why + limit + &mirrors.remark()));
            }
            Some(Ok(())) if share.source.join("version").exists() => return Ok(()),
            // What failed may be a package that has to be built, at a mirror that doesn't insist.
            downloaded => downloaded.unwrap_or(Ok(())),
        };
        // Only now, so that no box with a login runs it.
        if let Some(new) = new_interpreter {
            if current.is_some()
                && run(&mirrors.variables, "compare").is_ok()
                && share.source.join("version").exists()
            {
                return Ok(());
            }
            Self::install_interpreter(request, share, new)?;
        }
        run(&mirrors.variables, "install").map_err(|failure| match (failure, downloaded) {
            (Failure::OfSource(_), Err(first)) => first,
            (Failure::OfSource(why), _) => Failure::OfSource(why + &mirrors.remark()),
            (fatal, _) => fatal,
        })
    }

    fn install_interpreter(
        request: &FetchRequest<'_>,
        share: &Share,
        new: &NewInterpreter<'_>,
    ) -> Result<(), Failure> {
        let NewInterpreter { needed, package, why } = new;
        let Some(manager) = Self::all_for(request.machine, &package.place).pop() else {
            let cure = format!(
                "put a newer {} first on PATH; or install {}, with which appbox fetches one for this app alone",
                needed.name,
                needed_for(&package.place)
            );
            return Err(Error::new(why).hint(cure).into());
        };
        request.progress.begin(&format!("{package} too, since {why}"));
        manager.install_part(request, share, package, None, Some(needed))
    }
}
