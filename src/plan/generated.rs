//! The files that appbox writes for each box.

use std::path::{Path, PathBuf};

use super::{Content, EMPTY_DIRECTORY, EMPTY_FILE, Identity, Inputs};
use crate::machine::GENERATED_ETC;
use crate::manifest::{Entry, Setting};
use crate::project::Project;
use crate::project::dotenv::StandIn;

pub const GIT_CONFIG: &str = "/.appbox/gitconfig";
pub const TERMINFO: &str = "/.appbox/terminfo";
pub const WRAPPERS: &str = crate::facts::BROUGHT_PROGRAMS;
pub const CACHES: &str = "/.appbox/caches";
pub const CERTIFICATES: &str = "/.appbox/ca-certificates.crt";
pub const COMPAT_LIBRARY: &str = "/.appbox/init/old-gvisor.so";
pub const PROFILE: &str = "/.appbox/etc/profile";
const SYSTEM_PROFILE: &str = "/.appbox/etc/system-profile";

pub fn runtime_directory(identity: Identity) -> PathBuf {
    format!("/run/user/{}", identity.uid).into()
}

pub fn java_store(number: usize) -> PathBuf {
    format!("/.appbox/java-cacerts-{number}").into()
}

fn file(content: impl Into<Vec<u8>>) -> Content {
    Content::File { content: content.into(), executable: false }
}

/// Those that belong in `/etc`, by name.
pub fn etc_files(inputs: &Inputs<'_>) -> impl Iterator<Item = (&'static str, Content)> {
    let Inputs { machine, facts, identity, hostname, .. } = inputs;
    let (name, uid, gid) = (&machine.user.name, identity.uid, identity.gid);
    let field = |path: &Path| path.to_string_lossy().replace([':', '\n'], "_");
    let mut passwd =
        format!("{name}:x:{uid}:{gid}::{}:{}\n", field(&machine.dirs.home), field(&facts.shell));
    for user in facts.etc.system_users.iter().filter(|user| user.id != uid && user.name != *name) {
        let (name, uid, gid) = (&user.name, user.id, user.gid.unwrap_or(user.id));
        passwd += &format!("{name}:x:{uid}:{gid}::/nonexistent:/bin/false\n");
    }
    let system_groups = &facts.etc.system_groups;
    let mut group = String::new();
    if !system_groups.iter().any(|group| group.id == gid) {
        group += &format!("{name}:x:{gid}:\n");
    }
    for system in system_groups {
        group += &format!("{}:x:{}:\n", system.name, system.id);
    }
    // Files of every other user and group show as 65534.
    passwd += "nobody:x:65534:65534::/nonexistent:/bin/false\n";
    group += "nogroup:x:65534:\n";

    let mut own_names = format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {hostname}\n");
    for (address, name) in &facts.etc.loopback_names {
        own_names += &format!("{address} {name}\n");
    }
    let own_names = own_names.into_bytes();
    let (resolver, hosts) = match &facts.etc.resolver {
        Some([resolver, hosts]) => (resolver.clone(), [&own_names[..], hosts].concat()),
        None => (b"nameserver 127.0.0.1\n".to_vec(), own_names),
    };
    let services = "passwd: files\ngroup: files\nhosts: files dns\n";
    GENERATED_ETC.into_iter().zip([
        file(passwd),
        file(group),
        file(hosts),
        file(resolver),
        file(services),
    ])
}

/// Those that stay in appbox's own corner.
pub fn stage_files(inputs: &Inputs<'_>) -> Vec<(PathBuf, Content)> {
    let facts = inputs.facts;
    // Other users' files all look like nobody's here, and what git then runs is boxed too.
    let mut git_config =
        [&b"[include]\n\tpath = /etc/gitconfig\n[safe]\n\tdirectory = *\n"[..], &facts.git.text]
            .concat();
    // git-lfs makes its directory at first use, which it cannot where `.git` is read-only.
    let lacks_lfs = |project: &Project| {
        !project.git_writable
            && project.committing.is_none()
            && !project.tool_state.iter().any(|it| it.ends_with("lfs"))
    };
    if facts.project.is_some() && facts.projects().all(lacks_lfs) {
        git_config.extend(b"[lfs]\n\tstorage = /tmp/git-lfs\n");
    }
    let mut files =
        vec![(EMPTY_FILE.into(), file("")), (EMPTY_DIRECTORY.into(), Content::Directory)];
    files.push((GIT_CONFIG.into(), file(git_config)));
    files.extend(
        facts.git.files.iter().map(|(path, content)| (path.clone(), file(content.clone()))),
    );
    if let Some((_, script)) = &facts.etc.profile {
        files.push((SYSTEM_PROFILE.into(), file(script.clone())));
        files.push((PROFILE.into(), file(include_str!("../../share/profile.sh"))));
    }
    if let Some(library) = inputs.policy.runtime.support().compat_library {
        files.push((COMPAT_LIBRARY.into(), file(library)));
    }
    if let Some((entry, description)) = &facts.terminfo {
        files.push((Path::new(TERMINFO).join(entry), file(description.clone())));
    }
    if let Some(certificates) = inputs.run.certificates {
        files.push((CERTIFICATES.into(), file(certificates.bundle.clone())));
    }
    for (number, store) in inputs.run.java_stores.iter().enumerate() {
        files.push((java_store(number), file(store.content.clone())));
    }
    for (name, script) in &facts.tools.wrappers {
        files.push((
            Path::new(WRAPPERS).join(name),
            Content::File { content: script.clone().into(), executable: true },
        ));
    }
    files
}

/// A secret's name holds its placeholder. A made-up key or gateway would only mislead the app, so the
/// other names that it goes by are empty.
pub fn dotenv(inputs: &Inputs<'_>, stand_in: &StandIn) -> String {
    let policy = inputs.policy;
    let placeholders = inputs.run.secrets.map_or(&[][..], |secrets| &secrets.placeholders);
    let gateways = policy.secrets.values().flat_map(|secret| &secret.base_url).map(Entry::value);
    let settings = policy.stop_if_set.iter().chain(gateways).map(|setting| match setting {
        Setting::Variable(name) => name.to_string(),
        Setting::InFile(key) => key.key.join("."),
    });
    let mut emptied: Vec<String> =
        policy.secrets.keys().map(ToString::to_string).chain(settings).collect();
    emptied.retain(|name| !policy.project.reveal.iter().any(|shown| shown.as_str() == name));
    stand_in.text(|name| {
        let placeholder = placeholders.iter().find(|(secret, _)| secret.as_str() == name);
        let is_emptied = emptied.iter().any(|other| other == name);
        placeholder.map(|(_, placeholder)| placeholder.as_str()).or(is_emptied.then_some(""))
    })
}
