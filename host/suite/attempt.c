#include "suite/attempt.h"

#include "support/failure.h"
#include "support/system.h"

#include <inttypes.h>
#include <string.h>

const char *case_status_name(case_status status)
{
    static const char *const names[STATUS_COUNT] = {"pass", "fail", "skip", "error"};
    return names[status];
}

void outcome_end(outcome *result, case_status status)
{
    result->status = status;
    (void)snprintf(result->message, sizeof result->message, "%s", failure_message());
}

void outcome_end_by_task(outcome *result, task_state state)
{
    if (state == TASK_LOST || state == TASK_GIVEN_UP) {
        outcome_end(result, state == TASK_LOST ? STATUS_ERROR : STATUS_SKIP);
    }
}

static void end_by_status(outcome *result, ak_status cause, bool is_skip)
{
    result->cause = cause;
    /* The program built and ran, and the library found its numbers wrong before we could. */
    if (cause == AK_ERROR_SELF_TEST) {
        outcome_end(result, STATUS_FAIL);
        return;
    }
    if (!is_skip) {
        failure_set("%s: %s", ak_status_name(cause), failure_message());
    }
    outcome_end(result, is_skip ? STATUS_SKIP : STATUS_ERROR);
}

/* `words` is separated by spaces, all of which must occur, and within those by '|'. */
static bool mentions(const char *message, const char *words)
{
    bool found = false;
    while (*words) {
        size_t length = strcspn(words, " |");
        for (const char *at = message; *at && !found; at++) {
            found = strncmp(at, words, length) == 0;
        }
        words += length;
        if (*words != '|' && !found) {
            return false;
        }
        found = found && *words == '|';
        words += *words != '\0';
    }
    return true;
}

static bool check_refusal(const test_case *row, ak_status status, const char *message,
                          const array *outputs)
{
    if (status == AK_OK) {
        return FAIL("the library accepted a call that breaks a rule");
    }
    if (!mentions(message, row->refusal)) {
        return FAIL("the refusal \"%s\" does not mention \"%s\"", message, row->refusal);
    }
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        if (!is_poison(outputs[slot].data, outputs[slot].size_bytes)) {
            return FAIL("the refused call wrote to an output");
        }
    }
    return true;
}

/* `status` is what opening the trial gave, and a plan may already have been refused. */
static ak_status judge_refusal(attempt *state, const test_case *row, ak_status status)
{
    bool opened = status == AK_OK;
    if (opened) {
        status = trial_upload(&state->run);
    }
    THEN(status, trial_record(&state->run, state->stream));
    if (status != AK_OK &&
        status != (row->flags & CASE_UNSUPPORTED ? AK_ERROR_UNSUPPORTED : AK_ERROR_INVALID)) {
        return status;
    }
    char message[sizeof state->result.message];
    (void)snprintf(message, sizeof message, "%s", failure_message());
    ak_status reading = noting_failure(ak_stream_finish(state->stream));
    if (opened && reading == AK_OK) {
        reading = trial_download(&state->run, state->first_outputs);
    }
    if (reading == AK_OK && !check_refusal(row, status, message, state->first_outputs)) {
        outcome_end(&state->result, STATUS_FAIL);
    }
    return reading;
}

static bool check_numbers(outcome *result, const prepared_case *prepared, const array *outputs)
{
    comparison found = compare_outputs(&prepared->subject, &prepared->expected, outputs);
    result->checked_rows = prepared->expected.row_count;
    result->total_rows = prepared->expected.total_row_count;
    if (found.max_difference > result->max_difference) {
        result->max_difference = found.max_difference;
    }
    if (found.worst_fraction >= result->worst_fraction) {
        result->worst_fraction = found.worst_fraction;
        comparison_describe(&found, &prepared->subject, result->worst, sizeof result->worst);
    }
    if (prepared->row->max_relative_error > 0) {
        result->relative =
            relative_errors_measure(&prepared->subject, &prepared->expected, outputs);
    }
    return found.wrong_count == 0 ||
           FAIL("%s (%.3g of the limit; %" PRId64 " of %" PRId64 " elements are wrong)",
                result->worst, found.worst_fraction, found.wrong_count, found.compared_count);
}

static bool check_bytes(const attempt *state, const prepared_case *prepared, const array *outputs)
{
    bool repeats = prepared->round > 0 && (prepared->row->flags & CASE_SAME_BITS);
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const array *output = &outputs[slot];
        if (!output->data) {
            continue;
        }
        const char *name = prepared->subject.operation->slots[slot].name;
        if (!gaps_are_untouched(output, &prepared->expected.outputs[slot])) {
            return FAIL("bytes between the rows of %s were overwritten", name);
        }
        if (repeats &&
            memcmp(output->data, state->first_outputs[slot].data, output->size_bytes) != 0) {
            return FAIL("%s does not have the bits that the first call gave", name);
        }
    }
    return true;
}

/* `reported` is the stream's message about numbers out of range, or empty. */
static bool check_report(const char *expected, const char *reported)
{
    if (!expected) {
        return !reported[0] || FAIL("the stream reports a fault that is not there: %s", reported);
    }
    return mentions(reported, expected) ||
           FAIL("the stream must report %s as out of range, and says \"%s\"", expected, reported);
}

typedef struct side_effects {
    bool did_setup_work; /* built a program or allocated device memory */
    char out_of_range[sizeof((outcome *)NULL)->message];
} side_effects;

static ak_status execute_watched(attempt *state, side_effects *seen)
{
    ak_device_stats before = {.struct_size = sizeof before};
    ak_device_stats after = before;
    ak_status status = noting_failure(ak_device_get_stats(state->run.device, &before));
    double start = system_seconds();
    THEN(status, trial_execute(&state->run, state->stream));
    state->result.ms = (system_seconds() - start) * 1e3;
    if (status == AK_ERROR_OUT_OF_RANGE) {
        (void)snprintf(seen->out_of_range, sizeof seen->out_of_range, "%s", failure_message());
        status = AK_OK;
    }
    THEN(status, noting_failure(ak_device_get_stats(state->run.device, &after)));
    seen->did_setup_work = after.program_count != before.program_count ||
                           after.allocation_count != before.allocation_count;
    return status;
}

static ak_status judge_round(attempt *state, const prepared_case *prepared, array *outputs)
{
    side_effects seen = {0};
    const char *damaged = NULL;
    ak_status status = trial_upload(&state->run);
    THEN(status, execute_watched(state, &seen));
    THEN(status, trial_download(&state->run, outputs));
    THEN(status, trial_check_guards(&state->run, &damaged));
    if (status != AK_OK) {
        return status;
    }
    bool right =
        check_numbers(&state->result, prepared, outputs) &&
        relative_errors_check(&state->result.relative, prepared->row->max_relative_error) &&
        check_bytes(state, prepared, outputs) &&
        check_report(prepared->expected.out_of_range, seen.out_of_range) &&
        (!seen.did_setup_work || FAIL("running the plan built a program or allocated memory"));
    /* A stray write often spoils numbers too, and is the better clue. */
    if (damaged) {
        right = FAIL("the guard bytes next to %s were overwritten%s%s", damaged,
                     right ? "" : ", and ", right ? "" : failure_message());
    }
    if (!right && prepared->round > 0) {
        failure_set("in call %d: %s", prepared->round + 1, failure_message());
    }
    if (!right) {
        outcome_end(&state->result, STATUS_FAIL);
    }
    return AK_OK;
}

void attempt_continue(attempt *state, const prepared_case *prepared)
{
    if (state->result.status != STATUS_PASS) {
        return;
    }
    array outputs[MAX_SLOTS] = {0};
    bool keeps = prepared->round == 0 && (prepared->row->flags & CASE_SAME_BITS);
    ak_status status = judge_round(state, prepared, keeps ? state->first_outputs : outputs);
    outputs_free(outputs);
    if (status != AK_OK) {
        end_by_status(&state->result, status, status == AK_ERROR_UNSUPPORTED);
    }
}

void attempt_start(attempt *state, const prepared_case *prepared, ak_device *device,
                   ak_stream *stream, const ak_plan_options *options)
{
    state->stream = stream;
    ak_status status = trial_open(&state->run, &prepared->subject, device, options);
    bool too_small = status == AK_ERROR_OUT_OF_MEMORY && state->run.plan;
    if (state->run.plan_info.tunables) {
        (void)snprintf(state->result.tunables, sizeof state->result.tunables, "%s",
                       state->run.plan_info.tunables);
    }
    if (prepared->row->refusal) {
        status = judge_refusal(state, prepared->row, status);
    } else if (status == AK_OK) {
        attempt_continue(state, prepared);
    }
    if (status != AK_OK) {
        end_by_status(&state->result, status, too_small || status == AK_ERROR_UNSUPPORTED);
    }
}

void attempt_close(attempt *state)
{
    outputs_free(state->first_outputs);
    trial_close(&state->run);
}
