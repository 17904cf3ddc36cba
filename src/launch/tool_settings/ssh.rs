//! ssh's host aliases and known hosts. ssh can print only one host's settings, so its lines are sifted.

use std::collections::BTreeSet;
use std::path::Path;

use crate::credentials;
use crate::error::{Context, Result};
use crate::facts::{Sources, ssh_setting};
use crate::machine::{Machine, matching, read_real};
use crate::text::{is_listed, shown};
use crate::tree::SETTINGS_LIMIT;

const ALLOWED: &str = include_str!("../../../share/settings/ssh.txt");
/// Bounds a cycle of includes.
const MAX_FILES: usize = 64;

struct Sifter<'a> {
    machine: &'a Machine,
    sources: &'a mut Sources,
    left_out: &'a mut BTreeSet<String>,
    text: String,
    files: usize,
    /// The `Host` or `Match` line that the last line of `text` falls under.
    written_under: String,
}

pub fn allowed_config(
    machine: &Machine,
    file: &Path,
    sources: &mut Sources,
    left_out: &mut BTreeSet<String>,
) -> Result<String> {
    let mut sifter = Sifter {
        machine,
        sources,
        left_out,
        text: String::new(),
        files: 0,
        written_under: String::new(),
    };
    sifter.add(file, "Host *")?;
    Ok(sifter.text)
}

impl Sifter<'_> {
    fn add(&mut self, file: &Path, outer: &str) -> Result<()> {
        self.files += 1;
        self.sources.note(file);
        let real = self.machine.resolve_trusted(file)?.real;
        let bytes = read_real(&real, SETTINGS_LIMIT)
            .with_context(|| format!("cannot read {}", shown(file)))?;
        let (text, is_trusted) =
            (String::from_utf8_lossy(&bytes), self.machine.is_out_of_boxes_reach(file));
        // `None` under a `Match` that runs a command.
        let mut heading = Some(outer.to_owned());
        for line in
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            let line = line.split(" #").next().unwrap_or(line);
            let (keyword, value) = ssh_setting(line);
            let keyword = keyword.to_lowercase();
            match (keyword.as_str(), &heading) {
                ("match", _) if value.to_lowercase().contains("exec") => {
                    self.left_out.insert("match exec".into());
                    heading = None;
                }
                ("host" | "match", _) => heading = Some(line.into()),
                ("include", Some(heading)) => self.include(value, &heading.clone(), is_trusted)?,
                (_, Some(heading))
                    if is_listed(ALLOWED, &keyword) && !credentials::are_in(line) =>
                {
                    if self.written_under != *heading {
                        self.text += &format!("{heading}\n");
                        self.written_under.clone_from(heading);
                    }
                    self.text += &format!("    {line}\n");
                }
                _ => drop(self.left_out.insert(keyword)),
            }
        }
        Ok(())
    }

    /// A file that an app may have written can include only ssh's own.
    fn include(&mut self, patterns: &str, heading: &str, is_trusted: bool) -> Result<()> {
        let home = &self.machine.dirs.home;
        for pattern in shlex::split(patterns).unwrap_or_default() {
            let pattern = pattern
                .strip_prefix("~/")
                .map_or(home.join(".ssh").join(&pattern), |rest| home.join(rest));
            if !is_trusted
                && (!pattern.starts_with(home.join(".ssh")) || pattern.iter().any(|it| it == ".."))
            {
                self.left_out.insert("include".into());
                continue;
            }
            self.sources.note(pattern.parent().unwrap_or(&pattern));
            let mut files = matching(&pattern);
            files.sort();
            for file in files.iter().filter(|file| file.is_file()) {
                if self.files < MAX_FILES {
                    self.add(file, heading)?;
                }
            }
        }
        Ok(())
    }
}

/// Each line without its comment.
pub fn known_hosts(text: &str) -> String {
    let mut kept = String::new();
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let count = if line.starts_with('@') { 4 } else { 3 };
        if words.get(count - 1).is_some_and(|key| key.starts_with("AAAA")) {
            kept += &format!("{}\n", words[..count].join(" "));
        }
    }
    kept
}
