#!/usr/bin/env bash
# Usage: build.sh DIR [SUITE]
# Makes a Debian guest in DIR for run.sh: a kernel, an initrd and a disk. Needs root and mmdebstrap.
set -euo pipefail
guest=$1
suite=${2:-bookworm}

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
    --include=passwd,systemd-sysv,dbus-user-session,libpam-systemd,linux-image-cloud-amd64,zstd,bubblewrap,runc \
    "$suite" "$root" "$mirror"

chroot "$root" useradd --create-home tester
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
ExecStart=/bin/sh -c 'sh /mnt/job; echo "job exited with $?"'
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT

mkdir -p "$guest"
mv "$root"/boot/vmlinuz-* "$guest/kernel"
mv "$root"/boot/initrd.img-* "$guest/initrd"
mkfs.ext4 -q -F -d "$root" "$guest/disk.new" 2G
mv "$guest/disk.new" "$guest/disk"
