/* Which views of a buffer the entry points accept, and what they make of them. */
#include "ops/common/tensor.h"
#include "support/expect.h"

static ak_device device;
static ak_buffer buffer = {.device = &device, .size_bytes = 4096};

static ak_tensor matrix(uint32_t dtype, uint64_t offset_bytes, int64_t rows, int64_t columns,
                        int64_t row_stride, int64_t column_stride)
{
    return (ak_tensor){sizeof(ak_tensor),          dtype, &buffer, offset_bytes, 2, {rows, columns},
                       {row_stride, column_stride}};
}

static ak_status check(ak_tensor tensor, bool is_output, ak_checked_tensor *checked)
{
    const ak_tensor_row row = {is_output ? "out" : "x", &tensor, "(R, C)", tensor.dtype,
                               .use = is_output ? AK_OUTPUT : AK_INPUT};
    return ak_tensor_check(&device, &row, 2, 2, checked);
}

static void a_view_may_reach_the_last_byte(void **state)
{
    (void)state;
    ak_checked_tensor checked;
    expect_ok(check(matrix(AK_F16, 0, 32, 64, 0, 0), true, &checked));
    assert_int_equal(ak_tensor_outer_operand(&checked).stride_bytes[2], 128);
    expect_error(check(matrix(AK_F16, 2, 32, 64, 0, 0), true, &checked), AK_ERROR_INVALID,
                 "out reaches past");
    expect_ok(check(matrix(AK_Q8_0, 16, 60, 64, 64, 1), false, &checked));
    assert_int_equal(checked.extent_bytes, 60 * 68);
    expect_ok(check(matrix(AK_F32, 0, INT32_MAX, 1024, 0, 1), false, &checked));
    expect_ok(check(matrix(AK_F32, 1u << 30, 0, 1024, 0, 0), true, &checked));
}

static void bad_views_are_refused(void **state)
{
    (void)state;
    const struct {
        ak_tensor tensor;
        const char *message;
    } rows[] = {
        {matrix(AK_F32, 0, 5, 4, INT64_MAX, 1), "reaches past"},
        {matrix(AK_F32, 0, 5, 4, INT64_C(1) << 62, 1), "reaches past"},
        {matrix(AK_Q4_0, 0, 9, 32, INT64_C(1) << 61, 1), "reaches past"},
        {matrix(AK_F32, UINT64_MAX - 3, 1, 4, 0, 0), "reaches past"},
        {matrix(AK_F32, 2, 1, 4, 0, 0), "a multiple of 4"},
        {matrix(AK_F32, 0, -1, 4, 0, 0), "size -1"},
        {matrix(AK_F32, 64, 2, 4, -4, 1), "negative"},
        {matrix(AK_F32, 0, 4, 4, 1, 4), "contiguous"},
        {matrix(AK_Q8_0, 0, 2, 32, 48, 1), "whole blocks"},
        {matrix(AK_Q4_1, 2, 2, 32, 32, 1), "multiple of 4"},
        {matrix(AK_Q5_1, 4, 2, 32, 32, 1), "multiple of 8"},
        {matrix(AK_F32, 0, 4, 4, 0, 1), "overlap"},
        {matrix(AK_F32, 0, 4, 4, 3, 1), "overlap"},
    };
    for (size_t i = 0; i < AK_COUNT(rows); i++) {
        ak_checked_tensor checked;
        expect_error(check(rows[i].tensor, true, &checked), AK_ERROR_INVALID, rows[i].message);
    }
}

static void outputs_may_interleave_but_not_overlap(void **state)
{
    (void)state;
    ak_checked_tensor out;
    ak_checked_tensor other;
    expect_ok(check(matrix(AK_F32, 0, 4, 4, 8, 1), true, &out));
    expect_ok(check(matrix(AK_F32, 16, 4, 4, 8, 1), false, &other));
    expect_ok(ak_tensor_expect_apart(&out, &other));
    expect_ok(check(matrix(AK_F32, 0, 4, 4, 0, 0), true, &out));
    expect_ok(check(matrix(AK_F32, 64, 4, 4, 0, 0), false, &other));
    expect_ok(ak_tensor_expect_apart(&out, &other));
    expect_ok(check(matrix(AK_F32, 60, 4, 4, 0, 0), false, &other));
    expect_error(ak_tensor_expect_apart(&out, &other), AK_ERROR_INVALID,
                 "out at byte 0 overlaps x at byte 60");
}

static void a_strided_or_broadcast_view_inside_a_dense_one_overlaps(void **state)
{
    (void)state;
    const struct {
        ak_tensor out, other;
    } rows[] = {
        {matrix(AK_F32, 0, 4, 4, 0, 0), matrix(AK_F32, 16, 4, 4, 0, 1)},
        {matrix(AK_F32, 0, 4, 4, 0, 0), matrix(AK_F32, 48, 2, 4, 8, 1)},
        {matrix(AK_F32, 32, 4, 4, 0, 0), matrix(AK_F32, 0, 2, 4, 8, 1)},
        {matrix(AK_F32, 16, 2, 4, 8, 1), matrix(AK_F32, 0, 2, 4, 0, 0)},
        {matrix(AK_F32, 16, 2, 4, 8, 1), matrix(AK_F32, 8, 4, 4, 0, 1)},
    };
    ak_checked_tensor out;
    ak_checked_tensor other;
    for (size_t i = 0; i < AK_COUNT(rows); i++) {
        expect_ok(check(rows[i].out, true, &out));
        expect_ok(check(rows[i].other, false, &other));
        expect_error(ak_tensor_expect_apart(&out, &other), AK_ERROR_INVALID, "overlaps");
    }
    /* A broadcast row that exactly fills the gap between the output's two. */
    expect_ok(check(matrix(AK_F32, 32, 4, 4, 0, 1), false, &other));
    expect_ok(ak_tensor_expect_apart(&out, &other));
}

static void masks_broadcast_as_in_numpy(void **state)
{
    (void)state;
    const int64_t sizes[] = {2, 3, 5, 16};
    ak_checked_tensor mask;
    ak_operand operand;
    uint32_t stride = 9;
    expect_ok(check(matrix(AK_BOOL, 0, 5, 1, 0, 0), false, &mask));
    expect_ok(ak_tensor_broadcast_mask(&mask, sizes, 16, &operand, &stride));
    assert_int_equal(stride, 0);
    assert_memory_equal(operand.stride_bytes, ((uint64_t[]){0, 0, 1}), sizeof operand.stride_bytes);
    expect_ok(check(matrix(AK_BOOL, 0, 1, 12, 0, 0), false, &mask));
    expect_ok(ak_tensor_broadcast_mask(&mask, sizes, 12, &operand, &stride));
    assert_int_equal(stride, 1);
    expect_error(ak_tensor_broadcast_mask(&mask, sizes, 13, &operand, &stride), AK_ERROR_INVALID,
                 "size 12 on axis 1");
}

static ak_tensor dense(uint64_t offset_bytes, uint64_t rank, int64_t first, int64_t second,
                       int64_t third)
{
    return (ak_tensor){sizeof(ak_tensor),      AK_F16, &buffer, offset_bytes, rank,
                       {first, second, third}, {0}};
}

/* `out` may be `x` itself. */
static ak_status check_call(ak_tensor x, ak_tensor out, const ak_tensor *bias, bool has_bias)
{
    const ak_plan plan = {.device = &device};
    const ak_tensor_row rows[] = {
        {"x", &x, "(..., Rows, R)", AK_F16, .use = AK_INPUT},
        {"out", &out, "(..., Rows, R)", AK_F16, AK_OUTPUT, .replaces = 1 << 0},
        {0},
        {"bias", bias, "(R)", AK_F16, AK_GIVEN_WITH("a bias", has_bias)},
    };
    ak_axis axes[] = {{"Rows", "row count", AK_AT_MOST(5)}, {"R", "width", AK_PLANNED(8)}, {0}};
    ak_checked_tensor checked[AK_COUNT(rows)];
    return ak_tensors_check(&plan, rows, AK_COUNT(rows), axes, checked);
}

static void the_tensors_of_a_call_must_agree(void **state)
{
    (void)state;
    const ak_tensor x = dense(0, 3, 2, 5, 8);
    const struct {
        ak_tensor x, out;
        const char *message;
    } rows[] = {
        {dense(0, 1, 8, 0, 0), x, "x has rank 1; it must be from 2 to 4"},
        {dense(0, 2, 6, 8, 0), x, "x has row count 6 (axis 0); the plan allows at most 5"},
        {dense(0, 2, 5, 7, 0), x, "x has width 7 (axis 1), but the plan has 8"},
        {x, dense(512, 2, 5, 8, 0), "out has rank 2; it must have rank 3"},
        {x, dense(512, 3, 1, 5, 8), "out has size 1 (axis 0), but x has 2"},
        {x, dense(512, 3, 2, 4, 8), "out has row count 4 (axis 1), but x has 5"},
        {x, dense(158, 3, 2, 5, 8), "out at byte 158 overlaps x"},
    };
    for (size_t i = 0; i < AK_COUNT(rows); i++)
        expect_error(check_call(rows[i].x, rows[i].out, NULL, false), AK_ERROR_INVALID,
                     rows[i].message);
    expect_ok(check_call(x, x, NULL, false));

    const ak_tensor bias = dense(0, 1, 8, 0, 0);
    expect_ok(check_call(x, dense(160, 3, 2, 5, 8), &bias, true));
    expect_error(check_call(x, x, &bias, true), AK_ERROR_INVALID, "overlaps bias");
    expect_error(check_call(x, x, &bias, false), AK_ERROR_INVALID,
                 "bias is given, but the plan was made without a bias");
    expect_error(check_call(x, x, NULL, true), AK_ERROR_INVALID,
                 "bias is NULL, but the plan was made with a bias");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_view_may_reach_the_last_byte),
        cmocka_unit_test(bad_views_are_refused),
        cmocka_unit_test(outputs_may_interleave_but_not_overlap),
        cmocka_unit_test(a_strided_or_broadcast_view_inside_a_dense_one_overlaps),
        cmocka_unit_test(masks_broadcast_as_in_numpy),
        cmocka_unit_test(the_tensors_of_a_call_must_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
