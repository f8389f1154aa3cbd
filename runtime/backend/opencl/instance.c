#include "backend/opencl/objects.h"
#include "base/arithmetic.h"

enum {
    MAX_PLATFORMS = 32,
    MAX_DEVICES = 256
};

typedef struct device_list {
    cl_platform_id platforms[MAX_DEVICES];
    cl_device_id handles[MAX_DEVICES];
    cl_uint count;
} device_list;

/* Several drivers set themselves up at the first query, and not safely from two threads. */
static ak_mutex listing_lock = AK_MUTEX_INITIALIZER;

/* A platform that fails has no devices, and does not hide the others. */
static ak_status list_devices(const ak_opencl_functions *cl, device_list *list)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    cl_int error = cl->clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    cl_int shortage = ak_opencl_is_shortage(error) ? error : CL_SUCCESS;
    platform_count = error == CL_SUCCESS ? AK_MIN(platform_count, MAX_PLATFORMS) : 0;
    for (cl_uint i = 0; i < platform_count && list->count < MAX_DEVICES; i++) {
        const cl_uint room = MAX_DEVICES - list->count;
        cl_uint count = 0;
        error = cl->clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room,
                                   list->handles + list->count, &count);
        shortage = ak_opencl_is_shortage(error) ? error : shortage;
        for (count = error == CL_SUCCESS ? AK_MIN(count, room) : 0; count > 0; count--)
            list->platforms[list->count++] = platforms[i];
    }
    return ak_opencl_check_as(AK_ERROR_OUT_OF_MEMORY, shortage, "list the OpenCL devices");
}

/* Some drivers say that they lack memory whenever they cannot start. So that is a failure, to be
 * tried again, only when it leaves no device. */
static ak_status list_adapters(ak_backend_instance *instance, const ak_logger *logger)
{
    AK_TRY(ak_opencl_load(&instance->cl));
    device_list list = {0};
    ak_status shortage = list_devices(&instance->cl, &list);
    if (list.count == 0 && shortage == AK_OK)
        return ak_fail(AK_ERROR_NO_DEVICE,
                       "no OpenCL driver has a device; install your GPU's (ROCm, NVIDIA's driver, "
                       "intel-opencl-icd or mesa-opencl-icd), or pocl-opencl-icd for the CPU");
    instance->adapters = ak_allocate(list.count, sizeof *instance->adapters);
    if (!instance->adapters)
        return AK_ERROR_OUT_OF_MEMORY;
    for (cl_uint i = 0; i < list.count; i++) {
        ak_opencl_adapter *adapter = &instance->adapters[instance->adapter_count];
        *adapter = (ak_opencl_adapter){.platform = list.platforms[i], .handle = list.handles[i]};
        const ak_status status = ak_opencl_describe(&instance->cl, adapter);
        instance->adapter_count += status == AK_OK;
        shortage = status == AK_OK ? shortage : status;
    }
    if (instance->adapter_count == 0)
        return shortage;
    if (shortage != AK_OK)
        ak_log(logger, AK_LOG_WARNING, "an OpenCL device is left out: %s", ak_last_error());
    return AK_OK;
}

ak_status ak_opencl_instance_create(const ak_logger *logger, ak_backend_instance **result)
{
    ak_backend_instance *instance = ak_allocate(1, sizeof *instance);
    if (!instance)
        return AK_ERROR_OUT_OF_MEMORY;
    ak_mutex_lock(&listing_lock);
    const ak_status status = list_adapters(instance, logger);
    ak_mutex_unlock(&listing_lock);
    if (status == AK_OK)
        *result = instance;
    else
        ak_opencl_instance_destroy(instance);
    return status;
}

void ak_opencl_instance_destroy(ak_backend_instance *instance)
{
    if (instance)
        ak_free(instance->adapters);
    ak_free(instance);
}
