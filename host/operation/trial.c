#include "operation/trial.h"

#include "isolation/worker.h"
#include "support/failure.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORKSPACE = MAX_SLOTS,
    REGION_COUNT,
    GUARD_BYTES = 256,
    MAX_GUARD_BYTES = 3 * GUARD_BYTES,
    POISON_CHUNK_BYTES = 16 << 20
};

ak_status noting_failure(ak_status status)
{
    if (status != AK_OK) {
        failure_set("%s", ak_last_error());
    }
    worker_note_status(status, failure_message());
    return status;
}

static bool is_spread(const trial *run, int slot)
{
    const problem *subject = run->subject;
    bool aliases_first = subject->options.in_place && problem_has_output(subject, slot);
    return subject->placement.row_stride != 0 && (slot == 0 || aliases_first);
}

/* Whether the slot has bytes of its own on the device. */
static bool has_region(const trial *run, int slot)
{
    if (slot == WORKSPACE) {
        return run->workspace_bytes > 0;
    }
    return problem_has(run->subject, slot) &&
           !(run->subject->options.in_place && problem_has_output(run->subject, slot));
}

static region measure_region(const trial *run, int slot)
{
    static const int misalignments[] = {1, 3, 9};
    region place = {.guard_before_bytes = GUARD_BYTES, .guard_after_bytes = GUARD_BYTES};
    if (slot == WORKSPACE) {
        place.size_bytes = run->workspace_bytes;
        return place;
    }
    const placement *how = &run->subject->placement;
    const array *tensor = &run->subject->tensors[slot];
    place.size_bytes = tensor->size_bytes;
    if (is_spread(run, slot)) {
        int64_t extent = (tensor->sizes[0] - 1) * how->row_stride + tensor->sizes[1];
        place.size_bytes = (uint64_t)element_bytes(tensor->dtype, extent);
    }
    const element_type *type = element_type_of(tensor->dtype);
    int unit_bytes = type->block_bytes & -type->block_bytes;
    unit_bytes = run->subject->operation->slots[slot].flags & SLOT_OPAQUE ? 0 : unit_bytes;
    place.guard_before_bytes += (uint64_t)unit_bytes * how->shifts[slot];
    if (how->misaligned) {
        place.guard_before_bytes += (uint64_t)unit_bytes * (uint64_t)misalignments[slot % 3];
        uint64_t overhang = (place.guard_before_bytes + place.size_bytes) % GUARD_BYTES;
        place.guard_after_bytes += GUARD_BYTES - overhang;
    } else if (how->unguarded_inputs && !problem_has_output(run->subject, slot)) {
        place.guard_before_bytes = 0;
        place.guard_after_bytes = 0;
    }
    return place;
}

static ak_status create_buffer(const trial *run, uint64_t size_bytes, region *owner)
{
    ak_device_info info = {.struct_size = sizeof info};
    ak_status status = noting_failure(ak_device_get_info(run->device, &info));
    if (status != AK_OK) {
        return status;
    }
    if (size_bytes > info.max_allocation_bytes) {
        failure_set("a buffer of %" PRIu64 " bytes is needed, and the device allows %" PRIu64,
                    size_bytes, info.max_allocation_bytes);
        return AK_ERROR_OUT_OF_MEMORY;
    }
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = size_bytes};
    owner->owns_buffer = true;
    return noting_failure(ak_buffer_create(run->device, &params, &owner->buffer));
}

static ak_status create_regions(trial *run)
{
    bool shared = run->subject->placement.misaligned;
    uint64_t shared_bytes = 0;
    ak_status status = AK_OK;
    for (int slot = 0; slot < REGION_COUNT && status == AK_OK; slot++) {
        if (!has_region(run, slot)) {
            continue;
        }
        region *place = &run->regions[slot];
        *place = measure_region(run, slot);
        place->offset_bytes = shared_bytes + place->guard_before_bytes;
        uint64_t end_bytes = place->offset_bytes + place->size_bytes + place->guard_after_bytes;
        if (shared) {
            shared_bytes = end_bytes;
        } else {
            status = create_buffer(run, end_bytes, place);
        }
    }
    if (shared) {
        status = create_buffer(run, shared_bytes, &run->regions[0]);
        for (int slot = 1; slot < REGION_COUNT; slot++) {
            run->regions[slot].buffer = has_region(run, slot) ? run->regions[0].buffer : NULL;
        }
    }
    return status;
}

static void describe_call(trial *run)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const array *tensor = &run->subject->tensors[slot];
        if (!tensor->dtype) {
            continue;
        }
        const region *place = &run->regions[has_region(run, slot) ? slot : 0];
        ak_tensor *view = &run->views[slot];
        *view = (ak_tensor){.struct_size = sizeof *view,
                            .dtype = tensor->dtype,
                            .buffer = place->buffer,
                            .offset_bytes = place->offset_bytes,
                            .rank = (uint64_t)tensor->rank};
        memcpy(view->sizes, tensor->sizes, sizeof view->sizes);
        memcpy(view->strides, tensor->strides, sizeof view->strides);
        if (is_spread(run, slot)) {
            view->strides[0] = run->subject->placement.row_stride;
        }
        run->call.tensors[slot] = view;
    }
    run->call.workspace = run->regions[WORKSPACE].buffer;
    run->call.workspace_offset_bytes = run->regions[WORKSPACE].offset_bytes;
}

static ak_status place_tensors(trial *run)
{
    ak_status status = create_regions(run);
    if (status == AK_OK) {
        describe_call(run);
    }
    return status;
}

ak_status trial_open_tensors(trial *run, const problem *subject, ak_device *device)
{
    *run = (trial){.subject = subject, .device = device};
    return place_tensors(run);
}

ak_status trial_open(trial *run, const problem *subject, ak_device *device,
                     const ak_plan_options *options)
{
    *run = (trial){.subject = subject, .device = device};
    run->plan_info.struct_size = sizeof run->plan_info;
    ak_status status =
        noting_failure(problem_plan(subject, device, options, &run->plan, &run->forward_plan));
    THEN(status, noting_failure(ak_plan_get_info(run->plan, &run->plan_info)));
    ak_plan_info forward = {.struct_size = sizeof forward};
    if (status == AK_OK && run->forward_plan) {
        status = noting_failure(ak_plan_get_info(run->forward_plan, &forward));
    }
    uint64_t own_bytes = run->plan_info.workspace_bytes;
    run->workspace_bytes =
        own_bytes > forward.workspace_bytes ? own_bytes : forward.workspace_bytes;
    THEN(status, place_tensors(run));
    return status;
}

/* Copies the storage of `host` to the slot's view, or back from it. */
static ak_status transfer(const trial *run, int slot, const array *host, bool to_device)
{
    const ak_tensor *view = &run->views[slot];
    size_t piece_count = is_spread(run, slot) ? (size_t)host->sizes[0] : 1;
    size_t piece_bytes = host->size_bytes / piece_count;
    uint64_t step_bytes = (uint64_t)element_bytes(host->dtype, view->strides[0]);
    ak_status status = AK_OK;
    for (size_t piece = 0; piece < piece_count && status == AK_OK; piece++) {
        uint64_t offset_bytes = view->offset_bytes + piece * step_bytes;
        uint8_t *data = host->data + piece * piece_bytes;
        status = to_device ? ak_buffer_write(view->buffer, offset_bytes, data, piece_bytes)
                           : ak_buffer_read(view->buffer, offset_bytes, data, piece_bytes);
    }
    return noting_failure(status);
}

static ak_status poison(ak_buffer *buffer, uint64_t offset_bytes, uint64_t size_bytes)
{
    size_t chunk_bytes = size_bytes < POISON_CHUNK_BYTES ? (size_t)size_bytes : POISON_CHUNK_BYTES;
    uint8_t *chunk = memset(allocate(chunk_bytes, 1), POISON_BYTE, chunk_bytes);
    ak_status status = AK_OK;
    for (uint64_t done = 0; done < size_bytes && status == AK_OK; done += chunk_bytes) {
        uint64_t left = size_bytes - done;
        status = ak_buffer_write(buffer, offset_bytes + done, chunk,
                                 left < chunk_bytes ? left : chunk_bytes);
    }
    free(chunk);
    return noting_failure(status);
}

static ak_status upload_region(const trial *run, int slot)
{
    const region *place = &run->regions[slot];
    uint64_t start_bytes = place->offset_bytes - place->guard_before_bytes;
    if (slot == WORKSPACE || problem_has_output(run->subject, slot)) {
        return poison(place->buffer, start_bytes,
                      place->guard_before_bytes + place->size_bytes + place->guard_after_bytes);
    }
    ak_status status = poison(place->buffer, start_bytes, place->guard_before_bytes);
    THEN(status,
         poison(place->buffer, place->offset_bytes + place->size_bytes, place->guard_after_bytes));
    return status == AK_OK ? transfer(run, slot, &run->subject->tensors[slot], true) : status;
}

ak_status trial_upload(trial *run)
{
    ak_status status = AK_OK;
    for (int slot = 0; slot < REGION_COUNT && status == AK_OK; slot++) {
        status = has_region(run, slot) ? upload_region(run, slot) : AK_OK;
    }
    return status;
}

ak_status trial_record(const trial *run, ak_stream *stream)
{
    const operation *kind = run->subject->operation;
    return noting_failure(kind->record(run->subject, &run->call, run->plan, stream));
}

ak_status trial_execute(const trial *run, ak_stream *stream)
{
    const operation *forward = run->subject->operation->forward;
    ak_status status = AK_OK;
    if (forward) {
        status =
            noting_failure(forward->record(run->subject, &run->call, run->forward_plan, stream));
    }
    THEN(status, trial_record(run, stream));
    return status == AK_OK ? noting_failure(ak_stream_finish(stream)) : status;
}

ak_status trial_download(const trial *run, array *outputs)
{
    memset(outputs, 0, MAX_SLOTS * sizeof *outputs);
    ak_status status = AK_OK;
    for (int slot = 0; slot < MAX_SLOTS && status == AK_OK; slot++) {
        if (problem_has_output(run->subject, slot)) {
            outputs[slot] = run->subject->tensors[slot];
            outputs[slot].data = NULL;
            status = array_allocate(&outputs[slot]) ? transfer(run, slot, &outputs[slot], false)
                                                    : AK_ERROR_OUT_OF_MEMORY;
        }
    }
    return status;
}

static ak_status check_region(const region *place, bool *intact)
{
    uint8_t guards[2 * MAX_GUARD_BYTES];
    size_t before = (size_t)place->guard_before_bytes;
    size_t after = (size_t)place->guard_after_bytes;
    ak_status status = ak_buffer_read(place->buffer, place->offset_bytes - before, guards, before);
    THEN(status, ak_buffer_read(place->buffer, place->offset_bytes + place->size_bytes,
                                guards + before, after));
    *intact = status != AK_OK || is_poison(guards, before + after);
    return noting_failure(status);
}

ak_status trial_check_guards(const trial *run, const char **damaged)
{
    *damaged = NULL;
    ak_status status = AK_OK;
    for (int slot = 0; slot < REGION_COUNT && status == AK_OK; slot++) {
        bool intact = true;
        status = has_region(run, slot) ? check_region(&run->regions[slot], &intact) : AK_OK;
        if (!intact) {
            *damaged =
                slot == WORKSPACE ? "the workspace" : run->subject->operation->slots[slot].name;
        }
    }
    return status;
}

void trial_close(trial *run)
{
    for (int slot = 0; slot < REGION_COUNT; slot++) {
        if (run->regions[slot].owns_buffer) {
            ak_buffer_destroy(run->regions[slot].buffer);
        }
    }
    ak_plan_destroy(run->plan);
    ak_plan_destroy(run->forward_plan);
    *run = (trial){0};
}

void outputs_free(array *outputs)
{
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        array_free(&outputs[slot]);
    }
}
