/* The third pass: each row of dmask, summed over every score that reads it. */
#include "ops/attention/reference_gradient.h"
#include "support/failure.h"
#include "support/system.h"

#include <stdlib.h>

typedef struct mask_pass {
    const gradient_job *job;
    uint64_t seed;
    int64_t full[AK_MAX_RANK], sizes[AK_MAX_RANK]; /* of the scores, and of the mask */
    int64_t term_count;                            /* of one element */
} mask_pass;

static double product_of(const decoded_rows *one, int64_t row, const decoded_rows *other,
                         int64_t other_row)
{
    double sum = 0;
    for (int64_t column = 0; column < one->width; column++) {
        sum += (double)one->values[row * one->width + column] *
               other->values[other_row * one->width + column];
    }
    return sum;
}

static void add_query(const mask_pass *pass, score_place place, score *sums)
{
    const gradient_job *job = pass->job;
    const array *factors = &job->subject->tensors[ATTENTION_MASK_FACTORS];
    score factor = {.value = factors->dtype ? array_get(factors, place.head) : 1};
    int64_t kv_head = place.head / (job->sizes.head_count / job->sizes.kv_head_count);
    int64_t query = gradient_queries_of(job, place.within, place.head).first_number + place.query;
    int64_t first_key = gradient_keys_of(job, place.within, kv_head).first_number;
    key_range keys = job->queries[query].keys;
    for (place.key = keys.first; place.key < keys.end; place.key++) {
        int64_t key = first_key + place.key;
        pair one = {place, query, key, product_of(&job->q, query, &job->k, key),
                    product_of(&job->dout, query, &job->v, key)};
        score term = score_times(pair_gradient(job, &one, pass->term_count).dscore, factor);
        sums[place.key % pass->sizes[3]].value += term.value;
        sums[place.key % pass->sizes[3]].error += term.error;
    }
}

static void expect_row(void *user, size_t index)
{
    const mask_pass *pass = user;
    const problem *subject = pass->job->subject;
    const array *dmask = &subject->tensors[ATTENTION_DMASK];
    expected_rows *rows = &pass->job->expected->outputs[ATTENTION_DMASK];
    const int64_t *sizes = pass->sizes;
    int64_t row = sampled_index(pass->seed, (int64_t)index, rows->count, array_row_count(dmask));
    score *sums = allocate((size_t)rows->width, sizeof *sums);
    for (int64_t batch = row / sizes[2] / sizes[1]; batch < pass->full[0]; batch += sizes[0]) {
        sequence within = attention_sequence(subject, batch);
        for (int64_t head = row / sizes[2] % sizes[1]; head < pass->full[1]; head += sizes[1]) {
            for (int64_t query = row % sizes[2]; query < pass->full[2]; query += sizes[2]) {
                add_query(pass, (score_place){&within, head, query, 0}, sums);
            }
        }
    }
    rows->offsets[index] = array_row_offset(dmask, row);
    for (int64_t column = 0; column < rows->width; column++) {
        int64_t at = (int64_t)index * rows->width + column;
        rows->values[at] = sums[column].value;
        rows->limits[at] = output_limit(dmask->dtype, sums[column].value, sums[column].error);
    }
    free(sums);
}

bool gradient_expect_mask(const gradient_job *job, const reference_params *params)
{
    const array *dmask = &job->subject->tensors[ATTENTION_DMASK];
    int64_t row_count = array_row_count(dmask);
    if (!dmask->dtype) {
        return true;
    }
    mask_pass pass = {job, params->seed,
                      .full = {job->sizes.batch, job->sizes.head_count,
                               job->subject->tensors[ATTENTION_Q].sizes[2], job->sizes.kv_capacity},
                      .term_count = 1};
    for (int axis = 0; axis < AK_MAX_RANK; axis++) {
        int own_axis = axis + dmask->rank - AK_MAX_RANK;
        pass.sizes[axis] = own_axis < 0 ? 1 : dmask->sizes[own_axis];
        pass.term_count *= pass.sizes[axis] ? pass.full[axis] / pass.sizes[axis] : 0;
    }
    double row_work =
        (double)(pass.term_count * pass.sizes[3]) * (double)(job->q.width + job->v.width);
    int64_t count = sampled_count(params, row_work, row_count);
    job->expected->row_count += count;
    job->expected->total_row_count += row_count;
    if (!expected_rows_allocate(&job->expected->outputs[ATTENTION_DMASK], count,
                                array_width(dmask))) {
        return false;
    }
    system_run_parallel((size_t)count, expect_row, &pass);
    return true;
}
