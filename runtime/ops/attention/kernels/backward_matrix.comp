/* Attention's gradients on cooperative matrices; backward_tile.h has the products. Of the pair
 * `qk`, Q and K, a group owns one and streams the other, and likewise of `vo`, V and dO.
 *
 * Each subgroup keeps ROW_BLOCKS blocks of both owned tensors and of its gradients in matrix
 * registers: QK_BLOCKS column blocks of dQ or dK, and VO_BLOCKS of dV. Either may be 0. Wide
 * gradients are cut into SLICE_COUNT slices, one for each group. The next step's loads are in
 * flight while this one is multiplied.
 *
 * A group whose gradients come out not finite runs again with care, which no other pays for: it
 * keeps junk out of hidden pairs (hidden_keys.h), and shrinks rows whose dS overflows f16. */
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
shared uint needs_care;
shared uvec4 pool[POOL_CHUNKS + (RESIDENT_CHUNKS > 0 ? TILE_ROWS * (RESIDENT_CHUNKS | 1) : 0)];

/* A branch around a step's loads costs a tenth of the time. So with rows that are not aligned they
 * read a row's terms, and the rows are gathered afterwards. */
#define fetchable(address) (IS_ALIGNED ? (address) : args.views[VIEW_TERMS].address)

#include "runtime/ops/attention/kernels/matrix_staging.glsl"
#include "runtime/ops/attention/kernels/matrix_store.glsl"

const block_shape qk_block = block_shape(STREAMED_QK, Q_DTYPE, HEAD_SIZE, STEP_ROWS, QK_CHUNKS, 0u);
const block_shape vo_block =
    block_shape(STREAMED_VO, Q_DTYPE, VALUE_SIZE, STEP_ROWS, VO_CHUNKS, VO_START);
const block_shape passing_qk = OWN_SHAPE(OWN_QK, HEAD_SIZE, QK_DEPTHS, POOL_CHUNKS);
const block_shape passing_vo = OWN_SHAPE(OWN_VO, VALUE_SIZE, REGISTER_DEPTHS, POOL_CHUNKS);
const block_shape resident_vo =
    block_shape(OWN_VO, Q_DTYPE, VALUE_SIZE, TILE_ROWS, RESIDENT_CHUNKS, POOL_CHUNKS);

backward_work work;
backward_step place; /* of the step being multiplied */
backward_step next;  /* of the step being loaded */
uint slice;
fetched_round fetched_qk[ROUNDS_OF(qk_block)];
fetched_round fetched_vo[ROUNDS_OF(vo_block)];
vec4 fetched_terms;
row_rules own_rules[ROW_BLOCKS][SUM_SLOTS];
vec4 own_terms[ROW_BLOCKS][SUM_SLOTS];
register_operand own_qk[ROW_BLOCKS][QK_DEPTHS];
register_operand own_vo[ROW_BLOCKS][LARGER(REGISTER_DEPTHS, 1)];
accumulator products[ROW_BLOCKS][STEP_BLOCKS];
float scores[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS]; /* and then P */
float slopes[ROW_BLOCKS][STEP_BLOCKS][SUM_ELEMENTS]; /* dP, and then dS */
float shrinks[ROW_BLOCKS][SUM_SLOTS];                /* of dS, and so of `qk_totals` */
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
    REPEAT(SUM_SLOTS, slot, shrinks[r][slot] = 1.0);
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

/* `r`, `block` and `i` name each element of the step in turn. */
#define EACH_PAIR(statement)           \
    uint lane_row = slot_row(0u);      \
    uint lane_column = sum_column(0u); \
    REPEAT(ROW_BLOCKS, r, REPEAT(STEP_BLOCKS, block, REPEAT(SUM_ELEMENTS, i, statement)))

void weigh_pairs(CONTEXT)
{
    EACH_PAIR({
        float product = scores[r][block][i];
        vec4 terms = TERMS_OF(r, block, i);
        scores[r][block][i] = probability_of(
            PASS,
            score_of(PASS, RULES_OF(r, block, i), KEY_OF(r, block, i), work.tile.kv_len, product),
            terms);
        if (QK_BLOCKS > 0)
            slopes[r][block][i] =
                scores[r][block][i] * score_slope(PASS, product, slopes[r][block][i], terms);
    });
}

/* A mask has already given its hidden pairs a P of 0, which only junk undoes. */
void clear_hidden_pairs(CONTEXT, bool by_mask)
{
    EACH_PAIR({
        row_rules rules = RULES_OF(r, block, i);
        uint key = KEY_OF(r, block, i);
        bool is_seen = by_mask ? row_sees_key(PASS, rules, key, work.tile.kv_len)
                               : !is_hidden(bounded_score(PASS, rules, key, work.tile.kv_len, 0.0));
        is_seen = is_seen && QUERY_EXISTS(block, i);
        scores[r][block][i] = is_seen ? scores[r][block][i] : 0.0;
        slopes[r][block][i] = is_seen ? slopes[r][block][i] : 0.0;
    });
}

/* Junk in Q or K has made the dS of the pairs that see it NaN already. Junk in dO has not yet
 * reached P, so it marks its query's terms. */
void remove_junk(CONTEXT, block_shape shape)
{
    KEPT_FOR (uint n = gl_LocalInvocationID.x; n < STEP_ROWS * shape.chunks; n += GROUP_THREADS) {
        uint row = n / shape.chunks;
        uint index = buffer_start + shape.start + row * PITCH_OF(shape) + n % shape.chunks;
        if (!chunk_is_finite(pool[index], MATRIX_DTYPE)) {
            pool[index] = uvec4(0u);
            if (shape.view == VIEW_DOUT)
                atomicExchange(pool[buffer_start + TERMS_START + row].y, bits_of(NOT_A_NUMBER));
        }
    }
}

void spread_junk_of_dout(CONTEXT)
{
    EACH_PAIR(if (!is_finite(TERMS_OF(r, block, i).y)) scores[r][block][i] = NOT_A_NUMBER);
}

/* Keeps a row's dS under 2^15 by a power of two, which its totals share. */
void shrink_rows(uint r)
{
    float largest[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, largest[slot] = 16384.0);
    REPEAT(STEP_BLOCKS, block, REPEAT(SUM_ELEMENTS, i, {
               float size = is_finite(slopes[r][block][i]) ? abs(slopes[r][block][i]) : 0.0;
               largest[slot_of(i)] = max(largest[slot_of(i)], size);
           }));
    float changes[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, {
        uint exponent = bits_of(combine_row(largest[slot], false)) >> 23;
        float shrink = min(shrinks[r][slot], float_of((2u * 127u + 14u - exponent) << 23));
        changes[slot] = shrink / shrinks[r][slot];
        shrinks[r][slot] = shrink;
    });
    REPEAT(STEP_BLOCKS, block,
           REPEAT(SUM_ELEMENTS, i, slopes[r][block][i] *= shrinks[r][slot_of(i)]));
    REPEAT(QK_BLOCKS, block, qk_totals[r][block] = scale_rows(qk_totals[r][block], changes));
}

void unshrink_rows(uint r)
{
    float growths[SUM_SLOTS];
    REPEAT(SUM_SLOTS, slot, growths[slot] = 1.0 / shrinks[r][slot]);
    REPEAT(QK_BLOCKS, block, qk_totals[r][block] = scale_rows(qk_totals[r][block], growths));
}

#define SHRINKS (MATRIX_DTYPE == DTYPE_F16 && QK_BLOCKS > 0)

void take_care(CONTEXT)
{
    barrier();
    if (QK_BLOCKS > 0)
        remove_junk(PASS, qk_block);
    if (VO_BLOCKS > 0)
        remove_junk(PASS, vo_block);
    barrier();
    if (VO_BLOCKS > 0)
        spread_junk_of_dout(PASS);
    clear_hidden_pairs(PASS, true);
#if SHRINKS
    REPEAT(ROW_BLOCKS, r, shrink_rows(r));
#endif
}

/* Leaves P in `scores` and dS in `slopes`. */
void weigh_step(CONTEXT, bool with_care)
{
    MULTIPLY_STEP(scores, OWN_QK_AT, QK_DEPTHS, qk_block)
#if QK_BLOCKS > 0
    MULTIPLY_STEP(slopes, OWN_VO_AT, VO_DEPTHS, vo_block)
#endif
    weigh_pairs(PASS);
    if (with_care || !step_is_plain(work.range, place.first_row, STEP_ROWS)) {
        if (with_care)
            take_care(PASS);
        else
            clear_hidden_pairs(PASS, false);
    }
}

register_operand operand_of(float values[STEP_BLOCKS][SUM_ELEMENTS], uint depth)
{
    float handed[HANDED_ELEMENTS];
    REPEAT(HANDED_ELEMENTS, n,
           handed[n] = values[depth * SUMS_PER_OPERAND + n / SUM_ELEMENTS][n % SUM_ELEMENTS]);
    return hand_over(handed);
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
#if QK_BLOCKS > 0
    REPEAT(ROW_BLOCKS, r, gradients[r] = operand_of(slopes[r], depth));
#endif
#if VO_BLOCKS > 0
    REPEAT(ROW_BLOCKS, r, weights[r] = operand_of(scores[r], depth));
#endif
    ACCUMULATE(vo_totals, VO_BLOCKS, weights, vo_block)
    ACCUMULATE(qk_totals, QK_BLOCKS, gradients, qk_block)
}

store_target aim_rows(CONTEXT, uint view, uint block_count, uint size, float factor)
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < work.tile.row_count;
              index += GROUP_THREADS)
        set_row_target(index, gradient_address(PASS, work.tile, view, index),
                       gradient_factor(work.tile, factor));
    return store_target(work.tile.row_count, ONE_COPY, slice * block_count * BLOCK_COLUMNS, size,
                        false, false);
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

void take_steps(CONTEXT, bool with_care)
{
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
        weigh_step(PASS, with_care);
        REPEAT(STEP_DEPTHS, depth, accumulate_depth(PASS, depth));
#if BUFFER_COUNT == 2
        buffer_start = BUFFER_CHUNKS - buffer_start;
#else
        barrier();
#endif
    }
}

/* It needs no layout, since every element is in some lane. */
bool totals_are_finite()
{
    accumulator all = zero_sums();
    REPEAT(ROW_BLOCKS, r, REPEAT(QK_BLOCKS, block, all += qk_totals[r][block]));
    REPEAT(ROW_BLOCKS, r, REPEAT(VO_BLOCKS, block, all += vo_totals[r][block]));
    float sum = 0.0;
    UNROLLED_FOR (int i = 0; i < all.length(); i++)
        sum += all[i];
    return is_finite(sum);
}

void differentiate(CONTEXT, uint group)
{
    slice = group % SLICE_COUNT;
    work = locate_work(PASS, args.first_tile + group / SLICE_COUNT, STEP_ROWS);
    if (gl_LocalInvocationID.x == 0u)
        needs_care = 0u;
    LOAD_OWN_ROWS(own_qk, passing_qk, QK_DEPTHS, stage_qk);
    LOAD_OWN_ROWS(own_vo, passing_vo, REGISTER_DEPTHS, stage_vo);
#if REGISTER_DEPTHS < VO_DEPTHS
    COPY_OWN_BLOCK(resident_vo, REGISTER_DEPTHS * BLOCK_DEPTH);
#endif
    bool with_care = false;
    KEPT_WHILE (true) {
        take_steps(PASS, with_care);
        if (!totals_are_finite())
            atomicExchange(needs_care, 1u);
        barrier();
        if (with_care || needs_care == 0u)
            break;
        with_care = true;
    }
#if SHRINKS
    if (with_care) {
        REPEAT(ROW_BLOCKS, r, unshrink_rows(r));
    }
#endif
    store_gradients(PASS);
}

DEFINE_ENTRY(differentiate)
