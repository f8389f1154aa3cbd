/* Loads matrices of row numbers and of column numbers, and reports what each lane holds. */
#include "runtime/kernels/tensor_io.h"

#include "runtime/kernels/matrix_probe_args.h"

DECLARE_ARGS(matrix_probe_args);

#include "shaders/matrix_types.glsl"

#define SIDE LARGER(MATRIX_K, LARGER(MATRIX_M, MATRIX_N))

/* Element (r, c) holds r when loaded row-major, and c when loaded column-major. */
shared float sum_numbers[SIDE * SIDE];
shared operand_element operand_numbers[SIDE * SIDE];

void report(uint use, uint slot, uint value)
{
    uint index = (use * PROBE_MAX_LANES + gl_SubgroupInvocationID) * PROBE_SLOTS + slot;
    if (slot < PROBE_SLOTS)
        store_u32(args.views[0].address + 4u * index, value);
}

#define MEASURE(use, element, row_count, column_count, role, numbers)                       \
    {                                                                                       \
        coopmat<element, gl_ScopeSubgroup, row_count, column_count, role> rows, columns;    \
        coopMatLoad(rows, numbers, 0u, SIDE, gl_CooperativeMatrixLayoutRowMajor);           \
        coopMatLoad(columns, numbers, 0u, SIDE, gl_CooperativeMatrixLayoutColumnMajor);     \
        report(use, 0u, uint(rows.length()));                                               \
        UNROLLED_FOR (int i = 0; i < rows.length(); i++)                                    \
            report(use, uint(i) + 1u, uint(float(rows[i])) << 8 | uint(float(columns[i]))); \
    }

void main()
{
    for (uint i = thread_index(); i < SIDE * SIDE; i += GROUP_THREADS) {
        sum_numbers[i] = float(i / SIDE);
        operand_numbers[i] = operand_element(float(i / SIDE));
    }
    barrier();
    MEASURE(0u, float, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator, sum_numbers)
    MEASURE(1u, operand_element, MATRIX_M, MATRIX_K, gl_MatrixUseA, operand_numbers)
    MEASURE(2u, operand_element, MATRIX_K, MATRIX_N, gl_MatrixUseB, operand_numbers)
}
