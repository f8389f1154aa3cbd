/* Softmax weights and their error bounds, which attention and softmax share.
 * docs/accuracy.md derives every constant. */
#ifndef HOST_REFERENCE_WEIGHTS_H
#define HOST_REFERENCE_WEIGHTS_H

#include "tensor/array.h"

/* The relative error of one f32 operation. */
#define F32_ROUNDING 0x1p-24

typedef struct score {
    double value; /* -inf when hidden */
    double error; /* absolute, of a kernel's f32 value */
} score;

/* Adds a mask value or a bias, given as `term`. */
score score_add(score base, double term);

/* What a mask adds at `offset`: its value, or for a boolean mask 0 or -inf. */
double mask_term(const array *mask, int64_t offset);

typedef struct row_statistics {
    double maximum;   /* -inf when the row has no visible score and no sink */
    double sum;       /* of exp(score - maximum), the sink's included */
    double sum_error; /* relative */
} row_statistics;

/* `sink` is -inf when there is none. `addition_count` is the longest chain of additions that a
 * kernel may use for the sum. */
row_statistics summarise_row(const score *scores, int64_t count, double sink,
                             int64_t addition_count);

/* That chain for a softmax row: wide ones are summed in parts. */
int64_t softmax_chain_length(int64_t width);

/* exp(score - maximum), with its absolute error. */
score weigh(score input, double maximum);

/* The weight over the row's sum, with its absolute error. */
score probability_of(score input, const row_statistics *row);

/* The absolute error of `maximum + log(sum)`, apart from that of the sum. */
double logarithm_error(const row_statistics *row);

/* The relative error of rounding to a type that is narrower than f32; 0 for f32. */
double narrowing_error(ak_dtype dtype);

/* The limit for an output of `dtype` whose value before rounding is within `error` of `exact`. */
float output_limit(ak_dtype dtype, double exact, double error);

#endif
