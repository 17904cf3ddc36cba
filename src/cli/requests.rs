//! `requests`.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::boxes::id_of;
use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::launch::{BoxRequest, RECENT, State, Subject, policy_here, requests_of};
use crate::machine::Machine;
use crate::manifest::Layer;
use crate::names::{AppName, Target};
use crate::policy::HostRules;
use crate::proxy::log::{Outcome, Reader, Record, Via};
use crate::store::RunningBox;
use crate::text::shown_word;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only this app, or `exec` for one-shot boxes
    app: Option<AppName>,
    /// Keep printing as more come
    #[arg(short, long)]
    follow: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

struct Row {
    app: AppName,
    /// A box that has ended has neither.
    id: Option<String>,
    project: Option<String>,
    /// The app is running in another project too, which is not to get the answer.
    is_one_of_several: bool,
    request: BoxRequest,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    if let Some(app) = &args.app {
        Subject::named(dirs, app)?;
    }
    let mut log = Reader::new(dirs, args.app.clone());
    let (mut shown, mut has_heading) = (HashSet::new(), false);
    loop {
        let mut boxes = RunningBox::all(dirs);
        boxes.retain(|running| args.app.as_ref().is_none_or(|app| *app == running.listing.app));
        let mut rows = of_running_boxes(&boxes);
        rows.extend(of_ended_boxes(dirs, log.news()?, &boxes)?);

        // Each is printed once for as long as it stands.
        let key = |row: &Row| {
            (row.app.clone(), row.id.clone(), row.request.state, row.request.target.as_rule())
        };
        let mut earlier = std::mem::replace(&mut shown, rows.iter().map(key).collect());
        rows.retain(|row| earlier.insert(key(row)));
        if args.json {
            rows.iter().try_for_each(|row| output::json(&row.json()))?;
        } else if !rows.is_empty() {
            let cells = rows.iter().map(|row| row.cells(dirs));
            let table = output::table(["APP", "PROJECT", "STATE", "HOST", "TO GRANT IT"], cells);
            let skipped = usize::from(std::mem::replace(&mut has_heading, true));
            table.lines().skip(skipped).try_for_each(output::line)?;
        } else if !args.follow {
            output::say("Nothing waits, and nothing was just refused.");
        }
        if !args.follow || output::reader_goes_within(FOLLOW_INTERVAL) {
            return Ok(());
        }
    }
}

fn of_running_boxes(boxes: &[RunningBox]) -> Vec<Row> {
    let mut rows = Vec::new();
    for running in boxes {
        let ours = &running.listing;
        let is_one_of_several =
            boxes.iter().any(|it| it.listing.app == ours.app && it.listing.here != ours.here);
        rows.extend(requests_of(running).into_iter().map(|request| Row {
            is_one_of_several,
            app: running.listing.app.clone(),
            id: id_of(running),
            project: running.listing.project.clone(),
            request,
        }));
    }
    rows
}

/// What the log has of the apps that are not running, unless a rule has since decided it.
fn of_ended_boxes(dirs: &Dirs, mut records: Vec<Record>, boxes: &[RunningBox]) -> Result<Vec<Row>> {
    records.retain(|record| {
        record.verdict == Outcome::Denied
            && record.rule.is_none()
            && record.method.is_none()
            && !matches!(record.via, Via::Secret | Via::Url)
            && record.time + RECENT > Timestamp::now()
            && !boxes.iter().any(|running| running.listing.app == record.app)
    });
    let mut rows = Vec::new();
    records.sort_by(|a, b| (&a.app, b.time).cmp(&(&b.app, a.time)));
    for of_app in records.chunk_by(|a, b| a.app == b.app) {
        let Ok(subject) = Subject::named(dirs, &of_app[0].app) else { continue };
        let policy = policy_here(&Machine::survey(dirs)?, &subject, Layer::default())?;
        let rules = HostRules::from_layers(&policy.hosts);
        for record in of_app {
            let Ok(host) = record.host.parse() else { continue };
            let target = Target { host, port: record.port.unwrap_or(443) };
            let is_open = target.is_on_localhost() && policy.host_ports.contains(&target.port);
            if rules.verdict(&target).rule().is_none() && !is_open {
                let request = BoxRequest { state: State::Refused, target, time: Some(record.time) };
                rows.push(Row {
                    app: record.app.clone(),
                    id: None,
                    project: None,
                    is_one_of_several: false,
                    request,
                });
            }
        }
    }
    Ok(rows)
}

impl Row {
    fn command(&self) -> String {
        let once = if self.id.is_some() { " --once" } else { "" };
        let allow = format!("appbox allow {} {}{once}", self.app, self.request.arguments());
        match self.project.as_ref().filter(|_| self.is_one_of_several) {
            Some(project) => format!("(cd {} && {allow} --here)", shown_word(project)),
            None => allow,
        }
    }

    fn json(&self) -> serde_json::Value {
        let BoxRequest { state, target, time } = &self.request;
        json!({
            "app": self.app,
            "id": self.id,
            "project": self.project,
            "state": state,
            "host": target.host.to_string(),
            "port": target.port,
            "time": time,
            "command": self.command(),
        })
    }

    fn cells(&self, dirs: &Dirs) -> Vec<String> {
        vec![
            self.app.to_string(),
            self.project.as_ref().map_or("-".into(), |project| dirs.short(project.as_ref())),
            self.request.state.word().into(),
            self.request.target.to_string(),
            self.command(),
        ]
    }
}
