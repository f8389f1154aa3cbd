/* The .npy header parser, on what NumPy writes and on damaged files. */
#include "files/npy.h"
#include "support/expect.h"

#include <stdlib.h>

/* The file is allocated exactly, so that a sanitizer sees a read past it. */
static bool parse(int version, const char *fields, size_t data_bytes, size_t cut_bytes,
                  npy_header *header)
{
    text file = {0};
    text_add(&file, "\x93NUMPY%c%c%c%c", version, 0, (int)strlen(fields), 0);
    if (version > 1) {
        text_add(&file, "%c%c", 0, 0);
    }
    text_add(&file, "%s%*s", fields, (int)data_bytes, "");
    size_t size_bytes = file.length - cut_bytes;
    uint8_t *bytes = memcpy(allocate(size_bytes, 1), file.bytes, size_bytes);
    bool parsed = npy_parse_header(bytes, size_bytes, header);
    free(bytes);
    text_free(&file);
    return parsed;
}

#define FIELDS(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", } \n"

static void reads_every_version_and_order(void **state)
{
    (void)state;
    npy_header header;
    for (int version = 1; version <= 3; version++) {
        assert_true(parse(version, FIELDS("'<f2'", "(2, 3)"), 12, 0, &header));
        assert_string_equal(header.type_name, "float16");
        assert_int_equal(npy_storage_index(&header, 1), 1);
        assert_int_equal(npy_element_bits(&header, (const uint8_t[]){1, 2}), 0x201);
    }
    assert_true(
        parse(1, "{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\">i2\"}", 12, 0, &header));
    assert_int_equal(npy_storage_index(&header, 1), 2);
    assert_int_equal(npy_storage_index(&header, 3), 1);
    assert_int_equal(npy_element_bits(&header, (const uint8_t[]){1, 2}), 0x102);
    assert_true(parse(1, FIELDS("'|b1'", "()"), 1, 0, &header));
    assert_true(parse(1, FIELDS("'<f8'", "(0, 5)"), 0, 0, &header));
}

static void refuses_with_the_cause(void **state)
{
    static const char *const rows[][2] = {
        {FIELDS("'|O'", "(1,)"), "pickled"},
        {FIELDS("[('a', '<i4')]", "(2,)"), "records"},
        {FIELDS("'<c8'", "(1,)"), "<c8"},
        {FIELDS("'<i4'", "(3,)"), "truncated"},
        {FIELDS("'<i4'", "(1,)"), "need 4 bytes, but 8"},
        {FIELDS("'<i4'", "(-2,)"), "shape"},
        {FIELDS("'<i4'", "(99999999999999999999,)"), "shape"},
        {FIELDS("'<i4'", "(4294967296, 4294967296, 2)"), "more than"},
        {FIELDS("'<i4'", "(2,), 'shape': (1,)"), "dictionary"},
        {"{'descr': '<i4', 'shape': (2,)}", "dictionary"},
    };
    (void)state;
    npy_header header;
    for (size_t index = 0; index < COUNT_OF(rows); index++) {
        assert_false(parse(1, rows[index][0], 8, 0, &header));
        expect_text(failure_message(), rows[index][1]);
    }
    const char *whole = FIELDS("'<i4'", "(2,)");
    assert_false(parse(4, whole, 8, 0, &header));
    expect_text(failure_message(), "version is 4.0");
    for (size_t cut = 1; cut < 20 + strlen(whole); cut++) {
        assert_false(parse(2, whole, 8, cut, &header));
    }
}

static void reads_its_own_header(void **state)
{
    (void)state;
    text file = {0};
    npy_header header;
    npy_add_header(&file, "<i4", 1, (const int64_t[]){7});
    assert_true(npy_parse_header((const uint8_t *)file.bytes, file.length + 28, &header));
    assert_int_equal(header.data_offset_bytes % 64, 0);
    assert_int_equal(header.element_count, 7);
    text_free(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_version_and_order),
        cmocka_unit_test(refuses_with_the_cause),
        cmocka_unit_test(reads_its_own_header),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
