/* The entry and the text of `attnkit contribute`'s file, from the reports of its steps. */
#include <stdio.h>

#include "base/status.h"
#include "profile/profile.h"
#include "report/contribution.h"
#include "support/expect.h"
#include "support/identities.h"

/* Single quotes stand for double ones. */
static cJSON *parse(const char *quoted)
{
    char text[2048];
    snprintf(text, sizeof text, "%s", quoted);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    cJSON *parsed = cJSON_Parse(text);
    assert_non_null(parsed);
    return parsed;
}

#define H100                                                                                      \
    "'id': 'vulkan:0', 'name': 'NVIDIA H100 80GB HBM3', 'backend': 'vulkan', 'vendor_id': 4318, " \
    "'device_id': 9008"
#define POCL                                                                                       \
    "'id': 'opencl:0', 'name': 'pthread*', 'backend': 'opencl', 'vendor_id': 32902, 'device_id': " \
    "0"

static void the_entry_serves_its_device_under_a_later_driver(void **state)
{
    (void)state;
    cJSON *report =
        parse("{'steps': [{'report': null}, {'report': {'command': 'bench', 'devices': [{" H100
              ", 'ceilings': {"
              "'f32': {'tflops': 40}, 'matrix': {'tflops': null}, 'bandwidth': "
              "{'gigabytes_per_second': 3000}}},"
              "{" POCL "}]}}, {'report': {'command': 'tune', 'devices': [{" H100 "}]}}]}");
    cJSON *tuned = parse("{'entries': [{'match': {'api': 'vulkan', 'name': 'NVIDIA H100 80GB "
                         "HBM3', 'driver_name': 'NVIDIA',"
                         "'driver_version': '1.0'}, 'tunings': [{'operation': 'softmax', "
                         "'variant': 'portable', 'max_size': 77}]}]}");
    contribution_add_entries(report, tuned);
    assert_int_equal(cJSON_GetArraySize(json_at(json_at(report, "devices_json"), "entries")), 2);

    char *file = cJSON_Print(json_at(report, "devices_json"));
    ak_profile_set *set = NULL;
    ak_profile profile;
    ak_preference preference;
    expect_ok(ak_profile_set_create(&set));
    expect_ok(ak_profile_set_add_text(set, "sent.json", file, strlen(file)));
    expect_ok(ak_profile_resolve(set, &h100_vulkan_identity, &profile, &preference));
    assert_string_equal(profile.name, "NVIDIA H100 80GB HBM3 through vulkan");
    assert_true(profile.measured && profile.gflops == 10000 &&
                profile.gigabytes_per_second == 1500);
    assert_int_equal(profile.tunings[profile.tuning_count - 1].max_size, 77);
    ak_profile_release(&profile);
    expect_ok(ak_profile_resolve(set, &pocl_identity, &profile, &preference));
    assert_string_equal(profile.name, "pocl"); /* the star in the other's name is only a star */

    ak_profile_release(&profile);
    ak_profile_set_destroy(set);
    cJSON_free(file);
    cJSON_Delete(tuned);
    cJSON_Delete(report);
}

static void paths_go_and_other_text_stays(void **state)
{
    (void)state;
    static const char *const texts[][2] = {
        {"cannot create /home/jo: denied", "cannot create (a path): denied"},
        {"/home/Jo Smith/.cache/x.cl:12:3: error\nat ~/jo", "(a path):12:3: error\nat (a path)"},
        {"in \"C:\\Users\\Jo Smith\\a\" too", "in \"(a path)\" too"},
        {"see \\\\jos-pc\\share", "see (a path)"},
        {"cannot read jos-cache/1.akc", "cannot read (a path)"},
        {"RX 7900 XT / XTX: 2 +/- 1 GB/s in edges/junk",
         "RX 7900 XT / XTX: 2 +/- 1 GB/s in edges/junk"},
    };
    for (size_t index = 0; index < AK_COUNT(texts); index++) {
        cJSON *report = parse("{'cases': [{'reproduce': 'jo'}], 'cache': {'directory': 'jo'}}");
        cJSON *row = json_at(report, "cases")->child;
        json_add_text(row, "reason", texts[index][0]);
        contribution_remove_paths(report, "jos-cache");
        assert_string_equal(json_text_at(row, "reason"), texts[index][1]);
        assert_null(json_at(row, "reproduce"));
        assert_null(json_at(report, "cache")->child);
        cJSON_Delete(report);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_entry_serves_its_device_under_a_later_driver),
        cmocka_unit_test(paths_go_and_other_text_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
