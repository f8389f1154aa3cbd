/* Your own OpenCL kernel, wrapped for `attnkit check --kernel ./libkernel_opencl.so:attention`.
 * Put it in place of `source`, and say in `attention` what it takes. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <attnkit/kernel.h>

#include <stdio.h>

/* One work item for each query of each head, with a running maximum. */
static const char source[] =
    "kernel void attend(global const half *q, global const half *k, global const half *v,\n"
    "                   global half *out, int length, int size, int causal, float scale) {\n"
    "    size_t query = get_global_id(0), head = get_global_id(1) * length * size;\n"
    "    float sums[128] = {0}, maximum = -INFINITY, total = 0;\n"
    "    for (size_t key = 0; key < (causal ? query + 1 : length); key++) {\n"
    "        float score = 0;\n"
    "        for (int i = 0; i < size; i++)\n"
    "            score += vload_half(head + query * size + i, q) *\n"
    "                     vload_half(head + key * size + i, k);\n"
    "        score *= scale;\n"
    "        float top = fmax(maximum, score);\n"
    "        float rescale = exp(maximum - top), weight = exp(score - top);\n"
    "        for (int i = 0; i < size; i++)\n"
    "            sums[i] = sums[i] * rescale + weight * vload_half(head + key * size + i, v);\n"
    "        total = total * rescale + weight;\n"
    "        maximum = top;\n"
    "    }\n"
    "    for (int i = 0; i < size; i++)\n"
    "        vstore_half(sums[i] / total, head + query * size + i, out);\n"
    "}\n";

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static cl_device_type device_type;

/* Keeps the first error. */
#define TRY(call) (error = error ? error : (call))

static cl_int build(ak_kernel_call *call)
{
    cl_platform_id platforms[16];
    cl_uint count = 0;
    cl_device_id device = NULL;
    cl_int error = clGetPlatformIDs(16, platforms, &count);
    for (cl_uint i = 0; !device && i < count && i < 16; i++)
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    TRY(clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof device_type, &device_type, NULL));
    if (error)
        return error;
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL);
    cl_program program =
        clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, &error);
    if (TRY(clBuildProgram(program, 1, &device, "", NULL, NULL))) {
        static char log[1 << 16];
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
        snprintf(call->message, sizeof call->message, "%.250s", log);
    } else {
        kernel = clCreateKernel(program, "attend", &error);
    }
    clReleaseProgram(program);
    return error;
}

static cl_int launch(ak_kernel_call *call)
{
    const size_t items[] = {(size_t)call->q_len, (size_t)(call->batch * call->head_count)};
    cl_event done = NULL;
    cl_ulong start = 0, end = 0;
    cl_int error = clEnqueueNDRangeKernel(queue, kernel, 2, NULL, items, NULL, 0, NULL, &done);
    if (error)
        return error;
    TRY(clWaitForEvents(1, &done));
    TRY(clGetEventProfilingInfo(done, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
    TRY(clGetEventProfilingInfo(done, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    call->seconds += (double)(end - start) * 1e-9;
    clReleaseEvent(done);
    return error;
}

static cl_int run(ak_kernel_call *call)
{
    const ak_kernel_tensor *tensors[] = {&call->q, &call->k, &call->v, &call->out};
    const cl_int numbers[] = {(cl_int)call->q_len, (cl_int)call->head_size,
                              (call->features & AK_KERNEL_CAUSAL) != 0};
    cl_mem buffers[4] = {NULL};
    cl_int error = CL_SUCCESS;
    /* The output goes along too: it starts as NaN, which shows what was never written. */
    for (cl_uint i = 0; i < 4 && !error; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, tensors[i]->size_bytes,
                                    tensors[i]->data, &error);
        TRY(clSetKernelArg(kernel, i, sizeof(cl_mem), (const void *)&buffers[i]));
        call->peak_bytes += tensors[i]->size_bytes;
    }
    for (cl_uint i = 0; i < 3; i++)
        TRY(clSetKernelArg(kernel, 4 + i, sizeof(cl_int), &numbers[i]));
    TRY(clSetKernelArg(kernel, 7, sizeof(float), &call->scale));
    for (uint32_t i = 0; i < call->repeats; i++)
        TRY(launch(call));
    /* Reading the inputs back as well shows whether the kernel changed them. */
    for (int i = 0; i < 4 && buffers[i]; i++) {
        TRY(clEnqueueReadBuffer(queue, buffers[i], CL_TRUE, 0, tensors[i]->size_bytes,
                                tensors[i]->data, 0, NULL, NULL));
        clReleaseMemObject(buffers[i]);
    }
    return error;
}

ak_status attention(ak_kernel_call *call);

ak_status attention(ak_kernel_call *call)
{
    if ((call->features & ~AK_KERNEL_CAUSAL) || call->q.dtype != AK_F16 ||
        call->q_len != call->kv_len || call->offset != 0 || call->head_size > 128) {
        snprintf(call->message, sizeof call->message,
                 "only plain, square f16 with heads up to 128");
        return AK_ERROR_UNSUPPORTED;
    }
    cl_int error = kernel ? CL_SUCCESS : build(call);
    TRY(run(call));
    call->on_gpu = (device_type & CL_DEVICE_TYPE_GPU) != 0;
    if (error && !call->message[0])
        snprintf(call->message, sizeof call->message, "OpenCL error %d", error);
    return error ? AK_ERROR_DEVICE_LOST : AK_OK;
}
