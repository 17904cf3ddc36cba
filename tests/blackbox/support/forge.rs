//! A place that a world's project can fetch from and push to, by https or by ssh.

use std::os::fd::OwnedFd;
use std::process::Command;

use super::{Authority, Server, World, program};

pub struct Forge {
    pub server: Server,
}

impl Forge {
    pub const PASSWORD: &str = "made-up-password";
    /// Of `me` with that password.
    const LOGIN: &str = "Basic bWU6bWFkZS11cC1wYXNzd29yZA==";

    /// Its repository is `~/forge/shop.git`, and `~/colleague` is somebody else's clone of that. The
    /// server's git may be too old for a reftable.
    fn make_repository(world: &World) {
        world.host(
            "test -d ~/forge || { GIT_DEFAULT_REF_FORMAT=files git clone -q --bare . ~/forge/shop.git; git clone -q ~/forge/shop.git ~/colleague; }
             git -C ~/forge/shop.git config http.receivepack true",
        );
    }

    /// The user's credential helper has the login.
    pub fn https(world: &World, remote: &str) -> Self {
        Self::make_repository(world);
        let tls = Authority::saved_as(world, "~/forge/ca.pem").serving(&["localhost"]);
        let backend = Server::git_backend(world.path("~/forge"));
        let server = Server::http(tls, move |request| match request.header("authorization") {
            Some(Self::LOGIN) => backend(request),
            _ => "HTTP/1.1 401 Who\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n".into(),
        });
        let host = format!("localhost:{}", server.port);
        world.write("~/.git-credentials", format!("https://me:{}@{host}\n", Self::PASSWORD));
        world.host(&format!(
            "git config --global credential.helper store; git config --global http.sslCAInfo ~/forge/ca.pem
             git remote add {remote} https://{host}/shop.git; git fetch -q {remote}; git branch -qu {remote}/main"
        ));
        Self { server }
    }

    /// The user's key is `~/.ssh/id_ed25519`.
    pub fn ssh(world: &World, remote: &str) -> Self {
        Self::make_repository(world);
        world.host("mkdir -p ~/.ssh; for key in ~/forge/host ~/.ssh/id_ed25519; do ssh-keygen -qt ed25519 -N '' -f $key; done");
        let (home, path) = (world.text("~/"), world.path_with("~/.local/bin"));
        let config = world.write(
            "~/forge/sshd_config",
            format!(
                "HostKey {home}/forge/host\nAuthorizedKeysFile {home}/.ssh/id_ed25519.pub\nStrictModes no\n\
                 PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\n\
                 ForceCommand HOME={home} PATH={path} git shell -c \"$SSH_ORIGINAL_COMMAND\"\n"
            ),
        );
        let server = Server::raw(move |stream| {
            let (input, output) =
                (OwnedFd::from(stream.try_clone().unwrap()), OwnedFd::from(stream));
            let mut sshd = Command::new(program("sshd"));
            let _ = sshd.arg("-iqf").arg(&config).stdin(input).stdout(output).status();
        });
        world.host(&format!(
            "git config core.sshCommand \"ssh -F /dev/null -i $HOME/.ssh/id_ed25519 -o IdentitiesOnly=yes -o LogLevel=error \\
                -o UserKnownHostsFile=$HOME/.ssh/known_hosts -o StrictHostKeyChecking=accept-new\"
             git remote add {remote} ssh://127.0.0.1:{}$HOME/forge/shop.git; git fetch -q {remote}; git branch -qu {remote}/main",
            server.port
        ));
        Self { server }
    }

    /// Has the user sign every commit with a new ssh key, `~/.ssh/signing`.
    pub fn sign_with_ssh(world: &World) {
        world.host(
            "mkdir -p ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/signing; echo user@example.test $(cat ~/.ssh/signing.pub) > ~/.ssh/signers
             for pair in gpg.format=ssh user.signingKey='~/.ssh/signing' commit.gpgSign=true gpg.ssh.allowedSignersFile='~/.ssh/signers'; do
                 git config --global ${pair%=*} ${pair#*=}
             done",
        );
    }

    /// Each branch, with its last subject.
    pub fn branches(world: &World) -> String {
        world.host("git -C ~/forge/shop.git for-each-ref --format='%(refname:lstrip=2)=%(subject)' | paste -sd'|'").trim().into()
    }
}
