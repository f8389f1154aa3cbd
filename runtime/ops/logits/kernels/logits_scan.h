/* Reduces rows of logits that arrive a chunk at a time to one summary each, of four words.
 *
 * A group takes one segment of one row, and adds it to the slot in which earlier chunks left
 * theirs. The including kernel supplies EMPTY_SUMMARY, summarise_vector() and combine(). */
#ifndef AK_KERNELS_LOGITS_SCAN_H
#define AK_KERNELS_LOGITS_SCAN_H

#define CLUSTER_THREADS 16u

/* The first thread gets the result. Every pass calls this, whether or not it `combines`, because
 * PoCL miscompiles barriers that lie in a branch. */
FUNCTION uint4 combine_group(CONTEXT, uint4 own, bool combines)
{
    scratch.threads[thread_index()] = own;
    group_barrier();
    if (combines && thread_index() % CLUSTER_THREADS == 0u) {
        KEPT_FOR (uint i = 1u; i < CLUSTER_THREADS; i++)
            own = combine(PASS, own, scratch.threads[thread_index() + i]);
        scratch.threads[thread_index()] = own;
    }
    group_barrier();
    if (combines && thread_index() == 0u) {
        KEPT_FOR (uint i = CLUSTER_THREADS; i < GROUP_THREADS; i += CLUSTER_THREADS)
            own = combine(PASS, own, scratch.threads[i]);
    }
    return own;
}

FUNCTION uint4 summarise_share(CONTEXT, uint row, uint segment)
{
    uint4 own = EMPTY_SUMMARY;
    EACH_COLUMN(segment)
    own = combine(PASS, own, summarise_vector(PASS, LOAD_LOGITS(row), row, column));
    return own;
}

FUNCTION void add_to_slot(CONTEXT, uint row, uint segment, uint4 summary)
{
    uint64_t slot = ROW_OF(LOGITS_SLOTS, row) + segment * SUMMARY_BYTES;
    if (args.first_column != 0u)
        summary = combine(PASS, load_u32x4(slot), summary);
    store_u32x4(slot, summary);
}

FUNCTION uint4 combine_slots(CONTEXT, uint row)
{
    uint4 whole = EMPTY_SUMMARY;
    KEPT_FOR (uint segment = 0u; segment < args.segment_count; segment++)
        whole =
            combine(PASS, whole, load_u32x4(ROW_OF(LOGITS_SLOTS, row) + segment * SUMMARY_BYTES));
    return whole;
}

#endif
