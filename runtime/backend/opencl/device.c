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

/* Takes a reference to `context`, or creates one when that is NULL. */
static ak_status connect_to(ak_backend_device *device, cl_context context)
{
    const ak_opencl_functions *cl = device->cl;
    const ak_status otherwise = context ? AK_ERROR_INVALID : AK_ERROR_NO_DEVICE;
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)device->adapter.platform, 0};
    cl_int error = CL_SUCCESS;
    if (context)
        error = cl->clRetainContext(context);
    else
        context = cl->clCreateContext(properties, 1, &device->adapter.handle, NULL, NULL, &error);
    AK_TRY(ak_opencl_check_as(otherwise, error, "open the OpenCL device"));
    device->context = context;
    device->transfers = cl->clCreateCommandQueue(context, device->adapter.handle, 0, &error);
    AK_TRY(ak_opencl_check_as(otherwise, error, "create an OpenCL queue"));
    return write_identity(device);
}

static ak_status create_device(const ak_opencl_functions *cl, const ak_opencl_adapter *adapter,
                               cl_context context, ak_backend_device **result)
{
    ak_backend_device *device = ak_allocate(1, sizeof *device);
    if (!device)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_init(&device->remnants.lock);
    device->functions = *cl;
    device->cl = &device->functions;
    device->adapter = *adapter;
    device->timeout_ns = AK_DEFAULT_TIMEOUT_MS * UINT64_C(1000000);
    const ak_status status = connect_to(device, context);
    if (status == AK_OK)
        *result = device;
    else
        (void)ak_opencl_device_close(device);
    return status;
}

ak_status ak_opencl_device_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **result)
{
    return create_device(&instance->cl, &instance->adapters[index], NULL, result);
}

ak_status ak_opencl_import(cl_context context, cl_device_id handle, ak_backend_device **result)
{
    ak_opencl_functions cl = {0};
    ak_opencl_adapter adapter = {.handle = handle};
    AK_TRY(ak_opencl_load(&cl));
    AK_TRY(ak_opencl_check_as(AK_ERROR_INVALID,
                              cl.clGetDeviceInfo(handle, CL_DEVICE_PLATFORM, sizeof(cl_platform_id),
                                                 (void *)&adapter.platform, NULL),
                              "examine the cl_device_id"));
    AK_TRY(ak_opencl_describe(&cl, &adapter));
    if (adapter.facts.unusable_reason[0])
        return ak_fail(AK_ERROR_UNSUPPORTED, "cannot use %s: %s", adapter.facts.name,
                       adapter.facts.unusable_reason);
    return create_device(&cl, &adapter, context, result);
}

bool ak_opencl_device_close(ak_backend_device *device)
{
    if (!device)
        return true;
    if (!ak_remnant_collect(&device->remnants, device->timeout_ns))
        return false;
    if (device->transfers)
        (void)device->cl->clReleaseCommandQueue(device->transfers);
    if (device->context)
        (void)device->cl->clReleaseContext(device->context);
    ak_mutex_destroy(&device->remnants.lock);
    ak_free(device->identity);
    ak_free(device);
    return true;
}
