/* The OpenCL backend's objects, and what its files need from each other. */
#ifndef AK_BACKEND_OPENCL_OBJECTS_H
#define AK_BACKEND_OPENCL_OBJECTS_H

#include "backend/backend.h"
#include "backend/opencl/facts.h"
#include "base/os.h"

struct ak_backend_instance {
    ak_opencl_functions cl;
    ak_opencl_adapter *adapters;
    uint32_t adapter_count;
};

struct ak_backend_device {
    const ak_opencl_functions *cl;
    ak_opencl_adapter adapter;
    cl_context context;
    cl_command_queue transfers;
    char *identity;

    ak_mutex abandoned_lock;
    ak_backend_queue *abandoned; /* destroyed while their work was still running */
};

struct ak_backend_buffer {
    ak_backend_device *device;
    cl_mem memory;
    size_t size_bytes; /* as allocated: never 0 */
    void *mapping;
};

struct ak_backend_program {
    ak_backend_device *device;
    cl_program handle;
    cl_kernel kernel;
    ak_mutex lock; /* the kernel holds its arguments, from setting them until it is enqueued */
    uint32_t group_threads;
    uint32_t view_count;
    uint32_t args_bytes;
};

/* -w keeps drivers from printing a count of warnings. */
#define AK_OPENCL_QUIET_BUILD_OPTIONS AK_OPENCL_BUILD_OPTIONS " -w"

/* Waits for the abandoned queues and frees them. */
void ak_opencl_finish_abandoned(ak_backend_device *device);

cl_command_queue ak_opencl_queue_handle(const ak_backend_queue *queue);

/* The rows of ak_opencl_backend; backend/backend.h has their contracts. */
ak_status ak_opencl_instance_create(const ak_logger *logger, ak_backend_instance **result);
void ak_opencl_instance_destroy(ak_backend_instance *instance);
ak_status ak_opencl_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result);
void ak_opencl_device_close(ak_backend_device *device);
ak_status ak_opencl_buffer_create(ak_backend_device *device, uint64_t size_bytes, bool mappable,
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
ak_status ak_opencl_queue_create(ak_backend_device *device, ak_backend_queue **result);
void ak_opencl_queue_destroy(ak_backend_queue *queue);
ak_status ak_opencl_queue_record(ak_backend_queue *queue, const ak_dispatch *dispatch);
void ak_opencl_queue_discard(ak_backend_queue *queue);
ak_status ak_opencl_queue_submit(ak_backend_queue *queue);
ak_status ak_opencl_queue_wait(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns);

#endif
