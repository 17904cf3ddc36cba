//! Snapshots of what layers of settings add up to.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Expansions, HostRules, Lookup, Origin, Policy, ProjectPolicy};
use crate::error::Result;
use crate::manifest::{FileKey, Manifest, Source, parse_override};
use crate::names::EnvName;

pub const AGENT: &str = r#"
name = "agent"
command = ["agent", "--data", "{state}"]

[env]
pass = ["AGENT_THEME"]
set = { AGENT_UPDATES = "off" }

[network]
allow = ["docs.agent.test", "*.cdn.test"]
fallback = ["login.agent.test"]

[secrets.AGENT_KEY]
hosts = ["api.agent.test"]
base_url = ["AGENT_BASE_URL"]
"#;

/// The variables that a made-up user has exported.
struct Shell<'a>(&'a [(&'a str, &'a str)]);

impl Lookup for Shell<'_> {
    fn is_stored(&self, _: &EnvName) -> bool {
        false
    }

    fn variable(&self, name: &EnvName) -> Option<String> {
        self.0.iter().find(|(known, _)| *known == name.as_str()).map(|(_, value)| (*value).into())
    }

    fn in_file(&self, _: &FileKey) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn dotenv_file_with(&self, _: &EnvName, _: &ProjectPolicy) -> Option<PathBuf> {
        None
    }

    fn is_adopted(&self, _: &FileKey) -> bool {
        false
    }
}

pub fn policy_of(manifest: &str, its_override: &str, shell: &[(&str, &str)]) -> Policy {
    let source = |text: &str| Source::decode("test.toml".into(), text.as_bytes()).unwrap();
    let expansions = Expansions { home: Path::new("/home/me"), variable: &|_| None };
    let manifest = Manifest::parse(source(manifest)).unwrap();
    let mut policy = Policy::new(manifest.name);
    policy.apply(manifest.layer, &Origin::Manifest("manifest.toml".into()), &expansions);
    let layer = parse_override(&source(its_override)).unwrap();
    policy.apply(layer, &Origin::Override("override.toml".into()), &expansions);
    policy.settle_secrets(&Shell(shell)).unwrap();
    policy
}

/// The summary that the user sees, the verdicts on some hosts, and what is allowed beyond the defaults.
fn describe(policy: &Policy) -> String {
    let mut text = String::new();
    for (topic, line) in policy.permissions(false) {
        writeln!(text, "{topic}: {line}").unwrap();
    }
    let rules = HostRules::from_layers(&policy.hosts);
    for host in ["api.agent", "login.agent", "docs.agent", "a.cdn", "ads.cdn", "gateway"] {
        let verdict = rules.verdict(&format!("{host}.test:443").parse().unwrap());
        let word = if verdict.is_allowed() { "allowed" } else { "refused" };
        let rule = verdict.rule().map_or("no rule".into(), ToString::to_string);
        writeln!(text, "{host}.test is {word} by {rule}").unwrap();
    }
    for widening in policy.widenings(&Policy::new(policy.app.clone()), false) {
        writeln!(text, "it may {widening}").unwrap();
    }
    text
}

#[test]
fn without_a_key_the_fallback_hosts_are_open() {
    insta::assert_snapshot!(describe(&policy_of(AGENT, "", &[])));
}

#[test]
fn a_key_opens_its_host_and_closes_the_fallback() {
    insta::assert_snapshot!(describe(&policy_of(AGENT, "", &[("AGENT_KEY", "made-up")])));
}

#[test]
fn a_gateway_takes_the_vendors_place() {
    let shell = [("AGENT_KEY", "made-up"), ("AGENT_BASE_URL", "https://gateway.test/v1")];
    insta::assert_snapshot!(describe(&policy_of(AGENT, "", &shell)));
}

#[test]
fn an_override_adds_and_takes_away() {
    let its_override = r#"
        filesystem = { read = ["~/notes"], write = ["~/out"] }
        project = { git = "commit", hide = ["data/"] }
        env = { pass = ["!AGENT_THEME"] }
        network = { allow = ["!docs.agent.test"], deny = ["ads.cdn.test"], host_ports = [5432] }
    "#;
    insta::assert_snapshot!(describe(&policy_of(AGENT, its_override, &[])));
}
