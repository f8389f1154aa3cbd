# shellcheck shell=bash disable=SC2154 # test.sh and setup.sh set the variables
# The stages that check AMD's GPUs without one. docs/testing.md describes them.

expect_variant_passed() {
    expect_report "$1" ".cases | any(.status == \"pass\" and .variant == \"$2\")" "$2 did not run"
}

# The WMMA kernel's own source, with the builtins emulated.
stage_wmma() {
    build build all
    run_check build wmma --device opencl --variant wmma-emulated
    run_check build wmma-forward --device opencl --variant wmma-emulated --suite forward
    expect_variant_passed wmma wmma-emulated

    # The mock driver runs the tiles that the hardware gets.
    local size
    for size in 128 256; do
        OCL_ICD_VENDORS=$root/build/tests/libattnkit_mock_icd.so run_check build "wmma-$size" \
            --device opencl --variant wmma --shape "1,2,333,$size" --kv-heads 1 --causal
        expect_variant_passed "wmma-$size" wmma
    done
    run_oclgrind wmma-races --variant wmma-emulated
}

# Real machine code for every OpenCL kernel, from the oldest and the newest compiler.
stage_gfx1151() {
    build build attnkit_command
    install_apt clang-19:clang-19 clang-22:clang-22 lld-19 lld-22 python3:python3
    local libraries=${ATTNKIT_ROCM_DEVICE_LIBS:-$root/.deps/rocm/lib/amdgcn/bitcode}
    [[ -n ${ATTNKIT_ROCM_DEVICE_LIBS:-} ]] || install_conda "$root/.deps/rocm" rocm-device-libs=6.4 ||
        fail "this needs conda-forge's rocm-device-libs, or ATTNKIT_ROCM_DEVICE_LIBS"
    local folder=$results/gfx1151
    local gates=(python3 tests/amd/static_gates.py "$folder" --device-libs "$libraries" --compiler clang-19)

    # Tiles that cannot fit must be caught.
    rm -rf "$folder"
    build/attnkit compile --profile gfx1151 --out "$folder" --shape 1,1,128,256 --variant wmma \
        --tunables register_dims=256,value_dims=256 >/dev/null
    [[ $("${gates[@]}" 2>&1) == *"bytes of scratch"* ]] || fail "the gates missed a spill"

    rm -rf "$folder"
    build/attnkit compile --profile gfx1151 --out "$folder" >/dev/null
    "${gates[@]}" --compiler clang-22 --default-set | tee "$folder.md"
}

# Unpacks Debian 12's backport of Mesa into a folder, leaving the system's packages and lists alone.
unpack_radv() (
    local mirror options=(-o "Dir::Etc::SourceList=$1/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o "APT::Sandbox::User=$(id -un)" -qq)
    [[ ${ATTNKIT_INSTALL:-} != no ]] && has apt-get || return 1
    # shellcheck disable=SC2016 # apt fills in the field
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
    [[ -n $mirror ]] && mkdir -p "$1/lists/partial" "$1/cache" && cd "$1" || return 1
    say "unpacking Mesa's Vulkan drivers from bookworm-backports into $1"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" \
        >sources.list
    apt-get "${options[@]}" update &&
        apt-get "${options[@]}" download {mesa-vulkan-drivers,libdrm2,libdrm-amdgpu1}/bookworm-backports &&
        find . -maxdepth 1 -name '*.deb' -exec dpkg --extract {} root \; -delete || return 1
    jq --arg path "$(find "$1/root" -name libvulkan_radeon.so)" '.ICD.library_path = $path' \
        root/usr/share/vulkan/icd.d/radeon_icd*.json >unpacked.json && mv unpacked.json radv.json
)

# The Vulkan shaders under AMD's tunings. ATTNKIT_RADV_RECORDS='*' tries every recorded GPU.
stage_radv() {
    build build all
    local folder=$root/.deps/radv records library
    if [[ -z ${ATTNKIT_RADV_MANIFEST:-} ]]; then
        [[ -f $folder/radv.json ]] || unpack_radv "$folder" ||
            fail "this needs RADV from Mesa 25, and Debian 12's backports are out of reach;" \
                "ATTNKIT_RADV_MANIFEST may name another's radeon_icd.json"
        library=$(jq -r .ICD.library_path "$folder/radv.json")
        export ATTNKIT_RADV_MANIFEST=$folder/radv.json LD_LIBRARY_PATH=${library%/*}
    fi
    read -ra records <<<"${ATTNKIT_RADV_RECORDS:-gfx1151-vulkan gfx1035-vulkan}"
    printf '%s\0' "${records[@]}" | xargs -0 -n 1 -P 2 build/tests/test_radv
    install_apt python3:python3
    RADV_DEBUG=shaders,nocache build/tests/test_radv gfx1151-vulkan prefill-f16-128 2>&1 |
        python3 tests/amd/radv_gates.py
}
