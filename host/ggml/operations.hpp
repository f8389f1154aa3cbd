/* The nodes that attnkit takes over. One more needs a file like attention.cpp, a row in
 * operations.cpp, and a hook at ggml's call of its own kernel in cmake/attnkit-ggml.cmake. */
#pragma once

#include "session.hpp"

namespace attnkit_ggml
{

/* The functions may throw a Refusal. */
struct Operation {
    ggml_op op;
    /* Sees a node that may have no memory yet. It refuses all that `record` would find wrong with
     * the node, since ggml may have no kernel to fall back on. */
    const Plan &(*plan)(Device &device, const ggml_tensor &node);
    /* Why ggml's kernel would be the faster by design, or null. It is asked at every call. */
    const char *(*advantage_of_ggml)(Session &session, const ggml_tensor &node);
    void (*record)(Session &session, const Plan &plan, const ggml_tensor &node);
};

extern const Operation attention, delta_rule;

/* Refuses a node with more inputs or words of parameters, which a later ggml may have added. */
void check_is_known(const ggml_tensor &node, size_t input_count, size_t parameter_count);

/* Null for a node of another kind, which the functions below do not take. */
const Operation *operation_of(const ggml_tensor &node);

/* Whether attnkit can serve the node. This is where kernels are compiled. */
bool prepare(Device &device, const ggml_tensor &node);

/* Whether the graph's node was recorded. If not, ggml has a kernel for it and must record that. */
bool serve(Session &session, ggml_cgraph &graph, int index);

} // namespace attnkit_ggml
