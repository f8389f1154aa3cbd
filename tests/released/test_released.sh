#!/usr/bin/env bash
# Every folder in tests/released holds the files that one version wrote. Today's command must open
# them, and give every field that they have. `test_released.sh NEW_FOLDER` adds this version's.
set -euo pipefail
root=$PWD
new_folder=${1:+$(realpath "$1")}
# shellcheck source=tests/support/command.sh
source tests/support/command.sh

vulkan=$("$ATTNKIT" devices --device vulkan --json - 2>/dev/null | jq -r .choice.id)
attention=(--device "$vulkan" --disable matrix --shape "2,4,37,64" --kv-heads 2 --causal)
printf '\x38\0\0\0\0\0\0\0%-56sABCD' '{"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}' >x
expect 0 "wrote" compute softmax x --out y --device cpu
mkdir now
expect 0 "Choice: " devices --device "$vulkan" --json now/devices.json
expect 0 "entries" cache --json now/cache.json
expect 0 "PASS" check "${attention[@]}" --json now/check.json
expect 0 "pass" bench "${attention[@]}" --repeats 3 --skip ceilings,startup --json now/bench.json
expect 0 "within noise" compare now/bench.json now/bench.json --json now/compare.json
expect 0 "elements wrong" verify softmax x y --json now/verify.json
expect 0 "Saved 1 of 1" tune --device "$vulkan" --filter softmax/f32-37x65 --full --repeats 3 \
    --disable subgroup --json now/tune.json --out now/tuning.json
echo '{"model_type": "modernbert", "num_hidden_layers": 3, "num_attention_heads": 2,
       "hidden_size": 128, "intermediate_size": 64, "vocab_size": 100, "dtype": "float16",
       "local_attention": 16, "global_attn_every_n_layers": 3}' >config.json
fit=(fit --config config.json --shape "2,20" --reserve 0 --memory-limit 64MiB)
expect 0 "Checkpoint" "${fit[@]}" --json now/fit.json
expect 0 "right" model config.json --device "$vulkan" --disable matrix --context 64 --cache-type f16 \
    --repeats 3 --json now/model.json

if [[ -n $new_folder ]]; then
    mkdir "$new_folder"
    for file in now/*; do
        jq --arg root "$root/" 'walk(if type == "string" then split($root) | join("") else . end)' \
            "$file" >"$new_folder/${file#now/}"
    done
fi

# The fields of the first file that the second lacks, or has with another type. Null fits any.
lost_fields() {
    jq -rs 'map([paths as $path | {field: ($path | map(strings) | join(".")),
                                   type: (getpath($path) | type)}] | unique) as [$old, $new]
            | $old[] | . as $one | select($new | any(.field == $one.field and
                (.type == $one.type or .type == "null" or $one.type == "null")) | not) | .field' "$@"
}
jq 'del(.cases[].ms) | .schema = "1"' now/bench.json >broken.json
[[ $(lost_fields now/bench.json broken.json | xargs) == "cases.ms schema" ]]

for released in "$root"/tests/released/*/; do
    for file in "$released"*; do
        lost=$(lost_fields "$file" "now/${file##*/}")
        [[ -z $lost ]] || { echo "Today's report lacks these fields of $file: $lost" && exit 1; }
    done

    expect 0 "own/f16-2x4x37x64" compare "$released/bench.json" now/bench.json

    # The rest hold for one device, or version, so they are moved to this one.
    jq -s '.[0].entries[0].match = .[1].entries[0].match | .[0]' "$released/tuning.json" \
        now/tuning.json >tuning.json
    ATTNKIT_TUNING_FILE=tuning.json expect 0 "profile tuned" bench --device "$vulkan" --full \
        --filter softmax/f32-37x65 --repeats 3 --skip ceilings,startup --json tuned.json
    jq -es '.[0].cases[0].tunables == .[1].classes[0].tunables' tuned.json "$released/tune.json"
    expect 0 "Choice: " devices --devices "$released/tuning.json"

    jq -s '.[0] + (.[1] | {device, version})' "$released/fit.json" now/fit.json >fit.json
    expect 0 "nothing was run" "${fit[@]}" --json fit.json --resume
done
