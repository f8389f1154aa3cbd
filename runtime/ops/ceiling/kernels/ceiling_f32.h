/* Multiply-adds on independent vectors in registers. Each adds 1. */
#include "runtime/kernels/common.h"

#include "runtime/ops/ceiling/kernels/ceiling_args.h"

DECLARE_ARGS(ceiling_args);

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    float4 sums[CEILING_CHAINS];
};

DECLARE_STATE();

FUNCTION void run_group(CONTEXT, uint group)
{
    /* Every element of every thread differs, or a compiler would compute one for all. The
     * differences cancel in the total. */
    float own = to_float(thread_index() + 1u) * 8.0f;
    float4 differences = make_float4(own, -own, 3.0f * own, -3.0f * own);
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        self.sums[i] = differences + to_float(i);
    float4 factor = splat4(args.one);
    float4 term = splat4(args.also_one);
    KEPT_FOR (uint iteration = 0u; iteration < args.iteration_count; iteration++) {
        UNROLLED_FOR (uint turn = 0u; turn < F32_ROUNDS; turn++) {
            UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
                self.sums[i] = self.sums[i] * factor + term;
        }
    }
    float4 total = splat4(0.0f);
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        total += self.sums[i];
    store_u32(args.views[CEILING_RESULT].address + (group * GROUP_THREADS + thread_index()) * 4u,
              bits_of((total.x + total.y + total.z + total.w) * 0.25f));
}

DEFINE_ENTRY(run_group)
