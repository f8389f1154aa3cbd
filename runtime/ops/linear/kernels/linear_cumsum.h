/* Linear attention by its recurrence, one token after another.
 *
 * A group holds a strip of the state's columns in registers, with PARTS threads to a column. The
 * strip's last column is the norm. STAGE_TOKENS tokens are staged at a time; each thread steps
 * through them, and the parts' sums then meet in local memory. */
#include "runtime/kernels/form_io.h"

#include "runtime/ops/linear/kernels/linear_args.h"

DECLARE_ARGS(linear_args);

#define COLUMNS (GROUP_THREADS / PARTS)
#define STRIP (COLUMNS - 1u)
#define ROW_VECTORS (PARTS * THREAD_VECTORS)
#define PART (thread_index() / COLUMNS)
#define LANE (thread_index() % COLUMNS)

STRUCT(group_memory)
{
    float4 a[STAGE_TOKENS * ROW_VECTORS];
    float4 b[STAGE_TOKENS * ROW_VECTORS];
    float c[STAGE_TOKENS * COLUMNS];
    float last_columns[STAGE_TOKENS]; /* of the weighed rows, for dq and dk */
    float lanes[STAGE_TOKENS * GROUP_THREADS];
};

STRUCT(thread_state)
{
    float4 state[THREAD_VECTORS];
    float last_row; /* the norm's element, when the state is transposed */
    uint batch;
    uint head;
    uint first_column;
};

DECLARE_STATE();

#include "runtime/ops/linear/kernels/linear_passes.h"

#define COLUMN (self.first_column + LANE)
#define IS_NORM_LANE (LANE == STRIP)

FUNCTION uint token_at(CONTEXT, uint position)
{
    return HAS(LINEAR_REVERSE) ? args.token_total - 1u - position : position;
}

/* Moves one element of this thread's column from a slot, or to it. */
FUNCTION float move_element(CONTEXT, uint64_t slot, uint row, float value, bool stores)
{
    bool transposed = HAS(LINEAR_OF_FEATURES);
    bool exists = IS_NORM_LANE ? HAS(LINEAR_NORMALISES) && !(stores && self.first_column != 0u)
                               : COLUMN < WIDTH;
    uint element = transposed ? COLUMN * args.value_pitch + row : row * args.value_pitch + COLUMN;
    element = IS_NORM_LANE ? NORM_START + row : element;
    if (!exists || row >= DEPTH)
        return 0.0f;
    if (!stores)
        return load_f32(slot, element);
    store_element(slot, element, DTYPE_F32, value);
    return value;
}

FUNCTION void move_state(CONTEXT, uint slot_index, bool stores)
{
    uint64_t slot = ROW_OF(LINEAR_SLOTS, slot_index);
    /* The vectors rotate, so that the loop needs no unrolling to keep them in registers. */
    KEPT_FOR (uint row = PART * 4u; row < ROW_VECTORS * 4u; row += PARTS * 4u) {
        float4 held = self.state[0];
        UNROLLED_FOR (uint v = 1u; v < THREAD_VECTORS; v++)
            self.state[v - 1u] = self.state[v];
        self.state[THREAD_VECTORS - 1] =
            make_float4(move_element(PASS, slot, row, held.x, stores),
                        move_element(PASS, slot, row + 1u, held.y, stores),
                        move_element(PASS, slot, row + 2u, held.z, stores),
                        move_element(PASS, slot, row + 3u, held.w, stores));
    }
    if (HAS(LINEAR_OF_FEATURES) && PART == 0u && !IS_NORM_LANE && COLUMN < WIDTH) {
        if (stores)
            store_element(slot, NORM_START + COLUMN, DTYPE_F32, self.last_row);
        else
            self.last_row = load_f32(slot, NORM_START + COLUMN);
    }
}

FUNCTION void stage_tokens(CONTEXT, uint first, uint count)
{
    KEPT_FOR (uint i = thread_index(); i < count * ROW_VECTORS; i += GROUP_THREADS) {
        uint token = token_at(PASS, first + i / ROW_VECTORS);
        uint column = i % ROW_VECTORS * 4u;
        bool aligned = args.aligned != 0u;
        float4 a =
            load_four(ROW_OF(LINEAR_A, token), column, DEPTH, form_dtype(args.a_form), aligned);
        float4 b =
            load_four(ROW_OF(LINEAR_B, token), column, DEPTH, form_dtype(args.b_form), aligned);
        scratch.a[i] = zero_from(prepare_factor(PASS, a, args.a_form), column, DEPTH);
        scratch.b[i] = zero_from(prepare_factor(PASS, b, args.b_form), column, DEPTH);
    }
    KEPT_FOR (uint t = PART; t < count; t += PARTS) {
        uint token = token_at(PASS, first + t);
        float c = load_or_zero(ROW_OF(LINEAR_C, token), COLUMN, WIDTH, form_dtype(args.c_form));
        c = (args.c_form & FORM_FEATURES) != 0u ? feature(c + args.shift) : c;
        scratch.c[t * COLUMNS + LANE] = IS_NORM_LANE ? 1.0f : c;
        if (IS_NORM_LANE)
            scratch.last_columns[t] = last_column(PASS, token, HAS(LINEAR_OF_FEATURES));
    }
}

FUNCTION void step_through(CONTEXT, uint count)
{
    for (uint t = 0u; t < count; t++) {
        float c = scratch.c[t * COLUMNS + LANE];
        float4 sums = splat4(0.0f);
        UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++) {
            uint at = t * ROW_VECTORS + v * PARTS + PART;
            self.state[v] += scratch.b[at] * c;
            sums += scratch.a[at] * self.state[v];
        }
        if (HAS(LINEAR_OF_FEATURES) && PART == 0u) {
            float weighed = scratch.last_columns[t];
            self.last_row += HAS(LINEAR_REVERSE) ? weighed * c : c;
            sums.x += HAS(LINEAR_REVERSE) ? self.last_row : weighed * self.last_row;
        }
        scratch.lanes[t * GROUP_THREADS + thread_index()] = sum_of(sums);
    }
}

FUNCTION float add_parts(CONTEXT, uint t, uint lane)
{
    float sum = 0.0f;
    UNROLLED_FOR (uint part = 0u; part < PARTS; part++)
        sum += scratch.lanes[t * GROUP_THREADS + part * COLUMNS + lane];
    return sum;
}

FUNCTION void store_tokens(CONTEXT, uint first, uint count)
{
    KEPT_FOR (uint t = PART; t < count && !IS_NORM_LANE && COLUMN < WIDTH; t += PARTS) {
        uint token = token_at(PASS, first + t);
        float result = add_parts(PASS, t, LANE);
        if (HAS(LINEAR_NORMALISES)) {
            float divisor = add_parts(PASS, t, STRIP);
            result = divide(result, divisor);
            if (HAS(LINEAR_KEEPS_DIVISOR) && COLUMN == 0u)
                store_element(ROW_OF(LINEAR_WEIGHED, token), DIVISOR_COLUMN, DTYPE_F32, divisor);
        } else if (HAS(LINEAR_OF_FEATURES)) {
            result *=
                feature_slope(PASS, load_element(ROW_OF(LINEAR_PARTNER, token), COLUMN, DTYPE));
        }
        store_element(ROW_OF(LINEAR_RESULT, token), COLUMN, form_dtype(args.result_form), result);
    }
}

/* No barrier lies in a branch, and each turn of the loop ends with one: PoCL needs both. */
FUNCTION void run_pass(CONTEXT, uint group)
{
    uint part = enter_head(PASS, group);
    bool recurs = args.pass == LINEAR_PASS_PRODUCT && takes_head(PASS);
    self.first_column = part * STRIP;
    self.last_row = 0.0f;
    UNROLLED_FOR (uint v = 0u; v < THREAD_VECTORS; v++)
        self.state[v] = splat4(0.0f);
    if (recurs)
        move_state(PASS, args.slot, false);
    run_shared_pass(PASS, part);
    uint end = recurs ? args.end : 0u;
    KEPT_FOR (uint first = args.first; first < end; first += STAGE_TOKENS) {
        uint count = smaller(end - first, to_uint(STAGE_TOKENS));
        stage_tokens(PASS, first, count);
        group_barrier();
        step_through(PASS, count);
        group_barrier();
        store_tokens(PASS, first, count);
        if (first + count == end)
            move_state(PASS, 1u - args.slot, true);
        group_barrier();
    }
}

DEFINE_ENTRY(run_pass)
