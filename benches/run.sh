#!/usr/bin/env bash
# Measures appbox beside its peers, and ends with a row for each target. Run it as an ordinary user
# on an idle machine. All traffic stays on loopback.
#
# usage: [APPBOX=PROGRAM] benches/run.sh [PART...]
set -euo pipefail
here=$(realpath "$(dirname "$0")")
parts=(launch inside tunnel secret packages memory large homes runtimes projects)
[ $# -eq 0 ] || parts=("$@")

# srt is the npm package @anthropic-ai/sandbox-runtime, which wants rg.
for program in bwrap cc curl firejail git hyperfine nginx npm openssl rg runc runsc socat squid srt uv zip; do
    PATH=$PATH:/usr/sbin command -v "$program" >/dev/null || { echo "$program is not on PATH" >&2 && exit 1; }
done
APPBOX=$(realpath -e "${APPBOX:-$here/../target/release/appbox}")
TARGETS=$(mktemp)
export APPBOX TARGETS
trap 'rm "$TARGETS"' EXIT

for part in "${parts[@]}"; do
    printf '\n%s\n' "== $part"
    if [ "$part" = memory ]; then
        # Only the root of the namespace that it started in may look at a box's init.
        unshare --map-root-user bash "$here/$part.sh"
    else
        bash "$here/$part.sh"
    fi
done
printf '\n%s\n' "== targets"
cat "$TARGETS"
