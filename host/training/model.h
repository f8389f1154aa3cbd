/* The model that `check --suite training` trains: an embedding, two residual layers of one head of
 * linear attention, and an output weight. The glue between the kernels runs here, in double. */
#ifndef HOST_TRAINING_MODEL_H
#define HOST_TRAINING_MODEL_H

#include "operation/problem.h"

enum {
    MODEL_VOCABULARY = 1000,
    MODEL_WIDTH = 64,
    MODEL_LAYERS = 2,
    MODEL_BATCH = 2,
    MODEL_MATRIX_COUNT = 2 + 4 * MODEL_LAYERS,
    MODEL_WEIGHT_COUNT = MODEL_WIDTH * (2 * MODEL_VOCABULARY + 4 * MODEL_LAYERS * MODEL_WIDTH)
};

/* Where one matrix lies among the weights. Its rows are MODEL_WIDTH wide. */
typedef struct model_matrix {
    const char *name;
    size_t first, count;
} model_matrix;

model_matrix model_matrix_at(int index);

/* What runs the kernels. It fills `outputs`, by slot, for the caller to free. */
typedef struct engine {
    bool (*run)(void *user, const problem *subject, array *outputs);
    void *user;
} engine;

extern const engine reference_engine;

typedef struct model_step {
    int64_t length;
    const int32_t *tokens; /* MODEL_BATCH * length + 1: each is the target of the one before */
    uint64_t sample_seed;
    int32_t *sampled;  /* receives a token for each position; NULL: do not sample */
    double *gradients; /* receives one for each weight */
    double loss;
} model_step;

void model_initialise(uint64_t seed, double *weights);
bool model_evaluate(const engine *kernels, const double *weights, model_step *step);

#endif
