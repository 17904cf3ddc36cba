//! The pages in `man/` are made from the same definition as `--help`, and from `docs/manifest.md`.

use std::collections::BTreeMap;
use std::path::Path;

use clap::CommandFactory;
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

fn render(command: clap::Command, pages: &mut BTreeMap<String, String>) {
    command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
        .cloned()
        .for_each(|subcommand| render(subcommand, pages));
    let page = clap_mangen::Man::new(command).source("appbox").manual("appbox manual");
    let mut text = Vec::new();
    page.render(&mut text).unwrap();
    pages.insert(page.get_filename(), String::from_utf8(text).unwrap());
}

/// Only the markup that the page uses.
fn from_markdown(markdown: &str) -> String {
    let mut page = String::from(".TH APPBOX-MANIFEST 5 \"\" appbox \"appbox manual\"\n");
    page += ".SH NAME\nappbox\\-manifest \\- what an app runs, and what it may touch\n";
    let escaped = |text: &str| {
        text.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('`', "\\(ga")
    };
    let (mut item, mut is_in_list, mut is_skipped, mut is_heading) = (0, false, false, false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        let request = match event {
            Event::Start(Tag::Heading { level: HeadingLevel::H1, .. } | Tag::TableHead) => {
                is_skipped = true;
                if page.contains("DESCRIPTION") { continue } else { ".SH DESCRIPTION".into() }
            }
            Event::End(TagEnd::Heading(_) | TagEnd::TableHead) => {
                (is_skipped, is_heading) = (false, false);
                continue;
            }
            _ if is_skipped => continue,
            Event::Start(Tag::Heading { .. }) => {
                is_heading = true;
                ".SH".into()
            }
            Event::Start(Tag::List(_)) | Event::End(TagEnd::List(_)) => {
                is_in_list = !is_in_list;
                continue;
            }
            Event::Start(Tag::Item) => {
                item += 1;
                format!(".IP {item}. 4")
            }
            Event::Start(Tag::Paragraph) if !is_in_list => ".PP".into(),
            Event::Start(Tag::CodeBlock(_)) => ".IP \"\" 4\n.nf".into(),
            Event::End(TagEnd::CodeBlock) => ".fi".into(),
            Event::Start(Tag::TableRow) => ".TP".into(),
            Event::SoftBreak | Event::End(TagEnd::TableCell) => String::new(),
            Event::Text(text) if is_heading => text.to_uppercase(),
            Event::Text(text) if text.starts_with('.') && page.ends_with('\n') => {
                page += &format!("\\&{}", escaped(&text));
                continue;
            }
            Event::Text(text) => {
                page += &escaped(&text);
                continue;
            }
            Event::Code(text) => {
                page += &format!("\\fB{}\\fR", escaped(&text));
                continue;
            }
            _ => continue,
        };
        page += if page.ends_with('\n') { "" } else { "\n" };
        page.extend(request.lines().map(|line| format!("{line}\n")));
    }
    page.trim_end().to_owned() + "\n.SH \"SEE ALSO\"\n\\fBappbox\\fR(1)\n"
}

#[test]
fn man_pages_are_current() {
    let mut command = super::Cli::command().disable_help_subcommand(true);
    command.build();
    let mut pages = BTreeMap::new();
    render(command, &mut pages);
    pages.insert("appbox-manifest.5".into(), from_markdown(include_str!("../../docs/manifest.md")));

    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    if std::env::var_os("UPDATE_MAN").is_some() {
        pages.iter().for_each(|(name, text)| std::fs::write(dir.join(name), text).unwrap());
    }
    let files = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let stored: BTreeMap<String, String> = files
        .map(|file| {
            (
                file.file_name().unwrap().to_str().unwrap().into(),
                std::fs::read_to_string(file).unwrap(),
            )
        })
        .collect();
    assert!(stored == pages, "man/ is out of date: run `UPDATE_MAN=1 cargo test man_pages`");
}
