#!/bin/sh
# Each wrapper starts with these, and is followed by `run_real "$@"`.

# Becomes the real program that has the wrapper's name.
run_real() {
    set -f
    IFS=:
    for dir in $PATH; do
        if [ "$dir" != /.appbox/bin ] && [ -x "$dir/${0##*/}" ]; then
            exec "$dir/${0##*/}" "$@"
        fi
    done
    echo "${0##*/}: not found on PATH" >&2
    exit 127
}

# Links the host's read-only downloads in $1 into the app's own cache $2.
lend_files() {
    # A link dangles once the host has cleaned its cache, and no tool can write through it.
    find -L "$2" -type l -exec rm -f {} +
    [ -d "$1" ] && mkdir -p "$2" && cp -Rsn "$1/." "$2"
}
