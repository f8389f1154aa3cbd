#include "ops/matmul/matmul.h"
#include "reference/weights.h"
#include "support/system.h"

#include <math.h>

/* Of one addition in f32, on units that may truncate. */
static const double addition_error = 0x1p-23;

typedef struct matmul_job {
    const problem *subject;
    expected_rows *out;
} matmul_job;

static double element(const array *operand, const int64_t *outer, bool transposed, int64_t row,
                      int64_t column)
{
    const int64_t indices[] = {outer[0], outer[1], transposed ? column : row,
                               transposed ? row : column};
    return array_get(operand, array_offset(operand, AK_MAX_RANK, indices));
}

static void compute_row(void *user, size_t task)
{
    const matmul_job *job = user;
    const problem_options *options = &job->subject->options;
    const array *a = &job->subject->tensors[MATMUL_SLOT_A];
    const array *b = &job->subject->tensors[MATMUL_SLOT_B];
    const array *out = &job->subject->tensors[MATMUL_SLOT_OUT];
    int64_t row = (int64_t)task;
    int64_t depth = a->sizes[options->own[MATMUL_A_TRANSPOSED].set ? 2 : 3];
    double scale = options->scale.set ? options->scale.real : 1;
    int64_t at[AK_MAX_RANK];
    array_row_indices(out, row, at);
    job->out->offsets[row] = array_row_offset(out, row);
    for (int64_t column = 0; column < job->out->width; column++) {
        double sum = 0;
        double magnitude = 0;
        for (int64_t index = 0; index < depth; index++) {
            double term = scale *
                          element(a, at, options->own[MATMUL_A_TRANSPOSED].set, at[2], index) *
                          element(b, at, options->own[MATMUL_B_TRANSPOSED].set, index, column);
            sum += term;
            magnitude += fabs(term);
        }
        int64_t place = row * job->out->width + column;
        job->out->values[place] = sum;
        job->out->limits[place] =
            output_limit(out->dtype, sum, magnitude * (double)(depth + 2) * addition_error);
    }
}

bool reference_matmul(const problem *subject, const reference_params *params, expectation *expected)
{
    (void)params;
    const array *out = &subject->tensors[MATMUL_SLOT_OUT];
    matmul_job job = {subject, &expected->outputs[MATMUL_SLOT_OUT]};
    expected->row_count = array_row_count(out);
    expected->total_row_count = expected->row_count;
    if (!expected_rows_allocate(job.out, expected->row_count, array_width(out))) {
        return false;
    }
    system_run_parallel((size_t)expected->row_count, compute_row, &job);
    return true;
}
