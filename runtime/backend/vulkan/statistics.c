/* What a driver's compiler says of a pipeline. */
#include <string.h>

#include "backend/describe.h"
#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"

enum {
    MAX_STATISTICS = 64
};

/* Each driver has its own names for what its registers could not hold. */
typedef struct scratch_statistic {
    const char *name;
    uint32_t unit_bytes;
    bool is_of_subgroup; /* and not of one thread */
} scratch_statistic;

static const scratch_statistic scratch_statistics[] = {
    {"Scratch size", 1, true},            /* RADV */
    {"Scratch Memory Size", 1, true},     /* ANV, which from Mesa 26 leaves spills out of it */
    {"Spill Count", 4, false},            /* ANV of older versions */
    {"Spills", 4, false},                 /* ANV and Honeykrisp */
    {"scratchMemUsageInBytes", 1, false}, /* AMD's own */
};

bool ak_vulkan_may_report_scratch(const ak_device_facts *facts)
{
    return facts->kind != AK_DEVICE_SOFTWARE && facts->vendor_id != AK_VENDOR_NVIDIA;
}

static double value_of(const VkPipelineExecutableStatisticKHR *statistic)
{
    switch (statistic->format) {
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR:
        return statistic->value.b32;
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR:
        return (double)statistic->value.i64;
    case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR:
        return (double)statistic->value.u64;
    default:
        return statistic->value.f64;
    }
}

uint32_t ak_vulkan_find_scratch(const VkPipelineExecutableStatisticKHR *statistics, uint32_t count,
                                uint32_t lane_count)
{
    double bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        for (size_t row = 0; row < AK_COUNT(scratch_statistics); row++) {
            const scratch_statistic *known = &scratch_statistics[row];
            if (strcmp(statistics[i].name, known->name) == 0)
                bytes = AK_MAX(bytes, value_of(&statistics[i]) * known->unit_bytes /
                                          (known->is_of_subgroup ? lane_count : 1));
        }
    }
    return (uint32_t)AK_MIN(bytes, UINT32_MAX);
}

ak_status ak_vulkan_read_statistics(ak_backend_program *program, const ak_program_source *source)
{
    const ak_backend_device *device = program->device;
    uint32_t count = MAX_STATISTICS;
    VkPipelineExecutableStatisticKHR *statistics = ak_allocate(count, sizeof *statistics);
    if (!statistics)
        return AK_ERROR_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        statistics[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    const VkPipelineExecutableInfoKHR info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = program->pipeline};
    const VkResult result =
        device->vk.GetPipelineExecutableStatisticsKHR(device->handle, &info, &count, statistics);
    if (result >= 0) {
        char text[AK_MESSAGE_BYTES] = "";
        for (uint32_t i = 0; i < count; i++)
            ak_append(text, sizeof text, "%s%s = %.15g", i ? ", " : "", statistics[i].name,
                      value_of(&statistics[i]));
        ak_log(device->logger, AK_LOG_DEBUG, "statistics of %s: %s", source->name, text);
        program->scratch_bytes = ak_vulkan_find_scratch(
            statistics, count,
            source->subgroup_size ? source->subgroup_size : device->adapter.usual_subgroup_size);
    }
    ak_free(statistics);
    return ak_vulkan_check_as(AK_OK, result, "read a pipeline's statistics");
}

uint32_t ak_vulkan_program_scratch_bytes(const ak_backend_program *program)
{
    return program->scratch_bytes;
}
