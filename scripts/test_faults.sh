# shellcheck shell=bash disable=SC2154 # test.sh sets root, results and deps_prefix
# The stages of tests/faults.

# One driver of each API. conda-forge's lavapipe has the matrix kernels, with their probe.
use_one_driver_of_each_api() {
    local manifests=("$deps_prefix"/share/vulkan/icd.d/lvp_icd*.json)
    [[ -f ${manifests[0]} ]] || manifests=(/usr/share/vulkan/icd.d/lvp_icd*"$(uname -m)"*.json)
    [[ -f ${manifests[0]} ]] || fail "lavapipe is not installed"
    unset VK_ADD_DRIVER_FILES
    export VK_DRIVER_FILES=${manifests[0]} OCL_ICD_VENDORS=pocl.icd
}

# on_both_apis NAME FUNCTION: runs `FUNCTION API` for both at once, and then shows their logs.
on_both_apis() {
    local api status=0
    local -A processes
    for api in vulkan opencl; do
        "$2" "$api" >"$results/$1-$api.log" 2>&1 &
        processes[$api]=$!
    done
    for api in vulkan opencl; do
        wait "${processes[$api]}" || status=$?
        grep -vE '^\[ +(RUN|OK) +\]' "$results/$1-$api.log" || true
    done
    ((status == 0)) || fail "a test failed (see $results/$1-*.log)"
}

# check_with_cache API REPORT CONDITION: one small case of the real command, on the real driver.
check_with_cache() {
    run_check build "$2" --device "$1" --filter softmax/vector --cache-dir "$results/shared-$1" \
        >/dev/null
    expect_report "$2" "(.cases | length > 0 and all(.status == \"pass\")) and $3" \
        "a shared or damaged cache went wrong"
}

share_and_damage_cache() {
    local cache=$results/shared-$1 index entry checks=()
    rm -rf "$cache"
    for index in {1..8}; do
        check_with_cache "$1" "shared-$1-$index" true &
        checks+=($!)
    done
    for index in "${checks[@]}"; do
        wait "$index"
    done
    check_with_cache "$1" "shared-$1" '.cache.compiled == 0 and .cache.hits > 0'
    for entry in "$cache"/*; do
        [[ $entry == *.akc ]] || fail "$entry was left behind"
        dd if=/dev/zero of="$entry" bs=1 seek=100 count=200 conv=notrunc status=none
    done
    check_with_cache "$1" "shared-$1" '.cache.compiled > 0 and .cache.hits == 0'
}

survive() {
    build-sanitize/tests/survival "$1"
    # OpenCL's half ends first.
    if [[ $1 == opencl ]]; then
        share_and_damage_cache vulkan
        share_and_damage_cache opencl
    fi
}

stage_faults() {
    build build attnkit_command
    build build-sanitize survival "${sanitized_build[@]}"
    use_one_driver_of_each_api
    export UBSAN_OPTIONS=print_stacktrace=1
    # Thousands of short runs would otherwise spend half their time in the sanitizer.
    export ASAN_OPTIONS=quarantine_size_mb=16:intercept_strspn=0
    on_both_apis faults survive
}

share_between_threads() {
    local launcher=()
    rm -rf "$results/threads-$1"
    # Older sanitizers cannot start when the kernel randomises addresses widely.
    if setarch --addr-no-randomize true 2>/dev/null; then launcher=(setarch --addr-no-randomize); fi
    "${launcher[@]}" build-threads/tests/threads "$1" "$results/threads-$1"
}

stage_threads() {
    build build-threads threads -DCMAKE_BUILD_TYPE=None "-DCMAKE_C_FLAGS=-fsanitize=thread -g1"
    use_one_driver_of_each_api
    export TSAN_OPTIONS=suppressions=$root/tests/faults/drivers.supp
    on_both_apis threads share_between_threads
}
