/* One microbatch through a model's attention layers and back, on a device. */
#ifndef HOST_FIT_MICROBATCH_H
#define HOST_FIT_MICROBATCH_H

#include "fit/model.h"

typedef struct microbatch {
    int64_t batch, length;
} microbatch;

typedef struct microbatch_request {
    const fit_model *model;
    microbatch shape;
    bool recomputes; /* one layer's saved tensors at a time, as with activation checkpointing */
    const char *variant;
    uint64_t budget_bytes; /* the run allocates no more */
} microbatch_request;

typedef struct microbatch_result {
    uint64_t needed_bytes;    /* by the tensors' sizes, with the workspace once planned */
    uint64_t workspace_bytes; /* part of that */
    uint64_t largest_tensor_bytes;
    uint64_t room_bytes; /* the budget, or what the driver gave before it refused */
    bool out_of_memory;
    char reason[256]; /* of that */

    /* Measured. */
    uint64_t peak_bytes;
    double seconds;
    double longest_submission_ms; /* NaN when the device has no clock */
    bool finite;
    char variant[32], backward_variant[32];
} microbatch_result;

/* Running out of memory is a result, and gives AK_OK. */
ak_status microbatch_run(ak_device *device, const microbatch_request *request,
                         microbatch_result *result);

#endif
