#!/usr/bin/env bash
# ./run lint [STAGE...]
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/stages.sh"

# Prints the project's files that match one of the patterns, each ended by a zero byte.
project_files() {
    local pattern
    for pattern; do
        find . \( -name .git -o -name .deps -o -path './build*' \) -prune -o \
            -type f -name "$pattern" -print0
    done
}

stage_format() {
    project_files '*.[ch]' '*.[ch]pp' '*.cl' '*.glsl' '*.comp' | xargs -0 clang-format --dry-run --Werror
}

stage_shell() {
    project_files run '*.sh' | xargs -0 shellcheck --external-sources --source-path=SCRIPTDIR
}

stage_docs() {
    install_apt python3:python3
    python3 tests/docs/check_docs.py
}

# Prints "FILE HEADER" for each include in the library and the host. Kernels give a path from the
# project's root, and other files one from runtime/ or host/.
list_includes() {
    grep -r --include='*.[ch]' --exclude-dir=examples '^#include "' runtime host |
        sed -E 's|^([a-z]+)(.*):#include "(.*)".*|\1\2 \1/\3|; s# [a-z]+/(\.\./)*(runtime|shaders|cl)/# \2/#'
}

# A source and its header count as one file. tsort names what is in a circle.
stage_circles() {
    list_includes | sed -E 's/\.[ch]( |$)/\1/g' | tsort >/dev/null || fail "files include each other"
    list_includes | sed -E 's#/[^/ ]*( |$)#\1#g' | tsort >/dev/null || fail "folders include each other"
}

# The tests then use the same build.
stage_warnings() {
    build build all -DATTNKIT_WERROR=ON
}

# Covers what this platform compiles, tests included.
stage_tidy() {
    in_turn build configure build
    mkdir -p build-lint
    # A file that several targets compile is checked once.
    jq 'map(select(.file | endswith("embedded_files.c") | not)) | unique_by(.file)' \
        build/compile_commands.json >build-lint/compile_commands.json
    jq -r '.[].file' build-lint/compile_commands.json |
        tr '\n' '\0' |
        xargs -0 -n 4 -P "$(getconf _NPROCESSORS_ONLN)" clang-tidy -p build-lint --quiet 2>&1 |
        sed '/^[0-9]* warnings\{0,1\} generated\.$/d'
}

stage_python() {
    local tools=build-lint/python/bin
    if [[ ! -x $tools/mypy ]] || ! "$tools/python" -c 'import numpy' 2>/dev/null; then
        [[ ${ATTNKIT_INSTALL:-} != no ]] || fail "ruff and mypy are not in $tools"
        install_apt python3-venv
        say "installing ruff, mypy and NumPy's types from PyPI into ${tools%/*}"
        python3 -m venv "${tools%/*}"
        "$tools/pip" install --quiet 'ruff==0.14.*' 'mypy==1.18.*' 'numpy==2.2.*'
    fi
    project_files '*.py' | xargs -0 "$tools/ruff" check --no-cache
    project_files '*.py' | xargs -0 "$tools/ruff" format --no-cache --check
    project_files '*.py' | grep -zv '/test_[^/]*$' | xargs -0 "$tools/mypy" --cache-dir build-lint/mypy
}

(($#)) || set -- format shell circles docs python warnings tidy
check_stage_names "$@"
set_up "${build_packages[@]}" "${loader_packages[@]}" libcmocka-dev libdrm-dev jq:jq \
    clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck
run_stages "$@"
