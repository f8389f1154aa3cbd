#!/usr/bin/env bash
# `attnkit fit` from end to end, on a model small enough for a software driver.
set -euo pipefail

# shellcheck source=tests/support/command.sh
source tests/support/command.sh

expect 2 "a size with a unit" fit --memory-limit 80
expect 2 "a size with a unit" fit --reserve -1GiB
expect 2 "more than --reserve" fit --memory-limit 1GB --reserve 1GiB
expect 2 "B,S or B,H,S,D" fit --shape 1,2,3
expect 2 "--heads is 3, but --shape has 2" fit --shape 1,2,8,8 --heads 3
expect 2 "--head-size is 4, but --shape has 8" fit --head-size 4 --shape 1,2,8,8
expect 2 "one H and one D" fit --shape 1,2,8,8 --shape 1,3,8,8
expect 2 "--resume needs --json" fit --resume
expect 2 "fit takes no option --out" fit --out fit.json --config absent.json
expect 2 "compile takes no option --config" compile --config absent.json
expect 2 "absent.json: No such file" fit --config absent.json
expect 3 "no such chip" fit --device "no such chip"

echo '{"model_type": "modernbert", "num_hidden_layers": 3, "num_attention_heads": 2,
       "hidden_size": 128, "intermediate_size": 64, "vocab_size": 100, "dtype": "float16",
       "local_attention": 16, "global_attn_every_n_layers": 3}' >config.json
expect 2 "would replace" fit --config . --json config.json

small=(fit --config config.json --shape "2,20" --shape "1,70" --reserve 0 --json fit.json --resume)
expect 0 "Checkpoint activations above" "${small[@]}" --memory-limit 64MiB
# Two more layers save Q, K, V and the output in f16, and four f32 statistics, for each head.
jq -e '.complete and .finite and .device.name != "" and .budget.bytes == 64 * 1048576
       and ([.runs[] | .fits and .finite and .seconds > 0] == [true, true, true, true])
       and .runs[2].peak_bytes - .runs[3].peak_bytes == 2 * 70 * 2 * (4 * 64 * 2 + 16)
       and .model.windowed_layers == [1, 2] and .checkpoint_tokens > 70' fit.json

cp fit.json first.json
expect 0 "above $(jq .checkpoint_tokens fit.json) tokens" "${small[@]}" --memory-limit 64MiB
grep -q "nothing was run" printed
cmp fit.json first.json
jq '.complete = false' first.json >fit.json
expect 0 "it is not complete" "${small[@]}" --memory-limit 64MiB
jq '.device.name = "another"' first.json >fit.json
expect 0 '"device" is different' "${small[@]}" --memory-limit 64MiB
expect 0 '"model" is different' "${small[@]}" --memory-limit 64MiB --causal

# Whatever steers the choice of kernels is part of the question.
asks_anew() {
    expect 0 '"settings" is different' "${small[@]}" --memory-limit 64MiB "$@"
}
cp "$OLDPWD/devices.json" mine.json
cp first.json fit.json
asks_anew --disable wmma
cp first.json fit.json
ATTNKIT_TUNING_FILE=$work/mine.json asks_anew
cp first.json fit.json
asks_anew --devices mine.json
expect 0 "nothing was run" "${small[@]}" --memory-limit 64MiB --devices mine.json
echo >>mine.json
asks_anew --devices mine.json
expect 2 "no option --tunables" "${small[@]}" --variant portable --tunables keys=16

head -c 100 first.json >fit.json
expect 0 "not valid JSON" "${small[@]}" --memory-limit 64MiB

# One byte less than the longer microbatch needs to keep its tensors.
needed=$(jq '.runs[2] | .peak_bytes + .estimated.total_bytes' first.json)
expect 0 '"settings" is different' "${small[@]}" --memory-limit $((needed - 1))
jq -e '[.runs[].fits] == [true, true, false, true] and .checkpoint_tokens == 69' fit.json

expect 0 "out of memory" "${small[@]}" --memory-limit $(($(jq '.runs[2].peak_bytes' first.json) - 1))
jq -e '[.runs[].out_of_memory] == [false, false, true, false] and .complete' fit.json
expect 0 "out of memory" fit --shape 4096,65536
