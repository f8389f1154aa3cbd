/* Copies memory. Neighbouring threads take neighbouring chunks, and load all before storing any. */
#include "runtime/kernels/common.h"

#include "runtime/ops/ceiling/kernels/ceiling_args.h"

DECLARE_ARGS(ceiling_args);

STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    uint4 chunks[COPY_CHUNKS];
};

DECLARE_STATE();

FUNCTION void run_group(CONTEXT, uint group)
{
    uint first = group * COPY_CHUNKS * GROUP_THREADS + thread_index();
    uint64_t source = args.views[CEILING_SOURCE].address + to_u64(first) * 16u;
    uint64_t result = args.views[CEILING_RESULT].address + to_u64(first) * 16u;
    if (args.fills_source != 0u) {
        /* Untouched or uniform memory would be read faster than any real tensor. */
        UNROLLED_FOR (uint i = 0u; i < COPY_CHUNKS; i++) {
            uint word = 4u * (first + i * GROUP_THREADS);
            store_u32x4(source + i * GROUP_THREADS * 16u,
                        make_uint4(word, word + 1u, word + 2u, word + 3u) * COPY_HASH);
        }
        return;
    }
    UNROLLED_FOR (uint i = 0u; i < COPY_CHUNKS; i++)
        self.chunks[i] = load_u32x4(source + i * GROUP_THREADS * 16u);
    UNROLLED_FOR (uint i = 0u; i < COPY_CHUNKS; i++)
        store_u32x4(result + i * GROUP_THREADS * 16u, self.chunks[i]);
}

DEFINE_ENTRY(run_group)
