# shellcheck shell=bash disable=SC2154 # test.sh sources this, and sets the variables
# The stages that test what an application gets: the interface, the archive and the subproject.

# Sets `work` to a directory outside the checkout, which lasts until the stage ends.
make_work_directory() {
    work=$(mktemp -d -t 'attnkit stage.XXXXXX')
    trap 'rm -rf "$work"' EXIT
}

# quietly COMMAND...: shows the output only of a failure.
quietly() {
    local output
    output=$("$@" 2>&1) || fail "\`$*\` failed:"$'\n'"$output"
}

# build_project SOURCE DIRECTORY [CMAKE OPTION...]
build_project() {
    if has ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
    quietly cmake -S "$1" -B "$2" "${@:3}"
    quietly cmake --build "$2" --parallel "$(getconf _NPROCESSORS_ONLN)"
}

# expect_output PATTERN COMMAND...
expect_output() {
    local output
    output=$("${@:2}") || fail "\`${*:2}\` failed"
    [[ $output =~ $1 ]] || fail "\`${*:2}\` printed \"$output\", which does not match \"$1\""
}

copy_sources() {
    mkdir -p "$1"
    tar -c --exclude=./.git --exclude=./.deps --exclude='./build*' . | tar -x -C "$1"
}

# Commits the sources as they are now to a new repository in the given directory.
make_repository() {
    copy_sources "$1"
    git -C "$1" init --quiet --initial-branch=main
    git -C "$1" add --all
    git -C "$1" -c user.name=test -c user.email=test@example.invalid \
        -c commit.gpgsign=false commit --quiet --message=snapshot
}

# ---- The interface ----

# expect_break SED_SCRIPT COMPLAINT: the record's check must notice this change to the headers.
expect_break() {
    cp -r runtime/include "$work"
    sed -i "$1" "$work/include/attnkit/attnkit.h"
    if scripts/abi.py --include "$work/include" 2>"$work/complaint"; then
        fail "scripts/abi.py accepts $1"
    fi
    grep -q "$2" "$work/complaint" || fail "scripts/abi.py misreports $1: $(<"$work/complaint")"
}

stage_interface() {
    install_apt libvulkan-dev python3:python3 g++:c++
    build build attnkit_command
    make_work_directory
    local header flags=(-Wall -Wextra -pedantic -Werror -fsyntax-only -Iruntime/include
        -DCL_TARGET_OPENCL_VERSION=120)
    for header in runtime/include/attnkit/*.h; do
        cc -std=c99 "${flags[@]}" -x c "$header"
        c++ -std=c++11 "${flags[@]}" -x c++ "$header"
    done
    scripts/abi.py --library build/libattnkit.so
    expect_break '/^AK_API.* ak_stream_cancel(/d' 'breaks.*ak_stream_cancel was removed'
    expect_break 's/^    uint64_t rank;/    uint64_t extra;\n&/' 'breaks.*ak_tensor.rank was (24'
    expect_break 's/AK_Q4_0 = 7/AK_Q4_0 = 70/' 'breaks.*AK_Q4_0 was (7)'
    expect_break 's/^} ak_tensor;/    uint64_t extra;\n&/' 'not recorded.*ak_tensor.extra'
    sed '/^AK_F16 = /d' host/python/attnkit/_abi.py >"$work/stale.py"
    [[ $(scripts/abi.py --python "$work/stale.py" 2>&1) == *"is stale"* ]] ||
        fail "scripts/abi.py accepts a stale _abi.py"
}

# ---- The archive ----

unpack_archive() {
    build build all
    in_turn build quietly cpack --config build/CPackConfig.cmake -B "$work"
    mkdir "$1"
    tar -x -f "$work"/attnkit-*.tar.gz -C "$1" --strip-components=1
}

expect_self_contained() {
    local loaded
    loaded=$(ldd "$1/bin/attnkit")
    if grep -F -e "not found" -e "=> $root/" -e "=> $deps_prefix/" <<<"$loaded"; then
        fail "the unpacked command needs files of the machine that built it"
    fi
    [[ $deps_prefix == OFF ]] || grep -q "libglslang\.so.* => $1/" <<<"$loaded" ||
        fail "the archive does not carry glslang"
    grep -q "libattnkit\.so\.[0-9]* => $1/" <<<"$loaded" || fail "the library has no soname"
    if grep -rIlF -e "$root/runtime" -e "$root/build" -e "$deps_prefix/" "$1"; then
        fail "the archive names paths of the machine that built it"
    fi
}

run_examples() {
    local mean='a mean of 15\.50$'
    expect_output "$mean" "$1/first_call"
    expect_output "$mean" "$1/vulkan_interop"
    expect_output "$mean" "$1/opencl_interop"
    expect_output '^token 100 attends to a mean of 0\.495$' "$1/decode_loop"
}

# expect_static_example DIRECTORY: with no OpenCL driver it takes Vulkan, and so needs glslang.
expect_static_example() {
    [[ $(ldd "$1/first_call_static") != *libattnkit* ]] || fail "attnkit::static is not static"
    mkdir -p "$work/no-drivers"
    OCL_ICD_VENDORS=$work/no-drivers expect_output '15\.50$' "$1/first_call_static"
}

stage_archive() {
    install_apt "${loader_packages[@]}" pkgconf:pkg-config
    make_work_directory
    local prefix=$work/unpacked flags
    unpack_archive "$prefix"
    expect_self_contained "$prefix"
    # A user has only the system's drivers.
    export VK_ADD_DRIVER_FILES=$users_driver_files
    cd "$work" || exit
    run_check "$prefix/bin" archive --shape 1,2,64,32 --cache-dir "$work/cache"
    expect_report archive '.cache.compiled > 0 and (.cases | any(.backend == "vulkan"))' \
        "the archive's glslang compiled nothing"

    build_project "$prefix/share/doc/attnkit/examples" examples "-DCMAKE_PREFIX_PATH=$prefix"
    run_examples "$work/examples"
    build_project "$root/tests/subproject" static "-DCMAKE_PREFIX_PATH=$prefix"
    expect_static_example static

    mv "$prefix" moved
    export PKG_CONFIG_PATH
    PKG_CONFIG_PATH=$(dirname "$(find moved -name attnkit.pc)")
    read -ra flags < <(pkg-config --cflags --libs attnkit)
    cc moved/share/doc/attnkit/examples/first_call.c "${flags[@]}" -o first_call
    LD_LIBRARY_PATH=$PKG_CONFIG_PATH/.. expect_output '15\.50$' ./first_call

    # With no driver the library still loads, and says what is missing.
    local status=0
    VK_ADD_DRIVER_FILES='' VK_DRIVER_FILES=/dev/null OCL_ICD_VENDORS=$work/examples \
        moved/bin/attnkit check >/dev/null 2>&1 || status=$?
    ((status == 3)) || fail "without drivers the command ended with status $status, not 3"
}

# ---- As a part of another project ----

stage_subproject() {
    install_apt git:git "${compiler_packages[@]}"
    make_work_directory
    local repository=$work/repository
    make_repository "$repository"
    # A fresh clone has no conda prefix, so it links the system's glslang, which may be static C++.
    build_project tests/subproject "$work/fetched" "-DATTNKIT_URL=file://$repository"
    quietly cmake -S tests/subproject -B "$work/added" "-DATTNKIT_DIR=$repository" \
        "-DATTNKIT_DEPS_PREFIX=$deps_prefix"
    # With no OpenCL driver, `auto` takes Vulkan, and so the glslang that the build linked.
    mkdir "$work/no-drivers"
    export VK_ADD_DRIVER_FILES=$users_driver_files OCL_ICD_VENDORS=$work/no-drivers
    expect_output '15\.50$' "$work/fetched/first_call"
    expect_static_example "$work/fetched"
}
