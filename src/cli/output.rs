//! Data to standard output, all else to standard error, and no text that steers a terminal.

use std::fmt::Write as _;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::policy::SummaryLine;
use crate::text::{shown_lines, steers_terminal};

const WRAP_AT: usize = 96;

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn paint(text: &str, colour: Colour, stream: &impl IsTerminal) -> String {
    let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let wanted = stream.is_terminal()
        && is_set("NO_COLOR").is_none()
        && is_set("TERM").is_none_or(|term| term != "dumb");
    if wanted { format!("\x1b[1;{}m{text}\x1b[0m", colour as u8) } else { text.into() }
}

/// A reader that has seen enough, like `head`, ends the command quietly.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.context("cannot write the output"),
    }
}

/// Waits for `time`. A closed pipe shows as an error on standard output, even while there is nothing to say.
pub fn reader_goes_within(time: Duration) -> bool {
    let mut output = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    rustix::event::poll(&mut output, Timespec::try_from(time).ok().as_ref()) == Ok(1)
}

pub fn line(text: &str) -> Result<()> {
    bytes((shown_lines(text) + "\n").as_bytes())
}

/// On one line. JSON leaves some controls as they are, so those are escaped here.
pub fn json_text(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(value).context("cannot write the output")?;
    let mut escaped = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        let _ = if steers_terminal(c) {
            write!(escaped, "\\u{:04x}", u32::from(c))
        } else {
            escaped.write_char(c)
        };
    }
    Ok(escaped + "\n")
}

pub fn json(value: &impl Serialize) -> Result<()> {
    bytes(json_text(value)?.as_bytes())
}

pub fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{}", shown_lines(text));
}

/// For what appbox says beside an app's own output.
pub fn notice(text: &str) {
    let _ = writeln!(
        io::stderr(),
        "{} {}",
        paint("appbox:", Colour::Yellow, &io::stderr()),
        shown_lines(text)
    );
}

pub fn error(error: &Error) {
    let _ = writeln!(
        io::stderr(),
        "{} {}",
        paint("appbox: error:", Colour::Red, &io::stderr()),
        shown_lines(&error.to_string())
    );
}

pub fn usage(error: &clap::Error) {
    let plain = error.to_string();
    let quotes_controls =
        std::env::args_os().any(|word| word.to_string_lossy().contains(steers_terminal));
    if error.use_stderr() && quotes_controls { say(plain.trim_end()) } else { drop(error.print()) }
}

/// Fails unless the user agrees, by answering or with `-y`.
pub fn confirm(question: &str, already_agreed: bool) -> Result<()> {
    if already_agreed {
        return Ok(());
    }
    match answer_to(question, "")?.as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(declined()),
    }
}

/// In lower case. `more` names the answers besides yes and no.
pub fn answer_to(question: &str, more: &str) -> Result<String> {
    if !can_ask() {
        return Err(Error::new(format!("there is no terminal to ask on: {question}"))
            .hint("pass -y to agree"));
    }
    let _ = write!(io::stderr(), "{question} [y/N] {more}");
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer).context("cannot read the answer")?;
    Ok(answer.trim().to_lowercase())
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn declined() -> Error {
    Error::new("nothing was changed")
}

/// Topics down the left, each named once, and their lines wrapped on the right.
pub fn topics(lines: &[SummaryLine]) -> String {
    let width = lines.iter().map(|(topic, _)| topic.len()).max().unwrap_or(0);
    let mut out = Vec::new();
    for (at, (topic, text)) in lines.iter().enumerate() {
        let is_repeat = at > 0 && lines[at - 1].0 == *topic;
        let mut line = format!("  {:width$} ", if is_repeat { "" } else { topic });
        // A list breaks between its items, and a sentence between its words.
        let is_list = text.split(", ").all(|item| item.len() < WRAP_AT * 2 / 3);
        line.push(' ');
        for (at, item) in text.split_inclusive(if is_list { ", " } else { " " }).enumerate() {
            if at > 0 && line.chars().count() + item.len() > WRAP_AT {
                out.push(line.trim_end().to_owned());
                line = format!("  {:width$}    ", "");
            }
            line += item;
        }
        out.push(line);
    }
    out.join("\n")
}

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    columns(&[headings.map(String::from).to_vec()].into_iter().chain(rows).collect::<Vec<_>>())
}

/// Each as wide as its content.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<String> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
