/* Linear attention by its definition, a token at a time. Every number carries the error that a
 * kernel's may have; docs/accuracy.md derives the constants.
 *
 * V has a last column of ones here, so that the norm is the state's last column. */
#include "ops/linear/linear.h"
#include "reference/weights.h"
#include "support/failure.h"
#include "support/system.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    BLOCK_TOKENS = 64,
    SPARE_ROUNDINGS = 8,
    ROW_CAPACITY = AK_MAX_HEAD_SIZE + 1
};

static const double smallest_divisor = 1e-10;

typedef struct linear_job {
    const problem *subject;
    expectation *expected;
    int64_t length, key_size, value_size;
    int64_t head_total, head_count; /* the latter are computed */
    uint64_t seed;
    double narrowing, floor; /* what an operand of matrix units may lose: relative, and absolute */
    atomic_bool out_of_memory;
} linear_job;

typedef struct head_work {
    const linear_job *job;
    int64_t head, place; /* among all heads, and among those computed */
    score *state;        /* key_size x (value_size + 1) */
    score *weighed;      /* for each token, the gradients of its numerators and its denominator */
    double value_sums[ROW_CAPACITY]; /* of the magnitudes so far */
    score q[ROW_CAPACITY], k[ROW_CAPACITY], v[ROW_CAPACITY], result[ROW_CAPACITY];
} head_work;

static score times(score a, score b)
{
    return (score){a.value * b.value,
                   fabs(a.value) * b.error + a.error * (fabs(b.value) + b.error)};
}

static score rounded(score x, double roundings)
{
    return (score){x.value, x.error + roundings * F32_ROUNDING * fabs(x.value) + FLT_MIN};
}

static score feature(double u)
{
    return u > 0 ? rounded((score){u + 1, 0}, 2)
                 : rounded((score){exp(u), 0}, 8 - 8 * fmax(u, -128));
}

/* Row `row` of the head in any tensor, which is zeros if the tensor is absent. */
static void load_row(const head_work *work, int slot, int64_t row, int64_t width, score *values)
{
    const array *tensor = &work->job->subject->tensors[slot];
    double loaded[ROW_CAPACITY];
    if (tensor->dtype) {
        int64_t rows = tensor->rank == 4 ? tensor->sizes[2] : 1;
        array_load(tensor, array_row_offset(tensor, work->head * rows + row), width, loaded);
    }
    for (int64_t column = 0; column < width; column++) {
        values[column] = (score){tensor->dtype ? loaded[column] : 0, 0};
    }
}

static void expect_row(const head_work *work, int slot, int64_t row, const score *values)
{
    const array *tensor = &work->job->subject->tensors[slot];
    expected_rows *rows = &work->job->expected->outputs[slot];
    if (!tensor->dtype) {
        return;
    }
    int64_t head_rows = tensor->rank == 4 ? tensor->sizes[2] : 1;
    int64_t at = work->place * head_rows + row;
    rows->offsets[at] = array_row_offset(tensor, work->head * head_rows + row);
    for (int64_t column = 0; column < rows->width; column++) {
        rows->values[at * rows->width + column] = values[column].value;
        rows->limits[at * rows->width + column] =
            output_limit(tensor->dtype, values[column].value, values[column].error);
    }
}

static score narrowed(const linear_job *job, score x)
{
    return (score){x.value, x.error + job->narrowing * fabs(x.value) + job->floor};
}

static void load_token(head_work *work, int64_t token)
{
    const linear_job *job = work->job;
    load_row(work, LINEAR_Q, token, job->key_size, work->q);
    load_row(work, LINEAR_K, token, job->key_size, work->k);
    load_row(work, LINEAR_V, token, job->value_size, work->v);
    work->v[job->value_size] = (score){1, 0};
    for (int64_t row = 0; row < job->key_size; row++) {
        double shift = job->subject->options.own[LINEAR_SHIFT].real;
        work->q[row] = narrowed(job, feature(work->q[row].value + shift));
        work->k[row] = narrowed(job, feature(work->k[row].value + shift));
    }
}

/* A term takes part in a block's sums, and in a sum along each of the state's axes. Matrix
 * units narrow it once more, as a score or as an element of the state. */
static double term_roundings(const linear_job *job)
{
    return (double)(BLOCK_TOKENS + job->key_size + job->value_size + SPARE_ROUNDINGS) +
           job->narrowing / F32_ROUNDING;
}

static void load_state(head_work *work, int slot)
{
    const linear_job *job = work->job;
    int64_t pitch = job->value_size + 1;
    load_row(work, slot + 1, 0, job->key_size, work->result);
    for (int64_t row = 0; row < job->key_size; row++) {
        load_row(work, slot, row, job->value_size, work->state + row * pitch);
        work->state[row * pitch + job->value_size] = work->result[row];
    }
    for (int64_t index = 0; index < job->key_size * pitch; index++) {
        work->state[index] = rounded(work->state[index], term_roundings(job));
    }
}

static void expect_state(head_work *work, int slot)
{
    int64_t pitch = work->job->value_size + 1;
    for (int64_t row = 0; row < work->job->key_size; row++) {
        expect_row(work, slot, row, work->state + row * pitch);
        work->result[row] = work->state[row * pitch + pitch - 1];
    }
    expect_row(work, slot + 1, 0, work->result);
}

static void add_to_state(head_work *work, const score *features, const score *values)
{
    int64_t pitch = work->job->value_size + 1;
    double roundings = term_roundings(work->job);
    for (int64_t row = 0; row < work->job->key_size; row++) {
        score *sums = work->state + row * pitch;
        for (int64_t column = 0; column < pitch; column++) {
            score term = rounded(times(features[row], values[column]), roundings);
            sums[column] = rounded(
                (score){sums[column].value + term.value, sums[column].error + term.error}, 1);
        }
    }
}

static score dot(const score *first, const score *second, int64_t second_step, int64_t count)
{
    score sum = {0};
    for (int64_t index = 0; index < count; index++) {
        score term = times(first[index], second[index * second_step]);
        sum = (score){sum.value + term.value, sum.error + term.error + FLT_MIN};
    }
    return sum;
}

static void multiply_by_state(head_work *work, const score *features)
{
    int64_t pitch = work->job->value_size + 1;
    for (int64_t column = 0; column < pitch; column++) {
        work->result[column] = dot(features, work->state + column, pitch, work->job->key_size);
    }
}

/* A score may be an f16 subnormal, and so may the state once it is divided by its largest norm. */
static void allow_for_subnormals(head_work *work)
{
    const linear_job *job = work->job;
    int64_t pitch = job->value_size + 1;
    double largest_norm = 1;
    double query_sum = 0;
    for (int64_t row = 0; row < job->key_size; row++) {
        largest_norm = fmax(largest_norm, fabs(work->state[row * pitch + pitch - 1].value));
        query_sum += work->q[row].value;
    }
    for (int64_t column = 0; column < pitch; column++) {
        work->value_sums[column] += fabs(work->v[column].value);
        work->result[column].error +=
            job->floor * (work->value_sums[column] + 2 * largest_norm * query_sum);
    }
}

/* Where a kernel's divisor may lie on the other side of the threshold, both answers are right. */
static score inverse_of(score divisor)
{
    double size = fabs(divisor.value);
    double value = size <= smallest_divisor ? 0 : 1 / divisor.value;
    if (size - divisor.error > smallest_divisor * (1 + FLT_EPSILON)) {
        return rounded((score){value, divisor.error / (size * (size - divisor.error))},
                       SPARE_ROUNDINGS);
    }
    bool is_zero = size + divisor.error < smallest_divisor * (1 - FLT_EPSILON);
    return (score){value, is_zero ? 0 : 2 / smallest_divisor};
}

/* dq or dk: the state times `values`, times the slope of the feature map. */
static void expect_feature_gradient(head_work *work, int slot, int64_t token, const score *features,
                                    const score *values)
{
    int64_t pitch = work->job->value_size + 1;
    for (int64_t row = 0; row < work->job->key_size; row++) {
        score slope = features[row].value > 1 + features[row].error ? (score){1, 0} : features[row];
        slope.value = fmin(slope.value, 1);
        work->result[row] = times(dot(values, work->state + row * pitch, 1, pitch), slope);
    }
    expect_row(work, slot, token, work->result);
}

static void weigh_dout(head_work *work, int64_t token, score inverse)
{
    int64_t size = work->job->value_size;
    score *weighed = work->weighed + token * (size + 1);
    load_row(work, LINEAR_DOUT, token, size, weighed);
    for (int64_t column = 0; column < size; column++) {
        work->result[column] = rounded(work->result[column], (double)size);
        weighed[column] = times(weighed[column], inverse);
    }
    weighed[size] = dot(weighed, work->result, 1, size);
    weighed[size].value = -weighed[size].value;
    expect_feature_gradient(work, LINEAR_DQ, token, work->q, weighed);
}

static void sweep_forward(head_work *work)
{
    const linear_job *job = work->job;
    load_state(work, LINEAR_STATE);
    for (int64_t token = 0; token < job->length; token++) {
        load_token(work, token);
        add_to_state(work, work->k, work->v);
        multiply_by_state(work, work->q);
        if (job->floor > 0) {
            allow_for_subnormals(work);
        }
        score inverse = inverse_of(work->result[job->value_size]);
        for (int64_t column = 0; column < job->value_size; column++) {
            work->result[column] = times(work->result[column], inverse);
        }
        expect_row(work, LINEAR_OUT, token, work->result);
        if (work->weighed) {
            weigh_dout(work, token, inverse);
        }
    }
    expect_state(work, LINEAR_FINAL_STATE);
}

/* `state` now holds the gradient of the state. */
static void sweep_backward(head_work *work)
{
    load_state(work, LINEAR_DFINAL_STATE);
    for (int64_t token = work->job->length - 1; token >= 0; token--) {
        load_token(work, token);
        add_to_state(work, work->q, work->weighed + token * (work->job->value_size + 1));
        expect_feature_gradient(work, LINEAR_DK, token, work->k, work->v);
        multiply_by_state(work, work->k);
        expect_row(work, LINEAR_DV, token, work->result);
    }
    expect_state(work, LINEAR_DSTATE);
}

static void compute_head(void *user, size_t place)
{
    linear_job *job = user;
    size_t pitch = (size_t)job->value_size + 1;
    bool has_gradients = problem_has(job->subject, LINEAR_DOUT);
    head_work work = {
        .job = job,
        .head = sampled_index(job->seed, (int64_t)place, job->head_count, job->head_total),
        .place = (int64_t)place,
        .state = allocate((size_t)job->key_size * pitch, sizeof(score)),
        .weighed = has_gradients ? calloc((size_t)job->length * pitch + 1, sizeof(score)) : NULL};
    sweep_forward(&work);
    if (work.weighed) {
        sweep_backward(&work);
    } else if (has_gradients) {
        job->out_of_memory = true;
    }
    free(work.state);
    free(work.weighed);
}

bool reference_linear_attention(const problem *subject, const reference_params *params,
                                expectation *expected)
{
    const int64_t *sizes = subject->tensors[LINEAR_Q].sizes;
    linear_job job = {.subject = subject,
                      .expected = expected,
                      .length = sizes[2],
                      .key_size = sizes[3],
                      .value_size = subject->tensors[LINEAR_V].sizes[3],
                      .head_total = sizes[0] * sizes[1],
                      .seed = params->seed};
    /* A call with gradients keeps to f32. */
    ak_dtype operands =
        problem_has(subject, LINEAR_DOUT) ? AK_F32 : subject->tensors[LINEAR_Q].dtype;
    job.narrowing = narrowing_error(operands);
    job.floor = operands == AK_F16 ? 0x1p-24 : 0;
    /* Two products an element, or six with gradients, and three more for the error of each. */
    double head_work_count = (double)job.length * (double)(job.key_size * job.value_size) *
                             (problem_has(subject, LINEAR_DOUT) ? 24 : 8);
    job.head_count = sampled_count(params, head_work_count, job.head_total);
    for (int slot = 0; slot < LINEAR_SLOT_COUNT; slot++) {
        const array *output = &subject->tensors[slot];
        int64_t rows = job.head_count * (output->rank == 4 ? output->sizes[2] : 1);
        if (problem_has_output(subject, slot) &&
            !expected_rows_allocate(&expected->outputs[slot], rows, array_width(output))) {
            return false;
        }
    }
    expected->row_count = job.head_count * job.length;
    expected->total_row_count = job.head_total * job.length;
    system_run_parallel((size_t)job.head_count, compute_head, &job);
    return !job.out_of_memory || FAIL("the host has no room for the reference's gradients");
}
