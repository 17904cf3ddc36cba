//! The network log: a file of JSON lines for each app, so that no app can flush out another's.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::fstat;
use serde::{Deserialize, Serialize};

use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::manifest::Format;
use crate::names::AppName;
use crate::text::shown;

const ROTATE_AT: u64 = 4 << 20;
/// So that a log which the user has moved away is begun anew.
const REOPEN_AFTER: Duration = Duration::from_secs(1);
const OLD_FILES: u32 = 3;
const LINES_AT_ONCE: f64 = 5000.0;
const LINES_PER_SECOND: f64 = 100.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: Format,
    /// When the connection began. Its line is written when it ends.
    pub time: Timestamp,
    pub app: AppName,
    pub host: String,
    /// A look-up has none.
    pub port: Option<u16>,
    /// Only where the rules name methods or paths. The path has no query.
    #[serde(default)]
    pub method: Option<String>,
    #[serde(default)]
    pub path: Option<String>,
    pub via: Via,
    pub verdict: Outcome,
    pub rule: Option<String>,
    /// Why it failed, or was refused in spite of its rule.
    pub detail: Option<String>,
    pub sent: u64,
    pub received: u64,
    /// Lines with the same verdict that were dropped before this one, for coming too fast.
    pub skipped: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    Http,
    Connect,
    Socks,
    Transparent,
    Dns,
    HostPort,
    /// To a port of the box's own loopback on which nothing listens.
    Loopback,
    Publish,
    /// From the user's browser, with the answer to a login.
    Callback,
    /// Not a connection: the app asked for a URL to be opened.
    #[serde(rename = "link")]
    Url,
    /// Not a connection: a program asked for the secret named as the host.
    Secret,
    /// Not a connection: the app asked for a fetch, a push or a signature, which is the method.
    Git,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allowed,
    Denied,
}

impl Record {
    /// Of something that is no connection: the rule that allowed it, or why it was refused.
    pub fn of_request(
        app: &AppName,
        via: Via,
        host: &str,
        verdict: Result<String, String>,
    ) -> Self {
        Self {
            format: Format,
            time: Timestamp::now(),
            app: app.clone(),
            host: host.into(),
            port: None,
            method: None,
            path: None,
            via,
            verdict: if verdict.is_ok() { Outcome::Allowed } else { Outcome::Denied },
            rule: verdict.clone().ok(),
            detail: verdict.err(),
            sent: 0,
            received: 0,
            skipped: 0,
        }
    }
}

pub fn file_of(dirs: &Dirs, app: &AppName) -> PathBuf {
    dirs.network_logs().join(format!("{app}.jsonl"))
}

fn rotated(file: &Path, age: u32) -> PathBuf {
    if age == 0 { file.into() } else { file.with_extension(format!("jsonl.{age}")) }
}

/// The current file and the old ones, oldest first.
pub fn generations(file: &Path) -> impl Iterator<Item = PathBuf> {
    (0..=OLD_FILES).rev().map(|age| rotated(file, age))
}

/// Whether it has been neither deleted nor filled.
fn has_room(file: &File) -> bool {
    fstat(file).is_ok_and(|stat| stat.st_nlink > 0 && (stat.st_size as u64) < ROTATE_AT)
}

/// Opens an app's log for appending, and rotates it first if it is full.
pub fn open(path: &Path) -> io::Result<File> {
    let open = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    let file = open().or_else(|_| {
        crate::dirs::create_private(path.parent().unwrap_or(path)).map_err(io::Error::other)?;
        open()
    })?;
    if file.metadata()?.len() < ROTATE_AT {
        return Ok(file);
    }
    for age in (0..OLD_FILES).rev() {
        let _ = std::fs::rename(rotated(path, age), rotated(path, age + 1));
    }
    open()
}

pub struct Writer {
    /// The file, and when it was opened.
    kept: Cell<Option<(File, Instant)>>,
    /// One for each verdict, so that a flood of refusals cannot hide what got through.
    budgets: [Budget; 2],
}

struct Budget {
    lines: Cell<f64>,
    as_of: Cell<Instant>,
    skipped: Cell<u64>,
}

impl Writer {
    pub fn new() -> Self {
        let full = || Budget {
            lines: LINES_AT_ONCE.into(),
            as_of: Instant::now().into(),
            skipped: 0.into(),
        };
        Self { kept: Cell::new(None), budgets: [full(), full()] }
    }

    /// A full disk costs log lines, which are counted, but not the network. `open` is called when the
    /// log has to be opened again.
    pub fn write(&self, mut record: Record, open: impl FnOnce() -> io::Result<File>) {
        let budget = &self.budgets[record.verdict as usize];
        let earned =
            budget.as_of.replace(Instant::now()).elapsed().as_secs_f64() * LINES_PER_SECOND;
        let lines = (budget.lines.get() + earned).min(LINES_AT_ONCE);
        record.skipped = budget.skipped.get();
        let written = lines >= 1.0 && self.append(&record, open).is_ok();
        budget.lines.set(lines - f64::from(u8::from(written)));
        budget.skipped.set(if written { 0 } else { record.skipped + 1 });
    }

    /// Lets go of the file. The next record opens it again.
    pub fn close(&self) {
        self.kept.take();
    }

    fn append(&self, record: &Record, open: impl FnOnce() -> io::Result<File>) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        let (mut file, opened) = match self.kept.take() {
            Some((file, opened)) if opened.elapsed() < REOPEN_AFTER && has_room(&file) => {
                (file, opened)
            }
            _ => (open()?, Instant::now()),
        };
        let length = fstat(&file)?.st_size as u64;
        // Half a line would spoil the next one too.
        file.write_all(&line).inspect_err(|_| drop(file.set_len(length)))?;
        self.kept.set(Some((file, opened)));
        Ok(())
    }
}

/// Reads each record once, across rotations.
pub struct Reader {
    dir: PathBuf,
    app: Option<AppName>,
    /// By inode, with the start of a line that is still being written. Holding a file open keeps
    /// its inode from being reused.
    open: HashMap<u64, (File, Vec<u8>)>,
}

impl Reader {
    pub fn new(dirs: &Dirs, app: Option<AppName>) -> Self {
        Self { dir: dirs.network_logs(), app, open: HashMap::new() }
    }

    /// Those written since the last call, in order of time.
    pub fn news(&mut self) -> Result<Vec<Record>> {
        let step = || format!("cannot read the log in {}", shown(&self.dir));
        let entries = match std::fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(step)?,
        };
        let is_wanted = |name: &str| {
            name.split_once(".jsonl").is_some_and(|(app, _)| {
                self.app.as_ref().is_none_or(|wanted| wanted.as_str() == app)
            })
        };
        for entry in
            entries.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_wanted))
        {
            match File::open(entry.path()).and_then(|file| Ok((file.metadata()?.ino(), file))) {
                Ok((inode, file)) => drop(self.open.entry(inode).or_insert((file, Vec::new()))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error).with_context(step),
            }
        }

        let mut records: Vec<Record> = Vec::new();
        for (file, unread) in self.open.values_mut() {
            file.read_to_end(unread).with_context(step)?;
            let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            records.extend(
                unread[..whole]
                    .split(|&byte| byte == b'\n')
                    .filter_map(|line| serde_json::from_slice(line).ok()),
            );
            *unread = unread.split_off(whole);
        }
        self.open.retain(|_, (file, _)| file.metadata().is_ok_and(|meta| meta.nlink() > 0));
        records.sort_by_key(|record| record.time);
        Ok(records)
    }
}
