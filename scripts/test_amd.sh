# shellcheck shell=bash disable=SC2154 # test.sh and setup.sh set the variables
# The stages that check AMD's GPUs without one. docs/testing.md describes them.

expect_variant_passed() {
    expect_report "$1" ".cases | any(.status == \"pass\" and .variant == \"$2\")" "$2 did not run"
}

# The WMMA kernel's own source, with the builtins emulated.
stage_wmma() {
    build build all
    run_check build wmma --device opencl --variant wmma-emulated
    run_check build wmma-forward --device opencl --variant wmma-emulated --suite forward,matmul
    expect_variant_passed wmma wmma-emulated

    # The mock driver runs the tiles that the hardware gets.
    local size
    for size in 128 256; do
        OCL_ICD_VENDORS=$root/build/tests/libattnkit_mock_icd.so run_check build "wmma-$size" \
            --device opencl --variant wmma --shape "1,2,333,$size" --kv-heads 1 --causal
        expect_variant_passed "wmma-$size" wmma
    done
    local filter
    for filter in 'backward/junk-in-dout' 'backward/bf16-head-256' 'matmul/a-transposed-*' \
        'cross-entropy/f16-whole-tiles' 'sample/f16-hidden-in-chunks'; do
        OCL_ICD_VENDORS=$root/build/tests/libattnkit_mock_icd.so run_check build wmma-tiles \
            --device opencl --variant wmma --filter "$filter"
        expect_variant_passed wmma-tiles wmma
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
    build/attnkit compile --profile gfx1151 --out "$folder" --shape 1,8,1,128 --kv-len 1024 \
        --variant portable --tunables direct_threads=256 >/dev/null
    grep -q attention-direct "$folder/manifest.json" || fail "direct_threads chose another kernel"
    "${gates[@]}" --compiler clang-22

    rm -rf "$folder"
    build/attnkit compile --profile gfx1151 --out "$folder" >/dev/null
    "${gates[@]}" --compiler clang-22 --default-set | tee "$folder.md"
}
