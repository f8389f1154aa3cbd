#include "ops/linear/cases.h"

static bool define_sequence(const test_case *row, int64_t size, array *tensor)
{
    const int64_t sizes[] = {row->shape.batch, row->shape.head_count, row->shape.q_len, size};
    return case_define_heads(row, 0, sizes, tensor);
}

static bool define_linear(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    int64_t value_size = row->value_head_size ? row->value_head_size : shape->head_size;
    const int64_t state_sizes[] = {shape->batch, shape->head_count, shape->head_size, value_size};
    bool defined = true;
    for (int slot = LINEAR_Q; slot <= (row->traits[LINEAR_WITH_GRADIENTS] ? LINEAR_DOUT : LINEAR_V);
         slot++) {
        defined &= define_sequence(row, slot < LINEAR_V ? shape->head_size : value_size,
                                   &subject->tensors[slot]);
    }
    int last = row->traits[LINEAR_WITH_GRADIENTS] ? LINEAR_DFINAL_NORM : LINEAR_NORM;
    for (int slot = LINEAR_STATE; slot <= last && row->traits[LINEAR_WITH_STATE]; slot++) {
        defined &= array_define(&subject->tensors[slot], AK_F32, 4 - (slot - LINEAR_STATE) % 2,
                                state_sizes, row->row_gap);
    }
    return defined;
}

static bool fill_linear(const test_case *row, uint64_t key, int round, problem *subject)
{
    test_case inputs = *row;
    inputs.values[LINEAR_NORM] = (pattern)NORMAL(8, 1);
    bool filled = true;
    for (int slot = 0; slot < LINEAR_OUT && round == 0 && filled; slot++) {
        filled = case_fill(&inputs, key, slot, subject);
    }
    return filled;
}

/* Those of the recurrence: two products a token, and five more for the gradients. */
static double count_linear_attention(const problem *subject)
{
    const array *q = &subject->tensors[LINEAR_Q];
    return (problem_has(subject, LINEAR_DOUT) ? 14 : 4) * (double)array_row_count(q) *
           (double)(array_width(q) * array_width(&subject->tensors[LINEAR_V]));
}

const case_builder linear_builder = {.operation = &linear_attention_operation,
                                     .define = define_linear,
                                     .fill = fill_linear,
                                     .count_operations = count_linear_attention};
