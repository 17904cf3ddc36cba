#!/bin/sh
# Gives pnpm a store at the path that it has outside.
#
# pnpm refuses a node_modules that names another store. Left alone it would make one in the project,
# which is another mount than the home. What is at that path here is the app's own.

# pnpm up to version 10 goes by npm's variables.
configure() {
    export "pnpm_config_$1=$2" "npm_config_$1=$2"
}

has_store_setting() {
    grep -Eqs '^ *"?store-?[dD]ir' "$@"
}

# Sets `store`, unless the user has. If packages are installed, `modules` is where, and `used` their store.
find_store() {
    [ -n "$pnpm_config_store_dir$PNPM_CONFIG_STORE_DIR" ] && return
    has_store_setting "$HOME/.npmrc" "$HOME/.config/pnpm/rc" "$HOME/.config/pnpm/config.yaml" && return
    dir=$PWD
    while [ -n "$dir" ]; do
        has_store_setting "$dir/.npmrc" "$dir/pnpm-workspace.yaml" && return
        modules=$dir/node_modules
        used=$(sed -n 's|^ *"\{0,1\}storeDir"\{0,1\}: *"\{0,1\}\(/[^"]*\)"\{0,1\},\{0,1\}$|\1|p' \
            "$modules/.modules.yaml" 2>/dev/null)
        store=${used%/v*}
        [ -z "$store" ] && [ -d "$dir/.pnpm-store" ] && store=$dir/.pnpm-store
        [ -n "$store" ] && mkdir -p "$store" 2>/dev/null && return
        dir=${dir%/*}
    done
    used=
    store=${PNPM_HOME:-$HOME/.local/share/pnpm}/store
}

# pnpm notes down a store that is named, and checks every package online when that note differs.
# Outside none is named, so the note is there only while this command runs.
install_with_note() {
    state=$modules/.pnpm-workspace-state-v1.json
    [ -w "$state" ] || return
    has_store_setting "$state" || sed -i "/^  \"settings\": {\$/a\\    \"storeDir\": \"$used\"," "$state"
    (run_real "$@")
    status=$?
    sed -i '/^    "storeDir": .*,$/d' "$state" 2>/dev/null
    exit "$status"
}

store='' used=''
find_store
[ -n "$store" ] && configure store_dir "$store"
# Links from the project into the app's store would lead nowhere outside.
export pnpm_config_enable_global_virtual_store=false

case " $* " in
    *" -g "* | *" --global "*)
        # The user's own global packages are read-only, so the app's go beside them.
        configure global_dir "$HOME/.local/share/pnpm-global"
        configure global_bin_dir "$HOME/.local/bin"
        ;;
    *" run "* | *" exec "*) ;;
    *" install "* | " i "* | *" add "* | *" remove "* | *" update "*)
        [ -n "$used" ] && install_with_note "$@"
        ;;
esac
