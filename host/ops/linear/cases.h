/* The cases of linear attention. */
#ifndef HOST_OPS_LINEAR_CASES_H
#define HOST_OPS_LINEAR_CASES_H

#include "cases/tables.h"
#include "ops/linear/linear.h"

enum linear_trait {
    LINEAR_WITH_GRADIENTS,
    LINEAR_WITH_STATE
};

extern const case_builder linear_builder;
extern const case_suite linear_suite, training_suite;

/* clang-format off */
/* clang-format off */
#define LINEAR_ATTENTION(its_name, ...) {.name = its_name, .builder = &linear_builder, __VA_ARGS__}
/* clang-format on */

#endif
