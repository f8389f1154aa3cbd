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

class Session
{
  public:
    Session(Device &device, std::unique_ptr<Backend> backend);

    /* layout_of, in ggml's own memory. */
    ak_tensor view(const ggml_tensor &tensor);

    ak_buffer *workspace(const Plan &plan);

    /* Runs `call` with a stream that records into ggml's command buffer. It may be run twice, so
     * it must not work in place. After a Refusal, ggml may record its own kernel. */
    void record(const std::function<ak_status(ak_stream *)> &call);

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
    ak_status try_recording(const std::function<ak_status(ak_stream *)> &call);

    /* They last until `retire`, so that no hook need tell when ggml frees a buffer. */
    std::map<std::tuple<VkBuffer, VkDeviceAddress, uint64_t>, Buffer> wrappers;
    std::vector<Buffer> workspaces; /* the last is the largest; the others may be in use */
    uint64_t workspace_bytes = 0;
    std::vector<Stream> streams;
    size_t full_streams = 0;
    std::exception_ptr submit_error;
};

} // namespace attnkit_ggml
