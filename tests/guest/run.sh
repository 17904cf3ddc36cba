#!/usr/bin/env bash
# Usage: run.sh DIR PACKAGE BLACKBOX [ARGUMENT...]
# Boots the guest in DIR with no network, and runs job.sh there, which installs the .deb PACKAGE and passes the
# arguments to the black-box tests. The guest's disk stays as it is. It gets the crush that is on PATH, if any.
set -euo pipefail
guest=$1
here=$(dirname "$0")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install -D -t "$work/files" "$2" "$here/job.sh"
install -D "$3" "$work/files/blackbox"
mkdir "$work/files/tests"
cp -R "$here/../fixtures" "$work/files/tests/"
shift 3
echo "bash job.sh ${*@Q}" >"$work/files/job"
if [ "$(cat "$guest/architecture")" = arm64 ]; then
    machine=(qemu-system-aarch64 -machine virt -cpu neoverse-n1) console=ttyAMA0
else
    machine=(qemu-system-x86_64 -cpu Nehalem) console=ttyS0
    if crush=$(command -v crush); then
        install -D "$crush" "$work/files/bin/crush"
    fi
fi
chmod -R a+rX "$work/files"
PATH=$PATH:/sbin mkfs.ext4 -q -d "$work/files" "$work/disk" 1G >/dev/null

# With random addresses QEMU translates each program anew at every start, which takes three times as long.
kernel_options="root=/dev/vda rw console=$console loglevel=1 panic=-1 norandmaps mitigations=off"
timeout 4h "${machine[@]}" -accel tcg -smp 2 -m 4G -nic none -no-reboot \
    -display none -monitor none -serial stdio -kernel "$guest/kernel" -initrd "$guest/initrd" \
    -append "$kernel_options systemd.show_status=no systemd.unit=job.service" \
    -drive "file=$guest/disk,format=raw,if=virtio,snapshot=on" \
    -drive "file=$work/disk,format=raw,if=virtio,readonly=on" </dev/null | tee "$work/log"
grep -q 'test result: ok. [1-9]' "$work/log" && grep -q 'job exited with 0' "$work/log"
