# shellcheck shell=sh
# A box's /etc/profile. The system's own may reset PATH, and so lose the user's toolchains.
appbox_path=$PATH
# shellcheck source=/dev/null
. /.appbox/etc/system-profile
appbox_rest=$PATH:
PATH=$appbox_path
while [ -n "$appbox_rest" ]; do
    appbox_path=${appbox_rest%%:*}
    appbox_rest=${appbox_rest#*:}
    case :$PATH: in
        *:"$appbox_path":*) ;;
        *) PATH=$PATH${appbox_path:+:}$appbox_path ;;
    esac
done
unset appbox_path appbox_rest
