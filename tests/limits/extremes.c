/* The largest heads, the most groups, the widest tensors and the most buffers, on the Vulkan device
 * that smallest_icd.c makes. `./run test limits` runs this under the validation layer.
 *
 *   limits_extremes [TESTS]    a glob; `overstep` breaks a limit, for the layer to notice */
#include "device/handles.h"
#include "fleet/fleet.h"
#include "suite/attempt.h"
#include "support/cases.h"
#include "support/expect.h"

enum {
    MANY = 65535 + 65, /* groups */
    MAX_ALLOCATIONS = 4096
};

typedef struct extreme {
    const char *variant;
    test_case row;
} extreme;

/* clang-format off */
#define EVERY_SCORE_FEATURE .flags = CASE_SINKS | CASE_ALIBI, SOFTCAP(20), .mask_dtype = AK_F16, WINDOW(50, 3)
#define EVERY_FEATURE EVERY_SCORE_FEATURE, .k_dtype = AK_Q8_0, .v_dtype = AK_Q4_0, .page_size = 16, .splits = 2

static const extreme largest_heads[] = {
    {"portable", ATTENTION("prefill", SHAPE(2, 2, 1, 21, 80, 576), EVERY_FEATURE, .kv_lens = LENGTHS(80, 37))},
    {"portable", ATTENTION("decode", SHAPE(2, 6, 2, 2, 80, 576), EVERY_FEATURE, .kv_lens = LENGTHS(80, 37))},
    {"portable", BACKWARD("backward", SHAPE(1, 2, 1, 21, 40, 576), EVERY_SCORE_FEATURE)},
    {"cumsum", LINEAR_ATTENTION("cumsum", SHAPE(1, 1, 1, 9, 0, 576), .traits[LINEAR_WITH_GRADIENTS] = true, .traits[LINEAR_WITH_STATE] = true)},
    {"portable", DELTA_RULE("delta-rule", SHAPE(1, 1, 1, 20, 0, 256), .traits[DELTA_RULE_BY_CHANNEL] = true)},
    {"portable", {"append", &kv_append_builder, SHAPE(1, 0, 2, 5, 8, 576), .k_dtype = AK_Q8_0}},
};

/* Every operation's groups reach the driver through one path, so the cheapest kernels stand for all. */
static const extreme most_groups[] = {
    {"portable", {"append", &kv_append_builder, SHAPE(1, 0, 1, MANY, MANY, 128), .value_head_size = 1, .k_dtype = AK_F16}},
    {"portable", SOFTMAX("softmax", MATRIX(MANY, 3), .options.planned_length = 4096)},
    {"portable", ATTENTION("attention", SHAPE(MANY / 64, 64, 64, 1, 2, 1))},
};

static const extreme beyond_the_storage_range[] = {
    {"portable", SOFTMAX("spread", MATRIX(4, 4096), .options.in_place = true, .placement.row_stride = 150 << 20)},
};
/* clang-format on */

static ak_context *context;
static fleet_device member;

/* With slices of hours, only the limit on groups cuts a step. */
static void open_stream(void)
{
    ak_stream_params uncut = {.struct_size = sizeof uncut, .slice_us = UINT64_C(1) << 34};
    expect_ok(ak_stream_create(member.device, &uncut, &member.stream));
}

static int open_device(void **state)
{
    (void)state;
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    expect_ok(ak_context_create(&params, &context));
    expect_ok(ak_device_open(context, "vulkan", &member.device));
    open_stream();
    return 0;
}

static int close_device(void **state)
{
    (void)state;
    fleet_close_device(&member);
    ak_context_destroy(context);
    return 0;
}

static outcome run_extreme(const extreme *given)
{
    ak_plan_options options = {
        .struct_size = sizeof options, .splits = given->row.splits, .variant = given->variant};
    prepared_case prepared;
    attempt state = {0};
    if (prepared_create(&prepared, &given->row, 1)) {
        attempt_start(&state, &prepared, member.device, member.stream, &options);
    } else {
        outcome_end(&state.result, STATUS_ERROR);
    }
    attempt_close(&state);
    prepared_free(&prepared);
    return state.result;
}

static uint64_t dispatch_count(void)
{
    ak_stream_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_stream_get_stats(member.stream, &stats));
    return stats.dispatch_count;
}

static void expect_passes(const extreme *rows, size_t count, uint64_t least_dispatches)
{
    for (const extreme *given = rows; given < rows + count; given++) {
        uint64_t before = dispatch_count();
        outcome result = run_extreme(given);
        if (result.status != STATUS_PASS) {
            fail_msg("%s: %s", given->row.name, result.message);
        }
        assert_true(dispatch_count() - before >= least_dispatches);
    }
}

static void the_device_is_the_smallest(void **state)
{
    (void)state;
    const ak_device_facts *facts = &member.device->target.facts;
    assert_int_equal(facts->max_group_threads, 128);
    assert_int_equal(facts->local_memory_bytes, 16 << 10);
    assert_int_equal(facts->max_group_count, 65535);
    assert_int_equal(facts->max_allocation_bytes, 1 << 30);
    assert_int_equal(facts->subgroup_size + facts->matrix_shape_count + facts->has_timestamps, 0);
}

static void heads_of_576_with_every_feature(void **state)
{
    (void)state;
    expect_passes(largest_heads, COUNT_OF(largest_heads), 1);
}

static void more_groups_than_one_dispatch_takes(void **state)
{
    (void)state;
    expect_passes(most_groups, COUNT_OF(most_groups), 2);
}

static void a_tensor_beyond_the_storage_range(void **state)
{
    (void)state;
    expect_passes(beyond_the_storage_range, COUNT_OF(beyond_the_storage_range), 1);
}

static void memory_beyond_the_largest_allocation_is_refused(void **state)
{
    (void)state;
    ak_buffer *buffer = NULL;
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = (1 << 30) + 1};
    expect_error(ak_buffer_create(member.device, &params, &buffer), AK_ERROR_OUT_OF_MEMORY,
                 "1073741824");
    ak_plan *plan = NULL;
    ak_attention_desc desc = {.struct_size = sizeof desc,
                              .dtype = AK_F16,
                              .head_count = 64,
                              .head_size = 64,
                              .max_q_len = 1 << 21,
                              .max_kv_len = 64};
    expect_error(ak_attention_backward_plan(member.device, &desc, NULL, &plan),
                 AK_ERROR_UNSUPPORTED, "largest allocation is 1073741824");
}

static void buffers_beyond_the_count_of_allocations_are_refused(void **state)
{
    (void)state;
    static ak_buffer *buffers[MAX_ALLOCATIONS + 1];
    ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = 4};
    ak_status status = AK_OK;
    size_t count = 0;
    while (count < COUNT_OF(buffers) && status == AK_OK) {
        status = ak_buffer_create(member.device, &params, &buffers[count]);
        count += status == AK_OK;
    }
    expect_error(status, AK_ERROR_OUT_OF_MEMORY, "4096 allocations");
    assert_in_range(count, MAX_ALLOCATIONS - 4, MAX_ALLOCATIONS);
    ak_buffer_destroy(buffers[0]);
    expect_ok(ak_buffer_create(member.device, &params, &buffers[0]));
    while (count > 0) {
        ak_buffer_destroy(buffers[--count]);
    }
}

static void overstep(void **state)
{
    (void)state;
    member.device->target.facts.max_group_count = UINT32_MAX;
    ak_stream_destroy(member.stream);
    open_stream();
    (void)run_extreme(&most_groups[0]);
}

int main(int count, char **words)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_is_the_smallest),
        cmocka_unit_test(heads_of_576_with_every_feature),
        cmocka_unit_test(more_groups_than_one_dispatch_takes),
        cmocka_unit_test(a_tensor_beyond_the_storage_range),
        cmocka_unit_test(memory_beyond_the_largest_allocation_is_refused),
        cmocka_unit_test(buffers_beyond_the_count_of_allocations_are_refused),
        cmocka_unit_test(overstep),
    };
    cmocka_set_test_filter(count > 1 ? words[1] : "*_*");
    return cmocka_run_group_tests(tests, open_device, close_device);
}
