/* Reads and writes capabilities in the struct chains that Vulkan takes. An application's chain may
 * hold a feature in a struct of its own, or in the one of the version that adopted it. */
#include "backend/vulkan/capabilities.h"

#include <string.h>

/* A VkBool32 in a struct of a chain. */
typedef struct place {
    VkStructureType type;
    size_t offset; /* 0: there is no such place */
} place;

typedef struct feature {
    size_t capability_offset;
    size_t struct_offset; /* in ak_vulkan_feature_structs */
    place alone, adopted;
    ak_vulkan_extension extension; /* that brings it; NO_EXTENSION for none */
    uint32_t core_version;         /* from which it needs no extension */
} feature;

#define NO_EXTENSION AK_VULKAN_EXTENSION_COUNT
#define NEVER UINT32_MAX
#define VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MIXED_DOT ((VkStructureType)1000673000)
#define STRUCT_OFFSET(member) offsetof(ak_vulkan_feature_structs, member)

/* The macros take member names, which cannot stand in parentheses. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FEATURE(own, member, type, field)                       \
    .capability_offset = offsetof(ak_vulkan_capabilities, own), \
    .struct_offset = STRUCT_OFFSET(member),                     \
    .alone = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type,         \
              STRUCT_OFFSET(member.field) - STRUCT_OFFSET(member)}
/* NOLINTEND(bugprone-macro-parentheses) */
#define ADOPTED(own, member, type, field, minor, from)                             \
    FEATURE(own, member, type, field),                                             \
        .adopted = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_##minor##_FEATURES, \
                    offsetof(VkPhysicalDeviceVulkan1##minor##Features, field)},    \
        .extension = (from), .core_version = VK_API_VERSION_1_##minor
#define EXTENDED(own, member, type, field, from) \
    FEATURE(own, member, type, field), .extension = (from), .core_version = NEVER

static const feature features[] = {
    {FEATURE(int64, core, FEATURES_2, features.shaderInt64)},
    {FEATURE(int16, core, FEATURES_2, features.shaderInt16)},
    {ADOPTED(storage16, storage16, 16BIT_STORAGE_FEATURES, storageBuffer16BitAccess, 1,
             NO_EXTENSION)},
    {ADOPTED(float16, float16, SHADER_FLOAT16_INT8_FEATURES, shaderFloat16, 2, NO_EXTENSION)},
    {ADOPTED(device_address, address, BUFFER_DEVICE_ADDRESS_FEATURES, bufferDeviceAddress, 2,
             NO_EXTENSION)},
    {ADOPTED(memory_model, memory_model, VULKAN_MEMORY_MODEL_FEATURES, vulkanMemoryModel, 2,
             NO_EXTENSION)},
    {ADOPTED(memory_model_device_scope, memory_model, VULKAN_MEMORY_MODEL_FEATURES,
             vulkanMemoryModelDeviceScope, 2, NO_EXTENSION)},
    {ADOPTED(subgroup_extended_types, extended_types, SHADER_SUBGROUP_EXTENDED_TYPES_FEATURES,
             shaderSubgroupExtendedTypes, 2, NO_EXTENSION)},
    {ADOPTED(size_control, size_control, SUBGROUP_SIZE_CONTROL_FEATURES, subgroupSizeControl, 3,
             AK_VULKAN_SIZE_CONTROL)},
    {ADOPTED(full_subgroups, size_control, SUBGROUP_SIZE_CONTROL_FEATURES, computeFullSubgroups, 3,
             AK_VULKAN_SIZE_CONTROL)},
    /* In SPIR-V 1.6 glslang gives the group size as LocalSizeId, which needs this. */
    {ADOPTED(maintenance4, maintenance4, MAINTENANCE_4_FEATURES, maintenance4, 3, NO_EXTENSION)},
    {EXTENDED(statistics, statistics, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
              pipelineExecutableInfo, AK_VULKAN_STATISTICS)},
    {EXTENDED(mixed_dot, mixed_dot, MIXED_DOT, f16_into_f32, AK_VULKAN_MIXED_DOT)},
#ifdef VK_KHR_cooperative_matrix
    {EXTENDED(matrix, matrix, COOPERATIVE_MATRIX_FEATURES_KHR, cooperativeMatrix,
              AK_VULKAN_MATRIX)},
#endif
#ifdef VK_KHR_shader_bfloat16
    {EXTENDED(bfloat16, bfloat16, SHADER_BFLOAT16_FEATURES_KHR, shaderBFloat16Type,
              AK_VULKAN_BFLOAT16)},
    {EXTENDED(bfloat16_matrix, bfloat16, SHADER_BFLOAT16_FEATURES_KHR,
              shaderBFloat16CooperativeMatrix, AK_VULKAN_BFLOAT16)},
#endif
};

static bool exists(const feature *row, const ak_vulkan_capabilities *capabilities)
{
    return capabilities->version >= row->core_version ||
           (row->extension != NO_EXTENSION && capabilities->extensions[row->extension]);
}

static bool *capability(const feature *row, ak_vulkan_capabilities *capabilities)
{
    return (bool *)((char *)capabilities + row->capability_offset);
}

/* NULL when the chain has no struct of that type. */
static VkBool32 *find_place(const void *chain, place wanted)
{
    VkBaseOutStructure header;
    for (char *link = (char *)chain; link && wanted.offset; link = (char *)header.pNext) {
        memcpy(&header, link, sizeof header);
        if (header.sType == wanted.type)
            return (void *)(link + wanted.offset);
    }
    return NULL;
}

static VkBool32 *find(const void *chain, const feature *row)
{
    VkBool32 *adopted = find_place(chain, row->adopted);
    return adopted ? adopted : find_place(chain, row->alone);
}

/* Finds a feature in the chain that starts at `head`, after linking in its struct if need be. */
static VkBool32 *find_or_link(void *head, const feature *row, ak_vulkan_feature_structs *spare)
{
    VkBool32 *found = find(head, row);
    char *link = (char *)spare + row->struct_offset;
    ak_vulkan_chain(head, link, row->alone.type, !found);
    return found ? found : (void *)(link + row->alone.offset);
}

void ak_vulkan_features_query(const ak_vulkan_instance_functions *vk, VkPhysicalDevice physical,
                              ak_vulkan_capabilities *capabilities)
{
    ak_vulkan_feature_structs structs = {.core.sType =
                                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    const VkBool32 *answers[AK_COUNT(features)] = {NULL};
    for (size_t i = 0; i < AK_COUNT(features); i++)
        if (exists(&features[i], capabilities))
            answers[i] = find_or_link(&structs.core, &features[i], &structs);
    vk->GetPhysicalDeviceFeatures2(physical, &structs.core);
    for (size_t i = 0; i < AK_COUNT(features); i++)
        *capability(&features[i], capabilities) = answers[i] && *answers[i];
}

/* The features of Vulkan 1.0 may stand outside the chain. This gives a chain that has them. */
static const void *whole_chain(const VkDeviceCreateInfo *info, VkPhysicalDeviceFeatures2 *core)
{
    if (find(info->pNext, &features[0]))
        return info->pNext;
    *core = (VkPhysicalDeviceFeatures2){.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                        .pNext = (void *)info->pNext};
    if (info->pEnabledFeatures)
        core->features = *info->pEnabledFeatures;
    return core;
}

void ak_vulkan_features_keep_enabled(const VkDeviceCreateInfo *info,
                                     ak_vulkan_capabilities *capabilities)
{
    VkPhysicalDeviceFeatures2 core;
    const void *chain = whole_chain(info, &core);
    for (const feature *row = features; row < features + AK_COUNT(features); row++) {
        const VkBool32 *enabled = find(chain, row);
        *capability(row, capabilities) &= enabled && *enabled && exists(row, capabilities);
    }
}

void ak_vulkan_features_add(const ak_vulkan_capabilities *capabilities,
                            ak_vulkan_feature_structs *spare, VkDeviceCreateInfo *info)
{
    ak_vulkan_capabilities wanted = *capabilities;
    memset(spare, 0, sizeof *spare);
    info->pNext = whole_chain(info, &spare->core);
    info->pEnabledFeatures = NULL;
    for (const feature *row = features; row < features + AK_COUNT(features); row++)
        if (*capability(row, &wanted))
            *find_or_link(info, row, spare) = VK_TRUE;
}
