/* In these cases q_len counts the new tokens, kv_len is the capacity, and kv_lens are positions. */
#include "ops/attention/cases.h"

static bool define_heads(const test_case *row, ak_dtype dtype, int64_t outer, int64_t length,
                         int64_t width, array *out)
{
    const int64_t sizes[] = {outer, row->shape.kv_head_count, length, width};
    return case_define_heads(row, dtype, sizes, out);
}

/* Hands the pool out from its end. Wild entries lie just outside it, and far outside. */
static bool define_page_table(const test_case *row, array *table)
{
    const int64_t sizes[] = {row->shape.batch, row->shape.kv_len / row->page_size};
    const int64_t count = sizes[0] * sizes[1];
    const double wild[] = {(double)count, -1, INT32_MAX, INT32_MIN};
    if (!array_define(table, AK_I32, 2, sizes, 0) || !array_allocate(table)) {
        return false;
    }
    for (int64_t entry = 0; entry < count; entry++) {
        bool is_wild = (row->flags & CASE_WILD_PAGES) && entry % 2 == 1;
        array_set(table, entry, is_wild ? wild[entry / 2 % 4] : (double)(count - 1 - entry));
    }
    return true;
}

static bool define_append(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    array *tensors = subject->tensors;
    int64_t value_size = row->value_head_size ? row->value_head_size : shape->head_size;
    int64_t length = row->page_size ? row->page_size : shape->kv_len;
    int64_t outer = shape->batch * (shape->kv_len / length);
    return define_heads(row, 0, shape->batch, shape->q_len, shape->head_size,
                        &tensors[KV_APPEND_K]) &&
           define_heads(row, 0, shape->batch, shape->q_len, value_size, &tensors[KV_APPEND_V]) &&
           define_heads(row, row->k_dtype, outer, length, shape->head_size,
                        &tensors[KV_APPEND_K_CACHE]) &&
           define_heads(row, row->v_dtype, outer, length, value_size,
                        &tensors[KV_APPEND_V_CACHE]) &&
           (!row->page_size || define_page_table(row, &tensors[KV_APPEND_PAGE_TABLE])) &&
           attention_store_lengths(row->kv_lens, false, 0, &tensors[KV_APPEND_POSITIONS]);
}

static bool fill_append(const test_case *row, uint64_t key, int round, problem *subject)
{
    return round > 0 ||
           (case_fill(row, key, KV_APPEND_K, subject) && case_fill(row, key, KV_APPEND_V, subject));
}

const case_builder kv_append_builder = {
    .operation = &kv_append_operation, .define = define_append, .fill = fill_append};
