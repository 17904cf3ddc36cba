//! `--paste`: giving an app the image that the user pastes, and the files that they drop.
//!
//! The app asks for the image by connecting to [`PASTE_SOCKET`], and says nothing there. It gets one
//! message: the image's format with a file, or why there is none.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::net::SocketFlags;

use super::files::{self, MAX_FILES};
use super::prepared::Launch;
use crate::desktop::clipboard::{self, Image};
use crate::error::{Context, Error, Result};
use crate::ipc::Fd;
use crate::ipc::channel::{self, Channel};
use crate::manifest::PasteAs;
use crate::plan::PASTE_SOCKET;
use crate::sandbox::{Handles, forward_files};
use crate::tree;
use crate::tty::{Forgeable, Paste};

/// For the app to ask after Ctrl-V, and once more to ask again for the same image.
const MOMENT: Duration = Duration::from_secs(3);
const MAX_WAITING: usize = 16;

type Answer = Result<(String, Fd)>;

pub struct Paster<'a> {
    launch: &'a Launch,
    listener: Option<OwnedFd>,
    offer: Option<Offer>,
    files_given: usize,
    /// What the user should be told.
    pub notices: Vec<String>,
}

/// What one Ctrl-V allows.
struct Offer {
    until: Instant,
    /// The clipboard is read once, when the app first asks.
    answer: Option<Answer>,
}

impl<'a> Paster<'a> {
    pub fn new(launch: &'a Launch, listener: Option<OwnedFd>) -> Self {
        Self { launch, listener, offer: None, files_given: 0, notices: Vec::new() }
    }

    pub fn listen(socket: &Path) -> Result<OwnedFd> {
        let step = "cannot take the box's requests for an image";
        let listener = channel::listen(socket, MAX_WAITING).context(step)?;
        rustix::io::ioctl_fionbio(&listener, true).context(step)?;
        Ok(listener)
    }

    /// When this is ready, call [`Self::serve`].
    pub fn interest(&self) -> Option<PollFd<'_>> {
        self.listener.as_ref().map(|listener| PollFd::new(listener, PollFlags::IN))
    }

    /// Never waits for the box.
    pub fn serve(&mut self) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let Some(Ok(client)) = self.listener.as_ref().map(|it| rustix::net::accept_with(it, flags))
        else {
            return;
        };
        let answer = match self.offer.take().filter(|offer| Instant::now() < offer.until) {
            None => Err(Error::new(
                "a box gets an image from the clipboard only just after the user's Ctrl-V",
            )),
            Some(offer) => {
                let is_first = offer.answer.is_none();
                let answer = offer.answer.unwrap_or_else(|| self.image_in_memory());
                let until = if is_first { Instant::now() + MOMENT } else { offer.until };
                self.offer = Some(Offer { until, answer: Some(answer.clone()) });
                answer
            }
        };
        let _ = Channel::from(client).send(&answer);
    }

    fn read_clipboard(&self) -> Result<Option<Image>> {
        clipboard::read_image(&self.launch.machine)
            .map_err(|error| error.within("no image is pasted"))
    }

    fn image_in_memory(&mut self) -> Answer {
        let step = "cannot pass the image on";
        let image = self.read_clipboard().map_err(|error| {
            self.notices.push(error.to_string());
            // The cause may name the user's files.
            Error::new("appbox cannot read the clipboard, and has told the user why")
        })?;
        let image = image.ok_or(Error::new("the clipboard has no image"))?;
        let file =
            File::from(rustix::fs::memfd_create("image", MemfdFlags::CLOEXEC).context(step)?);
        file.write_all_at(&image.bytes, 0).context(step)?;
        Ok((image.format.into(), Fd::new(file)))
    }

    /// Returns the text that the app is to get as a paste instead, if any.
    pub fn on_paste(
        &mut self,
        paste: Paste<'_>,
        forgeable: Forgeable,
        handles: &Handles,
    ) -> Option<Vec<u8>> {
        let outcome = match paste {
            Paste::Drop(text) => self.give_dropped(text, forgeable, handles),
            Paste::Key if !self.launch.plan.needs_clipboard() => Ok(None),
            Paste::Key if forgeable == Forgeable::DropsAndKeys => Err(self.distrust("Ctrl-V")),
            Paste::Key if self.launch.policy.desktop.paste_as == PasteAs::Path => {
                self.save_image(handles)
            }
            Paste::Key => {
                self.offer = Some(Offer { until: Instant::now() + MOMENT, answer: None });
                Ok(None)
            }
        };
        outcome.unwrap_or_else(|error| {
            self.notices.push(error.to_string());
            None
        })
    }

    /// For an app that would read the display itself. Returns the image's path in the box.
    fn save_image(&mut self, handles: &Handles) -> Result<Option<Vec<u8>>> {
        let Some(Image { format, bytes }) = self.read_clipboard()? else { return Ok(None) };
        self.count(1)?;
        let path = format!("/tmp/pasted-{}-{}.{format}", std::process::id(), self.files_given);
        let save = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let (dir, name) = tree::parent_below(&handles.root, path.as_ref())?;
            let file = rustix::fs::openat(dir, name, flags, Mode::RUSR)?;
            File::from(file).write_all(&bytes)
        };
        save().context("cannot put the pasted image in the box")?;
        Ok(Some(path.into()))
    }

    fn give_dropped(
        &mut self,
        text: &[u8],
        forgeable: Forgeable,
        handles: &Handles,
    ) -> Result<Option<Vec<u8>>> {
        let Launch { machine, policy, .. } = self.launch;
        let Some((paths, files)) = files::forward_dropped(self.launch, text)? else {
            return Ok(None);
        };
        if forgeable >= Forgeable::Drops && !files.is_empty() {
            return Err(self.distrust("dropped file"));
        }
        self.count(files.len())?;
        forward_files(&files, handles.for_forwarding())?;
        for file in &files {
            self.notices.push(format!(
                "{} may now read {}",
                policy.app,
                machine.dirs.short(&file.source)
            ));
        }
        Ok(Some(paths.as_bytes().into()))
    }

    fn distrust(&self, what: &str) -> Error {
        let app = &self.launch.policy.app;
        Error::new(format!("no {what} counts in this run any more: {app} may have put one on your clipboard, or its output is piped"))
            .hint("copy the file into the project, or start the app again")
    }

    fn count(&mut self, files: usize) -> Result<()> {
        if self.files_given + files > MAX_FILES {
            return Err(Error::new(format!(
                "an app gets at most {MAX_FILES} pasted or dropped files in one run"
            )));
        }
        self.files_given += files;
        Ok(())
    }
}

/// Inside a box: returns the format and the bytes of the image that the user has just pasted.
pub fn ask_for_image() -> Result<(String, Vec<u8>)> {
    let step = "cannot ask for the clipboard's image";
    let supervisor = channel::connect(PASTE_SOCKET.as_ref()).context(step)?;
    let (answer, _) = supervisor.receive::<Answer>().context(step)?.ok_or(Error::new(step))?;
    let (format, file) = answer?;
    let file = File::from(file.into_owned().context(step)?);
    // All who ask share the file's position.
    let mut bytes = vec![0; file.metadata().context(step)?.len() as usize];
    file.read_exact_at(&mut bytes, 0).context(step)?;
    Ok((format, bytes))
}
