#!/bin/sh
# Lends cargo the crates that the host has downloaded, then runs the real cargo.
#
# The host's files are read-only here. They are linked into the app's own cargo home, where cargo
# unpacks them and adds whatever it downloads itself.

caches=/.appbox/caches
cargo_home=${CARGO_HOME:-$HOME/.cargo}
lent=/run/appbox-cargo-lent

# git wants real files, but has a way of its own to borrow the objects, which are the bulk.
lend_repositories() {
    for repository in "$caches"/cargo-git/*; do
        own=$cargo_home/git/db/${repository##*/}
        [ -d "$repository/objects" ] || continue
        mkdir -p "$own/objects/info" "$own/objects/pack"
        echo "$repository/objects" >"$own/objects/info/alternates"
        for part in "$repository"/*; do
            [ "${part##*/}" = objects ] || cp -Rn "$part" "$own/"
        done
    done
}

if [ ! -e "$lent" ]; then
    {
        lend_files "$caches/cargo-archives" "$cargo_home/registry/cache"
        lend_files "$caches/cargo-index" "$cargo_home/registry/index"
        lend_repositories
        touch "$lent"
    } 2>/dev/null
fi
