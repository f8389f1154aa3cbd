#include "bench/rotation.h"

#include "bench/workload.h"

#include <math.h>
#include <stdlib.h>

/* Well beyond the largest caches: 50 to 128 MiB on GPUs. scripts/peer_benchmark.py reads the
 * resulting count from the report. */
static const double gpu_rotated_bytes = 256 << 20;
static const double software_rotated_bytes = 64 << 20;
static const double max_copies = 256;
static const double memory_share = 0.125;

static size_t count_copies(const problem *subject, const ak_device_info *device)
{
    double wanted = device_is_software(device) ? software_rotated_bytes : gpu_rotated_bytes;
    wanted = fmin(wanted, memory_share * (double)device->memory_bytes);
    return (size_t)fmin(fmax(ceil(wanted / (double)workload_bytes(subject)), 1), max_copies);
}

ak_status rotation_open(rotation *inputs, const problem *subject, const fleet_device *on,
                        const ak_plan_options *options)
{
    size_t wanted = count_copies(subject, &on->info);
    *inputs = (rotation){.copies = allocate(wanted, sizeof(trial))};
    ak_status status = AK_OK;
    while (inputs->count < wanted && status == AK_OK) {
        trial *copy = &inputs->copies[inputs->count++];
        status = subject->operation->forward ? trial_open(copy, subject, on->device, options)
                                             : trial_open_tensors(copy, subject, on->device);
        THEN(status, trial_upload(copy));
        if (status == AK_OK && subject->operation->forward) {
            status = trial_execute(copy, on->stream); /* leaves what the backward pass reads */
        }
    }
    return status;
}

void rotation_close(rotation *inputs)
{
    while (inputs->count > 0) {
        trial_close(&inputs->copies[--inputs->count]);
    }
    free(inputs->copies);
    inputs->copies = NULL;
}

ak_status rotating_plan_open(rotating_plan *run, const rotation *inputs,
                             const ak_plan_options *options)
{
    const trial *first = &inputs->copies[0];
    *run = (rotating_plan){.inputs = inputs};
    ak_plan_info info = {.struct_size = sizeof info};
    ak_status status =
        first->subject->operation->plan(first->subject, first->device, options, &run->plan);
    THEN(status, ak_plan_get_info(run->plan, &info));
    if (status == AK_OK && info.workspace_bytes > 0) {
        ak_buffer_params params = {.struct_size = sizeof params,
                                   .size_bytes = info.workspace_bytes};
        status = ak_buffer_create(first->device, &params, &run->workspace);
    }
    return noting_failure(status);
}

void rotating_plan_close(rotating_plan *run)
{
    ak_buffer_destroy(run->workspace);
    ak_plan_destroy(run->plan);
    *run = (rotating_plan){0};
}

static ak_status record_next(void *user, ak_stream *stream, size_t call)
{
    const rotating_plan *run = user;
    const trial *copy = &run->inputs->copies[call % run->inputs->count];
    device_call placed = copy->call;
    placed.workspace = run->workspace;
    placed.workspace_offset_bytes = 0;
    return noting_failure(
        copy->subject->operation->record(copy->subject, &placed, run->plan, stream));
}

contender contender_of_plan(rotating_plan *run)
{
    return (contender){.record = record_next, .user = run};
}
