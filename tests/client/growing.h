/* One query on a cache whose length is on the device, for tests that see only the public headers.
 */
#ifndef AK_TESTS_CLIENT_GROWING_H
#define AK_TESTS_CLIENT_GROWING_H

#include "support/expect.h"

enum {
    GROWING_CAPACITY = 64,
    GROWING_WIDTH = 8
};

/* Q and K are 0 and row j of V is j, so the output is (length - 1) / 2. */
typedef struct growing {
    float zeros[GROWING_CAPACITY][GROWING_WIDTH];
    float v[GROWING_CAPACITY][GROWING_WIDTH];
    float out[GROWING_WIDTH];
    int32_t length;
} growing;

void growing_fill(growing *data, int32_t length);

/* `buffer` starts with a `growing`. The call expects 8 keys, and its plan replaces `*plan`. */
void growing_record(ak_device *device, ak_stream *stream, ak_buffer *buffer, ak_plan **plan);

#endif
