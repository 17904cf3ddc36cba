//! Fetching a secret's value from where the user keeps it. No error here quotes it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Value, store};
use crate::error::{Context, Error, Result};
use crate::machine::Machine;
use crate::manifest::SecretSource;
use crate::names::{EnvName, UserPath};
use crate::policy::ValueSource;
use crate::project::dotenv;
use crate::text::shown;
use crate::tree::{self, SETTINGS_LIMIT};

/// `for_header`: it is going to be put into requests.
pub fn fetch(
    machine: &Machine,
    name: &EnvName,
    source: &ValueSource,
    for_header: bool,
) -> Result<Value> {
    let variable = |name: &EnvName| {
        std::env::var_os(name.as_str())
            .map(OsStringExt::into_vec)
            .ok_or(Error::new("it is not set"))
    };
    let locate = |path: &UserPath| {
        machine.resolve_trusted(&machine.expansions().expand(path)?).map(|resolved| resolved.real)
    };
    let read = |file: &Path| tree::read_trusted(file)?.ok_or(Error::new("it does not exist"));
    let value = match source {
        ValueSource::Store => store::get(&machine.dirs, name)?,
        ValueSource::Given(text) => Value::from_text(text.clone().into_bytes())?,
        ValueSource::Environment => Value::from_text(variable(name)?)?,
        ValueSource::Dotenv(file) => {
            Value::from_text(dotenv::value_in(file, name).unwrap_or_default().into())?
        }
        ValueSource::From(SecretSource::Env(other)) => Value::from_text(variable(other)?)?,
        ValueSource::From(SecretSource::File(path)) => Value::from_text(read(&locate(path)?)?)?,
        ValueSource::From(SecretSource::Command(words)) => {
            let mut output = output_of(machine, &words[0], &words[1..])?;
            // Password managers print their notes on the lines after the password.
            output.truncate(
                output.iter().position(|&byte| for_header && byte == b'\n').unwrap_or(output.len()),
            );
            Value::from_text(output)?
        }
        ValueSource::From(SecretSource::Sops { file, key }) => {
            let file = locate(file)?;
            from_sops(machine, &file, &read(&file)?, key)?
        }
    };
    if for_header && value.expose().contains(char::is_control) {
        return Err(Error::new(
            "the value has a line break or a control character, which no request can carry",
        ));
    }
    Ok(value)
}

/// The plaintext comes through a pipe. `key` is a name at the top, or names joined by dots.
fn from_sops(machine: &Machine, file: &Path, encrypted: &[u8], key: &str) -> Result<Value> {
    // sops goes by the name's suffix, and people call theirs `.env.enc`.
    let has_line =
        |start: &[u8]| encrypted.split(|&byte| byte == b'\n').any(|line| line.starts_with(start));
    let format = if has_line(b"sops_mac=") {
        "dotenv"
    } else if has_line(b"sops:") {
        "yaml"
    } else if has_line(b"[sops]") {
        "ini"
    } else {
        "json"
    };
    let options = ["--decrypt", "--input-type", format, "--output-type", "json"].map(OsStr::new);
    let plain = output_of(machine, "sops", &[&options[..], &[file.as_os_str()]].concat())?;
    let all: serde_json::Value =
        serde_json::from_slice(&plain).map_err(|_| Error::new("sops did not print JSON"))?;
    let text =
        match all.get(key).or_else(|| key.split('.').try_fold(&all, |table, name| table.get(name)))
        {
            // sops leaves a dotenv file's quotes in the value.
            Some(serde_json::Value::String(text)) => {
                let unquoted = ['"', '\'']
                    .into_iter()
                    .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
                unquoted.filter(|_| format == "dotenv").unwrap_or(text).to_owned()
            }
            Some(serde_json::Value::Number(number)) => number.to_string(),
            _ => return Err(Error::new("it has no text under that key")),
        };
    Value::from_text(text.into_bytes())
}

/// This runs on the host, so nothing that a box could have written may have a say in what runs.
fn output_of(machine: &Machine, name: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let mut command = Command::new(machine.trusted_program(name)?);
    command
        .args(arguments)
        .current_dir("/")
        .env("PATH", machine.trusted_path())
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    let step = || format!("cannot run {}", shown(name));
    let mut child = command.spawn().with_context(step)?;
    let mut output = Vec::new();
    let read =
        child.stdout.take().map(|stdout| stdout.take(SETTINGS_LIMIT + 1).read_to_end(&mut output));
    let status = child.wait().with_context(step)?;
    read.transpose().with_context(step)?;
    match status.success() {
        _ if output.len() as u64 > SETTINGS_LIMIT => Err(Error::new("it printed more than 1 MiB")),
        true => Ok(output),
        false => Err(Error::new(format!("it failed ({status})")).hint("run it by hand to see why")),
    }
}
