//! Reading an image, and never text, from the user's clipboard.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::text::shown;

const MAX_IMAGE_BYTES: usize = 32 << 20;
/// The terminal stands still meanwhile.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The best first, each with how its files start. SVG is text, and so is not here.
const FORMATS: [(&str, &[u8]); 5] = [
    ("png", b"\x89PNG\r\n\x1a\n"),
    ("jpeg", b"\xff\xd8\xff"),
    ("webp", b"RIFF"),
    ("gif", b"GIF8"),
    ("bmp", b"BM"),
];

pub struct Image {
    /// What follows `image/` in its media type.
    pub format: &'static str,
    pub bytes: Vec<u8>,
}

/// The user's own program for that.
enum Tool {
    WlPaste(PathBuf),
    Xclip(PathBuf),
}

/// `None` if it holds no image.
pub fn read_image(machine: &Machine) -> Result<Option<Image>> {
    let (tool, deadline) = (Tool::find(machine)?, Instant::now() + TIMEOUT);
    let listed = tool.ask(machine, None, deadline)?;
    let is_listed = |format: &str| {
        listed
            .split(|byte| *byte == b'\n')
            .any(|line| line.strip_prefix(b"image/") == Some(format.as_bytes()))
    };
    let Some((format, start)) = FORMATS.into_iter().find(|(format, _)| is_listed(format)) else {
        return Ok(None);
    };
    let bytes = tool.ask(machine, Some(&format!("image/{format}")), deadline)?;
    // Some programs give their text whatever is asked for, and the clipboard may have changed since.
    Ok(bytes.starts_with(start).then_some(Image { format, bytes }))
}

impl Tool {
    fn find(machine: &Machine) -> Result<Self> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let wl_paste = || {
            machine
                .trusted_program("wl-paste")
                .map(Self::WlPaste)
                .map_err(|error| error.hint("install the package wl-clipboard"))
        };
        let xclip = || {
            machine
                .trusted_program("xclip")
                .map(Self::Xclip)
                .map_err(|error| error.hint("install the package xclip"))
        };
        match (is_set("WAYLAND_DISPLAY"), is_set("DISPLAY")) {
            (true, true) => wl_paste().or_else(|error| xclip().map_err(|_| error)),
            (true, false) => wl_paste(),
            (false, true) => xclip(),
            (false, false) => {
                Err(Error::new("this terminal has neither WAYLAND_DISPLAY nor DISPLAY"))
            }
        }
    }

    /// Returns the content of that media type, or else the list of those that there are.
    fn ask(
        &self,
        machine: &Machine,
        media_type: Option<&str>,
        deadline: Instant,
    ) -> Result<Vec<u8>> {
        let (program, arguments) = match (self, media_type) {
            (Self::WlPaste(program), None) => (program, vec!["--list-types"]),
            (Self::WlPaste(program), Some(it)) => (program, vec!["--no-newline", "--type", it]),
            (Self::Xclip(program), it) => {
                (program, vec!["-selection", "clipboard", "-t", it.unwrap_or("TARGETS"), "-o"])
            }
        };
        let mut command = Command::new(program);
        command.args(arguments).env("PATH", machine.trusted_path()).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", shown(program)))?;
        let output = child.stdout.take().map_or(Ok(Vec::new()), |pipe| read_until(pipe, deadline));
        let _ = child.kill();
        let _ = child.wait();
        output
    }
}

fn read_until(mut pipe: impl Read + AsFd, deadline: Instant) -> Result<Vec<u8>> {
    let step = "cannot read the clipboard";
    let (mut bytes, mut chunk) = (Vec::new(), [0; 1 << 16]);
    while bytes.len() <= MAX_IMAGE_BYTES {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let mut fds = [PollFd::new(&pipe, PollFlags::IN)];
        if rustix::event::poll(&mut fds, left.as_ref()).context(step)? == 0 {
            return Err(Error::new(format!(
                "the clipboard gave no answer in {} seconds",
                TIMEOUT.as_secs()
            )));
        }
        match pipe.read(&mut chunk).context(step)? {
            0 => return Ok(bytes),
            length => bytes.extend(&chunk[..length]),
        }
    }
    Err(Error::new(format!("the image has over {} MiB", MAX_IMAGE_BYTES >> 20)))
}
