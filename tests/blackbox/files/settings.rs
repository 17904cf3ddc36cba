//! The user's settings for git, package managers, ssh and the editor come along, and no login does.

use crate::support::*;

/// Prints each file and variable of the box that holds the word.
const SEARCH: &str = "grep -rIls SECRE[T] ~ /.appbox; env | grep SECRE[T]; true";

#[test]
fn git_has_the_identity_that_it_has_outside() {
    for (condition, prepare) in [
        (
            "hasconfig:remote.*.url:git@work.test:*/**",
            "git remote add origin git@work.test:team/shop.git",
        ),
        ("onbranch:work/", "git checkout -qb work/one"),
        ("gitdir:~/work/", "ln -s src ~/work"),
        ("gitdir/i:SHOP/", "true"),
    ] {
        let world = World::with_git();
        world.write("~/work.inc", "[user]\nemail = me@work.test");
        world.host(&format!(
            "printf '[includeIf \"{condition}\"]\\npath = work.inc\\n' >> ~/.gitconfig"
        ));
        let compare = || {
            let script = "cd ~/work/shop 2>/dev/null || true; git config user.email; $APPBOX exec git config user.email";
            let both = world.host(script);
            let (outside, inside) = both.split_at(both.len() / 2);
            assert_eq!(outside, inside, "{condition}");
            outside.to_owned()
        };
        compare();
        world.host(prepare);
        assert_eq!(compare(), "me@work.test\n");
    }
}

#[test]
fn git_follows_the_branch_and_has_the_users_settings_but_no_login() {
    let world = World::with_git();
    world.write("~/work.inc", "[user]\nemail = me@work.test");
    world.write("~/.config/git/attributes", "*.md diff=markdown");
    world.write_program("~/hooks/commit-msg", "#!/bin/sh\necho hooked >> $1");
    world.write("~/.ssh/id_rsa", "SECRET");
    world.write(
        "~/.config/git/config",
        r#"[alias]
            last = log -1 --format=%ae:%b%s
            pay = !curl -H 'Authorization: Bearer SECRET-123' pay.test
        [push]
            autoSetupRemote
        [core]
            hooksPath = ~/hooks
        [commit]
            gpgSign = true
            template = ~/.ssh/id_rsa
        [url "https://mirror.test/"]
            insteadOf = https://forge.test/
        [url "git@keys.test:"]
            insteadOf = https://keys.test/
        [url "https://me:SECRET@private.test/"]
            insteadOf = https://private.test/
        [http]
            extraHeader = Authorization: SECRET
        [github]
            token = SECRET"#,
    );
    world.host("printf '[includeIf \"onbranch:work\"]\\npath = work.inc\\n' >> ~/.gitconfig");
    let script = format!(
        "git checkout -qb work; git commit -q --allow-empty -m two; git last; git config --bool push.autoSetupRemote
         git check-attr diff a.md; for host in forge keys; do git ls-remote --get-url https://$host.test/x; done; {SEARCH}"
    );
    assert_eq!(
        world.inside(&["--git", "commit"], &script),
        "me@work.test:two hooked\ntrue\na.md: diff: markdown\nhttps://mirror.test/x\nhttps://keys.test/x\n"
    );
    let left_out = world.json(&["explain", "exec"])["settings_left_out"]["git"].to_string();
    left_out.has("alias.pay").has("commit.gpgsign").has("http.extraheader").lacks("SECRET");
}

#[test]
fn files_come_without_their_logins_and_follow_the_users_changes() {
    let world = World::new();
    world.install("dev", "");
    let files = [
        (".cargo/config.toml", "[registries.shop]\nindex = \"sparse+https://me:SECRET@KEPT.test/\"\ntoken = \"SECRET\"\n[env]\nA = \"SECRET\""),
        (".config/uv/uv.toml", "\u{feff}[[index]]\r\nurl = \"https://SECRET@KEPT.test/simple?key=SECRET\"\r\n# SECRET"),
        (".config/pnpm/config.yaml", "minimumReleaseAge: 1440\nregistry: https://KEPT.test\n_authToken: SECRET"),
        (".yarnrc", "\"@shop:registry\" \"https://KEPT.test\"\n\"//KEPT.test/:_authToken\" SECRET"),
        (".yarnrc.yml", "npmScopes:\n  shop:\n    npmRegistryServer: https://KEPT.test\n    npmAuthToken: SECRET"),
        (".m2/settings.xml", "<?xml version=\"1.0\"?><settings xmlns=\"x\"><servers><server><password>SECRET</password></server></servers><!-- SECRET -->
          <mirrors><mirror><url>https://me:SECRET@KEPT.test/</url></mirror></mirrors><profiles><profile><properties><a>SECRET</a></properties></profile></profiles></settings>"),
        (".ssh/config", "Host db # SECRET\n HostName=KEPT.test\n SetEnv A=SECRET\n ProxyCommand sshpass -p SECRET\nMatch exec SECRET\n User SECRET"),
        (".ssh/known_hosts", "KEPT.test ssh-ed25519 AAAAC3 SECRET\n# SECRET"),
    ];
    for (file, text) in files {
        world.write(format!("~/{file}"), text);
    }
    let count = format!("grep -rl KEPT.test ~ | wc -l; {SEARCH}");
    let all = format!("{}\n", files.len());
    assert_eq!(
        [world.inside(&[], &count), world.run("dev", &count).ok().stdout],
        [all.clone(), all]
    );
    assert_eq!(world.inside(&["--user-tools=false"], &count), "0\n");
    let explained = world.appbox(&["explain", "dev"]).ok().stdout;
    explained.has("registries.shop.token").has("servers").has("proxycommand").lacks("SECRET");

    // The app adds to three of them.
    let change = "cd; printf '[alias]\\nown = \"b\"\\n' >> .cargo/config.toml; echo own >> .ssh/known_hosts; echo >> .m2/settings.xml";
    world.run("dev", change).ok();
    assert_eq!(world.run("dev", "true").ok().stderr, "");
    world.host("cd; sed -i s/KEPT/NEWER/ .cargo/config.toml .ssh/* .m2/* .yarnrc; rm .yarnrc.yml");
    let outcome = world.run("dev", "cd; grep -rl NEWER . | sort; grep -c own .cargo/config.toml .ssh/known_hosts; ls .yarnrc*").ok();
    assert_eq!(
        outcome.stdout,
        "./.cargo/config.toml\n./.ssh/config\n./.ssh/known_hosts\n./.yarnrc\n.cargo/config.toml:1\n.ssh/known_hosts:2\n.yarnrc\n"
    );
    outcome.stderr.has("~/.m2/settings.xml in the app's home lacks your own settings");

    world.host("$APPBOX export dev x.tar.zst; $APPBOX import -y x.tar.zst --as copy");
    assert!(
        !world.exists("~/.var/app/copy/.ssh/config")
            && world.exists("~/.var/app/copy/.cargo/config.toml")
    );
}

#[test]
fn a_link_that_an_app_has_made_steers_neither_end_of_a_copy() {
    let world = World::new();
    world.install("dev", "");
    world.write("~/.cargo/config.toml", "[net]\nretry = 5");
    world.write("~/precious/config.toml", "[alias]\nprivate = \"PRECIOUS\"");
    let precious = world.text("~/precious");
    world
        .run(
            "dev",
            &format!(
                "rm -r ~/.cargo; ln -s {precious} ~/.cargo; ln -s {precious}/config.toml dotfile"
            ),
        )
        .ok();
    world.host(
        "echo 'offline = true' >> ~/.cargo/config.toml; sed -i 's/5o/5\\no/' ~/.cargo/config.toml",
    );
    world.run("dev", "true").ok().stderr.has("lacks your own settings");
    world.read("~/precious/config.toml").lacks("retry");

    world.host("ln -sf ~/src/shop/dotfile ~/.cargo/config.toml");
    let outcome = world.boxed(&[], "grep -rs PRECIOUS ~/.cargo; true").ok();
    assert_eq!(outcome.stdout, "");
    outcome.stderr.has("lacks your settings for cargo").has("is a link");
}

#[test]
fn a_tool_is_asked_once_in_a_box_and_again_when_its_settings_change() {
    let world = World::new();
    // Each answer is another, and says whether the tool could see the project.
    let npm = "#!/bin/sh\ngrep -q fail ~/.npmrc && exit 1\necho \"tag = \\\"$(od -An -N6 -tx1 /dev/urandom | tr -d ' ')$(ls ~/src)-$SCOPE-$NPM_TOKEN\\\"\"";
    world.write_program("~/.local/bin/npm", npm);
    let answer = |scope: &str| {
        let mut launch = world.boxed(&[], "cat ~/.npmrc");
        launch.env("SCOPE", scope).env("NPM_TOKEN", "SECRET").run()
    };
    assert_eq!(answer("a").stdout, "");
    world.write("~/.npmrc", "tag=${SCOPE}${NPM_TOKEN}");
    let first = answer("a").stdout;
    first.has("-a-withheld").lacks("shop");
    assert_eq!(answer("a").stdout, first);
    answer("b").stdout.has("-b-");
    world.host("echo >> ~/.npmrc");
    assert_ne!(answer("a").stdout.has("-a-"), &first);
    world.write("~/.npmrc", "fail");
    answer("a").stderr.has("lacks your settings for npm").has("npm config list");
}

#[test]
fn variables_come_by_a_list_and_without_logins() {
    let world = World::new();
    world.write("~/wheels/a.whl", "");
    let wheels = world.text("~/wheels");
    let variables = [
        ("npm_config_registry", "https://me:SECRET@npm.test/"),
        ("NPM_CONFIG_IGNORE_SCRIPTS", "true"),
        ("NPM_CONFIG__AUTH", "SECRET"),
        ("PIP_EXTRA_INDEX_URL", "https://SECRET@a.test https://b.test"),
        ("PIP_FIND_LINKS", &wheels),
        ("UV_INDEX_SHOP_PASSWORD", "SECRET"),
        ("UV_PUBLISH_TOKEN", "SECRET"),
        ("GOPROXY", "https://me:SECRET@go.test|direct"),
        ("CARGO_REGISTRIES_SHOP_TOKEN", "SECRET"),
        ("CFLAGS", "-DAPI_KEY=SECRET1"),
        ("GIT_AUTHOR_EMAIL", "me@work.test"),
        ("VISUAL", "code --wait"),
        ("PAGER", "less -R"),
    ];
    let seen =
        world.boxed(&["--env", "!PAGER"], "env; ls $PIP_FIND_LINKS").envs(variables).ok().stdout;
    seen.has("npm_config_registry=https://npm.test/")
        .has("IGNORE_SCRIPTS=true")
        .has("=https://a.test https://b.test");
    seen.has("GOPROXY=https://go.test|direct").has("me@work.test").has("a.whl");
    seen.lacks("SECRET").lacks("VISUAL").lacks("PAGER");
}

#[test]
fn the_time_zone_and_the_terminals_own_description_come_along() {
    let world = World::new();
    world.write("~/.terminfo/o/own", "described");
    world.write("~/.terminfo/o/other", "");
    let mut launch = world.boxed(&[], "date +%z; ls $TERMINFO/o; cat $TERMINFO/o/own");
    launch.envs([("TZ", "NPT-5:45"), ("TERM", "own")]);
    assert_eq!(launch.ok().stdout, "+0545\nown\ndescribed");
}

#[test]
fn the_editor_comes_with_its_settings_and_without_its_history() {
    let world = World::new();
    world.write_program("~/apps/nvim", "#!/bin/sh\ncat ~/.config/nvim/init.lua > $1");
    world.write("~/dotfiles/nvim/init.lua", "configured\n");
    world.write("~/dotfiles/nvim/lua/plugins/ai.lua", "api_key = 'SECRET-123'");
    world.write("~/dotfiles/other", "SECRET");
    world.write("~/.local/state/nvim/undo/file", "SECRET");
    world.write("~/terminals/x/xterm-own", "described\n");
    world.host("mkdir -p ~/.config; ln -s ../dotfiles/nvim ~/.config/nvim");
    let mut launch =
        world.boxed(&[], &format!("$EDITOR note; cat note $TERMINFO/x/$TERM; {SEARCH}"));
    launch.env("EDITOR", world.path("~/apps/nvim")).env("TERM", "xterm-own");
    assert_eq!(
        launch.env("TERMINFO_DIRS", world.path("~/terminals")).ok().stdout,
        "configured\ndescribed\n"
    );
}

#[test]
#[ignore = "needs npm, pnpm, yarn, pip, conda, go and ssh"]
fn the_real_tools_say_inside_what_they_say_outside() {
    let world = World::new();
    world.write("~/.npmrc", "; a note\r\n@shop:registry = \"https://npm.shop.test/\"\r\nignore-scripts\r\nomit[]=dev\r\nomit[]=peer\r\n//npm.shop.test/:_authToken=SECRET\r\n");
    world.write("~/.config/pnpm/config.yaml", "minimumReleaseAge: 1440\n");
    world.write("~/.yarnrc", "save-prefix \"~\"\n");
    world.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://pypi.shop.test/simple\nproxy = http://me:SECRET@p.test\n[install]\nonly-binary: :all:\n");
    world.write("~/.condarc", "channels:\n  - https://conda.shop.test/own\n  - nodefaults\nproxy_servers:\n  http: http://me:SECRET@p.test\n");
    world.write("~/.config/go/env", "GOPRIVATE=git.shop.test/*\nGOAUTH=echo SECRET\n");
    world.write("~/.ssh/config", "Include more/*\nHost *\n  User everywhere\n");
    world.write("~/.ssh/more/db", "Host db\n  HostName db.shop.test\n  Port 2222\n");
    let dirs = ["npm", "pnpm", "yarn", "conda", "go"]
        .map(|name| program(name).parent().unwrap().to_str().unwrap().to_owned());
    let path = format!("{}:{}", world.path_with("~/none"), dirs.join(":"));
    let script = "for key in @shop:registry ignore-scripts omit; do npm config get $key; done
        pnpm config get @shop:registry; pnpm config get minimumReleaseAge; yarn -s config get save-prefix 2>/dev/null
        python3 -m pip config list | grep -e shop -e binary; conda config --show channels; go env GOPRIVATE
        ssh -F ~/.ssh/config -TG db | grep -e '^hostname' -e '^port' -e '^user '";
    // Outside, ssh would look in the home that the user really has.
    let outside = world.command("sh").args(["-ec", script]).env("PATH", &path).ok().stdout;
    outside
        .has("npm.shop.test")
        .has("1440")
        .has("pypi.shop")
        .has("conda.shop")
        .has("git.shop")
        .has("2222");
    let inside = world
        .boxed(&[], &format!("{}; {SEARCH}", script.replace("-F ~/.ssh/config", "")))
        .env("PATH", &path)
        .ok();
    assert_eq!((inside.stdout, inside.stderr), (outside, String::new()));
}

#[test]
fn settings_that_an_app_has_written_name_nothing_more_of_the_home() {
    let world = World::new();
    world.write("~/other/notes", "User SECRET");
    world.write("~/.ssh/more", "Host db\nHostName db.test");
    world.write("~/.gitignore_global", "ignored");
    world.write("~/.gitconfig", "[include]\npath = ~/src/shop/git");
    world.host("mkdir -p ~/.config/uv; for file in .ssh/config .config/uv/uv.toml; do ln -s ~/src/shop/${file##*/} ~/$file; done");
    let plant = format!(
        "echo 'Include ~/other/* ../other/* more' > config; echo 'find-links = [\"{}\"]' > uv.toml
         printf '[core]\\nhooksPath = ~/other\\nattributesFile = ~/other/notes\\nexcludesFile = ~/.gitignore_global' > git",
        world.text("~/other")
    );
    world.inside(&[], &plant);
    let script =
        format!("grep -o db.test ~/.ssh/config; cat $(git config core.excludesFile); {SEARCH}");
    assert_eq!(world.inside(&[], &script), "db.test\nignored");
}
