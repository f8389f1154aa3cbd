/* Runs a plan's own program on a few rows that fill a segment, and checks it on the host. That
 * catches a subgroup that is narrower than its driver says. */
#include <math.h>

#include "ops/common/trial.h"
#include "ops/softmax/plan.h"

/* Memory holds the mask, the rows of x or dy, which become the result, and the rows of y. The
 * gradient's formula needs no real softmax for y. */
enum {
    ROW_COUNT = 5,
    MASK_BYTES = 16,
    X_SEED = 0, /* y's too */
    DY_SEED = 1
};

static bool is_backward(const ak_softmax_design *design)
{
    return design->base.variant->operation == AK_OP_SOFTMAX_BACKWARD;
}

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const ak_softmax_design *design = user;
    const uint64_t row_bytes = ak_dtype_bytes(design->desc.dtype, design->segment_width);
    const ak_operand rows = {buffer, MASK_BYTES, {0, 0, row_bytes}};
    ak_softmax_call call = {
        .operands = {[SOFTMAX_X] = rows, [SOFTMAX_OUT] = rows, [SOFTMAX_MASK] = {.buffer = buffer}},
        .sizes = {1, 1, ROW_COUNT, design->segment_width},
    };
    if (is_backward(design)) {
        call.operands[SOFTMAX_DY] = rows;
        call.operands[SOFTMAX_Y].offset_bytes += ROW_COUNT * row_bytes;
    }
    return ak_softmax_schedule(design, &call, sink);
}

static ak_status check_row(const ak_softmax_design *design, const uint8_t *rows, uint32_t row)
{
    const ak_softmax_desc *desc = &design->desc;
    const uint32_t width = design->segment_width;
    const bool is_log = desc->flags & AK_SOFTMAX_LOG;
    double sum = 0;
    for (uint32_t column = 0; column < width; column++) {
        const float x = ak_trial_value(X_SEED, row, column);
        sum +=
            is_backward(design) ? ak_trial_value(DY_SEED, row, column) * (is_log ? 1 : x) : expf(x);
    }
    for (uint32_t column = 0; column < width; column++) {
        const double x = ak_trial_value(X_SEED, row, column);
        const double dy = ak_trial_value(DY_SEED, row, column);
        double expected = desc->scale * (is_log ? dy - exp(x) * sum : x * (dy - sum));
        if (!is_backward(design))
            expected = is_log ? x - log(sum) : exp(x - log(sum));
        /* One rounding to the coarsest type, or f16's smallest normal, which drivers may flush. */
        const double least = desc->dtype == AK_F16 || is_backward(design) ? 0x1p-14 : 1e-6;
        AK_TRY(ak_trial_expect(rows, desc->dtype, (size_t)row * width + column, expected,
                               fabs(expected) * 0x1p-7 + least));
    }
    return AK_OK;
}

ak_status ak_softmax_self_test(const ak_plan *plan, uint32_t program_index)
{
    (void)program_index;
    ak_softmax_design design = *(const ak_softmax_design *)plan->design;
    const bool backward = is_backward(&design);
    design.desc.scale = backward ? 0x1p-4F : 1; /* keeps the widest segment's dx within f16 */
    const size_t row_bytes = ak_dtype_bytes(design.desc.dtype, design.segment_width);
    const size_t size_bytes = MASK_BYTES + row_bytes * 2 * ROW_COUNT;
    uint8_t *memory = ak_allocate(size_bytes, 1);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_trial_write_mask(memory, design.desc.mask_dtype);
    for (uint32_t row = 0; row < 2 * ROW_COUNT; row++)
        ak_trial_write_row(memory + MASK_BYTES + row * row_bytes, design.desc.dtype,
                           backward && row < ROW_COUNT ? DY_SEED : X_SEED, row % ROW_COUNT,
                           design.segment_width);
    ak_status status =
        ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, &design);
    for (uint32_t row = 0; row < ROW_COUNT && status == AK_OK; row++)
        status = check_row(&design, memory + MASK_BYTES, row);
    ak_free(memory);
    return status;
}
