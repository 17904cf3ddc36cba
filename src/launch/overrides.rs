//! Changing an override, and telling the boxes that it applies to.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::live::Change;
use super::requests::Request;
use super::settings::{Layers, Subject, check_policy};
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::machine::Machine;
use crate::manifest::{HostEntry, Layer, read_override};
use crate::names::AppName;
use crate::policy::{HostRules, ListedRule, Policy};
use crate::store::{Call, RunningBox};
use crate::{proxy, store};

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// An override, and the app by which to judge it.
pub struct Override {
    pub file: PathBuf,
    pub subject: Subject,
    /// `None` for all apps.
    app: Option<AppName>,
    /// The one project that it is for, by its main work tree.
    pub project: Option<PathBuf>,
}

/// What came of telling one box.
pub struct Told {
    pub running: RunningBox,
    /// What the user should know.
    pub outcome: Result<Vec<String>>,
}

impl Override {
    /// `name` is an app's, or `global`.
    pub fn file_of(dirs: &Dirs, name: &AppName, project: Option<&PathBuf>) -> PathBuf {
        match project {
            Some(project) => dirs.project_override_file(project, Some(name)),
            None => dirs.override_file(Some(name)),
        }
    }

    pub fn of(dirs: &Dirs, name: &AppName, project: Option<PathBuf>) -> Result<Self> {
        let app = Some(name.clone()).filter(|name| name.as_str() != "global");
        let subject = app.as_ref().map_or(Ok(Subject::OneShot), |app| Subject::named(dirs, app))?;
        Ok(Self { file: Self::file_of(dirs, name, project.as_ref()), subject, app, project })
    }

    /// The project that `--here` means for the app `name`.
    pub fn here(machine: &Machine, name: &AppName) -> Result<PathBuf> {
        // An override outlives its app, and must still be seen and removed.
        let subject = Subject::named(&machine.dirs, name).unwrap_or(Subject::OneShot);
        Layers::read(machine, &subject, Layer::default(), None)?.project().ok_or_else(|| {
            Error::new("--here needs a project, and a box would have none here")
                .hint("run this in the project, or leave --here out")
        })
    }

    pub fn policy_with(&self, machine: &Machine, layer: &Layer) -> Result<Policy> {
        Layers::read(machine, &self.subject, Layer::default(), Some((&self.file, layer)))?
            .fold(self.project.clone())
    }

    pub fn policy_as_saved(&self, machine: &Machine) -> Result<Policy> {
        self.policy_with(machine, &read_override(&self.file)?)
    }

    /// Stores `changes` unless no launch could follow, and has running boxes obey the host lists.
    pub fn save(&self, machine: &Machine, changes: &Layer, afresh: bool) -> Result<()> {
        // A preset that the override names lies below it.
        let mut preset_alone = Layer::default();
        let saved = || read_override(&self.file).ok().filter(|_| !afresh)?.preset;
        preset_alone.preset = changes.preset.or_else(saved);
        let below = self.policy_with(machine, &preset_alone)?;
        if let Some(name) = changes.env.set.keys().find(|name| below.secrets.contains_key(name)) {
            return Err(Error::new(format!(
                "{name} is a secret, and an override is no place for its value"
            ))
            .hint(format!("appbox secret set {name}")));
        }
        let below = HostRules::from_layers(&below.hosts);
        let has = |rules: &[ListedRule], has_packages: bool, entry: &str| match entry.parse() {
            Ok(HostEntry::Packages) => has_packages,
            Ok(entry) => rules.iter().any(|listed| entry.rules().contains(&listed.rule)),
            Err(_) => false,
        };
        let is_inherited = |key: &str, entry: &str| match key {
            "allow" => has(&below.allow, below.allows_packages, entry),
            "deny" => has(&below.deny, below.denies_packages, entry),
            _ => true,
        };
        store::change_override(&self.file, changes, afresh, &is_inherited, |merged| {
            check_policy(machine, &self.policy_with(machine, merged)?, None)
        })?;
        reload(&machine.dirs)
    }

    pub fn remove(&self, dirs: &Dirs) -> Result<()> {
        store::remove_override(&self.file)?;
        reload(dirs)
    }

    fn boxes(&self, dirs: &Dirs) -> Vec<RunningBox> {
        let project = self.project.as_ref().map(|project| project.to_string_lossy());
        let mut boxes = RunningBox::all(dirs);
        boxes.retain(|RunningBox { listing, .. }| {
            listing.app != AppName::of_helper_boxes()
                && self.app.as_ref().is_none_or(|app| *app == listing.app)
                && (project.is_none() || project.as_deref() == listing.here.as_deref())
        });
        boxes
    }

    /// Gives `change` to each running box that this override applies to, and waits for them.
    pub fn tell_boxes(&self, dirs: &Dirs, change: &Change) -> Vec<Told> {
        let tell = |running: RunningBox| {
            let outcome = match call(&running, &Call::Change, change) {
                Ok(_) if running.is_suspended() => {
                    Ok(vec!["it is suspended, and will obey once it resumes".into()])
                }
                called => called.and_then(|channel| reply_on(&channel)?),
            };
            let has_ended = outcome.is_err() && !running.is_running();
            (!has_ended).then_some(Told { running, outcome })
        };
        self.boxes(dirs).into_iter().filter_map(tell).collect()
    }

    /// The same without waiting, for when a supervisor is waiting for the caller.
    pub fn leave_word(&self, dirs: &Dirs, change: &Change) {
        for running in self.boxes(dirs) {
            let _ = call(&running, &Call::Change, change);
        }
    }
}

fn reload(dirs: &Dirs) -> Result<()> {
    proxy::reload(dirs)
        .map_err(|error| error.within("the change is saved, but not all running boxes have it"))
}

/// A box that is suspended, or that an older appbox has started, has none.
pub fn requests_of(running: &RunningBox) -> Vec<Request> {
    let asked = (!running.is_suspended()).then(|| reply_on(&call(running, &Call::Requests, &())?));
    asked.and_then(Result::ok).unwrap_or_default()
}

/// Returns the channel on which the reply comes. `details` wait at its other end.
fn call(running: &RunningBox, call: &Call, details: &impl Serialize) -> Result<Channel> {
    let step = "cannot reach its supervisor";
    let (ours, theirs) = Channel::pair().context(step)?;
    set_socket_timeout(&ours, Timeout::Recv, Some(REPLY_TIMEOUT)).context(step)?;
    ours.send_bulky(details, &[])
        .and_then(|()| running.call(call, &[theirs.as_fd()]))
        .context(step)?;
    Ok(ours)
}

fn reply_on<T: DeserializeOwned>(channel: &Channel) -> Result<T> {
    let reply = channel.receive_bulky().context("its supervisor does not answer")?;
    let older = || {
        Error::new(
            "an older appbox started it, so it follows only saved host rules until a restart",
        )
    };
    reply.map(|(reply, _)| reply).ok_or_else(older)
}
