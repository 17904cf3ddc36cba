//! Signing a box's commit or tag outside, as the user's git would.

use super::requests::Answer;
use super::steps::history;
use super::users_git::UsersGit;
use crate::error::{Context, Error, Result};
use crate::project::git::config::expand;
use crate::project::git::payload::Payload;
use crate::text::shown;

pub fn sign(git: &UsersGit<'_>, bytes: &[u8], payload: &Payload<'_>) -> Result<Answer> {
    let identity = git.git(&["var", "GIT_COMMITTER_IDENT"], None)?.or_error("git var")?.output;
    let user = identity.split_inclusive('>').next().unwrap_or_default();
    // Some agents put their own name after the user's.
    let with_app = user.replacen(" <", &format!(" ({}) <", git.steps.launch.policy.app), 1);
    let is_user = |person: &str| person == user || person == with_app;
    let refuse = |person: &str| {
        Error::new(format!(
            "only what is by {} is signed, and this is by {}",
            shown(user),
            shown(person)
        ))
        .hint("leave user.name and user.email as they are, or use `--no-gpg-sign`")
    };
    if !is_user(payload.signer) {
        return Err(refuse(payload.signer));
    }
    if let Some((author, time)) = payload.author.filter(|(author, _)| !is_user(author)) {
        // A rebase or a cherry-pick keeps the author and the time of a commit that the user has.
        let args =
            ["log", "--all", "--no-mailmap", "-F", "--date=raw", "--format=%H %an <%ae> %ad"];
        let known = git.git(&[&args[..], &[&format!("--author={author}")]].concat(), None)?;
        let of_apps = history(git.steps.launch, git.steps.repository).commits;
        let is_original = |(commit, authored): (&str, &str)| {
            authored == format!("{author} {time}")
                && !of_apps.values().flatten().any(|it| it == commit)
        };
        if !known.output.lines().filter_map(|line| line.split_once(' ')).any(is_original) {
            return Err(refuse(author));
        }
    }

    let (format, key) = (git.setting("gpg.format")?, git.setting("user.signingkey")?);
    let format = format.unwrap_or("openpgp".into());
    let mut program = git.setting(&format!("gpg.{format}.program"))?;
    if format == "openpgp" && program.is_none() {
        program = git.setting("gpg.program")?;
    }
    let default = match &*format {
        "openpgp" => "gpg",
        "x509" => "gpgsm",
        "ssh" => return with_ssh(git, program.as_deref().unwrap_or("ssh-keygen"), key, bytes),
        _ => return Err(Error::new(format!("git knows no gpg.format {}", shown(format)))),
    };
    let mut gpg = git.command(program.as_deref().unwrap_or(default))?;
    gpg.args(["--status-fd=2", "-bsau", key.as_deref().unwrap_or(user)]);
    let output = git.run(&mut gpg, Some(bytes))?.or_error("signing")?.output;
    Ok(Answer { output, ..Answer::default() })
}

fn with_ssh(
    git: &UsersGit<'_>,
    program: &str,
    mut key: Option<String>,
    bytes: &[u8],
) -> Result<Answer> {
    if key.is_none()
        && let Some(command) = git.setting("gpg.ssh.defaultkeycommand")?
        && let Some((program, arguments)) = shlex::split(&command).unwrap_or_default().split_first()
    {
        let keys =
            git.run(git.command(program)?.args(arguments), None)?.or_error("finding a key")?;
        key = keys.output.lines().next().map(Into::into);
    }
    let key = key.ok_or(Error::new("your git config names no key").hint("set user.signingKey"))?;
    let mut keygen = git.command(program)?;
    keygen.args(["-Y", "sign", "-n", "git", "-f"]);
    match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
        Some(public) => keygen.arg(git.write("key", public.as_bytes())?).arg("-U"),
        None => {
            let (top, home) =
                (&git.steps.repository.work_tree, &git.steps.launch.machine.dirs.home);
            keygen.arg(expand(key.as_ref(), top, home))
        }
    };
    let file = git.write("payload", bytes)?;
    git.run(keygen.arg(&file), None)?.or_error("signing")?;
    let output = std::fs::read_to_string(file.with_extension("sig"));
    Ok(Answer { output: output.context("cannot read the signature")?, ..Answer::default() })
}
