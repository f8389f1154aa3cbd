#include "cases/case.h"
#include "ops/linear/linear.h"
#include "support/random.h"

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
    for (int slot = LINEAR_Q; slot <= (row->with_gradients ? LINEAR_DOUT : LINEAR_V); slot++) {
        defined &= define_sequence(row, slot < LINEAR_V ? shape->head_size : value_size,
                                   &subject->tensors[slot]);
    }
    int last = row->with_gradients ? LINEAR_DFINAL_NORM : LINEAR_NORM;
    for (int slot = LINEAR_STATE; slot <= last && row->with_state; slot++) {
        defined &= array_define(&subject->tensors[slot], AK_F32, 4 - (slot - LINEAR_STATE) % 2,
                                state_sizes, row->row_gap);
    }
    return defined;
}

static bool fill_linear(const test_case *row, uint64_t key, int round, problem *subject)
{
    const pattern contents[LINEAR_OUT] = {[LINEAR_Q] = row->q,
                                          [LINEAR_K] = row->k,
                                          [LINEAR_V] = row->v,
                                          [LINEAR_NORM] = {.kind = PATTERN_NORMAL, .a = 8, .b = 1}};
    bool filled = true;
    for (int slot = 0; slot < LINEAR_OUT && round == 0 && filled; slot++) {
        filled = !problem_has(subject, slot) ||
                 pattern_fill(&contents[slot], random_bits(key, (uint64_t)slot),
                              &subject->tensors[slot]);
    }
    return filled;
}

const case_builder linear_builder = {&linear_attention_operation, define_linear, fill_linear};
