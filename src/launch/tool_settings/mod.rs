//! Finding the user's settings for the usual tools, and keeping only those that a list allows.

mod maven;
mod ssh;
mod values;
mod tools;
mod ask;
mod variables;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::tools::{Reading, TOOLS, Tool};
pub use self::values::merge_as_conda;
use crate::error::{Error, Result};
use crate::facts::{Cache, SettingsCopy, Sources, ToolSettings, Wish};
use crate::machine::{Machine, read_settings};
use crate::manifest::Document;
use crate::policy::Policy;
use crate::text::hash_of_data;

/// One tool's settings, without its logins.
#[derive(Default, Serialize, Deserialize)]
struct Answer {
    text: String,
    wishes: Vec<Wish>,
    ca_files: Vec<PathBuf>,
    left_out: BTreeSet<String>,
    trouble: Option<String>,
    /// The variables that its files mention, and a hash of their values.
    variables: (Vec<String>, u64),
}

/// Where in an app's home the copies go.
pub fn paths_of_copies() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|tool| tool.copy)
}

pub fn find(machine: &Machine, policy: &Policy) -> ToolSettings {
    let mut settings = ToolSettings::default();
    for tool in TOOLS {
        let files = if policy.user_tools { tool.files(machine) } else { Vec::new() };
        let Answer { text, wishes, ca_files, left_out, trouble, .. } =
            answer_of(machine, policy, tool, &files);
        settings.copies.push(SettingsCopy {
            tool: tool.name,
            sources: files,
            path: tool.copy.into(),
            text,
            merge: tool.format.merge(),
        });
        settings.wishes.extend(wishes);
        settings.ca_files.extend(ca_files);
        if !left_out.is_empty() {
            settings.left_out.entry(tool.name).or_default().extend(left_out);
        }
        settings.notices.extend(
            trouble.map(|why| format!("the box lacks your settings for {}: {why}", tool.name)),
        );
    }
    if policy.user_tools {
        variables::add(machine, &mut settings);
    }
    settings
}

fn hash_of_values(names: &[String]) -> u64 {
    hash_of_data(&names.iter().map(std::env::var_os).collect::<Vec<_>>())
}

/// A user without such files pays only for the look.
fn answer_of(machine: &Machine, policy: &Policy, tool: &Tool, files: &[PathBuf]) -> Answer {
    if files.is_empty() {
        return Answer::default();
    }
    let programs: Vec<_> = tool.programs(machine).map(|(_, words)| words[0]).collect();
    let cache = Cache::of(machine, &format!("{:?}", (tool.copy, files, programs)));
    let is_current = |answer: &Answer| answer.variables.1 == hash_of_values(&answer.variables.0);
    if let Some(answer) = cache.answer().filter(is_current) {
        return answer;
    }
    let (mut answer, mut sources) = (Answer::default(), Sources::default());
    if let Err(error) = read(machine, policy, tool, files, &mut sources, &mut answer) {
        // It is not kept, since the cause may pass.
        return Answer { trouble: Some(error.to_string()), ..Answer::default() };
    }
    answer.variables.1 = hash_of_values(&answer.variables.0);
    cache.keep(&sources, &answer);
    answer
}

fn read(
    machine: &Machine,
    policy: &Policy,
    tool: &Tool,
    files: &[PathBuf],
    sources: &mut Sources,
    answer: &mut Answer,
) -> Result<()> {
    files.iter().for_each(|file| sources.note(file));
    let resolved =
        files.iter().map(|file| machine.resolve_trusted(file)).collect::<Result<Vec<_>>>()?;
    // An app may have written such a file, which then must name nothing more for a box to get.
    let is_trusted = files.iter().all(|file| machine.is_out_of_boxes_reach(file));
    let text = || read_settings(&resolved[0].real);
    let malformed =
        || Error::new(format!("{} is malformed", machine.dirs.short(&files[0]))).hint("mend it");
    let values = match tool.reading {
        Reading::Ask(_) => {
            let texts = resolved.iter().filter_map(|file| read_settings(&file.real).ok());
            answer.variables.0 =
                texts.filter(|_| is_trusted).flat_map(|text| ask::variables_in(&text)).collect();
            match ask::values(machine, policy, tool, files, &answer.variables.0, sources)? {
                Some(values) => values,
                None => {
                    answer.left_out.insert("all, since it is not installed".into());
                    return Ok(());
                }
            }
        }
        Reading::Parse(syntax) => {
            Document::parse(syntax, text()?.as_bytes()).ok_or_else(malformed)?.into_value()
        }
        Reading::Yarn => values::of_yarnrc(&text()?),
        Reading::Maven => {
            answer.text = maven::allowed(&text()?, &mut answer.left_out).ok_or_else(malformed)?;
            return Ok(());
        }
        Reading::SshConfig => {
            answer.text = ssh::allowed_config(machine, &files[0], sources, &mut answer.left_out)?;
            return Ok(());
        }
        Reading::KnownHosts => {
            answer.text = ssh::known_hosts(&text()?);
            return Ok(());
        }
    };
    if is_trusted {
        (answer.wishes, answer.ca_files) = values::places_in(&values, &machine.dirs.home);
    }
    answer.text = tool.format.text_of(&values::allowed(values, tool.keys, &mut answer.left_out));
    Ok(())
}
