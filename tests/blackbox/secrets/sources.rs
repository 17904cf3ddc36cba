//! Where secrets come from, and their release to named programs.

use crate::support::*;

const VALUE: &str = "the-real-password";

/// An app whose secret is for the program `~/bin/client`, which prints it.
fn world_with_client() -> World {
    let world = World::new();
    world.write_program("~/bin/client", "#!/bin/sh\necho \"$PASSWORD\" \"$@\"");
    world.install("demo", "[secrets.PASSWORD]\nprograms = [\"~/bin/client\"]");
    world
}

const ASK: &str = "appbox secret run PASSWORD ~/bin/client";

fn use_source(world: &World, source: &str) {
    world.override_all(&format!("[secrets.PASSWORD]\nfrom = {source}"));
}

#[test]
fn the_store_is_private_and_comes_before_the_environment() {
    let world = world_with_client();
    let seen = || world.run("demo", ASK).env("PASSWORD", "exported").ok().stdout;
    world.host(&format!("printf '\\357\\273\\277{VALUE}\\r\\n' | $APPBOX secret set PASSWORD"));
    assert_eq!(seen(), format!("{VALUE}\n"));
    assert_eq!(
        world.host("$APPBOX secret list; cd ~/.local/share/appbox; stat -c %a secrets secrets/*"),
        "PASSWORD\n700\n600\n"
    );
    for misplaced in [&["PASSWORD", "hunter2"][..], &["PASSWORD=hunter2"], &["sk-hunter2"]] {
        world.appbox(&[&["secret", "set"], misplaced].concat()).exits(2).stderr.lacks("hunter2");
    }
    world.appbox(&["secret", "set", "PASSWORD"]).fails(1, "the value is empty");
    assert_eq!(seen(), format!("{VALUE}\n"));

    world.appbox(&["secret", "rm", "PASSWORD"]).ok();
    world.appbox(&["secret", "rm", "PASSWORD"]).fails(1, "has no PASSWORD");
    assert_eq!(
        (seen(), world.json(&["secret", "list"]).to_string()),
        ("exported\n".into(), "[]".into())
    );
}

#[test]
fn a_typed_value_is_not_echoed() {
    let world = world_with_client();
    let mut terminal = Terminal::open(&world);
    let modes = terminal.modes();
    for (keys, said) in [(format!("{VALUE}\n"), "Stored"), ("half\x03".into(), "interrupted")] {
        terminal.enter("$APPBOX secret set PASSWORD").expect("not shown");
        terminal.send(&keys).prompt().has(said).lacks(&keys[..4]);
        assert_eq!(
            (terminal.modes(), world.run("demo", ASK).ok().stdout),
            (modes.clone(), format!("{VALUE}\n"))
        );
    }
}

#[test]
fn each_source_gives_its_value_and_one_that_fails_stops_the_launch() {
    let world = world_with_client();
    world.write("password.txt", format!("{VALUE}\n"));
    world.write_program(
        "~/.local/bin/manager",
        format!("#!/bin/sh\necho ran >> ~/runs; cat; echo {VALUE}; exit $1"),
    );
    for source in [
        "{ env = 'OTHER' }",
        "{ file = '~/src/shop/password.txt' }",
        "{ command = ['manager', '0'] }",
    ] {
        use_source(&world, source);
        world.appbox(&["explain", "demo"]).ok().stdout.has("PASSWORD (from ");
        let script = format!("echo piped | $APPBOX run demo -c '{ASK}; cat'");
        assert_eq!(
            world.command("sh").args(["-c", &script]).env("OTHER", VALUE).ok().stdout,
            format!("{VALUE}\npiped\n")
        );
    }
    world.inside(&[], "true");
    assert_eq!(world.read("~/runs"), "ran\n");

    use_source(&world, "{ file = '~/src/shop/password.txt' }");
    assert_eq!(
        world.run("demo", "cat password.txt").ok().stdout + &world.inside(&[], "cat password.txt"),
        ""
    );
    world.write_program("planted", "#!/bin/sh\ntouch ~/sprung; echo x");
    for (source, named, cause) in [
        ("{ env = 'UNSET' }", "$UNSET", "not set"),
        ("{ file = '~/gone' }", "the file ~/gone", "does not exist"),
        ("{ command = ['manager', '3'] }", "the command `manager`", "failed"),
        ("{ command = ['gone'] }", "the command `gone`", "no program"),
        ("{ command = ['planted'] }", "the command `planted`", "a box has been able to write"),
        ("{ command = ['yes'] }", "the command `yes`", "more than 1 MiB"),
    ] {
        use_source(&world, source);
        world
            .run("demo", "touch ran")
            .env("PATH", world.path_with(".:~/.local/bin"))
            .fails(125, named)
            .has("PASSWORD")
            .has(cause)
            .lacks(VALUE);
    }
    assert!(!world.exists("ran") && !world.exists("~/sprung"));
    use_source(&world, &format!("\"{VALUE}\""));
    world.run("demo", "true").fails(125, "global.toml:2").lacks(VALUE);
}

#[test]
#[ignore = "needs sops and age"]
fn sops_decrypts_dotenv_and_yaml_without_plaintext_on_disk() {
    let world = world_with_client();
    let path = world.path_with(program("sops").parent().unwrap().to_str().unwrap());
    let encrypt = |format: &str, text: &str, file: &str| {
        let recipient = "$(age-keygen -y ~/.config/sops/age/keys.txt)";
        world.host(&format!("PATH={path}; printf '{text}' | sops --encrypt --age {recipient} --input-type {format} --output-type {format} /dev/stdin > {file}"));
    };
    world.host(&format!(
        "mkdir -p ~/.config/sops/age; {} -o ~/.config/sops/age/keys.txt",
        program("age-keygen").display()
    ));
    encrypt("dotenv", &format!("A=b\\nDB=\"{VALUE}\"\\n"), "secrets.enc");
    encrypt("yaml", &format!("db:\\n  password: {VALUE}\\n"), "secrets.yaml");
    let launch = |file: &str, key: &str| {
        use_source(&world, &format!("{{ sops = '~/src/shop/{file}', key = '{key}' }}"));
        let mut launch = world.run("demo", &format!("{ASK}; rm {file} || echo fixed"));
        launch.env("PATH", &path).env("TMPDIR", &world.root);
        launch
    };
    for (file, key) in [("secrets.enc", "DB"), ("secrets.yaml", "db.password")] {
        assert_eq!(launch(file, key).ok().stdout, format!("{VALUE}\nfixed\n"));
    }
    assert_eq!(world.host(&format!("grep -rl {VALUE} {} || true", world.root.display())), "");
    launch("secrets.yaml", "db.user").fails(125, "`db.user` in the sops file").lacks(VALUE);
    world.host("rm ~/.config/sops/age/keys.txt");
    launch("secrets.yaml", "db.password").fails(125, "secrets.yaml: it failed");
}

#[test]
fn a_secret_is_released_to_its_programs_alone_and_each_answer_is_logged() {
    let world = world_with_client();
    let run = |script: &str| world.run("demo", script).env("PASSWORD", VALUE).run();
    assert_eq!(
        run(&format!("echo ${{PASSWORD-unset}}; {ASK} --flag")).stdout,
        format!("unset\n{VALUE} --flag\n")
    );
    for attempt in [
        "appbox secret run PASSWORD env".into(),
        "cp ~/bin/client copy; appbox secret run PASSWORD ./copy".into(),
        "appbox secret run OTHER ~/bin/client".into(),
        format!("LD_PRELOAD=/none {ASK}"),
    ] {
        run(&attempt).stderr.has("was refused");
    }
    let verdicts: Vec<String> = world
        .log(&[])
        .iter()
        .map(|line| {
            format!("{} {} {}", line["via"], line["host"], line["verdict"]).replace('"', "")
        })
        .collect();
    let denied = "secret PASSWORD denied";
    assert_eq!(
        verdicts,
        ["secret PASSWORD allowed", denied, denied, "secret OTHER denied", denied]
    );

    world.write(
        "~/.config/appbox/overrides/demo.toml",
        "[secrets.PASSWORD]\nprograms = [\"~/src/shop/copy\"]",
    );
    run("true").stderr.has("a box has been able to write");
}

#[test]
fn a_program_can_ask_on_the_socket_but_not_by_becoming_another() {
    let world = World::new();
    world.write_program("~/bin/client", std::fs::read(world.probe()).unwrap());
    world.install("demo", "[secrets.PASSWORD]\nprograms = [\"~/bin/client\"]");
    let run = |script: &str| world.run("demo", script).env("PASSWORD", VALUE).ok().stdout;
    assert_eq!(run("~/bin/client ask PASSWORD"), format!("ok\n{VALUE}"));
    run("./probe ask PASSWORD").has("no it is not for");
    run("./probe ask-then-become PASSWORD ~/bin/client").has("no the request did not come from");
}

#[test]
fn the_daemon_gets_no_secret_that_is_only_for_programs() {
    let world = world_with_client();
    world.write("~/password", VALUE);
    world.write("~/key", "the-key-for-a-host");
    world.install(
        "both",
        "[secrets.PASSWORD]\nprograms = ['~/bin/client']\n[secrets.KEY]\nhosts = ['a.test']",
    );
    world.override_all(
        "[secrets.PASSWORD]\nfrom = { file = '~/password' }\n[secrets.KEY]\nfrom = { file = '~/key' }",
    );
    // The owner of a user namespace may read the memory of a daemon that was started in it.
    let mut live = Live::start(world.staged("exec $APPBOX run both"));
    assert_eq!(live.ask(ASK), format!("{VALUE}\n"));
    let memory = writable_memory(world.daemon_pid().unwrap());
    assert!(memory.contains("the-key-for-a-host") && !memory.contains(VALUE));
}
