//! The flags that mirror the manifest.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::output;
use crate::dirs::Dirs;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::launch::{self, git::Tasks};
use crate::manifest::{Acp, Entry, GitAccess, HomeMode, Layer, ProjectAccess, Text};
use crate::names::{UserPath, WorktreeName};
use crate::text::shown;
use crate::tree;

/// It holds flags for a launch that a shim starts.
const VARIABLE: &str = "APPBOX_FLAGS";

// These are the headings in `--help`.
const ALL: &str = "A whole box at once";
const NETWORK: &str = "Network";
const KEYS: &str = "Variables and secrets";
const FILES: &str = "Files";
const GIT: &str = "Committing, reviewing and undoing";
const HOME: &str = "The app's home";
const DESKTOP: &str = "Desktop and editors";
const LIMITS: &str = "Limits";
const RUNTIME: &str = "What runs, and on what";

#[derive(clap::Args, Default, PartialEq)]
#[command(
    after_help = "A value that starts with ! takes an entry away, and =false turns a switch off."
)]
pub struct Flags {
    /// strict (only what the manifest asks for), or work (also packages, asking, commits, signing, pushes, checkpoints and pasting)
    #[arg(long, help_heading = ALL, value_name = "NAME", overrides_with = "preset")]
    preset: Option<String>,
    /// Add the arguments with which the app stops asking for permission
    #[arg(long, help_heading = ALL, overrides_with = "yolo")]
    yolo: bool,

    /// Allow a host: example.com, *.example.com, example.com:22, 'GET example.com/docs/**', @llm or *
    #[arg(long, help_heading = NETWORK, value_name = "HOST")]
    pub allow_host: Vec<String>,
    /// Deny a host, whatever allows it
    #[arg(long, help_heading = NETWORK, value_name = "HOST")]
    pub deny_host: Vec<String>,
    /// Have a connection that no rule decides wait for your answer
    #[arg(long, help_heading = NETWORK, switch = "ask")]
    ask: Option<bool>,
    /// Make this machine's localhost:PORT reachable inside
    #[arg(long, help_heading = NETWORK, value_name = "PORT")]
    host_port: Vec<String>,
    /// Serve the box's PORT on this machine's localhost
    #[arg(long, help_heading = NETWORK, value_name = "PORT")]
    publish: Vec<String>,
    /// proxy (only allowed hosts), none, or host (everything, unfiltered)
    #[arg(long, help_heading = NETWORK, value_name = "MODE", overrides_with = "network")]
    network: Option<String>,

    /// Pass a variable in, or set it
    #[arg(long, help_heading = KEYS, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Let the app use the secret NAME at HOST, without closing its providers
    #[arg(long, help_heading = KEYS, value_name = "NAME=HOST")]
    secret: Vec<String>,
    /// What hidden dotenv files hold: empty (nothing), or standin (their names, with harmless values)
    #[arg(long, help_heading = KEYS, value_name = "MODE", overrides_with = "dotenv")]
    dotenv: Option<String>,
    /// Keep this variable's real value in the stand-ins; implies --dotenv standin
    #[arg(long, help_heading = KEYS, value_name = "NAME")]
    reveal: Vec<String>,
    /// Keep the tokens of the app's login outside the box, and give it placeholders
    #[arg(long, help_heading = KEYS, switch = "hide_login")]
    hide_login: Option<bool>,

    /// Let the app read a file or directory
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    read: Vec<OsString>,
    /// Let the app read and write a file or directory
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    write: Vec<OsString>,
    /// Give the app another directory under the project's rules, with its secrets hidden
    #[arg(long, help_heading = FILES, value_name = "DIR")]
    add_dir: Vec<OsString>,
    /// Hide more of the project, in gitignore syntax
    #[arg(long, help_heading = FILES, value_name = "PATTERN")]
    hide: Vec<String>,
    /// Make more of the project read-only, in gitignore syntax
    #[arg(long, help_heading = FILES, value_name = "PATTERN")]
    protect: Vec<String>,
    /// Use DIR as the project, instead of the work tree around the current directory
    #[arg(long, help_heading = FILES, value_name = "DIR", overrides_with_all = ["project", "no_project"])]
    project: Option<OsString>,
    /// Run without a project
    #[arg(long, help_heading = FILES, overrides_with = "no_project")]
    no_project: bool,
    /// Give the app your toolchains and their settings, as is the default
    #[arg(long, help_heading = FILES, switch = "user_tools")]
    user_tools: Option<bool>,

    /// read (.git is read-only), commit (only its commits come across), or write (it can plant hooks)
    #[arg(long, help_heading = GIT, value_name = "ACCESS", overrides_with = "git")]
    git: Option<String>,
    /// Have your own git fetch for the app, from the project's remotes; implies --git commit
    #[arg(long, help_heading = GIT, switch = "git_fetch")]
    git_fetch: Option<bool>,
    /// Have it push to the branches that match, such as 'agent/*'; implies --git-fetch
    #[arg(long, help_heading = GIT, value_name = "PATTERN")]
    git_push: Vec<String>,
    /// Have the app's commits and tags signed as yours would be; implies --git commit
    #[arg(long, help_heading = GIT, switch = "git_sign")]
    git_sign: Option<bool>,
    /// Run in a worktree of its own, on the branch agent/NAME, made if need be; implies --git commit
    #[arg(long, help_heading = GIT, value_name = "NAME", overrides_with = "worktree", conflicts_with = "no_project")]
    worktree: Option<String>,
    /// Save the project before and during the run, for `changes` and `undo`, as yolo mode does
    #[arg(long, help_heading = GIT, switch = "checkpoint")]
    checkpoint: Option<bool>,
    /// Leave the project as it is, and keep the app's changes for `diff` and `apply`
    #[arg(long, help_heading = GIT, switch = "review", conflicts_with = "no_project")]
    review: Option<bool>,

    /// persistent (one home for all projects), project (one for each), or tmpfs (as --ephemeral)
    #[arg(long, help_heading = HOME, value_name = "MODE", overrides_with_all = ["home", "ephemeral"])]
    home: Option<String>,
    /// Use an empty home that is gone when the app exits
    #[arg(long, help_heading = HOME, overrides_with = "ephemeral")]
    ephemeral: bool,
    /// Start a tmpfs home with copies of your settings for the app
    #[arg(long, help_heading = HOME, switch = "with_settings")]
    with_settings: Option<bool>,

    /// Let in an image that you paste with Ctrl-V, and a file that you drop on the terminal
    #[arg(long, help_heading = DESKTOP, switch = "paste")]
    paste: Option<bool>,
    /// Let the app open links to its allowed hosts in your browser
    #[arg(long, help_heading = DESKTOP, switch = "open_urls")]
    open_urls: Option<bool>,
    /// Take a login's answer on this machine's localhost:PORT, if that is free
    #[arg(long, help_heading = DESKTOP, value_name = "PORT")]
    callback_port: Vec<String>,
    /// Grant wayland, x11, audio, gpu or ssh-agent
    #[arg(long, help_heading = DESKTOP, value_name = "SOCKET")]
    socket: Vec<String>,
    /// Let the app talk to NAME on the session bus
    #[arg(long, help_heading = DESKTOP, value_name = "NAME")]
    talk: Vec<String>,
    /// Start the app for an editor's Agent Client Protocol, and keep the editor from acting for it
    #[arg(long, help_heading = DESKTOP, switch = "acp")]
    acp: Option<bool>,

    /// Limit the box's memory, as in 4G; none lifts this or any other limit
    #[arg(long, help_heading = LIMITS, value_name = "SIZE", overrides_with = "memory")]
    memory: Option<String>,
    /// Limit its processes and threads, as in 2048
    #[arg(long, help_heading = LIMITS, value_name = "COUNT", overrides_with = "processes")]
    processes: Option<String>,
    /// Limit it to the time of so many processors, as in 1.5
    #[arg(long, help_heading = LIMITS, value_name = "COUNT", overrides_with = "cpus")]
    cpus: Option<String>,
    /// End it after this long, as in 2h, and exit with 124
    #[arg(long, help_heading = LIMITS, value_name = "TIME", overrides_with = "time")]
    time: Option<String>,

    /// Run PROGRAM instead of the app's command
    #[arg(long, help_heading = RUNTIME, value_name = "PROGRAM", overrides_with = "command")]
    command: Option<String>,
    /// native, bwrap, runc or gvisor
    #[arg(long, help_heading = RUNTIME, overrides_with = "runtime")]
    runtime: Option<String>,
    /// An imported root filesystem, or host for this machine's system directories
    #[arg(long, help_heading = RUNTIME, overrides_with = "rootfs")]
    rootfs: Option<String>,
    /// Let the app build sandboxes of its own
    #[arg(long, help_heading = RUNTIME, switch = "nested")]
    nested: Option<bool>,
}

trait Switch {
    /// Makes the flag `id` one that `=false` turns off.
    fn switch(self, id: &'static str) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, id: &'static str) -> Self {
        self.value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .hide_possible_values(true)
            .overrides_with(id)
    }
}

/// The words of `APPBOX_FLAGS`. They are checked alone, so that an error can name the variable.
pub fn from_environment() -> Result<Vec<OsString>> {
    let Some(text) = std::env::var_os(VARIABLE) else { return Ok(Vec::new()) };
    let refuse = |why: &str| {
        Error::new(format!("${VARIABLE}: {why}"))
            .hint("it takes the flags of `appbox run`, quoted as in a shell")
            .kind(ErrorKind::Usage)
    };
    let words = shlex::bytes::split(text.as_bytes()).ok_or(refuse("a quote is not closed"))?;
    let words: Vec<OsString> = words.into_iter().map(OsString::from_vec).collect();
    let command = clap::Command::new("").no_binary_name(true).disable_help_flag(true);
    if words.iter().any(|word| word == "--") {
        return Err(refuse("`--` is not a flag"));
    }
    if let Err(error) = <Flags as clap::Args>::augment_args(command).try_get_matches_from(&words) {
        let message = error.to_string();
        let first_line = message.lines().next().unwrap_or_default();
        return Err(refuse(&shown(first_line.trim_start_matches("error: "))));
    }
    Ok(words)
}

impl Flags {
    pub fn into_layer(self, dirs: &Dirs) -> Result<Layer> {
        self.build(dirs).map_err(|error| error.kind(ErrorKind::Usage))
    }

    /// For one run. With `--worktree`, this process moves there.
    pub fn for_launch(mut self, dirs: &Dirs, is_dry: bool) -> Result<Layer> {
        let name = all::<WorktreeName>("--worktree", self.worktree.take().as_slice());
        let name = name.map_err(|error| error.kind(ErrorKind::Usage))?.pop();
        let mut layer = self.into_layer(dirs)?;
        let Some(name) = name else { return Ok(layer) };
        let here = launch::look_around(dirs, layer.project.dir.take(), &output::notice)?;
        let top = Tasks::new(&here).and_then(|tasks| tasks.worktree(&name, !is_dry));
        let top = top.map_err(|error| error.within("--worktree"))?;
        let cwd = here.machine.cwd.as_ref().map(|cwd| cwd.real.as_path());
        let below = cwd.and_then(|cwd| cwd.strip_prefix(&here.facts.project.as_ref()?.root).ok());
        let same_place = below.map(|below| top.join(below));
        let start =
            same_place.filter(|dir| tree::open_without_symlinks(dir).is_ok() && dir.is_dir());
        std::env::set_current_dir(start.as_ref().unwrap_or(&top))
            .context("cannot enter the worktree")?;
        layer.project.dir = Some(UserPath::abbreviating(&top, &dirs.home));
        layer.project.git.get_or_insert(GitAccess::Commit);
        Ok(layer)
    }

    fn build(self, dirs: &Dirs) -> Result<Layer> {
        if self.worktree.is_some() {
            return Err(Error::new("--worktree is for one run, and cannot be saved")
                .hint("APPBOX_FLAGS='--worktree NAME' gives it to a shim"));
        }
        let mut layer = Layer::default();
        layer.preset = all("--preset", self.preset.as_slice())?.pop();
        let network = &mut layer.network;
        network.ask = self.ask;
        network.allow = all("--allow-host", &self.allow_host)?;
        network.deny = all("--deny-host", &self.deny_host)?;
        network.mode = all("--network", self.network.as_slice())?.pop();
        network.host_ports = all("--host-port", &self.host_port)?;
        network.publish = all("--publish", &self.publish)?;

        let desktop = &mut layer.desktop;
        desktop.sockets = all("--socket", &self.socket)?;
        desktop.talk = all("--talk", &self.talk)?;
        desktop.open_urls = self.open_urls;
        desktop.paste = self.paste;
        desktop.callback_ports = all("--callback-port", &self.callback_port)?;

        let paths = |flag, values: &[OsString]| -> Result<Vec<_>> {
            let entry = |value: &OsString| match value.as_bytes().strip_prefix(b"!") {
                Some(rest) => path(dirs, OsStr::from_bytes(rest)).map(Entry::Remove),
                None => path(dirs, value).map(Entry::Add),
            };
            values.iter().map(|value| entry(value).map_err(|error| error.within(flag))).collect()
        };
        layer.filesystem.read = paths("--read", &self.read)?;
        layer.filesystem.write = paths("--write", &self.write)?;

        let project = &mut layer.project;
        project.hide = all("--hide", &self.hide)?;
        project.protect = all("--protect", &self.protect)?;
        project.add_dirs = paths("--add-dir", &self.add_dir)?;
        project.dotenv = all("--dotenv", self.dotenv.as_slice())?.pop();
        project.reveal = all("--reveal", &self.reveal)?;
        project.git = all("--git", self.git.as_slice())?.pop();
        project.git_fetch = self.git_fetch;
        project.git_push = all("--git-push", &self.git_push)?;
        project.git_sign = self.git_sign;
        project.checkpoint = self.checkpoint;
        project.dir = self
            .project
            .map(|dir| path(dirs, &dir))
            .transpose()
            .map_err(|error| error.within("--project"))?;
        let review = self
            .review
            .map(|is_on| if is_on { ProjectAccess::Review } else { ProjectAccess::Write });
        project.access = self.no_project.then_some(ProjectAccess::None).or(review);

        let limits = &mut layer.limits;
        limits.memory = all("--memory", self.memory.as_slice())?.pop();
        limits.processes = all("--processes", self.processes.as_slice())?.pop();
        limits.cpus = all("--cpus", self.cpus.as_slice())?.pop();
        limits.time = all("--time", self.time.as_slice())?.pop();

        for binding in &self.secret {
            add_secret(&mut layer, binding).map_err(|error| error.within("--secret"))?;
        }
        for variable in &self.env {
            match variable.split_once('=') {
                Some((name, value)) => {
                    drop(layer.env.set.insert(one("--env", name)?, Text(value.into())))
                }
                None => {
                    let entry: Entry<_> = one("--env", variable)?;
                    layer.env.set.remove(entry.value());
                    layer.env.pass.push(entry);
                }
            }
        }
        layer.home.mode = all("--home", self.home.as_slice())?
            .pop()
            .or(self.ephemeral.then_some(HomeMode::Tmpfs));
        layer.home.hide_login = self.hide_login;
        layer.home.with_settings = self.with_settings;
        layer.sandbox.nested = self.nested;
        layer.sandbox.user_tools = self.user_tools;
        layer.sandbox.runtime = all("--runtime", self.runtime.as_slice())?.pop();
        layer.sandbox.rootfs = all("--rootfs", self.rootfs.as_slice())?.pop();
        layer.command = self.command.map(|program| vec![Text(program)].try_into()).transpose()?;
        layer.acp = self.acp.map(Acp::Always);
        layer.always_yolo = self.yolo.then_some(true);
        Ok(layer)
    }
}

/// No error here repeats the text, since people will put a value after the `=`.
fn add_secret(layer: &mut Layer, binding: &str) -> Result<()> {
    let malformed = |_| {
        Error::new("that is not a variable's name and a site").hint(
            "write it like GH_TOKEN=github.com; the value comes from that variable, or from `appbox secret set`",
        )
    };
    let (name, host) = binding.split_once('=').unwrap_or((binding, ""));
    match name.parse().map_err(malformed)? {
        Entry::Remove(name) if host.is_empty() => layer.env.pass.push(Entry::Remove(name)),
        Entry::Remove(name) => {
            layer
                .secrets
                .entry(name)
                .or_default()
                .hosts
                .push(Entry::Remove(host.parse().map_err(malformed)?));
        }
        Entry::Add(name) => {
            // A token is a valid name for a host too, but has no dot.
            let host = if host.contains('.') { host } else { "" };
            let secret = layer.secrets.entry(name).or_default();
            secret.hosts.push(Entry::Add(host.parse().map_err(malformed)?));
            secret.provider = Some(false);
        }
    }
    Ok(())
}

fn one<T: FromStr<Err = Error>>(flag: &str, value: &str) -> Result<T> {
    value.parse().map_err(|error: Error| error.within(flag))
}

fn all<T: FromStr<Err = Error>>(flag: &str, values: &[String]) -> Result<Vec<T>> {
    values.iter().map(|value| one(flag, value)).collect()
}

/// As a manifest would write it. A shell leaves `~` alone in `--read=~/x`.
pub fn path(dirs: &Dirs, value: &OsStr) -> Result<UserPath> {
    match value.to_str() {
        Some(text)
            if text.is_empty() || Path::new(text).starts_with("~") || text.starts_with('$') =>
        {
            text.parse()
        }
        _ => {
            // The current directory has no links in it, so a leading `..` is simply its parent.
            let mut start = PathBuf::from("/");
            let mut rest = Path::new(value);
            if rest.is_relative() {
                start = std::env::current_dir().context("cannot tell the current directory")?;
                while let Ok(after) = rest.strip_prefix("..") {
                    start.pop();
                    rest = after;
                }
            }
            Ok(UserPath::abbreviating(&start.join(rest), &dirs.home))
        }
    }
}
