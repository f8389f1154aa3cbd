/* Your own GLSL shader, wrapped for `attnkit check --kernel ./libkernel_vulkan.so:attention`.
 * Put it in place of kernel_vulkan.comp, and say in `attention` what it takes. */
#include <attnkit/kernel.h>

#include "vulkan_engine.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    TENSOR_COUNT = 4,
    GROUP_THREADS = 64,
    MOST_KEYS_ON_SOFTWARE = 1500 /* lavapipe ends a thread's loops after 65,535 turns in all */
};

typedef struct constants {
    uint32_t count, causal;
    float scale;
} constants;

static const uint32_t shader[] = {
#include <kernel_vulkan.spv.inc>
};

static engine gpu;
static bool is_software;
static VkPipelineLayout layout;
static VkPipeline pipeline;
static VkDescriptorSet set;

static void create_layout(void)
{
    VkDescriptorSetLayoutBinding bindings[TENSOR_COUNT];
    for (uint32_t i = 0; i < TENSOR_COUNT; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayout set_layout;
    const VkDescriptorSetLayoutCreateInfo set_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = TENSOR_COUNT,
        .pBindings = bindings};
    engine_check(vkCreateDescriptorSetLayout(gpu.device, &set_info, NULL, &set_layout));
    const VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(constants)};
    const VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .setLayoutCount = 1,
                                             .pSetLayouts = &set_layout,
                                             .pushConstantRangeCount = 1,
                                             .pPushConstantRanges = &range};
    engine_check(vkCreatePipelineLayout(gpu.device, &info, NULL, &layout));
    VkDescriptorPool pool;
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, TENSOR_COUNT};
    const VkDescriptorPoolCreateInfo pool_info = {.sType =
                                                      VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                  .maxSets = 1,
                                                  .poolSizeCount = 1,
                                                  .pPoolSizes = &size};
    engine_check(vkCreateDescriptorPool(gpu.device, &pool_info, NULL, &pool));
    const VkDescriptorSetAllocateInfo one = {.sType =
                                                 VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                             .descriptorPool = pool,
                                             .descriptorSetCount = 1,
                                             .pSetLayouts = &set_layout};
    engine_check(vkAllocateDescriptorSets(gpu.device, &one, &set));
}

static bool start(void)
{
    if (!engine_start(&gpu, 0))
        return false;
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(gpu.physical_device, &properties);
    is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    VkPhysicalDeviceVulkan12Features features = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .bufferDeviceAddress = VK_TRUE};
    const VkDeviceCreateInfo device = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                       .pNext = &features,
                                       .queueCreateInfoCount = 1,
                                       .pQueueCreateInfos = &gpu.queue_info};
    engine_create_device(&gpu, &device);
    create_layout();
    const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = sizeof shader,
                                           .pCode = shader};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .pName = "main"},
        .layout = layout};
    engine_check(vkCreateShaderModule(gpu.device, &code, NULL, &info.stage.module));
    engine_check(vkCreateComputePipelines(gpu.device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
    vkDestroyShaderModule(gpu.device, info.stage.module, NULL);
    return true;
}

static void dispatch(ak_kernel_call *call)
{
    const constants values = {(uint32_t)call->q_len, call->features & AK_KERNEL_CAUSAL,
                              call->scale};
    engine_begin(&gpu);
    vkCmdBindPipeline(gpu.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdBindDescriptorSets(gpu.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0,
                            NULL);
    vkCmdPushConstants(gpu.commands, layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof values,
                       &values);
    for (uint32_t i = 0; i < call->repeats; i++) {
        vkCmdDispatch(gpu.commands, (values.count + GROUP_THREADS - 1) / GROUP_THREADS,
                      (uint32_t)(call->batch * call->head_count), 1);
        engine_barrier(&gpu, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT,
                       VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT,
                       VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT);
    }
    engine_end(&gpu);
    struct timespec before, after;
    timespec_get(&before, TIME_UTC);
    engine_run(&gpu);
    timespec_get(&after, TIME_UTC);
    call->seconds =
        (double)(after.tv_sec - before.tv_sec) + (double)(after.tv_nsec - before.tv_nsec) * 1e-9;
}

static void run(ak_kernel_call *call)
{
    const ak_kernel_tensor *tensors[] = {&call->q, &call->k, &call->v, &call->out};
    engine_buffer buffers[TENSOR_COUNT];
    /* The output goes along too: it starts as NaN, which shows what was never written. */
    for (uint32_t i = 0; i < TENSOR_COUNT; i++) {
        buffers[i] =
            engine_create_buffer(&gpu, tensors[i]->size_bytes, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT);
        memcpy(buffers[i].host, tensors[i]->data, tensors[i]->size_bytes);
        const VkDescriptorBufferInfo whole = {buffers[i].handle, 0, VK_WHOLE_SIZE};
        const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                            .dstSet = set,
                                            .dstBinding = i,
                                            .descriptorCount = 1,
                                            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                            .pBufferInfo = &whole};
        vkUpdateDescriptorSets(gpu.device, 1, &write, 0, NULL);
        call->peak_bytes += tensors[i]->size_bytes;
    }
    dispatch(call);
    for (int i = 0; i < TENSOR_COUNT; i++) {
        memcpy(tensors[i]->data, buffers[i].host, tensors[i]->size_bytes);
        engine_destroy_buffer(&gpu, &buffers[i]);
    }
}

ak_status attention(ak_kernel_call *call);

ak_status attention(ak_kernel_call *call)
{
    if (!pipeline && !start()) {
        snprintf(call->message, sizeof call->message, "there is no Vulkan device");
        return AK_ERROR_NO_DEVICE;
    }
    if ((call->features & ~AK_KERNEL_CAUSAL) || call->q.dtype != AK_F32 ||
        call->q_len != call->kv_len || call->offset != 0 || call->head_size != 64 ||
        (is_software && call->kv_len > MOST_KEYS_ON_SOFTWARE)) {
        snprintf(call->message, sizeof call->message,
                 "only plain, square f32 with heads of 64, and short on software");
        return AK_ERROR_UNSUPPORTED;
    }
    run(call);
    call->on_gpu = !is_software;
    return AK_OK;
}
