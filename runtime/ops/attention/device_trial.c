/* One tiny attention call with a known answer, to tell whether a driver works at all. */
#include <math.h>

#include "device/context.h"

enum {
    HEAD_SIZE = 2,
    KEY_COUNT = 2
};

typedef struct trial_data {
    float q[HEAD_SIZE], k[KEY_COUNT][HEAD_SIZE], v[KEY_COUNT][HEAD_SIZE], out[HEAD_SIZE];
} trial_data;

/* The scores are 0 and ln 3, so the weights are 1/4 and 3/4. */
static const trial_data inputs = {{1.0986123f, 0}, {{0, 0}, {1, 0}}, {{4, 0}, {0, 4}}, {0, 0}};
static const float answer[HEAD_SIZE] = {1, 3};

typedef struct trial {
    ak_plan *plan;
    ak_buffer *buffer, *workspace;
    ak_stream *stream;
} trial;

static ak_status prepare(ak_device *device, trial *made)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = AK_F32,
                                    .head_count = 1,
                                    .head_size = HEAD_SIZE,
                                    .max_q_len = 1,
                                    .max_kv_len = KEY_COUNT,
                                    .scale = 1};
    ak_plan_info info = {.struct_size = sizeof info};
    AK_TRY(ak_attention_plan(device, &desc, NULL, &made->plan));
    AK_TRY(ak_plan_get_info(made->plan, &info));
    const ak_buffer_params data = {
        .struct_size = sizeof data, .size_bytes = sizeof inputs, .data = &inputs};
    const ak_buffer_params workspace = {.struct_size = sizeof workspace,
                                        .size_bytes = info.workspace_bytes};
    AK_TRY(ak_buffer_create(device, &data, &made->buffer));
    AK_TRY(ak_buffer_create(device, &workspace, &made->workspace));
    const ak_stream_params stream = {.struct_size = sizeof stream};
    return ak_stream_create(device, &stream, &made->stream);
}

static ak_tensor rows_at(ak_buffer *buffer, size_t offset_bytes, int64_t row_count)
{
    return (ak_tensor){.struct_size = sizeof(ak_tensor),
                       .dtype = AK_F32,
                       .buffer = buffer,
                       .offset_bytes = offset_bytes,
                       .rank = 4,
                       .sizes = {1, 1, row_count, HEAD_SIZE}};
}

static ak_status run(const trial *made)
{
    const ak_tensor q = rows_at(made->buffer, offsetof(trial_data, q), 1);
    const ak_tensor k = rows_at(made->buffer, offsetof(trial_data, k), KEY_COUNT);
    const ak_tensor v = rows_at(made->buffer, offsetof(trial_data, v), KEY_COUNT);
    const ak_tensor out = rows_at(made->buffer, offsetof(trial_data, out), 1);
    const ak_attention_args args = {.struct_size = sizeof args,
                                    .q = &q,
                                    .k = &k,
                                    .v = &v,
                                    .out = &out,
                                    .workspace = made->workspace};
    float result[HEAD_SIZE];
    AK_TRY(ak_attention_run(made->stream, made->plan, &args));
    AK_TRY(ak_stream_finish(made->stream));
    AK_TRY(ak_buffer_read(made->buffer, out.offset_bytes, result, sizeof result));
    for (int index = 0; index < HEAD_SIZE; index++)
        if (!(fabsf(result[index] - answer[index]) < 1e-3f))
            return ak_fail(AK_ERROR_SELF_TEST, "the answer is wrong");
    return AK_OK;
}

ak_status ak_device_try_out(ak_device *device)
{
    trial made = {0};
    ak_status status = prepare(device, &made);
    if (status == AK_OK)
        status = run(&made);
    ak_stream_destroy(made.stream);
    ak_buffer_destroy(made.workspace);
    ak_buffer_destroy(made.buffer);
    ak_plan_destroy(made.plan);
    device->allocation_count = 0;
    device->peak_allocated_bytes = 0;
    /* "Unsupported" only says that the variants for f32 are disabled. */
    if (status == AK_OK || status == AK_ERROR_UNSUPPORTED)
        return AK_OK;
    return ak_fail(status, "it failed its self-test: %s", ak_last_error());
}
