/* Runs a plan's own program on a square as wide as a tile, of two steps, and checks it on the host.
 */
#include <math.h>

#include "ops/common/trial.h"
#include "ops/matmul/plan.h"

typedef struct self_test {
    ak_matmul_design design;
    ak_matmul_call call;
} self_test;

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const self_test *test = user;
    ak_matmul_call call = test->call;
    for (uint32_t view = 0; view < MATMUL_VIEW_COUNT; view++)
        call.operands[view].buffer = buffer;
    return ak_matmul_schedule(&test->design, &call, sink);
}

static bool is_deep(const ak_matmul_desc *desc, uint32_t view)
{
    return view == MATMUL_A ? !(desc->flags & AK_MATMUL_A_TRANSPOSED)
                            : desc->flags & AK_MATMUL_B_TRANSPOSED;
}

static float operand_value(const ak_matmul_desc *desc, uint32_t view, uint32_t side, uint32_t depth)
{
    return is_deep(desc, view) ? ak_trial_value(view, side, depth)
                               : ak_trial_value(view, depth, side);
}

static ak_status check_product(const self_test *test, const uint8_t *product)
{
    const ak_matmul_desc *desc = &test->design.desc;
    const uint32_t side = test->design.tile_columns;
    for (uint32_t index = 0; index < side * side; index++) {
        double sum = 0;
        for (uint32_t depth = 0; depth < test->call.depth; depth++)
            sum += operand_value(desc, MATMUL_A, index / side, depth) *
                   operand_value(desc, MATMUL_B, index % side, depth);
        /* The sum is exact in f32, and is then rounded once. */
        AK_TRY(ak_trial_expect(product, desc->out_dtype, index, sum, fabs(sum) * 0x1p-7 + 0x1p-10));
    }
    return AK_OK;
}

ak_status ak_matmul_self_test(const ak_plan *plan, uint32_t program_index)
{
    (void)program_index;
    self_test test = {.design = *(const ak_matmul_design *)plan->design};
    const ak_matmul_desc *desc = &test.design.desc;
    const uint32_t side = test.design.tile_columns, depth = 2 * test.design.step_depth;
    const size_t operand_bytes = ak_dtype_bytes(desc->dtype, (uint64_t)side * depth);
    const size_t row_bytes = ak_dtype_bytes(desc->out_dtype, side);
    const size_t size_bytes = 2 * operand_bytes + side * row_bytes;
    test.design.desc.scale = 1;
    test.call =
        (ak_matmul_call){.operands[MATMUL_OUT] = {NULL, 2 * operand_bytes, {0, 0, row_bytes}},
                         .batch_count = 1,
                         .head_count = 1,
                         .row_count = side,
                         .column_count = side,
                         .depth = depth};
    uint8_t *memory = ak_allocate(size_bytes, 1);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    for (uint32_t view = MATMUL_A; view <= MATMUL_B; view++) {
        const uint32_t width = is_deep(desc, view) ? depth : side;
        const size_t stride = ak_dtype_bytes(desc->dtype, width);
        test.call.operands[view] = (ak_operand){NULL, view * operand_bytes, {0, 0, stride}};
        for (uint32_t row = 0; row < side * depth / width; row++)
            ak_trial_write_row(memory + view * operand_bytes + row * stride, desc->dtype, view, row,
                               width);
    }
    ak_status status = ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, &test);
    if (status == AK_OK)
        status = check_product(&test, memory + 2 * operand_bytes);
    ak_free(memory);
    return status;
}
