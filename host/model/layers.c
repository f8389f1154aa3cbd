/* The heads, windows and states of a model's layers. */
#include "model/fields.h"
#include "support/failure.h"

#include <inttypes.h>
#include <string.h>

/* Too large a size is refused later, by its limit. */
static int32_t narrow(int64_t size)
{
    return size < INT32_MAX ? (int32_t)size : INT32_MAX;
}

static bool is_causal(const fields *from)
{
    if (from->items[F_CAUSAL] && !cJSON_IsNull(from->items[F_CAUSAL])) {
        return field_of(from, F_CAUSAL) != 0;
    }
    return (from->of->traits & ENCODER) ? field_of(from, F_IS_DECODER) != 0
                                        : !field_of(from, F_BIDIRECTIONAL);
}

/* A size that this kind of layer has of its own, unless the command line gives one for all. */
static int64_t size_for(const fields *from, field general, int64_t own, int64_t layer)
{
    return own && !from->overrides[general].set ? own : field_at(from, general, layer);
}

static void read_heads(const fields *from, int64_t layer, bool is_local, mixer *out)
{
    int64_t heads = 0;
    int64_t kv_heads = 0;
    int64_t size = 0;
    int64_t value_size = 0;
    if (is_local) {
        int64_t factor = (from->of->traits & DOUBLES_LOCAL_KV) && !from->in_gguf ? 2 : 0;
        heads = field_of(from, F_LOCAL_HEADS);
        kv_heads = or_else(field_of(from, F_LOCAL_KV_HEADS), factor * field_of(from, F_KV_HEADS));
        size = field_of(from, F_LOCAL_HEAD_SIZE);
        value_size = field_of(from, F_LOCAL_VALUE_SIZE);
    } else if (!config_member(from->object, "per_layer_config")) {
        kv_heads = field_of(from, F_K_IS_V) ? field_of(from, F_GLOBAL_KV_HEADS) : 0;
        size = field_of(from, F_GLOBAL_HEAD_SIZE);
    }
    if (field_of(from, F_MULTI_QUERY) && !field_of(from, F_NEW_DECODER)) {
        kv_heads = 1;
    }
    heads = size_for(from, F_HEADS, heads, layer);
    size = or_else(size_for(from, F_HEAD_SIZE, size, layer),
                   field_of(from, F_HIDDEN) / or_else(heads, 1));
    out->heads = narrow(heads);
    out->kv_heads = narrow(or_else(size_for(from, F_KV_HEADS, kv_heads, layer), heads));
    out->head_size = narrow(size);
    out->value_head_size = narrow(or_else(size_for(from, F_VALUE_SIZE, value_size, layer), size));
}

static void read_window(const fields *from, int64_t layer, mixer *out)
{
    unsigned traits = from->of->traits;
    int64_t window = field_at(from, F_WINDOW, layer);
    if (traits & CHUNKED) {
        out->chunk = narrow(field_of(from, F_CHUNK));
    } else if (!out->causal) { /* the whole width around a query */
        out->window_left = out->window_right = narrow(window / 2);
    } else if (traits & WINDOW_OMITS_QUERY) {
        out->window_left =
            narrow(or_else(field_of(from, F_WINDOW_BEFORE), window - !from->in_gguf));
    } else {
        out->window_left = narrow(window - 1);
    }
}

static void absorb(const fields *from, mixer *out)
{
    int64_t rotated = field_of(from, F_ROTATED);
    out->type = MIXER_LATENT;
    out->expanded_head_size =
        narrow(or_else(field_of(from, F_EXPANDED_KEY), field_of(from, F_UNROTATED) + rotated));
    out->expanded_value_size =
        narrow(or_else(field_of(from, F_EXPANDED_VALUE), field_of(from, F_VALUE_SIZE)));
    out->kv_heads = 1;
    out->head_size = narrow(field_of(from, F_KV_RANK) + rotated);
    out->value_head_size = narrow(field_of(from, F_KV_RANK));
}

static mixer attention_of(const fields *from, int64_t layer, bool is_local)
{
    unsigned traits = from->of->traits;
    mixer out = {.window_left = -1,
                 .window_right = -1,
                 .softcap = (float)field_real(from, F_SOFTCAP, layer),
                 .causal = is_causal(from),
                 .sinks = (traits & SINKS) && (is_local || field_of(from, F_GLOBAL_SINKS)),
                 .alibi = field_of(from, F_ALIBI) != 0,
                 .has_bias = (traits & POSITION_BIAS) != 0};
    read_heads(from, layer, is_local, &out);
    if (is_local) {
        read_window(from, layer, &out);
    }
    if (traits & LATENT) {
        absorb(from, &out);
    }
    if (from->of->defaults[F_PATCH]) {
        int64_t side = field_of(from, F_IMAGE) / or_else(field_of(from, F_PATCH), 1);
        out.source_length = narrow(side * side + ((traits & CLASS_TOKEN) != 0));
    }
    return out;
}

/* The delta rule and Mamba-2 keep the same things: a matrix for each head, and the last inputs of
 * a convolution over the values and two vectors for each group. */
static mixer recurrence_of(const fields *from)
{
    mixer out = {.type = MIXER_RECURRENT, .window_left = -1, .window_right = -1, .causal = true};
    double channels = (double)field_of(from, F_HIDDEN);
    if (!(from->of->traits & CONVOLVES)) {
        int64_t heads = or_else(field_of(from, F_STATE_HEADS), field_of(from, F_HEADS));
        int64_t inner =
            or_else(or_else(field_of(from, F_INNER), heads * field_of(from, F_STATE_COLUMNS)),
                    field_of(from, F_EXPAND) * field_of(from, F_HIDDEN));
        out.heads = narrow(heads);
        out.kv_heads = narrow(field_of(from, F_STATE_GROUPS));
        out.head_size = narrow(field_of(from, F_STATE_ROWS));
        out.value_head_size = narrow(inner / or_else(heads, 1));
        channels = (double)inner + 2.0 * out.kv_heads * out.head_size;
    }
    double elements = (double)out.heads * out.head_size * out.value_head_size +
                      (double)(field_of(from, F_CONVOLUTION) - 1) * channels;
    bool is_whole = (from->of->traits & CONVOLVES) || (out.head_size && out.value_head_size);
    out.state_elements = is_whole && elements > 0 && elements < 0x1p40 ? (int64_t)elements : 0;
    return out;
}

static model_layer *add_layer(model *out, mixer is)
{
    model_layer *added = &out->layers[out->layer_count++];
    *added = (model_layer){.is = is, .block = (int16_t)out->block_count};
    return added;
}

static void add_cross_attention(const fields *from, mixer is, model *out)
{
    is.causal = false;
    is.cross = true;
    is.has_bias = false;
    is.window_left = is.window_right = -1;
    is.source_length = narrow(field_of(from, F_SOURCE));
    (void)add_layer(out, is);
}

static bool add_decoder(const fields *from, model *out)
{
    int64_t count = or_else(field_of(from, F_DECODER_LAYERS), out->block_count);
    if (count > MAX_LAYERS) {
        return FAIL("the decoder has %" PRId64 " layers, but may have %d", count, MAX_LAYERS);
    }
    mixer is = attention_of(from, 0, false);
    is.causal = true;
    if (field_of(from, F_DECODER_HEADS) && !from->overrides[F_HEADS].set) {
        is.heads = is.kv_heads = narrow(field_of(from, F_DECODER_HEADS));
        is.head_size = is.value_head_size = narrow(field_of(from, F_HIDDEN) / is.heads);
    }
    for (int64_t layer = 0; layer < count; layer++, out->block_count++) {
        (void)add_layer(out, is);
        add_cross_attention(from, is, out);
    }
    return true;
}

bool read_layers(const fields *from, const char *blocks, model *out)
{
    const family *of = from->of;
    int64_t count = (int64_t)strlen(blocks);
    for (int64_t layer = 0; layer < count; layer++, out->block_count++) {
        bool is_local = blocks[layer] == BLOCK_LOCAL;
        bool recurs = is_local && (of->traits & RECURRENT);
        if (recurs) {
            (void)add_layer(out, recurrence_of(from));
        }
        if (recurs ? of->pattern != BOTH_IN_EACH : !is_local && blocks[layer] != BLOCK_GLOBAL) {
            continue;
        }
        mixer is = attention_of(from, layer, is_local && !recurs);
        if (of->traits & ENCODER_DECODER) {
            is.causal = false;
            is.source_length = narrow(field_of(from, F_SOURCE));
        }
        add_layer(out, is)->shares_cache = layer >= count - field_of(from, F_SHARED_CACHES);
        if (field_of(from, F_ADDS_CROSS) && !(of->traits & ENCODER_DECODER)) {
            add_cross_attention(from, is, out);
        }
    }
    out->context = field_of(from, F_CONTEXT);
    if (of->defaults[F_PATCH]) {
        out->context = out->layers[0].is.source_length;
    }
    return !(of->traits & ENCODER_DECODER) || add_decoder(from, out);
}
