/* The harness notices each way in which a call can misbehave. The real softmax runs on a device,
 * and a fault is then added to what it did. */
#include "fleet/fleet.h"
#include "suite/attempt.h"
#include "support/cases.h"
#include "support/expect.h"

typedef struct fault {
    const char *symptom;
    int64_t written_at_bytes; /* where 1.0 is written, from the start of `out`; 0: nowhere */
    ak_status returned;
    case_status verdict;
    bool skips_the_call, allocates, drifts, must_refuse;
} fault;

static const fault faults[] = {
    {"", .verdict = STATUS_PASS},
    {"nan", .skips_the_call = true, .verdict = STATUS_FAIL},
    {"out(0, 1) is 1", .written_at_bytes = 4, .verdict = STATUS_FAIL},
    {"between the rows of out", .written_at_bytes = 400, .verdict = STATUS_FAIL},
    {"next to out", .written_at_bytes = -4, .verdict = STATUS_FAIL},
    {"next to out", .written_at_bytes = 808, .verdict = STATUS_FAIL},
    {"allocated", .allocates = true, .verdict = STATUS_FAIL},
    {"bits that the first call gave", .drifts = true, .verdict = STATUS_FAIL},
    {"", .returned = AK_ERROR_UNSUPPORTED, .verdict = STATUS_SKIP},
    {"", .returned = AK_ERROR_COMPILE, .verdict = STATUS_ERROR},
    {"", .returned = AK_ERROR_SELF_TEST, .verdict = STATUS_FAIL},
    {"accepted", .must_refuse = true, .verdict = STATUS_FAIL},
    {"does not mention", .must_refuse = true, .returned = AK_ERROR_INVALID, .verdict = STATUS_FAIL},
};

static const fault *current;
static fleet_device member = {.info.id = "auto"};
static int call_count;

static ak_status record_faultily(const problem *subject, const device_call *call,
                                 const ak_plan *plan, ak_stream *stream)
{
    const ak_tensor *out = call->tensors[SOFTMAX_OUT];
    if (!current->skips_the_call) {
        expect_ok(softmax_operation.record(subject, call, plan, stream));
        expect_ok(ak_stream_finish(stream));
    }
    if (current->written_at_bytes) {
        expect_ok(ak_buffer_write(out->buffer, out->offset_bytes + current->written_at_bytes,
                                  &(float){1}, 4));
    }
    if (current->drifts) {
        expect_ok(ak_buffer_write(out->buffer, out->offset_bytes,
                                  &(float){call_count++ ? 0.01F : 0.010000001F}, 4));
    }
    if (current->allocates) {
        ak_buffer *buffer = NULL;
        ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = 16};
        expect_ok(ak_buffer_create(member.device, &params, &buffer));
        ak_buffer_destroy(buffer);
    }
    return current->returned;
}

static void spoil_nothing(problem *subject)
{
    (void)subject;
}

static outcome judge_current_fault(void)
{
    operation faulty = softmax_operation;
    faulty.record = record_faultily;
    const test_case row = SOFTMAX(
        "faulty", MATRIX(2, 100), .dtype = AK_F32, .values[SOFTMAX_X] = ALL(0), .row_gap = 1,
        .flags = CASE_SAME_BITS, .spoil = current->must_refuse ? spoil_nothing : NULL,
        .refusal = current->must_refuse ? "unheard|unsaid" : NULL);
    prepared_case prepared;
    attempt state = {0};
    assert_true(prepared_create(&prepared, &row, 0));
    prepared.subject.operation = &faulty;
    attempt_start(&state, &prepared, member.device, member.stream, NULL);
    assert_true(prepared_advance(&prepared));
    attempt_continue(&state, &prepared);
    attempt_close(&state);
    prepared_free(&prepared);
    return state.result;
}

static void every_fault_gets_its_verdict(void **state)
{
    (void)state;
    ak_context *context = NULL;
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    expect_ok(ak_context_create(&params, &context));
    expect_ok(fleet_open_device(context, &member));
    for (current = faults; current < faults + COUNT_OF(faults); current++) {
        outcome result = judge_current_fault();
        expect_text(result.message, current->symptom);
        assert_int_equal(result.status, current->verdict);
    }
    fleet_close_device(&member);
    ak_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_fault_gets_its_verdict)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
