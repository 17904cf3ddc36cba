# shellcheck shell=bash
# What `--git commit`, `--review` and `--checkpoint` add to a run in a repository of 100,000 files,
# and how soon a commit crosses there.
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

# From a commit's end until the other side has it, in ms. That side is asked as fast as git answers.
git rm -q --cached .env
git commit -qm untracked
coproc box { "$appbox" exec --git commit sh; }
inside() {
    echo "$1; echo" >&"${box[1]}"
    read -r _ <&"${box[0]}"
}
outside() { sh -c "$1"; }
for round in {1..15}; do
    for way in "inside outside" "outside inside"; do
        read -r from to <<<"$way"
        $from "echo $round >$from; git add $from; git commit -qm $from$round"
        before=$(date +%s%N)
        $to "until [ \"\$(git log -1 --format=%s)\" = $from$round ]; do :; done"
        echo $(($(date +%s%N) - before)) >>"$HOME/from-$from"
        sleep 1
    done
done
for from in inside outside; do
    slowest=$(sort -g "$HOME/from-$from" | tail -1)
    echo "a commit from $from shows after $(median_ms <"$HOME/from-$from") ms, and $((slowest / 1000000)) at most"
    target "a commit from $from shows on the other side" "$slowest / 1e9" '<=' 1 "s, at the slowest"
done

# Checkpoints. Each figure is the median of three, in ms.
echo exit >&"${box[1]}"
wait
took() {
    local before
    before=$(date +%s%N)
    "$appbox" "$@" >/dev/null 2>&1
    echo $(($(date +%s%N) - before))
}
for _ in {1..3}; do
    rm -rf "$HOME/.local/share/appbox/checkpoints"
    sync
    took exec --checkpoint true >>"$HOME/checkpoint-the first run"
    rm -r dir0?
    took changes >>"$HOME/checkpoint-changes"
    took undo -y >>"$HOME/checkpoint-undo of 10,000 deletions"
done
for times in "$HOME"/checkpoint-*; do
    echo "--checkpoint, ${times#*/checkpoint-}: $(median_ms <"$times") ms"
done
echo "the checkpoints take $(du -sm "$HOME/.local/share/appbox/checkpoints" | cut -f1) MiB, and the files $(du -sm --exclude .git . | cut -f1)"
measure "--checkpoint" "exec date" "exec --checkpoint date"
