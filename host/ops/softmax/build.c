#include "cases/case.h"
#include "ops/softmax/softmax.h"
#include "support/random.h"

static bool define_softmax(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    const int64_t sizes[] = {shape->batch, shape->head_count, shape->q_len, shape->kv_len};
    int rank = row->rank ? row->rank : 2;
    return array_define(&subject->tensors[SOFTMAX_X], case_dtype(row, 0), rank,
                        sizes + AK_MAX_RANK - rank, row->row_gap) &&
           case_define_mask(row, shape, &subject->tensors[SOFTMAX_MASK]);
}

static bool fill_softmax(const test_case *row, uint64_t key, int round, problem *subject)
{
    return round > 0 ||
           (pattern_fill(&row->x, random_bits(key, SOFTMAX_X), &subject->tensors[SOFTMAX_X]) &&
            case_fill_mask(row, random_bits(key, SOFTMAX_MASK), &subject->tensors[SOFTMAX_MASK]));
}

const case_builder softmax_builder = {&softmax_operation, define_softmax, fill_softmax};
const case_builder log_softmax_builder = {&log_softmax_operation, define_softmax, fill_softmax};
