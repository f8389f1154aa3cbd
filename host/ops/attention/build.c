#include "ops/attention/cases.h"
#include "support/failure.h"
#include "support/random.h"
#include "support/system.h"

#include <string.h>

enum {
    SPARE_PAGES = 2,
    NEEDLE_KINDS = 7 /* coprime with every tile size, so each kind meets each row of a tile */
};

/* A needle query is this multiple of its key, which then scores about 3 * sqrt(D). */
static const double needle_gain = 3;

static int64_t total_length(length_list lengths)
{
    int64_t total = 0;
    for (int64_t index = 0; index < lengths.count; index++) {
        total += lengths.values[index];
    }
    return total;
}

bool attention_store_lengths(length_list lengths, bool as_starts, int64_t first_start, array *out)
{
    int64_t count = lengths.count + as_starts;
    if (lengths.count == 0) {
        return true;
    }
    if (!array_define(out, AK_I32, 1, &count, 0) || !array_allocate(out)) {
        return false;
    }
    for (int64_t index = 0; index < count; index++) {
        length_list before = {lengths.values, index};
        array_set(out, index,
                  (double)(as_starts ? first_start + total_length(before) : lengths.values[index]));
    }
    return true;
}

typedef struct head_tensor {
    ak_dtype dtype;
    int64_t outer, head_count, length, width;
} head_tensor;

static bool define_head_tensor(const test_case *row, head_tensor tensor, array *out)
{
    const int64_t sizes[] = {tensor.outer, tensor.head_count, tensor.length, tensor.width};
    return case_define_heads(row, tensor.dtype, sizes, out);
}

static bool define_heads(const test_case *row, const case_shape *shape, problem *subject)
{
    array *tensors = subject->tensors;
    int64_t value_size = row->value_head_size ? row->value_head_size : shape->head_size;
    head_tensor q = {0, shape->batch, shape->head_count, shape->q_len, shape->head_size};
    head_tensor k = {row->k_dtype, shape->batch, shape->kv_head_count, shape->kv_len, q.width};
    k.outer = row->flags & CASE_SHARED_KEYS ? 1 : k.outer;
    if (row->page_size) {
        const int64_t table[] = {shape->batch,
                                 (shape->kv_len + row->page_size - 1) / row->page_size};
        k.outer = table[0] * table[1] + SPARE_PAGES;
        k.length = row->page_size;
        if (!array_define(&tensors[ATTENTION_PAGE_TABLE], AK_I32, 2, table, 0)) {
            return false;
        }
    }
    head_tensor v = {row->v_dtype, k.outer, k.head_count, k.length, value_size};
    head_tensor out = {0, q.outer, q.head_count, q.length, value_size};
    return define_head_tensor(row, q, &tensors[ATTENTION_Q]) &&
           define_head_tensor(row, k, &tensors[ATTENTION_K]) &&
           define_head_tensor(row, v, &tensors[ATTENTION_V]) &&
           define_head_tensor(row, out, &tensors[ATTENTION_OUT]);
}

static bool define_attention(const test_case *row, problem *subject)
{
    array *tensors = subject->tensors;
    case_shape shape = row->shape;
    bool packed = row->options.layout == LAYOUT_THD;
    if (packed) {
        shape.q_len = total_length(row->q_lens) + 2 * row->spare_rows;
        shape.kv_len =
            row->kv_lens.count ? total_length(row->kv_lens) + 2 * row->spare_rows : shape.q_len;
    }
    return define_heads(row, &shape, subject) &&
           attention_store_lengths(row->q_lens, true, row->spare_rows,
                                   &tensors[ATTENTION_CU_SEQLENS_Q]) &&
           attention_store_lengths(row->kv_lens, packed, row->spare_rows,
                                   &tensors[packed ? ATTENTION_CU_SEQLENS_K : ATTENTION_KV_LENS]) &&
           case_define_mask(row, &shape, &tensors[ATTENTION_MASK]) &&
           (!(row->flags & CASE_SINKS) ||
            array_define(&tensors[ATTENTION_SINKS], AK_F32, 1, &shape.head_count, 0)) &&
           (!(row->flags & CASE_MASK_FACTORS) ||
            array_define(&tensors[ATTENTION_MASK_FACTORS], AK_F32, 1, &shape.head_count, 0)) &&
           (!(row->flags & CASE_ALIBI) ||
            array_define(&tensors[ATTENTION_ALIBI_SLOPES], AK_F32, 1, &shape.head_count, 0));
}

/* Every entry is a different page. Wild entries are those past the sequence's length. */
static bool fill_page_table(const test_case *row, uint64_t key, problem *subject)
{
    array *table = &subject->tensors[ATTENTION_PAGE_TABLE];
    if (!table->dtype || !array_allocate(table)) {
        return !table->dtype;
    }
    int64_t count = table->sizes[0] * table->sizes[1];
    for (int64_t entry = 0; entry < count; entry++) {
        int64_t other = (int64_t)(random_bits(key, (uint64_t)entry) % (uint64_t)(entry + 1));
        array_set(table, entry, array_get(table, other));
        array_set(table, other, (double)entry + 1);
    }
    for (int64_t entry = 0; (row->flags & CASE_WILD_PAGES) && entry < count; entry++) {
        int64_t kv_len = attention_sequence(subject, entry / table->sizes[1]).kv_len;
        if (entry % table->sizes[1] * row->page_size >= kv_len) {
            array_set(table, entry, entry % 2 ? -7 : INT32_MAX);
        }
    }
    return true;
}

static bool fill_head_vectors(uint64_t key, problem *subject)
{
    static const pattern sink_values = {.kind = PATTERN_NORMAL, .a = 2, .b = 3};
    array *sinks = &subject->tensors[ATTENTION_SINKS];
    static const double factor_values[] = {0.7, 2, 0, -0.5, 0.04};
    array *slopes = &subject->tensors[ATTENTION_ALIBI_SLOPES];
    array *factors = &subject->tensors[ATTENTION_MASK_FACTORS];
    if ((sinks->dtype && !pattern_fill(&sink_values, key, sinks)) ||
        (slopes->dtype && !array_allocate(slopes)) ||
        (factors->dtype && !array_allocate(factors))) {
        return false;
    }
    for (int64_t head = 0; head < factors->sizes[0]; head++) {
        array_set(factors, head, factor_values[(size_t)head % COUNT_OF(factor_values)]);
    }
    for (int64_t head = 0; head < slopes->sizes[0]; head++) {
        array_set(slopes, head, exp2(-8 * (double)(head + 1) / (double)slopes->sizes[0]));
    }
    return true;
}

typedef struct fill_job {
    const test_case *row;
    problem *subject;
    uint64_t key;
    int slot;
} fill_job;

/* The edges of what the query sees, the keys just outside, and both sides of tile edges. */
static int64_t needle_key(const problem *subject, const sequence *within, int64_t query,
                          const row_place *place)
{
    key_range keys = attention_visible_keys(subject, within, query);
    int64_t kind = (query + place->head + within->index) % NEEDLE_KINDS;
    int64_t tile = INT64_C(8) << random_bits(place->key, 0) % 5;
    int64_t inside =
        keys.first + (int64_t)(random_uniform(place->key, 1) * (double)(keys.end - keys.first));
    int64_t edge = (inside + tile / 2) / tile * tile;
    const int64_t choices[NEEDLE_KINDS] = {keys.end - 1, keys.first, keys.end, keys.first - 1,
                                           edge,         edge - 1,   inside};
    int64_t chosen = choices[kind] < within->kv_len ? choices[kind] : within->kv_len - 1;
    return chosen > 0 ? chosen : 0;
}

static void aim_query(const problem *subject, const sequence *within, int64_t query,
                      const row_place *place, double *values)
{
    attention_sizes sizes = attention_sizes_of(subject);
    int64_t kv_head = place->head / (sizes.head_count / sizes.kv_head_count);
    int64_t key = needle_key(subject, within, query, place);
    array_load(&subject->tensors[ATTENTION_K],
               attention_key_offset(subject, ATTENTION_K, within, kv_head, key), place->width,
               values);
}

static int64_t longest_sequence(const problem *subject)
{
    sequence longest = attention_sequence(subject, 0);
    for (int64_t index = 1; index < attention_sizes_of(subject).batch; index++) {
        sequence other = attention_sequence(subject, index);
        longest = other.kv_len > longest.kv_len ? other : longest;
    }
    return longest.index;
}

/* Fills the rows in use of one head of one sequence. */
static void fill_head(void *user, size_t task)
{
    const fill_job *job = user;
    const pattern *source = &job->row->values[job->slot];
    array *target = &job->subject->tensors[job->slot];
    sequence within = attention_sequence(job->subject, (int64_t)task / target->sizes[1]);
    bool is_query = job->slot == ATTENTION_Q;
    if (!is_query && attention_shares_keys(job->subject) &&
        within.index != longest_sequence(job->subject)) {
        return;
    }
    uint64_t head_key = random_bits(random_bits(job->key, (uint64_t)job->slot), task);
    double values[AK_MAX_HEAD_SIZE];
    for (int64_t index = 0; index < (is_query ? within.q_len : within.kv_len); index++) {
        row_place place = {.head = (int64_t)task % target->sizes[1],
                           .row = index + (is_query ? within.q_start : within.kv_start),
                           .width = array_width(target),
                           .key = random_bits(head_key, (uint64_t)index)};
        if (source->kind == PATTERN_NEEDLES && within.kv_len > 0) {
            aim_query(job->subject, &within, index, &place, values);
            for (int64_t column = 0; column < place.width; column++) {
                values[column] *= source->a != 0 ? source->a : needle_gain;
            }
        } else {
            pattern_row(source, &place, values);
        }
        int64_t offset = (is_query ? attention_query_offset : attention_key_offset)(
            job->subject, job->slot, &within, place.head, index);
        array_store(target, offset, place.width, values);
    }
}

/* What lies in the unused slots of a cache: NaN, then infinity, then large random values. */
static bool fill_with_junk(uint64_t key, int round, array *target)
{
    static const pattern infinite = {.kind = PATTERN_CONSTANT, .a = INFINITY};
    static const pattern large = {.kind = PATTERN_NORMAL, .b = 1000};
    if (round % 3 == 0) {
        return array_allocate(target);
    }
    return pattern_fill(round % 3 == 1 ? &infinite : &large, key, target);
}

static void spread_junk(const test_case *row, int round, int slot, problem *subject)
{
    static const double kinds[] = {NAN, INFINITY, -60000};
    if (!(row->junk.slots & 1U << slot)) {
        return;
    }
    array *target = &subject->tensors[slot];
    bool is_key = slot == ATTENTION_K || slot == ATTENTION_V;
    double values[AK_MAX_HEAD_SIZE];
    for (int64_t column = 0; column < array_width(target); column++) {
        values[column] = kinds[round % 3];
    }
    for (int64_t head = 0; head < attention_sizes_of(subject).batch * target->sizes[1]; head++) {
        sequence within = attention_sequence(subject, head / target->sizes[1]);
        int64_t length = is_key ? within.kv_len : within.q_len;
        for (int64_t index = row->junk.first; index < row->junk.end && index < length; index++) {
            int64_t offset = (is_key ? attention_key_offset : attention_query_offset)(
                subject, slot, &within, head % target->sizes[1], index);
            array_store(target, offset, array_width(target), values);
        }
    }
}

static void copy_first_columns(const array *k, array *v)
{
    for (int64_t row = 0; row < array_row_count(k); row++) {
        size_t bytes = (size_t)element_bytes(v->dtype, array_width(v));
        memcpy(v->data + element_bytes(v->dtype, array_row_offset(v, row)),
               k->data + element_bytes(k->dtype, array_row_offset(k, row)), bytes);
    }
}

static bool fill_attention(const test_case *row, uint64_t key, int round, problem *subject)
{
    if (row->flags & CASE_GROWING) {
        subject->options.own[ATTENTION_KV_LEN] = (option_value){true, .whole = round + 1};
    }
    if (!fill_page_table(row, random_bits(key, ATTENTION_PAGE_TABLE), subject) ||
        !fill_head_vectors(random_bits(key, ATTENTION_SINKS), subject) ||
        !case_fill_mask(row, key, ATTENTION_MASK, subject)) {
        return false;
    }
    /* Q comes last, because needles are made from K. */
    for (int slot = ATTENTION_V; slot >= ATTENTION_Q; slot--) {
        array *target = &subject->tensors[slot];
        if (!fill_with_junk(key, round, target)) {
            return false;
        }
        fill_job job = {row, subject, key, slot};
        system_run_parallel((size_t)(attention_sizes_of(subject).batch * target->sizes[1]),
                            fill_head, &job);
        spread_junk(row, round, slot, subject);
    }
    if (row->options.own[ATTENTION_VALUES_IN_KEYS].set) {
        copy_first_columns(&subject->tensors[ATTENTION_K], &subject->tensors[ATTENTION_V]);
    }
    if (!case_fill(row, key, ATTENTION_DOUT, subject)) {
        return false;
    }
    spread_junk(row, round, ATTENTION_DOUT, subject);
    return true;
}

/* No option of `verify` limits the keys, but kv_lens does the same. */
static bool store_kv_len(problem *subject)
{
    array *lengths = &subject->tensors[ATTENTION_KV_LENS];
    if (!subject->options.own[ATTENTION_KV_LEN].set) {
        return true;
    }
    array stored;
    int64_t batch = attention_sizes_of(subject).batch;
    if (!array_define(&stored, AK_I32, 1, &batch, 0) || !array_allocate(&stored)) {
        return false;
    }
    for (int64_t index = 0; index < batch; index++) {
        array_set(&stored, index, (double)attention_sequence(subject, index).kv_len);
    }
    array_free(lengths);
    *lengths = stored;
    return true;
}

/* A backward case is its forward case, and dout. */
static bool define_attention_backward(const test_case *row, problem *subject)
{
    array *tensors = subject->tensors;
    if (!define_attention(row, subject)) {
        return false;
    }
    tensors[ATTENTION_DOUT] = tensors[ATTENTION_OUT];
    /* With gaps, the gradients get strides that no input has. */
    for (int index = 0; row->row_gap && index <= ATTENTION_V - ATTENTION_Q; index++) {
        const array *input = &tensors[ATTENTION_Q + index];
        if (!array_define(&tensors[ATTENTION_DQ + index], input->dtype, input->rank, input->sizes,
                          (2 + index) * row->row_gap)) {
            return false;
        }
    }
    return true;
}

/* Five products for the forward pass's two, as FlashAttention counts them. */
static double count_backward(const problem *subject)
{
    return 2.5 * attention_count_operations(subject);
}

const case_builder attention_builder = {.operation = &attention_operation,
                                        .define = define_attention,
                                        .fill = fill_attention,
                                        .prepare_export = store_kv_len,
                                        .count_operations = attention_count_operations,
                                        .count_unseen_bytes = attention_count_unseen_bytes,
                                        .sharpen = attention_sharpen,
                                        .open_baseline = attention_open_baseline};

const case_builder attention_backward_builder = {.operation = &attention_backward_operation,
                                                 .define = define_attention_backward,
                                                 .fill = fill_attention,
                                                 .prepare_export = store_kv_len,
                                                 .count_operations = count_backward,
                                                 .count_unseen_bytes = attention_count_unseen_bytes,
                                                 .sharpen = attention_backward_sharpen};
