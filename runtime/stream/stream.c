/* A stream drives a backend queue by the rules of stream/slice.h. */
#include "stream/stream.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/arithmetic.h"
#include "device/context.h"

enum {
    DEFAULT_SLICE_US = 50000
};

ak_status ak_stream_keep_failure(ak_stream *stream, ak_status status)
{
    if (status != AK_OK && stream->failure == AK_OK) {
        stream->failure = status;
        ak_append(stream->failure_message, sizeof stream->failure_message, "%s", ak_last_error());
    }
    return status;
}

static ak_status check_not_failed(const ak_stream *stream)
{
    if (stream->failure == AK_OK)
        return AK_OK;
    return ak_fail(stream->failure, "the stream failed earlier and must be destroyed: %s",
                   stream->failure_message);
}

static ak_status report_cancelled(const ak_stream *stream)
{
    return ak_fail(AK_ERROR_CANCELLED, "the stream was cancelled; it takes calls again after %s",
                   stream->guest && !stream->guest->finish ? "ak_vulkan_stream_end"
                                                           : "ak_stream_finish");
}

ak_status ak_stream_check_running(ak_stream *stream)
{
    AK_TRY(check_not_failed(stream));
    return atomic_load(&stream->is_cancelled) ? report_cancelled(stream) : AK_OK;
}

ak_status ak_stream_take_cancellation(ak_stream *stream)
{
    return atomic_exchange(&stream->is_cancelled, false) ? report_cancelled(stream) : AK_OK;
}

ak_slice_factors ak_stream_factors_of(ak_program *program)
{
    const float proven = atomic_load(&program->proven_factor);
    const float typical = atomic_load(&program->typical_factor);
    return (ak_slice_factors){proven > 0 ? proven : 1, typical > 0 ? typical : 1};
}

/* Streams that share a program may overwrite each other's correction; either is good. */
void ak_stream_learn(const ak_slice_tally *tally, uint64_t device_ns)
{
    for (uint32_t i = 0; i < tally->share_count; i++) {
        ak_program *program = tally->shares[i].program;
        ak_slice_factors factors = ak_stream_factors_of(program);
        ak_slice_correct(tally, &tally->shares[i], (double)device_ns, &factors);
        atomic_store(&program->proven_factor, (float)factors.proven);
        atomic_store(&program->typical_factor, (float)factors.typical);
    }
}

/* One call may last minutes. The log then shows, once a second, that it has not hung. */
static void log_progress(ak_stream *stream)
{
    const uint64_t now_ns = ak_now_ns();
    if (stream->logged_ns && now_ns - stream->logged_ns < UINT64_C(1000000000))
        return;
    if (stream->logged_ns)
        ak_log(stream->device->logger, AK_LOG_DEBUG, "a stream on %s is at submission %" PRIu64,
               stream->device->target.facts.name, stream->stats.submission_count);
    stream->logged_ns = now_ns;
}

static ak_status wait_for_oldest(ak_stream *stream)
{
    uint64_t device_ns = 0;
    const ak_status status = stream->device->backend->queue_wait(
        stream->queue, stream->timeout_ms * UINT64_C(1000000), &device_ns);
    if (status == AK_ERROR_TIMEOUT)
        return ak_fail(status,
                       "a submission on %s did not finish within the stream's timeout_ms of %u",
                       stream->device->target.facts.name, stream->timeout_ms);
    AK_TRY(ak_stream_keep_failure(stream, status));
    ak_stream_learn(&stream->unfinished[stream->oldest], device_ns);
    stream->oldest = (stream->oldest + 1) % AK_MAX_SUBMISSIONS;
    stream->unfinished_count--;
    stream->stats.device_ns += device_ns;
    stream->stats.longest_submission_ns = AK_MAX(stream->stats.longest_submission_ns, device_ns);
    log_progress(stream);
    return AK_OK;
}

static ak_status wait_until_at_most(ak_stream *stream, uint32_t unfinished_count)
{
    while (stream->unfinished_count > unfinished_count)
        AK_TRY(wait_for_oldest(stream));
    return AK_OK;
}

static ak_status submit_recording(ak_stream *stream)
{
    if (stream->recording.dispatch_count == 0)
        return AK_OK;
    AK_TRY(ak_stream_keep_failure(stream, stream->device->backend->queue_submit(stream->queue)));
    stream->unfinished[(stream->oldest + stream->unfinished_count++) % AK_MAX_SUBMISSIONS] =
        stream->recording;
    stream->recording = (ak_slice_tally){0};
    stream->stats.submission_count++;
    return AK_OK;
}

ak_dispatch ak_stream_dispatch_of(ak_stream *stream, const ak_slice_work *work,
                                  uint32_t group_count, ak_backend_buffer *buffers[AK_MAX_VIEWS])
{
    const ak_launch *launch = work->launch;
    const ak_program *program = work->program;
    for (size_t view = 0; view < AK_MAX_VIEWS; view++)
        buffers[view] = launch->buffers[view] ? launch->buffers[view]->handle : NULL;
    if (launch->fault_view) {
        buffers[launch->fault_view] = stream->faults;
        stream->may_have_faults = true;
    }
    return (ak_dispatch){.program = program->handle,
                         .args = launch->args,
                         .buffers = buffers,
                         .first_group = work->first_group,
                         .group_count = group_count,
                         .independent = work->first_group > 0 || launch->is_independent};
}

static ak_status record(ak_stream *stream, const ak_slice_work *work, uint32_t group_count)
{
    ak_backend_buffer *buffers[AK_MAX_VIEWS];
    const ak_dispatch dispatch = ak_stream_dispatch_of(stream, work, group_count, buffers);
    AK_TRY(ak_stream_keep_failure(stream,
                                  stream->device->backend->queue_record(stream->queue, &dispatch)));
    ak_slice_add(&stream->limits, &stream->recording, work, group_count);
    stream->stats.dispatch_count++;
    return AK_OK;
}

ak_status ak_stream_run_launch(ak_stream *stream, ak_program *program, const ak_launch *launch)
{
    AK_TRY(ak_stream_check_running(stream));
    if (stream->guest)
        return ak_guest_run_launch(stream, program, launch);
    ak_slice_work work = {.launch = launch, .program = program};
    /* The first slice of a program that has never been timed is awaited, and sizes the rest. */
    bool needs_timing = ak_stream_factors_of(program).typical == 1 && stream->stats.has_device_time;
    while (work.first_group < launch->group_count) {
        AK_TRY(wait_until_at_most(stream, AK_MAX_SUBMISSIONS - 1));
        AK_TRY(ak_stream_check_running(stream));
        work.factors = ak_stream_factors_of(program);
        const uint32_t group_count = ak_slice_next(&stream->limits, &stream->recording, &work);
        if (group_count > 0) {
            AK_TRY(record(stream, &work, group_count));
            work.first_group += group_count;
            continue;
        }
        AK_TRY(submit_recording(stream));
        if (needs_timing && work.first_group > 0) {
            needs_timing = false;
            AK_TRY(wait_until_at_most(stream, 0));
        }
    }
    return ak_slice_is_full(&stream->limits, &stream->recording) ? submit_recording(stream) : AK_OK;
}

void ak_stream_init(ak_stream *stream, ak_device *device, uint32_t timeout_ms, uint64_t slice_us)
{
    stream->device = device;
    stream->timeout_ms = timeout_ms ? timeout_ms : device->timeout_ms;
    stream->limits =
        (ak_slice_limits){.slice_ns = 1e3 * (double)(slice_us ? slice_us : DEFAULT_SLICE_US),
                          .compute_units = device->target.profile.compute_units,
                          .max_group_count = device->target.facts.max_group_count};
}

ak_status ak_stream_create(ak_device *device, const ak_stream_params *params, ak_stream **stream)
{
    AK_REQUIRE(stream);
    *stream = NULL;
    AK_REQUIRE(device);
    ak_stream_params own = {0};
    if (params)
        AK_TRY(AK_STRUCT_READ("params", params, &own, slice_us));

    ak_stream *created = ak_allocate(1, sizeof *created);
    if (!created)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_stream_init(created, device, own.timeout_ms, own.slice_us);
    created->stats.has_device_time = device->target.facts.has_timestamps;
    ak_status status = ak_stream_create_faults(created);
    if (status == AK_OK)
        status = device->backend->queue_create(device->handle, &created->queue);
    if (status != AK_OK) {
        ak_stream_destroy_faults(created);
        ak_free(created);
        return status;
    }
    atomic_fetch_add(&device->allocation_count, 1); /* the queue's argument blocks */
    *stream = created;
    return AK_OK;
}

void ak_stream_destroy(ak_stream *stream)
{
    if (!stream)
        return;
    if (stream->guest) {
        ak_stream_destroy_faults(stream);
        stream->guest->destroy(stream);
        return;
    }
    /* Destroying often follows a failure whose message the caller has yet to read. */
    char message[AK_MESSAGE_BYTES] = "";
    ak_append(message, sizeof message, "%s", ak_last_error());
    if (wait_until_at_most(stream, 0) != AK_OK) {
        ak_log(stream->device->logger, AK_LOG_WARNING, "a stream is destroyed unfinished: %s",
               ak_last_error());
        ak_set_error("%s", message);
    }
    stream->device->backend->queue_destroy(stream->queue);
    ak_stream_destroy_faults(stream);
    ak_free(stream);
}

static ak_status call_guest(ak_stream *stream, ak_status (*action)(ak_stream *stream))
{
    if (action)
        return action(stream);
    return ak_fail(AK_ERROR_INVALID,
                   "stream records into the application's command buffers, which the "
                   "application submits and waits for; see ak_vulkan_stream_end");
}

ak_status ak_stream_submit(ak_stream *stream)
{
    AK_REQUIRE(stream);
    AK_TRY(ak_stream_check_running(stream));
    return stream->guest ? call_guest(stream, stream->guest->submit) : submit_recording(stream);
}

ak_status ak_stream_finish(ak_stream *stream)
{
    AK_REQUIRE(stream);
    AK_TRY(check_not_failed(stream));
    if (stream->guest)
        return call_guest(stream, stream->guest->finish);
    if (atomic_load(&stream->is_cancelled)) {
        stream->device->backend->queue_discard(stream->queue);
        stream->recording = (ak_slice_tally){0};
    }
    AK_TRY(submit_recording(stream));
    AK_TRY(wait_until_at_most(stream, 0));
    return ak_stream_conclude(stream);
}

ak_status ak_stream_cancel(ak_stream *stream)
{
    AK_REQUIRE(stream);
    atomic_store(&stream->is_cancelled, true);
    return AK_OK;
}

ak_status ak_stream_get_stats(const ak_stream *stream, ak_stream_stats *stats)
{
    AK_REQUIRE(stream);
    return AK_STRUCT_WRITE("stats", stats, &stream->stats, longest_submission_ns);
}
