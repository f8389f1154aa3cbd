/* Defines the hooks at the end of ggml-vulkan.cpp. Nothing else of ours sees ggml's inner types. */
#pragma once

#include "operations.hpp"
#include "report.hpp"

namespace attnkit_ggml
{

void write_warning(const char *text)
{
    GGML_LOG_WARN("attnkit: %s\n", text);
}

namespace
{

/* Attaches our objects to ggml's, whose structs stay as they are. */
template <typename T> class Attached
{
  public:
    /* Never destroyed, because ggml closes its devices in static destructors. */
    static Attached &all()
    {
        static Attached *const instance = new Attached;
        return *instance;
    }

    T *find(const void *owner)
    {
        const std::lock_guard<std::mutex> guard(mutex);
        const auto found = objects.find(owner);
        return found == objects.end() ? nullptr : found->second.get();
    }

    T *add(const void *owner, std::unique_ptr<T> object)
    {
        const std::lock_guard<std::mutex> guard(mutex);
        return (objects[owner] = std::move(object)).get();
    }

    /* The object is destroyed outside the lock. */
    auto remove(const void *owner)
    {
        const std::lock_guard<std::mutex> guard(mutex);
        return objects.extract(owner);
    }

  private:
    std::mutex mutex;
    std::map<const void *, std::unique_ptr<T>> objects;
};

/* These take the locks that ggml takes for its own submissions, in the same order. */
#if ATTNKIT_GGML_QUEUE_HANDLES
void lock_queue(void *user)
{
    vk_queue_handle &queue = *static_cast<vk_device_struct *>(user)->compute_queue->handle;
    if (queue.device_submit_mutex)
        queue.device_submit_mutex->lock();
    queue.lock();
}

void unlock_queue(void *user)
{
    vk_queue_handle &queue = *static_cast<vk_device_struct *>(user)->compute_queue->handle;
    queue.unlock();
    if (queue.device_submit_mutex)
        queue.device_submit_mutex->unlock();
}
#else
void lock_queue(void *)
{
    queue_mutex.lock();
}

void unlock_queue(void *)
{
    queue_mutex.unlock();
}
#endif

MatrixUnits matrix_units_of(const vk_device_struct &device)
{
    if (device.coopmat2 || device.coopmat_support)
        return MatrixUnits::used;
#ifdef GGML_VULKAN_COOPMAT_GLSLC_SUPPORT
    return MatrixUnits::shunned;
#else
    return MatrixUnits::unknown;
#endif
}

class VulkanBackend : public Backend
{
  public:
    explicit VulkanBackend(ggml_backend_vk_context *context) : context(context)
    {
    }

    bool has_kernel(const ggml_tensor &node) override
    {
        return ggml_backend_vk_device_supports_op(
            ggml_backend_reg_dev_get(ggml_backend_vk_reg(), context->device->idx), &node);
    }

    int64_t least_chunked_tokens() override
    {
#if ATTNKIT_GGML_DELTA_CHUNKS
        const vk_device_struct &device = *context->device;
        if (device.pipeline_gated_delta_net_cm || device.pipeline_gated_delta_net_cm_v32 ||
            device.pipeline_gated_delta_net_cm_v128)
            return device.architecture == AMD_RDNA3 ? 4096 : 64;
#endif
        return INT64_MAX;
    }

    Place locate(const ggml_tensor &tensor) override
    {
        /* This range starts early where a descriptor needs that, and ends with the tensor. */
        const vk_subbuffer range = ggml_vk_tensor_subbuffer(context, &tensor, true);
        return {VkBuffer(range.buffer->buffer), range.buffer->bda_addr, range.buffer->size,
                range.offset + range.size - ggml_nbytes(&tensor)};
    }

    VkCommandBuffer command_buffer() override
    {
        return context->compute_ctx.lock()->s->buffer->buf;
    }

    void submit() override
    {
        vk_context batch = context->compute_ctx.lock();
        /* ggml puts off these writes of the host's until it submits. */
        for (const auto &copy : std::exchange(batch->in_memcpys, {}))
            memcpy(copy.dst, copy.src, copy.n);
        for (const auto &fill : std::exchange(batch->memsets, {}))
            memset(fill.dst, fill.val, fill.n);
        ggml_vk_ctx_end(batch);
        ggml_vk_submit(batch, {});
        context->submit_pending = true;
        ggml_vk_ctx_begin(context->device, batch);
    }

    void record_barrier() override
    {
        vk_context batch = context->compute_ctx.lock();
        ggml_vk_sync_buffers(context, batch);
    }

    /* It shares the flag of ggml's own scratch memory, which each of ggml's barriers clears. */
    void order_workspace() override
    {
        if (context->prealloc_split_k_need_sync)
            record_barrier();
        context->prealloc_split_k_need_sync = true;
    }

  private:
    ggml_backend_vk_context *context;
};

} // namespace
} // namespace attnkit_ggml

static void attnkit_create_device(vk_device_struct &device, const VkDeviceCreateInfo &info,
                                  uint32_t queue_family_index)
{
    using namespace attnkit_ggml;
    const auto create = [&](const VkDeviceCreateInfo &wanted) {
        device.device = device.physical_device.createDevice(vk::DeviceCreateInfo(wanted));
        return VkDevice(device.device);
    };
    if (!is_enabled()) {
        create(info);
        return;
    }
    ak_vulkan_device_params params{};
    params.struct_size = sizeof params;
    params.api_version = vk::enumerateInstanceVersion(); /* which is what ggml asked for */
    params.instance = vk_instance.instance;
    params.physical_device = device.physical_device;
    params.get_instance_proc_addr = vkGetInstanceProcAddr;
    params.queue_family_index = queue_family_index;
    params.lock_queue = lock_queue;
    params.unlock_queue = unlock_queue;
    params.user = &device;
    Attached<Device>::all().add(
        &device, std::make_unique<Device>(params, info, matrix_units_of(device), create));
}

static void attnkit_close_device(const vk_device_struct &device)
{
    attnkit_ggml::Attached<attnkit_ggml::Device>::all().remove(&device);
}

static bool attnkit_supports_op(ggml_backend_device *device, const ggml_tensor *node)
{
    using namespace attnkit_ggml;
    const bool has_kernel = ggml_backend_vk_device_supports_op(device, node);
    if (!operation_of(*node))
        return has_kernel;
    const vk_device owner =
        ggml_vk_get_device(static_cast<ggml_backend_vk_device_context *>(device->context)->device);
    const auto is_too_large = [&](const ggml_tensor *tensor) {
        return tensor && ggml_nbytes(tensor) > owner->max_buffer_size;
    };
    Device *ours = Attached<Device>::all().find(owner.get());
    if (!ours || !owner->buffer_device_address || is_too_large(node) ||
        std::any_of(std::begin(node->src), std::end(node->src), is_too_large))
        return has_kernel;
    return prepare(*ours, *node) || has_kernel;
}

static bool attnkit_record(ggml_backend_vk_context *context, ggml_cgraph *graph, int node_index)
{
    using namespace attnkit_ggml;
    Session *session = Attached<Session>::all().find(context);
    if (!session) {
        Device *device = Attached<Device>::all().find(context->device.get());
        if (!device)
            return false;
        session = Attached<Session>::all().add(
            context, std::make_unique<Session>(*device, std::make_unique<VulkanBackend>(context)));
    }
    return serve(*session, *graph, node_index);
}

static void attnkit_finish_work(const ggml_backend_vk_context *context)
{
    if (auto *session = attnkit_ggml::Attached<attnkit_ggml::Session>::all().find(context))
        session->retire();
}

static void attnkit_close_backend(const ggml_backend_vk_context *context)
{
    attnkit_ggml::Attached<attnkit_ggml::Session>::all().remove(context);
}
