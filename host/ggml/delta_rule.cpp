/* GGML_OP_GATED_DELTA_NET. Its tensors have their tokens outside their heads, and its result is the
 * output followed by the newest states. */
#include <attnkit/delta_rule.h>

#include <algorithm>
#include <cstring>

#include "operations.hpp"
#include "report.hpp"

namespace attnkit_ggml
{
namespace
{

/* More than applications give in one call. A plan for still more would take more workspace. */
constexpr int64_t least_max_length = 1 << 12;

struct Call {
    const ggml_tensor &q, &k, &v, &g, &beta, &state;
    const int64_t size, heads, tokens, sequences, saved_states;

    explicit Call(const ggml_tensor &node)
        : q(*node.src[0]), k(*node.src[1]), v(*node.src[2]), g(*node.src[3]), beta(*node.src[4]),
          state(*node.src[5]), size(v.ne[0]), heads(v.ne[1]), tokens(v.ne[2]), sequences(v.ne[3]),
          saved_states(node.op_params[0])
    {
    }
};

bool has_sizes(const ggml_tensor &tensor, std::initializer_list<int64_t> sizes)
{
    return std::equal(sizes.begin(), sizes.end(), tensor.ne);
}

void check_tensors(const ggml_tensor &node, const Call &call)
{
    check_is_known(node, 6, 1);
    if (call.saved_states < 1)
        throw Refusal("this ggml's delta rule has an older layout of its states");
    for (const ggml_tensor *tensor :
         {&node, &call.q, &call.k, &call.v, &call.g, &call.beta, &call.state})
        if (layout_of(*tensor).dtype != AK_F32)
            throw Refusal("a tensor of the delta rule is not f32");
    if (!has_sizes(call.k, {call.size, call.k.ne[1], call.tokens, call.sequences}) ||
        !ggml_are_same_shape(&call.q, &call.k))
        throw Refusal("the delta rule's Q and K differ in shape, or are shared by sequences");
    for (const ggml_tensor *gate : {&call.g, &call.beta})
        if (!has_sizes(*gate, {gate->ne[0], call.heads, call.tokens, call.sequences}))
            throw Refusal("the delta rule's gates have another shape than V");
}

/* All but the length. Plans for different batches share their kernels. */
ak_delta_rule_desc describe(const Call &call)
{
    ak_delta_rule_desc desc;
    std::memset(&desc, 0, sizeof desc); /* its bytes are a key */
    desc.struct_size = sizeof desc;
    desc.flags = AK_DELTA_RULE_BETA | AK_DELTA_RULE_TILED_HEADS | AK_DELTA_RULE_TRANSPOSED_STATE;
    if (call.g.ne[0] > 1)
        desc.flags |= AK_DELTA_RULE_CHANNEL_GATES;
    desc.dtype = AK_F32;
    desc.head_count = uint32_t(call.heads);
    desc.key_head_count = uint32_t(call.k.ne[1]);
    desc.head_size = uint32_t(call.size);
    desc.max_batch = power_of_two_for(call.sequences);
    return desc;
}

const Plan &plan(Device &device, const ggml_tensor &node)
{
    const Call call(node);
    check_tensors(node, call);
    ak_delta_rule_desc desc = describe(call);
    std::string key = "delta rule";
    key.append(reinterpret_cast<const char *>(&desc), sizeof desc);
    const auto planner = [&](Plan &made, uint32_t max_length) {
        desc.max_length = max_length;
        ak_plan *handle = nullptr;
        check(ak_delta_rule_plan(device.handle(), &desc, nullptr, &handle));
        made.adopt(handle, "delta rule, heads of " + std::to_string(desc.head_size));
    };
    return device.plan(key, std::max(call.tokens, least_max_length), planner);
}

const char *advantage_of_ggml(Session &session, const ggml_tensor &node)
{
    constexpr int64_t chunked_size = 128;
    const Call call(node);
    if (call.size == chunked_size && call.g.ne[0] == 1 && call.saved_states == 1 &&
        call.tokens >= session.backend->least_chunked_tokens())
        return "ggml has matrix units for this delta rule, and attnkit has not";
    return nullptr;
}

/* A dense part of the result, which starts after that many of its elements. */
ak_tensor part_of(const ak_tensor &result, int64_t start, std::initializer_list<int64_t> sizes)
{
    ak_tensor part = result;
    part.offset_bytes += sizeof(float) * uint64_t(start);
    std::copy(sizes.begin(), sizes.end(), part.sizes);
    for (int axis = GGML_MAX_DIMS - 1; axis > 0; axis--)
        part.strides[axis - 1] = part.strides[axis] * part.sizes[axis];
    return part;
}

void record(Session &session, const Plan &plan, const ggml_tensor &node)
{
    const Call call(node);
    const auto input = [&](const ggml_tensor &tensor) { return by_head(session.view(tensor)); };
    const ak_tensor q = input(call.q), k = input(call.k), v = input(call.v), g = input(call.g);
    const ak_tensor beta = input(call.beta), state = session.view(call.state);
    const ak_tensor result = session.view(node);
    const ak_tensor out =
        by_head(part_of(result, 0, {call.sequences, call.tokens, call.heads, call.size}));
    const ak_tensor states =
        part_of(result, ggml_nelements(&call.v),
                {call.saved_states * call.sequences, call.heads, call.size, call.size});
    ak_delta_rule_args args{};
    args.struct_size = sizeof args;
    args.q = &q;
    args.k = &k;
    args.v = &v;
    args.g = &g;
    args.beta = &beta;
    args.out = &out;
    args.state = &state;
    (call.saved_states > 1 ? args.history : args.final_state) = &states;
    session.record(plan, [&](ak_stream *stream, ak_buffer *workspace) {
        args.workspace = workspace;
        return ak_delta_rule_run(stream, plan.handle.get(), &args);
    });
}

} // namespace

const Operation delta_rule = {GGML_OP_GATED_DELTA_NET, plan, advantage_of_ggml, record};

} // namespace attnkit_ggml
