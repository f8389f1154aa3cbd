# shellcheck shell=bash
# Installs packages from apt and conda-forge. It speaks on standard error only.

say() {
    printf 'run: %s\n' "$*" >&2
}

# 3 is attnkit's own status for "nothing ran".
die() {
    say "$*"
    exit 3
}

has() {
    command -v "$1" >/dev/null
}

# in_turn NAME COMMAND...: while stages run side by side, commands with one NAME take turns.
in_turn() {
    if [[ -n ${lanes_directory:-} ]]; then
        (flock 9 && "${@:2}") 9>"$lanes_directory/$1.lock"
    else
        "${@:2}"
    fi
}

# Whether the user lets the given command run under sudo.
may_use_sudo() {
    has sudo || return 1
    [[ ${ATTNKIT_INSTALL:-} != yes ]] || return 0
    [[ -t 0 && -t 2 ]] || return 1
    local answer
    read -r -p "run: use sudo for \`$*\`? [y/N] " answer && [[ $answer == [yY]* ]]
}

# Each argument is a Debian package, or PACKAGE:COMMAND when that command, from anywhere, will do.
# What cannot be installed is only named: it may be there by other means, and if not, the step that
# needs it says so.
install_apt() {
    local item missing=()
    for item; do
        if [[ $item == *:* ]] && has "${item#*:}"; then continue; fi
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "${item%:*}" 2>/dev/null) == installed* ]] ||
            missing+=("${item%:*}")
    done
    ((${#missing[@]})) || return 0
    if ! has apt-get; then
        say "without apt nothing is installed; this needs your system's equivalents of: ${missing[*]}"
        return 0
    fi

    say "missing Debian packages: ${missing[*]}"
    local install=(apt-get install -y --no-install-recommends "${missing[@]}")
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [[ $(id -u) == 0 ]] || as_root=(sudo "${as_root[@]}")
    if [[ ${ATTNKIT_INSTALL:-} == no ]] ||
        { [[ ${as_root[0]} == sudo ]] && ! may_use_sudo "${install[@]}"; }; then
        if [[ ${as_root[0]} == sudo ]] && has sudo; then
            say "going on without them. ATTNKIT_INSTALL=yes installs them without asking, or run:" \
                "sudo apt-get update && sudo ${install[*]}"
        else
            say "going on without them; to install them, as root: apt-get update && ${install[*]}"
        fi
        return 0
    fi
    in_turn apt "${as_root[@]}" apt-get update >&2 || say "apt-get update failed; using the lists at hand"
    in_turn apt "${as_root[@]}" "${install[@]}" >&2 ||
        say "apt-get failed; going on without: ${missing[*]}"
}

# install_conda PREFIX PACKAGE[=VERSION]...: fails unless the prefix ends up with all of them.
install_conda() {
    local prefix=$1 item tool missing=()
    for item in "${@:2}"; do
        [[ -n $(find "$prefix/conda-meta" -name "${item%%=*}-[0-9]*.json" 2>/dev/null) ]] ||
            missing+=("$item")
    done
    ((${#missing[@]})) || return 0
    [[ ${ATTNKIT_INSTALL:-} != no ]] || return 1
    # An activated conda is a shell function, which only these variables lead to.
    for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" ""; do
        if has "$tool"; then break; fi
    done
    [[ -n $tool ]] || return 1

    local action=create
    [[ ! -d $prefix/conda-meta ]] || action=install
    say "installing from conda-forge into $prefix (ATTNKIT_CONDA=0 does without): ${missing[*]}"
    in_turn conda "$tool" "$action" --yes --quiet --prefix "$prefix" --override-channels \
        --channel conda-forge "${missing[@]}" >&2 </dev/null
}
