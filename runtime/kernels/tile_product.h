/* A 64 x 64 tile of a matrix product in f32, by 128 threads that hold 8 x 4 sums each.
 *
 * The depth goes by in slices of 16. Half of the threads stage the left factor and half the right,
 * a 4 x 4 patch each, so that either may be transposed in registers. Every sum runs over the depth
 * in order, so its bits do not depend on where its tile lies.
 *
 * The including kernel supplies `scratch.staged`, of at least STAGED_VECTORS, `self.sums[8]`,
 * `args.aligned` and prepare_factor(). */
#ifndef AK_KERNELS_TILE_PRODUCT_H
#define AK_KERNELS_TILE_PRODUCT_H

#define TILE_ROW (thread_index() / TILE_VECTORS * 8u)
#define TILE_COLUMN (thread_index() % TILE_VECTORS * 4u)
#define STAGES_LEFT (thread_index() < TILE)

#if UNROLLS_SLICES
#define SLICE_LOOP UNROLL
#else
#define SLICE_LOOP KEEP_LOOP
#endif

/* The part of a matrix that a tile reads. What lies outside `rows` and `columns` counts as 0. */
STRUCT(factor)
{
    uint64_t address;
    uint64_t row_stride;
    uint rows;
    uint columns;
    uint form; /* FORM_* */
};

/* The factor that starts at index `first` of the tile's own axis, of `size` in all. */
FUNCTION factor factor_of(uint64_t address, uint64_t row_stride, uint form, uint first, uint size,
                          uint depth)
{
    bool by_depth = (form & FORM_ROWS_ARE_DEPTH) != 0u;
    factor made;
    made.address = address + to_u64(first) * (by_depth ? to_u64(form_bytes(form)) : row_stride);
    made.row_stride = row_stride;
    made.rows = by_depth ? depth : size - first;
    made.columns = by_depth ? size - first : depth;
    made.form = form;
    return made;
}

FUNCTION void clear_sums(CONTEXT)
{
    UNROLLED_FOR (uint r = 0u; r < 8u; r++)
        self.sums[r] = splat4(0.0f);
}

FUNCTION float4 finish_row(CONTEXT, factor own, float4 value, uint row, uint column)
{
    uint end = row < own.rows ? own.columns : 0u;
    return zero_from(prepare_factor(PASS, value, own.form), column, end);
}

#define PATCH_ROW(i) (own.address + to_u64(smaller(row + (i), own.rows - 1u)) * own.row_stride)
#define LOAD_PATCH(dtype, aligned)                                     \
    a = load_four(PATCH_ROW(0u), column, own.columns, dtype, aligned); \
    b = load_four(PATCH_ROW(1u), column, own.columns, dtype, aligned); \
    c = load_four(PATCH_ROW(2u), column, own.columns, dtype, aligned); \
    d = load_four(PATCH_ROW(3u), column, own.columns, dtype, aligned)

/* Stages this thread's patch of the slice that starts at `first_depth`. */
FUNCTION void stage_patch(CONTEXT, factor own, uint first_depth)
{
    bool by_depth = (own.form & FORM_ROWS_ARE_DEPTH) != 0u;
    uint index = thread_index() % TILE;
    uint depth = (by_depth ? index / TILE_VECTORS : index % 4u) * 4u;
    uint vector = by_depth ? index % TILE_VECTORS : index / 4u;
    uint row = by_depth ? first_depth + depth : vector * 4u;
    uint column = by_depth ? vector * 4u : first_depth + depth;

    /* The branches are outermost, so that the four loads are in flight together. */
    float4 a, b, c, d;
    if (args.aligned == 0u) {
        LOAD_PATCH(form_dtype(own.form), false);
    } else if (form_dtype(own.form) == DTYPE_F32) {
        LOAD_PATCH(DTYPE_F32, true);
    } else {
        LOAD_PATCH(DTYPE, true);
    }
    a = finish_row(PASS, own, a, row, column);
    b = finish_row(PASS, own, b, row + 1u, column);
    c = finish_row(PASS, own, c, row + 2u, column);
    d = finish_row(PASS, own, d, row + 3u, column);

    uint at = (STAGES_LEFT ? STAGED_LEFT : STAGED_RIGHT) + depth * TILE_PITCH + vector;
    scratch.staged[at] = by_depth ? a : make_float4(a.x, b.x, c.x, d.x);
    scratch.staged[at + TILE_PITCH] = by_depth ? b : make_float4(a.y, b.y, c.y, d.y);
    scratch.staged[at + 2u * TILE_PITCH] = by_depth ? c : make_float4(a.z, b.z, c.z, d.z);
    scratch.staged[at + 3u * TILE_PITCH] = by_depth ? d : make_float4(a.w, b.w, c.w, d.w);
}

/* Moves the other rows up, so that one copy of a loop's body can serve all eight. */
FUNCTION float4 take_top_row(CONTEXT)
{
    float4 top = self.sums[0];
    UNROLLED_FOR (uint r = 0u; r < 7u; r++)
        self.sums[r] = self.sums[r + 1u];
    return top;
}

/* Adds the product of the slice at `scratch.staged[left]` and the staged right slice. */
FUNCTION void multiply_slice(CONTEXT, uint left)
{
    uint rows = left + TILE_ROW / 4u;
    uint columns = STAGED_RIGHT + TILE_COLUMN / 4u;
    SLICE_LOOP for (uint k = 0u; k < SLICE; k++)
    {
        float4 upper = scratch.staged[rows + k * TILE_PITCH];
        float4 lower = scratch.staged[rows + k * TILE_PITCH + 1u];
        float4 right = scratch.staged[columns + k * TILE_PITCH];
        self.sums[0] += upper.x * right;
        self.sums[1] += upper.y * right;
        self.sums[2] += upper.z * right;
        self.sums[3] += upper.w * right;
        self.sums[4] += lower.x * right;
        self.sums[5] += lower.y * right;
        self.sums[6] += lower.z * right;
        self.sums[7] += lower.w * right;
    }
}

#endif
