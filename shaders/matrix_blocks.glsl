/* The part of Vulkan's matrix vocabulary that takes blocks whole, and so needs no measured layout.
 * matrix_layout.glsl adds their elements.
 *
 * A subgroup owns BLOCK_ROWS rows. It multiplies a `register_operand` (rows x depth) by a
 * `memory_operand` (columns x depth) into an `accumulator` (rows x columns). With TRANSPOSED the
 * driver sees all three transposed, which keeps more columns in one lane on some hardware. */
#include "runtime/kernels/tensor_io.h"
#include "shaders/repeat.glsl"

#include "shaders/matrix_types.glsl"

/* ROWS_OUTER and its like name the order in memory. */
#if TRANSPOSED
#define BLOCK_ROWS MATRIX_N
#define BLOCK_COLUMNS MATRIX_M
#define IN_REGISTERS MATRIX_B
#define FROM_MEMORY MATRIX_A
#define multiply_add(registers, memory, sum) coopMatMulAdd(memory, registers, sum)
#define ROWS_OUTER gl_CooperativeMatrixLayoutColumnMajor
#define COLUMNS_OUTER gl_CooperativeMatrixLayoutRowMajor
#else
#define BLOCK_ROWS MATRIX_M
#define BLOCK_COLUMNS MATRIX_N
#define IN_REGISTERS MATRIX_A
#define FROM_MEMORY MATRIX_B
#define multiply_add(registers, memory, sum) coopMatMulAdd(registers, memory, sum)
#define ROWS_OUTER gl_CooperativeMatrixLayoutRowMajor
#define COLUMNS_OUTER gl_CooperativeMatrixLayoutColumnMajor
#endif
#define DEPTH_OUTER ROWS_OUTER /* of a memory operand */
#define BLOCK_DEPTH MATRIX_K
#define DEPTH_CHUNKS (BLOCK_DEPTH / 8) /* of 16 bytes */

/* Accumulators that are handed over are multiplied in a type of their own. */
#if VALUE_MATRIX_DTYPE == DTYPE_BF16
#define weight_element bfloat16_t
#else
#define weight_element float16_t
#endif
#define register_operand IN_REGISTERS(operand_element)
#define memory_operand FROM_MEMORY(operand_element)
#define weight_operand IN_REGISTERS(weight_element)
#define value_operand FROM_MEMORY(weight_element)
#define weigh_add multiply_add

#define load_rows(operand, start, pitch) \
    coopMatLoad(operand, scratch.pool, start, pitch, ROWS_OUTER)
#define load_columns(operand, start, pitch) \
    coopMatLoad(operand, scratch.pool, start, pitch, COLUMNS_OUTER)
#define load_depths(operand, start, pitch) \
    coopMatLoad(operand, scratch.pool, start, pitch, DEPTH_OUTER)
#define load_rows_by_depth load_columns
#define store_sums(sums, start, pitch) coopMatStore(sums, scratch.pool, start, pitch, ROWS_OUTER)
#define staged_column(column) (column)

#define LANE_COUNT SUBGROUP_SIZE
#define LANE gl_SubgroupInvocationID
#define SUBGROUP_INDEX (gl_SubgroupID % (GROUP_THREADS / SUBGROUP_SIZE))
#define STAGING_THREAD gl_LocalInvocationID.x
#define MATRIX_MEMORY

#define LOADS_AND_BARRIER(loads) \
    loads;                       \
    barrier()
#define anchored(value, key) ((value) + ((key)&UNKNOWN_ZERO))
#define same_in_subgroup(value) (value)
#define LANE_FUNCTION
#define RARE_PATH()
#define KEEP_ORDER()
#define PIN(value)

void subgroup_barrier()
{
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

/* A function, because the commas in the type's name cannot pass through REPEAT. */
accumulator zero_sums()
{
    return accumulator(0.0);
}
