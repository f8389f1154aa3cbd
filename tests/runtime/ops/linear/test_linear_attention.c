/* What one call of `check` cannot show: states carried between calls, and the plan's promises. */
#include "cases/prepared.h"
#include "reference/compare.h"
#include "support/cases.h"
#include "support/expect.h"
#include "support/targets.h"

enum {
    LENGTH = 200
};

static const test_case whole =
    LINEAR_ATTENTION("whole", SHAPE(2, 1, 1, LENGTH, LENGTH, 64), .dtype = AK_F32,
                     .traits[LINEAR_WITH_GRADIENTS] = true, .traits[LINEAR_WITH_STATE] = true);

static void on_f32_variants(void (*body)(const target *where))
{
    on_each_target_of(AK_OP_LINEAR_ATTENTION, "chunked", body);
    on_each_target_of(AK_OP_LINEAR_ATTENTION, "cumsum", body);
}

/* Records the trial's call on some of its tokens, with the tensors that `sources` names by slot. */
static void record_part(const trial *run, const target *where, int64_t first, int64_t end,
                        const int *sources)
{
    ak_tensor views[LINEAR_SLOT_COUNT];
    device_call call = run->call;
    for (int slot = 0; slot < LINEAR_SLOT_COUNT; slot++) {
        call.tensors[slot] =
            sources[slot] < 0 || !problem_has(run->subject, slot) ? NULL : &views[slot];
        views[slot] = run->views[sources[slot] < 0 ? slot : sources[slot]];
        if (call.tensors[slot] &&
            (slot <= LINEAR_DOUT || (slot >= LINEAR_OUT && slot <= LINEAR_DV))) {
            views[slot].offset_bytes += (uint64_t)element_bytes((ak_dtype)views[slot].dtype,
                                                                first * views[slot].strides[2]);
            views[slot].sizes[2] = end - first;
        }
    }
    expect_ok(linear_attention_operation.record(run->subject, &call, run->plan, where->on->stream));
}

/* Forward over the first part, both ways over the second, then back over the first. Each state
 * after the first is updated in place. */
static void record_in_two(const trial *run, const target *where, int64_t cut)
{
    int forward[LINEAR_SLOT_COUNT];
    int second[LINEAR_SLOT_COUNT];
    int back[LINEAR_SLOT_COUNT];
    for (int slot = 0; slot < LINEAR_SLOT_COUNT; slot++) {
        bool is_gradient = run->subject->operation->slots[slot].name[0] == 'd';
        forward[slot] = is_gradient ? -1 : slot;
        second[slot] = slot;
        back[slot] = slot;
    }
    for (int norm = 0; norm < 2; norm++) {
        second[LINEAR_STATE + norm] = LINEAR_FINAL_STATE + norm;
        back[LINEAR_DFINAL_STATE + norm] = LINEAR_DSTATE + norm;
        back[LINEAR_FINAL_STATE + norm] = -1;
    }
    back[LINEAR_OUT] = -1;
    record_part(run, where, 0, cut, forward);
    record_part(run, where, cut, LENGTH, second);
    record_part(run, where, 0, cut, back);
}

static void compare_two_calls(const target *where)
{
    static const int64_t cuts[] = {0, 1, 64, 101};
    prepared_case prepared;
    assert_true(prepared_create(&prepared, &whole, 0));
    for (size_t index = 0; index < COUNT_OF(cuts); index++) {
        trial run;
        array outputs[MAX_SLOTS];
        start_trial(&run, &prepared.subject, where);
        assert_string_equal(run.plan_info.variant, where->variant);
        record_in_two(&run, where, cuts[index]);
        expect_ok(ak_stream_finish(where->on->stream));
        expect_ok(trial_download(&run, outputs));
        comparison found = compare_outputs(&prepared.subject, &prepared.expected, outputs);
        assert_true(found.compared_count > (int64_t)LENGTH * 64 * 8);
        assert_int_equal(found.wrong_count, 0);
        outputs_free(outputs);
        trial_close(&run);
    }
    prepared_free(&prepared);
}

static void two_calls_equal_one(void **state)
{
    (void)state;
    on_f32_variants(compare_two_calls);
}

/* Its inputs are NaN, from `first` to before `end`, in the two slots. */
static void run_with_nan(const target *where, const int slots[2], int64_t first, int64_t end,
                         array outputs[MAX_SLOTS])
{
    problem subject;
    trial run;
    assert_true(case_define(&whole, &subject) && whole.builder->fill(&whole, 0, 0, &subject));
    for (int64_t element = first * 64; element < end * 64; element++) {
        array_set(&subject.tensors[slots[0]], element, NAN);
        array_set(&subject.tensors[slots[1]], element, NAN);
    }
    start_trial(&run, &subject, where);
    expect_ok(trial_record(&run, where->on->stream));
    expect_ok(ak_stream_finish(where->on->stream));
    expect_ok(trial_download(&run, outputs));
    trial_close(&run);
    problem_free(&subject);
}

static void compare_with_nan_out_of_sight(const target *where)
{
    static const struct {
        int inputs[2], results[2];
        int64_t first, end;
    } ways[] = {
        {{LINEAR_K, LINEAR_V}, {LINEAR_OUT, LINEAR_DQ}, 101, LENGTH},
        {{LINEAR_Q, LINEAR_DOUT}, {LINEAR_DK, LINEAR_DV}, 0, 101},
    };
    array clean[MAX_SLOTS];
    array spoilt[MAX_SLOTS];
    run_with_nan(where, ways[0].inputs, 0, 0, clean);
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        run_with_nan(where, ways[way].inputs, ways[way].first, ways[way].end, spoilt);
        for (int64_t index = 0; index < (int64_t)2 * LENGTH * 64; index++) {
            int slot = ways[way].results[index % 2];
            int64_t element = index / 2;
            double got = array_get(&spoilt[slot], element);
            bool sees_nan = element >= ways[way].first * 64 && element < ways[way].end * 64;
            assert_true(sees_nan ? !isfinite(got) : got == array_get(&clean[slot], element));
        }
        outputs_free(spoilt);
    }
    outputs_free(clean);
}

static void nan_reaches_only_the_tokens_that_see_it(void **state)
{
    (void)state;
    on_f32_variants(compare_with_nan_out_of_sight);
}

/* The second call is spoilt by NaN, and has already overwritten the state that it started from. */
static void compare_rescue_in_place(const target *where)
{
    static const test_case narrow = LINEAR_ATTENTION("narrow", SHAPE(1, 2, 2, LENGTH, LENGTH, 64),
                                                     .traits[LINEAR_WITH_STATE] = true);
    prepared_case prepared;
    trial run;
    array outputs[MAX_SLOTS];
    int sources[LINEAR_SLOT_COUNT];
    assert_true(prepared_create(&prepared, &narrow, 0));
    array_set(&prepared.subject.tensors[LINEAR_V], 150 * 64 + 5, NAN);
    expectation_free(&prepared.expected);
    assert_true(
        reference_linear_attention(&prepared.subject, &(reference_params){0}, &prepared.expected));
    prepared.expected.has_junk = true;
    start_trial(&run, &prepared.subject, where);
    for (int slot = 0; slot < LINEAR_SLOT_COUNT; slot++) {
        sources[slot] = slot;
    }
    record_part(&run, where, 0, 101, sources);
    sources[LINEAR_STATE] = LINEAR_FINAL_STATE;
    sources[LINEAR_NORM] = LINEAR_FINAL_NORM;
    record_part(&run, where, 101, LENGTH, sources);
    expect_ok(ak_stream_finish(where->on->stream));
    expect_ok(trial_download(&run, outputs));
    assert_int_equal(compare_outputs(&prepared.subject, &prepared.expected, outputs).wrong_count,
                     0);
    outputs_free(outputs);
    trial_close(&run);
    prepared_free(&prepared);
}

static void nan_on_matrix_units_reaches_no_earlier_token(void **state)
{
    (void)state;
    on_each_target_of(AK_OP_LINEAR_ATTENTION, "wmma-emulated", compare_rescue_in_place);
}

static uint64_t workspace_for(const target *where, uint32_t length)
{
    const ak_linear_attention_desc desc = {.struct_size = sizeof desc,
                                           .flags = AK_LINEAR_ATTENTION_GRADIENTS,
                                           .dtype = AK_F32,
                                           .head_count = 1,
                                           .head_size = 64,
                                           .max_length = length};
    ak_plan_info info = {.struct_size = sizeof info};
    ak_plan *plan = NULL;
    expect_ok(ak_linear_attention_plan(
        where->on->device, &desc,
        &(ak_plan_options){sizeof(ak_plan_options), .variant = where->variant}, &plan));
    expect_ok(ak_plan_get_info(plan, &info));
    ak_plan_destroy(plan);
    return info.workspace_bytes;
}

static void check_promises(const target *where)
{
    assert_true(workspace_for(where, 1 << 20) <= 256 * workspace_for(where, 1 << 12));

    prepared_case prepared;
    trial run;
    assert_true(prepared_create(&prepared, &whole, 0));
    start_trial(&run, &prepared.subject, where);
    run.call.tensors[LINEAR_DOUT] = NULL;
    expect_error(trial_record(&run, where->on->stream), AK_ERROR_INVALID,
                 "dq is given, but dout is NULL");
    run.call.tensors[LINEAR_DOUT] = &run.views[LINEAR_DOUT];
    run.call.tensors[LINEAR_DQ] = &run.views[LINEAR_Q];
    expect_error(trial_record(&run, where->on->stream), AK_ERROR_INVALID, "overlaps q");
    run.views[LINEAR_Q].sizes[0] = 1;
    run.views[LINEAR_Q].sizes[2] = LENGTH + 1;
    expect_error(trial_record(&run, where->on->stream), AK_ERROR_INVALID, "length 201");
    trial_close(&run);
    prepared_free(&prepared);
}

static void plans_keep_their_promises(void **state)
{
    (void)state;
    on_f32_variants(check_promises);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_calls_equal_one),
        cmocka_unit_test(nan_reaches_only_the_tokens_that_see_it),
        cmocka_unit_test(nan_on_matrix_units_reaches_no_earlier_token),
        cmocka_unit_test(plans_keep_their_promises),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
