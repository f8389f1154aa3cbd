/* Materialised attention: Q K^T, a masked softmax in place, and the product with V.
 *
 * It gets every advantage that is not its own work. Its inputs are made dense and dequantised
 * beforehand, and the query heads of a group are the rows of one product, so no key is repeated. */
#include "timing/baseline.h"
#include "operation/trial.h"
#include "ops/attention/cases.h"
#include "support/system.h"
#include "timing/product.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Q, K and V are in the order of attention's slots. */
enum {
    DENSE_OUT = ATTENTION_V + 1,
    DENSE_SCORES,
    DENSE_MASK,
    DENSE_COUNT
};

typedef struct materialised {
    const problem *subject;
    const fleet_device *on;
    attention_sizes sizes;
    sequence first;
    array dense[DENSE_COUNT]; /* by KV head, row and column; the mask by query and key */
    ak_tensor views[DENSE_COUNT];
    product scoring, summing;
    ak_plan *softmax;
    ak_buffer *workspace;
} materialised;

static bool check_expressible(const materialised *state)
{
    static const int unsupported[] = {ATTENTION_MASK, ATTENTION_SINKS, ATTENTION_ALIBI_SLOPES};
    const problem *subject = state->subject;
    for (size_t index = 0; index < COUNT_OF(unsupported); index++) {
        if (problem_has(subject, unsupported[index])) {
            return FAIL("it takes no %s", subject->operation->slots[unsupported[index]].name);
        }
    }
    for (int64_t index = 0; index < state->sizes.batch; index++) {
        sequence other = attention_sequence(subject, index);
        if (other.q_len != state->first.q_len || other.kv_len != state->first.kv_len) {
            return FAIL("it takes only sequences of one length");
        }
    }
    return (subject->options.own[ATTENTION_SOFTCAP].real == 0 || FAIL("it takes no softcap")) &&
           (subject->options.own[ATTENTION_DROPOUT].real == 0 || FAIL("it takes no dropout")) &&
           ((state->first.q_len > 0 && state->first.kv_len > 0) || FAIL("the case is empty"));
}

static bool hides_keys(const materialised *state)
{
    key_range first = attention_visible_keys(state->subject, &state->first, 0);
    key_range last = attention_visible_keys(state->subject, &state->first, state->first.q_len - 1);
    return first.end < state->first.kv_len || last.first > 0;
}

static ak_status define_tensors(materialised *state, ak_dtype dtype, uint64_t *total_bytes)
{
    const attention_sizes *sizes = &state->sizes;
    int64_t heads = sizes->batch * sizes->kv_head_count;
    int64_t rows = sizes->head_count / sizes->kv_head_count * state->first.q_len;
    int64_t keys = state->first.kv_len;
    const int64_t shapes[DENSE_COUNT][3] = {{heads, rows, sizes->head_size},
                                            {heads, keys, sizes->head_size},
                                            {heads, keys, sizes->value_head_size},
                                            {heads, rows, sizes->value_head_size},
                                            {heads, rows, keys},
                                            {1, state->first.q_len, keys}};
    for (int index = 0; index < (hides_keys(state) ? DENSE_COUNT : DENSE_MASK); index++) {
        array *dense = &state->dense[index];
        if (!array_define(dense, index == DENSE_MASK ? AK_BOOL : dtype, 3, shapes[index], 0)) {
            return AK_ERROR_OUT_OF_MEMORY;
        }
        *total_bytes += dense->size_bytes;
        state->views[index] =
            (ak_tensor){.struct_size = sizeof(ak_tensor), .dtype = dense->dtype, .rank = 3};
        memcpy(state->views[index].sizes, shapes[index], sizeof shapes[index]);
    }
    return AK_OK;
}

/* Asked beforehand, because a driver may grant memory that the system then cannot supply. */
static ak_status check_fit(const materialised *state, uint64_t total_bytes)
{
    const ak_device_info *device = &state->on->info;
    double share = device->flags & AK_DEVICE_UNIFIED_MEMORY ? 0.5 : 0.8;
    double room_bytes = share * (double)device->memory_bytes;
    uint64_t score_bytes = state->dense[DENSE_SCORES].size_bytes;
    if (score_bytes > device->max_allocation_bytes) {
        failure_set("its scores take %.0f MiB, and the device allows a buffer of %.0f",
                    (double)score_bytes / 0x1p20, (double)device->max_allocation_bytes / 0x1p20);
    } else if ((double)total_bytes > room_bytes) {
        failure_set("it takes %.0f MiB, and the device can spare %.0f",
                    (double)total_bytes / 0x1p20, room_bytes / 0x1p20);
    } else {
        return AK_OK;
    }
    return AK_ERROR_OUT_OF_MEMORY;
}

static ak_status plan_steps(materialised *state, baseline_outcome *outcome)
{
    const option_value *scale = &state->subject->options.scale;
    ak_dtype dtype = state->dense[DENSE_SCORES].dtype;
    state->summing.desc =
        (ak_matmul_desc){.struct_size = sizeof(ak_matmul_desc), .dtype = dtype, .scale = 1};
    state->scoring.desc = state->summing.desc;
    state->scoring.desc.flags = AK_MATMUL_B_TRANSPOSED | AK_MATMUL_SCALE_SET;
    state->scoring.desc.scale =
        scale->set ? scale->real : (float)(1 / sqrt((double)state->sizes.head_size));
    (void)snprintf(outcome->name, sizeof outcome->name, "materialised in %s by ",
                   ak_dtype_name(dtype));
    ak_status status =
        product_open(&state->scoring, state->on, outcome->name, sizeof outcome->name);
    THEN(status, product_open(&state->summing, state->on, NULL, 0));
    if (status != AK_OK) {
        outcome->name[0] = '\0';
        return status;
    }
    ak_softmax_desc desc = {.struct_size = sizeof desc,
                            .dtype = dtype,
                            .mask_dtype = state->dense[DENSE_MASK].dtype,
                            .max_width = (uint32_t)state->first.kv_len};
    ak_plan_info info = {.struct_size = sizeof info};
    status = ak_softmax_plan(state->on->device, &desc, NULL, &state->softmax);
    THEN(status, ak_plan_get_info(state->softmax, &info));
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = info.workspace_bytes};
    return noting_failure(
        status == AK_OK ? ak_buffer_create(state->on->device, &params, &state->workspace) : status);
}

typedef struct gather_job {
    materialised *state;
    int slot;
} gather_job;

static void gather_head(void *user, size_t item)
{
    const gather_job *job = user;
    materialised *state = job->state;
    const array *source = &state->subject->tensors[job->slot];
    bool is_query = job->slot == ATTENTION_Q;
    sequence within = attention_sequence(state->subject, (int64_t)item / source->sizes[1]);
    int64_t length = is_query ? within.q_len : within.kv_len;
    int64_t width = array_width(source);
    double values[AK_MAX_HEAD_SIZE];
    for (int64_t row = 0; row < length; row++) {
        int64_t offset = (is_query ? attention_query_offset : attention_key_offset)(
            state->subject, job->slot, &within, (int64_t)item % source->sizes[1], row);
        array_load(source, offset, width, values);
        array_store(&state->dense[job->slot], ((int64_t)item * length + row) * width, width,
                    values);
    }
}

static void fill_mask(materialised *state)
{
    array *mask = &state->dense[DENSE_MASK];
    memset(mask->data, 0, mask->size_bytes);
    for (int64_t query = 0; query < state->first.q_len; query++) {
        key_range keys = attention_visible_keys(state->subject, &state->first, query);
        if (keys.end > keys.first) {
            memset(mask->data + query * state->first.kv_len + keys.first, 1,
                   (size_t)(keys.end - keys.first));
        }
    }
}

static ak_status upload(materialised *state, int index)
{
    array *dense = &state->dense[index];
    if (index != DENSE_SCORES && !array_allocate(dense)) {
        return AK_ERROR_OUT_OF_MEMORY;
    }
    if (index <= ATTENTION_V) {
        size_t head_count = (size_t)(state->sizes.batch * state->subject->tensors[index].sizes[1]);
        system_run_parallel(head_count, gather_head, &(gather_job){state, index});
    } else if (index == DENSE_MASK) {
        fill_mask(state);
    }
    ak_buffer_params params = {
        .struct_size = sizeof params, .size_bytes = dense->size_bytes, .data = dense->data};
    return noting_failure(
        ak_buffer_create(state->on->device, &params, &state->views[index].buffer));
}

static ak_status place_tensors(materialised *state)
{
    ak_status status = AK_OK;
    for (int index = 0; index < DENSE_COUNT && state->dense[index].dtype && status == AK_OK;
         index++) {
        status = upload(state, index);
    }
    state->scoring.a = state->views[ATTENTION_Q];
    state->scoring.b = state->views[ATTENTION_K];
    state->scoring.out = state->views[DENSE_SCORES];
    state->summing.a = state->views[DENSE_SCORES];
    state->summing.b = state->views[ATTENTION_V];
    state->summing.out = state->views[DENSE_OUT];
    return status;
}

static ak_status record_call(void *user, ak_stream *stream, size_t call)
{
    const materialised *state = user;
    (void)call;
    ak_tensor scores = state->views[DENSE_SCORES];
    scores.sizes[0] = state->sizes.batch * state->sizes.head_count;
    scores.sizes[1] = state->first.q_len;
    ak_softmax_args args = {.struct_size = sizeof args,
                            .x = &scores,
                            .out = &scores,
                            .mask =
                                state->dense[DENSE_MASK].dtype ? &state->views[DENSE_MASK] : NULL,
                            .workspace = state->workspace};
    ak_status status = product_record(&state->scoring, stream);
    THEN(status, noting_failure(ak_softmax_run(stream, state->softmax, &args)));
    return status == AK_OK ? product_record(&state->summing, stream) : status;
}

static ak_status measure_calls(void *user, size_t call_count, double *seconds)
{
    const materialised *state = user;
    return product_time_with_clblast(state->on->stream, record_call, user, call_count, seconds);
}

static int64_t dense_row_of(const materialised *state, int64_t offset)
{
    int64_t at[AK_MAX_RANK] = {0};
    int64_t q_len = state->first.q_len;
    array_locate(&state->subject->tensors[ATTENTION_OUT], offset, at);
    bool packed = state->subject->options.layout == LAYOUT_THD;
    int64_t head = (packed ? at[0] / q_len : at[0]) * state->sizes.head_count + at[1];
    return head * q_len + (packed ? at[0] % q_len : at[2]);
}

/* Stored scores are rounded, which the kernels' limits do not allow for. So each row's error is
 * held to 16 roundings of its own length plus a typical row's. */
static bool check_output(const materialised *state, const expected_rows *rows)
{
    const array *out = &state->dense[DENSE_OUT];
    double tolerance = fmax(ldexp(16, -element_type_of(out->dtype)->precision_bits), 1e-4);
    double typical = 0;
    for (int64_t index = 0; index < rows->count * rows->width; index++) {
        typical += rows->values[index] * rows->values[index] / (double)rows->count;
    }
    double actual[AK_MAX_HEAD_SIZE];
    for (int64_t row = 0; row < rows->count; row++) {
        const double *expected = rows->values + row * rows->width;
        array_load(out, dense_row_of(state, rows->offsets[row]) * rows->width, rows->width, actual);
        double error = 0;
        double length = typical;
        for (int64_t column = 0; column < rows->width; column++) {
            error += (actual[column] - expected[column]) * (actual[column] - expected[column]);
            length += expected[column] * expected[column];
        }
        if (!(error <= tolerance * tolerance * length)) {
            return FAIL("its results are wrong: a row is off by %.3g of its length",
                        sqrt(error / length));
        }
    }
    return true;
}

static ak_status run_and_check(materialised *state, const expectation *expected)
{
    ak_stream *stream = state->on->stream;
    array *out = &state->dense[DENSE_OUT];
    double seconds = 0;
    ak_status status =
        state->scoring.plan ? record_call(state, stream, 0) : measure_calls(state, 1, &seconds);
    ak_status finished = ak_stream_finish(stream);
    THEN(status, noting_failure(finished));
    THEN(status, noting_failure(ak_buffer_read(state->views[DENSE_OUT].buffer, 0, out->data,
                                               out->size_bytes)));
    return status != AK_OK || check_output(state, &expected->outputs[ATTENTION_OUT])
               ? status
               : AK_ERROR_COMPILE;
}

static void close_state(void *user)
{
    materialised *state = user;
    for (int index = 0; index < DENSE_COUNT; index++) {
        array_free(&state->dense[index]);
        ak_buffer_destroy(state->views[index].buffer);
    }
    product_close(&state->scoring);
    product_close(&state->summing);
    ak_plan_destroy(state->softmax);
    ak_buffer_destroy(state->workspace);
    free(state);
}

void attention_open_baseline(baseline *plain, const prepared_case *prepared, const fleet_device *on)
{
    const problem *subject = &prepared->subject;
    baseline_outcome *outcome = &plain->outcome;
    materialised *state = allocate(1, sizeof *state);
    *state = (materialised){.subject = subject, .on = on, .sizes = attention_sizes_of(subject)};
    if (state->sizes.batch > 0) {
        state->first = attention_sequence(subject, 0);
    }
    plain->close = close_state;
    plain->runner = (contender){.record = record_call,
                                .measure = on->info.api == AK_API_OPENCL ? measure_calls : NULL,
                                .user = state};

    ak_dtype dtype = product_dtype(on, subject->tensors[ATTENTION_Q].dtype);
    ak_status status = check_expressible(state) ? AK_OK : AK_ERROR_UNSUPPORTED;
    THEN(status, define_tensors(state, dtype, &outcome->peak_bytes));
    THEN(status, check_fit(state, outcome->peak_bytes));
    THEN(status, plan_steps(state, outcome));
    THEN(status, place_tensors(state));
    THEN(status, run_and_check(state, &prepared->expected));
    outcome->status = baseline_status_of(status);
}
