//! An app's own flags whose value is a directory.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::names::serde_as_text;
use crate::text::shown;

const SEVERAL: &str = "...";

/// `--flag`, or `--flag...` for one that takes every word up to the next flag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathFlag {
    name: String,
    takes_several: bool,
}

impl PathFlag {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The words that are this flag's values. After `--` there are no flags.
    pub fn values_in<'a>(&self, arguments: &'a [OsString]) -> Vec<&'a OsStr> {
        let is_short = !self.name.starts_with("--") && self.name.len() == 2;
        let (mut values, mut wants_value) = (Vec::new(), false);
        for word in arguments.iter().map(|word| word.as_bytes()).take_while(|word| *word != b"--") {
            if wants_value && !word.starts_with(b"-") {
                values.push(word);
                wants_value = self.takes_several;
                continue;
            }
            let rest = word.strip_prefix(self.name.as_bytes());
            wants_value = rest == Some(b"");
            match rest {
                Some([b'=', value @ ..]) => values.push(value),
                Some(value @ [_, ..]) if is_short => values.push(value),
                _ => {}
            }
        }
        values.into_iter().map(OsStr::from_bytes).collect()
    }
}

impl FromStr for PathFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().trim_end_matches(SEVERAL);
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !(is_plain && name.starts_with('-')) || name.trim_matches('-').is_empty() {
            return Err(Error::new(format!("`{}` is not a flag", shown(text)))
                .hint("write it like \"--add-dir\", or \"--add-dir...\" if it takes several"));
        }
        Ok(Self { name: name.into(), takes_several: text.trim().ends_with(SEVERAL) })
    }
}

impl fmt::Display for PathFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.takes_several { SEVERAL } else { "" })
    }
}

serde_as_text!(PathFlag);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_in_each_spelling_and_nowhere_else() {
        for (flag, line, expected) in [
            ("--dir", "--dir a b --dir=c", "a c"),
            ("--dir...", "x --dir a b -p c --dir d", "a b d"),
            ("--dir", "--directory a --dirs=b -- --dir c", ""),
            ("--dir", "--dir --dir a", "a"),
            ("-C", "-Ca -C b -C=c", "a b c"),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            let found = flag.parse::<PathFlag>().unwrap().values_in(&words);
            assert_eq!(found.join(OsStr::new(" ")), expected, "{flag} in {line}");
        }
    }
}
