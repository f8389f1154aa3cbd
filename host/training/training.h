/* Six steps of SGD on the model, and the comparison of two such runs. */
#ifndef HOST_TRAINING_TRAINING_H
#define HOST_TRAINING_TRAINING_H

#include "files/shard.h"
#include "training/model.h"

enum {
    TRAINING_STEPS = 6
};

typedef struct training_record {
    double losses[TRAINING_STEPS];
    double *changes; /* of each weight, over the whole run */
    int32_t *sampled;
    int64_t sampled_count;
} training_record;

typedef struct training_difference {
    double fraction; /* of its limit */
    double loss_difference;
    char worst[160];
} training_difference;

int64_t training_tokens_needed(int64_t length);

/* Call training_record_free in any event. */
bool training_run(const engine *kernels, const shard *tokens, int64_t length, uint64_t seed,
                  training_record *record);
void training_record_free(training_record *record);

/* The runs agree when the fraction is at most 1. It is never NaN. */
training_difference training_compare(const training_record *actual,
                                     const training_record *expected);

#endif
