/* Runs a plan's own softmax backward program on a few rows that fill a segment, as
 * softmax_self_test.c does. The formula needs no real softmax for its input. */
#include <math.h>

#include "ops/common/trial.h"
#include "ops/softmax/plan.h"

enum {
    ROW_COUNT = 5,
    Y_SEED = 0,
    DY_SEED = 1
};

/* The rows of dy come first and become dx. Those of y follow. */
static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const ak_softmax_design *design = user;
    const uint64_t row_bytes = ak_dtype_bytes(design->desc.dtype, design->segment_width);
    const ak_operand dy = {buffer, 0, {0, 0, row_bytes}};
    const ak_operand y = {buffer, ROW_COUNT * row_bytes, {0, 0, row_bytes}};
    const ak_softmax_call call = {
        .operands = {[SOFTMAX_Y] = y, [SOFTMAX_DY] = dy, [SOFTMAX_DX] = dy},
        .sizes = {1, 1, ROW_COUNT, design->segment_width},
    };
    return ak_softmax_schedule(design, &call, sink);
}

static ak_status check_row(const ak_softmax_design *design, const uint8_t *dx, uint32_t row)
{
    const uint32_t width = design->segment_width;
    const bool is_log = design->desc.flags & AK_SOFTMAX_LOG;
    double sum = 0;
    for (uint32_t column = 0; column < width; column++)
        sum += ak_trial_value(DY_SEED, row, column) *
               (is_log ? 1 : ak_trial_value(Y_SEED, row, column));
    for (uint32_t column = 0; column < width; column++) {
        const double y = ak_trial_value(Y_SEED, row, column);
        const double dy = ak_trial_value(DY_SEED, row, column);
        const double expected = design->desc.scale * (is_log ? dy - exp(y) * sum : y * (dy - sum));
        const double limit = fabs(expected) * 0x1p-7 + 0x1p-14;
        AK_TRY(
            ak_trial_expect(dx, design->desc.dtype, (size_t)row * width + column, expected, limit));
    }
    return AK_OK;
}

ak_status ak_softmax_backward_self_test(const ak_plan *plan, uint32_t program_index)
{
    (void)program_index;
    ak_softmax_design design = *(const ak_softmax_design *)plan->design;
    design.desc.scale = 0x1p-4F; /* keeps the widest segment's results within f16 */
    const size_t row_bytes = ak_dtype_bytes(design.desc.dtype, design.segment_width);
    const size_t tensor_bytes = ROW_COUNT * row_bytes;
    uint8_t *memory = ak_allocate(2, tensor_bytes);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    for (uint32_t row = 0; row < ROW_COUNT; row++) {
        uint8_t *dy = memory + row * row_bytes;
        ak_trial_write_row(dy, design.desc.dtype, DY_SEED, row, design.segment_width);
        ak_trial_write_row(dy + tensor_bytes, design.desc.dtype, Y_SEED, row, design.segment_width);
    }
    ak_status status =
        ak_trial_run(plan->device, plan->programs, memory, 2 * tensor_bytes, emit, &design);
    for (uint32_t row = 0; row < ROW_COUNT && status == AK_OK; row++)
        status = check_row(&design, memory, row);
    ak_free(memory);
    return status;
}
