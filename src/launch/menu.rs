//! The menu in which the user answers what a box wants.
//!
//! Its list is taken when it opens and then stays as it is, so an app cannot move another host under
//! the user's key.

use std::time::{Duration, Instant};

use super::live::{Change, LiveSettings};
use super::overrides::Override;
use super::prepared::Launch;
use super::requests::{Request, State};
use crate::error::{Context, Result};
use crate::manifest::Layer;
use crate::process;
use crate::text::shown;
use crate::tty::MenuInput;

/// The app cannot draw while the menu is open, so a forgotten one closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The lines that are not the list's.
const FRAME_ROWS: usize = 13;
const NOTE_COLUMNS: usize = 34;

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Once,
    Here,
    Always,
    Deny,
}

pub struct Menu {
    /// Each with what has become of it.
    items: Vec<(Request, Option<String>)>,
    selected: usize,
    /// Why the last answer failed.
    trouble: Option<String>,
    pub closes_at: Instant,
}

impl Menu {
    pub fn new(requests: Vec<Request>) -> Self {
        let items = requests.into_iter().map(|request| (request, None)).collect();
        Self { items, selected: 0, trouble: None, closes_at: Instant::now() + IDLE_TIMEOUT }
    }

    /// Returns whether it stays open.
    pub fn press(&mut self, input: MenuInput, settings: &mut LiveSettings<'_>) -> bool {
        self.closes_at = Instant::now() + IDLE_TIMEOUT;
        match input {
            MenuInput::Open => {}
            MenuInput::Close => return false,
            MenuInput::Up => self.selected = self.selected.saturating_sub(1),
            MenuInput::Down => {
                self.selected = (self.selected + 1).min(self.items.len().saturating_sub(1))
            }
            MenuInput::Choice(key) => return self.choose(key, settings),
        }
        true
    }

    fn choose(&mut self, key: char, settings: &mut LiveSettings<'_>) -> bool {
        let answers = self.answers(settings.launch);
        let Some((_, answer, words)) = answers.into_iter().find(|(known, ..)| *known == key) else {
            return true;
        };
        let (request, outcome) = &mut self.items[self.selected];
        self.trouble = give(answer, request, settings).err().map(|error| error.to_string());
        if self.trouble.is_some() {
            return true;
        }
        *outcome = Some(words);
        // The selection stays, so a key that is held down does not answer for the next one too.
        self.items
            .iter()
            .any(|(request, outcome)| request.state == State::Waiting && outcome.is_none())
    }

    /// Those that the selected item can get, each with its key and its words.
    fn answers(&self, launch: &Launch) -> Vec<(char, Answer, String)> {
        let Some((request, None)) = self.items.get(self.selected) else { return Vec::new() };
        let mut answers = vec![('o', Answer::Once, "once, until this box ends".into())];
        if let Some(project) = &launch.policy.here {
            answers.push((
                'h',
                Answer::Here,
                format!("here, in {}", launch.machine.dirs.short(project)),
            ));
        }
        answers.push(('s', Answer::Always, "always, in every project".into()));
        if request.is_for_host() {
            answers.push(('d', Answer::Deny, "deny, until this box ends".into()));
        }
        answers
    }

    pub fn text(&self, launch: &Launch, (rows, columns): (usize, usize)) -> String {
        let app = &launch.policy.app;
        let mut lines =
            vec![format!("\x1b[1;7m appbox \x1b[m\x1b[1m the box of {app}\x1b[m"), String::new()];
        let room = rows.saturating_sub(FRAME_ROWS).max(1);
        let names: Vec<String> = self.items.iter().map(|(request, _)| name_of(request)).collect();
        let width = names
            .iter()
            .map(String::len)
            .max()
            .unwrap_or(0)
            .min(columns.saturating_sub(NOTE_COLUMNS).max(12));
        let first = (self.selected + 1).saturating_sub(room);
        for (at, ((request, outcome), name)) in
            self.items.iter().zip(&names).enumerate().skip(first).take(room)
        {
            // It is the end of a host's name that says whose it is.
            let name = match name.len().checked_sub(width) {
                Some(excess @ 1..) => format!("...{}", &name[excess + 3..]),
                _ => name.clone(),
            };
            let note = outcome.as_deref().unwrap_or(match request.state {
                State::Waiting => "waits for your answer",
                State::Refused => "was refused",
                State::Listening => "has a server in the box",
            });
            let mark = if at == self.selected { "\x1b[1m>" } else { " " };
            lines.push(format!("{mark} {name:width$}  {note}\x1b[m"));
        }
        match self.items.get(self.selected) {
            None => lines.push(
                "  Nothing waits, nothing was just refused, and no port is to be published.".into(),
            ),
            Some((request, None)) => {
                lines.extend([String::new(), format!("  {}", question(launch, request))])
            }
            Some(_) => {}
        }
        for (key, _, words) in self.answers(launch) {
            lines.push(format!("    \x1b[1m{key}\x1b[m  {words}"));
        }
        for line in self.trouble.iter().flat_map(|trouble| trouble.lines()) {
            lines.push(format!("  \x1b[1;31m{}\x1b[m", shown(line)));
        }
        let more = self.items.len().saturating_sub(first + room);
        let more = if more > 0 { format!(" ({more} more below)") } else { String::new() };
        lines.extend([
            String::new(),
            format!("  Up and Down choose{more}. Esc goes back to {app}."),
        ]);
        lines.join("\n")
    }
}

fn name_of(request: &Request) -> String {
    match request.state {
        State::Listening => format!("port {}", request.target.port),
        _ => request.target.as_rule(),
    }
}

fn question(launch: &Launch, request: &Request) -> String {
    let (app, name) = (&launch.policy.app, request.target.as_rule());
    match request.state {
        State::Listening => format!("Serve it on this machine's {name}?"),
        _ if request.is_for_host() => {
            format!("Let {app} reach {name}? It can send anything there.")
        }
        _ => format!("Let {app} reach this machine's {name}?"),
    }
}

fn give(answer: Answer, request: &Request, settings: &mut LiveSettings<'_>) -> Result<()> {
    let Launch { machine, policy, .. } = settings.launch;
    let network = if answer == Answer::Deny { request.denial() } else { request.grant() };
    let change = Change { network, is_once: true };
    // This comes first, so that a port that cannot be had is not saved.
    settings.apply(&change)?;
    if matches!(answer, Answer::Once | Answer::Deny) {
        return Ok(());
    }
    let save = || {
        let project = policy.here.clone().filter(|_| answer == Answer::Here);
        let (chosen, mut changes) =
            (Override::of(&machine.dirs, &policy.app, project)?, Layer::default());
        changes.network = change.network.clone();
        chosen.save(machine, &changes, false)?;
        chosen.leave_word(&machine.dirs, &Change { is_once: false, ..change });
        Ok(())
    };
    // A supervisor that looked at the running boxes itself would lose the lock on its own entry.
    process::answer_of(save).context("cannot save the answer")?
}
