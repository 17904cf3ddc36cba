//! The `Exec` key of a desktop entry, whose words are escaped twice: as arguments, and as a string.

use std::path::Path;

use crate::names::EnvName;

/// The codes for which a launcher puts in files or addresses.
const FILE_CODES: [char; 4] = ['f', 'F', 'u', 'U'];

/// Each word still has its `%` codes.
pub fn words(value: &str) -> Option<Vec<String>> {
    let unescaped = unescaped(value);
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut letters = unescaped.chars();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None, ' ' | '\t' | '\n') => words.extend(word.take()),
            // Launchers take single quotes too, though the format has none.
            (None, '"' | '\'') => (quote, word) = (Some(letter), word.or(Some(String::new()))),
            (Some(opened), _) if opened == letter => quote = None,
            (None | Some('"'), '\\') => word.get_or_insert_default().push(letters.next()?),
            _ => word.get_or_insert_default().push(letter),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// The name of the program that the line runs, be it through `env`, and its arguments.
pub fn command(words: &[String]) -> Option<(&str, &[String])> {
    let (first, arguments) =
        words[words.iter().position(|word| !is_prelude(word))?..].split_first()?;
    Some((first.rsplit('/').next()?, arguments))
}

/// What the line sets through `env`, as flags of `appbox run`.
pub fn variable_flags(words: &[String]) -> String {
    let mut flags = String::new();
    for word in words.iter().take_while(|word| is_prelude(word)) {
        if word.split_once('=').is_some_and(|(name, _)| name.parse::<EnvName>().is_ok()) {
            // A launcher's files do not belong in a variable.
            flags.extend(argument(word, &mut true).map(|word| format!(" --env {word}")));
        }
    }
    flags
}

fn is_prelude(word: &str) -> bool {
    word.contains('=') || Path::new(word).ends_with("env")
}

/// The word with no code but one for files, which a line may have only once. `None` if nothing is left.
pub fn argument(word: &str, has_files: &mut bool) -> Option<String> {
    // The app's name, which is often an option's value.
    if word == "%c" {
        return Some(word.into());
    }
    let (mut text, mut code) = (String::new(), None);
    let mut letters = word.chars();
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()) {
            None | Some(Some('%')) => text.push(letter),
            Some(Some(letter)) if FILE_CODES.contains(&letter) && !*has_files => {
                (code, *has_files) = (Some((text.len(), letter)), true);
            }
            Some(_) => {}
        }
    }
    let spelt = |text: &str| if text.is_empty() { String::new() } else { quoted_if_need_be(text) };
    match code {
        Some((at, letter)) => {
            Some(format!("{}%{letter}{}", spelt(&text[..at]), spelt(&text[at..])))
        }
        None => (!text.is_empty() || word.is_empty()).then(|| quoted_if_need_be(&text)),
    }
}

fn quoted_if_need_be(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=/.:,+@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) { text.into() } else { quoted(text) }
}

pub fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '\\' => r"\\\\".into(),
        '"' | '`' | '$' => format!(r"\\{c}"),
        '%' => "%%".into(),
        '\n' => r"\n".into(),
        _ if c.is_control() => " ".into(),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// Undoes the escapes that any string in a desktop entry may have.
fn unescaped(value: &str) -> String {
    let (mut text, mut letters) = (String::new(), value.chars());
    while let Some(letter) = letters.next() {
        let escaped = if letter == '\\' { letters.next() } else { None };
        match escaped {
            None | Some('\\') => text.push(letter),
            Some('s') => text.push(' '),
            Some('t') => text.push('\t'),
            Some('n' | 'r') => text.push('\n'),
            Some(other) => text.extend(['\\', other]),
        }
    }
    text
}
