/* The output of linear attention on matrix units, in blocks of BLOCK_TOKENS, as two programs.
 *
 * With SUMS_BLOCKS, a group sums K^T V over a block into a slot, and a subgroup's rows are
 * channels. The carrying pass makes running sums of the slots. In the other program the rows are
 * queries: they multiply the state before their block, and then attend to the block's keys up to
 * their own.
 *
 * A head is marked as *spoilt* when a result is not finite, or when f16 may have lost too much of a
 * denominator. The recurrence then takes that head again. */
#include "runtime/ops/linear/kernels/linear_staging.h"

#define FIRST_OWN_ROW (SUBGROUP_INDEX * BLOCK_ROWS)
#define NORM_BLOCK OUT_BLOCKS

/* Small heads have the registers to keep the first step in flight beside Q and the state. */
#define FETCHES_EARLY (8 * KEY_CELLS + STRIP <= 128)

/* F16_FLOOR is f16's smallest normal number. Below it, an operand's error stops shrinking. */
#define F16_FLOOR (1.0f / 16384.0f)

FUNCTION bool is_finite_bits(uint bits)
{
    return (bits & 0x7F800000u) != 0x7F800000u;
}

/* Addresses are worked out again, or each would keep its registers throughout. */
FUNCTION void forget_places(CONTEXT, uint key)
{
    self.thread = opaque(self.thread, key) % GROUP_THREADS;
}

/* The weights of one depth of the step, times its V and its norm. */
#define WEIGH_VALUES(weights, depth)                                                      \
    UNROLLED_FOR (uint block = 0u; block <= NORM_BLOCK; block++) {                        \
        value_operand values;                                                             \
        load_deep_columns(values, DEEP_PLACE(VALUE_COLUMNS, block *BLOCK_COLUMNS, depth), \
                          DEEP_PITCH(VALUE_COLUMNS));                                     \
        HELD(totals)[block] = weigh_add(weights, values, HELD(totals)[block]);            \
        PIN(HELD(totals)[block]);                                                         \
        if (block % 2u == 1u)                                                             \
            KEEP_ORDER();                                                                 \
    }

#if SUMS_BLOCKS

FUNCTION void take_depth(CONTEXT, uint first, uint depth)
{
    register_operand keys;
    load_deep_rows(keys, POOL_K + DEEP_PLACE(TILE_ROWS, FIRST_OWN_ROW, depth),
                   DEEP_PITCH(TILE_ROWS));
    WEIGH_VALUES(keys, depth);
}

#else

FUNCTION void take_depth(CONTEXT, uint first, uint depth)
{
    float weights[HANDED_ELEMENTS];
    UNROLLED_FOR (uint part = 0u; part < SUMS_PER_OPERAND; part++) {
        uint key = depth * BLOCK_DEPTH + part * BLOCK_COLUMNS;
        accumulator products = zero_sums();
        UNROLLED_FOR (uint d = 0u; d < KEY_DEPTHS; d++) {
            memory_operand keys;
            load_columns(keys, POOL_K + key * KEY_PITCH + d * DEPTH_CHUNKS, KEY_PITCH);
            products = multiply_add(HELD(queries)[d], keys, products);
            PIN(products);
            if (d % 2u == 1u)
                KEEP_ORDER();
        }
        float scores[SUM_ELEMENTS];
        read_sums(products, scores);
        REPEAT(SUM_ELEMENTS, i, {
            bool is_seen = first + key + sum_column(i) <=
                           self.first_row + FIRST_OWN_ROW + slot_row(slot_of(i));
            weights[part * SUM_ELEMENTS + i] = is_seen ? scores[i] : 0.0f;
        });
    }
    weight_operand handed = hand_over(weights);
    WEIGH_VALUES(handed, depth);
}

FUNCTION void take_state_depth(CONTEXT, uint key_depth, float factor)
{
    if (key_depth % STEP_DEPTHS == 0u) {
        group_barrier();
        forget_places(PASS, 0u);
        if (!FETCHES_EARLY || key_depth != 0u)
            fetch_state(PASS, key_depth * BLOCK_DEPTH);
        commit_state(PASS, key_depth * BLOCK_DEPTH, factor);
        group_barrier();
    }
    WEIGH_VALUES(HELD(queries)[key_depth], key_depth % STEP_DEPTHS);
}

FUNCTION void scale_totals(CONTEXT, float factors[SUM_SLOTS])
{
    UNROLLED_FOR (uint block = 0u; block <= NORM_BLOCK; block++)
        HELD(totals)[block] = scale_rows(HELD(totals)[block], factors);
}

/* In f16 the state is first divided by a power of two above its norms, which this returns. What is
 * left is no larger than V. */
FUNCTION float multiply_state(CONTEXT)
{
    if (self.thread == 0u)
        scratch.largest_norm = scratch.largest_feature = bits_of(1.0f);
    group_barrier();
    if (args.whole_cells != 0u)
        fetch_queries(PASS, true);
    else
        fetch_queries(PASS, false);
    if (FETCHES_EARLY)
        fetch_state(PASS, 0u);
    KEPT_FOR (uint channel = self.thread; channel < KEY_DEPTHS * BLOCK_DEPTH;
              channel += GROUP_THREADS) {
        float norm = load_or_zero(self.slot + NORM_START * 4u, channel, args.key_size, DTYPE_F32);
        scratch.norms[channel] = norm;
        shared_max(scratch.largest_norm, bits_of(fabs(norm)));
    }
    commit_queries(PASS);
    PIN(self.largest_feature);
    group_barrier();
    UNROLLED_FOR (uint depth = 0u; depth < KEY_DEPTHS; depth++)
        load_rows(HELD(queries)[depth], FIRST_OWN_ROW * KEY_PITCH + depth * DEPTH_CHUNKS,
                  KEY_PITCH);
    uint exponent = DTYPE == DTYPE_F16 ? smaller((scratch.largest_norm >> 23) + 1u, 250u) : 127u;
    REPEAT(KEY_DEPTHS, depth, take_state_depth(PASS, depth, float_of((254u - exponent) << 23)));
    float growths[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, growths[slot] = float_of(exponent << 23));
    scale_totals(PASS, growths);
    return growths[0];
}

/* A denominator has a term for each channel of each token so far, and of the state. Each may be off
 * by f16's spacing below F16_FLOOR, times the other factor. */
FUNCTION bool divide_totals(CONTEXT, float growth)
{
    float sums[SUM_ELEMENTS];
    float inverses[SUM_SLOTS];
    read_sums(HELD(totals)[NORM_BLOCK], sums);
    REPEAT(SUM_ELEMENTS, i, inverses[slot_of(i)] = sums[i]);
    bool is_sound = is_finite_bits(scratch.largest_feature);
    REPEAT(SUM_SLOTS, slot, {
        float divisor = inverses[slot];
        uint token = self.first_row + FIRST_OWN_ROW + slot_row(slot);
        float least = F16_FLOOR * to_float(args.key_size) * (to_float(token) + growth) *
                      float_of(scratch.largest_feature);
        bool is_lost = DTYPE == DTYPE_F16 && token < self.end && fabs(divisor) < least;
        is_sound = is_sound && is_finite_bits(bits_of(divisor)) && !is_lost;
        inverses[slot] = fabs(divisor) <= SMALLEST_DIVISOR ? 0.0f : 1.0f / divisor;
    });
    scale_totals(PASS, inverses);
    return is_sound;
}

#endif

FUNCTION void take_steps(CONTEXT, uint first)
{
    uint own_end = self.first_row + FIRST_OWN_ROW + BLOCK_ROWS;
    if (!FETCHES_EARLY)
        fetch_step(PASS, first);
    group_barrier();
    fill_norm_block(PASS, 0u, 1.0f, true);
    commit_step(PASS, first);
    KEPT_FOR (; first < self.end; first += STEP) {
        forget_places(PASS, first);
        bool has_next = first + STEP < self.end;
        LOADS_AND_BARRIER(if (has_next) fetch_step(PASS, first + STEP));
        if ((SUMS_BLOCKS | MATRICES_NEED_THE_GROUP) != 0 || first < same_in_subgroup(own_end)) {
            REPEAT(STEP_DEPTHS, depth, take_depth(PASS, first, depth));
        }
        group_barrier();
        if (has_next)
            commit_step(PASS, first + STEP);
    }
}

/* Through the pool, so that rows are written in whole vectors. Returns their magnitude. */
FUNCTION float store_round(CONTEXT, uint round)
{
    if (round > 0u)
        group_barrier();
    UNROLLED_FOR (uint block = 0u; block < ROUND_BLOCKS; block++)
        store_sums(HELD(totals)[round * ROUND_BLOCKS + block],
                   FIRST_OWN_ROW * RESULT_PITCH + block * BLOCK_COLUMNS / 4, RESULT_PITCH);
    group_barrier();
    forget_places(PASS, 0u);
    uint rows = smaller((SUMS_BLOCKS != 0 ? args.key_size : self.end) - self.first_row, TILE_ROWS);
    float magnitude = 0.0f;
    KEPT_FOR (uint index = self.thread; index < rows * ROUND_VECTORS; index += GROUP_THREADS) {
        uint row = index / ROUND_VECTORS;
        uint column = self.first_column + (round * ROUND_VECTORS + index % ROUND_VECTORS) * 4u;
        float4 value = floats_of(scratch.pool[row * RESULT_PITCH + index % ROUND_VECTORS]);
        magnitude += sum_of(fabs(value));
        if (SUMS_BLOCKS != 0)
            store_four(self.slot + (self.first_row + row) * args.value_pitch * 4u, column,
                       args.value_size, DTYPE_F32, true, value);
        else
            store_four(ROW_OF(LINEAR_RESULT, self.first_row + row), column, args.value_size, DTYPE,
                       args.aligned != 0u, value);
    }
    return magnitude;
}

/* Returns whether they were finite. */
FUNCTION bool store_totals(CONTEXT)
{
    float magnitude = 0.0f;
    REPEAT(ROUNDS, round, magnitude += store_round(PASS, round));
    return is_finite_bits(bits_of(magnitude));
}

FUNCTION void run_pass(CONTEXT, uint group)
{
    self.thread = STAGING_THREAD % GROUP_THREADS; /* which tells the compiler its range */
    uint part = enter_head(PASS, group);
    uint strips = DIVIDE_UP(args.value_size, STRIP);
    uint tiles = SUMS_BLOCKS != 0 ? DIVIDE_UP(args.key_size, TILE_ROWS) : BLOCK_TOKENS / TILE_ROWS;
    uint block = part / strips / tiles;
    self.first_column = part % strips * STRIP;
    self.first_row = (SUMS_BLOCKS != 0 ? part / strips % tiles : part / strips) * TILE_ROWS;
    self.end = smaller(SUMS_BLOCKS != 0 ? (block + 1u) * BLOCK_TOKENS : self.first_row + TILE_ROWS,
                       args.token_total);
    self.slot = ROW_OF(LINEAR_SLOTS, block + SUMS_BLOCKS);
    self.largest_feature = 0u;
    UNROLLED_FOR (uint index = 0u; index <= NORM_BLOCK; index++)
        HELD(totals)[index] = zero_sums();
    if (FETCHES_EARLY)
        fetch_step(PASS, block * BLOCK_TOKENS);
#if SUMS_BLOCKS
    take_steps(PASS, block * BLOCK_TOKENS);
    float norms[SUM_ELEMENTS];
    read_sums(HELD(totals)[NORM_BLOCK], norms);
    REPEAT(
        SUM_ELEMENTS, i, if (self.first_column == 0u && sum_column(i) == 0u) {
            store_if_inside(self.slot + NORM_START * 4u,
                            self.first_row + FIRST_OWN_ROW + slot_row(slot_of(i)), args.key_size,
                            DTYPE_F32, norms[i]);
        });
    store_totals(PASS);
    if (part == 0u && self.thread == 0u)
        store_u32(ROW_OF(LINEAR_SPOILT, 0u), 0u);
#else
    float growth = multiply_state(PASS);
    take_steps(PASS, block * BLOCK_TOKENS);
    shared_max(scratch.largest_feature, self.largest_feature);
    group_barrier();
    bool is_sound = divide_totals(PASS, growth);
    if (!store_totals(PASS) || !is_sound)
        store_u32(ROW_OF(LINEAR_SPOILT, 0u), 1u);
#endif
}

DEFINE_ENTRY(run_pass)
