# shellcheck shell=bash
# Sourced by each part. It moves into a project, in a home that is removed afterwards.
set -euo pipefail

appbox=${APPBOX:?run this through run.sh}
PATH=$PATH:/usr/sbin
HOME=$(mktemp -d)
results=$HOME
unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME HTTPS_PROXY https_proxy HTTP_PROXY http_proxy
export HOME XDG_RUNTIME_DIR=$HOME/run
mkdir -m 700 "$XDG_RUNTIME_DIR" "$HOME/project"
mkdir -p "$HOME/.config/appbox"
cd "$HOME/project" || exit

# bubblewrap with the namespaces and mounts that a box has.
bwrap="bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --ro-bind /etc /etc"
for dir in bin lib lib64; do
    bwrap+=" --symlink usr/$dir /$dir"
done
bwrap+=" --proc /proc --dev /dev --tmpfs /tmp --bind $HOME/.var/app/demo $HOME --bind $PWD $PWD"

clean_up() {
    jobs -p | xargs -r kill 2>/dev/null || true
    wait
    "$appbox" daemon stop 2>/dev/null
    rm -rf "$HOME"
}
trap clean_up EXIT

# target WHAT FIGURE '<='|'>=' LIMIT UNIT: adds a row to the closing table. FIGURE is a formula.
target() {
    awk -v what="$1" -v unit="$5" "BEGIN { figure = $2
        printf \"%-52s %7.2f  %s %-4s %-22s %s\n\", what, figure, \"$3\", \"$4\", unit, (figure $3 $4) ? \"met\" : \"MISSED\" }" >>"$TARGETS"
}

median() {
    sort -g | awk '{ row[NR] = $1 } END { print row[int((NR + 1) / 2)] }'
}

# install_app NAME PROGRAM [MORE LINES OF ITS MANIFEST]
install_app() {
    printf 'name = "%s"\ncommand = ["%s"]\n%b\n' "$1" "$2" "${3:-}" >"$HOME/$1.toml"
    "$appbox" install "$HOME/$1.toml" -y 2>/dev/null
}

# time_it NAME RUNS HYPERFINE'S ARGUMENTS...: adds to the times under that name.
time_it() {
    hyperfine --runs "$2" --style none --export-json "$results/times.json" "${@:3}" 2>"$results/errors" ||
        { cat "$results/errors" >&2 && return 1; }
    add_times "$1" "$results/times.json"
}

# add_times NAME HYPERFINE'S EXPORT
add_times() {
    sed -n '/"times"/,/]/ s/^ *\([0-9][0-9.e-]*\),*$/\1/p' "$2" >>"$results/times-$1"
}

# The median of those times, in milliseconds.
ms() {
    median <"$results/times-$1" | awk '{ print $1 * 1000 }'
}

# compare NAME...: prints each beside the first.
compare() {
    for name; do
        awk -v name="$name" "BEGIN { printf \"%-44s %9.1f ms %7.2f x\n\", name, $(ms "$name"), $(ms "$name") / $(ms "$1") }"
    done
}

# make_files DIR: 100,000 small files in 10,000 directories.
make_files() {
    mkdir -p "$1"/dir{00..99}/sub{00..99}
    find "$1" -name 'sub??' | awk -v is_empty="${EMPTY:-}" '{
        for (i = 0; i < 10; i++) { file = $0 "/file" i; printf "%s", is_empty ? "" : file > file; close(file) }
    }'
}

# certify HOST: makes cert.pem and key.pem for it, and ~/ca.pem.
certify() {
    local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
    "${request[@]}" -subj /CN=authority -keyout ca.key -out "$HOME/ca.pem" 2>/dev/null
    "${request[@]}" -subj "/CN=$1" -CA "$HOME/ca.pem" -CAkey ca.key -keyout key.pem -out cert.pem \
        -addext "subjectAltName=DNS:$1" -addext basicConstraints=CA:false 2>/dev/null
}

# Serves the project, with $1 saying where.
start_nginx() {
    cat >nginx.conf <<END
$([ "$UID" != 0 ] || echo "user root;")
daemon off; master_process off; pid $PWD/nginx.pid; events { worker_connections 12000; }
http {
    access_log off; sendfile on; keepalive_timeout 1h;
    client_body_temp_path $PWD; proxy_temp_path $PWD; fastcgi_temp_path $PWD;
    uwsgi_temp_path $PWD; scgi_temp_path $PWD;
    server { $1 root $PWD; }
}
END
    nginx -e /dev/null -c "$PWD/nginx.conf" &
}

# Settings with which sandbox-runtime may write the project and reach this machine's loopback.
write_srt_settings() {
    cat >"$HOME/.srt-settings.json" <<'END'
{ "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] },
  "network": { "allowedDomains": ["127.0.0.1"], "deniedDomains": [] } }
END
}
