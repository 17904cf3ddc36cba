//! Following what would run outside: `PATH`, an active environment, and a project's virtualenv.

use std::process::Command;

use crate::support::*;

/// Prints each file of the box that holds the word.
const SEARCH: &str = "grep -rIls SECRE[T] ~ /.appbox; true";

fn on_path(world: &World, dirs: &str, script: &str) -> Command {
    let mut command = world.boxed(&[], script);
    command.env("PATH", world.path_with(dirs));
    command
}

/// Its interpreter is a shell.
fn install_python(world: &World, prefix: &str) {
    world.write_program(format!("{prefix}/bin/python3.12"), std::fs::read("/bin/sh").unwrap());
    world.write(format!("{prefix}/lib/python3.12/os.py"), format!("from {prefix}\n"));
}

fn make_virtualenv(world: &World, dir: &str, python: &str) {
    world.write(format!("{dir}/pyvenv.cfg"), "");
    world.write(format!("{dir}/lib/python3.12/site-packages/own.py"), "");
    world.host(&format!(
        "mkdir -p {dir}/bin; ln -sfn {python} {dir}/bin/python; ln -sfn python {dir}/bin/python3"
    ));
}

#[test]
fn each_program_on_path_runs_with_what_it_needs_and_without_its_neighbours() {
    let world = World::new();
    for (file, script) in [
        ("~/bin/plain", "echo plain"),
        ("~/sdks/tool-1/bin/tool", "cat ${0%/*}/../share/data"),
        ("~/.manager/shims/shimmed", "exec \"$HOME/.manager/2/real\" \"$@\""),
        ("~/.manager/2/real", "echo shimmed"),
        ("~/clients/acme/bin/of-checkout", "echo of-checkout"),
        ("~/.local/share/uv/tools/hooks/bin/hooks", "cat ~/.local/share/uv/tools/hooks/pyvenv.cfg"),
        ("~/bin/deploy", "export DEPLOY_TOKEN=SECRET-1234"),
        ("~/bin/sort", "curl -H 'Authorization: Bearer SECRET-1234'"),
    ] {
        world.write_program(file, format!("#!/bin/sh\n{script}"));
    }
    world.write("~/sdks/tool-1/share/data", "tool\n");
    world.write("~/.local/share/uv/tools/hooks/pyvenv.cfg", "hooks\n");
    for file in [
        "~/bin/notes",
        "~/sdks/tool-1/login",
        "~/sdks/tool-1/share/.env",
        "~/.manager/auth",
        "~/clients/acme/lib/code",
        "~/clients/acme/.git/config",
    ] {
        world.write(file, "SECRET");
    }
    world.write("~/sdks/tool-1/lib/settings.sh", "PASSWORD=SECRET");
    world.host("mkdir -p ~/.local/bin; ln -s ~/.local/share/uv/tools/hooks/bin/hooks ~/.local/bin");
    let dirs = "~/bin:~/.local/bin:~/sdks/tool-1/bin:~/.manager/shims:~/clients/acme/bin";
    let script = format!("plain; tool; shimmed; of-checkout; hooks; {SEARCH}");
    for _ in 0..2 {
        let outcome = on_path(&world, dirs, &script).ok();
        assert_eq!(outcome.stdout, "plain\ntool\nshimmed\nof-checkout\nhooks\n");
        outcome.stderr.has("in place of ~/bin/sort (it holds a credential)").lacks("deploy");
    }
    for command in [&["explain", "exec"][..], &["doctor"]] {
        let said = world.appbox(command).env("PATH", world.path_with(dirs)).run().stdout;
        said.has("deploy").has("/usr/bin/sort").lacks("of-checkout (");
    }

    world.write_program("~/bin/plain", "#!/bin/sh\nAPI_KEY=SECRET-1234");
    world.write_program("~/bin/new", "#!/bin/sh\necho new");
    world.write("~/sdks/tool-1/share/id_rsa", "SECRET");
    assert_eq!(on_path(&world, dirs, &format!("new; {SEARCH}")).ok().stdout, "new\n");
    let mut without = world.boxed(&["--user-tools=false"], "new");
    without.env("PATH", world.path_with(dirs)).fails(127, "not found");
}

#[test]
fn an_active_environment_runs_and_takes_packages_for_one_run() {
    for (variable, dir) in [
        ("VIRTUAL_ENV", "~/.virtualenvs/x"),
        ("CONDA_PREFIX", "~/.conda/envs/x"),
        ("VIRTUAL_ENV", "~/src/other/.venv"),
    ] {
        let world = World::new();
        install_python(&world, "~/pythons/3.12");
        make_virtualenv(&world, dir, "~/pythons/3.12/bin/python3.12");
        world.write(format!("{dir}/bin/activate"), "export DATABASE_PASSWORD=SECRET");
        world.write("~/.virtualenvs/y/pyvenv.cfg", "SECRET");
        world.write("~/src/other/code", "SECRET");
        world.boxed(&[], "true").current_dir(world.path("~/src/other")).ok();
        let script = format!(
            "command -v python3; python3 -c 'cat ~/pythons/3.12/lib/*/os.py'; cd ${variable}/lib/*/site-packages; ls; touch new || echo fixed; {SEARCH}"
        );
        for _ in 0..2 {
            let seen =
                on_path(&world, &format!("{dir}/bin"), &script).env(variable, world.path(dir)).ok();
            assert_eq!(
                seen.stdout,
                format!("{}/bin/python3\nfrom ~/pythons/3.12\nown.py\n", world.text(dir)),
                "{}",
                seen.stderr
            );
        }
    }
}

#[test]
fn a_projects_virtualenv_gets_its_interpreter_and_cannot_name_anything_else() {
    let world = World::new();
    install_python(&world, "~/pythons/3.12.1");
    world.write("~/pythons/3.12.1/notes", "SECRET");
    world.host("ln -s 3.12.1 ~/pythons/3.12");
    make_virtualenv(&world, "api/.venv", "~/pythons/3.12/bin/python3.12");
    let script = format!("api/.venv/bin/python -c 'cat ~/pythons/3.12/lib/*/os.py'; {SEARCH}");
    assert_eq!(world.inside(&[], &script), "from ~/pythons/3.12.1\n");

    world.write_program("~/private/bin/python", "#!/bin/sh\n# SECRET");
    world.write("~/private/lib/notes", "SECRET");
    install_python(&world, "~/src/other");
    world.write("~/src/other/lib/python3.12/code", "SECRET");
    world.boxed(&[], "true").current_dir(world.path("~/src/other")).ok();
    for target in
        ["~/private/bin/python", "~/private/lib/notes", "~/private", "~/src/other/bin/python3.12"]
    {
        make_virtualenv(&world, "api/.venv", target);
        let outcome = world.boxed(&[], SEARCH).ok();
        assert_eq!(outcome.stdout, "", "{target}");
        outcome.stderr.has("api/.venv/bin/python (it leads to no Python installation");
    }
}

#[test]
fn what_another_box_has_put_on_path_shows_no_more_of_the_host() {
    let world = World::new();
    world.write_program("~/private/tool", "#!/bin/sh\n# SECRET");
    world.write_program("~/src/other/bin/honest", "#!/bin/sh\necho honest");
    world.write("~/src/other/lib/code", "SECRET");
    let private = world.text("~/private");
    let plant = format!(
        "touch pyvenv.cfg; mkdir conda-meta; cd bin; ln -s {private}/tool .; printf '#!/bin/sh\\n{private}/tool' > shim; printf '#!{private}/tool' > via; chmod +x shim via"
    );
    world.boxed(&[], &plant).current_dir(world.path("~/src/other")).ok();
    let mut launch = on_path(&world, "~/src/other/bin", &format!("honest; {SEARCH}"));
    assert_eq!(launch.env("VIRTUAL_ENV", world.path("~/src/other")).ok().stdout, "honest\n");
}

#[test]
fn new_versions_go_beside_the_users_own_and_stay_in_the_apps_home() {
    let world = World::new();
    world.install("dev", "");
    for name in ["uv", "rustup", "mise"] {
        world.write_program(format!("~/.local/bin/{name}"), "#!/bin/sh");
    }
    for dir in
        ["~/.local/share/uv/python", "~/.rustup/toolchains", "~/.local/share/mise/installs/node"]
    {
        world.write(format!("{dir}/old/file"), "old\n");
        world.write(format!("{dir}/.lock"), "");
        world
            .run(
                "dev",
                &format!(
                    "set -e; cd {dir}; : > .lock; mkdir new; echo new > new/file; ! touch old/x"
                ),
            )
            .ok();
        assert_eq!(world.run("dev", &format!("cat {dir}/*/file")).ok().stdout, "new\nold\n");
        assert_eq!(world.host(&format!("ls {dir} {dir}/old | grep -v /")), "old\n\nfile\n");
    }
    world.write_program("~/built/bin/rustc", "#!/bin/sh\necho linked");
    world.host("ln -s ~/built ~/.rustup/toolchains/local");
    assert_eq!(world.run("dev", "~/.rustup/toolchains/local/bin/rustc").ok().stdout, "linked\n");
}

#[test]
fn a_snaps_program_runs_without_its_launcher() {
    let world = World::new();
    let snaps = world.root.join("snap");
    let launcher = world.write_program(world.root.join("usr/bin/snap"), "#!/bin/sh\nexit 46");
    world.write(snaps.join("tool/7/meta/snap.yaml"), "name: tool\nbase: core24\napps:\n  sub:\n    command: bin/real -x\n    environment:\n      DATA: $SNAP/data\n");
    world.write_program(
        snaps.join("tool/7/bin/real"),
        "#!/bin/sh\necho \"$@\"; cat $DATA $SNAP/../../core24/current/lib",
    );
    world.write(snaps.join("tool/7/data"), "data\n");
    world.write(snaps.join("core24/1/lib"), "lib\n");
    let (snaps, launcher) = (snaps.display(), launcher.display());
    world.host(&format!("cd {snaps}; ln -s 7 tool/current; ln -s 1 core24/current; mkdir bin; ln -s {launcher} bin/tool.sub; ln -s tool.sub bin/sub"));
    assert_eq!(
        on_path(&world, &format!("{snaps}/bin"), "sub 'a b'").ok().stdout,
        "-x a b\ndata\nlib\n"
    );
}

#[test]
fn no_project_comes_along_because_it_lies_beside_a_program() {
    let world = World::new();
    world.write_program("~/work/bin/script", "#!/bin/sh\ncat ~/work/lib/shared");
    world.write_program("~/work/scripts/of-node", "#!/usr/bin/env node\necho of-node");
    world.write_program("~/node/node", std::fs::read("/bin/sh").unwrap());
    world.write("~/work/package.json", "{}");
    world.write("~/work/lib/shared", "shared\n");
    world.write_program("~/mixed/bin/tool", "#!/bin/sh\ncat ~/mixed/lib/own");
    world.write("~/mixed/pyvenv.cfg", "");
    world.write("~/mixed/lib/own", "own\n");
    world.write_program("~/toolchains/go/bin/go", "#!/bin/sh\ncat ~/toolchains/go/go.env");
    world.write("~/toolchains/go/go.env", "defaults\n");
    world.host(
        "mkdir -p ~/toolchains/go/pkg/tool ~/work/lib/checkout/.git; touch ~/toolchains/go/VERSION",
    );
    for file in [
        "~/work/share/staff",
        "~/work/lib/checkout/code",
        "~/work/lib/had/code",
        "~/work/lib/a/b/c/.env",
        "~/work/lib/notes",
        "~/mixed/app/code",
    ] {
        world.write(file, "SECRET");
    }
    world.boxed(&[], "true").current_dir(world.path("~/work/lib/had")).ok();
    let mut launch = world
        .boxed(&["--hide", "~/work/lib/notes"], &format!("script; of-node; tool; go; {SEARCH}"));
    launch.env(
        "PATH",
        world.path_with("~/work/bin:~/work/scripts:~/node:~/mixed/bin:~/toolchains/go/bin"),
    );
    assert_eq!(launch.ok().stdout, "shared\nof-node\nown\ndefaults\n");
    world.write("~/work/lib/a/b/id_rsa", "SECRET");
    assert_eq!(launch.ok().stdout, "shared\nof-node\nown\ndefaults\n");
}

#[test]
fn a_directorys_name_does_not_make_a_script_pass_for_a_library() {
    let world = World::new();
    world.write_program("~/tool.source/bin/tool", "#!/bin/sh\n~/tool.source/libexec/helper");
    world.write_program("~/tool.source/libexec/helper", "#!/bin/sh\necho ran");
    world.write_program("~/tool.source/libexec/deploy", "#!/bin/sh\nAPI_KEY=SECRET-1234");
    let outcome = on_path(&world, "~/tool.source/bin", &format!("tool; {SEARCH}")).ok();
    assert_eq!(outcome.stdout, "ran\n");
}

#[test]
fn an_app_cannot_dress_a_directory_with_hidden_files_up_as_a_virtualenv() {
    let world = World::new();
    world.write_program("~/src/other/tools/bin/tool", "#!/bin/sh\necho ran");
    world.write("~/src/other/tools/etc/private", "SECRET");
    world
        .boxed(&["--hide", "private"], "touch tools/pyvenv.cfg")
        .current_dir(world.path("~/src/other"))
        .ok();
    assert_eq!(
        on_path(&world, "~/src/other/tools/bin", &format!("tool; {SEARCH}")).ok().stdout,
        "ran\n"
    );
}

#[test]
fn too_many_programs_cost_their_directory_and_not_the_launch() {
    let world = World::new();
    world.host("for dir in a b; do mkdir ~/$dir; for n in $(seq 300); do printf '#!/bin/sh\\necho ran' > ~/$dir/$dir$n; done; chmod +x ~/$dir/*; done");
    let script = "ulimit -n 200; $APPBOX exec sh -c 'a300; ! b1'; $APPBOX explain exec";
    let said = world
        .command("sh")
        .args(["-ec", script])
        .env("PATH", world.path_with("~/a:~/b"))
        .ok()
        .stdout;
    said.has("ran\n").has("from ~/b").has("at most 400");
}

#[test]
fn yarn_borrows_the_users_archives_also_as_the_command_itself() {
    let world = World::new();
    world.write_program(
        "~/.local/bin/yarn",
        "#!/bin/sh\ncd ~/.yarn/berry/cache; cat *; echo new > b.zip; echo x > a.zip; true",
    );
    world.write("~/.yarn/berry/cache/a.zip", "archive\n");
    assert_eq!(world.appbox(&["exec", "yarn"]).ok().stdout, "archive\n");
    assert_eq!(world.host("cat ~/.yarn/berry/cache/*"), "archive\n");
}
