/* The cases of cross-entropy and sampling. */
#ifndef HOST_OPS_LOGITS_CASES_H
#define HOST_OPS_LOGITS_CASES_H

#include "cases/tables.h"
#include "ops/logits/logits.h"

enum logits_trait {
    LOGITS_COUNTS_EVERY, /* of cross-entropy's targets; the others are ignored */
    LOGITS_DISTINCT_ROWS /* of hidden states and their targets, which then repeat */
};

extern const case_builder cross_entropy_builder, sample_builder;
extern const case_suite cross_entropy_suite, sample_suite;

/* clang-format off */
#define CROSS_ENTROPY(its_name, ...) {.name = its_name, .builder = &cross_entropy_builder, __VA_ARGS__}
#define SAMPLE(its_name, ...) {.name = its_name, .builder = &sample_builder, __VA_ARGS__}
/* clang-format on */

#endif
