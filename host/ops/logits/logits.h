/* Cross-entropy and sampling as host operations. Both take logits, or hidden states and a weight.
 */
#ifndef HOST_OPS_LOGITS_LOGITS_H
#define HOST_OPS_LOGITS_LOGITS_H

#include <attnkit/logits.h>

#include "reference/reference.h"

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

bool reference_cross_entropy(const problem *subject, const reference_params *params,
                             expectation *expected);
bool reference_sample(const problem *subject, const reference_params *params,
                      expectation *expected);

#endif
