//! What an app gets of the user's desktop.

use super::origin::{Origin, Sourced};
use super::{add_up, replace};
use crate::manifest::{BusName, DesktopTable, Entry, FileAccess, PasteAs, Port, Socket};

#[derive(Debug, Clone)]
pub struct DesktopPolicy {
    pub sockets: Vec<Sourced<Socket>>,
    pub talk: Vec<BusName>,
    pub open_urls: bool,
    pub callback_ports: Vec<Port>,
    /// It starts without a terminal, and a second launch joins the first.
    pub is_graphical: bool,
    pub files: FileAccess,
    /// An image that the user pastes gets in, and a file that they drop.
    pub paste: bool,
    pub paste_as: PasteAs,
}

impl Default for DesktopPolicy {
    fn default() -> Self {
        Self {
            sockets: Vec::new(),
            talk: Vec::new(),
            open_urls: false,
            callback_ports: Vec::new(),
            is_graphical: false,
            files: FileAccess::Write,
            paste: false,
            paste_as: PasteAs::Clipboard,
        }
    }
}

impl DesktopPolicy {
    pub(super) fn apply(&mut self, table: DesktopTable, origin: &Origin) {
        for entry in table.sockets {
            self.sockets.retain(|socket| socket.value != *entry.value());
            if let Entry::Add(socket) = entry {
                self.sockets.push(origin.of(socket));
            }
        }
        // A terminal app may be given a display later, for the clipboard.
        if matches!(origin, Origin::Manifest(_)) {
            self.is_graphical = self.has_display();
        }
        replace(&mut self.is_graphical, table.graphical);
        replace(&mut self.open_urls, table.open_urls);
        replace(&mut self.files, table.files);
        replace(&mut self.paste, table.paste);
        replace(&mut self.paste_as, table.paste_as);
        add_up(&mut self.talk, table.talk);
        add_up(&mut self.callback_ports, table.callback_ports);
    }

    pub fn grants(&self, socket: Socket) -> bool {
        self.sockets.iter().any(|granted| granted.value == socket)
    }

    pub fn has_display(&self) -> bool {
        self.grants(Socket::Wayland) || self.grants(Socket::X11)
    }

    /// `confines`: the user's compositor has Wayland's security-context protocol.
    pub fn in_words(&self, confines: bool) -> Vec<String> {
        let socket = |socket: &Sourced<Socket>| match socket.value {
            Socket::Wayland if confines => {
                "Wayland: its own windows, and the clipboard; your compositor is told that it is boxed (security-context)"
            }
            Socket::Wayland => {
                "Wayland, UNCONFINED, since no compositor with security-context was found: it may be able to record your screen and clipboard, and type into other windows, which leads out of the box"
            }
            Socket::X11 => {
                "X11, UNCONFINED: it can record other windows, your keystrokes and the clipboard, and type into other windows, which leads out of the box"
            }
            Socket::Audio => {
                "sound: it can also record the microphone and other apps, use PipeWire's cameras, and load modules into your sound server, which can lead out of the box"
            }
            Socket::Gpu => {
                "the GPU, which opens its driver to it, and a description of your hardware"
            }
            Socket::SshAgent => {
                "your ssh-agent: it can sign with each key there, and so log in as you, but not read them"
            }
        };
        let mut lines: Vec<String> = self.sockets.iter().map(socket).map(Into::into).collect();
        lines.extend(self.has_display().then(|| "read your fonts, icons and themes".into()));
        lines.extend(self.is_graphical.then(|| match self.files {
            FileAccess::Write => "read and write the files that you open with it".into(),
            FileAccess::Read => "read the files that you open with it".into(),
        }));
        lines.extend(self.talk.iter().map(|name| match name.is_notifications() {
            true => "show notifications".into(),
            false => {
                format!("talk to {name} on the session bus, which acts for it as it would for you")
            }
        }));
        lines.extend(self.open_urls.then(|| {
            "open links to its allowed hosts in your browser, and take a login's answer from it"
                .into()
        }));
        lines.extend(self.paste.then(|| {
            "get an image that you paste with Ctrl-V, and read a file that you drop on its terminal".into()
        }));
        let ports = self.callback_ports.iter();
        lines.extend(ports.map(|port| format!("take a login's answer on localhost:{port}")));
        lines
    }
}
