/* The delta rule for one head, a token at a time, with the error that a kernel's state may have.
 * docs/accuracy.md derives the constants. */
#ifndef HOST_OPS_DELTA_RECURRENCE_H
#define HOST_OPS_DELTA_RECURRENCE_H

#include <attnkit/delta_rule.h>

#include "reference/weights.h"

enum {
    DELTA_MOST = AK_DELTA_RULE_MAX_HEAD_SIZE
};

typedef struct delta_token {
    double q[DELTA_MOST], k[DELTA_MOST], v[DELTA_MOST], decays[DELTA_MOST];
    double beta; /* 1 without the delta term */
} delta_token;

/* Set the first five, call recurrence_start, and then fill the state. */
typedef struct recurrence {
    int64_t key_size, value_size;
    ak_dtype dtype;
    bool has_beta;
    bool sums_gates; /* the kernel may take decays from differences of a running sum of g */

    double *state; /* by column */
    /* Covariances of a column's error: from the tokens of this block, and from all before them. */
    double *fresh, *settled;
    double norms[DELTA_MOST];  /* of each column, or of what it was, decayed, if that is more */
    double drifts[DELTA_MOST]; /* the norm of each column's error from decaying and adding */
    double peak;               /* as `norms`, for the largest element */
    double update_sum;         /* of the largest update of each token of this block */
    double gate_sum;           /* of this block */
    int64_t token_count;
} recurrence;

void recurrence_start(recurrence *head);
void recurrence_free(recurrence *head);

/* Gives the token's output before the scale. */
void recurrence_advance(recurrence *head, const delta_token *token, score *outputs);

score recurrence_element(const recurrence *head, int64_t channel, int64_t column);

#endif
