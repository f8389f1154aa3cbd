#define CL_TARGET_OPENCL_VERSION 120

#include "timing/product.h"

#include "operation/trial.h"
#include "support/system.h"

#include <attnkit/opencl.h>
#include <stdlib.h>
#include <string.h>

/* CLBlast links the OpenCL loader, which a machine need not have, so it is loaded when first used.
 * These are its C interface's values, which are those of CBLAS. */
enum {
    ROW_MAJOR = 101,
    AS_STORED = 111,
    TRANSPOSED = 112
};

static struct {
    int (*multiply)(int layout, int a_order, int b_order, size_t m, size_t n, size_t k, float alpha,
                    cl_mem a, size_t a_offset, size_t a_pitch, size_t a_stride, cl_mem b,
                    size_t b_offset, size_t b_pitch, size_t b_stride, float beta, cl_mem c,
                    size_t c_offset, size_t c_pitch, size_t c_stride, size_t batch_count,
                    cl_command_queue *queue, cl_event *event);
    int (*clear_cache)(void);
    cl_int(CL_API_CALL *mark)(cl_command_queue, cl_uint, const cl_event *, cl_event *);
    cl_int(CL_API_CALL *finish)(cl_command_queue);
    cl_int(CL_API_CALL *profile)(cl_event, cl_profiling_info, size_t, void *, size_t *);
    cl_int(CL_API_CALL *release)(cl_event);
} clblast;

static bool load_clblast(void)
{
    const char *chosen = getenv("ATTNKIT_CLBLAST");
    const char *name = chosen && *chosen ? chosen : CLBLAST_LIBRARY;
    const struct {
        const char *library, *symbol;
        void *function;
    } needed[] = {
        {name, "CLBlastSgemmStridedBatched", (void *)&clblast.multiply},
        {name, "CLBlastClearCache", (void *)&clblast.clear_cache},
        {OPENCL_LIBRARY, "clEnqueueMarkerWithWaitList", (void *)&clblast.mark},
        {OPENCL_LIBRARY, "clFinish", (void *)&clblast.finish},
        {OPENCL_LIBRARY, "clGetEventProfilingInfo", (void *)&clblast.profile},
        {OPENCL_LIBRARY, "clReleaseEvent", (void *)&clblast.release},
    };
    for (size_t index = 0; index < COUNT_OF(needed); index++) {
        if (!system_find_function(needed[index].library, needed[index].symbol,
                                  needed[index].function)) {
            return FAIL(
                "CLBlast is missing (%s); install it (libclblast1 on Debian and Ubuntu), or "
                "name its library in ATTNKIT_CLBLAST",
                failure_message());
        }
    }
    return true;
}

ak_dtype product_dtype(const fleet_device *on, ak_dtype wanted)
{
    return on->info.api == AK_API_OPENCL ? AK_F32 : wanted;
}

ak_status product_open(product *one, const fleet_device *on, char *name, size_t name_bytes)
{
    ak_plan_info info = {.struct_size = sizeof info};
    ak_status status = AK_OK;
    if (on->info.api == AK_API_OPENCL) {
        status = load_clblast() ? AK_OK : AK_ERROR_UNSUPPORTED;
    } else {
        status = ak_matmul_plan(on->device, &one->desc, NULL, &one->plan);
        status = noting_failure(status == AK_OK ? ak_plan_get_info(one->plan, &info) : status);
    }
    if (name && status == AK_OK) {
        size_t used = strlen(name);
        (void)snprintf(name + used, name_bytes - used, "%s %s",
                       info.variant ? info.variant : "CLBlast", one->plan ? "matmul" : "GEMM");
    }
    return status;
}

void product_close(product *one)
{
    ak_plan_destroy(one->plan);
    one->plan = NULL;
}

static ak_status check_code(int code, const char *who)
{
    if (code == CL_SUCCESS) {
        return AK_OK;
    }
    failure_set("%s failed with the code %d", who, code);
    bool lacks_memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                        code == CL_INVALID_BUFFER_SIZE;
    return lacks_memory ? AK_ERROR_OUT_OF_MEMORY : AK_ERROR_DEVICE_LOST;
}

static ak_status enqueue_clblast(const product *one, ak_stream *stream)
{
    const ak_tensor *tensors[] = {&one->a, &one->b, &one->out};
    cl_mem memory[COUNT_OF(tensors)] = {0};
    size_t pitch[COUNT_OF(tensors)];
    size_t stride[COUNT_OF(tensors)];
    cl_command_queue queue = NULL;
    ak_status status = ak_opencl_stream_get_queue(stream, &queue);
    for (size_t index = 0; index < COUNT_OF(tensors); index++) {
        const int64_t *sizes = tensors[index]->sizes;
        if (sizes[0] * sizes[1] * sizes[2] > INT32_MAX) {
            failure_set("CLBlast cannot address more than 2^31 elements");
            return AK_ERROR_OUT_OF_MEMORY;
        }
        pitch[index] = (size_t)sizes[2];
        stride[index] = (size_t)(sizes[1] * sizes[2]);
        THEN(status, ak_opencl_buffer_get_memory(tensors[index]->buffer, &memory[index]));
    }
    status = noting_failure(status == AK_OK ? ak_stream_submit(stream) : status);
    if (status != AK_OK) {
        return status;
    }
    bool a_turned = one->desc.flags & AK_MATMUL_A_TRANSPOSED;
    bool b_turned = one->desc.flags & AK_MATMUL_B_TRANSPOSED;
    const int64_t *sizes = one->out.sizes;
    return check_code(clblast.multiply(ROW_MAJOR, a_turned ? TRANSPOSED : AS_STORED,
                                       b_turned ? TRANSPOSED : AS_STORED, (size_t)sizes[1],
                                       (size_t)sizes[2], (size_t)one->a.sizes[a_turned ? 1 : 2],
                                       one->desc.scale, memory[0], 0, pitch[0], stride[0],
                                       memory[1], 0, pitch[1], stride[1], 0, memory[2], 0, pitch[2],
                                       stride[2], (size_t)sizes[0], &queue, NULL),
                      "CLBlast");
}

ak_status product_record(const product *one, ak_stream *stream)
{
    if (!one->plan) {
        return enqueue_clblast(one, stream);
    }
    ak_matmul_args args = {
        .struct_size = sizeof args, .a = &one->a, .b = &one->b, .out = &one->out};
    return noting_failure(ak_matmul_run(stream, one->plan, &args));
}

/* Releases the marker. 0 when the driver does not tell. */
static cl_ulong time_of_marker(cl_event marker)
{
    cl_ulong ns = 0;
    if (marker) {
        (void)clblast.profile(marker, CL_PROFILING_COMMAND_END, sizeof ns, &ns, NULL);
        (void)clblast.release(marker);
    }
    return ns;
}

ak_status product_time_with_clblast(ak_stream *stream,
                                    ak_status (*record)(void *user, ak_stream *stream, size_t call),
                                    void *user, size_t call_count, double *seconds)
{
    cl_command_queue queue = NULL;
    cl_event markers[2] = {NULL, NULL};
    ak_status status = noting_failure(ak_opencl_stream_get_queue(stream, &queue));
    if (status != AK_OK) {
        return status;
    }
    double start = system_seconds();
    (void)clblast.mark(queue, 0, NULL, &markers[0]);
    for (size_t call = 0; call < call_count && status == AK_OK; call++) {
        status = record(user, stream, call);
    }
    THEN(status, noting_failure(ak_stream_submit(stream)));
    (void)clblast.mark(queue, 0, NULL, &markers[1]);
    cl_int finished = clblast.finish(queue);
    double wall = system_seconds() - start;
    ak_status drained = ak_stream_finish(stream);
    cl_ulong first_ns = time_of_marker(markers[0]);
    cl_ulong last_ns = time_of_marker(markers[1]);
    /* Some drivers stamp a marker when it is enqueued, not when the device reaches it. */
    double marked = first_ns && last_ns > first_ns ? (double)(last_ns - first_ns) * 1e-9 : 0;
    *seconds = marked > 0.8 * wall && marked < wall ? marked : wall;
    THEN(status, check_code(finished, "OpenCL"));
    return status == AK_OK ? noting_failure(drained) : status;
}

void product_forget_programs(void)
{
    if (clblast.clear_cache) {
        (void)clblast.clear_cache();
    }
}
