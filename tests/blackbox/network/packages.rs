//! `@packages`, with a stand-in for npm. The real tools are in `agents`.

use super::requests::{statuses, targets};
use crate::support::*;

pub const PACKAGES: [&str; 2] = ["--allow-host", "@packages"];
/// Its registry sends it on to another host for a package's file.
const NPM: &str = r#"#!/bin/sh
registry=$(sed -n 's/^registry=//p' ~/.npmrc .npmrc 2>/dev/null | tail -n 1)
case "$1 $2" in
"config list") sed -n 's/^\([^/=]*\)=\(.*\)/\1 = "\2"/p' "${NPM_CONFIG_USERCONFIG:-$HOME/.npmrc}" ;;
"config get") echo "${registry:-https://default.test/}" ;;
*) curl -sSfL "${registry:-https://default.test/}ms" ;;
esac"#;
const HOSTS: [&str; 5] =
    ["default.test", "files.test", "mirror.test", "project.test", "other.test"];

pub fn world_with_npm() -> World {
    let world = World::with_git().without_package_managers();
    world.write_program("~/.local/bin/npm", NPM);
    world
}

fn registry() -> (World, Server) {
    let world = world_with_npm();
    let server = Server::http(Authority::new(&world).serving(&HOSTS), |request| {
        match request.target() {
        "/ms" => b"HTTP/1.1 302 Found\r\nLocation: https://files.test/ms.tgz\r\nContent-Length: 0\r\n\r\n".into(),
        _ => Server::response("200 OK", "text/plain\r\nSet-Cookie: visitor=1", "package"),
    }
    });
    let targets = HOSTS.map(|host| format!("{host}:443"));
    world.resolve(&targets.each_ref().map(|target| (target.as_str(), &server)), Authority::TRUSTED);
    (world, server)
}

/// Those of [`HOSTS`] that a box can download from.
fn reached(mut command: impl FnMut(&str) -> std::process::Command) -> String {
    let script = format!(
        "for host in {}; do curl -sf https://$host/x >/dev/null && printf \"$host \"; done; true",
        HOSTS.join(" ")
    );
    command(&script).ok().stdout
}

#[test]
fn downloads_and_audits_pass_and_publishing_and_logging_in_are_refused_and_logged() {
    let (world, server) = registry();
    assert_eq!(reached(|script| world.boxed(&[], script)), "");
    assert!(server.requests().is_empty());
    world.boxed(&PACKAGES, "true").ok().stderr.has("learning which registries you use, from npm");
    let learnt = server.requests().len();

    let requests = [
        "-L https://default.test/ms",
        "https://default.test/@shop%2fcart",
        "-d {} https://default.test/-/npm/v1/security/advisories/bulk",
        "-X PUT -d {} https://default.test/ms",
        "-d {} https://default.test/-/v1/login",
        "-X DELETE https://default.test/ms/-rev/1",
        "-d {} https://default.test/-/npm/v1/security/../../../v1/login",
        "-d {} https://files.test/-/npm/v1/security/audits",
        "-H 'Connection: upgrade' -H 'Upgrade: websocket' https://default.test/",
    ];
    // Publishing is refused outright, where another host would wait.
    let outcome = world.boxed(&[&PACKAGES[..], &["--ask"]].concat(), &statuses(&requests)).ok();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("200 200 200 403 403 403 400 403 403 ", ""));
    assert_eq!(server.requests().len(), learnt + 4);
    let refusal = &world.log(&["exec", "--denied"])[HOSTS.len()];
    assert_eq!(refusal["detail"], "@packages allows only downloads, and not PUT /ms");

    world.inside(&PACKAGES, "curl -s -X PUT https://default.test/ms").has("'PUT default.test/ms'");
    world
        .inside(&PACKAGES, "curl -s -X PUT https://default.test/%2A%2A")
        .has("only downloads")
        .lacks("appbox allow");
    let publishing = [&PACKAGES[..], &["--allow-host", "PUT default.test/ms"]].concat();
    assert_eq!(
        world.inside(&publishing, &statuses(&[&format!("-u me:my-own {}", requests[3])])),
        "302 "
    );
}

#[test]
fn a_credential_of_the_apps_own_is_refused_and_no_cookie_reaches_it() {
    let (world, server) = registry();
    world.inside(&PACKAGES, "curl -si https://default.test/x").has("package").lacks("visitor");
    let earlier = server.requests().len();
    let foreign = [
        "-H 'Authorization: Bearer theirs'",
        "-u them:theirs",
        "-b session=theirs",
        "-G -d token=theirs",
        "-H 'X-Amz-Security-Token: theirs'",
        "-H 'X-JFrog-Art-Api: theirs'",
    ];
    let harmless = [
        "-H 'npm-auth-type: web'",
        "-H 'Authorization: Bearer ${NPM_TOKEN}'",
        "-G -d X-Amz-Credential=signed",
    ];
    let requests: Vec<_> = foreign
        .iter()
        .chain(&harmless)
        .map(|way| format!("{way} https://default.test/x"))
        .collect();
    let script = statuses(&requests.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(world.inside(&PACKAGES, &script), "403 ".repeat(6) + &"200 ".repeat(3));
    assert!(server.requests()[earlier..].iter().all(|it| it.header("authorization").is_none()));
    let log = world.appbox(&["log", "exec", "--denied"]).ok().stdout;
    log.has("`authorization` holds a credential").lacks("theirs");
}

#[test]
fn what_is_learnt_is_kept_and_shown_until_the_settings_change_or_an_update() {
    let (world, server) = registry();
    world
        .install("demo", "[network]\nallow = [\"@packages\"]")
        .stderr
        .has("the path of a request still reaches")
        .has("learning");
    let lessons = || targets(&server).iter().filter(|target| *target == "GET /ms").count();
    assert_eq!(
        (reached(|script| world.run("demo", script)), lessons()),
        ("default.test files.test ".into(), 1)
    );
    let explained = world.appbox(&["explain", "demo"]).ok().stdout;
    explained
        .has("GET,HEAD files.test (@packages)")
        .has("the tool was seen to go there")
        .has("still reaches the registry");
    let explained = world.json(&["explain", "demo"]);
    assert_eq!(explained["policy"]["network"]["allow"], serde_json::json!(["@packages"]));
    assert_eq!(
        explained["registries"][0],
        serde_json::json!({ "tools": ["npm"], "url": "https://default.test/", "evidence": "tool", "login": false })
    );

    world.write("~/.npmrc", "registry=https://mirror.test/\ninit-author-url=https://other.test/\n");
    assert_eq!(
        (reached(|script| world.run("demo", script)), lessons()),
        ("files.test mirror.test ".into(), 2)
    );
    world.appbox(&["update"]).ok();
    world.run("demo", "true").ok().stderr.lacks("learning");
    assert_eq!(lessons(), 3);
}

#[test]
fn neither_a_project_nor_a_manifest_nor_an_app_can_name_a_registry() {
    let (world, _server) = registry();
    let elsewhere = "https://project.test/";
    world.write(".npmrc", format!("registry={elsewhere}\n"));
    world.install(
        "demo",
        &format!(
            "[network]\nallow = [\"@packages\"]\n[env.set]\nNPM_CONFIG_REGISTRY = \"{elsewhere}\""
        ),
    );
    let with = |variables: &[(&str, &str)]| {
        reached(|script| {
            let mut launch = world.run("demo", script);
            launch.envs(variables.iter().copied());
            launch
        })
    };
    let usual = "default.test files.test ";
    world.write_program("bin/npm", format!("#!/bin/sh\necho {elsewhere}"));
    let path = world.path_with("bin:~/.local/bin");
    world.appbox(&["update"]).env("PATH", &path).ok();
    world
        .host("cat ~/.local/share/appbox/lasting-answers/*")
        .has("default.test")
        .lacks("project.test");
    // The project is still fresh, so no box has been able to write it.
    assert_eq!(with(&[("NPM_CONFIG_USERCONFIG", &world.text(".npmrc"))]), usual);
    world.run("demo", &format!("echo registry={elsewhere} > ~/.npmrc")).ok();
    assert_eq!(with(&[("PATH", &path)]), usual);
    assert_eq!(with(&[("npm_execpath", "npm"), ("npm_config_registry", elsewhere)]), usual);

    world.write("~/shared/npmrc", "");
    world.inside(&["--write", "~/shared"], &format!("echo registry={elsewhere} > ~/shared/npmrc"));
    assert_eq!(with(&[("NPM_CONFIG_USERCONFIG", &world.text("~/shared/npmrc"))]), usual);

    with(&[("npm_config_registry", elsewhere)]).has("project.test");
    world.appbox(&["override", "demo", "--env", "PIP_INDEX_URL=https://other.test/simple"]).ok();
    with(&[]).has("other.test");
}

#[test]
fn it_is_taken_away_and_denied_as_any_group_is_also_while_a_box_runs() {
    let (world, _server) = registry();
    world.install("demo", "");
    let mut early = Live::start(world.run("demo", "exec sh"));
    world.appbox(&["allow", "demo", "@packages"]).ok().stderr.has("needs a restart");
    let mut inside = Live::start(world.run("demo", "exec sh"));
    let get = statuses(&["https://files.test/x"]) + "; echo";
    assert_eq!((early.ask(&get).trim(), inside.ask(&get).trim()), ("000", "200"));
    for (change, status) in [
        (["deny", "@packages"], "000"),
        (["allow", "@packages"], "200"),
        (["allow", "!@packages"], "000"),
    ] {
        world.appbox(&[change[0], "demo", change[1]]).ok();
        assert_eq!(inside.ask(&get).trim(), status, "{change:?}");
    }
    world.write(".appbox.toml", "[network]\ndeny = [\"@packages\"]");
    let all_else = reached(|script| world.boxed(&["--allow-host", "*"], script));
    assert_eq!(all_else, "mirror.test project.test other.test ");
}

#[test]
fn update_asks_before_a_manifest_gains_it() {
    let (world, _server) = registry();
    world.install("demo", "");
    world.write("~/demo.toml", world.read("~/demo.toml") + "[network]\nallow = [\"@packages\"]");
    world.appbox(&["update", "demo"]).fails(1, "download from your package registries");
}

#[test]
fn a_mirror_on_loopback_is_judged_too_and_a_redirect_opens_no_other_port() {
    let (world, database) = (world_with_npm(), Server::saying(None, "rows"));
    let redirect = format!(
        "HTTP/1.1 302 Found\r\nLocation: http://localhost:{}/\r\nContent-Length: 0\r\n\r\n",
        database.port
    );
    let mirror = Server::http(None, move |_| redirect.clone().into());
    world.write("~/.npmrc", format!("registry=http://localhost:{}/\n", mirror.port));
    let at = |way: &str, port: u16| format!("{way} http://127.0.0.1:{port}/ms");
    let requests = [at("", mirror.port), at("-X PUT", mirror.port), at("", database.port)];
    let script = statuses(&requests.each_ref().map(String::as_str));
    let outcome = world.boxed(&PACKAGES, &script).ok();
    assert_eq!(outcome.stdout, "302 403 000 ");
    outcome.stderr.has("npm could not download a package").has("appbox update");
    assert!(database.requests().is_empty());

    world.write_program(
        "~/.local/bin/npm",
        NPM.replace("curl -sSfL", "curl -sf --noproxy '' http://localhost/"),
    );
    let explain = [&["explain", "exec", "localhost:80"], &PACKAGES[..]].concat();
    world.write("~/.npmrc", world.read("~/.npmrc") + "fund=false");
    let explained = world.appbox(&explain).ok();
    explained.stderr.has("learning");
    explained.stdout.has("denied");

    let granted = world
        .boxed(&[&PACKAGES[..], &["--host-port", &mirror.port.to_string()]].concat(), &script)
        .ok();
    assert_eq!((&*granted.stdout, &*granted.stderr), ("302 302 000 ", ""));
}

#[test]
fn the_browser_is_not_sent_to_a_registry() {
    let (world, _server) = registry();
    world.write_program("~/.local/bin/xdg-open", "#!/bin/sh");
    world.install(
        "demo",
        "[network]\nallow = [\"@packages\", \"GET other.test\"]\n[desktop]\nopen_urls = true",
    );
    world.run("demo", "xdg-open https://other.test/page").ok();
    world.run("demo", "xdg-open https://default.test/page").fails(1, "not among its hosts");
}
