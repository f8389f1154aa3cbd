/* Contexts through the public interface, on this machine's drivers. */
#include <attnkit/offline.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/context.h"
#include "ops/ceiling/plan.h"
#include "support/scratch.h"

static ak_context *context;

/* Replaces the context of the previous call. */
static ak_status create(ak_context_params params)
{
    ak_context_destroy(context);
    params.struct_size = sizeof params;
    params.flags |= AK_CONTEXT_ALLOW_SOFTWARE;
    return ak_context_create(&params, &context);
}

/* PoCL fixes its cache directory when it loads, and a scratch one would vanish under it. */
static int load_drivers(void **state)
{
    (void)state;
    uint32_t count;
    expect_ok(create((ak_context_params){.flags = AK_CONTEXT_NO_TUNING_FILE}));
    return (int)ak_context_count_devices(context, &count);
}

static int set_up(void **state)
{
    static const char *const variables[] = {"ATTNKIT_CACHE_DIR", "ATTNKIT_TUNING_FILE", "HOME",
                                            "XDG_CONFIG_HOME"};
    for (size_t index = 0; index < AK_COUNT(variables); index++)
        unsetenv(variables[index]);
    const int result = scratch_set_up(state);
    return result ? result : setenv("XDG_CACHE_HOME", ((scratch *)*state)->directory, 1);
}

static int tear_down(void **state)
{
    ak_context_destroy(context);
    context = NULL;
    return scratch_tear_down(state);
}

static const char *cache_directory(ak_context_params params)
{
    ak_cache_info info = {.struct_size = sizeof info};
    expect_ok(create(params));
    expect_ok(ak_cache_get_info(context, &info));
    return info.directory;
}

static ak_device_info selected(const char *selector)
{
    uint32_t index = 0, count = 0;
    ak_device_info info = {.struct_size = sizeof info};
    expect_ok(ak_context_select_devices(context, selector, &index, 1, &count));
    expect_ok(ak_context_get_device_info(context, index, &info));
    return info;
}

static void the_cache_is_found_in_order(void **state)
{
    scratch *place = *state;
    const ak_context_params logged = {.log = place->logger.callback, .log_user = place};
    assert_string_equal(cache_directory(logged), scratch_path(place, "attnkit"));
    unsetenv("XDG_CACHE_HOME");
    assert_null(cache_directory(logged));
    expect_text(place->last_warning, "no home directory");
    expect_ok(ak_cache_clear(context));
    setenv("HOME", place->directory, 1);
    expect_text(cache_directory(logged), place->directory);
    setenv("ATTNKIT_CACHE_DIR", scratch_path(place, "variable"), 1);
    assert_string_equal(cache_directory(logged), place->path);
    assert_string_equal(cache_directory((ak_context_params){.cache_dir = "given"}), "given");
    assert_null(cache_directory((ak_context_params){.flags = AK_CONTEXT_NO_CACHE}));
}

static void the_devices_file_lies_over_the_tuning_file(void **state)
{
    scratch *place = *state;
    setenv("XDG_CONFIG_HOME", place->directory, 1);
    expect_ok(ak_directory_create(scratch_path(place, "attnkit")));
    scratch_write(place, "attnkit/tuning.json",
                  "{\"schema\":1,\"entries\":[{\"name\":\"tuned\"}]}");
    const char *path =
        scratch_write(place, "my.json", "{\"schema\":1,\"entries\":[{\"name\":\"mine\"}]}");
    expect_ok(create((ak_context_params){0}));
    assert_string_equal(selected("opencl").profile, "tuned");
    expect_ok(create((ak_context_params){.devices_file = path}));
    assert_string_equal(selected("opencl").profile, "mine");
}

static void expect_untuned(scratch *place, const char *path, const char *cause)
{
    setenv("ATTNKIT_TUNING_FILE", path, 1);
    place->warning_count = 0;
    expect_ok(create((ak_context_params){.log = place->logger.callback, .log_user = place}));
    assert_int_equal(place->warning_count, 1);
    expect_text(place->last_warning, path);
    expect_text(place->last_warning, cause);
    assert_string_not_equal(selected("opencl").profile, "tuned");
}

static void a_bad_tuning_file_is_passed_over_unless_it_is_named(void **state)
{
#define AFTER_A_GOOD_ENTRY "{\"schema\":1,\"entries\":[{\"name\":\"tuned\"},"
    static const char *const files[][2] = {
        {"", "tuning.json: "},
        {AFTER_A_GOOD_ENTRY, "line 1"},
        {"{\"schema\":2,\"entries\":[{\"name\":\"tuned\"}]}", "reads schema 1"},
        {AFTER_A_GOOD_ENTRY "{\"name\":\"tuned\",\"later\":1}]}", "\"later\""},
        {AFTER_A_GOOD_ENTRY "{\"name\":\"tuned\",\"disable\":[\"later\"]}]}", "\"later\""},
    };
    scratch *place = *state;
    for (size_t index = 0; index < AK_COUNT(files); index++) {
        const char *path = scratch_write(place, "tuning.json", files[index][0]);
        expect_untuned(place, path, files[index][1]);
        expect_error(create((ak_context_params){.devices_file = path}), AK_ERROR_INVALID,
                     files[index][1]);
        ak_bytes after;
        expect_ok(ak_file_read(path, 1 << 10, &after));
        assert_string_equal(after.data, files[index][0]);
        ak_free(after.data);
    }
    expect_untuned(place, place->directory, "Is a directory");
    assert_int_equal(symlink("loop", scratch_path(place, "loop")), 0);
    expect_untuned(place, place->path, "symbolic links");

    place->warning_count = 0;
    expect_ok(create((ak_context_params){
        .flags = AK_CONTEXT_NO_TUNING_FILE, .log = place->logger.callback, .log_user = place}));
    assert_int_equal(place->warning_count, 0);
}

static void bad_parameters_are_named(void **state)
{
    scratch *place = *state;
    expect_error(create((ak_context_params){.flags = 1u << 31}), AK_ERROR_INVALID, "params.flags");
    expect_error(create((ak_context_params){.disabled_variants = "matrix, fast"}), AK_ERROR_INVALID,
                 "\"fast\"");
    expect_error(create((ak_context_params){.devices_file = scratch_path(place, "absent.json")}),
                 AK_ERROR_IO, "absent.json: No such file");
    expect_error(create((ak_context_params){.devices_file = place->directory}), AK_ERROR_IO,
                 "Is a directory");
    assert_null(context);
    expect_error(ak_cache_clear(NULL), AK_ERROR_INVALID, "context is NULL");
}

static void a_selector_loads_only_its_api(void **state)
{
    (void)state;
    expect_ok(create((ak_context_params){0}));
    const ak_device_info before = selected("opencl:0");
    assert_false(context->drivers[0].is_loaded);
    assert_int_equal(selected("vulkan").api, AK_API_VULKAN);
    assert_ptr_equal(selected("opencl:0").id, before.id);

    uint32_t count;
    ak_device_info info = {.struct_size = sizeof info};
    expect_ok(ak_context_count_devices(context, &count));
    expect_error(ak_context_get_device_info(context, count, &info), AK_ERROR_INVALID, "index is");
    expect_error(ak_context_select_devices(context, "no such name", NULL, 0, &count),
                 AK_ERROR_NO_DEVICE, before.name);
}

static void a_variant_lists_the_types_that_it_plans(void **state)
{
    (void)state;
    static const char *const records[] = {"gfx1151", "gfx1151-vulkan", "gfx1030-vulkan"};
    expect_ok(create((ak_context_params){0}));
    const ak_device_info listed = selected("opencl");
    uint32_t index = 0, count = 0, narrow_count = 0;
    expect_ok(ak_context_select_devices(context, listed.id, &index, 1, &count));
    expect_ok(ak_context_count_variants(context, index, AK_OP_ATTENTION, &count));
    ak_variant_info info = {.struct_size = sizeof info};
    expect_ok(ak_context_get_variant_info(context, index, AK_OP_ATTENTION, count - 1, &info));
    assert_string_equal(info.name, "wmma-emulated");
    assert_int_equal(info.dtypes, 1 << AK_F16 | 1 << AK_BF16);

    for (size_t record = 0; record < AK_COUNT(records); record++) {
        ak_device *device = NULL;
        const ak_offline_params params = {.struct_size = sizeof params, .record = records[record]};
        expect_ok(ak_device_open_offline(context, &params, &device));
        const ak_variant *variant = ak_variant_find(AK_OP_ATTENTION, record ? "matrix" : "wmma");
        const ak_plan_options options = {.struct_size = sizeof options, .variant = variant->name};
        for (uint32_t dtype = AK_F32; dtype <= AK_BF16; dtype++) {
            const ak_attention_desc desc = {sizeof desc,     .dtype = dtype, .head_count = 1,
                                            .head_size = 64, .max_q_len = 1, .max_kv_len = 64};
            ak_plan *plan = NULL;
            const ak_status status = ak_attention_plan(device, &desc, &options, &plan);
            /* A record has matrices even where this build's glslang is too old for them. */
            const bool plans = status == AK_OK || (record && status == AK_ERROR_COMPILE);
            assert_int_equal(variant->find_dtypes(&device->target.facts) >> dtype & 1, plans);
            narrow_count += plans;
            ak_plan_destroy(plan);
        }
        ak_device_close(device);
    }
    assert_int_equal(narrow_count, 2 + 1 + 0);
}

/* Creating it proves that every multiply-add that it counts was done. */
static void a_cpu_has_a_ceiling_on_its_own_vectors(void **state)
{
    (void)state;
    ak_device *device = NULL;
    ak_ceiling *ceiling = NULL;
    ak_ceiling_design design;
    expect_ok(create((ak_context_params){0}));
    expect_ok(ak_device_open(context, "opencl", &device));
    ak_target cpu = device->target;
    cpu.facts.kind = AK_DEVICE_SOFTWARE;
    cpu.facts.vector_lanes = 16;
    expect_ok(ak_ceiling_design_create(&cpu, AK_CEILING_F32, &design));
    assert_string_equal(design.program.name, "ceiling-cpu");
    assert_int_equal(design.work, UINT64_C(2) * 16 * CPU_CHAINS * F32_ROUNDS *
                                      design.iteration_count * design.group_count);
    expect_ok(ak_ceiling_create(device, AK_CEILING_F32, &ceiling));
    ak_ceiling_destroy(ceiling);
    ak_device_close(device);
}

static void a_disabled_variant_says_so(void **state)
{
    (void)state;
    expect_ok(create((ak_context_params){.disabled_variants = "portable"}));
    uint32_t count;
    ak_variant_info info = {.struct_size = sizeof info};
    expect_ok(ak_context_count_variants(context, 0, AK_OP_ATTENTION, &count));
    expect_ok(ak_context_get_variant_info(context, 0, AK_OP_ATTENTION, count - 1, &info));
    assert_string_equal(info.name, "portable");
    expect_text(info.unavailable_reason, "disabled");
    assert_int_equal(info.dtypes, 0);
    expect_error(ak_context_get_variant_info(context, 0, AK_OP_ATTENTION, count, &info),
                 AK_ERROR_INVALID, "variant_index");
}

static ak_device_info open_and_close(const char *selector)
{
    static char choice_reason[AK_MESSAGE_BYTES];
    ak_device *device;
    ak_device_info info = {.struct_size = sizeof info};
    expect_ok(ak_device_open(context, selector, &device));
    expect_ok(ak_device_get_info(device, &info));
    snprintf(choice_reason, sizeof choice_reason, "%s", info.choice_reason);
    info.choice_reason = choice_reason;
    ak_device_close(device);
    return info;
}

static ak_status refuse_to_open(ak_backend_instance *instance, uint32_t index,
                                ak_backend_device **device)
{
    (void)instance, (void)index, (void)device;
    return ak_fail(AK_ERROR_DEVICE_LOST, "the driver is wedged");
}

static void opening_walks_down_the_ranking(void **state)
{
    (void)state;
    static ak_backend wedged;
    expect_ok(create((ak_context_params){0}));
    const ak_device_info best = selected("auto");
    ak_driver *driver = &context->drivers[best.api == AK_API_OPENCL];
    wedged = *driver->backend;
    wedged.device_open = refuse_to_open;
    driver->backend = &wedged;

    ak_device *device;
    expect_error(ak_device_open(context, best.id, &device), AK_ERROR_DEVICE_LOST, "wedged");
    const ak_device_info info = open_and_close(NULL);
    assert_int_not_equal(info.api, best.api);
    expect_text(info.choice_reason, best.id);
    expect_text(info.choice_reason, "the driver is wedged");
}

static void a_software_device_gets_longer_unless_told(void **state)
{
    (void)state;
    static const uint32_t asked[] = {0, 5000}, wanted[] = {600000, 5000};
    for (size_t index = 0; index < AK_COUNT(asked); index++) {
        ak_device *device = NULL;
        expect_ok(create((ak_context_params){.timeout_ms = asked[index]}));
        expect_ok(ak_device_open(context, "llvmpipe", &device));
        assert_int_equal(device->timeout_ms, wanted[index]);
        ak_device_close(device);
    }
}

static ak_status read_nan(ak_backend_buffer *buffer, uint64_t offset_bytes, void *data,
                          uint64_t size_bytes)
{
    (void)buffer, (void)offset_bytes;
    memset(data, 0xff, size_bytes);
    return AK_OK;
}

static void a_preferred_runtime_must_pass_its_self_test(void **state)
{
    static ak_backend faulty;
    const char *path = scratch_write(
        *state, "my.json",
        "{\"schema\":1,\"entries\":[{\"name\":\"mine\",\"preferred_api\":\"opencl\"}]}");
    expect_ok(create((ak_context_params){.devices_file = path}));
    faulty = ak_opencl_backend;
    context->drivers[1].backend = &faulty;
    assert_int_equal(open_and_close(NULL).api, AK_API_OPENCL);
    faulty.buffer_read = read_nan;
    const ak_device_info info = open_and_close(NULL);
    assert_int_equal(info.api, AK_API_VULKAN);
    expect_text(info.choice_reason, "it failed its self-test");
}

int main(void)
{
#define context_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        context_test(the_cache_is_found_in_order),
        context_test(the_devices_file_lies_over_the_tuning_file),
        context_test(a_bad_tuning_file_is_passed_over_unless_it_is_named),
        context_test(bad_parameters_are_named),
        context_test(a_selector_loads_only_its_api),
        context_test(a_variant_lists_the_types_that_it_plans),
        context_test(a_cpu_has_a_ceiling_on_its_own_vectors),
        context_test(a_disabled_variant_says_so),
        context_test(opening_walks_down_the_ranking),
        context_test(a_software_device_gets_longer_unless_told),
        context_test(a_preferred_runtime_must_pass_its_self_test),
    };
    return cmocka_run_group_tests(tests, load_drivers, NULL);
}
