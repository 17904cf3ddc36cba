#!/usr/bin/env bash
# Usage: run.sh DIR APPBOX BLACKBOX [ARGUMENT...]
# Boots the guest in DIR with no network, and runs the black-box tests there as an ordinary user.
# The guest's disk stays as it is.
set -euo pipefail
guest=$1

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -d "$work/files"
install --strip "$2" "$work/files/appbox"
install --strip "$3" "$work/files/blackbox"
shift 3
echo "CARGO_BIN_EXE_appbox=/mnt/appbox ./blackbox --color never ${*@Q}" >"$work/files/job"
chmod a+r "$work/files/job"
PATH=$PATH:/sbin mkfs.ext4 -q -d "$work/files" "$work/disk" 512M >/dev/null

timeout 30m qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nic none -no-reboot \
    -display none -monitor none -serial stdio -kernel "$guest/kernel" -initrd "$guest/initrd" \
    -append 'root=/dev/vda rw console=ttyS0 loglevel=1 panic=-1 systemd.show_status=no systemd.unit=job.service' \
    -drive "file=$guest/disk,format=raw,if=virtio,snapshot=on" \
    -drive "file=$work/disk,format=raw,if=virtio,readonly=on" </dev/null | tee "$work/log"
grep -q 'test result: ok. [1-9]' "$work/log" && grep -q 'job exited with 0' "$work/log"
