//! `log`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::names::AppName;
use crate::proxy::log::{Outcome, Reader, Record, Via, file_of};
use crate::store::Installed;
use crate::text::{byte_size, shown};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Only this app, or `exec` for one-shot boxes
    app: Option<AppName>,
    /// Only what was refused
    #[arg(long)]
    denied: bool,
    /// Keep printing as connections end
    #[arg(short, long)]
    follow: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let is_known = |app: &&AppName| {
        **app == AppName::one_shot() || Installed::exists(dirs, app) || file_of(dirs, app).exists()
    };
    if let Some(app) = args.app.as_ref().filter(|app| !is_known(app)) {
        return Err(Installed::missing(dirs, app));
    }
    let mut reader = Reader::new(dirs, args.app.clone());
    let mut table =
        Table { zone: TimeZone::system(), widths: [19, 3, 7, 24, 9, 9], has_header: false };
    loop {
        let mut records = reader.news()?;
        records.retain(|record| !args.denied || record.verdict == Outcome::Denied);
        let text = if args.json {
            records.iter().map(output::json_text).collect::<Result<_>>()?
        } else {
            table.lines(&records)
        };
        output::bytes(text.as_bytes())?;
        if !args.follow {
            if records.is_empty() && !args.json {
                output::say(if args.denied {
                    "Nothing has been refused."
                } else {
                    "Nothing has been logged."
                });
            }
            return Ok(());
        }
        if output::reader_goes_within(FOLLOW_INTERVAL) {
            return Ok(());
        }
    }
}

/// Its columns only ever widen, since more lines may follow.
struct Table {
    zone: TimeZone,
    widths: [usize; 6],
    has_header: bool,
}

impl Table {
    fn lines(&mut self, records: &[Record]) -> String {
        let mut rows: Vec<[String; 7]> = records.iter().map(|record| self.row(record)).collect();
        if !rows.is_empty() && !std::mem::replace(&mut self.has_header, true) {
            rows.insert(
                0,
                ["TIME", "APP", "VERDICT", "HOST", "SENT", "RECEIVED", "RULE"].map(String::from),
            );
        }
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width = rows.iter().map(|row| row[column].len().min(48)).fold(*width, usize::max);
        }
        let line = |row: &[String; 7]| {
            let padded: String = row
                .iter()
                .zip(self.widths)
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            shown(padded + &row[6]) + "\n"
        };
        rows.iter().map(line).collect()
    }

    fn row(&self, record: &Record) -> [String; 7] {
        let mut notes = vec![record.rule.clone().unwrap_or("no rule".into())];
        let request = record.method.as_ref().zip(record.path.as_ref());
        notes.extend(request.map(|(method, path)| format!("({method} {path})")));
        notes.extend(match record.via {
            Via::Dns => Some("(look-up)".into()),
            Via::Secret => Some("(a secret)".into()),
            Via::Url => Some("(a link)".into()),
            _ => None,
        });
        notes.extend(record.detail.iter().map(|detail| format!("({detail})")));
        notes.extend(
            (record.skipped > 0)
                .then(|| format!("(after {} lines that came too fast to log)", record.skipped)),
        );
        [
            record.time.to_zoned(self.zone.clone()).strftime("%Y-%m-%d %H:%M:%S").to_string(),
            record.app.to_string(),
            if record.verdict == Outcome::Allowed { "allowed" } else { "denied" }.into(),
            record.port.map_or(record.host.clone(), |port| format!("{}:{port}", record.host)),
            byte_size(record.sent),
            byte_size(record.received),
            notes.join(" "),
        ]
    }
}
