# shellcheck shell=bash
# `snapshot` and `reset` on a home of 100,000 files, beside cp and rm.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

install_app demo true
home=$HOME/.var/app/demo
make_files "$home"

# Nothing is removed in between: ext4 is slow to reuse inodes that it has just freed.
time_it "cp -a --reflink=auto" 3 --prepare sync "cp -a --reflink=auto $home copy-\$(date +%s%N)"
time_it "appbox snapshot" 3 --prepare sync "$appbox snapshot demo"
compare "cp -a --reflink=auto" "appbox snapshot"

copies=(copy-*)
time_it "appbox reset" 3 --prepare "cp -al ${copies[0]} $home/new; sync" "$appbox reset demo -y"
time_it "rm -rf" 3 --prepare "mv \$(ls -d copy-* | head -n 1) doomed; sync" "rm -rf doomed"
compare "rm -rf" "appbox reset"

target "reset, 100,000 files" "$(ms "appbox reset") / $(ms "rm -rf")" "<=" 0.1 "x rm -rf"
target "snapshot" "$(ms "appbox snapshot") / $(ms "cp -a --reflink=auto")" "<=" 1.0 "x cp -a"
