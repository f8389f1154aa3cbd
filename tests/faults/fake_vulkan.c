/* Stands between the library and a real Vulkan driver. Each function fails in the ways that the
 * specification allows it. The instance, the device, the layouts and each pipeline are really made
 * only once, and work has ended by the time that it is submitted. */
#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/compiler.h"
#include "faults/fault.h"

enum {
    HOST = FAULT_DRIVER_MEMORY,
    MEMORY = FAULT_DRIVER_MEMORY | FAULT_DEVICE_MEMORY,
    WORK = MEMORY | FAULT_LOST_DEVICE
};

static struct {
    PFN_vkGetInstanceProcAddr GetInstanceProcAddr;
    AK_VULKAN_GLOBAL_FUNCTIONS(AK_VULKAN_DECLARE)
    AK_VULKAN_INSTANCE_FUNCTIONS(AK_VULKAN_DECLARE)
    AK_VULKAN_DEVICE_FUNCTIONS(AK_VULKAN_DECLARE)
} real;

/* What a failed call leaves in its output, which Vulkan does not define. */
static char rubbish;

static VkResult injected(unsigned kinds, const char *site)
{
    switch (fault_strikes(kinds, site)) {
    case FAULT_DRIVER_MEMORY:
        return VK_ERROR_OUT_OF_HOST_MEMORY;
    case FAULT_DEVICE_MEMORY:
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    case FAULT_LOST_DEVICE:
        return VK_ERROR_DEVICE_LOST;
    case FAULT_COMPILER:
        return VK_ERROR_UNKNOWN;
    default:
        return VK_SUCCESS;
    }
}

static bool is_known(const char *type, const void *bytes, size_t size_bytes)
{
    if (memo_find(type, bytes, size_bytes))
        return true;
    fault_complain("the driver is handed damaged %s", type);
    return false;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FALLIBLE(name, kinds, parameters, arguments)         \
    static VkResult VKAPI_CALL fake_##name parameters        \
    {                                                        \
        const VkResult result = injected(kinds, "vk" #name); \
        return result ? result : real.name arguments;        \
    }

/* With `is_kept`, each owner has one real object that is never destroyed. */
#define CREATE(name, type, kinds, is_kept, owner, parameters, arguments)    \
    static VkResult VKAPI_CALL fake_##name parameters                       \
    {                                                                       \
        const void *key = owner;                                            \
        *made = (type)&rubbish;                                             \
        VkResult result = injected(kinds, "vk" #name);                      \
        if (result)                                                         \
            return result;                                                  \
        if (!(*made = is_kept ? memo_find(#type, &key, sizeof key) : NULL)) \
            result = real.name arguments;                                   \
        if (!result && is_kept)                                             \
            memo_keep(#type, &key, sizeof key, *made);                      \
        if (!result)                                                        \
            ledger_add(#type, *made);                                       \
        return result;                                                      \
    }

#define DESTROY(name, type, is_kept)                                           \
    static void VKAPI_CALL fake_##name(VkDevice device, type handle,           \
                                       const VkAllocationCallbacks *allocator) \
    {                                                                          \
        if (handle && ledger_remove(#type, handle) && !is_kept)                \
            real.name(device, handle, allocator);                              \
    }

#define OBJECT_NAMED(create, destroy, type, Info, is_kept)                                       \
    CREATE(                                                                                      \
        create, type, MEMORY, is_kept, device,                                                   \
        (VkDevice device, const Info *info, const VkAllocationCallbacks *allocator, type *made), \
        (device, info, allocator, made))                                                         \
    DESTROY(destroy, type, is_kept)
#define OBJECT(name, is_kept) \
    OBJECT_NAMED(Create##name, Destroy##name, Vk##name, Vk##name##CreateInfo, is_kept)
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- Listing and opening ---- */

/* clang-format off */
FALLIBLE(EnumerateInstanceVersion, HOST, (uint32_t *version), (version))
FALLIBLE(EnumeratePhysicalDevices, MEMORY,
         (VkInstance instance, uint32_t *count, VkPhysicalDevice *list), (instance, count, list))
FALLIBLE(EnumerateDeviceExtensionProperties, MEMORY,
         (VkPhysicalDevice device, const char *layer, uint32_t *count, VkExtensionProperties *list),
         (device, layer, count, list))
#ifdef VK_KHR_cooperative_matrix
FALLIBLE(GetPhysicalDeviceCooperativeMatrixPropertiesKHR, MEMORY,
         (VkPhysicalDevice device, uint32_t *count, VkCooperativeMatrixPropertiesKHR *list),
         (device, count, list))
#endif
CREATE(CreateInstance, VkInstance, MEMORY, true, NULL,
       (const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator, VkInstance *made),
       (info, allocator, made))
CREATE(CreateDevice, VkDevice, WORK, true, physical,
       (VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
        const VkAllocationCallbacks *allocator, VkDevice *made),
       (physical, info, allocator, made))
/* clang-format on */

/* The real one reads every driver's manifest each time. */
static VkResult VKAPI_CALL fake_EnumerateInstanceExtensionProperties(const char *layer,
                                                                     uint32_t *count,
                                                                     VkExtensionProperties *list)
{
    (void)layer;
    if (list)
        *list = (VkExtensionProperties){VK_KHR_SURFACE_EXTENSION_NAME, 1};
    *count = 1;
    return injected(MEMORY, "vkEnumerateInstanceExtensionProperties");
}

static void VKAPI_CALL fake_DestroyInstance(VkInstance handle,
                                            const VkAllocationCallbacks *allocator)
{
    (void)allocator;
    ledger_remove("VkInstance", handle);
}

static void VKAPI_CALL fake_DestroyDevice(VkDevice handle, const VkAllocationCallbacks *allocator)
{
    (void)allocator;
    ledger_remove("VkDevice", handle);
}

static void VKAPI_CALL fake_GetPhysicalDeviceProperties(VkPhysicalDevice device,
                                                        VkPhysicalDeviceProperties *properties)
{
    real.GetPhysicalDeviceProperties(device, properties);
    if (driver_disguise.is_discrete)
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    properties->driverVersion += driver_disguise.new_version != NULL;
}

static void VKAPI_CALL fake_GetPhysicalDeviceProperties2(VkPhysicalDevice device,
                                                         VkPhysicalDeviceProperties2 *head)
{
    real.GetPhysicalDeviceProperties2(device, head);
    for (VkBaseOutStructure *link = head->pNext; link; link = link->pNext)
        if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES &&
            driver_disguise.promises_little)
            ((VkPhysicalDeviceVulkan11Properties *)link)->maxMemoryAllocationSize = 1024;
}

/* ---- Objects ---- */

OBJECT(Buffer, false)
OBJECT(CommandPool, false)
OBJECT(DescriptorPool, false)
OBJECT(DescriptorSetLayout, true)
OBJECT(Fence, false)
OBJECT(PipelineCache, false)
OBJECT(PipelineLayout, true)
OBJECT(QueryPool, false)
OBJECT(ShaderModule, false)
OBJECT_NAMED(AllocateMemory, FreeMemory, VkDeviceMemory, VkMemoryAllocateInfo, false)
DESTROY(DestroyPipeline, VkPipeline, true)

/* clang-format off */
FALLIBLE(AllocateCommandBuffers, MEMORY,
         (VkDevice device, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *made),
         (device, info, made))
FALLIBLE(AllocateDescriptorSets, MEMORY,
         (VkDevice device, const VkDescriptorSetAllocateInfo *info, VkDescriptorSet *made),
         (device, info, made))
FALLIBLE(BindBufferMemory, MEMORY,
         (VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset),
         (device, buffer, memory, offset))
FALLIBLE(MapMemory, MEMORY,
         (VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
          VkMemoryMapFlags flags, void **data),
         (device, memory, offset, size, flags, data))
/* clang-format on */

/* ---- Programs ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__attribute__((weak)) void __lsan_disable(void);
__attribute__((weak)) void __lsan_enable(void);

ak_status __real_ak_vulkan_compile(const ak_vulkan_adapter *adapter,
                                   const ak_program_source *source, ak_bytes *spirv);

/* Offline devices do not come through here, and so still meet faults in glslang's caller. */
ak_status __wrap_ak_vulkan_compile(const ak_vulkan_adapter *adapter,
                                   const ak_program_source *source, ak_bytes *spirv)
{
    ak_bytes *kept = memo_find("GLSL", source->text, strlen(source->text));
    if (kept) {
        *spirv = (ak_bytes){ak_allocate(kept->size, 1), kept->size};
        if (spirv->data)
            memcpy(spirv->data, kept->data, kept->size);
        return spirv->data ? AK_OK : AK_ERROR_OUT_OF_MEMORY;
    }
    AK_TRY(__real_ak_vulkan_compile(adapter, source, spirv));
    if (!(kept = malloc(sizeof *kept + spirv->size)))
        abort();
    *kept = (ak_bytes){memcpy(kept + 1, spirv->data, spirv->size), spirv->size};
    memo_keep("GLSL", source->text, strlen(source->text), kept);
    memo_keep("SPIR-V", spirv->data, spirv->size, kept);
    return AK_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const void *newest_spirv;

static VkResult VKAPI_CALL checked_CreateShaderModule(VkDevice device,
                                                      const VkShaderModuleCreateInfo *info,
                                                      const VkAllocationCallbacks *allocator,
                                                      VkShaderModule *made)
{
    if (!is_known("SPIR-V", info->pCode, info->codeSize))
        return VK_ERROR_UNKNOWN;
    newest_spirv = memo_find("SPIR-V", info->pCode, info->codeSize);
    return fake_CreateShaderModule(device, info, allocator, made);
}

static VkResult VKAPI_CALL checked_CreatePipelineCache(VkDevice device,
                                                       const VkPipelineCacheCreateInfo *info,
                                                       const VkAllocationCallbacks *allocator,
                                                       VkPipelineCache *made)
{
    if (info->initialDataSize > 0 &&
        !is_known("pipeline data", info->pInitialData, info->initialDataSize))
        return VK_ERROR_UNKNOWN;
    return fake_CreatePipelineCache(device, info, allocator, made);
}

static VkResult VKAPI_CALL fake_GetPipelineCacheData(VkDevice device, VkPipelineCache cache,
                                                     size_t *size_bytes, void *data)
{
    VkResult result = injected(MEMORY, "vkGetPipelineCacheData");
    result = result ? result : real.GetPipelineCacheData(device, cache, size_bytes, data);
    if (!result && data)
        memo_keep("pipeline data", data, *size_bytes, &rubbish);
    return result;
}

static VkResult VKAPI_CALL fake_CreateComputePipelines(VkDevice device, VkPipelineCache cache,
                                                       uint32_t count,
                                                       const VkComputePipelineCreateInfo *info,
                                                       const VkAllocationCallbacks *allocator,
                                                       VkPipeline *made)
{
    const void *key[] = {device, newest_spirv};
    VkResult result = injected(MEMORY | FAULT_COMPILER, "vkCreateComputePipelines");
    *made = result ? NULL : memo_find("VkPipeline", key, sizeof key);
    (void)cache; /* its data would depend on which pipelines were kept */
    if (!result && !*made) {
        /* It is never destroyed, and lavapipe 22 has parts of it that nothing points to. */
        if (__lsan_disable)
            __lsan_disable();
        result = real.CreateComputePipelines(device, VK_NULL_HANDLE, count, info, allocator, made);
        if (__lsan_enable)
            __lsan_enable();
    }
    if (!result) {
        memo_keep("VkPipeline", key, sizeof key, *made);
        ledger_add("VkPipeline", *made);
    }
    return result;
}

/* ---- Work ---- */

/* clang-format off */
FALLIBLE(BeginCommandBuffer, MEMORY, (VkCommandBuffer buffer, const VkCommandBufferBeginInfo *info),
         (buffer, info))
FALLIBLE(EndCommandBuffer, MEMORY, (VkCommandBuffer buffer), (buffer))
FALLIBLE(ResetCommandPool, FAULT_DEVICE_MEMORY,
         (VkDevice device, VkCommandPool pool, VkCommandPoolResetFlags flags), (device, pool, flags))
FALLIBLE(ResetFences, FAULT_DEVICE_MEMORY, (VkDevice device, uint32_t count, const VkFence *fences),
         (device, count, fences))
FALLIBLE(GetQueryPoolResults, WORK,
         (VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count, size_t size_bytes,
          void *data, VkDeviceSize stride, VkQueryResultFlags flags),
         (device, pool, first, count, size_bytes, data, stride, flags))
/* clang-format on */

static void VKAPI_CALL fake_GetDeviceQueue2(VkDevice device, const VkDeviceQueueInfo2 *info,
                                            VkQueue *queue)
{
    real.GetDeviceQueue2(device, info, queue);
    memo_keep("VkQueue", (const void *)queue, sizeof(VkQueue), device);
}

static VkResult VKAPI_CALL fake_QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *info,
                                            VkFence fence)
{
    VkResult result = injected(WORK, "vkQueueSubmit");
    if (result || (result = real.QueueSubmit(queue, count, info, fence)))
        return result;
    ledger_set_busy(fence, true);
    return real.WaitForFences(memo_find("VkQueue", (const void *)&queue, sizeof(VkQueue)), 1,
                              &fence, VK_TRUE, UINT64_MAX);
}

static VkResult VKAPI_CALL fake_WaitForFences(VkDevice device, uint32_t count,
                                              const VkFence *fences, VkBool32 all,
                                              uint64_t timeout_ns)
{
    VkResult result = injected(WORK, "vkWaitForFences");
    if (result && result != VK_ERROR_DEVICE_LOST)
        return result;
    if (fault_outlasts(timeout_ns, "vkWaitForFences"))
        return VK_TIMEOUT;
    if (real.WaitForFences(device, count, fences, all, 0) != VK_SUCCESS)
        fault_complain("the library waits for a fence that was never submitted");
    for (uint32_t index = 0; index < count; index++)
        ledger_set_busy(fences[index], false);
    return result;
}

/* ---- Finding them ---- */

static PFN_vkVoidFunction VKAPI_CALL fake_GetInstanceProcAddr(VkInstance instance, const char *name)
{
    return stand_in_for(vulkan_stand_ins, name, real.GetInstanceProcAddr(instance, name));
}

static PFN_vkVoidFunction VKAPI_CALL fake_GetDeviceProcAddr(VkDevice device, const char *name)
{
    return stand_in_for(vulkan_stand_ins, name, real.GetDeviceProcAddr(device, name));
}

/* clang-format off */
#define ROW(prefix, name) {"vk" #name, (void (*)(void))prefix##name, (void *)&real.name},
#define FAKE(name) ROW(fake_, name)
#define PAIR(name) FAKE(Create##name) FAKE(Destroy##name)

const stand_in vulkan_stand_ins[] = {
    PAIR(Buffer) PAIR(CommandPool) PAIR(DescriptorPool) PAIR(DescriptorSetLayout) PAIR(Device)
    PAIR(Fence) PAIR(Instance) PAIR(PipelineLayout) PAIR(QueryPool)
    ROW(checked_, CreatePipelineCache) FAKE(DestroyPipelineCache) FAKE(GetPipelineCacheData)
    ROW(checked_, CreateShaderModule) FAKE(DestroyShaderModule)
    FAKE(CreateComputePipelines) FAKE(DestroyPipeline)
    FAKE(AllocateMemory) FAKE(FreeMemory) FAKE(BindBufferMemory) FAKE(MapMemory)
    FAKE(AllocateCommandBuffers) FAKE(AllocateDescriptorSets)
    FAKE(BeginCommandBuffer) FAKE(EndCommandBuffer) FAKE(ResetCommandPool) FAKE(ResetFences)
    FAKE(GetDeviceQueue2) FAKE(QueueSubmit) FAKE(WaitForFences) FAKE(GetQueryPoolResults)
    FAKE(EnumerateInstanceVersion) FAKE(EnumerateInstanceExtensionProperties)
    FAKE(EnumeratePhysicalDevices) FAKE(EnumerateDeviceExtensionProperties)
    FAKE(GetPhysicalDeviceProperties) FAKE(GetPhysicalDeviceProperties2)
    AK_VULKAN_MATRIX_FUNCTIONS(FAKE)
    FAKE(GetInstanceProcAddr) FAKE(GetDeviceProcAddr)
    {NULL, NULL, NULL}};
/* clang-format on */
