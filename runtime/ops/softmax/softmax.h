/* Plans softmax and log-softmax, forward and backward. */
#ifndef AK_OPS_SOFTMAX_SOFTMAX_H
#define AK_OPS_SOFTMAX_SOFTMAX_H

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
    uint32_t mask_step;
} ak_softmax_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_softmax_design_complete(ak_softmax_design *design);

ak_status ak_softmax_schedule(const ak_softmax_design *design, const ak_softmax_call *call,
                              const ak_step_sink *sink);

#endif
