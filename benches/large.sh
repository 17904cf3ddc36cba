# shellcheck shell=bash
# A whole run of /bin/true, with its search for secrets at launch and at exit, in large projects.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

install_app demo /bin/true
measure() {
    local secret=part0/dir42/sub17/.env-$1/.env
    sync
    time_it "find, $1 files" 1 --shell=none "find -name .env"
    time_it "appbox, first run" 3 --shell=none --prepare "rm -rf $HOME/.local/share/appbox/listings" "$appbox run demo"
    for _ in {1..3}; do
        time_it "find, $1 files" 3 --shell=none "find -name .env"
        time_it "appbox, repeated" 10 --shell=none --warmup 1 "$appbox run demo"
    done
    compare "find, $1 files" "appbox, first run" "appbox, repeated"

    "$appbox" exec true
    install -D /etc/passwd "$secret"
    [ "$("$appbox" exec wc -c "$secret")" = "0 $secret" ] || { echo "a new secret is not hidden" >&2 && exit 1; }
}

EMPTY=yes make_files part0
measure 100,000
target "repeated launch, 100,000 files" "$(ms "appbox, repeated") / $(ms "find, 100,000 files")" "<=" 0.25 "x find"

rm "$HOME"/times-*
for part in {1..9}; do
    # Links are much quicker to make than files, and the same to a search.
    cp -al part0 "part$part"
done
measure 1,000,000
