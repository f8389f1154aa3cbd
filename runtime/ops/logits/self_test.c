/* Runs a plan's own programs on one small chunk, and checks the results on the host. */
#include <math.h>

#include "ops/common/trial.h"
#include "ops/logits/plan.h"

enum {
    SIDE = 48, /* the rows, the vocabulary and the hidden size */
    ROW_BYTES = 4 * SIDE
};

typedef struct self_test {
    ak_logits_design design;
    ak_logits_call call;
    double logits[SIDE][SIDE], gradient[SIDE][SIDE];
    uint32_t best[SIDE];
    double loss;
} self_test;

static ak_status emit(const void *user, ak_buffer *buffer, const ak_launch_sink *sink)
{
    const self_test *test = user;
    ak_logits_call call = test->call;
    for (uint32_t tensor = 0; tensor <= AK_LOGITS_WORKSPACE; tensor++)
        call.operands[tensor].buffer = call.operands[tensor].stride_bytes[2] ? buffer : NULL;
    return ak_logits_schedule(&test->design, &call, sink);
}

static uint32_t target_of(uint32_t row)
{
    return 7 * row % SIDE;
}

/* The logits are exact in f32, so the first maximum is certain. */
static void solve(self_test *test)
{
    for (uint32_t row = 0; row < SIDE; row++) {
        double *logits = test->logits[row], sum = 0;
        for (uint32_t token = 0; token < SIDE; token++) {
            logits[token] =
                ak_trial_dot(AK_LOGITS_HIDDEN, row, AK_F32, AK_LOGITS_WEIGHT, token, SIDE);
            sum += exp(logits[token]);
            if (logits[token] > logits[test->best[row]])
                test->best[row] = token;
        }
        test->loss += (log(sum) - logits[target_of(row)]) / SIDE;
        for (uint32_t token = 0; token < SIDE; token++)
            test->gradient[row][token] = exp(logits[token]) / sum - (token == target_of(row));
    }
}

static ak_status check_gradient(const self_test *test, const uint8_t *memory, uint32_t tensor)
{
    const bool is_hidden = tensor == AK_LOGITS_DHIDDEN;
    for (uint32_t index = 0; index < SIDE * SIDE; index++) {
        const uint32_t row = index / SIDE, column = index % SIDE;
        double sum = 0, magnitude = 0;
        for (uint32_t i = 0; i < SIDE; i++) {
            const double term =
                is_hidden ? test->gradient[row][i] * ak_trial_value(AK_LOGITS_WEIGHT, i, column)
                          : test->gradient[i][row] * ak_trial_value(AK_LOGITS_HIDDEN, i, column);
            sum += term;
            magnitude += fabs(term);
        }
        AK_TRY(ak_trial_expect(memory + test->call.operands[tensor].offset_bytes +
                                   (size_t)row * ROW_BYTES,
                               test->design.desc.dtype, column, sum, magnitude * 0x1p-6 + 0x1p-10));
    }
    return AK_OK;
}

static ak_status check_results(const self_test *test, const uint8_t *memory)
{
    const ak_operand *at = test->call.operands;
    if (!test->design.is_fused) {
        const uint32_t *tokens = (const uint32_t *)(memory + at[AK_LOGITS_TOKENS].offset_bytes);
        for (uint32_t row = 0; row < SIDE; row++)
            AK_TRY(ak_trial_expect(&(float){(float)tokens[row]}, AK_F32, 0, test->best[row], 0));
        return AK_OK;
    }
    AK_TRY(ak_trial_expect(memory + at[AK_LOGITS_LOSS].offset_bytes, AK_F32, 0, test->loss, 1e-3));
    if (!(test->design.desc.flags & AK_LOGITS_GRADIENTS))
        return AK_OK;
    AK_TRY(check_gradient(test, memory, AK_LOGITS_DHIDDEN));
    return check_gradient(test, memory, AK_LOGITS_DWEIGHT);
}

/* Every tensor has room for SIDE rows of f32, and the workspace follows them. */
static void place_tensors(self_test *test)
{
    const bool has_gradients = test->design.desc.flags & AK_LOGITS_GRADIENTS;
    const uint32_t strides[AK_LOGITS_WORKSPACE + 1] = {
        [AK_LOGITS_HIDDEN] = ROW_BYTES,
        [AK_LOGITS_WEIGHT] = ROW_BYTES,
        [AK_LOGITS_TOKENS] = 4,
        [AK_LOGITS_LOSS] = 4 * test->design.is_fused,
        [AK_LOGITS_DHIDDEN] = ROW_BYTES * has_gradients,
        [AK_LOGITS_DWEIGHT] = ROW_BYTES * has_gradients,
        [AK_LOGITS_WORKSPACE] = 1,
    };
    for (uint32_t tensor = 0; tensor <= AK_LOGITS_WORKSPACE; tensor++)
        test->call.operands[tensor] =
            (ak_operand){NULL, (uint64_t)tensor * SIDE * ROW_BYTES, {0, 0, strides[tensor]}};
}

static ak_status run_test(const ak_plan *plan, self_test *test)
{
    const ak_operand *at = test->call.operands;
    const size_t size_bytes =
        at[AK_LOGITS_WORKSPACE].offset_bytes + test->design.base.workspace_bytes;
    uint8_t *memory = ak_allocate(size_bytes, 1);
    if (!memory)
        return AK_ERROR_OUT_OF_MEMORY;
    for (uint32_t row = 0; row < SIDE; row++) {
        for (uint32_t tensor = AK_LOGITS_HIDDEN; tensor <= AK_LOGITS_WEIGHT; tensor++)
            ak_trial_write_row(memory + at[tensor].offset_bytes + (size_t)row * ROW_BYTES,
                               test->design.desc.dtype, tensor, row, SIDE);
        ((uint32_t *)(memory + at[AK_LOGITS_TOKENS].offset_bytes))[row] = target_of(row);
    }
    ak_status status = ak_trial_run(plan->device, plan->programs, memory, size_bytes, emit, test);
    if (status == AK_OK)
        status = check_results(test, memory);
    ak_free(memory);
    return status;
}

ak_status ak_logits_self_test(const ak_plan *plan, uint32_t program_index)
{
    const ak_logits_design *design = (const ak_logits_design *)plan->design;
    if (program_index == design->row_program)
        return AK_OK; /* it is portable, and must not take the blame for a product */
    self_test *test = ak_allocate(1, sizeof *test);
    if (!test)
        return AK_ERROR_OUT_OF_MEMORY;
    test->design = *design;
    ak_logits_desc *desc = &test->design.desc;
    desc->vocabulary_size = desc->hidden_size = desc->max_rows = SIDE;
    desc->chunk_rows = desc->chunk_columns = SIDE;
    ak_logits_lay_out(&test->design);
    test->call = (ak_logits_call){.row_count = SIDE, .gradient_scale = SIDE};
    place_tensors(test);
    solve(test);
    const ak_status status = run_test(plan, test);
    ak_free(test);
    return status;
}
