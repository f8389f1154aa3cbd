#!/usr/bin/env bash
# bench, tune and compare from the command line. No assertion depends on how fast anything is.
set -euo pipefail
# shellcheck source=tests/support/command.sh
source tests/support/command.sh
export ATTNKIT_TUNING_FILE=$work/saved/tuning.json
vulkan=$("$ATTNKIT" devices --device vulkan --json - 2>/dev/null | jq -r .choice.id)

expect 0 "prefill/f16-1x16x8192x64" bench --list
expect 0 "decode/q8_0-8x8192" bench --suite decode --list
expect 3 "no case to time" bench --suite guards
expect 2 "--min-speedup takes" bench --min-speedup nan
expect 2 "needs the baseline" bench --min-speedup 2 --skip startup,baseline
expect 2 "--skip takes" bench --skip everything
expect 2 "--repeats takes" bench --repeats 2
expect 2 "--repeats takes" tune --repeats 1001
for seconds in 0 -1 inf 86401 soon; do
    expect 2 "--budget takes" tune --budget "$seconds"
done
expect 2 "tune takes up to 2" tune --shape 64,64,8192,128
expect 2 "cannot write absent/page.html" bench --html absent/page.html

# The baseline with grouped heads, ragged sizes, a window and another layout.
own=(bench --device "$vulkan" --disable matrix --repeats 3 --shape "2,4,37,64" --kv-heads 2 --kv-len 70
    --causal --window "20,-1" --layout bshd)
expect 0 "materialised in f16" "${own[@]}" --json old.json --html page.html --min-speedup 1e-6
jq -e '.devices[0] | .ceilings.bandwidth.gigabytes_per_second > 0 and .ceilings.f32.tflops > 0
    and .startup.cold.compiled > 0 and .startup.warm.compiled == 0' old.json
jq -e '.cases[0] | .ms > 0 and .speedup > 0 and .ceiling_fraction > 0 and .samples == 3
    and .peak_bytes > .essential_bytes and .baseline.peak_bytes > .peak_bytes' old.json
grep -qF 'Roofline' page.html
expect 5 "slower than --min-speedup" "${own[@]}" --skip ceilings,startup --min-speedup 1e6

ATTNKIT_CLBLAST=$work/none.so expect 3 "CLBlast is missing" bench --device opencl --repeats 3 \
    --shape 1,2,40,64 --skip ceilings,startup --min-speedup 1 --json missing.json
jq -e '.cases[0] | .ms > 0 and .baseline.status == "unavailable" and .speedup == null' missing.json

jq '.cases[0].spread = 0' old.json >steady.json
jq '.cases[0].ms *= 2' steady.json >new.json
expect 0 "within noise" compare old.json old.json --max-slowdown 1
expect 0 "slower" compare steady.json new.json --json changes.json
jq -e '.cache.compiled == 0 and .cases[0].ratio == 2' changes.json
expect 5 "slower" compare steady.json new.json --max-slowdown 1.5
expect 0 "faster" compare new.json steady.json --max-slowdown 1.5
expect 3 "in common" compare old.json missing.json
expect 2 "two reports" compare old.json
expect 2 "page.html: line 1, column 1: not valid JSON" compare old.json page.html
expect 2 "would replace" compare old.json new.json --json ./old.json

softmax=(--device "$vulkan" --filter softmax/f32-37x65 --full --repeats 3)
tune=(tune "${softmax[@]}" --disable subgroup)
echo "my notes" >notes.json
expect 2 "notes.json" "${tune[@]}" --out notes.json
[[ $(cat notes.json) == "my notes" ]]
expect 3 "budget ran out" "${tune[@]}" --budget 1e-9
expect 3 "disabled" "${tune[@]}" --variant subgroup
expect 0 "Saved 0 of 1" "${tune[@]}" --dry-run
[[ ! -e $ATTNKIT_TUNING_FILE ]]
expect 0 "Saved 1 of 1" "${tune[@]}" --json tuned.json
jq -e '.cases | length > 1 and all(.variant == "portable" and .ms > 0)' tuned.json
expect 0 "profile tuned" bench "${softmax[@]}" --skip ceilings,startup --json used.json
jq -es '[.[0].cases[0], .[1].classes[0] | [.variant, .tunables]] | .[0] == .[1]' used.json tuned.json
echo '{"schema": 1, "entries": []}' >dotfile.json
ln -s dotfile.json link.json
expect 0 "Saved 1 of 1" "${tune[@]}" --out link.json
[[ -L link.json && $(jq '.entries | length' dotfile.json) == 1 ]] || exit 1
expect 2 "not a report of" compare tuned.json old.json

expect 0 "PASS" check --device "$vulkan" --variant portable --filter softmax/f32-37x65 --html check.html
grep -qF 'softmax/f32-37x65' check.html
