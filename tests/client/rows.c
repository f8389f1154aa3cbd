#include "client/rows.h"

#include <math.h>

void rows_fill(rows *data, int shift)
{
    for (int row = 0; row < ROW_COUNT; row++) {
        for (int column = 0; column < ROW_WIDTH; column++) {
            data->x[row][column] = column == (row + shift) % ROW_WIDTH ? 100.0f : 0.0f;
            data->out[row][column] = -1;
        }
    }
}

int rows_count_done(const rows *data, int shift)
{
    int count = 0;
    for (int row = 0; row < ROW_COUNT; row++) {
        const bool is_done = data->out[row][0] != -1;
        for (int column = 0; column < ROW_WIDTH; column++) {
            const float expected = is_done ? (float)(column == (row + shift) % ROW_WIDTH) : -1;
            assert_true(fabsf(data->out[row][column] - expected) < 1e-6f);
        }
        count += is_done;
    }
    return count;
}

ak_plan *rows_plan(ak_device *device)
{
    const ak_softmax_desc desc = {
        .struct_size = sizeof desc, .dtype = AK_F32, .max_width = ROW_WIDTH};
    ak_plan *plan = NULL;
    expect_ok(ak_softmax_plan(device, &desc, NULL, &plan));
    return plan;
}

ak_status rows_record(ak_stream *stream, const ak_plan *plan, ak_buffer *input, ak_buffer *output)
{
    const ak_tensor x = {.struct_size = sizeof x,
                         .dtype = AK_F32,
                         .buffer = input,
                         .rank = 2,
                         .sizes = {ROW_COUNT, ROW_WIDTH}};
    ak_tensor out = x;
    out.buffer = output;
    out.offset_bytes = offsetof(rows, out);
    const ak_softmax_args args = {.struct_size = sizeof args, .x = &x, .out = &out};
    return ak_softmax_run(stream, plan, &args);
}
