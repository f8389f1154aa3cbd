#include "training/training.h"

#include "support/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double learning_rate = 7e-4;
static const double momentum = 0.9;

/* Half of 5e-4, so that any two runs that agree with the reference agree with each other. */
static const double relative_limit = 2.5e-4;

/* Rounding can reorder a row's two best tokens, about once in 100,000 rows. */
static const double differing_token_share = 0.011;

int64_t training_tokens_needed(int64_t length)
{
    return length * MODEL_BATCH * TRAINING_STEPS + 1;
}

bool training_run(const engine *kernels, const shard *tokens, int64_t length, uint64_t seed,
                  training_record *record)
{
    size_t rows = (size_t)length * MODEL_BATCH;
    *record = (training_record){.changes = allocate(MODEL_WEIGHT_COUNT, sizeof(double)),
                                .sampled = allocate(rows * TRAINING_STEPS, sizeof(int32_t))};
    double *weights = allocate(MODEL_WEIGHT_COUNT, sizeof *weights);
    double *velocities = allocate(MODEL_WEIGHT_COUNT, sizeof *velocities);
    double *gradients = allocate(MODEL_WEIGHT_COUNT, sizeof *gradients);
    int32_t *window = allocate(rows + 1, sizeof *window);
    model_initialise(random_key_of_name(seed, "weights"), weights);
    bool done = true;
    for (size_t index = 0; index < TRAINING_STEPS && done; index++) {
        model_step step = {.length = length,
                           .tokens = window,
                           .sample_seed = random_bits(random_key_of_name(seed, "samples"), index),
                           .sampled = index % 2 ? record->sampled + record->sampled_count : NULL,
                           .gradients = gradients};
        done = shard_read(tokens, index * rows, rows + 1, window) &&
               model_evaluate(kernels, weights, &step);
        record->losses[index] = step.loss;
        record->sampled_count += step.sampled ? (int64_t)rows : 0;
        for (size_t at = 0; at < MODEL_WEIGHT_COUNT; at++) {
            velocities[at] = momentum * velocities[at] + gradients[at];
            weights[at] -= learning_rate * velocities[at];
            record->changes[at] -= learning_rate * velocities[at];
        }
    }
    free(window);
    free(gradients);
    free(velocities);
    free(weights);
    return done;
}

void training_record_free(training_record *record)
{
    free(record->changes);
    free(record->sampled);
    *record = (training_record){0};
}

/* Keeps the fraction if it is the worst so far, which the caller then describes. */
static bool is_worst(training_difference *found, double error, double limit)
{
    double fraction = error == 0 ? 0 : error / limit;
    fraction = isnan(fraction) ? INFINITY : fraction;
    bool is_worse = fraction > found->fraction || !found->worst[0];
    found->fraction = is_worse ? fraction : found->fraction;
    return is_worse;
}

static double distance(const double *first, const double *second, model_matrix matrix)
{
    double sum = 0;
    for (size_t at = matrix.first; at < matrix.first + matrix.count; at++) {
        double difference = first[at] - (second ? second[at] : 0);
        sum += difference * difference;
    }
    return sqrt(sum);
}

static void compare_changes(training_difference *found, const double *actual,
                            const double *expected)
{
    /* A shard of one repeated token leaves Wq and Wk no gradient but rounding. */
    double least = 1e-3 * distance(expected, NULL, (model_matrix){.count = MODEL_WEIGHT_COUNT});
    for (int index = 0; index < MODEL_MATRIX_COUNT; index++) {
        model_matrix matrix = model_matrix_at(index);
        double error =
            distance(actual, expected, matrix) / fmax(distance(expected, NULL, matrix), least);
        if (is_worst(found, error, relative_limit)) {
            (void)snprintf(found->worst, sizeof found->worst,
                           "the change of the %s differs from the reference's by a relative %.2g",
                           matrix.name, error);
        }
    }
}

static void compare_tokens(training_difference *found, const training_record *actual,
                           const training_record *expected)
{
    int64_t differing = 0;
    for (int64_t index = 0; index < actual->sampled_count; index++) {
        int32_t token = actual->sampled[index];
        differing += token != expected->sampled[index];
        if ((token < 0 || token >= MODEL_VOCABULARY) && is_worst(found, INFINITY, 1)) {
            (void)snprintf(found->worst, sizeof found->worst,
                           "the sampled token %" PRId32 " is out of range", token);
        }
    }
    if (is_worst(found, (double)differing, differing_token_share * (double)actual->sampled_count)) {
        (void)snprintf(found->worst, sizeof found->worst,
                       "%" PRId64 " of %" PRId64 " sampled tokens are not the reference's",
                       differing, actual->sampled_count);
    }
}

training_difference training_compare(const training_record *actual, const training_record *expected)
{
    training_difference found = {0};
    for (int step = 0; step < TRAINING_STEPS; step++) {
        double error = fabs(actual->losses[step] - expected->losses[step]);
        found.loss_difference = fmax(found.loss_difference, error);
        if (is_worst(&found, error, relative_limit * fabs(expected->losses[step]))) {
            (void)snprintf(found.worst, sizeof found.worst,
                           "the loss of step %d is %.9g, expected %.9g", step + 1,
                           actual->losses[step], expected->losses[step]);
        }
    }
    compare_changes(&found, actual->changes, expected->changes);
    compare_tokens(&found, actual, expected);
    return found;
}
