/* The second pass: dK and dV, summed over every query of every head that reads a key. */
#include "ops/attention/reference_gradient.h"
#include "support/failure.h"

#include <stdlib.h>

typedef struct key_band {
    const gradient_job *job;
    const row_band *band;
    double *k_columns, *v_columns;
    int64_t term_counts[BAND];
    row_sum dk[BAND], dv[BAND];
} key_band;

static void count_terms(key_band *work, const head_rows *queries, int64_t group_size)
{
    for (int64_t query = 0; query < queries->count; query++) {
        key_range keys = work->job->queries[queries->first_number + query].keys;
        for (int lane = 0; lane < work->band->count; lane++) {
            work->term_counts[lane] += key_range_has(keys, work->band->rows[lane]) ? group_size : 0;
        }
    }
}

static void add_query(key_band *work, const head_rows *queries, int64_t query)
{
    const gradient_job *job = work->job;
    const row_band *band = work->band;
    int64_t number = queries->first_number + query;
    const query_summary *summary = &job->queries[number];
    if (summary->keys.end <= band->rows[0] || summary->keys.first > band->rows[band->count - 1]) {
        return;
    }
    double qk[BAND];
    double dp[BAND];
    band_products(work->k_columns, &job->q, number, qk);
    band_products(work->v_columns, &job->dout, number, dp);
    for (int lane = 0; lane < band->count; lane++) {
        if (!key_range_has(summary->keys, band->rows[lane])) {
            continue;
        }
        pair one = {.place = {&queries->within, queries->head, query, band->rows[lane]},
                    .query_number = number,
                    .key_number = band->of.first_number + band->rows[lane],
                    .qk = qk[lane],
                    .dp = dp[lane]};
        pair_terms terms = pair_gradient(job, &one, work->term_counts[lane]);
        terms.ds.error += terms.delta_factor * summary->delta.error;
        row_sum_add(&work->dk[lane], terms.ds, &job->q, number);
        row_sum_add(&work->dv[lane], terms.p, &job->dout, number);
    }
}

static void store_key(const key_band *work, int lane)
{
    const gradient_job *job = work->job;
    const row_band *band = work->band;
    row_sum_store(job, &work->dk[lane], job->scale, ATTENTION_DK, band->results[lane]);
    row_sum_store(job, &work->dv[lane], 1, ATTENTION_DV, band->results[lane]);
    for (int slot = ATTENTION_DK; slot <= ATTENTION_DV; slot++) {
        job->expected->outputs[slot].offsets[band->results[lane]] = attention_key_offset(
            job->subject, slot, &band->of.within, band->of.head, band->rows[lane]);
    }
}

void gradient_key_band(void *user, size_t index)
{
    const gradient_job *job = user;
    const row_band *band = &job->bands[index];
    int64_t group_size = job->sizes.head_count / job->sizes.kv_head_count;
    key_band *work = allocate(1, sizeof *work);
    work->job = job;
    work->band = band;
    work->k_columns = band_columns(&job->k, band);
    work->v_columns = band_columns(&job->v, band);
    for (int64_t member = 0; member < group_size; member++) {
        head_rows queries =
            gradient_queries_of(job, &band->of.within, band->of.head * group_size + member);
        if (member == 0) {
            count_terms(work, &queries, group_size);
        }
        for (int64_t query = 0; query < queries.count; query++) {
            add_query(work, &queries, query);
        }
    }
    for (int lane = 0; lane < band->count; lane++) {
        store_key(work, lane);
    }
    free(work->k_columns);
    free(work->v_columns);
    free(work);
}
