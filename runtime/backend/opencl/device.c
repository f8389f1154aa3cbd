#include <stdlib.h>
#include <string.h>

#include "backend/opencl/objects.h"

/* Variables through which drivers change the code that they generate. */
static const char *const build_variables[] = {
    "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND", "GPU_ENABLE_WAVE32_MODE",
    "GPU_ENABLE_WGP_MODE",   "POCL_EXTRA_BUILD_FLAGS",       "OCLGRIND_BUILD_OPTIONS",
};

static ak_status write_identity(ak_backend_device *device)
{
    const ak_opencl_adapter *adapter = &device->adapter;
    const ak_device_facts *facts = &adapter->facts;
    const char *values[AK_COUNT(build_variables)];
    size_t capacity = sizeof *adapter + sizeof AK_OPENCL_QUIET_BUILD_OPTIONS;
    for (size_t i = 0; i < AK_COUNT(values); i++) {
        values[i] = getenv(build_variables[i]);
        if (values[i])
            capacity += strlen("; =") + strlen(build_variables[i]) + strlen(values[i]);
    }
    device->identity = ak_allocate(capacity, 1);
    if (!device->identity)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_append(device->identity, capacity, "opencl; %s; %zu-bit; %04x %s, %s; %s %s, %s",
              AK_OPENCL_QUIET_BUILD_OPTIONS, sizeof(void *) * 8, facts->vendor_id, facts->name,
              adapter->version, facts->driver_name, facts->driver_version,
              adapter->platform_version);
    for (size_t i = 0; i < AK_COUNT(values); i++)
        if (values[i])
            ak_append(device->identity, capacity, "; %s=%s", build_variables[i], values[i]);
    return AK_OK;
}

/* Readies a context for use, whoever created it. */
static ak_status adopt(ak_backend_device *device, cl_context context)
{
    device->context = context;
    cl_int error = CL_SUCCESS;
    device->transfers =
        device->cl->clCreateCommandQueue(context, device->adapter.handle, 0, &error);
    AK_TRY(ak_opencl_check_as(AK_ERROR_NO_DEVICE, error, "create an OpenCL queue"));
    return write_identity(device);
}

ak_status ak_opencl_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result)
{
    ak_backend_device *device = ak_allocate(1, sizeof *device);
    if (!device)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&device->abandoned_lock);
    device->cl = &instance->cl;
    device->adapter = instance->adapters[index];

    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)device->adapter.platform, 0};
    cl_int error = CL_SUCCESS;
    cl_context context =
        device->cl->clCreateContext(properties, 1, &device->adapter.handle, NULL, NULL, &error);
    ak_status status = ak_opencl_check_as(AK_ERROR_NO_DEVICE, error, "open the OpenCL device");
    if (status == AK_OK)
        status = adopt(device, context);
    if (status == AK_OK)
        *result = device;
    else
        ak_opencl_device_close(device);
    return status;
}

void ak_opencl_device_close(ak_backend_device *device)
{
    if (!device)
        return;
    ak_opencl_finish_abandoned(device);
    if (device->transfers)
        (void)device->cl->clReleaseCommandQueue(device->transfers);
    if (device->context)
        (void)device->cl->clReleaseContext(device->context);
    ak_mutex_destroy(&device->abandoned_lock);
    ak_free(device->identity);
    ak_free(device);
}
