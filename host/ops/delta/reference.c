/* Takes a problem's heads through recurrence.h. */
#include "ops/delta/delta.h"
#include "ops/delta/recurrence.h"
#include "support/failure.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

/* One head of one sequence, and its first row in each output's expectation. */
typedef struct head_task {
    int64_t batch, head, start, length;
    int64_t places[DELTA_RULE_SLOT_COUNT];
} head_task;

typedef struct delta_job {
    const problem *subject;
    expectation *expected;
    delta_sizes sizes;
    head_task *tasks;
} delta_job;

static bool has_option(const delta_job *job, int option)
{
    return job->subject->options.own[option].set;
}

static int64_t token_offset(const array *tensor, const head_task *task, int64_t head, int64_t token)
{
    const int64_t *strides = tensor->strides;
    return head * strides[1] + (tensor->rank == 3 ? (task->start + token) * strides[0]
                                                  : task->batch * strides[0] + token * strides[2]);
}

static void load_row(const delta_job *job, const head_task *task, int slot, int64_t token,
                     double *values)
{
    const array *tensor = &job->subject->tensors[slot];
    int64_t width = array_width(tensor);
    int64_t head = task->head;
    if (slot <= DELTA_RULE_K) {
        head = has_option(job, DELTA_RULE_TILED_HEADS)
                   ? head % job->sizes.key_head_count
                   : head / (job->sizes.head_count / job->sizes.key_head_count);
    }
    array_load(tensor, token_offset(tensor, task, head, token), width, values);
    if (slot <= DELTA_RULE_K && has_option(job, DELTA_RULE_NORMALIZE)) {
        double squares = 1e-6;
        for (int64_t column = 0; column < width; column++) {
            squares += values[column] * values[column];
        }
        double factor = 1 / sqrt(squares);
        for (int64_t column = 0; column < width; column++) {
            values[column] *= factor;
        }
    }
}

static void load_token(const delta_job *job, const head_task *task, int64_t index,
                       delta_token *token)
{
    load_row(job, task, DELTA_RULE_Q, index, token->q);
    load_row(job, task, DELTA_RULE_K, index, token->k);
    load_row(job, task, DELTA_RULE_V, index, token->v);
    load_row(job, task, DELTA_RULE_G, index, token->decays);
    int64_t gate_count = array_width(&job->subject->tensors[DELTA_RULE_G]);
    for (int64_t channel = 0; channel < job->sizes.key_size; channel++) {
        double *decay = &token->decays[channel];
        *decay = channel >= gate_count                   ? token->decays[0]
                 : has_option(job, DELTA_RULE_RAW_GATES) ? *decay
                                                         : exp(*decay);
    }
    token->beta = 1;
    if (problem_has(job->subject, DELTA_RULE_BETA)) {
        load_row(job, task, DELTA_RULE_BETA, index, &token->beta);
    }
}

static void expect_row(const delta_job *job, int slot, int64_t place, int64_t offset,
                       const score *values, double scale)
{
    expected_rows *rows = &job->expected->outputs[slot];
    rows->offsets[place] = offset;
    for (int64_t column = 0; column < rows->width; column++) {
        double value = scale * values[column].value;
        rows->values[place * rows->width + column] = value;
        rows->limits[place * rows->width + column] = output_limit(
            job->subject->tensors[slot].dtype, value, fabs(scale) * values[column].error);
    }
}

/* `age` counts the states of a history. */
static void expect_state(const delta_job *job, const head_task *task, const recurrence *head,
                         int slot, int64_t age)
{
    const array *tensor = &job->subject->tensors[slot];
    bool is_transposed = has_option(job, DELTA_RULE_TRANSPOSED_STATE);
    score values[DELTA_MOST];
    for (int64_t row = 0; row < tensor->sizes[2]; row++) {
        for (int64_t at = 0; at < tensor->sizes[3]; at++) {
            values[at] =
                recurrence_element(head, is_transposed ? at : row, is_transposed ? row : at);
        }
        const int64_t indices[] = {age * job->sizes.batch + task->batch, task->head, row, 0};
        expect_row(job, slot, task->places[slot] + age * tensor->sizes[2] + row,
                   array_offset(tensor, 4, indices), values, 1);
    }
}

static void load_state(const delta_job *job, const head_task *task, recurrence *head)
{
    const array *state = &job->subject->tensors[DELTA_RULE_STATE];
    bool is_transposed = has_option(job, DELTA_RULE_TRANSPOSED_STATE);
    for (int64_t index = 0; state->dtype && index < head->key_size * head->value_size; index++) {
        int64_t column = index / head->key_size;
        int64_t channel = index % head->key_size;
        const int64_t indices[] = {task->batch, task->head, is_transposed ? column : channel,
                                   is_transposed ? channel : column};
        head->state[index] = array_get(state, array_offset(state, 4, indices));
    }
}

static void compute_head(void *user, size_t place)
{
    const delta_job *job = user;
    const problem *subject = job->subject;
    const head_task *task = &job->tasks[place];
    recurrence head = {.key_size = job->sizes.key_size,
                       .value_size = job->sizes.value_size,
                       .dtype = subject->tensors[DELTA_RULE_Q].dtype,
                       .has_beta = problem_has(subject, DELTA_RULE_BETA),
                       .sums_gates = subject->options.foreign};
    recurrence_start(&head);
    load_state(job, task, &head);
    for (int64_t index = 0; index < task->length; index++) {
        delta_token token;
        score outputs[DELTA_MOST];
        load_token(job, task, index, &token);
        recurrence_advance(&head, &token, outputs);
        expect_row(job, DELTA_RULE_OUT, task->places[DELTA_RULE_OUT] + index,
                   token_offset(&subject->tensors[DELTA_RULE_OUT], task, task->head, index),
                   outputs, delta_scale(subject));
        int64_t age = task->length - 1 - index;
        if (age < subject->options.own[DELTA_RULE_HISTORY_COUNT].whole) {
            expect_state(job, task, &head, DELTA_RULE_HISTORY, age);
        }
    }
    expect_state(job, task, &head, DELTA_RULE_FINAL_STATE, 0);
    recurrence_free(&head);
}

/* Leaves in `counts` the rows that the tasks expect of each output. */
static void list_tasks(delta_job *job, uint64_t seed, int64_t task_count, int64_t *counts)
{
    const array *starts = &job->subject->tensors[DELTA_RULE_CU_SEQLENS];
    int64_t state_rows = job->subject->tensors[DELTA_RULE_FINAL_STATE].sizes[2];
    int64_t ages = job->subject->options.own[DELTA_RULE_HISTORY_COUNT].whole;
    for (int64_t place = 0; place < task_count; place++) {
        head_task *task = &job->tasks[place];
        int64_t head =
            sampled_index(seed, place, task_count, job->sizes.batch * job->sizes.head_count);
        task->batch = head / job->sizes.head_count;
        task->head = head % job->sizes.head_count;
        task->start = starts->dtype ? (int64_t)array_get(starts, task->batch) : 0;
        task->length = starts->dtype ? (int64_t)array_get(starts, task->batch + 1) - task->start
                                     : job->sizes.length;
        for (int slot = DELTA_RULE_OUT; slot < DELTA_RULE_SLOT_COUNT; slot++) {
            task->places[slot] = counts[slot];
        }
        counts[DELTA_RULE_OUT] += task->length;
        counts[DELTA_RULE_FINAL_STATE] += state_rows;
        counts[DELTA_RULE_HISTORY] += state_rows * (ages < task->length ? ages : task->length);
    }
}

/* Packed rows outside every sequence are 0. Counts them, and expects them from `place` if it may.
 */
static int64_t expect_gaps(const delta_job *job, int64_t place)
{
    static const score zeros[DELTA_MOST];
    const array *starts = &job->subject->tensors[DELTA_RULE_CU_SEQLENS];
    const array *out = &job->subject->tensors[DELTA_RULE_OUT];
    int64_t count = 0;
    for (int64_t row = 0; starts->dtype && row < array_row_count(out); row++) {
        int64_t token = row / job->sizes.head_count;
        if (token < (int64_t)array_get(starts, 0) ||
            token >= (int64_t)array_get(starts, job->sizes.batch)) {
            if (job->expected->outputs[DELTA_RULE_OUT].offsets) {
                expect_row(job, DELTA_RULE_OUT, place + count, array_row_offset(out, row), zeros,
                           1);
            }
            count++;
        }
    }
    return count;
}

bool reference_delta_rule(const problem *subject, const reference_params *params,
                          expectation *expected)
{
    delta_job job = {subject, expected, .sizes = delta_sizes_of(subject)};
    int64_t head_total = job.sizes.batch * job.sizes.head_count;
    /* The state takes six passes a token, and the two covariances eight. */
    double head_work = (double)(job.sizes.length * job.sizes.key_size) *
                       (double)(6 * job.sizes.value_size + 8 * job.sizes.key_size);
    bool has_history = problem_has(subject, DELTA_RULE_HISTORY);
    int64_t task_count = has_history ? head_total : sampled_count(params, head_work, head_total);
    int64_t counts[DELTA_RULE_SLOT_COUNT] = {0};
    job.tasks = allocate((size_t)task_count, sizeof *job.tasks);
    list_tasks(&job, params->seed, task_count, counts);
    int64_t token_rows = counts[DELTA_RULE_OUT];
    counts[DELTA_RULE_OUT] += expect_gaps(&job, token_rows);
    bool has_room = true;
    for (int slot = DELTA_RULE_OUT; has_room && slot < DELTA_RULE_SLOT_COUNT; slot++) {
        has_room = !problem_has(subject, slot) ||
                   expected_rows_allocate(&expected->outputs[slot], counts[slot],
                                          array_width(&subject->tensors[slot]));
    }
    if (has_room) {
        expected->outputs[DELTA_RULE_HISTORY].leaves_the_rest = has_history;
        expected->row_count = counts[DELTA_RULE_OUT];
        expected->total_row_count = array_row_count(&subject->tensors[DELTA_RULE_OUT]);
        expect_gaps(&job, token_rows);
        system_run_parallel((size_t)task_count, compute_head, &job);
    }
    free(job.tasks);
    return has_room;
}
