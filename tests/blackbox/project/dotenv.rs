//! Stand-ins for hidden dotenv files.

use crate::support::*;

const AS_PEOPLE_WRITE: &str = "\u{feff}# old: STRIPE_KEY=SECRET-old\r
export DATABASE_URL=\"postgres://app:it's@db.test/shop\" # the SECRET comment\r
STRIPE_KEY='SECRET live'\r
\r
PORT = 3000\r
DEBUG=True\r
EMPTY=\r
REDIS_URL=redis://:SECRET@cache.test\r
SIGNING_KEY=\"-----BEGIN\r
SECRET=line\r
-----END\"\r
";

#[test]
fn a_stand_in_keeps_each_name_and_only_revealed_values() {
    let world = World::new();
    world.write(".env", AS_PEOPLE_WRITE);
    assert_eq!(world.inside(&[], "cat .env"), "");
    let print = ". ./.env; printf '%s|' \"$DATABASE_URL\" $STRIPE_KEY $PORT $DEBUG \"${EMPTY-unset}\" $REDIS_URL $SIGNING_KEY";
    let rest = "appbox-stand-in|8080|false||redis://stand-in.invalid/stand-in|appbox-stand-in|";
    assert_eq!(
        world.inside(&["--dotenv", "standin"], print),
        format!("postgres://stand-in.invalid/stand-in|{rest}")
    );
    let revealing = ["--reveal", "DATABASE_URL"];
    assert_eq!(world.inside(&revealing, print), format!("postgres://app:it's@db.test/shop|{rest}"));
    world
        .inside(&revealing, "cat .env; grep -r SECRE[T] . /.appbox; ! echo x >> .env")
        .lacks("SECRET");
    assert_eq!(world.inside(&["--reveal", "PORT", "--dotenv", "empty"], "cat .env"), "");
    assert_eq!(world.read(".env"), AS_PEOPLE_WRITE);

    world.appbox(&["override", "exec", "--reveal", "PORT"]).ok();
    world.inside(&[], "cat .env").has("PORT=3000");
    world.inside(&["--reveal", "!PORT"], "cat .env").has("PORT=8080");
    assert_eq!(world.json(&["explain", "exec"])["policy"]["project"]["reveal"][0], "PORT");
}

#[test]
fn only_dotenv_files_get_one_and_a_link_cannot_borrow_another_files_names() {
    let world = World::new();
    for file in [
        "web/.env.local",
        "prod.env",
        ".dev.vars",
        ".envrc",
        "mine.env",
        "secrets.toml",
        "~/other/.env",
    ] {
        world.write(file, "NAME=SECRET\n");
    }
    world.host("ln -s web/.env.local .env; ln -s secrets.toml .env.a; ln -s ~/other/.env .env.b");
    let script =
        "grep -l NAME .env .env.a .env.b .envrc .dev.vars *.env secrets.toml web/.env.local";
    let outcome = world.boxed(&["--reveal", "NAME", "--hide", "mine.env"], script).ok();
    assert_eq!(outcome.stdout, ".env\n.dev.vars\nprod.env\nweb/.env.local\n");
    outcome.stderr.has(".env.a (it is a link").has(".env.b (it is a link");
}

#[test]
fn what_cannot_be_parsed_stays_empty_with_one_line() {
    for (content, why) in [
        (&b"A=1\nthe SECRET is here\n"[..], "line 2"),
        (b"A=\"SECRET\nB=2\n", "line 1"),
        (b"KEY=-----BEGIN\nMIIEvSECRETQIBADANBgkqhkiG9w==\n", "line 2"),
        (b"A=\xff\xfeSECRET\x80", "not text"),
        (&b"A=SECRET\n".repeat(200_000), "larger than 1"),
    ] {
        let world = World::new();
        world.write(".env", content);
        world.write("good.env", "B=1\n");
        let outcome = world.boxed(&["--dotenv", "standin"], "cat .env; grep B= good.env").ok();
        assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("B=0\n", 1));
        outcome.stderr.has("shop/.env").has(why).lacks("SECRET");
    }
}

#[test]
fn a_declared_secret_holds_a_placeholder_that_works() {
    let world = World::new();
    let authority = Authority::new(&world);
    let server = Server::saying(authority.serving(&["pay.test"]), "paid");
    world.resolve(&[("pay.test:443", &server)], Authority::TRUSTED);
    world.write(".env", "PAY_KEY=real-SECRET-value\nMODEL_KEY=planted-by-an-app\n");
    world.install("dev", "[secrets.MODEL_KEY]\nhosts = [\"model.test\"]");
    let script =
        ". ./.env; cat .env; env; curl -sS -H \"Authorization: Bearer $PAY_KEY\" https://pay.test";
    let flags = ["run", "--secret", "PAY_KEY=pay.test", "--reveal", "PAY_KEY", "dev", "-c", script];
    world.appbox(&flags).ok().stdout.has("paid").has("MODEL_KEY=\n").lacks("SECRET");
    world.appbox(&flags).env("PAY_KEY", "exported-SECRET-value").ok().stdout.lacks("SECRET");
    let sent: Vec<_> =
        server.requests().iter().map(|it| it.header("authorization").unwrap().to_owned()).collect();
    assert_eq!(sent, ["Bearer real-SECRET-value", "Bearer exported-SECRET-value"]);
}

#[test]
fn a_stand_in_outlasts_an_edit_and_is_neither_committed_nor_reviewed() {
    let world = World::with_git();
    world.write(".env", "A=SECRET\n");
    world.host("git add .env; git commit -qm tracked");
    let mut live = world.live(&["--dotenv", "standin"]);
    world.host("echo A=SECRET2 > new; mv new .env; git commit -qam edited");
    eventually("the stand-in is back", || live.ask("cat .env").contains("A=appbox-stand-in"));
    drop(live);
    world.inside(
        &["--dotenv", "standin", "--git", "commit"],
        "date > x; git add -A; git commit -qm x",
    );
    assert_eq!(world.host("git show HEAD:.env; git log -1 --format=%s"), "A=SECRET2\nx\n");
    world.boxed(&["--dotenv", "standin", "--review"], "grep A= .env").ok().stderr.lacks("wait");
}
