/* A model's config.json, and the header of a GGUF file. */
#include "fit/model.h"
#include "fuzz/fuzz.h"
#include "report/model.h"

#include <stdlib.h>
#include <string.h>

static void write_config_seeds(void)
{
    static const char *const configs[] = {
        "{'model_type': 'qwen2', 'num_hidden_layers': 4, 'hidden_size': 256, 'vocab_size': 1000,"
        " 'num_attention_heads': 8, 'num_key_value_heads': 2, 'hidden_act': 'silu',"
        " 'torch_dtype': 'float16', 'sliding_window': 64, 'max_window_layers': 2,"
        " 'use_sliding_window': true, 'tie_word_embeddings': false}",
        "{'text_config': {'model_type': 'gemma3', 'n_layer': 2, 'n_head': '4', 'head_dim': 32,"
        " 'layer_types': ['full_attention', 'sliding_attention'], 'sliding_window': 8,"
        " 'attn_logit_softcapping': 50.0}, 'architectures': ['GemmaForCausalLM']}",
        "{'model_type': 'modernbert', 'n_layers': 6, 'n_heads': 2, 'dim': 64, 'n_inner': 96,"
        " 'local_attention': 128, 'global_attn_every_n_layers': 3, 'multi_query': true}",
        "{'model_type': 'deepseek_v3', 'num_layers': 3, 'num_heads': 2, 'qk_nope_head_dim': 128, "
        "'qk_rope_head_dim': 64,"
        " 'v_head_dim': 128, 'n_routed_experts': 8, 'num_experts_per_tok': 2,"
        " 'sliding_window_pattern': 6, 'is_encoder_decoder': false}",
        "{'model_type': 'gemma4_text', 'num_kv_shared_layers': 2, 'attention_k_eq_v': true,"
        " 'per_layer_config': {'05': {'head_dim': 512}}, 'use_bidirectional_attention': 'all'}",
        "{'model_type': 'nemotron_h', 'hybrid_override_pattern': 'ME*-', 'mamba_num_heads': 4}",
        "{'model_type': 'lfm2', 'num_hidden_layers': 2, 'full_attn_idxs': [1]}",
        "{'model_type': 'llama4', 'num_hidden_layers': 2, 'no_rope_layers': [1, 0]}",
        "{'model_type': 'whisper', 'decoder_layers': 2, 'decoder_attention_heads': 3}",
        "{'model_type': 'vit', 'image_size': 32, 'patch_size': 8, 'add_cross_attention': true}",
        "\xef\xbb\xbf{'limit': [-Infinity, NaN]}",
        "\xff\xfe"};
    for (size_t index = 0; index < COUNT_OF(configs); index++) {
        text config = {0};
        for (const char *at = configs[index]; *at; at++) {
            text_add(&config, "%c", *at == '\'' ? '"' : *at);
        }
        fuzz_write_seed_text(config.bytes);
        text_free(&config);
    }
}

static void put_whole(text *file, uint64_t value, int size_bytes)
{
    for (int index = 0; index < size_bytes; index++) {
        text_add(file, "%c", (int)(value >> 8 * index & 255));
    }
}

static void put_text(text *file, const char *prefix, const char *words)
{
    put_whole(file, strlen(prefix) + strlen(words), 8);
    text_add(file, "%s%s", prefix, words);
}

/* Every key is 4, which makes a valid model of each architecture. */
static void write_gguf_seeds(void)
{
    static const char *const architectures[] = {"llama", "gemma4", "qwen35", "deepseek2", "t5"};
    static const char *const keys[] = {".block_count",
                                       ".embedding_length",
                                       ".context_length",
                                       ".attention.head_count",
                                       ".attention.key_length",
                                       ".attention.value_length",
                                       ".attention.sliding_window",
                                       ".attention.kv_lora_rank",
                                       ".ssm.state_size",
                                       ".ssm.inner_size",
                                       ".ssm.conv_kernel"};
    enum {
        U32 = 4,
        TEXT = 8,
        LIST = 9
    };
    for (size_t seed = 0; seed < COUNT_OF(architectures); seed++) {
        text file = {0};
        text_add(&file, "GGUF");
        put_whole(&file, 3, 4);
        put_whole(&file, 1, 8);
        put_whole(&file, COUNT_OF(keys) + 2, 8);
        put_text(&file, "", "general.architecture");
        put_whole(&file, TEXT, 4);
        put_text(&file, "", architectures[seed]);
        for (size_t index = 0; index < COUNT_OF(keys); index++) {
            put_text(&file, architectures[seed], keys[index]);
            put_whole(&file, U32 | UINT64_C(4) << 32, 8);
        }
        put_text(&file, architectures[seed], ".attention.head_count_kv");
        put_whole(&file, LIST, 4);
        put_whole(&file, 0, 4); /* of bytes */
        put_whole(&file, 4, 8);
        put_whole(&file, 0x04020201, 4);
        put_text(&file, "", "output.weight");
        put_whole(&file, 1, 4);  /* axes */
        put_whole(&file, 32, 8); /* elements */
        put_whole(&file, 2, 4);  /* q4_0 */
        put_whole(&file, 0, 8);
        fuzz_write_file(fuzz_seed_path(), file.bytes, file.length);
        text_free(&file);
    }
}

static void read_model(const char *path, byte_span contents)
{
    (void)contents;
    model *read = model_read(&(model_options){.config = path}, BASE_DECODER);
    if (!read) {
        REQUIRE(strstr(failure_message(), path));
        return;
    }
    REQUIRE(read->layer_count > 0 && read->layer_count <= MAX_MIXERS && read->parameters >= 0);
    for (const layer_kind *kind = read->kinds; kind < read->kinds + read->kind_count; kind++) {
        const mixer *is = &kind->is;
        REQUIRE(is->type == MIXER_RECURRENT || (is->kv_heads > 0 && is->kv_heads <= is->heads &&
                                                is->head_size > 0 && is->value_head_size > 0));
    }
    model_calls calls;
    REQUIRE(model_calls_create(&calls, read, &(call_settings){.dtype = AK_F16}));
    model_calls_free(&calls);
    cJSON *report = json_create_report("model");
    model_add_to_report(report, read, 4096);
    model_print(report, fuzz_sink());
    cJSON_Delete(report);
    free(read);
}

const fuzz_target config_target = {"config", write_config_seeds, read_model, fuzz_mutate_json};
const fuzz_target gguf_target = {"gguf", write_gguf_seeds, read_model, fuzz_mutate_in_place};
