/* The OpenCL backend's objects, and what its files need from each other. */
#ifndef AK_BACKEND_OPENCL_OBJECTS_H
#define AK_BACKEND_OPENCL_OBJECTS_H

#include "backend/backend.h"
#include "backend/opencl/facts.h"
#include "backend/remnant.h"

struct ak_backend_instance {
    ak_opencl_functions cl;
    ak_opencl_adapter *adapters;
    uint32_t adapter_count;
};

struct ak_backend_device {
    ak_opencl_functions functions;
    const ak_opencl_functions *cl; /* those */
    ak_opencl_adapter adapter;
    cl_context context;
    cl_command_queue transfers;
    char *identity;

    uint64_t timeout_ns;
    ak_remnant_list remnants;
};

struct ak_backend_buffer {
    ak_remnant remnant;
    ak_backend_device *device;
    cl_mem memory;
    size_t size_bytes; /* as allocated: never 0 */
    void *mapping;
};

struct ak_backend_program {
    ak_remnant remnant;
    ak_backend_device *device;
    cl_program handle;
    cl_kernel kernel;
    ak_mutex lock; /* the kernel holds its arguments, from setting them until it is enqueued */
    uint32_t group_threads;
    uint32_t view_count;
    uint32_t args_bytes;
    uint32_t scratch_bytes;
};

/* Waits for an event of a flushed queue. */
ak_status ak_opencl_await(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns,
                          const char *action);
/* Whether the event's command has ended, well or badly, within the time. */
bool ak_opencl_ends_within(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns);
/* The device time of a command that has ended; 0 when the driver does not tell. */
uint64_t ak_opencl_event_ns(const ak_backend_device *device, cl_event event);

cl_command_queue ak_opencl_queue_handle(const ak_backend_queue *queue);
/* `event` may be NULL. */
ak_status ak_opencl_enqueue(cl_command_queue queue, const ak_dispatch *dispatch, cl_event *event);

/* What attnkit/opencl.h offers. The results retain the application's objects. */
ak_status ak_opencl_import(cl_context context, cl_device_id handle, ak_backend_device **result);
ak_status ak_opencl_wrap(ak_backend_device *device, cl_mem memory, cl_mem_flags *flags,
                         ak_backend_buffer **result);

/* The rows of ak_opencl_backend; backend/backend.h has their contracts. */
ak_status ak_opencl_instance_create(const ak_logger *logger, ak_backend_instance **result);
void ak_opencl_instance_destroy(ak_backend_instance *instance);
ak_status ak_opencl_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result);
bool ak_opencl_device_close(ak_backend_device *device);
ak_status ak_opencl_buffer_create(ak_backend_device *device, uint64_t size_bytes,
                                  ak_memory_kind kind, ak_backend_buffer **result);
ak_status ak_opencl_buffer_borrow(ak_backend_device *device, const void *data, uint64_t size_bytes,
                                  ak_backend_buffer **result);
void ak_opencl_buffer_destroy(ak_backend_buffer *buffer);
ak_status ak_opencl_buffer_write(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                                 uint64_t size_bytes);
ak_status ak_opencl_buffer_read(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                                uint64_t size_bytes);
ak_status ak_opencl_buffer_map(ak_backend_buffer *buffer, void **data);
ak_status ak_opencl_buffer_unmap(ak_backend_buffer *buffer);
ak_status ak_opencl_program_build(ak_backend_device *device, const ak_program_source *source,
                                  ak_backend_program **result, ak_bytes *binary);
ak_status ak_opencl_program_load(ak_backend_device *device, const ak_program_source *source,
                                 const ak_bytes *binary, ak_backend_program **result);
void ak_opencl_program_destroy(ak_backend_program *program);
uint32_t ak_opencl_program_scratch_bytes(const ak_backend_program *program);
ak_status ak_opencl_queue_create(ak_backend_device *device, ak_backend_queue **result);
void ak_opencl_queue_destroy(ak_backend_queue *queue);
ak_status ak_opencl_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch);
void ak_opencl_queue_discard(ak_backend_queue *queue);
ak_status ak_opencl_queue_submit(ak_backend_queue *queue);
ak_status ak_opencl_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns);

#endif
