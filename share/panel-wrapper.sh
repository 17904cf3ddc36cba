# shellcheck shell=sh
# The panel names its own binary first, or node and a script. The boxed app takes their place.
case ${1-} in
/* | node) shift ;;
esac
case ${1-} in
/*.js | /*.mjs) shift ;;
esac
