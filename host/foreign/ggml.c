/* A ggml back end as a C kernel. Its public functions are found by name, and all its objects stay
 * opaque, so nothing of ggml is needed to build this. */
#include "foreign/kernel.h"

#include "support/system.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    KNOWN_TYPES = 31, /* up to bf16; asking a ggml for a type that it lacks ends the process */
    TYPES_WITH_F8 = 44,
    F32_PRECISION = 10, /* what llama.cpp asks of attention */
    GPU_DEVICE = 1,
    INTEGRATED_DEVICE = 2,
    MASK_ROWS_MULTIPLE = 64, /* which older versions need */
    CONTEXT_BYTES = 1 << 20
};

typedef struct context_params {
    size_t size_bytes;
    void *memory;
    bool leaves_tensors_unallocated;
} context_params;

/* clang-format off */
#define FUNCTIONS(X) \
    X(void *, init, (context_params)) \
    X(void, free, (void *)) \
    X(const char *, type_name, (int)) \
    X(void *, new_tensor_4d, (void *, int, int64_t, int64_t, int64_t, int64_t)) \
    X(void *, flash_attn_ext, (void *, void *, void *, void *, void *, float, float, float)) \
    X(void *, new_graph, (void *)) \
    X(void, build_forward_expand, (void *, void *)) \
    X(size_t, backend_reg_dev_count, (void *)) \
    X(void *, backend_reg_dev_get, (void *, size_t)) \
    X(const char *, backend_dev_name, (void *)) \
    X(const char *, backend_dev_description, (void *)) \
    X(int, backend_dev_type, (void *)) \
    X(void *, backend_dev_init, (void *, const char *)) \
    X(bool, backend_supports_op, (void *, void *)) \
    X(void *, backend_alloc_ctx_tensors, (void *, void *)) \
    X(size_t, backend_buffer_get_size, (void *)) \
    X(void, backend_buffer_free, (void *)) \
    X(void, backend_tensor_set, (void *, const void *, size_t, size_t)) \
    X(void, backend_tensor_get, (void *, void *, size_t, size_t)) \
    X(int, backend_graph_compute_async, (void *, void *)) \
    X(void, backend_synchronize, (void *))
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(result, name, parameters) result (*name) parameters;
#define FIND(result, name, parameters) && find(library, "ggml_" #name, (void *)&ggml.name)
/* clang-format on */

static struct {
    FUNCTIONS(DECLARE)
    void (*set_precision)(void *, int);   /* in older versions */
    bool (*set_accumulator)(void *, int); /* its successor */
    void (*add_sinks)(void *, void *);    /* NULL in older versions */
    void (*read_f8)(void);                /* likewise, and never called */
    void *backend;
} ggml;

/* Windows does not search the libraries that a library needs. */
static bool find(const char *library, const char *symbol, void *function)
{
#ifdef _WIN32
    library = "ggml-base.dll";
#endif
    return system_find_function(library, symbol, function);
}

typedef struct operand {
    array values; /* dense */
    void *tensor;
} operand;

enum {
    OPERAND_Q,
    OPERAND_K,
    OPERAND_V,
    OPERAND_MASK,
    OPERAND_SINKS,
    OPERAND_OUT,
    OPERAND_COUNT
};

/* Our types have ggml's names. */
static int type_number(ak_dtype dtype)
{
    for (int type = 0; type < (ggml.read_f8 ? TYPES_WITH_F8 : KNOWN_TYPES); type++) {
        const char *name = ggml.type_name(type);
        if (name && strcmp(name, element_type_of(dtype)->name) == 0) {
            return type;
        }
    }
    return -1;
}

static array view_of(const ak_kernel_tensor *tensor, const int64_t sizes[4])
{
    array view = {.dtype = (ak_dtype)tensor->dtype, .rank = 4, .data = tensor->data};
    memcpy(view.sizes, sizes, sizeof view.sizes);
    memcpy(view.strides, tensor->strides, sizeof view.strides);
    return view;
}

static void copy_rows(const array *from, array *to)
{
    double values[AK_MAX_HEAD_SIZE];
    int64_t width = array_width(from);
    for (int64_t row = 0; row < array_row_count(from); row++) {
        int64_t source = array_row_offset(from, row);
        int64_t target = array_row_offset(to, row);
        if (from->dtype == to->dtype) {
            memcpy(to->data + element_bytes(to->dtype, target),
                   from->data + element_bytes(to->dtype, source),
                   (size_t)element_bytes(to->dtype, width));
        } else {
            array_load(from, source, width, values);
            array_store(to, target, width, values);
        }
    }
}

/* ggml knows neither causality nor windows, so they go into the mask. */
static void fill_mask(const ak_kernel_call *call, array *mask)
{
    array given = view_of(&call->mask, mask->sizes);
    double *values = allocate((size_t)call->kv_len, sizeof *values);
    for (int64_t row = 0; row < array_row_count(mask); row++) {
        int64_t query = row % mask->sizes[2];
        int64_t start = array_row_offset(&given, row);
        for (int64_t key = 0; key < call->kv_len; key++) {
            int64_t ahead = key - query - call->offset;
            bool is_hidden = query >= call->q_len ||
                             ((call->features & AK_KERNEL_CAUSAL) && ahead > 0) ||
                             (call->window_right >= 0 && ahead > call->window_right) ||
                             (call->window_left >= 0 && -ahead > call->window_left);
            double term =
                given.data && !is_hidden ? array_get(&given, start + key * given.strides[3]) : 0;
            is_hidden |= given.dtype == AK_BOOL && term == 0;
            values[key] = is_hidden ? -INFINITY : given.dtype == AK_BOOL ? 0 : term;
        }
        array_store(mask, array_row_offset(mask, row), call->kv_len, values);
    }
    free(values);
}

static bool define_operands(const ak_kernel_call *call, void *context, operand *operands)
{
    bool has_mask = call->features & (AK_KERNEL_CAUSAL | AK_KERNEL_WINDOW | AK_KERNEL_MASK);
    int64_t mask_rows =
        (call->q_len + MASK_ROWS_MULTIPLE - 1) / MASK_ROWS_MULTIPLE * MASK_ROWS_MULTIPLE;
    const struct {
        uint64_t dtype;
        int64_t sizes[4];
    } shapes[OPERAND_COUNT] = {
        {AK_F32, {call->batch, call->head_count, call->q_len, call->head_size}},
        {call->k.dtype, {call->batch, call->kv_head_count, call->kv_len, call->head_size}},
        {call->v.dtype, {call->batch, call->kv_head_count, call->kv_len, call->value_head_size}},
        {has_mask ? AK_F16 : 0,
         {call->mask.strides[0] ? call->batch : 1, call->mask.strides[1] ? call->head_count : 1,
          mask_rows, call->kv_len}},
        {call->sinks.dtype, {1, 1, 1, call->head_count}},
        {AK_F32, {call->batch, call->q_len, call->head_count, call->value_head_size}}};
    for (int index = 0; index < OPERAND_COUNT; index++) {
        ak_dtype dtype = (ak_dtype)shapes[index].dtype;
        const int64_t *sizes = shapes[index].sizes;
        if (dtype && !(array_define(&operands[index].values, dtype, 4, sizes, 0) &&
                       array_allocate(&operands[index].values))) {
            return false;
        }
        if (dtype && index != OPERAND_OUT) {
            operands[index].tensor = ggml.new_tensor_4d(context, type_number(dtype), sizes[3],
                                                        sizes[2], sizes[1], sizes[0]);
        }
    }
    return true;
}

static void upload(const ak_kernel_call *call, operand *operands)
{
    const ak_kernel_tensor *sources[] = {&call->q, &call->k, &call->v};
    for (int index = 0; index < OPERAND_COUNT; index++) {
        array *values = &operands[index].values;
        if (index <= OPERAND_V) {
            array given = view_of(sources[index], values->sizes);
            copy_rows(&given, values);
        } else if (index == OPERAND_MASK && values->data) {
            fill_mask(call, values);
        } else if (index == OPERAND_SINKS && values->data) {
            memcpy(values->data, call->sinks.data, values->size_bytes);
        }
        if (values->data) {
            ggml.backend_tensor_set(operands[index].tensor, values->data, 0, values->size_bytes);
        }
    }
}

static ak_status say(ak_kernel_call *call, ak_status status, const char *message)
{
    (void)snprintf(call->message, sizeof call->message, "%s", message);
    return status;
}

static ak_status compute(ak_kernel_call *call, void *context, operand *operands)
{
    operand *out = &operands[OPERAND_OUT];
    out->tensor = ggml.flash_attn_ext(context, operands[OPERAND_Q].tensor,
                                      operands[OPERAND_K].tensor, operands[OPERAND_V].tensor,
                                      operands[OPERAND_MASK].tensor, call->scale, 0, call->softcap);
    if (ggml.set_accumulator) {
        (void)ggml.set_accumulator(out->tensor, F32_PRECISION);
    } else {
        ggml.set_precision(out->tensor, F32_PRECISION);
    }
    if (call->sinks.data) {
        ggml.add_sinks(out->tensor, operands[OPERAND_SINKS].tensor);
    }
    if (!ggml.backend_supports_op(ggml.backend, out->tensor)) {
        return say(call, AK_ERROR_UNSUPPORTED, "the back end does not support it");
    }
    void *graph = ggml.new_graph(context);
    ggml.build_forward_expand(graph, out->tensor);
    void *buffer = ggml.backend_alloc_ctx_tensors(context, ggml.backend);
    if (!buffer) {
        return say(call, AK_ERROR_UNSUPPORTED, "it does not fit in the device's memory");
    }
    upload(call, operands);
    int failed = 0;
    double start = system_seconds();
    for (uint32_t done = 0; done < call->repeats && !failed; done++) {
        failed = ggml.backend_graph_compute_async(ggml.backend, graph);
    }
    ggml.backend_synchronize(ggml.backend);
    call->seconds = system_seconds() - start;
    ggml.backend_tensor_get(out->tensor, out->values.data, 0, out->values.size_bytes);
    call->peak_bytes = ggml.backend_buffer_get_size(buffer);
    ggml.backend_buffer_free(buffer);
    array_swap_axes(&out->values, 1, 2);
    array wanted = view_of(&call->out, out->values.sizes);
    copy_rows(&out->values, &wanted);
    return failed ? say(call, AK_ERROR_DEVICE_LOST, "ggml could not compute the graph") : AK_OK;
}

static const char *why_not(const ak_kernel_call *call)
{
    if (call->features & (AK_KERNEL_GRADIENTS | AK_KERNEL_ALIBI)) {
        return "ggml takes no ALiBi slopes, and gives no gradients";
    }
    if (call->k.dtype == AK_F32 || call->v.dtype == AK_F32 ||
        type_number((ak_dtype)call->k.dtype) < 0 || type_number((ak_dtype)call->v.dtype) < 0) {
        return "llama.cpp gives attention no cache of this type";
    }
    if (call->mask.data && call->mask.dtype != AK_BOOL && call->mask.dtype != AK_F16) {
        return "ggml's masks are f16";
    }
    return call->sinks.data && !ggml.add_sinks ? "this ggml has no sinks" : NULL;
}

static ak_status attend(ak_kernel_call *call)
{
    if (why_not(call)) {
        return say(call, AK_ERROR_UNSUPPORTED, why_not(call));
    }
    operand operands[OPERAND_COUNT] = {0};
    void *context = ggml.init((context_params){CONTEXT_BYTES, NULL, true});
    ak_status status = define_operands(call, context, operands)
                           ? compute(call, context, operands)
                           : say(call, AK_ERROR_OUT_OF_MEMORY, failure_message());
    for (int index = 0; index < OPERAND_COUNT; index++) {
        array_free(&operands[index].values);
    }
    ggml.free(context);
    return status;
}

/* Only a back end that was built to be loaded has the first. */
static void *find_registry(const char *library)
{
    static const char *const entries[] = {"ggml_backend_init",     "ggml_backend_vk_reg",
                                          "ggml_backend_cuda_reg", "ggml_backend_metal_reg",
                                          "ggml_backend_sycl_reg", "ggml_backend_opencl_reg",
                                          "ggml_backend_cpu_reg"};
    void *(*entry)(void) = NULL;
    for (size_t index = 0; index < COUNT_OF(entries); index++) {
        if (system_find_function(library, entries[index], (void *)&entry)) {
            return entry();
        }
    }
    (void)system_find_function(library, entries[0], (void *)&entry);
    failure_set("it is no back end of ggml: %s", failure_message());
    return NULL;
}

bool ggml_load(kernel *theirs, const char *library)
{
    void *registry = find_registry(library);
    if (!(registry FUNCTIONS(FIND)) ||
        !(find(library, "ggml_prec_set_acc", (void *)&ggml.set_accumulator) ||
          find(library, "ggml_flash_attn_ext_set_prec", (void *)&ggml.set_precision))) {
        return false;
    }
    (void)find(library, "ggml_flash_attn_ext_add_sinks", (void *)&ggml.add_sinks);
    (void)find(library, "dequantize_row_f8_e4m3", (void *)&ggml.read_f8);
    if (ggml.backend_reg_dev_count(registry) == 0) {
        return FAIL("the back end has no device; Vulkan's takes a software driver only with "
                    "GGML_VK_VISIBLE_DEVICES=0");
    }
    void *device = ggml.backend_reg_dev_get(registry, 0);
    int type = ggml.backend_dev_type(device);
    const char *description = ggml.backend_dev_description(device);
    kernel_facts *facts = &theirs->facts;
    *facts = (kernel_facts){.kind = "ggml",
                            .convention = "through ggml_flash_attn_ext, at f32 precision",
                            .on_gpu = (type == GPU_DEVICE || type == INTEGRATED_DEVICE) &&
                                      !strstr(description, "llvmpipe")};
    (void)snprintf(facts->name, sizeof facts->name, "%s", ggml.backend_dev_name(device));
    (void)snprintf(facts->device, sizeof facts->device, "%s", description);
    theirs->function = attend;
    ggml.backend = ggml.backend_dev_init(device, NULL);
    return ggml.backend || FAIL("ggml cannot open %s", description);
}
