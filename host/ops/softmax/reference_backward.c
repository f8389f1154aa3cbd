/* The gradient of softmax and log-softmax. A kernel has only the stored output, so that output's
 * limit is the error of its input here. */
#include "ops/softmax/softmax.h"
#include "reference/weights.h"
#include "support/system.h"

#include <float.h>
#include <math.h>

/* Of the few operations that follow the sum. */
static const double finishing_error = 4 * F32_ROUNDING;

typedef struct backward_job {
    const problem *subject;
    const expected_rows *out;
    expected_rows *dx;
} backward_job;

static score product(score first, score second)
{
    return (score){first.value * second.value, first.error * (fabs(second.value) + second.error) +
                                                   fabs(first.value) * second.error + FLT_MIN};
}

static score difference(score first, score second)
{
    return (score){first.value - second.value, first.error + second.error};
}

static score stored_output(const backward_job *job, int64_t index)
{
    return (score){job->out->values[index], job->out->limits[index]};
}

static score sum_row(const backward_job *job, int64_t row, const double *dy)
{
    int64_t width = job->out->width;
    double summing_error = (double)(softmax_chain_length(width) + 1) * F32_ROUNDING;
    score sum = {0};
    for (int64_t column = 0; column < width; column++) {
        score term = {.value = dy[column]};
        if (!softmax_is_logarithmic(job->subject)) {
            term = product(stored_output(job, row * width + column), term);
        }
        sum.value += term.value;
        sum.error += term.error + (fabs(term.value) + term.error) * summing_error;
    }
    return sum;
}

static score unscaled_gradient(const backward_job *job, score y, score dy, score sum)
{
    if (!softmax_is_logarithmic(job->subject)) {
        return product(y, difference(dy, sum));
    }
    if (y.value == -INFINITY) {
        return (score){0};
    }
    score result = difference(dy, product(weigh(y, 0), sum));
    /* A finite logarithm at the end of its type's range may be stored as -inf, which gives 0. */
    double lowest = element_round(job->subject->tensors[SOFTMAX_OUT].dtype, y.value - y.error);
    result.error += isinf(lowest) ? fabs(result.value) : 0;
    return result;
}

static void compute_row(void *user, size_t task)
{
    const backward_job *job = user;
    const array *dout = &job->subject->tensors[SOFTMAX_DOUT];
    const array *dx = &job->subject->tensors[SOFTMAX_DX];
    option_value scale = job->subject->options.scale;
    int64_t row = (int64_t)task;
    int64_t width = job->out->width;
    double *values = job->dx->values + row * width; /* dy at first */
    array_load(dout, array_row_offset(dout, row), width, values);
    score sum = sum_row(job, row, values);
    job->dx->offsets[row] = array_row_offset(dx, row);
    for (int64_t column = 0; column < width; column++) {
        score y = stored_output(job, row * width + column);
        score result = product(unscaled_gradient(job, y, (score){.value = values[column]}, sum),
                               (score){.value = scale.set ? scale.real : 1});
        values[column] = result.value;
        job->dx->limits[row * width + column] =
            output_limit(dx->dtype, result.value,
                         result.error + (fabs(result.value) + result.error) * finishing_error);
    }
}

bool reference_softmax_backward(const problem *subject, const reference_params *params,
                                expectation *expected)
{
    backward_job job = {subject, &expected->outputs[SOFTMAX_OUT], &expected->outputs[SOFTMAX_DX]};
    reference_params every_row = *params;
    every_row.work_budget = 0;
    if (!reference_softmax(subject, &every_row, expected) ||
        !expected_rows_allocate(job.dx, job.out->count, job.out->width)) {
        return false;
    }
    system_run_parallel((size_t)job.out->count, compute_row, &job);
    return true;
}
