#include "session.hpp"

#include <cstring>
#include <utility>

#include "report.hpp"

namespace attnkit_ggml
{

/* By name, because ggml's numbers and its set of types change between versions. */
ak_dtype dtype_of(const ggml_tensor &tensor)
{
    const char *name = ggml_type_name(tensor.type);
    for (int dtype = AK_F32; ak_dtype_name(ak_dtype(dtype)); dtype++)
        if (std::strcmp(name, ak_dtype_name(ak_dtype(dtype))) == 0)
            return ak_dtype(dtype);
    throw Refusal(std::string("attnkit has no type ") + name);
}

ak_tensor layout_of(const ggml_tensor &tensor)
{
    ak_tensor layout{};
    layout.struct_size = sizeof layout;
    layout.dtype = dtype_of(tensor);
    layout.rank = GGML_MAX_DIMS;
    const size_t block_bytes = ggml_type_size(tensor.type);
    if (tensor.nb[0] != block_bytes && tensor.ne[0] > 1)
        throw Refusal("a tensor's rows are not contiguous");
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++) {
        const int outer = GGML_MAX_DIMS - 1 - axis;
        if (tensor.nb[axis] % block_bytes)
            throw Refusal("a tensor's stride is not whole blocks");
        const auto blocks = int64_t(tensor.nb[axis] / block_bytes);
        layout.sizes[outer] = tensor.ne[axis];
        layout.strides[outer] = axis ? blocks * ggml_blck_size(tensor.type) : 1;
    }
    return layout;
}

ak_tensor by_head(ak_tensor tensor)
{
    std::swap(tensor.sizes[1], tensor.sizes[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
    return tensor;
}

Session::Session(Device &device, std::unique_ptr<Backend> backend)
    : device(device), backend(std::move(backend))
{
}

ak_tensor Session::view(const ggml_tensor &tensor)
{
    const Place place = backend->locate(tensor);
    if (!place.address)
        throw Refusal("ggml's buffers have no device addresses");
    Buffer &wrapper = wrappers[{place.buffer, place.address, place.buffer_bytes}];
    if (!wrapper) {
        const ak_vulkan_buffer_params params = {sizeof params,
                                                VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
                                                place.buffer, 0, place.buffer_bytes / 4 * 4};
        ak_buffer *made = nullptr;
        check(ak_vulkan_buffer_wrap(device.handle(), &params, &made));
        wrapper.reset(made);
    }
    ak_tensor result = layout_of(tensor);
    result.buffer = wrapper.get();
    result.offset_bytes = place.offset_bytes;
    return result;
}

const ggml_tensor &Session::enter(ggml_cgraph &graph, int index)
{
    current = {&graph, index};
    const ggml_tensor *node = ggml_graph_node(&graph, index);
    if (node == workspace_user.node) /* in an earlier run of the graph */
        workspace_user = {};
    return *node;
}

const ggml_tensor *Session::predecessor(const Plan &plan, const ggml_tensor &input) const
{
    const ggml_op op = ggml_graph_node(current.graph, current.index)->op;
    const ggml_tensor *owner = input.view_src ? input.view_src : &input;
    for (int index = current.index - 1; index >= 0 && workspace_user.plan == &plan; index--) {
        const ggml_tensor *node = ggml_graph_node(current.graph, index);
        if (node->op == op)
            return node == workspace_user.node && node->flags & GGML_TENSOR_FLAG_COMPUTE ? node
                                                                                         : nullptr;
        if (node->view_src == owner)
            break;
    }
    return nullptr;
}

ak_buffer *Session::workspace(const Plan &plan)
{
    if (plan.info.workspace_bytes > workspace_bytes) {
        workspaces.push_back(device.allocate(plan.info.workspace_bytes));
        workspace_bytes = plan.info.workspace_bytes;
    }
    return workspaces.empty() ? nullptr : workspaces.back().get();
}

ak_status Session::end_slice(void *user, uint64_t, VkCommandBuffer *command_buffer)
{
    auto &session = *static_cast<Session *>(user);
    try {
        session.backend->submit();
        count(Event::slice);
        *command_buffer = session.backend->command_buffer();
        return AK_OK;
    } catch (...) { /* ggml's own error, which is thrown again outside the library's C */
        session.submit_error = std::current_exception();
        return AK_ERROR_DEVICE_LOST;
    }
}

Session::Stream &Session::current_stream()
{
    if (full_streams == streams.size()) {
        ak_vulkan_stream_params params{};
        params.struct_size = sizeof params;
        params.on_slice = end_slice;
        params.user = this;
        ak_stream *made = nullptr;
        check(ak_vulkan_stream_create(device.handle(), &params, &made));
        streams.push_back({Owned<ak_stream, ak_stream_destroy>(made), 0});
    }
    return streams[full_streams];
}

ak_status Session::try_recording(const Call &call, ak_buffer *workspace)
{
    Stream &stream = current_stream();
    check(ak_vulkan_stream_begin(stream.handle.get(), backend->command_buffer()));
    backend->order_workspace();
    check(ak_vulkan_stream_skip_barrier(stream.handle.get()));
    const ak_status status = call(stream.handle.get(), workspace);
    check(ak_vulkan_stream_end(stream.handle.get(), &stream.ticket));
    if (submit_error)
        std::rethrow_exception(std::exchange(submit_error, nullptr));
    if (status != AK_OK)
        backend->record_barrier(); /* after whatever part of the call was recorded */
    return status;
}

/* ggml may queue any number of graphs before it waits, as it does for a prompt on several GPUs. So
 * a stream that fills up is followed by another. */
void Session::record(const Plan &plan, const Call &call)
{
    const auto last_user = std::exchange(workspace_user, {});
    ak_buffer *buffer = workspace(plan);
    ak_status status = try_recording(call, buffer);
    if (status == AK_ERROR_OUT_OF_MEMORY) {
        full_streams++;
        status = try_recording(call, buffer);
    }
    check(status);
    if (plan.info.workspace_bytes)
        workspace_user = {&plan, ggml_graph_node(current.graph, current.index)};
    else
        workspace_user = last_user;
}

void Session::retire()
{
    for (const Stream &stream : streams)
        if (ak_vulkan_stream_retire(stream.handle.get(), stream.ticket) != AK_OK)
            warn_once(ak_last_error());
    full_streams = 0;
    wrappers.clear();
    if (workspaces.size() > 1)
        workspaces.erase(workspaces.begin(), workspaces.end() - 1);
}

} // namespace attnkit_ggml
