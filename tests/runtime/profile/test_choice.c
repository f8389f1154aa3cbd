/* Which device comes first, on machines that the tests do not have. */
#include <stdio.h>

#include "profile/choice.h"
#include "profile/match.h"
#include "support/expect.h"
#include "support/identities.h"

#define MACHINE(...) build_machine((const ak_device_facts *const[]){__VA_ARGS__, NULL})

static ak_profile_set *set;
static ak_candidates machine;
static char reason[AK_MESSAGE_BYTES];

static void build_machine(const ak_device_facts *const *devices)
{
    while (machine.count > 0)
        ak_profile_release(&machine.at[--machine.count].target.profile);
    unsigned counts[AK_API_OPENCL + 1] = {0};
    for (; *devices; devices++) {
        ak_candidate *added = &machine.at[machine.count++];
        const ak_api api = (*devices)->api;
        *added = (ak_candidate){.target.facts = **devices};
        snprintf(added->id, sizeof added->id, "%s:%u", ak_api_word(api), counts[api]++);
        expect_ok(ak_profile_resolve(set, *devices, &added->target.profile, &added->preference));
        ak_choice_check_preference(added);
    }
    ak_choice_find_physical(&machine, 0);
}

static int start_over(void **state)
{
    (void)state;
    ak_profile_set_destroy(set);
    return (int)ak_profile_set_create(&set);
}

/* The ids in order, with the explanation left in `reason`. */
static const char *rank(const char *selector, bool allow_software)
{
    static char ids[256];
    ak_ranking ranking;
    ak_choice_rank(&machine, selector, allow_software, &ranking);
    ids[0] = reason[0] = '\0';
    for (uint32_t place = 0; place < ranking.count; place++)
        ak_append(ids, sizeof ids, "%s%s", place ? " " : "", machine.at[ranking.indices[place]].id);
    if (ranking.count > 0)
        ak_choice_explain(&machine, selector, &ranking, 0, reason, sizeof reason);
    else
        ak_choice_explain_none(&machine, selector, allow_software, reason, sizeof reason);
    return ids;
}

static const char *physical_indices(void)
{
    static char digits[AK_MAX_DEVICES + 1];
    digits[0] = '\0';
    for (uint32_t index = 0; index < machine.count; index++)
        ak_append(digits, sizeof digits, "%u", machine.at[index].physical_index);
    return digits;
}

static void vulkan_comes_first_then_opencl_then_software(void **state)
{
    (void)state;
    MACHINE(&lavapipe_26_identity, &intel_vulkan_identity, &h100_vulkan_identity, &pocl_identity,
            &h100_opencl_identity);
    assert_string_equal(rank("all", true), "vulkan:2 vulkan:1 opencl:1 opencl:0 vulkan:0");
    assert_string_equal(rank(NULL, false), "vulkan:2 vulkan:1 opencl:1");
    expect_text(reason, "ahead of vulkan:1: a discrete GPU comes first");

    MACHINE(&lavapipe_26_identity, &h100_opencl_identity);
    assert_string_equal(rank("auto", true), "opencl:0 vulkan:0");
    expect_text(reason, "a GPU comes before a software device");
}

static void gfx1151_prefers_only_amds_opencl(void **state)
{
    (void)state;
    MACHINE(&gfx1151_radv_identity, &gfx1151_amd_identity);
    assert_string_equal(rank("auto", false), "opencl:0 vulkan:0");
    expect_text(reason, "the profile \"gfx1151-opencl\" prefers opencl");

    MACHINE(&gfx1151_radv_identity, &gfx1151_rusticl_identity);
    assert_string_equal(rank("auto", false), "vulkan:0 opencl:0");
    expect_text(reason, "opencl:0 is preferred only with wmma: it needs AMD's own OpenCL runtime");
    MACHINE(&gfx1151_radv_identity, &gfx1151_rusticl_identity, &gfx1151_amd_identity);
    assert_string_equal(rank("auto", false), "opencl:1 vulkan:0 opencl:0");

    ak_device_facts broken = gfx1151_amd_identity;
    snprintf(broken.unusable_reason, sizeof broken.unusable_reason, "it has no compiler");
    MACHINE(&gfx1151_radv_identity, &broken);
    assert_string_equal(rank("auto", false), "vulkan:0");
    expect_text(reason, "passed over opencl:0: it has no compiler");
}

static void a_users_file_overrides_the_preferred_api(void **state)
{
    (void)state;
    const char *text =
        "{\"schema\": 1, \"entries\": ["
        "{\"name\": \"a\", \"match\": {\"driver_name\": \"radv\"}, \"preferred_api\": \"vulkan\"},"
        "{\"name\": \"b\", \"match\": {\"device_id\": 9008}, \"preferred_api\": \"opencl\"},"
        "{\"name\": \"c\", \"match\": {\"kind\": \"software\"}, \"preferred_api\": \"opencl\"}]}";
    expect_ok(ak_profile_set_add_text(set, "my.json", text, strlen(text)));
    MACHINE(&gfx1151_radv_identity, &gfx1151_amd_identity);
    assert_string_equal(rank("auto", true), "vulkan:0 opencl:0");
    MACHINE(&h100_vulkan_identity, &h100_opencl_identity);
    assert_string_equal(rank("auto", true), "opencl:0 vulkan:0");
    MACHINE(&h100_vulkan_identity, &pocl_identity);
    assert_string_equal(rank("auto", true), "vulkan:0 opencl:0");
}

static void software_serves_only_when_allowed(void **state)
{
    (void)state;
    MACHINE(&lavapipe_22_identity, &lavapipe_26_identity, &pocl_identity);
    assert_string_equal(rank("auto", true), "opencl:0 vulkan:1 vulkan:0");
    expect_text(reason, "the profile \"pocl\" prefers opencl; it runs on the CPU");
    assert_string_equal(rank("vulkan", true), "vulkan:1 vulkan:0");
    expect_text(reason, "it has cooperative matrices");
    assert_string_equal(rank("vulkan:0", false), "");
    expect_text(reason, "software devices are not allowed");
}

static void selectors_take_an_api_an_id_or_part_of_a_name(void **state)
{
    (void)state;
    MACHINE(&intel_vulkan_identity, &h100_vulkan_identity, &h100_opencl_identity);
    assert_string_equal(rank("Vulkan", false), "vulkan:1 vulkan:0");
    assert_string_equal(rank("vulkan:0", false), "vulkan:0");
    assert_string_equal(reason, "it matches \"vulkan:0\"");
    assert_string_equal(rank("h100", false), "vulkan:1 opencl:0");
    assert_string_equal(rank("opencl:1", false), "");
    expect_text(reason, "no usable device matches \"opencl:1\"; found vulkan:0 \"Intel(R) Xe");
    assert_int_equal(ak_choice_selector_api("opencl:1"), AK_API_OPENCL);
    assert_int_equal(ak_choice_selector_api("OpenCLOn12"), 0);
}

static void one_gpu_has_one_physical_index(void **state)
{
    (void)state;
    MACHINE(&lavapipe_22_identity, &gfx1151_radv_identity, &h100_vulkan_identity,
            &h100_opencl_identity, &gfx1151_amd_identity, &gfx1151_rusticl_identity,
            &pocl_identity);
    assert_string_equal(physical_indices(), "0122113");

    ak_device_facts second = h100_vulkan_identity, unplaced = h100_opencl_identity;
    second.location[6] = '9';
    unplaced.location[0] = '\0';
    MACHINE(&h100_vulkan_identity, &unplaced);
    assert_string_equal(physical_indices(), "00");
    MACHINE(&second, &h100_opencl_identity);
    assert_string_equal(physical_indices(), "01");
    MACHINE(&h100_vulkan_identity, &second, &unplaced);
    assert_string_equal(physical_indices(), "012");
    second.uuid[0] = unplaced.uuid[0] = 1;
    MACHINE(&h100_vulkan_identity, &second, &unplaced);
    assert_string_equal(physical_indices(), "011");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(vulkan_comes_first_then_opencl_then_software, start_over),
        cmocka_unit_test_setup(gfx1151_prefers_only_amds_opencl, start_over),
        cmocka_unit_test_setup(a_users_file_overrides_the_preferred_api, start_over),
        cmocka_unit_test_setup(software_serves_only_when_allowed, start_over),
        cmocka_unit_test_setup(selectors_take_an_api_an_id_or_part_of_a_name, start_over),
        cmocka_unit_test_setup(one_gpu_has_one_physical_index, start_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
