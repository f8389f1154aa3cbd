#include "ops/attention/reference_score.h"

#include <math.h>

/* Roundings of a product sum beyond one a term: the scale, base 2, subtracting the maximum. */
static const double dot_extra_roundings = 8;
static const double tanh_absolute_error = 0x1p-20;

/* Relative. FlashAttention uses NVIDIA's tanh instruction, which has about 11 bits. */
static const double hardware_tanh_error = 0x1p-10;

double attention_scale(const problem *subject)
{
    option_value scale = subject->options.scale;
    return scale.set ? scale.real : 1 / sqrt((double)array_width(&subject->tensors[ATTENTION_Q]));
}

double product_sum_error(int64_t size)
{
    return ((double)size + dot_extra_roundings) * F32_ROUNDING;
}

double narrowing_floor(ak_dtype dtype)
{
    return dtype == AK_F16 ? 0x1p-24 : 0x1p-126;
}

score attention_cap_score(const problem *subject, score scaled)
{
    double cap = subject->options.own[ATTENTION_SOFTCAP].real;
    if (cap > 0) {
        bool hasty = subject->options.foreign && subject->tensors[ATTENTION_Q].dtype != AK_F32;
        double value = cap * tanh(scaled.value / cap);
        return (score){value, scaled.error + cap * tanh_absolute_error +
                                  (hasty ? fabs(value) * hardware_tanh_error : 0)};
    }
    return scaled;
}

double attention_storing_error(const problem *subject)
{
    return subject->options.own[ATTENTION_ROUNDED_SCORES].set
               ? narrowing_error(subject->tensors[ATTENTION_Q].dtype)
               : 0;
}

score attention_bias_score(const problem *subject, const score_place *place, score capped)
{
    const array *slopes = &subject->tensors[ATTENTION_ALIBI_SLOPES];
    const array *mask = &subject->tensors[ATTENTION_MASK];
    const array *factors = &subject->tensors[ATTENTION_MASK_FACTORS];
    score result = capped;
    if (slopes->dtype) {
        double distance = fabs((double)(place->query + place->within->offset - place->key));
        result = score_add(result, -array_get(slopes, place->head) * distance);
    }
    if (mask->dtype) {
        int64_t indices[] = {place->within->index, place->head, place->query, place->key};
        double term = mask_term(mask, attention_mask_offset(mask, indices));
        if (factors->dtype && term != -INFINITY) {
            term *= array_get(factors, place->head);
            result.error += F32_ROUNDING * fabs(term);
        }
        result = score_add(result, term);
    }
    if (subject->options.own[ATTENTION_ROUNDED_SCORES].set && isfinite(result.value)) {
        /* After the product, after the scale, and after the mask. */
        result.error +=
            attention_storing_error(subject) * (2 * fabs(capped.value) + fabs(result.value));
    }
    return result;
}

static uint32_t stir(uint32_t word, uint32_t salt)
{
    word = (word ^ word >> 16) * 0x7FEB352DU;
    return (word ^ word >> 15 ^ salt) * 0x846CA68BU;
}

static uint32_t mix(uint32_t word)
{
    word = stir(word, 0);
    return word ^ word >> 16;
}

score attention_kept_factor(const problem *subject, const score_place *place)
{
    static const uint32_t golden = 0x9E3779B9U;
    double share = subject->options.own[ATTENTION_DROPOUT].real;
    if (share == 0 || share == 1) {
        return (score){.value = 1 - share};
    }
    uint64_t seed = subject->options.own[ATTENTION_SEED].wide;
    uint32_t first = (uint32_t)seed;
    uint32_t second = (uint32_t)(seed >> 32);
    const int64_t numbers[] = {0, place->within->index, place->head, place->query};
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
        first = mix(first + second + (uint32_t)numbers[index]);
        second = mix(second + first + golden);
    }
    bool is_kept = stir(first + (uint32_t)place->key * golden, second) >= floor(ldexp(share, 32));
    double factor = is_kept ? 1 / (1 - share) : 0;
    return (score){factor, 2 * F32_ROUNDING * factor};
}

double attention_sink(const problem *subject, int64_t head)
{
    const array *sinks = &subject->tensors[ATTENTION_SINKS];
    return sinks->dtype ? array_get(sinks, head) : -INFINITY;
}
