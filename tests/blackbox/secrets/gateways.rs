//! A key goes to the gateway that the user has named, and to no other host.

use std::process::Command;

use crate::support::*;

const KEY: &str = "sk-gateway-0123456789";
const MANIFEST: &str = r#"
[env]
stop_if_set = ["USE_CLOUD", "~/.demo/config.toml#provider!=vendor"]
[home]
adopt = [".demo"]
[network]
fallback = ["vendor.test", "login.test"]
[secrets.DEMO_KEY]
hosts = ["vendor.test"]
base_url = ["DEMO_URL", "DEMO_BASE", "~/.demo/settings.json#env.DEMO_URL", "~/.demo.yml#base", "~/.demo/.env#DEMO_URL"]
"#;
/// As an agent does it.
const ASK: &str =
    r#"curl -sS -H "x-api-key: $DEMO_KEY" "${DEMO_URL:-https://vendor.test}/v1" 2>&1"#;

struct Company {
    world: World,
    authority: Authority,
    vendor: Server,
    gateway: Server,
}

impl Company {
    fn new() -> Self {
        let world = World::new();
        let authority = Authority::new(&world);
        let vendor = Server::saying(
            authority.serving(&["vendor.test", "login.test", "api.anthropic.com"]),
            "vendor",
        );
        let gateway = Server::saying(authority.serving(&["gw.test"]), "gateway");
        let routes = [
            ("vendor.test:443", &vendor),
            ("login.test:443", &vendor),
            ("api.anthropic.com:443", &vendor),
            ("gw.test:443", &gateway),
        ];
        world.resolve(&routes, Authority::TRUSTED);
        world.install("demo", MANIFEST);
        Self { world, authority, vendor, gateway }
    }

    fn ask(&self, flags: &[&str], variables: &[(&str, &str)]) -> Command {
        let mut command = self.world.appbox(&[&["run"], flags, &["demo", "-c", ASK]].concat());
        command.envs(variables.iter().copied());
        command
    }
}

fn keys_at(server: &Server) -> Vec<String> {
    let key = |request: &Request| request.header("x-api-key").unwrap_or_default().to_owned();
    server.requests().iter().map(key).collect()
}

#[test]
fn an_exported_gateway_gets_the_key_and_the_vendor_is_closed() {
    let company = Company::new();
    for variable in ["DEMO_URL", "DEMO_BASE"] {
        let exported = [("DEMO_KEY", KEY), (variable, "https://gw.test/llm")];
        assert_eq!(company.ask(&[], &exported).ok().stdout, "gateway");
    }
    assert_eq!(keys_at(&company.gateway), [KEY, KEY]);
    assert_eq!(company.gateway.requests()[0].target(), "/llm/v1");

    let exported = [("DEMO_KEY", KEY), ("DEMO_URL", "https://gw.test")];
    let stray = r#"env; curl -s -H "x-api-key: $DEMO_KEY" http://vendor.test/"#;
    let said = company.world.run("demo", stray).envs(exported).ok().stdout;
    said.lacks(KEY).has("DEMO_KEY is for the gateway gw.test alone").has("--env '!DEMO_URL'");
    let stray = r#"curl -s -H "x-api-key: $DEMO_KEY" https://vendor.test/"#;
    company
        .world
        .appbox(&["run", "--allow-host", "vendor.test", "demo", "-c", stray])
        .envs(exported)
        .ok();
    keys_at(&company.vendor)[0].has("appbox");

    company
        .world
        .appbox(&["info", "demo"])
        .envs(exported)
        .ok()
        .stdout
        .has("gw.test (from your DEMO_URL)");
    assert_eq!(company.ask(&["--env", "!DEMO_URL"], &exported).ok().stdout, "vendor");
    assert_eq!(
        company.ask(&[], &[("DEMO_KEY", KEY), ("DEMO_URL", "https://vendor.test/")]).ok().stdout,
        "vendor"
    );
    assert_eq!(keys_at(&company.vendor)[1..], [KEY, KEY]);
}

#[test]
fn a_gateway_on_this_machine_gets_it_too_with_or_without_tls() {
    let company = Company::new();
    let plain = Server::saying(None, "local");
    let secure = Server::saying(company.authority.serving(&["localhost", "127.0.0.1"]), "local");
    for host in ["localhost", "127.0.0.1"] {
        for (scheme, server) in [("http", &plain), ("https", &secure)] {
            let url = format!("{scheme}://{host}:{}", server.port);
            // No company's proxy can reach it.
            let exported =
                [("DEMO_KEY", KEY), ("DEMO_URL", &url), ("HTTPS_PROXY", "http://127.0.0.1:1")];
            assert_eq!(company.ask(&[], &exported).ok().stdout, "local", "{url}");
        }
    }
    assert_eq!([keys_at(&plain), keys_at(&secure)], [[KEY, KEY], [KEY, KEY]]);

    // Only the user's own `http://` lets a key go out in plain.
    let url = format!("https://localhost:{}", plain.port);
    let downgrade =
        format!(r#"curl -s -H "x-api-key: $DEMO_KEY" http://localhost:{}/"#, plain.port);
    company.world.run("demo", &downgrade).envs([("DEMO_KEY", KEY), ("DEMO_URL", &url)]).ok();
    keys_at(&plain)[2].has("appbox");
    assert!(company.vendor.requests().is_empty());
}

#[test]
fn a_stored_key_follows_only_to_a_host_that_the_user_has_allowed() {
    let company = Company::new();
    company.world.host("echo sk-stored-0123456789 | $APPBOX secret set DEMO_KEY");
    let url = ("DEMO_URL", "https://gw.test");
    company.ask(&[], &[url]).fails(125, "appbox allow demo gw.test");
    company.ask(&["--allow-host", "*"], &[url]).fails(125, "you have stored");
    company.world.appbox(&["explain", "demo"]).envs([url]).ok().stdout.has("would not start");
    company.ask(&[], &[url, ("DEMO_KEY", KEY)]).ok();
    company.world.appbox(&["allow", "demo", "gw.test"]).envs([url]).ok();
    company.ask(&[], &[url]).ok();
    assert_eq!(keys_at(&company.gateway), [KEY, "sk-stored-0123456789"]);
    assert!(company.vendor.requests().is_empty());
}

#[test]
fn a_gateway_in_the_users_settings_is_followed() {
    let company = Company::new();
    for (file, text) in [
        (
            "~/.demo/settings.json",
            "\u{feff}// ours\r\n{ \"env\": { \"DEMO_URL\": \"https://gw.test\", } }",
        ),
        ("~/.demo.yml", "model: x\nbase: https://gw.test # ours\n"),
        ("~/.demo/.env", "export DEMO_URL='https://gw.test'\n"),
    ] {
        let file = company.world.write(file, text);
        assert_eq!(company.ask(&[], &[("DEMO_KEY", KEY)]).ok().stdout, "gateway", "{text}");
        company.ask(&[], &[]).fails(125, "its box has no key for that");
        std::fs::remove_file(file).unwrap();
    }
    company.world.write("~/.demo/settings.json", "{ \"env\": { \"DEMO_URL\": ");
    company.ask(&[], &[("DEMO_KEY", KEY)]).fails(125, "is malformed");

    company.world.write("settings.json", r#"{ "env": { "DEMO_URL": "https://gw.test" } }"#);
    company.world.host("ln -sf $PWD/settings.json ~/.demo/settings.json");
    company.ask(&[], &[("DEMO_KEY", KEY)]).fails(125, "where a box has been able to write");
    assert!(company.vendor.requests().is_empty());
}

#[test]
fn what_cannot_be_honoured_stops_the_launch_with_a_cure_that_works() {
    let company = Company::new();
    let key = ("DEMO_KEY", KEY);
    let two = [key, ("DEMO_URL", "https://gw.test"), ("DEMO_BASE", "https://other.test")];
    company.ask(&[], &two).fails(125, "can be for only one");
    for url in ["gw.test", "https://me:PASSWORD@gw.test"] {
        company
            .ask(&[], &[key, ("DEMO_URL", url)])
            .fails(125, "no plain address")
            .lacks("PASSWORD");
    }
    company.ask(&[], &[key, ("USE_CLOUD", "1")]).fails(125, "--env '!USE_CLOUD'");
    company.world.write("~/.demo/config.toml", "provider = 'cloud'");
    company.ask(&[], &[key]).fails(125, "appbox adopt demo");
    assert!(company.vendor.requests().is_empty() && company.gateway.requests().is_empty());

    company.world.appbox(&["adopt", "demo"]).ok();
    company.ask(&[], &[key, ("USE_CLOUD", "false")]).ok();
    company.world.write("~/.demo/config.toml", "provider = 'vendor'");
    for choice in ["USE_CLOUD", "!USE_CLOUD"] {
        company.ask(&["--env", choice], &[key, ("USE_CLOUD", "1")]).ok();
    }
    assert_eq!(company.ask(&["--env", "!DEMO_BASE"], &two).ok().stdout, "gateway");
}

#[test]
fn a_key_without_base_url_or_that_the_app_may_read_follows_too() {
    let company = Company::new();
    let exported = [("X_API_KEY", KEY), ("X_BASE_URL", "https://gw.test")];
    let ask = r#"curl -s -H "x-api-key: $X_API_KEY" "${X_BASE_URL:-https://vendor.test}""#;
    for flags in [["--secret", "X_API_KEY=vendor.test"], ["--env", "X_API_KEY"]] {
        company.world.boxed(&flags, ask).envs(exported).ok();
    }
    let exported = [("DEMO_KEY", KEY), ("DEMO_URL", "https://gw.test")];
    company.ask(&["--env", "!DEMO_KEY", "--env", "DEMO_KEY"], &exported).ok();
    assert_eq!(keys_at(&company.gateway), [KEY, KEY, KEY]);
}

#[test]
fn an_app_that_the_first_release_installed_follows_without_an_update() {
    let company = Company::new();
    company.world.write("~/old.tar.gz", include_bytes!("../../fixtures/format-1/home.tar.gz"));
    company.world.host(
        "cd; tar -xzf old.tar.gz --strip-components 1 home/bin home/.local/share/appbox/apps",
    );
    let claude = |variables: &[(&str, &str)]| {
        let ask = r#"curl -s -H "x-api-key: $ANTHROPIC_AUTH_TOKEN" "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}""#;
        let mut command = company.world.run("claude", ask);
        command.env("PATH", company.world.path_with("~/bin")).envs(variables.iter().copied());
        command
    };
    claude(&[("ANTHROPIC_AUTH_TOKEN", KEY), ("ANTHROPIC_BASE_URL", "https://gw.test")]).ok();
    claude(&[("CLAUDE_CODE_USE_BEDROCK", "1")]).fails(125, "CLAUDE_CODE_USE_BEDROCK");
    assert_eq!((keys_at(&company.gateway), company.vendor.requests().len()), (vec![KEY.into()], 0));
    assert_eq!(claude(&[]).ok().stdout, "vendor");
}

#[test]
fn secrets_whose_values_are_equal_or_overlap_each_get_their_own_placeholder() {
    let company = Company::new();
    let flags = ["--secret", "A=vendor.test", "--secret", "B=gw.test", "--env", "COPY"];
    let script = r#"echo "$A $B $COPY"; curl -s -H "x-api-key: $A" https://vendor.test; curl -s -H "x-api-key: $B" https://gw.test"#;
    let values = [("key-id-123456", "key-id-123456"), ("key-id-123456", "key-id-123456:real-half")];
    for (a, b) in values {
        let said =
            company.world.boxed(&flags, script).envs([("A", a), ("B", b), ("COPY", b)]).ok().stdout;
        let words: Vec<&str> = said.lacks("key-id").lacks("real-half").split(' ').collect();
        assert_ne!(words[0], words[1]);
    }
    assert_eq!(keys_at(&company.vendor), values.map(|(a, _)| a));
    assert_eq!(keys_at(&company.gateway), values.map(|(_, b)| b));
}

#[test]
fn a_secret_that_is_no_providers_leaves_the_fallback_open_and_a_refusal_says_which_closed_it() {
    let company = Company::new();
    let (world, token) = (&company.world, [("GIT_TOKEN", KEY)]);
    let both = r#"curl -s http://login.test/ | grep refused || curl -s https://login.test/; curl -s -H "x-api-key: $GIT_TOKEN" https://gw.test"#;
    world.write("~/.config/appbox/overrides/demo.toml", "[secrets.GIT_TOKEN]\nhosts = ['gw.test']");
    let cure = "appbox override demo --secret 'GIT_TOKEN=gw.test'";
    world
        .run("demo", both)
        .envs(token)
        .ok()
        .stdout
        .has("closed because the secret GIT_TOKEN")
        .has(cure);
    world.appbox(&["explain", "demo", "login.test"]).envs(token).ok().stdout.has(cure);

    let both =
        r#"curl -s https://login.test/; curl -s -H "x-api-key: $GIT_TOKEN" https://gw.test; true"#;
    for (binding, seen) in [
        ("GIT_TOKEN=gw.test", "vendorgateway"),
        ("!GIT_TOKEN", "vendor"),
        ("GIT_TOKEN=gw.test", "vendorgateway"),
        ("!GIT_TOKEN=gw.test", "vendor"),
    ] {
        world.appbox(&["override", "demo", "--secret", binding]).ok();
        assert_eq!(world.run("demo", both).envs(token).ok().stdout, seen, "{binding}");
    }
    assert_eq!(keys_at(&company.gateway), [KEY; 3]);
    for binding in ["GIT_TOKEN", "GIT_TOKEN=ghp_SECRET", "GIT_TOKEN=*"] {
        world
            .appbox(&["override", "demo", "--secret", binding])
            .fails(2, "--secret")
            .lacks("SECRET");
    }
}

#[test]
fn a_gateway_whose_own_key_is_in_its_file_gets_no_other() {
    let company = Company::new();
    let settings = |key: &str| {
        let text =
            format!(r#"{{ "env": {{ "DEMO_URL": "https://gw.test", "DEMO_KEY": "{key}" }} }}"#);
        company.world.write("~/.demo/settings.json", text);
    };
    settings("sk-the-gateways-own");
    company.ask(&[], &[("DEMO_KEY", KEY)]).fails(125, "move the key from that file to $DEMO_KEY");
    assert!(company.gateway.requests().is_empty());
    settings(KEY);
    // Passing a variable that is not set overrules nothing.
    assert_eq!(company.ask(&["--env", "DEMO_URL"], &[("DEMO_KEY", KEY)]).ok().stdout, "gateway");
}

#[test]
fn a_gateway_in_the_projects_hidden_file_is_neither_followed_nor_dropped() {
    let company = Company::new();
    company
        .world
        .write("~/.config/appbox/overrides/demo.toml", "env.stop_if_set = [\"./.env#DEMO_URL\"]");
    company.world.write(".env", "DEMO_URL=https://gw.test\n");
    let key = ("DEMO_KEY", KEY);
    company.ask(&[], &[key]).fails(125, "export DEMO_URL with it");
    assert_eq!(company.ask(&[], &[key, ("DEMO_URL", "https://gw.test")]).ok().stdout, "gateway");
    assert_eq!(company.ask(&["--env", "!DEMO_URL"], &[key]).ok().stdout, "vendor");

    let follow = "secrets.DEMO_KEY.base_url = [\"./.env#DEMO_URL\"]";
    company.world.write("~/.config/appbox/overrides/demo.toml", follow);
    company.ask(&[], &[key]).fails(125, "cannot name a gateway");
}

#[test]
fn a_local_servers_dummy_key_stays_a_word_in_its_replies() {
    let (company, local) = (Company::new(), Server::saying(None, "import ollama, hunter2"));
    let url = format!("http://localhost:{}", local.port);
    let ask = |key| company.ask(&[], &[("DEMO_KEY", key), ("DEMO_URL", &url)]).ok().stdout;
    assert_eq!(ask("ollama"), "import ollama, hunter2");
    ask("hunter2").lacks("hunter2");
    assert_eq!(keys_at(&local), ["ollama", "hunter2"]);
}
