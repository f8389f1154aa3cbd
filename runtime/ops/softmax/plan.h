/* Plans softmax and log-softmax, forward and backward. */
#ifndef AK_OPS_SOFTMAX_PLAN_H
#define AK_OPS_SOFTMAX_PLAN_H

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/softmax/kernels/softmax_args.h"

typedef struct ak_softmax_design {
    ak_design base;
    ak_softmax_desc desc; /* checked, with every default filled in */
    uint32_t segment_width;
    uint32_t group_segments;
} ak_softmax_design;

/* A checked call, with its rank raised to 4. It has fewer than 2^31 rows. */
typedef struct ak_softmax_call {
    ak_operand operands[SOFTMAX_VIEW_COUNT];
    uint32_t sizes[4];
    uint32_t mask_stride;
} ak_softmax_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_softmax_design_complete(ak_design *base);

ak_status ak_softmax_schedule(const ak_softmax_design *design, const ak_softmax_call *call,
                              const ak_launch_sink *sink);

ak_status ak_softmax_self_test(const ak_plan *plan, uint32_t program_index);

extern const ak_variant ak_softmax_subgroup_variant, ak_softmax_portable_variant,
    ak_softmax_backward_subgroup_variant, ak_softmax_backward_portable_variant;
extern const ak_candidate_row ak_softmax_candidates[];

#endif
