//! The real package managers, against mirrors of our own.

use base64::Engine;
use serde_json::json;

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

fn publish_on_npm(world: &World, mirror: &Releases, version: &str, login: &str) {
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

fn publish_on_pypi(world: &World, mirror: &Releases, login: &str) {
    for (name, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 2.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("entry_points.txt", "[console_scripts]\ntool = tool:main\n"),
        (
            "RECORD",
            "tool.py,,\ntool-2.0.dist-info/METADATA,,\ntool-2.0.dist-info/WHEEL,,\ntool-2.0.dist-info/entry_points.txt,,\ntool-2.0.dist-info/RECORD,,\n",
        ),
    ] {
        world.write(format!("~/build/tool-2.0.dist-info/{name}"), text);
    }
    world.write(
        "~/build/tool.py",
        "import shutil\ndef main(): print('from a wheel', shutil.which('python3'))",
    );
    world.host("cd ~/build; python3 -m zipfile -c out tool.py tool-2.0.dist-info");
    let wheel = "tool-2.0-py3-none-any.whl";
    mirror.reply(&format!("{login}/simple/tool/{wheel}"), built(world, "application/zip"));
    mirror.reply(
        &format!("{login}/simple/tool/"),
        Server::response("200 OK", "text/html", format!("<a href=\"{wheel}\">{wheel}</a>")),
    );
}

#[test]
#[ignore = "needs the system's python3 with venv"]
fn pip_follows_a_mirror_with_a_login_and_a_wrong_python_is_named() {
    let world = World::new();
    let mirror = mirror(&world);
    let login = base64::engine::general_purpose::STANDARD.encode(format!("me:{TOKEN}"));
    publish_on_pypi(&world, &mirror, &format!("Basic {login} "));
    world.write(
        "~/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{TOKEN}@releases.test/simple\ncert = ~/ca.pem\n"),
    );
    Releases::install(&world, "[[source]]\npypi = \"tool\"\npython = [\"3.1\"]")
        .fails(1, "needs one of: 3.1")
        .lacks(TOKEN);
    Releases::install(&world, "[[source]]\npypi = \"tool\"").ok().stderr.has("Installed tool 2.0.");
    world.host("tool").has("from a wheel /usr/");
    assert_eq!(world.host(&format!("grep -rl {TOKEN} ~/.local || true")), "");
}

#[test]
#[ignore = "needs uv and the system's python3"]
fn uv_follows_its_own_mirror() {
    let world = World::new();
    let mirror = mirror(&world);
    publish_on_pypi(&world, &mirror, "");
    world.write(
        "~/.config/uv/uv.toml",
        format!("[[index]]\nurl = \"{}/simple\"\ndefault = true\n", Releases::SITE),
    );
    let mut install = Releases::install(&world, "[[source]]\npypi = \"tool\"");
    install.env("PATH", world.path_with(program("uv").parent().unwrap().to_str().unwrap()));
    install
        .env("SSL_CERT_FILE", world.path("~/ca.pem"))
        .ok()
        .stderr
        .has("/uv\nInstalled tool 2.0.");
    world.host("tool").has("from a wheel");
}

#[test]
#[ignore = "needs micromamba in a system directory"]
fn conda_follows_a_mirror() {
    let world = World::new();
    let mirror = mirror(&world);
    let mut record = json!({ "name": "tool", "version": "3.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch" });
    world.write("~/build/info/index.json", record.to_string());
    world.write("~/build/info/files", "bin/tool\n");
    world.write_program("~/build/bin/tool", "#!/bin/sh\necho from conda");
    let sum = world.host("cd ~/build; tar cjf out info bin; sha256sum out");
    record["sha256"] = sum[..64].into();
    mirror.reply(
        "/conda/conda-forge/noarch/tool-3.0-0.tar.bz2",
        built(&world, "application/x-bzip2"),
    );
    for (subdir, packages) in
        [("noarch", json!({ "tool-3.0-0.tar.bz2": record })), ("linux-64", json!({}))]
    {
        let index = json!({ "info": { "subdir": subdir }, "packages": packages }).to_string();
        mirror.reply(
            &format!("/conda/conda-forge/{subdir}/repodata.json"),
            Server::response("200 OK", "application/json", index),
        );
    }
    let trust = format!("ssl_verify: {}\n", world.text("~/ca.pem"));
    for settings in [
        "channel_alias: https://releases.test/conda",
        "channels:\n  - \"https://releases.test/conda/conda-forge\" # ours",
    ] {
        world.write("~/.condarc", format!("{settings}\n{trust}"));
        Releases::install(&world, "[[source]]\nconda = \"tool\"")
            .arg("--fetch")
            .ok()
            .stderr
            .has("Installed tool 3.0.");
        assert_eq!(world.host("tool"), "from conda\n");
    }
}
