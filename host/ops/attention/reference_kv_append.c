/* Appending is exact: every limit is 0. */
#include "ops/attention/attention.h"

enum {
    BAD_POSITION = 1,
    BAD_PAGE = 2
};

/* Turns the indices of a new row into those of its place in the cache, if it has one. */
static bool find_place(const problem *subject, const array *cache, int64_t *indices,
                       unsigned *faults)
{
    const array *positions = &subject->tensors[KV_APPEND_POSITIONS];
    const array *table = &subject->tensors[KV_APPEND_PAGE_TABLE];
    int64_t position = indices[2] + subject->options.own[ATTENTION_OFFSET].whole +
                       (positions->dtype ? (int64_t)array_get(positions, indices[0]) : 0);
    int64_t rows = cache->sizes[2];
    if (position < 0 || position >= rows * (table->dtype ? table->sizes[1] : 1)) {
        *faults |= position < 0 ? 0 : BAD_POSITION;
        return false;
    }
    bool follows_lost_tokens = position == 0 && indices[2] > 0;
    if (table->dtype) {
        indices[0] = (int64_t)array_get(table, indices[0] * table->strides[0] + position / rows);
    }
    indices[2] = position % rows;
    *faults |= indices[0] < cache->sizes[0] ? 0 : BAD_PAGE;
    bool is_stored = indices[0] >= 0 && indices[0] < cache->sizes[0];
    *faults |= is_stored && follows_lost_tokens ? BAD_POSITION : 0;
    return is_stored;
}

static bool expect_cache(const problem *subject, int source_slot, int cache_slot,
                         expectation *expected)
{
    const array *source = &subject->tensors[source_slot];
    const array *cache = &subject->tensors[cache_slot];
    expected_rows *rows = &expected->outputs[cache_slot];
    if (!expected_rows_allocate(rows, array_row_count(source), array_width(source))) {
        return false;
    }
    unsigned faults = 0;
    rows->count = 0;
    rows->leaves_the_rest = true;
    for (int64_t row = 0; row < array_row_count(source); row++) {
        int64_t indices[AK_MAX_RANK];
        array_row_indices(source, row, indices);
        if (find_place(subject, cache, indices, &faults)) {
            double *values = rows->values + rows->count * rows->width;
            array_load(source, array_row_offset(source, row), rows->width, values);
            elements_as_appended(cache->dtype, rows->width, values);
            rows->offsets[rows->count++] = array_offset(cache, cache->rank, indices);
        }
    }
    static const char *const names[] = {NULL, "positions", "page_table", "positions page_table"};
    expected->out_of_range = names[faults];
    expected->row_count = expected->total_row_count = rows->count;
    return true;
}

bool reference_kv_append(const problem *subject, const reference_params *params,
                         expectation *expected)
{
    (void)params;
    return expect_cache(subject, KV_APPEND_K, KV_APPEND_K_CACHE, expected) &&
           expect_cache(subject, KV_APPEND_V, KV_APPEND_V_CACHE, expected);
}
