#include "backend/opencl/loader.h"

#include <string.h>

#include "base/os.h"

static const char *const loader_names[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "libOpenCL.1.dylib", "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
    "libOpenCL.so.1", "libOpenCL.so",
#endif
    NULL};

#define ENTRY(name)                                \
    {                                              \
#name, offsetof(ak_opencl_functions, name) \
    }

static const struct {
    const char *name;
    size_t offset;
} entries[] = {
    ENTRY(clBuildProgram),
    ENTRY(clCreateBuffer),
    ENTRY(clCreateCommandQueue),
    ENTRY(clCreateContext),
    ENTRY(clCreateKernel),
    ENTRY(clCreateProgramWithBinary),
    ENTRY(clCreateProgramWithSource),
    ENTRY(clEnqueueBarrierWithWaitList),
    ENTRY(clEnqueueMapBuffer),
    ENTRY(clEnqueueMarkerWithWaitList),
    ENTRY(clEnqueueMigrateMemObjects),
    ENTRY(clEnqueueNDRangeKernel),
    ENTRY(clEnqueueReadBuffer),
    ENTRY(clEnqueueUnmapMemObject),
    ENTRY(clEnqueueWriteBuffer),
    ENTRY(clFlush),
    ENTRY(clGetCommandQueueInfo),
    ENTRY(clGetDeviceIDs),
    ENTRY(clGetDeviceInfo),
    ENTRY(clGetEventInfo),
    ENTRY(clGetEventProfilingInfo),
    ENTRY(clGetKernelWorkGroupInfo),
    ENTRY(clGetMemObjectInfo),
    ENTRY(clGetPlatformIDs),
    ENTRY(clGetPlatformInfo),
    ENTRY(clGetProgramBuildInfo),
    ENTRY(clGetProgramInfo),
    ENTRY(clReleaseCommandQueue),
    ENTRY(clReleaseContext),
    ENTRY(clReleaseEvent),
    ENTRY(clReleaseKernel),
    ENTRY(clReleaseMemObject),
    ENTRY(clReleaseProgram),
    ENTRY(clRetainCommandQueue),
    ENTRY(clRetainContext),
    ENTRY(clRetainMemObject),
    ENTRY(clSetKernelArg),
    ENTRY(clWaitForEvents),
};

ak_status ak_opencl_load(ak_opencl_functions *cl)
{
    void *library = ak_library_open(loader_names);
    if (!library)
        return ak_fail(AK_ERROR_NO_DEVICE,
                       "the OpenCL loader (%s) is not installed; install it (Debian and Ubuntu: "
                       "ocl-icd-libopencl1) and your GPU's OpenCL driver",
                       loader_names[0]);
    for (size_t i = 0; i < AK_COUNT(entries); i++) {
        const ak_function function = ak_library_find(library, entries[i].name);
        if (!function)
            return ak_fail(AK_ERROR_NO_DEVICE,
                           "the OpenCL loader lacks %s; install one for OpenCL 1.2 or later",
                           entries[i].name);
        memcpy((char *)cl + entries[i].offset, (const void *)&function, sizeof function);
    }
    return AK_OK;
}

ak_status ak_opencl_check_as(ak_status otherwise, cl_int error, const char *action)
{
    static const struct {
        cl_int error;
        bool is_memory;
        const char *cause;
    } failures[] = {
        {CL_OUT_OF_HOST_MEMORY, true, "out of host memory"},
        {CL_MEM_OBJECT_ALLOCATION_FAILURE, true, "out of device memory"},
        {CL_INVALID_BUFFER_SIZE, true, "the buffer is too large"},
        {CL_MAP_FAILURE, true, "out of address space"},
        {CL_OUT_OF_RESOURCES, false, "the device is out of resources or has faulted"},
        {CL_DEVICE_NOT_AVAILABLE, false, "the device is not available"},
        {CL_INVALID_CONTEXT, false, "an object belongs to another cl_context"},
        {CL_INVALID_DEVICE, false, "the device is not one of the cl_context's"},
        {CL_INVALID_EVENT_WAIT_LIST, false, "an event is not valid"},
        {CL_INVALID_OPERATION, false, "the object's flags forbid it"},
        {CL_INVALID_BINARY, false, "the driver refuses the binary"},
        {CL_INVALID_KERNEL_NAME, false, "the program has no kernel of that name"},
        {CL_INVALID_ARG_SIZE, false, "an argument has the wrong size"},
        {CL_INVALID_WORK_GROUP_SIZE, false, "the driver refuses the group size"},
    };
    if (error == CL_SUCCESS)
        return AK_OK;
    if (error == CL_OUT_OF_RESOURCES && otherwise != AK_ERROR_DEVICE_LOST)
        otherwise = AK_ERROR_OUT_OF_MEMORY;
    size_t row = 0;
    while (row < AK_COUNT(failures) && failures[row].error != error)
        row++;
    const bool is_known = row < AK_COUNT(failures);
    return ak_fail(is_known && failures[row].is_memory ? AK_ERROR_OUT_OF_MEMORY : otherwise,
                   "cannot %s: %s (OpenCL error %d)", action,
                   is_known ? failures[row].cause : "the driver failed", error);
}
