/* Planning for recorded devices, with no driver. */
#include <stdio.h>

#include <attnkit/linear_attention.h>
#include <attnkit/matmul.h>
#include <attnkit/offline.h>
#include <attnkit/tuning.h>

#include "backend/vulkan/compiler.h"
#include "device/context.h"
#include "support/expect.h"

static ak_context *context;
static ak_device *device;
static char events[512]; /* what the callbacks were told */

static void note_program(void *user, const ak_program_info *program)
{
    (void)user;
    assert_null(strstr(program->source, "\n#include \""));
    assert_true(program->spirv ? *(const uint32_t *)program->spirv == 0x07230203
                               : strstr(program->build_options, "-cl-std=CL1.2") != NULL);
    ak_append(events, sizeof events, "%u=%s/%u ", program->index, program->name,
              program->group_threads);
}

static void note_launch(void *user, const ak_launch_info *launch)
{
    (void)user;
    ak_append(events, sizeof events, "%ux%u ", launch->program_index,
              (unsigned)launch->group_count);
}

static ak_status open_record(const char *record)
{
    const ak_offline_params params = {.struct_size = sizeof params,
                                      .record = record,
                                      .on_program = note_program,
                                      .on_launch = note_launch};
    events[0] = '\0';
    ak_device_close(device);
    return ak_device_open_offline(context, &params, &device);
}

static ak_status plan(uint32_t dtype, uint32_t head_size, const char *variant, ak_plan **made)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = dtype,
                                    .head_count = 3,
                                    .head_size = head_size,
                                    .min_q_len = 300,
                                    .max_q_len = 300,
                                    .max_kv_len = 300};
    const ak_plan_options options = {.struct_size = sizeof options, .variant = variant};
    return ak_attention_plan(device, &desc, &options, made);
}

static void expect_variant(uint32_t dtype, uint32_t head_size, const char *variant,
                           const char *passed_over)
{
    ak_plan *made = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(plan(dtype, head_size, NULL, &made));
    expect_ok(ak_plan_get_info(made, &info));
    assert_string_equal(info.variant, variant);
    expect_text(info.passed_over, passed_over);
    ak_plan_destroy(made);
}

static void a_call_reports_its_programs_and_launches(void **state)
{
    (void)state;
    ak_plan *made = NULL;
    ak_buffer *buffer = NULL;
    ak_stream *stream = NULL;
    const ak_buffer_params size = {.struct_size = sizeof size, .size_bytes = 1ull << 30};
    expect_ok(open_record("GFX1151"));
    expect_ok(plan(AK_F16, 256, NULL, &made));
    expect_ok(ak_buffer_create(device, &size, &buffer));
    expect_ok(ak_stream_create(device, NULL, &stream));
    const ak_tensor in = {sizeof in, AK_F16, buffer, 0, 4, {1, 3, 300, 256}, {0}};
    ak_tensor out = in;
    out.offset_bytes = 1 << 20;
    const ak_attention_args args = {.struct_size = sizeof args,
                                    .q = &in,
                                    .k = &in,
                                    .v = &in,
                                    .out = &out,
                                    .workspace = buffer,
                                    .workspace_offset_bytes = 2 << 20};
    expect_ok(ak_attention_run(stream, made, &args));
    expect_ok(ak_stream_finish(stream));

    /* 3 heads, 5 tiles of 64 queries, and 2 splits, which a second program merges. */
    assert_string_equal(events, "0=attention-wmma/256 1=attention-merge/128 0x30 1x480 ");
    expect_error(ak_buffer_read(buffer, 0, events, 4), AK_ERROR_UNSUPPORTED, "has no contents");
    for (size_t i = 0; i < AK_DRIVER_COUNT; i++)
        assert_false(context->drivers[i].is_loaded);
    ak_stream_destroy(stream);
    ak_buffer_destroy(buffer);
    ak_plan_destroy(made);
}

static void wmma_serves_rdna3_at_every_head_size(void **state)
{
    (void)state;
    static const char *const records[] = {"gfx1100", "gfx1103", "gfx1150", "gfx1151"};
    for (size_t i = 0; i < AK_COUNT(records); i++) {
        expect_ok(open_record(records[i]));
        expect_variant(AK_F16, 1, "wmma", "");
        expect_variant(AK_BF16, 256, "wmma", "");
        expect_variant(AK_F32, 64, "portable", "Q is f32");
        expect_variant(AK_F16, 257, "wmma", "");
        expect_variant(AK_F16, AK_MAX_HEAD_SIZE, "wmma", "");
    }
}

static void tuning_keeps_what_follows_from_the_hardware(void **state)
{
    (void)state;
    ak_plan *made = NULL;
    ak_candidate_list *list = NULL;
    ak_candidate_list_info info = {.struct_size = sizeof info};
    expect_ok(open_record("gfx1151-vulkan"));
    expect_ok(plan(AK_F16, 128, "portable", &made));
    expect_ok(ak_candidate_list_create(made, &list));
    expect_ok(ak_candidate_list_get_info(list, &info));
    assert_true(info.count > 6);
    for (uint32_t index = 0; index < info.count; index++) {
        ak_plan_options options = {.struct_size = sizeof options};
        expect_ok(ak_candidate_list_get_options(list, index, &options));
        const bool is_matrix = strcmp(options.variant, "matrix") == 0;
        expect_text(options.tunables, is_matrix ? "value_order=2" : "value_loops=2");
    }
    ak_candidate_list_destroy(list);
    ak_plan_destroy(made);
}

static void rdna3_trains_on_its_matrix_units_under_both_apis(void **state)
{
    (void)state;
    static const char *const records[][2] = {{"gfx1151", "wmma"}, {"gfx1151-vulkan", "matrix"}};
    /* An older glslang has no cooperative matrices. */
    for (size_t i = 0; i < (AK_GLSLANG_AT_LEAST(13, 0) ? AK_COUNT(records) : 1); i++) {
        expect_ok(open_record(records[i][0]));
        for (uint32_t size = 0; size <= 256; size += 32) {
            const ak_attention_desc desc = {.struct_size = sizeof desc,
                                            .dtype = AK_F16,
                                            .head_count = 2,
                                            .head_size = size,
                                            .max_q_len = 512,
                                            .max_kv_len = 512};
            const ak_matmul_desc product = {.struct_size = sizeof product, .dtype = AK_F16};
            ak_plan *made = NULL;
            ak_plan_info info = {.struct_size = sizeof info};
            expect_ok(size ? ak_attention_backward_plan(device, &desc, NULL, &made)
                           : ak_matmul_plan(device, &product, NULL, &made));
            expect_ok(ak_plan_get_info(made, &info));
            assert_string_equal(info.variant, records[i][1]);
            assert_null(strstr(info.passed_over, "as tuned"));
            ak_plan_destroy(made);
        }
    }
}

static void every_record_opens_under_an_amd_profile(void **state)
{
    (void)state;
    uint32_t index = 0;
    for (; ak_offline_record_name(index); index++) {
        ak_device_info info = {.struct_size = sizeof info};
        expect_ok(open_record(ak_offline_record_name(index)));
        expect_ok(ak_device_get_info(device, &info));
        expect_text(info.choice_reason, ak_offline_record_name(index));
        expect_text(info.profile, strstr(info.choice_reason, "gfx1151") ? "gfx1151" : "amd-rdna");
        expect_variant(AK_F32, 64, "portable", "");
        expect_text(events, "0=attention-portable/256");
    }
    assert_true(index >= 2);
}

static void a_bad_record_is_refused(void **state)
{
    (void)state;
    expect_error(open_record("gfx9"), AK_ERROR_INVALID, "\"gfx9\"; the records are gfx1100, ");
    expect_error(open_record(NULL), AK_ERROR_INVALID, "record is NULL");
    expect_error(ak_device_open_offline(context, NULL, &device), AK_ERROR_INVALID, "params");
}

static void a_workspace_beyond_the_largest_allocation_passes_the_turn(void **state)
{
    (void)state;
    ak_plan *made = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    const ak_linear_attention_desc desc = {.struct_size = sizeof desc,
                                           .dtype = AK_F32,
                                           .head_count = 32,
                                           .head_size = 128,
                                           .max_length = 1 << 18};
    expect_ok(open_record("gfx1151-vulkan"));
    expect_ok(ak_linear_attention_plan(device, &desc, NULL, &made));
    expect_ok(ak_plan_get_info(made, &info));
    assert_string_equal(info.variant, "cumsum");
    expect_text(info.passed_over, "chunked: its workspace needs");
    ak_plan_destroy(made);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_reports_its_programs_and_launches),
        cmocka_unit_test(wmma_serves_rdna3_at_every_head_size),
        cmocka_unit_test(tuning_keeps_what_follows_from_the_hardware),
        cmocka_unit_test(rdna3_trains_on_its_matrix_units_under_both_apis),
        cmocka_unit_test(every_record_opens_under_an_amd_profile),
        cmocka_unit_test(a_workspace_beyond_the_largest_allocation_passes_the_turn),
        cmocka_unit_test(a_bad_record_is_refused),
    };
    if (ak_context_create(NULL, &context) != AK_OK)
        return 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ak_device_close(device);
    ak_context_destroy(context);
    return failures;
}
