/* runtime/ops/ceiling/kernels/ceiling_matrix.comp on RDNA3's WMMA instructions. Each multiply
 * adds 16. */
#include "runtime/kernels/tensor_io.h"

#include "runtime/ops/ceiling/kernels/ceiling_args.h"

DECLARE_ARGS(ceiling_args);

#include "cl/wmma.cl"

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    float8 sums[CEILING_CHAINS];
};

FUNCTION void run_group(CONTEXT, uint group)
{
    uint8 a = (uint8)(pack_f16x2((float2)(args.one)));
    uint8 b = (uint8)(pack_f16x2((float2)(args.also_one)));
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        self.sums[i] = (float8)(to_float(i));
    KEPT_FOR (uint iteration = 0u; iteration < args.iteration_count; iteration++) {
        UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
            self.sums[i] = multiply_add(a, b, self.sums[i]);
    }
    float total = 0.0f;
    UNROLLED_FOR (uint i = 0u; i < CEILING_CHAINS; i++)
        total += self.sums[i].s0;
    store_u32(args.views[CEILING_RESULT].address + (group * GROUP_THREADS + thread_index()) * 4u,
              bits_of(total));
}

DEFINE_ENTRY(run_group)
