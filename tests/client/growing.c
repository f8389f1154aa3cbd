#include "client/growing.h"

void growing_fill(growing *data, int32_t length)
{
    *data = (growing){.length = length};
    for (int row = 0; row < GROWING_CAPACITY; row++)
        for (int column = 0; column < GROWING_WIDTH; column++)
            data->v[row][column] = (float)row;
}

#define ROWS(field, count)                                                        \
    (&(ak_tensor){sizeof(ak_tensor), AK_F32, buffer, offsetof(growing, field), 4, \
                  .sizes = {1, 1, count, GROWING_WIDTH}})

void growing_record(ak_device *device, ak_stream *stream, ak_buffer *buffer, ak_plan **plan)
{
    const ak_attention_desc desc = {sizeof desc,     .dtype = AK_F32,
                                    .head_count = 1, .head_size = GROWING_WIDTH,
                                    .max_q_len = 1,  .max_kv_len = GROWING_CAPACITY};
    const ak_tensor length = {sizeof length, AK_I32, buffer, offsetof(growing, length), 1,
                              .sizes = {1}};
    const ak_attention_args args = {sizeof args,
                                    .q = ROWS(zeros, 1),
                                    .k = ROWS(zeros, GROWING_CAPACITY),
                                    .v = ROWS(v, GROWING_CAPACITY),
                                    .out = ROWS(out, 1),
                                    .kv_lens = &length,
                                    .kv_len = 8};
    ak_plan_destroy(*plan);
    expect_ok(ak_attention_plan(device, &desc, NULL, plan));
    expect_ok(ak_attention_run(stream, *plan, &args));
}
