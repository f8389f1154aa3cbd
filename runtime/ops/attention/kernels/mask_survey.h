/* Reads a mask once ahead of attention, so that a step which it hides is skipped, and one which it
 * leaves alone costs what it does without a mask. mask_steps.h has the result.
 *
 * A group takes 32 steps of one tile. A thread looks down units of 16 bytes, a few rows at a time.
 */
#include "runtime/ops/attention/kernels/attention_tile.h"

#define ELEMENT_BYTES (MASK_DTYPE == DTYPE_BOOL ? 1u : MASK_DTYPE == DTYPE_F32 ? 4u : 2u)
#define UNIT_KEYS (SURVEY_UNIT_BYTES / ELEMENT_BYTES)
#define HIDDEN_WORD                          \
    (MASK_DTYPE == DTYPE_BOOL  ? 0u          \
     : MASK_DTYPE == DTYPE_F32 ? 0xFF800000u \
     : MASK_DTYPE == DTYPE_F16 ? 0xFC00FC00u \
                               : 0xFF80FF80u)

STRUCT(group_memory)
{
    uint shown_steps;
    uint changed_steps;
};

STRUCT(thread_state)
{
    attention_tile tile;
    uint4 shown; /* not 0 if any element so far shows its key */
    uint4 changed;
};

DECLARE_STATE();

/* Keys past the last repeat it. */
FUNCTION uint gather_word(CONTEXT, uint64_t row, uint key)
{
    uint word = 0u;
    UNROLLED_FOR (uint i = 0u; i < 4u / ELEMENT_BYTES; i++) {
        uint64_t address = row + smaller(key + i, args.kv_len - 1u) * ELEMENT_BYTES;
        uint bits = ELEMENT_BYTES == 1u   ? load_u8(address)
                    : ELEMENT_BYTES == 2u ? load_u16(address)
                                          : load_u32(address);
        word |= bits << 8u * ELEMENT_BYTES * i;
    }
    return word;
}

FUNCTION void look_at_unit(CONTEXT, uint index, uint key, bool aligned)
{
    attention_row query = locate_row(PASS, self.tile, smaller(index, self.tile.row_count - 1u));
    uint64_t row = address_of_mask_row(PASS, query);
    uint4 words = aligned ? load_u32x4(row + key * ELEMENT_BYTES)
                          : make_uint4(gather_word(PASS, row, key),
                                       gather_word(PASS, row, key + UNIT_KEYS / 4u),
                                       gather_word(PASS, row, key + UNIT_KEYS / 2u),
                                       gather_word(PASS, row, key + UNIT_KEYS / 4u * 3u));
    self.shown |= words ^ HIDDEN_WORD;
#if MASK_DTYPE == DTYPE_BOOL
    self.changed |= (words - 0x01010101u) & ~words & 0x80808080u; /* a byte of 0 */
#else
    self.changed |= words & (ELEMENT_BYTES == 2u ? 0x7FFF7FFFu : 0x7FFFFFFFu);
#endif
}

FUNCTION bool any_bit(uint4 words)
{
    return (words.x | words.y | words.z | words.w) != 0u;
}

FUNCTION void survey(CONTEXT, uint group)
{
    tensor_view mask = args.views[VIEW_MASK];
    uint head_tiles = mask.head_stride == 0u ? 1u : args.head_tile_count;
    uint word = group % args.survey_words;
    uint row_tile = group / args.survey_words % args.row_tile_count;
    uint plane = group / args.survey_words / args.row_tile_count;
    self.tile = place_tile(PASS, describe_plain_sequence(PASS, plane / head_tiles),
                           plane % head_tiles, row_tile);
    if (thread_index() == 0u) {
        scratch.shown_steps = 0u;
        scratch.changed_steps = 0u;
    }
    group_barrier();

    /* Where the heads share their rows of the mask, one of each query is enough. */
    uint stride = mask.head_stride == 0u ? args.tile_heads : 1u;
    uint row_count = mask.head_stride == 0u && mask.row_stride == 0u
                         ? 1u
                         : DIVIDE_UP(self.tile.row_count - 1u, stride) + 1u;
    uint first_key = word * 32u * args.survey_step_keys;
    uint unit_count =
        DIVIDE_UP(smaller(args.kv_len - first_key, 32u * args.survey_step_keys), UNIT_KEYS);
    uint shown_steps = 0u;
    uint changed_steps = 0u;
    KEPT_FOR (uint item = thread_index(); item < unit_count * DIVIDE_UP(row_count, SURVEY_ROWS);
              item += GROUP_THREADS) {
        uint place = item % unit_count * UNIT_KEYS;
        uint first_row = item / unit_count * SURVEY_ROWS;
        self.shown = make_uint4(0u, 0u, 0u, 0u);
        self.changed = self.shown;
        if (CALL_IS(CALL_MASK_ALIGNED) && first_key + place + UNIT_KEYS <= args.kv_len) {
            UNROLLED_FOR (uint i = 0u; i < SURVEY_ROWS; i++)
                look_at_unit(PASS, (first_row + i) * stride, first_key + place, true);
        } else {
            KEPT_FOR (uint i = first_row; i < smaller(first_row + SURVEY_ROWS, row_count); i++)
                look_at_unit(PASS, i * stride, first_key + place, false);
        }
        uint steps = (2u << (place + UNIT_KEYS - 1u) / args.survey_step_keys) -
                     (1u << place / args.survey_step_keys);
        shown_steps |= any_bit(self.shown) ? steps : 0u;
        changed_steps |= any_bit(self.changed) ? steps : 0u;
    }
    shared_or(scratch.shown_steps, shown_steps);
    shared_or(scratch.changed_steps, changed_steps);
    group_barrier();
    if (thread_index() == 0u) {
        uint64_t bits = survey_of_tile(PASS, self.tile.batch, plane % head_tiles, row_tile);
        store_u32(bits + word * 4u, scratch.shown_steps);
        store_u32(CHANGED_STEPS(bits) + word * 4u, scratch.changed_steps);
    }
}

DEFINE_ENTRY(survey)
