#include "ops/delta/cases.h"

#include "support/random.h"

enum {
    SHARP_LENGTH = 275
};

static bool define_starts(const test_case *row, array *starts)
{
    if (!array_define(starts, AK_I32, 1, (const int64_t[]){row->q_lens.count + 1}, 0) ||
        !array_allocate(starts)) {
        return false;
    }
    int64_t start = row->spare_rows;
    for (int64_t index = 0; index <= row->q_lens.count; index++) {
        array_set(starts, index, (double)start);
        start += index < row->q_lens.count ? row->q_lens.values[index] : 0;
    }
    return true;
}

static bool define_delta(const test_case *row, problem *subject)
{
    case_shape shape = row->shape;
    array *tensors = subject->tensors;
    subject->options.own[DELTA_RULE_NORMALIZE].set = !row->traits[DELTA_RULE_UNNORMALISED];
    if (row->options.layout == LAYOUT_THD) {
        if (!define_starts(row, &tensors[DELTA_RULE_CU_SEQLENS])) {
            return false;
        }
        shape.batch = row->q_lens.count;
        shape.q_len =
            (int64_t)array_get(&tensors[DELTA_RULE_CU_SEQLENS], shape.batch) + row->spare_rows;
    }
    int64_t value_size = row->value_head_size ? row->value_head_size : shape.head_size;
    const int64_t widths[] = {shape.head_size, shape.head_size, value_size,
                              row->traits[DELTA_RULE_BY_CHANNEL] ? shape.head_size : 1, 1};
    int last = row->traits[DELTA_RULE_WITHOUT_BETA] ? DELTA_RULE_G : DELTA_RULE_BETA;
    bool defined = true;
    for (int slot = DELTA_RULE_Q; slot <= last; slot++) {
        const int64_t sizes[] = {shape.batch,
                                 slot <= DELTA_RULE_K ? shape.kv_head_count : shape.head_count,
                                 shape.q_len, widths[slot]};
        defined &= case_define_heads(row, slot >= DELTA_RULE_G ? AK_F32 : 0, sizes, &tensors[slot]);
    }
    bool is_transposed = row->options.own[DELTA_RULE_TRANSPOSED_STATE].set;
    const int64_t sizes[] = {shape.batch, shape.head_count,
                             is_transposed ? value_size : shape.head_size,
                             is_transposed ? shape.head_size : value_size};
    return defined && (row->traits[DELTA_RULE_WITHOUT_STATE] ||
                       array_define(&tensors[DELTA_RULE_STATE], AK_F32, 4, sizes, row->row_gap));
}

/* A gate is never positive, and beta is within 0 and 2. */
static void bound_values(const test_case *row, uint64_t key, int slot, array *tensor)
{
    double values[AK_DELTA_RULE_MAX_HEAD_SIZE];
    int64_t width = array_width(tensor);
    double reset_share =
        row->traits[DELTA_RULE_RESETS] ? 1 / (double)row->traits[DELTA_RULE_RESETS] : 0;
    for (int64_t index = 0; tensor->dtype && index < array_row_count(tensor); index++) {
        array_load(tensor, array_row_offset(tensor, index), width, values);
        for (int64_t at = 0; at < width; at++) {
            bool resets = random_uniform(~key, (uint64_t)(index * width + at)) < reset_share;
            values[at] = slot == DELTA_RULE_BETA ? fmin(fabs(values[at]), 2)
                         : resets                ? -INFINITY
                                                 : -fabs(values[at]);
        }
        array_store(tensor, array_row_offset(tensor, index), width, values);
    }
}

static void repeat_first_row(array *tensor)
{
    double values[AK_DELTA_RULE_MAX_HEAD_SIZE];
    array_load(tensor, 0, array_width(tensor), values);
    for (int64_t index = 1; index < array_row_count(tensor); index++) {
        array_store(tensor, array_row_offset(tensor, index), array_width(tensor), values);
    }
}

/* Only the first element of a row, since NaN in V must stay in its column. */
static void plant_junk(const junk_rows *junk, array *tensor)
{
    for (int64_t index = 0; index < array_row_count(tensor); index++) {
        int64_t token = index % tensor->sizes[2];
        if (token >= junk->first && token < junk->end) {
            array_set(tensor, array_row_offset(tensor, index), NAN);
        }
    }
}

static bool fill_delta(const test_case *row, uint64_t key, int round, problem *subject)
{
    static const pattern usual[] = {
        [DELTA_RULE_G] = NORMAL(0, 0.03), [DELTA_RULE_BETA] = NORMAL(0.5, 0.3)};
    test_case inputs = *row;
    for (int slot = 0; slot <= DELTA_RULE_STATE && round == 0; slot++) {
        bool is_bounded = slot == DELTA_RULE_G || slot == DELTA_RULE_BETA;
        if (is_bounded && inputs.values[slot].kind == PATTERN_UNSET) {
            inputs.values[slot] = usual[slot];
        }
        if (!case_fill(&inputs, key, slot, subject)) {
            return false;
        }
        if (is_bounded && problem_has(subject, slot)) {
            bound_values(row, key, slot, &subject->tensors[slot]);
        }
        if (slot == DELTA_RULE_K && row->traits[DELTA_RULE_SAME_KEYS]) {
            repeat_first_row(&subject->tensors[slot]);
        }
        if (row->junk.slots >> slot & 1) {
            plant_junk(&row->junk, &subject->tensors[slot]);
        }
    }
    return true;
}

/* Those of the recurrence: three products a token, or two without beta. */
static double count_delta(const problem *subject)
{
    const array *v = &subject->tensors[DELTA_RULE_V];
    return (problem_has(subject, DELTA_RULE_BETA) ? 6 : 4) * (double)array_row_count(v) *
           (double)(array_width(v) * array_width(&subject->tensors[DELTA_RULE_Q]));
}

/* Small and ragged, and still long enough for chunks. */
static void sharpen_delta(test_case *row)
{
    case_shape *shape = &row->shape;
    shape->head_count = 2 * (shape->head_count / shape->kv_head_count);
    shape->kv_head_count = 2;
    shape->q_len = shape->kv_len = shape->q_len < SHARP_LENGTH ? shape->q_len : SHARP_LENGTH;
}

const case_builder delta_builder = {.operation = &delta_rule_operation,
                                    .define = define_delta,
                                    .fill = fill_delta,
                                    .count_operations = count_delta,
                                    .sharpen = sharpen_delta};
