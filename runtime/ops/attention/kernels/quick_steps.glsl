/* Steps of prefill that neither mask nor look for a maximum. They weigh the scores against the
 * maximum so far, which gives the same result as long as no weight grows too large. If one does,
 * the group takes that step again in full.
 *
 * `finish_steps` finishes the full step at `key`, takes as many quick ones as it can, and returns
 * the first key left. It has two forms, since NVIDIA's compiler is particular about the loop. */

/* With a modest maximum, subtracting and scaling can be one fused operation. */
#define MODEST_EXPONENT 1024.0

/* Returns the largest sum that a quick step may have. */
float fix_maxima(CONTEXT)
{
    bool is_modest = true;
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, {
               biases[r][slot] = -maxima[r][slot] * args.log2_scale;
               is_modest = is_modest && abs(biases[r][slot]) < MODEST_EXPONENT;
           }));
    return is_modest ? exp2(MAX_LOG2_WEIGHT) : -1.0;
}

/* Steps from `key` on are quick if they start before the key that this returns. Such a step is
 * plain and unmasked, its rows are aligned, and a whole step follows it. */
int end_of_quick_steps(uint key)
{
    if (!IS_ALIGNED || int(key) < max(keys.plain_begin, int(keys.unmasked_begin)))
        return 0;
    int end = min(min(keys.plain_end, int(keys.unmasked_end)), int(keys.end) - STEP_KEYS);
    return min(end - STEP_KEYS + 1, int(end_of_covered_steps()));
}

/* As weigh_fully. It returns false if a sum passes `limit` anywhere in the group. */
bool weigh_quickly(CONTEXT, uint key, float limit)
{
    keys_are_inside = true;
    FETCH_BLOCK(fetched_v, v_block, key, first_out_column);
    barrier();
    multiply_keys();
    ADJUST_SCORES(unmasked_score, key);
    if (weigh_turn(PASS, true) > limit)
        atomicExchange(redo_key, key);
    COMMIT_BLOCK(fetched_v, v_block, first_out_column);
    barrier(); /* also keeps K's loads behind those stores, which would otherwise wait for them */
    FETCH_BLOCK(fetched_k, k_block, key + STEP_KEYS, 0u);
    keys_are_inside = false;
    return redo_key != key;
}

#if LOOPS == 2

void drop_weights()
{
    REPEAT(ROW_BLOCKS, r, REPEAT(SUM_SLOTS, slot, turn_sums[r][slot] = 0.0));
    UNROLLED_FOR (uint block = 0u; block < KEY_BLOCKS; block++) {
        REPEAT(ROW_BLOCKS, r, REPEAT(SUM_ELEMENTS, i, scores[r][block][i] = 0.0));
    }
}

/* No load is in flight at the loop's end, where its registers would be copied and so waited for. A
 * failed step adds zeros, because a branch around the multiply costs a second copy of the totals.
 * An infinity in its V so becomes NaN.
 */
uint finish_steps(CONTEXT, uint key)
{
    key = finish_step(PASS, key);
    float limit = fix_maxima(PASS);
    bool holds = true;
    KEPT_FOR (int end = end_of_quick_steps(key); int(key) < end; key += STEP_KEYS) {
        holds = weigh_quickly(PASS, key, limit);
        if (!holds)
            drop_weights();
        multiply_values();
        COMMIT_BLOCK(fetched_k, k_block, 0u);
        end = holds ? end : 0;
    }
    if (!holds) {
        key -= STEP_KEYS;
        FETCH_BLOCK(fetched_k, k_block, key, 0u);
        COMMIT_BLOCK(fetched_k, k_block, 0u);
    }
    return key;
}

#else

/* This loop starts at the multiply. It waits longer for K, but takes fewer registers. */
uint finish_steps(CONTEXT, uint key)
{
    float limit = fix_maxima(PASS);
    int end = end_of_quick_steps(key + STEP_KEYS);
    KEPT_WHILE (true) {
        multiply_values();
        key += STEP_KEYS;
        if (int(key) >= end)
            break;
        COMMIT_BLOCK(fetched_k, k_block, 0u);
        if (!weigh_quickly(PASS, key, limit)) {
            FETCH_BLOCK(fetched_k, k_block, key, 0u);
            break;
        }
    }
    FINISH_LOADING(fetched_k, k_block, key, 0u)
    return key;
}

#endif
