#include "model/fields.h"

#include "support/failure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    IS_FLAG = 1 << 0,
    ABOVE_ZERO = 1 << 1, /* in a config; a GGUF writes 0 for a layer that lacks the part */
    PER_LAYER = 1 << 2,  /* it may be a list */
    IS_REAL = 1 << 3,
    OF_FAMILY = 1 << 4, /* a GGUF without it means the family's value, not "none" */
    OF_WHOLE = 1 << 5   /* it may stand outside text_config */
};

static const struct {
    const char *in_config, *in_gguf; /* the names, with spaces between */
    unsigned flags;
} specs[FIELD_COUNT] = {
    /* clang-format off */
    [F_LAYERS] = {"num_hidden_layers n_layer n_layers num_layers encoder_layers", "block_count", ABOVE_ZERO},
    [F_HIDDEN] = {"hidden_size n_embd n_embed d_model dim", "embedding_length", ABOVE_ZERO},
    [F_HEADS] = {"num_attention_heads n_head n_heads num_heads encoder_attention_heads", "attention.head_count", ABOVE_ZERO | PER_LAYER},
    [F_KV_HEADS] = {"num_key_value_heads num_kv_heads", "attention.head_count_kv", ABOVE_ZERO | PER_LAYER},
    [F_HEAD_SIZE] = {"head_dim d_kv", "attention.key_length", ABOVE_ZERO},
    [F_MLP] = {"intermediate_size n_inner hidden_dim ffn_dim ffn_hidden_size d_ff encoder_ffn_dim block_ff_dim", "feed_forward_length", PER_LAYER},
    [F_VOCAB] = {"vocab_size", "vocab_size", 0},
    [F_CONTEXT] = {"max_position_embeddings n_positions max_target_positions", "context_length", 0},
    [F_TIED] = {"tie_word_embeddings tie_embedding", "tied", IS_FLAG | OF_WHOLE},
    [F_VALUE_SIZE] = {"v_head_dim", "attention.value_length", ABOVE_ZERO},
    [F_SOFTCAP] = {"attn_logit_softcapping", "attn_logit_softcapping", IS_REAL | OF_FAMILY},
    [F_ALIBI] = {"alibi", "", IS_FLAG | OF_FAMILY},
    [F_MULTI_QUERY] = {"multi_query", "", IS_FLAG},
    [F_NEW_DECODER] = {"new_decoder_architecture", "", IS_FLAG},
    [F_WINDOW] = {"local_attention attention_window sliding_window", "attention.sliding_window", PER_LAYER},
    [F_WINDOW_BEFORE] = {"sliding_window_size", "", 0},
    [F_USE_WINDOW] = {"use_sliding_window", "", IS_FLAG},
    [F_CHUNK] = {"attention_chunk_size", "attention.sliding_window", OF_FAMILY},
    [F_PERIOD] = {"sliding_window_pattern global_attn_every_n_layers full_attention_interval no_rope_layer_interval",
                  "attention.sliding_window_pattern full_attention_interval", OF_FAMILY | PER_LAYER},
    [F_LEADING] = {"max_window_layers", "", 0},
    [F_IS_LOCAL] = {"hybrid_layer_pattern no_rope_layers", "attention.sliding_window_pattern", PER_LAYER},
    [F_GLOBAL_HEAD_SIZE] = {"global_head_dim", "", ABOVE_ZERO},
    [F_GLOBAL_KV_HEADS] = {"num_global_key_value_heads", "", ABOVE_ZERO},
    [F_K_IS_V] = {"attention_k_eq_v", "", IS_FLAG},
    [F_SHARED_CACHES] = {"num_kv_shared_layers", "attention.shared_kv_layers", 0},
    [F_LOCAL_HEADS] = {"swa_num_attention_heads", "", ABOVE_ZERO},
    [F_LOCAL_KV_HEADS] = {"swa_num_key_value_heads", "", ABOVE_ZERO},
    [F_LOCAL_HEAD_SIZE] = {"swa_head_dim", "attention.key_length_swa", ABOVE_ZERO},
    [F_LOCAL_VALUE_SIZE] = {"swa_v_head_dim", "attention.value_length_swa", ABOVE_ZERO},
    [F_GLOBAL_SINKS] = {"add_full_attention_sink_bias", "", IS_FLAG | OF_FAMILY},
    [F_KV_RANK] = {"kv_lora_rank", "attention.kv_lora_rank", ABOVE_ZERO},
    [F_Q_RANK] = {"q_lora_rank", "attention.q_lora_rank", 0},
    [F_ROTATED] = {"qk_rope_head_dim", "rope.dimension_count", 0},
    [F_UNROTATED] = {"qk_nope_head_dim", "", 0},
    [F_EXPANDED_KEY] = {"", "attention.key_length_mla attention.key_length", 0},
    [F_EXPANDED_VALUE] = {"", "attention.value_length_mla", 0},
    [F_STATE_HEADS] = {"linear_num_value_heads mamba_num_heads mamba_n_heads", "ssm.time_step_rank", ABOVE_ZERO},
    [F_STATE_GROUPS] = {"linear_num_key_heads mamba_n_groups n_groups", "ssm.group_count", ABOVE_ZERO},
    [F_STATE_ROWS] = {"linear_key_head_dim ssm_state_size mamba_d_state state_size", "ssm.state_size", ABOVE_ZERO},
    [F_STATE_COLUMNS] = {"linear_value_head_dim mamba_head_dim", "", ABOVE_ZERO},
    [F_INNER] = {"mamba_d_ssm", "ssm.inner_size", ABOVE_ZERO},
    [F_EXPAND] = {"mamba_expand expand", "", ABOVE_ZERO},
    [F_CONVOLUTION] = {"linear_conv_kernel_dim mamba_d_conv conv_kernel conv_L_cache", "ssm.conv_kernel shortconv.l_cache", ABOVE_ZERO},
    [F_IS_DECODER] = {"is_decoder", "", IS_FLAG},
    [F_CAUSAL] = {"is_causal", "attention.causal", IS_FLAG},
    [F_BIDIRECTIONAL] = {"use_bidirectional_attention", "", IS_FLAG},
    [F_ADDS_CROSS] = {"add_cross_attention", "", IS_FLAG},
    [F_DECODER_LAYERS] = {"decoder_layers num_decoder_layers", "decoder_block_count", ABOVE_ZERO},
    [F_DECODER_HEADS] = {"decoder_attention_heads", "", ABOVE_ZERO},
    [F_SOURCE] = {"max_source_positions", "", ABOVE_ZERO},
    [F_IMAGE] = {"image_size", "", 0},
    [F_PATCH] = {"patch_size", "", 0},
    [F_DRAFT_LAYERS] = {"", "nextn_predict_layers", 0},
    [F_EXPERTS] = {"num_local_experts num_experts n_routed_experts moe_num_experts", "expert_count", 0},
    [F_ACTIVE] = {"num_experts_per_tok top_k_experts moe_k", "expert_used_count", 0},
    [F_EXPERT_MLP] = {"moe_intermediate_size", "expert_feed_forward_length", 0},
    [F_SHARED_MLP] = {"shared_expert_intermediate_size moe_shared_expert_intermediate_size shared_intermediate_size", "expert_shared_feed_forward_length", 0},
    [F_SHARED_EXPERTS] = {"n_shared_experts moe_num_shared_experts", "expert_shared_count", OF_FAMILY},
    [F_DENSE_MLP] = {"intermediate_size_mlp", "", 0},
    [F_DENSE_LAYERS] = {"first_k_dense_replace moe_layer_start_index", "leading_dense_block_count", OF_FAMILY},
    [F_EXPERT_STEP] = {"interleave_moe_layer_step decoder_sparse_step moe_layer_interval", "interleave_moe_layer_step", 0},
    [F_LAYER_INPUT] = {"hidden_size_per_layer_input", "embedding_length_per_layer_input", 0},
    [F_EMBEDDING] = {"embedding_size word_embed_proj_dim", "", ABOVE_ZERO},
    [F_SHRINKS_MLP] = {"block_auto_adjust_ff_dim", "", IS_FLAG},
    /* clang-format on */
};

static const cJSON *last_member(const cJSON *object, const char *name, size_t length)
{
    const cJSON *found = NULL;
    for (const cJSON *item = cJSON_IsObject(object) ? object->child : NULL; item;
         item = item->next) {
        found = strncmp(item->string, name, length) == 0 && !item->string[length] ? item : found;
    }
    return found;
}

const cJSON *config_member(const cJSON *object, const char *name)
{
    const cJSON *found = last_member(object, name, strlen(name));
    return cJSON_IsNull(found) ? NULL : found;
}

/* Under the first of the names that has a value; else a null, if there is one. */
static const cJSON *find(const cJSON *object, const char *names)
{
    const cJSON *found = NULL;
    for (const char *at = names; *at && (!found || cJSON_IsNull(found)); at += *at == ' ') {
        size_t length = strcspn(at, " ");
        const cJSON *item = last_member(object, at, length);
        found = item ? item : found;
        at += length;
    }
    return found;
}

/* NaN when it is no number. */
static double number_of(const cJSON *item, field which)
{
    const char *word = cJSON_GetStringValue(item);
    if (!word) {
        bool counts = cJSON_IsNull(item) ||
                      (cJSON_IsBool(item) && ((specs[which].flags & IS_FLAG) ||
                                              which == F_IS_LOCAL || which == F_PERIOD));
        return cJSON_IsNumber(item) ? item->valuedouble : counts ? (double)cJSON_IsTrue(item) : NAN;
    }
    if (which == F_BIDIRECTIONAL && words_have("vision all", word)) {
        return *word == 'a'; /* with "vision", text stays causal */
    }
    if (which == F_PERIOD && strcmp(word + strspn(word, "L"), "G") == 0) {
        return (double)strlen(word);
    }
    return *word && !word[strspn(word, "0123456789")] ? strtod(word, NULL) : NAN;
}

static bool check_value(const fields *from, field which, const char *name, const cJSON *item)
{
    unsigned flags = specs[which].flags;
    double value = number_of(item, which);
    bool above_zero = (flags & ABOVE_ZERO) && !from->in_gguf && !cJSON_IsNull(item);
    const char *wanted = above_zero ? "a whole number above 0" : "a whole number";
    /* Some files write -1 for "no window". */
    double lowest = which == F_WINDOW ? -1 : (double)above_zero;
    bool is_valid = value >= lowest && value <= INT32_MAX && value == floor(value);
    if (flags & IS_FLAG) {
        wanted = "true or false";
        is_valid = value == 0 || value == 1;
    } else if (flags & IS_REAL) {
        wanted = "a number from 1e-6 to 1e6";
        is_valid = value == 0 || (value >= 1e-6 && value <= 1e6);
    }
    if (!is_valid) {
        char *printed = cJSON_PrintUnformatted(item);
        failure_set("%s has %.60s, but needs %s", name, printed ? printed : "a value", wanted);
        cJSON_free(printed);
    }
    return is_valid;
}

static bool check_item(const fields *from, field which, const cJSON *item)
{
    if (!cJSON_IsArray(item) || !(specs[which].flags & PER_LAYER)) {
        return !item || check_value(from, which, item->string, item);
    }
    int count = cJSON_GetArraySize(item);
    bool is_valid = count <= 2 * MAX_LAYERS &&
                    (count >= field_of(from, F_LAYERS) || (count == 0 && which == F_IS_LOCAL));
    is_valid =
        is_valid || FAIL("%s needs an entry for each layer, but has %d", item->string, count);
    for (const cJSON *entry = item->child; entry && is_valid; entry = entry->next) {
        is_valid = check_value(from, which, item->string, entry);
    }
    return is_valid;
}

/* transformers keeps what differs in a layer under the layer's number. */
static const cJSON *layer_configs(const fields *from)
{
    const cJSON *all = config_member(from->object, "per_layer_config");
    return all && cJSON_IsObject(all) ? all->child : NULL;
}

/* Other families use some of the same names for other things. */
static bool has_meaning(const family *of, field which)
{
    if (which >= F_STATE_HEADS && which <= F_CONVOLUTION) {
        return of->traits & RECURRENT;
    }
    return (which != F_IMAGE && which != F_PATCH) || of->defaults[F_PATCH];
}

bool fields_find(fields *from, const cJSON *outer)
{
    if (cJSON_GetArraySize(config_member(from->object, "per_layer_config")) > MAX_LAYERS) {
        return FAIL("per_layer_config has more than %d entries", MAX_LAYERS);
    }
    for (field which = F_LAYERS; which < FIELD_COUNT; which++) {
        const char *names = from->in_gguf ? specs[which].in_gguf : specs[which].in_config;
        if (!has_meaning(from->of, which)) {
            continue;
        }
        const cJSON *item = find(from->object, names);
        item = !item && (specs[which].flags & OF_WHOLE) ? find(outer, names) : item;
        bool is_valid = check_item(from, which, item);
        for (const cJSON *own = layer_configs(from); own && is_valid; own = own->next) {
            const cJSON *value = find(own, names);
            is_valid = !value || check_value(from, which, value->string, value);
        }
        if (!is_valid) {
            return false;
        }
        from->items[which] = item;
    }
    return true;
}

bool field_is_list(const fields *from, field which)
{
    return cJSON_IsArray(from->items[which]) && from->items[which]->child;
}

double field_real(const fields *from, field which, int64_t layer)
{
    if (from->overrides[which].set) {
        return from->overrides[which].whole;
    }
    const cJSON *item = from->items[which];
    for (const cJSON *own = layer < 0 ? NULL : layer_configs(from); own; own = own->next) {
        const cJSON *value =
            strtol(own->string, NULL, 10) == layer ? find(own, specs[which].in_config) : NULL;
        item = value && !from->in_gguf ? value : item;
    }
    if (!item) {
        return !from->in_gguf || (specs[which].flags & OF_FAMILY) ? from->of->defaults[which] : 0;
    }
    if (!cJSON_IsArray(item)) {
        return fmax(number_of(item, which), 0);
    }
    double largest = 0;
    int64_t index = 0;
    for (const cJSON *entry = item->child; entry; entry = entry->next, index++) {
        largest = layer < 0 || index == layer ? fmax(largest, number_of(entry, which)) : largest;
    }
    return largest;
}

int64_t field_at(const fields *from, field which, int64_t layer)
{
    return (int64_t)field_real(from, which, layer);
}

int64_t field_of(const fields *from, field which)
{
    return field_at(from, which, -1);
}
