#!/usr/bin/env bash
# Runs other projects' own test suites outside a box and inside one, and prints each test whose result
# differs. It fails if docs/invisibility.md does not name one of those.
#
# usage: [APPBOX=PROGRAM] tests/invisibility.sh USER [SUITE...]
#
# Run it as root on Debian. It downloads the suites from Debian, and runs them as USER in a temporary home.
# Both runs are in empty network namespaces, since some tests dial addresses on the internet.
# shellcheck disable=SC2317 # its functions are called by the name of a suite
set -euo pipefail
top=$(realpath "$(dirname "$0")/..")
user=$1
suites=(libuv git cpython)
[ $# -eq 1 ] || suites=("${@:2}")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
install "${APPBOX:-$top/target/release/appbox}" "$work/appbox"

apt-get install -qq --no-install-recommends cmake dpkg-dev g++ iproute2 libpython3-all-dev make zlib1g-dev \
    "lib$(py3versions --default)-testsuite" >/dev/null
# shellcheck disable=SC2016 # apt expands these
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Label: Debian' | sed -n 1p >"$work/sources.list"
mkdir -p "$work/lists/partial"
apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::sourcelist="$work/sources.list"
    -o Dir::Etc::sourceparts=- -o Dir::State::lists="$work/lists" -o Dir::Cache="$work")
"${apt[@]}" update

# Unpacks a source package as ./project.
unpack() {
    "${apt[@]}" source --download-only "$1"
    dpkg-source --no-check --extract ./*.dsc project
}

# For each suite: prepare_* makes ./project, the script in `commands` runs there, and read_* turns its output into
# lines of a test's name, a tab and its result.
declare -A commands

prepare_libuv() {
    unpack libuv1
    cmake -S project -B project/build -DLIBUV_BUILD_TESTS=ON
    make -C project/build -j2 uv_run_tests_a
}
commands[libuv]='build/uv_run_tests_a'
read_libuv() {
    sed -nE 's/^ok [0-9]+ - (\S+) # SKIP.*/\1\tskipped/p; s/^(ok|not ok) [0-9]+ - (\S+)$/\2\t\1/p'
}

prepare_git() {
    unpack git
    make -C project -j2 CFLAGS=-O0 NO_CURL=1 NO_EXPAT=1 NO_GETTEXT=1 NO_OPENSSL=1 NO_TCLTK=1
}
# These are about files, permissions, processes, settings, hooks and transports.
# shellcheck disable=SC2016 # the inner shell expands it
commands[git]='cd t; for script in t00*.sh t03*.sh t13*.sh t18*.sh t550*.sh t557*.sh t700[56]*.sh t7[35]0*.sh; do
    sh $script | sed "s/^/${script%%-*} /"; done'
read_git() {
    sed -nE 's/^(\S+) ok ([0-9]+) # skip.*/\1.\2\tskipped/p; s/^(\S+) (ok|not ok) ([0-9]+) .*/\1.\3\t\2/p'
}

prepare_cpython() {
    mkdir project
}
# These are the modules that speak to the operating system.
commands[cpython]='python3 -m test --junit-xml report --timeout 600 \
    test_{ctypes,epoll,fcntl,getpass,glob,grp,ioctl,locale,mmap,openpty,os} \
    test_{pathlib,platform,posix,pty,pwd,resource,selectors,shutil,signal,socket,socketserver,ssl,stat,subprocess} \
    test_{tarfile,tempfile,threading,time,uuid,zoneinfo}; cat report'
read_cpython() {
    awk -v RS='<testcase name="' -F '"' 'NR > 1 { print $1 "\t" (/<(error|failure)/ ? "not ok" : /<skipped/ ? "skipped" : "ok") }'
}

# run_suite PLACE [LAUNCHER...]: runs it in a copy of ./home, which is mounted there since a build records its path.
run_suite() {
    local home=$PWD/home runtime
    runtime=/run/user/$(id -u "$user")
    cp -a home "$1"
    chown -R "$user:" "$1"
    local stage="ip link set lo up; mount --bind $1 home; mount -t tmpfs none /run; install -d -m 700 -o $user $runtime"
    unshare --net --pid --fork --mount-proc sh -ec "$stage; \"\$@\" || true" sh \
        setpriv --reuid "$user" --regid "$(id -g "$user")" --init-groups \
        env --ignore-environment --default-signal --chdir "$home/project" HOME="$home" USER="$user" LANG=C.UTF-8 TERM=xterm \
        PATH=/usr/bin:/bin XDG_RUNTIME_DIR="$runtime" "${@:2}" bash -c "${commands[$suite]}" </dev/null 2>&1 |
        tee "$top/target/invisibility/$suite-$1.log" | "read_$suite" | sort --unique --key 1,1 >"$1.results"
}

export LC_ALL=C
mkdir -p "$top/target/invisibility"
status=0
for suite in "${suites[@]}"; do
    mkdir -p "$work/$suite/home"
    cd "$work/$suite/home"
    "prepare_$suite" >"$top/target/invisibility/$suite-build.log" 2>&1
    cd ..
    run_suite outside &
    run_suite inside "$work/appbox" exec --
    wait $!
    join -t $'\t' -a 1 -a 2 -e absent -o 0,1.2,2.2 outside.results inside.results | awk -F '\t' '$2 != $3' >differences
    echo "$suite: $(wc -l <outside.results) tests, of which $(wc -l <differences) differ"
    [ -s outside.results ] || status=1
    while IFS=$'\t' read -r name outside inside; do
        note=
        if ! grep -qF "\`${name#test.*.*.}\`" "$top/docs/invisibility.md"; then
            note=' (NOT IN THE MANUAL)' status=1
        fi
        echo "    $name: $outside outside, $inside inside$note"
    done <differences
done
echo "The logs are in $top/target/invisibility."
exit "$status"
