# shellcheck shell=bash disable=SC2034 # the lists are for the scripts that source this one
# Chooses where the dependencies come from, and builds. It speaks on standard error only.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/install.sh"

build_packages=(g++:c++ make:make cmake:cmake libcjson-dev libxxhash-dev zlib1g-dev libzip-dev
    opencl-c-headers)
compiler_packages=(glslang-dev glslang-tools spirv-tools libvulkan-dev)
loader_packages=(libvulkan-dev ocl-icd-opencl-dev) # for the examples and tests that own a device
driver_packages=(libvulkan1 mesa-vulkan-drivers ocl-icd-libopencl1 pocl-opencl-icd libclblast1)

# The conda prefix in use, or OFF.
deps_prefix=OFF
lacks_matrix_kernels=false

system_is_recent() {
    has cmake && [[ $(cmake -P "$root/cmake/SystemIsRecent.cmake" 2>&1) == TRUE ]]
}

# Adds packages to the prefix, unless it is the user's own.
add_conda_packages() {
    [[ $deps_prefix != "$root/.deps" ]] || install_conda "$deps_prefix" "$@" ||
        say "could not get $* from conda-forge"
}

# cmake/Dependencies.cmake calls this too, for a wheel.
install_conda_compiler() {
    install_conda "$1" glslang=16 libvulkan-headers=1.4
}

choose_deps_prefix() {
    local wish=${ATTNKIT_CONDA:-}
    if [[ $wish == 0 ]]; then
        return
    elif [[ -n ${ATTNKIT_DEPS_PREFIX:-} ]]; then
        deps_prefix=$(cd "$ATTNKIT_DEPS_PREFIX" && pwd) || die "ATTNKIT_DEPS_PREFIX is no directory"
    elif [[ $wish != 1 ]] && system_is_recent; then
        return
    elif install_conda_compiler "$root/.deps"; then
        deps_prefix=$root/.deps
        add_conda_packages mesa-lavapipe=26.2
    elif [[ $wish == 1 ]]; then
        die "ATTNKIT_CONDA=1, but micromamba, mamba or conda is missing, or it failed"
    else
        lacks_matrix_kernels=true
    fi
}

# Installs the given apt packages and a GLSL compiler, and sets deps_prefix.
set_up() {
    [[ ${ATTNKIT_INSTALL:-no} =~ ^(yes|no)$ ]] || die "ATTNKIT_INSTALL must be yes or no"
    [[ ${ATTNKIT_CONDA:-0} =~ ^[01]$ ]] || die "ATTNKIT_CONDA must be 0 or 1"
    if system_is_recent; then
        install_apt "$@"
    else
        install_apt "$@" "${compiler_packages[@]}"
    fi
    has cmake || die "cmake is not installed"
    choose_deps_prefix
}

# CMake refuses a build directory whose project has been moved or renamed.
forget_if_moved() {
    local home
    home=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$1/CMakeCache.txt" 2>/dev/null) || true
    [[ -z $home || $home -ef $root ]] || rm -r "$1/CMakeCache.txt" "$1/CMakeFiles"
}

# configure DIRECTORY [CMAKE OPTION...]
configure() {
    local output
    # CMake reads the variable only for a new directory, so one made by hand keeps its generator.
    if has ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
    output=$(cmake -S "$root" -B "$1" "-DATTNKIT_DEPS_PREFIX=$deps_prefix" "${@:2}" 2>&1) ||
        die "cmake failed:"$'\n'"$output"
}

# build DIRECTORY TARGET [CMAKE OPTION...]: silent unless it fails.
build() {
    in_turn "${1##*/}" build_now "$@"
}

build_now() {
    local directory=$1 target=$2 output
    forget_if_moved "$directory"
    # From then on the build notices changes by itself, except a newly installed cmocka.
    if [[ $target == all || ! -x $directory/attnkit ]] ||
        ! grep -qsxF "ATTNKIT_DEPS_PREFIX:STRING=$deps_prefix" "$directory/CMakeCache.txt"; then
        say "building in $directory"
        ! $lacks_matrix_kernels || say "using the system's older glslang; the matrix kernels need" \
            "micromamba, mamba, conda or the Vulkan SDK"
        configure "$directory" "${@:3}"
    fi
    output=$(cmake --build "$directory" --target "$target" \
        --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}" 2>&1) ||
        die "the build failed:"$'\n'"$output"
}

# Adds the prefix's lavapipe to the machine's Vulkan drivers; it replaces none of them.
add_conda_lavapipe() {
    local manifest
    for manifest in "$deps_prefix"/share/vulkan/icd.d/lvp_icd*.json; do
        [[ -f $manifest && ${VK_ADD_DRIVER_FILES:-} != *"$manifest"* ]] || continue
        export VK_ADD_DRIVER_FILES=${VK_ADD_DRIVER_FILES:+$VK_ADD_DRIVER_FILES:}$manifest
    done
}
