#!/usr/bin/env bash
# ./run test [--full | STAGE...]. To add a stage, write stage_NAME and put NAME in one of the lists.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/stages.sh"
source "$root/scripts/test_amd.sh"
source "$root/scripts/test_chips.sh"
source "$root/scripts/test_faults.sh"
source "$root/scripts/test_fuzz.sh"
source "$root/scripts/test_llama.sh"
source "$root/scripts/test_mutations.sh"
source "$root/scripts/test_packages.sh"
source "$root/scripts/test_properties.sh"
source "$root/scripts/test_python.sh"
source "$root/scripts/test_windows.sh"

quick_stages=(unit check)
# The longest come first, so that stages which run side by side end together.
full_stages=(llama python windows sanitize mutations matrix faults chips gfx1151 system limits properties
    beyond wmma validation pairs fuzz vectors direct clblast races threads subproject archive interface)

# Reports, logs and caches.
results=$root/build/test-results

# For builds whose speed does not matter: it takes half as long to compile.
light_build=(-DCMAKE_BUILD_TYPE=None "-DCMAKE_C_FLAGS=-O1 -g1")
sanitized_build=("${light_build[@]}" -DATTNKIT_SANITIZE=ON)

# The tests that depend on which Vulkan headers, compiler and layers there are.
vulkan_tests='backend|buffer|stream|vulkan'

# ---- Helpers ----

# run_ctest DIRECTORY [OPTION...]
run_ctest() {
    ctest --test-dir "$1" --output-on-failure --no-tests=error \
        --parallel "$(getconf _NPROCESSORS_ONLN)" "${@:2}"
}

# run_check DIRECTORY REPORT [OPTION...]
run_check() {
    "$1/attnkit" check --json "$results/$2.json" "${@:3}"
}

# expect_report REPORT JQ_CONDITION COMPLAINT
expect_report() {
    jq -e "$2" "$results/$1.json" >/dev/null || fail "$3 (see $results/$1.json)"
}

# A software driver that is missing, or passed no case, fails the stage instead of being skipped.
expect_lavapipes() {
    local passed='[.cases[] | select(.status == "pass" and (.device | test("llvmpipe")))]'
    local wanted=1
    if [[ $deps_prefix != OFF ]]; then
        wanted=2
        expect_report "$1" "$passed | any(.variant == \"matrix\")" \
            "the matrix variant did not run on conda-forge's lavapipe"
    fi
    expect_report "$1" "$passed | map(.device) | unique | length >= $wanted" \
        "fewer than $wanted versions of lavapipe ran"
}

# expect_opencl_variants REPORT DEVICE_PATTERN DRIVER. A CPU chooses `cpu` for itself, and must still
# test the kernel that GPUs get.
expect_opencl_variants() {
    local variant forward='.status == "pass" and (.name | test("^(forward|features)/"))'
    for variant in cpu portable; do
        expect_report "$1" \
            ".cases | any($forward and .variant == \"$variant\" and (.device | test(\"$2\")))" \
            "$3 did not run the $variant variant"
    done
}

expect_software_drivers() {
    expect_lavapipes "$1"
    expect_opencl_variants "$1" '^(pthread|cpu)' PoCL
}

# ---- Quick stages ----

stage_unit() {
    build build all
    run_ctest build
}

# The check that users run: on every device from a cold cache, and again from the warm one.
stage_check() {
    build build attnkit_command
    local cache=$results/cold-cache
    rm -rf "$cache"
    run_check build cold --cache-dir "$cache"
    expect_software_drivers cold
    expect_report cold '.cache.compiled > 0' "a cold cache compiled nothing"
    run_check build warm --cache-dir "$cache" >/dev/null
    expect_report warm '.cache.compiled == 0 and .cache.hits > 0' "the second run compiled again"
}

# ---- Heavier stages ----

stage_sanitize() {
    build build-sanitize all "${sanitized_build[@]}"
    export UBSAN_OPTIONS=print_stacktrace=1
    # That one's time goes into kernels, which the sanitizers do not see.
    run_ctest build-sanitize --exclude-regex test_ranges
    run_check build-sanitize sanitize
    expect_software_drivers sanitize
}

write_layer_settings() {
    printf 'khronos_validation.%s\n' "report_flags = $1" "log_filename = /dev/stderr" \
        "debug_action = VK_DBG_LAYER_ACTION_LOG_MSG" >"$VK_LAYER_SETTINGS_PATH"
}

# enable_validation_layer STAGE
enable_validation_layer() {
    mkdir -p "$results/$1-layer"
    local library=$deps_prefix/lib/libVkLayer_khronos_validation.so
    install_apt vulkan-validationlayers
    add_conda_packages vulkan-validation-layers=1.4
    if [[ -f $library ]]; then
        # The system's layer is older than the extensions in use. Conda's manifest has a bare file
        # name, which would load the system's all the same.
        export VK_LAYER_PATH=$results/$1-layer
        jq --arg path "$library" '.layer.library_path = $path' \
            "$deps_prefix/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json" \
            >"$VK_LAYER_PATH/validation.json"
        export VK_KHRONOS_VALIDATION_VALIDATE_SYNC=true
    else
        export VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
    fi
    export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation

    # The loader passes over a layer that it cannot find, so have this one announce itself.
    local banner
    export VK_LAYER_SETTINGS_PATH=$results/$1-layer/vk_layer_settings.txt
    write_layer_settings info
    banner=$(build/attnkit devices 2>&1)
    grep -qiE 'Current.*Enable.*Synchronization' <<<"${banner//$'\n'/ }" ||
        fail "the validation layer is not active with synchronisation checks"
    write_layer_settings error,warn,perf
}

expect_quiet_layer() {
    if grep -E -m 20 -A 3 'Validation (Error|Warning|Performance)|VUID-|SYNC-' "$1"; then
        fail "the validation layer complained (see $1)"
    fi
}

stage_validation() {
    build build all
    enable_validation_layer validation
    local log=$results/validation.log
    ctest --test-dir build --verbose --no-tests=error \
        --tests-regex "$vulkan_tests" >"$log" 2>&1 ||
        fail "a test failed under the validation layer (see $log)"
    grep -q test_vulkan_recording "$log" || fail "the outside clients were not built"
    run_check build validation --device vulkan 2>&1 | tee -a "$log"
    expect_lavapipes validation
    expect_quiet_layer "$log"
}

# run_oclgrind REPORT [OPTION...]. It interprets the kernels, and reports on standard error.
run_oclgrind() {
    install_apt oclgrind:oclgrind
    local driver log=$results/$1.log
    has oclgrind || fail "Oclgrind is not installed"
    driver=$(find "$(dirname "$(realpath "$(command -v oclgrind)")")"/../lib* \
        -name liboclgrind-rt-icd.so -print -quit)
    [[ -n $driver ]] || fail "Oclgrind's OpenCL driver is not installed"
    export OCL_ICD_VENDORS=$driver OCLGRIND_DATA_RACES=1 OCLGRIND_CHECK_API=1 OCLGRIND_MAX_ERRORS=20
    local status=0
    run_check build "$1" --device opencl --filter '*/tiny*' "${@:2}" 2>"$log" || status=$?
    cat "$log" >&2
    if [[ $status != 0 ]] || grep -qvE '^(planning|checking) [0-9]+/' "$log"; then
        fail "Oclgrind complained, or a case failed"
    fi
    expect_report "$1" '.cases | any(.status == "pass" and (.device | test("Oclgrind")))' \
        "nothing ran on Oclgrind"
}

stage_races() {
    build build attnkit_command
    run_oclgrind races
    expect_opencl_variants races Oclgrind Oclgrind
}

# The cpu variant's tiles for NEON, AVX2 and AVX-512, whichever this machine has.
stage_vectors() {
    build build attnkit_command
    local lanes
    for lanes in 4 8 16; do
        jq -n --argjson lanes "$lanes" '{schema: 1, entries: [{name: "vectors", match: {kind: "software"},
            tunings: [{operation: "attention", variant: "cpu", values: {lanes: $lanes, decode_lanes: $lanes}},
                {operation: "attention-backward", variant: "cpu", values: {lanes: $lanes}}]}]}' \
            >"$results/vectors-devices.json"
        run_check build "vectors-$lanes" --device opencl --variant cpu --devices "$results/vectors-devices.json"
        expect_report "vectors-$lanes" \
            "[.cases[].tunables // empty | select(. != \"\") | test(\"lanes=$lanes,\")] | length > 200 and all" \
            "some cases ran with other vectors than $lanes"
    done
}

# The portable variant's kernel for short calls, which only ggml's adapter asks for by itself.
stage_direct() {
    build build attnkit_command
    local name direct=(--variant portable --tunables direct_threads=64)
    for name in decode/splits decode/window-sinks decode/paged-q8_0 edges/unaligned-head-7 \
        edges/junk-behind-a-mask; do
        run_check build direct --device vulkan "${direct[@]}" --filter "$name"
    done
    run_oclgrind direct-races "${direct[@]}" --suite features
}

# What a machine without conda gets: the system's glslang, headers and drivers alone.
stage_system() {
    deps_prefix=OFF
    export VK_ADD_DRIVER_FILES=$users_driver_files
    build build-system all "${light_build[@]}" -DATTNKIT_WERROR=ON
    run_ctest build-system --tests-regex "$vulkan_tests|context|offline|exports|test_command"
    run_check build-system system --device vulkan
    expect_lavapipes system
}

# CLBlast takes PoCL about half a minute to compile, so the quick stages leave it out.
stage_clblast() {
    build build attnkit_command
    build/attnkit bench --device opencl --shape 2,4,37,64 --kv-heads 2 --kv-len 70 --causal \
        --repeats 3 --skip startup --json "$results/clblast.json"
    expect_report clblast '.cases | all(.speedup > 0 and (.baseline.name | test("CLBlast")))' \
        "the CLBlast baseline did not pass its check"
    expect_report clblast '.cases | all(.ceiling_fraction > 0)' "a ceiling was not measured"
}

# check_quick_steps [OPTION...]: lavapipe's own tuning does not take the loop that GPUs do. Unlike
# --tunables, a tuning leaves the other operations alone.
check_quick_steps() {
    jq -n '{schema: 1, entries: [{name: "quick-steps", match: {kind: "software"},
        tunings: [{operation: "attention", variant: "matrix", values: {loops: "quick"}}]}]}' \
        >"$results/quick-steps-devices.json"
    run_check build quick-steps --device vulkan --variant matrix \
        --devices "$results/quick-steps-devices.json" "$@"
    expect_report quick-steps \
        '[.cases[] | select(.status == "pass" and (.tunables // "" | test("loops=2")))] | length >= 150' \
        "too few cases ran with quick steps"
}

# The ways through the matrix kernels that lavapipe's own layout and tuning do not take, and that
# other hardware does: quick steps, shuffles, shared memory, Q in shared memory, a transposed V and
# subgroups that share their rows. Only through shared memory does lavapipe round an operand to f16,
# and so overflow as a GPU does.
stage_matrix() {
    build build attnkit_command
    check_quick_steps
    local row filter tunables
    for row in 'features/rising-* orientation=2,loops=2,keys=16' \
        'features/mask-bands value_order=transposed,loops=2' \
        'decode/paged-q8_0 value_order=transposed' \
        'models/small-latent-320 loops=2' \
        'models/small-chunk value_dims=16,loops=2' \
        'features/mask-band-ragged elements=2,loops=2,register_dims=32' \
        'decode/queries-* elements=2,decode_subgroups=4' \
        'decode/wide-head-* decode_subgroups=4' \
        'backward/ds-overflows-* elements=2' \
        'cross-entropy/f16-* depth=16' \
        'matmul/ragged-aligned depth=32,overlap=staging' \
        'matmul/ragged-aligned value_order=transposed,subgroups=8' \
        'backward/junk-in-* value_order=transposed,register_dims=32,key_buffers=4' \
        'backward/needles-65x127-causal orientation=2,key_passes=2,gradient_dims=32'; do
        read -r filter tunables <<<"$row"
        run_check build matrix --device vulkan --variant matrix --filter "$filter" --tunables "$tunables"
        expect_report matrix '.cases | any(.status == "pass")' "no case ran with $tunables"
    done
}

# The most telling of the cases that the quick check leaves out, or leaves to another driver.
stage_beyond() {
    build build attnkit_command
    install_apt locales
    mkdir -p "$results/locales"
    localedef --inputfile de_DE --charmap UTF-8 "$results/locales/de_DE.UTF-8"
    LOCPATH=$results/locales run_check build comma --device vulkan --variant portable \
        --filter edges/decimal-comma
    VK_ADD_DRIVER_FILES=$users_driver_files run_check build beyond --device vulkan \
        --suite forward,packed,guards
    run_check build beyond-matrix --device vulkan --variant matrix --filter features/f16-everything
    run_check build beyond-opencl --device opencl --variant portable
    POCL_WORK_GROUP_SPECIALIZATION=1 run_check build specialised --device opencl --filter 'forward/*x64*'
}

# Every case on every driver and variant, every mutation and every model of transformers. It takes
# too long for CI.
stage_everything() {
    build build attnkit_command
    POCL_WORK_GROUP_SPECIALIZATION=1 run_check build everything --full
    expect_software_drivers everything
    run_check build everything-wmma --device opencl --variant wmma-emulated --full
    check_quick_steps --full
    run_mutations
    test_every_architecture
    test_every_kernel
}

(($#)) || set -- "${quick_stages[@]}"
[[ $1 != --full ]] || set -- "${full_stages[@]}" "${@:2}"
check_stage_names "$@"
set_up "${build_packages[@]}" "${driver_packages[@]}" "${loader_packages[@]}" libcmocka-dev jq:jq
users_driver_files=${VK_ADD_DRIVER_FILES:-}
add_conda_lavapipe

# The user's caches and tuning file stay out of it. The stages share ours, and the drivers' own.
mkdir -p "$results/driver-cache"
export ATTNKIT_CACHE_DIR=$results/cache ATTNKIT_TUNING_FILE=$results/no-tuning.json
export POCL_CACHE_DIR=$results/driver-cache MESA_SHADER_CACHE_DIR=$results/driver-cache
# Otherwise PoCL compiles each program a second time, for its group size.
export POCL_WORK_GROUP_SPECIALIZATION=0
run_stages "$@"
