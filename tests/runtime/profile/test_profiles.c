/* Reading devices.json, and what its entries make of a device. */
#include <stdio.h>

#include "base/status.h"
#include "base/text.h"
#include "profile/profile.h"
#include "support/expect.h"
#include "support/identities.h"

#define FILE_OF(entries) "{'schema': 1, 'entries': [" entries "]}"
#define ENTRY_OF(fields) FILE_OF("{'name': 'mine', " fields "}")
#define TUNING_OF(fields) \
    ENTRY_OF("'tunings': [{'operation': 'attention', 'variant': 'portable', " fields "}]")

static ak_profile_set *set;
static ak_profile profile;

static int start_over(void **state)
{
    (void)state;
    ak_profile_release(&profile);
    ak_profile_set_destroy(set);
    return (int)ak_profile_set_create(&set);
}

/* Single quotes stand for double ones. */
static ak_status add(const char *quoted)
{
    char text[1024];
    snprintf(text, sizeof text, "%s", quoted);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return ak_profile_set_add_text(set, "my.json", text, strlen(text));
}

static const ak_profile *resolve(const ak_device_facts *facts)
{
    ak_preference preference;
    ak_profile_release(&profile);
    expect_ok(ak_profile_resolve(set, facts, &profile, &preference));
    return &profile;
}

static void the_built_in_file_covers_every_device(void **state)
{
    (void)state;
    assert_string_equal(resolve(&(ak_device_facts){.api = AK_API_OPENCL})->name, "default");
    assert_true(profile.compute_units && profile.gflops && profile.matrix_gflops &&
                profile.gigabytes_per_second);
    assert_int_equal(resolve(&h100_vulkan_identity)->compute_units, 132);
    assert_int_equal(resolve(&pocl_identity)->compute_units, pocl_identity.compute_units);
    assert_string_equal(profile.name, "pocl");
}

static void lavapipe_limits_loops_unless_known_not_to(void **state)
{
    (void)state;
    assert_int_equal(resolve(&lavapipe_22_identity)->max_loop_iterations, 65535);
    assert_int_equal(resolve(&lavapipe_26_identity)->max_loop_iterations, 0);
    ak_device_facts unknown = lavapipe_26_identity;
    snprintf(unknown.driver_version, sizeof unknown.driver_version, "Mesa 24.0.9");
    assert_int_equal(resolve(&unknown)->max_loop_iterations, 65535);
    assert_int_equal(resolve(&intel_vulkan_identity)->max_loop_iterations, 0);
}

static void narrow_entries_and_later_layers_win(void **state)
{
    (void)state;
    expect_ok(add(FILE_OF("{'name': 'card', 'source': 'measured', 'gflops': 3,"
                          " 'match': {'device_id': '0x2330'}},"
                          "{'name': 'vendor', 'gflops': 2, 'matrix_gflops': 2,"
                          " 'match': {'vendor_id': 4318, 'api': 'vulkan'}, 'disable': ['matrix']},"
                          "{'name': 'twin', 'matrix_gflops': 4,"
                          " 'match': {'vendor_id': '4318', 'api': 'vulkan'}}")));
    assert_string_equal(resolve(&h100_vulkan_identity)->name, "card");
    assert_true(profile.measured && profile.gflops == 3 && profile.matrix_gflops == 4);

    expect_ok(add(ENTRY_OF("'gflops': 5, 'disable': []")));
    assert_int_equal(resolve(&h100_vulkan_identity)->gflops, 5);
    uint64_t matrix = 0;
    expect_ok(ak_variant_set_add(&matrix, "matrix"));
    assert_int_equal(profile.disabled_variants, matrix);
    assert_int_equal(resolve(&h100_opencl_identity)->disabled_variants, 0);
}

static void a_match_needs_every_key_and_any_value(void **state)
{
    (void)state;
    expect_ok(add(ENTRY_OF("'match': {'kind': ['discrete', 'integrated'],"
                           " 'name': ['*xe graphics*', 'llvm*'], 'driver_version': 'Mesa 2?.*'}")));
    assert_string_equal(resolve(&intel_vulkan_identity)->name, "mine");
    assert_string_not_equal(resolve(&lavapipe_22_identity)->name, "mine");
    assert_string_not_equal(resolve(&gfx1151_radv_identity)->name, "mine");

    assert_true(ak_text_matches("a*b", "A\\*B") && !ak_text_matches("axb", "a\\*b"));
    assert_true(ak_text_matches("aab", "*ab") && !ak_text_matches("abc", "ab"));
    assert_true(ak_text_matches("", "**") && !ak_text_matches("", "?"));
}

static void tunings_arrive_in_rising_precedence(void **state)
{
    (void)state;
    const ak_variant *variant = ak_variant_find(AK_OP_ATTENTION, "portable");
    char text[512];
    snprintf(text, sizeof text,
             TUNING_OF("'dtype': 'bf16', 'min_size': 65, 'max_size': 128, 'values': {'%s': %u}"),
             variant->tunables[0].name, variant->tunables[0].max);
    expect_ok(add(text));
    expect_ok(add(TUNING_OF("'preferred': true")));
    resolve(&intel_vulkan_identity);
    const ak_tuning *first = &profile.tunings[profile.tuning_count - 2], *second = first + 1;
    assert_true(first->variant == variant && first->dtype == AK_BF16 && !first->preferred);
    assert_true(first->min_size == 65 && first->max_size == 128);
    assert_int_equal(first->values.at[0], variant->tunables[0].max);
    assert_true(second->preferred && second->dtype == 0 && second->max_size == 0);

    snprintf(text, sizeof text, TUNING_OF("'values': {'%s': %u}"), variant->tunables[0].name,
             variant->tunables[0].max + 1);
    expect_error(add(text), AK_ERROR_INVALID, "entry 1 (\"mine\"): tunings: tuning 1: values: ");
    expect_text(ak_last_error(), variant->tunables[0].name);
}

static void a_file_saved_on_windows_works(void **state)
{
    (void)state;
    expect_ok(add("\xef\xbb\xbf{\r\n\t'entries': [{'gflops': 7.0, 'name': 'm\xc3\xafne'}],\r\n"
                  "\t'schema': 1\r\n}\r\n"));
    assert_int_equal(resolve(&pocl_identity)->gflops, 7);
    assert_string_equal(profile.name, "m\xc3\xafne");
}

static void an_id_is_hexadecimal_or_decimal_with_or_without_quotes(void **state)
{
    static const char *const ids[] = {"4318",   "'4318'", "'0x10de'",     "'0X10DE'",
                                      "0x10de", "0X10DE", "0x00000010de", "[0xffffffff,0x10de]"};
    for (size_t index = 0; index < AK_COUNT(ids); index++) {
        char text[256];
        snprintf(text, sizeof text, FILE_OF("{'match': {'vendor_id':%s}, 'name': '0x10'}"),
                 ids[index]);
        expect_ok(add(text));
        assert_string_equal(resolve(&h100_vulkan_identity)->name, "0x10");
        assert_string_not_equal(resolve(&intel_vulkan_identity)->name, "0x10");
        start_over(state);
    }
    expect_ok(add(ENTRY_OF("'compute_units': 0x1000")));
    assert_int_equal(resolve(&h100_vulkan_identity)->compute_units, 4096);
}

static void a_fault_is_named_with_its_place(void **state)
{
    static const char *const faults[][2] = {
        {"", "my.json: line 1, column 1: it is empty"},
        {"{\r\n'\xc3\xa9': x}", "my.json: line 2, column 6: not valid JSON"},
        {"{'schema': 1,\n'entries': [", "line 2"},
        {FILE_OF("") "\n\n x", "line 3, column 2: not valid JSON"},
        {"{'schema': 1,\r\n'entries': [],\r\n}", "line 3, column 2: not valid JSON"},
        {"{'schema': 1,\r'entries': [{},]}", "line 2, column 16: not valid JSON"},
        {"{'schema': 0x1\n'entries': []}", "line 2, column 1: not valid JSON"},
        {"{\n // mine\n}", "line 2, column 3: not valid JSON; look there for a comment"},
        {"{\xe2\x80\x9cschema\xe2\x80\x9d: 1}", "line 1, column 3: not valid JSON"},
        {"{'note': 'a\\*'}", "line 1, column 12: not valid JSON"},
        {"{'schema': 1, 'entries\\u0000x': []}", "unknown key \"entries\xef\xbf\xbdx\""},
        {"{'a': True}", "line 1, column 7: not valid JSON"},
        {"{'a': 10de}", "line 1, column 9: not valid JSON"},
        {"{'a': 0x100000000}", "line 1, column 8: not valid JSON"},
        {"{'a': 0x}", "line 1, column 8: not valid JSON"},
        {ENTRY_OF("'gflops': NaN"), "gflops: must be a whole number"},
        {"[]", "must be an object"},
        {"{'entries': []}", "the key \"schema\" is missing"},
        {"{'schema': 2, 'entries': []}", "schema: is 2"},
        {"{'schema': 2, 'future': []}", "schema: is 2"},
        {"{'schema': 1, 'entries': {}}", "entries: must be a list"},
        {FILE_OF("{'name': 'a'}, {}"), "entry 2: the key \"name\" is missing"},
        {ENTRY_OF("'Gflops': 1"), "entry 1 (\"mine\"): unknown key \"Gflops\""},
        {ENTRY_OF("'gflops': 1, 'gflops': 1"), "the key \"gflops\" appears twice"},
        {ENTRY_OF("'gflops': 0"), "gflops: must be a whole number from 1"},
        {ENTRY_OF("'gflops': 1.5"), "gflops: must be a whole number"},
        {ENTRY_OF("'gflops': 4294967296"), "gflops: must be a whole number"},
        {ENTRY_OF("'gflops': '5'"),
         "gflops: must be a whole number from 1 to 4294967295, without quotes"},
        {ENTRY_OF("'compute_units': 4097"), "compute_units: must be a whole number from 1 to 4096"},
        {ENTRY_OF("'match': {'vendor_id': '1002'}"), "vendor_id: 1002 in decimal is no maker"},
        {ENTRY_OF("'match': {'vendor_id': 8086}"), "Intel is \"0x8086\""},
        {TUNING_OF("'dtype': 'fp16'"), "tuning 1: dtype: \"fp16\" is not one of f32, f16, bf16"},
        {TUNING_OF("'values': {'key_threads': 24}"),
         "values: tunable key_threads is 24; it must be a power of two"},
        {ENTRY_OF("'tunings': [{'operation': 'softmax', 'variant': 'portable', 'phase': 'short'}]"),
         "tuning 1: phase: only attention has phases"},
        {ENTRY_OF("'source': 'guessed'"), "source: \"guessed\" is not one of estimated, measured"},
        {ENTRY_OF("'match': {'vendor': 1}"), "match: unknown key \"vendor\""},
        {ENTRY_OF("'match': {'vendor_id': '10de'}"), "match: vendor_id: \"10de\" is not"},
        {ENTRY_OF("'match': {'device_id': '0x100000000'}"), "match: device_id:"},
        {ENTRY_OF("'match': {'name': ['a', 1]}"), "match: name: must be text"},
        {ENTRY_OF("'match': {'name': 'RX\xc2\xa0*'}"), "has a no-break space"},
        {ENTRY_OF("'match': {'api': []}"), "match: api: an empty list"},
        {ENTRY_OF("'quirks': {'max_loops': 1}"), "quirks: unknown key"},
        {ENTRY_OF("'disable': ['matrx']"), "disable: item 1: there is no variant \"matrx\""},
        {TUNING_OF("'values': {'#define': 1}"), "no tunable \"#define\""},
        {TUNING_OF("'values': {'a': 1, 'a': 2}"), "values: the key \"a\" appears twice"},
        {TUNING_OF("'min_size': 9, 'max_size': 8"), "min_size 9 is above max_size 8"},
        {ENTRY_OF("'tunings': [{'operation': 'softmax', 'variant': 'matrix'}]"),
         "variant: \"matrix\" is not one of"},
    };
    for (size_t index = 0; index < AK_COUNT(faults); index++) {
        expect_error(add(faults[index][0]), AK_ERROR_INVALID, faults[index][1]);
        start_over(state);
    }
    expect_error(ak_profile_set_add_text(set, "my.json", "{\0}\0", 4), AK_ERROR_INVALID, "UTF-16");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_built_in_file_covers_every_device, start_over),
        cmocka_unit_test_setup(lavapipe_limits_loops_unless_known_not_to, start_over),
        cmocka_unit_test_setup(narrow_entries_and_later_layers_win, start_over),
        cmocka_unit_test_setup(a_match_needs_every_key_and_any_value, start_over),
        cmocka_unit_test_setup(tunings_arrive_in_rising_precedence, start_over),
        cmocka_unit_test_setup(a_file_saved_on_windows_works, start_over),
        cmocka_unit_test_setup(an_id_is_hexadecimal_or_decimal_with_or_without_quotes, start_over),
        cmocka_unit_test_setup(a_fault_is_named_with_its_place, start_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
