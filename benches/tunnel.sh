# shellcheck shell=bash
# Tunnels beside a direct connection, sandbox-runtime, and the script: bubblewrap, socat and squid.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

web=28480 squid=28481
truncate -s 1G big
echo hello >small
start_nginx "listen 127.0.0.1:$web;"
cat >squid.conf <<END
http_port 127.0.0.1:$squid
acl bench dst 127.0.0.1
http_access allow bench
http_access deny all
visible_hostname localhost
dns_nameservers 127.0.0.1
pid_filename none
access_log none
cache_log /dev/null
cache deny all
pinger_enable off
shutdown_lifetime 0 seconds
END
squid -N -n "bench$$" -f squid.conf 2>/dev/null &
socat "UNIX-LISTEN:$PWD/squid.sock,fork" "TCP:127.0.0.1:$squid" &
printf '[proxy.resolve]\n"bench.test:80" = "127.0.0.1:%s"\n' "$web" >"$HOME/.config/appbox/config.toml"

# measure URL [CURL OPTION...]: the median MB/s of 3 downloads, then the median microseconds of 400
# small requests, each on a new connection and without its name look-up.
cat >measure <<'END'
url=$1
shift
fetch() { curl -fsS -H 'Connection: close' "$@"; }
fetch --retry 10 --retry-connrefused --retry-delay 1 -o /dev/null "$@" "$url/small" 2>/dev/null
fetch -o /dev/null -w '%{speed_download}\n' "$@" "$url/big?[1-3]" | sort -n | awk 'NR == 2 { print $1 / 1e6 }'
fetch -o /dev/null -w '%{time_total} %{time_namelookup}\n' "$@" "$url/small?[1-400]" |
    awk '{ print ($1 - $2) * 1e6 }' | sort -n | sed -n 200p
END

write_srt_settings
boxed() { "$appbox" exec --allow-host bench.test sh measure http://bench.test "$@"; }
# record WAY COMMAND...: its figures on one line. What curl complains of is marked with the way.
record() { echo "$1" "$("${@:2}" 2> >(sed "s/^/$1: /" >&2) | xargs)"; }
# In turns, so that a drift in the machine's speed falls on all alike.
for _ in {1..5}; do
    record direct sh measure "http://127.0.0.1:$web" --noproxy '*'
    record script bwrap --unshare-all --die-with-parent --dev-bind / / sh -c "
        socat TCP-LISTEN:3128,bind=127.0.0.1,fork UNIX-CONNECT:squid.sock >/dev/null &
        sh measure http://127.0.0.1:$web --noproxy '' -p -x 127.0.0.1:3128"
    record srt srt -c "sh measure http://127.0.0.1:$web --noproxy '' -p"
    record connect boxed -p
    record socks boxed -x socks5h://127.0.0.1:18923
    record transparent boxed --noproxy '*'
    record plain-http boxed
done >results

speed() { awk -v way="$1" '$1 == way { print $2 }' results | median; }
delay() { awk -v way="$1" '$1 == way { print $3 }' results | median; }
for way in direct script srt connect socks transparent plain-http; do
    awk -v way=$way "BEGIN { printf \"%-12s %5d MB/s  %.2f x direct  %4.1f x script   new connection %4d us  %.2f x script\n\", way,
        $(speed $way), $(speed $way) / $(speed direct), $(speed $way) / $(speed script), $(delay $way), $(delay $way) / $(delay script) }"
done
for way in connect transparent; do
    target "tunnel, $way" "$(speed $way) / $(speed direct)" ">=" 0.7 "x direct"
    target "tunnel, $way" "$(speed $way) / $(speed script)" ">=" 3 "x the script"
    target "new connection, $way" "$(delay $way) / $(delay script)" "<=" 0.4 "x the script"
done
