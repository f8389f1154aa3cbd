/* Waits with a timeout. OpenCL's own have none, so these poll. */
#include "backend/opencl/objects.h"
#include "base/arithmetic.h"

/* Short kernels are caught by spinning; after that each sleep is a small share of the time already
 * waited. */
enum {
    SPIN_NS = 200000,
    SLEEP_SHARE = 32,
    MAX_SLEEP_US = 1000,
    QUERY_ATTEMPTS = 3
};

/* CL_COMPLETE, a negative error, or a positive state when the time ran out. A query that fails
 * tells nothing of the command, so it is repeated. One that keeps failing means a lost device,
 * unless it lacks host memory: then the error is in `*query_error` and the state stays positive. */
static cl_int poll_state(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns,
                         cl_int *query_error)
{
    const uint64_t start_ns = ak_now_ns();
    for (;;) {
        cl_int state = CL_QUEUED;
        *query_error = CL_INVALID_EVENT;
        for (int attempt = 0; attempt < QUERY_ATTEMPTS && *query_error; attempt++)
            *query_error = cl->clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                              sizeof state, &state, NULL);
        if (*query_error)
            state = *query_error == CL_OUT_OF_HOST_MEMORY ? CL_QUEUED : *query_error;
        const uint64_t waited_ns = ak_now_ns() - start_ns;
        if (state <= CL_COMPLETE || waited_ns >= timeout_ns)
            return state;
        if (waited_ns > SPIN_NS)
            ak_sleep_us((uint32_t)AK_MIN(waited_ns / SLEEP_SHARE / 1000, MAX_SLEEP_US));
    }
}

bool ak_opencl_ends_within(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns)
{
    cl_int query_error = CL_SUCCESS;
    return poll_state(cl, event, timeout_ns, &query_error) <= CL_COMPLETE;
}

ak_status ak_opencl_await(const ak_opencl_functions *cl, cl_event event, uint64_t timeout_ns,
                          const char *action)
{
    cl_int query_error = CL_SUCCESS;
    const cl_int state = poll_state(cl, event, timeout_ns, &query_error);
    AK_TRY(ak_opencl_check(query_error, action));
    if (state > CL_COMPLETE)
        return ak_fail(AK_ERROR_TIMEOUT, "cannot %s: the time ran out", action);
    AK_TRY(ak_opencl_check(state, action));
    /* This returns at once. Unlike polling it synchronises memory. */
    return ak_opencl_check(cl->clWaitForEvents(1, &event), action);
}

uint64_t ak_opencl_event_ns(const ak_backend_device *device, cl_event event)
{
    const ak_opencl_functions *cl = device->cl;
    cl_ulong start = 0, end = 0;
    if (cl->clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start,
                                    NULL) != CL_SUCCESS ||
        cl->clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) !=
            CL_SUCCESS)
        return 0;
    return end > start ? (uint64_t)((double)(end - start) * device->adapter.tick_ns) : 0;
}
