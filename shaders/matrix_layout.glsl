/* Vulkan's side of the matrix vocabulary: the blocks of matrix_blocks.glsl, whose elements a kernel
 * can address by row and column.
 *
 * Vulkan does not say which lane holds which element, so the library measures it and describes it
 * with codes: hex digit b of a code is 1 + the bit of the row or column that bit b of the lane or
 * element index supplies, or 0. Without LAYOUT_KNOWN the codes describe a layout of our own, and
 * elements pass through shared memory. */
#include "shaders/matrix_blocks.glsl"

/* Without a layout there are subgroup barriers, which lavapipe takes for the group's. */
#define MATRICES_NEED_THE_GROUP (1 - LAYOUT_KNOWN)
#define RESCALES_LAZILY 0

/* This many accumulators, side by side, become one register operand: HANDED_ELEMENTS a lane. */
#define SUMS_PER_OPERAND (BLOCK_DEPTH / BLOCK_COLUMNS)

/* A code's weights: what each bit of an index adds to the row or column. */
#define WEIGHT_OF(code, bit) ((1u << ((uint(code) >> (4u * (bit))) & 15u)) >> 1)
#define DECODE(code)                                                                               \
    const uint code##_WEIGHTS[6] = {WEIGHT_OF(code, 0u), WEIGHT_OF(code, 1u), WEIGHT_OF(code, 2u), \
                                    WEIGHT_OF(code, 3u), WEIGHT_OF(code, 4u), WEIGHT_OF(code, 5u)}
DECODE(SUM_SLOT_OF_ELEMENT);
DECODE(SUM_ROW_OF_LANE);
DECODE(SUM_ROW_OF_SLOT);
DECODE(SUM_COLUMN_OF_ELEMENT);
DECODE(SUM_COLUMN_OF_LANE);
DECODE(OPERAND_ROW_OF_LANE);
DECODE(OPERAND_ROW_OF_ELEMENT);
DECODE(OPERAND_COLUMN_OF_LANE);
DECODE(OPERAND_COLUMN_OF_ELEMENT);
DECODE(SUM_ROW_OF_ELEMENT);
DECODE(HANDOVER_INDEX_OF_CANDIDATE);

#define EACH_BIT(term, weights, x)                                                               \
    (term(weights, x, 0u) | term(weights, x, 1u) | term(weights, x, 2u) | term(weights, x, 3u) | \
     term(weights, x, 4u) | term(weights, x, 5u))
#define SCATTER_BIT(weights, x, bit) ((((x) >> bit) & 1u) * weights[bit])
#define GATHER_BIT(weights, x, bit) (uint(((x)&weights[bit]) != 0u) << bit)
#define scatter(code, x) EACH_BIT(SCATTER_BIT, code##_WEIGHTS, x)
#define gather(code, x) EACH_BIT(GATHER_BIT, code##_WEIGHTS, x)

/* A lane's elements of an accumulator lie in SUM_SLOTS different rows. */
#define slot_of(element) scatter(SUM_SLOT_OF_ELEMENT, element)
#define slot_row(slot) (scatter(SUM_ROW_OF_LANE, LANE) + scatter(SUM_ROW_OF_SLOT, slot))
#define element_column(element) scatter(SUM_COLUMN_OF_ELEMENT, element)
#define sum_column(element) (scatter(SUM_COLUMN_OF_LANE, LANE) + element_column(element))
#define operand_row(element) \
    (scatter(OPERAND_ROW_OF_LANE, LANE) + scatter(OPERAND_ROW_OF_ELEMENT, element))
#define operand_column(element) \
    (scatter(OPERAND_COLUMN_OF_LANE, LANE) + scatter(OPERAND_COLUMN_OF_ELEMENT, element))

float combine_lanes(float value, uint bit, bool adds)
{
    float other = subgroupShuffleXor(value, 1u << bit);
    return adds ? value + other : max(value, other);
}

/* The sum or maximum over the lanes that share a row. */
float combine_row(float value, bool adds)
{
    REPEAT(6, bit,
           if (WEIGHT_OF(SUM_COLUMN_OF_LANE, bit) != 0u) value = combine_lanes(value, bit, adds));
    return value;
}

/* NVIDIA truncates to bf16 whatever the rounding mode, so round first. The quicker way may wrap a
 * computed NaN to zero, and serves where that reaches the result through its row's sum. */
#if VALUE_MATRIX_DTYPE == DTYPE_BF16
#ifdef NARROW_KEEPS_NAN
#define half_up(value) bits_of(fma(float_of(bits_of(value) & 0xFF800000u), 1.0 / 256.0, value))
#else
#define half_up(value) (bits_of(value) + 0x8000u)
#endif
#define narrow(value) bfloat16_t(float_of(half_up(value) & 0xFFFF0000u))
#else
#define narrow(value) float16_t(value)
#endif

#if LAYOUT_KNOWN

void read_sums(accumulator sums, out float values[SUM_ELEMENTS])
{
    REPEAT(SUM_ELEMENTS, i, values[i] = sums[i]);
}

accumulator make_sums(float values[SUM_ELEMENTS])
{
    accumulator sums;
    REPEAT(SUM_ELEMENTS, i, sums[i] = values[i]);
    return sums;
}

accumulator scale_rows(accumulator sums, float factors[SUM_SLOTS])
{
    REPEAT(SUM_ELEMENTS, i, sums[i] *= factors[slot_of(i)]);
    return sums;
}

weight_operand make_operand(float values[OPERAND_ELEMENTS])
{
    weight_operand result;
    REPEAT(OPERAND_ELEMENTS, i, result[i] = narrow(values[i]));
    return result;
}

#else

#define SUBGROUP_COUNT (GROUP_THREADS / SUBGROUP_SIZE)
#define SUM_START (gl_SubgroupID * BLOCK_ROWS * BLOCK_COLUMNS)
#define OPERAND_START (gl_SubgroupID * BLOCK_ROWS * BLOCK_DEPTH)
#define SUM_PLACE(i) sum_exchange[SUM_START + slot_row(slot_of(i)) * BLOCK_COLUMNS + sum_column(i)]
#define OPERAND_PLACE(i) \
    operand_exchange[OPERAND_START + operand_row(i) * BLOCK_DEPTH + operand_column(i)]

shared float sum_exchange[SUBGROUP_COUNT * BLOCK_ROWS * BLOCK_COLUMNS];
shared weight_element operand_exchange[SUBGROUP_COUNT * BLOCK_ROWS * BLOCK_DEPTH];

void read_sums(accumulator sums, out float values[SUM_ELEMENTS])
{
    coopMatStore(sums, sum_exchange, SUM_START, BLOCK_COLUMNS, ROWS_OUTER);
    subgroup_barrier();
    REPEAT(SUM_ELEMENTS, i, values[i] = SUM_PLACE(i));
    subgroup_barrier();
}

accumulator make_sums(float values[SUM_ELEMENTS])
{
    REPEAT(SUM_ELEMENTS, i, SUM_PLACE(i) = values[i]);
    subgroup_barrier();
    accumulator sums;
    coopMatLoad(sums, sum_exchange, SUM_START, BLOCK_COLUMNS, ROWS_OUTER);
    subgroup_barrier();
    return sums;
}

accumulator scale_rows(accumulator sums, float factors[SUM_SLOTS])
{
    float spread[SUM_ELEMENTS];
    REPEAT(SUM_ELEMENTS, i, spread[i] = factors[slot_of(i)]);
    return sums * make_sums(spread);
}

weight_operand make_operand(float values[OPERAND_ELEMENTS])
{
    REPEAT(OPERAND_ELEMENTS, i, OPERAND_PLACE(i) = narrow(values[i]));
    subgroup_barrier();
    weight_operand result;
    coopMatLoad(result, operand_exchange, OPERAND_START, BLOCK_DEPTH, ROWS_OUTER);
    subgroup_barrier();
    return result;
}

#endif

/* Which of a lane's HANDED_ELEMENTS holds a position. It is linear in the position's bits. */
#define handed_index(row, column)                                                \
    ((column) / BLOCK_COLUMNS * SUM_ELEMENTS + gather(SUM_ROW_OF_ELEMENT, row) + \
     gather(SUM_COLUMN_OF_ELEMENT, column))

/* Fetches an operand's element from the lane that has it as an accumulator. If lanes want different
 * elements of their source, every candidate is shuffled and each lane keeps its own. */
float fetch_element(float values[HANDED_ELEMENTS], uint row, uint column, uint index)
{
    uint lane_row = scatter(OPERAND_ROW_OF_LANE, LANE);
    uint lane_column = scatter(OPERAND_COLUMN_OF_LANE, LANE);
    uint source =
        gather(SUM_ROW_OF_LANE, row + lane_row) + gather(SUM_COLUMN_OF_LANE, column + lane_column);
    uint wanted = handed_index(lane_row, lane_column);
    float result = 0.0;
    REPEAT(HANDOVER_CANDIDATES, n, {
        const uint candidate = scatter(HANDOVER_INDEX_OF_CANDIDATE, n);
        float fetched = subgroupShuffle(values[index + candidate], source);
        result = wanted == candidate ? fetched : result;
    });
    return result;
}

/* Turns values laid out as accumulators into the operand of the next multiply. */
weight_operand hand_over(float values[HANDED_ELEMENTS])
{
    float placed[OPERAND_ELEMENTS];
    REPEAT(OPERAND_ELEMENTS, i, {
        const uint row = scatter(OPERAND_ROW_OF_ELEMENT, i);
        const uint column = scatter(OPERAND_COLUMN_OF_ELEMENT, i);
        const uint index = handed_index(row, column);
        placed[i] =
            DIRECT_HANDOVER != 0 ? values[index] : fetch_element(values, row, column, index);
    });
    return make_operand(placed);
}
