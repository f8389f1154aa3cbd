/* Plans matrix products. */
#ifndef AK_OPS_MATMUL_PLAN_H
#define AK_OPS_MATMUL_PLAN_H

#include <attnkit/matmul.h>

#include "kernels/common.h"
#include "plan/design.h"

#include "ops/matmul/kernels/matmul_args.h"

typedef struct ak_matmul_design {
    ak_design base;
    ak_matmul_desc desc; /* checked, with every default filled in */
    uint32_t tile_rows, tile_columns;
    uint32_t step_depth;
    uint32_t step_iterations; /* at most this many loop iterations in one thread for each step */
} ak_matmul_design;

/* A checked call, with its rank raised to 4. */
typedef struct ak_matmul_call {
    ak_operand operands[MATMUL_VIEW_COUNT];
    uint32_t batch_count, head_count;
    uint32_t row_count, column_count, depth;
} ak_matmul_call;

/* Completes a design whose base inputs and `desc` are set. */
ak_status ak_matmul_design_complete(ak_design *base);

ak_status ak_matmul_schedule(const ak_matmul_design *design, const ak_matmul_call *call,
                             const ak_launch_sink *sink);

/* Checks the program on the device. */
ak_status ak_matmul_self_test(const ak_plan *plan, uint32_t program_index);

extern const ak_variant ak_matmul_matrix_variant, ak_matmul_wmma_variant,
    ak_matmul_portable_variant, ak_matmul_wmma_emulated_variant;

#endif
