#!/usr/bin/env bash
# Times a launch of /bin/true on each runtime. Run it as an ordinary user.
#
# usage: benches/runtimes.sh [APPBOX]      needs bwrap, runc, runsc, hyperfine and git
set -euo pipefail
here=$(realpath "$(dirname "$0")")
# shellcheck source=benches/scratch.sh
. "$here/scratch.sh"
# shellcheck source=benches/large-project.sh
. "$here/large-project.sh"

printf 'name = "demo"\ncommand = ["/bin/true"]\n[network]\nallow = ["@llm"]\n' >"$HOME/demo.toml"
"$appbox" install "$HOME/demo.toml" -y 2>/dev/null
touch .env file{1..50}
git init -q .

hyperfine --shell=none --warmup 3 --runs 50 --style none --export-csv "$HOME/times.csv" \
    --parameter-list runtime native,bwrap,runc,gvisor -n '{runtime}' "$appbox run --runtime {runtime} demo" 2>/dev/null
compare "$HOME/times.csv"
