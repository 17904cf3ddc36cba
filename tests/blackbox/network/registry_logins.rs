//! The user's logins to their registries, which `@packages` adds outside the box.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::packages::{PACKAGES, world_with_npm};
use crate::support::*;

const SECRET: &str = "made-up-secret";
const PLACEHOLDER: &str = "appbox-adds-the-registry-login";

/// Its registries answer with the login that they were given.
fn registry() -> (World, Server, Server) {
    let world = world_with_npm();
    let echo = |request: &Request| {
        Server::response(
            "200 OK",
            "text/plain",
            request.header("authorization").unwrap_or("nobody"),
        )
    };
    let secure =
        Server::http(Authority::new(&world).serving(&["private.test", "default.test"]), echo);
    let plain = Server::http(None, echo);
    let routes =
        [("private.test:443", &secure), ("default.test:443", &secure), ("private.test:80", &plain)];
    world.resolve(&routes, Authority::TRUSTED);
    (world, secure, plain)
}

fn last_login(server: &Server) -> Option<String> {
    server.requests().last().unwrap().header("authorization").map(str::to_owned)
}

#[test]
fn each_tools_login_reaches_its_registry_and_never_the_box() {
    let url = "https://private.test/team";
    let (bearer, pair) = (format!("Bearer {SECRET}"), BASE64.encode(format!("me:{SECRET}")));
    let basic = format!("Basic {pair}");
    let npmrc = |lines: &str| {
        format!("@shop:registry={url}/\n{}", lines.replace("//", "//private.test/team/:"))
    };
    let cargo = format!("[registries.my-team]\nindex = \"sparse+{url}/\"");
    let uv = format!("[[index]]\nname = \"my-team\"\nurl = \"{url}\"");
    let maven = format!(
        "<settings><mirrors><mirror><id>team</id><url>{url}</url></mirror></mirrors><servers><server>
        <id>team</id><username>me</username><password>${{env.TOKEN}}</password></server></servers></settings>"
    );
    let with_login = url.replace("//", &format!("//me:{SECRET}@"));
    type Case<'a> = (Vec<(&'a str, String)>, Vec<(&'a str, &'a str)>, &'a str);
    let cases: [Case<'_>; 15] = [
        (vec![(".npmrc", npmrc(&format!("//_authToken = \"{SECRET}\"\r\n")))], vec![], &bearer),
        (vec![(".npmrc", npmrc("//_authToken=${TOKEN}"))], vec![("TOKEN", SECRET)], &bearer),
        (vec![(".npmrc", npmrc(&format!("//_auth={pair}")))], vec![], &basic),
        (
            vec![(
                ".npmrc",
                npmrc(&format!("//username=me\n//_password={}", BASE64.encode(SECRET))),
            )],
            vec![],
            &basic,
        ),
        (
            vec![(
                ".yarnrc.yml",
                format!(
                    "npmScopes:\n  shop:\n    npmRegistryServer: {url}\n    npmAuthToken: {SECRET}"
                ),
            )],
            vec![],
            &bearer,
        ),
        (
            vec![(
                ".npmrc",
                npmrc(&format!("//_authToken=old\n//_authToken={SECRET} ; new\n//_auth={pair}")),
            )],
            vec![
                ("DATABASE_URL", "postgres://app:other@private.test/team"),
                ("HOOK", "https://app:other@private.test/team"),
            ],
            &bearer,
        ),
        (
            vec![(
                ".yarnrc.yml",
                format!(
                    "npmAuthToken: {SECRET}\nnpmScopes:\n  shop:\n    npmRegistryServer: {url}"
                ),
            )],
            vec![],
            &bearer,
        ),
        (vec![], vec![("PIP_INDEX_URL", &with_login)], &basic),
        (
            vec![(".netrc", format!("machine private.test login me password {SECRET}"))],
            vec![("PIP_INDEX_URL", "https://me@private.test/team")],
            &basic,
        ),
        (vec![(".config/uv/uv.toml", format!("index-url = \"{with_login}\""))], vec![], &basic),
        (
            vec![(".config/uv/uv.toml", uv)],
            vec![("UV_INDEX_MY_TEAM_USERNAME", "me"), ("UV_INDEX_MY_TEAM_PASSWORD", SECRET)],
            &basic,
        ),
        (
            vec![(".netrc", format!("machine private.test login me password {SECRET}"))],
            vec![("GOPROXY", url)],
            &basic,
        ),
        (
            vec![
                (".cargo/config.toml", cargo.clone()),
                (".cargo/credentials.toml", format!("[registries.my-team]\ntoken = \"{bearer}\"")),
            ],
            vec![],
            &bearer,
        ),
        (
            vec![(".cargo/config.toml", cargo)],
            vec![("CARGO_REGISTRIES_MY_TEAM_TOKEN", SECRET)],
            SECRET,
        ),
        (vec![(".m2/settings.xml", maven)], vec![("TOKEN", SECRET)], &basic),
    ];
    for (files, variables, expected) in cases {
        let (world, server, _) = registry();
        for (path, text) in &files {
            world.write(format!("~/{path}"), text);
        }
        let script = format!("curl -sS {url}/package; env; find ~ -type f -exec cat {{}} +");
        let seen = world.boxed(&PACKAGES, &script).envs(variables.clone()).ok().stdout;
        assert_eq!(last_login(&server).as_deref(), Some(expected), "{files:?} {variables:?}");
        seen.has(PLACEHOLDER).lacks(SECRET).lacks(&pair);
    }
}

#[test]
fn it_goes_only_with_downloads_from_that_registry() {
    let (world, secure, plain) = registry();
    let logins =
        format!("//private.test/team/:_authToken={SECRET}\n//default.test/:_authToken=${{TOKEN}}");
    world.write("~/.npmrc", format!("@shop:registry=https://private.test/team/\n{logins}"));
    let launch = |flags: &[&str]| {
        let mut launch = world.boxed(&[&PACKAGES, flags].concat(), "exec sh");
        launch.env("TOKEN", SECRET);
        Live::start(launch)
    };
    // The second box may also publish, but not as the user.
    for mut inside in [launch(&[]), launch(&["--allow-host", "private.test"])] {
        inside
            .ask("echo $TOKEN; cat ~/.npmrc")
            .has(&format!("{PLACEHOLDER}\n"))
            .has(&format!("team/:_authToken={PLACEHOLDER}"));
        for (request, has_login) in [
            ("https://private.test/team/@shop%2fcart", true),
            ("https://private.test/projects/1/@shop/cart/-/cart-1.tgz", true),
            ("-d {} https://private.test/team/-/npm/v1/security/audits", true),
            ("https://default.test/@shop%2fcart", true),
            ("https://default.test/ms", false),
            ("https://private.test/team/-/npm/v1/tokens", false),
            ("https://private.test/team/%2D/whoami", false),
            ("https://private.test/team/../api/user", false),
            ("https://private.test/teammate/cart", false),
            ("https://private.test/api/user", false),
        ] {
            inside
                .ask(&format!(
                    "curl -s --path-as-is -H \"Authorization: Bearer $TOKEN\" {request}; echo"
                ))
                .lacks(SECRET);
            assert_eq!(
                last_login(&secure),
                has_login.then(|| format!("Bearer {SECRET}")),
                "{request}"
            );
        }
        inside.ask("curl -s -X PUT -H \"Authorization: Bearer $TOKEN\" https://private.test/team/cart http://private.test/team/cart; echo");
        assert!(!secure.requests().last().unwrap().head.contains(SECRET));
        inside.ask("curl -s http://private.test/team/cart; echo").has("nobody");
        assert_eq!(last_login(&plain), None);
    }
    world
        .appbox(&[&["explain", "exec"], &PACKAGES[..]].concat())
        .ok()
        .stdout
        .has("your login is added")
        .lacks(SECRET);
    world
        .inside(&["--allow-host", "private.test"], "curl -s https://private.test/team/cart")
        .has("nobody");
}

#[test]
fn a_forges_registry_gets_it_for_packages_and_not_for_repositories() {
    let (world, server, _) = registry();
    let index = format!("https://me:{SECRET}@private.test/api/v4/groups/7/-/packages/pypi/simple");
    for (path, has_login) in [
        ("api/v4/projects/8/packages/pypi/files/ab/cart-1.0.tar.gz", true),
        ("shop/payroll/-/archive/main/payroll-main.tar.gz", false),
        ("api/v4/projects/8/repository/archive.tar.gz", false),
    ] {
        world
            .boxed(&PACKAGES, &format!("curl -s https://private.test/{path}"))
            .env("PIP_INDEX_URL", &index)
            .ok();
        assert_eq!(last_login(&server).is_some(), has_login, "{path}");
    }
}

#[test]
fn it_goes_without_tls_only_if_the_users_settings_say_so() {
    let (world, _, plain) = registry();
    for (scheme, has_login) in [("https", false), ("http", true)] {
        let index = format!("{scheme}://me:{SECRET}@private.test:80/simple");
        let mut fetch = world.boxed(&PACKAGES, "curl -s http://private.test/simple/cart/");
        fetch.env("PIP_INDEX_URL", index).ok();
        assert_eq!(last_login(&plain).is_some(), has_login);
    }
}
