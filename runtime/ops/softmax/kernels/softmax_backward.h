/* The gradient of softmax, scale * y * (dy - sum(y * dy)), and of log-softmax,
 * scale * (dy - exp(y) * sum(dy)).
 *
 * Rows go to threads as in softmax.h. A row wider than one segment is summed by one dispatch and
 * finished by the next. */
#include "runtime/kernels/scores.h"

STRUCT(thread_state)
{
    float4 y[THREAD_VECTORS];
    float4 dy[THREAD_VECTORS];
    uint first_column;
};

#include "runtime/ops/softmax/kernels/softmax_rows.h"

FUNCTION void load_vectors(CONTEXT, uint row, bool aligned)
{
    uint64_t y_row = address_of(PASS, SOFTMAX_Y, row);
    uint64_t dy_row = address_of(PASS, SOFTMAX_DY, row);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
        self.y[v] = load_four(y_row, COLUMN_OF(v), args.width, X_DTYPE, aligned);
        self.dy[v] = load_four(dy_row, COLUMN_OF(v), args.width, X_DTYPE, aligned);
    }
}

FUNCTION float sum_own_terms(CONTEXT)
{
    float4 sums = splat4(0.0f);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
        sums += IS_LOG != 0 ? self.dy[v] : self.y[v] * self.dy[v];
    return (sums.x + sums.y) + (sums.z + sums.w);
}

/* This thread's share of the sums that the measuring pass left for the row. */
FUNCTION float gather_sums(uint64_t stats, uint segment_count)
{
    float sum = 0.0f;
    KEPT_FOR (uint segment = LANE; segment < segment_count; segment += ROW_THREADS)
        sum += float_of(load_u32(stats + segment * SEGMENT_STATS_BYTES));
    return sum;
}

FUNCTION float gradient_of(float y, float dy, float sum)
{
#if IS_LOG
    return is_minus_infinity(y) ? 0.0f : dy - fast_exp2(y * LOG2_E) * sum;
#else
    return y * (dy - sum);
#endif
}

FUNCTION void store_gradients(CONTEXT, uint row, float sum)
{
    uint64_t dx_row = address_of(PASS, SOFTMAX_DX, row);
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
        float4 y = self.y[v];
        float4 dy = self.dy[v];
        float4 dx = make_float4(gradient_of(y.x, dy.x, sum), gradient_of(y.y, dy.y, sum),
                                gradient_of(y.z, dy.z, sum), gradient_of(y.w, dy.w, sum));
        store_four(dx_row, COLUMN_OF(v), args.width, X_DTYPE, args.aligned != 0u, dx * args.scale);
    }
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    row_segment part = start_segment(PASS, group);
    float own = 0.0f;
    if (part.exists) {
        if (args.aligned != 0u)
            load_vectors(PASS, part.row, true);
        else
            load_vectors(PASS, part.row, false);
        if (args.pass == PASS_NORMALISE)
            own = gather_sums(part.row_stats, args.segment_count);
        else
            own = sum_own_terms(PASS);
    }
    float sum = reduce(PASS, own, true);

    if (part.exists && args.pass != PASS_MEASURE)
        store_gradients(PASS, part.row, sum);
    if (part.exists && args.pass == PASS_MEASURE && LANE == 0u)
        store_u32(part.own_stats, bits_of(sum));
}

DEFINE_ENTRY(differentiate)
