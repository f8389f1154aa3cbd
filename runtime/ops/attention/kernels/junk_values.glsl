/* Replaces V's chunks that are not finite by zeros in the pool, and remembers the rows that see
 * them; see hidden_keys.h. A step stamps its findings, so nothing has to be cleared.
 *
 * The kernel declares `tile`, `keys` and `v_block`. */
shared uint junk_stamps[STEP_KEYS + 1]; /* for each key, then for any */
uint rows_with_junk = 0u;               /* bit n: row n * GROUP_THREADS + this thread */

#define STAMP_OF(key) ((key) + 1u)

void clear_stamps()
{
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index <= STEP_KEYS; index += GROUP_THREADS)
        junk_stamps[index] = 0u;
}

/* After this thread has stored its share of a step's V, and before the barrier. */
void remove_junk(uint key)
{
    if (!step_may_hide(keys, key, STEP_KEYS))
        return;
    EACH_STAGED_CHUNK(v_block, place, index, {
        if (place.exists && !chunk_is_finite(pool[index], MATRIX_DTYPE)) {
            pool[index] = uvec4(0u);
            atomicExchange(junk_stamps[place.row], STAMP_OF(key));
            atomicExchange(junk_stamps[STEP_KEYS], STAMP_OF(key));
        }
    });
}

/* After that barrier. */
void note_seen_junk(CONTEXT, uint key)
{
    if (junk_stamps[STEP_KEYS] != STAMP_OF(key))
        return;
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < tile.row_count; index += GROUP_THREADS) {
        row_rules row = load_row_rules(PASS, locate_row(PASS, tile, index));
        KEPT_FOR (uint i = 0u; i < STEP_KEYS; i++)
            if (junk_stamps[i] == STAMP_OF(key) && row_sees_key(PASS, row, key + i, tile.kv_len))
                rows_with_junk |= 1u << index / GROUP_THREADS;
    }
}

#define row_saw_junk(index) ((rows_with_junk >> (index) / GROUP_THREADS & 1u) != 0u)
