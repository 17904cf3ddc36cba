//! The process that keeps a running box's repository in step, and answers its git's requests.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGIO;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;

use super::live::Live;
use super::requests::{self, Answer, MAX_REQUEST_BYTES, PushedRef, Request};
use super::signing;
use super::steps::Steps;
use super::transfer::{MAX_PUSHED_REFS, Remote, judge_push};
use super::users_config::Act;
use super::users_git::{User, UsersGit};
use crate::error::{Context, Error, Result};
use crate::ipc::channel::Channel;
use crate::launch::git_link::{FromBroker, Start};
use crate::launch::prepared::Launch;
use crate::process::{self, KillOnDrop};
use crate::project::commits::GitLayer;
use crate::project::git::payload::Payload;
use crate::proxy::log::{self, Record, Via};
use crate::sys::signals::Signals;
use crate::text::{shown_briefly, some_of};
use crate::tree;

const MAX_CLIENTS: usize = 64;
/// For a box to send the rest of a request, or to read its answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_LIFETIME: Duration = Duration::from_secs(30);
/// A part of the layer that no app has.
const TELLING: &str = "base";
const SERVING: &str = "cannot serve the box's git";

/// Dropping it ends the process.
pub struct Broker {
    process: KillOnDrop,
    pub channel: Channel,
    /// It locks this directory from sending a notice until that is noted, lest one be given twice.
    telling: PathBuf,
}

struct Server<'a> {
    steps: Steps<'a>,
    supervisor: &'a Channel,
    has_terminal: bool,
    refused_at: Cell<Option<Instant>>,
    /// The names of each remote's refs, as it last gave them.
    listed: RefCell<BTreeMap<String, BTreeSet<String>>>,
    /// A list that is about to be asked for again, with its remote and its time.
    recent: Cell<Option<(String, Instant, String)>>,
    log: log::Writer,
}

impl Broker {
    pub fn start(launch: &Launch, layer: &GitLayer) -> Result<Self> {
        let project = launch.facts.project.as_ref();
        let repository =
            project.and_then(|it| it.repository.as_ref()).ok_or(Error::new(SERVING))?;
        let (channel, supervisor) = Channel::pair().context(SERVING)?;
        let body = || {
            // A session of its own keeps Ctrl-Z and Ctrl-C from it.
            let _ = rustix::process::setsid();
            process::raise_descriptor_limit();
            let apart = process::close_inherited(&[supervisor.as_fd()])
                .and_then(|()| process::release_streams(true));
            let steps = Steps { launch, layer, repository, is_live: true };
            apart.context(SERVING).and_then(|()| serve(steps, &supervisor)).is_err().into()
        };
        Ok(Self {
            process: KillOnDrop(process::fork_tied(body).context(SERVING)?),
            channel,
            telling: layer.path(TELLING),
        })
    }

    /// Returns the notices that the supervisor has not read.
    pub fn stop(self) -> Vec<String> {
        let _silence = tree::lock_directory(&self.telling);
        let _ = rustix::process::kill_process(self.process.0, Signal::KILL);
        let _ = rustix::io::ioctl_fionbio(&self.channel, true);
        let mut notices = Vec::new();
        while let Ok(Some((message, _))) = self.channel.receive() {
            if let FromBroker::Notice(text) = message {
                notices.push(text);
            }
        }
        notices
    }
}

fn serve(steps: Steps<'_>, supervisor: &Channel) -> Result<()> {
    let Some((Start { listener, has_terminal }, _)) = supervisor.receive().context(SERVING)? else {
        return Ok(());
    };
    let listener = listener.map(|it| it.into_owned().map(UnixListener::from)).transpose();
    let (listener, signals) =
        (listener.context(SERVING)?, Signals::intercept(&[SIGIO]).context(SERVING)?);
    let server = Server {
        steps,
        supervisor,
        has_terminal,
        refused_at: Cell::default(),
        listed: RefCell::default(),
        recent: Cell::default(),
        log: log::Writer::new(),
    };
    let (mut live, mut clients) = (Live::new(steps), Vec::<UnixStream>::new());
    loop {
        let listener = listener.as_ref().filter(|_| clients.len() < MAX_CLIENTS);
        let sources = clients.iter().map(AsFd::as_fd).chain(listener.map(AsFd::as_fd));
        let mut fds: Vec<_> = (sources.chain([signals.as_fd()]))
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let left = live.due.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .context(SERVING)?;
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();

        let (mut ready, open) = (ready.into_iter(), clients.len());
        clients.retain(|client| ready.next() != Some(true) || server.answer(client).is_ok());
        let mut has_news = clients.len() < open;
        if let Some(listener) = listener.filter(|_| ready.next() == Some(true)) {
            clients.extend(listener.accept().map(|(client, _)| client));
        }
        while signals.pending().is_some() {
            has_news = true;
        }
        if has_news {
            live.notice_change();
        }
        if live.due.is_some_and(|due| due <= Instant::now()) {
            let failure = live.check(!clients.is_empty()).err();
            let parts =
                failure.map(|it| format!("its git and yours are out of step: {}", it.message));
            server.tell(steps.line(parts.into_iter().collect()))?;
        }
    }
}

impl Server<'_> {
    /// Sends `more` after the lines that deliveries have left.
    fn tell(&self, more: Option<String>) -> Result<()> {
        let _telling = tree::lock_directory(&self.steps.layer.path(TELLING));
        let mut synced = self.steps.layer.synced();
        for line in std::mem::take(&mut synced.untold).into_iter().chain(more) {
            self.supervisor.send(&FromBroker::Notice(line)).context(SERVING)?;
        }
        // On a full disk they are told again.
        let _ = self.steps.layer.save(&synced);
        Ok(())
    }

    fn answer(&self, client: &UnixStream) -> std::io::Result<()> {
        client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        let Self { supervisor, has_terminal, ref refused_at, .. } = *self;
        let user = User { supervisor, has_terminal, refused_at, client: client.as_fd() };
        let answer = match requests::receive(client, MAX_REQUEST_BYTES)? {
            Request::List { remote, comes_again } => self.list(user, &remote, comes_again),
            Request::Fetch { remote, wanted } => self.fetch(user, &remote, Some(&wanted)),
            Request::Push { remote, updates, is_dry } => self.push(user, &remote, &updates, is_dry),
            Request::Sign { payload } => self.sign(user, &payload),
        };
        requests::send(client, &answer)
    }

    /// Each connection to the remote may cost the user a passphrase or a touch.
    fn list(&self, user: User<'_>, name: &str, comes_again: bool) -> Result<Answer> {
        let recent = self
            .recent
            .take()
            .filter(|(remote, at, _)| remote == name && at.elapsed() < LIST_LIFETIME);
        if let Some((.., output)) = recent.filter(|_| !comes_again) {
            return Ok(Answer { output, ..Answer::default() });
        }
        let answer = self.fetch(user, name, None)?;
        self.recent.set(comes_again.then(|| (name.into(), Instant::now(), answer.output.clone())));
        Ok(answer)
    }

    /// Without `wanted`, it lists what there is.
    fn fetch(
        &self,
        user: User<'_>,
        name: &str,
        wanted: Option<&[(String, String)]>,
    ) -> Result<Answer> {
        let purpose =
            if wanted.is_some() { "fetch what is new from" } else { "see what is new at" };
        let what = wanted.map_or("the list of refs".into(), |wanted| {
            some_of(&wanted.iter().map(|(_, name)| shown_briefly(name)).collect::<Vec<_>>(), 3)
        });
        let remote =
            match self.steps.launch.policy.project.may_fetch() {
                true => Remote::open(self.steps, user, name, purpose),
                false => Err(Error::new("this box may not fetch")
                    .hint("the user can start it with --git-fetch")),
            };
        let rule = remote.is_ok().then_some("--git-fetch");
        let answer = remote.and_then(|remote| match wanted {
            Some(wanted) => {
                remote.fetch(wanted, self.listed.borrow_mut().entry(name.into()).or_default())
            }
            None => remote.list().map(|(answer, names)| {
                self.listed.borrow_mut().insert(name.into(), names);
                answer
            }),
        });
        self.note(("fetch", name, &what), rule, answer.as_ref().err().map(|it| &*it.message));
        answer
    }

    fn push(
        &self,
        user: User<'_>,
        name: &str,
        updates: &[PushedRef],
        is_dry: bool,
    ) -> Result<Answer> {
        if updates.len() > MAX_PUSHED_REFS {
            let error = Error::new(format!("--git-push takes {MAX_PUSHED_REFS} branches at once"));
            self.note(("push", name, "too many refs"), None, Some(&error.message));
            return Err(error);
        }
        let (mut allowed, mut rules, mut refusals) = (Vec::new(), Vec::new(), String::new());
        for update in updates {
            match judge_push(&self.steps.launch.policy, update) {
                Ok(pattern) => {
                    allowed.push(update);
                    rules.push(format!("--git-push {pattern}"));
                }
                Err(why) => {
                    self.note(("push", name, &update.target), None, Some(&why));
                    refusals += &format!("error {} appbox: {why}\n", update.target);
                }
            }
        }
        let mut answer = Ok(Answer::default());
        if !allowed.is_empty() {
            let names: Vec<String> = allowed.iter().map(|it| shown_briefly(&it.target)).collect();
            let purpose = format!("push {} to", some_of(&names, 3));
            let remote = Remote::open(self.steps, user, name, &purpose);
            let is_allowed = remote.is_ok();
            answer = remote.and_then(|remote| remote.push(&allowed, is_dry));
            for (update, rule) in allowed.iter().zip(&rules) {
                let start = format!("error {} ", update.target);
                let failure = match &answer {
                    Ok(answer) => answer.output.lines().find_map(|it| it.strip_prefix(&start)),
                    Err(error) => Some(&*error.message),
                };
                let detail = failure.or(is_dry.then_some("a dry run"));
                self.note(("push", name, &update.target), is_allowed.then_some(rule), detail);
            }
        }
        answer.map(|answer| Answer { output: refusals + &answer.output, ..answer })
    }

    fn sign(&self, user: User<'_>, bytes: &[u8]) -> Result<Answer> {
        let payload =
            match self.steps.launch.policy.project.may_sign() {
                true => Payload::parse(bytes),
                false => Err(Error::new("this box may not sign")
                    .hint("the user can start it with --git-sign")),
            };
        let kind = payload.as_ref().map_or("something", |payload| payload.kind);
        let answer = payload.and_then(|payload| {
            let git = UsersGit::new(self.steps, user, Act::Sign, format!("sign a {kind}"))?;
            signing::sign(&git, bytes, &payload)
        });
        let failure = answer.as_ref().err().map(|it| &*it.message);
        self.note(("sign", "signature", kind), answer.is_ok().then_some("--git-sign"), failure);
        answer
    }

    /// Logs an act, with whom and on what. Without a rule, it was refused.
    fn note(
        &self,
        (act, with, what): (&str, &str, &str),
        rule: Option<&str>,
        detail: Option<&str>,
    ) {
        let Launch { machine, policy, .. } = self.steps.launch;
        let verdict = rule.map(Into::into).ok_or(String::new());
        let record = Record {
            method: Some(act.into()),
            path: Some(shown_briefly(what)),
            detail: detail.map(|text| text.replace('\n', " ").chars().take(300).collect()),
            ..Record::of_request(&policy.app, Via::Git, &shown_briefly(with), verdict)
        };
        self.log.write(record, || log::open(&log::file_of(&machine.dirs, &policy.app)));
    }
}
