/* What one of ggml's back ends needs to record calls. Like it, it is used by one thread at a time.
 */
#pragma once

#include <exception>
#include <tuple>
#include <vector>

#include "device.hpp"
#include "ggml.h"

namespace attnkit_ggml
{

struct Place {
    VkBuffer buffer;
    VkDeviceAddress address; /* of the buffer; 0 when it has none */
    uint64_t buffer_bytes;
    uint64_t offset_bytes;
};

/* The inside of ggml's back end, as the hooks show it. */
struct Backend {
    virtual ~Backend() = default;
    virtual bool has_kernel(const ggml_tensor &node) = 0;
    /* From which ggml's delta rule may take its kernel for matrix units. */
    virtual int64_t least_chunked_tokens() = 0;
    virtual Place locate(const ggml_tensor &tensor) = 0;
    virtual VkCommandBuffer command_buffer() = 0;
    /* Submits that command buffer without waiting, and begins another. */
    virtual void submit() = 0;
    virtual void record_barrier() = 0;
    /* ggml has ordered the node's tensors. This does the same for a workspace. */
    virtual void order_workspace() = 0;
};

/* The type of the same name, or a Refusal. */
ak_dtype dtype_of(const ggml_tensor &tensor);

/* The tensor's sizes and strides, outermost first, without a buffer. */
ak_tensor layout_of(const ggml_tensor &tensor);

/* Swaps the two middle axes, for a tensor whose tokens are outside its heads. */
ak_tensor by_head(ak_tensor tensor);

class Session
{
  public:
    Session(Device &device, std::unique_ptr<Backend> backend);

    /* layout_of, in ggml's own memory. */
    ak_tensor view(const ggml_tensor &tensor);

    /* Makes a node the current one, and gives it. */
    const ggml_tensor &enter(ggml_cgraph &graph, int index);

    /* The graph's previous node of the current one's kind, if the workspace is as `plan` left it
     * there, and no node since then has written to `input`. Otherwise null. */
    const ggml_tensor *predecessor(const Plan &plan, const ggml_tensor &input) const;

    /* Runs `call` with a stream that records into ggml's command buffer. It may be run twice, so
     * it must not work in place. After a Refusal, ggml may record its own kernel. */
    using Call = std::function<ak_status(ak_stream *stream, ak_buffer *workspace)>;
    void record(const Plan &plan, const Call &call);

    /* Everything that was recorded has run. */
    void retire();

    Device &device;
    const std::unique_ptr<Backend> backend;

  private:
    struct Stream {
        Owned<ak_stream, ak_stream_destroy> handle;
        uint64_t ticket;
    };

    static ak_status end_slice(void *user, uint64_t ticket, VkCommandBuffer *command_buffer);
    Stream &current_stream();
    ak_buffer *workspace(const Plan &plan);
    ak_status try_recording(const Call &call, ak_buffer *workspace);

    /* They last until `retire`, so that no hook need tell when ggml frees a buffer. */
    std::map<std::tuple<VkBuffer, VkDeviceAddress, uint64_t>, Buffer> wrappers;
    std::vector<Buffer> workspaces; /* the last is the largest; the others may be in use */
    uint64_t workspace_bytes = 0;
    struct {
        const Plan *plan;
        const ggml_tensor *node;
    } workspace_user{};
    struct {
        ggml_cgraph *graph;
        int index;
    } current{};
    std::vector<Stream> streams;
    size_t full_streams = 0;
    std::exception_ptr submit_error;
};

} // namespace attnkit_ggml
