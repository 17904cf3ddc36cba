#!/usr/bin/env bash
# Times a launch of /bin/true beside bare bubblewrap. Run it as an ordinary user.
#
# usage: benches/launch.sh [APPBOX]      needs bwrap, hyperfine and git
set -euo pipefail
# shellcheck source=benches/scratch.sh
. "$(dirname "$0")/scratch.sh"

printf 'name = "demo"\ncommand = ["/bin/true"]\n[network]\nallow = ["@llm"]\n' >"$HOME/demo.toml"
"$appbox" install "$HOME/demo.toml" -y 2>/dev/null
printf '[secrets.KEY]\nhosts = ["bench.test"]\n' >>"$HOME/demo.toml"
"$appbox" install "$HOME/demo.toml" --as keyed -y 2>/dev/null
echo sk-made-up-0123456789abcdef | "$appbox" secret set KEY 2>/dev/null
mkdir -p src config
touch .env config/.env src/file{1..50}
git init -q .

bwrap="bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind /etc /etc"
for dir in bin lib lib64; do
    bwrap+=" --symlink usr/$dir /$dir"
done
bwrap+=" --proc /proc --dev /dev --tmpfs /tmp --bind $HOME/.var/app/demo $HOME --bind $PWD $PWD /bin/true"

hyperfine --shell=none --warmup 20 --runs 300 --style none --export-csv "$HOME/times.csv" \
    --command-name "bubblewrap alone" --prepare true "$bwrap" \
    --command-name "appbox run" --prepare true "$appbox run demo" \
    --command-name "the shim" --prepare true "$HOME/.local/bin/demo" \
    --command-name "with a secret" --prepare true "$appbox run keyed" \
    --command-name "starting the daemon too" --prepare "$appbox daemon stop" "$appbox run demo" 2>/dev/null
awk -F, 'NR == 2 { base = $4 } NR > 1 { printf "%-32s %5.1f ms  %.2f x\n", $1, $4 * 1000, $4 / base }' "$HOME/times.csv"
