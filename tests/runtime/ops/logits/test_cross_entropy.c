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
    on_each_target(AK_OP_CROSS_ENTROPY, check_targets);
}

static void check_workspace(const target *where)
{
    static const uint32_t chunks[] = {0, 1, 128, 8192};
    for (size_t index = 0; index < COUNT_OF(chunks); index++) {
        const ak_logits_desc desc = {sizeof desc, AK_LOGITS_GRADIENTS, AK_F32, 128000, 1024,
                                     8192,        chunks[index],       0};
        ak_plan_info info = {.struct_size = sizeof info};
        ak_plan *plan = NULL;
        expect_ok(ak_cross_entropy_plan(where->on->device, &desc, NULL, &plan));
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
        cmocka_unit_test(the_workspace_is_under_a_tenth_of_the_logits),
        cmocka_unit_test(a_file_with_a_bad_target_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
