/* What the library needs from a GPU API. A backend opens devices, owns memory, builds programs and
 * runs dispatches. It knows nothing about attention, and trusts its arguments. */
#ifndef AK_BACKEND_BACKEND_H
#define AK_BACKEND_BACKEND_H

#include "backend/facts.h"
#include "base/memory.h"
#include "base/status.h"

typedef struct ak_backend_instance ak_backend_instance;
typedef struct ak_backend_device ak_backend_device;
typedef struct ak_backend_buffer ak_backend_buffer;
typedef struct ak_backend_program ak_backend_program;
typedef struct ak_backend_queue ak_backend_queue;

enum {
    AK_DEFAULT_TIMEOUT_MS = 60000,
    AK_MAX_VIEWS = 20,
    AK_VIEW_BYTES = 32,
    AK_MAX_ARGS_BYTES = 1024,
    /* A queue holds this many unfinished submissions, each of this many dispatches at most. */
    AK_MAX_SUBMISSIONS = 3,
    AK_MAX_SUBMISSION_DISPATCHES = 256
};

/* A kernel's argument block starts with `view_count` views of AK_VIEW_BYTES. The first 8 bytes of
 * a view are a byte offset into its buffer, which the kernel must see as an address.
 *
 * Vulkan: the backend adds each buffer's device address. The block is the std140 uniform buffer at
 *   set 0, binding 0, and `first_group` is the one push constant. The entry point is "main".
 * OpenCL: the kernel adds the pointers itself. It is `run(block, uint first_group, __global uchar
 *   *buffer0, ...)` with `view_count` pointers, built with AK_OPENCL_BUILD_OPTIONS. */
#define AK_OPENCL_BUILD_OPTIONS "-cl-std=CL1.2"

/* -w keeps drivers from printing a count of warnings. */
#define AK_OPENCL_QUIET_BUILD_OPTIONS AK_OPENCL_BUILD_OPTIONS " -w"

#define AK_BUILD_UNEXPLAINED AK_ERROR_UNSUPPORTED

typedef enum ak_memory_kind {
    AK_MEMORY_DEVICE,
    AK_MEMORY_MAPPABLE,
    AK_MEMORY_HOST /* small, and seldom used by kernels; on Vulkan its copies submit nothing */
} ak_memory_kind;

typedef struct ak_program_source {
    const char *name; /* for messages */
    const char *text; /* complete, with no #include */
    uint32_t group_threads;
    uint32_t subgroup_size; /* required, with full subgroups; 0: the kernel uses none */
    uint32_t view_count;
    uint32_t args_bytes;
} ak_program_source;

typedef struct ak_dispatch {
    ak_backend_program *program;
    const void *args;
    ak_backend_buffer *const *buffers; /* one for each view; NULL for a view that is not used */
    uint32_t first_group;
    uint32_t group_count;
    bool independent; /* of the dispatch before it, so no barrier is needed between them */
} ak_dispatch;

/* Everything but a queue may be used from several threads at once. */
typedef struct ak_backend {
    ak_api api;
    const char *name; /* "vulkan" or "opencl" */

    /* AK_ERROR_NO_DEVICE, saying what to install, when the loader or every driver is missing. */
    ak_status (*instance_create)(const ak_logger *logger, ak_backend_instance **instance);
    void (*instance_destroy)(ak_backend_instance *instance);
    uint32_t (*device_count)(const ak_backend_instance *instance);
    const ak_device_facts *(*device_facts)(const ak_backend_instance *instance, uint32_t index);

    ak_status (*device_open)(ak_backend_instance *instance, uint32_t index,
                             ak_backend_device **device);
    /* False when work outlasted the timeout. What it may be using is then never freed. */
    bool (*device_close)(ak_backend_device *device);
    /* The longest wait of a copy, of mapping and of closing; at first AK_DEFAULT_TIMEOUT_MS. */
    void (*device_set_timeout)(ak_backend_device *device, uint64_t timeout_ns);
    /* Everything besides the source that a binary depends on: compiler, device, driver, pointer
     * size, build options and environment. Owned by the device. */
    const char *(*device_identity)(const ak_backend_device *device);

    /* Buffers start on a 16-byte boundary and are readable up to the next multiple of 4 bytes. */
    ak_status (*buffer_create)(ak_backend_device *device, uint64_t size_bytes, ak_memory_kind kind,
                               ak_backend_buffer **buffer);
    /* For kernels to read the host's memory in place, on unified memory. `data` is aligned, and the
     * size is not 0. AK_ERROR_UNSUPPORTED when the driver will not take it. */
    ak_status (*buffer_borrow)(ak_backend_device *device, const void *data, uint64_t size_bytes,
                               ak_backend_buffer **buffer);
    void (*buffer_destroy)(ak_backend_buffer *buffer);
    ak_status (*buffer_write)(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                              uint64_t size_bytes);
    ak_status (*buffer_read)(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                             uint64_t size_bytes);
    ak_status (*buffer_map)(ak_backend_buffer *buffer, void **data);
    ak_status (*buffer_unmap)(ak_backend_buffer *buffer);

    /* Compiles, and gives what program_load needs to skip that; `binary` may come back empty.
     * AK_ERROR_COMPILE is for faults of the source, which would recur. A driver that gives up
     * without blaming the source, as on a full disk, is AK_BUILD_UNEXPLAINED. */
    ak_status (*program_build)(ak_backend_device *device, const ak_program_source *source,
                               ak_backend_program **program, ak_bytes *binary);
    ak_status (*program_load)(ak_backend_device *device, const ak_program_source *source,
                              const ak_bytes *binary, ak_backend_program **program);
    void (*program_destroy)(ak_backend_program *program);
    /* The memory of one thread for what did not fit its registers; 0 if the driver does not say. */
    uint32_t (*program_scratch_bytes)(const ak_backend_program *program);

    /* Recording and submitting never allocate device memory. Record only while fewer than
     * AK_MAX_SUBMISSIONS are unfinished, and submit only what is not empty. Nothing runs before it
     * is submitted. A queue destroyed with unfinished work lives on until that has ended, and so do
     * the buffers and programs that are destroyed after it. Destroying never waits. */
    ak_status (*queue_create)(ak_backend_device *device, ak_backend_queue **queue);
    void (*queue_destroy)(ak_backend_queue *queue);
    ak_status (*queue_record)(ak_backend_queue *queue, const ak_dispatch *dispatch);
    void (*queue_discard)(ak_backend_queue *queue); /* what has been recorded but not submitted */
    ak_status (*queue_submit)(ak_backend_queue *queue);
    /* Waits for the oldest unfinished submission, which any failure leaves unfinished. `*device_ns`
     * is 0 without timestamps. */
    ak_status (*queue_wait)(ak_backend_queue *queue, uint64_t timeout_ns, uint64_t *device_ns);
} ak_backend;

/* SPIR-V for a Vulkan 1.3 device with these facts, which need not be present. The caller frees
 * `spirv->data`. */
ak_status ak_vulkan_compile_offline(const ak_device_facts *facts, const ak_program_source *source,
                                    ak_bytes *spirv);

extern const ak_backend ak_vulkan_backend;
extern const ak_backend ak_opencl_backend;

#endif
