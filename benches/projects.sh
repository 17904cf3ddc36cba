#!/usr/bin/env bash
# Times what `--git commit` and `--review` add to a run in a repository of 100,000 files.
#
# usage: benches/projects.sh [APPBOX]      needs hyperfine and git
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=benches/scratch.sh
. "$here/scratch.sh"
# shellcheck source=benches/large-project.sh
. "$here/large-project.sh"

make_files .
git config --global user.name bench
git config --global user.email bench@example.test
git config --global gc.auto 0
git init -q .
git add .
git commit -qm all
touch .env
sync

# Read-only, a project is not searched again at exit, and neither is one under review.
printf 'name = "reader"\ncommand = ["true"]\n[project]\naccess = "read"\n' >"$HOME/reader.toml"
"$appbox" install "$HOME/reader.toml" -y 2>/dev/null
measure() {
    hyperfine --shell=none --warmup 3 --runs 20 --style none --export-csv "$HOME/times.csv" "$@" 2>/dev/null
    compare "$HOME/times.csv"
}
measure -n "read-only" "$appbox run reader" -n "--review" "$appbox exec --review true"
measure -n "the default" "$appbox exec true" -n "--git commit" "$appbox exec --git commit true"
git add .env
git commit -qm secret
measure -n "the default" "$appbox exec true" -n "--git commit with a hidden file tracked" "$appbox exec --git commit true"
