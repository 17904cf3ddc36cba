//! The keys that open appbox's menu over an app.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::shown;

/// With Ctrl, these are Backspace, Tab and the two forms of Enter.
const TAKEN: &str = "hijm";

/// A character with Ctrl, and then perhaps a letter or digit. `None` if there is to be no menu.
#[derive(Debug, Clone, Copy)]
pub struct MenuKey(pub Option<(char, Option<char>)>);

impl Default for MenuKey {
    fn default() -> Self {
        Self(Some((']', Some('a'))))
    }
}

impl FromStr for MenuKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let rest = ["ctrl-", "ctrl+"].iter().find_map(|start| lower.strip_prefix(start));
        let has_code =
            |c: char| (c.is_ascii_lowercase() && !TAKEN.contains(c)) || "\\]".contains(c);
        match rest.unwrap_or_default().chars().collect::<Vec<_>>()[..] {
            _ if lower.is_empty() => Ok(Self(None)),
            [first] if has_code(first) => Ok(Self(Some((first, None)))),
            [first, ' ', second] if has_code(first) && second.is_ascii_alphanumeric() => {
                Ok(Self(Some((first, Some(second)))))
            }
            _ => Err(Error::new(format!("`{}` cannot be the menu's key", shown(text))).hint(
                "write it like \"ctrl-] a\" or \"ctrl-g\", or \"\" for none. Ctrl goes with ], \\ or a letter other than h, i, j and m",
            )),
        }
    }
}

impl fmt::Display for MenuKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, second)) = self.0 else { return Ok(()) };
        write!(f, "Ctrl-{}", first.to_ascii_uppercase())?;
        second.map_or(Ok(()), |second| write!(f, " {second}"))
    }
}

serde_as_text!(MenuKey);
