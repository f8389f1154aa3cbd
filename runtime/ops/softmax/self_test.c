/* Runs a plan's own softmax program on a few rows that fill a segment, and checks it on the host.
 * That catches a subgroup that is narrower than its driver says. */
#include <math.h>

#include "ops/common/trial.h"
#include "ops/softmax/plan.h"

enum {
    ROW_COUNT = 5,
    MASK_BYTES = 16 /* the rows follow the mask, and are normalised in place */
};

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const ak_softmax_design *design = user;
    const uint64_t row_bytes = ak_dtype_bytes(design->desc.dtype, design->segment_width);
    const ak_operand rows = {buffer, MASK_BYTES, {0, 0, row_bytes}};
    const ak_softmax_call call = {
        .operands = {[SOFTMAX_X] = rows, [SOFTMAX_OUT] = rows, [SOFTMAX_MASK] = {.buffer = buffer}},
        .sizes = {1, 1, ROW_COUNT, design->segment_width},
    };
    return ak_softmax_schedule(design, &call, sink);
}

static ak_status check_row(const ak_softmax_design *design, const uint8_t *rows, uint32_t row)
{
    const uint32_t width = design->segment_width;
    double sum = 0;
    for (uint32_t column = 0; column < width; column++)
        sum += expf(ak_trial_value(0, row, column));
    for (uint32_t column = 0; column < width; column++) {
        const double logarithm = ak_trial_value(0, row, column) - log(sum);
        const double expected = design->desc.flags & AK_SOFTMAX_LOG ? logarithm : exp(logarithm);
        /* One rounding to the coarsest type, or f16's smallest normal, which drivers may flush. */
        const double limit =
            fabs(expected) * 0x1p-7 + (design->desc.dtype == AK_F16 ? 0x1p-14 : 1e-6);
        AK_TRY(ak_trial_expect(rows, design->desc.dtype, (size_t)row * width + column, expected,
                               limit));
    }
    return AK_OK;
}

ak_status ak_softmax_self_test(const ak_plan *plan, uint32_t program_index)
{
    (void)program_index;
    ak_softmax_design design = *(const ak_softmax_design *)plan->design;
    design.desc.scale = 1;
    const size_t row_bytes = ak_dtype_bytes(design.desc.dtype, design.segment_width);
    const size_t size_bytes = MASK_BYTES + ROW_COUNT * row_bytes;
    uint8_t *memory = ak_allocate(size_bytes, 1);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_trial_write_mask(memory, design.desc.mask_dtype);
    for (uint32_t row = 0; row < ROW_COUNT; row++)
        ak_trial_write_row(memory + MASK_BYTES + row * row_bytes, design.desc.dtype, 0, row,
                           design.segment_width);
    ak_status status =
        ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, &design);
    for (uint32_t row = 0; row < ROW_COUNT && status == AK_OK; row++)
        status = check_row(&design, memory + MASK_BYTES, row);
    ak_free(memory);
    return status;
}
