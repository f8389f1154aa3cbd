/* What the public handles hold, and the helpers that the entry points share. */
#ifndef AK_DEVICE_HANDLES_H
#define AK_DEVICE_HANDLES_H

#include "backend/backend.h"
#include "base/fields.h"
#include "plan/target.h"
#include "program/program.h"

struct ak_device {
    ak_context *context;
    const ak_logger *logger;
    const ak_backend *backend;
    ak_backend_device *handle;
    ak_target target;
    ak_program_store *programs;
    uint32_t index; /* in the context's list, unless imported */
    bool is_imported;
    char driver_text[260]; /* of an imported device */
    uint32_t timeout_ms;
    char choice_reason[AK_MESSAGE_BYTES];
    /* What ak_device_get_stats reports. They start at zero and device/buffer.c keeps them. */
    _Atomic uint64_t allocation_count;
    _Atomic uint64_t allocated_bytes;
    _Atomic uint64_t peak_allocated_bytes;
};

struct ak_buffer {
    ak_device *device;
    ak_backend_buffer *handle;
    uint64_t size_bytes;
    bool is_wrapped;                  /* the memory is the application's */
    bool is_read_only, is_write_only; /* for kernels */
    bool is_mappable, is_borrowed;
    _Atomic bool is_mapped;
};

/* Makes a device of a backend's imported one, which is closed if that fails. */
ak_status ak_device_adopt(ak_context *context, const ak_backend *backend, ak_backend_device *handle,
                          const ak_device_facts *facts, ak_device **device);

/* Makes a buffer of a backend's wrapped one, which is destroyed if that fails. */
ak_status ak_buffer_adopt(ak_device *device, ak_backend_buffer *handle, uint64_t size_bytes,
                          ak_buffer **buffer);

/* AK_ERROR_INVALID when the argument called `name` is on a device of another API. */
ak_status ak_device_check_api(const char *name, const ak_device *device, const ak_backend *backend);

#endif
