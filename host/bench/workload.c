#include "bench/workload.h"

#include "ops/attention/attention.h"
#include "ops/linear/linear.h"
#include "ops/logits/logits.h"
#include "ops/matmul/matmul.h"
#include "reference/weights.h"

#include <math.h>
#include <string.h>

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
    int64_t start = array_offset(mask, 4, row);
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

static double count_attention(const problem *subject)
{
    attention_sizes sizes = attention_sizes_of(subject);
    return 2 * sight_of(subject).pairs * (double)(sizes.head_size + sizes.value_head_size);
}

/* Five products for the forward pass's two, as FlashAttention counts them. */
static double count_backward(const problem *subject)
{
    return 2.5 * count_attention(subject);
}

static double count_matmul(const problem *subject)
{
    const array *a = &subject->tensors[MATMUL_SLOT_A];
    return 2 * (double)array_row_count(a) * (double)array_width(a) *
           (double)array_width(&subject->tensors[MATMUL_SLOT_OUT]);
}

/* Those of the recurrence: two products a token, and five more for the gradients. */
static double count_linear_attention(const problem *subject)
{
    const array *q = &subject->tensors[LINEAR_Q];
    return (problem_has(subject, LINEAR_DOUT) ? 14 : 4) * (double)array_row_count(q) *
           (double)(array_width(q) * array_width(&subject->tensors[LINEAR_V]));
}

/* The logits, and for a loss both gradients. Making the logits again does not count. */
static double count_projections(const problem *subject)
{
    logits_sizes sizes = logits_sizes_of(subject);
    return (subject->operation->id == AK_OP_SAMPLE ? 2 : 6) * (double)sizes.row_count *
           (double)(sizes.vocabulary_size * sizes.hidden_size);
}

static void cap(int64_t *size, int64_t most)
{
    *size = *size < most ? *size : most;
}

static void sharpen_attention(test_case *row)
{
    case_shape *shape = &row->shape;
    bool decodes = shape->q_len <= MAX_DECODE_QUERIES;
    row->q = (pattern){.kind = PATTERN_NEEDLES};
    if (row->q_lens.count > 0 || row->kv_lens.count > 0 || row->options.kv_len.set) {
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

static void sharpen_backward(test_case *row)
{
    sharpen_attention(row);
    row->q.a = log(RAGGED_QUERIES) / sqrt((double)row->shape.head_size); /* half the weight */
}

static void sharpen_softmax(test_case *row)
{
    cap(&row->shape.q_len, 3);
    row->shape.kv_len -= row->shape.kv_len > 2 && row->shape.kv_len % 2 == 0;
}

/* Ends with the row for every other operation. */
static const workload workloads[] = {
    {AK_OP_ATTENTION, count_attention, sharpen_attention, baseline_open_attention},
    {AK_OP_ATTENTION_BACKWARD, count_backward, sharpen_backward, NULL},
    {AK_OP_SOFTMAX, NULL, sharpen_softmax, NULL},
    {AK_OP_MATMUL, count_matmul, NULL, NULL},
    {AK_OP_LINEAR_ATTENTION, count_linear_attention, NULL, NULL},
    {AK_OP_CROSS_ENTROPY, count_projections, NULL, NULL},
    {AK_OP_SAMPLE, count_projections, NULL, NULL},
    {0, NULL, NULL, NULL},
};

const workload *workload_of(const operation *kind)
{
    const workload *row = workloads;
    while (row->id && row->id != kind->id) {
        row++;
    }
    return row;
}

uint64_t workload_bytes(const problem *subject)
{
    uint64_t total = 0;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        total += subject->tensors[slot].size_bytes;
    }
    return total;
}

uint64_t workload_traffic_bytes(const problem *subject)
{
    uint64_t total = workload_bytes(subject);
    ak_operation id = subject->operation->id;
    if (id != AK_OP_ATTENTION && id != AK_OP_ATTENTION_BACKWARD) {
        return total;
    }
    int64_t row_count = sight_of(subject).key_count * attention_sizes_of(subject).kv_head_count;
    for (int slot = ATTENTION_K; slot <= ATTENTION_V; slot++) {
        const array *cache = &subject->tensors[slot];
        total -= cache->size_bytes;
        total += ak_dtype_bytes(cache->dtype, (uint64_t)(row_count * array_width(cache)));
    }
    return total;
}

uint64_t workload_essential_bytes(const problem *subject)
{
    uint64_t total = 0;
    for (int slot = 0; slot < subject->operation->slot_count; slot++) {
        const slot_spec *spec = &subject->operation->slots[slot];
        bool is_extra = (spec->flags & SLOT_OUTPUT) &&
                        (strcmp(spec->name, "lse") == 0 || subject->options.in_place);
        total += is_extra ? 0 : subject->tensors[slot].size_bytes;
    }
    return total;
}

bool case_can_be_timed(const test_case *row)
{
    return !row->spoil && !row->placement.row_stride &&
           !(row->flags & (CASE_GROWING | CASE_DECIMAL_COMMA | CASE_TRAINING));
}

bool variant_uses_matrix_units(const char *variant)
{
    return strcmp(variant, "matrix") == 0 || strcmp(variant, "wmma") == 0;
}
