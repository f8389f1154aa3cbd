/* Prefill on cooperative matrices. Each subgroup has rows of its own, and takes a step in one turn.
 *
 * K and V alternate: while one is multiplied from shared memory, the other's loads are in flight,
 * so a step needs two barriers. It starts with its K in the pool, and ends with the next one there.
 * Most steps are quick ones; see quick_steps.glsl. */
#define first_depth 0u
#define row_subgroup gl_SubgroupID

#include "runtime/ops/attention/kernels/matrix_attention.glsl"

shared uint redo_key; /* starts the quick step that must be taken again */

void stage_queries(CONTEXT, uint first_column)
{
    COPY_OWN_BLOCK(passing_q, first_column);
}

/* Leaves a step's weights in `scores`, its V in the pool, and the next K in flight. */
void weigh_fully(CONTEXT, uint key)
{
    cover_pages(PASS, key);
    START_LOADING(fetched_v, v_block, key, first_out_column)
    barrier();
    compute_scores(PASS, key);
    REPEAT(ROW_BLOCKS, r, update_maxima(PASS, r));
    weigh_turn(PASS, false);
    FINISH_LOADING(fetched_v, v_block, key, first_out_column)
    remove_junk(key);
    START_LOADING(fetched_k, k_block, key + STEP_KEYS, 0u)
    barrier();
    note_seen_junk(PASS, key);
}

/* Returns the first key of the next step. */
uint finish_step(CONTEXT, uint key)
{
    multiply_values();
    FINISH_LOADING(fetched_k, k_block, key + STEP_KEYS, 0u)
    return key + STEP_KEYS;
}

#if LOOPS == 1
#define finish_steps finish_step
#else
#include "runtime/ops/attention/kernels/quick_steps.glsl"
#endif

void attend(CONTEXT, uint group)
{
    uint part = locate_part(PASS, group);
    if (keys.begin < keys.end) {
        cover_pages(PASS, keys.begin);
        START_LOADING(fetched_k, k_block, keys.begin, 0u)
    }
    if (gl_LocalInvocationID.x == 0u)
        redo_key = keys.end;
    load_queries(PASS);
    if (keys.begin < keys.end) {
        FINISH_LOADING(fetched_k, k_block, keys.begin, 0u)
    }
    REPEAT(ROW_BLOCKS, r, start_rows(PASS, r));
    KEPT_FOR (uint key = keys.begin; key < keys.end;) {
        weigh_fully(PASS, key);
        key = finish_steps(PASS, key);
    }
    store_rows(PASS, part, ONE_COPY);
}

DEFINE_ENTRY(attend)
