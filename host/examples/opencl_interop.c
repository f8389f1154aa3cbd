/* Attention on the application's cl_context, cl_mem and queue, tied by events to a second queue
 * that moves the data. */
#define CL_TARGET_OPENCL_VERSION 120
#include <attnkit/opencl.h>

#include "example.h"

static void check_opencl(cl_int error)
{
    if (error != CL_SUCCESS) {
        fprintf(stderr, "OpenCL failed with error %d\n", error);
        exit(1);
    }
}

static cl_device_id find_device(void)
{
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device_id = NULL;
    check_opencl(clGetPlatformIDs(16, platforms, &count));
    for (cl_uint i = 0; i < count && i < 16; i++)
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device_id, NULL) == CL_SUCCESS)
            return device_id;
    check_opencl(CL_DEVICE_NOT_FOUND);
    return NULL;
}

int main(void)
{
    static example_data data;
    fill_values(data);

    /* What the application already has. */
    cl_int error = CL_SUCCESS;
    cl_device_id device_id = find_device();
    cl_context opencl = clCreateContext(NULL, 1, &device_id, NULL, NULL, &error);
    check_opencl(error);
    cl_command_queue compute = clCreateCommandQueue(opencl, device_id, 0, &error);
    check_opencl(error);
    cl_command_queue copies = clCreateCommandQueue(opencl, device_id, 0, &error);
    check_opencl(error);
    cl_mem memory = clCreateBuffer(opencl, CL_MEM_READ_WRITE, sizeof data, NULL, &error);
    check_opencl(error);

    ak_context *context = create_context();
    ak_device *device = NULL;
    ak_buffer *buffer = NULL;
    ak_stream *stream = NULL;
    ak_opencl_stream_params params = {.struct_size = sizeof params, .queue = compute};
    check(ak_opencl_device_import(context, opencl, device_id, &device));
    check(ak_opencl_buffer_wrap(device, memory, &buffer));
    check(ak_opencl_stream_import(device, &params, &stream));
    ak_plan *plan = plan_attention(device);

    /* The host waits only in the last read. */
    cl_event written = NULL, attended = NULL;
    check_opencl(
        clEnqueueWriteBuffer(copies, memory, CL_FALSE, 0, sizeof data, data, 0, NULL, &written));
    check_opencl(clFlush(copies));
    check(ak_opencl_stream_wait_events(stream, 1, &written));
    check(record_attention(stream, plan, buffer));
    check(ak_opencl_stream_get_event(stream, &attended));
    check_opencl(
        clEnqueueReadBuffer(copies, memory, CL_TRUE, 0, sizeof data, data, 1, &attended, NULL));
    print_result(data);

    ak_plan_destroy(plan);
    ak_stream_destroy(stream);
    ak_buffer_destroy(buffer);
    ak_device_close(device);
    ak_context_destroy(context);
    clReleaseEvent(written);
    clReleaseEvent(attended);
    clReleaseMemObject(memory);
    clReleaseCommandQueue(copies);
    clReleaseCommandQueue(compute);
    clReleaseContext(opencl);
    return 0;
}
