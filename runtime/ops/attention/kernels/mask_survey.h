/* Reads a mask once ahead of attention, so that a causal or padding mask costs little more than
 * the flag would. For each tile of rows it finds the keys outside which the mask hides everything,
 * and a run inside which it changes nothing. Tiles that share a broadcast mask share the answer.
 *
 * A group takes one tile. Each thread looks down four columns at a time. */
#include "runtime/ops/attention/kernels/attention_softmax.h"

#define SOME_VISIBLE 1u
#define SOME_CHANGED 2u
#define ROWS_IN_FLIGHT 8u

/* In vectors of four keys. */
STRUCT(findings)
{
    uint visible_begin;
    uint visible_end;
    uint neutral_begin;
    uint neutral_end;
    uint neutral_count;
};

STRUCT(group_memory)
{
    findings threads[GROUP_THREADS];
};

STRUCT(thread_state)
{
    findings found;
};

DECLARE_STATE();

FUNCTION uint classify(float addend)
{
    return (is_minus_infinity(addend) ? 0u : SOME_VISIBLE) |
           ((bits_of(addend) << 1) == 0u ? 0u : SOME_CHANGED);
}

FUNCTION uint classify_vector(CONTEXT, uint64_t row, uint key, bool aligned)
{
#if MASK_DTYPE == DTYPE_BOOL
    uint bytes = 0u;
    if (aligned) {
        bytes = load_u32(row + key);
    } else {
        UNROLLED_FOR (uint i = 0u; i < 4u; i++)
            bytes |= load_u8(row + smaller(key + i, args.kv_len - 1u)) << (8u * i);
    }
    bool has_zero_byte = ((bytes - 0x01010101u) & ~bytes & 0x80808080u) != 0u;
    return (bytes != 0u ? SOME_VISIBLE : 0u) | (has_zero_byte ? SOME_CHANGED : 0u);
#else
    /* Zeros past the end count as visible, which at worst spares no step. */
    float4 addends = load_four(row, key, args.kv_len, MASK_DTYPE, aligned);
    return classify(addends.x) | classify(addends.y) | classify(addends.z) | classify(addends.w);
#endif
}

FUNCTION uint classify_columns(CONTEXT, uint64_t first_row, uint row_count, uint key, bool aligned)
{
    uint seen = 0u;
    KEPT_FOR (uint first = 0u; first < row_count; first += ROWS_IN_FLIGHT) {
        UNROLLED_FOR (uint i = 0u; i < ROWS_IN_FLIGHT; i++) {
            uint64_t row = first_row + to_u64(smaller(first + i, row_count - 1u)) *
                                           args.views[VIEW_MASK].row_stride;
            seen |= classify_vector(PASS, row, key, aligned);
        }
    }
    return seen;
}

FUNCTION void add_findings(CONTEXT, findings more)
{
    self.found.visible_begin = min(self.found.visible_begin, more.visible_begin);
    self.found.visible_end = max(self.found.visible_end, more.visible_end);
    self.found.neutral_begin = min(self.found.neutral_begin, more.neutral_begin);
    self.found.neutral_end = max(self.found.neutral_end, more.neutral_end);
    self.found.neutral_count += more.neutral_count;
}

FUNCTION findings findings_of(uint vector, uint seen, uint vector_count)
{
    bool visible = (seen & SOME_VISIBLE) != 0u;
    bool neutral = (seen & SOME_CHANGED) == 0u;
    findings found = {visible ? vector : vector_count, visible ? vector + 1u : 0u,
                      neutral ? vector : vector_count, neutral ? vector + 1u : 0u,
                      neutral ? 1u : 0u};
    return found;
}

FUNCTION void survey(CONTEXT, uint group)
{
    tensor_view mask = args.views[VIEW_MASK];
    uint head_count = mask.head_stride == 0u ? 1u : args.head_count;
    uint plane = group / args.row_tile_count;
    uint first_query = group % args.row_tile_count * args.tile_rows;
    uint row_count = mask.row_stride == 0u ? 1u : smaller(args.q_len - first_query, args.tile_rows);
    uint64_t first_row = row_address(mask, plane / head_count, plane % head_count, first_query);
    uint vector_count = DIVIDE_UP(args.kv_len, 4u);

    self.found = findings_of(0u, SOME_CHANGED, vector_count);
    KEPT_FOR (uint vector = thread_index(); vector < vector_count; vector += GROUP_THREADS) {
        uint seen = CALL_IS(CALL_MASK_ALIGNED)
                        ? classify_columns(PASS, first_row, row_count, 4u * vector, true)
                        : classify_columns(PASS, first_row, row_count, 4u * vector, false);
        add_findings(PASS, findings_of(vector, seen, vector_count));
    }
    scratch.threads[thread_index()] = self.found;
    group_barrier();
    if (thread_index() == 0u) {
        for (uint other = 1u; other < GROUP_THREADS; other++)
            add_findings(PASS, scratch.threads[other]);
        findings found = self.found;
        bool is_one_run = found.neutral_begin + found.neutral_count == found.neutral_end;
        store_u32x4(args.views[VIEW_WORKSPACE].address + args.survey_offset + group * SURVEY_BYTES,
                    make_uint4(found.visible_begin, found.visible_end, found.neutral_begin,
                               is_one_run ? found.neutral_end : 0u) *
                        4u);
    }
}

DEFINE_ENTRY(survey)
