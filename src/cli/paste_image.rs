//! What `wl-paste` and `xclip` run inside a box. They know only how to read the clipboard's image.

use super::output;
use crate::error::{Error, Result};
use crate::launch::ask_for_image;

#[derive(clap::Args)]
pub struct Args {
    tool: String,
    words: Vec<String>,
}

/// xclip's name for the list of media types.
const LIST: &str = "TARGETS";

pub fn run(args: &Args) -> Result<()> {
    let words = args.words.iter().map(String::as_str);
    let wanted =
        if args.tool == "xclip" { wanted_by_xclip(words) } else { wanted_by_wl_paste(words) };
    let wanted = wanted.filter(|wanted| *wanted == LIST || wanted.starts_with("image"));
    let wanted = wanted.ok_or_else(|| {
        Error::new(format!("in a box, {} only gives an image that the user pastes", args.tool))
    })?;
    let (format, bytes) = ask_for_image()?;
    let media_type = format!("image/{format}");
    match wanted {
        LIST => output::line(&media_type),
        _ if wanted == "image" || wanted == media_type => output::bytes(&bytes),
        _ => Err(Error::new(format!("the clipboard's image is {media_type}"))),
    }
}

fn wanted_by_wl_paste<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (mut wanted, mut lists) = ("image", false);
    while let Some(word) = words.next() {
        match word {
            "-l" | "--list-types" => lists = true,
            "-n" | "--no-newline" => {}
            "-t" | "-nt" | "--type" => wanted = words.next()?,
            _ => wanted = word.strip_prefix("--type=").or(word.strip_prefix("-t"))?,
        }
    }
    Some(if lists { LIST } else { wanted })
}

/// It takes any start of a word for the whole.
fn wanted_by_xclip<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (mut wanted, mut reads, mut is_clipboard) = (None, false, false);
    while let Some(word) = words.next() {
        let is = |option: &str| word.len() > 1 && option.starts_with(word);
        if is("-out") {
            reads = true;
        } else if is("-target") {
            wanted = words.next();
        } else if is("-selection") {
            is_clipboard = words.next()?.starts_with(['c', 'C']);
        }
    }
    wanted.filter(|_| reads && is_clipboard)
}
