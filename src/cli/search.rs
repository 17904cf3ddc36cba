//! `search`.

use serde_json::json;

use super::output;
use crate::dirs::Dirs;
use crate::error::Result;
use crate::manifest::Manifest;
use crate::store::Installed;
use crate::text::{nearest, shown};

#[derive(clap::Args)]
pub struct Args {
    /// Words that its name, summary or package must have; without any, all of the catalogue
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(dirs: &Dirs, args: &Args) -> Result<()> {
    let all: Vec<Manifest> =
        Manifest::catalogue_names().filter_map(Manifest::from_catalogue).collect::<Result<_>>()?;
    let summary = |entry: &Manifest| entry.layer.summary.clone().unwrap_or_default();
    let sources = |entry: &Manifest| -> Vec<String> {
        entry.layer.source.iter().flatten().map(ToString::to_string).collect()
    };
    let matches = |entry: &&Manifest| {
        let text = format!("{} {} {}", entry.name, summary(entry), sources(entry).join(" "))
            .to_lowercase();
        args.words
            .iter()
            .flat_map(|words| words.split_whitespace())
            .all(|word| text.contains(&word.to_lowercase()))
    };
    let found: Vec<&Manifest> = all.iter().filter(matches).collect();
    let is_installed = |entry: &Manifest| Installed::exists(dirs, &entry.name);
    if args.json {
        let describe = |entry: &&Manifest| json!({ "name": entry.name, "summary": summary(entry), "sources": sources(entry), "installed": is_installed(entry) });
        return output::json(&found.iter().map(describe).collect::<Vec<_>>());
    }
    if found.is_empty() {
        let wanted = args.words.join(" ");
        let advice = nearest(&wanted, Manifest::catalogue_names())
            .map_or("Any program can be boxed: man appbox-manifest".into(), |near| {
                format!("Did you mean `{near}`?")
            });
        output::say(&format!("Nothing in the catalogue matches `{}`. {advice}", shown(wanted)));
        return Ok(());
    }
    let row = |entry: &&Manifest| {
        vec![
            entry.name.to_string(),
            if is_installed(entry) { "yes" } else { "" }.into(),
            summary(entry),
        ]
    };
    output::line(&output::table(["NAME", "INSTALLED", "SUMMARY"], found.iter().map(row)))
}
