#!/usr/bin/env bash
# Times `snapshot` and `reset` on a home of 100,000 files, beside cp and rm.
#
# usage: benches/homes.sh [APPBOX]      needs hyperfine
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=benches/scratch.sh
. "$here/scratch.sh"
# shellcheck source=benches/large-project.sh
. "$here/large-project.sh"

printf 'name = "demo"\ncommand = ["true"]\n' >"$HOME/demo.toml"
"$appbox" install "$HOME/demo.toml" -y 2>/dev/null
home=$HOME/.var/app/demo
make_files "$home"

measure() {
    hyperfine --runs 3 --style none --export-csv "$HOME/times.csv" "$@" 2>/dev/null
    compare "$HOME/times.csv"
}
# Nothing is removed in between: ext4 is slow to reuse inodes that it has just freed.
measure --prepare sync -n "cp -a --reflink=auto" "cp -a --reflink=auto $home copy-\$(date +%s%N)" \
    -n "appbox snapshot" "$appbox snapshot demo"
measure --prepare "mv \$(ls -d copy-* | head -n 1) doomed; sync" -n "rm -rf" "rm -rf doomed" \
    --prepare "cp -al $HOME/.local/share/appbox/snapshots/demo/\$(ls $HOME/.local/share/appbox/snapshots/demo | head -n 1)/home $home/new; sync" \
    -n "appbox reset" "$appbox reset demo -y"
