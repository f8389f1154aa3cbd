/* The first pass: each query's statistics and delta, and dQ. */
#include "ops/attention/reference_gradient.h"
#include "support/failure.h"

#include <math.h>
#include <stdlib.h>

typedef double lanes[BAND];

typedef struct query_band {
    const gradient_job *job;
    const row_band *band;
    head_rows key_rows;
    key_range keys;     /* covers those of every query */
    lanes *qk, *dp, *p; /* by key, from `keys.first` */
    score *scores;      /* of one query at a time */
} query_band;

static query_summary *summary_of(const query_band *work, int lane)
{
    return &work->job->queries[work->band->of.first_number + work->band->rows[lane]];
}

static pair pair_at(const query_band *work, int lane, int64_t key)
{
    const row_band *band = work->band;
    return (pair){.place = {&band->of.within, band->of.head, band->rows[lane], key},
                  .query_number = band->of.first_number + band->rows[lane],
                  .key_number = work->key_rows.first_number + key,
                  .qk = work->qk[key - work->keys.first][lane],
                  .dp = work->dp[key - work->keys.first][lane]};
}

static lanes *multiply(const query_band *work, const decoded_rows *queries,
                       const decoded_rows *keys)
{
    lanes *products = allocate((size_t)(work->keys.end - work->keys.first), sizeof *products);
    double *columns = band_columns(queries, work->band);
    for (int64_t key = work->keys.first; key < work->keys.end; key++) {
        band_products(columns, keys, work->key_rows.first_number + key,
                      products[key - work->keys.first]);
    }
    free(columns);
    return products;
}

/* An error in a weight of the forward pass is the same in every column of O, so it reaches delta
 * through dO.v. The errors of the sums are not. */
static void summarise_query(const query_band *work, int lane)
{
    const gradient_job *job = work->job;
    query_summary *query = summary_of(work, lane);
    int64_t count = query->keys.end - query->keys.first;
    for (int64_t index = 0; index < count; index++) {
        score slope;
        pair one = pair_at(work, lane, query->keys.first + index);
        work->scores[index] = pair_score(job, &one, &slope);
    }
    query->statistics = summarise_row(work->scores, count,
                                      attention_sink(job->subject, work->band->of.head), count);
    for (int64_t index = 0; index < count; index++) {
        if (work->scores[index].value == -INFINITY) {
            continue;
        }
        pair one = pair_at(work, lane, query->keys.first + index);
        score weight = weigh(work->scores[index], query->statistics.maximum);
        double p = weight.value / query->statistics.sum;
        double floor = weight.value < job->narrowing_floor ? weight.value : job->narrowing_floor;
        double p_error = (weight.error + floor) / query->statistics.sum + p * job->narrowing;
        score kept = attention_kept_factor(job->subject, &one.place);
        p_error = p_error * (kept.value + kept.error) + p * kept.error;
        p *= kept.value;
        double magnitude = job->dout.norms[one.query_number] * job->v.norms[one.key_number];
        work->p[one.place.key - work->keys.first][lane] = p;
        query->delta.value += p * one.dp;
        query->delta.error += p_error * fabs(one.dp) + p * magnitude * (double)count * F32_ROUNDING;
    }
    query->delta.error += fabs(query->delta.value) * query->statistics.sum_error;
}

static void add_weighted(lanes *restrict out, const double *restrict weights,
                         const float *restrict row, int64_t width)
{
    for (int64_t column = 0; column < width; column++) {
        UNROLL_BAND
        for (int lane = 0; lane < BAND; lane++) {
            out[column][lane] += weights[lane] * row[column];
        }
    }
}

/* Rounding O to its type, and the f32 sum of dO * O. */
static void add_output_rounding(const query_band *work)
{
    const gradient_job *job = work->job;
    int64_t width = job->v.width;
    lanes *out = allocate((size_t)width, sizeof *out);
    for (int64_t key = work->keys.first; key < work->keys.end; key++) {
        int64_t number = work->key_rows.first_number + key;
        if (isfinite(job->v.norms[number])) { /* or the queries that see it have no delta anyway */
            add_weighted(out, work->p[key - work->keys.first], job->v.values + number * width,
                         width);
        }
    }
    double relative = job->narrowing + product_sum_error(width);
    for (int lane = 0; lane < work->band->count; lane++) {
        const float *dout =
            job->dout.values + (work->band->of.first_number + work->band->rows[lane]) * width;
        for (int64_t column = 0; column < width; column++) {
            summary_of(work, lane)->delta.error +=
                fabsf(dout[column]) * (relative * fabs(out[column][lane]) + job->narrowing_floor);
        }
    }
    free(out);
}

/* Delta's error is the same for every key, so its terms keep their signs. */
static void compute_dq(const query_band *work, int lane)
{
    const gradient_job *job = work->job;
    const query_summary *query = summary_of(work, lane);
    row_sum dq = {0};
    row_sum per_delta = {0};
    for (int64_t key = query->keys.first; key < query->keys.end; key++) {
        pair one = pair_at(work, lane, key);
        pair_terms terms = pair_gradient(job, &one, query->keys.end - query->keys.first);
        row_sum_add(&dq, terms.ds, &job->k, one.key_number);
        row_sum_add(&per_delta, (score){.value = terms.delta_factor}, &job->k, one.key_number);
    }
    for (int64_t column = 0; column < job->k.width; column++) {
        dq.errors[column] += query->delta.error * fabs(per_delta.values[column]);
    }
    const row_band *band = work->band;
    row_sum_store(job, &dq, job->scale, ATTENTION_DQ, band->results[lane]);
    job->expected->outputs[ATTENTION_DQ].offsets[band->results[lane]] = attention_query_offset(
        job->subject, ATTENTION_DQ, &band->of.within, band->of.head, band->rows[lane]);
}

void gradient_query_band(void *user, size_t index)
{
    const gradient_job *job = user;
    const row_band *band = &job->bands[index];
    int64_t kv_head = band->of.head / (job->sizes.head_count / job->sizes.kv_head_count);
    query_band work = {.job = job,
                       .band = band,
                       .key_rows = gradient_keys_of(job, &band->of.within, kv_head),
                       .keys = {.first = INT64_MAX}};
    for (int lane = 0; lane < band->count; lane++) {
        key_range keys = attention_visible_keys(job->subject, &band->of.within, band->rows[lane]);
        summary_of(&work, lane)->keys = keys;
        work.keys = key_range_cover(work.keys, keys);
    }
    size_t key_count = (size_t)(work.keys.end - work.keys.first);
    work.qk = multiply(&work, &job->q, &job->k);
    work.dp = multiply(&work, &job->dout, &job->v);
    work.p = allocate(key_count, sizeof *work.p);
    work.scores = allocate(key_count, sizeof *work.scores);
    for (int lane = 0; lane < band->count; lane++) {
        summarise_query(&work, lane);
    }
    add_output_rounding(&work);
    for (int lane = 0; lane < band->count; lane++) {
        if (band->results[lane] >= 0) {
            compute_dq(&work, lane);
        }
    }
    free(work.qk);
    free(work.dp);
    free(work.p);
    free(work.scores);
}
