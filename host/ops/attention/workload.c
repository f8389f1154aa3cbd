/* What `bench` counts of attention, and how `tune` makes a case expose mistakes. */
#include "ops/attention/cases.h"
#include "reference/weights.h"

enum {
    MAX_DECODE_QUERIES = 16,
    RAGGED_QUERIES = 333,
    RAGGED_CACHE_KEYS = 1999
};

/* What queries see, through the lengths, causality, the window and the mask. */
typedef struct sight {
    double pairs;      /* of a query and a key, in every head */
    int64_t key_count; /* from the first to the last that is seen, in every sequence */
} sight;

/* Counts the keys that the mask shows to a row, and narrows `keys` to those. */
static int64_t count_shown(const array *mask, const int64_t row[4], key_range *keys)
{
    int64_t start = attention_mask_offset(mask, row);
    int64_t step = array_width(mask) > 1;
    key_range shown = {keys->end, keys->first};
    int64_t count = 0;
    for (int64_t key = keys->first; key < keys->end; key++) {
        if (mask_term(mask, start + key * step) != -INFINITY) {
            shown = key_range_cover(shown, (key_range){key, key + 1});
            count++;
        }
    }
    *keys = shown;
    return count;
}

static sight sight_of(const problem *subject)
{
    attention_sizes sizes = attention_sizes_of(subject);
    const array *mask = &subject->tensors[ATTENTION_MASK];
    int64_t mask_heads = mask->dtype && mask->rank >= 3 ? mask->sizes[mask->rank - 3] : 1;
    sight total = {0};
    for (int64_t index = 0; index < sizes.batch; index++) {
        sequence within = attention_sequence(subject, index);
        key_range seen = {within.kv_len, 0};
        for (int64_t row = 0; row < mask_heads * within.q_len; row++) {
            const int64_t place[] = {index, row / within.q_len, row % within.q_len, 0};
            key_range keys = attention_visible_keys(subject, &within, place[2]);
            int64_t count = mask->dtype ? count_shown(mask, place, &keys) : keys.end - keys.first;
            if (count > 0) {
                total.pairs += (double)(count * sizes.head_count) / (double)mask_heads;
                seen = key_range_cover(seen, keys);
            }
        }
        total.key_count += seen.end > seen.first ? seen.end - seen.first : 0;
    }
    return total;
}

double attention_count_operations(const problem *subject)
{
    attention_sizes sizes = attention_sizes_of(subject);
    return 2 * sight_of(subject).pairs * (double)(sizes.head_size + sizes.value_head_size);
}

uint64_t attention_count_unseen_bytes(const problem *subject)
{
    int64_t row_count = sight_of(subject).key_count * attention_sizes_of(subject).kv_head_count;
    if (attention_shares_keys(subject)) { /* the sequences see about the same rows */
        row_count /= attention_sizes_of(subject).batch ? attention_sizes_of(subject).batch : 1;
    }
    uint64_t total = 0;
    for (int slot = ATTENTION_K; slot <= ATTENTION_V; slot++) {
        const array *cache = &subject->tensors[slot];
        bool is_view = slot == ATTENTION_V && subject->options.own[ATTENTION_VALUES_IN_KEYS].set;
        total +=
            cache->size_bytes -
            (uint64_t)element_bytes(cache->dtype, is_view ? 0 : row_count * array_width(cache));
    }
    return total;
}

static void cap(int64_t *size, int64_t most)
{
    *size = *size < most ? *size : most;
}

void attention_sharpen(test_case *row)
{
    case_shape *shape = &row->shape;
    bool decodes = shape->q_len <= MAX_DECODE_QUERIES;
    row->values[ATTENTION_Q] = (pattern){.kind = PATTERN_NEEDLES};
    if (row->q_lens.count > 0 || row->kv_lens.count > 0 || row->options.own[ATTENTION_KV_LEN].set) {
        return;
    }
    cap(&shape->batch, 2);
    cap(&shape->q_len, RAGGED_QUERIES);
    cap(&shape->kv_len, decodes ? RAGGED_CACHE_KEYS : RAGGED_QUERIES);
    if (!decodes) {
        shape->head_count /= shape->kv_head_count;
        shape->kv_head_count = 1;
    }
}

void attention_backward_sharpen(test_case *row)
{
    attention_sharpen(row);
    row->values[ATTENTION_Q].a =
        log(RAGGED_QUERIES) / sqrt((double)row->shape.head_size); /* half the weight */
}
