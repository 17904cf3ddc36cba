# shellcheck shell=bash
# A launch of /bin/true on each runtime.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

install_app demo /bin/true '[network]\nallow = ["@llm"]'
touch .env file{1..50}
git init -q .

runtimes=(native bwrap runc gvisor)
for runtime in "${runtimes[@]}"; do
    time_it "$runtime" 50 --shell=none --warmup 3 "$appbox run --runtime $runtime demo"
done
compare "${runtimes[@]}"
