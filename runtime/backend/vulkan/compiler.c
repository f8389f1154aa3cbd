#include "backend/vulkan/compiler.h"

/* glslang 12 declares functions with empty parentheses. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wstrict-prototypes"
#endif
#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#ifdef __GNUC__
#pragma GCC diagnostic pop
#endif

#include "base/arithmetic.h"

/* glslang's tables belong to the process. They are slow to build, so they are built at the first
 * compilation and then kept. */
static ak_mutex compiler_lock = AK_MUTEX_INITIALIZER;
static bool compiler_is_ready;

static const int message_rules = GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT;

static int as_limit(uint32_t value)
{
    return (int)AK_MIN(value, (uint32_t)INT32_MAX);
}

static glslang_resource_t device_resources(const VkPhysicalDeviceLimits *limits)
{
    glslang_resource_t resources = *glslang_default_resource();
    resources.max_compute_work_group_count_x = as_limit(limits->maxComputeWorkGroupCount[0]);
    resources.max_compute_work_group_count_y = as_limit(limits->maxComputeWorkGroupCount[1]);
    resources.max_compute_work_group_count_z = as_limit(limits->maxComputeWorkGroupCount[2]);
    resources.max_compute_work_group_size_x = as_limit(limits->maxComputeWorkGroupSize[0]);
    resources.max_compute_work_group_size_y = as_limit(limits->maxComputeWorkGroupSize[1]);
    resources.max_compute_work_group_size_z = as_limit(limits->maxComputeWorkGroupSize[2]);
    return resources;
}

static ak_status translate(const char *name, const glslang_input_t *input, glslang_shader_t *shader,
                           glslang_program_t *program, ak_bytes *spirv)
{
    /* Parsing reads what preprocessing left, and would accept an empty text without it. */
    if (!glslang_shader_preprocess(shader, input) || !glslang_shader_parse(shader, input))
        return ak_fail(AK_ERROR_COMPILE, "%s does not compile:\n%s", name,
                       glslang_shader_get_info_log(shader));
    glslang_program_add_shader(program, shader);
    if (!glslang_program_link(program, message_rules))
        return ak_fail(AK_ERROR_COMPILE, "%s does not link:\n%s", name,
                       glslang_program_get_info_log(program));

    /* Drivers optimise anyway, and not every glslang is built with the optimiser. */
    glslang_spv_options_t options = {.disable_optimizer = true};
    glslang_program_SPIRV_generate_with_options(program, GLSLANG_STAGE_COMPUTE, &options);
    const size_t word_count = glslang_program_SPIRV_get_size(program);
    if (word_count == 0)
        return ak_fail(AK_ERROR_COMPILE, "glslang made no SPIR-V for %s", name);
    spirv->data = ak_allocate(word_count, sizeof(uint32_t));
    if (!spirv->data)
        return AK_ERROR_OUT_OF_MEMORY;
    spirv->size = word_count * sizeof(uint32_t);
    glslang_program_SPIRV_get(program, spirv->data);
    return AK_OK;
}

static ak_status compile_locked(const char *name, const glslang_input_t *input, ak_bytes *spirv)
{
    compiler_is_ready = compiler_is_ready || glslang_initialize_process();
    if (!compiler_is_ready)
        return ak_fail(AK_ERROR_OUT_OF_MEMORY, "glslang could not start");
    glslang_shader_t *shader = glslang_shader_create(input);
    if (!shader)
        return ak_fail(AK_ERROR_OUT_OF_MEMORY, "glslang could not take %s", name);
    glslang_program_t *program = glslang_program_create();
    const ak_status status = translate(name, input, shader, program, spirv);
    glslang_program_delete(program);
    glslang_shader_delete(shader);
    return status;
}

ak_status ak_vulkan_compile(const ak_vulkan_adapter *adapter, const ak_program_source *source,
                            ak_bytes *spirv)
{
    const bool is_1_3 = ak_vulkan_is_1_3(&adapter->capabilities);
    const glslang_resource_t resources = device_resources(&adapter->properties.limits);
    const glslang_input_t input = {
        .language = GLSLANG_SOURCE_GLSL,
        .stage = GLSLANG_STAGE_COMPUTE,
        .client = GLSLANG_CLIENT_VULKAN,
        .client_version = is_1_3 ? GLSLANG_TARGET_VULKAN_1_3 : GLSLANG_TARGET_VULKAN_1_2,
        .target_language = GLSLANG_TARGET_SPV,
        .target_language_version = is_1_3 ? GLSLANG_TARGET_SPV_1_6 : GLSLANG_TARGET_SPV_1_5,
        .code = source->text,
        .default_version = 460,
        .default_profile = GLSLANG_CORE_PROFILE,
        .messages = (glslang_messages_t)message_rules,
        .resource = &resources,
    };
    ak_mutex_lock(&compiler_lock);
    const ak_status status = compile_locked(source->name, &input, spirv);
    ak_mutex_unlock(&compiler_lock);
    return status;
}

ak_status ak_vulkan_compile_offline(const ak_device_facts *facts, const ak_program_source *source,
                                    ak_bytes *spirv)
{
    const ak_vulkan_adapter adapter = {
        .capabilities.version = VK_API_VERSION_1_3,
        .properties.limits = {.maxComputeWorkGroupCount = {facts->max_group_count, 1, 1},
                              .maxComputeWorkGroupSize = {facts->max_group_threads, 1, 1}}};
    return ak_vulkan_compile(&adapter, source, spirv);
}
