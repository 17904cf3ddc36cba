//! The user's mirror and CA settings, picked out of the package managers' own files.
//!
//! Those files also hold tokens, so nothing is passed on that is not named here.

mod conda;
mod npm;
mod pypi;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::{Certificates, Host};
use crate::launch::Online;
use crate::manifest::Source;
use crate::names::{self, AddressClass, Target, WebUrl};
use crate::text::shown;

const CA_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT"];

pub struct Mirrors<'a> {
    host: &'a Host,
    /// For the fetching script. None holds a login.
    pub variables: BTreeMap<String, String>,
    /// Those that differ with their logins.
    logins: BTreeMap<String, String>,
    pub online: Online,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl<'a> Mirrors<'a> {
    pub fn of_archive(host: &'a Host) -> Self {
        let mut mirrors = Self {
            host,
            variables: BTreeMap::new(),
            logins: BTreeMap::new(),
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
        // First, since a password may have a comma or a quote in it.
        let addresses = text.split_inclusive("://").scan("", |before, piece| {
            let is_address = std::mem::replace(before, piece).ends_with("://");
            let authority =
                piece.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or(piece);
            Some(authority.rfind('@').filter(|_| is_address).map_or(piece, |at| &piece[at + 1..]))
        });
        let text: String = addresses.collect();
        let clean = |word: &str| {
            let mut word = word.to_owned();
            // A conda channel's token is a part of its path.
            if let Some((before, rest)) =
                word.split_once("/t/").filter(|(before, _)| before.contains("://"))
            {
                word = format!(
                    "{before}{}",
                    rest.find(|c| c == '/' || ends_word(c)).map_or("", |end| &rest[end..])
                );
            }
            self.online.servers.extend(
                word.trim_matches(|c| ends_word(c) || c == '[')
                    .trim_end_matches(']')
                    .parse::<WebUrl>()
                    .ok()
                    .map(|url| url.target),
            );
            word
        };
        text.split_inclusive(ends_word).map(clean).collect()
    }

    /// A setting that names no usable file is one that its own program would complain of, not ours.
    fn trust(&mut self, file: &str) {
        let path = file.parse().and_then(|path| self.host.expansions().expand(&path));
        let real = path
            .and_then(|path| self.host.resolve_trusted(&path))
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

    /// Empty if it is missing. The box gets what is picked out of it, and not the file.
    fn read(&mut self, file: &Path) -> Result<String> {
        let Some(real) = file.canonicalize().ok().filter(|real| real.is_file()) else {
            return Ok(String::new());
        };
        if !self.host.is_out_of_boxes_reach(file) {
            return Err(Error::new(format!(
                "{} is where a box has been able to write, so an app may have chosen your mirror",
                shown(file)
            ))
            .hint("look it over, and put a copy in its place that is outside every project"));
        }
        self.online.hidden.push(real);
        Ok(Source::read(file).ok().flatten().map(|source| source.text).unwrap_or_default())
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "\"',".contains(c)
}
