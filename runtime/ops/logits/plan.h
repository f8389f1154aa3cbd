/* Plans cross-entropy and sampling, which walk the same chunks of the same logits. */
#ifndef AK_OPS_LOGITS_PLAN_H
#define AK_OPS_LOGITS_PLAN_H

#include <attnkit/logits.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "kernels/tile_shape.h"
#include "ops/logits/kernels/logits_args.h"

/* The tensors of a call, and then the parts of its workspace. */
typedef enum ak_logits_tensor {
    AK_LOGITS_INPUT,
    AK_LOGITS_HIDDEN,
    AK_LOGITS_WEIGHT,
    AK_LOGITS_TOKENS,
    AK_LOGITS_LOSS,
    AK_LOGITS_ROW_LOSSES,
    AK_LOGITS_REPORT,
    AK_LOGITS_DLOGITS,
    AK_LOGITS_DHIDDEN,
    AK_LOGITS_DWEIGHT,
    AK_LOGITS_WORKSPACE,
    AK_LOGITS_CHUNK,
    AK_LOGITS_DHIDDEN_SUMS,
    AK_LOGITS_DWEIGHT_SUMS,
    AK_LOGITS_SLOTS,
    AK_LOGITS_ROWS,
    AK_LOGITS_TOTALS,
    AK_LOGITS_OPERAND_COUNT
} ak_logits_tensor;

typedef struct ak_logits_design {
    ak_design base;
    ak_logits_desc desc; /* checked; completing the design settles the chunk */
    uint32_t row_program, projection_program;
    ak_operand parts[AK_LOGITS_OPERAND_COUNT]; /* of the workspace, with no buffer */
} ak_logits_design;

typedef struct ak_logits_call {
    ak_operand operands[AK_LOGITS_WORKSPACE + 1]; /* the last stride is the rows' */
    uint32_t row_count;
    float gradient_scale, temperature;
    uint64_t seed, row_offset;
} ak_logits_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_logits_design_complete(ak_design *base);

ak_status ak_logits_schedule(const ak_logits_design *design, const ak_logits_call *call,
                             const ak_launch_sink *sink);

extern const ak_variant ak_cross_entropy_portable_variant, ak_sample_portable_variant;

#endif
