/* Plans causal linear attention and its gradients. */
#ifndef AK_OPS_LINEAR_PLAN_H
#define AK_OPS_LINEAR_PLAN_H

#include <attnkit/linear_attention.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "kernels/tile_shape.h"
#include "ops/linear/kernels/linear_args.h"

/* The tensors of a call. Each state is followed by its norm. */
typedef enum ak_linear_tensor {
    AK_LINEAR_Q,
    AK_LINEAR_K,
    AK_LINEAR_V,
    AK_LINEAR_DOUT,
    AK_LINEAR_OUT,
    AK_LINEAR_DQ,
    AK_LINEAR_DK,
    AK_LINEAR_DV,
    AK_LINEAR_STATE,
    AK_LINEAR_NORM,
    AK_LINEAR_FINAL_STATE,
    AK_LINEAR_FINAL_NORM,
    AK_LINEAR_DFINAL_STATE,
    AK_LINEAR_DFINAL_NORM,
    AK_LINEAR_DSTATE,
    AK_LINEAR_DNORM,
    AK_LINEAR_WORKSPACE,
    AK_LINEAR_TENSOR_COUNT
} ak_linear_tensor;

/* Counted from a variant's first tunable that is not of AK_MATRIX_TUNABLES. */
enum {
    AK_LINEAR_PARTS,
    AK_LINEAR_STAGE_TOKENS,
    AK_LINEAR_SUBGROUPS, /* the rest are for matrix units */
    AK_LINEAR_KEYS,
    AK_LINEAR_BLOCK_TOKENS,
    AK_LINEAR_VALUE_ORDER /* only of cooperative matrices */
};

/* Matrix units add these to the first program, the recurrence. */
enum {
    AK_LINEAR_SUMS_PROGRAM = 1,
    AK_LINEAR_PRODUCT_PROGRAM
};

typedef struct ak_linear_design {
    ak_design base;
    ak_linear_attention_desc desc; /* checked, with every default filled in */
    uint32_t strip_columns;        /* of the recurrence */
    uint32_t launch_tokens;
    uint32_t block_tokens;   /* between two slots; 0 when there is only the recurrence */
    uint32_t matrix_columns; /* of one group; 0 without matrix units */
    uint32_t tile_rows[AK_LINEAR_PRODUCT_PROGRAM + 1]; /* by program */
} ak_linear_design;

typedef struct ak_linear_call {
    ak_operand operands[AK_LINEAR_TENSOR_COUNT];
    uint32_t batch, length;
    bool skips_rescue; /* which would hide a faulty kernel from the self-test */
} ak_linear_call;

/* Where a call's intermediate results lie in the workspace: the slots, then the weighed rows or
 * the words of LINEAR_SPOILT. */
typedef struct ak_linear_layout {
    uint64_t slot_bytes, head_slot_bytes, all_slot_bytes;
    uint64_t row_bytes, head_row_bytes, all_row_bytes;
} ak_linear_layout;

bool ak_linear_is_chunked(const ak_linear_design *design);
uint32_t *ak_linear_tunable(ak_linear_design *design, uint32_t tunable);
ak_linear_layout ak_linear_lay_out(const ak_linear_design *design, uint32_t batch, uint32_t length);

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_linear_design_complete(ak_design *base);
ak_status ak_linear_add_matrix_programs(ak_linear_design *design);

ak_status ak_linear_schedule(const ak_linear_design *design, const ak_linear_call *call,
                             const ak_launch_sink *sink);

ak_status ak_linear_self_test(const ak_plan *plan, uint32_t program_index);

extern const ak_variant ak_linear_matrix_variant, ak_linear_wmma_variant, ak_linear_chunked_variant,
    ak_linear_cumsum_variant, ak_linear_wmma_emulated_variant;
extern const ak_candidate_row ak_linear_candidates[];

#endif
