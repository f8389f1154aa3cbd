/* `attnkit compute`, from file to file, on the reference and on every driver. */
#include "cases/prepared.h"
#include "files/problem_file.h"
#include "files/safetensors.h"
#include "fleet/fleet.h"
#include "operation/trial.h"
#include "reference/compare.h"
#include "suite/parts.h"
#include "support/cases.h"
#include "support/scratch.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

static void expect_right_results(const char *path, const prepared_case *prepared)
{
    const operation *kind = prepared->subject.operation;
    tensor_set results;
    assert_true(tensor_set_read(
        &results, kind, &(tensor_sources){.operands = &path, .count = 1, .with_results = true}));
    for (int slot = 0; slot < kind->slot_count; slot++) {
        array *stored = &results.tensors[slot];
        if (prepared->subject.options.layout == LAYOUT_BSHD && stored->rank == 4) {
            array_swap_axes(stored, 1, 2);
        }
        if (kind->slots[slot].flags & SLOT_OPAQUE) {
            assert_int_equal(stored->dtype, 0);
        } else if (problem_has_output(&prepared->subject, slot)) {
            assert_int_equal(stored->dtype, prepared->subject.tensors[slot].dtype);
            assert_memory_equal(stored->sizes, prepared->subject.tensors[slot].sizes,
                                sizeof stored->sizes);
        }
    }
    comparison found = compare_outputs(&prepared->subject, &prepared->expected, results.tensors);
    assert_true(found.compared_count > 0);
    assert_int_equal(found.wrong_count, 0);
    tensor_set_free(&results);
}

static void compute_on(scratch *place, const prepared_case *prepared, const char *device,
                       const char *options)
{
    text command = {0};
    text_add(&command, "\"$ATTNKIT\" compute %s --device %s %s", prepared->subject.operation->name,
             device, options);
    text_add_shell_word(&command, scratch_path(place, "in put"));
    text_add(&command, " --out");
    text_add_shell_word(&command, scratch_path(place, "out put"));
    assert_int_equal(system(text_string(&command)), 0);
    text_free(&command);
    expect_right_results(scratch_path(place, "out put"), prepared);
    assert_int_equal(remove(scratch_path(place, "out put")), 0);
}

static void write_inputs(const char *path, const problem *subject)
{
    array inputs[MAX_SLOTS] = {0};
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (subject->tensors[slot].data) {
            inputs[slot] = subject->tensors[slot];
        }
    }
    assert_true(problem_write_tensors(path, subject, inputs));
}

/* Options and files are the same on every driver, so most tests take one device of each API: the
 * last, which has the fewest programs to compile. */
static bool takes_every_device;

static void compute_prepared(scratch *place, const prepared_case *prepared, const char *options)
{
    write_inputs(scratch_path(place, "in put"), &prepared->subject);
    compute_on(place, prepared, "cpu", options);

    ak_context *context = NULL;
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    fleet group;
    expect_ok(ak_context_create(&params, &context));
    assert_int_equal(fleet_create(&group, context, "all", NULL), EXIT_PASSED);
    for (size_t index = 0; index < group.device_count; index++) {
        const ak_device_info *info = &group.devices[index].info;
        if (takes_every_device || index + 1 == group.device_count ||
            group.devices[index + 1].info.api != info->api) {
            compute_on(place, prepared, info->id, options);
        }
    }
    fleet_free(&group);
    ak_context_destroy(context);
}

static void compute_case(scratch *place, const test_case *row, const char *options)
{
    prepared_case prepared;
    assert_true(prepared_create(&prepared, row, 0));
    compute_prepared(place, &prepared, options);
    prepared_free(&prepared);
}

static void attends_to_thousands_of_keys(void **state)
{
    const test_case row = ATTENTION("long", SHAPE(1, 2, 1, 21, 5000, 64), NEEDLES, CAUSAL);
    takes_every_device = true;
    compute_case(*state, &row, "--causal");
    takes_every_device = false;
}

static void takes_every_option(void **state)
{
    const test_case row = ATTENTION("options", SHAPE(2, 4, 2, 20, 50, 40), .value_head_size = 24,
                                    .dtype = AK_F32, BSHD, .mask_dtype = AK_F32, .mask_axes = "hqk",
                                    .kv_lens = LENGTHS(50, 31), OFFSET(-2), WINDOW(9, 20),
                                    SCALE(0.5F), SOFTCAP(4), .flags = CASE_ALIBI | CASE_SINKS);
    compute_case(*state, &row, "--layout bshd --offset -2 --window 9,20 --scale=0.5 --softcap 4");
}

static void takes_packed_sequences(void **state)
{
    const test_case row = ATTENTION("packed", PACKED(2, 1, 64), .q_lens = LENGTHS(3, 0, 20),
                                    .kv_lens = LENGTHS(9, 2, 20));
    compute_case(*state, &row, "--layout thd");
}

static void computes_log_softmax(void **state)
{
    const test_case row =
        LOG_SOFTMAX("log", MATRIX(13, 7), .dtype = AK_BF16, .mask_dtype = AK_F32, SCALE(2));
    compute_case(*state, &row, "--scale 2");
}

static void dout_asks_for_gradients(void **state)
{
    const test_case dense =
        BACKWARD("dense", SHAPE(2, 4, 2, 20, 50, 64), BSHD, CAUSAL, .flags = CASE_SINKS);
    compute_case(*state, &dense, "--layout bshd --causal");
    const test_case packed = BACKWARD("packed", PACKED(2, 1, 64), .q_lens = LENGTHS(3, 0, 20));
    compute_case(*state, &packed, "--layout thd");
    const test_case logarithms = {.name = "log",
                                  .builder = &log_softmax_backward_builder,
                                  MATRIX(13, 7),
                                  .dtype = AK_BF16,
                                  .mask_dtype = AK_F32};
    compute_case(*state, &logarithms, "");
}

static void expect_refused(scratch *place, const problem *written, const char *words)
{
    const char *path = scratch_path(place, "bad");
    write_inputs(path, written);
    tensor_set read;
    assert_true(tensor_set_read(&read, operation_named(written->operation->name),
                                &(tensor_sources){.operands = &path, .count = 1}));
    assert_false(problem_assemble(&read, &(problem){.options = written->options}));
    if (!strstr(failure_message(), words)) {
        fail_msg("\"%s\" does not mention \"%s\"", failure_message(), words);
    }
    tensor_set_free(&read);
}

static void refuses_what_has_no_gradient(void **state)
{
    const test_case row = BACKWARD("packed", PACKED(2, 1, 8), .q_lens = LENGTHS(3, 2, 20));
    prepared_case prepared;
    assert_true(prepared_create(&prepared, &row, 0));
    array *tensors = prepared.subject.tensors;
    tensors[ATTENTION_K].dtype = AK_BF16;
    expect_refused(*state, &prepared.subject, "unsupported");
    tensors[ATTENTION_DOUT].dtype = AK_BF16;
    expect_refused(*state, &prepared.subject, "dout has the type bf16");
    array_set(&tensors[ATTENTION_CU_SEQLENS_Q], 3, 26);
    expect_refused(*state, &prepared.subject, "ends at 26");
    array_set(&tensors[ATTENTION_CU_SEQLENS_Q], 2, 1);
    expect_refused(*state, &prepared.subject, "decreases from 3 to 1");
    prepared_free(&prepared);
}

static void kv_lens_shortens_packed_sequences(void **state)
{
    const test_case row =
        ATTENTION("room", PACKED(2, 1, 64), .q_lens = LENGTHS(3, 20), .kv_lens = LENGTHS(9, 20));
    prepared_case prepared;
    assert_true(prepared_create(&prepared, &row, 0));
    array *lengths = &prepared.subject.tensors[ATTENTION_KV_LENS];
    assert_true(array_define(lengths, AK_I32, 1, (const int64_t[]){2}, 0));
    assert_true(array_allocate(lengths));
    array_store(lengths, 0, 2, (const double[]){9, 4});
    expectation_free(&prepared.expected);
    assert_true(reference_attention(&prepared.subject, &(reference_params){0}, &prepared.expected));
    compute_prepared(*state, &prepared, "--layout thd");

    array_set(lengths, 0, 10);
    expect_refused(*state, &prepared.subject, "kv_lens is 10, but must be from 0 to 9");
    prepared_free(&prepared);
}

static void refuses_to_sample_from_what_is_not_finite(void **state)
{
    const test_case row = SAMPLE("sample", SHAPE(1, 1, 1, 3, 5, 4), .dtype = AK_F16);
    prepared_case prepared;
    assert_true(prepared_create(&prepared, &row, 0));
    array_set(&prepared.subject.tensors[LOGITS_WEIGHT], 9, -INFINITY);
    expect_refused(*state, &prepared.subject, "row 2 of weight holds an infinity");
    array_set(&prepared.subject.tensors[LOGITS_HIDDEN], 4, INFINITY);
    expect_refused(*state, &prepared.subject, "row 1 of hidden holds an infinity");
    prepared_free(&prepared);
}

static void carries_a_linear_state(void **state)
{
    const test_case row =
        LINEAR_ATTENTION("linear", SHAPE(1, 2, 2, 70, 70, 64), .dtype = AK_F32,
                         .traits[LINEAR_WITH_GRADIENTS] = true, .traits[LINEAR_WITH_STATE] = true,
                         .options.own[LINEAR_SHIFT] = {true, .real = 1});
    compute_case(*state, &row, "--shift 1");
}

static void computes_a_loss_in_chunks(void **state)
{
    const test_case row = CROSS_ENTROPY("loss", SHAPE(1, 1, 1, 9, 50, 12), .dtype = AK_F32,
                                        .traits[LOGITS_COUNTS_EVERY] = 2);
    compute_case(*state, &row, "--chunk 4 --chunk-columns 16");
}

static void samples_with_a_seed(void **state)
{
    const test_case row = SAMPLE("sample", MATRIX(40, 50), .dtype = AK_F32,
                                 .options.own[SAMPLE_TEMPERATURE] = {true, .real = 0.5F},
                                 .options.own[SAMPLE_SEED].wide = 7);
    compute_case(*state, &row, "--temperature 0.5 --seed 7 --chunk 3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(attends_to_thousands_of_keys),
        scratch_test(takes_every_option),
        scratch_test(takes_packed_sequences),
        scratch_test(computes_log_softmax),
        scratch_test(dout_asks_for_gradients),
        scratch_test(refuses_what_has_no_gradient),
        scratch_test(carries_a_linear_state),
        scratch_test(computes_a_loss_in_chunks),
        scratch_test(samples_with_a_seed),
        scratch_test(kv_lens_shortens_packed_sequences),
        scratch_test(refuses_to_sample_from_what_is_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
