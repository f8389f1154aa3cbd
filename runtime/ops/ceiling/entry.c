/* The workloads that reach a device's limits. */
#include "ops/ceiling/plan.h"

#include "device/offline.h"
#include "ops/common/plan.h"
#include "stream/stream.h"

struct ak_ceiling {
    ak_device *device;
    ak_ceiling_design design;
    ak_program *program;
    ak_buffer *result, *source;
};

static ak_status record(ak_stream *stream, const ak_ceiling *ceiling, bool fills_source)
{
    const ak_ceiling_design *design = &ceiling->design;
    const ceiling_args args = {.iteration_count = design->iteration_count,
                               .fills_source = fills_source,
                               .one = 1,
                               .also_one = 1};
    const ak_operand operands[CEILING_VIEW_COUNT] = {
        [CEILING_RESULT] = {.buffer = ceiling->result},
        [CEILING_SOURCE] = {.buffer = ceiling->source}};
    ak_launch launch = {.group_count = design->group_count,
                        .first_group_ns = design->group_ns,
                        .last_group_ns = design->group_ns};
    ak_launch_set_args(&launch, &args, sizeof args, operands, CEILING_VIEW_COUNT);
    return ak_recorder_take(&(ak_recorder){stream, &ceiling->program}, &launch);
}

static ak_status write_ones(ak_buffer *buffer)
{
    const size_t count = (size_t)buffer->size_bytes / sizeof(float);
    float *ones = ak_allocate(count, sizeof *ones);
    if (!ones)
        return AK_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        ones[i] = 1;
    const ak_status status = ak_buffer_write(buffer, 0, ones, buffer->size_bytes);
    ak_free(ones);
    return status;
}

/* A driver that cut the loops short would otherwise look fast. */
static ak_status prove(ak_stream *stream, const ak_ceiling *ceiling, ak_ceiling_kind kind)
{
    const ak_ceiling_design *design = &ceiling->design;
    uint32_t word = ~design->last_word;
    const uint64_t last_bytes = design->result_bytes - sizeof word;
    AK_TRY(ak_buffer_write(ceiling->result, last_bytes, &word, sizeof word));
    AK_TRY(kind == AK_CEILING_BANDWIDTH ? record(stream, ceiling, true)
                                        : write_ones(ceiling->source));
    AK_TRY(record(stream, ceiling, false));
    AK_TRY(ak_stream_finish(stream));
    AK_TRY(ak_buffer_read(ceiling->result, last_bytes, &word, sizeof word));
    if (word != design->last_word)
        return ak_fail(AK_ERROR_SELF_TEST, "%s failed its self-test: it gave 0x%08x, not 0x%08x",
                       design->program.name, word, design->last_word);
    return AK_OK;
}

static ak_status set_up(ak_ceiling *ceiling, ak_ceiling_kind kind)
{
    ak_device *device = ceiling->device;
    bool compiled = false;
    AK_TRY(ak_ceiling_design_create(&device->target, kind, &ceiling->design));
    if (ak_device_is_offline(device))
        return ak_offline_report_programs(
            device, &(ak_design){.program_count = 1, .programs = {ceiling->design.program}});
    AK_TRY(
        ak_program_get(device->programs, &ceiling->design.program, &ceiling->program, &compiled));
    ak_buffer_params params = {.struct_size = sizeof params,
                               .size_bytes = ceiling->design.result_bytes};
    AK_TRY(ak_buffer_create(device, &params, &ceiling->result));
    params.size_bytes = ceiling->design.source_bytes;
    AK_TRY(ak_buffer_create(device, &params, &ceiling->source));
    ak_stream *stream = NULL;
    AK_TRY(ak_stream_create(device, NULL, &stream));
    const ak_status status = prove(stream, ceiling, kind);
    ak_stream_destroy(stream);
    return status;
}

ak_status ak_ceiling_create(ak_device *device, ak_ceiling_kind kind, ak_ceiling **ceiling)
{
    AK_REQUIRE(ceiling);
    *ceiling = NULL;
    AK_REQUIRE(device);
    ak_ceiling *made = ak_allocate(1, sizeof *made);
    if (!made)
        return AK_ERROR_OUT_OF_MEMORY;
    made->device = device;
    const ak_status status = set_up(made, kind);
    if (status == AK_OK)
        *ceiling = made;
    else
        ak_ceiling_destroy(made);
    return status;
}

void ak_ceiling_destroy(ak_ceiling *ceiling)
{
    if (!ceiling)
        return;
    ak_buffer_destroy(ceiling->result);
    ak_buffer_destroy(ceiling->source);
    ak_free(ceiling);
}

ak_status ak_ceiling_get_work(const ak_ceiling *ceiling, uint64_t *work)
{
    AK_REQUIRE(ceiling);
    AK_REQUIRE(work);
    *work = ceiling->design.work;
    return AK_OK;
}

ak_status ak_ceiling_run(ak_stream *stream, const ak_ceiling *ceiling)
{
    AK_REQUIRE(stream);
    AK_REQUIRE(ceiling);
    if (stream->device != ceiling->device)
        return ak_fail(AK_ERROR_INVALID, "stream belongs to another device than the ceiling");
    return record(stream, ceiling, false);
}
