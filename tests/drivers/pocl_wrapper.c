#include "drivers/pocl_wrapper.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

const cl_icd_dispatch *pocl;
static cl_icd_dispatch table;
static cl_platform_id platform;

void *adopt(void *object)
{
    if (object)
        *(const cl_icd_dispatch **)object = &table;
    return object;
}

bool is_set_to(const char *variable, const char *wanted)
{
    const char *value = getenv(variable);
    return value && strcmp(value, wanted) == 0;
}

static cl_context CL_API_CALL create_context(const cl_context_properties *properties, cl_uint count,
                                             const cl_device_id *devices,
                                             void(CL_CALLBACK *notify)(const char *, const void *,
                                                                       size_t, void *),
                                             void *user, cl_int *error)
{
    return adopt(pocl->clCreateContext(properties, count, devices, notify, user, error));
}

static cl_command_queue CL_API_CALL create_queue(cl_context context, cl_device_id device,
                                                 cl_command_queue_properties properties,
                                                 cl_int *error)
{
    return adopt(pocl->clCreateCommandQueue(context, device, properties, error));
}

static cl_kernel CL_API_CALL create_kernel(cl_program program, const char *name, cl_int *error)
{
    return adopt(pocl->clCreateKernel(program, name, error));
}

static cl_program CL_API_CALL load_program(cl_context context, cl_uint count,
                                           const cl_device_id *devices, const size_t *sizes,
                                           const unsigned char **binaries, cl_int *statuses,
                                           cl_int *error)
{
    return adopt(
        pocl->clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, error));
}

/* ---- What the loader asks for ---- */

static bool wrap_pocl(void)
{
    void *library = dlopen("libpocl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *(*find)(const char *) = NULL;
    clIcdGetPlatformIDsKHR_fn list = NULL;
    if (library)
        *(void **)&find = dlsym(library, "clGetExtensionFunctionAddress");
    if (find)
        *(void **)&list = find("clIcdGetPlatformIDsKHR");
    if (!list || list(1, &platform, NULL) != CL_SUCCESS)
        return false;
    pocl = *(const cl_icd_dispatch **)platform;
    table = *pocl;
    table.clGetPlatformInfo = driver_get_platform_info;
    table.clCreateContext = create_context;
    table.clCreateCommandQueue = create_queue;
    table.clCreateProgramWithBinary = load_program;
    table.clCreateKernel = create_kernel;
    driver_fill_table(&table);
    adopt(platform);
    return true;
}

static cl_int CL_API_CALL list_platforms(cl_uint capacity, cl_platform_id *platforms,
                                         cl_uint *count)
{
    if (!pocl && !wrap_pocl())
        return CL_PLATFORM_NOT_FOUND_KHR;
    if (platforms && capacity > 0)
        platforms[0] = platform;
    if (count)
        *count = 1;
    return CL_SUCCESS;
}

EXPORT void *CL_API_CALL clGetExtensionFunctionAddress(const char *func_name)
{
    void *address = NULL;
    if (strcmp(func_name, "clIcdGetPlatformIDsKHR") == 0)
        memcpy((void *)&address, (const void *)&(clIcdGetPlatformIDsKHR_fn){list_platforms},
               sizeof address);
    if (strcmp(func_name, "clGetPlatformInfo") == 0)
        memcpy((void *)&address,
               (const void *)&(cl_api_clGetPlatformInfo){driver_get_platform_info}, sizeof address);
    return address;
}
