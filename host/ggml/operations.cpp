#include "operations.hpp"

#include "report.hpp"

namespace attnkit_ggml
{

const Operation *operation_of(const ggml_tensor &node)
{
    for (const Operation *operation : {&attention})
        if (operation->op == node.op)
            return operation;
    return nullptr;
}

bool prepare(Device &device, const ggml_tensor &node)
{

    if (ggml_is_empty(&node))
        return false;
    try {
        operation_of(node)->plan(device, node);
        return true;
    } catch (const Refusal &refusal) {
        warn_once(std::string("left to ggml: ") + refusal.what());
        return false;
    }
}

bool serve(Session &session, const ggml_tensor &node)
{
    const Operation &operation = *operation_of(node);
    try {
        operation.record(session, operation.plan(session.device, node), node);
        count_served();
        return true;
    } catch (const Refusal &refusal) {
        /* After `prepare`, only a lack of memory gets here, for which ggml throws too. */
        if (!session.backend->has_kernel(node))
            throw;
        count_left(refusal.what());
        return false;
    }
}

} // namespace attnkit_ggml
