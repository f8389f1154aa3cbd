/* Sampling by the Gumbel maximum. A token must be exact, unless rounding could reorder the best. */
#include "ops/logits/logits.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

/* Vulkan's log may be 2^-21 off near 1, and kernels use it on arguments up to 15/16. */
static const double noise_error = 0x1p-16;

typedef struct sample_job {
    const problem *subject;
    uint64_t sample_seed;
    expected_rows *tokens;
} sample_job;

/* Turns each logit into `logit - maximum + T * noise`. False when no token can be drawn. */
static bool add_noise(const problem *subject, int64_t row, score *logits, int64_t count)
{
    const option_value *own = subject->options.own;
    double temperature = own[SAMPLE_TEMPERATURE].set ? own[SAMPLE_TEMPERATURE].real : 1;
    uint64_t position = own[SAMPLE_ROW_OFFSET].wide + (uint64_t)row;
    double maximum = -INFINITY;
    for (int64_t token = 0; token < count; token++) {
        maximum = logits[token].value > maximum || isnan(logits[token].value) ? logits[token].value
                                                                              : maximum;
    }
    for (int64_t first = 0; first < count; first += 4) {
        uint32_t words[4] = {(uint32_t)(first / 4), (uint32_t)position, (uint32_t)(position >> 32),
                             0};
        philox(own[SAMPLE_SEED].wide, words);
        for (int64_t token = first; token < first + 4 && token < count; token++) {
            score *key = &logits[token];
            double noise = -log(-log1p(-(words[token - first] + 0.5) * 0x1p-32));
            bool is_divided = temperature > 1 && isfinite(key->value);
            key->error +=
                temperature * noise_error + (is_divided ? 2 * F32_ROUNDING * fabs(key->value) : 0);
            key->value = (key->value == maximum ? 0 : key->value - maximum) + temperature * noise;
        }
    }
    return maximum > -INFINITY;
}

static void draw_row(void *user, size_t place)
{
    const sample_job *job = user;
    logits_sizes sizes = logits_sizes_of(job->subject);
    int64_t row =
        sampled_index(job->sample_seed, (int64_t)place, job->tokens->count, sizes.row_count);
    score *keys = logits_of_row(job->subject, row);
    bool is_drawable = add_noise(job->subject, row, keys, sizes.vocabulary_size);
    int64_t best = 0;
    for (int64_t token = 1; token < sizes.vocabulary_size; token++) {
        best = keys[token].value > keys[best].value ? token : best;
    }
    for (int64_t token = 0; token < sizes.vocabulary_size && is_drawable; token++) {
        if (keys[best].value - keys[token].value < keys[best].error + keys[token].error) {
            job->tokens->limits[place] =
                fmaxf(job->tokens->limits[place], (float)llabs(token - best));
        }
    }
    job->tokens->offsets[place] = row;
    job->tokens->values[place] = is_drawable ? (double)best : -1;
    free(keys);
}

bool reference_sample(const problem *subject, const reference_params *params, expectation *expected)
{
    static const double token_work = 64; /* its random word and two logarithms */
    logits_sizes sizes = logits_sizes_of(subject);
    sample_job job = {subject, params->seed, &expected->outputs[LOGITS_TOKENS]};
    double row_work = (double)sizes.vocabulary_size * (token_work + 2 * (double)sizes.hidden_size);
    expected->total_row_count = sizes.row_count;
    expected->row_count = sampled_count(params, row_work, sizes.row_count);
    if (!expected_rows_allocate(job.tokens, expected->row_count, 1)) {
        return false;
    }
    system_run_parallel((size_t)expected->row_count, draw_row, &job);
    for (int64_t place = 0; place < expected->row_count; place++) {
        if (job.tokens->values[place] < 0) {
            expected->out_of_range = "logits";
        }
    }
    return true;
}
