# shellcheck shell=sh
# The git of a committing box. Before this come `appbox`, `has_masks` and `lacks_remotes`.

command_in() {
    while [ $# -gt 1 ]; do
        case $1 in
        -c | -C) shift 2 ;;
        --no-pager | --no-optional-locks) shift ;;
        *) break ;;
        esac
    done
    appbox_command=${1-}
}
command_in "$@"

# git cannot replace a hidden or read-only file, and would stop halfway. appbox looks first, unless
# the command is a common one that checks nothing out.
case $appbox_command in
add | blame | branch | cat-file | check-ignore | commit | config | diff | fetch | for-each-ref | grep | \
    log | ls-files | push | remote | rev-list | rev-parse | show | status | tag) ;;
*) ! has_masks || appbox git-check -- "$@" || exit ;;
esac

# Such a box may have a host and a key of its own, so git gets its try.
case $appbox_command in
fetch | pull | push)
    if lacks_remotes; then
        (run_real "$@") && exit
        status=$?
        echo "appbox: to reach the project's remotes, the user can start this box with --git-fetch, or --git-push PATTERN" >&2
        exit $status
    fi
    ;;
esac
