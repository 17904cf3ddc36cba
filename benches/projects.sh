# shellcheck shell=bash
# What `--git commit` and `--review` add to a run in a repository of 100,000 files.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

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
install_app reader date '[project]\naccess = "read"'

median_ms() { echo $(($(median) / 1000000)); }
# Runs two sets of arguments in turn, and prints the time until the app runs and until appbox exits.
measure() {
    local title=$1 before
    shift
    for _ in {1..15}; do
        for side in 1 2; do
            before=$(date +%s%N)
            # shellcheck disable=SC2086 # several words
            echo $(($("$appbox" ${!side} +%s%N) - before)) >>"$HOME/launch$side"
            echo $(($(date +%s%N) - before)) >>"$HOME/run$side"
        done
    done
    for span in launch run; do
        echo "$title, $span: $(median_ms <"$HOME/${span}1") ms without, $(median_ms <"$HOME/${span}2") ms with"
        rm "$HOME/$span"[12]
    done
}
measure "--review" "run reader" "exec --review date"
measure "--git commit" "exec date" "exec --git commit date"
git add .env
git commit -qm secret
measure "--git commit with a hidden file tracked" "exec date" "exec --git commit date"
