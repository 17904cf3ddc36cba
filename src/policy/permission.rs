//! A policy as a set of single permissions, which can be compared with another's.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::origin::Sourced;
use super::{DesktopPolicy, EnvValue, Policy, ProjectPolicy};
use crate::manifest::{
    DotenvMode, Entry, FileAccess, GitAccess, HomeMode, Interpreter, NetworkMode, OAuthTable,
    PathPattern, Place, ProjectAccess,
};
use crate::text::{shown, shown_word};

/// One thing that an app may do. It is displayed so as to follow "it may".
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Permission {
    Run(Vec<String>),
    RunOnRootfs(String),
    BeFetchedFrom(String),
    SeeProgram(String),
    KeepLogin(String),
    ReadLogin(String),
    UseLogin {
        name: String,
        place: String,
    },
    MintWithLogin(String),
    ReadOfTokenReply(String),
    HoldToken(String),
    Adopt(String),
    GetDirectoryOf(String),
    UseDirectory(String),
    SeeDotenvNames,
    ReadDotenvValue(String),
    UseTools,
    StartWithSettings,
    Read(String),
    Write(String),
    ReadVariable(String),
    ReachHostPort(u16),
    Publish(u16),
    UseSocket(String),
    TalkTo(String),
    TakeCallback(u16),
    OpenUrls,
    Paste,
    /// With these arguments, or with any.
    SpeakAcpUnfiltered(Vec<String>),
    ReadOpenedFiles,
    WriteOpenedFiles,
    KeepHome,
    UseOneHome,
    ReadProject,
    ProposeChanges,
    WriteProject,
    WriteWithoutCheckpoints,
    WriteInYoloWithoutCheckpoints,
    Commit,
    Fetch,
    Push(String),
    Sign,
    WriteGit,
    UseNetwork,
    UseHostNetwork,
    Ask,
    UseHostKernel,
    ReadSystem,
    Nest,
    UseSecret {
        name: String,
        host: String,
    },
    UseOtherKeys {
        name: String,
        host: String,
    },
    UseSecretAtGateway {
        name: String,
        setting: String,
    },
    GetGatewayArgument(String),
    GiveSecret {
        name: String,
        program: String,
    },
    BeExported(String),
    StartWithout(String),
    /// `despite` is an earlier pattern that this exception overrules.
    SeeInProject {
        pattern: String,
        despite: Option<String>,
    },
    ChangeInProject {
        pattern: String,
        despite: Option<String>,
    },
    SetVariable {
        name: String,
        value: String,
    },
    Seed {
        path: String,
        text: String,
    },
    GetYoloArgument(String),
}

/// All of a policy that affects a box, but for its hosts, its limits and the size of its tmpfs.
#[derive(Default, Serialize)]
pub struct Permissions {
    pub granted: BTreeSet<Permission>,
    /// Those that an app would have by default, and that this policy takes away.
    pub withheld: BTreeSet<Permission>,
    /// These allow nothing, but can change what the app does with what it is allowed.
    pub settings: BTreeSet<Permission>,
}

impl Permissions {
    pub fn of(policy: &Policy) -> Self {
        use Permission::*;
        // Field by field, so that a new one cannot be forgotten here.
        let Policy {
            app: _,
            summary: _,
            note: _,
            // These two only choose layers.
            preset: _,
            here: _,
            command,
            yolo,
            yolo_after,
            yolo_is_on: _,
            acp,
            path_flags: _,
            sources,
            min_version: _,
            interpreter,
            needs,
            home,
            login,
            hide_login: _,
            oauth: _,
            no_export,
            settings: own_settings,
            with_settings,
            elsewhere,
            adopt,
            // It only says what a copy of the home may go without.
            cache: _,
            seeds,
            project,
            grants,
            env,
            chosen_variables: _,
            stop_if_set,
            // These three follow from the rest.
            gateways: _,
            unhonoured: _,
            withdrawn_secrets: _,
            network,
            ask,
            // It allows nothing, and denies nothing.
            no_ask: _,
            // These four are compared by what they allow, not by how they are written.
            hosts: _,
            fallback: _,
            tmpfs_size: _,
            limits: _,
            secrets,
            secret_sources: _,
            host_ports,
            publish,
            desktop,
            nested,
            runtime,
            rootfs,
            user_tools,
        } = policy;
        let mut all = Self::default();
        all.add_project(project);
        all.add_desktop(desktop);
        all.add_hidden_logins(policy);
        let Self { granted, withheld, settings } = &mut all;

        granted.insert(Run(command.clone()));
        granted.extend(acp.program.iter().map(|name| Run(vec![name.to_string()])));
        granted.insert(rootfs.as_ref().map_or(ReadSystem, |name| RunOnRootfs(name.to_string())));
        granted.extend(sources.iter().map(|source| BeFetchedFrom(without_version(&source.place))));
        let of_interpreter = interpreter.as_ref().and_then(Interpreter::package);
        granted.extend(of_interpreter.map(|source| BeFetchedFrom(source.to_string())));
        granted.extend(needs.iter().map(|name| SeeProgram(name.to_string())));
        granted.extend(login.iter().map(|part| KeepLogin(part.to_string())));
        granted.extend(adopt.iter().map(|path| Adopt(path.to_string())));
        granted.extend(own_settings.iter().map(|part| Adopt(part.to_string())));
        granted.extend(elsewhere.iter().map(|(dir, other)| Adopt(format!("{dir} (at {other})"))));
        let path_flags = policy.granted_path_flags().iter();
        granted.extend(path_flags.map(|flag| GetDirectoryOf(flag.name().into())));
        granted.extend(host_ports.iter().copied().map(ReachHostPort));
        granted.extend(publish.iter().copied().map(Publish));
        for Sourced { value: grant, .. } in grants {
            granted.insert(Read(grant.path.to_string()));
            if grant.writable {
                granted.insert(Write(grant.path.to_string()));
            }
        }
        for (name, value) in env {
            match value {
                EnvValue::Passed => granted.insert(ReadVariable(name.to_string())),
                EnvValue::Set(value) => {
                    settings.insert(SetVariable { name: name.to_string(), value: value.clone() })
                }
            };
        }
        for (name, secret) in secrets {
            for host in &secret.hosts {
                granted.insert(UseSecret { name: name.to_string(), host: host.to_string() });
                if !secret.exclusive {
                    granted.insert(UseOtherKeys { name: name.to_string(), host: host.to_string() });
                }
            }
            for setting in secret.gateway_settings(name) {
                granted.insert(UseSecretAtGateway {
                    name: name.to_string(),
                    setting: setting.to_string(),
                });
            }
            granted.extend(secret.base_url_args.iter().cloned().map(GetGatewayArgument));
            for program in &secret.programs {
                granted.insert(GiveSecret { name: name.to_string(), program: program.to_string() });
            }
        }

        withheld.extend(login.iter().chain(no_export).map(|part| BeExported(part.to_string())));
        withheld.extend(stop_if_set.iter().map(|setting| StartWithout(setting.to_string())));
        match acp.always {
            Some(true) => withheld.insert(SpeakAcpUnfiltered(Vec::new())),
            Some(false) => granted.insert(SpeakAcpUnfiltered(Vec::new())),
            None => false,
        };
        let spellings =
            acp.aliases.iter().map(|alias| vec![alias.clone()]).chain([acp.arguments.clone()]);
        withheld.extend(spellings.filter(|words| !words.is_empty()).map(SpeakAcpUnfiltered));
        for (path, text) in seeds {
            settings.insert(Seed { path: path.to_string(), text: text.clone() });
        }
        settings.extend(yolo.iter().cloned().map(GetYoloArgument));
        settings.extend(yolo_after.values().flatten().map(|word| GetYoloArgument(word.0.clone())));

        if *home == HomeMode::Project {
            all.withheld.insert(UseOneHome);
        }
        all.grant_if(*home != HomeMode::Tmpfs, KeepHome);
        all.grant_if(network.value != NetworkMode::None, UseNetwork);
        all.grant_if(network.value == NetworkMode::Host, UseHostNetwork);
        all.grant_if(ask.value, Ask);
        all.grant_if(runtime.support().host_kernel, UseHostKernel);
        all.grant_if(*with_settings, StartWithSettings);
        all.grant_if(*nested, Nest);
        all.grant_if(*user_tools, UseTools);
        all
    }

    fn grant_if(&mut self, is_granted: bool, permission: Permission) {
        if is_granted {
            self.granted.insert(permission);
        }
    }

    fn add_project(&mut self, project: &ProjectPolicy) {
        use Permission::*;
        // A private copy shows no more than the file does, and changes nothing on the host.
        let ProjectPolicy {
            access,
            git,
            git_fetch: _,
            git_push: _,
            git_sign: _,
            dir: _,
            hide,
            protect,
            private: _,
            add_dirs,
            dotenv,
            reveal,
            checkpoint,
        } = project;
        if *checkpoint == Some(true) {
            self.withheld.insert(WriteWithoutCheckpoints);
        }
        self.grant_if(*checkpoint == Some(false), WriteInYoloWithoutCheckpoints);
        self.granted.extend(add_dirs.iter().map(|dir| UseDirectory(dir.value.to_string())));
        if *dotenv == DotenvMode::StandIn {
            self.granted.insert(SeeDotenvNames);
            self.granted.extend(reveal.iter().map(|name| ReadDotenvValue(name.to_string())));
        }
        self.grant_if(*access != ProjectAccess::None, ReadProject);
        self.grant_if(
            matches!(access, ProjectAccess::Write | ProjectAccess::Review),
            ProposeChanges,
        );
        self.grant_if(*access == ProjectAccess::Write, WriteProject);
        self.grant_if(*git != GitAccess::Read, Commit);
        self.grant_if(project.may_fetch(), Fetch);
        self.granted.extend(project.pushable_branches().iter().map(|it| Push(it.to_string())));
        self.grant_if(project.may_sign(), Sign);
        self.grant_if(*git == GitAccess::Write, WriteGit);
        self.add_patterns(hide, |pattern, despite| SeeInProject { pattern, despite });
        self.add_patterns(protect, |pattern, despite| ChangeInProject { pattern, despite });
    }

    /// The last word on a path counts, so an exception overrules every pattern before it.
    fn add_patterns(
        &mut self,
        entries: &[Sourced<Entry<PathPattern>>],
        permission: fn(String, Option<String>) -> Permission,
    ) {
        let mut earlier: Vec<String> = Vec::new();
        for entry in entries {
            let pattern = entry.value.value().as_str().to_owned();
            if let Entry::Add(_) = entry.value {
                self.withheld.insert(permission(pattern.clone(), None));
                earlier.push(pattern);
            } else {
                for overruled in &earlier {
                    self.granted.insert(permission(pattern.clone(), Some(overruled.clone())));
                }
                self.granted.insert(permission(pattern, None));
            }
        }
    }

    fn add_hidden_logins(&mut self, policy: &Policy) {
        use Permission::*;
        for (name, table) in policy.hidden_logins() {
            let OAuthTable { token_url, hosts, refuse, public, stored } = table;
            for place in hosts.iter().map(ToString::to_string).chain([token_url.to_string()]) {
                self.granted.insert(UseLogin { name: name.to_string(), place });
            }
            self.granted.extend(public.iter().cloned().map(ReadOfTokenReply));
            self.withheld.insert(ReadLogin(name.to_string()));
            self.withheld.extend(refuse.iter().map(|rule| MintWithLogin(rule.to_string())));
            self.withheld.extend(stored.values().flatten().map(|key| HoldToken(key.to_string())));
        }
    }

    fn add_desktop(&mut self, desktop: &DesktopPolicy) {
        use Permission::*;
        let DesktopPolicy {
            sockets,
            talk,
            open_urls,
            callback_ports,
            is_graphical,
            files,
            paste,
            paste_as: _,
        } = desktop;
        self.granted.extend(sockets.iter().map(|socket| UseSocket(socket.value.to_string())));
        self.granted.extend(talk.iter().map(|name| TalkTo(name.to_string())));
        self.granted.extend(callback_ports.iter().map(|port| TakeCallback(port.0)));
        self.grant_if(*open_urls, OpenUrls);
        self.grant_if(*paste, Paste);
        self.grant_if(*is_graphical, ReadOpenedFiles);
        self.grant_if(*is_graphical && *files == FileAccess::Write, WriteOpenedFiles);
    }
}

/// The address of an archive's next release differs only in its numbers, so each becomes `N`.
fn without_version(place: &Place) -> String {
    let Place::Archive { url, .. } = place else { return place.to_string() };
    let parts =
        url.path.split(|c: char| c.is_ascii_digit()).filter(|part| !matches!(*part, "" | "."));
    format!("{}{}", url.authority(), parts.collect::<Vec<_>>().join("N"))
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Permission::*;
        let in_project = |verb, pattern: &str, despite: &Option<String>| match despite {
            Some(earlier) => {
                format!("{verb} the project's {}, despite {}", shown(pattern), shown(earlier))
            }
            None => format!("{verb} the project's {}", shown(pattern)),
        };
        f.write_str(&match self {
            Run(words) => {
                format!("run {}", words.iter().map(shown_word).collect::<Vec<_>>().join(" "))
            }
            RunOnRootfs(name) => format!("run on the root filesystem {name}"),
            BeFetchedFrom(place) => format!("be fetched from {place}"),
            SeeProgram(name) => format!("see your program {name}"),
            KeepLogin(path) => format!("keep ~/{} through `reset --keep-login`", shown(path)),
            ReadLogin(name) => format!("read its login {name}"),
            UseLogin { name, place } => format!("use its hidden login {name} at {}", shown(place)),
            MintWithLogin(rule) => format!("get another credential from {}", shown(rule)),
            ReadOfTokenReply(member) => format!("read `{}` in a login's reply", shown(member)),
            HoldToken(key) => format!("have a real token in ~/{}", shown(key)),
            Adopt(path) => format!("get your ~/{} from `adopt`", shown(path)),
            GetDirectoryOf(flag) => format!("use the directories that you name with {flag}"),
            UseDirectory(path) => format!("use {} as it does the project", shown(path)),
            SeeDotenvNames => "see the names in the project's dotenv files".into(),
            ReadDotenvValue(name) => format!("read {name} in the project's dotenv files"),
            StartWithSettings => "start with copies of your settings".into(),
            UseTools => "use your toolchains and their settings".into(),
            Read(path) => format!("read {}", shown(path)),
            Write(path) => format!("write {}", shown(path)),
            ReadVariable(name) => format!("read your ${name}"),
            ReachHostPort(port) => format!("reach this machine's localhost:{port}"),
            Publish(port) => format!("serve on this machine's localhost:{port}"),
            UseSocket(socket) => format!("use the socket {socket}"),
            TalkTo(name) => format!("talk to {name} on the session bus"),
            TakeCallback(port) => format!("take a login's answer on localhost:{port}"),
            OpenUrls => "open links in your browser".into(),
            ReadOpenedFiles => "read the files that you open with it".into(),
            WriteOpenedFiles => "write the files that you open with it".into(),
            KeepHome => "keep a home between runs".into(),
            Paste => "get the images that you paste, and read the files that you drop on it".into(),
            SpeakAcpUnfiltered(words) if words.is_empty() => {
                "speak ACP to an editor unfiltered".into()
            }
            SpeakAcpUnfiltered(words) => {
                format!("speak ACP to an editor unfiltered, given {}", shown(words.join(" ")))
            }
            UseOneHome => "use one home, with one history, in all projects".into(),
            ReadProject => "read the project".into(),
            ProposeChanges => "propose changes to the project".into(),
            WriteProject => "write the project".into(),
            WriteWithoutCheckpoints => "write the project without checkpoints".into(),
            WriteInYoloWithoutCheckpoints => "go without checkpoints even in yolo mode".into(),
            Commit => "commit to the project's branches".into(),
            Fetch => "have your git fetch from the project's remotes".into(),
            Push(pattern) => format!("have your git push to the branches {}", shown(pattern)),
            Sign => "have its commits and tags signed with your key".into(),
            WriteGit => "write .git, and so plant hooks".into(),
            UseNetwork => "use the network".into(),
            UseHostNetwork => "reach ALL of the network, unfiltered".into(),
            Ask => "ask you for hosts that no rule decides".into(),
            UseHostKernel => "run on your own kernel".into(),
            ReadSystem => "read your system directories".into(),
            Nest => "build sandboxes of its own".into(),
            UseSecret { name, host } => format!("use your {name} at {host}"),
            UseOtherKeys { name, host } => format!("use keys other than {name} at {host}"),
            UseSecretAtGateway { name, setting } => {
                format!("use your {name} at a gateway that your {} names", shown(setting))
            }
            GetGatewayArgument(word) => format!("get {} when it has a gateway", shown_word(word)),
            GiveSecret { name, program } => format!("have {name} given to {}", shown(program)),
            BeExported(path) => format!("have ~/{} exported", shown(path)),
            StartWithout(setting) => format!("start though your {} is dropped", shown(setting)),
            SeeInProject { pattern, despite } => in_project("see", pattern, despite),
            ChangeInProject { pattern, despite } => in_project("change", pattern, despite),
            SetVariable { name, value } => format!("set {name}={}", shown_word(value)),
            Seed { path, text } => {
                format!("start with ~/{} saying {}", shown(path), shown_word(text))
            }
            GetYoloArgument(word) => format!("get {} from --yolo", shown_word(word)),
        })
    }
}
