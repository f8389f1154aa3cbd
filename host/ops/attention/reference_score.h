/* One score of attention and its error bound, which the output and the gradients share. */
#ifndef HOST_OPS_ATTENTION_REFERENCE_SCORE_H
#define HOST_OPS_ATTENTION_REFERENCE_SCORE_H

#include "ops/attention/attention.h"
#include "reference/weights.h"

#include <math.h>

/* The share of the rows that the work budget allows; 1 or more for all of them. */
double attention_sample_share(const problem *subject, const reference_params *params);

double attention_scale(const problem *subject);

/* The error of an f32 product sum, relative to the sum of the products' magnitudes. */
double product_sum_error(int64_t size);

/* Narrowed to `dtype`, a value may change by this much however small it is. */
double narrowing_floor(ak_dtype dtype);

/* Applies the softcap, if there is one. */
score attention_cap_score(const problem *subject, score scaled);

/* The relative error of a score or of dO.v in a kernel that stores them in Q's type; else 0. */
double attention_storing_error(const problem *subject);

typedef struct score_place {
    const sequence *within;
    int64_t head, query, key;
} score_place;

/* Adds ALiBi and the mask. */
score attention_bias_score(const problem *subject, const score_place *place, score capped);

/* What dropout multiplies a weight by: 0, or 1 / (1 - p) with the error of applying that. */
score attention_kept_factor(const problem *subject, const score_place *place);

/* The product of two numbers, with their errors. */
static inline score score_times(score one, score other)
{
    return (score){one.value * other.value,
                   one.error * (fabs(other.value) + other.error) + fabs(one.value) * other.error};
}

/* -inf when there are no sinks. */
double attention_sink(const problem *subject, int64_t head);

#endif
