# Completion for shmsync. Commands and options are read from --help, so they cannot go out of date.
# shellcheck shell=bash

# Offers the lines of standard input that match. Names come from clients, so they must never reach
# `compgen -W`, which would expand them.
_shmsync_offer() {
    local line quoted
    while IFS= read -r line; do
        printf -v quoted %q "$line"
        [[ $quoted == "$current"* ]] && COMPREPLY+=("$quoted")
    done
}

# Lists the spaces or the objects. Metrics have one name a line, in a form that sed can read.
_shmsync_names() {
    local label=$1 lead=$2
    "$program" metrics --objects --timeout 1 "${scope[@]}" 2>/dev/null |
        sed -nE "s/^${lead}$label=\"(([^\"\\\\]|\\\\.)*)\".*/\\1/p" |
        sed -E 's/\\(.)/\1/g' | sort -u
}

_shmsync() {
    local program=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} scope=() i value help
    local objects='shmsync_object_handles\{.*,'
    COMPREPLY=()

    if ((COMP_CWORD == 1)); then
        _shmsync_offer < <("$program" --help | sed -nE 's/^  ([a-z]+) .*/\1/p'
            printf '%s\n' --help --version)
        return
    fi

    for ((i = 2; i < COMP_CWORD; i++)); do
        value=${COMP_WORDS[i + 1]}
        [[ $value == = ]] && value=${COMP_WORDS[i + 2]} # bash splits --dir=DIR in three
        case ${COMP_WORDS[i]} in
        --dir | --space)
            [[ $value && $value != "$current" ]] && scope+=("${COMP_WORDS[i]}" "$value")
            ;;
        --)
            if declare -F _command_offset >/dev/null; then
                _command_offset $((i + 1))
            elif ((COMP_CWORD == i + 1)); then
                _shmsync_offer < <(compgen -c -- "$current")
            else
                compopt -o default 2>/dev/null
            fi
            return
            ;;
        esac
    done
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}

    help=$("$program" "$command" --help 2>/dev/null)
    case $previous in
    --dir) compopt -o dirnames 2>/dev/null ;;
    --space) _shmsync_offer < <(_shmsync_names space 'shmsync_members\{') ;;
    --name) _shmsync_offer < <(_shmsync_names object "$objects") ;;
    *)
        if [[ $help == *$'\n'"  $previous "[A-Z]* ]]; then
            return # the option's value is anyone's guess
        elif [[ $current == -* ]]; then
            _shmsync_offer < <(sed -nE 's/^  (--[a-z-]+) .*/\1/p' <<<"$help"; echo --help)
        elif [[ ${help%%$'\n'*} == *" NAME"* ]]; then
            _shmsync_offer < <(_shmsync_names object "$objects")
        fi
        ;;
    esac
    return 0
}

complete -F _shmsync shmsync
