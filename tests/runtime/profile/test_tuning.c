/* The library's side of tuning: candidates, and the saved file. Recorded devices compile nothing.
 */
#include <attnkit/offline.h>
#include <attnkit/tuning.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plan/candidates.h"
#include "profile/profile.h"
#include "profile/tuning_file.h"
#include "support/scratch.h"

typedef struct rig {
    ak_context *context;
    ak_device *device;
} rig;

static rig open_rig(const char *record, const char *disabled, const char *devices_file)
{
    rig made = {0};
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_NO_CACHE,
                                      .devices_file = devices_file,
                                      .disabled_variants = disabled};
    const ak_offline_params offline = {.struct_size = sizeof offline, .record = record};
    expect_ok(ak_context_create(&params, &made.context));
    expect_ok(ak_device_open_offline(made.context, &offline, &made.device));
    return made;
}

static void close_rig(rig made)
{
    ak_device_close(made.device);
    ak_context_destroy(made.context);
}

static ak_plan *plan_of(rig on, uint32_t q_len, uint32_t head_size, const char *variant,
                        const char *tunables)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = AK_F16,
                                    .head_count = 4,
                                    .head_size = head_size,
                                    .min_q_len = q_len,
                                    .max_q_len = q_len,
                                    .max_kv_len = 4096};
    const ak_plan_options options = {
        .struct_size = sizeof options, .variant = variant, .tunables = tunables};
    ak_plan *plan = NULL;
    expect_ok(ak_attention_plan(on.device, &desc, &options, &plan));
    return plan;
}

/* Gives the class, then one line for each candidate, each of which must plan as it is listed. */
static const char *list_candidates(rig on, uint32_t q_len, uint32_t head_size, const char *variant)
{
    static char lines[8192];
    ak_plan *plan = plan_of(on, q_len, head_size, variant, NULL);
    ak_candidate_list *list = NULL;
    ak_candidate_list_info info = {.struct_size = sizeof info};
    ak_plan_options options = {.struct_size = sizeof options};
    expect_ok(ak_candidate_list_create(plan, &list));
    ak_plan_destroy(plan);
    expect_ok(ak_candidate_list_get_info(list, &info));
    snprintf(lines, sizeof lines, "%s\n", info.class_name);
    for (uint32_t index = 0; index < info.count; index++) {
        char line[600];
        expect_ok(ak_candidate_list_get_options(list, index, &options));
        snprintf(line, sizeof line, "%s %s\n", options.variant, options.tunables);
        assert_null(strstr(lines, line));
        ak_append(lines, sizeof lines, "%s", line);
        ak_plan_destroy(plan_of(on, q_len, head_size, options.variant, options.tunables));
    }
    expect_error(ak_candidate_list_get_options(list, info.count, &options), AK_ERROR_INVALID,
                 "index");
    ak_candidate_list_destroy(list);
    return lines;
}

static void save(rig on, uint32_t q_len, const char *variant, const char *tunables,
                 const char *path)
{
    ak_plan *plan = plan_of(on, q_len, 128, variant, tunables);
    expect_ok(ak_tuning_save(plan, path));
    ak_plan_destroy(plan);
}

static void expect_choice(rig on, uint32_t q_len, uint32_t head_size, const char *variant,
                          const char *tunable)
{
    ak_plan *plan = plan_of(on, q_len, head_size, NULL, NULL);
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_plan_get_info(plan, &info));
    assert_string_equal(info.variant, variant);
    expect_text(info.tunables, tunable);
    ak_plan_destroy(plan);
}

static void the_table_of_operations_is_sound(void **state)
{
    (void)state;
    for (const ak_operation_row *owner = ak_operations; owner->name; owner++) {
        for (const ak_candidate_row *row = owner->candidates; row && row->tunables; row++) {
            const ak_variant *variant =
                ak_variant_find(owner->operation, row->variant ? row->variant : "portable");
            ak_tunable_values values = {{0}};
            assert_non_null(variant);
            expect_ok(ak_tunables_parse(variant, row->tunables, &values));
        }
        for (const ak_variant *const *variant = owner->variants; *variant; variant++)
            assert_int_equal((*variant)->operation, owner->operation);
    }
    assert_in_range(ak_variant_count(), 1, AK_MAX_VARIANTS); /* a set has one bit for each */
}

static void candidates_are_legal_and_start_with_the_portable_default(void **state)
{
    (void)state;
    const rig on = open_rig("gfx1151", NULL, NULL);
    const char *lines = list_candidates(on, 512, 128, NULL);
    expect_text(lines, "attention f16 prefill 65-128\nportable row_threads=16,key_threads=16,");
    expect_text(lines, "wmma waves=4,keys=32");
    assert_null(strstr(lines, "decode_"));
    assert_null(strstr(lines, "emulated"));
    assert_null(strstr(lines, "matrix"));
    lines = list_candidates(on, 1, 80, NULL);
    expect_text(lines, "attention f16 decode 65-128\nportable decode_");
    expect_text(lines, "decode_groups_per_unit=16");
    assert_null(strstr(list_candidates(on, 512, 576, NULL), "wmma waves=8,keys=64"));
    close_rig(on);
}

static void a_disabled_variant_is_never_listed_or_chosen(void **state)
{
    const char *path =
        scratch_write(*state, "off.json",
                      "{\"schema\": 1, \"entries\": [{\"name\": \"x\", \"disable\": [\"wmma\"]}]}");
    rig on = open_rig("gfx1151", NULL, NULL);
    save(on, 512, "wmma", NULL, path);
    close_rig(on);
    on = open_rig("gfx1151", NULL, path);
    assert_null(strstr(list_candidates(on, 512, 128, NULL), "wmma"));
    expect_choice(on, 512, 128, "portable", "");
    close_rig(on);

    on = open_rig("gfx1151", "portable,wmma", NULL);
    assert_string_equal(list_candidates(on, 512, 64, "wmma-emulated"),
                        "attention f16 prefill 33-64\n");
    close_rig(on);
}

static void a_saved_tuning_holds_for_its_class_phase_and_device(void **state)
{
    const char *path = scratch_path(*state, "new folder/tuning.json");
    rig on = open_rig("gfx1151", NULL, NULL);
    save(on, 512, "portable", "thread_keys=1", path);
    save(on, 1, "wmma", "decode_keys=16", path);
    save(on, 512, "portable", "thread_keys=2", path);
    close_rig(on);

    assert_int_equal(setenv("ATTNKIT_TUNING_FILE", path, 1), 0);
    on = open_rig("gfx1151", NULL, NULL);
    expect_choice(on, 512, 96, "portable", "thread_keys=2");
    expect_choice(on, 1, 128, "wmma", "decode_keys=16");
    expect_choice(on, 512, 64, "wmma", "");
    /* The baseline stays what it was, and the saved choice competes too. */
    const char *lines = list_candidates(on, 512, 128, NULL);
    expect_text(lines,
                "65-128\nportable row_threads=16,key_threads=16,thread_rows=4,thread_keys=4");
    expect_text(lines, "portable row_threads=16,key_threads=16,thread_rows=4,thread_keys=2");
    close_rig(on);
    on = open_rig("gfx1100", NULL, NULL);
    expect_choice(on, 512, 128, "wmma", "");
    close_rig(on);
    assert_int_equal(setenv("ATTNKIT_TUNING_FILE", scratch_path(*state, "none.json"), 1), 0);
}

static void an_operation_without_sizes_takes_its_saved_tuning(void **state)
{
    const char *path = scratch_path(*state, "tuning.json");
    const ak_kv_append_desc desc = {.struct_size = sizeof desc, .dtype = AK_F16};
    const ak_plan_options options = {
        .struct_size = sizeof options, .variant = "portable", .tunables = "threads=32"};
    ak_plan_info info = {.struct_size = sizeof info};
    ak_plan *plan = NULL;
    rig on = open_rig("gfx1151", NULL, NULL);
    expect_ok(ak_kv_append_plan(on.device, &desc, &options, &plan));
    expect_ok(ak_tuning_save(plan, path));
    ak_plan_destroy(plan);
    close_rig(on);

    on = open_rig("gfx1151", NULL, path);
    expect_ok(ak_kv_append_plan(on.device, &desc, NULL, &plan));
    expect_ok(ak_plan_get_info(plan, &info));
    assert_string_equal(info.tunables, "threads=32");
    ak_plan_destroy(plan);
    close_rig(on);
}

static void a_tuning_cannot_ask_for_more_than_the_registers_hold(void **state)
{
    const char *path = scratch_path(*state, "tuning.json");
    const ak_attention_desc plain = {.struct_size = sizeof plain,
                                     .dtype = AK_F16,
                                     .head_count = 4,
                                     .head_size = 128,
                                     .max_q_len = 512,
                                     .max_kv_len = 512,
                                     .max_query_count = 512};
    const ak_plan_options options = {
        .struct_size = sizeof options, .variant = "matrix", .tunables = "key_passes=1"};
    ak_plan *plan = NULL;
    rig on = open_rig("gfx1151-vulkan", NULL, NULL);
    expect_ok(ak_attention_backward_plan(on.device, &plain, &options, &plan));
    expect_ok(ak_tuning_save(plan, path));
    ak_plan_destroy(plan);
    close_rig(on);

    ak_attention_desc descs[] = {plain, plain, plain, plain};
    descs[1].mask_dtype = AK_BOOL;
    descs[2].softcap = 30;
    descs[3].flags = AK_ATTENTION_ALIBI;
    on = open_rig("gfx1151-vulkan", NULL, path);
    for (size_t index = 0; index < AK_COUNT(descs); index++) {
        ak_plan_info info = {.struct_size = sizeof info};
        expect_ok(ak_attention_backward_plan(on.device, &descs[index], NULL, &plan));
        expect_ok(ak_plan_get_info(plan, &info));
        expect_text(info.tunables, index == 0 ? "key_passes=1" : "key_passes=2");
        ak_plan_destroy(plan);
    }
    close_rig(on);
}

static size_t count_in_file(const char *path, const char *part)
{
    ak_bytes contents;
    size_t count = 0;
    expect_ok(ak_file_read(path, 1 << 20, &contents));
    for (const char *at = contents.data; (at = strstr(at, part)); at++)
        count++;
    ak_free(contents.data);
    return count;
}

static void saving_keeps_the_rest_and_replaces_its_own(void **state)
{
    const char *path =
        scratch_write(*state, "mine.json",
                      "\xef\xbb\xbf{\"note\": \"caf\xc3\xa9\",\r\n\"schema\": 1, \"entries\": "
                      "[{\"name\": \"my laptop\", \"compute_units\": 7}]}\r\n");
    const rig on = open_rig("gfx1151", NULL, NULL);
    save(on, 512, "portable", NULL, path);
    save(on, 512, "wmma", NULL, path);
    close_rig(on);
    assert_int_equal(count_in_file(path, "caf\xc3\xa9"), 1);
    assert_int_equal(count_in_file(path, "my laptop"), 1);
    assert_int_equal(count_in_file(path, "\"driver_version\""), 1);
    assert_int_equal(count_in_file(path, "\"wmma\""), 1);
    assert_int_equal(count_in_file(path, "\"portable\""), 0);
}

static void a_file_that_is_not_understood_is_left_alone(void **state)
{
    static const char *const texts[] = {"{\"schema\": 1, \"entries\": [",
                                        "{\"schema\": 2, \"entries\": []}", "my notes",
                                        "{\"schema\": 1, \"entries\": [{\"nmae\": \"x\"}]}"};
    const rig on = open_rig("gfx1151", NULL, NULL);
    ak_plan *plan = plan_of(on, 512, 128, NULL, NULL);
    for (size_t index = 0; index < AK_COUNT(texts); index++) {
        const char *path = scratch_write(*state, "odd.json", texts[index]);
        expect_error(ak_tuning_save(plan, path), AK_ERROR_INVALID, "odd.json");
        assert_int_equal(count_in_file(path, texts[index]), 1);
        assert_int_equal(count_in_file(path, "wmma"), 0);
    }
    expect_error(ak_tuning_save(plan, ((scratch *)*state)->directory), AK_ERROR_IO, "regular file");
    expect_error(ak_tuning_save(plan, ""), AK_ERROR_INVALID, "empty");
    ak_plan_destroy(plan);
    close_rig(on);
}

static void names_are_matched_as_they_are_spelt(void **state)
{
    const char *path = scratch_path(*state, "tuning.json");
    const ak_device_facts facts = {
        .api = AK_API_VULKAN, .name = "A*\\\"?", .driver_version = "1.?"};
    ak_device_facts others[] = {facts, facts, facts};
    memcpy(others[1].name, "AB", 2);
    memcpy(others[2].driver_version, "1.2", 3);
    const ak_tuning tuning = {
        .variant = ak_variant_find(AK_OP_SOFTMAX, "portable"), .dtype = AK_F32, .max_size = 8};
    ak_profile_set *set = NULL;
    expect_ok(ak_tuning_file_update(path, &facts, &tuning));
    expect_ok(ak_profile_set_create(&set));
    expect_ok(ak_profile_set_add_file(set, path));
    for (size_t index = 0; index < AK_COUNT(others); index++) {
        ak_profile profile;
        ak_preference preference;
        expect_ok(ak_profile_resolve(set, &others[index], &profile, &preference));
        assert_int_equal(strcmp(profile.name, "tuned") == 0, index == 0);
        ak_profile_release(&profile);
    }
    ak_profile_set_destroy(set);
}

/* Each saves classes of its own. Every other one goes through a link. */
static void processes_that_save_at_once_lose_nothing(void **state)
{
    enum {
        PROCESSES = 4,
        SAVES = 25
    };
    char link_path[AK_PATH_BYTES];
    snprintf(link_path, sizeof link_path, "%s", scratch_path(*state, "link.json"));
    const char *path = scratch_write(*state, "tuning.json", "{\"schema\": 1, \"entries\": []}");
    assert_int_equal(symlink(path, link_path), 0);
    const ak_device_facts facts = {.api = AK_API_VULKAN, .name = "chip"};
    ak_tuning tuning = {.variant = ak_variant_find(AK_OP_SOFTMAX, "portable"), .dtype = AK_F32};
    for (uint32_t process = 0; process < PROCESSES; process++) {
        if (fork() != 0)
            continue;
        for (uint32_t turn = 1; turn <= SAVES; turn++) {
            tuning.max_size = process * SAVES + turn;
            if (ak_tuning_file_update(process % 2 ? link_path : path, &facts, &tuning) != AK_OK)
                _exit(1);
        }
        _exit(0);
    }
    for (int status = 0; wait(&status) > 0;)
        assert_int_equal(status, 0);
    assert_int_equal(count_in_file(path, "\"portable\""), PROCESSES * SAVES);
    assert_int_equal(access(scratch_path(*state, "tuning.json" AK_LOCK_SUFFIX), F_OK), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_of_operations_is_sound),
        cmocka_unit_test(candidates_are_legal_and_start_with_the_portable_default),
        scratch_test(a_disabled_variant_is_never_listed_or_chosen),
        scratch_test(a_saved_tuning_holds_for_its_class_phase_and_device),
        scratch_test(an_operation_without_sizes_takes_its_saved_tuning),
        scratch_test(a_tuning_cannot_ask_for_more_than_the_registers_hold),
        scratch_test(saving_keeps_the_rest_and_replaces_its_own),
        scratch_test(a_file_that_is_not_understood_is_left_alone),
        scratch_test(processes_that_save_at_once_lose_nothing),
        scratch_test(names_are_matched_as_they_are_spelt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
