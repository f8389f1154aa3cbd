/* The argument block of linear attention's kernels.
 *
 * The output and each gradient is one causal product, out[t] = A[t] . (M + sum of B[j] C[j]^T over
 * j <= t, or over j >= t in reverse), where M is the state before the first token. A reads the
 * state as a query does, and B and C write it as a key and its value do:
 *
 *   result   A      B      C      direction
 *   out      f(q)   f(k)   v      forward
 *   dq       w      v      f(k)   forward     f is the feature map, and w the weighed rows:
 *   dk       v      w      f(q)   reverse     dout over its token's denominator
 *   dv       f(k)   f(q)   w      reverse
 *
 * dq and dk are then multiplied by f'. The norm is one more column of the state, and its
 * counterpart in dout one more column of the weighed rows. */
#ifndef AK_KERNELS_LINEAR_ARGS_H
#define AK_KERNELS_LINEAR_ARGS_H

#define LINEAR_A 0
#define LINEAR_B 1
#define LINEAR_C 2
#define LINEAR_RESULT 3
#define LINEAR_PARTNER 4 /* the input whose gradient is the result */
#define LINEAR_WEIGHED 5 /* f32 rows: y and the denominator, then the gradients of its two sums */
#define LINEAR_SLOTS 6   /* f32 states, one a row: Dk rows of `value_pitch`, then the norm */
#define LINEAR_VIEW_COUNT 7

/* The carrying pass finds the caller's states in these places. */
#define LINEAR_STATE_IN LINEAR_A
#define LINEAR_NORM_IN LINEAR_B
#define LINEAR_STATE_OUT LINEAR_RESULT
#define LINEAR_NORM_OUT LINEAR_PARTNER

/* On matrix units there are no gradients, and each head has a word here: its result will not do. */
#define LINEAR_SPOILT LINEAR_WEIGHED

#define LINEAR_PASS_CARRY 0u
#define LINEAR_PASS_WEIGH 1u
#define LINEAR_PASS_PRODUCT 2u
#define LINEAR_PASS_BLOCK_SUMS 3u

#define LINEAR_REVERSE 1u
#define LINEAR_NORMALISES 2u    /* the result is divided by A . norm */
#define LINEAR_KEEPS_DIVISOR 4u /* which goes to the weighed rows */
#define LINEAR_OF_FEATURES 8u   /* dq or dk: M is the state transposed, with the norm as a row */
#define LINEAR_STARTS 16u       /* the carrying pass starts from the caller's state, or from 0 */
#define LINEAR_LOADS_STATE 32u
#define LINEAR_LOADS_NORM 64u
#define LINEAR_STORES_STATE 128u
#define LINEAR_STORES_NORM 256u
#define LINEAR_STORES_OUT 512u /* the weighing pass also rounds y into the result */
#define LINEAR_RESCUES 1024u   /* the launch takes only spoilt heads */

#define LINEAR_WEIGH_LANES 8u

STRUCT(linear_args)
{
    tensor_view views[LINEAR_VIEW_COUNT];
    uint32_t pass;
    uint32_t flags;
    uint32_t aligned; /* every row is made of whole, aligned vectors */
    float shift;

    uint32_t head_count;
    uint32_t token_total;
    uint32_t key_size;
    uint32_t value_size;

    uint32_t a_form;
    uint32_t b_form;
    uint32_t c_form;
    uint32_t result_form;

    uint32_t first; /* the slots that a carrying pass adds up, or the recurrence's tokens */
    uint32_t end;
    uint32_t slot; /* the recurrence reads this one of its two, and writes the other */
    uint32_t head_groups;

    uint32_t first_head; /* counted over the batch too */
    uint32_t value_pitch;
    uint32_t whole_cells; /* the inputs' rows are made of whole, aligned runs of 16 bytes */
    uint32_t padding;
};

#endif
