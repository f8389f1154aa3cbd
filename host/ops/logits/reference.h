/* The logits that cross-entropy and sampling start from, and sampling's generator. */
#ifndef HOST_OPS_LOGITS_REFERENCE_H
#define HOST_OPS_LOGITS_REFERENCE_H

#include "ops/logits/logits.h"
#include "reference/weights.h"

/* One row, with the error of a kernel's product. The caller frees it. */
score *logits_of_row(const problem *subject, int64_t row);

/* Philox4x32-10: replaces the counter by its four random words. */
void philox(uint64_t key, uint32_t counter[4]);

#endif
