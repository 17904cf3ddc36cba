//! The real package managers, against mirrors of our own.

use base64::Engine;
use serde_json::{Value, json};

use crate::support::*;

const TOKEN: &str = "made-up-TOKEN-0123456789";

/// The mirror's authority is known only to the package manager's own settings.
fn mirror(world: &World) -> Releases {
    let releases = Releases::start(world);
    world.resolve(&[("releases.test:443", &releases.server)], "");
    releases
}

fn built(world: &World, kind: &str) -> Vec<u8> {
    Server::response("200 OK", kind, std::fs::read(world.path("~/build/out")).unwrap())
}

fn publish_on_npm(world: &World, mirror: &Releases, version: &str, login: &str) -> Value {
    let manifest = json!({
        "name": "@makers/tool", "version": version, "bin": { "tool": "cli.js" }, "hasInstallScript": true,
        "scripts": { "postinstall": "(env; cat ~/.npmrc; grep -ras made-up.TOKEN ~ /tmp /.appbox /proc/*/environ; echo ran) > seen" },
        "dist": { "tarball": format!("{}/npm/tool-{version}.tgz", Releases::SITE) },
    });
    world.write("~/build/package/package.json", manifest.to_string());
    let script = format!(
        "#!/usr/bin/env node\nconsole.log('{version}', require('fs').readFileSync(__dirname + '/seen', 'utf8'))"
    );
    world.write("~/build/package/cli.js", script);
    world.host("cd ~/build; tar czf out package");
    mirror.reply(&format!("{login} /npm/tool-{version}.tgz"), built(world, "application/gzip"));
    let listing = json!({ "name": "@makers/tool", "dist-tags": { "latest": version }, "versions": { version: manifest } });
    mirror.reply(
        &format!("{login} /npm/@makers%2ftool"),
        Server::response("200 OK", "application/json", listing.to_string()),
    );
    manifest
}

#[test]
#[ignore = "needs npm"]
fn npm_follows_a_mirror_whose_login_no_install_script_sees() {
    let world = World::new();
    let mirror = mirror(&world);
    let bearer = format!("Bearer {TOKEN}");
    publish_on_npm(&world, &mirror, "1.0.0", &bearer);
    let settings = format!("; ours\r\nregistry = {}/npm/\r\ncafile=~/ca.pem\r\n", Releases::SITE);
    world.write("~/.npmrc", &settings);
    let mut install = Releases::install(&world, "[[source]]\nnpm = \"@makers/tool\"");
    install.fails(1, "404");

    world.write("~/.npmrc", settings + "//releases.test/npm/:_authToken=${MIRROR_TOKEN}\r\n");
    install.env("MIRROR_TOKEN", TOKEN).ok();
    world.host("tool").has("1.0.0 ").has("releases.test").has("ran").lacks(TOKEN);

    let update = || world.appbox(&["update"]).env("MIRROR_TOKEN", TOKEN).ok().stderr;
    update().has("up to date (1.0.0)");
    publish_on_npm(&world, &mirror, "1.1.0", &bearer);
    update().has("from 1.0.0 to 1.1.0");
    world.host("tool").has("1.1.0 ").lacks(TOKEN);

    let login = format!("me:{TOKEN},'x");
    let encoded = base64::engine::general_purpose::STANDARD.encode(&login);
    publish_on_npm(&world, &mirror, "1.2.0", &format!("Basic {encoded}"));
    world.write("~/.npmrc", format!("registry=https://{login}@releases.test/npm\ncafile=~/ca.pem"));
    update();
    world.host("tool").has("1.2.0 ").lacks(TOKEN).lacks(&encoded);
}

#[test]
#[ignore = "needs npm"]
fn npm_installs_the_users_tag() {
    let world = World::new();
    let mirror = mirror(&world);
    let stable = publish_on_npm(&world, &mirror, "1.0.0", "");
    let latest = publish_on_npm(&world, &mirror, "2.0.0", "");
    let tags = json!({ "stable": "1.0.0", "latest": "2.0.0" });
    let listing = json!({ "name": "@makers/tool", "dist-tags": tags, "versions": { "1.0.0": stable, "2.0.0": latest } });
    let listing = Server::response("200 OK", "application/json", listing.to_string());
    mirror.reply(" /npm/@makers%2ftool", listing);
    let settings = format!("registry={}/npm/\ncafile=~/ca.pem\n", Releases::SITE);
    world.write("~/.npmrc", settings.clone() + "prefix=~/.npm-global");
    world.write("~/.npm-global/etc/npmrc", "tag=stable");
    Releases::install(&world, "[[source]]\nnpm = \"@makers/tool\"").ok().stderr.has("tool 1.0.0");
    world.write("~/.npmrc", settings);
    world.appbox(&["update"]).ok().stderr.has("from 1.0.0 to 2.0.0");
}

#[test]
#[ignore = "needs npm"]
fn an_update_that_fails_does_not_fall_back_on_an_older_source() {
    let world = World::new();
    let mirror = mirror(&world);
    world.write("~/.npmrc", format!("registry={}/npm/\ncafile=~/ca.pem\n", Releases::SITE));
    let pinned = publish_on_npm(&world, &mirror, "1.0.0", "");
    let broken = publish_on_npm(&world, &mirror, "3.0.0", "");
    mirror.reply(" /npm/tool-3.0.0.tgz", Server::response("404 Not Found", "text/plain", ""));
    publish_on_npm(&world, &mirror, "2.0.0", "");
    let source = "[[source]]\nnpm = \"@makers/tool\"\n";
    let sources = format!("{source}{source}version = \"1.0.0\"");
    Releases::install(&world, &sources).ok().stderr.has("tool 2.0.0");

    let listing = json!({ "name": "@makers/tool", "dist-tags": { "latest": "3.0.0" }, "versions": { "1.0.0": pinned, "3.0.0": broken } });
    mirror.reply(
        " /npm/@makers%2ftool",
        Server::response("200 OK", "application/json", listing.to_string()),
    );
    world.appbox(&["update", "tool"]).fails(1, "404");
    world.host("tool").has("2.0.0");
    Releases::install(&world, &sources).arg("--fetch").ok().stderr.has("tool 1.0.0");
}

/// Makes `~/build/out` a wheel of `tool`, and returns the name that it must go by. Whenever its
/// Python starts, it notes what it can find of a login.
fn build_wheel(world: &World, version: &str) -> String {
    let info = format!("tool-{version}.dist-info");
    let search =
        "(env; grep -ras made-up.TOKEN ~ /tmp /.appbox; echo ran) 2>&1 >>$TREE/program/seen";
    let mut files = vec![
        (
            "tool.py".to_owned(),
            format!(
                "import shutil\ndef main(): print('{version} from a wheel', shutil.which('python3'))"
            ),
        ),
        ("tool.pth".into(), format!("import os; os.getenv('TREE') and os.system('{search}')")),
        (
            format!("{info}/METADATA"),
            format!("Metadata-Version: 2.1\nName: tool\nVersion: {version}\n"),
        ),
        (
            format!("{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
        ),
        (format!("{info}/entry_points.txt"), "[console_scripts]\ntool = tool:main\n".into()),
    ];
    let record: String = files.iter().map(|(name, _)| format!("{name},,\n")).collect();
    files.push((format!("{info}/RECORD"), format!("{record}{info}/RECORD,,\n")));
    for (name, text) in files {
        world.write(format!("~/build/{name}"), text);
    }
    world.host(&format!("cd ~/build; python3 -m zipfile -c out tool.py tool.pth {info}"));
    format!("tool-{version}-py3-none-any.whl")
}

/// `index` is a path, after the `Authorization` that it wants. Each release has its age in days.
fn publish_on_pypi(world: &World, mirror: &Releases, index: &str, releases: &[(&str, i64)]) {
    let mut files = Vec::new();
    for (version, days) in releases {
        let wheel = build_wheel(world, version);
        mirror.reply(&format!("{index}/tool/{wheel}"), built(world, "application/zip"));
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
        files.push(json!({ "filename": wheel, "url": wheel, "hashes": {}, "upload-time": time }));
    }
    let listing = json!({ "meta": { "api-version": "1.1" }, "name": "tool", "files": files });
    let kind = "application/vnd.pypi.simple.v1+json";
    mirror.reply(&format!("{index}/tool/"), Server::response("200 OK", kind, listing.to_string()));
}

fn basic_login() -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("me:{TOKEN}")))
}

fn install_from_pypi(world: &World, with_uv: bool) -> std::process::Command {
    let mut install = Releases::install(world, "[[source]]\npypi = \"tool\"");
    if with_uv {
        install.env("PATH", world.path_with(program("uv").parent().unwrap().to_str().unwrap()));
    }
    install.arg("--fetch").env("SSL_CERT_FILE", world.path("~/ca.pem"));
    install
}

/// The package's own code has run, and found no login then or since.
fn assert_login_unseen(world: &World) {
    world.host("cat ~/.local/share/appbox/programs/*/*/program/seen").has("ran");
    assert_eq!(world.host(&format!("grep -rl {TOKEN} ~/.local/share/appbox || true")), "");
}

#[test]
#[ignore = "needs the system's python3 with venv"]
fn pip_follows_a_mirror_with_a_login_and_a_wrong_python_is_named() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, &format!("{} /simple", basic_login()), &[("2.0", 0)]);
    world.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{TOKEN}@releases.test/simple\ncert = ~/ca.pem\n"),
    );
    Releases::install(&world, "[[source]]\npypi = \"tool\"\npython = [\"3.1\"]")
        .fails(1, "needs one of: 3.1")
        .lacks(TOKEN);
    Releases::install(&world, "[[source]]\npypi = \"tool\"").ok().stderr.has("Installed tool 2.0.");
    world.host("tool").has("from a wheel /usr/");
    assert_login_unseen(&world);
}

/// As on Ubuntu 22.04 with python3-pip alone.
#[test]
#[ignore = "needs the system's python3 with venv, and PyPI"]
fn pip_22_is_fetched_and_installs_without_venvs_own_pip() {
    let world = World::new();
    let old_pip = "python3 -m venv ~/venv; ~/venv/bin/pip install -q --target ~/old pip==22.0.4";
    world.command("sh").args(["-ec", old_pip]).with_real_registries().ok_in_time();
    // The system has the package too, which must not count as installed.
    world.write(
        "~/old/tool-2.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: tool\nVersion: 2.0\n",
    );
    let mirror = mirror(&world);
    let wheel = build_wheel(&world, "2.0");
    mirror.reply(&format!("/simple/tool/{wheel}"), built(&world, "application/zip"));
    let listing = Server::response(
        "200 OK",
        "text/html",
        format!("<!DOCTYPE html><a href='{wheel}'>{wheel}</a>"),
    );
    mirror.reply("/simple/tool/", listing);
    world.write(
        "~/.config/pip/pip.conf",
        "[global]\nindex-url = https://releases.test/simple\ncert = ~/ca.pem\n",
    );
    Releases::install(&world, "[[source]]\npypi = \"tool\"");
    let stage = "mount --bind ~/old /usr/lib/python3/dist-packages; mount -t tmpfs none /usr/lib/python3*/ensurepip
        python3 -m pip --version; $APPBOX install -y ~/tool.toml; tool";
    let path = format!("{}:/usr/bin:/bin", world.text("~/.local/bin"));
    world.staged(stage).env("PATH", path).ok().stdout.has("pip 22.0.4").has("2.0 from a wheel");
}

#[test]
#[ignore = "needs uv and the system's python3"]
fn uv_follows_its_own_mirror() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, "/simple", &[("2.0", 0)]);
    world.write("~/.config/uv/uv.toml", default_index());
    install_from_pypi(&world, true).ok().stderr.has("/uv\nInstalled tool 2.0.");
    world.host("tool").has("from a wheel");
    install_from_pypi(&world, false).ok().stderr.has("python3\n").has("tool 2.0");
}

fn default_index() -> String {
    format!("[[index]]\nurl = \"{}/simple\"\ndefault = true\n", Releases::SITE)
}

#[test]
#[ignore = "needs uv and the system's python3 with venv"]
fn uvs_private_index_wins_over_a_higher_public_version_wherever_its_login_is_kept() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, "/simple", &[("9.0", 0)]);
    publish_on_pypi(&world, &mirror, &format!("{} /private", basic_login()), &[("1.0", 0)]);
    let configure = |login: &str, more: &str| {
        let private = format!("name = \"corp\"\nurl = \"https://{login}releases.test/private\"");
        world.write(
            "~/.config/uv/uv.toml",
            format!("{more}\n[[index]]\n{private}\n{}", default_index()),
        );
    };
    let check = |install: &mut std::process::Command| {
        install.ok().stderr.has("/uv\nInstalled tool 1.0.");
        assert_login_unseen(&world);
        world.appbox(&["uninstall", "tool", "-y"]).ok();
    };

    configure(&format!("me:{TOKEN}@"), "");
    check(&mut install_from_pypi(&world, true));
    install_from_pypi(&world, false).fails(1, "pip cannot follow your uv's order of indexes");

    configure("", "keyring-provider = \"subprocess\"");
    install_from_pypi(&world, true).fails(1, "cannot log in by your keyring-provider");

    configure("", "");
    let variables = [("UV_INDEX_CORP_USERNAME", "me"), ("UV_INDEX_CORP_PASSWORD", TOKEN)];
    check(install_from_pypi(&world, true).envs(variables));
    let store = "~/.local/share/uv/credentials/credentials.toml";
    world.write(store, format!("[[credential]]\nservice = \"https://releases.test/private\"\nscheme = \"basic\"\nusername = \"me\"\npassword = \"{TOKEN}\"\n"));
    check(&mut install_from_pypi(&world, true));
    world.write(store, "");
    world.write("~/.netrc", format!("machine releases.test login me password {TOKEN}\n"));
    check(&mut install_from_pypi(&world, true));
}

#[test]
#[ignore = "needs uv and the system's python3 with venv"]
fn settings_that_choose_a_python_release_hold_or_stop_the_fetch() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, "/simple", &[("1.0", 90), ("2.0", 30), ("3.0", 0)]);
    let installs = |install: &mut std::process::Command, version: &str| {
        install.ok().stderr.has(&format!("Installed tool {version}."));
        world.appbox(&["uninstall", "tool", "-y"]).ok();
    };
    let configure =
        |text: &str| world.write("~/.config/uv/uv.toml", format!("{text}\n{}", default_index()));
    world.write("~/pins.txt", "tool<2\n");
    let pins = world.path("~/pins.txt");

    configure("");
    installs(&mut install_from_pypi(&world, true), "3.0");
    installs(install_from_pypi(&world, true).env("UV_CONSTRAINT", &pins), "1.0");
    configure("[pip]\nresolution = \"lowest\"");
    installs(&mut install_from_pypi(&world, true), "1.0");
    configure("exclude-newer = \"7 days\"");
    installs(&mut install_from_pypi(&world, true), "2.0");
    install_from_pypi(&world, false).fails(1, "pip cannot follow your uv's exclude-newer");
    configure("exclude-newer = ");
    install_from_pypi(&world, true).fails(1, "uv.toml:1");

    world.write("~/.config/uv/uv.toml", "");
    let pip = |text: &str| {
        let index = format!("index-url = {}/simple", Releases::SITE);
        world.write("~/.config/pip/pip.conf", format!("[global]\n{index}\n[install]\n{text}\n"));
        install_from_pypi(&world, true)
    };
    installs(&mut pip(&format!("constraint = {}", pins.display())), "1.0");
    pip("constraint = pins.txt").fails(1, "pins.txt, which is a relative path");
    let wheel = build_wheel(&world, "4.0");
    world.host(&format!("mkdir ~/wheels; cp ~/build/out ~/wheels/{wheel}"));
    installs(&mut pip(&format!("find-links = {}", world.text("~/wheels"))), "4.0");
    pip(&format!("find-links = {}", world.text("~"))).fails(1, "more than install scripts may see");
}

#[test]
#[ignore = "needs uv and the system's python3 with venv"]
fn no_public_index_of_another_tool_or_file_outranks_the_private_one() {
    let world = World::new();
    let (mirror, site) = (mirror(&world), Releases::SITE);
    publish_on_pypi(&world, &mirror, "/simple", &[("2.0", 0)]);
    publish_on_pypi(&world, &mirror, "/low", &[("1.0", 0)]);
    publish_on_pypi(&world, &mirror, "/high", &[("9.0", 0)]);
    let takes_private = |install: &mut std::process::Command| {
        install.ok().stderr.has("Installed tool 2.0.");
        world.appbox(&["uninstall", "tool", "-y"]).ok();
    };
    let pip = |text: String| world.write("~/.config/pip/pip.conf", format!("[global]\n{text}"));

    pip(format!("index-url = {site}/simple\nextra-index-url = {site}/low"));
    takes_private(&mut install_from_pypi(&world, true));
    pip(format!("extra-index-url = {site}/high"));
    let work = world.write("~/work.conf", format!("[global]\nindex-url = {site}/simple"));
    takes_private(install_from_pypi(&world, true).env("PIP_CONFIG_FILE", work));
    let for_uv_pip = format!("[pip]\nextra-index-url = [\"{site}/high\"]\n");
    world.write("~/.config/uv/uv.toml", default_index() + &for_uv_pip);
    takes_private(&mut install_from_pypi(&world, true));

    pip(format!("index-url = {site}/high"));
    mirror.reply("/simple/tool/", Server::response("404 Not Found", "text/plain", ""));
    install_from_pypi(&world, true).fails(1, "pip cannot follow your uv's index");
}

#[test]
#[ignore = "needs the system's python3 with venv"]
fn pip_does_not_pass_over_an_index_that_refuses_it() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, "/simple", &[("1.0", 0)]);
    let site = Releases::SITE;
    let settings = format!("[global]\nindex-url = {site}/simple\nextra-index-url = {site}/private");
    world.write("~/.config/pip/pip.conf", settings);
    mirror.reply("/private/tool/", Server::response("403 Forbidden", "text/plain", ""));
    install_from_pypi(&world, false).fails(1, "could not fetch URL").has("403");

    mirror.reply("/private/tool/", Server::response("404 Not Found", "text/plain", ""));
    install_from_pypi(&world, false).ok().stderr.has("Installed tool 1.0.");
}

#[test]
#[ignore = "needs micromamba in a system directory"]
fn conda_follows_a_mirror_and_a_pin() {
    let world = World::new();
    let mirror = mirror(&world);
    let mut packages = json!({});
    for version in ["3.0", "4.0"] {
        let mut record = json!({ "name": "tool", "version": version, "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch" });
        world.write("~/build/info/index.json", record.to_string());
        world.write("~/build/info/files", "bin/tool\n");
        world.write_program("~/build/bin/tool", "#!/bin/sh\necho from conda");
        let sum = world.host("cd ~/build; tar cjf out info bin; sha256sum out");
        record["sha256"] = sum[..64].into();
        let name = format!("tool-{version}-0.tar.bz2");
        mirror.reply(
            &format!("/conda/conda-forge/noarch/{name}"),
            built(&world, "application/x-bzip2"),
        );
        packages[name] = record;
    }
    for (subdir, packages) in [("noarch", packages), ("linux-64", json!({}))] {
        let index = json!({ "info": { "subdir": subdir }, "packages": packages }).to_string();
        mirror.reply(
            &format!("/conda/conda-forge/{subdir}/repodata.json"),
            Server::response("200 OK", "application/json", index),
        );
    }
    let trust = format!("ssl_verify: {}\n", world.text("~/ca.pem"));
    for (settings, version) in [
        ("channel_alias: https://releases.test/conda\npinned_packages: [\"tool<4\"]", "3.0"),
        ("channels:\n  - \"https://releases.test/conda/conda-forge\" # ours", "4.0"),
    ] {
        world.write("~/.condarc", format!("{settings}\n{trust}"));
        Releases::install(&world, "[[source]]\nconda = \"tool\"")
            .arg("--fetch")
            .ok()
            .stderr
            .has(&format!("Installed tool {version}."));
        assert_eq!(world.host("tool"), "from conda\n");
    }
}
