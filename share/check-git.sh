# shellcheck shell=sh
# git cannot replace a hidden or read-only file, and would stop halfway. appbox looks first, unless
# the command is a common one that checks nothing out.
case ${1-} in
add | blame | branch | cat-file | commit | config | diff | fetch | for-each-ref | grep | log | ls-files | \
    push | remote | rev-list | rev-parse | show | status | tag) ;;
*) appbox git-check -- "$@" || exit ;;
esac
