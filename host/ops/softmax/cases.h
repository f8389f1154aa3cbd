/* The cases of softmax. They take the shape of attention's scores. */
#ifndef HOST_OPS_SOFTMAX_CASES_H
#define HOST_OPS_SOFTMAX_CASES_H

#include "cases/tables.h"
#include "ops/softmax/softmax.h"

enum softmax_trait {
    SOFTMAX_RANK /* of x; default 2 */
};

extern const case_builder softmax_builder, log_softmax_builder, softmax_backward_builder,
    log_softmax_backward_builder;
extern const case_suite softmax_suite, softmax_backward_suite, softmax_guards_suite;

/* clang-format off */
#define SOFTMAX(its_name, ...) {.name = its_name, .builder = &softmax_builder, __VA_ARGS__}
#define LOG_SOFTMAX(its_name, ...) {.name = its_name, .builder = &log_softmax_builder, __VA_ARGS__}
/* clang-format on */

#endif
