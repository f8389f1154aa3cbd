/* Keeps PAGE_WINDOW entries of the page table in shared memory, so that loads of K and V do not
 * wait for a load of their page's number. It is 0 without pages, or without room.
 *
 * The kernel declares `tile` and `keys`. A step may load its own keys and the next step's. */
#if PAGE_WINDOW

shared uint page_window[PAGE_WINDOW];
uint covered_end = 0u; /* the first key past the window */

/* The whole group calls this before a step. */
void cover_pages(CONTEXT, uint key)
{
    if (key + 2u * STEP_KEYS <= covered_end)
        return;
    uint first_page = key / PAGE_SIZE;
    covered_end = (first_page + PAGE_WINDOW) * PAGE_SIZE;
    barrier();
    KEPT_FOR (uint index = gl_LocalInvocationID.x; index < PAGE_WINDOW; index += GROUP_THREADS) {
        uint page = first_page + index;
        page_window[page % PAGE_WINDOW] =
            load_page(PASS, tile, smaller(page, (keys.end - 1u) / PAGE_SIZE));
    }
    barrier();
}

#define covered_page(context, key) page_window[(key) / PAGE_SIZE % PAGE_WINDOW]

/* Steps that start before this key need no other window. */
#define end_of_covered_steps() smaller(keys.end, covered_end - 2u * STEP_KEYS + 1u)

#else

#define cover_pages(context, key)
#define covered_page(context, key) page_of_key(context, tile, key)
#define end_of_covered_steps() keys.end

#endif
