/* Random calls of every variant of every operation, judged as `attnkit check` judges its cases.
 *
 *   property_calls [DEVICE [OPERATION/VARIANT...]]    the second kind of argument is a glob
 *
 * Each variant gets $ATTNKIT_PROPERTY_PROGRAMS sets of compiled features, and each of those
 * $ATTNKIT_PROPERTY_CALLS calls. A call runs three times and must give the same bits: the second
 * time with other junk past each length, and the third cut into the smallest slices as well. */
#include "fleet/fleet.h"
#include "properties/draw.h"
#include "properties/scatter.h"
#include "suite/attempt.h"
#include "suite/parts.h"
#include "support/cases.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUNDS = 3,
    MAX_REFUSALS = 50, /* in a row, before a variant counts as serving nothing */
    NAME_BYTES = 128
};

static case_drawer *const drawers[] = {
    [AK_OP_ATTENTION] = draw_attention,
    [AK_OP_ATTENTION_BACKWARD] = draw_attention_backward,
    [AK_OP_SOFTMAX] = draw_softmax,
    [AK_OP_SOFTMAX_BACKWARD] = draw_softmax_backward,
    [AK_OP_KV_APPEND] = draw_kv_append,
    [AK_OP_MATMUL] = draw_matmul,
    [AK_OP_LINEAR_ATTENTION] = draw_linear_attention,
    [AK_OP_DELTA_RULE] = draw_delta_rule,
    [AK_OP_CROSS_ENTROPY] = draw_cross_entropy,
    [AK_OP_SAMPLE] = draw_sample,
};

/* One variant of one operation on one device. */
typedef struct series {
    const char *executable;
    const target *where;
    ak_operation id;
    char name[NAME_BYTES]; /* "operation/variant" */
    ak_stream *sliced;
    int passed, failed;
    double worst_fraction;
} series;

static void describe(const problem *subject, const test_case *row, text *out)
{
    const problem_options *options = &subject->options;
    for (int slot = 0; slot < MAX_SLOTS; slot++) {
        const array *tensor = &subject->tensors[slot];
        if (tensor->dtype) {
            text_add(out, "\n  %s: %s %s, strides %s, shifted by %d",
                     subject->operation->slots[slot].name, ak_dtype_name(tensor->dtype),
                     format_tuple(tensor->rank, tensor->sizes).string,
                     format_tuple(tensor->rank, tensor->strides).string,
                     subject->placement.shifts[slot]);
        }
    }
    text_add(out, "\n  %s, %u splits, ", subject->operation->name, row->splits);
    options_add_arguments(out, subject->operation->options, &(problem_options){0}, options);
}

static void report(const series *work, const prepared_case *prepared, const outcome *result)
{
    text message = {0};
    text command = {0};
    text_add(&message, "%s", result->message);
    describe(&prepared->subject, prepared->row, &message);
    text_add(&command, "%s", work->executable);
    text_add_shell_word(&command, work->where->on->info.name);
    text_add_shell_word(&command, work->name);
    property_report(prepared->row->name, text_string(&message), text_string(&command));
    text_free(&message);
    text_free(&command);
}

static outcome judge(const series *work, prepared_case *prepared, const test_case *row)
{
    const fleet_device *on = work->where->on;
    ak_plan_options options = {
        .struct_size = sizeof options, .splits = row->splits, .variant = work->where->variant};
    attempt state = {0};
    bool ready = prepared_create(prepared, row, property_seed());
    if (ready) {
        attempt_start(&state, prepared, on->device, on->stream, &options);
    }
    for (int round = 1; round < ROUNDS && ready && state.result.status == STATUS_PASS; round++) {
        state.stream = round == ROUNDS - 1 ? work->sliced : on->stream;
        ready = prepared_advance(prepared);
        if (ready) {
            attempt_continue(&state, prepared);
        }
    }
    if (!ready) {
        outcome_end(&state.result, STATUS_ERROR);
    }
    attempt_close(&state);
    return state.result;
}

/* False when the variant refuses the call, as any but `portable` may. */
static bool run_call(series *work, uint64_t program_number, uint64_t call_number)
{
    char name[2 * NAME_BYTES];
    int length = snprintf(name, sizeof name, "%s/%s/%" PRIu64,
                          device_backend(&work->where->on->info), work->name, program_number);
    dice program = dice_named(name);
    (void)snprintf(name + length, sizeof name - (size_t)length, "/%" PRIu64, call_number);
    dice call = dice_named(name);
    drawn_case drawn = {.row = {.name = name, .flags = CASE_SAME_BITS}};
    drawers[work->id](&program, &call, &drawn);
    scattered_case scattered;
    scatter_case(&drawn.row, &call, &scattered);

    prepared_case prepared;
    outcome result = judge(work, &prepared, &scattered.row);
    bool is_refused = result.status == STATUS_SKIP && strcmp(work->where->variant, "portable") != 0;
    if (result.status == STATUS_PASS) {
        work->passed++;
        work->worst_fraction = fmax(work->worst_fraction, result.worst_fraction);
    } else if (!is_refused) {
        work->failed++;
        report(work, &prepared, &result);
    }
    prepared_free(&prepared);
    return !is_refused;
}

/* The name ends in the numbers of the program and the call. */
static void repeat_call(series *work, const char *name)
{
    const char *numbers = strstr(name, work->name);
    if (numbers) {
        char *end = NULL;
        uint64_t program = strtoull(numbers + strlen(work->name) + 1, &end, 10);
        (void)run_call(work, program, strtoull(end + (*end == '/'), NULL, 10));
    }
}

static void run_programs(series *work)
{
    uint64_t wanted = property_setting("ATTNKIT_PROPERTY_PROGRAMS", 1);
    uint64_t call_count = property_setting("ATTNKIT_PROPERTY_CALLS", 30);
    int refusals = 0;
    for (uint64_t program = 0; wanted > 0 && refusals < MAX_REFUSALS; program++) {
        bool is_served = run_call(work, program, 0);
        refusals = is_served ? 0 : refusals + 1;
        wanted -= is_served;
        for (uint64_t call = 1; is_served && call < call_count; call++) {
            (void)run_call(work, program, call);
        }
    }
}

static bool run_series(ak_context *context, series *work)
{
    fleet_device *on = work->where->on;
    ak_stream_params smallest = {.struct_size = sizeof smallest, .slice_us = 1};
    if (fleet_open_device(context, on) != AK_OK ||
        ak_stream_create(on->device, &smallest, &work->sliced) != AK_OK) {
        (void)fprintf(stderr, "%s: %s\n", on->info.name, ak_last_error());
        return false;
    }
    if (property_only()) {
        repeat_call(work, property_only());
    } else {
        run_programs(work);
    }
    ak_stream_destroy(work->sliced);
    printf("%-9s %-28s %4d passed, %d failed; the worst at %.2f of its limit\n", on->info.id,
           work->name, work->passed, work->failed, work->worst_fraction);
    (void)fflush(stdout);
    return work->passed > 0 && work->failed == 0;
}

typedef struct request {
    const char *executable, *selector;
    char **globs;
    int glob_count;
    int series_count;
} request;

static bool is_asked_for(const request *asked, const char *name)
{
    bool matches = asked->glob_count == 0;
    for (int index = 0; index < asked->glob_count; index++) {
        matches |= glob_matches(asked->globs[index], name);
    }
    return matches;
}

static bool run_fleet(const fleet *group, request *asked)
{
    bool passed = true;
    for (size_t index = 0; index < group->target_count; index++) {
        for (size_t place = 0; library_operation(place); place++) {
            const operation *kind = library_operation(place);
            series work = {
                .executable = asked->executable, .where = &group->targets[index], .id = kind->id};
            (void)snprintf(work.name, sizeof work.name, "%s%s/%s", kind->name,
                           kind->forward ? "-backward" : "", work.where->variant);
            if (target_runs(work.where, kind->id) && is_asked_for(asked, work.name)) {
                asked->series_count++;
                passed &= run_series(group->context, &work);
            }
        }
    }
    return passed;
}

int main(int count, char **words)
{
    /* A fleet has the manual variants only when they are named. */
    static const char *const variants[] = {NULL, "wmma-emulated"};
    request asked = {words[0], count > 1 ? words[1] : "all", words + (count > 1 ? 2 : 1),
                     count > 2 ? count - 2 : 0, 0};
    /* A software driver compiles during a program's first run, which on a busy machine is long. */
    ak_context_params params = {.struct_size = sizeof params, .flags = AK_CONTEXT_ALLOW_SOFTWARE};
    ak_context *context = NULL;
    bool passed = ak_context_create(&params, &context) == AK_OK;
    for (size_t index = 0; index < COUNT_OF(variants) && context; index++) {
        fleet group;
        if (fleet_create(&group, context, asked.selector, variants[index]) == EXIT_PASSED) {
            passed &= run_fleet(&group, &asked);
        }
        fleet_free(&group);
    }
    ak_context_destroy(context);
    if (asked.series_count == 0) {
        (void)fprintf(stderr, "no such variant runs on \"%s\"\n", asked.selector);
        return EXIT_NOTHING_RAN;
    }
    return passed ? EXIT_PASSED : EXIT_WRONG_NUMBERS;
}
