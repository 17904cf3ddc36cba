# shellcheck shell=bash
# Installs through @packages, a large download from an intercepted host, and a launch under `work`.
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"

# With only these on PATH, appbox sends no other package manager to its registry.
mkdir "$HOME/bin"
for program in bash git node npm uv; do
    ln -s "$(realpath "$(command -v "$program")")" "$HOME/bin/$program"
done
box="env PATH=$HOME/bin $appbox"

# fill DIR FILES: files of 10 KB, which pack to about a third, as source code does.
fill() {
    mkdir -p "$1"
    head -c $(($2 * 3400)) /dev/urandom | od -An -tx1 -v | split -b 10k - "$1/part"
}

# make_npm_package NAME VERSION
make_npm_package() {
    fill package 20
    printf '{ "name": "%s", "version": "%s" }' "$1" "$2" >package/package.json
    tar -czf "npm/$1.tgz" package
    printf '{ "name": "%s", "dist-tags": { "latest": "%s" }, "versions": { "%s": { "name": "%s", "version": "%s",
        "dist": { "tarball": "%s" } } } }' "$1" "$2" "$2" "$1" "$2" "$mirror/npm/$1.tgz" >"npm/$1"
    rm -r package
}

# make_wheel NAME VERSION
make_wheel() {
    local wheel=$1-$2-py3-none-any.whl about=$1-$2.dist-info
    mkdir -p "$about" "simple/$1"
    fill "$1" 100
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n' "$1" "$2" >"$about/METADATA"
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$about/WHEEL"
    touch "$about/RECORD"
    zip -qrm "simple/$1/$wheel" "$1" "$about"
    echo "<a href=\"$wheel\">$wheel</a>" >"simple/$1/index.html"
}

port=28484
mirror=https://localhost:$port
mkdir -p "$HOME/mirror/npm" web api
cd "$HOME/mirror" || exit
certify localhost
for name in package{1..300}; do make_npm_package "$name" 1.0.0; done
for name in wheel{1..60}; do make_wheel "$name" 1.0.0; done
# The two with which appbox tries a registry.
make_npm_package ms 2.1.3
make_wheel six 1.16.0
head -c 1G /dev/urandom >large
start_nginx "listen 127.0.0.1:$port ssl http2; ssl_certificate $PWD/cert.pem; ssl_certificate_key $PWD/key.pem;
    types { text/html html; } default_type application/octet-stream;"
cd "$HOME/project" || exit
curl -fs --retry 10 --retry-connrefused --retry-delay 1 --cacert "$HOME/ca.pem" -o /dev/null "$mirror/npm/ms"

printf 'registry=%s/npm/\ncafile=~/ca.pem\naudit=false\nfund=false\nupdate-notifier=false\n' "$mirror" >"$HOME/.npmrc"
printf '[proxy]\nca_files = ["~/ca.pem"]\n' >"$HOME/.config/appbox/config.toml"
export UV_DEFAULT_INDEX=$mirror/simple NODE_EXTRA_CA_CERTS=$HOME/ca.pem SSL_CERT_FILE=$HOME/ca.pem CURL_CA_BUNDLE=$HOME/ca.pem
(cd web && npm init -y && npm install package{1..300}) >/dev/null
(cd api && uv init -q --bare && uv add -q wheel{1..60})
install_app demo bash
$box allow demo @packages 2>/dev/null
$box run demo -c true

# in_turns NAME COMMAND: outside and within a running box, each time with an empty cache.
in_turns() {
    local timed=(hyperfine --runs 1 --style none --export-json times.json
        --prepare 'rm -rf cache ~/own-cache web/node_modules api/.venv' "$2")
    for _ in {1..11}; do
        "${timed[@]}" && add_times "$1" times.json
        $box run demo -c '"$@"' bash "${timed[@]}" 2>/dev/null && add_times "$1, in a box" times.json
    done
    compare "$1" "$1, in a box"
}
in_turns "npm ci" "cd web; npm ci --cache ~/own-cache"
in_turns "uv sync" "cd api; uv sync --frozen --cache-dir ../cache --link-mode hardlink"
# A box cannot link files from its home into the project, so there uv copies them.
in_turns "uv sync, cache in the home" "cd api; uv sync --frozen --cache-dir ~/own-cache"
for tool in "npm ci" "uv sync" "uv sync, cache in the home"; do
    target "@packages: $tool" "$(ms "$tool, in a box") / $(ms "$tool")" "<=" 1.15 "x outside"
done
for version in 1.1 2; do
    what="1 GiB by HTTP $version"
    in_turns "$what" "curl -fsS --http$version -o /dev/null $mirror/large"
    target "an intercepted download, HTTP/$version" "$(ms "$what") / $(ms "$what, in a box")" ">=" 0.6 "x the direct speed"
done

mkdir -p "$HOME/repository"/dir{00..99}
cd "$HOME/repository" || exit
for dir in dir*; do seq 100 | split -l 1 - "$dir/file"; done
git init -q && git add . && git -c user.name=bench -c user.email=bench@example.test commit -qm files
install_app plain bash
for _ in {1..5}; do
    time_it "a strict launch" 20 -N --warmup 3 "$box run plain -c true"
    time_it "a launch with work" 20 -N --warmup 3 "$box run --preset work plain -c true"
    time_it "git status" 20 -N --warmup 3 "git status"
done
compare "a strict launch" "a launch with work" "git status"
target "a launch with --preset work, 10,000 files" \
    "($(ms "a launch with work") - $(ms "a strict launch")) / $(ms "git status")" "<=" 1.5 "x git status added"
