/* Attention's gradients on cooperative matrices; backward_tile.h has the products. Of the pair
 * `qk`, Q and K, a group owns one and streams the other, and likewise of `vo`, V and dO.
 *
 * Each subgroup keeps ROW_BLOCKS blocks of both owned tensors and of its gradients in matrix
 * registers: QK_BLOCKS column blocks of dQ or dK, and VO_BLOCKS of dV. Either may be 0. Wide
 * gradients are cut into SLICE_COUNT slices, one for each group. The next step's loads are in
 * flight while this one is multiplied.
 *
 * A group whose gradients come out not finite tries again with care, which no other pays for. Its
 * second attempt keeps junk out of hidden pairs (hidden_keys.h) and finds each row's largest dS. If
 * that overflows f16, a third shrinks the row by a power of two. */
#define NARROW_KEEPS_NAN

#include "runtime/ops/attention/kernels/backward_tile.h"
#include "shaders/matrix_layout.glsl"

#define TILE_ROWS (ROW_BLOCKS * BLOCK_ROWS * GROUP_THREADS / SUBGROUP_SIZE)
#define row_subgroup gl_SubgroupID
#define IS_ALIGNED (WHOLE_CHUNKS != 0 && CALL_IS(CALL_ALIGNED))

/* A buffer holds a step of both streamed tensors, and the terms of its queries. With two in the
 * pool, one is filled while the other may still be read, and a step needs one barrier. */
#define VO_START (STEP_ROWS * (QK_CHUNKS | 1))
#define TERMS_START (VO_START + STEP_ROWS * (VO_CHUNKS | 1))
#define BUFFER_CHUNKS (TERMS_START + STEP_ROWS)
#define POOL_CHUNKS LARGER(BUFFER_COUNT *BUFFER_CHUNKS, LEAST_POOL_CHUNKS)
/* After it stays what the owned V or dO has beyond REGISTER_DEPTHS. */
#define RESIDENT_CHUNKS ((VO_DEPTHS - REGISTER_DEPTHS) * DEPTH_CHUNKS)
#define FIRST_ATTEMPT 0u
#define MEASURING_ATTEMPT 1u
#define SHRINKING_ATTEMPT 2u
#define SHRINKS (MATRIX_DTYPE == DTYPE_F16 && QK_BLOCKS > 0)
#define LAST_ATTEMPT (SHRINKS ? SHRINKING_ATTEMPT : MEASURING_ATTEMPT)
shared uint failed_attempts;
shared uint largest_slopes[TILE_ROWS]; /* the bits of each row's largest finite dS */
shared uvec4 pool[POOL_CHUNKS + (RESIDENT_CHUNKS > 0 ? TILE_ROWS * (RESIDENT_CHUNKS | 1) : 0)];

/* A branch around a step's loads costs a tenth of the time. So with rows that are not aligned they
 * read a row's terms, and the rows are gathered afterwards. */
#define fetchable(wanted) (IS_ALIGNED ? (wanted) : args.views[VIEW_TERMS].address)

#include "runtime/ops/attention/kernels/matrix_staging.glsl"
#define note_not_finite() atomicExchange(failed_attempts, attempt + 1u)
uint attempt;

#include "runtime/ops/attention/kernels/matrix_store.glsl"

const block_shape qk_block = block_shape(STREAMED_QK, HEAD_SIZE, STEP_ROWS, QK_CHUNKS, 0u);
const block_shape vo_block = block_shape(STREAMED_VO, VALUE_SIZE, STEP_ROWS, VO_CHUNKS, VO_START);
const block_shape passing_qk = OWN_SHAPE(OWN_QK, HEAD_SIZE, QK_DEPTHS, POOL_CHUNKS);
const block_shape passing_vo = OWN_SHAPE(OWN_VO, VALUE_SIZE, REGISTER_DEPTHS, POOL_CHUNKS);
const block_shape resident_vo =
    block_shape(OWN_VO, VALUE_SIZE, TILE_ROWS, RESIDENT_CHUNKS, POOL_CHUNKS);

backward_work work;
backward_step place; /* of the step being multiplied */
backward_step next;  /* of the step being loaded */
uint slice;
uvec4 fetched_qk[ROUNDS_OF(qk_block)];
uvec4 fetched_vo[ROUNDS_OF(vo_block)];
vec4 fetched_terms;
row_rules own_rules[ROW_BLOCKS][SUM_SLOTS];
vec4 own_terms[ROW_BLOCKS][SUM_SLOTS];
register_operand own_qk[ROW_BLOCKS][QK_DEPTHS];
register_operand own_vo[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator products[ROW_BLOCKS][STEP_BLOCKS];
float scores[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS];
float slopes[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS]; /* dP, then dS / P */
accumulator qk_totals[ROW_BLOCKS][LARGER(QK_BLOCKS, 1)];
accumulator vo_totals[ROW_BLOCKS][LARGER(VO_BLOCKS, 1)];

/* Of the streamed tensors in the next step's head. */
uint64_t qk_address;
uint64_t vo_address;

uint64_t source_address(CONTEXT, uint view, uint row, uint byte)
{
    if (IS_OWNED(view))
        return input_address(PASS, work.tile, view, work.tile.first_head,
                             work.tile.first_row + row) +
               byte;
    uint last_row = max(OWNS_KEYS != 0 ? work.tile.q_len : work.tile.kv_len, 1u) - 1u;
    return (view == STREAMED_QK ? qk_address : vo_address) + byte +
           to_u64(smaller(row, last_row)) * to_u64(to_uint(args.views[view].row_stride));
}

void start_head(CONTEXT, uint head)
{
    next = backward_step(head, work.range.begin);
    qk_address = input_address(PASS, work.tile, STREAMED_QK, head, 0u);
    vo_address = input_address(PASS, work.tile, STREAMED_VO, head, 0u);
}

/* After the last step come rows past the range, which are loaded and not used. */
void advance(CONTEXT, uint index)
{
    next.first_row += STEP_ROWS;
    if (OWNS_KEYS != 0 && next.first_row >= work.range.end && index < work.step_count)
        start_head(PASS, next.head + 1u);
}

void stage_qk(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_qk, first_column);
}

void stage_vo(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_vo, first_column);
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
    REPEAT(QK_BLOCKS, block, qk_totals[r][block] = zero_sums());
    REPEAT(VO_BLOCKS, block, vo_totals[r][block] = zero_sums());
}

void start_step(CONTEXT)
{
    FETCH_BLOCK(fetched_qk, qk_block, next.first_row, 0u);
    FETCH_BLOCK(fetched_vo, vo_block, next.first_row, 0u);
#if OWNS_KEYS
    fetched_terms =
        load_terms(PASS, locate_query(work.tile, next.head,
                                      next.first_row + gl_LocalInvocationID.x % STEP_ROWS));
#endif
}

void finish_step(CONTEXT)
{
    place = next;
    COMMIT_BLOCK(fetched_qk, qk_block, 0u);
    COMMIT_BLOCK(fetched_vo, vo_block, 0u);
    if (!IS_ALIGNED) {
        gather_block(PASS, qk_block, next.first_row, 0u);
        gather_block(PASS, vo_block, next.first_row, 0u);
    }
#if OWNS_KEYS
    if (gl_LocalInvocationID.x < STEP_ROWS)
        pool[buffer_start + TERMS_START + gl_LocalInvocationID.x] = floatBitsToUint(fetched_terms);
#endif
}

#define OWN_QK_AT(r, depth) own_qk[r][depth]
#if REGISTER_DEPTHS < VO_DEPTHS
#define OWN_VO_AT(r, depth)                                                           \
    (depth < REGISTER_DEPTHS ? own_vo[r][min(depth, LARGER(REGISTER_DEPTHS, 1) - 1u)] \
                             : load_own_block(resident_vo, r, depth - REGISTER_DEPTHS))
#else
#define OWN_VO_AT(r, depth) own_vo[r][depth]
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
#define QUERY_OF(block, i) \
    locate_query(work.tile, place.head, place.first_row + COLUMN_OF(block, i))
#define QUERY_EXISTS(block, i) QUERY_OF(block, i).exists
#define RULES_OF(r, block, i) load_row_rules(PASS, QUERY_OF(block, i))
#define TERMS_OF(r, block, i) \
    uintBitsToFloat(pool[buffer_start + TERMS_START + COLUMN_OF(block, i)])
#else
#define KEY_OF(r, block, i) (place.first_row + COLUMN_OF(block, i))
#define QUERY_EXISTS(block, i) true
#define RULES_OF(r, block, i) own_rules[r][slot_of(i)]
#define TERMS_OF(r, block, i) own_terms[r][slot_of(i)]
#endif

void score_block(CONTEXT, uint r, uint block)
{
    uint lane_row = slot_row(0u);
    uint lane_column = sum_column(0u);
    REPEAT(SUM_ELEMENTS, i, {
        if (QK_BLOCKS > 0)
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

/* Junk in a query, its dO or a key that it sees has already marked its terms. */
void remove_junk(block_shape shape)
{
    KEPT_FOR (uint n = anchored(gl_LocalInvocationID.x, place.first_row);
              n < STEP_ROWS * shape.chunks + UNKNOWN_ZERO; n += GROUP_THREADS) {
        uint index =
            buffer_start + shape.start + n / shape.chunks * PITCH_OF(shape) + n % shape.chunks;
        if (!chunk_is_finite(pool[index], MATRIX_DTYPE))
            pool[index] = uvec4(0u);
    }
}

/* What keeps a row's dS under 2^15. */
float shrink_of(uint row)
{
    uint exponent = max(largest_slopes[row] >> 23, 127u + 14u);
    return SHRINKS && attempt == SHRINKING_ATTEMPT ? float_of((2u * 127u + 14u - exponent) << 23)
                                                   : 1.0;
}

void care_for_block(CONTEXT, uint r, uint block)
{
    uint lane_column = anchored(sum_column(0u), place.first_row);
    REPEAT(SUM_ELEMENTS, i, {
        uint row = anchored(first_row_of(r) + slot_row(slot_of(i)), place.first_row);
        bool is_seen = !is_hidden(scores[r][block][i]) && QUERY_EXISTS(block, i);
        slopes[r][block][i] = is_seen ? slopes[r][block][i] * shrink_of(row) : 0.0;
        float size = abs(slopes[r][block][i] *
                         probability_of(PASS, scores[r][block][i], TERMS_OF(r, block, i)));
        if (SHRINKS && attempt == MEASURING_ATTEMPT)
            atomicMax(largest_slopes[row], is_finite(size) ? bits_of(size) : 0u);
    });
}

void take_care(CONTEXT)
{
    barrier();
#if QK_BLOCKS > 0
    remove_junk(qk_block);
    REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, care_for_block(PASS, r, block)));
#endif
#if VO_BLOCKS > 0
    remove_junk(vo_block);
#endif
    barrier();
}

void compute_scores(CONTEXT, bool with_care)
{
    MULTIPLY_STEP(scores, OWN_QK_AT, QK_DEPTHS, qk_block)
#if QK_BLOCKS > 0
    MULTIPLY_STEP(slopes, OWN_VO_AT, VO_DEPTHS, vo_block)
#endif
    REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, score_block(PASS, r, block)));
    if (with_care || !step_is_plain(work.range, place.first_row, STEP_ROWS)) {
        REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, bound_block(PASS, r, block)));
        if (with_care)
            take_care(PASS);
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
#if QK_BLOCKS > 0
    gradients = hand_over(score_gradients);
#endif
#if VO_BLOCKS > 0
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
    ACCUMULATE(vo_totals, VO_BLOCKS, weights, vo_block)
    ACCUMULATE(qk_totals, QK_BLOCKS, gradients, qk_block)
}

store_target aim_rows(CONTEXT, uint view, uint block_count, uint size, float factor)
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < work.tile.row_count;
              index += GROUP_THREADS)
        set_row_target(
            index, gradient_address(PASS, work.tile, view, index),
            gradient_factor(work.tile, view == VIEW_DV ? factor : factor / shrink_of(index)));
    return store_target(work.tile.row_count, slice * block_count * BLOCK_COLUMNS, size);
}

void store_gradients(CONTEXT)
{
#if QK_BLOCKS > 0
    store_target qk_target = aim_rows(PASS, QK_GRADIENT, QK_BLOCKS, HEAD_SIZE, args.scale);
    STORE_TOTALS(qk_totals, QK_BLOCKS, qk_target);
#endif
#if VO_BLOCKS > 0
    store_target vo_target = aim_rows(PASS, VIEW_DV, VO_BLOCKS, VALUE_SIZE, 1.0);
    STORE_TOTALS(vo_totals, VO_BLOCKS, vo_target);
#endif
}

void make_attempt(CONTEXT, uint group, bool with_care)
{
    slice = group % SLICE_COUNT;
    buffer_start = 0u;
    work = locate_work(PASS, args.first_tile + group / SLICE_COUNT, STEP_ROWS);
    LOAD_OWN_ROWS(own_qk, passing_qk, QK_DEPTHS, stage_qk);
    LOAD_OWN_ROWS(own_vo, passing_vo, REGISTER_DEPTHS, stage_vo);
#if REGISTER_DEPTHS < VO_DEPTHS
    COPY_OWN_BLOCK(resident_vo, REGISTER_DEPTHS * BLOCK_DEPTH);
#endif
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    start_head(PASS, locate_step(PASS, work, 0u, STEP_ROWS).head);
    /* Care needs the registers that loads in flight would take. */
    bool loads_ahead = CARE_IS_APART == 0 || !with_care;
    if (loads_ahead && work.step_count > 0u)
        start_step(PASS);
    barrier();
    KEPT_FOR (uint index = 0u; index < work.step_count; index++) {
        if (!loads_ahead)
            start_step(PASS);
        finish_step(PASS);
        advance(PASS, index + 1u);
        if (loads_ahead)
            start_step(PASS);
        barrier();
        compute_scores(PASS, with_care);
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

void differentiate(CONTEXT, uint group)
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < TILE_ROWS; index += GROUP_THREADS)
        largest_slopes[index] = 0u;
    if (gl_LocalInvocationID.x == 0u)
        failed_attempts = 0u;
    barrier();
    attempt = FIRST_ATTEMPT;
#if CARE_IS_APART
    make_attempt(PASS, group, false);
    attempt++;
#endif
    KEPT_FOR (; failed_attempts == attempt && attempt <= LAST_ATTEMPT; attempt++)
        make_attempt(PASS, anchored(group, attempt),
                     CARE_IS_APART != 0 || attempt != FIRST_ATTEMPT);
}

DEFINE_ENTRY(differentiate)
