/* The entry points of attnkit/offline.h, over a backend that holds nothing. */
#include "device/offline.h"

#include <attnkit/offline.h>

#include "device/context.h"
#include "profile/record.h"
#include "program/source.h"

typedef struct offline {
    ak_offline_params params;
    const ak_record *record;
} offline;

static const offline *offline_of(const ak_device *device)
{
    return (const offline *)device->handle;
}

/* ---- The backend. Its buffers and queues are NULL, and no work ever reaches a queue. ---- */

static bool close_device(ak_backend_device *device)
{
    ak_free(device);
    return true;
}

static void set_timeout(ak_backend_device *device, uint64_t timeout_ns)
{
    (void)device, (void)timeout_ns;
}

static ak_status create_buffer(ak_backend_device *device, uint64_t size_bytes, ak_memory_kind kind,
                               ak_backend_buffer **buffer)
{
    (void)device, (void)size_bytes, (void)kind;
    *buffer = NULL;
    return AK_OK;
}

static void destroy_buffer(ak_backend_buffer *buffer)
{
    (void)buffer;
}

static ak_status refuse_contents(void)
{
    return ak_fail(AK_ERROR_UNSUPPORTED, "a buffer of an offline device has no contents");
}

static ak_status write_buffer(ak_backend_buffer *buffer, uint64_t offset_bytes, const void *data,
                              uint64_t size_bytes)
{
    (void)buffer, (void)offset_bytes, (void)data, (void)size_bytes;
    return refuse_contents();
}

static ak_status read_buffer(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                             uint64_t size_bytes)
{
    return write_buffer(buffer, offset_bytes, data, size_bytes);
}

static ak_status map_buffer(ak_backend_buffer *buffer, void **data)
{
    (void)buffer, (void)data;
    return refuse_contents();
}

static ak_status create_queue(ak_backend_device *device, ak_backend_queue **queue)
{
    (void)device;
    *queue = NULL;
    return AK_OK;
}

static void leave_queue(ak_backend_queue *queue)
{
    (void)queue;
}

static const ak_backend backend = {
    .name = "offline",
    .device_close = close_device,
    .device_set_timeout = set_timeout,
    .buffer_create = create_buffer,
    .buffer_destroy = destroy_buffer,
    .buffer_write = write_buffer,
    .buffer_read = read_buffer,
    .buffer_map = map_buffer,
    .queue_create = create_queue,
    .queue_destroy = leave_queue,
    .queue_discard = leave_queue,
};

/* ---- Opening ---- */

const char *ak_offline_record_name(uint32_t index)
{
    const ak_record *record = ak_record_at(index);
    return record ? record->name : NULL;
}

ak_status ak_device_open_offline(ak_context *context, const ak_offline_params *params,
                                 ak_device **device)
{
    AK_REQUIRE(device);
    *device = NULL;
    AK_REQUIRE(context);
    offline own;
    AK_TRY(AK_STRUCT_READ("params", params, &own.params, user));
    AK_TRY(ak_field_check_flags("params.flags", own.params.flags, 0));
    AK_REQUIRE(params->record);
    AK_TRY(ak_record_find(own.params.record, &own.record));
    offline *kept = ak_allocate(1, sizeof *kept);
    if (!kept)
        return AK_ERROR_OUT_OF_MEMORY;
    *kept = own;
    AK_TRY(
        ak_device_adopt(context, &backend, (ak_backend_device *)kept, &own.record->facts, device));
    (*device)->choice_reason[0] = '\0';
    ak_append((*device)->choice_reason, sizeof(*device)->choice_reason, "it is the record %s",
              own.record->name);
    return AK_OK;
}

bool ak_device_is_offline(const ak_device *device)
{
    return device->backend == &backend;
}

/* ---- Planning and recording ---- */

static ak_status recall_layout(void *device, const ak_matrix_shape *shape, ak_matrix_layout *layout)
{
    (void)shape;
    *layout = ((const offline *)device)->record->layout;
    return AK_OK;
}

ak_layout_source ak_offline_layouts(const ak_device *device)
{
    return (ak_layout_source){recall_layout, device->handle};
}

typedef struct program_text {
    char *source;
    ak_bytes spirv;
} program_text;

static ak_status write_program(const ak_device_facts *facts, const ak_program_spec *spec,
                               program_text *text)
{
    AK_TRY(ak_source_assemble(facts->api, spec, &text->source));
    if (facts->api != AK_API_VULKAN)
        return AK_OK;
    const ak_program_source source = {.name = spec->name, .text = text->source};
    return ak_vulkan_compile_offline(facts, &source, &text->spirv);
}

static void report_program(const ak_device *device, const ak_design *design, uint32_t index,
                           const program_text *text)
{
    const ak_offline_params *params = &offline_of(device)->params;
    const ak_program_spec *spec = &design->programs[index];
    const ak_program_info info = {
        .struct_size = sizeof info,
        .index = index,
        .group_threads = spec->group_threads,
        .subgroup_size = spec->subgroup_size,
        .name = spec->name,
        .source = text->source,
        .build_options = text->spirv.data ? "" : AK_OPENCL_QUIET_BUILD_OPTIONS,
        .spirv = text->spirv.data,
        .spirv_bytes = text->spirv.size,
    };
    if (params->on_program)
        params->on_program(params->user, &info);
}

ak_status ak_offline_report_programs(const ak_device *device, const ak_design *design)
{
    program_text texts[AK_MAX_DESIGN_PROGRAMS] = {0};
    ak_status status = AK_OK;
    for (uint32_t i = 0; i < design->program_count && status == AK_OK; i++)
        status = write_program(&device->target.facts, &design->programs[i], &texts[i]);
    for (uint32_t i = 0; i < design->program_count; i++) {
        if (status == AK_OK)
            report_program(device, design, i, &texts[i]);
        ak_free(texts[i].source);
        ak_free(texts[i].spirv.data);
    }
    return status;
}

void ak_offline_report_launch(const ak_device *device, const ak_launch *launch)
{
    const ak_offline_params *params = &offline_of(device)->params;
    const ak_launch_info info = {.struct_size = sizeof info,
                                 .program_index = launch->program_index,
                                 .group_count = launch->group_count};
    if (params->on_launch)
        params->on_launch(params->user, &info);
}
