#!/usr/bin/env bash
# Makes target/appbox_VERSION_ARCHITECTURE.deb, and prints its path. Needs dpkg-dev.
#
# usage: packaging/deb.sh [PROGRAM]      without one, it builds a release
# For a program of another architecture, run it through `dpkg-architecture --host-arch ARCHITECTURE --command`.
set -euo pipefail
program=${1:+$(realpath -e "$1")}
cd "$(dirname "$0")/.."
if [ -z "$program" ]; then
    cargo build --release --locked
    program=${CARGO_TARGET_DIR:-target}/release/appbox
fi

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
root=$work/debian/appbox usr=$work/debian/appbox/usr
umask 022
install -Ds --strip-program="$(dpkg-architecture --query DEB_HOST_GNU_TYPE)-strip" "$program" "$usr/bin/appbox"
copy() { install -Dm644 -t "$usr/$1" "${@:2}"; }
copy share/man/man1 man/*.1
copy share/man/man5 man/*.5
gzip -9nr "$usr/share/man"
copy share/doc/appbox README.md
copy share/doc/appbox/docs docs/*
copy share/appbox share/apparmor-profile
copy lib/systemd/user share/appbox.service
copy share/zsh/vendor-completions share/completions/_appbox
copy share/fish/vendor_completions.d share/completions/appbox.fish
install -Dm644 share/completions/appbox.bash "$usr/share/bash-completion/completions/appbox"
{
    echo "appbox is under the Apache License 2.0, in /usr/share/common-licenses/Apache-2.0,"
    printf "or at your option under this one:\n\n"
    cat LICENSE-MIT
} >"$usr/share/doc/appbox/copyright"
install -D -t "$root/DEBIAN" packaging/postinst packaging/prerm

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml) architecture=$(dpkg-architecture --query DEB_HOST_ARCH)
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$usr/bin/appbox")
cat >"$root/DEBIAN/control" <<END
Package: appbox
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk "$usr" | cut -f1)
Depends: ${libraries#*=}
Recommends: ca-certificates
Suggests: bubblewrap, git, runc, xdg-dbus-proxy
Section: utils
Priority: optional
Description: give each app its own home, one project and a list of hosts
 appbox runs programs that you don't trust with your home, such as coding
 agents, in a box. The app sees a home of its own, the current project with
 its secrets hidden, and the hosts on its list.
END
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)

package=target/appbox_${version}_$architecture.deb
mkdir -p target
dpkg-deb --root-owner-group --build "$root" "$package" >&2
realpath "$package"
