#!/bin/sh
# Lends yarn the archives that the host has downloaded. With Plug'n'Play, a project runs from those.

lent=/run/appbox-yarn-lent
if [ ! -e "$lent" ]; then
    lend_files /.appbox/caches/yarn "$HOME/.yarn/berry/cache" 2>/dev/null
    touch "$lent"
fi
