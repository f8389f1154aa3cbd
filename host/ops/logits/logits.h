/* Cross-entropy and sampling as host operations. Both take logits, or hidden states and a weight.
 */
#ifndef HOST_OPS_LOGITS_LOGITS_H
#define HOST_OPS_LOGITS_LOGITS_H

#include <attnkit/logits.h>

#include "reference/reference.h"
#include "reference/weights.h"

enum logits_slot {
    LOGITS_GIVEN,
    LOGITS_HIDDEN,
    LOGITS_WEIGHT,
    LOGITS_TOKENS, /* the targets of cross-entropy, or what sampling draws */
    SAMPLE_SLOT_COUNT,
    LOGITS_LOSS = SAMPLE_SLOT_COUNT,
    LOGITS_DLOGITS,
    LOGITS_DHIDDEN,
    LOGITS_DWEIGHT,
    CROSS_ENTROPY_SLOT_COUNT
};

enum logits_option {
    LOGITS_CHUNK_ROWS,
    LOGITS_CHUNK_COLUMNS,
    SAMPLE_TEMPERATURE,
    SAMPLE_SEED,
    SAMPLE_ROW_OFFSET
};

typedef struct logits_sizes {
    int64_t row_count, vocabulary_size;
    int64_t hidden_size; /* 0 when the logits are given */
} logits_sizes;

extern const operation cross_entropy_operation, sample_operation;

logits_sizes logits_sizes_of(const problem *subject);

reference_function reference_cross_entropy, reference_sample;

/* The relative error of one step in a product of factors of `dtype`. Matrix units may truncate. */
double product_rounding(ak_dtype dtype);

/* One row, with the error of a kernel's product. The caller frees it. */
score *logits_of_row(const problem *subject, int64_t row);

/* Philox4x32-10: replaces the counter by its four random words. */
void philox(uint64_t key, uint32_t counter[4]);

#endif
