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
    AK_LOGITS_COUNTED, /* the hidden states of a chunk, with zeros in ignored rows */
    AK_LOGITS_SLOTS,
    AK_LOGITS_ROWS,
    AK_LOGITS_TOTALS,
    AK_LOGITS_OPERAND_COUNT
} ak_logits_tensor;

typedef struct ak_logits_design {
    ak_design base;
    ak_logits_desc desc; /* checked; completing the design settles the chunk */
    bool on_matrix_units;
    bool is_fused; /* the products summarise and differentiate the logits that they make */
    uint32_t row_program, job_programs[JOB_COUNT];
    uint32_t tile_rows, tile_columns;          /* of a product */
    uint32_t summary_columns;                  /* of a chunk in the first sweep */
    uint32_t segment_columns;                  /* the logits of a chunk's row that share a slot */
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

/* The last step of that: gives the parts of the workspace their places. */
void ak_logits_lay_out(ak_logits_design *design);

ak_status ak_logits_schedule(const ak_logits_design *design, const ak_logits_call *call,
                             const ak_launch_sink *sink);

/* Checks a program of products on the device. */
ak_status ak_logits_self_test(const ak_plan *plan, uint32_t program_index);

extern const ak_variant ak_cross_entropy_matrix_variant, ak_cross_entropy_wmma_variant,
    ak_cross_entropy_portable_variant, ak_cross_entropy_wmma_emulated_variant;
extern const ak_variant ak_sample_matrix_variant, ak_sample_wmma_variant,
    ak_sample_portable_variant, ak_sample_wmma_emulated_variant;

#endif
