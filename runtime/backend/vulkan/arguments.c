/* Argument blocks, and the commands of one dispatch, for whoever owns the command buffer. */
#include <string.h>

#include "backend/vulkan/objects.h"

/* No device asks for a uniform buffer's offset to be aligned to more than 256 bytes. */
_Static_assert(AK_MAX_ARGS_BYTES % 256 == 0, "argument blocks must stay aligned");

ak_status ak_vulkan_arguments_create(ak_backend_device *device, uint32_t block_count,
                                     ak_vulkan_arguments *arguments)
{
    const ak_vulkan_device_functions *vk = &device->vk;
    AK_TRY(ak_vulkan_memory_create(device, (uint64_t)block_count * AK_MAX_ARGS_BYTES,
                                   AK_VULKAN_MEMORY_ARGUMENTS, &arguments->blocks));
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
    const VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = 1,
                                             .poolSizeCount = 1,
                                             .pPoolSizes = &size};
    AK_TRY(ak_vulkan_check_made(
        vk->CreateDescriptorPool(device->handle, &pool, NULL, &arguments->pool),
        (void *)&arguments->pool, "create a descriptor pool"));
    const VkDescriptorSetAllocateInfo set = {.sType =
                                                 VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                             .descriptorPool = arguments->pool,
                                             .descriptorSetCount = 1,
                                             .pSetLayouts = &device->set_layout};
    AK_TRY(ak_vulkan_check(vk->AllocateDescriptorSets(device->handle, &set, &arguments->set),
                           "create a descriptor set"));
    const VkDescriptorBufferInfo block = {arguments->blocks.buffer, 0, AK_MAX_ARGS_BYTES};
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = arguments->set,
                                        .descriptorCount = 1,
                                        .descriptorType = size.type,
                                        .pBufferInfo = &block};
    vk->UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
    return AK_OK;
}

void ak_vulkan_arguments_destroy(ak_backend_device *device, ak_vulkan_arguments *arguments)
{
    device->vk.DestroyDescriptorPool(device->handle, arguments->pool, NULL);
    ak_vulkan_memory_destroy(device, &arguments->blocks);
}

/* The blocks may be uncached, so one is finished elsewhere and written there once. */
static void write_block(unsigned char *destination, const ak_dispatch *dispatch)
{
    uint64_t block[AK_MAX_ARGS_BYTES / sizeof(uint64_t)];
    const ak_backend_program *program = dispatch->program;
    memcpy(block, dispatch->args, program->args_bytes);
    for (size_t view = 0; view < program->view_count; view++)
        if (dispatch->buffers[view])
            block[view * (AK_VIEW_BYTES / sizeof(uint64_t))] += dispatch->buffers[view]->address;
    memcpy(destination, block, program->args_bytes);
}

void ak_vulkan_record_barrier(const ak_backend_device *device, VkCommandBuffer buffer)
{
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    const VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask =
                                         VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    device->vk.CmdPipelineBarrier(buffer, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void ak_vulkan_record_dispatch(const ak_vulkan_arguments *arguments, uint32_t block_index,
                               VkCommandBuffer buffer, const ak_dispatch *dispatch)
{
    const ak_backend_device *device = dispatch->program->device;
    const ak_vulkan_device_functions *vk = &device->vk;
    const uint32_t offset_bytes = block_index * AK_MAX_ARGS_BYTES;
    write_block(arguments->blocks.host + offset_bytes, dispatch);
    vk->CmdBindPipeline(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, dispatch->program->pipeline);
    vk->CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, device->pipeline_layout, 0, 1,
                              &arguments->set, 1, &offset_bytes);
    vk->CmdPushConstants(buffer, device->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof dispatch->first_group, &dispatch->first_group);
    vk->CmdDispatch(buffer, dispatch->group_count, 1, 1);
}
