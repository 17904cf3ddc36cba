#!/bin/sh
# Runs in a helper box: find-registries.sh MANAGER PROGRAM
#
# It prints the addresses that the manager names as its registries, and has it download one small
# package, while appbox watches where it goes. Nothing of that package is run. The last line is
# "done" if all went well.
set -eu
program=$2
cd "$(mktemp -d)"

case $1 in
npm)
    "$program" config get registry
    "$program" pack --ignore-scripts --fetch-retries=0 --no-update-notifier ms@2.1.3 >/dev/null
    ;;
pnpm)
    "$program" config get registry
    ;;
yarn)
    # Yarn 1 knows the one name, and later versions the other.
    "$program" config get registry | grep :// || "$program" config get npmRegistryServer
    ;;
pip)
    # Many systems have no pip but the one that each virtualenv gets.
    if ! "$program" -m pip --version >/dev/null; then
        "$program" -m venv environment >/dev/null || exec echo "done"
        program=environment/bin/python
    fi
    PIP_REQUIRE_VIRTUALENV=0 PIP_REQUIRE_HASHES=0 "$program" -m pip download --no-deps \
        --only-binary :all: --retries 0 --no-input --disable-pip-version-check six==1.16.0 >/dev/null
    ;;
uv)
    UV_HTTP_RETRIES=0 "$program" pip install --no-deps --no-build --no-python-downloads \
        --no-require-hashes --target site six==1.16.0 >/dev/null
    ;;
conda)
    # A channel's index is large, so conda is only asked.
    "$program" info --json | grep '/noarch"' | sed 's,/noarch.*,,'
    "$program" config --show channel_alias || "$program" config list --all channel_alias
    ;;
cargo)
    mkdir src
    : >src/lib.rs
    printf '[package]\nname = "trial"\nversion = "0.0.0"\n[dependencies]\ncfg-if = "=1.0.0"\n' >Cargo.toml
    CARGO_NET_RETRY=0 RUSTC_WRAPPER='' RUSTC_WORKSPACE_WRAPPER='' "$program" fetch >/dev/null
    ;;
go)
    "$program" env GOPROXY
    # The checksum database goes by its name, unless an address follows that.
    "$program" env GOSUMDB | sed -E '/^off$/d; /:\/\//!s,^([^+ ]*).*,https://\1,'
    GOFLAGS='' "$program" mod download golang.org/x/sync@v0.1.0 >/dev/null
    ;;
Maven)
    echo '<project><modelVersion>4.0.0</modelVersion><artifactId>trial</artifactId><packaging>pom</packaging>
        <parent><groupId>org.sonatype.oss</groupId><artifactId>oss-parent</artifactId><version>9</version>
        <relativePath/></parent></project>' >pom.xml
    "$program" --batch-mode --quiet validate >/dev/null
    ;;
esac
echo "done"
