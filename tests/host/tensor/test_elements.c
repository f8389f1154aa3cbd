/* The host's own conversions between doubles and the storage types, and its arrays. */
#include "support/expect.h"
#include "support/failure.h"
#include "tensor/array.h"

#include <math.h>

static double decode_16(ak_dtype dtype, unsigned bits)
{
    const uint8_t bytes[] = {(uint8_t)bits, (uint8_t)(bits >> 8)};
    double value = 0;
    element_type_of(dtype)->decode(bytes, 1, &value);
    return value;
}

static unsigned encode_16(ak_dtype dtype, double value)
{
    uint8_t bytes[2];
    element_type_of(dtype)->encode(&value, 1, bytes);
    return bytes[0] | (unsigned)bytes[1] << 8;
}

static void decodes_known_bits(void **state)
{
    (void)state;
    assert_true(decode_16(AK_F16, 0x3c00) == 1);
    assert_true(decode_16(AK_F16, 0xfbff) == -65504);
    assert_true(decode_16(AK_F16, 0x0001) == 0x1p-24);
    assert_true(decode_16(AK_F16, 0xfc00) == -INFINITY);
    assert_true(decode_16(AK_BF16, 0xc0a0) == -5);
    assert_true(isnan(decode_16(AK_F16, 0xffff)) && isnan(decode_16(AK_BF16, 0xffff)));
    assert_true(isnan(decode_16(AK_F16, encode_16(AK_F16, NAN))));
    assert_true(isnan(decode_16(AK_BF16, encode_16(AK_BF16, NAN))));
}

static void rounds_every_interval_to_nearest_even(void **state)
{
    (void)state;
    for (ak_dtype dtype = AK_F16; dtype <= AK_BF16; dtype++) {
        for (unsigned bits = 0; isfinite(decode_16(dtype, bits)); bits++) {
            double value = decode_16(dtype, bits);
            double middle = value + element_spacing(dtype, value) / 2;
            assert_int_equal(encode_16(dtype, value), bits);
            assert_int_equal(encode_16(dtype, -value), bits | 0x8000);
            assert_int_equal(encode_16(dtype, nextafter(middle, 0)), bits);
            assert_int_equal(encode_16(dtype, middle), bits + bits % 2);
            assert_int_equal(encode_16(dtype, nextafter(middle, INFINITY)), bits + 1);
        }
    }
}

static void reads_quantised_blocks_in_their_published_layout(void **state)
{
    (void)state;
    double values[32];
    element_type_of(AK_Q8_0)->decode((const uint8_t[34]){0x00, 0x38, 0x81, [33] = 3}, 32, values);
    assert_true(values[0] == -63.5 && values[1] == 0 && values[31] == 1.5);
    uint8_t block[18] = {0x00, 0x40, 0xf0, [17] = 0x79};
    element_type_of(AK_Q4_0)->decode(block, 32, values);
    assert_true(values[0] == -16 && values[16] == 14 && values[15] == 2 && values[31] == -2);
    uint8_t again[18];
    element_type_of(AK_Q4_0)->encode(values, 32, again);
    assert_memory_equal(again, block, sizeof block);
}

static void locates_elements_behind_gaps_and_swapped_axes(void **state)
{
    (void)state;
    array tensor;
    assert_true(array_define(&tensor, AK_F16, 4, (const int64_t[]){2, 5, 1, 7}, 3));
    array_swap_axes(&tensor, 1, 2);
    const int64_t indices[] = {1, 0, 3, 6};
    assert_int_equal(array_offset(&tensor, 4, indices), 50 + 30 + 6);
    int64_t found[AK_MAX_RANK];
    array_locate(&tensor, 86, found);
    assert_memory_equal(found, indices, sizeof found);
}

static void refuses_a_shape_that_overflows(void **state)
{
    (void)state;
    array tensor;
    assert_false(array_define(&tensor, AK_F32, 2, (const int64_t[]){INT64_MAX / 2, 4}, 0));
    expect_text(failure_message(), "too large");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_known_bits),
        cmocka_unit_test(rounds_every_interval_to_nearest_even),
        cmocka_unit_test(reads_quantised_blocks_in_their_published_layout),
        cmocka_unit_test(locates_elements_behind_gaps_and_swapped_axes),
        cmocka_unit_test(refuses_a_shape_that_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
