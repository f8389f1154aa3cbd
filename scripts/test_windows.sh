# shellcheck shell=bash disable=SC2154 # test.sh sources this, and sets the variables
# Cross-compiles everything with MinGW, and runs it under Wine.

windows_toolchain=$root/cmake/MinGW.cmake

# Debian has no Windows builds of our dependencies, so they are built from its source packages. The
# lists of those are kept apart from the system's, which needs no root.
fetch_debian_sources() {
    local options=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD")
    mkdir -p lists/partial
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' \
        'Origin: Debian' 'Component: main' | sort -u >sources.list
    [[ -s sources.list ]] || fail "this stage needs Debian's package lists"
    quietly apt-get "${options[@]}" update
    quietly apt-get "${options[@]}" source "$@"
}

# install_for_windows SOURCE PREFIX [CMAKE OPTION...]
install_for_windows() {
    build_project "$1" "$1/out" --toolchain "$windows_toolchain" "-DCMAKE_INSTALL_PREFIX=$2" \
        -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF "${@:3}"
    quietly cmake --install "$1/out"
}

build_windows_dependencies() (
    local prefix=$1
    cd "$work" || exit
    fetch_debian_sources cjson cmocka glslang libzip xxhash
    install_for_windows cjson-*/ "$prefix" -DENABLE_CJSON_TEST=OFF \
        -DENABLE_CUSTOM_COMPILER_FLAGS=OFF -DCMAKE_C_FLAGS=-DCJSON_HIDE_SYMBOLS
    install_for_windows cmocka-*/ "$prefix" -DWITH_EXAMPLES=OFF
    install_for_windows xxhash-*/cmake_unofficial "$prefix" -DXXHASH_BUILD_XXHSUM=OFF
    install_for_windows glslang-*/ "$prefix" -DENABLE_OPT=OFF -DENABLE_HLSL=OFF \
        -DENABLE_SPVREMAPPER=OFF -DENABLE_CTEST=OFF -DENABLE_PCH=ON
    install_for_windows libzip-*/ "$prefix" -DBUILD_{TOOLS,REGRESS,EXAMPLES,DOC}=OFF \
        -DENABLE_{WINDOWS_CRYPTO,BZIP2,LZMA,ZSTD}=OFF
    cp -r /usr/include/{CL,vulkan,vk_video} "$prefix/include"
    cp /usr/x86_64-w64-mingw32/lib/libz.a "$prefix/lib"
    touch "$prefix/complete"
)

# What a wheel does, on a library that needs a DLL which needs another.
expect_dlls_carried() (
    local compile=(x86_64-w64-mingw32-gcc-posix -shared -x c -)
    mkdir -p "$work/dlls/bin" && cd "$work/dlls" || exit
    "${compile[@]}" -o bin/far.dll <<<'int far(void) { return 1; }'
    "${compile[@]}" -o bin/near.dll -x none bin/far.dll <<<'int far(void); int near(void) { return far(); }'
    "${compile[@]}" -o own.dll -x none bin/near.dll <<<'int near(void); int own(void) { return near(); }'
    local carry=(cmake -DCMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM=windows+pe
        -DCMAKE_GET_RUNTIME_DEPENDENCIES_TOOL=objdump -DCMAKE_OBJDUMP=x86_64-w64-mingw32-objdump
        "-DBINARIES=$PWD/own.dll" "-DDESTINATION=$PWD/wheel")
    [[ $("${carry[@]}" -P "$root/cmake/CarryDlls.cmake" 2>&1) == *"needs near.dll"* ]] ||
        fail "a wheel's missing DLL went unnoticed"
    quietly "${carry[@]}" "-DFOLDERS=$PWD/bin" -P "$root/cmake/CarryDlls.cmake"
    [[ $(echo wheel/*) == "wheel/far.dll wheel/near.dll" ]] || fail "a wheel would lack its DLLs"
)

stage_windows() {
    install_apt g++-mingw-w64-x86-64-posix libz-mingw-w64-dev wine:wine wine64 dpkg-dev \
        xvfb:xvfb-run xauth:xauth libvulkan-dev
    make_work_directory
    expect_dlls_carried
    local directory=$root/build-windows
    [[ -f $directory/prefix/complete ]] || build_windows_dependencies "$directory/prefix"
    build_project . "$directory" --toolchain "$windows_toolchain" -DATTNKIT_WERROR=ON \
        "-DCMAKE_FIND_ROOT_PATH=$directory/prefix" -DCMAKE_BUILD_TYPE=None

    # Wine reaches the machine's Vulkan only through a display.
    VK_ADD_DRIVER_FILES=$users_driver_files xvfb-run --auto-servernum \
        bash scripts/under_wine.sh "$directory" "$work/wine" "$results/windows.json"
    expect_report windows '[.cases[] | select(.status == "pass").backend] | unique | length == 2' \
        "Vulkan and OpenCL did not both run under Wine"
}
