/* Callers that are older or newer than the library. */
#include "device/handles.h"
#include "support/expect.h"

/* The first release had two fields, this library has three, and a later header four. */
typedef struct newer {
    uint32_t struct_size, first, second, third;
} newer;

enum {
    FIRST_BYTES = 8,
    OWN_BYTES = 12
};

static ak_status read_given(newer given, newer *own)
{
    *own = (newer){9, 9, 9, 9};
    return ak_struct_read("given", &given, FIRST_BYTES, own, OWN_BYTES);
}

static void an_older_struct_gets_defaults(void **state)
{
    (void)state;
    newer own;
    expect_ok(read_given((newer){FIRST_BYTES, 1, 2, 3}, &own));
    assert_memory_equal(&own, &((newer){FIRST_BYTES, 1, 0, 9}), sizeof own);
}

static void a_newer_struct_needs_a_zero_tail(void **state)
{
    (void)state;
    newer own;
    expect_ok(read_given((newer){sizeof own, 1, 2, 0}, &own));
    assert_memory_equal(&own, &((newer){sizeof own, 1, 2, 9}), sizeof own);
    expect_error(read_given((newer){sizeof own, 1, 2, 0x01010101}, &own), AK_ERROR_UNSUPPORTED,
                 "given sets a field at byte 12");
}

static void a_size_that_was_never_set_is_refused(void **state)
{
    (void)state;
    static const uint32_t sizes[] = {0, FIRST_BYTES - 1, 4097, UINT32_MAX};
    newer own = {0};
    for (size_t index = 0; index < AK_COUNT(sizes); index++) {
        newer given = {sizes[index], 1, 2, 3};
        expect_error(read_given(given, &own), AK_ERROR_INVALID, "given.struct_size is");
        expect_error(ak_struct_write("given", &given, FIRST_BYTES, &own, OWN_BYTES),
                     AK_ERROR_INVALID, "given.struct_size is");
        assert_int_equal(given.first, 1);
    }
    expect_error(ak_struct_read("given", NULL, FIRST_BYTES, &own, OWN_BYTES), AK_ERROR_INVALID,
                 "given is NULL");
}

static void an_output_is_filled_to_its_own_size(void **state)
{
    (void)state;
    const newer own = {0, 1, 2, 3};
    newer older = {FIRST_BYTES, 9, 9, 9}, later = {sizeof later, 9, 9, 9};
    expect_ok(ak_struct_write("info", &older, FIRST_BYTES, &own, OWN_BYTES));
    expect_ok(ak_struct_write("info", &later, FIRST_BYTES, &own, OWN_BYTES));
    assert_memory_equal(&older, &((newer){FIRST_BYTES, 1, 9, 9}), sizeof own);
    assert_memory_equal(&later, &((newer){sizeof later, 1, 2, 0}), sizeof own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_older_struct_gets_defaults),
        cmocka_unit_test(a_newer_struct_needs_a_zero_tail),
        cmocka_unit_test(a_size_that_was_never_set_is_refused),
        cmocka_unit_test(an_output_is_filled_to_its_own_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
