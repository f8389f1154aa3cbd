/* GGML_OP_FLASH_ATTN_EXT. Q, K, V and the mask are attnkit's with their axes reversed, and the
 * result has its tokens outside its heads. */
#include <algorithm>
#include <cmath>
#include <cstring>

#include "operations.hpp"
#include "report.hpp"

namespace attnkit_ggml
{
namespace
{

/* llama.cpp shows its longest call while it loads. For an application that does not, this is long
 * enough that a growing cache seldom needs a second plan. */
constexpr int64_t least_max_length = 1 << 16;

/* Past this, tiles are faster, because their rows share the loads of K and V. */
constexpr int64_t most_short_keys = 1024;

/* The tensors and numbers of a node. */
struct Call {
    const ggml_tensor &q, &k, &v;
    const ggml_tensor *mask, *sinks;
    struct {
        float scale, max_bias, softcap;
        int32_t precision;
        int32_t most_visible_keys; /* a promise about the mask; 0: none */
    } params{};

    explicit Call(const ggml_tensor &node)
        : q(*node.src[0]), k(*node.src[1]), v(*node.src[2]), mask(node.src[3]), sinks(node.src[4])
    {
        std::memcpy(&params, node.op_params, sizeof params);
    }

    int64_t q_len() const
    {
        return q.ne[1];
    }

    int64_t kv_len() const
    {
        return k.ne[1];
    }
};

void check_tensors(const ggml_tensor &node, const Call &call)
{
    /* Pages of one key could serve these. But llama.cpp would then give them in place of a plain
     * mask, even for one sequence, and that is slower than stock. */
    if (node.src[5])
        throw Refusal("the attention has lists of rows");
    check_is_known(node, 5, sizeof Call::params / sizeof(int32_t));
    for (const ggml_tensor *tensor : {&node, &call.q, &call.k, &call.v})
        layout_of(*tensor);
    if (node.type != GGML_TYPE_F32 || call.q.type != GGML_TYPE_F32 ||
        (call.sinks && call.sinks->type != GGML_TYPE_F32))
        throw Refusal("Q, the sinks or the result is not f32");
    if (!std::equal(call.k.ne + 1, std::end(call.k.ne), call.v.ne + 1))
        throw Refusal("K and V differ in their length, heads or batch");
    if (call.mask && (call.mask->ne[0] < call.kv_len() || call.mask->ne[1] < call.q_len()))
        throw Refusal("the mask is smaller than the call");
    for (const ggml_tensor *cache : {&call.k, &call.v})
        if (dtype_of(*cache) == AK_F8_E4M3 &&
            (cache->view_offs | cache->nb[1] | cache->nb[2] | cache->nb[3]) % 8)
            throw Refusal("the rows of an f8_e4m3 cache are not on 8-byte boundaries");
}

bool is_tiled(const Call &call, int axis)
{
    return call.mask && call.mask->ne[axis] != 1 && call.mask->ne[axis] != call.q.ne[axis];
}

/* All but the lengths. */
ak_attention_desc describe(const Call &call)
{
    ak_attention_desc desc;
    std::memset(&desc, 0, sizeof desc); /* its bytes are a key */
    desc.struct_size = sizeof desc;
    desc.flags = AK_ATTENTION_ROUND_Q | AK_ATTENTION_SCALE_SET;
    if (call.mask && call.params.max_bias > 0)
        desc.flags |= AK_ATTENTION_MASK_FACTORS;
    if (is_tiled(call, 2) || is_tiled(call, 3))
        desc.flags |= AK_ATTENTION_TILED_MASK;
    desc.dtype = AK_F32;
    desc.k_dtype = dtype_of(call.k);
    desc.v_dtype = dtype_of(call.v);
    desc.mask_dtype = call.mask ? dtype_of(*call.mask) : 0;
    desc.head_count = uint32_t(call.q.ne[2]);
    desc.kv_head_count = uint32_t(call.k.ne[2]);
    desc.head_size = uint32_t(call.k.ne[0]);
    desc.value_head_size = uint32_t(call.v.ne[0]);
    desc.scale = call.params.scale;
    desc.softcap = call.params.softcap;
    return desc;
}

/* ALiBi's slopes. Past the largest power of two, the heads take every other slope of the next. */
std::vector<float> mask_factors(uint32_t head_count, float max_bias)
{
    const double whole = std::exp2(std::floor(std::log2(head_count)));
    std::vector<float> factors(head_count);
    for (uint32_t head = 0; head < head_count; head++) {
        const double steps = head < whole ? head + 1 : head - whole + 0.5;
        factors[head] = float(std::exp2(-max_bias * steps / whole));
    }
    return factors;
}

/* A call ends sooner with groups for each row than in tiles, as long as one wave of groups takes it
 * in one step each. A step is 256 keys, or fewer of a head over 128. */
bool is_short(const Device &device, const Call &call)
{
    const int64_t size = std::max({call.k.ne[0], call.v.ne[0], int64_t(128)});
    const int64_t steps = (call.kv_len() * size - 1) / (int64_t(256) * 128) + 1;
    return call.kv_len() <= most_short_keys &&
           ggml_nrows(&call.q) * steps <= device.facts.compute_units;
}

/* Null where no call is short, or where the kernel does not suit the heads or the device. */
std::unique_ptr<Plan> plan_short_calls(const Device &device, ak_attention_desc desc)
{
    desc.max_q_len = device.facts.compute_units / desc.head_count;
    desc.max_kv_len = most_short_keys;
    if (desc.max_q_len == 0)
        return nullptr;
    const ak_plan_options options = {sizeof options, 0, "portable", "direct_threads=512"};
    ak_plan *handle = nullptr;
    const ak_status status = ak_attention_plan(device.handle(), &desc, &options, &handle);
    if (status == AK_ERROR_UNSUPPORTED) {
        inform(ak_last_error());
        return nullptr;
    }
    check(status);
    auto made = std::make_unique<Plan>();
    made->adopt(handle, "attention, for short calls");
    return made;
}

const Plan &plan(Device &device, const ggml_tensor &node)
{
    const Call call(node);
    check_tensors(node, call);
    ak_attention_desc desc = describe(call);
    std::string key = "attention";
    key.append(reinterpret_cast<const char *>(&desc), sizeof desc);
    key.append(reinterpret_cast<const char *>(&call.params.max_bias), sizeof(float));
    const auto planner = [&](Plan &made, uint32_t max_length) {
        desc.max_q_len = desc.max_kv_len = max_length;
        ak_plan *handle = nullptr;
        check(ak_attention_plan(device.handle(), &desc, nullptr, &handle));
        made.adopt(handle, "attention, heads of " + std::to_string(desc.head_size) + " in " +
                               ggml_type_name(call.k.type));
        made.for_short_calls = plan_short_calls(device, desc);
        if (desc.flags & AK_ATTENTION_MASK_FACTORS) {
            const std::vector<float> factors = mask_factors(desc.head_count, call.params.max_bias);
            made.constants = device.allocate(factors.size() * sizeof(float), factors.data());
        }
    };
    return device.plan(key, std::max({call.q_len(), call.kv_len(), least_max_length}), planner);
}

const char *advantage_of_ggml(Session &session, const ggml_tensor &node)
{
    const Call call(node);
    constexpr int64_t long_cache = 4096, few_queries = 8, many_scores = 1 << 17;
    const int64_t visible = call.params.most_visible_keys;
    if (visible > 0 && call.q_len() <= few_queries &&
        call.kv_len() >= std::max(long_cache, 4 * visible))
        return "ggml gathers the few keys of a sparse mask";
    if (session.device.matrix_units == MatrixUnits::used &&
        call.q_len() * call.kv_len() >= many_scores &&
        std::strcmp(plan(session.device, node).info.variant, "matrix") != 0)
        return "ggml has matrix units for this prompt, and attnkit has not";
    return nullptr;
}

ak_tensor head_vector(ak_buffer *buffer, uint64_t offset_bytes, const Call &call)
{
    return {sizeof(ak_tensor), AK_F32, buffer, offset_bytes, 1, {call.q.ne[2]}, {1}};
}

bool has_same_mask(const Call &call, const ggml_tensor *earlier_node)
{
    if (!earlier_node)
        return false;
    const Call earlier(*earlier_node);
    return earlier.mask == call.mask && ggml_are_same_shape(&earlier.q, &call.q) &&
           ggml_are_same_shape(&earlier.k, &call.k);
}

void record(Session &session, const Plan &plan, const ggml_tensor &node)
{
    const Call call(node);
    const Plan &chosen =
        plan.for_short_calls && is_short(session.device, call) ? *plan.for_short_calls : plan;
    ak_tensor q = session.view(call.q), k = session.view(call.k), v = session.view(call.v);
    ak_tensor out = by_head(session.view(node)), mask, sinks;
    const ak_tensor factors = head_vector(plan.constants.get(), 0, call);
    ak_attention_args args{};
    args.struct_size = sizeof args;
    args.q = &q;
    args.k = &k;
    args.v = &v;
    args.out = &out;
    args.mask_factors = plan.constants ? &factors : nullptr;
    if (call.mask) {
        mask = session.view(*call.mask);
        mask.sizes[2] = call.q_len(); /* an application may pad it */
        mask.sizes[3] = call.kv_len();
        args.mask = &mask;
        args.flags = has_same_mask(call, session.predecessor(chosen, *call.mask))
                         ? AK_ATTENTION_SAME_MASK
                         : 0;
    }
    if (call.sinks) {
        sinks = session.view(*call.sinks);
        sinks = head_vector(sinks.buffer, sinks.offset_bytes, call);
        args.sinks = &sinks;
    }
    session.record(chosen, [&](ak_stream *stream, ak_buffer *workspace) {
        args.workspace = workspace;
        return ak_attention_run(stream, chosen.handle.get(), &args);
    });
    if (&chosen != &plan)
        count(Event::short_call);
    if (args.flags)
        count(Event::same_mask);
}

} // namespace

const Operation attention = {GGML_OP_FLASH_ATTN_EXT, plan, advantage_of_ggml, record};

} // namespace attnkit_ggml
