# shellcheck shell=bash
# Sourced by each benchmark: sets $appbox, and moves into a project in a home that is then removed.

appbox=$(realpath "${1:-target/release/appbox}")
HOME=$(mktemp -d)
unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME HTTPS_PROXY https_proxy
export HOME XDG_RUNTIME_DIR=$HOME/run
mkdir -m 700 "$XDG_RUNTIME_DIR" "$HOME/project"
mkdir -p "$HOME/.config/appbox"
cd "$HOME/project" || exit

clean_up() {
    "$appbox" daemon stop 2>/dev/null
    jobs -p | xargs -r kill
    wait
    rm -rf "$HOME"
}
trap clean_up EXIT

# Serves the project, with $1 saying where.
start_nginx() {
    cat >nginx.conf <<END
daemon off; master_process off; pid $PWD/nginx.pid; events {}
http {
    access_log off; sendfile on;
    client_body_temp_path $PWD; proxy_temp_path $PWD; fastcgi_temp_path $PWD;
    uwsgi_temp_path $PWD; scgi_temp_path $PWD;
    server { $1 root $PWD; }
}
END
    nginx -e /dev/null -c "$PWD/nginx.conf" &
}
