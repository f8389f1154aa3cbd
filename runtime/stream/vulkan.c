/* Streams that record into the application's command buffers. Dispatch n takes argument block
 * n modulo the capacity, and a ticket is the number of dispatches recorded before it was given. */
#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"
#include "device/context.h"
#include "stream/stream.h"

enum {
    DEFAULT_DISPATCHES = 4096,
    MAX_DISPATCHES = 1 << 20
};

typedef struct vulkan_stream {
    ak_stream base;
    ak_vulkan_stream_params params;
    ak_vulkan_arguments arguments;
    VkQueryPool timer;
    VkCommandBuffer command_buffer; /* null outside begin and end */
    bool skips_barrier;
    uint64_t newest_ticket;
    uint64_t retired_ticket;
    uint64_t sampled_dispatch;
} vulkan_stream;

static ak_status check_begun(const vulkan_stream *stream)
{
    if (!stream->command_buffer)
        return ak_fail(AK_ERROR_INVALID,
                       "stream has no command buffer; call ak_vulkan_stream_begin first");
    return AK_OK;
}

static ak_status record(ak_stream *base, const ak_dispatch *dispatch, bool is_timed)
{
    vulkan_stream *stream = (vulkan_stream *)base;
    const ak_backend_device *device = base->device->handle;
    const uint64_t index = base->stats.dispatch_count;
    const uint32_t capacity = stream->params.max_dispatches;
    AK_TRY(check_begun(stream));
    if (index - stream->retired_ticket >= capacity)
        return ak_fail(AK_ERROR_OUT_OF_MEMORY,
                       "the stream holds its max_dispatches of %u; retire a ticket with "
                       "ak_vulkan_stream_retire, or create the stream with more",
                       capacity);
    if (!dispatch->independent && !stream->skips_barrier)
        ak_vulkan_record_barrier(device, stream->command_buffer);
    stream->skips_barrier = false;
    if (is_timed) {
        stream->sampled_dispatch = index;
        ak_vulkan_timer_start(device, stream->timer, stream->command_buffer);
    }
    ak_vulkan_record_dispatch(&stream->arguments, (uint32_t)(index % capacity),
                              stream->command_buffer, dispatch);
    if (is_timed)
        ak_vulkan_timer_stop(device, stream->timer, stream->command_buffer);
    return AK_OK;
}

static uint64_t let_go(vulkan_stream *stream)
{
    stream->command_buffer = VK_NULL_HANDLE;
    stream->skips_barrier = false;
    stream->base.recording = (ak_slice_tally){0};
    stream->newest_ticket = stream->base.stats.dispatch_count;
    return stream->newest_ticket;
}

static ak_status end_slice(ak_stream *base)
{
    vulkan_stream *stream = (vulkan_stream *)base;
    VkCommandBuffer command_buffer = stream->command_buffer;
    AK_TRY(ak_guest_check_callback(
        stream->params.on_slice(stream->params.user, let_go(stream), &command_buffer)));
    stream->command_buffer = command_buffer;
    if (!command_buffer)
        return ak_fail(AK_ERROR_CANCELLED, "the slice callback gave no command buffer to go on in");
    return AK_OK;
}

static void destroy(ak_stream *base)
{
    vulkan_stream *stream = (vulkan_stream *)base;
    ak_backend_device *device = base->device->handle;
    device->vk.DestroyQueryPool(device->handle, stream->timer, NULL);
    ak_vulkan_arguments_destroy(device, &stream->arguments);
    ak_free(stream);
}

static const ak_guest vulkan_guest = {.record = record, .end_slice = end_slice, .destroy = destroy};

static ak_status equip(vulkan_stream *stream, ak_device *device)
{
    ak_stream_init(&stream->base, device, 0, stream->params.slice_us);
    stream->base.guest = &vulkan_guest;
    if (stream->params.on_slice)
        AK_TRY(ak_vulkan_timer_create(device->handle, &stream->timer));
    else
        stream->base.limits.slice_ns = INFINITY;
    stream->base.can_time = stream->timer != VK_NULL_HANDLE;
    AK_TRY(ak_vulkan_arguments_create(device->handle, stream->params.max_dispatches,
                                      &stream->arguments));
    atomic_fetch_add(&device->allocation_count, 1);
    return ak_stream_create_faults(&stream->base);
}

ak_status ak_vulkan_stream_create(ak_device *device, const ak_vulkan_stream_params *params,
                                  ak_stream **stream)
{
    AK_REQUIRE(stream);
    *stream = NULL;
    AK_REQUIRE(device);
    AK_TRY(ak_device_check_api("device", device, &ak_vulkan_backend));
    if (!device->is_imported)
        return ak_fail(AK_ERROR_INVALID, "device must come from ak_vulkan_device_import");
    ak_vulkan_stream_params own = {0};
    if (params)
        AK_TRY(AK_STRUCT_READ("params", params, &own, user));
    AK_TRY(ak_field_check_range("params.max_dispatches", own.max_dispatches, 0, MAX_DISPATCHES));
    if (own.max_dispatches == 0)
        own.max_dispatches = DEFAULT_DISPATCHES;

    vulkan_stream *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    made->params = own;
    const ak_status status = equip(made, device);
    if (status == AK_OK)
        *stream = &made->base;
    else
        ak_stream_destroy(&made->base);
    return status;
}

static ak_status check_kind(const ak_stream *stream)
{
    AK_REQUIRE(stream);
    if (stream->guest != &vulkan_guest)
        return ak_fail(AK_ERROR_INVALID, "stream must come from ak_vulkan_stream_create");
    return AK_OK;
}

ak_status ak_vulkan_stream_begin(ak_stream *stream, VkCommandBuffer command_buffer)
{
    AK_TRY(check_kind(stream));
    AK_REQUIRE(command_buffer);
    vulkan_stream *own = (vulkan_stream *)stream;
    if (own->command_buffer)
        return ak_fail(AK_ERROR_INVALID,
                       "stream already has a command buffer; call ak_vulkan_stream_end first");
    own->command_buffer = command_buffer;
    return AK_OK;
}

ak_status ak_vulkan_stream_skip_barrier(ak_stream *stream)
{
    AK_TRY(check_kind(stream));
    vulkan_stream *own = (vulkan_stream *)stream;
    AK_TRY(check_begun(own));
    own->skips_barrier = true;
    return AK_OK;
}

ak_status ak_vulkan_stream_end(ak_stream *stream, uint64_t *ticket)
{
    AK_TRY(check_kind(stream));
    AK_REQUIRE(ticket);
    *ticket = let_go((vulkan_stream *)stream);
    return ak_stream_take_cancellation(stream);
}

ak_status ak_vulkan_stream_retire(ak_stream *stream, uint64_t ticket)
{
    AK_TRY(check_kind(stream));
    vulkan_stream *own = (vulkan_stream *)stream;
    if (ticket > own->newest_ticket)
        return ak_fail(AK_ERROR_INVALID,
                       "ticket is %" PRIu64
                       ", but the newest that the stream has given is %" PRIu64,
                       ticket, own->newest_ticket);
    own->retired_ticket = AK_MAX(own->retired_ticket, ticket);
    if (stream->sample.dispatch_count == 0 || own->sampled_dispatch >= ticket)
        return AK_OK;
    uint64_t device_ns = 0;
    const ak_status status = ak_vulkan_timer_read(stream->device->handle, own->timer, &device_ns);
    ak_guest_end_sample(stream, device_ns);
    return status;
}

ak_status ak_vulkan_stream_reset(ak_stream *stream)
{
    AK_TRY(check_kind(stream));
    vulkan_stream *own = (vulkan_stream *)stream;
    own->retired_ticket = let_go(own);
    ak_guest_end_sample(stream, 0);
    atomic_store(&stream->is_cancelled, false);
    return AK_OK;
}
