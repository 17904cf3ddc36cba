//! A local X server, and the key to it.

use std::path::PathBuf;

use super::variable;
use crate::error::Result;
use crate::machine::Machine;
use crate::machine::resolve::read_real;
use crate::tree::SETTINGS_LIMIT;

const FAMILY_LOCAL: [u8; 2] = [1, 0];
const FAMILY_ANY: [u8; 2] = [0xff, 0xff];

pub struct Display {
    /// As in `:0.1`.
    pub name: String,
    /// Where clients look, and where the socket really is.
    pub path: PathBuf,
    pub socket: PathBuf,
    /// An Xauthority file for this display alone.
    pub authority: Vec<u8>,
}

impl Machine {
    pub(super) fn x11_display(&self) -> Result<Option<Display>> {
        let name = variable("DISPLAY").unwrap_or_default().to_string_lossy().into_owned();
        let name = name.trim_start_matches("unix");
        let number =
            name.strip_prefix(':').and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        let Some(number) = number else { return Ok(None) };
        let path = PathBuf::from(format!("/tmp/.X11-unix/X{number}"));
        let Some(socket) = self.socket_at(&path)? else { return Ok(None) };

        let file = self.dirs.home.join(variable("XAUTHORITY").unwrap_or(".Xauthority".into()));
        let all = read_real(&self.resolve_trusted(&file)?.real, SETTINGS_LIMIT).unwrap_or_default();
        let machine = rustix::system::uname();
        let authority =
            keys_for(&all, machine.nodename().to_bytes(), number.to_string().as_bytes());
        Ok(Some(Display { name: name.into(), path, socket, authority }))
    }
}

/// Made to fit any host name, since a box has its own. An entry is a family, and then an address, a
/// display, a method and a key, each after its length.
fn keys_for(mut file: &[u8], machine: &[u8], display: &[u8]) -> Vec<u8> {
    let mut next_entry = || {
        let family = file.split_off(..2)?;
        let mut field = || {
            let length = u16::from_be_bytes(*file.first_chunk()?);
            file.split_off(..2 + usize::from(length))
        };
        Some((family, [field()?, field()?, field()?, field()?]))
    };
    let mut kept = Vec::new();
    while let Some((family, fields @ [address, number, ..])) = next_entry() {
        let is_here = family == FAMILY_ANY || (family == FAMILY_LOCAL && address[2..] == *machine);
        if is_here && [display, b""].contains(&&number[2..]) {
            kept.extend(FAMILY_ANY.into_iter().chain(fields.concat()));
        }
    }
    kept
}
