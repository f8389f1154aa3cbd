#!/usr/bin/env bash
# When ./run installs packages, and when it uses sudo. The system's tools are stand-ins that log.
set -euo pipefail
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT

stand_in() {
    printf '#!/bin/sh\n%s\n' "$2" >"$tools/$1"
    chmod +x "$tools/$1"
}
stand_in id "echo \$USER_ID"
stand_in dpkg-query 'case "$*" in *present) echo installed ;; *) exit 1 ;; esac'
stand_in apt-get "echo apt-get \"\$@\" >>'$tools/calls'"
stand_in sudo "echo sudo \"\$@\" >>'$tools/calls'"

# expect LAST_CALL USER_ID ATTNKIT_INSTALL [ANSWER]: with an answer, there is a terminal.
expect() {
    local install="bash -c 'source scripts/install.sh; install_apt present shell:sh absent'"
    local run=(sh -c "$install")
    (($# < 4)) || run=(script --quiet --return --command "$install" /dev/null)
    : >"$tools/calls"
    PATH=$tools:$PATH SHELL=/bin/sh USER_ID=$2 ATTNKIT_INSTALL=$3 "${run[@]}" <<<"${4-y}" \
        >"$tools/output" 2>&1
    if [[ $(tail -n 1 "$tools/calls") != "$1" ]] ||
        ! grep -q 'missing Debian packages: absent' "$tools/output"; then
        echo "user $2, ATTNKIT_INSTALL=$3, answer ${4-none}: wanted \"$1\", but got:"
        cat "$tools/calls" "$tools/output"
        exit 1
    fi
}

apt='apt-get install -y --no-install-recommends absent'
sudo="sudo env DEBIAN_FRONTEND=noninteractive $apt"
expect "$apt" 0 ""
expect "" 0 no
expect "" 1000 ""
grep -qF "ATTNKIT_INSTALL=yes installs them without asking, or run: sudo apt-get update && sudo $apt" "$tools/output"
expect "$sudo" 1000 yes
expect "$sudo" 1000 "" y
expect "" 1000 "" ""

# Asking for help installs nothing.
: >"$tools/calls"
PATH=$tools:$PATH USER_ID=0 ATTNKIT_INSTALL=yes ./run --help >"$tools/output"
grep -qF './run check' "$tools/output"
[[ ! -s $tools/calls ]]

# A build folder forgets a project that has moved, and only that.
mkdir -p "$tools/build/CMakeFiles"
for home in "$PWD" "$tools/old place"; do
    [[ -d $tools/build/CMakeFiles ]]
    echo "CMAKE_HOME_DIRECTORY:INTERNAL=$home" >"$tools/build/CMakeCache.txt"
    bash -c 'source scripts/setup.sh; forget_if_moved "$1"' _ "$tools/build"
done
[[ ! -e $tools/build/CMakeCache.txt ]]
