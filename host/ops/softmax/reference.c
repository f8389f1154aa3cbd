#include "ops/softmax/softmax.h"
#include "reference/weights.h"
#include "support/failure.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

enum {
    TASK_ELEMENTS = 1 << 16
};

/* An element, with its limit, takes the time of about this many multiply-adds. */
static const double element_work = 500;

typedef struct softmax_job {
    const problem *subject;
    bool exact_scores;
    int64_t task_rows;
    int64_t total_rows;
    uint64_t seed;
    expected_rows *out;
} softmax_job;

static void score_row(const softmax_job *job, int64_t row, double *scratch, score *scores)
{
    const array *x = &job->subject->tensors[SOFTMAX_X];
    const array *mask = &job->subject->tensors[SOFTMAX_MASK];
    option_value scale = job->subject->options.scale;
    int64_t indices[AK_MAX_RANK];
    array_row_indices(x, row, indices);
    array_load(x, array_row_offset(x, row), job->out->width, scratch);
    for (int64_t column = 0; column < job->out->width; column++) {
        indices[x->rank - 1] = column;
        bool is_scaled = scale.set && scratch[column] != -INFINITY;
        score one = score_add((score){0}, scratch[column] * (is_scaled ? scale.real : 1));
        if (mask->dtype) {
            one = score_add(one, mask_term(mask, array_offset(mask, x->rank, indices)));
        }
        scores[column] = (score){.value = one.value, .error = job->exact_scores ? 0 : one.error};
    }
}

static score log_probability(score input, const row_statistics *row)
{
    if (input.value == -INFINITY) {
        return input;
    }
    double value = input.value - row->maximum - log(row->sum);
    return score_add((score){.error = input.error + row->sum_error + logarithm_error(row)}, value);
}

static void compute_rows(void *user, size_t task)
{
    const softmax_job *job = user;
    const array *out = &job->subject->tensors[SOFTMAX_OUT];
    bool logarithmic = softmax_is_logarithmic(job->subject);
    int64_t width = job->out->width;
    score *scores = allocate((size_t)width, sizeof *scores);
    int64_t first = (int64_t)task * job->task_rows;
    for (int64_t row = first; row < first + job->task_rows && row < job->out->count; row++) {
        double *values = job->out->values + row * width;
        int64_t source_row = sampled_index(job->seed, row, job->out->count, job->total_rows);
        score_row(job, source_row, values, scores);
        row_statistics statistics =
            summarise_row(scores, width, -INFINITY, softmax_chain_length(width));
        job->out->offsets[row] = array_row_offset(out, source_row);
        for (int64_t column = 0; column < width; column++) {
            score result = logarithmic ? log_probability(scores[column], &statistics)
                                       : probability_of(scores[column], &statistics);
            if (logarithmic && job->subject->options.foreign && statistics.sum > 0) {
                /* PyTorch on a CPU keeps the sum and its logarithm in the output's type. */
                result.error += narrowing_error(out->dtype) * (1 + log(statistics.sum));
            }
            values[column] = result.value;
            job->out->limits[row * width + column] =
                output_limit(out->dtype, result.value, result.error);
        }
    }
    free(scores);
}

bool reference_softmax(const problem *subject, const reference_params *params,
                       expectation *expected)
{
    const array *x = &subject->tensors[SOFTMAX_X];
    int64_t row_count =
        sampled_count(params, element_work * (double)(array_width(x) + 1), array_row_count(x));
    softmax_job job = {.subject = subject,
                       .total_rows = array_row_count(x),
                       .seed = params->seed,
                       .exact_scores = params->exact_scores,
                       .task_rows = TASK_ELEMENTS / (array_width(x) + 1) + 1,
                       .out = &expected->outputs[SOFTMAX_OUT]};
    if (!expected_rows_allocate(job.out, row_count, array_width(x))) {
        return false;
    }
    expected->row_count = row_count;
    expected->total_row_count = job.total_rows;
    system_run_parallel((size_t)((row_count + job.task_rows - 1) / job.task_rows), compute_rows,
                        &job);
    return true;
}
