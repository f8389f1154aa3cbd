#include "ops/attention/attention.h"

static int64_t clamp(int64_t value, int64_t lowest, int64_t highest)
{
    int64_t capped = value < highest ? value : highest;
    return capped > lowest ? capped : lowest;
}

static bool is_packed(const problem *subject)
{
    return subject->options.layout == LAYOUT_THD;
}

static int64_t integer_at(const problem *subject, int slot, int64_t offset)
{
    return (int64_t)array_get(&subject->tensors[slot], offset);
}

attention_sizes attention_sizes_of(const problem *subject)
{
    const array *q = &subject->tensors[ATTENTION_Q];
    const array *k = &subject->tensors[ATTENTION_K];
    attention_sizes sizes = {.batch = q->sizes[0],
                             .head_count = q->sizes[1],
                             .kv_head_count = k->sizes[1],
                             .head_size = array_width(q),
                             .value_head_size = array_width(&subject->tensors[ATTENTION_V]),
                             .kv_capacity = k->sizes[2]};
    if (is_packed(subject)) {
        sizes.batch = subject->tensors[ATTENTION_CU_SEQLENS_Q].sizes[0] - 1;
        sizes.kv_capacity = k->sizes[0];
    } else if (problem_has(subject, ATTENTION_PAGE_TABLE)) {
        sizes.page_size = k->sizes[2];
        sizes.kv_capacity *= subject->tensors[ATTENTION_PAGE_TABLE].sizes[1];
    }
    return sizes;
}

/* Clamped, so that a case with bad starts can still be planned. */
static key_range packed_span(const problem *subject, int starts_slot, int64_t index,
                             int tokens_slot)
{
    int64_t total = subject->tensors[tokens_slot].sizes[0];
    int64_t start = clamp(integer_at(subject, starts_slot, index), 0, total);
    return (key_range){start, clamp(integer_at(subject, starts_slot, index + 1), start, total)};
}

/* The rows before the first sequence, or those after the last. */
static key_range spare_span(const problem *subject, int starts_slot, bool is_first, int tokens_slot)
{
    int64_t last = subject->tensors[starts_slot].sizes[0] - 1;
    return is_first ? (key_range){0, integer_at(subject, starts_slot, 0)}
                    : (key_range){integer_at(subject, starts_slot, last),
                                  subject->tensors[tokens_slot].sizes[0]};
}

static int key_starts_slot(const problem *subject)
{
    return problem_has(subject, ATTENTION_CU_SEQLENS_K) ? ATTENTION_CU_SEQLENS_K
                                                        : ATTENTION_CU_SEQLENS_Q;
}

static sequence spare_sequence(const problem *subject, int64_t index, bool is_first)
{
    key_range queries = spare_span(subject, ATTENTION_CU_SEQLENS_Q, is_first, ATTENTION_Q);
    key_range room = spare_span(subject, key_starts_slot(subject), is_first, ATTENTION_K);
    return (sequence){.index = index,
                      .q_start = queries.first,
                      .q_len = queries.end - queries.first,
                      .kv_start = room.first,
                      .kv_room = room.end - room.first};
}

int64_t attention_sequence_count(const problem *subject)
{
    return attention_sizes_of(subject).batch + (is_packed(subject) ? 2 : 0);
}

sequence attention_sequence(const problem *subject, int64_t index)
{
    const option_value *own = subject->options.own;
    int64_t batch = attention_sizes_of(subject).batch;
    if (is_packed(subject) && index >= batch) {
        return spare_sequence(subject, index, index == batch);
    }
    sequence found = {.index = index,
                      .q_len = subject->tensors[ATTENTION_Q].sizes[2],
                      .kv_len = attention_sizes_of(subject).kv_capacity};
    if (is_packed(subject)) {
        key_range queries = packed_span(subject, ATTENTION_CU_SEQLENS_Q, index, ATTENTION_Q);
        key_range room = packed_span(subject, key_starts_slot(subject), index, ATTENTION_K);
        found.q_start = queries.first;
        found.q_len = queries.end - queries.first;
        found.kv_start = room.first;
        found.kv_len = room.end - room.first;
    }
    found.kv_room = found.kv_len;
    if (own[ATTENTION_KV_LEN].set) {
        found.kv_len = clamp(own[ATTENTION_KV_LEN].whole, 0, found.kv_len);
    }
    if (problem_has(subject, ATTENTION_KV_LENS)) {
        found.kv_len = clamp(integer_at(subject, ATTENTION_KV_LENS, index), 0, found.kv_room);
    }
    found.offset =
        own[ATTENTION_OFFSET].set ? own[ATTENTION_OFFSET].whole : found.kv_len - found.q_len;
    return found;
}

key_range attention_visible_keys(const problem *subject, const sequence *within, int64_t query)
{
    const option_value *own = subject->options.own;
    int64_t position = query + within->offset;
    key_range keys = {.end = within->kv_len};
    int64_t tile = own[ATTENTION_LOST_TILE].whole;
    if (tile > 0) {
        keys.end = (keys.end - (own[ATTENTION_LOSES_ONLY_PARTIAL].set ? 0 : 1)) / tile * tile;
    }
    if (own[ATTENTION_CAUSAL].set) {
        keys.end = clamp(position + 1, 0, keys.end);
    }
    if (own[ATTENTION_WINDOW_RIGHT].set && own[ATTENTION_WINDOW_RIGHT].whole >= 0) {
        keys.end = clamp(position + own[ATTENTION_WINDOW_RIGHT].whole + 1, 0, keys.end);
    }
    if (own[ATTENTION_WINDOW_LEFT].set && own[ATTENTION_WINDOW_LEFT].whole >= 0) {
        keys.first = clamp(position - own[ATTENTION_WINDOW_LEFT].whole, 0, keys.end);
    }
    return keys;
}

int64_t attention_query_offset(const problem *subject, int slot, const sequence *within,
                               int64_t head, int64_t query)
{
    const int64_t *strides = subject->tensors[slot].strides;
    if (!is_packed(subject)) {
        return within->index * strides[0] + head * strides[1] + query * strides[2];
    }
    int token_axis = slot == ATTENTION_LSE;
    return (within->q_start + query) * strides[token_axis] + head * strides[1 - token_axis];
}

bool attention_shares_keys(const problem *subject)
{
    return subject->tensors[ATTENTION_K].sizes[0] == 1 &&
           subject->tensors[ATTENTION_Q].sizes[0] != 1 && !is_packed(subject) &&
           !problem_has(subject, ATTENTION_PAGE_TABLE);
}

int64_t attention_mask_offset(const array *mask, const int64_t place[4])
{
    int64_t tiled[] = {place[0], place[1], place[2], place[3]};
    for (int axis = 0; axis < mask->rank - 2; axis++) {
        int64_t *index = &tiled[4 - mask->rank + axis];
        if (mask->sizes[axis] > 1 && *index >= mask->sizes[axis]) {
            *index %= mask->sizes[axis];
        }
    }
    return array_offset(mask, 4, tiled);
}

int64_t attention_key_offset(const problem *subject, int slot, const sequence *within,
                             int64_t kv_head, int64_t key)
{
    const array *keys = &subject->tensors[slot];
    if (is_packed(subject)) {
        return (within->kv_start + key) * keys->strides[0] + kv_head * keys->strides[1];
    }
    int64_t outer = attention_shares_keys(subject) ? 0 : within->index;
    if (problem_has(subject, ATTENTION_PAGE_TABLE)) {
        int64_t entry =
            outer * subject->tensors[ATTENTION_PAGE_TABLE].strides[0] + key / keys->sizes[2];
        outer = clamp(integer_at(subject, ATTENTION_PAGE_TABLE, entry), 0, keys->sizes[0] - 1);
        key %= keys->sizes[2];
    }
    return outer * keys->strides[0] + kv_head * keys->strides[1] + key * keys->strides[2];
}

const char *attention_name_axis(const problem *subject, int slot, int axis)
{
    const char *token = slot == ATTENTION_DK || slot == ATTENTION_DV ? "key" : "query";
    const char *const dense[] = {"batch", "head", token, "column"};
    const char *const packed[] = {token, "head", "column", ""};
    if (slot == ATTENTION_DMASK) {
        axis += AK_MAX_RANK - subject->tensors[slot].rank;
        return axis < AK_MAX_RANK - 1 ? dense[axis] : "key";
    }
    if (slot == ATTENTION_DSINKS || (is_packed(subject) && slot == ATTENTION_LSE)) {
        return dense[axis + 1];
    }
    return is_packed(subject) ? packed[axis] : dense[axis];
}
