/* The devices and buffers of attnkit/vulkan.h. */
#include <inttypes.h>

#include "backend/vulkan/objects.h"
#include "base/arithmetic.h"
#include "device/context.h"

static ak_status read_params(const ak_vulkan_device_params *given, ak_vulkan_device_params *own)
{
    ak_vulkan_device_params params;
    AK_TRY(AK_STRUCT_READ("params", given, &params, user));
    AK_REQUIRE(params.instance);
    AK_REQUIRE(params.physical_device);
    if (params.api_version < VK_API_VERSION_1_2)
        return ak_fail(
            AK_ERROR_UNSUPPORTED,
            "params.api_version is %u.%u; the instance needs an apiVersion of 1.2 or later",
            VK_API_VERSION_MAJOR(params.api_version), VK_API_VERSION_MINOR(params.api_version));
    *own = params;
    return AK_OK;
}

ak_status ak_vulkan_features_enable(const ak_vulkan_device_params *params, uint32_t flags,
                                    VkDeviceCreateInfo *create_info, ak_vulkan_features **features)
{
    AK_REQUIRE(features);
    *features = NULL;
    AK_REQUIRE(create_info);
    AK_TRY(ak_field_check_flags("flags", flags, AK_VULKAN_FEATURES_REQUIRED_ONLY));
    ak_vulkan_device_params own;
    AK_TRY(read_params(params, &own));
    return ak_vulkan_amend_create_info(&own, flags & AK_VULKAN_FEATURES_REQUIRED_ONLY, create_info,
                                       features);
}

void ak_vulkan_features_destroy(ak_vulkan_features *features)
{
    ak_free(features);
}

ak_status ak_vulkan_device_import(ak_context *context, const ak_vulkan_device_params *params,
                                  ak_device **device)
{
    AK_REQUIRE(device);
    *device = NULL;
    AK_REQUIRE(context);
    ak_vulkan_device_params own;
    AK_TRY(read_params(params, &own));
    if (!own.device || !own.create_info)
        return ak_fail(AK_ERROR_INVALID, "params.%s is NULL",
                       own.device ? "create_info" : "device");
    if (!own.lock_queue != !own.unlock_queue)
        return ak_fail(
            AK_ERROR_INVALID,
            "params.lock_queue and params.unlock_queue go together, but only one is set");
    ak_backend_device *handle = NULL;
    AK_TRY(ak_vulkan_import(&context->logger, &own, &handle));
    return ak_device_adopt(context, &ak_vulkan_backend, handle, &handle->adapter.facts, device);
}

static ak_status check_range(const ak_vulkan_buffer_params *params)
{
    if (!params->buffer)
        return ak_fail(AK_ERROR_INVALID, "params.buffer is NULL");
    if (!(params->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT))
        return ak_fail(
            AK_ERROR_INVALID,
            "params.usage is 0x%x; kernels reach a buffer by its address, so create it with "
            "VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT and allocate its memory with "
            "VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT",
            params->usage);
    if (params->offset_bytes % 16)
        return ak_fail(AK_ERROR_INVALID,
                       "params.offset_bytes is %" PRIu64
                       "; it must be a multiple of 16, and a tensor's "
                       "offset_bytes can add the rest",
                       params->offset_bytes);
    if (params->size_bytes % 4)
        return ak_fail(AK_ERROR_INVALID,
                       "params.size_bytes is %" PRIu64
                       "; it must be a multiple of 4, since kernels read "
                       "whole words",
                       params->size_bytes);
    return AK_OK;
}

ak_status ak_vulkan_buffer_wrap(ak_device *device, const ak_vulkan_buffer_params *params,
                                ak_buffer **buffer)
{
    AK_REQUIRE(buffer);
    *buffer = NULL;
    AK_REQUIRE(device);
    AK_TRY(ak_device_check_api("device", device, &ak_vulkan_backend));
    ak_vulkan_buffer_params own;
    AK_TRY(AK_STRUCT_READ("params", params, &own, size_bytes));
    AK_TRY(check_range(&own));
    ak_backend_buffer *handle = NULL;
    AK_TRY(ak_vulkan_wrap(device->handle, &own, &handle));
    return ak_buffer_adopt(device, handle, own.size_bytes, buffer);
}

ak_status ak_vulkan_buffer_get_params(const ak_buffer *buffer, ak_vulkan_buffer_params *params)
{
    AK_REQUIRE(buffer);
    AK_TRY(ak_device_check_api("buffer", buffer->device, &ak_vulkan_backend));
    const ak_vulkan_buffer_params own = {.usage = buffer->handle->memory.usage,
                                         .buffer = buffer->handle->memory.buffer,
                                         .offset_bytes = buffer->handle->offset_bytes,
                                         .size_bytes = ak_round_up(buffer->size_bytes, 4)};
    return AK_STRUCT_WRITE("params", params, &own, size_bytes);
}
