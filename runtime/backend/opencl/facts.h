/* What is known of an OpenCL device before it is opened. */
#ifndef AK_BACKEND_OPENCL_FACTS_H
#define AK_BACKEND_OPENCL_FACTS_H

#include "backend/facts.h"
#include "backend/opencl/loader.h"

enum {
    AK_OPENCL_VENDOR_NVIDIA = 0x10de
};

typedef struct ak_opencl_adapter {
    cl_platform_id platform;
    cl_device_id handle;
    char version[256]; /* CL_DEVICE_VERSION */
    char platform_version[256];
    double tick_ns; /* the unit of profiling times */
    ak_device_facts facts;
} ak_opencl_adapter;

/* Fills in an adapter whose platform and handle are set. */
ak_status ak_opencl_describe(const ak_opencl_functions *cl, ak_opencl_adapter *adapter);

#endif
