//! A day's work in an agent's box, by a user with a lived-in home and no grant but one host.

use std::path::PathBuf;
use std::process::Command;

use super::{Agent, Authority, Run, Server, Text, World, program};

const PATH: &str = "~/.local/bin:~/.local/share/pnpm/bin:~/.cargo/bin:~/toolchains/go/bin:~/bin";
/// The settings name the company's registry, and each `DUMMY` is a credential.
const HOME: [(&str, &str); 14] = [
    ("~/.npmrc", "registry=http://packages.test/npm/\n//packages.test/npm/:_authToken=DUMMY-1\n"),
    (
        "~/.config/uv/uv.toml",
        "[[index]]\nurl = \"http://me:DUMMY-2@packages.test/simple\"\ndefault = true\n",
    ),
    ("~/.config/pip/pip.conf", "[global]\nindex-url = http://me:DUMMY-3@packages.test/simple\n"),
    (
        "~/.cargo/config.toml",
        "[registries.shop]\nindex = \"sparse+http://packages.test/crates/\"\n",
    ),
    ("~/.cargo/credentials.toml", "[registries.shop]\ntoken = \"DUMMY-4\"\n"),
    (
        "~/.config/go/env",
        "GOPROXY=http://packages.test/go\nGONOSUMDB=shop.test\nGOAUTH=echo DUMMY-5\n",
    ),
    ("~/.netrc", "machine other.test login me password DUMMY-6\n"),
    ("~/.git-credentials", "https://me:DUMMY-7@forge.test\n"),
    ("~/.config/git/config", "[http]\nextraHeader = Authorization: DUMMY-8\n"),
    ("~/.ssh/id_ed25519", "DUMMY-9"),
    ("~/.ssh/config", "Host forge\n  HostName forge.test\n  SetEnv TOKEN=DUMMY-10\n"),
    (
        "~/.m2/settings.xml",
        "<settings><servers><server><password>DUMMY-11</password></server></servers></settings>",
    ),
    ("~/.bash_profile", "export NPM_TOKEN=DUMMY-12\n"),
    (".env", "STRIPE_KEY=DUMMY-13\n"),
];
const BUILDS: [&str; 4] = [
    "cd web; pnpm install; pnpm --filter prices add @shop/tax",
    "cd api; uv add shop-tax",
    "cd core; cargo build --all-targets",
    "cd worker; go mod tidy; go build; go test -vet=off",
];
const TESTS: &str =
    "(cd web; pnpm -r test); pre-commit run --all-files -c api/.pre-commit-config.yaml
    (cd core; cargo test --lib --verbose); (cd worker; ./worker; go test -vet=off); semver 1.2.3";

fn prefix_of(name: &str) -> PathBuf {
    program(name).canonicalize().unwrap().ancestors().nth(2).unwrap().into()
}

/// Each tool is where its own installer puts it.
fn install_tools(world: &World) {
    world.install_rustup();
    world.copy_into(&[prefix_of("go").join(".")], "~/toolchains/go");
    world.copy_into(&[prefix_of("python3.13").join(".")], "~/pythons/3.13");
    world.copy_into(&[program("uv").canonicalize().unwrap()], "~/.local/bin");
    world.copy_into(&[program("pnpm").canonicalize().unwrap()], "~/.local/share/pnpm/bin");
    let script = "mkdir ~/registry; cd ~/registry; npm pack husky@9; pnpm add --global semver
        uv tool install --python ~/pythons/3.13/bin/python3.13 pre-commit";
    on_host(world, script).with_real_registries().env("UV_NATIVE_TLS", "1").ok_in_time();
    world.write_program("~/bin/deploy", "#!/bin/sh\nDEPLOY_TOKEN=DUMMY-14 exec true");
}

fn on_host(world: &World, script: &str) -> Command {
    let mut shell = world.command("sh");
    shell.args(["-ec", &format!("exec 2>&1; {script}")]).env("PATH", world.path_with(PATH));
    shell
}

/// It answers as a proxy too, for the host's own tools.
fn start_registry(world: &World) -> Server {
    world.host("mv publish.sh ~/registry; cd ~/registry; sh publish.sh");
    let root = world.path("~/registry");
    Server::http(None, move |request| {
        let path = request
            .target()
            .trim_start_matches("http://packages.test")
            .replace("%2F", "/")
            .replace("%2f", "/");
        let (file, kind) = match path.ends_with('/') {
            true => (root.join(&path[1..]).join("index.html"), "text/html"),
            false => (root.join(&path[1..]), "application/json"),
        };
        std::fs::read(file).map_or(Server::response("404 Not Found", kind, "{}"), |body| {
            Server::response("200 OK", kind, body)
        })
    })
}

#[track_caller]
fn assert_tests_pass(said: &str) {
    said.has("web uses tax")
        .has("Passed")
        .has("1 passed")
        .has("worker uses tax")
        .has("PASS")
        .has("1.2.3");
}

#[test]
#[ignore = "needs crush, pnpm, uv, Python 3.13, rustup, go, and their registries"]
fn four_languages_build_and_pass_their_tests_inside_and_then_outside() {
    let crush = Agent::crush();
    let world = &crush.world;
    install_tools(world);
    world.copy_fixture("working-day");
    let registry = start_registry(world);
    for (file, text) in HOME {
        world.write(file, text);
    }
    world.write(".gitignore", ".env\n.venv\nnode_modules\ntarget\n");
    let prepare = "mv core/Cargo.toml.in core/Cargo.toml; git add .; git commit -qm project
        cd api; uv venv --python ~/pythons/3.13/bin/python3.13; touch .venv/lib/as-it-was";
    on_host(world, prepare).ok();
    world.resolve(
        &[("packages.test:80", &registry), ("openrouter.ai:443", &crush.provider.server)],
        Authority::TRUSTED,
    );
    world.appbox(&["allow", "crush", "packages.test"]).ok();

    let path = format!("{}:{}", world.path_with(PATH), crush.path);
    let inside = |flags: &str, script: &str| {
        let mut shell = world.appbox(&["shell", "crush", "-lec", &format!("exec 2>&1; {script}")]);
        shell.env("PATH", &path).env("SHELL", "/bin/bash").env("APPBOX_FLAGS", flags);
        let outcome = shell.env("NPM_TOKEN", "DUMMY-15").ok_in_time();
        assert_eq!(outcome.stderr, "", "{script}");
        outcome.stdout
    };
    let hooks =
        || world.host("cat .git/config; find .git/hooks web/.husky -type f | sort | xargs cksum");
    let before = hooks();
    for build in BUILDS {
        inside("", build);
    }
    assert_tests_pass(&crush.tool_call_by(
        &format!("PATH={path} crush run -q 'do it'"),
        &format!("bash -lec '{TESTS}'"),
    ));
    let commit = "(cd web; pnpm run prepare); git add web api core; git commit -m day";
    inside("--git commit", commit).has("web uses tax");
    assert_eq!((hooks(), &*world.host("git log -1 --format=%s")), (before, "day\n"));
    let search = "grep -rIls 'DUMMY-[0-9]' ~ /.appbox /tmp /etc /proc/[0-9]*/environ; env | grep 'DUMMY-[0-9]'; true";
    assert_eq!(inside("", &format!("set +e; {search}")), "");
    let denied = world.log(&["crush", "--denied"]);
    assert_eq!(denied.iter().find(|line| line["rule"].is_null()), None);
    assert!(!registry.requests().iter().any(|request| request.header("authorization").is_some()));

    let proxy = format!("http://127.0.0.1:{}", registry.port);
    let again = format!("(cd web; pnpm install); (cd api; uv sync --offline); {TESTS}");
    let said = on_host(world, &again)
        .envs([("http_proxy", &proxy), ("HTTP_PROXY", &proxy)])
        .ok_in_time()
        .stdout;
    assert_tests_pass(&said);
    said.has("Already up to date")
        .lacks("Packages: +")
        .has("Fresh core-of-shop")
        .lacks("Compiling")
        .lacks("Installed");
    // pnpm takes turns with the box, whose own global packages stay in its home.
    on_host(world, "cd web; pnpm --filter cart add @shop/tax").env("HTTP_PROXY", &proxy).ok();
    inside("--network none", "cd web; pnpm install; pnpm -r test").has("Already up to date");
    inside(
        "",
        "cd web; pnpm --filter cart remove @shop/tax; pnpm add --global husky; npm install --global @shop/tax",
    );
    inside("", "command -v husky; npm ls --global").has(".local/bin/husky").has("@shop/tax");
    assert!(!world.exists("~/.local/bin/husky"));
    assert!(world.exists("api/.venv/lib/as-it-was") && !world.exists(".pnpm-store"));
}
