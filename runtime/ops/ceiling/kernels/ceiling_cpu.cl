/* Multiply-adds on a CPU's own vectors, in registers, by one work-item a group. Each adds 1.
 * ceiling_f32.h would measure a CPU's memory, where the state of its many work-items lives. */
#include "runtime/kernels/common.h"

#include "cl/vectors_cpu.cl"
#include "runtime/ops/ceiling/kernels/ceiling_args.h"

DECLARE_ARGS(ceiling_args);

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    uint unused;
};

DECLARE_STATE();

FUNCTION void run_group(CONTEXT, uint group)
{
    /* No compiler can know that the lanes are equal, and compute one for all. */
    floats ones = JOIN(vload, LANES)(0, POINTER(const float, args.views[CEILING_SOURCE].address));
    floats sums[CPU_CHAINS];
    IN_REGISTERS for (uint i = 0u; i < CPU_CHAINS; i++) sums[i] = ones * to_float(i);
    KEPT_FOR (uint iteration = 0u; iteration < args.iteration_count; iteration++) {
        IN_REGISTERS for (uint turn = 0u; turn < F32_ROUNDS; turn++)
        {
            IN_REGISTERS for (uint i = 0u; i < CPU_CHAINS; i++) sums[i] = sums[i] * ones + ones;
        }
    }
    floats total = 0.0f;
    IN_REGISTERS for (uint i = 0u; i < CPU_CHAINS; i++) total += sums[i];
    JOIN(vstore, LANES)(total, group, POINTER(float, args.views[CEILING_RESULT].address));
}

DEFINE_ENTRY(run_group)
