#include "training/model.h"

#include "operation/trial.h"
#include "ops/linear/linear.h"
#include "ops/logits/logits.h"
#include "reference/reference.h"
#include "support/failure.h"
#include "support/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    EMBEDDING,
    OUTPUT_WEIGHT,
    FIRST_PROJECTION
};

/* A layer's activations. The first four are also its projections, in order. */
enum {
    PART_Q,
    PART_K,
    PART_V,
    PART_ATTENDED,
    PART_INPUT,
    PART_COUNT
};

enum {
    CHUNK_ROWS = 128,
    CHUNK_COLUMNS = 256
};

static const float sampling_temperature = 0.9F;

typedef struct evaluation {
    const engine *kernels;
    const double *weights;
    model_step *step;
    int64_t rows;
    double *kept[MODEL_LAYERS][PART_COUNT];
    double *changes[PART_INPUT]; /* the gradients of one layer's activations */
    double *stream;              /* the residual stream, and on the way back its gradient */
} evaluation;

model_matrix model_matrix_at(int index)
{
    static const char *const names[MODEL_MATRIX_COUNT] = {
        "embedding", "output weight", "first Wq",  "first Wk",  "first Wv",
        "first Wo",  "second Wq",     "second Wk", "second Wv", "second Wo"};
    size_t tall = (size_t)MODEL_VOCABULARY * MODEL_WIDTH;
    size_t square = (size_t)MODEL_WIDTH * MODEL_WIDTH;
    if (index < FIRST_PROJECTION) {
        return (model_matrix){names[index], (size_t)index * tall, tall};
    }
    return (model_matrix){names[index], 2 * tall + (size_t)(index - FIRST_PROJECTION) * square,
                          square};
}

void model_initialise(uint64_t seed, double *weights)
{
    random_normals(seed, MODEL_WEIGHT_COUNT, weights);
    for (size_t index = model_matrix_at(OUTPUT_WEIGHT).first; index < MODEL_WEIGHT_COUNT; index++) {
        weights[index] /= sqrt(MODEL_WIDTH);
    }
}

static bool run_reference(void *user, const problem *subject, array *outputs)
{
    (void)user;
    expectation expected = {0};
    bool done = subject->operation->reference(subject, &(reference_params){0}, &expected) &&
                expectation_to_arrays(&expected, subject, outputs);
    expectation_free(&expected);
    return done;
}

const engine reference_engine = {run_reference, NULL};

static size_t projection_at(int layer, int part)
{
    return model_matrix_at(FIRST_PROJECTION + layer * PART_INPUT + part).first;
}

/* out += in W */
static void project(const evaluation *work, size_t first, const double *in, double *out)
{
    for (int64_t at = 0; at < work->rows * MODEL_WIDTH; at++) {
        const double *weights = work->weights + first + at % MODEL_WIDTH * MODEL_WIDTH;
        double *sums = out + at / MODEL_WIDTH * MODEL_WIDTH;
        for (int column = 0; column < MODEL_WIDTH; column++) {
            sums[column] += in[at] * weights[column];
        }
    }
}

/* din += dout W^T, and dW += in^T dout */
static void project_back(const evaluation *work, size_t first, const double *in, const double *dout,
                         double *din)
{
    for (int64_t at = 0; at < work->rows * MODEL_WIDTH; at++) {
        size_t row = first + (size_t)at % MODEL_WIDTH * MODEL_WIDTH;
        const double *changes = dout + at / MODEL_WIDTH * MODEL_WIDTH;
        for (size_t column = 0; column < MODEL_WIDTH; column++) {
            din[at] += changes[column] * work->weights[row + column];
            work->step->gradients[row + column] += in[at] * changes[column];
        }
    }
}

static bool give(array *tensor, int rank, const int64_t *sizes, const double *values)
{
    if (!array_define(tensor, AK_F32, rank, sizes, 0) || !array_allocate(tensor)) {
        return false;
    }
    array_store(tensor, 0, array_row_count(tensor) * array_width(tensor), values);
    return true;
}

/* Runs and frees a problem that is `ready`, and copies outputs to those of `results` that are set.
 */
static bool solve(const evaluation *work, problem *subject, bool ready,
                  double *const results[MAX_SLOTS])
{
    array outputs[MAX_SLOTS] = {0};
    bool done = ready && problem_complete(subject) &&
                work->kernels->run(work->kernels->user, subject, outputs);
    for (int slot = 0; slot < MAX_SLOTS && done; slot++) {
        if (results[slot]) {
            array_load(&outputs[slot], 0,
                       array_row_count(&outputs[slot]) * array_width(&outputs[slot]),
                       results[slot]);
        }
    }
    outputs_free(outputs);
    problem_free(subject);
    return done;
}

static bool attend(const evaluation *work, int layer, bool goes_back)
{
    const int64_t sizes[] = {MODEL_BATCH, 1, work->step->length, MODEL_WIDTH};
    problem subject = {.operation = &linear_attention_operation};
    double *results[MAX_SLOTS] = {[LINEAR_OUT] =
                                      goes_back ? NULL : work->kept[layer][PART_ATTENDED]};
    bool ready =
        !goes_back || give(&subject.tensors[LINEAR_DOUT], 4, sizes, work->changes[PART_ATTENDED]);
    for (int part = PART_Q; part <= PART_V; part++) {
        ready = ready && give(&subject.tensors[LINEAR_Q + part], 4, sizes, work->kept[layer][part]);
        results[LINEAR_DQ + part] = goes_back ? work->changes[part] : NULL;
    }
    return solve(work, &subject, ready, results);
}

static bool run_layer(const evaluation *work, int layer)
{
    double *const *kept = work->kept[layer];
    memcpy(kept[PART_INPUT], work->stream, (size_t)work->rows * MODEL_WIDTH * sizeof(double));
    for (int part = PART_Q; part <= PART_V; part++) {
        project(work, projection_at(layer, part), kept[PART_INPUT], kept[part]);
    }
    bool done = attend(work, layer, false);
    project(work, projection_at(layer, PART_ATTENDED), kept[PART_ATTENDED], work->stream);
    return done;
}

static bool run_layer_back(const evaluation *work, int layer)
{
    double *const *kept = work->kept[layer];
    memset(work->changes[PART_ATTENDED], 0, (size_t)work->rows * MODEL_WIDTH * sizeof(double));
    project_back(work, projection_at(layer, PART_ATTENDED), kept[PART_ATTENDED], work->stream,
                 work->changes[PART_ATTENDED]);
    bool done = attend(work, layer, true);
    for (int part = PART_Q; part <= PART_V; part++) {
        project_back(work, projection_at(layer, part), kept[PART_INPUT], work->changes[part],
                     work->stream);
    }
    return done;
}

static bool give_logits(const evaluation *work, const operation *kind, problem *subject)
{
    *subject =
        (problem){.operation = kind,
                  .options.own = {[LOGITS_CHUNK_ROWS].whole = CHUNK_ROWS,
                                  [LOGITS_CHUNK_COLUMNS].whole = CHUNK_COLUMNS,
                                  [SAMPLE_TEMPERATURE] = {true, .real = sampling_temperature},
                                  [SAMPLE_SEED].wide = work->step->sample_seed}};
    return give(&subject->tensors[LOGITS_HIDDEN], 2, (const int64_t[]){work->rows, MODEL_WIDTH},
                work->stream) &&
           give(&subject->tensors[LOGITS_WEIGHT], 2,
                (const int64_t[]){MODEL_VOCABULARY, MODEL_WIDTH},
                work->weights + model_matrix_at(OUTPUT_WEIGHT).first);
}

static bool sample(const evaluation *work)
{
    problem subject;
    double *results[MAX_SLOTS] = {[LOGITS_TOKENS] = work->changes[0]};
    bool done = solve(work, &subject, give_logits(work, &sample_operation, &subject), results);
    for (int64_t row = 0; row < work->rows; row++) {
        work->step->sampled[row] = (int32_t)results[LOGITS_TOKENS][row];
    }
    return done;
}

static bool take_loss(const evaluation *work)
{
    problem subject;
    array *targets = &subject.tensors[LOGITS_TOKENS];
    bool ready = give_logits(work, &cross_entropy_operation, &subject) &&
                 array_define(targets, AK_I32, 1, &work->rows, 0) && array_allocate(targets);
    if (ready) {
        memcpy(targets->data, work->step->tokens + 1, targets->size_bytes);
    }
    double *results[MAX_SLOTS] = {[LOGITS_LOSS] = &work->step->loss,
                                  [LOGITS_DHIDDEN] = work->stream,
                                  [LOGITS_DWEIGHT] =
                                      work->step->gradients + model_matrix_at(OUTPUT_WEIGHT).first};
    return solve(work, &subject, ready, results);
}

static size_t embedding_at(const model_step *step, size_t element)
{
    return (size_t)step->tokens[element / MODEL_WIDTH] * MODEL_WIDTH + element % MODEL_WIDTH;
}

bool model_evaluate(const engine *kernels, const double *weights, model_step *step)
{
    evaluation work = {
        .kernels = kernels, .weights = weights, .step = step, .rows = MODEL_BATCH * step->length};
    size_t count = (size_t)work.rows * MODEL_WIDTH;
    work.stream = allocate(count * (1 + PART_INPUT + MODEL_LAYERS * PART_COUNT), sizeof(double));
    for (size_t part = 0; part < PART_INPUT; part++) {
        work.changes[part] = work.stream + count * (1 + part);
    }
    for (size_t index = 0; index < (size_t)MODEL_LAYERS * PART_COUNT; index++) {
        work.kept[index / PART_COUNT][index % PART_COUNT] =
            work.stream + count * (1 + PART_INPUT + index);
    }
    memset(step->gradients, 0, MODEL_WEIGHT_COUNT * sizeof *step->gradients);

    for (size_t element = 0; element < count; element++) {
        work.stream[element] = weights[embedding_at(step, element)];
    }
    bool done = true;
    for (int layer = 0; layer < MODEL_LAYERS && done; layer++) {
        done = run_layer(&work, layer);
    }
    done = done && (!step->sampled || sample(&work)) && take_loss(&work);
    for (int layer = MODEL_LAYERS - 1; layer >= 0 && done; layer--) {
        done = run_layer_back(&work, layer);
    }
    for (size_t element = 0; element < count; element++) {
        step->gradients[embedding_at(step, element)] += work.stream[element];
    }
    free(work.stream);
    return done;
}
