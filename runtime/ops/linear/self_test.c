/* Runs a plan's own matrix programs on one head, over a block and a bit, and checks them on the
 * host. */
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/common/trial.h"
#include "ops/linear/plan.h"

enum {
    EXTRA_TOKENS = 21
};

/* Memory holds the rows of Q, K, V, one unused tensor and the output, and then the workspace. */
static uint64_t row_bytes(const ak_linear_attention_desc *desc)
{
    return ak_round_up(ak_dtype_bytes(desc->dtype, AK_MAX(desc->head_size, desc->value_head_size)),
                       16);
}

static uint64_t start_of(const ak_linear_attention_desc *desc, uint32_t tensor)
{
    return (uint64_t)tensor * desc->max_length * row_bytes(desc);
}

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const ak_linear_design *design = user;
    const ak_linear_attention_desc *desc = &design->desc;
    ak_linear_call call = {.batch = 1, .length = desc->max_length, .skips_rescue = true};
    for (uint32_t tensor = AK_LINEAR_Q; tensor <= AK_LINEAR_OUT; tensor++)
        if (tensor != AK_LINEAR_DOUT)
            call.operands[tensor] =
                (ak_operand){buffer, start_of(desc, tensor), {0, 0, row_bytes(desc)}};
    call.operands[AK_LINEAR_WORKSPACE] =
        (ak_operand){buffer, .offset_bytes = start_of(desc, AK_LINEAR_OUT + 1)};
    return ak_linear_schedule(design, &call, sink);
}

static double feature(uint32_t tensor, uint32_t token, uint32_t channel)
{
    const double x = ak_trial_value(tensor, token, channel);
    return x > 0 ? x + 1 : exp(x);
}

/* `state` has a row for each channel, whose last column is the norm. */
static ak_status check_token(const ak_linear_attention_desc *desc, uint32_t token, double *state,
                             const uint8_t *out)
{
    const uint32_t size = desc->value_head_size;
    double values[AK_MAX_HEAD_SIZE + 1], sums[AK_MAX_HEAD_SIZE + 1] = {0};
    for (uint32_t column = 0; column <= size; column++)
        values[column] = column < size ? ak_trial_value(AK_LINEAR_V, token, column) : 1;
    for (uint32_t channel = 0; channel < desc->head_size; channel++, state += size + 1) {
        const double q = feature(AK_LINEAR_Q, token, channel),
                     k = feature(AK_LINEAR_K, token, channel);
        for (uint32_t column = 0; column <= size; column++) {
            state[column] += k * values[column];
            sums[column] += q * state[column];
        }
    }
    /* A few roundings of a mean of values up to 2, in the coarsest type. */
    for (uint32_t column = 0; column < size; column++)
        AK_TRY(ak_trial_expect(out, desc->dtype, column, sums[column] / sums[size], 0x1p-6));
    return AK_OK;
}

ak_status ak_linear_self_test(const ak_plan *plan, uint32_t program_index)
{
    if (program_index == 0)
        return AK_OK; /* the recurrence relies on nothing */
    ak_linear_design design = *(const ak_linear_design *)plan->design;
    ak_linear_attention_desc *desc = &design.desc;
    desc->head_count = 1;
    desc->max_length = design.block_tokens + EXTRA_TOKENS;
    desc->shift = 0;
    const ak_linear_layout layout = ak_linear_lay_out(&design, 1, desc->max_length);
    const size_t size_bytes =
        start_of(desc, AK_LINEAR_OUT + 1) + layout.all_slot_bytes + layout.all_row_bytes;
    uint8_t *memory = ak_allocate(size_bytes, 1);
    double *state =
        ak_allocate((size_t)desc->head_size * (desc->value_head_size + 1), sizeof *state);
    ak_status status = AK_ERROR_OUT_OF_MEMORY;
    if (memory && state) {
        for (uint32_t row = 0; row < 3 * desc->max_length; row++)
            ak_trial_write_row(memory + row * row_bytes(desc), desc->dtype, row / desc->max_length,
                               row % desc->max_length,
                               AK_MAX(desc->head_size, desc->value_head_size));
        status = ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, &design);
    }
    for (uint32_t token = 0; token < desc->max_length && status == AK_OK; token++)
        status = check_token(desc, token, state,
                             memory + start_of(desc, AK_LINEAR_OUT) + token * row_bytes(desc));
    ak_free(state);
    ak_free(memory);
    return status;
}
