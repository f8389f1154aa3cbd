#!/usr/bin/env bash
# check, bench and tune on a driver that really crashes and hangs.
set -euo pipefail
# shellcheck source=tests/support/faults.sh
source tests/support/faults.sh

# Three cases with a program each. Only the second has the text.
three=(--filter 'softmax/tiny-*' --json report.json)
check=(check --device opencl "${three[@]}")
bench=(bench --device opencl --full --repeats 3 "${three[@]}")
second='#define IS_LOG 1'
only_second_failed='[.cases[].status] == ["pass", "error", "pass"] and .verdict == "error"
    and .incidents == []'
all_passed='[.cases[].status] == ["pass", "pass", "pass"]'

# fault PLACE KIND TEXT ARGUMENTS...: attnkit exits with 4 and prints TEXT.
fault() {
    rm -f report.json
    FAULT_AT=$1 FAULT=$2 expect 4 "${@:3}"
}

# Without a fault the child changes nothing. This also fills PoCL's cache.
same='del(.seconds, .cases[].ms, .devices[].memory_bytes, .devices[].max_allocation_bytes)'
expect 0 PASS "${check[@]}" --in-process
jq "$same" report.json >alone.json
expect 0 PASS "${check[@]}"
jq "$same" report.json | diff - alone.json
holds '.cache.compiled == 3'

# ---- Hangs. They only sleep, so they run beside the rest. ----

# From PoCL's cache no honest silence lasts a fiftieth of this.
limit=(--timeout 10)

hang_in_a_dispatch() {
    FAULT_TEXT=$second fault launch hang "no progress for 10 s (--timeout) while running softmax/tiny-middle" \
        "${check[@]}" "${limit[@]}"
    holds "$only_second_failed"
}
hang_at_exit() {
    fault exit hang "no progress for 10 s (--timeout) while exiting" "${check[@]}" "${limit[@]}"
    holds "$all_passed"
}
# One step of 24 submissions or more, at half a second each.
slow_work_is_no_hang() {
    FAULT_AT=submit FAULT=dawdle expect 0 "is at submission" bench --device opencl --full --verbose \
        --filter softmax/tiny-narrow --skip ceilings,startup --repeats 22 "${limit[@]}"
}
aside dispatch hang_in_a_dispatch
aside exit hang_at_exit
aside slow slow_work_is_no_hang

# ---- check ----

FAULT_TEXT=$second fault launch crash "crashed with SIGSEGV while running softmax/tiny-middle" \
    "${check[@]}" --junit report.xml --html report.html
holds "$only_second_failed and .cache.compiled >= 3"
grep -q 'tests="3" failures="0" errors="1"' report.xml
grep -q SIGSEGV report.html
eval "again=($(jq -r '.cases[1].reproduce' report.json))"
# shellcheck disable=SC2154 # the line above sets it
FAULT_TEXT=$second fault launch crash "0 passed, 0 failed, 0 skipped, 1 errors" "${again[@]:1}"

FAULT_TEXT=$second fault build abort "SIGABRT while compiling softmax/tiny-middle" "${check[@]}"
holds "$only_second_failed"
# Each child needs the file of --devices, although a pipe can be read only once.
FAULT_TEXT=$second fault launch quit "exited with status 0 while running" "${check[@]}" \
    --devices <(cat "$root/devices.json")
holds "$only_second_failed"
FAULT_TEXT=$second fault launch lose "device lost" "${check[@]}"
holds "$only_second_failed"

# A crash that does not come again still fails the run.
FAULT_TEXT=$second FAULT_ONCE=$work/once fault build crash SIGSEGV "${check[@]}"
holds '.counts.pass >= 2 and .counts.error + (.incidents | length) == 1'

fault build crash "given up after 3 failures in a row" check --device opencl --suite forward \
    --variant portable --json report.json
holds '.counts.error == 3 and .counts.skip > 3 and .counts.pass == 0'

fault open crash "while opening the device on opencl:0" "${check[@]}"
holds '[.cases[].status] == ["error", "skip", "skip"]'

for place in close exit; do
    fault $place crash "SIGSEGV while ${place%e}ing" "${check[@]}" --junit report.xml --html report.html
    holds "$all_passed"' and .verdict == "error" and (.incidents | length) == 1'
    grep -q 'tests="4" failures="0" errors="1"' report.xml
    grep -q SIGSEGV report.html
done

if [[ $(ASAN_OPTIONS=help=1 "$ATTNKIT" --version 2>&1) == *AddressSanitizer* ]]; then
    fault open leak LeakSanitizer "${check[@]}"
fi

# ---- One API's crash at listing leaves the other's devices ----

one=(--filter softmax/tiny-narrow --variant portable --json report.json)
for device in auto LLVMpipe; do
    fault list crash "while listing the opencl devices" check --device $device "${one[@]}"
    holds '.counts.pass > 0 and (.cases | all(.backend == "vulkan" and .status == "pass"))'
done
jq -n --arg path "$faulty_icd" \
    '{file_format_version: "1.0.0", ICD: {library_path: $path, api_version: "1.3.0"}}' >icd.json
VK_ADD_DRIVER_FILES=$work/icd.json fault vulkan crash "while listing the vulkan devices" check "${one[@]}"
holds '[.cases[] | .backend, .status] == ["opencl", "pass"]'
fault list crash "no driver that still works" "${check[@]}"
holds '.cases == [] and .verdict == "error"'
fault list crash "while listing" "${bench[@]}" --html report.html
holds '.cases == [] and .verdict == "error"'

fault list crash "attnkit: crashed" "${check[@]}" --in-process
[[ ! -e report.json ]]
expect 2 "--timeout takes" check --timeout 0
expect 2 "cannot go with --in-process" check --timeout 5 --in-process

# ---- bench ----

FAULT_TEXT=$second fault launch crash "while timing softmax/tiny-middle" "${bench[@]}" \
    --skip ceilings,startup --html report.html
holds "$only_second_failed"' and .cases[2].ms > 0'
grep -q SIGSEGV report.html
eval "again=($(jq -r '.cases[1].reproduce' report.json))"
[[ ${again[1]} == bench ]]
expect 0 softmax/tiny-middle "${again[@]:1}" --list

FAULT_ONCE=$work/once-more fault launch crash "while measuring start-up" "${bench[@]}" --skip ceilings
holds "$all_passed"' and (.devices[0].startup.reason | test("SIGSEGV"))'
[[ -z $(ls -A "$TMPDIR") ]]

FAULT_TEXT=ceiling fault build crash "while measuring the f32 ceiling" "${bench[@]}" --skip startup
holds "$all_passed"' and (.devices[0].ceilings.bandwidth.reason | test("SIGSEGV"))'

ATTNKIT_CLBLAST=$ATTNKIT_TEST_MODULES/libattnkit_faulty_clblast.so fault nowhere none \
    "SIGSEGV while running the baseline of own/" bench --device opencl --shape 1,2,40,64 \
    --skip ceilings,startup --json report.json
holds '[.cases[].status] == ["error"]'

# ---- tune ----

tune=(tune --device opencl --full --repeats 3 --filter softmax/tiny-narrow --json report.json)
for place in build launch; do
    rm -f "$ATTNKIT_TUNING_FILE"
    FAULT_TEXT='#define GROUP_THREADS 32' fault $place crash "Saved 1 of 1" "${tune[@]}" \
        --variant portable --tunables threads=32
    holds '.cases | any(.picked) and (map(select(.status == "error")) | length > 0
        and all((.tunables | test("threads=32")) and (.reason | test("SIGSEGV"))))'
    [[ -s $ATTNKIT_TUNING_FILE ]]
done

gather
