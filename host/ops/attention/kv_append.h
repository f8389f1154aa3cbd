/* Appending to a KV cache as a host operation. The caches are outputs that start poisoned, so the
 * problem must define them. ATTENTION_OFFSET is the position. */
#ifndef HOST_OPS_ATTENTION_KV_APPEND_H
#define HOST_OPS_ATTENTION_KV_APPEND_H

#include "ops/attention/attention.h"

enum kv_append_slot {
    KV_APPEND_K,
    KV_APPEND_V,
    KV_APPEND_POSITIONS,
    KV_APPEND_PAGE_TABLE,
    KV_APPEND_K_CACHE,
    KV_APPEND_V_CACHE,
    KV_APPEND_SLOT_COUNT
};

extern const operation kv_append_operation;

bool reference_kv_append(const problem *subject, const reference_params *params,
                         expectation *expected);

#endif
