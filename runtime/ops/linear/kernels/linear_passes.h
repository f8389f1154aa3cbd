/* What both f32 kernels of linear attention share: the pass that carries states between the caller
 * and the slots, and the pass that weighs dout. It needs `scratch.lanes`. */
#ifndef AK_KERNELS_LINEAR_PASSES_H
#define AK_KERNELS_LINEAR_PASSES_H

#include "runtime/ops/linear/kernels/linear_head.h"

#define DEPTH (HAS(LINEAR_OF_FEATURES) ? args.value_size : args.key_size)
#define WIDTH (HAS(LINEAR_OF_FEATURES) ? args.key_size : args.value_size)
#define DIVISOR_COLUMN (args.value_pitch + 1u)
#define CARRY_BATCH 8u

FUNCTION float4 prepare_factor(CONTEXT, float4 value, uint form)
{
    return (form & FORM_FEATURES) != 0u ? features_of(PASS, value) : value;
}

FUNCTION float feature_slope(CONTEXT, float x)
{
    return fmin(feature(x + args.shift), 1.0f);
}

FUNCTION float divide(float sum, float divisor)
{
    return fabs(divisor) <= SMALLEST_DIVISOR ? 0.0f : sum / divisor;
}

FUNCTION float4 divide_four(float4 sums, float divisor)
{
    return fabs(divisor) <= SMALLEST_DIVISOR ? splat4(0.0f) : sums * (1.0f / divisor);
}

/* The column that follows a token's row of V, or of the weighed rows. 0 past the last token. */
FUNCTION float last_column(CONTEXT, uint token, bool of_weighed)
{
    if (token >= args.token_total)
        return 0.0f;
    return of_weighed ? load_f32(ROW_OF(LINEAR_WEIGHED, token), args.value_pitch) : 1.0f;
}

FUNCTION bool takes_head(CONTEXT)
{
    return !HAS(LINEAR_RESCUES) || load_u32(ROW_OF(LINEAR_SPOILT, 0u)) != 0u;
}

/* A thread for each element of the state. It turns slots `first` to `end` into running sums. */
FUNCTION void carry_states(CONTEXT, uint part)
{
    uint element = part * GROUP_THREADS + thread_index();
    bool is_norm = element >= NORM_START;
    uint row = is_norm ? 0u : element / args.value_pitch;
    uint column = is_norm ? element - NORM_START : element % args.value_pitch;
    if (column >= (is_norm ? args.key_size : args.value_size))
        return;

    float sum = 0.0f;
    if (!HAS(LINEAR_STARTS))
        sum = load_f32(ROW_OF(LINEAR_SLOTS, args.first), element);
    else if (HAS(is_norm ? LINEAR_LOADS_NORM : LINEAR_LOADS_STATE))
        sum = load_f32(is_norm ? ROW_OF(LINEAR_NORM_IN, 0u) : ROW_OF(LINEAR_STATE_IN, row), column);
    store_element(ROW_OF(LINEAR_SLOTS, args.first), element, DTYPE_F32, sum);

    KEPT_FOR (uint slot = args.first + 1u; slot <= args.end; slot += CARRY_BATCH) {
        float terms[CARRY_BATCH];
        UNROLLED_FOR (uint i = 0u; i < CARRY_BATCH; i++)
            terms[i] = load_f32(ROW_OF(LINEAR_SLOTS, smaller(slot + i, args.end)), element);
        UNROLLED_FOR (uint i = 0u; i < CARRY_BATCH; i++) {
            if (slot + i <= args.end) {
                sum += terms[i];
                store_element(ROW_OF(LINEAR_SLOTS, slot + i), element, DTYPE_F32, sum);
            }
        }
    }
    if (HAS(is_norm ? LINEAR_STORES_NORM : LINEAR_STORES_STATE))
        store_element(is_norm ? ROW_OF(LINEAR_NORM_OUT, 0u) : ROW_OF(LINEAR_STATE_OUT, row), column,
                      DTYPE_F32, sum);
}

/* With d a token's denominator, replaces its y by dout / d and appends -(dout . y) / d. dout is A.
 */
FUNCTION void weigh_rows(CONTEXT, uint part)
{
    uint lane = thread_index() % LINEAR_WEIGH_LANES;
    uint token = (part * GROUP_THREADS + thread_index()) / LINEAR_WEIGH_LANES;
    uint size = token < args.token_total ? args.value_size : 0u;
    uint64_t row = ROW_OF(LINEAR_WEIGHED, token);
    bool aligned = args.aligned != 0u;
    float divisor = size != 0u ? load_f32(row, DIVISOR_COLUMN) : 0.0f;
    float product = 0.0f;
    KEPT_FOR (uint column = lane * 4u; column < size; column += LINEAR_WEIGH_LANES * 4u) {
        float4 y = zero_from(load_vector(row, column, DTYPE_F32), column, size);
        float4 dout = load_four(ROW_OF(LINEAR_A, token), column, size, DTYPE, aligned);
        product += sum_of(y * dout);
        store_vector(row, column, DTYPE_F32, divide_four(dout, divisor));
        if (HAS(LINEAR_STORES_OUT))
            store_four(ROW_OF(LINEAR_RESULT, token), column, size, DTYPE, aligned, y);
    }
    scratch.lanes[thread_index()] = divide(product, divisor);
}

/* After a barrier. */
FUNCTION void finish_weighing(CONTEXT, uint part)
{
    uint token = (part * GROUP_THREADS + thread_index()) / LINEAR_WEIGH_LANES;
    if (thread_index() % LINEAR_WEIGH_LANES == 0u && token < args.token_total) {
        float sum = 0.0f;
        UNROLLED_FOR (uint i = 0u; i < LINEAR_WEIGH_LANES; i++)
            sum -= scratch.lanes[thread_index() + i];
        store_element(ROW_OF(LINEAR_WEIGHED, token), args.value_pitch, DTYPE_F32, sum);
    }
}

/* Runs the launch if it is one of these passes. Every pass takes the barrier, since PoCL copies all
 * the code that follows a barrier in a branch. */
FUNCTION void run_shared_pass(CONTEXT, uint part)
{
    if (args.pass == LINEAR_PASS_CARRY && takes_head(PASS))
        carry_states(PASS, part);
    if (args.pass == LINEAR_PASS_WEIGH)
        weigh_rows(PASS, part);
    group_barrier();
    if (args.pass == LINEAR_PASS_WEIGH)
        finish_weighing(PASS, part);
}

#endif
