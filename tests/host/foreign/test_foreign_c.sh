#!/usr/bin/env bash
# `check --kernel` on C functions, and `verify` on a whole export.
set -euo pipefail
modules=$ATTNKIT_TEST_MODULES
examples=$(dirname "$ATTNKIT")
source tests/support/command.sh

mine=$modules/libattnkit_faulty_kernel.so
one=(--filter edges/kernel-f32)
expect 0 "PASS: 1 passed" check --kernel "$mine:right" "${one[@]}"
expect 1 "the scale is missing" check --kernel "$mine:unscaled" "${one[@]}" --junit report.xml
grep -q 'failures="1"' report.xml
expect 1 "the scale is missing" verify attention attnkit-failures/*.safetensors --junit one.xml
grep -q '<failure.*Likely cause: the scale is missing' one.xml
expect 1 "wrote outside out" check --kernel "$mine:overruns" "${one[@]}"
expect 1 "changed its input k" check --kernel "$mine:scribbles" "${one[@]}"
expect 4 "6 passed, 0 failed, 0 skipped, 16 errors" check --kernel "$mine:crashes" --filter 'edges/needles-??x*'
expect 3 "declined: only plain f32" check --kernel "$mine:right" --filter backward/plain
expect 3 "does not run on a GPU" check --kernel "$mine:right" --require-gpu
expect 2 "absent" check --kernel "$mine:absent"
expect 2 "no back end of ggml" check --kernel "ggml:$mine"
expect 0 "pass in" bench --kernel "$mine:right" --shape 1,1,64,64 --dtype f32 --skip baseline --repeats 3

for api in opencl vulkan; do
    [[ ! -f $examples/libkernel_$api.so ]] || grep -q 'ATTNKIT_SANITIZE:BOOL=ON' "$examples/CMakeCache.txt" ||
        expect 0 "PASS: 2 passed" check --kernel "$examples/libkernel_$api.so:attention" --filter 'edges/needles-65x33*'
done

expect 0 "wrote 3 cases" check --export cases --filter 'features/offset-*'
expect 3 "no results of yours" verify cases
cp cases/features/offset-zero/{answers,mine}.safetensors
expect 0 "1 passed, 0 failed, 2 skipped" verify cases
cp cases/features/offset-zero/answers.safetensors cases/features/offset-positive/mine.safetensors
expect 1 "verify attention cases/features/offset-positive/inputs.safetensors" verify attention cases --junit all.xml
grep -q 'tests="3" failures="1" errors="0" skipped="1"' all.xml
echo junk >cases/features/offset-negative/out.npy
expect 2 "out.npy" verify cases
