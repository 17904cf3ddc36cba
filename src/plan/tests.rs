//! Snapshots of whole plans, for a made-up machine.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Base, ForwardedFile, Plan, Run};
use crate::facts::{Facts, PublicSecrets};
use crate::machine::{GrantedPath, Machine, Resolved, Wayland};
use crate::policy::tests::{AGENT, policy_of};
use crate::policy::{Origin, Policy};
use crate::project::{Project, Survey};

const SHELL: [(&str, &str); 5] = [
    ("AGENT_KEY", "the-real-key"),
    ("AGENT_THEME", "dark"),
    ("AWS_SECRET_ACCESS_KEY", "another-real-key"),
    ("LANG", "C.UTF-8"),
    ("TERM", "xterm"),
];

fn facts() -> Facts {
    let caught = |path: &str, rule: &str| (PathBuf::from(path), Origin::BuiltIn.of(rule.into()));
    let survey = Survey {
        hidden: [caught(".env", ".env"), caught("api/.env", ".env"), caught(".npmrc", ".npmrc")]
            .into(),
        redacted: [(".npmrc".into(), b"save-exact=true\n".to_vec())].into(),
        protected: [caught(".git", ".git")].into(),
        ..Survey::default()
    };
    let mut facts = Facts {
        project: Some(Project::made_up(Path::new("/home/me/shop"), survey)),
        program: "/usr/bin/agent".into(),
        shell: "/bin/sh".into(),
        variables: SHELL.map(|(name, value)| (name.into(), value.into())).into(),
        ..Facts::default()
    };
    facts.tools.path = vec!["/usr/bin".into()];
    facts
}

fn plan_of(policy: &Policy, facts: &Facts, run: Run<'_>) -> Plan {
    let run = Run { fixed: &policy.command[1..], ..run };
    Plan::new(&Machine::made_up(), policy, facts, run).unwrap()
}

/// All of the plan as it is sent, with a line for each item of a list.
fn describe(plan: &Plan) -> String {
    let Value::Object(fields) = serde_json::to_value(plan).unwrap() else { panic!() };
    let mut text = String::new();
    for (name, value) in fields {
        let Value::Array(items) = value else {
            writeln!(text, "{name}: {value}").unwrap();
            continue;
        };
        writeln!(text, "{name}:").unwrap();
        for item in items {
            writeln!(text, "  {item}").unwrap();
        }
    }
    text
}

#[test]
fn an_agent_with_a_key_in_its_project() {
    let secrets = PublicSecrets {
        placeholders: vec![("AGENT_KEY".parse().unwrap(), "a-placeholder".into())],
        ..PublicSecrets::default()
    };
    let run = Run { secrets: Some(&secrets), ..Run::default() };
    let text = describe(&plan_of(&policy_of(AGENT, "", &SHELL), &facts(), run));
    assert!(!text.contains("real-key"), "{text}");
    insta::assert_snapshot!(text);
}

#[test]
fn a_review_with_no_network_and_a_grant_of_the_home_config() {
    let its_override = "project.access = 'review'\nnetwork.mode = 'none'\nhome.mode = 'tmpfs'";
    let resolved = Resolved { real: "/home/me/.config".into(), symlinks: Vec::new(), exists: true };
    let facts = Facts {
        review: Some("/home/me/.local/share/appbox/review/agent/shop".into()),
        grants: vec![GrantedPath { resolved, writable: false, origin: Origin::Flags }],
        ..facts()
    };
    insta::assert_snapshot!(describe(&plan_of(
        &policy_of(AGENT, its_override, &[]),
        &facts,
        Run::default()
    )));
}

#[test]
fn a_desktop_app_with_a_forwarded_file_and_no_project() {
    let manifest = r#"
        name = "viewer"
        command = ["viewer"]
        project.access = "none"
        desktop = { sockets = ["wayland"], open_urls = true }
    "#;
    let mut facts = Facts { project: None, program: "/usr/bin/viewer".into(), ..facts() };
    facts.desktop.wayland = Some(Wayland::Shared("/run/user/1000/wayland-1".into()));
    let file = ForwardedFile {
        source: "/home/me/a.pdf".into(),
        inside: Path::new(super::FORWARDED_FILES).join("1/a.pdf"),
        is_writable: false,
    };
    let run = Run { forwarded_files: &[file], ..Run::default() };
    insta::assert_snapshot!(describe(&plan_of(&policy_of(manifest, "", &[]), &facts, run)));
}

#[test]
fn a_plan_arrives_whole_even_where_it_is_not_utf_8() {
    let odd = OsString::from_vec(b"/home/me/caf\xe9".to_vec());
    let mut facts = facts();
    facts.project.as_mut().unwrap().root = odd.clone().into();
    facts.variables.insert("AGENT_THEME".into(), odd.clone());
    let run = Run { typed: std::slice::from_ref(&odd), ..Run::default() };
    let sent = plan_of(&policy_of(AGENT, "", &[]), &facts, run);

    let arrived: Plan = serde_json::from_slice(&serde_json::to_vec(&sent).unwrap()).unwrap();
    assert_eq!(format!("{arrived:?}"), format!("{sent:?}"));
    assert_eq!(arrived.working_directory, odd);
    assert_eq!(arrived.command.last(), Some(&odd));
    assert!(arrived.environment.contains(&("AGENT_THEME".into(), odd)));
}

#[test]
fn the_usual_base_fits_only_a_plan_that_starts_with_it() {
    let base = Base::usual(&Machine::made_up().system, 1000, 100);
    let fits = |its_override, facts: &Facts| {
        base.fits(&plan_of(&policy_of(AGENT, its_override, &[]), facts, Run::default()))
    };
    let with_grant = |path: &str| {
        let resolved = Resolved { real: path.into(), symlinks: Vec::new(), exists: true };
        Facts {
            grants: vec![GrantedPath { resolved, writable: true, origin: Origin::Flags }],
            ..facts()
        }
    };
    assert!(fits("", &facts()));
    assert!(fits("network.mode = 'none'", &with_grant("/var/tmp/shared")));
    assert!(!fits("network.mode = 'host'", &facts()));
    assert!(!fits("sandbox.tmpfs_size = '1M'", &facts()));
    assert!(!fits("", &with_grant("/var")), "it would lie over /var/tmp");

    let of_another = Base::usual(&Machine::made_up().system, 1001, 100);
    assert!(!of_another.fits(&plan_of(&policy_of(AGENT, "", &[]), &facts(), Run::default())));
}
