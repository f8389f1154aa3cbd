#!/usr/bin/env bash
# `attnkit model`, `tune --model` and `fit` from end to end, on models small enough for a software
# driver.
set -euo pipefail

# shellcheck source=tests/support/command.sh
source tests/support/command.sh

cat >config.json <<'END'
{"model_type": "gpt_oss", "num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 4,
 "num_key_value_heads": 2, "head_dim": 32, "sliding_window": 16, "max_position_embeddings": 256}
END

expect 2 "--layers, --heads and --head-size" model
expect 2 "absent.gguf: No such file" model absent.gguf
expect 2 "would replace the model's file" model . --html config.json
expect 2 "would replace the model's file" tune --model . --json config.json
expect 2 "q8_0" model . --cache-type q9
expect 2 "do not divide" model . --head-size 40 --cache-type q8_0
expect 2 "--model cannot go with --shape" tune --model . --shape 1,1,1,1
expect 2 "--context needs --model" tune --context 9
expect 2 "one --cache-type" check --shape 1,1,1,32 --cache-type f16 --cache-type q8_0
expect 0 "causal, window of 8" model --list --layers 4 --heads 2 --head-size 32 --window 7,-1 \
    --global-every 4
expect 0 "window of 16, sinks" model . --list --html list.html
LD_DEBUG=files "$ATTNKIT" model . --list >printed 2>&1
if grep -E 'libvulkan|libOpenCL' printed; then
    exit 1
fi

# A token takes 256 bytes a layer in f16, and 136 in q8_0. Two layers keep only 16 tokens.
small=(model . --repeats 3 --weights 1MiB --reserve 0 --cache-type f16 --cache-type q8_0)
expect 0 "not the whole model's speed" "${small[@]}" --json model.json --html model.html \
    --memory-limit $((1048576 + 2 * 256 * (16 + 200)))
grep -q "Choose a cache of q8_0" printed
jq -e '.devices[0] | [.cache_types[] | select(.prompt)
           | [.type, .longest_context, .prompt, .reply, .generation]]
       == [["f16", 200, "pass", "pass", "pass"], ["q8_0", 256, "pass", "pass", "pass"]]' model.json
jq -e '(.cases | map({(.name): .}) | add) as $cases
       | def ms($name): $cases["model/" + $name].ms;
         def token($phase): .devices[0].times[]
             | select(.phase == $phase and .depth == 256 and .cache_type == "f16") | .ms_per_token;
       (token("generation") / 2 / (ms("kind1-generation-f16-1x16") + ms("kind2-generation-f16-1x256"))
           - 1 | fabs < 1e-6)
       and (token("prompt") * 16 / (ms("kind1-prompt-f16-32x47") + ms("kind2-prompt-f16-32x256"))
           - 1 | fabs < 1e-6)
       and all(.cases[]; .problem.sinks and .problem.causal and .problem.kv_heads == 2)
       and $cases["model/kind1-reply-q8_0-17x69-needles"].problem.window_left == 15' model.json
[[ $(grep -c '<polyline' model.html) == 8 ]]

echo '{"model_type": "mamba2"}' >recurrent.json
expect 3 "not checked or timed" model recurrent.json --memory-limit 1GiB
grep -q "does NOT fit" printed

expect 0 "Gain: " tune --model . --filter '*kind2-generation-q8_0*' --cache-type q8_0 --repeats 3 \
    --variant portable --budget 60 --dry-run --json tune.json
jq -e '[.cases[] | select(.present)] | length == 1' tune.json
expect 0 "pass" bench --shape 1,4,1,32 --kv-len 64 --kv-heads 2 --cache-type q8_0 --repeats 3 \
    --skip baseline --skip ceilings --skip startup --json -
grep -q '"k_dtype":[[:space:]]*"q8_0"' printed

# Each layer saves tensors of its own size, and checkpointing keeps only the larger.
cat >mixed.json <<'END'
{"model_type": "gemma4_text", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 100,
 "intermediate_size": 64, "hidden_size_per_layer_input": 0, "num_attention_heads": 2,
 "num_key_value_heads": 2, "head_dim": 32, "global_head_dim": 64, "sliding_window": 8}
END
expect 0 "Checkpoint" fit --config mixed.json --shape 1,20 --json fit.json
jq -e '.runs[0].peak_bytes - .runs[1].peak_bytes == 20 * 2 * (4 * 32 * 2 + 16)
       and [.model.kinds[].head_size] == [32, 64] and .shortfall == null' fit.json
expect 0 "Nothing fits, even with checkpointing: the weights" fit --shape 64,512 --memory-limit 8MiB
if grep "Checkpoint activations" printed; then
    exit 1
fi
expect 0 "None of these microbatches fits" fit --config mixed.json --shape 64,512 --memory-limit 8MiB
