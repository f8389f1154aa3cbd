#include "ops/attention/matrix.h"

#include "base/arithmetic.h"
#include "base/dtype.h"

enum {
    WINDOW_KEYS = 8192, /* the most of a page table that local memory holds */
    WINDOW_PAGES = 128,
    LINE_PIECES = 8,     /* threads along a row read a cache line together */
    MOST_PART_DIMS = 288 /* of Q, which shares the registers with the output */
};

ak_status ak_attention_operand_dtypes(const ak_attention_desc *desc, ak_operand_dtypes *dtypes)
{
    if (desc->dtype == AK_F32 && !(desc->flags & AK_ATTENTION_ROUND_Q))
        return ak_fail(AK_ERROR_UNSUPPORTED, "matrix units take f16 or bf16, and Q is f32");
    const uint32_t stored[] = {desc->k_dtype, desc->v_dtype};
    uint32_t taken[2];
    for (size_t i = 0; i < AK_COUNT(stored); i++) {
        taken[i] = desc->dtype != AK_F32 ? desc->dtype : stored[i] == AK_BF16 ? AK_BF16 : AK_F16;
        if (stored[i] != taken[i] && !ak_dtype_is_quantised(stored[i]))
            return ak_fail(AK_ERROR_UNSUPPORTED,
                           "matrix units need %s %s or quantised; it is %s and Q is %s",
                           i ? "V" : "K", desc->dtype == AK_F32 ? "of 16 bits" : "of Q's type",
                           ak_dtype_name(stored[i]), ak_dtype_name(desc->dtype));
    }
    *dtypes = (ak_operand_dtypes){taken[0], taken[1]};
    return AK_OK;
}

uint32_t ak_matrix_column_parts(const ak_attention_desc *desc, uint32_t value_dims)
{
    return ak_next_power_of_two((uint32_t)AK_MAX(ak_divide_up(desc->value_head_size, value_dims),
                                                 ak_divide_up(desc->head_size, MOST_PART_DIMS)));
}

/* What the kernel makes of the wishes. */
typedef struct shape {
    uint32_t parts, threads, staged_rows;
    uint32_t depths, register_depths, out_blocks; /* of one part */
    bool takes_turns;
    uint32_t turn_depths;
} shape;

static shape shape_of(const ak_attention_desc *desc, ak_attention_phase phase,
                      const ak_matrix_tiles *t)
{
    shape s = {.parts = ak_matrix_column_parts(desc, t->value_dims)};
    const uint32_t subgroups = (uint32_t)ak_round_up(t->subgroups, s.parts);
    s.threads = subgroups * t->lane_count;
    s.staged_rows = subgroups * t->row_blocks * t->block_rows;
    s.depths = (uint32_t)ak_divide_up(desc->head_size, (uint64_t)s.parts * t->block_depth);
    s.register_depths = t->register_dims * s.parts >= desc->head_size
                            ? s.depths
                            : t->register_dims / t->block_depth;
    s.out_blocks =
        (uint32_t)ak_divide_up(desc->value_head_size, (uint64_t)s.parts * t->block_columns);
    s.takes_turns = phase == AK_DECODE && s.parts == 1;
    s.turn_depths = t->keys / t->block_depth;
    /* Longer turns rescale less often, and shorter ones give work to more subgroups. */
    if (s.takes_turns)
        s.turn_depths = s.turn_depths % 4 == 0 && !ak_dtype_is_quantised(desc->k_dtype) ? 2 : 1;
    return s;
}

/* Mirrors `group_memory` in the kernel, without its pages. */
uint32_t ak_matrix_tiles_bytes(const ak_attention_desc *desc, ak_attention_phase phase,
                               const ak_matrix_tiles *t)
{
    const shape s = shape_of(desc, phase, t);
    const uint32_t depth_chunks = t->block_depth / 8;
    const uint32_t blocks = s.parts * s.out_blocks;
    const uint32_t keys = t->keys * (s.parts * s.depths * depth_chunks | 1);
    const uint32_t values = t->transposes_values
                                ? blocks * (t->block_columns * (t->keys / 8 | 1) + 2)
                                : t->keys * (blocks * t->block_columns / 8 | 1);
    const uint32_t least = s.staged_rows * AK_MAX(depth_chunks | 1, t->block_columns / 4 + 1);
    const uint32_t resident = (s.depths - s.register_depths) * depth_chunks;
    const uint32_t chunks =
        AK_MAX(keys + values, least) + (resident ? s.staged_rows * (resident | 1) : 0);
    const uint32_t seed_words = desc->dropout != 0 ? 2 * s.staged_rows / s.parts + 2 : 0;
    const uint32_t words =
        t->keys + 4 + seed_words + (desc->dtype == AK_F32 ? s.staged_rows / s.parts : 0);
    const uint32_t scores = s.parts > 1 ? s.staged_rows * t->keys / s.threads : 0; /* a thread's */
    return 16 * (chunks + s.threads * (uint32_t)ak_divide_up(scores, 4)) + 4 * words +
           s.threads / t->lane_count * t->subgroup_bytes;
}

/* A power of two that holds the pages of two steps wherever they start, or 0 when none fits. */
static uint32_t page_window(uint32_t page_size, uint32_t keys, uint32_t spare_bytes)
{
    if (!page_size)
        return 0;
    const uint32_t least = ak_next_power_of_two(2 * keys / page_size + 2);
    const uint32_t room = spare_bytes / 16 * 4;
    const uint32_t wanted = AK_MIN(AK_MIN(WINDOW_KEYS / page_size, WINDOW_PAGES), room);
    return least > room ? 0 : ak_floor_power_of_two(AK_MAX(wanted, least));
}

static uint32_t piece_words(uint32_t dtype)
{
    const uint32_t bytes = (uint32_t)ak_dtype_bytes(dtype, ak_dtype_block_elements(dtype));
    return AK_MAX(2 * (uint32_t)ak_divide_up(bytes, 8), 4);
}

/* How threads share the loads of a step's K or V; see ops/attention/kernels/matrix_staging.h. */
typedef struct loads {
    uint32_t row_run, across, row_count, column_count;
} loads;

static loads share_loads(uint32_t threads, uint32_t keys, uint32_t size, uint32_t dtype,
                         uint32_t row_run)
{
    const uint32_t pieces = (uint32_t)ak_divide_up(size, AK_MAX(ak_dtype_block_elements(dtype), 8));
    loads best = {0};
    for (uint32_t across = 1; threads % across == 0; across *= 2) {
        const loads some = {row_run, across,
                            (uint32_t)ak_divide_up(keys / row_run, threads / across) * row_run,
                            (uint32_t)ak_divide_up(pieces, across)};
        const uint32_t count = some.row_count * some.column_count;
        const uint32_t least = best.row_count * best.column_count;
        const bool fills_lines = across <= LINE_PIECES && across < 2 * pieces;
        if (!best.across || count < least ||
            (fills_lines && (count == least || !ak_dtype_is_quantised(dtype))))
            best = some;
    }
    return best;
}

ak_status ak_matrix_tiles_define(const ak_attention_design *design, ak_attention_phase phase,
                                 const ak_matrix_tiles *t, ak_attention_tiling *tiling,
                                 ak_program_spec *spec)
{
    const ak_attention_desc *desc = &design->desc;
    const ak_target *target = design->base.target;
    const shape s = shape_of(desc, phase, t);
    const uint32_t bytes = ak_matrix_tiles_bytes(desc, phase, t);
    ak_operand_dtypes dtypes;
    AK_TRY(ak_attention_operand_dtypes(desc, &dtypes));
    AK_TRY(ak_target_check_group(target, s.threads, bytes));

    const bool may_share = !s.takes_turns && desc->k_dtype == desc->v_dtype &&
                           desc->value_head_size < desc->head_size && s.parts > 1;
    const bool loads_whole_steps =
        s.takes_turns || (phase == AK_DECODE && !may_share && !t->transposes_values);
    const uint32_t row_run = t->transposes_values ? 2 : 1;
    const loads k =
        share_loads(s.threads, t->keys, desc->head_size, desc->k_dtype, may_share ? row_run : 1);
    const loads v =
        may_share ? k
                  : share_loads(s.threads, t->keys, desc->value_head_size, desc->v_dtype, row_run);
    const uint32_t window =
        page_window(desc->page_size, t->keys, target->facts.local_memory_bytes - bytes);
    /* Quick steps need aligned rows. With ALiBi the maximum moves at nearly every step. */
    const bool may_hurry = !s.takes_turns && ak_attention_has_whole_chunks(desc) &&
                           !(desc->flags & AK_ATTENTION_ALIBI);
    /* Quick steps and dropout need all the weights at once. The gain was timed only where V
     * stays as it is stored. */
    const bool may_delay =
        !loads_whole_steps && !t->has_quick_steps && desc->dropout == 0 && !t->transposes_values;
    const bool has_window =
        desc->window_left != UNBOUNDED_WINDOW || desc->window_right != UNBOUNDED_WINDOW;
    const bool is_ragged = has_window || desc->max_kv_len % t->keys;
    /* Keys past the last repeat it, and so need no care. Only short loops gain by leaving that out.
     */
    const bool hides_keys = desc->mask_dtype || has_window || !t->is_short;
    const ak_define defines[] = {
        {"VALUE_MATRIX_DTYPE", dtypes.of_values},
        {"ROW_BLOCKS", t->row_blocks},
        {"COLUMN_PARTS", s.parts},
        {"DEPTHS", s.depths},
        {"REGISTER_DEPTHS", s.register_depths},
        {"OUT_BLOCKS", s.out_blocks},
        {"STEP_KEYS", t->keys},
        {"TURN_DEPTHS", s.turn_depths},
        {"TAKES_TURNS", s.takes_turns},
        {"LOADS_WHOLE_STEPS", loads_whole_steps},
        {"QUICK_STEPS", may_hurry && t->has_quick_steps},
        {"BOUNDS_EVERY_STEP", t->is_short && is_ragged},
        {"HIDES_KEYS", hides_keys},
        {"LATE_BLOCKS", may_delay ? t->keys / t->block_columns / 2 : 0},
        {"IMPOSSIBLE_CALLS", desc->flags & AK_ATTENTION_PACKED ? 0 : CALL_PACKED},
        {"TRANSPOSES_VALUES", t->transposes_values},
        {"MAY_SHARE_LOADS", may_share},
        {"PIECE_WORDS", AK_MAX(piece_words(desc->k_dtype), piece_words(desc->v_dtype))},
        {"K_ACROSS", k.across},
        {"V_ACROSS", v.across},
        {"K_ROW_RUN", k.row_run},
        {"V_ROW_RUN", v.row_run},
        {"MOST_ROW_LOADS", AK_MAX(k.row_count, v.row_count)},
        {"MOST_COLUMN_LOADS", AK_MAX(k.column_count, v.column_count)},
        {"PAGE_WINDOW", window},
    };
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->group_threads = s.threads;

    tiling->rows = s.staged_rows / s.parts;
    tiling->step_keys = t->keys;
    /* The loops that stay: over unaligned rows, pages, turns, and the keys that hold junk. */
    const uint32_t chunks = t->keys * (desc->head_size + desc->value_head_size) / 8;
    tiling->step_iterations = 4 * (chunks / s.threads + 6) + window / s.threads + 2 +
                              t->keys / t->block_depth +
                              (t->keys + 2) * (uint32_t)ak_divide_up(tiling->rows, s.threads);
    return AK_OK;
}
