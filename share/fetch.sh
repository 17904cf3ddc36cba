#!/bin/sh
# Installs one package with one of the host's package managers, inside a box.
#
#   $1, $2    which function below, and the manager's path
#   TREE      the one place that lasts: the program goes into program/, its version into version
#   PACKAGE   with VERSION, unless the newest is wanted, and the COMMAND that it must provide
#   PART      program, or interpreter: the newest from LOWEST on, which goes into interpreter/
#   INTERPRETER  the name of the one there, if the program is to run on it
#   CURRENT   the version that is installed; if the newest is the same, it is enough to say so
#   STEP      install; compare, with CURRENT; or download, when the settings hold a mirror's login.
#             Then run nothing of the package's. A second box, without the login, installs from the downloads.
set -eu
prefix=$TREE/$PART
export LOGGED_IN=
[ "$STEP" != download ] || LOGGED_IN=yes
scratch=$TREE/scratch
mkdir -p "$scratch/tmp"
export TMPDIR="$scratch/tmp" XDG_CACHE_HOME="$scratch/cache" NO_COLOR=1

fail() {
    echo "$1" >&2
    exit 1
}

stop_if_current() {
    if [ -n "$1" ] && [ "$1" = "$CURRENT" ]; then
        echo "$1" >"$TREE/version"
        exit 0
    fi
}

# Writes the text $2, if there is any, to the file $1.
put() {
    [ -z "$2" ] || { mkdir -p "${1%/*}" && printf '%s\n' "$2" >"$1"; }
}

with_npm() {
    printf '%s\n' "$NPMRC" >~/.npmrc
    export npm_config_cache="$scratch/npm" npm_config_logs_max=0 npm_config_loglevel=http
    export npm_config_fund=false npm_config_audit=false npm_config_update_notifier=false
    export npm_config_fetch_retries=1 npm_config_fetch_retry_mintimeout=1000
    # npm's own `ca` lines would be overruled by a file.
    [ -z "${SSL_CERT_FILE-}" ] || grep -q '^ca' ~/.npmrc || export npm_config_cafile="$SSL_CERT_FILE"
    wanted=$PACKAGE${VERSION:+@$VERSION}
    [ -z "$CURRENT" ] || stop_if_current "$("$1" view "$wanted" version)"
    [ "$STEP" != compare ] || exit 0
    if [ -n "$LOGGED_IN" ]; then
        # Git is kept out of it too, since npm builds what it clones.
        exec "$1" install --global --prefix "$scratch/trial" --ignore-scripts --git=false "$wanted"
    fi
    if [ -n "$INTERPRETER" ]; then
        PATH=$TREE/interpreter/bin:$PATH
        # A distribution's npm works only on its own node.
        [ ! -x "$TREE/interpreter/bin/npm" ] || set -- "$TREE/interpreter/bin/npm"
    fi
    # This box is what makes install scripts safe to run.
    npm_config_dangerously_allow_all_scripts=true \
        "$1" install --global --prefix "$prefix" --prefer-offline --foreground-scripts "$wanted"
    node -p 'require(process.argv[1]).version' "$prefix/lib/node_modules/$PACKAGE/package.json" >"$TREE/version"
    # Only the app gets the new one. The project's own commands keep the user's.
    for script in "$prefix"/bin/*; do
        if [ -n "$INTERPRETER" ] && [ "$(head -c 2 "$script")" = '#!' ]; then
            sed -i --follow-symlinks "1s|[^ !]*\\b$INTERPRETER\\b|$TREE/interpreter/bin/$INTERPRETER|" "$script"
        fi
    done
}

note_python_version() {
    "$prefix/bin/python" -c 'import importlib.metadata as m, sys; print(m.version(sys.argv[1]))' \
        "${PACKAGE%%\[*}" >"$TREE/version"
}

# pip passes over an index that it cannot read, and takes the package from another.
check_indexes() {
    skipped=$(grep 'Could not fetch URL' "$PIP_LOG" | grep -v ': 404 ' | sed -n '1s/.*Could not/could not/p')
    [ -z "$skipped" ] || fail "pip $skipped"
}

with_python() {
    found=$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    case " ${PYTHONS:-$found} " in
    *" $found "*) ;;
    *) fail "this is Python $found, and $PACKAGE needs one of: $PYTHONS" ;;
    esac
    # By its versioned name, which an upgrade of the system doesn't turn into another Python.
    python=$("$1" -c 'import os, sys; print(os.path.realpath(sys.executable))')
    export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_RETRIES=2
    export PIP_LOG=/tmp/pip.log
    put ~/.netrc "${NETRC_TEXT-}"
    wanted=$PACKAGE${VERSION:+==$VERSION}
    if "$python" -m venv --clear "$prefix" >/dev/null; then
        set -- "$prefix/bin/python" -m pip
    else
        "$python" -m pip --version >/dev/null || fail "this Python has neither venv nor pip; Debian calls the first python3-venv"
        "$python" -m venv --clear --without-pip "$prefix"
        # The virtualenv's Python runs the system's pip, and sees no other package of the system's.
        mkdir /tmp/borrowed
        ln -s "$("$python" -c 'import pip; print(pip.__path__[0])')" /tmp/borrowed/pip
        set -- "$prefix/bin/python" /tmp/borrowed/pip
    fi
    # A virtualenv's pip may be older than the user's, and would ignore a setting that it doesn't know.
    known=$("$@" install --help)
    for option in $OPTIONS_OF_PIP; do
        case $known in
        *"--$option"[[:space:]]*) ;;
        *) fail "this Python's pip is too old to follow your $option; use uv, or a newer Python" ;;
        esac
    done
    [ -z "$CURRENT" ] || stop_if_current "$("$@" index versions "${PACKAGE%%\[*}" | sed -n '1s/.*(\(.*\)).*/\1/p')"
    if [ -n "$LOGGED_IN" ]; then
        # Reading a source package's metadata already runs its code.
        [ -z "${PIP_NO_BINARY-}" ] || fail "no-binary would have packages built where they can read your login"
        "$@" download --only-binary :all: --dest "$scratch/wheels" "$wanted"
        check_indexes
        touch "$scratch/wheels/complete"
        exit
    elif [ -e "$scratch/wheels/complete" ]; then
        PIP_FIND_LINKS=$scratch/wheels "$@" install --no-index "$wanted"
    else
        "$@" install "$wanted"
        check_indexes
    fi
    note_python_version
}

with_uv() {
    if [ -e "$scratch/installed" ]; then
        # A file that cannot be compiled is no fault: a package may hold tests for other versions.
        "$prefix/bin/python" -m compileall -qq -j 0 "$prefix/lib" || true
        note_python_version
        return
    fi
    # Either the system's Python, or one that lives with the program.
    export UV_PYTHON_INSTALL_DIR="$TREE/python" UV_LINK_MODE=copy PATH=/usr/local/bin:/usr/bin:/bin
    export UV_NATIVE_TLS=1 XDG_CONFIG_HOME=~/user XDG_CONFIG_DIRS=~/system UV_CREDENTIALS_DIR=~/logins
    put ~/user/uv/uv.toml "$USER_UV_TOML"
    put ~/system/uv/uv.toml "${SYSTEM_UV_TOML:-#}"
    put ~/logins/credentials.toml "${UV_CREDENTIALS-}"
    put ~/.netrc "${NETRC_TEXT-}"
    chosen=${PYTHONS%% *}
    for version in $PYTHONS; do
        if "$1" python find --no-python-downloads "$version" >/dev/null 2>&1; then
            chosen=$version
            break
        fi
    done
    # No cache, which the next box could read.
    [ -z "$LOGGED_IN" ] || export UV_NO_CACHE=1
    rm -rf "$prefix"
    "$1" venv --python "${chosen:-3}" "$prefix"
    set -- "$1" pip install ${NO_INDEX:+--no-index} --python "$prefix/bin/python" "$PACKAGE${VERSION:+==$VERSION}"
    if [ -n "$LOGGED_IN" ]; then
        # Unpacking a wheel runs none of its code. Starting its Python would.
        "$@" --no-build
        touch "$scratch/installed"
        exit
    fi
    "$@" --compile-bytecode
    note_python_version
}

with_conda() {
    printf '%s\n' "$CONDA_SETTINGS" >~/.condarc
    export MAMBA_ROOT_PREFIX="$scratch/mamba" CONDA_PKGS_DIRS="$scratch/packages" CONDA_REGISTER_ENVS=false
    [ -z "${SSL_CERT_FILE-}" ] || grep -q ssl_verify ~/.condarc || export CONDA_SSL_VERIFY="$SSL_CERT_FILE" MAMBA_SSL_VERIFY="$SSL_CERT_FILE"
    "$1" create --yes --prefix "$prefix" --override-channels --channel "$CHANNEL" "$PACKAGE${VERSION:+==$VERSION}${LOWEST:+>=$LOWEST}"
    [ "$PART" = program ] || return 0
    # Each record is called NAME-VERSION-BUILD.json.
    for record in "$prefix/conda-meta/"*.json; do
        record=${record##*/}
        record=${record%-*}
        [ "${record%-*}" != "$PACKAGE" ] || echo "${record##*-}" >"$TREE/version"
    done
}

"with_$1" "$2"
[ -x "$prefix/bin/$COMMAND" ] || fail "$PACKAGE has no program called $COMMAND"
