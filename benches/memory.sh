# shellcheck shell=bash
# Memory with one box, and with 200 that have 25 tunnels each.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

web=28484
ulimit -n "$(ulimit -Hn)"
echo hello >small
start_nginx "listen 127.0.0.1:$web backlog=4096;"
printf '[proxy.resolve]\n"bench.test:80" = "127.0.0.1:%s"\n' "$web" >"$HOME/.config/appbox/config.toml"
install_app demo bash '[network]\nallow = ["bench.test"]'
cat >hold <<'END'
for _ in $(seq "$1"); do
    exec {tunnel}<>/dev/tcp/bench.test/80
    printf 'GET /small HTTP/1.1\r\nHost: bench.test\r\n\r\n' >&"$tunnel"
    read -r -u "$tunnel" _ status _
    [ "$status" = 200 ] || break
done
echo "${status:-200}"
exec sleep infinity
END

mkfifo "$HOME/ready"
exec 3<>"$HOME/ready"
supervisors=()
start_box() {
    "$appbox" run demo hold "$1" >&3 &
    supervisors+=($!)
    read -r -t 60 -u 3 status && [ "$status" = 200 ]
}
# megabytes FIELD PID...
megabytes() {
    for pid in "${@:2}"; do cat "/proc/$pid/smaps_rollup"; done |
        awk -v field="$1:" '$1 == field { sum += $2 } END { print sum * 1024 / 1e6 }'
}
per_box() {
    local inits
    inits=$(for pid in "${supervisors[@]}"; do cat "/proc/$pid/task/$pid/children"; done)
    # shellcheck disable=SC2086 # several
    awk "BEGIN { print $(megabytes Pss "${supervisors[@]}" $inits) / ${#supervisors[@]} }"
}

start_box 0
daemon=$("$appbox" daemon status --json | sed -n 's/.*"pid": *\([0-9]*\).*/\1/p')
read -r helper <"/proc/$daemon/task/$daemon/children" || true
idle=$(megabytes Rss "$daemon" "$helper") alone=$(per_box)
for _ in {1..200}; do start_box 25; done
"$appbox" daemon status
busy=$(megabytes Rss "$daemon" "$helper") shared=$(per_box)

printf '%-44s %9.1f MB\n' "daemon, idle (RSS)" "$idle" "daemon, 5,000 tunnels (RSS)" "$busy" \
    "a box's processes, the only box (PSS)" "$alone" "a box's processes, one of 200 (PSS)" "$shared"
target "memory: daemon, idle" "$idle" "<=" 12 MB
target "memory: daemon, 200 boxes and 5,000 tunnels" "$busy" "<=" 100 MB
target "memory: a box's processes, one of 200" "$shared" "<=" 3 "MB PSS"
