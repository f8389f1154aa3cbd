/* What the kinds of stream share. */
#ifndef AK_STREAM_STREAM_H
#define AK_STREAM_STREAM_H

#include "device/handles.h"
#include "stream/slice.h"

/* A guest stream puts its work in the application's command buffer or queue, and never waits
 * unasked. Its own struct starts with the ak_stream. */
typedef struct ak_guest {
    /* With `is_timed`, the guest later calls ak_guest_end_sample. */
    ak_status (*record)(ak_stream *stream, const ak_dispatch *dispatch, bool is_timed);
    ak_status (*end_slice)(ak_stream *stream);
    ak_status (*submit)(ak_stream *stream); /* these two are NULL when only the application can */
    ak_status (*finish)(ak_stream *stream);
    void (*destroy)(ak_stream *stream);
} ak_guest;

struct ak_stream {
    ak_device *device;
    uint32_t timeout_ms;
    ak_slice_limits limits;
    ak_slice_tally recording;

    /* A stream of the library's own. */
    ak_backend_queue *queue;
    ak_slice_tally unfinished[AK_MAX_SUBMISSIONS]; /* a ring */
    uint32_t oldest;
    uint32_t unfinished_count;
    uint64_t logged_ns; /* when progress last was; 0 before the first submission ends */

    /* A guest. The application's commands lie between ours, so it times single dispatches. */
    const ak_guest *guest;
    bool can_time;
    ak_slice_tally sample; /* the dispatch that is being timed, if any */

    ak_backend_buffer *faults; /* see kernels/faults.h */
    bool may_have_faults;      /* so that OpenCL, where reading takes a copy, reads only then */

    ak_stream_stats stats;
    _Atomic bool is_cancelled;
    /* When the driver fails, calls that have already succeeded are lost, so the failure stays. */
    ak_status failure;
    char failure_message[AK_MESSAGE_BYTES];
};

/* Records a launch, cutting it into slices, and submitting and waiting as needed. */
ak_status ak_stream_run_launch(ak_stream *stream, ak_program *program, const ak_launch *launch);

/* For a zeroed stream. 0 means the default. */
void ak_stream_init(ak_stream *stream, ak_device *device, uint32_t timeout_ms, uint64_t slice_us);

/* After a failure too, the block is left for ak_stream_destroy_faults. */
ak_status ak_stream_create_faults(ak_stream *stream);
void ak_stream_destroy_faults(ak_stream *stream);

/* What ak_stream_finish returns once all work has ended. */
ak_status ak_stream_conclude(ak_stream *stream);

/* Fails when the stream has failed or is cancelled. */
ak_status ak_stream_check_running(ak_stream *stream);

/* Reports a cancellation for the last time. */
ak_status ak_stream_take_cancellation(ak_stream *stream);

/* Yields `status`. Any but AK_OK fails all later calls too. */
ak_status ak_stream_keep_failure(ak_stream *stream, ak_status status);

/* The next `group_count` groups of the work. The result points to `buffers`. */
ak_dispatch ak_stream_dispatch_of(ak_stream *stream, const ak_slice_work *work,
                                  uint32_t group_count, ak_backend_buffer *buffers[AK_MAX_VIEWS]);

/* Corrects a program's time factor from the time that the tally took. */
void ak_stream_learn(const ak_slice_tally *tally, uint64_t device_ns);
ak_slice_factors ak_stream_factors_of(ak_program *program);

ak_status ak_guest_run_launch(ak_stream *stream, ak_program *program, const ak_launch *launch);

/* `device_ns` is 0 when the timed dispatch did not run. */
void ak_guest_end_sample(ak_stream *stream, uint64_t device_ns);

/* The status of the application's slice callback, with a message if it is a failure. */
ak_status ak_guest_check_callback(ak_status status);

#endif
