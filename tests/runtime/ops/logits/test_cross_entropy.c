/* The parts of cross-entropy's interface that `check` does not reach. */
#include "support/cases.h"
#include "support/expect.h"
#include "support/targets.h"

typedef struct memory {
    float logits[4][2];
    int32_t targets[4];
    float loss, row_losses[4];
    int32_t report[2];
} memory;

#define VIEW(field, type, its_rank, ...)                                              \
    (&(ak_tensor){sizeof(ak_tensor), type, buffer, offsetof(memory, field), its_rank, \
                  .sizes = {__VA_ARGS__}})

/* On logits of 0, which their gradients replace. */
static memory run_in_place(const target *where, int32_t last_target)
{
    memory held = {.targets = {1, AK_IGNORED_TARGET, 0, last_target}};
    const ak_logits_desc desc = {sizeof desc,          AK_LOGITS_GRADIENTS, AK_F32,
                                 .vocabulary_size = 2, .max_rows = 9,       .chunk_rows = 3};
    ak_device *device = where->on->device;
    ak_plan *plan = NULL;
    ak_buffer *buffer = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_cross_entropy_plan(device, &desc, NULL, &plan));
    expect_ok(ak_plan_get_info(plan, &info));
    expect_ok(ak_buffer_create(
        device,
        &(ak_buffer_params){sizeof(ak_buffer_params), .size_bytes = 256 + info.workspace_bytes},
        &buffer));
    expect_ok(ak_buffer_write(buffer, 0, &held, sizeof held));
    ak_cross_entropy_args args = {.struct_size = sizeof args,
                                  .logits = VIEW(logits, AK_F32, 2, 4, 2),
                                  .targets = VIEW(targets, AK_I32, 1, 4),
                                  .loss = VIEW(loss, AK_F32, 1, 1),
                                  .row_losses = VIEW(row_losses, AK_F32, 1, 4),
                                  .report = VIEW(report, AK_I32, 1, 2),
                                  .dlogits = VIEW(logits, AK_F32, 2, 4, 2),
                                  .workspace = buffer,
                                  .workspace_offset_bytes = 256,
                                  .gradient_scale = 6};
    expect_ok(ak_cross_entropy_run(where->on->stream, plan, &args));
    if (last_target == 1)
        expect_ok(ak_stream_finish(where->on->stream));
    else
        expect_error(ak_stream_finish(where->on->stream), AK_ERROR_OUT_OF_RANGE, "targets");
    expect_ok(ak_buffer_read(buffer, 0, &held, sizeof held));
    args.dweight = args.logits;
    expect_error(ak_cross_entropy_run(where->on->stream, plan, &args), AK_ERROR_INVALID,
                 "dweight is given");
    ak_buffer_destroy(buffer);
    ak_plan_destroy(plan);
    return held;
}

static void check_targets(const target *where)
{
    static const int32_t bad_targets[] = {2, -1, -99, INT32_MAX, INT32_MIN};
    memory good = run_in_place(where, 1);
    assert_true(fabs(good.loss - log(2)) < 1e-6 && fabs(good.row_losses[3] - log(2)) < 1e-6);
    assert_true(fabsf(good.logits[0][0] - 1) < 1e-6 && fabsf(good.logits[3][1] + 1) < 1e-6);
    assert_true(good.row_losses[1] == 0 && good.logits[1][0] == 0);
    assert_memory_equal(good.report, ((int32_t[]){3, -1}), sizeof good.report);
    for (size_t index = 0; index < COUNT_OF(bad_targets); index++) {
        memory bad = run_in_place(where, bad_targets[index]);
        assert_true(isnan(bad.loss) && isnan(bad.logits[3][0]));
        assert_memory_equal(bad.report, ((int32_t[]){2, 3}), sizeof bad.report);
    }
}

static void a_bad_target_is_reported(void **state)
{
    (void)state;
    on_each_target_of(AK_OP_CROSS_ENTROPY, "portable", check_targets);
}

typedef struct hidden_memory {
    uint16_t hidden[4], weight[2], dhidden[4], dweight[2];
    int32_t targets[4];
    float loss, row_losses[4];
} hidden_memory;

#define HIDDEN_VIEW(field, type, its_rank, ...)                                              \
    (&(ak_tensor){sizeof(ak_tensor), type, buffer, offsetof(hidden_memory, field), its_rank, \
                  .sizes = {__VA_ARGS__}})

static double widen(uint16_t bits)
{
    array one = {.dtype = AK_F16, .data = (uint8_t *)&bits};
    return array_get(&one, 0);
}

/* In f16, the hidden states are 1 and the weights 0 and -18, so the second token's probability is
 * below that type's range. The ignored row is NaN, and three rows get a scale of 2^24 each. */
static hidden_memory run_scaled(const target *where, int32_t last_target)
{
    hidden_memory held = {.hidden = {0x3C00, 0x7E00, 0x3C00, 0x3C00},
                          .weight = {0, 0xCC80},
                          .targets = {0, AK_IGNORED_TARGET, 0, last_target}};
    const ak_logits_desc desc = {sizeof desc,          AK_LOGITS_GRADIENTS, AK_F16,
                                 .vocabulary_size = 2, .hidden_size = 1,    .max_rows = 9,
                                 .chunk_rows = 3};
    const ak_plan_options options = {.struct_size = sizeof options, .variant = where->variant};
    ak_plan *plan = NULL;
    ak_buffer *buffer = NULL;
    ak_plan_info info = {.struct_size = sizeof info};
    expect_ok(ak_cross_entropy_plan(where->on->device, &desc, &options, &plan));
    expect_ok(ak_plan_get_info(plan, &info));
    expect_ok(ak_buffer_create(
        where->on->device,
        &(ak_buffer_params){sizeof(ak_buffer_params), .size_bytes = 256 + info.workspace_bytes},
        &buffer));
    expect_ok(ak_buffer_write(buffer, 0, &held, sizeof held));
    const ak_cross_entropy_args args = {.struct_size = sizeof args,
                                        .hidden = HIDDEN_VIEW(hidden, AK_F16, 2, 4, 1),
                                        .weight = HIDDEN_VIEW(weight, AK_F16, 2, 2, 1),
                                        .targets = HIDDEN_VIEW(targets, AK_I32, 1, 4),
                                        .loss = HIDDEN_VIEW(loss, AK_F32, 1, 1),
                                        .row_losses = HIDDEN_VIEW(row_losses, AK_F32, 1, 4),
                                        .dhidden = HIDDEN_VIEW(dhidden, AK_F16, 2, 4, 1),
                                        .dweight = HIDDEN_VIEW(dweight, AK_F16, 2, 2, 1),
                                        .workspace = buffer,
                                        .workspace_offset_bytes = 256,
                                        .gradient_scale = 3 * 0x1p24F};
    expect_ok(ak_cross_entropy_run(where->on->stream, plan, &args));
    if (last_target < 2)
        expect_ok(ak_stream_finish(where->on->stream));
    else
        expect_error(ak_stream_finish(where->on->stream), AK_ERROR_OUT_OF_RANGE, "targets");
    expect_ok(ak_buffer_read(buffer, 0, &held, sizeof held));
    ak_buffer_destroy(buffer);
    ak_plan_destroy(plan);
    return held;
}

static void check_scaling(const target *where)
{
    const double share = 0x1p24 * exp(-18);
    const hidden_memory small = run_scaled(where, 0);
    assert_true(fabs(widen(small.dweight[1]) / (3 * share) - 1) < 0x1p-9);
    assert_true(fabs(widen(small.dhidden[3]) / (-18 * share) - 1) < 0x1p-9);
    assert_true(widen(small.dhidden[1]) == 0 && small.row_losses[1] == 0);

    /* An overflow must show, since that is how a caller learns to lower the scale. */
    const hidden_memory large = run_scaled(where, 1);
    assert_true(widen(large.dweight[1]) == -INFINITY && widen(large.dhidden[3]) == INFINITY);
    assert_true(large.dhidden[0] == small.dhidden[0] && fabsf(large.loss - 6) < 1e-5);

    const hidden_memory bad = run_scaled(where, 2);
    assert_true(isnan(bad.loss) && isnan(widen(bad.dhidden[3])) && isnan(widen(bad.dweight[0])));
    assert_true(isfinite(widen(bad.dhidden[0])));
}

static void scaled_gradients_keep_what_f16_would_lose(void **state)
{
    (void)state;
    on_each_target(AK_OP_CROSS_ENTROPY, check_scaling);
}

static void check_workspace(const target *where)
{
    static const uint32_t chunks[] = {0, 1, 128, 8192};
    for (size_t index = 0; index < COUNT_OF(chunks); index++) {
        const ak_logits_desc desc = {sizeof desc, AK_LOGITS_GRADIENTS, AK_F16, 128000, 1024,
                                     8192,        chunks[index],       0};
        ak_plan_info info = {.struct_size = sizeof info};
        const ak_plan_options options = {.struct_size = sizeof options, .variant = where->variant};
        ak_plan *plan = NULL;
        expect_ok(ak_cross_entropy_plan(where->on->device, &desc, &options, &plan));
        expect_ok(ak_plan_get_info(plan, &info));
        assert_true(info.workspace_bytes < ak_dtype_bytes(AK_F16, UINT64_C(8192) * 128000) / 10);
        ak_plan_destroy(plan);
    }
}

static void the_workspace_is_under_a_tenth_of_the_logits(void **state)
{
    (void)state;
    on_each_target(AK_OP_CROSS_ENTROPY, check_workspace);
}

static void a_file_with_a_bad_target_is_refused(void **state)
{
    (void)state;
    const test_case row = CROSS_ENTROPY("", MATRIX(3, 10), .traits[LOGITS_COUNTS_EVERY] = 2);
    problem subject;
    assert_true(case_define(&row, &subject) && row.builder->fill(&row, 0, 0, &subject));
    assert_true(cross_entropy_operation.check_contents(&subject));
    array_set(&subject.tensors[LOGITS_TOKENS], 2, 10);
    assert_false(cross_entropy_operation.check_contents(&subject));
    expect_text(failure_message(), "targets[2] is 10");
    problem_free(&subject);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_target_is_reported),
        cmocka_unit_test(scaled_gradients_keep_what_f16_would_lose),
        cmocka_unit_test(the_workspace_is_under_a_tenth_of_the_logits),
        cmocka_unit_test(a_file_with_a_bad_target_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
