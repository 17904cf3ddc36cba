#!/bin/sh
# Gives pnpm a store at the path that it has outside, then runs the real pnpm.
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

find_store() {
    has_store_setting "$HOME/.npmrc" "$HOME/.config/pnpm/rc" "$HOME/.config/pnpm/config.yaml" && return
    dir=$PWD
    while [ -n "$dir" ]; do
        has_store_setting "$dir/.npmrc" "$dir/pnpm-workspace.yaml" && return
        store=$(sed -n 's|^ *"\{0,1\}storeDir"\{0,1\}: *"\{0,1\}\(/.*\)/v[0-9]*"\{0,1\},\{0,1\}$|\1|p' \
            "$dir/node_modules/.modules.yaml" 2>/dev/null)
        [ -z "$store" ] && [ -d "$dir/.pnpm-store" ] && store=$dir/.pnpm-store
        [ -n "$store" ] && mkdir -p "$store" 2>/dev/null && echo "$store" && return
        dir=${dir%/*}
    done
    echo "${PNPM_HOME:-$HOME/.local/share/pnpm}/store"
}

store=${pnpm_config_store_dir:-${PNPM_CONFIG_STORE_DIR:-$(find_store)}}
[ -n "$store" ] && configure store_dir "$store"
# Links from the project into the app's store would lead nowhere outside.
export pnpm_config_enable_global_virtual_store=false

# The user's own global packages are read-only, so the app's go beside them.
for word; do
    case $word in
        -g | --global)
            configure global_dir "$HOME/.local/share/pnpm-global"
            configure global_bin_dir "$HOME/.local/bin"
            ;;
    esac
done
