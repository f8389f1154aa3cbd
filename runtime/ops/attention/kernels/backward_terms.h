/* The first pass of backward.
 *
 * For each query it joins the saved statistics with delta = dO . O, TERM_LANES threads a row. Then,
 * with CALL_SUMS_SINKS, one group for each head sums the sink's gradient over queries first_step to
 * end_step, in a fixed order, and adds it to what earlier dispatches found. */
#include "runtime/ops/attention/kernels/hidden_keys.h"

STRUCT(group_memory)
{
    float sums[GROUP_THREADS];
};

STRUCT(thread_state)
{
    float sum;
};

DECLARE_STATE();

/* Packed sequences are one long row of the batch. */
FUNCTION attention_row row_at(CONTEXT, uint head, uint index)
{
    attention_row row;
    row.batch = index / max(args.q_len, 1u);
    row.head = head;
    row.query = index % max(args.q_len, 1u);
    row.position = 0;
    row.exists = row.batch < (CALL_IS(CALL_PACKED) ? 1u : args.batch_count);
    row.is_broken = false;
    return row;
}

/* Leaves the sum over `lanes` neighbouring threads in the first of them. */
FUNCTION void add_lanes(CONTEXT, uint lanes)
{
    scratch.sums[thread_index()] = self.sum;
    group_barrier();
    if (thread_index() % lanes == 0u) {
        for (uint lane = 1u; lane < lanes; lane++)
            self.sum += scratch.sums[thread_index() + lane];
    }
}

FUNCTION void multiply_outputs(CONTEXT, attention_row row, bool aligned)
{
    for (uint column = thread_index() % TERM_LANES * 4u; column < VALUE_SIZE;
         column += TERM_LANES * 4u)
        self.sum +=
            dot(load_four(ADDRESS_OF_ROW(VIEW_DOUT, row), column, VALUE_SIZE, Q_DTYPE, aligned),
                load_four(ADDRESS_OF_ROW(VIEW_OUT, row), column, VALUE_SIZE, Q_DTYPE, aligned));
}

FUNCTION void gather_sink_terms(CONTEXT, uint head)
{
    KEPT_FOR (uint index = args.first_step + thread_index(); index < args.end_step;
              index += GROUP_THREADS) {
        attention_row row = row_at(PASS, head, index);
        if (row.exists)
            self.sum += load_element(ADDRESS_OF_ROW(VIEW_TERMS, row), 3u, DTYPE_F32);
    }
}

/* A query with junk in its scores or its dO must spoil the gradients of the keys that it sees, and
 * no others. These statistics give the first an infinite P, and leave the rest a P of 0. */
FUNCTION float4 load_stats(CONTEXT, attention_row row)
{
    float4 stats = load_vector(ADDRESS_OF_ROW(VIEW_STATS, row), 0u, DTYPE_F32);
    bool has_junk = !is_finite(stats.x) || !is_finite(stats.y);
    KEPT_FOR (uint column = 0u; !is_finite(self.sum) && !has_junk && column < VALUE_SIZE; column++)
        has_junk = !is_finite(load_element(ADDRESS_OF_ROW(VIEW_DOUT, row),
                                           smaller(column, VALUE_SIZE - 1u), Q_DTYPE));
    return has_junk ? make_float4(LOWEST_SCORE, -HIDDEN_SCORE, stats.z, 0.0f) : stats;
}

FUNCTION void prepare(CONTEXT, uint group)
{
    bool sums_sinks = CALL_IS(CALL_SUMS_SINKS);
    uint head = group % args.head_count;
    uint index =
        group / args.head_count * (GROUP_THREADS / TERM_LANES) + thread_index() / TERM_LANES;
    attention_row row = row_at(PASS, head, index);
    self.sum = 0.0f;
    if (sums_sinks)
        gather_sink_terms(PASS, head);
    else if (row.exists && CALL_IS(CALL_ALIGNED))
        multiply_outputs(PASS, row, true);
    else if (row.exists)
        multiply_outputs(PASS, row, false);
    add_lanes(PASS, sums_sinks ? GROUP_THREADS : TERM_LANES);

    if (sums_sinks && thread_index() == 0u) {
        uint64_t gradients = args.views[VIEW_DSINKS].address;
        float earlier = args.first_step > 0u ? load_element(gradients, head, DTYPE_F32) : 0.0f;
        store_element(gradients, head, DTYPE_F32, earlier + self.sum);
    }
    if (!sums_sinks && row.exists && thread_index() % TERM_LANES == 0u) {
        float4 stats = load_stats(PASS, row);
        /* A row of no sequence gives its sink no weight, and its dO may hold anything. */
        float sink_gradient = stats.z == 0.0f ? 0.0f : -stats.z * self.sum;
        store_vector(ADDRESS_OF_ROW(VIEW_TERMS, row), 0u, DTYPE_F32,
                     make_float4(stats.x, stats.y, self.sum, sink_gradient));
    }
}

DEFINE_ENTRY(prepare)
