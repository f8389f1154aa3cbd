/* The gated delta rule as a host operation. */
#ifndef HOST_OPS_DELTA_DELTA_H
#define HOST_OPS_DELTA_DELTA_H

#include <attnkit/delta_rule.h>

#include "reference/reference.h"

/* In a complete problem, g and beta have the library's last axis. A file has one name for the state
 * that goes in and the one that comes out. */
enum delta_slot {
    DELTA_RULE_Q,
    DELTA_RULE_K,
    DELTA_RULE_V,
    DELTA_RULE_G,
    DELTA_RULE_BETA,
    DELTA_RULE_STATE,
    DELTA_RULE_CU_SEQLENS,
    DELTA_RULE_DOUT, /* only to be refused */
    DELTA_RULE_OUT,
    DELTA_RULE_FINAL_STATE,
    DELTA_RULE_HISTORY,
    DELTA_RULE_SLOT_COUNT
};

enum delta_option {
    DELTA_RULE_NORMALIZE,
    DELTA_RULE_TILED_HEADS,
    DELTA_RULE_TRANSPOSED_STATE,
    DELTA_RULE_HISTORY_COUNT,
    DELTA_RULE_PIECE_TOKENS, /* of cases: calls of this many, with the state in place */
    DELTA_RULE_RAW_GATES     /* of a suspicion: g itself multiplies the state */
};

typedef struct delta_sizes {
    int64_t batch, head_count, key_head_count, key_size, value_size;
    int64_t length; /* of all sequences, if they are packed */
} delta_sizes;

delta_sizes delta_sizes_of(const problem *subject);
double delta_scale(const problem *subject);

bool delta_complete(problem *subject);
bool delta_check_contents(const problem *subject);

extern const operation delta_rule_operation;

reference_function reference_delta_rule;

#endif
