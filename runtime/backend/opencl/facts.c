#include "backend/opencl/facts.h"

#include <stdlib.h>
#include <string.h>

#include "backend/describe.h"
#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/text.h"

/* Queries of extensions, which not every version of the headers has. */
enum {
    QUERY_UUID_KHR = 0x106a,
    QUERY_PCI_KHR = 0x410f,
    QUERY_PCI_BUS_NV = 0x4008,
    QUERY_PCI_SLOT_NV = 0x4009,
    QUERY_PCI_DOMAIN_NV = 0x400a,
    QUERY_PCIE_ID_AMD = 0x4034,
    QUERY_TOPOLOGY_AMD = 0x4037,
    QUERY_WAVEFRONT_AMD = 0x4043,
    QUERY_ID_INTEL = 0x4251,
    QUERY_CORE_UNITS_INTEL = 0x4254
};

typedef struct amd_topology {
    cl_uint type; /* 1: PCIe */
    cl_uchar unused[17];
    cl_uchar bus, device, function;
} amd_topology;

typedef struct subject {
    const ak_opencl_functions *cl;
    ak_opencl_adapter *adapter;
    char *extensions;
    cl_int *shortage; /* set by a query that lacked memory, whose answer is unknown, not "none" */
} subject;

static bool is_answered(const subject *device, cl_int error)
{
    if (ak_opencl_is_shortage(error))
        *device->shortage = error;
    return error == CL_SUCCESS;
}

static bool query(const subject *device, cl_device_info name, void *value, size_t size_bytes)
{
    return is_answered(device, device->cl->clGetDeviceInfo(device->adapter->handle, name,
                                                           size_bytes, value, NULL));
}

/* These give 0 when the driver does not answer. */
static cl_uint query_uint(const subject *device, cl_device_info name)
{
    cl_uint value = 0;
    return query(device, name, &value, sizeof value) ? value : 0;
}

static cl_ulong query_ulong(const subject *device, cl_device_info name)
{
    cl_ulong value = 0;
    return query(device, name, &value, sizeof value) ? value : 0;
}

/* Drivers refuse a buffer that is too short, so texts are read into a long one and then cut. */
static void query_text(const subject *device, cl_uint name, char *text, size_t capacity)
{
    char whole[1024] = "";
    if (name == CL_PLATFORM_NAME || name == CL_PLATFORM_VERSION)
        (void)is_answered(device, device->cl->clGetPlatformInfo(device->adapter->platform, name,
                                                                sizeof whole - 1, whole, NULL));
    else
        (void)query(device, name, whole, sizeof whole - 1);
    text[0] = '\0';
    ak_append(text, capacity, "%s", whole + strspn(whole, " "));
}

static bool has_extension(const subject *device, const char *name)
{
    return strstr(device->extensions, name) != NULL;
}

static void describe_identity(const subject *device)
{
    ak_opencl_adapter *adapter = device->adapter;
    ak_device_facts *facts = &adapter->facts;
    facts->api = AK_API_OPENCL;
    query_text(device, CL_DEVICE_NAME, facts->name, sizeof facts->name);
    query_text(device, CL_PLATFORM_NAME, facts->driver_name, sizeof facts->driver_name);
    query_text(device, CL_DRIVER_VERSION, facts->driver_version, sizeof facts->driver_version);
    query_text(device, CL_DEVICE_VERSION, adapter->version, sizeof adapter->version);
    query_text(device, CL_PLATFORM_VERSION, adapter->platform_version,
               sizeof adapter->platform_version);
    facts->vendor_id = query_uint(device, CL_DEVICE_VENDOR_ID);
    if (has_extension(device, "cl_khr_device_uuid"))
        (void)query(device, QUERY_UUID_KHR, facts->uuid, sizeof facts->uuid);

    /* Oclgrind claims every type at once, the CPU among them. */
    const cl_device_type type = query_ulong(device, CL_DEVICE_TYPE);
    facts->unified_memory = query_uint(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
    if (type & CL_DEVICE_TYPE_CPU || strcmp(facts->driver_name, "Oclgrind") == 0)
        facts->kind = AK_DEVICE_SOFTWARE;
    else if (type & CL_DEVICE_TYPE_GPU)
        facts->kind = facts->unified_memory ? AK_DEVICE_INTEGRATED : AK_DEVICE_DISCRETE;
    else
        facts->kind = AK_DEVICE_OTHER;
    if (has_extension(device, "cl_intel_device_attribute_query"))
        facts->device_id = query_uint(device, QUERY_ID_INTEL);
    ak_describe_architecture(facts);
}

static void describe_location(const subject *device)
{
    ak_device_facts *facts = &device->adapter->facts;
    cl_uint pci[4] = {0};
    amd_topology amd = {0};
    if (has_extension(device, "cl_khr_pci_bus_info") &&
        query(device, QUERY_PCI_KHR, pci, sizeof pci)) {
        ak_describe_location(facts, pci[0], pci[1], pci[2], pci[3]);
    } else if (has_extension(device, "cl_amd_device_attribute_query") &&
               query(device, QUERY_TOPOLOGY_AMD, &amd, sizeof amd) && amd.type == 1) {
        ak_describe_location(facts, 0, amd.bus, amd.device, amd.function);
    } else if (has_extension(device, "cl_nv_device_attribute_query") &&
               query(device, QUERY_PCI_BUS_NV, pci, sizeof pci[0])) {
        const cl_uint slot = query_uint(device, QUERY_PCI_SLOT_NV);
        ak_describe_location(facts, query_uint(device, QUERY_PCI_DOMAIN_NV), pci[0], slot >> 3,
                             slot & 7);
    }
}

static void describe_limits(const subject *device)
{
    ak_device_facts *facts = &device->adapter->facts;
    size_t group_threads = 0, axis_threads[16] = {0};
    (void)query(device, CL_DEVICE_MAX_WORK_GROUP_SIZE, &group_threads, sizeof group_threads);
    if (query(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, axis_threads, sizeof axis_threads))
        group_threads = AK_MIN(group_threads, axis_threads[0]);
    facts->max_group_threads = (uint32_t)AK_MIN(group_threads, UINT16_MAX);
    /* Drivers count a dispatch's threads in 32 bits. */
    facts->max_group_count = INT32_MAX / AK_MAX(facts->max_group_threads, 1);
    facts->compute_units = query_uint(device, CL_DEVICE_MAX_COMPUTE_UNITS);
    /* Intel counts execution units, of which a group has a whole core's. */
    const cl_uint core_units = facts->device_id ? query_uint(device, QUERY_CORE_UNITS_INTEL) : 0;
    if (core_units && facts->kind != AK_DEVICE_SOFTWARE)
        facts->compute_units /= core_units;
    facts->vector_lanes = query_uint(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    const cl_ulong local_bytes = query_ulong(device, CL_DEVICE_LOCAL_MEM_SIZE);
    facts->local_memory_bytes = (uint32_t)AK_MIN(local_bytes, UINT32_MAX);
    facts->memory_bytes = query_ulong(device, CL_DEVICE_GLOBAL_MEM_SIZE);
    facts->max_allocation_bytes = query_ulong(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    facts->has_timestamps = true;
    /* On Apple's own chips, its runtime is reported to give ticks of the system's 24 MHz clock. */
    const bool counts_ticks =
        strcmp(facts->driver_name, "Apple") == 0 && strcmp(facts->architecture, "agx") == 0;
    device->adapter->tick_ns = counts_ticks ? 1e3 / 24 : 1;
    AK_DESCRIBE(facts->no_matrix_reason,
                "OpenCL has no cooperative matrices; open the device through Vulkan");
}

/* Mesa's rusticl names the architecture too, but has neither the builtins nor these queries. */
static void describe_amd_runtime(const subject *device)
{
    ak_device_facts *facts = &device->adapter->facts;
    if (!strstr(facts->driver_name, "AMD Accelerated Parallel Processing") ||
        !facts->architecture[0])
        return;
    facts->amdgcn_builtins = true;
    facts->multiplies_pairs = ak_text_matches(facts->architecture, "gfx103?") ||
                              ak_text_matches(facts->architecture, "gfx11??") ||
                              ak_text_matches(facts->architecture, "gfx120?");
    facts->subgroup_size = query_uint(device, QUERY_WAVEFRONT_AMD);
    facts->device_id = query_uint(device, QUERY_PCIE_ID_AMD) & UINT16_MAX;

    /* From gfx1010 on it counts pairs of compute units, unless told not to pair them. */
    const bool is_rdna = strlen(facts->architecture) >= strlen("gfx1010");
    const char *pairing = getenv("GPU_ENABLE_WGP_MODE");
    if (is_rdna && !(pairing && strcmp(pairing, "0") == 0))
        facts->compute_units *= 2;
}

static void describe_needs(const subject *device)
{
    ak_opencl_adapter *adapter = device->adapter;
    char profile[32];
    query_text(device, CL_DEVICE_PROFILE, profile, sizeof profile);
    const struct {
        bool unmet;
        const char *reason;
    } needs[] = {
        {!query_uint(device, CL_DEVICE_AVAILABLE),
         "the driver says that the device is not available"},
        {strncmp(adapter->version, "OpenCL 1.2", strlen("OpenCL 1.2")) < 0,
         "the driver is older than OpenCL 1.2"},
        {!query_uint(device, CL_DEVICE_COMPILER_AVAILABLE), "the driver has no compiler"},
        {!query_uint(device, CL_DEVICE_ENDIAN_LITTLE), "the device is big-endian"},
        {strcmp(profile, "EMBEDDED_PROFILE") == 0 && !has_extension(device, "cles_khr_int64"),
         "the driver lacks 64-bit integers"},
    };
    for (size_t i = 0; i < AK_COUNT(needs) && !adapter->facts.unusable_reason[0]; i++)
        if (needs[i].unmet)
            AK_DESCRIBE(adapter->facts.unusable_reason, "%s", needs[i].reason);
}

ak_status ak_opencl_describe(const ak_opencl_functions *cl, ak_opencl_adapter *adapter)
{
    size_t size_bytes = 0;
    cl_int shortage = CL_SUCCESS;
    subject device = {cl, adapter, .shortage = &shortage};
    (void)is_answered(
        &device, cl->clGetDeviceInfo(adapter->handle, CL_DEVICE_EXTENSIONS, 0, NULL, &size_bytes));
    device.extensions = ak_allocate(size_bytes + 1, 1);
    if (!device.extensions)
        return AK_ERROR_OUT_OF_MEMORY;
    (void)query(&device, CL_DEVICE_EXTENSIONS, device.extensions, size_bytes);
    describe_identity(&device);
    describe_location(&device);
    describe_limits(&device);
    describe_amd_runtime(&device);
    describe_needs(&device);
    ak_free(device.extensions);
    return ak_opencl_check_as(AK_ERROR_OUT_OF_MEMORY, shortage, "examine an OpenCL device");
}
