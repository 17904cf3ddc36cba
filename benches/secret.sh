# shellcheck shell=bash
# What putting a secret in adds to a request and to a streamed event.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

web=28482 events=28483
certify bench.test

echo hello >small
start_nginx "listen 127.0.0.1:$web ssl; ssl_certificate $PWD/cert.pem; ssl_certificate_key $PWD/key.pem;"
# Each event is the time at which it was sent.
cat >send-events <<'END'
sed '/^\r$/q' >/dev/null
printf 'HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n'
for _ in {1..200}; do sleep 0.005; printf '%s\n\n' "${EPOCHREALTIME//[!0-9]/}"; done
END
socat "OPENSSL-LISTEN:$events,bind=127.0.0.1,reuseaddr,fork,nodelay,cert=cert.pem,key=key.pem,verify=0" \
    'EXEC:bash send-events' 2>/dev/null &

# Prints the median microseconds of 1000 requests on one connection, then of 200 events' delay.
cat >measure <<'END'
fetch() { curl -fsSN -H "Authorization: Bearer $KEY" "$@"; }
fetch --retry 10 --retry-connrefused --retry-delay 1 -o /dev/null "$@" https://bench.test/small 2>/dev/null
fetch -o /dev/null -w '%{time_total}\n' "$@" 'https://bench.test/small?[1-1000]' | sort -n | awk 'NR == 500 { print $1 * 1e6 }'
fetch "$@" https://bench.test:444/ 2>/dev/null | while read -r sent; do
    [ -z "$sent" ] || echo $((${EPOCHREALTIME//[!0-9]/} - sent))
done | sort -n | sed -n 100p
END

printf '[proxy]\nca_files = ["~/ca.pem"]\n[proxy.resolve]\n"bench.test:443" = "127.0.0.1:%s"\n"bench.test:444" = "127.0.0.1:%s"\n' \
    "$web" "$events" >"$HOME/.config/appbox/config.toml"
install_app demo bash '[secrets.KEY]\nhosts = ["bench.test", "bench.test:444"]\nexclusive = true'
export KEY=sk-made-up-0123456789abcdef
{
    echo direct "$(bash measure --cacert "$HOME/ca.pem" --connect-to "bench.test:443:127.0.0.1:$web" \
        --connect-to "bench.test:444:127.0.0.1:$events" | xargs)"
    echo explicit "$("$appbox" run demo measure | xargs)"
    echo transparent "$("$appbox" run demo measure --noproxy '*' | xargs)"
} >results
awk '
    NR == 1 { request = $2; event = $3 }
    { printf "%-12s request %4d us (%+d)   event %4d us (%+d)\n", $1, $2, $2 - request, $3, $3 - event }' results

# The most that either way adds to a column, in milliseconds.
added() { awk -v at="$1" 'NR == 1 { base = $at } NR == 2 || $at > most { most = $at } END { print (most - base) / 1000 }' results; }
target "a request with a secret put in" "$(added 2)" "<=" 0.5 "ms added"
target "a streamed event" "$(added 3)" "<=" 1 "ms late"
