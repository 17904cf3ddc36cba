//! Which files count as secret, and that none of their names shows them.

use crate::support::*;

const SHOWS_SECRETS: &str = "grep -rl SECRET . | LC_ALL=C sort";

fn plant(world: &World, files: &[&str]) {
    for file in files {
        world.write(file, "SECRET\n");
    }
}

#[test]
fn the_usual_credential_files_are_hidden_unless_they_are_tracked() {
    let world = World::with_git();
    let names = [
        ".dev.vars",
        "prod.env",
        "terraform.tfvars",
        "config/master.key",
        "server.key",
        ".pypirc",
        ".pgpass",
        ".streamlit/secrets.toml",
        "service-account.json",
        ".kube/config",
        "id_ed25519_deploy",
        "id_rsa.bak",
        ".envrc.swp",
        ".env copy",
        ".netrc.orig",
        ".id_rsa.swp",
        "prod.env.old",
    ];
    for name in names {
        plant(&world, &[&format!("tracked/{name}")]);
    }
    world.host("git add .; git commit -qm more");
    plant(&world, &names);
    world.write("key.pem", "-----BEGIN PRIVATE KEY-----SECRET");
    let seen = world.inside(&[], SHOWS_SECRETS);
    assert_eq!(seen.lines().count(), names.len(), "{seen}");
    assert!(seen.lines().all(|line| line.starts_with("./tracked/")), "{seen}");
    assert_eq!(world.inside(&[], "git status --short tracked"), "");
}

#[test]
fn examples_stay_readable() {
    let world = World::with_git();
    plant(
        &world,
        &[".env.local.example", ".env.test.sample", ".env.dist", "example.env", "id_rsa_work.pub"],
    );
    world.host("git add .; git commit -qm more");
    assert_eq!(
        world.inside(&[], "cat .env* *.env *.pub; git status --short"),
        "SECRET\n".repeat(5)
    );
}

#[test]
fn an_app_cannot_free_a_hidden_file_by_having_git_track_it() {
    let world = World::with_git();
    plant(&world, &["config/master.key"]);
    world.inside(&[], "cd config; git init -q; git add master.key");
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "");
    world.host("rm -rf config/.git; git add .; git commit -qm public");
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./config/master.key\n");
}

#[test]
fn npmrc_keeps_its_settings_and_loses_its_tokens() {
    let world = World::with_git();
    let by_variable = "//a.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n";
    world.write("plain/.npmrc", by_variable);
    world.write(".npmrc", format!("{by_variable}@shop:registry=https://me:SECRET@b.test/\r\n//b.test/:_authToken = SECRET\n; _auth=SECRET\n"));
    world.write(".yarnrc.yml", "nodeLinker: pnp\nnpmAuthToken: \"SECRET\"\n");
    let seen = world.inside(
        &[],
        "cat .npmrc .yarnrc.yml; echo more >> plain/.npmrc; echo more >> .npmrc || echo fixed",
    );
    assert_eq!(
        seen,
        format!("{by_variable}@shop:registry=https://b.test/\r\nnodeLinker: pnp\nfixed\n")
    );

    world.write("mistaken/.yarnrc.yml", "//b.test/:_authToken=SECRET\n");
    let key = ["-----BEGIN PRIVATE KEY-----", "SECRET", "-----END PRIVATE KEY-----"];
    world.write("mistaken/.npmrc", format!("fund=false\nkey=\"{}\"\n", key.join("\n")));
    world.write("keyed/.npmrc", format!("fund=false\nkey=\"{}\"\n", key.join("\\n")));
    let look = "cat mistaken/.yarnrc.yml mistaken/.npmrc keyed/.npmrc";
    assert_eq!(world.inside(&[], look), "fund=false\n");
    assert_eq!(world.inside(&["--hide", ".npmrc"], "cat .npmrc */.npmrc"), "");

    world.host("git add .npmrc; git commit -qm token");
    world.inside(&["--git", "commit"], "echo more >> README; git commit -qam more");
    world.host("git log -1 --format=%s; git show HEAD:.npmrc").has("more").has("SECRET");
}

#[test]
fn every_name_of_a_hidden_or_protected_file_is_masked() {
    let world = World::with_git();
    plant(&world, &[".env", ".secrets/a/token", "free"]);
    world.write("scripts/pre-commit", "hook");
    world.write(".vscode/tasks.json", "task");
    world.host("mkdir -p .git/hooks node_modules/x; ln .env settings.txt; ln .secrets/a/token node_modules/x/y; ln free also-free
                ln scripts/pre-commit .git/hooks/pre-commit; ln .git/config notes; ln .vscode/tasks.json tasks");
    for flags in [&[][..], &["--git", "commit"]] {
        assert_eq!(world.inside(flags, SHOWS_SECRETS), "./also-free\n./free\n");
        let script = "for file in settings.txt scripts/pre-commit notes tasks free; do (: >> $file) && echo $file; done";
        assert_eq!(world.inside(flags, script), "free\n");
    }
    world.host("cd .secrets; touch $(seq 2001)");
    world.boxed(&[], "true").ok().stderr.has("more than 2000 entries: .secrets");
}

#[test]
#[ignore = "needs APPBOX_TEST_CASELESS, a directory on a filesystem that ignores case"]
fn a_filesystem_that_ignores_case_stops_the_launch() {
    let (world, caseless) =
        (World::new(), World::under(std::env::var("APPBOX_TEST_CASELESS").unwrap().as_ref()));
    let cat = || world.boxed(&["--project", &caseless.text("")], "cat readme .ENV");
    caseless.write("README", "hello");
    assert_eq!(cat().exits(1).stdout, "hello");
    caseless.write(".env", "SECRET");
    cat().fails(125, "ignores case");
}

#[test]
fn two_files_that_differ_in_case_stop_nothing() {
    let world = World::new();
    plant(&world, &[".env", ".ENV"]);
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./.ENV\n");
}

#[test]
fn a_pattern_hides_what_it_seems_to_name() {
    let world = World::with_git();
    plant(&world, &["api [v2]/k", "api [v2]/sub/k", "~/notes/a.txt", "~/notes/b.md"]);
    world.host("ln -s src/shop ~/alias");
    let from_api =
        |args: &[&str]| world.appbox(args).current_dir(world.path("api [v2]")).ok().stdout;
    let look =
        |flags: &[&str]| from_api(&[&["exec"], flags, &["sh", "-c", SHOWS_SECRETS]].concat());
    assert_eq!(look(&["--hide", "./k"]), "./sub/k\n");
    assert_eq!(look(&["--hide", "sub/k"]), "./k\n");
    from_api(&["override", "exec", "--hide", "./k"]);
    assert_eq!(look(&[]), "./sub/k\n");
    from_api(&["override", "exec", "--reset"]);

    let whole = world.text("api*/k");
    for pattern in
        [&*whole, "~/src/shop/api*/k", "$HOME/src/shop/api*/k", "~/alias/api*/k", "~/src/*/api*/k"]
    {
        assert_eq!(look(&["--hide", pattern]), "./sub/k\n", "{pattern}");
        world.write(".appbox.toml", format!("[project]\nhide = ['{pattern}']"));
        assert_eq!(look(&[]), "./sub/k\n", "{pattern}");
        world.host("rm .appbox.toml");
    }

    world.write(".appbox.toml", "[project]\nhide = ['~/notes/*.txt']\nprotect = ['~/notes/b.md']");
    assert_eq!(
        world.inside(&["--write", "~/notes"], "cd ~/notes; cat *; rm b.md || touch c"),
        "SECRET\n"
    );
    assert!(world.exists("~/notes/b.md") && world.exists("~/notes/c"));
    world
        .boxed(&["--read", "~/notes", "--hide", "~/notes/**/x"], "true")
        .fails(125, "only `*` works");
}

#[test]
fn a_virtualenv_or_a_cache_made_over_a_directory_frees_none_of_its_secrets() {
    let world = World::new();
    plant(
        &world,
        &[
            "api/.env",
            "api/config/.env",
            "api/lib/python3/site-packages/x/.env",
            "web/src/.env",
            "out/.env",
        ],
    );
    world.host("touch api/pyvenv.cfg web/pyvenv.cfg
                echo 'Signature: 8a477f597d28d172789f06886806bc55' | tee api/CACHEDIR.TAG > out/CACHEDIR.TAG");
    assert_eq!(world.inside(&[], SHOWS_SECRETS), "./api/lib/python3/site-packages/x/.env\n");
}

#[test]
fn each_tools_own_files_are_named_when_new_and_read_only_afterwards() {
    let world = World::with_git();
    let files = "crushrc .opencode/tools/x.ts .mise/config.toml .config/mise/conf.d/a.toml mise.test.toml lefthook.toml .config/lefthook.json .gemini/.env .env .hg/hgrc .jj/repo/config.toml";
    let script = format!(
        "for file in {files}; do mkdir -p $(dirname $file); (echo x >> $file) 2>/dev/null && echo $file; done; true"
    );
    let first = world.boxed(&[], &script).ok();
    for file in files.split(' ') {
        first.stdout.has(file);
        first.stderr.has(file.trim_end_matches("/hgrc").trim_end_matches("/repo/config.toml"));
    }
    assert_eq!(world.inside(&[], &script), "");
    assert_eq!(world.inside(&["--protect", "!.jj/"], &format!("touch .jj/x && {script}")), "");
}

#[test]
fn yarns_settings_lose_their_tokens_however_they_are_laid_out() {
    let world = World::new();
    for token in [
        "npmAuthToken:\n  SECRET",
        "npmAuthToken: >-\n  SECRET",
        "npmAuthToken: ${T:-SECRET}",
        "# npmAuthToken:\n#   SECRET",
        "# npmAuthIdent: >-\r\n#   me:SECRET",
    ] {
        world.write(".yarnrc.yml", format!("nodeLinker: pnp\n{token}\n"));
        world.inside(&[], "cat .yarnrc.yml").has("pnp").lacks("SECRET");
    }
    for settings in [
        "npmScopes: { shop: { npmRegistryServer: 'https://a.test', npmAuthToken: SECRET } }",
        "npmScopes: { b: { npmAuthToken: '${B}', npmRegistryServer: 'https://me:SECRET@a.test' } }",
        "npmRegistries:\n  'https://me:SECRET@a.test':\n    npmAlwaysAuth: true",
        "npmRegistries: { 'https://b.test/': {}, 'https://me:SECRET@a.test': {} }",
    ] {
        world.write(".yarnrc.yml", settings);
        world.inside(&[], "cat .yarnrc.yml").has("https://a.test").lacks("SECRET");
    }
}

#[test]
fn yarns_settings_that_are_broken_or_huge_are_hidden_whole_if_they_have_a_token() {
    let world = World::new();
    for start in ["<<<<<<< HEAD\nplugins: [\n".into(), "# padding\n".repeat(7000)] {
        for token in ["npmAuthToken:\n  SECRET", "npmAuthToken: [\n  SECRET ]"] {
            world.write(".yarnrc.yml", format!("{start}{token}\n"));
            assert!(world.inside(&[], "cat .yarnrc.yml").is_empty(), "{token}");
        }
        for none in ["npmAuthToken: \"${NPM_TOKEN}\"\n", "npmAuthToken: ''\n"] {
            world.write(".yarnrc.yml", format!("{start}{none}"));
            assert_eq!(world.inside(&[], "tail -1 .yarnrc.yml"), none);
        }
    }
}

#[test]
fn a_hard_link_to_another_repositorys_settings_is_read_only() {
    let world = World::new();
    world.write(".hg/hgrc", "");
    world.host("ln .hg/hgrc settings");
    world.boxed(&[], "echo x >> settings").fails(2, "Read-only");
}

#[test]
fn a_pattern_that_could_hide_nothing_is_an_error() {
    let world = World::new();
    for pattern in ["~/src/shop", "~/src/"] {
        world.boxed(&["--hide", pattern], "true").fails(125, "names all of");
    }
    world.boxed(&["--hide", "$NOWHERE/k"], "true").fails(125, "NOWHERE");
    world.boxed(&["--hide", "~/src/other", "--hide", "/src/"], "true").ok();
}
