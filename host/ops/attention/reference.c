/* Attention by the plain formula: all the scores of a row, their softmax, the weighted sum of V.
 * Rows that read the same keys go in bands, so that a key is decoded once for all of them. */
#include "ops/attention/reference_score.h"
#include "support/failure.h"
#include "support/random.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

enum {
    BAND_ROWS = 16,
    LANES = 4 /* vectors are zero-padded to this, so that the inner loops vectorise */
};

/* Other kernels may also sum the rounded weights, or keep the parts of a split row in 16 bits. */
static const double foreign_narrowings = 2;

typedef struct row_name {
    int64_t sequence, head, query;
} row_name;

typedef struct attention_job {
    const problem *subject;
    attention_sizes sizes;
    bool exact_scores;
    double scale;
    double dot_error;    /* relative to the sum of the products' magnitudes */
    double query_floor;  /* what an element of a rounded Q may lose as a subnormal */
    double weight_error; /* relative, from narrowing a weight and V before they are multiplied */
    double weight_floor; /* weights below this much of the maximum may vanish */
    row_name *rows;
    int64_t row_count;
    int64_t *band_starts; /* in `rows`, followed by `row_count` */
    int64_t band_count;
    expectation *expected;
} attention_job;

typedef struct band_row {
    row_name name;
    key_range keys;
    double query_floor;
    score *scores; /* from `keys.first` */
    row_statistics statistics;
    double query[AK_MAX_HEAD_SIZE];
    double sum[AK_MAX_HEAD_SIZE];
    double sum_error[AK_MAX_HEAD_SIZE];
} band_row;

typedef struct band {
    const attention_job *job;
    sequence within;
    int64_t kv_head;
    key_range keys; /* covers those of every row */
    band_row *rows;
    int64_t row_count;
} band;

/* The product sum, and in place of its error the sum of the products' magnitudes. */
static score dot(const double *restrict query, const double *restrict key, int64_t size)
{
    double sums[LANES] = {0};
    double magnitudes[LANES] = {0};
    for (int64_t base = 0; base < size; base += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            double product = query[base + lane] * key[base + lane];
            sums[lane] += product;
            magnitudes[lane] += fabs(product);
        }
    }
    score total = {0};
    for (int lane = 0; lane < LANES; lane++) {
        total.value += sums[lane];
        total.error += magnitudes[lane];
    }
    return total;
}

static void accumulate(double *restrict sum, double *restrict sum_error,
                       const double *restrict value, int64_t size, score weight)
{
    for (int64_t base = 0; base < size; base += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            sum[base + lane] += weight.value * value[base + lane];
            sum_error[base + lane] += weight.error * fabs(value[base + lane]);
        }
    }
}

static score score_key(const band *work, const band_row *row, int64_t key, const double *key_row,
                       double key_magnitude)
{
    const attention_job *job = work->job;
    score result = dot(row->query, key_row, job->sizes.head_size);
    result.value *= job->scale;
    result.error =
        fabs(job->scale) * (result.error * job->dot_error + row->query_floor * key_magnitude);
    score_place place = {&work->within, row->name.head, row->name.query, key};
    return attention_bias_score(job->subject, &place, attention_cap_score(job->subject, result));
}

static void load_key_row(const band *work, int slot, int64_t key, double *values)
{
    const problem *subject = work->job->subject;
    array_load(&subject->tensors[slot],
               attention_key_offset(subject, slot, &work->within, work->kv_head, key),
               array_width(&subject->tensors[slot]), values);
}

static void score_band(band *work)
{
    double key_row[AK_MAX_HEAD_SIZE] = {0};
    for (int64_t key = work->keys.first; key < work->keys.end; key++) {
        load_key_row(work, ATTENTION_K, key, key_row);
        double magnitude = 0;
        for (int64_t column = 0; work->job->query_floor > 0 && column < work->job->sizes.head_size;
             column++) {
            magnitude += fabs(key_row[column]);
        }
        for (band_row *row = work->rows; row < work->rows + work->row_count; row++) {
            if (key_range_has(row->keys, key)) {
                row->scores[key - row->keys.first] = score_key(work, row, key, key_row, magnitude);
            }
        }
    }
}

static void summarise(const attention_job *job, band_row *row, int64_t index)
{
    double sink = attention_sink(job->subject, row->name.head);
    int64_t count = row->keys.end - row->keys.first;
    row_statistics statistics = summarise_row(row->scores, count, sink, count);
    row->statistics = statistics;
    if (job->exact_scores) {
        for (int64_t key = 0; key < count; key++) {
            row->scores[key].error = 0;
        }
        row->statistics = summarise_row(row->scores, count, sink, count);
    }
    expected_rows *lse = &job->expected->outputs[ATTENTION_LSE];
    if (lse->values) {
        score total = {.error = log1p(statistics.sum_error) + logarithm_error(&statistics)};
        if (job->subject->options.foreign) {
            /* Its weights may be rounded before they are summed, or come from a coarse exp. */
            total.error += narrowing_error(job->subject->tensors[ATTENTION_Q].dtype);
        }
        total = score_add(total, statistics.maximum + log(statistics.sum));
        lse->values[index] = total.value;
        lse->limits[index] = output_limit(AK_F32, total.value, total.error);
    }
}

static void weigh_band(band *work)
{
    const attention_job *job = work->job;
    double value_row[AK_MAX_HEAD_SIZE] = {0};
    for (int64_t key = work->keys.first; key < work->keys.end; key++) {
        load_key_row(work, ATTENTION_V, key, value_row);
        for (band_row *row = work->rows; row < work->rows + work->row_count; row++) {
            if (!key_range_has(row->keys, key) ||
                row->scores[key - row->keys.first].value == -INFINITY) {
                continue;
            }
            double summing_error = (double)(row->keys.end - row->keys.first) * F32_ROUNDING;
            score weight = weigh(row->scores[key - row->keys.first], row->statistics.maximum);
            weight.error += weight.value * (job->weight_error + summing_error) +
                            (weight.value < job->weight_floor ? weight.value : job->weight_floor);
            if (job->subject->options.own[ATTENTION_DROPOUT].real > 0) {
                score_place place = {&work->within, row->name.head, row->name.query, key};
                weight = score_times(weight, attention_kept_factor(job->subject, &place));
            }
            accumulate(row->sum, row->sum_error, value_row, job->sizes.value_head_size, weight);
        }
    }
}

static void store_row(const band *work, const band_row *row, int64_t index)
{
    const problem *subject = work->job->subject;
    for (int slot = ATTENTION_OUT; slot <= ATTENTION_LSE; slot++) {
        if (problem_has(subject, slot)) {
            work->job->expected->outputs[slot].offsets[index] = attention_query_offset(
                subject, slot, &work->within, row->name.head, row->name.query);
        }
    }
    expected_rows *out = &work->job->expected->outputs[ATTENTION_OUT];
    double inverse = row->statistics.sum != 0 ? 1 / row->statistics.sum : 0;
    for (int64_t column = 0; column < out->width; column++) {
        double value = row->sum[column] * inverse;
        double error = row->sum_error[column] * inverse + fabs(value) * row->statistics.sum_error;
        out->values[index * out->width + column] = value;
        out->limits[index * out->width + column] =
            output_limit(subject->tensors[ATTENTION_OUT].dtype, value, error);
    }
}

static int64_t kv_head_of(const attention_job *job, const row_name *name)
{
    return name->head / (job->sizes.head_count / job->sizes.kv_head_count);
}

static void start_row(band *work, band_row *row, row_name name)
{
    const problem *subject = work->job->subject;
    row->name = name;
    row->keys = attention_visible_keys(subject, &work->within, name.query);
    row->scores = allocate((size_t)(row->keys.end - row->keys.first), sizeof *row->scores);
    array_load(&subject->tensors[ATTENTION_Q],
               attention_query_offset(subject, ATTENTION_Q, &work->within, name.head, name.query),
               work->job->sizes.head_size, row->query);
    double growth = 1; /* a query that would overflow is divided by this */
    for (int64_t column = 0; column < work->job->sizes.head_size; column++) {
        growth = fmax(growth, fabs(row->query[column]) * 0x1p-14);
    }
    row->query_floor = work->job->query_floor * growth;
    work->keys = key_range_cover(work->keys, row->keys);
}

static void compute_band(void *user, size_t band_index)
{
    const attention_job *job = user;
    int64_t first = job->band_starts[band_index];
    band work = {.job = job,
                 .within = attention_sequence(job->subject, job->rows[first].sequence),
                 .kv_head = kv_head_of(job, &job->rows[first]),
                 .keys = {.first = INT64_MAX},
                 .row_count = job->band_starts[band_index + 1] - first};
    work.rows = allocate((size_t)work.row_count, sizeof *work.rows);
    for (int64_t row = 0; row < work.row_count; row++) {
        start_row(&work, &work.rows[row], job->rows[first + row]);
    }
    score_band(&work);
    for (int64_t row = 0; row < work.row_count; row++) {
        summarise(job, &work.rows[row], first + row);
    }
    weigh_band(&work);
    for (int64_t row = 0; row < work.row_count; row++) {
        store_row(&work, &work.rows[row], first + row);
        free(work.rows[row].scores);
    }
    free(work.rows);
}

double attention_sample_share(const problem *subject, const reference_params *params)
{
    attention_sizes sizes = attention_sizes_of(subject);
    double key_count = 0;
    for (int64_t index = 0; index < sizes.batch; index++) {
        sequence within = attention_sequence(subject, index);
        for (int64_t query = 0; query < within.q_len; query++) {
            key_range keys = attention_visible_keys(subject, &within, query);
            key_count += (double)(keys.end - keys.first);
        }
    }
    double work =
        key_count * (double)sizes.head_count * (double)(sizes.head_size + sizes.value_head_size);
    return params->work_budget > 0 ? params->work_budget / fmax(work, 1) : 1;
}

static void add_row(attention_job *job, row_name name)
{
    const row_name *leader =
        job->band_count ? &job->rows[job->band_starts[job->band_count - 1]] : NULL;
    if (!leader || job->rows + job->row_count - leader == BAND_ROWS ||
        leader->sequence != name.sequence || kv_head_of(job, leader) != kv_head_of(job, &name)) {
        job->band_starts[job->band_count++] = job->row_count;
    }
    job->rows[job->row_count++] = name;
    job->band_starts[job->band_count] = job->row_count;
}

/* A sample always holds the first and the last query of every head of every sequence. */
static void choose_rows(attention_job *job, const reference_params *params)
{
    double share = attention_sample_share(job->subject, params);
    uint64_t counter = 0;
    for (int64_t index = 0; index < attention_sequence_count(job->subject); index++) {
        int64_t q_len = attention_sequence(job->subject, index).q_len;
        for (int64_t row = 0; row < job->sizes.head_count * q_len; row++) {
            row_name name = {.sequence = index, .head = row / q_len, .query = row % q_len};
            if (name.query == 0 || name.query == q_len - 1 ||
                random_uniform(params->seed, counter++) < share) {
                add_row(job, name);
            }
        }
    }
}

/* The type in which matrix units may multiply K or V: Q's, unless that may be rounded. */
static ak_dtype operand_dtype(const problem *subject, int slot)
{
    const array *tensors = subject->tensors;
    bool rounds = subject->options.own[ATTENTION_ROUND_Q].set &&
                  tensors[ATTENTION_Q].dtype == AK_F32 && tensors[ATTENTION_K].dtype != AK_F32 &&
                  tensors[ATTENTION_V].dtype != AK_F32;
    if (!rounds) {
        return tensors[ATTENTION_Q].dtype;
    }
    return tensors[slot].dtype == AK_BF16 ? AK_BF16 : AK_F16;
}

/* A quantised K or V is rounded to that type on the way. */
static double conversion_error(const problem *subject, int slot)
{
    bool quantised = !element_is_floating(subject->tensors[slot].dtype);
    return quantised ? narrowing_error(operand_dtype(subject, slot)) : 0;
}

bool reference_attention(const problem *subject, const reference_params *params,
                         expectation *expected)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    int64_t total_rows = array_row_count(q);
    ak_dtype of_keys = operand_dtype(subject, ATTENTION_K);
    ak_dtype of_values = operand_dtype(subject, ATTENTION_V);
    attention_job job = {
        .subject = subject,
        .sizes = attention_sizes_of(subject),
        .exact_scores = params->exact_scores,
        .scale = attention_scale(subject),
        .dot_error = product_sum_error(array_width(q)) + conversion_error(subject, ATTENTION_K) +
                     (of_keys != q->dtype ? narrowing_error(of_keys) : 0),
        .query_floor = of_keys != q->dtype ? narrowing_floor(of_keys) : 0,
        .weight_error =
            narrowing_error(of_values) * (subject->options.foreign ? foreign_narrowings : 1) +
            conversion_error(subject, ATTENTION_V),
        .weight_floor = narrowing_floor(of_values),
        .rows = allocate((size_t)total_rows, sizeof *job.rows),
        .band_starts = allocate((size_t)total_rows + 1, sizeof *job.band_starts),
        .expected = expected,
    };
    choose_rows(&job, params);
    expected->row_count = job.row_count;
    expected->total_row_count = total_rows;
    bool ready = expected_rows_allocate(&expected->outputs[ATTENTION_OUT], job.row_count,
                                        job.sizes.value_head_size) &&
                 (!problem_has(subject, ATTENTION_LSE) ||
                  expected_rows_allocate(&expected->outputs[ATTENTION_LSE], job.row_count, 1));
    if (ready) {
        system_run_parallel((size_t)job.band_count, compute_band, &job);
    }
    free(job.rows);
    free(job.band_starts);
    return ready;
}
