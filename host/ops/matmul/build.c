/* M is the case's q_len, N its kv_len and K its head_size. B has k_dtype and the output v_dtype. */
#include "ops/matmul/cases.h"

static bool define_matrix(const test_case *row, ak_dtype dtype, int64_t rows, int64_t columns,
                          bool transposed, array *out)
{
    const int64_t sizes[] = {row->shape.batch, row->shape.head_count, transposed ? columns : rows,
                             transposed ? rows : columns};
    return array_define(out, case_dtype(row, dtype), AK_MAX_RANK, sizes, row->row_gap);
}

static bool define_matmul(const test_case *row, problem *subject)
{
    const case_shape *shape = &row->shape;
    array *tensors = subject->tensors;
    return define_matrix(row, 0, shape->q_len, shape->head_size,
                         row->options.own[MATMUL_A_TRANSPOSED].set, &tensors[MATMUL_SLOT_A]) &&
           define_matrix(row, row->k_dtype, shape->head_size, shape->kv_len,
                         row->options.own[MATMUL_B_TRANSPOSED].set, &tensors[MATMUL_SLOT_B]) &&
           define_matrix(row, row->v_dtype, shape->q_len, shape->kv_len, false,
                         &tensors[MATMUL_SLOT_OUT]);
}

static bool fill_matmul(const test_case *row, uint64_t key, int round, problem *subject)
{
    return round > 0 || (case_fill(row, key, MATMUL_SLOT_A, subject) &&
                         case_fill(row, key, MATMUL_SLOT_B, subject));
}

static double count_matmul(const problem *subject)
{
    const array *a = &subject->tensors[MATMUL_SLOT_A];
    return 2 * (double)array_row_count(a) * (double)array_width(a) *
           (double)array_width(&subject->tensors[MATMUL_SLOT_OUT]);
}

const case_builder matmul_builder = {.operation = &matmul_operation,
                                     .define = define_matmul,
                                     .fill = fill_matmul,
                                     .count_operations = count_matmul};
