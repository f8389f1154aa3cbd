/* Attention's gradients on cooperative matrices; backward_tile.h has the products.
 *
 * Each subgroup keeps ROW_BLOCKS blocks of both owned tensors and of its gradients in matrix
 * registers: FIRST_BLOCKS column blocks of dQ or dK, and SECOND_BLOCKS of dV. Either may be 0. Wide
 * gradients are cut into SLICE_COUNT slices, one for each group. The next step's loads are in
 * flight while this one is multiplied. */
#include "runtime/kernels/backward_tile.h"
#include "shaders/matrix_layout.glsl"

#define TILE_ROWS (ROW_BLOCKS * BLOCK_ROWS * GROUP_THREADS / SUBGROUP_SIZE)
#define row_subgroup gl_SubgroupID
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* A buffer holds a step of both streamed tensors, and the terms of its queries. With two in the
 * pool, one is filled while the other may still be read, and a step needs one barrier. */
#define SECOND_START (STEP_ROWS * (FIRST_CHUNKS | 1))
#define TERMS_START (SECOND_START + STEP_ROWS * (SECOND_CHUNKS | 1))
#define BUFFER_CHUNKS (TERMS_START + STEP_ROWS)
#define POOL_CHUNKS LARGER(BUFFER_COUNT *BUFFER_CHUNKS, LEAST_POOL_CHUNKS)
/* After it stays what the second owned tensor has beyond REGISTER_DEPTHS. */
#define RESIDENT_CHUNKS ((SECOND_DEPTHS - REGISTER_DEPTHS) * DEPTH_CHUNKS)
shared uvec4 pool[POOL_CHUNKS + (RESIDENT_CHUNKS > 0 ? TILE_ROWS * (RESIDENT_CHUNKS | 1) : 0)];

/* A branch around a step's loads costs a tenth of the time. So with rows that are not aligned they
 * read a row's terms, and the rows are gathered afterwards. */
#define fetchable(address) (IS_ALIGNED ? (address) : args.views[VIEW_TERMS].address)

#include "shaders/matrix_staging.glsl"
#include "shaders/matrix_store.glsl"

const block_shape first_block =
    block_shape(STREAMED_FIRST, Q_DTYPE, HEAD_SIZE, STEP_ROWS, FIRST_CHUNKS, 0u);
const block_shape second_block =
    block_shape(STREAMED_SECOND, Q_DTYPE, VALUE_SIZE, STEP_ROWS, SECOND_CHUNKS, SECOND_START);
const block_shape passing_first = OWN_SHAPE(OWN_FIRST, HEAD_SIZE, FIRST_DEPTHS, POOL_CHUNKS);
const block_shape passing_second = OWN_SHAPE(OWN_SECOND, VALUE_SIZE, REGISTER_DEPTHS, POOL_CHUNKS);
const block_shape resident_second =
    block_shape(OWN_SECOND, Q_DTYPE, VALUE_SIZE, TILE_ROWS, RESIDENT_CHUNKS, POOL_CHUNKS);

backward_work work;
backward_step place; /* of the step being multiplied */
backward_step next;  /* of the step being loaded */
uint slice;
fetched_round fetched_first[ROUNDS_OF(first_block)];
fetched_round fetched_second[ROUNDS_OF(second_block)];
vec4 fetched_terms;
row_rules own_rules[ROW_BLOCKS][SUM_SLOTS];
vec4 own_terms[ROW_BLOCKS][SUM_SLOTS];
register_operand own_first[ROW_BLOCKS][FIRST_DEPTHS];
register_operand own_second[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator products[ROW_BLOCKS][STEP_BLOCKS];
float scores[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS];
float slopes[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS]; /* dP, then dS / P */
accumulator first_totals[ROW_BLOCKS][LARGER(FIRST_BLOCKS, 1)];
accumulator second_totals[ROW_BLOCKS][LARGER(SECOND_BLOCKS, 1)];

/* Of the streamed tensors in the next step's head. */
uint64_t first_address;
uint64_t second_address;

uint64_t source_address(CONTEXT, uint view, uint row, uint byte)
{
    if (IS_OWNED(view))
        return input_address(PASS, work.tile, view, work.tile.first_head,
                             work.tile.first_row + row) +
               byte;
    uint last_row = max(OWNS_KEYS != 0 ? work.tile.q_len : work.tile.kv_len, 1u) - 1u;
    return (view == STREAMED_FIRST ? first_address : second_address) + byte +
           to_u64(smaller(row, last_row)) * to_u64(to_uint(args.views[view].row_stride));
}

void start_head(CONTEXT, uint head)
{
    next = backward_step(head, work.range.begin);
    first_address = input_address(PASS, work.tile, STREAMED_FIRST, head, 0u);
    second_address = input_address(PASS, work.tile, STREAMED_SECOND, head, 0u);
}

/* After the last step come rows past the range, which are loaded and not used. */
void advance(CONTEXT, uint index)
{
    next.first_row += STEP_ROWS;
    if (OWNS_KEYS != 0 && next.first_row >= work.range.end && index < work.step_count)
        start_head(PASS, next.head + 1u);
}

void stage_first(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_first, first_column);
}

void stage_second(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_second, first_column);
}

void start_rows(CONTEXT, uint r)
{
#if !OWNS_KEYS
    REPEAT(SUM_SLOTS, slot, {
        attention_row query = locate_query(work.tile, work.tile.first_head,
                                           work.tile.first_row + first_row_of(r) + slot_row(slot));
        own_rules[r][slot] = load_row_rules(PASS, query);
        own_terms[r][slot] = load_terms(PASS, query);
    });
#endif
    REPEAT(FIRST_BLOCKS, block, first_totals[r][block] = zero_sums());
    REPEAT(SECOND_BLOCKS, block, second_totals[r][block] = zero_sums());
}

void start_step(CONTEXT)
{
    FETCH_BLOCK(fetched_first, first_block, next.first_row, 0u);
    FETCH_BLOCK(fetched_second, second_block, next.first_row, 0u);
#if OWNS_KEYS
    fetched_terms =
        load_terms(PASS, locate_query(work.tile, next.head,
                                      next.first_row + gl_LocalInvocationID.x % STEP_ROWS));
#endif
}

void finish_step(CONTEXT)
{
    place = next;
    COMMIT_BLOCK(fetched_first, first_block, 0u);
    COMMIT_BLOCK(fetched_second, second_block, 0u);
    if (!IS_ALIGNED) {
        gather_block(PASS, first_block, next.first_row, 0u);
        gather_block(PASS, second_block, next.first_row, 0u);
    }
#if OWNS_KEYS
    if (gl_LocalInvocationID.x < STEP_ROWS)
        pool[buffer_start + TERMS_START + gl_LocalInvocationID.x] = floatBitsToUint(fetched_terms);
#endif
}

#define OWN_FIRST_AT(r, depth) own_first[r][depth]
#if REGISTER_DEPTHS < SECOND_DEPTHS
#define OWN_SECOND_AT(r, depth)                                                           \
    (depth < REGISTER_DEPTHS ? own_second[r][min(depth, LARGER(REGISTER_DEPTHS, 1) - 1u)] \
                             : load_own_block(resident_second, r, depth - REGISTER_DEPTHS))
#else
#define OWN_SECOND_AT(r, depth) own_second[r][depth]
#endif

#define MULTIPLY_STEP(results, own, depth_count, shape)                            \
    UNROLLED_FOR (uint block = 0u; block < STEP_BLOCKS; block++) {                 \
        REPEAT(ROW_BLOCKS, r, products[r][block] = zero_sums());                   \
    }                                                                              \
    UNROLLED_FOR (uint depth = 0u; depth < depth_count; depth++) {                 \
        UNROLLED_FOR (uint block = 0u; block < STEP_BLOCKS; block++) {             \
            memory_operand streamed = load_as_columns(shape, block, depth);        \
            REPEAT(ROW_BLOCKS, r,                                                  \
                   products[r][block] =                                            \
                       multiply_add(own(r, depth), streamed, products[r][block])); \
        }                                                                          \
    }                                                                              \
    UNROLLED_FOR (uint block = 0u; block < STEP_BLOCKS; block++) {                 \
        REPEAT(ROW_BLOCKS, r, read_sums(products[r][block], results[r][block]));   \
    }

/* The query and the key of element i of an accumulator, by what the group owns. */
#define COLUMN_OF(block, i) \
    (block * BLOCK_COLUMNS + lane_column + scatter(SUM_COLUMN_OF_ELEMENT, i))
#if OWNS_KEYS
#define KEY_OF(r, block, i) \
    (work.tile.first_row + first_row_of(r) + lane_row + scatter(SUM_ROW_OF_ELEMENT, i))
#define RULES_OF(r, block, i) \
    load_row_rules(PASS, locate_query(work.tile, place.head, place.first_row + COLUMN_OF(block, i)))
#define TERMS_OF(r, block, i) \
    uintBitsToFloat(pool[buffer_start + TERMS_START + COLUMN_OF(block, i)])
#else
#define KEY_OF(r, block, i) (place.first_row + COLUMN_OF(block, i))
#define RULES_OF(r, block, i) own_rules[r][slot_of(i)]
#define TERMS_OF(r, block, i) own_terms[r][slot_of(i)]
#endif

void score_block(CONTEXT, uint r, uint block)
{
    uint lane_row = slot_row(0u);
    uint lane_column = sum_column(0u);
    REPEAT(SUM_ELEMENTS, i, {
        if (FIRST_BLOCKS > 0)
            slopes[r][block][i] =
                score_slope(PASS, scores[r][block][i], slopes[r][block][i], TERMS_OF(r, block, i));
        scores[r][block][i] = score_of(PASS, RULES_OF(r, block, i), KEY_OF(r, block, i),
                                       work.tile.kv_len, scores[r][block][i]);
    });
}

void bound_block(CONTEXT, uint r, uint block)
{
    uint lane_row = slot_row(0u);
    uint lane_column = sum_column(0u);
    REPEAT(SUM_ELEMENTS, i,
           scores[r][block][i] = bounded_score(PASS, RULES_OF(r, block, i), KEY_OF(r, block, i),
                                               work.tile.kv_len, scores[r][block][i]));
}

void compute_scores(CONTEXT)
{
    MULTIPLY_STEP(scores, OWN_FIRST_AT, FIRST_DEPTHS, first_block)
#if FIRST_BLOCKS > 0
    MULTIPLY_STEP(slopes, OWN_SECOND_AT, SECOND_DEPTHS, second_block)
#endif
    REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, score_block(PASS, r, block)));
    if (!step_is_plain(work.range, place.first_row, STEP_ROWS)) {
        REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, bound_block(PASS, r, block)));
    }
}

/* P and dS of one depth of the step, as operands. */
void weigh_depth(CONTEXT, uint r, uint depth, out register_operand weights,
                 out register_operand gradients)
{
    uint lane_column = sum_column(0u);
    float probabilities[HANDED_ELEMENTS];
    float score_gradients[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, n, {
        const uint i = n % SUM_ELEMENTS;
        probabilities[n] =
            probability_of(PASS, scores[r][depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS][i],
                           TERMS_OF(r, (depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS), i));
        score_gradients[n] =
            probabilities[n] * slopes[r][depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS][i];
    });
#if FIRST_BLOCKS > 0
    gradients = hand_over(score_gradients);
#endif
#if SECOND_BLOCKS > 0
    weights = hand_over(probabilities);
#endif
}

#define ACCUMULATE(totals, block_count, operands, shape)                                    \
    UNROLLED_FOR (uint block = 0u; block < block_count; block++) {                          \
        memory_operand streamed = load_as_depth(shape, depth, slice * block_count + block); \
        REPEAT(ROW_BLOCKS, r,                                                               \
               totals[r][block] = multiply_add(operands[r], streamed, totals[r][block]));   \
    }

void accumulate_depth(CONTEXT, uint depth)
{
    register_operand weights[ROW_BLOCKS];
    register_operand gradients[ROW_BLOCKS];
    REPEAT(ROW_BLOCKS, r, weigh_depth(PASS, r, depth, weights[r], gradients[r]));
    ACCUMULATE(second_totals, SECOND_BLOCKS, weights, second_block)
    ACCUMULATE(first_totals, FIRST_BLOCKS, gradients, first_block)
}

store_target aim_rows(CONTEXT, uint view, uint block_count, uint size, float factor)
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < work.tile.row_count;
              index += GROUP_THREADS)
        set_row_target(index, gradient_address(PASS, work.tile, view, index), factor);
    return store_target(work.tile.row_count, ONE_COPY, slice * block_count * BLOCK_COLUMNS, size,
                        false, false);
}

void store_gradients(CONTEXT)
{
#if FIRST_BLOCKS > 0
    store_target first = aim_rows(PASS, FIRST_GRADIENT, FIRST_BLOCKS, HEAD_SIZE, args.scale);
    STORE_TOTALS(first_totals, FIRST_BLOCKS, first);
#endif
#if SECOND_BLOCKS > 0
    store_target second = aim_rows(PASS, VIEW_DV, SECOND_BLOCKS, VALUE_SIZE, 1.0);
    STORE_TOTALS(second_totals, SECOND_BLOCKS, second);
#endif
}

void differentiate(CONTEXT, uint group)
{
    slice = group % SLICE_COUNT;
    work = locate_work(PASS, args.first_tile + group / SLICE_COUNT, STEP_ROWS);
    LOAD_OWN_ROWS(own_first, passing_first, FIRST_DEPTHS, stage_first);
    LOAD_OWN_ROWS(own_second, passing_second, REGISTER_DEPTHS, stage_second);
#if REGISTER_DEPTHS < SECOND_DEPTHS
    COPY_OWN_BLOCK(resident_second, REGISTER_DEPTHS * BLOCK_DEPTH);
#endif
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    start_head(PASS, locate_step(PASS, work, 0u, STEP_ROWS).head);
    if (work.step_count > 0u)
        start_step(PASS);
    barrier();
    KEPT_FOR (uint index = 0u; index < work.step_count; index++) {
        finish_step(PASS);
        advance(PASS, index + 1u);
        start_step(PASS);
        barrier();
        compute_scores(PASS);
        REPEAT(STEP_DEPTHS, depth, accumulate_depth(PASS, depth));
#if BUFFER_COUNT == 2
        buffer_start = BUFFER_CHUNKS - buffer_start;
#else
        barrier();
#endif
    }
    barrier();
    store_gradients(PASS);
}

DEFINE_ENTRY(differentiate)
