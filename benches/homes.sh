# shellcheck shell=bash
# A launch with a home for each project or a hidden login. Then `snapshot` and `reset` on a home of
# 100,000 files, beside cp and rm.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

shares='[home]\nlogin = ["auth.json"]\nsettings = ["skills"]\n[oauth.main]\ntoken_url = "https://bench.test/token"
hosts = ["bench.test"]\nstored.access_token = ["auth.json#token"]\n'
for app in one few many hidden; do
    install_app $app true "$shares"
    mkdir "$HOME/.var/app/$app/skills"
    echo '{"token": "made-up-0123456789"}' >"$HOME/.var/app/$app/auth.json"
    touch "$HOME/.var/app/$app"/skills/{1..20}
done
touch "$HOME"/.var/app/many/skills/{1..5000}
for _ in {1..5}; do
    quick=(--shell=none --warmup 3)
    time_it "one home" 20 "${quick[@]}" "$appbox run one"
    time_it "--hide-login" 20 "${quick[@]}" "$appbox run --hide-login hidden"
    time_it "--home project, 20 files" 20 "${quick[@]}" "$appbox run --home project few"
    time_it "--home project, 5,000 files" 20 "${quick[@]}" "$appbox run --home project many"
done
compare "one home" "--hide-login" "--home project, 20 files" "--home project, 5,000 files"

install_app demo true
home=$HOME/.var/app/demo
make_files "$home"

# Nothing is removed in between: ext4 is slow to reuse inodes that it has just freed.
time_it "cp -a --reflink=auto" 3 --prepare sync "cp -a --reflink=auto $home copy-\$(date +%s%N)"
time_it "appbox snapshot" 3 --prepare sync "$appbox snapshot demo"
compare "cp -a --reflink=auto" "appbox snapshot"

copies=(copy-*)
time_it "appbox reset" 3 --prepare "cp -al ${copies[0]} $home/new; sync" "$appbox reset demo -y"
time_it "rm -rf" 3 --prepare "mv \$(ls -d copy-* | head -n 1) doomed; sync" "rm -rf doomed"
compare "rm -rf" "appbox reset"

target "reset, 100,000 files" "$(ms "appbox reset") / $(ms "rm -rf")" "<=" 0.1 "x rm -rf"
target "snapshot" "$(ms "appbox snapshot") / $(ms "cp -a --reflink=auto")" "<=" 1.0 "x cp -a"
