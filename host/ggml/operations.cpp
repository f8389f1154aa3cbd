#include "operations.hpp"

#include <algorithm>

#include "report.hpp"

namespace attnkit_ggml
{

void check_is_known(const ggml_tensor &node, size_t input_count, size_t parameter_count)
{
    const auto is_set = [](auto value) { return bool(value); };
    if (std::any_of(node.src + input_count, std::end(node.src), is_set) ||
        std::any_of(node.op_params + parameter_count, std::end(node.op_params), is_set))
        throw Refusal(std::string(ggml_op_name(node.op)) +
                      " has an input or a parameter that attnkit does not know");
}

const Operation *operation_of(const ggml_tensor &node)
{
    for (const Operation *operation : {&attention, &delta_rule})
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

bool serve(Session &session, ggml_cgraph &graph, int index)
{
    const ggml_tensor &node = session.enter(graph, index);
    const Operation &operation = *operation_of(node);
    try {
        const char *advantage = operation.advantage_of_ggml(session, node);
        if (advantage && session.backend->has_kernel(node)) {
            count_left(advantage);
            return false;
        }
        operation.record(session, operation.plan(session.device, node), node);
        count(Event::served);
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
