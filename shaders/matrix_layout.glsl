/* Cooperative matrices whose elements a kernel can address by row and column.
 *
 * A subgroup owns BLOCK_ROWS rows. It multiplies a `register_operand` (rows x depth) by a
 * `memory_operand` (columns x depth) into an `accumulator` (rows x columns). With TRANSPOSED the
 * driver sees all three transposed, which keeps more columns in one lane on some hardware.
 *
 * Vulkan does not say which lane holds which element, so the library measures it and describes it
 * with codes: hex digit b of a code is 1 + the bit of the row or column that bit b of the lane or
 * element index supplies, or 0. Without LAYOUT_KNOWN the codes describe a layout of our own, and
 * elements pass through shared memory. */
#include "runtime/kernels/tensor_io.h"

#if MATRIX_DTYPE == DTYPE_BF16
#define operand_element bfloat16_t
#else
#define operand_element float16_t
#endif

#define matrix_a coopmat<operand_element, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define matrix_b coopmat<operand_element, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define accumulator coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

/* ROWS_OUTER and its like name the order in memory. */
#if TRANSPOSED
#define BLOCK_ROWS MATRIX_N
#define BLOCK_COLUMNS MATRIX_M
#define register_operand matrix_b
#define memory_operand matrix_a
#define multiply_add(registers, memory, sum) coopMatMulAdd(memory, registers, sum)
#define ROWS_OUTER gl_CooperativeMatrixLayoutColumnMajor
#define COLUMNS_OUTER gl_CooperativeMatrixLayoutRowMajor
#else
#define BLOCK_ROWS MATRIX_M
#define BLOCK_COLUMNS MATRIX_N
#define register_operand matrix_a
#define memory_operand matrix_b
#define multiply_add(registers, memory, sum) coopMatMulAdd(registers, memory, sum)
#define ROWS_OUTER gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS_OUTER gl_CooperativeMatrixLayoutColumnMajor
#endif
#define DEPTH_OUTER ROWS_OUTER /* of a memory operand */
#define BLOCK_DEPTH MATRIX_K

/* This many accumulators, side by side, become one register operand. */
#define SUMS_PER_OPERAND (BLOCK_DEPTH / BLOCK_COLUMNS)
#define HANDED_ELEMENTS (SUMS_PER_OPERAND * SUM_ELEMENTS)

#define LANE gl_SubgroupInvocationID
#define WEIGHT_OF(code, bit) ((1u << ((uint(code) >> (4u * (bit))) & 15u)) >> 1)
#define EACH_BIT(term, code, x)                                                                   \
    (term(code, x, 0u) | term(code, x, 1u) | term(code, x, 2u) | term(code, x, 3u) | \
     term(code, x, 4u) | term(code, x, 5u))
#define SCATTER_BIT(code, x, bit) ((((x) >> (bit)) & 1u) * WEIGHT_OF(code, bit))
#define GATHER_BIT(code, x, bit) (uint(((x)&WEIGHT_OF(code, bit)) != 0u) << (bit))
#define scatter(code, x) EACH_BIT(SCATTER_BIT, code, x)
#define gather(code, x) EACH_BIT(GATHER_BIT, code, x)

/* A lane's elements of an accumulator lie in SUM_SLOTS different rows. */
#define slot_of(element) scatter(SUM_SLOT_OF_ELEMENT, element)
#define slot_row(slot) (scatter(SUM_ROW_OF_LANE, LANE) + scatter(SUM_ROW_OF_SLOT, slot))
#define sum_column(element) \
    (scatter(SUM_COLUMN_OF_LANE, LANE) + scatter(SUM_COLUMN_OF_ELEMENT, element))
#define operand_row(element) \
    (scatter(OPERAND_ROW_OF_LANE, LANE) + scatter(OPERAND_ROW_OF_ELEMENT, element))
#define operand_column(element) \
    (scatter(OPERAND_COLUMN_OF_LANE, LANE) + scatter(OPERAND_COLUMN_OF_ELEMENT, element))

/* Whether elements 2i and 2i + 1 are neighbours in memory. */
#define SUM_HAS_PAIRS ((SUM_COLUMN_OF_ELEMENT & 15) == 1)
#define OPERAND_HAS_PAIRS ((OPERAND_COLUMN_OF_ELEMENT & 15) == 1)

/* The sum or maximum over the lanes that share a row. */
float combine_row(float value, bool adds)
{
    UNROLL for (uint bit = 0u; bit < 6u; bit++) {
        if (WEIGHT_OF(SUM_COLUMN_OF_LANE, bit) != 0u) {
            float other = subgroupShuffleXor(value, 1u << bit);
            value = adds ? value + other : max(value, other);
        }
    }
    return value;
}

#if LAYOUT_KNOWN

void read_sums(accumulator sums, out float values[SUM_ELEMENTS])
{
    UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++)
        values[i] = sums[i];
}

accumulator scale_rows(accumulator sums, float factors[SUM_SLOTS])
{
    UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++)
        sums[i] *= factors[slot_of(i)];
    return sums;
}

register_operand make_operand(float values[OPERAND_ELEMENTS])
{
    register_operand result;
    UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i++)
        result[i] = operand_element(values[i]);
    return result;
}

#else

#define SUBGROUP_COUNT (GROUP_THREADS / SUBGROUP_SIZE)
#define SUM_START (gl_SubgroupID * BLOCK_ROWS * BLOCK_COLUMNS)
#define OPERAND_START (gl_SubgroupID * BLOCK_ROWS * BLOCK_DEPTH)
#define SUM_PLACE(i) sum_exchange[SUM_START + slot_row(slot_of(i)) * BLOCK_COLUMNS + sum_column(i)]

shared float sum_exchange[SUBGROUP_COUNT * BLOCK_ROWS * BLOCK_COLUMNS];
shared operand_element operand_exchange[SUBGROUP_COUNT * BLOCK_ROWS * BLOCK_DEPTH];

void subgroup_barrier()
{
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

void read_sums(accumulator sums, out float values[SUM_ELEMENTS])
{
    coopMatStore(sums, sum_exchange, SUM_START, BLOCK_COLUMNS, ROWS_OUTER);
    subgroup_barrier();
    UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++)
        values[i] = SUM_PLACE(i);
    subgroup_barrier();
}

accumulator scale_rows(accumulator sums, float factors[SUM_SLOTS])
{
    UNROLL for (uint i = 0u; i < SUM_ELEMENTS; i++)
        SUM_PLACE(i) = factors[slot_of(i)];
    subgroup_barrier();
    accumulator spread;
    coopMatLoad(spread, sum_exchange, SUM_START, BLOCK_COLUMNS, ROWS_OUTER);
    subgroup_barrier();
    return sums * spread;
}

register_operand make_operand(float values[OPERAND_ELEMENTS])
{
    UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i++)
        operand_exchange[OPERAND_START + operand_row(i) * BLOCK_DEPTH + operand_column(i)] =
            operand_element(values[i]);
    subgroup_barrier();
    register_operand result;
    coopMatLoad(result, operand_exchange, OPERAND_START, BLOCK_DEPTH, ROWS_OUTER);
    subgroup_barrier();
    return result;
}

#endif

/* Which of a lane's HANDED_ELEMENTS holds a position. It is linear in the position's bits. */
uint handed_index(uint row, uint column)
{
    return column / BLOCK_COLUMNS * SUM_ELEMENTS + gather(SUM_ROW_OF_ELEMENT, row) +
           gather(SUM_COLUMN_OF_ELEMENT, column);
}

/* Turns values laid out as accumulators into the operand of the next multiply. Where the two
 * layouts differ, each element is fetched from the lane that has it. If lanes want different
 * elements of their source, every candidate is shuffled and each lane keeps its own. */
register_operand hand_over(float values[HANDED_ELEMENTS])
{
    float placed[OPERAND_ELEMENTS];
    UNROLL for (uint i = 0u; i < OPERAND_ELEMENTS; i++) {
        uint index = handed_index(scatter(OPERAND_ROW_OF_ELEMENT, i),
                                  scatter(OPERAND_COLUMN_OF_ELEMENT, i));
#if DIRECT_HANDOVER
        placed[i] = values[index];
#else
        uint source = gather(SUM_ROW_OF_LANE, operand_row(i)) +
                      gather(SUM_COLUMN_OF_LANE, operand_column(i));
        uint wanted = handed_index(operand_row(0u), operand_column(0u));
        placed[i] = 0.0;
        UNROLL for (uint candidate = 0u; candidate <= HANDOVER_CANDIDATE_BITS; candidate++) {
            if ((candidate & ~uint(HANDOVER_CANDIDATE_BITS)) == 0u) {
                float fetched = subgroupShuffle(values[index | candidate], source);
                placed[i] = wanted == candidate ? fetched : placed[i];
            }
        }
#endif
    }
    return make_operand(placed);
}
