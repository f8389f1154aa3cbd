#include "fit/microbatch.h"

#include "cases/pattern.h"
#include "operation/trial.h"
#include "support/failure.h"
#include "support/system.h"

#include <math.h>
#include <stdlib.h>

typedef enum role {
    ROLE_Q,
    ROLE_K,
    ROLE_V,
    ROLE_OUT,
    ROLE_STATS,
    SAVED_ROLE_COUNT, /* a layer saves those, and all layers share the rest */
    ROLE_DOUT = SAVED_ROLE_COUNT,
    ROLE_DQ,
    ROLE_DK,
    ROLE_DV,
    ROLE_COUNT
} role;

enum {
    /* Tensors go to and from the device in pieces, so that the host holds little. */
    PIECE_WIDTH = 1021,
    PIECE_ROWS = 4093
};

typedef struct rehearsal {
    const microbatch_request *request;
    microbatch_result *result;
    ak_device *device;
    ak_stream *stream;
    ak_plan *forward[MAX_KINDS], *backward[MAX_KINDS];
    ak_tensor shapes[MAX_KINDS][ROLE_COUNT];
    uint8_t kinds[MAX_MIXERS]; /* of the attention layers */
    int64_t layer_count, set_count;
    ak_buffer *buffers[MAX_MIXERS][ROLE_COUNT]; /* by set; the first has the shared ones */
    ak_buffer *workspace;
} rehearsal;

static int64_t count_elements(const ak_tensor *tensor)
{
    return tensor->sizes[0] * tensor->sizes[1] * tensor->sizes[2] * tensor->sizes[3];
}

static uint64_t count_bytes(const ak_tensor *tensor)
{
    return (uint64_t)element_bytes(tensor->dtype, count_elements(tensor));
}

static int64_t count_copies(const rehearsal *work, role which)
{
    return which < SAVED_ROLE_COUNT ? work->set_count : 1;
}

/* The tensor that decides the size of a buffer, of those that the layers keep in it. */
static const ak_tensor *largest_in(const rehearsal *work, int64_t set, role which)
{
    const ak_tensor *largest = &work->shapes[work->kinds[set]][which];
    for (int64_t layer = set; layer < work->layer_count; layer += count_copies(work, which)) {
        const ak_tensor *tensor = &work->shapes[work->kinds[layer]][which];
        largest = count_bytes(tensor) > count_bytes(largest) ? tensor : largest;
    }
    return largest;
}

/* Chunks do not see each other, so they are sequences of their own, here of equal lengths. */
static microbatch shape_for(const mixer *is, microbatch shape)
{
    int64_t chunks = is->chunk ? (shape.length + is->chunk - 1) / is->chunk : 1;
    return (microbatch){shape.batch * chunks, (shape.length + chunks - 1) / chunks};
}

static ak_tensor define_tensor(const microbatch_request *request, size_t kind, role which)
{
    mixer is = mixer_as_trained(&request->model->is.kinds[kind].is);
    microbatch shape = shape_for(&is, request->shape);
    bool of_keys = which == ROLE_K || which == ROLE_DK;
    bool of_values = which == ROLE_V || which == ROLE_DV;
    bool scores = of_keys || which == ROLE_Q || which == ROLE_DQ;
    int64_t width = scores ? is.head_size : is.value_head_size;
    return (ak_tensor){.struct_size = sizeof(ak_tensor),
                       .dtype = which == ROLE_STATS ? AK_F32 : request->model->dtype,
                       .rank = 4,
                       .sizes = {shape.batch, of_keys || of_values ? is.kv_heads : is.heads,
                                 shape.length, which == ROLE_STATS ? AK_STATS_SIZE : width}};
}

static void define_tensors(rehearsal *work)
{
    const model *subject = &work->request->model->is;
    microbatch_result *result = work->result;
    for (size_t index = 0; index < subject->layer_count; index++) {
        if (subject->layers[index].is.type != MIXER_RECURRENT) {
            work->kinds[work->layer_count++] = subject->layers[index].kind;
        }
    }
    work->set_count = work->request->recomputes ? 1 : work->layer_count;
    for (role which = ROLE_Q; which < ROLE_COUNT; which++) {
        for (size_t kind = 0; kind < subject->kind_count; kind++) {
            work->shapes[kind][which] = define_tensor(work->request, kind, which);
        }
        for (int64_t set = 0; set < count_copies(work, which); set++) {
            uint64_t size_bytes = count_bytes(largest_in(work, set, which));
            result->needed_bytes += size_bytes;
            if (size_bytes > result->largest_tensor_bytes) {
                result->largest_tensor_bytes = size_bytes;
            }
        }
    }
}

static ak_status check_room(rehearsal *work)
{
    ak_device_info info = {.struct_size = sizeof info};
    ak_status status = noting_failure(ak_device_get_info(work->device, &info));
    if (status == AK_OK && work->result->needed_bytes > work->request->budget_bytes) {
        failure_set("attention alone needs more than the budget");
        return AK_ERROR_OUT_OF_MEMORY;
    }
    if (status == AK_OK && work->result->largest_tensor_bytes > info.max_allocation_bytes) {
        failure_set("a tensor is larger than the device's largest allocation");
        return AK_ERROR_OUT_OF_MEMORY;
    }
    return status;
}

static ak_status note_plan(const rehearsal *work, const ak_plan *plan, char *variant)
{
    ak_plan_info info = {.struct_size = sizeof info};
    microbatch_result *result = work->result;
    ak_status status = ak_plan_get_info(plan, &info);
    if (status == AK_OK) {
        (void)snprintf(variant, sizeof result->variant, "%s", info.variant);
    }
    if (info.workspace_bytes > result->workspace_bytes) {
        result->needed_bytes += info.workspace_bytes - result->workspace_bytes;
        result->workspace_bytes = info.workspace_bytes;
    }
    return status;
}

static ak_status plan_kind(rehearsal *work, size_t kind)
{
    mixer is = mixer_as_trained(&work->request->model->is.kinds[kind].is);
    microbatch shape = shape_for(&is, work->request->shape);
    ak_plan_options options = {.struct_size = sizeof options, .variant = work->request->variant};
    ak_attention_desc desc = {.struct_size = sizeof desc,
                              .flags = (is.causal ? AK_ATTENTION_CAUSAL : 0U) |
                                       AK_ATTENTION_WINDOW_LEFT_SET | AK_ATTENTION_WINDOW_RIGHT_SET,
                              .dtype = work->request->model->dtype,
                              .head_count = (uint32_t)is.heads,
                              .kv_head_count = (uint32_t)is.kv_heads,
                              .head_size = (uint32_t)is.head_size,
                              .value_head_size = (uint32_t)is.value_head_size,
                              .max_q_len = (uint32_t)shape.length,
                              .max_kv_len = (uint32_t)shape.length,
                              .min_q_len = (uint32_t)shape.length,
                              .window_left = is.window_left,
                              .window_right = is.window_right,
                              .softcap = is.softcap,
                              .max_query_count = (uint64_t)(shape.batch * shape.length)};
    ak_status status = ak_attention_plan(work->device, &desc, &options, &work->forward[kind]);
    THEN(status, note_plan(work, work->forward[kind], work->result->variant));
    THEN(status, ak_attention_backward_plan(work->device, &desc, &options, &work->backward[kind]));
    THEN(status, note_plan(work, work->backward[kind], work->result->backward_variant));
    return noting_failure(status);
}

static ak_status plan_layers(rehearsal *work)
{
    ak_status status = AK_OK;
    for (int64_t layer = 0; layer < work->layer_count && status == AK_OK; layer++) {
        status = work->forward[work->kinds[layer]] ? AK_OK : plan_kind(work, work->kinds[layer]);
    }
    return status;
}

static ak_status create_buffer(const rehearsal *work, uint64_t size_bytes, ak_buffer **buffer)
{
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = size_bytes};
    ak_status status = noting_failure(ak_buffer_create(work->device, &params, buffer));
    ak_device_stats stats = {.struct_size = sizeof stats};
    if (status == AK_ERROR_OUT_OF_MEMORY && ak_device_get_stats(work->device, &stats) == AK_OK) {
        work->result->room_bytes = stats.allocated_bytes;
    }
    return status;
}

static ak_status create_buffers(rehearsal *work)
{
    ak_status status = noting_failure(ak_device_reset_peak(work->device));
    for (role which = ROLE_Q; which < ROLE_COUNT; which++) {
        for (int64_t set = 0; set < count_copies(work, which) && status == AK_OK; set++) {
            status = create_buffer(work, count_bytes(largest_in(work, set, which)),
                                   &work->buffers[set][which]);
        }
    }
    if (status == AK_OK && work->result->workspace_bytes > 0) {
        status = create_buffer(work, work->result->workspace_bytes, &work->workspace);
    }
    return status == AK_OK ? noting_failure(ak_stream_create(work->device, NULL, &work->stream))
                           : status;
}

static bool define_piece(const ak_tensor *tensor, array *piece)
{
    int64_t rows = count_elements(tensor) / PIECE_WIDTH + 1;
    const int64_t sizes[] = {rows < PIECE_ROWS ? rows : PIECE_ROWS, PIECE_WIDTH};
    return array_define(piece, tensor->dtype, 2, sizes, 0);
}

static uint64_t bytes_left(const ak_tensor *tensor, uint64_t offset_bytes, const array *piece)
{
    uint64_t left = count_bytes(tensor) - offset_bytes;
    return left < piece->size_bytes ? left : piece->size_bytes;
}

/* Every layer gets the same standard normal values. */
static ak_status fill_role(const rehearsal *work, role which)
{
    array piece = {0};
    bool ready = define_piece(largest_in(work, 0, which), &piece) &&
                 pattern_fill(&(pattern){0}, which, &piece);
    ak_status status = ready ? AK_OK : AK_ERROR_OUT_OF_MEMORY;
    for (int64_t set = 0; set < count_copies(work, which); set++) {
        const ak_tensor *tensor = largest_in(work, set, which);
        for (uint64_t at = 0; at < count_bytes(tensor) && status == AK_OK; at += piece.size_bytes) {
            status = noting_failure(ak_buffer_write(work->buffers[set][which], at, piece.data,
                                                    bytes_left(tensor, at, &piece)));
        }
    }
    array_free(&piece);
    return status;
}

static ak_status fill_inputs(rehearsal *work)
{
    static const role inputs[] = {ROLE_Q, ROLE_K, ROLE_V, ROLE_DOUT};
    ak_status status = AK_OK;
    for (size_t index = 0; index < COUNT_OF(inputs) && status == AK_OK; index++) {
        status = fill_role(work, inputs[index]);
    }
    return status;
}

static ak_tensor tensor_of(const rehearsal *work, int64_t layer, role which)
{
    ak_tensor tensor = work->shapes[work->kinds[layer]][which];
    tensor.buffer = work->buffers[layer % count_copies(work, which)][which];
    return tensor;
}

static ak_status scan_tensor(const rehearsal *work, ak_tensor tensor)
{
    array piece = {0};
    ak_status status =
        define_piece(&tensor, &piece) && array_allocate(&piece) ? AK_OK : AK_ERROR_OUT_OF_MEMORY;
    for (uint64_t at = 0; at < count_bytes(&tensor) && status == AK_OK; at += piece.size_bytes) {
        uint64_t size_bytes = bytes_left(&tensor, at, &piece);
        status = noting_failure(ak_buffer_read(tensor.buffer, at, piece.data, size_bytes));
        work->result->finite &= elements_are_finite(tensor.dtype, piece.data, (size_t)size_bytes);
    }
    array_free(&piece);
    return status;
}

/* Waits for the layer, then reads its results back with the clock stopped. */
static ak_status scan_layer(const rehearsal *work, int64_t layer)
{
    static const role results[] = {ROLE_OUT, ROLE_DQ, ROLE_DK, ROLE_DV};
    ak_status status = noting_failure(ak_stream_finish(work->stream));
    double start = system_seconds();
    for (size_t index = 0; index < COUNT_OF(results) && status == AK_OK; index++) {
        status = scan_tensor(work, tensor_of(work, layer, results[index]));
    }
    work->result->seconds -= system_seconds() - start;
    return status;
}

static ak_status record_layer(const rehearsal *work, int64_t layer, bool forward, bool backward)
{
    ak_tensor at[ROLE_COUNT];
    for (role which = ROLE_Q; which < ROLE_COUNT; which++) {
        at[which] = tensor_of(work, layer, which);
    }
    ak_attention_args args = {.struct_size = sizeof args,
                              .q = &at[ROLE_Q],
                              .k = &at[ROLE_K],
                              .v = &at[ROLE_V],
                              .out = &at[ROLE_OUT],
                              .stats = &at[ROLE_STATS],
                              .workspace = work->workspace};
    ak_attention_backward_args gradients = {.struct_size = sizeof gradients,
                                            .forward = &args,
                                            .dout = &at[ROLE_DOUT],
                                            .dq = &at[ROLE_DQ],
                                            .dk = &at[ROLE_DK],
                                            .dv = &at[ROLE_DV],
                                            .workspace = work->workspace};
    size_t kind = work->kinds[layer];
    ak_status status = forward ? ak_attention_run(work->stream, work->forward[kind], &args) : AK_OK;
    if (status == AK_OK && backward) {
        status = ak_attention_backward_run(work->stream, work->backward[kind], &gradients);
    }
    return noting_failure(status);
}

/* Layers of one kind have the same inputs and so give the same bits: one of each is scanned. */
static ak_status run_layers(rehearsal *work)
{
    bool scanned[MAX_KINDS] = {false};
    ak_status status = AK_OK;
    work->result->finite = true;
    double start = system_seconds();
    for (int64_t layer = 0; layer < work->layer_count && status == AK_OK; layer++) {
        status = record_layer(work, layer, true, false);
    }
    for (int64_t layer = work->layer_count - 1; layer >= 0 && status == AK_OK; layer--) {
        status = record_layer(work, layer, work->request->recomputes, true);
        if (status == AK_OK && !scanned[work->kinds[layer]]) {
            scanned[work->kinds[layer]] = true;
            status = scan_layer(work, layer);
        }
    }
    THEN(status, noting_failure(ak_stream_finish(work->stream)));
    work->result->seconds += system_seconds() - start;
    return status;
}

static ak_status read_counters(rehearsal *work)
{
    ak_device_stats memory = {.struct_size = sizeof memory};
    ak_stream_stats time = {.struct_size = sizeof time};
    ak_status status = ak_device_get_stats(work->device, &memory);
    THEN(status, ak_stream_get_stats(work->stream, &time));
    work->result->peak_bytes = memory.peak_allocated_bytes;
    work->result->longest_submission_ms =
        time.has_device_time ? (double)time.longest_submission_ns * 1e-6 : NAN;
    return noting_failure(status);
}

static void release(rehearsal *work)
{
    ak_stream_destroy(work->stream);
    for (int64_t set = 0; set < work->set_count; set++) {
        for (role which = ROLE_Q; which < ROLE_COUNT; which++) {
            ak_buffer_destroy(work->buffers[set][which]);
        }
    }
    ak_buffer_destroy(work->workspace);
    for (int kind = 0; kind < MAX_KINDS; kind++) {
        ak_plan_destroy(work->forward[kind]);
        ak_plan_destroy(work->backward[kind]);
    }
    free(work);
}

ak_status microbatch_run(ak_device *device, const microbatch_request *request,
                         microbatch_result *result)
{
    /* Room is checked twice: a hopeless run is not compiled, and a plan adds its workspace. */
    static ak_status (*const stages[])(rehearsal * work) = {check_room,     plan_layers, check_room,
                                                            create_buffers, fill_inputs, run_layers,
                                                            read_counters};
    rehearsal *work = allocate(1, sizeof *work);
    work->request = request;
    work->result = result;
    work->device = device;
    *result = (microbatch_result){.room_bytes = request->budget_bytes};
    define_tensors(work);
    ak_status status = AK_OK;
    for (size_t stage = 0; stage < COUNT_OF(stages) && status == AK_OK; stage++) {
        status = stages[stage](work);
    }
    release(work);
    result->out_of_memory = status == AK_ERROR_OUT_OF_MEMORY;
    if (result->out_of_memory) {
        (void)snprintf(result->reason, sizeof result->reason, "%s", failure_message());
    }
    return result->out_of_memory ? AK_OK : status;
}
