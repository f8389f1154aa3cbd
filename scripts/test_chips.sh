# shellcheck shell=bash disable=SC2154 # test.sh and setup.sh set the variables
# The stages for GPUs that are not here. docs/testing.md describes them.

# Unpacks Mesa 26 from Debian 13's backports into a folder, with every library that it needs, and
# leaves the system's packages and lists alone. The archive is the one that this machine's apt uses.
unpack_mesa() (
    local archive work=$1.partial
    local options=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work"
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)" -qq)
    [[ ${ATTNKIT_INSTALL:-} != no ]] && has apt-get || return 1
    # shellcheck disable=SC2016 # apt fills in the field
    archive=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    rm -rf "$work"
    [[ -n $archive ]] && mkdir -p "$work"/{lists,archives}/partial && cd "$work" || return 1
    say "unpacking Mesa's Vulkan drivers from trixie-backports into $1"
    touch status
    printf 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n' \
        "$archive" trixie "$archive" trixie-backports >sources.list
    apt-get "${options[@]}" update &&
        apt-get "${options[@]}" install --download-only --no-install-recommends \
            --target-release trixie-backports mesa-vulkan-drivers mesa-drm-shim &&
        printf '%s\0' archives/*.deb | xargs -0 -I{} dpkg --extract {} root &&
        mv root "$1" && rm -rf "$work"
)

# Mesa's own RADV, ANV and Honeykrisp, on stand-ins for the kernel.
stage_chips() {
    install_apt libdrm-dev python3:python3
    build build all
    export ATTNKIT_MESA=${ATTNKIT_MESA:-$root/.deps/mesa}
    [[ -d $ATTNKIT_MESA ]] || unpack_mesa "$ATTNKIT_MESA" ||
        fail "this needs Mesa 26's drivers, and Debian's archive is out of reach"
    python3 tests/chips/gates.py | tee "$results/chips.txt"
}

# The portable kernels' f16 pairs, with the instruction emulated.
stage_pairs() {
    build build all
    local name pairs=(--variant portable --tunables "products=pairs,thread_keys=2")
    for name in 'edges/junk-that-*' 'models/small-rounded-q-*' 'models/small-ggml-*' \
        'backward/junk-keys-*'; do
        run_check build pairs --device opencl "${pairs[@]}" --filter "$name"
    done
    run_check build pairs --device opencl --variant portable --shape 1,4,1,64 --kv-len 300 \
        --tunables products=pairs,decode_thread_keys=2
    run_check build pairs --device vulkan "${pairs[@]}" --shape 1,4,70,77 --kv-heads 2 --causal
    run_check build pairs --device vulkan "${pairs[@]}" --shape 1,4,70,64 --cache-type q8_0
    run_oclgrind pairs-races "${pairs[@]}" --suite features
}
