/* An OpenCL driver that claims to be a gfx1151, and runs the work on PoCL.
 *
 * The environment is read at each call:
 *
 *   MOCK_OPENCL_RUNTIME     "rusticl"; by default it is AMD's runtime
 *   GPU_ENABLE_WAVE32_MODE  "0" gives waves of 64, as with AMD's runtime
 *   MOCK_OPENCL_FAULT       a name from `faults`, which spoils the WMMA kernel
 *
 * Its "compiler" has the WMMA builtins by switching their emulation on, so the tiles that run are
 * the hardware's. */
#include "drivers/pocl_wrapper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(items) (sizeof(items) / sizeof((items)[0]))
#define GIB(count) ((cl_ulong)(count) << 30)

static bool is_rusticl(void)
{
    return is_set_to("MOCK_OPENCL_RUNTIME", "rusticl");
}

static size_t max_threads(void)
{
    return is_rusticl() ? 1024 : 256;
}

static cl_ulong max_allocation_bytes(void)
{
    return is_rusticl() ? GIB(2) : GIB(64) / 100 * 85;
}

/* ---- Facts ---- */

typedef struct answer {
    cl_uint query;
    const void *value; /* NULL: the runtime does not know the query */
    size_t size_bytes;
} answer;

/* clang-format off */
#define TEXT(query, text) {query, text, strlen(text) + 1}
#define VALUE(query, type, ...) {query, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})}
/* clang-format on */

static cl_int reply(const answer *found, size_t capacity, void *value, size_t *size_bytes)
{
    if (!found->value || (value && capacity < found->size_bytes))
        return CL_INVALID_VALUE;
    if (value)
        memcpy(value, found->value, found->size_bytes);
    if (size_bytes)
        *size_bytes = found->size_bytes;
    return CL_SUCCESS;
}

cl_int CL_API_CALL driver_get_platform_info(cl_platform_id asked, cl_platform_info query,
                                            size_t capacity, void *value, size_t *size_bytes)
{
    const char *name = is_rusticl() ? "rusticl" : "AMD Accelerated Parallel Processing";
    if (query == CL_PLATFORM_NAME)
        return reply(&(answer)TEXT(query, name), capacity, value, size_bytes);
    return pocl->clGetPlatformInfo(asked, query, capacity, value, size_bytes);
}

static cl_int CL_API_CALL get_device_info(cl_device_id device, cl_device_info query,
                                          size_t capacity, void *value, size_t *size_bytes)
{
    const answer rocm[] = {
        TEXT(CL_DEVICE_NAME, "gfx1151"),
        TEXT(CL_DRIVER_VERSION, "3649.0 (HSA1.1,LC)"),
        TEXT(CL_DEVICE_EXTENSIONS, "cl_khr_fp16 cl_amd_device_attribute_query"),
        VALUE(CL_DEVICE_MAX_COMPUTE_UNITS, cl_uint, 20),
        VALUE(CL_DEVICE_WAVEFRONT_WIDTH_AMD, cl_uint,
              is_set_to("GPU_ENABLE_WAVE32_MODE", "0") ? 64 : 32),
        VALUE(CL_DEVICE_TOPOLOGY_AMD, cl_uchar, 1, [21] = 0xc5, 0, 0),
    };
    const answer rusticl[COUNT(rocm)] = {
        TEXT(CL_DEVICE_NAME, "AMD Radeon Graphics (radeonsi, gfx1151, LLVM 19.1.7, DRM 3.61)"),
        TEXT(CL_DRIVER_VERSION, "25.0.7"),
        TEXT(CL_DEVICE_EXTENSIONS, "cl_khr_pci_bus_info"),
        VALUE(CL_DEVICE_MAX_COMPUTE_UNITS, cl_uint, 40),
        {CL_DEVICE_WAVEFRONT_WIDTH_AMD, NULL, 0},
        VALUE(CL_DEVICE_PCI_BUS_INFO_KHR, cl_uint, 0, 0xc5, 0, 0),
    };
    const answer both[] = {
        VALUE(CL_DEVICE_TYPE, cl_device_type, CL_DEVICE_TYPE_GPU),
        VALUE(CL_DEVICE_VENDOR_ID, cl_uint, 0x1002),
        VALUE(CL_DEVICE_HOST_UNIFIED_MEMORY, cl_bool, CL_TRUE),
        VALUE(CL_DEVICE_MAX_WORK_GROUP_SIZE, size_t, max_threads()),
        VALUE(CL_DEVICE_MAX_WORK_ITEM_SIZES, size_t, 1024, 1024, 1024),
        VALUE(CL_DEVICE_LOCAL_MEM_SIZE, cl_ulong, 65536),
        VALUE(CL_DEVICE_GLOBAL_MEM_SIZE, cl_ulong, GIB(64)),
        VALUE(CL_DEVICE_MAX_MEM_ALLOC_SIZE, cl_ulong, max_allocation_bytes()),
    };
    const answer *own = is_rusticl() ? rusticl : rocm;
    for (size_t i = 0; i < COUNT(rocm) + COUNT(both); i++) {
        const answer *row = i < COUNT(rocm) ? &own[i] : &both[i - COUNT(rocm)];
        if (row->query == query)
            return reply(row, capacity, value, size_bytes);
    }
    return pocl->clGetDeviceInfo(device, query, capacity, value, size_bytes);
}

/* $MOCK_OPENCL_SPILLS is `wmma` or `all`. A kernel is asked about as soon as its source is built.
 */
static _Thread_local bool last_was_wmma;

static cl_ulong spilled_bytes(void)
{
    const bool spills = is_set_to("MOCK_OPENCL_SPILLS", "all") ||
                        (last_was_wmma && is_set_to("MOCK_OPENCL_SPILLS", "wmma"));
    return spills ? 1024 : 0;
}

/* The emulation's local memory is not the kernel's. */
static cl_int CL_API_CALL get_group_info(cl_kernel kernel, cl_device_id device,
                                         cl_kernel_work_group_info query, size_t capacity,
                                         void *value, size_t *size_bytes)
{
    if (query == CL_KERNEL_WORK_GROUP_SIZE)
        return reply(&(answer)VALUE(query, size_t, max_threads()), capacity, value, size_bytes);
    if (query == CL_KERNEL_LOCAL_MEM_SIZE)
        return reply(&(answer)VALUE(query, cl_ulong, 0), capacity, value, size_bytes);
    if (query == CL_KERNEL_PRIVATE_MEM_SIZE)
        return reply(&(answer)VALUE(query, cl_ulong, spilled_bytes()), capacity, value, size_bytes);
    return pocl->clGetKernelWorkGroupInfo(kernel, device, query, capacity, value, size_bytes);
}

/* ---- The compiler ---- */

static const struct {
    const char *name, *right, *wrong;
} faults[] = {
    {"build", "#define LANE_COUNT", "#error the compiler lacks the builtin\n#define LANE_COUNT"},
    /* RDNA4's accumulators, where each half has eight adjacent rows. */
    {"layout", "column.even : column.odd", "column.lo : column.hi"},
    /* The kernel forgets that both halves must bring the same operand. */
    {"halves", "(uint8)(own, other) : (uint8)(other, own)",
     "(uint8)(own, other) : (uint8)(own, other)"},
    /* Only the steps that need no masking go wrong. */
    {"plain-steps", "make_scores(PASS, key);",
     "make_scores(PASS, key);"
     "if (step_is_plain(self.keys, key, TURN_KEYS)) self.scores[0][0][0] *= 0.5f;"},
    {"rescale", "scale_rows(HELD(totals)[r][block], shrinks)", "HELD(totals)[r][block]"},
};

/* Takes `text` and gives another. A fault that no longer applies must not pass for none. */
static char *replace(char *text, const char *old, const char *new)
{
    const char *place = strstr(text, old);
    const size_t size_bytes = strlen(text) + strlen(new) + 1;
    char *changed = malloc(size_bytes);
    if (!place || !changed) {
        (void)fprintf(stderr, "mock OpenCL driver: cannot replace \"%s\"\n", old);
        abort();
    }
    (void)snprintf(changed, size_bytes, "%.*s%s%s", (int)(place - text), text, new,
                   place + strlen(old));
    free(text);
    return changed;
}

static cl_program CL_API_CALL create_program(cl_context context, cl_uint count, const char **texts,
                                             const size_t *lengths, cl_int *error)
{
    last_was_wmma = count == 1 && !lengths && strstr(texts[0], "#define WMMA_EMULATED");
    if (!last_was_wmma)
        return adopt(pocl->clCreateProgramWithSource(context, count, texts, lengths, error));
    char *text = strdup(texts[0]);
    if (!text)
        abort();
    if (!is_rusticl() && strstr(text, "#define WMMA_EMULATED 0"))
        text = replace(text, "#define WMMA_EMULATED 0", "#define WMMA_EMULATED 1");
    for (size_t i = 0; i < COUNT(faults); i++)
        if (is_set_to("MOCK_OPENCL_FAULT", faults[i].name))
            text = replace(text, faults[i].right, faults[i].wrong);
    const char *changed = text;
    cl_program program = pocl->clCreateProgramWithSource(context, 1, &changed, NULL, error);
    free(text);
    return adopt(program);
}

/* ---- Objects and limits ---- */

static cl_int CL_API_CALL get_device_ids(cl_platform_id asked, cl_device_type type,
                                         cl_uint capacity, cl_device_id *devices, cl_uint *count)
{
    if (!(type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT)))
        return CL_DEVICE_NOT_FOUND;
    cl_device_id device = NULL;
    const cl_int error = pocl->clGetDeviceIDs(asked, CL_DEVICE_TYPE_CPU, 1, &device, NULL);
    if (devices && capacity > 0)
        devices[0] = adopt(device);
    if (count)
        *count = 1;
    return error;
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t size_bytes,
                                        void *host, cl_int *error)
{
    if (size_bytes <= max_allocation_bytes())
        return pocl->clCreateBuffer(context, flags, size_bytes, host, error);
    *error = CL_INVALID_BUFFER_SIZE;
    return NULL;
}

static cl_int CL_API_CALL launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                                 const size_t *offset, const size_t *threads,
                                 const size_t *group_threads, cl_uint wait_count,
                                 const cl_event *waits, cl_event *event)
{
    if (group_threads && group_threads[0] > max_threads())
        return CL_INVALID_WORK_GROUP_SIZE;
    return pocl->clEnqueueNDRangeKernel(queue, kernel, rank, offset, threads, group_threads,
                                        wait_count, waits, event);
}

void driver_fill_table(cl_icd_dispatch *table)
{
    table->clGetDeviceIDs = get_device_ids;
    table->clGetDeviceInfo = get_device_info;
    table->clCreateBuffer = create_buffer;
    table->clCreateProgramWithSource = create_program;
    table->clGetKernelWorkGroupInfo = get_group_info;
    table->clEnqueueNDRangeKernel = launch;
}
