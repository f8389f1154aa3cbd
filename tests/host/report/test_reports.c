/* Reports stay well formed whatever a driver calls itself and whatever a kernel returns. */
#include "report/check.h"
#include "support/cases.h"
#include "support/scratch.h"
#include "support/system.h"

#include <cjson/cJSON.h>

#include <math.h>

#define AWKWARD "<GPU> \"&\x01\xff\xc3\xa9"
#define REPLACED "\xef\xbf\xbd\xef\xbf\xbd\xc3\xa9"

static fleet_device device = {.info = {.api = AK_API_VULKAN,
                                       .kind = AK_DEVICE_SOFTWARE,
                                       .id = "vulkan:0",
                                       .name = AWKWARD,
                                       .driver = "1"}};
static target where = {.on = &device, .variant = "portable"};
static const fleet group = {
    .devices = &device, .device_count = 1, .targets = &where, .target_count = 1};
static const test_case row = {.builder = &attention_builder, .software_shape = {1, 2, 2, 8, 8, 64}};
static const selected_case which = {.name = "edges/one", .row = &row};

static check_report report_of(case_result *item, case_status status)
{
    *item = (case_result){.which = &which,
                          .where = &where,
                          .result = {.status = status,
                                     .worst_fraction = INFINITY,
                                     .max_difference = NAN,
                                     .checked_rows = 3,
                                     .total_rows = 9,
                                     .message = "a < b"}};
    return (check_report){.group = &group,
                          .results = {.items = item, .count = 1},
                          .seed = UINT64_MAX,
                          .program = "my tools/attnkit",
                          .rerun_arguments = " --seed 7"};
}

static const char *contents_of(const char *path)
{
    static char bytes[8192];
    uint64_t size_bytes = 0;
    FILE *file = system_open_file(path, &size_bytes);
    assert_non_null(file);
    assert_true(size_bytes < sizeof bytes && system_read_at(file, 0, bytes, size_bytes));
    bytes[size_bytes] = '\0';
    (void)fclose(file);
    return bytes;
}

static const char *text_at(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

static void json_holds_awkward_names_and_no_nan(void **state)
{
    case_result item;
    check_report report = report_of(&item, STATUS_FAIL);
    const char *path = scratch_path(*state, "report.json");
    assert_true(check_write_json(&report, path));
    expect_text(contents_of(path), "18446744073709551615");
    cJSON *root = cJSON_ParseWithOpts(contents_of(path), NULL, true);
    const cJSON *entry = cJSON_GetArrayItem(cJSON_GetObjectItem(root, "cases"), 0);
    assert_string_equal(text_at(root, "verdict"), "fail");
    assert_string_equal(text_at(entry, "device"), "<GPU> \"&" REPLACED);
    assert_string_equal(text_at(entry, "reproduce"),
                        "'my tools/attnkit' check --device vulkan:0 --variant portable --filter "
                        "edges/one --seed 7");
    expect_text(text_at(entry, "note"), "reduced for a software device to 1x2x8x64");
    expect_text(text_at(entry, "note"), "3 of 9 rows");
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(entry, "limit_fraction")));
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(entry, "max_difference")));
    cJSON_Delete(root);
}

static void xml_keeps_names_as_text(void **state)
{
    case_result item;
    check_report report = report_of(&item, STATUS_FAIL);
    const char *path = scratch_path(*state, "report.xml");
    assert_true(check_write_junit(&report, path));
    expect_text(contents_of(path), "&#60;GPU&#62; &#34;&#38;" REPLACED " (software)\"");
    expect_text(contents_of(path), "<failure message=\"a &#60; b\">");
    expect_text(contents_of(path), "tests=\"1\" failures=\"1\" errors=\"0\" skipped=\"0\"");
}

static void skips_alone_are_not_a_pass(void **state)
{
    (void)state;
    case_result items[2];
    (void)report_of(&items[1], STATUS_PASS);
    check_report report = report_of(items, STATUS_SKIP);
    assert_int_equal(check_verdict(&report), STATUS_SKIP);
    report.results.count = 2;
    assert_int_equal(check_verdict(&report), STATUS_PASS);
    items[0].result.status = STATUS_ERROR;
    assert_int_equal(check_verdict(&report), STATUS_ERROR);
}

static void quotes_for_the_shell_and_matches_globs(void **state)
{
    (void)state;
    text line = {0};
    text_add_shell_word(&line, "it's $HOME");
    assert_string_equal(text_string(&line), " 'it'\\''s $HOME'");
    text_free(&line);
    assert_true(glob_matches("*/tiny*", "decode/tiny-splits"));
    assert_true(glob_matches("*a?c", "aabxabc"));
    assert_false(glob_matches("edges/needles", "edges/needles-window"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(json_holds_awkward_names_and_no_nan),
        scratch_test(xml_keeps_names_as_text),
        cmocka_unit_test(skips_alone_are_not_a_pass),
        cmocka_unit_test(quotes_for_the_shell_and_matches_globs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
