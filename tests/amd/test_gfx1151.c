/* The host code on a gfx1151 that tests/amd/mock_icd.c plays, through the real OpenCL loader.
 * Its Vulkan view is this machine's first Vulkan device, with RADV's facts. */
#include <attnkit/logits.h>
#include <attnkit/matmul.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/context.h"
#include "support/identities.h"
#include "support/scratch.h"

static ak_backend vulkan;
static const ak_device_facts *vulkan_facts;
static ak_context *context;
static ak_device *device;
static ak_device_info info;

static uint32_t one_device(const ak_backend_instance *instance)
{
    (void)instance;
    return 1;
}

static const ak_device_facts *chosen_facts(const ak_backend_instance *instance, uint32_t index)
{
    (void)instance, (void)index;
    return vulkan_facts;
}

static void close_context(void)
{
    ak_device_close(device);
    ak_context_destroy(context);
    device = NULL;
    context = NULL;
}

/* Without `has_radv` the only Vulkan device is software. */
static void start(scratch *place, bool has_radv, const char *disabled)
{
    close_context();
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE,
                                      .cache_dir = place->directory,
                                      .disabled_variants = disabled};
    expect_ok(ak_context_create(&params, &context));
    for (size_t i = 0; i < AK_DRIVER_COUNT; i++)
        if (context->drivers[i].backend->api == AK_API_VULKAN)
            context->drivers[i].backend = &vulkan;
    vulkan_facts = has_radv ? &gfx1151_radv_identity : &lavapipe_22_identity;
}

/* Selecting and opening must agree. */
static void expect_choice(const char *selector, const char *id, const char *reason)
{
    uint32_t index = 0, count = 0;
    info = (ak_device_info){.struct_size = sizeof info};
    expect_ok(ak_context_select_devices(context, selector, &index, 1, &count));
    expect_ok(ak_context_get_device_info(context, index, &info));
    assert_string_equal(info.id, id);
    ak_device_close(device);
    expect_ok(ak_device_open(context, selector, &device));
    expect_ok(ak_device_get_info(device, &info));
    assert_string_equal(info.id, id);
    expect_text(info.choice_reason, reason);
}

static ak_status plan(const ak_plan_options *options, const char *variant, const char *passed_over)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = AK_F16,
                                    .head_count = 2,
                                    .head_size = 64,
                                    .min_q_len = 200,
                                    .max_q_len = 200,
                                    .max_kv_len = 200};
    ak_plan *made = NULL;
    ak_plan_info plan_info = {.struct_size = sizeof plan_info};
    AK_TRY(ak_attention_plan(device, &desc, options, &made));
    expect_ok(ak_plan_get_info(made, &plan_info));
    assert_string_equal(plan_info.variant, variant);
    expect_text(plan_info.passed_over, passed_over);
    ak_plan_destroy(made);
    return AK_OK;
}

#define FORCED(name, values) (&(ak_plan_options){sizeof(ak_plan_options), 0, name, values})

static uint64_t compiled_count(void)
{
    ak_cache_info cache = {.struct_size = sizeof cache};
    expect_ok(ak_cache_get_info(context, &cache));
    return cache.compiled;
}

static void amds_runtime_gets_opencl_and_wmma(void **state)
{
    start(*state, true, NULL);
    expect_choice("auto", "opencl:0", "prefers opencl; wmma passed its self-test");
    expect_ok(plan(NULL, "wmma", ""));

    start(*state, true, NULL);
    expect_choice("auto", "opencl:0", "wmma passed its self-test");
    assert_int_equal(compiled_count(), 0);

    start(*state, true, "wmma");
    expect_choice("auto", "vulkan:0", "opencl:0 is preferred only with wmma: it is disabled");
}

static void a_failed_build_falls_back_to_vulkan(void **state)
{
    setenv("MOCK_OPENCL_FAULT", "build", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "the compiler lacks the builtin");
    expect_choice("GFX1151", "vulkan:0", "attention-wmma does not compile");

    /* Named, or as the only GPU, it stays and uses the portable kernel. */
    expect_choice("opencl:0", "opencl:0", "it matches");
    expect_ok(plan(NULL, "portable", "wmma: attention-wmma does not compile"));
    expect_error(plan(FORCED("wmma", NULL), "", ""), AK_ERROR_COMPILE, "lacks the builtin");
    start(*state, false, NULL);
    expect_choice("auto", "opencl:0", "the compiler lacks the builtin");
}

static void a_wrong_layout_fails_the_self_test_and_the_verdict_is_kept(void **state)
{
    setenv("MOCK_OPENCL_FAULT", "layout", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "it failed its self-test: output");

    unsetenv("MOCK_OPENCL_FAULT");
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "it failed its self-test: output");
    assert_int_equal(compiled_count(), 0);
}

static void a_wrong_layout_leaves_matmul_to_the_portable_variant(void **state)
{
    setenv("MOCK_OPENCL_FAULT", "layout", 1);
    start(*state, false, NULL);
    expect_ok(ak_device_open(context, "opencl", &device));
    const ak_matmul_desc desc = {.struct_size = sizeof desc, .dtype = AK_F16};
    ak_plan *made = NULL;
    ak_plan_info plan_info = {.struct_size = sizeof plan_info};
    expect_ok(ak_matmul_plan(device, &desc, NULL, &made));
    expect_ok(ak_plan_get_info(made, &plan_info));
    assert_string_equal(plan_info.variant, "portable");
    expect_text(plan_info.passed_over, "it failed its self-test: output");
    ak_plan_destroy(made);
}

static void a_wrong_layout_leaves_logits_to_the_portable_variant(void **state)
{
    setenv("MOCK_OPENCL_FAULT", "layout", 1);
    start(*state, false, NULL);
    expect_ok(ak_device_open(context, "opencl", &device));
    const ak_logits_desc desc = {sizeof desc, .dtype = AK_F16, .vocabulary_size = 9,
                                 .hidden_size = 9, .max_rows = 9};
    for (int samples = 0; samples < 2; samples++) {
        ak_plan *made = NULL;
        ak_plan_info plan_info = {.struct_size = sizeof plan_info};
        expect_ok((samples ? ak_sample_plan : ak_cross_entropy_plan)(device, &desc, NULL, &made));
        expect_ok(ak_plan_get_info(made, &plan_info));
        assert_string_equal(plan_info.variant, "portable");
        expect_text(plan_info.passed_over, "it failed its self-test: output");
        ak_plan_destroy(made);
    }
}

static void the_emulation_notices_halves_that_disagree(void **state)
{
    setenv("MOCK_OPENCL_FAULT", "halves", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "it failed its self-test: output 0 is ");
    /* The self-test reads an f16 NaN as this or more, which no mere mix-up of values gives. */
    assert_true(fabs(strtod(strstr(info.choice_reason, "output 0 is ") + 12, NULL)) >= 65536);
}

static void the_self_test_reaches_the_paths_of_long_calls(void **state)
{
    static const char *const faults[] = {"plain-steps", "rescale"};
    for (size_t i = 0; i < AK_COUNT(faults); i++) {
        setenv("MOCK_OPENCL_FAULT", faults[i], 1);
        start(*state, true, NULL);
        expect_ok(ak_cache_clear(context));
        expect_choice("auto", "vulkan:0", "it failed its self-test: output");
    }
}

static void a_variant_that_spills_yields_to_one_that_does_not(void **state)
{
    setenv("MOCK_OPENCL_SPILLS", "wmma", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "attention-wmma spills 1024 bytes in each thread");
    expect_ok(ak_cache_clear(context));
    expect_choice("opencl", "opencl:0", "it matches");
    expect_ok(plan(NULL, "portable", "wmma: attention-wmma spills 1024 bytes in each thread"));
    expect_ok(plan(FORCED("wmma", NULL), "wmma", ""));

    setenv("MOCK_OPENCL_SPILLS", "all", 1);
    start(*state, true, NULL);
    expect_choice("opencl", "opencl:0", "it matches");
    expect_ok(plan(NULL, "wmma", ""));
}

static void wave64_falls_back_to_vulkan(void **state)
{
    setenv("GPU_ENABLE_WAVE32_MODE", "0", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "the runtime uses 64; unset GPU_ENABLE_WAVE32_MODE");
    assert_int_equal(compiled_count(), 0);
    expect_choice("opencl", "opencl:0", "it matches");
    expect_error(plan(FORCED("wmma", NULL), "", ""), AK_ERROR_UNSUPPORTED, "needs waves of 32");
}

static void rusticl_falls_back_to_vulkan(void **state)
{
    setenv("MOCK_OPENCL_RUNTIME", "rusticl", 1);
    start(*state, true, NULL);
    expect_choice("auto", "vulkan:0", "AMD's own OpenCL runtime (ROCm), and this is rusticl");
    assert_int_equal(compiled_count(), 0);
    start(*state, false, NULL);
    expect_choice("auto", "opencl:0", "this is rusticl");
    expect_ok(plan(NULL, "portable", "this is rusticl"));
}

static void both_runtimes_show_one_gpu_of_40_units(void **state)
{
    static const char *const runtimes[] = {"rocm", "rusticl"};
    for (size_t i = 0; i < AK_COUNT(runtimes); i++) {
        setenv("MOCK_OPENCL_RUNTIME", runtimes[i], 1);
        start(*state, true, NULL);
        uint32_t count = 0;
        expect_ok(ak_context_count_devices(context, &count));
        assert_int_equal(count, 2);
        for (uint32_t index = 0; index < count; index++) {
            info = (ak_device_info){.struct_size = sizeof info};
            expect_ok(ak_context_get_device_info(context, index, &info));
            assert_int_equal(info.physical_index, 0);
            assert_int_equal(info.compute_units, 40);
        }
    }
}

static void amds_runtime_allows_256_threads(void **state)
{
    start(*state, true, NULL);
    expect_choice("opencl", "opencl:0", "it matches");
    assert_int_equal(info.max_group_threads, 256);
    expect_ok(plan(FORCED("wmma", "waves=8"), "wmma", ""));
    expect_error(plan(FORCED("wmma", "waves=9"), "", ""), AK_ERROR_UNSUPPORTED,
                 "need 288 threads and the device allows 256");
    expect_error(plan(FORCED("portable", "row_threads=32,key_threads=16"), "", ""),
                 AK_ERROR_UNSUPPORTED, "need 512 threads and the device allows 256");
}

static void rusticl_allows_buffers_of_2_gib(void **state)
{
    setenv("MOCK_OPENCL_RUNTIME", "rusticl", 1);
    start(*state, true, NULL);
    expect_choice("opencl", "opencl:0", "it matches");
    ak_buffer *buffer = NULL;
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = (1ull << 31) + 1};
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_OUT_OF_MEMORY,
                 "is 2147483648 bytes");

    /* The limit itself reaches the driver, whose PoCL may have less memory than that. */
    params.size_bytes--;
    if (ak_buffer_create(device, &params, &buffer) != AK_OK)
        expect_text(ak_last_error(), "OpenCL error");
    ak_buffer_destroy(buffer);
}

static int tear_down(void **state)
{
    close_context();
    unsetenv("MOCK_OPENCL_RUNTIME");
    unsetenv("MOCK_OPENCL_FAULT");
    unsetenv("MOCK_OPENCL_SPILLS");
    unsetenv("GPU_ENABLE_WAVE32_MODE");
    return scratch_tear_down(state);
}

#define mock_test(test) cmocka_unit_test_setup_teardown(test, scratch_set_up, tear_down)

int main(void)
{
    const char *driver = getenv("ATTNKIT_MOCK_ICD");
    if (!driver) {
        (void)fprintf(stderr, "ATTNKIT_MOCK_ICD must name the mock driver; ctest sets it\n");
        return 1;
    }
    setenv("OCL_ICD_VENDORS", driver, 1);
    unsetenv("OCL_ICD_FILENAMES");
    vulkan = ak_vulkan_backend;
    vulkan.device_count = one_device;
    vulkan.device_facts = chosen_facts;
    const struct CMUnitTest tests[] = {
        mock_test(amds_runtime_gets_opencl_and_wmma),
        mock_test(a_failed_build_falls_back_to_vulkan),
        mock_test(a_wrong_layout_fails_the_self_test_and_the_verdict_is_kept),
        mock_test(a_wrong_layout_leaves_matmul_to_the_portable_variant),
        mock_test(a_wrong_layout_leaves_logits_to_the_portable_variant),
        mock_test(the_emulation_notices_halves_that_disagree),
        mock_test(the_self_test_reaches_the_paths_of_long_calls),
        mock_test(a_variant_that_spills_yields_to_one_that_does_not),
        mock_test(wave64_falls_back_to_vulkan),
        mock_test(rusticl_falls_back_to_vulkan),
        mock_test(both_runtimes_show_one_gpu_of_40_units),
        mock_test(amds_runtime_allows_256_threads),
        mock_test(rusticl_allows_buffers_of_2_gib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
