#!/usr/bin/env bash
# Usage: test.sh SUITE ARCHITECTURE [ARGUMENT...]
# Runs the black-box tests in a Debian guest, as in: test.sh trixie amd64. The arguments are those of `cargo test`
# after its `--`. It needs root for the guest's first build, and the packages named in docs/development.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
suite=$1
architecture=$2
shift 2

guest=target/guests/$suite-$architecture
[ -e "$guest/disk" ] || tests/guest/build.sh "$guest" "$suite" "$architecture"

options=(--locked --profile quick)
if [ "$architecture" = arm64 ]; then
    options+=(--target aarch64-unknown-linux-gnu)
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
fi
tests=$(cargo test "${options[@]}" --no-run --test blackbox 2>&1 | tee /dev/stderr | sed -n 's/.*Executable.*(\(.*\))$/\1/p')
package=$(dpkg-architecture --host-arch "$architecture" --command packaging/deb.sh "$(dirname "$tests")/../appbox")
tests/guest/run.sh "$guest" "$package" "$tests" "$@"
