# shellcheck shell=bash disable=SC2154 # test.sh sets root, results and deps_prefix
# Stages of test.sh: random calls, and the smallest devices that the APIs allow.
#
# A software driver takes seconds to compile a program, so between them these stages run each
# variant on one device. `build/tests/property_calls` alone runs every variant on every device.

# The library of the system's lavapipe, or with `newest` that of conda-forge if there is one.
lavapipe_library() {
    local manifests=(/usr/share/vulkan/icd.d/lvp_icd*.json)
    if [[ ${1:-} == newest && $deps_prefix != OFF ]]; then
        manifests=("$deps_prefix"/share/vulkan/icd.d/lvp_icd*.json)
    fi
    jq -r .ICD.library_path "${manifests[0]}"
}

# on_driver LIBRARY COMMAND...: with that as the only Vulkan driver.
on_driver() {
    local manifest=$results/driver-$BASHPID.json status=0
    jq -n --arg path "$1" \
        '{file_format_version: "1.0.0", ICD: {api_version: "1.3.0", library_path: $path}}' >"$manifest"
    VK_DRIVER_FILES=$manifest VK_ADD_DRIVER_FILES='' "${@:2}" || status=$?
    rm "$manifest"
    return "$status"
}

# on_smallest LIBRARY COMMAND...: the same, with the driver reporting Vulkan's smallest limits.
on_smallest() {
    ATTNKIT_SMALLEST_DRIVER=$1 on_driver "$root/build/tests/limits/libattnkit_smallest_icd.so" "${@:2}"
}

# side_by_side FUNCTION FUNCTION. Drivers compile on one core.
side_by_side() {
    local first status=0
    "$1" &
    first=$!
    "$2" &
    wait "$!" || status=$?
    wait "$first" || status=$?
    return "$status"
}

opencl_calls() {
    POCL_MAX_WORK_GROUP_SIZE=128 build/tests/property_calls opencl "$@"
}

opencl_attention_calls() {
    opencl_calls 'attention/*' 'attention-backward/cpu'
}

other_calls() {
    local variants=('*/subgroup' '*/chunked')
    [[ $deps_prefix == OFF ]] || variants+=('*/matrix')
    on_driver "$(lavapipe_library newest)" build/tests/property_calls vulkan "${variants[@]}"
    opencl_calls 'softmax/*' 'kv-append/*' 'matmul/*'
    ATTNKIT_PROPERTY_COMPILES=3 build/tests/test_planner
}

stage_properties() {
    build build property_calls
    build build test_planner
    side_by_side opencl_attention_calls other_calls
}

smallest_random_calls() {
    on_smallest "$(lavapipe_library)" build/tests/property_calls vulkan '*/portable' '*/cumsum'
}

# lavapipe's subgroups are as wide as its vectors: here 4 lanes, and then 16.
smallest_with_subgroups() {
    local bits driver
    driver=$(lavapipe_library newest)
    export ATTNKIT_SMALLEST_KEEPS_FEATURES=1 ATTNKIT_PROPERTY_CALLS=10
    for bits in 128 512; do
        LP_NATIVE_VECTOR_WIDTH=$bits on_smallest "$driver" build/tests/property_calls vulkan 'softmax/subgroup'
    done
    [[ $deps_prefix == OFF ]] ||
        on_smallest "$driver" build/attnkit check --device vulkan --variant matrix --filter '*/tiny-causal'
}

smallest_extremes() {
    on_smallest "$(lavapipe_library)" build/tests/limits_extremes
}

# Only Oclgrind's local memory can be made smaller.
smallest_opencl() {
    OCLGRIND_MAX_WGSIZE=128 OCLGRIND_LOCAL_MEM_SIZE=16384 \
        run_oclgrind smallest-opencl --variant portable --suite backward,matmul
}

stage_limits() {
    local target log=$results/limits.log
    for target in attnkit_command attnkit_smallest_icd limits_extremes property_calls; do
        build build "$target"
    done
    enable_validation_layer limits
    {
        side_by_side smallest_random_calls smallest_extremes
        side_by_side smallest_with_subgroups smallest_opencl
    } 2>&1 | tee "$log"
    expect_quiet_layer "$log"
    log=$results/overstep.log
    on_smallest "$(lavapipe_library)" build/tests/limits_extremes overstep 2>&1 | cat >"$log" || true
    grep -q 'maxComputeWorkGroupCount' "$log" ||
        fail "the validation layer does not hold calls to the smallest limits (see $log)"
}
