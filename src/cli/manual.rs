//! The pages in `man/` are made from the same definition as `--help`.

use std::collections::BTreeMap;
use std::path::Path;

use clap::CommandFactory;

fn render(command: clap::Command, pages: &mut BTreeMap<String, String>) {
    command.get_subcommands().cloned().for_each(|subcommand| render(subcommand, pages));
    let page = clap_mangen::Man::new(command).source("appbox").manual("appbox manual");
    let mut text = Vec::new();
    page.render(&mut text).unwrap();
    pages.insert(page.get_filename(), String::from_utf8(text).unwrap());
}

#[test]
fn man_pages_are_current() {
    let mut command = super::Cli::command().disable_help_subcommand(true);
    command.build();
    let mut pages = BTreeMap::new();
    render(command, &mut pages);

    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    if std::env::var_os("UPDATE_MAN").is_some() {
        pages.iter().for_each(|(name, text)| std::fs::write(dir.join(name), text).unwrap());
    }
    let files = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let stored: BTreeMap<String, String> = (files
        .filter(|file| file.extension().is_some_and(|section| section == "1")))
    .map(|file| {
        (file.file_name().unwrap().to_str().unwrap().into(), std::fs::read_to_string(file).unwrap())
    })
    .collect();
    assert!(stored == pages, "man/ is out of date: run `UPDATE_MAN=1 cargo test man_pages`");
}
