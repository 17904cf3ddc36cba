#!/usr/bin/env bash
# Usage: job.sh [ARGUMENT...]
# What run.sh has an ordinary user do in the guest: install the package, try its AppArmor profile and its
# systemd unit, and run the black-box tests with these arguments.
set -euo pipefail
trap 'echo "job.sh failed at: $BASH_COMMAND"' ERR
export PATH=/mnt/bin:/usr/bin:/bin SYSTEMD_PAGER=

echo "Debian $(cat /etc/debian_version), Linux $(uname -rm)"
sudo apt install ./appbox_*.deb -qq 2>&1 | cat

aa-enabled --quiet
# The package has a profile only for AppArmor 4.
if [ -e /etc/apparmor.d/abi/4.0 ]; then
    [ "$(cd && appbox exec --no-project cat /proc/self/attr/current)" = 'appbox (unconfined)' ]
fi

systemctl --user enable --now --quiet appbox
until appbox daemon status >/dev/null 2>&1; do sleep 0.1; done
(cd && appbox exec --no-project curl -s http://unlisted.test/) | grep 'appbox refused'
appbox doctor | grep -B99 -A99 "your daemon answers (pid $(systemctl --user show --value -p MainPID appbox))"
systemctl --user stop appbox

CARGO_MANIFEST_DIR=$PWD CARGO_BIN_EXE_appbox=/usr/bin/appbox ./blackbox --color never "$@"
