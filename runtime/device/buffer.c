/* Buffers, and the device's account of them. */
#include <inttypes.h>
#include <stdatomic.h>

#include "base/arithmetic.h"
#include "device/context.h"
#include "device/handles.h"

static void raise_peak(ak_device *device, uint64_t held_bytes)
{
    uint64_t peak = atomic_load(&device->peak_allocated_bytes);
    while (peak < held_bytes &&
           !atomic_compare_exchange_weak(&device->peak_allocated_bytes, &peak, held_bytes))
        continue;
}

static ak_status check_params(const ak_device *device, const ak_buffer_params *params)
{
    if (params->flags && params->flags != AK_BUFFER_MAPPABLE && params->flags != AK_BUFFER_BORROWED)
        return ak_fail(
            AK_ERROR_INVALID,
            "params.flags is 0x%x; it must be 0, AK_BUFFER_MAPPABLE or AK_BUFFER_BORROWED",
            params->flags);
    /* Backends round sizes up to whole words. */
    const ak_device_facts *facts = &device->target.facts;
    const uint64_t limit_bytes = AK_MIN(facts->max_allocation_bytes, SIZE_MAX) / 4 * 4;
    if (params->size_bytes > limit_bytes)
        return ak_fail(AK_ERROR_OUT_OF_MEMORY,
                       "params.size_bytes is %" PRIu64
                       ", but the largest allocation on %s is %" PRIu64 " bytes",
                       params->size_bytes, facts->name, limit_bytes);
    return AK_OK;
}

static ak_status allocate(ak_device *device, const ak_buffer_params *params, ak_buffer **result)
{
    ak_buffer *buffer = ak_allocate(1, sizeof *buffer);
    if (!buffer)
        return AK_ERROR_OUT_OF_MEMORY;
    buffer->device = device;
    buffer->size_bytes = params->size_bytes;
    buffer->is_mappable = params->flags & AK_BUFFER_MAPPABLE;
    const ak_status status = device->backend->buffer_create(
        device->handle, buffer->size_bytes,
        buffer->is_mappable ? AK_MEMORY_MAPPABLE : AK_MEMORY_DEVICE, &buffer->handle);
    if (status != AK_OK) {
        ak_free(buffer);
        return ak_fail(status, "a buffer of %" PRIu64 " bytes, with %" PRIu64 " already held: %s",
                       params->size_bytes, (uint64_t)atomic_load(&device->allocated_bytes),
                       ak_last_error());
    }
    atomic_fetch_add(&device->allocation_count, 1);
    raise_peak(device,
               atomic_fetch_add(&device->allocated_bytes, buffer->size_bytes) + buffer->size_bytes);
    *result = buffer;
    return AK_OK;
}

static ak_status borrow(ak_device *device, const ak_buffer_params *params, ak_buffer **buffer)
{
    if (!params->data || (uintptr_t)params->data % 16)
        return ak_fail(
            AK_ERROR_INVALID,
            "params.data is %p; to be borrowed it must be an address that is a multiple of 16",
            params->data);
    if (!params->size_bytes || params->size_bytes % 4)
        return ak_fail(AK_ERROR_INVALID,
                       "params.size_bytes is %" PRIu64
                       "; to be borrowed it must be a positive multiple of 4",
                       params->size_bytes);
    if (!device->target.facts.unified_memory || !device->backend->buffer_borrow)
        return ak_fail(AK_ERROR_UNSUPPORTED, "%s does not share the host's memory",
                       device->target.facts.name);
    ak_backend_buffer *handle = NULL;
    AK_TRY(
        device->backend->buffer_borrow(device->handle, params->data, params->size_bytes, &handle));
    AK_TRY(ak_buffer_adopt(device, handle, params->size_bytes, buffer));
    (*buffer)->is_borrowed = true;
    return AK_OK;
}

ak_status ak_buffer_create(ak_device *device, const ak_buffer_params *params, ak_buffer **buffer)
{
    AK_REQUIRE(buffer);
    *buffer = NULL;
    AK_REQUIRE(device);
    ak_buffer_params own;
    AK_TRY(AK_STRUCT_READ("params", params, &own, data));
    AK_TRY(check_params(device, &own));
    if (own.flags & AK_BUFFER_BORROWED)
        return borrow(device, &own, buffer);

    ak_buffer *created = NULL;
    AK_TRY(allocate(device, &own, &created));
    const ak_status status =
        own.data ? ak_buffer_write(created, 0, own.data, own.size_bytes) : AK_OK;
    if (status == AK_OK)
        *buffer = created;
    else
        ak_buffer_destroy(created);
    return status;
}

ak_status ak_buffer_adopt(ak_device *device, ak_backend_buffer *handle, uint64_t size_bytes,
                          ak_buffer **buffer)
{
    *buffer = ak_allocate(1, sizeof **buffer);
    if (!*buffer) {
        device->backend->buffer_destroy(handle);
        return AK_ERROR_OUT_OF_MEMORY;
    }
    **buffer = (ak_buffer){
        .device = device, .handle = handle, .size_bytes = size_bytes, .is_wrapped = true};
    return AK_OK;
}

void ak_buffer_destroy(ak_buffer *buffer)
{
    if (!buffer)
        return;
    buffer->device->backend->buffer_destroy(buffer->handle);
    if (!buffer->is_wrapped)
        atomic_fetch_sub(&buffer->device->allocated_bytes, buffer->size_bytes);
    ak_free(buffer);
}

static ak_status check_copy(ak_buffer *buffer, uint64_t offset_bytes, const void *data,
                            uint64_t size_bytes)
{
    AK_REQUIRE(buffer);
    if (offset_bytes > buffer->size_bytes || size_bytes > buffer->size_bytes - offset_bytes)
        return ak_fail(AK_ERROR_INVALID,
                       "offset_bytes %" PRIu64 " and size_bytes %" PRIu64
                       " reach past the buffer's %" PRIu64 " bytes",
                       offset_bytes, size_bytes, buffer->size_bytes);
    if (size_bytes > 0)
        AK_REQUIRE(data);
    if (atomic_load(&buffer->is_mapped))
        return ak_fail(AK_ERROR_INVALID, "buffer is mapped; unmap it before copying");
    return AK_OK;
}

ak_status ak_buffer_write(ak_buffer *buffer, uint64_t offset_bytes, const void *data,
                          uint64_t size_bytes)
{
    AK_TRY(check_copy(buffer, offset_bytes, data, size_bytes));
    if (buffer->is_borrowed)
        return ak_fail(AK_ERROR_INVALID, "buffer is borrowed, and so can only be read");
    if (size_bytes == 0)
        return AK_OK;
    return buffer->device->backend->buffer_write(buffer->handle, offset_bytes, data, size_bytes);
}

ak_status ak_buffer_read(ak_buffer *buffer, uint64_t offset_bytes, void *data, uint64_t size_bytes)
{
    AK_TRY(check_copy(buffer, offset_bytes, data, size_bytes));
    if (size_bytes == 0)
        return AK_OK;
    return buffer->device->backend->buffer_read(buffer->handle, offset_bytes, data, size_bytes);
}

ak_status ak_buffer_map(ak_buffer *buffer, void **data)
{
    AK_REQUIRE(data);
    *data = NULL;
    AK_REQUIRE(buffer);
    if (!buffer->is_mappable)
        return ak_fail(AK_ERROR_INVALID, "buffer was created without AK_BUFFER_MAPPABLE");
    if (atomic_exchange(&buffer->is_mapped, true))
        return ak_fail(AK_ERROR_INVALID, "buffer is already mapped");
    const ak_status status = buffer->device->backend->buffer_map(buffer->handle, data);
    if (status != AK_OK)
        atomic_store(&buffer->is_mapped, false);
    return status;
}

ak_status ak_buffer_unmap(ak_buffer *buffer)
{
    AK_REQUIRE(buffer);
    if (!atomic_load(&buffer->is_mapped))
        return ak_fail(AK_ERROR_INVALID, "buffer is not mapped");
    AK_TRY(buffer->device->backend->buffer_unmap(buffer->handle));
    atomic_store(&buffer->is_mapped, false);
    return AK_OK;
}

ak_status ak_device_get_stats(ak_device *device, ak_device_stats *stats)
{
    AK_REQUIRE(device);
    const ak_device_stats own = {
        .struct_size = sizeof own,
        .program_count = ak_program_store_count(device->programs),
        .allocation_count = atomic_load(&device->allocation_count),
        .allocated_bytes = atomic_load(&device->allocated_bytes),
        .peak_allocated_bytes = atomic_load(&device->peak_allocated_bytes),
    };
    return AK_STRUCT_WRITE("stats", stats, &own, peak_allocated_bytes);
}

ak_status ak_device_reset_peak(ak_device *device)
{
    AK_REQUIRE(device);
    /* In two steps, so that an allocation on another thread is not missed. */
    atomic_store(&device->peak_allocated_bytes, 0);
    raise_peak(device, atomic_load(&device->allocated_bytes));
    return AK_OK;
}
