# shellcheck shell=bash
_appbox() {
    mapfile -t COMPREPLY < <("${COMP_WORDS[0]}" complete -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "${COMP_WORDS[COMP_CWORD]-}" 2>/dev/null)
}
complete -o default -F _appbox appbox
