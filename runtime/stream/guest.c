/* Slices launches for streams whose work the application submits. */
#include "stream/stream.h"

/* A shorter dispatch is not worth its timestamps. */
static const double shortest_sample_ns = 100e3;

static ak_status record(ak_stream *stream, const ak_slice_work *work, uint32_t group_count)
{
    ak_slice_tally alone = {0};
    ak_slice_add(&stream->limits, &alone, work, group_count);
    const bool is_timed = stream->can_time && stream->sample.dispatch_count == 0 &&
                          alone.expected_ns >= shortest_sample_ns;
    ak_backend_buffer *buffers[AK_MAX_VIEWS];
    const ak_dispatch dispatch = ak_stream_dispatch_of(stream, work, group_count, buffers);
    AK_TRY(stream->guest->record(stream, &dispatch, is_timed));
    if (is_timed)
        stream->sample = alone;
    /* Only time fills a guest's slice, never the number of its dispatches. */
    stream->recording.dispatch_count = 1;
    stream->recording.expected_ns += alone.expected_ns;
    stream->stats.dispatch_count++;
    return AK_OK;
}

ak_status ak_guest_run_launch(ak_stream *stream, ak_program *program, const ak_launch *launch)
{
    ak_slice_work work = {.launch = launch, .program = program};
    while (work.first_group < launch->group_count) {
        AK_TRY(ak_stream_check_running(stream));
        work.factors = ak_stream_factors_of(program);
        const uint32_t group_count = ak_slice_next(&stream->limits, &stream->recording, &work);
        if (group_count > 0) {
            AK_TRY(record(stream, &work, group_count));
            work.first_group += group_count;
        } else {
            stream->recording = (ak_slice_tally){0};
            stream->stats.submission_count++;
            AK_TRY(stream->guest->end_slice(stream));
        }
    }
    return AK_OK;
}

void ak_guest_end_sample(ak_stream *stream, uint64_t device_ns)
{
    ak_stream_learn(&stream->sample, device_ns);
    stream->sample = (ak_slice_tally){0};
}

ak_status ak_guest_check_callback(ak_status status)
{
    if (status != AK_OK)
        return ak_fail(status, "the slice callback ended the call with \"%s\"",
                       ak_status_name(status));
    return AK_OK;
}
