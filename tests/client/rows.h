/* A softmax problem with a known answer, for tests that see only the public headers. */
#ifndef AK_TESTS_CLIENT_ROWS_H
#define AK_TESTS_CLIENT_ROWS_H

#include <stdbool.h>

#include "support/expect.h"

enum {
    ROW_COUNT = 512,
    ROW_WIDTH = 128
};

typedef struct rows {
    float x[ROW_COUNT][ROW_WIDTH];
    float out[ROW_COUNT][ROW_WIDTH];
} rows;

/* Row r has its whole weight in column (r + shift) % ROW_WIDTH. The output becomes -1. */
void rows_fill(rows *data, int shift);

/* How many rows of the output are right. Every other one must be untouched. */
int rows_count_done(const rows *data, int shift);

ak_plan *rows_plan(ak_device *device);

/* Both buffers hold a `rows`, and may be the same. */
ak_status rows_record(ak_stream *stream, const ak_plan *plan, ak_buffer *input, ak_buffer *output);

#endif
