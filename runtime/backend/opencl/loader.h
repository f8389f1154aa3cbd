/* The OpenCL 1.2 functions, as a table filled from the ICD loader. */
#ifndef AK_BACKEND_OPENCL_LOADER_H
#define AK_BACKEND_OPENCL_LOADER_H

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl_icd.h>

#include <stdbool.h>

#include "base/status.h"

/* Only the functions that loader.c lists are filled in. */
typedef cl_icd_dispatch ak_opencl_functions;

ak_status ak_opencl_load(ak_opencl_functions *cl);

/* AK_OK, or a status and the message "cannot `action`: ...". Running out of memory has a status of
 * its own; any other failure gives `otherwise`. CL_OUT_OF_RESOURCES is lack of memory unless
 * `otherwise` is AK_ERROR_DEVICE_LOST, since NVIDIA's driver also gives it for a kernel's fault. */
ak_status ak_opencl_check_as(ak_status otherwise, cl_int error, const char *action);

/* Whether the call lacked something that it may have next time. */
static inline bool ak_opencl_is_shortage(cl_int error)
{
    return error == CL_OUT_OF_HOST_MEMORY || error == CL_OUT_OF_RESOURCES;
}

static inline ak_status ak_opencl_check(cl_int error, const char *action)
{
    return ak_opencl_check_as(AK_ERROR_DEVICE_LOST, error, action);
}

#endif
