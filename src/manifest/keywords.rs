//! The values that are one of a few words.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::shown;

macro_rules! keyword {
    ($name:ident { $($variant:ident = $word:literal),+ }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant),+ }

        impl $name {
            const WORDS: &[&str] = &[$($word),+];
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(Error::new(format!("unknown value `{}`", shown(text)))
                        .hint(format!("the values here are `{}`", Self::WORDS.join("`, `")))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        serde_as_text!($name);
    };
}

keyword!(HomeMode { Persistent = "persistent", Project = "project", Tmpfs = "tmpfs" });
keyword!(ProjectAccess { Write = "write", Read = "read", None = "none", Review = "review" });
keyword!(GitAccess { Read = "read", Commit = "commit", Write = "write" });
keyword!(DotenvMode { Empty = "empty", StandIn = "standin" });
keyword!(NetworkMode { Proxy = "proxy", None = "none", Host = "host" });
keyword!(Runtime { Native = "native", Bwrap = "bwrap", Runc = "runc", Gvisor = "gvisor" });
keyword!(Socket { Wayland = "wayland", X11 = "x11", Audio = "audio", Gpu = "gpu", SshAgent = "ssh-agent" });
keyword!(Preset { Strict = "strict", Work = "work" });
keyword!(TokenKind { Access = "access_token", Refresh = "refresh_token", Id = "id_token", ApiKey = "api_key" });
keyword!(PasteAs { Clipboard = "clipboard", Path = "path" });
keyword!(FileAccess { Write = "write", Read = "read" });

/// The values of the flag with this name, where it has only a few.
pub fn words_for(flag: &str) -> Option<&'static [&'static str]> {
    match flag {
        "network" => Some(NetworkMode::WORDS),
        "preset" => Some(Preset::WORDS),
        "home" => Some(HomeMode::WORDS),
        "git" => Some(GitAccess::WORDS),
        "dotenv" => Some(DotenvMode::WORDS),
        "runtime" => Some(Runtime::WORDS),
        "socket" => Some(Socket::WORDS),
        _ => None,
    }
}
