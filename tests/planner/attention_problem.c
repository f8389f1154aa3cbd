#include "ops/attention/entry.h"
#include "planner/attention.h"
#include "support/random.h"

uint32_t device_length(const device_lengths *source, uint32_t index)
{
    uint64_t bits = random_bits(source->key, index);
    uint64_t typical = source->typical;
    if (typical == 0) {
        return (uint32_t)(bits % (source->most + 1));
    }
    /* Sequences of 0 to twice the typical length. */
    uint64_t lead = bits % 3 == 0 ? typical * (bits >> 8 & 1) : (bits >> 8) % (typical + 1);
    return source->gap + (index == 0 ? 0 : (uint32_t)((index - 1) * typical + lead));
}

uint32_t survey_word(uint64_t address)
{
    uint64_t bits = random_bits(address, 0);
    return bits % 4 == 0 ? 0 : bits % 4 == 1 ? UINT32_MAX : (uint32_t)(bits >> 32);
}

true_sequence sequence_of(const attention_problem *problem, uint32_t batch)
{
    const ak_attention_call *call = &problem->call;
    true_sequence one = {
        .q_len = call->q_len, .kv_len = call->kv_len, .kv_room = call->kv_capacity};
    if (problem->is_packed) {
        one.q_start = device_length(&problem->q_starts, batch);
        one.q_len = device_length(&problem->q_starts, batch + 1) - one.q_start;
        one.k_start = device_length(&problem->k_starts, batch);
        one.kv_len = one.kv_room = device_length(&problem->k_starts, batch + 1) - one.k_start;
    }
    if (call->operands[VIEW_KV_LENS].buffer) {
        int64_t room = problem->is_packed ? one.kv_len : call->kv_room;
        one.kv_len = device_length(&problem->kv_lens, batch);
        one.is_broken = one.kv_len > room;
        one.kv_len = one.is_broken ? 0 : one.kv_len;
    }
    one.offset = call->has_offset ? call->offset : one.kv_len - one.q_len;
    return one;
}

true_sequence owner_of(const attention_problem *problem, uint32_t batch, uint32_t start,
                       uint32_t row_count, bool owns_keys)
{
    const ak_attention_call *call = &problem->call;
    const device_lengths *starts = owns_keys ? &problem->k_starts : &problem->q_starts;
    int64_t first = device_length(starts, 0), last = device_length(starts, call->batch_count);
    if (!problem->is_packed || row_count == 0 || (start >= first && start < last)) {
        return sequence_of(problem, batch);
    }
    span gap = start < first ? (span){0, first}
                             : (span){last, owns_keys ? call->kv_capacity : call->q_len};
    true_sequence one = {.q_start = gap.first, .q_len = gap.end - gap.first};
    if (owns_keys) {
        one = (true_sequence){.k_start = gap.first, .kv_room = gap.end - gap.first};
    }
    one.offset = call->has_offset ? call->offset : -one.q_len;
    return one;
}

bool loops_allow(const draw *one, const ak_attention_tiling *tiling, uint64_t step_count)
{
    uint32_t limit = one->target.profile.max_loop_iterations;
    return !limit || step_count * tiling->step_iterations <= limit;
}

static uint32_t draw_cache_type(draw *one, uint32_t *head_size)
{
    uint32_t dtype = (uint32_t)PICK(&one->source, 0, 0, 0, 0, 0, AK_F32, AK_Q8_0,
                                    roll(&one->source, AK_Q4_0, AK_F8_E4M3));
    *head_size = dtype >= AK_Q8_0 ? (uint32_t)ak_round_up(*head_size, dtype == AK_F8_E4M3 ? 8 : 32)
                                  : *head_size;
    return dtype;
}

static void draw_features(draw *one, bool is_backward, ak_attention_desc *desc)
{
    dice *source = &one->source;
    desc->dtype = draw_float_type(one);
    desc->head_size = (uint32_t)roll_size(source, 1, AK_MAX_HEAD_SIZE);
    desc->value_head_size = (uint32_t)roll_size(source, 1, AK_MAX_HEAD_SIZE);
    if (one_in(source, 4)) {
        desc->head_size = desc->value_head_size = (uint32_t)PICK(source, 64, 128, 256, 576);
    }
    if (!is_backward) {
        desc->k_dtype = draw_cache_type(one, &desc->head_size);
        desc->v_dtype = draw_cache_type(one, &desc->value_head_size);
    }
    desc->flags = (uint32_t)roll(source, 0, AK_ATTENTION_CAUSAL | AK_ATTENTION_ALIBI);
    desc->flags |= one_in(source, 3) ? AK_ATTENTION_PACKED : 0;
    if (!(desc->flags & AK_ATTENTION_PACKED)) {
        desc->mask_dtype = (uint32_t)PICK(source, 0, 0, AK_BOOL, AK_F16, AK_F32);
        desc->page_size = !is_backward && one_in(source, 4) ? draw_extent(one, 64, 4096) : 0;
    }
    desc->softcap = one_in(source, 4) ? 30 : 0;
    desc->dropout = one_in(source, 6) ? 0.1F : 0;
    desc->window_left = one_in(source, 3) ? (int32_t)draw_extent(one, 500, INT32_MAX) : -1;
    desc->window_right = one_in(source, 3) ? (int32_t)draw_extent(one, 500, INT32_MAX) : -1;
    uint32_t group_size = draw_extent(one, 5, 65536);
    desc->kv_head_count = draw_extent(one, 2, 65536 / group_size);
    desc->head_count = desc->kv_head_count * group_size;
}

/* Both gaps fit in what the last sequence leaves of its typical length. */
static uint32_t draw_gap(draw *one, const device_lengths *starts, uint32_t batch_count)
{
    uint32_t spare = starts->typical * batch_count - device_length(starts, batch_count);
    return one_in(&one->source, 2) ? 0 : (uint32_t)roll(&one->source, 0, spare / 2);
}

static void draw_packed_lengths(draw *one, uint32_t most_queries, attention_problem *problem)
{
    ak_attention_call *call = &problem->call;
    call->batch_count = draw_extent(one, 5, AK_MIN(most_queries, AK_MAX_LENGTH / 2));
    uint32_t most_keys = AK_MAX_LENGTH / 2 / call->batch_count;
    problem->q_starts.typical =
        draw_extent(one, 100, AK_MIN(most_keys, most_queries / call->batch_count));
    problem->k_starts.typical = draw_extent(one, 1000, most_keys);
    problem->desc.max_q_len = 2 * problem->q_starts.typical;
    problem->desc.max_kv_len = 2 * problem->k_starts.typical;
    problem->q_starts.gap = draw_gap(one, &problem->q_starts, call->batch_count);
    problem->k_starts.gap = draw_gap(one, &problem->k_starts, call->batch_count);
    call->q_len = device_length(&problem->q_starts, call->batch_count) + problem->q_starts.gap;
    call->kv_len = device_length(&problem->k_starts, call->batch_count) + problem->k_starts.gap;
    call->kv_capacity = call->kv_room = call->kv_len;
    problem->desc.max_query_count = AK_MAX(call->q_len, 1);
}

static uint32_t draw_up_to(draw *one, uint32_t least, uint32_t most)
{
    return one_in(&one->source, 2) ? most : (uint32_t)roll_size(&one->source, least, most);
}

static void draw_padded_lengths(draw *one, uint32_t most_queries, attention_problem *problem)
{
    ak_attention_desc *desc = &problem->desc;
    ak_attention_call *call = &problem->call;
    desc->max_q_len = draw_extent(one, 200, AK_MIN(most_queries, AK_MAX_LENGTH));
    desc->max_kv_len = draw_extent(one, 3000, AK_MAX_LENGTH);
    desc->min_q_len = one_in(&one->source, 2) ? 0 : draw_up_to(one, 0, desc->max_q_len);
    call->q_len = draw_up_to(one, desc->min_q_len, desc->max_q_len);
    call->kv_capacity = draw_up_to(one, 0, desc->max_kv_len);
    call->kv_room = call->kv_capacity;
    call->kv_len = draw_up_to(one, 0, call->kv_capacity);
    call->batch_count = draw_extent(one, 3, most_queries / desc->max_q_len);
    desc->max_query_count = (uint64_t)call->batch_count * desc->max_q_len;
}

bool draw_attention_problem(draw *one, bool is_backward, attention_problem *problem)
{
    dice *source = &one->source;
    ak_attention_call *call = &problem->call;
    *problem = (attention_problem){.desc.struct_size = sizeof problem->desc};
    problem->kv_lens.key = roll_bits(source);
    problem->q_starts.key = roll_bits(source);
    problem->k_starts.key = roll_bits(source);
    draw_features(one, is_backward, &problem->desc);
    problem->is_packed = problem->desc.flags & AK_ATTENTION_PACKED;
    uint32_t most_queries = INT32_MAX / (is_backward ? problem->desc.head_count : 1);
    (problem->is_packed ? draw_packed_lengths : draw_padded_lengths)(one, most_queries, problem);

    for (uint32_t view = 0; view < BACKWARD_VIEW_COUNT; view++) {
        bool is_optional = view == VIEW_KV_LENS || view == VIEW_DSINKS;
        if (!is_optional || one_in(source, 2)) {
            call->operands[view] = operand_numbered(view);
        }
    }
    problem->kv_lens.most = draw_up_to(one, 0, problem->desc.max_kv_len);
    call->operands[VIEW_KV_LENS].offset_bytes = (uintptr_t)&problem->kv_lens;
    call->operands[VIEW_Q_STARTS].offset_bytes = (uintptr_t)&problem->q_starts;
    call->operands[VIEW_K_STARTS].offset_bytes = (uintptr_t)&problem->k_starts;
    for (size_t axis = 0; axis < 3; axis++) {
        call->operands[VIEW_MASK].stride_bytes[axis] = (uint64_t)PICK(source, 0, 64);
    }
    call->mask_key_stride = !one_in(source, 8);
    call->has_offset = one_in(source, 3);
    if (call->has_offset) {
        call->offset = (int32_t)draw_extent(one, 500, AK_MAX_LENGTH);
        call->offset *= (int32_t)PICK(source, -1, 0, 1);
    }
    ak_attention_desc given = problem->desc;
    return ak_attention_read_desc(&given, &problem->desc) == AK_OK || FAIL("%s", ak_last_error());
}
