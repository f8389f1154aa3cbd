/* What kernels tell a stream of numbers that are out of range; see kernels/faults.h. */
#include <stdatomic.h>
#include <string.h>

#include "device/context.h"
#include "device/offline.h"
#include "kernels/faults.h"
#include "stream/stream.h"

_Static_assert(NAN_ROW_BYTES == AK_MAX_HEAD_SIZE * sizeof(float), "it stands in for any row");

static const char *const fault_texts[FAULT_COUNT] = {
    [FAULT_KV_LENS] = "kv_lens has a length past the room in K and V, the mask's last key or the "
                      "plan's max_kv_len, so that sequence's rows are NaN",
    [FAULT_Q_STARTS] = "cu_seqlens_q falls, is outside 0 to the token count, or has a sequence "
                       "longer than the plan's maximum, so those rows are NaN",
    [FAULT_K_STARTS] = "cu_seqlens_k falls, is outside 0 to the token count, or has a sequence "
                       "longer than the plan's max_kv_len, so those rows are NaN",
    [FAULT_PAGE_TABLE] = "page_table has a page number past the pool's last, so rows that see it "
                         "are NaN, and tokens for it were not stored",
    [FAULT_POSITIONS] =
        "positions puts tokens past the cache's end, or some of a sequence's before "
        "its start, so those were not stored",
    [FAULT_TARGETS] = "targets has a token that is neither in the vocabulary nor "
                      "AK_IGNORED_TARGET, so the loss is NaN",
    [FAULT_LOGITS] = "a row of the logits has NaN or only -inf, so no token can be drawn, and its "
                     "entry in tokens is -1",
    [FAULT_STARTS] =
        "cu_seqlens falls or is outside 0 to the token count, so that sequence's final "
        "state is NaN, and its rows of the output are not to be used",
};

ak_status ak_stream_create_faults(ak_stream *stream)
{
    ak_device *device = stream->device;
    if (ak_device_is_offline(device))
        return AK_OK;
    uint8_t block[NAN_ROW_OFFSET + NAN_ROW_BYTES] = {0};
    memset(block + NAN_ROW_OFFSET, 0xFF, NAN_ROW_BYTES);
    AK_TRY(device->backend->buffer_create(device->handle, sizeof block, AK_MEMORY_HOST,
                                          &stream->faults));
    atomic_fetch_add(&device->allocation_count, 1);
    return device->backend->buffer_write(stream->faults, 0, block, sizeof block);
}

void ak_stream_destroy_faults(ak_stream *stream)
{
    if (stream->faults)
        stream->device->backend->buffer_destroy(stream->faults);
}

ak_status ak_stream_check_ranges(ak_stream *stream)
{
    AK_REQUIRE(stream);
    if (!stream->may_have_faults)
        return AK_OK;
    const ak_backend *backend = stream->device->backend;
    uint32_t words[FAULT_COUNT];
    AK_TRY(backend->buffer_read(stream->faults, 0, words, sizeof words));
    char message[AK_MESSAGE_BYTES] = "";
    for (uint32_t fault = 0; fault < FAULT_COUNT; fault++)
        if (words[fault])
            ak_append(message, sizeof message, "%s%s", message[0] ? "; " : "", fault_texts[fault]);
    if (!message[0])
        return AK_OK;
    memset(words, 0, sizeof words);
    AK_TRY(backend->buffer_write(stream->faults, 0, words, sizeof words));
    return ak_fail(AK_ERROR_OUT_OF_RANGE, "%s", message);
}

ak_status ak_stream_conclude(ak_stream *stream)
{
    AK_TRY(ak_stream_take_cancellation(stream));
    AK_TRY(ak_stream_check_ranges(stream));
    stream->may_have_faults = false;
    return AK_OK;
}
