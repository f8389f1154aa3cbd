/* One tiny call of each operation. Every input is all ones, so each answer is a known constant. */
#ifndef TESTS_FAULTS_WORKLOAD_H
#define TESTS_FAULTS_WORKLOAD_H

#include <stdbool.h>

#include <attnkit/attnkit.h>

enum {
    WORKLOAD_MAX_PLANS = 2,
    WORKLOAD_BYTES = 1 << 16 /* of the one buffer that holds every tensor and the workspace */
};

typedef struct workload {
    const char *name;
    ak_status (*plan)(ak_device *device, ak_plan *plans[WORKLOAD_MAX_PLANS]);
    ak_status (*run)(ak_stream *stream, ak_plan *const plans[WORKLOAD_MAX_PLANS],
                     ak_buffer *buffer);
    ak_dtype answer_dtype; /* f32 or f16 */
    uint32_t answer_count;
    float answer;
} workload;

/* Aborts when there is none of that name. */
const workload *workload_named(const char *name);

/* What the buffer starts with: the inputs, and NaN for the outputs. */
const void *workload_start(void);

/* `contents` is the whole buffer after a run. */
bool workload_is_right(const workload *work, const void *contents);

#endif
