//! Real clients, with the proxy variables and without.

use std::os::fd::OwnedFd;
use std::process::Command;

use crate::support::*;

const WITHOUT_VARIABLES: &str =
    "unset http_proxy HTTP_PROXY https_proxy HTTPS_PROXY all_proxy ALL_PROXY no_proxy NO_PROXY";

/// `fetch` is given the host, and must print `expected` for the allowed one alone.
#[track_caller]
fn assert_reaches_only_allowed(world: &World, flags: &[&str], fetch: &str, expected: &str) {
    for preamble in ["true", WITHOUT_VARIABLES] {
        let attempt =
            |host: &str| world.boxed(flags, &format!("{preamble}; host={host}; {fetch}")).run();
        let (allowed, denied) = (attempt("allowed.test"), attempt("denied.test"));
        assert_eq!((allowed.status, allowed.stdout.trim()), (0, expected), "{}", allowed.stderr);
        assert!(denied.status != 0 && !denied.stdout.contains(expected), "{denied:?}");
    }
    assert!(world.log(&["--denied"]).iter().any(|line| line["host"] == "denied.test"));
}

fn over_https(
    world: &World,
    answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static,
    fetch: &str,
    expected: &str,
) {
    let server =
        Server::http(Authority::new(world).serving(&["allowed.test", "denied.test"]), answer);
    world.resolve(
        &[("allowed.test:443", &server), ("denied.test:443", &server)],
        Authority::TRUSTED,
    );
    assert_reaches_only_allowed(world, &["--allow-host", "allowed.test"], fetch, expected);
    assert!(server.requests().iter().all(|request| request.header("host") == Some("allowed.test")));
}

fn fetches_a_page(fetch: &str) {
    over_https(
        &World::new(),
        |_| Server::response("200 OK", "text/plain", "the page"),
        fetch,
        "the page",
    );
}

#[test]
fn curl() {
    fetches_a_page("curl -sS https://$host/");
}

#[test]
#[ignore = "needs node 18 or later in a system directory"]
fn node() {
    fetches_a_page("node -e \"fetch('https://$host/').then(r => r.text()).then(console.log)\"");
}

#[test]
#[ignore = "needs the system's python3"]
fn python() {
    fetches_a_page(
        "python3 -c \"import urllib.request as u; assert 'socks' not in str(u.getproxies()); print(u.urlopen('https://$host/').read().decode())\"",
    );
}

#[test]
fn git_over_https() {
    let world = World::with_git();
    let backend = Server::git_backend(world.project.clone());
    over_https(
        &world,
        backend,
        "git clone -q https://$host/.git /tmp/clone && cat /tmp/clone/README",
        "hello",
    );
}

#[test]
#[ignore = "needs ssh and sshd"]
fn ssh_and_git_over_it() {
    let world = World::with_git();
    world.host("mkdir ~/.ssh; cd ~/.ssh; for key in host id_ed25519; do ssh-keygen -qt ed25519 -N '' -f $key; done");
    let keys = world.text("~/.ssh");
    let config = world.write("~/sshd_config", format!("HostKey {keys}/host\nAuthorizedKeysFile {keys}/id_ed25519.pub\nStrictModes no\nPasswordAuthentication no\n"));
    let server = Server::raw(move |stream| {
        let (input, output) = (OwnedFd::from(stream.try_clone().unwrap()), OwnedFd::from(stream));
        let _ = Command::new(program("sshd"))
            .args(["-iqf"])
            .arg(&config)
            .stdin(input)
            .stdout(output)
            .status();
    });
    world.resolve(&[("allowed.test:22", &server), ("denied.test:22", &server)], "");
    let flags = ["--allow-host", "allowed.test:22", "--read", "~/.ssh/id_ed25519"];
    let ssh = "ssh -o StrictHostKeyChecking=accept-new -o BatchMode=yes";
    assert_reaches_only_allowed(
        &world,
        &flags,
        &format!("{ssh} $host echo logged in"),
        "logged in",
    );
    let clone = format!(
        "GIT_SSH_COMMAND='{ssh}' git clone -q $host:$PWD /tmp/clone && cat /tmp/clone/README"
    );
    assert_reaches_only_allowed(&world, &flags, &clone, "hello");
    world.boxed(&flags[..2], &format!("{ssh} allowed.test true")).fails(255, "Permission denied");
}
