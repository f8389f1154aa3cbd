/* Cross-entropy and its gradients. The loss needs every row that counts; a large gradient is
 * computed on a sample of its rows. docs/accuracy.md derives the limits. */
#include "ops/logits/logits.h"
#include "support/failure.h"
#include "support/system.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* The longest chain of merges in a row's sum or in the sum of losses, in one chunk. */
    LONGEST_CHAIN = 256,
    MERGE_ROUNDINGS = 8, /* a merge may rescale its sum, with an exponential */
    ELEMENT_WORK = 64,
    TWIN_SEARCH = 64 /* the first rows, which a later one may repeat */
};

typedef struct loss_job {
    const problem *subject;
    logits_sizes sizes;
    uint64_t seed;
    int64_t counted;
    int64_t *counted_rows;
    int64_t *places; /* of each row among those, or -1 */
    int64_t *twins;  /* by place, as are the next two: the first place with the same row */
    score *losses;
    score **gradients; /* of the logits; kept only for hidden states */
    int slot;          /* the output in hand */
    expected_rows *rows;
} loss_job;

static int64_t target_of(const problem *subject, int64_t row)
{
    return (int64_t)array_get(&subject->tensors[LOGITS_TOKENS], row);
}

/* Matrix units take the logits' gradient in the inputs' type. In f16 it is multiplied by 2^15
 * first, and may be flushed where it is subnormal even so. */
static double operand_error(ak_dtype dtype, score gradient)
{
    double magnitude = fabs(gradient.value) + gradient.error;
    return narrowing_error(dtype) * magnitude + (dtype == AK_F16 ? fmin(magnitude, 0x1p-29) : 0);
}

/* Gives the gradient of the mean by the row's logits, which the caller frees. */
static score *differentiate_row(const loss_job *job, int64_t row, score *loss)
{
    int64_t size = job->sizes.vocabulary_size;
    int64_t target = target_of(job->subject, row);
    int64_t columns = job->subject->options.own[LOGITS_CHUNK_COLUMNS].whole;
    int64_t merges = (size < LONGEST_CHAIN ? size : LONGEST_CHAIN) + (columns ? size / columns : 0);
    score *logits = logits_of_row(job->subject, row);
    row_statistics whole = summarise_row(logits, size, -INFINITY, MERGE_ROUNDINGS * merges);
    *loss = (score){.value = INFINITY};
    if (logits[target].value != -INFINITY) {
        *loss =
            score_add((score){0, logits[target].error + whole.sum_error + logarithm_error(&whole)},
                      whole.maximum - logits[target].value + log(whole.sum));
    }
    double sum = whole.maximum == -INFINITY ? 1 : whole.sum;
    for (int64_t token = 0; token < size; token++) {
        score weight = weigh(logits[token], whole.maximum);
        score gradient =
            score_add((score){0, (weight.error + weight.value * whole.sum_error) / sum},
                      weight.value / sum - (token == target));
        /* The division by the count may be 2.5 units in the last place off. */
        gradient.error += 4 * F32_ROUNDING * fabs(gradient.value);
        if (job->sizes.hidden_size) {
            gradient.error += operand_error(job->subject->tensors[LOGITS_HIDDEN].dtype, gradient);
        }
        logits[token] = (score){gradient.value / (double)job->counted,
                                gradient.error / (double)job->counted + FLT_MIN};
    }
    return logits;
}

static bool are_twins(const loss_job *job, int64_t row, int64_t other)
{
    const array *hidden = &job->subject->tensors[LOGITS_HIDDEN];
    size_t size = (size_t)ak_dtype_bytes(hidden->dtype, 1);
    return job->sizes.hidden_size &&
           target_of(job->subject, row) == target_of(job->subject, other) &&
           memcmp(hidden->data + (size_t)array_row_offset(hidden, row) * size,
                  hidden->data + (size_t)array_row_offset(hidden, other) * size,
                  (size_t)job->sizes.hidden_size * size) == 0;
}

static void measure_row(void *user, size_t place)
{
    const loss_job *job = user;
    int64_t row = job->counted_rows[place];
    for (size_t twin = 0; twin < place && twin < TWIN_SEARCH; twin++) {
        if (are_twins(job, row, job->counted_rows[twin])) {
            job->twins[place] = (int64_t)twin;
            return;
        }
    }
    job->twins[place] = (int64_t)place;
    score *gradient = differentiate_row(job, row, &job->losses[place]);
    if (job->sizes.hidden_size) {
        job->gradients[place] = gradient;
    } else {
        free(gradient);
    }
}

static void add_scaled_row(score factor, const array *source, int64_t row, double *scratch,
                           score *sums)
{
    int64_t width = array_width(source);
    array_load(source, array_row_offset(source, row), width, scratch);
    for (int64_t column = 0; column < width; column++) {
        double term = factor.value * scratch[column];
        sums[column].value += term;
        sums[column].error +=
            factor.error * fabs(scratch[column]) + FLT_MIN +
            product_rounding(source->dtype) * (fabs(term) + fabs(sums[column].value));
    }
}

/* One row of the output in hand, which the caller frees. */
static score *gradient_row(const loss_job *job, int64_t row)
{
    const array *tensors = job->subject->tensors;
    bool counts = job->slot != LOGITS_DWEIGHT && job->places[row] >= 0;
    if (job->slot == LOGITS_DLOGITS && counts) {
        return differentiate_row(job, row, &(score){0});
    }
    score *sums = allocate((size_t)job->rows->width, sizeof *sums);
    double *scratch = allocate((size_t)job->sizes.hidden_size + 1, sizeof *scratch);
    for (int64_t token = 0; counts && token < job->sizes.vocabulary_size; token++) {
        add_scaled_row(job->gradients[job->twins[job->places[row]]][token], &tensors[LOGITS_WEIGHT],
                       token, scratch, sums);
    }
    for (int64_t place = 0; job->slot == LOGITS_DWEIGHT && place < job->counted; place++) {
        add_scaled_row(job->gradients[job->twins[place]][row], &tensors[LOGITS_HIDDEN],
                       job->counted_rows[place], scratch, sums);
    }
    free(scratch);
    return sums;
}

static void expect_row(void *user, size_t place)
{
    const loss_job *job = user;
    const array *output = &job->subject->tensors[job->slot];
    expected_rows *rows = job->rows;
    int64_t row = sampled_index(job->seed, (int64_t)place, rows->count, output->sizes[0]);
    score *values = gradient_row(job, row);
    rows->offsets[place] = array_row_offset(output, row);
    for (int64_t column = 0; column < rows->width; column++) {
        int64_t at = (int64_t)place * rows->width + column;
        rows->values[at] = values[column].value;
        rows->limits[at] = output_limit(output->dtype, values[column].value, values[column].error);
    }
    free(values);
}

static bool expect_gradients(loss_job *job, const reference_params *params, expectation *expected)
{
    for (job->slot = LOGITS_DLOGITS; job->slot <= LOGITS_DWEIGHT; job->slot++) {
        const array *output = &job->subject->tensors[job->slot];
        if (!output->dtype) {
            continue;
        }
        int64_t terms = job->slot == LOGITS_DWEIGHT   ? job->counted
                        : job->slot == LOGITS_DHIDDEN ? job->sizes.vocabulary_size
                                                      : 0;
        int64_t count = sampled_count(
            params, (double)(array_width(output) * (ELEMENT_WORK + terms)), output->sizes[0]);
        job->rows = &expected->outputs[job->slot];
        if (!expected_rows_allocate(job->rows, count, array_width(output))) {
            return false;
        }
        system_run_parallel((size_t)count, expect_row, job);
        expected->row_count += count;
        expected->total_row_count += output->sizes[0];
    }
    return true;
}

static bool expect_loss(const loss_job *job, expected_rows *loss)
{
    score mean = {0};
    for (int64_t place = 0; place < job->counted; place++) {
        mean.value += job->losses[job->twins[place]].value / (double)job->counted;
        mean.error += job->losses[job->twins[place]].error / (double)job->counted;
    }
    if (!expected_rows_allocate(loss, 1, 1)) {
        return false;
    }
    /* Tallies of 16,384 rows are chained too. */
    double roundings =
        fmin((double)job->counted, LONGEST_CHAIN + (double)job->sizes.row_count / 16384) +
        MERGE_ROUNDINGS;
    loss->values[0] = mean.value;
    loss->limits[0] =
        isfinite(mean.value)
            ? output_limit(AK_F32, mean.value, mean.error + roundings * F32_ROUNDING * mean.value)
            : 0;
    return true;
}

bool reference_cross_entropy(const problem *subject, const reference_params *params,
                             expectation *expected)
{
    loss_job job = {.subject = subject, .sizes = logits_sizes_of(subject), .seed = params->seed};
    size_t capacity = (size_t)job.sizes.row_count + 1;
    job.counted_rows = allocate(capacity, sizeof *job.counted_rows);
    job.places = allocate(capacity, sizeof *job.places);
    job.twins = allocate(capacity, sizeof *job.twins);
    job.losses = allocate(capacity, sizeof *job.losses);
    job.gradients = allocate(capacity, sizeof(score *));
    for (int64_t row = 0; row < job.sizes.row_count; row++) {
        job.places[row] = target_of(subject, row) == AK_IGNORED_TARGET ? -1 : job.counted;
        job.counted_rows[job.counted] = row;
        job.counted += job.places[row] >= 0;
    }
    system_run_parallel((size_t)job.counted, measure_row, &job);
    bool done = expect_loss(&job, &expected->outputs[LOGITS_LOSS]) &&
                expect_gradients(&job, params, expected);
    for (int64_t place = 0; place < job.counted; place++) {
        free(job.gradients[place]);
    }
    free(job.gradients);
    free(job.losses);
    free(job.twins);
    free(job.places);
    free(job.counted_rows);
    return done;
}
