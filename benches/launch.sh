# shellcheck shell=bash
# A launch of /bin/true with a private network, in a small project.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

allows='[network]\nallow = ["@llm"]\n'
install_app demo /bin/true "$allows"
install_app keyed /bin/true "$allows"'[secrets.KEY]\nhosts = ["bench.test"]'
echo sk-made-up-0123456789abcdef | "$appbox" secret set KEY 2>/dev/null
mkdir -p src config
touch .env config/.env src/file{1..50}
git init -q .
write_srt_settings

# A home with 30 programs of the user's own, and settings for git, npm, cargo and ssh.
lived_in=$HOME/lived-in
mkdir -p "$lived_in"/{bin,.cargo,.ssh}
for n in {1..30}; do cp /bin/true "$lived_in/bin/tool$n"; done
printf '[user]\nname = A\nemail = a@bench.test\n[alias]\nst = status\n' >"$lived_in/.gitconfig"
echo 'registry=https://bench.test/' >"$lived_in/.npmrc"
printf '[net]\nretry = 5\n' >"$lived_in/.cargo/config.toml"
printf 'Host a\nHostName bench.test\n' >"$lived_in/.ssh/config"
HOME=$lived_in install_app demo /bin/true "$allows"

# The script's proxy is outside and already running, so only its bridge is waited for.
cat >bridge <<'END'
trap 'exit 0' USR1
socat -d -d TCP-LISTEN:3128,bind=127.0.0.1,fork UNIX-CONNECT:proxy.sock 2>&1 |
    { while read -r line; do case $line in *listening*) /bin/true; kill -USR1 $$; esac; done; } &
wait
exit 1
END

# In turns, so that a drift in the machine's speed falls on all alike.
for _ in {1..10}; do
    quick=(--shell=none --warmup 3)
    time_it "bubblewrap alone" 30 "${quick[@]}" "$bwrap /bin/true"
    time_it "appbox run" 30 "${quick[@]}" "$appbox run demo"
    time_it "appbox, by its shim" 30 "${quick[@]}" "$HOME/.local/bin/demo"
    time_it "appbox, with a secret" 30 "${quick[@]}" "$appbox run keyed"
    time_it "appbox, with --paste" 30 "${quick[@]}" "$appbox run --paste demo"
    time_it "appbox, with --acp" 30 "${quick[@]}" "$appbox run --acp demo"
    HOME=$lived_in PATH=$lived_in/bin:$PATH time_it "appbox, in a lived-in home" 30 "${quick[@]}" "$appbox run demo"
    time_it "appbox, starting the daemon" 10 "${quick[@]}" --prepare "$appbox daemon stop" "$appbox run demo"
    time_it "the script" 10 "${quick[@]}" "$bwrap sh bridge"
    time_it firejail 10 "${quick[@]}" "firejail --quiet --noprofile --net=none /bin/true"
    time_it sandbox-runtime 3 --shell=none --warmup 1 "srt /bin/true"
done
compare "bubblewrap alone" "appbox run" "appbox, by its shim" "appbox, with a secret" \
    "appbox, with --paste" "appbox, with --acp" \
    "appbox, in a lived-in home" "appbox, starting the daemon" "the script" firejail sandbox-runtime
target "launch" "$(ms "appbox run") / $(ms "bubblewrap alone")" "<=" 1.15 "x bubblewrap alone"
target "first launch" "$(ms "appbox, starting the daemon") / $(ms "the script")" "<=" 1.0 "x the script"
