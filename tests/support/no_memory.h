/* The buffer functions of a simulated backend, whose buffers hold nothing. */
#ifndef TESTS_SUPPORT_NO_MEMORY_H
#define TESTS_SUPPORT_NO_MEMORY_H

#include "backend/backend.h"

static inline ak_status create_nothing(ak_backend_device *device, uint64_t size_bytes,
                                       ak_memory_kind kind, ak_backend_buffer **buffer)
{
    (void)device, (void)size_bytes, (void)kind;
    *buffer = NULL;
    return AK_OK;
}

static inline ak_status write_nothing(ak_backend_buffer *buffer, uint64_t offset_bytes,
                                      const void *data, uint64_t size_bytes)
{
    (void)buffer, (void)offset_bytes, (void)data, (void)size_bytes;
    return AK_OK;
}

#define NO_MEMORY .buffer_create = create_nothing, .buffer_write = write_nothing

#endif
