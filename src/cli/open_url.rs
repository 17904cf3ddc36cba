//! What `xdg-open` runs inside a box.

use std::ffi::OsString;

use crate::error::{Error, ErrorKind, Result};

#[derive(clap::Args)]
pub struct Args {
    words: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<u8> {
    match &args.words[..] {
        [link] if !link.is_empty() => {
            crate::launch::ask_to_open(link.as_encoded_bytes()).map(|()| 0)
        }
        _ => {
            Err(Error::new("in a box, xdg-open takes one http or https address")
                .kind(ErrorKind::Usage))
        }
    }
}
