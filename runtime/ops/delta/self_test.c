/* Runs a plan's own programs on one head, over a chunk and a bit, and checks them on the host. */
#include <math.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ops/common/trial.h"
#include "ops/delta/plan.h"

/* Memory holds the rows of Q, K, V and the output, one row of gates, beta, and the workspace. */
enum {
    TOKENS = 37,
    ROW_BYTES = sizeof(float) * AK_DELTA_RULE_MAX_HEAD_SIZE,
    TENSOR_BYTES = TOKENS * ROW_BYTES,
    OUT_START = 3 * TENSOR_BYTES,
    GATES_START = OUT_START + TENSOR_BYTES,
    BETA_START = GATES_START + ROW_BYTES,
    WORKSPACE_START = BETA_START + ROW_BYTES
};

static const float gate = -0.0625F, beta = 0.5F;

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    ak_delta_call call = {
        .operands = {[DELTA_OUT] = {buffer, OUT_START, {0, 0, ROW_BYTES}},
                     [DELTA_G] = {buffer, .offset_bytes = GATES_START},
                     [DELTA_BETA] = {buffer, .offset_bytes = BETA_START},
                     [AK_DELTA_WORKSPACE] = {buffer, .offset_bytes = WORKSPACE_START}},
        .batch = 1,
        .length = ((const ak_delta_design *)user)->desc.max_length,
        .skips_rescue = true,
    };
    for (uint32_t view = DELTA_Q; view <= DELTA_V; view++)
        call.operands[view] = (ak_operand){buffer, view * TENSOR_BYTES, {0, 0, ROW_BYTES}};
    return ak_delta_schedule(user, &call, sink);
}

static void normalise(uint32_t view, uint32_t token, uint32_t size, double *row)
{
    const double norm = sqrt(ak_trial_dot(view, token, AK_F32, view, token, size) + 1e-6);
    for (uint32_t channel = 0; channel < size; channel++)
        row[channel] = ak_trial_value(view, token, channel) / norm;
}

static ak_status check_token(const ak_delta_rule_desc *desc, uint32_t token, double *state,
                             const uint8_t *out)
{
    double q[AK_DELTA_RULE_MAX_HEAD_SIZE], k[AK_DELTA_RULE_MAX_HEAD_SIZE];
    normalise(DELTA_Q, token, desc->head_size, q);
    normalise(DELTA_K, token, desc->head_size, k);
    const double decay = expf(gate);
    for (uint32_t column = 0; column < desc->value_head_size; column++, state += desc->head_size) {
        double update = ak_trial_value(DELTA_V, token, column), recalled = 0, result = 0,
               squares = 0;
        for (uint32_t channel = 0; channel < desc->head_size; channel++) {
            state[channel] *= decay;
            recalled += k[channel] * state[channel];
        }
        if (desc->flags & AK_DELTA_RULE_BETA)
            update = beta * (update - recalled);
        for (uint32_t channel = 0; channel < desc->head_size; channel++) {
            state[channel] += k[channel] * update;
            result += q[channel] * state[channel];
            squares += state[channel] * state[channel];
        }
        /* Many roundings to the coarsest type, and still far less than a misplaced element. */
        const double limit = 0x1p-4 * (1 + sqrt(squares / desc->head_size));
        AK_TRY(ak_trial_expect(out, desc->dtype, column, result, limit));
    }
    return AK_OK;
}

ak_status ak_delta_self_test(const ak_plan *plan, uint32_t program_index)
{
    ak_delta_design design = *(const ak_delta_design *)plan->design;
    ak_delta_rule_desc *desc = &design.desc;
    desc->flags = (desc->flags | AK_DELTA_RULE_NORMALIZE) & ~(uint32_t)AK_DELTA_RULE_PACKED;
    desc->head_count = desc->key_head_count = desc->max_batch = 1;
    desc->max_length =
        design.has_step && program_index == design.programs[AK_DELTA_STEP] ? 1 : TOKENS;
    desc->scale = 1;
    design.short_tokens = program_index == design.programs[AK_DELTA_SCAN] ? TOKENS : 0;
    const size_t size_bytes = WORKSPACE_START + ak_delta_workspace_bytes(&design);
    uint8_t *memory = ak_allocate(size_bytes, 1);
    double *state = ak_allocate((size_t)desc->head_size * desc->value_head_size, sizeof *state);
    ak_status status = AK_ERROR_OUT_OF_MEMORY;
    if (memory && state) {
        for (uint32_t row = 0; row < 3 * TOKENS; row++)
            ak_trial_write_row(memory + row * ROW_BYTES, desc->dtype, row / TOKENS, row % TOKENS,
                               AK_DELTA_RULE_MAX_HEAD_SIZE);
        float *gates = (float *)(memory + GATES_START);
        for (uint32_t index = 0; index <= AK_DELTA_RULE_MAX_HEAD_SIZE; index++)
            gates[index] = index < AK_DELTA_RULE_MAX_HEAD_SIZE ? gate : beta;
        status = ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, &design);
    }
    for (uint32_t token = 0; token < desc->max_length && status == AK_OK; token++)
        status = check_token(desc, token, state, memory + OUT_START + token * ROW_BYTES);
    ak_free(state);
    ak_free(memory);
    return status;
}
