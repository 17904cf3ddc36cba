//! Programs and toolchains that live in the user's home.

use crate::support::*;

#[test]
fn programs_from_each_installer_start_and_the_rest_of_the_home_stays_out() {
    let link =
        |target: &str, name: &str| format!("mkdir -p $(dirname {name}); ln -s {target} {name}");
    // Each program prints a file from elsewhere in its installation, through its own interpreter.
    for (installer, interpreter, program, data, links, path) in [
        (
            "nvm",
            "~/.nvm/versions/node/v20/bin/node",
            "~/.nvm/versions/node/v20/lib/node_modules/tool/cli",
            "~/.nvm/versions/node/v20/lib/node_modules/dep/data",
            link("../lib/node_modules/tool/cli", "~/.nvm/versions/node/v20/bin/tool"),
            "~/.nvm/versions/node/v20/bin",
        ),
        (
            "mise",
            "~/.local/share/mise/installs/node/20/bin/node",
            "~/.local/bin/mise",
            "~/.local/share/mise/installs/node/20/data",
            link("~/.local/bin/mise", "~/.local/share/mise/shims/tool")
                + ";"
                + &link("../installs/node/20/bin/node", "~/.local/share/mise/shims/node"),
            "~/.local/share/mise/shims",
        ),
        (
            "asdf",
            "~/.asdf/bin/node",
            "~/.asdf/shims/tool",
            "~/.asdf/installs/tool/1/data",
            "true".into(),
            "~/.asdf/shims:~/.asdf/bin",
        ),
        (
            "volta",
            "~/.volta/bin/node",
            "~/.volta/bin/volta-shim",
            "~/.volta/tools/image/data",
            link("volta-shim", "~/.volta/bin/tool"),
            "~/.volta/bin",
        ),
        (
            "pipx",
            "~/.local/share/pipx/venvs/tool/bin/python",
            "~/.local/share/pipx/venvs/tool/bin/tool",
            "~/.local/share/pipx/venvs/tool/pyvenv.cfg",
            link("~/.local/share/pipx/venvs/tool/bin/tool", "~/.local/bin/tool"),
            "~/.local/bin",
        ),
        (
            "uv",
            "~/.local/share/uv/python/3.12/bin/python",
            "~/.local/share/uv/tools/tool/bin/tool",
            "~/.local/share/uv/python/3.12/lib/python3.12/data",
            link("~/.local/share/uv/tools/tool/bin/tool", "~/.local/bin/tool"),
            "~/.local/bin",
        ),
        (
            "pip",
            "~/python/bin/python",
            "~/.local/bin/tool",
            "~/.local/lib/python3.12/site-packages/data",
            "true".into(),
            "~/.local/bin",
        ),
        (
            "cargo",
            "~/.cargo/bin/node",
            "~/.cargo/bin/tool",
            "~/.cargo/bin/data",
            "true".into(),
            "~/.cargo/bin",
        ),
        ("go", "~/go/bin/node", "~/go/bin/tool", "~/sdk/go1/data", "true".into(), "~/go/bin"),
        (
            "homebrew",
            "~/.linuxbrew/bin/node",
            "~/.linuxbrew/Cellar/tool/1/bin/tool",
            "~/.linuxbrew/opt/dep/data",
            link("../Cellar/tool/1/bin/tool", "~/.linuxbrew/bin/tool"),
            "~/.linuxbrew/bin",
        ),
        (
            "a profile of links",
            "~/store/node/bin/node",
            "~/store/tool/lib/node_modules/tool/cli",
            "~/store/tool/lib/node_modules/tool/data",
            link("~/store/tool/lib/node_modules/tool/cli", "~/store/env/bin/tool")
                + ";"
                + &link("~/store/node/bin/node", "~/store/env/bin/node")
                + ";"
                + &link("store/env", "~/.nix-profile"),
            "~/.nix-profile/bin",
        ),
        (
            "an unpacked archive",
            "~/node/node",
            "~/.local/share/tool/v1/bin/tool",
            "~/.local/share/tool/v1/data",
            link("~/.local/share/tool/v1/bin/tool", "~/.local/bin/tool"),
            "~/.local/bin:~/node",
        ),
        (
            "npm link",
            "~/node/node",
            "~/src/tool/bin/cli",
            "~/src/tool/package.json",
            link("~/src/tool/bin/cli", "~/.local/bin/tool"),
            "~/.local/bin:~/node",
        ),
    ] {
        let world = World::new();
        let first_line = if interpreter.ends_with("node") {
            "/usr/bin/env node".into()
        } else {
            world.text(interpreter)
        };
        world.write_program(interpreter, std::fs::read("/bin/sh").unwrap());
        world.write_program(program, format!("#!{first_line}\ncat {data}; grep -rl SECRET ~ | grep -v '{}'; (: >> {data}) 2>/dev/null || echo fixed", world.text(program)));
        world.write(data, "found\n");
        for private in [
            "~/.local/bin/other",
            "~/bin/other",
            "~/.cargo/credentials.toml",
            "~/.npmrc",
            "~/src/tool/.env",
            "~/.nvm/versions/node/v20/etc/npmrc",
            "~/.linuxbrew/var/db",
        ] {
            world.write(private, "SECRET");
        }
        world.host(&links);
        let outcome = world
            .appbox(&["exec", "tool"])
            .env("PATH", world.path_with(&format!("{path}:~/bin")))
            .run();
        assert_eq!(outcome.stdout, "found\nfixed\n", "{installer}: {}", outcome.stderr);
    }
}

#[test]
fn a_binary_gets_the_libraries_that_it_names() {
    let world = World::new();
    world.write("~/app/lib/word.c", "const char *word = \"linked\";");
    world.write("~/app/main.c", "int puts(const char *); extern const char *word; int main(void) { return puts(word) < 0; }");
    world.host("cd ~/app; mkdir bin; cc -shared -fPIC -o lib/libword.so lib/word.c; cc -o bin/app main.c -Llib -lword -Wl,-rpath,'$ORIGIN/../lib'");
    assert_eq!(world.appbox(&["exec", &world.text("~/app/bin/app")]).ok().stdout, "linked\n");

    world.write("~/app/shell.c", "#include <stdlib.h>\nextern const char *word; int main(void) { return *word && system(\"ls ~/app\"); }");
    world.host(
        "cd ~/app; cp lib/libword.so .; cc -o beside shell.c -L. -lword -Wl,-rpath,'$ORIGIN'",
    );
    assert_eq!(
        world.appbox(&["exec", &world.text("~/app/beside")]).ok().stdout,
        "beside\nlibword.so\n"
    );
}

#[test]
fn mises_choice_of_versions_comes_along_without_its_variables() {
    let world = World::new();
    world.write("~/.local/share/mise/shims/node", "");
    world.write("~/.config/mise/config.toml", "[tools]\nnode = \"20\"\n[env]\nTOKEN = \"SECRET\"");
    let mut launch = world.boxed(&[], "cat ~/.config/mise/config.toml");
    assert_eq!(
        launch.env("PATH", world.path_with("~/.local/share/mise/shims")).ok().stdout,
        "[tools]\nnode = \"20\"\n"
    );
}

#[test]
fn a_missing_piece_is_named() {
    let world = World::new();
    world.write_program("~/.local/bin/one", "#!/usr/bin/env -S no-such-node --flag\n");
    world.write_program("~/.local/bin/two", "#!/gone/venv/bin/python\n");
    world.appbox(&["exec", "one"]).fails(127, "needs no-such-node");
    world.appbox(&["exec", "two"]).fails(127, "needs /gone/venv/bin/python");
}

#[test]
fn a_terminals_own_description_comes_along() {
    let world = World::new();
    world.write("~/.terminfo/x/xterm-own", "described");
    assert_eq!(
        world.boxed(&[], "cat $TERMINFO/x/$TERM").env("TERM", "xterm-own").ok().stdout,
        "described"
    );
}

fn in_shell(world: &World, path: &str, script: &str) -> Outcome {
    world.appbox(&["shell", "dev", "-ec", script]).env("PATH", world.path_with(path)).ok()
}

/// A registry with the one crate `packaged`, and a repository `~/cloned` with another.
fn publish_crates(world: &World) -> Server {
    for (name, dir) in [("packaged", "~/packaged-1.0.0"), ("cloned", "~/cloned")] {
        world.write(
            format!("{dir}/Cargo.toml"),
            format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\""),
        );
        world.write(format!("{dir}/src/lib.rs"), format!("pub const NAME: &str = \"{name}\";"));
    }
    world.host("cd ~/cloned; git init -q; git add .; git commit -qm one");
    let sum = world.host("cd; tar czf packaged.crate packaged-1.0.0; sha256sum packaged.crate")
        [..64]
        .to_owned();
    let archive = std::fs::read(world.path("~/packaged.crate")).unwrap();
    Server::http(None, move |request| {
        let body = match request.target() {
            "/config.json" => {
                format!(r#"{{"dl":"http://{}/download"}}"#, request.header("host").unwrap())
                    .into_bytes()
            }
            "/pa/ck/packaged" => format!(
                r#"{{"name":"packaged","vers":"1.0.0","deps":[],"cksum":"{sum}","features":{{}}}}"#
            )
            .into_bytes(),
            _ => archive.clone(),
        };
        Server::response("200 OK", "application/octet-stream", body)
    })
}

#[test]
#[ignore = "needs rustup, and copies a toolchain"]
fn cargo_builds_with_rustups_toolchain_and_the_hosts_crates() {
    let world = World::with_git();
    world.install_rustup();
    world.write("~/.cargo/credentials.toml", "[registries.other]\ntoken = \"SECRET\"");

    let registry = publish_crates(&world);
    world.copy_fixture("rust-project");
    world.write("Cargo.toml", world.read("Cargo.toml.in").replace("@HOME@", &world.text("~")));
    world.write(
        ".cargo/config.toml",
        format!("[registries.local]\nindex = \"sparse+http://127.0.0.1:{}/\"", registry.port),
    );
    world.host("PATH=~/.cargo/bin:$PATH cargo fetch");
    let caches = || world.host("cd ~/.cargo; find registry git -type f | sort | xargs cksum");
    let before = caches();

    world.install("dev", "");
    for _ in 0..2 {
        let script = "rm -rf target; cargo build; cargo test; cat ~/.cargo/credentials.toml || true; command -v rustc";
        let said = in_shell(&world, "~/.cargo/bin", script).stdout;
        said.has("1 passed").has(&world.text("~/.cargo/bin/rustc")).lacks("SECRET");
    }
    in_shell(
        &world,
        "~/.cargo/bin",
        "for file in $(find -L ~/.cargo/registry ~/.cargo/git /.appbox/caches -type f); do echo x > $file || true; done",
    );
    assert_eq!(caches(), before);
}

#[test]
#[ignore = "needs node and npm"]
fn npm_installs_and_tests_with_nvms_node() {
    let world = World::new();
    let prefix = "~/.nvm/versions/node/v20";
    let npm = program("npm").canonicalize().unwrap();
    world.copy_into(&[program("node").canonicalize().unwrap()], &format!("{prefix}/bin"));
    world.copy_into(
        &[npm.ancestors().nth(2).unwrap().into()],
        &format!("{prefix}/lib/node_modules"),
    );
    world.host(&format!("ln -s ../lib/node_modules/npm/bin/npm-cli.js {prefix}/bin/npm"));
    world.copy_fixture("node-project");
    world.install("dev", "");
    let said =
        in_shell(&world, &format!("{prefix}/bin"), "npm install --offline --no-audit; npm test")
            .stdout;
    said.has(&format!("tested by {}/bin/node", world.text(prefix)));
    assert!(world.exists("~/.var/app/dev/.npm") && !world.exists("~/.npm"));
}

#[test]
#[ignore = "needs the system's python3 with venv"]
fn a_virtualenv_made_inside_works_inside_and_out() {
    let world = World::new();
    world.install("dev", "");
    in_shell(&world, "~/none", "python3 -m venv .venv");
    let prefix = ".venv/bin/python -c 'import sys, pip; print(sys.prefix)'";
    assert_eq!(
        [in_shell(&world, "~/none", prefix).stdout, world.host(prefix)],
        [world.text(".venv") + "\n", world.text(".venv") + "\n"]
    );
}

#[test]
fn no_environments_variables_or_logins_come_along() {
    let world = World::new();
    for prefix in ["~/miniforge3", "~/miniforge3/envs/other", "~/elsewhere/env"] {
        world.write_program(format!("{prefix}/bin/tool"), "#!/bin/sh\ncd ~; grep -rl PRIV[A]TE .; cat $(find . -name state); find . -name x.json | wc -l");
        world.write(format!("{prefix}/conda-meta/x.json"), "{}");
        for file in [
            "conda-meta/state",
            "conda-meta/history",
            ".condarc",
            "etc/conda/activate.d/env_vars.sh",
            "pip.conf",
        ] {
            world.write(format!("{prefix}/{file}"), "PRIVATE");
        }
    }
    let path = world.path_with("~/elsewhere/env/bin:~/miniforge3/bin");
    assert_eq!(world.appbox(&["exec", "tool"]).env("PATH", path).ok().stdout, "{}{}{}3\n");
}

#[test]
#[ignore = "needs mise"]
fn mises_shims_follow_the_projects_choice() {
    let world = World::new();
    world.copy_into(&[program("mise").canonicalize().unwrap()], "~/.local/bin");
    for version in ["1.0.0", "2.0.0"] {
        world.write_program(
            format!("~/.local/share/mise/installs/deno/{version}/bin/deno"),
            format!("#!/bin/sh\necho {version}"),
        );
    }
    world.write("~/.config/mise/config.toml", "[tools]\ndeno = \"1.0.0\"");
    world.write("mise.toml", "[tools]\ndeno = \"2.0.0\"\n[env]\nA = \"b\"");
    let path = world.path_with("~/.local/share/mise/shims:~/.local/bin");
    world
        .command("sh")
        .args(["-ec", "mise trust; mise reshim"])
        .env("PATH", &path)
        .env("MISE_OFFLINE", "1")
        .ok();
    let mut launch = world.boxed(
        &["--network", "none", "--env", "MISE_OFFLINE=1"],
        "set -e; deno; cd; deno; mise reshim",
    );
    assert_eq!(launch.env("PATH", path).ok().stdout, "2.0.0\n1.0.0\n");
}
