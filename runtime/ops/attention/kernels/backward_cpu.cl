/* dQ, or with OWNS_KEYS dK and dV, for CPUs. With CALL_WHOLE_HEADS the latter gives dQ too, and a
 * group takes one head's tiles from first_step to end_step. */
#define MAY_TAKE_HEADS (OWNS_KEYS != 0 && Q_DTYPE == DTYPE_F32)
#define TAKES_HEADS (MAY_TAKE_HEADS && CALL_IS(CALL_WHOLE_HEADS))
#define SUMMED_EIGHTS 2u
#define KEY_EIGHTS (DIVIDE_UP(HEAD_SIZE, 8u * SUMMED_EIGHTS) * SUMMED_EIGHTS)
#define THREAD_FIELDS                                             \
    line qk_totals[PADDED(HEAD_SIZE)];                            \
    line value_totals[OWNS_KEYS != 0 ? PADDED(VALUE_SIZE) : 1u];  \
    float8 key_rows[MAY_TAKE_HEADS ? TILE_ROWS : 1u][KEY_EIGHTS]; \
    bool keys_have_junk;

#include "runtime/ops/attention/kernels/backward_cpu_step.cl"

#include "runtime/ops/attention/kernels/backward_cpu_heads.cl"

FUNCTION void take_step(CONTEXT, backward_work work, uint index)
{
    backward_step place = locate_step(PASS, work, index, STEP_KEYS);
    uint end = smaller(place.first_row + STEP_KEYS, work.range.end);
    if (OWNS_KEYS != 0) { /* the first step may start with queries that see none of the keys */
        int first_seeing = to_int(work.tile.first_row) - work.tile.offset - args.window_right;
        place.first_row = to_uint(max(to_int(place.first_row), first_seeing));
    }
    score_step step = weigh_step(PASS, work.range, place, end - place.first_row, HAS_SOFTCAP != 0);
    if (step.line_count == 0u)
        return;
    if (OWNS_KEYS != 0)
        accumulate_rows(self.value_totals, 0, self.weights, STREAMED_VO_ROWS(step), &self.converted,
                        step);
    accumulate_rows(self.qk_totals, 0, self.gradients, STREAMED_QK_ROWS(step), &self.converted,
                    step);
    if (TAKES_HEADS)
        add_query_gradients(PASS, place, step.line_count);
}

FUNCTION void store_gradients(CONTEXT, work_share share, uint row)
{
    row_output qk = {gradient_address(PASS, self.tile, QK_GRADIENT, row),
                     gradient_factor(self.tile, args.scale)};
    row_output value = {gradient_address(PASS, self.tile, VIEW_DV, row),
                        gradient_factor(self.tile, 1.0f)};
    if (share.split_count > 1u) {
        qk.address = key_partial_address(PASS, share.partial, row);
        value.address = qk.address + CARRIED_BYTES(HEAD_SIZE);
    }
    store_row(PASS, qk, self.qk_totals, row, HEAD_SIZE, share);
    if (OWNS_KEYS != 0)
        store_row(PASS, value, self.value_totals, row, VALUE_SIZE, share);
}

FUNCTION void take_tile(CONTEXT, work_share share)
{
    backward_work work = locate_work(PASS, share.tile, STEP_KEYS);
    self.tile = work.tile;
    if (self.tile.row_count == 0u)
        return;
    uint2 steps = share_steps(PASS, work, share);
    if (steps.y > 0u)
        load_own_rows(PASS);
    if (TAKES_HEADS && steps.y > 0u)
        load_key_rows(PASS);
    if (TAKES_HEADS && self.tile.first_row == 0u)
        clear_query_gradients(PASS);
    clear_lines(self.qk_totals, PADDED(HEAD_SIZE));
    clear_lines(self.value_totals, OWNS_KEYS != 0 ? PADDED(VALUE_SIZE) : 0u);
    KEPT_FOR (uint index = steps.x; index < steps.x + steps.y; index++)
        take_step(PASS, work, index);
    KEPT_FOR (uint row = 0u; row < self.tile.row_count; row++)
        store_gradients(PASS, share, row);
}

FUNCTION void differentiate(CONTEXT, uint group)
{
    uint first = TAKES_HEADS ? group * args.row_tile_count + args.first_step : group;
    uint count = TAKES_HEADS ? args.end_step - args.first_step : 1u;
    KEPT_FOR (uint index = first; index < first + count; index++)
        take_tile(PASS, locate_share(PASS, index));
}

DEFINE_ENTRY(differentiate)
