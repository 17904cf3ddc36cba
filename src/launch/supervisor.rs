//! The supervisor's event loop: it passes signals and the terminal between the user and the box.

use std::time::Instant;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::alert;
use super::git_link::FromBroker;
use super::limits::Limiter;
use super::live::{Change, LiveSettings};
use super::menu::Menu;
use super::paste::Paster;
use super::rate::Rate;
use super::url_opener::UrlOpener;
use crate::error::{Context, Result};
use crate::ipc::Fd;
use crate::ipc::channel::Channel;
use crate::proxy::DaemonConnection;
use crate::sandbox::{Handles, Order, Report, Sandbox, WatchProcess};
use crate::store::{Call, Registered};
use crate::sys::signals::{Received, Signals, restore_default};
use crate::tty::{MenuInput, Paste, Relay};

const FORWARDED: [Signal; 7] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];
const MAX_REPEATED: usize = 50;
const STOPPING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

pub struct Exit {
    status: u8,
    by_ctrl_c: bool,
    job_has_heard: bool,
    /// What the user was told during the run, and the app may have drawn over.
    pub to_repeat: Vec<String>,
}

impl Exit {
    fn by(signal: Signal) -> Self {
        Self {
            status: 128 + signal as u8,
            by_ctrl_c: false,
            job_has_heard: false,
            to_repeat: Vec::new(),
        }
    }

    /// `status` replaces the app's.
    pub fn amend(&mut self, status: Option<u8>, notices: Vec<String>) {
        self.status = status.unwrap_or(self.status);
        self.to_repeat.extend(notices);
    }

    /// The status to exit with. After Ctrl-C it dies as the app did instead: a shell reports that
    /// the same way, and takes only that as its cue to end a loop or a script.
    pub fn pass_on(self) -> u8 {
        if self.by_ctrl_c && !crate::process::leads_its_session() {
            let _ = kill(
                if self.job_has_heard { Pid::this() } else { Pid::from_raw(0) },
                Signal::SIGINT,
            );
        }
        self.status
    }
}

/// What a box's own supervisor listens to. The supervisor of `appbox exec` in a running box has none.
#[derive(Default)]
pub struct EventSources<'a, 'b> {
    pub masks: Option<(Handles, WatchProcess)>,
    pub settings: Option<&'b mut LiveSettings<'a>>,
    pub calls: Option<&'b Registered>,
    pub url_opener: Option<UrlOpener<'a>>,
    pub paster: Option<Paster<'a>>,
    pub git_broker: Option<&'b Channel>,
    pub limiter: Option<&'b mut Limiter<'a>>,
    pub notify: Option<&'a dyn Fn(&str)>,
}

impl EventSources<'_, '_> {
    fn daemon(&self) -> Option<&DaemonConnection> {
        self.settings.as_ref()?.daemon.as_ref()
    }
}

/// Which sources have something to be read.
struct Ready {
    sandbox: bool,
    calls: bool,
    urls: bool,
    paste: bool,
    git: bool,
    daemon: bool,
    watcher: bool,
}

/// The fields are dropped in this order: the box must be dead before its last output is shown.
pub struct Supervisor<'a, 'b> {
    sources: EventSources<'a, 'b>,
    sandbox: Sandbox,
    relay: Option<Relay>,
    signals: Signals,
    app_has_terminal: bool,
    /// The user's terminal has sent our whole job a SIGINT.
    saw_interrupt_key: bool,
    /// A stop that was sent to us, and passed on.
    asked_to_stop: Option<Signal>,
    /// How we will stop once the box is frozen, and whether the rest of our job must too.
    stopping: Option<(Signal, bool)>,
    to_repeat: Vec<String>,
    menu: Option<Menu>,
    alerts: Rate,
}

impl<'a, 'b> Supervisor<'a, 'b> {
    /// Call this before the box starts, so that no signal is lost or kills us in the meantime.
    pub fn intercept_signals() -> Result<Signals> {
        // If our parent ignored it, no child could be waited for.
        restore_default(Signal::SIGCHLD);
        let all = [&FORWARDED[..], &STOPPING, &[Signal::SIGCONT, Signal::SIGWINCH]].concat();
        Signals::intercept(&all).context("cannot take over signals")
    }

    /// Call this once the box has gone, so that Ctrl-C can end the exit audit of a huge project.
    pub fn release_interrupts() {
        let interrupts = SigSet::from(Signal::SIGINT);
        if let Ok(late) = Signals::intercept(&[Signal::SIGINT]) {
            while late.pending().is_some() {}
        }
        let _ = interrupts.thread_unblock();
    }

    pub fn new(
        sandbox: Sandbox,
        signals: Signals,
        relay: Option<Relay>,
        sources: EventSources<'a, 'b>,
    ) -> Self {
        Self {
            sources,
            sandbox,
            relay,
            signals,
            app_has_terminal: false,
            saw_interrupt_key: false,
            asked_to_stop: None,
            stopping: None,
            to_repeat: Vec::new(),
            menu: None,
            alerts: Rate::default(),
        }
    }

    pub fn run(mut self) -> Result<Exit> {
        crate::process::release_streams(false).context("cannot let go of the app's streams")?;
        if let Some(relay) = &mut self.relay {
            relay.engage();
        }
        self.sources.limiter.iter_mut().try_for_each(|limiter| limiter.start_clock())?;
        self.sandbox.order(&Order::Start);
        loop {
            if let Some(exit) = self.step()? {
                return Ok(Exit { to_repeat: std::mem::take(&mut self.to_repeat), ..exit });
            }
        }
    }

    fn step(&mut self) -> Result<Option<Exit>> {
        self.settle_terminal();
        let ready = self.wait()?;
        if ready.watcher
            && let Some((_, watcher)) = &self.sources.masks
        {
            // The watcher speaks unasked only to say that it has failed, which ends the box.
            watcher.answer()?;
        }
        while let Some(received) = self.signals.pending() {
            self.on_signal(&received);
        }
        if ready.calls
            && let Some((call, fds)) = self.sources.calls.and_then(Registered::next_call)
        {
            if matches!(call, Call::End) {
                return Ok(Some(Exit::by(Signal::SIGKILL)));
            }
            for client in fds {
                self.answer(&call, client.into());
            }
        }
        let mut daemon = self.sources.settings.as_mut().and_then(|it| it.daemon.as_mut());
        if ready.daemon
            && let Some(daemon) = &mut daemon
        {
            daemon.tend();
        }
        if ready.urls
            && let Some(url_opener) = &mut self.sources.url_opener
        {
            for notice in url_opener.serve(daemon) {
                self.tell(notice);
            }
        }
        if ready.git {
            self.hear_git_broker();
        }
        let limiter = self.sources.limiter.as_mut();
        for notice in limiter.map(|it| it.tend(&self.sandbox)).unwrap_or_default() {
            self.tell_beside_screen(notice);
        }
        let exit = if ready.sandbox { self.on_report()? } else { None };
        let keys = self.pump_terminal(ready.paste);
        self.serve_menu(&keys);
        self.alert_user();
        Ok(exit)
    }

    /// Returns the keys that are the menu's. `wants_image`: the app asks for the clipboard's.
    fn pump_terminal(&mut self, wants_image: bool) -> Vec<MenuInput> {
        let EventSources { paster, masks, .. } = &mut self.sources;
        let on_paste = |paste: Paste<'_>, forgeable| {
            paster.as_mut()?.on_paste(paste, forgeable, &masks.as_ref()?.0)
        };
        let keys = self.relay.as_mut().map(|relay| relay.pump(on_paste)).unwrap_or_default();
        if let Some(paster) = paster {
            if wants_image {
                paster.serve();
            }
            for notice in std::mem::take(&mut paster.notices) {
                self.tell_beside_screen(notice);
            }
        }
        keys
    }

    fn hear_git_broker(&mut self) {
        let message = self.sources.git_broker.and_then(|it| it.receive().ok().flatten());
        match (message.map(|(message, _)| message), &mut self.relay) {
            (Some(FromBroker::Notice(text)), _) => self.tell_beside_screen(text),
            (Some(FromBroker::Prompt { title, master }), Some(relay)) => {
                if let Ok(master) = master.into_owned() {
                    self.menu = None;
                    relay.begin_prompt(title, master);
                }
            }
            (Some(FromBroker::EndOfPrompt), Some(relay)) => relay.end_prompt(),
            (Some(_), None) => {}
            (None, _) => {
                self.sources.git_broker = None;
                self.tell(
                    "the git broker has died, so commits come across only at the exit".into(),
                );
            }
        }
    }

    fn tell_beside_screen(&mut self, text: String) {
        let notify = || self.sources.notify.into_iter().for_each(|notify| notify(&text));
        match &mut self.relay {
            // A line would spoil the app's screen, and be drawn over.
            Some(relay)
                if relay.is_covered() || (relay.is_engaged() && !relay.app_writes_lines()) =>
            {
                if let Some(settings) =
                    self.sources.settings.as_ref().filter(|_| self.alerts.allows())
                {
                    relay.signal_user(&alert::sequences(&text));
                    alert::show_elsewhere(&settings.launch.machine, &text, true);
                }
                self.repeat_at_exit(text);
            }
            Some(relay) => relay.interject(notify),
            None => notify(),
        }
    }

    fn serve_menu(&mut self, keys: &[MenuInput]) {
        let (Some(relay), Some(settings)) = (&mut self.relay, &mut self.sources.settings) else {
            self.menu = None;
            return;
        };
        // Giving the terminal back, as for a stop, uncovers it.
        self.menu.take_if(|menu| !relay.is_covered() || menu.closes_at <= Instant::now());
        for &key in keys {
            if key == MenuInput::Open {
                self.menu = Some(Menu::new(settings.requests(self.sandbox.pid())));
            }
            self.menu.take_if(|menu| !menu.press(key, settings));
        }
        if self.menu.is_none() {
            relay.uncover();
        } else if !keys.is_empty() {
            self.draw_menu();
        }
    }

    fn draw_menu(&mut self) {
        if let (Some(menu), Some(relay), Some(settings)) =
            (&self.menu, &mut self.relay, &self.sources.settings)
        {
            relay.cover(&menu.text(settings.launch, relay.size()));
        }
    }

    fn alert_user(&mut self) {
        let Some(LiveSettings { launch, daemon: Some(daemon), .. }) = &mut self.sources.settings
        else {
            return;
        };
        for target in daemon.newly_waiting.drain(..).filter(|_| self.alerts.allows()) {
            let text =
                alert::text(launch, &target, self.relay.as_ref().is_some_and(Relay::is_engaged));
            let notify = || self.sources.notify.into_iter().for_each(|notify| notify(&text));
            alert::show_elsewhere(&launch.machine, &text, self.relay.is_some());
            let Some(relay) = &mut self.relay else {
                notify();
                continue;
            };
            relay.signal_user(&alert::sequences(&text));
            if relay.app_writes_lines() {
                relay.interject(notify);
            }
        }
    }

    fn answer(&mut self, call: &Call, client: Channel) {
        match (call, &self.sources.masks, &mut self.sources.settings) {
            (Call::ForwardFiles, Some((handles, _)), _) => {
                drop(client.send_with(&(), &handles.for_forwarding()))
            }
            (Call::Change, _, Some(settings)) => {
                if let Ok(Some((change, _))) = client.receive_bulky::<Change>() {
                    let _ = client.send_bulky(&settings.apply(&change), &[]);
                }
            }
            (Call::Requests, _, Some(settings)) => {
                drop(client.send_bulky(&settings.requests(self.sandbox.pid()), &[]))
            }
            _ => self.sandbox.order(&Order::Exec {
                client: Fd::new(client),
                is_awaited: matches!(call, Call::Join),
            }),
        }
    }

    fn on_report(&mut self) -> Result<Option<Exit>> {
        match self.sandbox.report()? {
            Report::Exited { status, by_signal } => {
                let job_has_heard = self.saw_interrupt_key;
                let typed =
                    job_has_heard || self.relay.as_ref().is_some_and(Relay::saw_interrupt_key);
                let by_ctrl_c = by_signal && status == 128 + Signal::SIGINT as u8 && typed;
                return Ok(Some(Exit { status, by_ctrl_c, job_has_heard, to_repeat: Vec::new() }));
            }
            Report::Stopped(signal) => {
                self.on_app_stopped(Signal::try_from(signal).unwrap_or(Signal::SIGSTOP))
            }
            Report::Frozen => self.suspend()?,
            Report::Lingering if self.relay.is_some() => {
                self.relay = None;
                self.tell("the box stays for the app's other launches; Ctrl-C ends them".into());
            }
            _ => {}
        }
        Ok(None)
    }

    fn tell(&mut self, text: String) {
        let notify = || {
            if let Some(notify) = self.sources.notify {
                notify(&text);
            }
        };
        match self.relay.as_mut().filter(|relay| relay.is_engaged()) {
            Some(relay) => {
                relay.interject(notify);
                self.repeat_at_exit(text);
            }
            None => notify(),
        }
    }

    fn repeat_at_exit(&mut self, text: String) {
        if self.to_repeat.len() < MAX_REPEATED && !self.to_repeat.contains(&text) {
            self.to_repeat.push(text);
        }
    }

    fn wait(&self) -> Result<Ready> {
        let mut fds = vec![
            PollFd::new(&self.sandbox, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        fds.extend(self.relay.iter().flat_map(Relay::interests));
        let calls_start = fds.len();
        fds.extend(self.sources.calls.map(|calls| PollFd::new(calls, PollFlags::IN)));
        let urls_start = fds.len();
        fds.extend(self.sources.url_opener.iter().flat_map(UrlOpener::interests));
        let paste_start = fds.len();
        fds.extend(self.sources.paster.as_ref().and_then(Paster::interest));
        let git_start = fds.len();
        fds.extend(self.sources.git_broker.map(|it| PollFd::new(it, PollFlags::IN)));
        let daemon_start = fds.len();
        fds.extend(self.sources.daemon().into_iter().flat_map(DaemonConnection::interests));
        let watcher_start = fds.len();
        fds.extend(
            self.sources.masks.iter().map(|(_, watcher)| PollFd::new(watcher, PollFlags::IN)),
        );

        let dues = [
            self.relay.as_ref().and_then(Relay::due),
            self.menu.as_ref().map(|menu| menu.closes_at),
            self.sources.daemon().and_then(DaemonConnection::due),
            self.sources.limiter.as_ref().and_then(|limiter| limiter.due()),
        ];
        let timeout =
            dues.into_iter().flatten().min().and_then(|due| {
                Timespec::try_from(due.saturating_duration_since(Instant::now())).ok()
            });
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .context("cannot wait for the box")?;
        let any_of = |group: &[PollFd]| group.iter().any(|fd| !fd.revents().is_empty());
        Ok(Ready {
            sandbox: any_of(&fds[..1]),
            calls: any_of(&fds[calls_start..urls_start]),
            urls: any_of(&fds[urls_start..paste_start]),
            paste: any_of(&fds[paste_start..git_start]),
            git: any_of(&fds[git_start..daemon_start]),
            daemon: any_of(&fds[daemon_start..watcher_start]),
            watcher: any_of(&fds[watcher_start..]),
        })
    }

    fn settle_terminal(&mut self) {
        if self.relay.take_if(|relay| relay.has_hung_up()).is_some() {
            self.sandbox.order(&Order::signal(Signal::SIGHUP, true));
            self.sandbox.order(&Order::signal(Signal::SIGCONT, true));
        }
        if !self.app_has_terminal && self.relay.as_ref().is_some_and(Relay::is_engaged) {
            self.app_has_terminal = true;
            self.sandbox.order(&Order::GiveTerminal);
        }
    }

    fn on_signal(&mut self, &Received { signal, from_terminal }: &Received) {
        self.saw_interrupt_key |= from_terminal && signal == Signal::SIGINT;
        match signal {
            Signal::SIGWINCH => match &self.relay {
                Some(relay) => {
                    relay.resize();
                    self.draw_menu();
                }
                None => self.sandbox.order(&Order::signal(signal, true)),
            },
            Signal::SIGCONT => {
                if let Some(relay) = &mut self.relay {
                    relay.reassert();
                }
            }
            _ if STOPPING.contains(&signal) => {
                self.asked_to_stop = Some(signal);
                self.sandbox.order(&Order::signal(Signal::SIGTSTP, true));
            }
            _ => self.sandbox.order(&Order::signal(signal, from_terminal)),
        }
    }

    fn on_app_stopped(&mut self, signal: Signal) {
        let wants_terminal =
            matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU) && !self.app_has_terminal;
        self.stopping = match (self.asked_to_stop.take(), &mut self.relay) {
            (Some(asked), _) => Some((asked, false)),
            (None, Some(relay)) if wants_terminal => {
                relay.want();
                relay.engage();
                if relay.is_engaged() { None } else { Some((signal, true)) }
            }
            // Ctrl-Z went to the box's terminal, so the rest of our job has not heard of it.
            (None, Some(relay)) => Some((Signal::SIGTSTP, relay.is_engaged())),
            // With no terminal there is no shell to return to. Whoever stopped it may resume it.
            (None, None) => None,
        };
        if self.stopping.is_some() {
            self.sandbox.order(&Order::Freeze);
        }
    }

    /// Returns after `fg` or `bg`.
    fn suspend(&mut self) -> Result<()> {
        let Some((signal, whole_job)) = self.stopping.take() else { return Ok(()) };
        if let Some(relay) = &mut self.relay {
            relay.release();
        }
        let mask = SigSet::from(signal);
        let _ = kill(if whole_job { Pid::from_raw(0) } else { Pid::this() }, signal);
        mask.thread_unblock().and_then(|()| mask.thread_block()).context("cannot suspend")?;

        // The kernel doesn't stop a job whose shell has gone, and so nobody continues it.
        let was_stopped =
            Signals::intercept(&[Signal::SIGCONT]).is_ok_and(|resumed| resumed.pending().is_some());
        if let Some(relay) = &mut self.relay {
            relay.resume();
            if !was_stopped && signal != Signal::SIGTSTP {
                relay.hang_up();
            }
        }
        if let Some((_, watcher)) = &self.sources.masks {
            watcher.check_now()?;
        }
        self.settle_terminal();
        self.sandbox.order(&Order::Thaw);
        Ok(())
    }
}

impl Drop for Supervisor<'_, '_> {
    /// The box dies first, so that it never runs without its watcher. Both are waited for only as
    /// the fields are dropped, so the kernel takes them down at the same time.
    fn drop(&mut self) {
        self.sandbox.kill();
    }
}
