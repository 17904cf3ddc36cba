# shellcheck shell=sh
# Each wrapper ends with this, which runs the real program of its name.
set -f
IFS=:
for dir in $PATH; do
    if [ "$dir" != /.appbox/bin ] && [ -x "$dir/${0##*/}" ]; then
        exec "$dir/${0##*/}" "$@"
    fi
done
echo "${0##*/}: not found on PATH" >&2
exit 127
