/* Plans cross-entropy and sampling, which walk the same chunks of the same logits. */
#ifndef AK_OPS_LOGITS_LOGITS_H
#define AK_OPS_LOGITS_LOGITS_H

#include <attnkit/logits.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "kernels/tile_shape.h"
#include "ops/logits/kernels/logits_args.h"

/* The tensors of a call, and then the parts of its workspace. */
typedef enum ak_vocabulary_tensor {
    AK_VOCABULARY_LOGITS,
    AK_VOCABULARY_HIDDEN,
    AK_VOCABULARY_WEIGHT,
    AK_VOCABULARY_TOKENS,
    AK_VOCABULARY_LOSS,
    AK_VOCABULARY_ROW_LOSSES,
    AK_VOCABULARY_REPORT,
    AK_VOCABULARY_DLOGITS,
    AK_VOCABULARY_DHIDDEN,
    AK_VOCABULARY_DWEIGHT,
    AK_VOCABULARY_WORKSPACE,
    AK_VOCABULARY_CHUNK,
    AK_VOCABULARY_DHIDDEN_SUMS,
    AK_VOCABULARY_DWEIGHT_SUMS,
    AK_VOCABULARY_SLOTS,
    AK_VOCABULARY_ROWS,
    AK_VOCABULARY_TOTALS,
    AK_VOCABULARY_OPERAND_COUNT
} ak_vocabulary_tensor;

typedef struct ak_vocabulary_design {
    ak_design base;
    ak_logits_desc desc; /* checked; completing the design settles the chunk */
    uint32_t row_program, projection_program;
    ak_operand parts[AK_VOCABULARY_OPERAND_COUNT]; /* of the workspace, with no buffer */
} ak_vocabulary_design;

typedef struct ak_vocabulary_call {
    ak_operand operands[AK_VOCABULARY_WORKSPACE + 1]; /* the last stride is the rows' */
    uint32_t row_count;
    float gradient_scale, temperature;
    uint64_t seed, row_offset;
} ak_vocabulary_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_vocabulary_design_complete(ak_design *base);

ak_status ak_vocabulary_schedule(const ak_vocabulary_design *design, const ak_vocabulary_call *call,
                                 const ak_step_sink *sink);

#endif
