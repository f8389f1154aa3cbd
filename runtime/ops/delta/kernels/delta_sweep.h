/* Takes a state through the records of a window (delta_record.h), on any matrix vocabulary.
 *
 * Everything is transposed: a subgroup's rows are BLOCK_ROWS columns of V. Its part of the state
 * stays in accumulators, and is handed over to each product, so subgroups share nothing but the
 * pool. Meanwhile LOADERS threads, which do nothing else, fetch the next chunk. Where there are
 * none, every thread copies its share when it is due.
 *
 * A column in which anything comes out not finite is *spoilt*: its state is not stored, and the
 * scan takes it through the window again. So f16 cannot overflow, and NaN reaches no earlier token.
 */
#include "runtime/ops/delta/kernels/delta_staging.h"

/* ---- A chunk ---- */

/* Makes `operand` of the accumulators that `depth` spans. */
#define HAND_OVER(operand, sums, depth)                                           \
    {                                                                             \
        float handed[HANDED_ELEMENTS];                                            \
        UNROLLED_FOR (uint part = 0u; part < SUMS_PER_OPERAND; part++) {          \
            float values[SUM_ELEMENTS];                                           \
            read_sums((sums)[(depth)*SUMS_PER_OPERAND + part], values);           \
            REPEAT(SUM_ELEMENTS, i, handed[part * SUM_ELEMENTS + i] = values[i]); \
        }                                                                         \
        operand = hand_over(handed);                                              \
    }

/* Adds `operand` times a block of the pool's rows from `start`. */
#define MULTIPLY(sums, operand, start, pitch, block, depth)                                  \
    {                                                                                        \
        value_operand rows;                                                                  \
        load_columns(rows, (start) + (block)*BLOCK_COLUMNS * (pitch) + (depth)*DEPTH_CHUNKS, \
                     pitch);                                                                 \
        (sums)[block] = weigh_add(operand, rows, (sums)[block]);                             \
        PIN((sums)[block]);                                                                  \
    }

/* Element i of a block of V^T. A lane's elements lie a constant apart. */
FUNCTION float staged_value(CONTEXT, uint block, uint i)
{
    uint column = STRIP_COLUMN(slot_of(i));
    uint cell = opaque(placed_row(sum_column(0u)) * STRIP_PITCH + column / RUN_TOKENS, 1u) +
                (POOL_V + placed_row(block * BLOCK_COLUMNS + element_column(i)) * STRIP_PITCH);
    uint word = WORD_OF(scratch.pool[cell], column % RUN_TOKENS * 4u / RUN_TOKENS);
    if (RECORD_DTYPE == DTYPE_F32)
        return float_of(word);
    return unpack_pair(word >> column % 2u * 16u, RECORD_DTYPE).x;
}

FUNCTION void read_state(CONTEXT, uint depth)
{
    weight_operand state;
    HAND_OVER(state, HELD(state), depth);
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {
#if HAS_BETA
        MULTIPLY(HELD(updates), state, POOL_KEYS, ROW_PITCH, block, depth);
#endif
        MULTIPLY(HELD(outputs), state, 0u, ROW_PITCH, block, depth);
        KEEP_ORDER();
    }
}

/* Turns q S and k S into the outputs so far and R. It counts, since handing over may lose NaN. */
FUNCTION void weigh_block(CONTEXT, uint block)
{
    float outputs[SUM_ELEMENTS];
    float residues[SUM_ELEMENTS];
    read_sums(HELD(outputs)[block], outputs);
    read_sums(HELD(updates)[block], residues);
    REPEAT(SUM_ELEMENTS, i, {
        float4 weights = floats_of(scratch.pool[POOL_WEIGHTS + BLOCK_PLACE(block, i)]);
        float value = staged_value(PASS, block, i);
        outputs[i] *= weights.x;
        residues[i] = HAS_BETA != 0 ? residues[i] * weights.y + value * weights.z : value;
        self.magnitudes[slot_of(i)] += fabs(residues[i]);
    });
    HELD(outputs)[block] = make_sums(outputs);
    HELD(updates)[block] = make_sums(residues);
    PIN(HELD(updates)[block]);
}

/* Adds `operand` times the triangle that starts at a turned row. */
#define MULTIPLY_TRIANGLE(sums, operand, row, depth)                            \
    UNROLLED_FOR (uint block = 0u; block < TOKEN_BLOCKS; block++) {             \
        if ((block + 1u) * BLOCK_COLUMNS > (depth)*BLOCK_DEPTH)                 \
            MULTIPLY(sums, operand, POOL_TURNED(row), RUN_PITCH, block, depth); \
    }

FUNCTION void solve_updates(CONTEXT)
{
    weight_operand residues[TOKEN_DEPTHS];
    REPEAT(TOKEN_DEPTHS, depth, HAND_OVER(residues[depth], HELD(updates), depth));
    REPEAT(TOKEN_BLOCKS, block, HELD(updates)[block] = zero_sums());
    UNROLLED_FOR (uint depth = 0u; depth < TOKEN_DEPTHS; depth++) {
        UNROLLED_FOR (uint row = TURNED_INVERSE; row < TURNED_ROWS; row += CHUNK_TOKENS)
            MULTIPLY_TRIANGLE(HELD(updates), residues[depth], row, depth);
        KEEP_ORDER();
    }
}

FUNCTION void decay_state(CONTEXT, uint block)
{
    float values[SUM_ELEMENTS];
    read_sums(HELD(state)[block], values);
    REPEAT(SUM_ELEMENTS, i, {
        uint word = CHANNEL_GATES != 0 ? 4u * POOL_DECAYS + BLOCK_PLACE(block, i)
                                       : 4u * POOL_DECAYS - 1u; /* the last token's last weight */
        values[i] *= float_of(WORD_OF(scratch.pool[word / 4u], word % 4u));
    });
    HELD(state)[block] = make_sums(values);
    PIN(HELD(state)[block]);
}

FUNCTION void write_state(CONTEXT, uint depth)
{
    weight_operand updates;
    HAND_OVER(updates, HELD(updates), depth);
    MULTIPLY_TRIANGLE(HELD(outputs), updates, TURNED_P, depth);
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        MULTIPLY(HELD(state), updates, POOL_TURNED(0), RUN_PITCH, block, depth);
        if (block % 2u == 1u)
            KEEP_ORDER();
    }
}

/* The quick way to bf16 may lose NaN, but the scan writes such a column again. */
FUNCTION void store_output(uint64_t row, uint column, float value)
{
    if (RECORD_DTYPE == DTYPE_BF16)
        store_u16(row + column * 2u, (bits_of(value) + 0x8000u) >> 16);
    else
        store_element(row, column, DTYPE, value);
}

FUNCTION void store_block(CONTEXT, uint first, uint block)
{
    float outputs[SUM_ELEMENTS];
    float updates[SUM_ELEMENTS];
    read_sums(HELD(outputs)[block], outputs);
    read_sums(HELD(updates)[block], updates);
    REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(outputs[i]) + fabs(updates[i]));
    uint lane_token = first + sum_column(0u);
    uint64_t lane_place = TOKEN_ROW(self.own, DELTA_OUT, lane_token) +
                          OWN_COLUMN(0u) * (DTYPE == DTYPE_F32 ? 4u : 2u);
#define STORE_OUTPUTS(condition)                                                               \
    REPEAT(SUM_ELEMENTS, i, {                                                                  \
        uint t = block * BLOCK_COLUMNS + element_column(i);                                    \
        uint64_t place = lane_place + t * args.views[DELTA_OUT].row_stride;                    \
        if (condition)                                                                         \
            store_output(place, slot_row(slot_of(i)) - slot_row(0u), outputs[i] * args.scale); \
    })
    if (first + CHUNK_TOKENS <= self.own.stop && self.first_column + STRIP <= args.value_size) {
        STORE_OUTPUTS(true);
    } else {
        STORE_OUTPUTS(lane_token + t < self.own.stop && OWN_COLUMN(slot_of(i)) < args.value_size);
    }
}

FUNCTION void take_chunk(CONTEXT, uint first)
{
    REPEAT(TOKEN_BLOCKS, block, HELD(outputs)[block] = HELD(updates)[block] = zero_sums());
    REPEAT(KEY_DEPTHS, depth, read_state(PASS, depth));
    REPEAT(TOKEN_BLOCKS, block, weigh_block(PASS, block));
#if HAS_BETA
    solve_updates(PASS);
#endif
    REPEAT(KEY_BLOCKS, block, decay_state(PASS, block));
    REPEAT(TOKEN_DEPTHS, depth, write_state(PASS, depth));
    REPEAT(TOKEN_BLOCKS, block, store_block(PASS, first, block));
}

/* ---- The state ---- */

FUNCTION void load_state(CONTEXT, state_place place)
{
    float values[KEY_BLOCKS][SUM_ELEMENTS];
    REPEAT(KEY_BLOCKS, block, REPEAT(SUM_ELEMENTS, i, values[block][i] = 0.0f));
    if (place.exists) {
        REPEAT(KEY_BLOCKS, block,
               REPEAT(SUM_ELEMENTS, i,
                      values[block][i] = load_state_element(PASS, place, BLOCK_PLACE(block, i),
                                                            OWN_COLUMN(slot_of(i)))));
    }
    REPEAT(KEY_BLOCKS, block, {
        REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(values[block][i]));
        HELD(state)[block] = make_sums(values[block]);
    });
}

FUNCTION void finish_piece(CONTEXT, bool is_active)
{
    float values[KEY_BLOCKS][SUM_ELEMENTS];
    REPEAT(KEY_BLOCKS, block, {
        read_sums(HELD(state)[block], values[block]);
        REPEAT(SUM_ELEMENTS, i, self.magnitudes[slot_of(i)] += fabs(values[block][i]));
    });
    state_place place = state_after(PASS, self.own);
    bool stores[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        uint bits = bits_of(combine_row(self.magnitudes[slot], true));
        bool is_spoilt = (bits & 0x7F800000u) == 0x7F800000u;
        bool exists = is_active && OWN_COLUMN(slot) < args.value_size;
        if (exists && sum_column(0u) == 0u)
            store_u32(SPOILT_WORD(self.own, OWN_COLUMN(slot)), is_spoilt ? 1u : 0u);
        stores[slot] = exists && place.exists && !is_spoilt;
    });
    REPEAT(KEY_BLOCKS, block,
           REPEAT(
               SUM_ELEMENTS, i, if (stores[slot_of(i)]) {
                   store_state_element(PASS, place, BLOCK_PLACE(block, i), OWN_COLUMN(slot_of(i)),
                                       values[block][i]);
               }));
}

/* Addresses are worked out again, or each would keep its registers through the whole loop. */
FUNCTION void forget_places(CONTEXT, uint key)
{
    self.thread = opaque(self.thread, key) % GROUP_THREADS;
    self.first_column = opaque(self.first_column, key);
}

FUNCTION void take_turn(CONTEXT, uint first)
{
    PIN(self.thread);
    if (LOADERS == 0)
        move_chunk(PASS, FETCHES | COMMITS, first);
    group_barrier();
    if (MULTIPLIES) {
        take_chunk(PASS, first);
        /* Or the loaders' registers would be kept free through the multiplies. */
        UNROLLED_FOR (uint load = 0u; load < (LOADERS != 0 ? LOADS : 0); load++)
            self.fetched[load] = make_uint4(0u, 0u, 0u, 0u);
    } else {
        move_chunk(PASS, FETCHES, first + CHUNK_TOKENS);
    }
    group_barrier();
    if (!MULTIPLIES)
        move_chunk(PASS, COMMITS, first + CHUNK_TOKENS);
}

FUNCTION void sweep(CONTEXT, uint group)
{
    self.thread = thread_index() % GROUP_THREADS; /* which tells the compiler its range */
    self.own = locate_strip(PASS, group);
    self.first_column = REMAINDER(group, head_groups) * STRIP;
    bool is_active = self.own.begin < self.own.stop;
    if (MATRICES_NEED_THE_GROUP == 0 && !is_active)
        return;
    self.records = RECORD_OF(self.own, first_record(PASS, self.own.batch, self.own.start));
    if (!MULTIPLIES) {
        move_chunk(PASS, FETCHES, self.own.begin);
        move_chunk(PASS, COMMITS, self.own.begin);
    }
    state_place place = state_before(PASS, self.own);
    place.exists = place.exists && is_active && MULTIPLIES;
    REPEAT(SUM_SLOTS, slot, self.magnitudes[slot] = 0.0f);
    load_state(PASS, place);
    KEPT_FOR (uint first = self.own.begin; first < self.own.stop; first += CHUNK_TOKENS)
        take_turn(PASS, first);
    forget_places(PASS, group);
    finish_piece(PASS, is_active && MULTIPLIES);
}

DEFINE_ENTRY(sweep)
