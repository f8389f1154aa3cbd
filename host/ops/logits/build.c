/* A case's queries are the rows, its keys the vocabulary and its head size the hidden size. */
#include "ops/logits/cases.h"
#include "support/random.h"

static bool define_matrix(const test_case *row, int64_t rows, int64_t columns, array *tensor)
{
    return array_define(tensor, case_dtype(row, 0), 2, (const int64_t[]){rows, columns},
                        row->row_gap);
}

static bool define_sample(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    array *tensors = subject->tensors;
    if (!shape->head_size) {
        return define_matrix(row, shape->q_len, shape->kv_len, &tensors[LOGITS_GIVEN]);
    }
    return define_matrix(row, shape->q_len, shape->head_size, &tensors[LOGITS_HIDDEN]) &&
           define_matrix(row, shape->kv_len, shape->head_size, &tensors[LOGITS_WEIGHT]);
}

static bool define_cross_entropy(const test_case *row, problem *subject)
{
    return define_sample(row, subject) &&
           array_define(&subject->tensors[LOGITS_TOKENS], AK_I32, 1, &row->shape.q_len, 0);
}

static bool fill_sample(const test_case *row, uint64_t key, int round, problem *subject)
{
    array *tensors = subject->tensors;
    option_value *seed = &subject->options.own[SAMPLE_SEED];
    seed->wide = seed->wide ? seed->wide : key;
    if (round > 0) {
        return true;
    }
    if (!row->shape.head_size) {
        return pattern_fill(&row->values[LOGITS_GIVEN], key, &tensors[LOGITS_GIVEN]);
    }
    const pattern weights = {.kind = PATTERN_NORMAL, .b = 2 / sqrt((double)row->shape.head_size)};
    return pattern_fill(&row->values[LOGITS_HIDDEN], key, &tensors[LOGITS_HIDDEN]) &&
           pattern_fill(&weights, random_bits(key, LOGITS_WEIGHT), &tensors[LOGITS_WEIGHT]);
}

static void repeat_rows(int64_t distinct, problem *subject)
{
    array *hidden = &subject->tensors[LOGITS_HIDDEN];
    array *targets = &subject->tensors[LOGITS_TOKENS];
    for (int64_t row = distinct; distinct && row < targets->sizes[0]; row++) {
        array_set(targets, row, array_get(targets, row - distinct));
        for (int64_t column = 0; column < array_width(hidden); column++) {
            array_set(hidden, array_row_offset(hidden, row) + column,
                      array_get(hidden, array_row_offset(hidden, row - distinct) + column));
        }
    }
}

/* The first targets lie at the ends of the vocabulary, and the rest anywhere. */
static bool fill_cross_entropy(const test_case *row, uint64_t key, int round, problem *subject)
{
    array *targets = &subject->tensors[LOGITS_TOKENS];
    if (round > 0) {
        return true;
    }
    if (!fill_sample(row, key, round, subject) || !array_allocate(targets)) {
        return false;
    }
    uint64_t size = (uint64_t)row->shape.kv_len;
    int64_t every = row->traits[LOGITS_COUNTS_EVERY] ? row->traits[LOGITS_COUNTS_EVERY] : 1;
    for (int64_t index = 0; index < row->shape.q_len; index++) {
        uint64_t place = (uint64_t)(index / every);
        uint64_t target = place < 2 ? (1 - place) * (size - 1) : random_bits(~key, place) % size;
        array_set(targets, index, (index + 1) % every ? AK_IGNORED_TARGET : (double)target);
    }
    repeat_rows(row->traits[LOGITS_DISTINCT_ROWS], subject);
    return true;
}

/* The logits, and for a loss both gradients. Making the logits again does not count. */
static double count_projections(const problem *subject)
{
    logits_sizes sizes = logits_sizes_of(subject);
    return (subject->operation->id == AK_OP_SAMPLE ? 2 : 6) * (double)sizes.row_count *
           (double)(sizes.vocabulary_size * sizes.hidden_size);
}

const case_builder cross_entropy_builder = {.operation = &cross_entropy_operation,
                                            .define = define_cross_entropy,
                                            .fill = fill_cross_entropy,
                                            .has_no_heads = true,
                                            .count_operations = count_projections};
const case_builder sample_builder = {.operation = &sample_operation,
                                     .define = define_sample,
                                     .fill = fill_sample,
                                     .has_no_heads = true,
                                     .count_operations = count_projections};
