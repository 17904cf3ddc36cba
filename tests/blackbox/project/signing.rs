//! `--git-sign`.

use super::commits::COMMIT;
use crate::support::*;

const SIGN: &[&str] = &["--git-sign"];

/// A stand-in for gpg that says what it was given.
fn with_made_up_gpg() -> World {
    let world = World::with_git();
    let script = "#!/bin/sh\ncat >> ~/signed; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2
        printf -- '-----BEGIN PGP SIGNATURE-----\\n%s\\n-----END PGP SIGNATURE-----\\n' \"$*\"";
    world.write_program("~/tools/sign", script);
    world.host("git config --global gpg.program ~/tools/sign; git config commit.gpgSign true; git config user.signingKey ABC");
    world
}

#[test]
fn only_a_well_formed_commit_or_tag_of_the_users_is_signed() {
    let world = with_made_up_gpg();
    world.host("git checkout -qb side; git commit -q --no-gpg-sign --allow-empty --author='Other <other@example.test>' -m others; git checkout -q main");
    let mut live = world.live(SIGN);
    let signed = format!(
        "{}; git tag -sm v1 v1; git cherry-pick --allow-empty side; git cat-file -p HEAD; git cat-file -p v1",
        commit("its")
    );
    assert_eq!(live.ask(&signed).matches("--status-fd=2 -bsau ABC").count(), 2);

    let before = world.read("~/signed");
    // Debian 12's git does not show what a signer says.
    let await_refusal =
        |why: &str| world.awaits(&format!("$APPBOX log | tail -1 | grep -c '{why}'"), "1");
    for (arguments, who) in [
        ("-c user.email=boss@example.test commit --allow-empty -m x", "boss@"),
        ("-c user.name=Boss tag -sm x v2", "Boss <"),
        (
            "commit --allow-empty --author='Other <other@example.test>' --date=2001-01-01T00:00 -m x",
            "Other <",
        ),
    ] {
        live.ask(&format!("git {arguments} || echo refused")).has("refused");
        await_refusal(who);
    }
    // Nor does it help the app to make that author's commit unsigned first.
    live.ask(
        "git commit -q --no-gpg-sign --allow-empty --author='Boss <boss@example.test>' -m forged",
    );
    world.awaits("git log -1 --format=%s", "forged");
    live.ask("git commit --amend --allow-empty --no-edit").has("failed to sign");
    await_refusal("this is by Boss");
    let me = "Test User <user@example.test> 1 +0000";
    let start = format!("tree $(git rev-parse HEAD^{{tree}})\\nauthor {me}\\ncommitter {me}");
    let mut sign = |text: &str| live.ask(&format!("printf \"{text}\" | appbox-git-sign -bsau x"));
    for text in [
        "I owe you\\n\\nall".into(),
        format!("certificate version 0.1\\npusher {me}\\n\\nx"),
        format!("{start}\\ncommitter Boss <boss@example.test> 1 +0000\\n\\nx"),
        format!("{start}\\ngpgsig x\\n\\nx"),
        format!("{start}\\n\\nx\\0"),
        start.clone(),
    ] {
        sign(&text).has("only a well-formed commit or tag");
    }
    let by_boss = start.replacen("Test User <user@", "Boss <boss@", 1);
    sign(&format!("{by_boss}\\n\\nx")).has("this is by Boss");
    sign(&format!("{start}\\n\\n%1100000s")).has("1 MiB");
    assert_eq!(world.read("~/signed"), before);
    sign(&format!("{start}\\n\\nx")).has("PGP SIGNATURE");
    let log = world.appbox(&["log"]).ok().stdout;
    assert_eq!((log.matches("allowed").count(), log.matches("denied").count()), (4, 12));
}

#[test]
fn one_line_says_when_the_user_signs_and_the_box_may_not() {
    let world = with_made_up_gpg();
    assert_eq!(
        world.boxed(COMMIT, &commit("its")).ok().stderr.has("--git-sign").lines().count(),
        1
    );
    world.host("git cat-file -p HEAD").has("its").lacks("gpgsig");
    assert_eq!(world.boxed(&[], "true").ok().stderr, "");

    // The broker judges it, whoever asks.
    let script = "git cat-file commit HEAD | $(sed -n 's/^exec //; s/ git-remote .*//p' /.appbox/bin/git-remote-appbox) git-sign -- -bsau";
    world.boxed(&["--git-fetch"], script).fails(1, "this box may not sign");

    world.host("git config commit.gpgSign false");
    assert_eq!(world.boxed(COMMIT, "true").ok().stderr, "");
    world.inside(SIGN, &commit("plain"));
    assert!(!world.exists("~/signed"));
}

#[test]
#[ignore = "needs ssh-keygen and ssh-agent"]
fn ssh_signs_outside_with_a_file_or_an_agent() {
    let world = World::with_git();
    Forge::sign_with_ssh(&world);
    world.inside(SIGN, &format!("{}; git tag -sm v1 v1; ! cat ~/.ssh/signing", commit("file")));
    world.host(&format!(
        "$APPBOX commits --take; git verify-tag v1
         git config --global user.signingKey \"key::$(cat ~/.ssh/signing.pub)\"
         ssh-agent -a ~/agent sh -ec 'ssh-add -q ~/.ssh/signing; rm ~/.ssh/signing; $APPBOX exec --git-sign sh -ec \"{}\"'",
        commit("agent")
    ));
    assert_eq!(world.host("git log --format='%s %G?'"), "agent G\nfile G\nfirst N\n");
}

#[test]
#[ignore = "needs gpg, pinentry-tty and tmux"]
fn gpg_signs_outside_and_asks_the_user_for_its_passphrase() {
    struct Agent<'a>(&'a World);
    impl Drop for Agent<'_> {
        fn drop(&mut self) {
            self.0.command("gpgconf").args(["--kill", "all"]).run();
        }
    }
    let world = World::with_git();
    let _agent = Agent(&world);
    world.host(&format!(
        "mkdir -m 700 ~/.gnupg; printf 'pinentry-program {}\\ns2k-count 65536\\n' > ~/.gnupg/gpg-agent.conf; git config --global commit.gpgSign true
         gpg -q --batch --passphrase open-sesame --quick-generate-key 'Test User <user@example.test>' ed25519 sign; gpgconf --kill all",
        program("pinentry-tty").display()
    ));
    let tmux = Tmux::start(&world, |line| {
        let mut shell = world.command("sh");
        shell.args(["-c", line]);
        shell
    });
    tmux.enter("$APPBOX exec --git-sign git commit --allow-empty -m its; echo status $?");
    tmux.shows("Passphrase:").has("wants to sign a commit");
    tmux.press(&["open-sesame", "Enter"]).shows("status 0").lacks("Passphrase");
    assert_eq!(world.host("git log -1 --format='%s %G?'"), "its G\n");
}

#[test]
fn a_request_to_touch_a_key_reaches_the_user() {
    let world = World::with_git();
    world.write_program(
        "~/tools/keygen",
        "#!/bin/sh\ntest -t 2 && echo 'Confirm user presence for key' >&2; echo signature > $7.sig",
    );
    world.host("git config --global gpg.format ssh; git config --global gpg.ssh.program ~/tools/keygen; git config --global user.signingKey key");
    let outcome = world.boxed(SIGN, "git commit -qS --allow-empty -m its 2>&1").ok();
    outcome.stderr.has("exec wants to sign a commit: touch your security key");
    assert_eq!(outcome.stdout, "");
}
