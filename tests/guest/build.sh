#!/usr/bin/env bash
# Usage: build.sh DIR [SUITE [ARCHITECTURE]]
# Makes a Debian guest in DIR for run.sh: a kernel, an initrd and a disk. Needs root and mmdebstrap, and
# qemu-user-static for an architecture that is not this machine's.
set -euo pipefail
guest=$1
suite=${2:-bookworm}
architecture=${3:-amd64}

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
packages=(apparmor dbus-user-session libpam-systemd "linux-image-cloud-$architecture" passwd sudo systemd-sysv zstd
    bubblewrap bzip2 ca-certificates curl gcc git libc6-dev openssh-client procps runc tmux xz-utils)
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
mmdebstrap --quiet --variant=apt --architectures="$architecture" --dpkgopt=force-unsafe-io --include="${packages[*]}" \
    "$suite" "$root" "$mirror"

useradd --prefix "$root" --create-home tester
echo 'tester ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/tester"
echo guest >"$root/etc/hostname"
printf '127.0.0.1 localhost guest\n::1 localhost\n' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
# run.sh puts the job on a second disk. PAM gives it a login session, with the user's own systemd.
echo '/dev/vdb /mnt ext4 ro 0 0' >"$root/etc/fstab"
cat >"$root/etc/systemd/system/job.service" <<'UNIT'
[Unit]
Wants=systemd-user-sessions.service systemd-logind.service dbus.service
After=systemd-user-sessions.service systemd-logind.service dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
User=tester
PAMName=login
WorkingDirectory=/mnt
IgnoreSIGPIPE=no
ExecStart=/bin/sh -c 'bash /mnt/job; echo "job exited with $?"'
StandardOutput=tty
UNIT

mkdir -p "$guest"
echo "$architecture" >"$guest/architecture"
mv "$root"/boot/vmlinuz-* "$guest/kernel"
mv "$root"/boot/initrd.img-* "$guest/initrd"
mkfs.ext4 -q -F -d "$root" "$guest/disk.new" 8G >/dev/null
mv "$guest/disk.new" "$guest/disk"
