#!/usr/bin/env bash
# The command line: exit statuses, messages and reports.
set -euo pipefail

# shellcheck source=tests/support/command.sh
source tests/support/command.sh

expect 0 "attnkit 0." --version
expect 0 "compute" --help
expect 0 "--junit FILE" check --help
expect 2 "Usage"
expect 2 'no command "chekc"' chekc
expect 2 "devices takes no option --seed" devices --seed 1
expect 2 'argument "extra"' check extra
expect 2 "--json needs a value" check --json --full
expect 2 '--seed takes a whole number' check --seed -1
expect 2 "--repeats takes a whole number from 3 to 1000" tune --repeats 1
expect 2 "--seed is given twice" check --seed 1 --seed 2
expect 2 "--full takes no value" check --full=no
expect 2 "--shape takes 4 whole numbers" check --shape 1,2,3
expect 2 "577" check --shape 1,1,8,577
expect 2 "--kv-heads is 3, which does not divide the 4 heads" check --shape 1,4,8,8 --kv-heads 3
expect 2 "needs --shape" check --causal
expect 2 "--scale takes a finite number" check --shape 1,1,8,8 --scale nan
expect 2 "needs --variant" check --tunables keys=8
expect 2 "the suites are forward" check --suite forward,nope
expect 2 'variant "nope"' check --variant nope
expect 2 'attnkit: --disable: there is no variant "nope"' check --disable nope
expect 2 "cannot write absent/report.json" check --json absent/report.json
expect 2 "both go to -" check --json - --junit -
expect 2 "both go to ./report" check --json report --junit ./report
echo '{"schema": 1, "entries": []}' | tee mine.json >kept.json
expect 2 "would replace the file of --devices" devices --devices mine.json --json ./mine.json
expect 2 "would replace the file of --devices" compute softmax in --devices mine.json --out mine.json
expect 2 "would replace the file of --shard" check --suite training --shard mine.json --html mine.json
expect 3 "no case to time" tune --suite guards --devices mine.json --out mine.json
cmp mine.json kept.json
install -m 600 /dev/null private.json
expect 0 "entries" cache --json private.json
[[ -s private.json && $(stat -c %a private.json) == 600 ]] || exit 1
expect 2 "absent.json" devices --devices absent.json
expect 2 "shard absent.npy" check --suite training --shard absent.npy
expect 2 "sample takes no option --shift" compute sample in --out out --shift 1
expect 2 "softmax takes no option --out-layout" compute softmax in --out out --out-layout bshd
expect 2 "softmax takes no option --rounded-scores" verify softmax in --rounded-scores
expect 2 "linear-attention takes no option --scale" compute linear-attention in --out out --scale 1
expect 3 "no case matches" check --filter nope
expect 3 "no such chip" check --device "no such chip"
expect 0 "forward/bf16-1x2x1024x128-causal" check --suite forward --list

expect 2 "one of: gfx1100" compile --out sources
expect 2 'no record of a device "gfx9"' compile --profile gfx9 --out sources
expect 2 "cannot create the folder printed" compile --profile gfx1151 --out printed/sources
expect 3 "Q is f32" compile --profile gfx1151 --out sources --shape 1,1,8,8 --dtype f32 --variant wmma
[[ ! -e sources ]] || exit 1
OCL_ICD_VENDORS=/nonexistent VK_DRIVER_FILES=/nonexistent expect 0 "Wrote 2 programs" \
    compile --profile gfx1151 --out "new folder/sources" --shape 2,4,1000,128 --causal
grep -q '^#define HEAD_SIZE 128$' "new folder/sources/"*.attention-wmma.*.cl
jq -e '.programs[0].group_threads == 256 and .cases[0].launches[0].groups == 128' \
    "new folder/sources/manifest.json" >/dev/null

echo "not tensors at all" >junk.safetensors
echo "kept" >result
expect 2 "absent.safetensors: No such file" compute attention absent.safetensors --out result
expect 2 "junk.safetensors: it claims a header" compute attention junk.safetensors --out result
expect 2 "it is a directory" compute softmax . --out result
expect 2 "softmax takes no option --causal" compute softmax junk.safetensors --out result --causal
expect 2 'no operation "relu"' compute relu junk.safetensors --out result
expect 2 "--out" compute attention junk.safetensors
expect 2 "replace the input" compute attention junk.safetensors --out ./junk.safetensors
[[ $(cat result) == kept ]]

# A tensor without axes keeps its shape. The header is 56 bytes long, and the result is 1.0.
printf '\x38\0\0\0\0\0\0\0%-56sABCD' '{"x":{"dtype":"F32","shape":[],"data_offsets":[0,4]}}' >scalar.safetensors
expect 0 "wrote" compute softmax scalar.safetensors --out one.safetensors --device cpu
grep -qaF '"out":{"dtype":"F32","shape":[],' one.safetensors
[[ $(tail -c 4 one.safetensors | od -An -tx1) == " 00 00 80 3f" ]]
expect 0 "0 of 1 elements wrong" verify softmax scalar.safetensors one.safetensors

(
    mkdir no-drivers
    export VK_ICD_FILENAMES=$work/none VK_DRIVER_FILES=$work/none OCL_ICD_VENDORS=$work/no-drivers
    unset VK_ADD_DRIVER_FILES OCL_ICD_FILENAMES
    expect 3 "nstall" check
    expect 3 "nstall" devices
)

# A crash in the middle of a long export, which loads no driver.
"$ATTNKIT" check --full --export cases >printed 2>&1 &
while [[ ! -d cases ]] && kill -0 $!; do sleep 0.05; done
kill -ABRT $!
status=0
wait $! || status=$?
[[ $status == 4 ]] || exit 1
grep -qF "attnkit: crashed" printed
rm -r cases

expect 0 "Choice: " devices --json devices.json
expect 0 "entries" cache --json cache.json
jq -es 'all(.schema == 1 and .cache.compiled >= 0 and .cache.hits >= 0 and .cases == [])' \
    devices.json cache.json
one_case=(check --device auto --variant portable --filter softmax/vector --cache-dir "my cache")
expect 0 "PASS" "${one_case[@]}" --junit report.xml
grep -qF 'tests="1" failures="0"' report.xml
"$ATTNKIT" "${one_case[@]}" --json - 2>/dev/null |
    jq -e '.schema == 1 and .cache.compiled == 0 and .cache.hits > 0 and .cases[0].status == "pass"'
expect 2 "nope" "${one_case[@]}" --tunables nope=1
expect 0 "own/f16-2x4x40x64" check --device auto --shape 2,4,40,64 --kv-heads 2 --kv-len 70 --causal
expect 0 "my cache: 0 entries" cache clear --cache-dir "my cache"
expect 2 "info or clear" cache purge
mkdir -m 777 open-cache
expect 0 "warning: not using the cache" check --variant portable --filter softmax/vector --cache-dir open-cache
[[ -z $(find . -name '*.part') ]]
