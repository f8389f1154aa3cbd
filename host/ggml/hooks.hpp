/* The calls that cmake/attnkit-ggml.cmake places in a copy of ggml-vulkan.cpp. This file goes
 * before that text, and hooks_inside.hpp, which defines them, after it. */
#pragma once

#include <cstdint>

struct ggml_backend_device;
struct ggml_backend_vk_context;
struct ggml_cgraph;
struct ggml_tensor;
struct vk_device_struct;
struct VkDeviceCreateInfo;

/* In place of vkCreateDevice. */
static void attnkit_create_device(vk_device_struct &device, const VkDeviceCreateInfo &info,
                                  uint32_t queue_family_index);
static void attnkit_close_device(const vk_device_struct &device);

/* In place of the device's supports_op. */
static bool attnkit_supports_op(ggml_backend_device *device, const ggml_tensor *node);

/* Before ggml's own kernel, which is skipped if this gives true. */
static bool attnkit_record(ggml_backend_vk_context *context, ggml_cgraph *graph, int node_index);

/* When all of a back end's work has ended, and when it is freed. */
static void attnkit_finish_work(const ggml_backend_vk_context *context);
static void attnkit_close_backend(const ggml_backend_vk_context *context);
