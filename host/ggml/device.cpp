#include "device.hpp"

#include <algorithm>

#include "report.hpp"

namespace attnkit_ggml
{

/* A failed attempt takes a token's time. So after each lack of memory, twice as many requests pass
 * before the next attempt, up to this. */
constexpr uint64_t longest_pause = 1 << 10;

uint32_t power_of_two_for(int64_t count)
{
    uint32_t power = 1;
    while (power < count && power < AK_MAX_LENGTH)
        power *= 2;
    return power;
}

void Plan::adopt(ak_plan *made, const std::string &subject)
{
    handle.reset(made);
    info.struct_size = sizeof info;
    check(ak_plan_get_info(made, &info));
    inform((subject + ": " + info.variant + " " + info.tunables).c_str());
}

Device::Device(ak_vulkan_device_params params, const VkDeviceCreateInfo &info, MatrixUnits units,
               const std::function<VkDevice(const VkDeviceCreateInfo &)> &create)
    : matrix_units(units)
{
    VkDeviceCreateInfo amended = info;
    ak_vulkan_features *added = nullptr;
    params.create_info = &info;
    if (ak_vulkan_features_enable(&params, 0, &amended, &added) != AK_OK) {
        refusal = ak_last_error();
        create(info);
        return;
    }
    const Owned<ak_vulkan_features, ak_vulkan_features_destroy> features(added);
    try {
        params.device = create(amended);
        params.create_info = &amended;
    } catch (const std::exception &error) {
        warn_once(std::string("the driver refused the features that were added: ") + error.what());
        params.device = create(info);
    }
    if (import_device(params) != AK_OK)
        refusal = ak_last_error();
}

ak_status Device::import_device(const ak_vulkan_device_params &params)
{
    ak_context_params settings{};
    settings.struct_size = sizeof settings;
    settings.flags = AK_CONTEXT_ALLOW_SOFTWARE;
    settings.disabled_variants = matrix_units == MatrixUnits::shunned ? "matrix" : nullptr;
    settings.log = forward_log;
    ak_context *made = nullptr;
    ak_device *imported = nullptr;
    ak_status status = ak_context_create(&settings, &made);
    if (status == AK_OK)
        status = ak_vulkan_device_import(made, &params, &imported);
    facts.struct_size = sizeof facts;
    if (status == AK_OK)
        status = ak_device_get_info(imported, &facts);
    context.reset(made);
    device.reset(imported);
    return status;
}

Device::Entry &Device::find_entry(const std::string &key, int64_t length, uint32_t &max_length)
{
    max_length = power_of_two_for(length);
    const std::lock_guard<std::mutex> guard(mutex);
    const auto longer = entries.lower_bound({key, max_length});
    if (longer != entries.end() && longer->first.first == key)
        max_length = longer->first.second;
    return entries[{key, max_length}];
}

const Plan &Device::plan(const std::string &key, int64_t length, const Planner &planner)
{
    if (!device)
        throw Refusal(refusal);
    if (length > AK_MAX_LENGTH)
        throw Refusal("a length is over AK_MAX_LENGTH");
    uint32_t max_length = 0;
    Entry &entry = find_entry(key, length, max_length);
    const std::lock_guard<std::mutex> guard(entry.mutex);
    if (entry.requests++ >= entry.next_attempt) {
        try {
            planner(entry.plan, max_length);
            entry.refusal.clear();
            entry.next_attempt = UINT64_MAX;
        } catch (const LackOfMemory &error) {
            entry.refusal = error.what();
            entry.next_attempt += std::min(entry.requests, longest_pause);
        } catch (const Refusal &error) {
            entry.refusal = error.what();
            entry.next_attempt = UINT64_MAX;
        }
    }
    if (!entry.refusal.empty())
        throw Refusal(entry.refusal);
    return entry.plan;
}

Buffer Device::allocate(uint64_t size_bytes, const void *data) const
{
    const ak_buffer_params params = {sizeof params, 0, size_bytes, data};
    ak_buffer *buffer = nullptr;
    check(ak_buffer_create(device.get(), &params, &buffer));
    return Buffer(buffer);
}

} // namespace attnkit_ggml
