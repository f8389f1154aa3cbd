/* The common part of the OpenCL drivers that run their work on PoCL.
 *
 * It hands out PoCL's own objects with its dispatch table in place of PoCL's. */
#ifndef TESTS_DRIVERS_POCL_WRAPPER_H
#define TESTS_DRIVERS_POCL_WRAPPER_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>

#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))

extern const cl_icd_dispatch *pocl;

/* Makes calls on one of PoCL's objects, which may be NULL, come to this driver. */
void *adopt(void *object);

/* Whether the environment variable has this value. */
bool is_set_to(const char *variable, const char *wanted);

/* Each driver defines these. The table starts as one that passes every call on. */
void driver_fill_table(cl_icd_dispatch *table);
cl_int CL_API_CALL driver_get_platform_info(cl_platform_id asked, cl_platform_info query,
                                            size_t capacity, void *value, size_t *size_bytes);

#endif
