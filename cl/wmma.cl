/* RDNA3's side of the matrix vocabulary, in waves of 32. cl/wmma_emulated.cl has its builtins in
 * plain OpenCL C.
 *
 * With r = lane % 16 and h = lane / 16, wmma(a, b, c) gives A B + C for 16 x 16 matrices, where
 * a[k] = A[r][k] and b[k] = B[k][r], two to a word, and c[i] = C[2 i + h][r]. So both halves of a
 * wave must bring the same a and b.
 *
 * Every product is taken transposed, so lanes r and r + 16 hold all of a row r: of each block's
 * columns, one has the first eight and the other the last. */
#include "runtime/kernels/tensor_io.h"

#ifndef VALUE_MATRIX_DTYPE
#define VALUE_MATRIX_DTYPE MATRIX_DTYPE
#endif

#define LANE_COUNT 32
#define BLOCK_ROWS 16
#define BLOCK_COLUMNS 16
#define BLOCK_DEPTH 16
#define DEPTH_CHUNKS 2
#define SUM_ELEMENTS 8
#define SUM_SLOTS 1
#define SUMS_PER_OPERAND 1
#define HANDED_ELEMENTS 8

#define STAGING_THREAD thread_index()
#define SUBGROUP_INDEX (self.thread / LANE_COUNT)
#define LANE (self.thread % LANE_COUNT)
#define LANE_ROW (self.thread % 16u)
#define LANE_HALF (self.thread / 16u % 2u)

#define slot_of(element) 0u
#define slot_row(slot) LANE_ROW
#define element_column(element) (element)
#define sum_column(element) (LANE_HALF * 8u + (element))

/* A result's columns alternate between the halves. Staging them in this order leaves each half with
 * eight adjacent ones. */
#define staged_column(column) ((column) % 8u * 2u + (column) / 8u)

/* A lane has one row, so it can skip the rescale alone. */
#define RESCALES_LAZILY 1

/* The compiler waits at a barrier for every load in flight, so loads must come after it. */
#define LOADS_AND_BARRIER(loads) \
    group_barrier();             \
    loads

#define subgroup_barrier group_barrier

#define REPEAT(count, i, ...)                      \
    UNROLLED_FOR (uint i = 0u; i < (count); i++) { \
        __VA_ARGS__;                               \
    }

typedef float8 accumulator;
typedef uint8 register_operand, memory_operand, weight_operand, value_operand;

#if WMMA_EMULATED
#include "cl/wmma_emulated.cl"
#else

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define MATRIX_MEMORY
#define MATRICES_NEED_THE_GROUP 0
#define LANE_FUNCTION FUNCTION

FUNCTION float8 wmma(uint8 a, uint8 b, float8 c, uint dtype)
{
    if (dtype == DTYPE_F16)
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), c);
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(a), as_short16(b), c);
}

/* The word of lane ^ 16. The two constants name, for each lane, the same place in the other half.
 */
FUNCTION uint other_half(uint word)
{
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210u, 0xFEDCBA98u, false, false);
}

FUNCTION uint4 other_half4(uint4 words)
{
    return make_uint4(other_half(words.x), other_half(words.y), other_half(words.z),
                      other_half(words.w));
}

/* It makes a branch on the value a scalar one, which a wave really skips. */
#define same_in_subgroup(value) ((uint)__builtin_amdgcn_readfirstlane((int)(value)))

/* The compiler cannot flatten such a branch into selects, and the count of the loop's instructions
 * can find it. */
#define RARE_PATH() __asm__ volatile("; rare path")

/* The compiler would sooner spill than repeat a little arithmetic or delay a load. A pinned value
 * is finished here, and nothing made from it is hoisted above. */
#define PIN(value) __asm__ volatile("" : "+v"(value))
#define KEEP_ORDER() __builtin_amdgcn_sched_barrier(0)

#endif

FUNCTION uint anchored(uint value, uint key)
{
    PIN(value);
    return value;
}

#define zero_sums() ((float8)(0.0f))
#define make_sums(values) vload8(0, values)
#define multiply_add(registers, memory, sums) wmma(memory, registers, sums, MATRIX_DTYPE)
#define weigh_add(weights, values, sums) wmma(values, weights, sums, VALUE_MATRIX_DTYPE)
#define scale_rows(sums, factors) ((sums) * (factors)[0])

FUNCTION void read_sums(float8 sums, float *values)
{
    PIN(sums);
    vstore8(sums, 0, values);
}

FUNCTION uint8 read_operand(__local const uint4 *chunks)
{
    return (uint8)(chunks[0], chunks[1]);
}

FUNCTION void write_sums(float8 sums, __local uint4 *chunks)
{
    chunks[0] = as_uint4(sums.lo);
    chunks[1] = as_uint4(sums.hi);
}

#define load_rows(operand, start, pitch) \
    operand = read_operand(&scratch.pool[(start) + LANE_ROW * (pitch)])
#define load_columns load_rows
#define store_sums(sums, start, pitch) \
    write_sums(sums, &scratch.pool[(start) + LANE_ROW * (pitch) + 2u * LANE_HALF])

FUNCTION float combine_halves(float own, uint other, bool adds)
{
    return adds ? own + float_of(other) : fmax(own, float_of(other));
}

#define combine_row(value, adds) combine_halves(value, other_half(bits_of(value)), adds)

/* As in shaders/matrix_layout.glsl. */
#ifdef NARROW_KEEPS_NAN
#define half_up(value) bits_of(fma(float_of(bits_of(value) & 0xFF800000u), 1.0f / 256.0f, value))
#else
#define half_up(value) (bits_of(value) + 0x8000u)
#endif

FUNCTION uint pack_weight_pair(float first, float second)
{
    if (VALUE_MATRIX_DTYPE == DTYPE_F16)
        return pack_f16x2(make_float2(first, second));
    return (half_up(first) >> 16) | (half_up(second) & 0xFFFF0000u);
}

FUNCTION uint4 pack_weights(const float *weights)
{
    return make_uint4(
        pack_weight_pair(weights[0], weights[1]), pack_weight_pair(weights[2], weights[3]),
        pack_weight_pair(weights[4], weights[5]), pack_weight_pair(weights[6], weights[7]));
}

FUNCTION uint8 join_halves(uint4 own, uint4 other, uint lane_half)
{
    return lane_half == 0u ? (uint8)(own, other) : (uint8)(other, own);
}

#define hand_over(weights) \
    join_halves(pack_weights(weights), other_half4(pack_weights(weights)), LANE_HALF)
