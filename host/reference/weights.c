#include "reference/weights.h"

#include <float.h>
#include <math.h>

/* Vulkan allows exp(x) an error of 3 + 2|x| units in the last place, of two roundings each. The
 * rest of the constant part is for rescaling as the maximum grows, and for the final division. */
static const double exp_roundings = 32;
static const double exp_roundings_per_unit = 6;

/* A term may be scaled, added, converted to base 2 and have the maximum subtracted. */
static const double term_roundings = 4;

/* Vulkan allows log an absolute error of 2^-21 near 1, and 3 units in the last place elsewhere. */
static const double log_absolute_error = 0x1p-20;
static const double log_roundings = 8;

static const int64_t longest_chain = 8192;

/* Keeps bounds finite where scores are too large for f32 to order them. */
static const double largest_exponent = 30;

score score_add(score base, double term)
{
    if (term == -INFINITY) {
        return (score){.value = -INFINITY};
    }
    return (score){.value = base.value + term,
                   .error = base.error + term_roundings * F32_ROUNDING * fabs(term)};
}

double mask_term(const array *mask, int64_t offset)
{
    double value = array_get(mask, offset);
    if (mask->dtype == AK_BOOL) {
        return value != 0 ? 0 : -INFINITY;
    }
    return value;
}

int64_t softmax_chain_length(int64_t width)
{
    return width < longest_chain ? width : longest_chain;
}

score weigh(score input, double maximum)
{
    if (input.value == -INFINITY) {
        return (score){0};
    }
    double exponent = input.value - maximum;
    double weight = exp(exponent);
    double drift = input.error + (exp_roundings - exp_roundings_per_unit * exponent) * F32_ROUNDING;
    /* Both are at least weight * (exp(drift) - 1); the first saves an exponential. */
    double error =
        drift < 1 ? weight * drift * (1 + drift) : exp(fmin(exponent + drift, largest_exponent));
    return (score){.value = weight, .error = error};
}

row_statistics summarise_row(const score *scores, int64_t count, double sink,
                             int64_t addition_count)
{
    row_statistics row = {.maximum = sink};
    for (int64_t index = 0; index < count; index++) {
        double value = scores[index].value;
        row.maximum = value > row.maximum || isnan(value) ? value : row.maximum;
    }
    if (row.maximum == -INFINITY) {
        return row;
    }
    score total = weigh(score_add((score){0}, sink), row.maximum);
    for (int64_t index = 0; index < count; index++) {
        score weight = weigh(scores[index], row.maximum);
        total.value += weight.value;
        total.error += weight.error;
    }
    row.sum = total.value;
    row.sum_error = total.error / total.value + (double)addition_count * F32_ROUNDING;
    return row;
}

score probability_of(score input, const row_statistics *row)
{
    if (input.value == -INFINITY) {
        return (score){0};
    }
    score weight = weigh(input, row->maximum);
    return (score){.value = weight.value / row->sum,
                   .error = (weight.error + weight.value * row->sum_error) / row->sum};
}

double logarithm_error(const row_statistics *row)
{
    return log_absolute_error + log_roundings * F32_ROUNDING * fabs(log(row->sum));
}

double narrowing_error(ak_dtype dtype)
{
    return dtype == AK_F32 ? 0 : ldexp(1, -element_type_of(dtype)->precision_bits);
}

float output_limit(ak_dtype dtype, double exact, double error)
{
    /* Devices may flush f32 values below the normal range to zero. */
    double limit = error + element_spacing(dtype, fabs(exact) + error) / 2 + FLT_MIN;
    return (float)fmin(limit * (1 + FLT_EPSILON), FLT_MAX);
}
