/* One of ggml's Vulkan devices, imported, with the plans that all its back ends share. */
#pragma once

#include <attnkit/vulkan.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace attnkit_ggml
{

template <auto destroy> struct Destroyer {
    template <typename T> void operator()(T *object) const
    {
        destroy(object);
    }
};
template <typename T, auto destroy> using Owned = std::unique_ptr<T, Destroyer<destroy>>;
using Buffer = Owned<ak_buffer, ak_buffer_destroy>;

/* The least that holds `count`, or AK_MAX_LENGTH. Sizes are rounded so, to keep plans few. */
uint32_t power_of_two_for(int64_t count);

struct Plan {
    /* Takes what the library made. `subject` is for the log. */
    void adopt(ak_plan *made, const std::string &subject);

    Owned<ak_plan, ak_plan_destroy> handle;
    Buffer constants; /* numbers that the operation gives to every call */
    ak_plan_info info{};
    std::unique_ptr<Plan> for_short_calls; /* may be null */
};

/* What ggml made of the device's matrix units. */
enum class MatrixUnits {
    unknown, /* its shaders were built without them */
    shunned, /* they are missing, or ggml or the user distrusts them */
    used
};

class Device
{
  public:
    /* Calls `create` to make the VkDevice, with what attnkit wants added to `info` if that works.
     * Only what `create` throws comes out: a failure of attnkit's becomes the reason to refuse
     * every plan. `params` lacks `device` and `create_info`. */
    Device(ak_vulkan_device_params params, const VkDeviceCreateInfo &info, MatrixUnits units,
           const std::function<VkDevice(const VkDeviceCreateInfo &)> &create);

    /* Fills `plan` for lengths up to the given one, or throws a Refusal. */
    using Planner = std::function<void(Plan &plan, uint32_t max_length)>;

    /* The plan for `key` that covers `length`. It is made once, and a refusal is remembered too,
     * but a lack of memory only for a while. Other threads go on with their plans meanwhile. */
    const Plan &plan(const std::string &key, int64_t length, const Planner &planner);

    Buffer allocate(uint64_t size_bytes, const void *data = nullptr) const;

    ak_device *handle() const
    {
        return device.get();
    }

    const MatrixUnits matrix_units;
    ak_device_info facts{};

  private:
    struct Entry {
        std::mutex mutex;
        uint64_t requests = 0, next_attempt = 0;
        std::string refusal;
        Plan plan;
    };

    ak_status import_device(const ak_vulkan_device_params &params);
    Entry &find_entry(const std::string &key, int64_t length, uint32_t &max_length);

    std::string refusal;
    Owned<ak_context, ak_context_destroy> context;
    Owned<ak_device, ak_device_close> device;
    std::mutex mutex;
    std::map<std::pair<std::string, uint32_t>, Entry> entries;
};

} // namespace attnkit_ggml
