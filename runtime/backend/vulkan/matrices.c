/* Which cooperative-matrix shapes the driver, the headers and the compiler all support. */
#include "backend/describe.h"
#include "backend/vulkan/compiler.h"

#if defined(VK_KHR_cooperative_matrix) && AK_GLSLANG_AT_LEAST(13, 0)

#if defined(VK_KHR_shader_bfloat16) && AK_GLSLANG_AT_LEAST(15, 3)
#define COMPILES_BF16 1
#else
#define COMPILES_BF16 0
#endif

/* 0 for a type that no kernel can use. */
static uint32_t operand_dtype(const ak_vulkan_capabilities *capabilities, VkComponentTypeKHR type)
{
#if COMPILES_BF16
    if (type == VK_COMPONENT_TYPE_BFLOAT16_KHR && capabilities->bfloat16 &&
        capabilities->bfloat16_matrix)
        return AK_BF16;
#endif
    return type == VK_COMPONENT_TYPE_FLOAT16_KHR && capabilities->float16 ? AK_F16 : 0;
}

static void add_shape(ak_vulkan_adapter *adapter, const VkCooperativeMatrixPropertiesKHR *listed)
{
    ak_device_facts *facts = &adapter->facts;
    const uint32_t dtype = operand_dtype(&adapter->capabilities, listed->AType);
    if (dtype && listed->BType == listed->AType && listed->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        listed->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        listed->scope == VK_SCOPE_SUBGROUP_KHR && !listed->saturatingAccumulation &&
        facts->matrix_shape_count < AK_MAX_MATRIX_SHAPES)
        facts->matrix_shapes[facts->matrix_shape_count++] =
            (ak_matrix_shape){dtype, listed->MSize, listed->NSize, listed->KSize};
}

static ak_status list_shapes(const ak_vulkan_instance_functions *vk, ak_vulkan_adapter *adapter)
{
    const PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        vk->GetPhysicalDeviceCooperativeMatrixPropertiesKHR;
    const char *action = "list the cooperative matrices";
    uint32_t count = 0;
    VkResult result = list ? list(adapter->handle, &count, NULL) : VK_ERROR_EXTENSION_NOT_PRESENT;
    if (result < 0) /* any failure that will not pass only means that there are none */
        return ak_vulkan_check_as(AK_OK, result, action);
    VkCooperativeMatrixPropertiesKHR *listed = ak_allocate(count, sizeof *listed);
    if (!listed)
        return AK_ERROR_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        listed[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    result = list(adapter->handle, &count, listed);
    for (uint32_t i = 0; result >= 0 && i < count; i++)
        add_shape(adapter, &listed[i]);
    ak_free(listed);
    return ak_vulkan_check_as(AK_OK, result, action);
}

ak_status ak_vulkan_describe_matrices(const ak_vulkan_instance_functions *vk,
                                      ak_vulkan_adapter *adapter)
{
    const ak_vulkan_capabilities *capabilities = &adapter->capabilities;
    ak_device_facts *facts = &adapter->facts;
    const struct {
        bool met;
        const char *name;
    } needs[] = {
        {capabilities->matrix, "VK_KHR_cooperative_matrix"},
        {capabilities->memory_model, "vulkanMemoryModel"},
        {capabilities->float16, "shaderFloat16"},
        {capabilities->int16, "shaderInt16"},
        {adapter->rounds_to_nearest, "shaderRoundingModeRTEFloat16 and Float32"},
        {facts->subgroup_size != 0, "a subgroup size that can be required"},
    };
    if (adapter->emulates_matrices) {
        AK_DESCRIBE(facts->no_matrix_reason, "the GPU has no matrix units%s",
                    capabilities->matrix ? ", and its driver only emulates them" : "");
        return AK_OK;
    }
    for (size_t i = 0; i < AK_COUNT(needs); i++) {
        if (needs[i].met)
            continue;
        AK_DESCRIBE(facts->no_matrix_reason, "%s %s; %s", ak_vulkan_lacks(adapter), needs[i].name,
                    adapter->is_imported
                        ? "ak_vulkan_features_enable adds it where the driver has it"
                        : "a newer driver may have it");
        return AK_OK;
    }
    facts->compiler_lacks_bf16 = !COMPILES_BF16 && capabilities->extensions[AK_VULKAN_BFLOAT16];
    AK_TRY(list_shapes(vk, adapter));
    if (facts->matrix_shape_count == 0)
        AK_DESCRIBE(facts->no_matrix_reason,
                    "the driver has no f16 or bf16 cooperative matrix with f32 accumulators");
    return AK_OK;
}

#else

ak_status ak_vulkan_describe_matrices(const ak_vulkan_instance_functions *vk,
                                      ak_vulkan_adapter *adapter)
{
    (void)vk;
    const bool driver_has_it = adapter->capabilities.extensions[AK_VULKAN_MATRIX];
    AK_DESCRIBE(
        adapter->facts.no_matrix_reason,
        "%sthis build's glslang %d.%d or Vulkan headers %u.%u.%d are too old (13 and 1.3.255 "
        "are needed); rebuild with the Vulkan SDK, or with micromamba installed, which takes "
        "them from conda-forge",
        driver_has_it ? "" : "the driver lacks VK_KHR_cooperative_matrix, and ",
        GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR,
        VK_API_VERSION_MAJOR(VK_HEADER_VERSION_COMPLETE),
        VK_API_VERSION_MINOR(VK_HEADER_VERSION_COMPLETE), VK_HEADER_VERSION);
    return AK_OK;
}

#endif
