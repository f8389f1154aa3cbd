/* Sizes the workloads that reach a device's limits. */
#ifndef AK_OPS_CEILING_PLAN_H
#define AK_OPS_CEILING_PLAN_H

#include <attnkit/tuning.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/ceiling/kernels/ceiling_args.h"

typedef struct ak_ceiling_design {
    ak_program_spec program;
    uint32_t group_count;
    uint32_t iteration_count;
    uint64_t work; /* of one run: bytes or operations */
    double group_ns;
    uint64_t result_bytes;
    uint64_t source_bytes; /* the arithmetic kernels want it full of f32 ones */
    uint32_t last_word;    /* what a complete run leaves at the end of the result */
} ak_ceiling_design;

ak_status ak_ceiling_design_create(const ak_target *target, ak_ceiling_kind kind,
                                   ak_ceiling_design *design);

#endif
