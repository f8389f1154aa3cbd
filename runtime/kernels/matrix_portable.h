/* The part of the matrix vocabulary that any device has: f32 operands, and subgroups of one lane,
 * which owns one row. All threads read the same memory operand, and none talks to another. */
#include "runtime/kernels/repeat.h"
#include "runtime/kernels/tensor_io.h"

#define LANE_COUNT 1
#define BLOCK_ROWS 1
#define BLOCK_COLUMNS 4
#define BLOCK_DEPTH 4
#define DEPTH_CHUNKS 1
#define SUM_ELEMENTS 4
#define SUM_SLOTS 1
#define SUMS_PER_OPERAND 1
#define HANDED_ELEMENTS 4

#define SUBGROUP_INDEX self.thread
#define MATRIX_MEMORY
#define MATRICES_NEED_THE_GROUP                                                         \
    1                   /* no group returns before a barrier, which PoCL compiles badly \
                         */
#if defined(__AMDGCN__) /* as in cl/wmma.cl */
#define PIN(value) __asm__ volatile("" : "+v"(value))
#define KEEP_ORDER() __builtin_amdgcn_sched_barrier(0)
#else
#define PIN(value)
#define KEEP_ORDER()
#endif
#define LOADS_AND_BARRIER(loads) \
    loads;                       \
    group_barrier()

#define slot_of(element) 0u
#define slot_row(slot) 0u
#define element_column(element) (element)
#define sum_column(element) (element)
#define staged_column(column) (column)
#define combine_row(value, adds) (value)

#define accumulator float4
#define weight_operand float4

STRUCT(value_operand)
{
    float4 columns[BLOCK_COLUMNS];
};

#define zero_sums() splat4(0.0f)
#define make_sums(values) make_float4((values)[0], (values)[1], (values)[2], (values)[3])
#define hand_over make_sums
#define read_sums(sums, values) \
    ((values)[0] = (sums).x, (values)[1] = (sums).y, (values)[2] = (sums).z, (values)[3] = (sums).w)
#define load_columns(operand, start, pitch) \
    REPEAT(BLOCK_COLUMNS, column,           \
           (operand).columns[column] = floats_of(scratch.pool[(start) + column * (pitch)]))

FUNCTION float4 weigh_add(float4 row, value_operand block, float4 sums)
{
    return make_float4(
        add_dot(sums.x, row, block.columns[0]), add_dot(sums.y, row, block.columns[1]),
        add_dot(sums.z, row, block.columns[2]), add_dot(sums.w, row, block.columns[3]));
}
