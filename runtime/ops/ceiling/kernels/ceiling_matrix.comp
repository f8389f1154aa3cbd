/* Multiply-adds on independent cooperative matrices in registers. Each adds MATRIX_K. */
#include "runtime/kernels/common.h"

#include "runtime/ops/ceiling/kernels/ceiling_args.h"
#include "shaders/matrix_types.glsl"

DECLARE_ARGS(ceiling_args);

void run_group(CONTEXT, uint group)
{
    /* Operands that a compiler knew to be uniform could be multiplied once for the whole matrix. */
    matrix_a a;
    matrix_b b;
    uint64_t ones = args.views[CEILING_SOURCE].address + gl_SubgroupInvocationID * 256u;
    UNROLLED_FOR (int i = 0; i < a.length(); i++)
        a[i] = operand_element(float_of(load_u32(ones + 4u * uint(i))));
    UNROLLED_FOR (int i = 0; i < b.length(); i++)
        b[i] = operand_element(float_of(load_u32(ones + 128u + 4u * uint(i))));

    accumulator sums[CEILING_CHAINS];
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        sums[i] = accumulator(float(i));
    KEPT_FOR (uint iteration = 0u; iteration < args.iteration_count; iteration++) {
        UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
            sums[i] = coopMatMulAdd(a, b, sums[i]);
    }

    /* Every element counts, so that no part of a multiply is dead. */
    accumulator totals = accumulator(0.0);
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        totals = totals + sums[i];
    float total = totals[0];
    UNROLLED_FOR (int i = 1; i < totals.length(); i++)
        total = min(total, totals[i]);
    store_u32(args.views[CEILING_RESULT].address + (group * GROUP_THREADS + thread_index()) * 4u,
              bits_of(total));
}

DEFINE_ENTRY(run_group)
