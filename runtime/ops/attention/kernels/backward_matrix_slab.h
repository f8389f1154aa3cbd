/* What the gradients on matrix units do for a slab of dS (backward_slab.h). Tiles of keys fill it,
 * and tiles of queries then give only the rows that backward_slab.comp has marked. */
#ifndef AK_KERNELS_BACKWARD_MATRIX_SLAB_H
#define AK_KERNELS_BACKWARD_MATRIX_SLAB_H

#include "runtime/ops/attention/kernels/backward_matrix_tile.h"

#if FILLS_SLAB

/* A lane's elements in one row of an operand are a run, which RUN_ORDER puts side by side. */
DECODE(RUN_ORDER);
#define RUN_ELEMENTS (HANDED_ELEMENTS / SUM_SLOTS)
#define RUN_PAIR(n) \
    narrow_pair(runs[slot][(n) % RUN_ELEMENTS], runs[slot][((n) + 1u) % RUN_ELEMENTS], Q_DTYPE)
#define BYTE_OF_QUERY(query) ((query) / 8u * TILE_ROWS * 16u + (query) % 8u * 2u)

FUNCTION void find_slab_start(CONTEXT)
{
    attention_tile tile = self.work.tile;
    self.slab_start = strip_offset(PASS, tile.batch, 0u, TILE_ROWS, tile.first_row / TILE_ROWS) +
                      ROW_OF(0u, 0u) * 16u + BYTE_OF_QUERY(scatter(RUN_ORDER, sum_column(0u)));
}

/* Each store has the condition to itself, and so becomes predicated. A branch around them all would
 * cost NVIDIA's loop up to a tenth of its speed. */
FUNCTION void store_ds(CONTEXT, uint r, uint depth)
{
    bool is_wanted =
        self.attempt != SHRINKING_ATTEMPT && OWN_PART == PARTS / 2u && CALL_IS(CALL_KEEPS_DS);
    float runs[SUM_SLOTS][RUN_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, n, {
        const uint i = n % SUM_ELEMENTS;
        const uint column = n / SUM_ELEMENTS * BLOCK_COLUMNS + element_column(i);
        runs[slot_of(i)][scatter(RUN_ORDER, column)] =
            self.slopes[r][depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS][i];
    });
    uint64_t start = args.views[VIEW_SLAB].address +
                     (self.slab_start + self.place.first_row * TILE_ROWS * 2u +
                      self.place.head * to_uint(args.views[VIEW_SLAB].head_stride));
    REPEAT(SUM_SLOTS, slot, {
        uint64_t row = start + (r * BLOCK_ROWS + scatter(SUM_ROW_OF_SLOT, slot)) * 16u;
        UNROLLED_FOR (uint n = 0u; n < RUN_ELEMENTS; n += RUN_ELEMENTS < 4 ? 1u : 4u) {
            uint64_t address = row + BYTE_OF_QUERY(depth * BLOCK_DEPTH + n);
            uint2 words = make_uint2(RUN_PAIR(n), RUN_PAIR(n + 2u));
            if (RUN_ELEMENTS < 4 && is_wanted)
                store_u16(address, words.x & 0xFFFFu);
            if (RUN_ELEMENTS >= 4 && is_wanted)
                store_u32x2(address, words);
        }
    });
}

#else
#define find_slab_start(context)
#define store_ds(context, r, depth)
#endif

#if KEEPS_DS && !OWNS_KEYS

FUNCTION bool row_is_wanted(CONTEXT, attention_tile tile, uint row)
{
    return !CALL_IS(CALL_KEEPS_DS) || !is_finite(float_of(load_u32(mark_address(PASS, tile, row))));
}

FUNCTION bool tile_is_marked(CONTEXT, uint group)
{
    attention_tile tile = locate_tile(PASS, group);
    if (self.thread == 0u)
        scratch.is_marked = 0u;
    group_barrier();
    KEPT_FOR (uint row = self.thread; row < tile.row_count; row += GROUP_THREADS) {
        if (row_is_wanted(PASS, tile, row))
            shared_store(scratch.is_marked, 1u);
    }
    group_barrier();
    return scratch.is_marked != 0u;
}

#else
#define row_is_wanted(context, tile, row) true
#endif

#endif
