#include "ops/softmax/cases.h"

static bool define_softmax(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    const int64_t sizes[] = {shape->batch, shape->head_count, shape->q_len, shape->kv_len};
    int rank = row->traits[SOFTMAX_RANK] ? (int)row->traits[SOFTMAX_RANK] : 2;
    return array_define(&subject->tensors[SOFTMAX_X], case_dtype(row, 0), rank,
                        sizes + AK_MAX_RANK - rank, row->row_gap) &&
           case_define_mask(row, shape, &subject->tensors[SOFTMAX_MASK]);
}

static bool fill_softmax(const test_case *row, uint64_t key, int round, problem *subject)
{
    return (round > 0 || (case_fill(row, key, SOFTMAX_X, subject) &&
                          case_fill_mask(row, key, SOFTMAX_MASK, subject))) &&
           case_fill(row, key, SOFTMAX_DOUT, subject);
}

static bool define_softmax_backward(const test_case *row, problem *subject)
{
    const array *x = &subject->tensors[SOFTMAX_X];
    return define_softmax(row, subject) && array_define(&subject->tensors[SOFTMAX_DOUT], x->dtype,
                                                        x->rank, x->sizes, row->row_gap / 4);
}

static void sharpen_softmax(test_case *row)
{
    row->shape.q_len = row->shape.q_len < 3 ? row->shape.q_len : 3;
    row->shape.kv_len -= row->shape.kv_len > 2 && row->shape.kv_len % 2 == 0;
}

const case_builder softmax_builder = {.operation = &softmax_operation,
                                      .define = define_softmax,
                                      .fill = fill_softmax,
                                      .sharpen = sharpen_softmax};
const case_builder log_softmax_builder = {.operation = &log_softmax_operation,
                                          .define = define_softmax,
                                          .fill = fill_softmax,
                                          .sharpen = sharpen_softmax};
const case_builder softmax_backward_builder = {.operation = &softmax_backward_operation,
                                               .define = define_softmax_backward,
                                               .fill = fill_softmax};
const case_builder log_softmax_backward_builder = {.operation = &log_softmax_backward_operation,
                                                   .define = define_softmax_backward,
                                                   .fill = fill_softmax};
