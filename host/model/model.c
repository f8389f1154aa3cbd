/* What follows from a model's layers: windows, and the size of the cache. */
#include "model/model.h"

bool mixer_has_window(const mixer *is)
{
    return is->window_left >= 0 || is->window_right >= 0;
}

bool mixer_is_encoder(const mixer *is)
{
    return !is->causal && !is->cross;
}

int64_t mixer_window(const mixer *is)
{
    if (is->window_left < 0 || (!is->causal && is->window_right < 0)) {
        return is->chunk;
    }
    return (int64_t)is->window_left + 1 + (is->causal ? 0 : is->window_right);
}

const char *mixer_type_name(const mixer *is)
{
    static const char *const names[] = {"attention", "latent", "recurrent"};
    return names[is->type];
}

static bool has_cache(const layer_kind *kind)
{
    return kind->is.type != MIXER_RECURRENT && kind->cache_count > 0;
}

bool model_takes_cache_type(const model *subject, ak_dtype dtype)
{
    int block = element_type_of(dtype)->block_elements;
    bool divides = true;
    for (size_t index = 0; index < subject->kind_count; index++) {
        const layer_kind *kind = &subject->kinds[index];
        divides &= !has_cache(kind) ||
                   (kind->is.head_size % block == 0 && kind->is.value_head_size % block == 0);
    }
    return divides;
}

double model_cache_bytes(const model *subject, ak_dtype dtype, int64_t context)
{
    double total = 0;
    for (size_t index = 0; index < subject->kind_count; index++) {
        const layer_kind *kind = &subject->kinds[index];
        const mixer *is = &kind->is;
        int64_t window = mixer_window(is);
        int64_t keys = window > 0 && window < context ? window : context;
        /* A latent layer's values are the first part of its keys. */
        int64_t width = is->head_size + (is->type == MIXER_LATENT ? 0 : is->value_head_size);
        if (has_cache(kind)) {
            total += (double)(kind->cache_count * is->kv_heads * element_bytes(dtype, width)) *
                     (double)(is->source_length ? is->source_length : keys);
        }
    }
    return total;
}

double model_state_bytes(const model *subject)
{
    double total = 0;
    for (size_t index = 0; index < subject->kind_count; index++) {
        const layer_kind *kind = &subject->kinds[index];
        total += (double)kind->count * (double)kind->is.state_elements * sizeof(float);
    }
    return total;
}

int64_t model_longest_context(const model *subject, ak_dtype dtype, double room_bytes, int64_t most)
{
    int64_t fits = 0;
    while (fits < most) {
        int64_t middle = (fits + most + 1) / 2;
        if (model_cache_bytes(subject, dtype, middle) + model_state_bytes(subject) <= room_bytes) {
            fits = middle;
        } else {
            most = middle - 1;
        }
    }
    return fits;
}
