//! The user's settings for mirrors, CAs and versions, picked out of the package managers' own files.
//!
//! Those files also hold tokens, so nothing is passed on that is not named here.

mod conda;
mod npm;
mod pip;
mod uv;
mod pypi;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::credentials;
use crate::error::{Error, Result};
use crate::facts::Share;
use crate::launch::Online;
use crate::machine::{Certificates, Machine};
use crate::manifest::Source;
use crate::names::{self, AddressClass, Target, WebUrl};
use crate::text::{percent_decoded, shown};

const CA_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT"];

const REVIEW: &str = "look it over, and put a copy in its place that is outside every project";

pub struct Mirrors<'a> {
    machine: &'a Machine,
    /// For the fetching script. None holds a login.
    pub variables: BTreeMap<String, String>,
    /// Those that differ with their logins.
    logins: BTreeMap<String, String>,
    /// Whether one index may supply a package that another withholds for want of a login.
    pub has_several_indexes: bool,
    /// The directories of packages and the files of constraints that the settings name.
    pub shares: Vec<Share>,
    pub online: Online,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl<'a> Mirrors<'a> {
    pub fn of_archive(machine: &'a Machine) -> Self {
        let mut mirrors = Self {
            machine,
            variables: BTreeMap::new(),
            logins: BTreeMap::new(),
            has_several_indexes: false,
            shares: Vec::new(),
            online: Online::default(),
        };
        CA_VARIABLES.into_iter().filter_map(variable).for_each(|file| mirrors.trust(&file));
        mirrors
    }

    /// All the variables, if any is different with its login.
    pub fn with_logins(&self) -> Option<BTreeMap<String, String>> {
        (!self.logins.is_empty())
            .then(|| self.variables.clone().into_iter().chain(self.logins.clone()).collect())
    }

    /// For after a failure that would otherwise be a riddle.
    pub fn remark(&self) -> String {
        let is_local = |server: &&Target| match &server.host {
            names::Host::Name(name) => name == "localhost",
            names::Host::Address(address) => matches!(
                AddressClass::of(*address),
                AddressClass::Loopback | AddressClass::LinkLocal
            ),
        };
        self.online.servers.iter().find(is_local).map_or(String::new(), |server| {
            format!("\n{server} is on this machine or its link, which a fetch may not reach; give it a name under [proxy.resolve]")
        })
    }

    fn set(&mut self, name: &str, plain: String, logged_in: String) {
        self.logins.extend((logged_in != plain).then(|| (name.into(), logged_in)));
        self.variables.insert(name.into(), plain);
    }

    /// Also notes the server of each address in `text`.
    fn without_logins(&mut self, text: &str) -> String {
        let text = credentials::without_logins(text);
        let words = text.split(credentials::ends_word);
        let urls = words.map(|word| word.trim_start_matches('[').trim_end_matches(']').parse());
        self.online.servers.extend(urls.flatten().map(|url: WebUrl| url.target));
        text
    }

    /// A setting that names no usable file is one that its own program would complain of, not ours.
    fn trust(&mut self, file: &str) {
        let path = file.parse().and_then(|path| self.machine.expansions().expand(&path));
        let real = path
            .and_then(|path| self.machine.resolve_trusted(&path))
            .ok()
            .map(|resolved| resolved.real);
        let adds = |real: &PathBuf| {
            Certificates::read(vec![real.clone()])
                .is_ok_and(|read| read.system_file.as_ref() != Some(real))
        };
        self.online
            .ca_files
            .extend(real.filter(|real| !self.online.ca_files.contains(real) && adds(real)));
    }

    /// Shows the box what `place` names on this machine. The tools would pass over one that is missing.
    fn share_if_local(&mut self, place: &str) -> Result<()> {
        let path = match place.strip_prefix("file://") {
            Some(path) => PathBuf::from(OsString::from_vec(percent_decoded(path))),
            None if place.contains("://") => return Ok(()),
            None => match place.strip_prefix("~/") {
                Some(rest) => self.machine.dirs.home.join(rest),
                None => place.into(),
            },
        };
        let refusal = |why: &str, cure: &str| {
            let message = format!("your package manager's settings name {}, {why}", shown(place));
            Err(Error::new(message).hint(cure))
        };
        if path.is_relative() {
            return refusal("which is a relative path", "give the whole path");
        }
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        if self.machine.home.real.starts_with(&real) || self.machine.is_own(&real) {
            let why = "which holds more than install scripts may see";
            return refusal(why, "keep the packages in a directory of their own");
        }
        if !self.machine.is_out_of_boxes_reach(&path) {
            return refusal("where a box has been able to write", REVIEW);
        }
        if real.is_file() {
            let text = Source::read_required(&real)?.text;
            if self.without_logins(&text) != text {
                let why = "which holds a login that install scripts could read";
                return refusal(why, "move the login to ~/.netrc");
            }
        }
        if !self.shares.iter().any(|share| share.inside == path) {
            self.shares.push(Share::readable(real, path));
        }
        Ok(())
    }

    /// Gives the first box a file of logins as the variable `name`, if it mentions a mirror.
    fn add_logins_from(&mut self, name: &str, file: &Path) -> Result<()> {
        let text = Source::read(file).ok().flatten().map(|source| source.text).unwrap_or_default();
        if self.online.servers.iter().any(|server| text.contains(&server.host.to_string())) {
            self.logins.insert(name.into(), text);
        }
        Ok(())
    }

    fn config_home(&self) -> PathBuf {
        self.machine.dirs.config.with_file_name("")
    }

    /// Empty if it is missing or not this user's to read. The box gets what is picked out of it.
    fn read(&mut self, file: &Path) -> Result<Source> {
        let is_readable = |real: &PathBuf| real.is_file() && File::open(real).is_ok();
        let Some(real) = file.canonicalize().ok().filter(is_readable) else {
            return Source::decode(shown(file), b"");
        };
        if !self.machine.is_out_of_boxes_reach(file) {
            return Err(Error::new(format!(
                "{} is where a box has been able to write, so an app may have chosen your mirror",
                shown(file)
            ))
            .hint(REVIEW));
        }
        self.online.hidden.push(real);
        Source::read_required(file)
    }
}
