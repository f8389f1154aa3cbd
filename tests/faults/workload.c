#include "faults/workload.h"

#include <attnkit/delta_rule.h>
#include <attnkit/linear_attention.h>
#include <attnkit/logits.h>
#include <attnkit/matmul.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"

enum {
    ROWS = 24, /* more than decoding takes */
    WIDTH = 8,
    ELEMENTS = ROWS * WIDTH,
    SLOT_BYTES = 1024,
    F16_ONE = 0x3c00
};

typedef enum slot {
    ONES_F32,
    ONES_F16,
    ZEROS,
    ANSWER,
    SPARE, /* four outputs that nobody looks at */
    WORKSPACE = SPARE + 4
} slot;

const void *workload_start(void)
{
    static _Thread_local union {
        unsigned char bytes[WORKLOAD_BYTES / SLOT_BYTES][SLOT_BYTES];
        float f32[WORKLOAD_BYTES / SLOT_BYTES][SLOT_BYTES / 4];
        uint16_t f16[WORKLOAD_BYTES / SLOT_BYTES][SLOT_BYTES / 2];
    } start;
    for (size_t index = 0; index < ELEMENTS; index++) {
        start.f32[ONES_F32][index] = 1;
        start.f16[ONES_F16][index] = F16_ONE;
    }
    memset(start.bytes[ANSWER], 0xff, SLOT_BYTES);
    return &start;
}

bool workload_is_right(const workload *work, const void *contents)
{
    const char *answers = (const char *)contents + ANSWER * SLOT_BYTES;
    for (size_t index = 0; index < work->answer_count; index++) {
        float value = 0;
        uint16_t bits = 0;
        memcpy(&value, answers + index * sizeof value, sizeof value);
        memcpy(&bits, answers + index * sizeof bits, sizeof bits);
        if (work->answer_dtype == AK_F16) /* in steps of the spacing above 1 */
            value = 1 + (float)(bits - F16_ONE) / 1024;
        if (!(fabsf(value - work->answer) <= 2e-3f))
            return false;
    }
    return true;
}

/* Each of these needs `buffer` in scope. */
#define TENSOR(type, place, ...)                                            \
    (&(const ak_tensor){.struct_size = sizeof(ak_tensor),                   \
                        .dtype = (type),                                    \
                        .buffer = buffer,                                   \
                        .offset_bytes = (uint64_t)(place)*SLOT_BYTES,       \
                        .rank = sizeof((int[]){__VA_ARGS__}) / sizeof(int), \
                        .sizes = {__VA_ARGS__}})
#define HEADS(type, place) TENSOR(type, place, 1, 1, ROWS, WIDTH)
#define MATRIX(place) TENSOR(AK_F32, place, ROWS, WIDTH)
#define WITH_WORKSPACE .workspace = buffer, .workspace_offset_bytes = WORKSPACE * SLOT_BYTES

/* ---- Attention. It is f16, which matrix units take. ---- */

static const ak_attention_desc attention_desc = {.struct_size = sizeof attention_desc,
                                                 .dtype = AK_F16,
                                                 .head_count = 1,
                                                 .head_size = WIDTH,
                                                 .min_q_len = ROWS,
                                                 .max_q_len = ROWS,
                                                 .max_kv_len = ROWS};

static ak_status plan_attention(ak_device *device, ak_plan **plans)
{
    return ak_attention_plan(device, &attention_desc, NULL, &plans[0]);
}

static ak_status plan_backward(ak_device *device, ak_plan **plans)
{
    AK_TRY(plan_attention(device, plans));
    return ak_attention_backward_plan(device, &attention_desc, NULL, &plans[1]);
}

/* With a backward plan, the answer is dV. */
static ak_status run_attention(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_tensor *ones = HEADS(AK_F16, ONES_F16);
    const ak_attention_args forward = {.struct_size = sizeof forward,
                                       .q = ones,
                                       .k = ones,
                                       .v = ones,
                                       .out = HEADS(AK_F16, plans[1] ? SPARE : ANSWER),
                                       .stats =
                                           TENSOR(AK_F32, SPARE + 1, 1, 1, ROWS, AK_STATS_SIZE),
                                       WITH_WORKSPACE};
    const ak_attention_backward_args backward = {.struct_size = sizeof backward,
                                                 .forward = &forward,
                                                 .dout = ones,
                                                 .dq = HEADS(AK_F16, SPARE + 2),
                                                 .dk = HEADS(AK_F16, SPARE + 3),
                                                 .dv = HEADS(AK_F16, ANSWER),
                                                 WITH_WORKSPACE};
    AK_TRY(ak_attention_run(stream, plans[0], &forward));
    return plans[1] ? ak_attention_backward_run(stream, plans[1], &backward) : AK_OK;
}

static ak_status plan_kv_append(ak_device *device, ak_plan **plans)
{
    const ak_kv_append_desc desc = {.struct_size = sizeof desc, .dtype = AK_F32};
    return ak_kv_append_plan(device, &desc, NULL, plans);
}

static ak_status run_kv_append(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_kv_append_args args = {
        .struct_size = sizeof args, .k = HEADS(AK_F32, ONES_F32), .k_cache = HEADS(AK_F32, ANSWER)};
    return ak_kv_append_run(stream, plans[0], &args);
}

static ak_status plan_linear(ak_device *device, ak_plan **plans)
{
    const ak_linear_attention_desc desc = {.struct_size = sizeof desc,
                                           .dtype = AK_F32,
                                           .head_count = 1,
                                           .head_size = WIDTH,
                                           .max_length = ROWS};
    return ak_linear_attention_plan(device, &desc, NULL, plans);
}

static ak_status run_linear(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_tensor *ones = HEADS(AK_F32, ONES_F32);
    const ak_linear_attention_args args = {.struct_size = sizeof args,
                                           .q = ones,
                                           .k = ones,
                                           .v = ones,
                                           .out = HEADS(AK_F32, ANSWER),
                                           WITH_WORKSPACE};
    return ak_linear_attention_run(stream, plans[0], &args);
}

static ak_status plan_delta(ak_device *device, ak_plan **plans)
{
    const ak_delta_rule_desc desc = {.struct_size = sizeof desc,
                                     .flags = AK_DELTA_RULE_BETA | AK_DELTA_RULE_NORMALIZE,
                                     .dtype = AK_F32,
                                     .head_count = 1,
                                     .head_size = WIDTH,
                                     .max_length = ROWS,
                                     .scale = 1};
    return ak_delta_rule_plan(device, &desc, NULL, plans);
}

/* One key, which recalls its last value. */
static ak_status run_delta(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_tensor *ones = HEADS(AK_F32, ONES_F32);
    const ak_delta_rule_args args = {.struct_size = sizeof args,
                                     .q = ones,
                                     .k = ones,
                                     .v = ones,
                                     .g = TENSOR(AK_F32, ZEROS, 1, 1, ROWS, 1),
                                     .beta = TENSOR(AK_F32, ONES_F32, 1, 1, ROWS, 1),
                                     .out = HEADS(AK_F32, ANSWER),
                                     WITH_WORKSPACE};
    return ak_delta_rule_run(stream, plans[0], &args);
}

/* ---- Rows ---- */

static const ak_softmax_desc softmax_desc = {
    .struct_size = sizeof softmax_desc, .dtype = AK_F32, .max_width = WIDTH};

static ak_status plan_softmax(ak_device *device, ak_plan **plans)
{
    return ak_softmax_plan(device, &softmax_desc, NULL, plans);
}

static ak_status run_softmax(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_softmax_args args = {
        .struct_size = sizeof args, .x = MATRIX(ONES_F32), .out = MATRIX(ANSWER), WITH_WORKSPACE};
    return ak_softmax_run(stream, plans[0], &args);
}

static ak_status plan_softmax_backward(ak_device *device, ak_plan **plans)
{
    return ak_softmax_backward_plan(device, &softmax_desc, NULL, plans);
}

static ak_status run_softmax_backward(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_softmax_backward_args args = {.struct_size = sizeof args,
                                           .out = MATRIX(ONES_F32),
                                           .dout = MATRIX(ONES_F32),
                                           .dx = MATRIX(ANSWER),
                                           WITH_WORKSPACE};
    return ak_softmax_backward_run(stream, plans[0], &args);
}

static ak_status plan_matmul(ak_device *device, ak_plan **plans)
{
    const ak_matmul_desc desc = {.struct_size = sizeof desc, .dtype = AK_F32};
    return ak_matmul_plan(device, &desc, NULL, plans);
}

static ak_status run_matmul(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_matmul_args args = {.struct_size = sizeof args,
                                 .a = MATRIX(ONES_F32),
                                 .b = TENSOR(AK_F32, ONES_F32, WIDTH, WIDTH),
                                 .out = MATRIX(ANSWER)};
    return ak_matmul_run(stream, plans[0], &args);
}

static const ak_logits_desc logits_desc = {
    .struct_size = sizeof logits_desc, .dtype = AK_F32, .vocabulary_size = WIDTH, .max_rows = ROWS};

static ak_status plan_cross_entropy(ak_device *device, ak_plan **plans)
{
    return ak_cross_entropy_plan(device, &logits_desc, NULL, plans);
}

static ak_status run_cross_entropy(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_cross_entropy_args args = {.struct_size = sizeof args,
                                        .logits = MATRIX(ONES_F32),
                                        .targets = TENSOR(AK_I32, ZEROS, ROWS),
                                        .loss = TENSOR(AK_F32, ANSWER, 1),
                                        WITH_WORKSPACE};
    return ak_cross_entropy_run(stream, plans[0], &args);
}

static ak_status plan_sample(ak_device *device, ak_plan **plans)
{
    return ak_sample_plan(device, &logits_desc, NULL, plans);
}

/* The first maximum is token 0, which has the bits of the float 0. */
static ak_status run_sample(ak_stream *stream, ak_plan *const *plans, ak_buffer *buffer)
{
    const ak_sample_args args = {.struct_size = sizeof args,
                                 .flags = AK_SAMPLE_TEMPERATURE_SET,
                                 .logits = MATRIX(ONES_F32),
                                 .tokens = TENSOR(AK_I32, ANSWER, ROWS),
                                 WITH_WORKSPACE};
    return ak_sample_run(stream, plans[0], &args);
}

static const workload workloads[] = {
    {"attention", plan_attention, run_attention, AK_F16, ELEMENTS, 1},
    {"attention-backward", plan_backward, run_attention, AK_F16, ELEMENTS, 1},
    {"kv-append", plan_kv_append, run_kv_append, AK_F32, ELEMENTS, 1},
    {"linear-attention", plan_linear, run_linear, AK_F32, ELEMENTS, 1},
    {"delta-rule", plan_delta, run_delta, AK_F32, ELEMENTS, 1},
    {"softmax", plan_softmax, run_softmax, AK_F32, ELEMENTS, 1.0f / WIDTH},
    {"softmax-backward", plan_softmax_backward, run_softmax_backward, AK_F32, ELEMENTS, 1 - WIDTH},
    {"matmul", plan_matmul, run_matmul, AK_F32, ELEMENTS, WIDTH},
    {"cross-entropy", plan_cross_entropy, run_cross_entropy, AK_F32, 1, 2.0794415f /* ln 8 */},
    {"sample", plan_sample, run_sample, AK_F32, ROWS, 0},
};

const workload *workload_named(const char *name)
{
    for (size_t index = 0; index < AK_COUNT(workloads); index++)
        if (strcmp(workloads[index].name, name) == 0)
            return &workloads[index];
    abort();
}
