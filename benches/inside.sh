# shellcheck shell=bash
# Work in a box that is already running, beside the same work outside.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

install_app demo sh
mkdir -p files/dir{0..9}/sub{00..99} program
for file in files/dir{0..9}/sub{00..99}/file{0..9}; do
    echo "$file" >"$file"
done
for number in {1..20}; do
    printf '#include <stdio.h>\nint part%s(void) { return puts("%s") < 0; }\n' "$number" "$number" >"program/$number.c"
done
echo 'int part1(void); int main(void) { return part1(); }' >program/main.c
printf '%s\n' a.out times.json >.gitignore
git init -q .
git add .
git -c user.name=bench -c user.email=bench@bench.test -c gc.auto=0 commit -qm files
# git reads every file again while the index is no newer than the files.
sleep 1
git update-index --refresh --force-write-index

declare -A work=(
    ["git status"]="git --no-optional-locks status"
    ["grep -r"]="grep -rl file0 files"
    ["a build and its test"]="sh -c 'cc -O1 program/*.c && ./a.out'"
)
declare -A runs=(["git status"]=10 ["grep -r"]=5 ["a build and its test"]=1)
places=(outside bubblewrap appbox "appbox --nested")

# run_in PLACE COMMAND...
run_in() {
    case $1 in
    outside) "${@:2}" ;;
    bubblewrap) $bwrap "${@:2}" ;;
    appbox) "$appbox" run demo -c '"$@"' - "${@:2}" ;;
    *) "$appbox" run --nested demo -c '"$@"' - "${@:2}" ;;
    esac
}

for name in "git status" "grep -r" "a build and its test"; do
    for _ in {1..20}; do
        for place in "${places[@]}"; do
            run_in "$place" hyperfine --shell=none --style none --warmup 1 --runs "${runs[$name]}" \
                --export-json times.json "${work[$name]}" 2>"$HOME/errors" || { cat "$HOME/errors" >&2 && exit 1; }
            add_times "$name, $place" times.json
        done
    done
    compare "${places[@]/#/$name, }"
done
for name in "git status" "grep -r"; do
    target "inside: $name" "$(ms "$name, appbox") / $(ms "$name, outside")" "<=" 1.06 "x outside"
done
name="a build and its test"
target "inside: $name" "$(ms "$name, appbox") / $(ms "$name, outside")" "<=" 1.02 "x outside"
