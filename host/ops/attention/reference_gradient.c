/* Attention's gradients: decodes the inputs, chooses the rows, runs the passes, sums dsinks. */
#include "ops/attention/reference_gradient.h"

#include "support/failure.h"
#include "support/random.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

/* The first rows of a causal sequence have the largest gradients, so a sample always has them. */
enum {
    LEADING_ROWS = 4
};

head_rows gradient_queries_of(const gradient_job *job, const sequence *within, int64_t head)
{
    bool packed = job->subject->options.layout == LAYOUT_THD;
    int64_t start = packed ? within->q_start : within->index * within->q_len;
    return (head_rows){*within, head, within->q_len,
                       start * job->sizes.head_count + head * within->q_len};
}

head_rows gradient_keys_of(const gradient_job *job, const sequence *within, int64_t kv_head)
{
    bool packed = job->subject->options.layout == LAYOUT_THD;
    int64_t start = packed ? within->kv_start : within->index * within->kv_room;
    return (head_rows){*within, kv_head, within->kv_room,
                       start * job->sizes.kv_head_count + kv_head * within->kv_room};
}

/* Heads are counted over all sequences. */
static head_rows head_at(const gradient_job *job, bool of_keys, int64_t index)
{
    int64_t count = of_keys ? job->sizes.kv_head_count : job->sizes.head_count;
    sequence within = attention_sequence(job->subject, index / count);
    return (of_keys ? gradient_keys_of : gradient_queries_of)(job, &within, index % count);
}

static int64_t count_heads(const gradient_job *job, bool of_keys)
{
    return attention_sequence_count(job->subject) *
           (of_keys ? job->sizes.kv_head_count : job->sizes.head_count);
}

typedef struct decoding {
    const gradient_job *job;
    int slot;
    bool of_keys;
    decoded_rows *target;
} decoding;

static void decode_head(void *user, size_t index)
{
    const decoding *work = user;
    const problem *subject = work->job->subject;
    head_rows head = head_at(work->job, work->of_keys, (int64_t)index);
    int64_t width = work->target->width;
    double values[AK_MAX_HEAD_SIZE];
    for (int64_t row = 0; row < head.count; row++) {
        int64_t offset = (work->of_keys ? attention_key_offset : attention_query_offset)(
            subject, work->slot, &head.within, head.head, row);
        array_load(&subject->tensors[work->slot], offset, width, values);
        double squares = 0;
        for (int64_t column = 0; column < width; column++) {
            work->target->values[(head.first_number + row) * width + column] =
                (float)values[column];
            squares += values[column] * values[column];
        }
        work->target->norms[head.first_number + row] = sqrt(squares);
    }
}

static bool decode(const gradient_job *job, int slot, decoded_rows *target)
{
    const array *source = &job->subject->tensors[slot];
    size_t row_count = (size_t)array_row_count(source) + 1;
    target->width = array_width(source);
    target->values = calloc(row_count, (size_t)target->width * sizeof *target->values);
    target->norms = calloc(row_count, sizeof *target->norms);
    if (!target->values || !target->norms) {
        return FAIL("the host has no room for the reference's copy of %s",
                    job->subject->operation->slots[slot].name);
    }
    decoding work = {job, slot, slot == ATTENTION_K || slot == ATTENTION_V, target};
    system_run_parallel((size_t)count_heads(job, work.of_keys), decode_head, &work);
    return true;
}

typedef struct band_list {
    row_band *bands;
    size_t count;
    int64_t sampled_count;
} band_list;

static void add_row(band_list *list, const head_rows *head, int64_t row, bool sampled)
{
    if (row == 0 || list->bands[list->count - 1].count == BAND) {
        list->bands[list->count++].of = *head;
    }
    row_band *band = &list->bands[list->count - 1];
    band->rows[band->count] = row;
    band->results[band->count++] = sampled ? list->sampled_count++ : -1;
}

/* Every query is in a band, because the gradient of one key needs the statistics of them all. */
static band_list choose_rows(const gradient_job *job, bool of_keys, double share, uint64_t seed)
{
    int64_t row_count =
        array_row_count(&job->subject->tensors[of_keys ? ATTENTION_K : ATTENTION_Q]);
    int64_t head_count = count_heads(job, of_keys);
    band_list list = {.bands = allocate((size_t)(row_count / BAND + head_count), sizeof(row_band))};
    for (int64_t index = 0; index < head_count; index++) {
        head_rows head = head_at(job, of_keys, index);
        for (int64_t row = 0; row < head.count; row++) {
            bool sampled = row < LEADING_ROWS || row == head.count - 1 ||
                           random_uniform(seed, (uint64_t)(head.first_number + row)) < share;
            if (sampled || !of_keys) {
                add_row(&list, &head, row, sampled);
            }
        }
    }
    return list;
}

static bool run_pass(gradient_job *job, bool of_keys, double share, uint64_t seed)
{
    band_list list = choose_rows(job, of_keys, share, random_bits(seed, of_keys));
    int last_slot = of_keys ? ATTENTION_DV : ATTENTION_DQ;
    bool ready = true;
    for (int slot = of_keys ? ATTENTION_DK : ATTENTION_DQ; slot <= last_slot && ready; slot++) {
        const array *gradient = &job->subject->tensors[slot];
        ready = expected_rows_allocate(&job->expected->outputs[slot], list.sampled_count,
                                       array_width(gradient));
        job->expected->row_count += list.sampled_count;
        job->expected->total_row_count += array_row_count(gradient);
    }
    if (ready) {
        job->bands = list.bands;
        system_run_parallel(list.count, of_keys ? gradient_key_band : gradient_query_band, job);
    }
    free(list.bands);
    return ready;
}

/* dsinks is minus the sum, over a head's rows, of the sink's probability times delta. */
static score sink_gradient(const gradient_job *job, int64_t head)
{
    score sink = score_add((score){0}, attention_sink(job->subject, head));
    int64_t term_count =
        array_row_count(&job->subject->tensors[ATTENTION_Q]) / job->sizes.head_count;
    score total = {0};
    for (int64_t index = head; index < job->sizes.batch * job->sizes.head_count;
         index += job->sizes.head_count) {
        head_rows rows = head_at(job, false, index);
        for (int64_t row = 0; row < rows.count; row++) {
            const query_summary *query = &job->queries[rows.first_number + row];
            score p = probability_of(sink, &query->statistics);
            double term = p.value * query->delta.value;
            double reach = (p.value + p.error) * (fabs(query->delta.value) + query->delta.error);
            total.value -= term;
            total.error += reach * (1 + product_sum_error(term_count)) - fabs(term);
        }
    }
    return total;
}

static bool expect_sinks(const gradient_job *job)
{
    const array *dsinks = &job->subject->tensors[ATTENTION_DSINKS];
    expected_rows *rows = &job->expected->outputs[ATTENTION_DSINKS];
    if (!dsinks->dtype || !expected_rows_allocate(rows, 1, job->sizes.head_count)) {
        return !dsinks->dtype;
    }
    for (int64_t head = 0; head < rows->width; head++) {
        score total = sink_gradient(job, head);
        rows->values[head] = total.value;
        rows->limits[head] = output_limit(dsinks->dtype, total.value, total.error);
    }
    return true;
}

bool reference_attention_backward(const problem *subject, const reference_params *params,
                                  expectation *expected)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    gradient_job job = {.subject = subject,
                        .sizes = attention_sizes_of(subject),
                        .exact_scores = params->exact_scores,
                        .scale = attention_scale(subject),
                        .narrowing = narrowing_error(q->dtype),
                        .narrowing_floor = narrowing_floor(q->dtype),
                        .queries = allocate((size_t)array_row_count(q), sizeof *job.queries),
                        .expected = expected};
    double share = attention_sample_share(subject, params);
    bool done = reference_attention(subject, params, expected) &&
                decode(&job, ATTENTION_Q, &job.q) && decode(&job, ATTENTION_K, &job.k) &&
                decode(&job, ATTENTION_V, &job.v) && decode(&job, ATTENTION_DOUT, &job.dout) &&
                run_pass(&job, false, share, params->seed) &&
                run_pass(&job, true, share, params->seed) && expect_sinks(&job) &&
                gradient_expect_mask(&job, params);
    const decoded_rows *inputs[] = {&job.q, &job.k, &job.v, &job.dout};
    for (size_t index = 0; index < COUNT_OF(inputs); index++) {
        free(inputs[index]->values);
        free(inputs[index]->norms);
    }
    free(job.queries);
    return done;
}
