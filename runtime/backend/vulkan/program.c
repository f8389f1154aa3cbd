/* A binary is a uint32_t count of SPIR-V bytes, the SPIR-V, and then the driver's pipeline cache.
 */
#include <string.h>

#include "backend/vulkan/compiler.h"

enum {
    HEADER_BYTES = sizeof(uint32_t)
};

/* Drivers need not check these, and may crash instead. */
static ak_status check_group(const ak_vulkan_adapter *adapter, const ak_program_source *source)
{
    const uint32_t threads = source->group_threads, lanes = source->subgroup_size;
    if (threads > adapter->facts.max_group_threads)
        return ak_fail(AK_ERROR_COMPILE, "%s needs groups of %u threads, and the device allows %u",
                       source->name, threads, adapter->facts.max_group_threads);
    if (lanes && (lanes != adapter->facts.subgroup_size || threads % lanes != 0 ||
                  threads / lanes > adapter->max_group_subgroups))
        return ak_fail(
            AK_ERROR_COMPILE,
            "%s needs %u threads in full subgroups of %u, and the device allows %u subgroups of %u",
            source->name, threads, lanes, adapter->max_group_subgroups,
            adapter->facts.subgroup_size);
    return AK_OK;
}

static VkResult create_pipeline(ak_backend_device *device, const ak_program_source *source,
                                const ak_bytes *spirv, VkPipelineCache cache, VkPipeline *pipeline)
{
    const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = spirv->size,
                                           .pCode = spirv->data};
    VkShaderModule module = VK_NULL_HANDLE;
    VkResult result = device->vk.CreateShaderModule(device->handle, &code, NULL, &module);
    if (result != VK_SUCCESS)
        return result;

    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo lanes = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = source->subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main"},
        .layout = device->pipeline_layout};
    if (source->subgroup_size) {
        info.stage.pNext = device->adapter.takes_subgroup_size ? &lanes : NULL;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    if (device->adapter.capabilities.statistics)
        info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    result = device->vk.CreateComputePipelines(device->handle, cache, 1, &info, NULL, pipeline);
    device->vk.DestroyShaderModule(device->handle, module, NULL);
    return result;
}

static ak_status pack_binary(ak_backend_device *device, const ak_bytes *spirv,
                             VkPipelineCache cache, ak_bytes *binary)
{
    /* A binary without the driver's data would be slow to load for good, so there is none then. */
    size_t cache_bytes = 0;
    *binary = (ak_bytes){0};
    if (device->vk.GetPipelineCacheData(device->handle, cache, &cache_bytes, NULL) != VK_SUCCESS)
        return AK_OK;
    const size_t cache_offset = HEADER_BYTES + spirv->size;
    char *data = ak_allocate(cache_offset + cache_bytes, 1);
    if (!data)
        return AK_ERROR_OUT_OF_MEMORY;
    const uint32_t spirv_bytes = (uint32_t)spirv->size;
    memcpy(data, &spirv_bytes, HEADER_BYTES);
    memcpy(data + HEADER_BYTES, spirv->data, spirv->size);
    if (cache_bytes && device->vk.GetPipelineCacheData(device->handle, cache, &cache_bytes,
                                                       data + cache_offset) < 0)
        ak_free(data);
    else
        *binary = (ak_bytes){data, cache_offset + cache_bytes};
    return AK_OK;
}

/* Gives the program its pipeline, helped by `cached`, and fills `binary` unless that is NULL. */
static ak_status finish_program(ak_backend_program *program, const ak_program_source *source,
                                const ak_bytes *spirv, const ak_bytes *cached, ak_bytes *binary)
{
    ak_backend_device *device = program->device;
    const VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = cached->size,
                                            .pInitialData = cached->size ? cached->data : NULL};
    VkPipelineCache cache = VK_NULL_HANDLE;
    AK_TRY(ak_vulkan_check(device->vk.CreatePipelineCache(device->handle, &info, NULL, &cache),
                           "create a pipeline cache"));
    ak_status status = ak_vulkan_check_as(
        AK_BUILD_UNEXPLAINED, create_pipeline(device, source, spirv, cache, &program->pipeline),
        "build a pipeline");
    if (status != AK_OK)
        ak_set_error("%s: %s", source->name, ak_last_error());
    else if (device->adapter.capabilities.statistics)
        status = ak_vulkan_read_statistics(program, source);
    if (status == AK_OK && binary)
        status = pack_binary(device, spirv, cache, binary);
    device->vk.DestroyPipelineCache(device->handle, cache, NULL);
    return status;
}

static ak_status create_program(ak_backend_device *device, const ak_program_source *source,
                                const ak_bytes *spirv, const ak_bytes *cached,
                                ak_backend_program **result, ak_bytes *binary)
{
    ak_backend_program *program = ak_allocate(1, sizeof *program);
    if (!program)
        return AK_ERROR_OUT_OF_MEMORY;
    *program = (ak_backend_program){
        .device = device, .view_count = source->view_count, .args_bytes = source->args_bytes};
    const ak_status status = finish_program(program, source, spirv, cached, binary);
    if (status != AK_OK) {
        ak_vulkan_program_destroy(program);
        return status;
    }
    *result = program;
    return AK_OK;
}

ak_status ak_vulkan_program_build(ak_backend_device *device, const ak_program_source *source,
                                  ak_backend_program **result, ak_bytes *binary)
{
    ak_bytes spirv = {0};
    const ak_bytes nothing_cached = {0};
    AK_TRY(check_group(&device->adapter, source));
    AK_TRY(ak_vulkan_compile(&device->adapter, source, &spirv));
    const ak_status status =
        create_program(device, source, &spirv, &nothing_cached, result, binary);
    ak_free(spirv.data);
    return status;
}

ak_status ak_vulkan_program_load(ak_backend_device *device, const ak_program_source *source,
                                 const ak_bytes *binary, ak_backend_program **result)
{
    AK_TRY(check_group(&device->adapter, source));
    uint32_t spirv_bytes = 0;
    if (binary->size >= HEADER_BYTES)
        memcpy(&spirv_bytes, binary->data, HEADER_BYTES);
    if (spirv_bytes == 0 || spirv_bytes % sizeof(uint32_t) != 0 ||
        spirv_bytes > binary->size - HEADER_BYTES)
        return ak_fail(AK_ERROR_COMPILE, "the stored binary of %s is damaged", source->name);

    /* Copied, because SPIR-V must be aligned and the binary need not be. */
    const size_t size_bytes = binary->size - HEADER_BYTES;
    char *copy = ak_allocate(size_bytes, 1);
    if (!copy)
        return AK_ERROR_OUT_OF_MEMORY;
    memcpy(copy, (const char *)binary->data + HEADER_BYTES, size_bytes);
    const ak_bytes spirv = {copy, spirv_bytes};
    const ak_bytes cached = {copy + spirv_bytes, size_bytes - spirv_bytes};
    const ak_status status = create_program(device, source, &spirv, &cached, result, NULL);
    ak_free(copy);
    return status;
}

static void release(ak_remnant *remnant)
{
    ak_backend_program *program = (ak_backend_program *)remnant;
    program->device->vk.DestroyPipeline(program->device->handle, program->pipeline, NULL);
    ak_free(program);
}

void ak_vulkan_program_destroy(ak_backend_program *program)
{
    if (!program)
        return;
    program->remnant.release = release;
    ak_remnant_dispose(&program->device->remnants, &program->remnant);
}
