/* Times a kernel on the cases that it gets right, beside its rivals. */
#include "bench/workload.h"
#include "foreign/foreign.h"
#include "ops/attention/attention.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PEER_SDPA,
    PEER_ATTNKIT
};

/* Five products go backward, and a foreign call runs the two that go forward as well. */
static const double with_forward_pass = 7.0 / 5;

typedef struct entrant {
    kernel *theirs;
    const problem *subject;
    contestant who;
    uint64_t peak_bytes;
    answer said;
} entrant;

static ak_status measure(void *user, size_t call_count, double *seconds)
{
    entrant *one = user;
    one->said = kernel_time(one->theirs, one->subject, one->who, call_count, seconds);
    one->peak_bytes = one->theirs->peak_bytes;
    return one->said == ANSWER_GIVEN ? AK_OK : AK_ERROR_UNSUPPORTED;
}

static void take_time(baseline_outcome *rival, const char *name, const contender *runner)
{
    const entrant *one = runner->user;
    const char *detail = strchr(runner->message, ':');
    rival->status = runner->status == AK_OK                    ? BASELINE_READY
                    : strstr(runner->message, "out of memory") ? BASELINE_TOO_LARGE
                                                               : BASELINE_UNAVAILABLE;
    rival->time = runner->result;
    rival->peak_bytes = one->peak_bytes;
    (void)snprintf(rival->name, sizeof rival->name, "%s%s", name,
                   one->theirs->facts.on_gpu ? " on the GPU" : " on the CPU");
    (void)snprintf(rival->reason, sizeof rival->reason, "%.500s", detail ? detail + 2 : "");
}

/* `python` is the kernel's own, or else one that is started for SDPA. */
static void race(foreign *judge, kernel *python, const problem *subject, bench_row *row,
                 const bench_settings *settings)
{
    entrant entrants[] = {{&judge->theirs, subject, .who = THE_KERNEL},
                          {python, subject, .who = SDPA},
                          {python, subject, .who = MATERIALISED}};
    contender runners[COUNT_OF(entrants)];
    for (size_t index = 0; index < COUNT_OF(entrants); index++) {
        runners[index] = (contender){.measure = measure, .user = &entrants[index]};
    }
    size_t count =
        (settings->skips & SKIP_BASELINE) || judge->facts.is_delta ? 1 : COUNT_OF(entrants);
    if (count > 1 && python != &judge->theirs) {
        bool is_ready = kernel_load(python) &&
                        python_run(python, subject, SDPA, GUARD_NONE, NULL) == ANSWER_GIVEN;
        count = is_ready ? 2 : 1;
        row->peers[PEER_SDPA].status = BASELINE_UNAVAILABLE;
        (void)snprintf(row->peers[PEER_SDPA].reason, sizeof row->plain.reason, "%s",
                       failure_message());
    }
    stopwatch watch = {.on = &judge->device, .repeats = settings->repeats};
    row->clocks_were_steady = stopwatch_race(&watch, runners, count);
    row->time = runners[0].result;
    row->peak_bytes = entrants[0].peak_bytes;
    if (runners[0].status != AK_OK) {
        failure_set("while it was timed: %s", strchr(runners[0].message, ':') + 2);
        outcome_end(&row->checked, STATUS_ERROR);
    }
    if (count > 1) {
        take_time(&row->peers[PEER_SDPA], "SDPA", &runners[1]);
    }
    if (count > 2) {
        take_time(&row->plain, "materialised in Python", &runners[2]);
    }
}

static void run_row(foreign *judge, kernel *python, bench_row *row, const bench_settings *settings)
{
    /* Random inputs hide a dropped key, so needles come first. */
    hearing heard;
    test_case sharp = row->sized;
    sharp.flags &= ~(unsigned)CASE_TIMED;
    sharp.builder->sharpen(&sharp);
    hearing_fit(&heard, judge, &sharp, settings->run.seed);
    if (heard.result.status == STATUS_PASS || heard.result.status == STATUS_SKIP) {
        hearing_free(&heard);
        row->sized.flags |= CASE_TIMED;
        hearing_fit(&heard, judge, &row->sized, settings->run.seed);
        row->sized = heard.row;
    } else {
        failure_set("on needles: %s", heard.result.message);
        outcome_end(&heard.result, heard.result.status);
    }
    row->checked = heard.result;
    if (row->checked.status == STATUS_PASS) {
        problem counted = heard.given.subject;
        row->operation_count = row->sized.builder->count_operations(&counted);
        row->operation_count *= counted.operation->forward ? with_forward_pass : 1;
        row->moved_bytes = workload_traffic_bytes(row->sized.builder, &counted);
        row->essential_bytes = workload_essential_bytes(&counted);
        race(judge, python, &counted, row, settings);
    }
    hearing_free(&heard);
}

static void settle_row(foreign *judge, kernel *python, bench_row *row,
                       const bench_settings *settings)
{
    task timing_it =
        task_named(TASK_OF_CASE, NULL, NULL, "timing the kernel on %s", row->which->name);
    bench_row recalled;
    task_state state = foreign_recall(judge, &timing_it, &recalled, sizeof recalled);
    outcome_end_by_task(&row->checked, state);
    row->was_lost = state == TASK_LOST;
    if (state == TASK_DONE) {
        /* The pointers of another process mean nothing here. */
        test_case sized = row->sized;
        sized.shape = recalled.sized.shape;
        sized.dtype = recalled.sized.dtype;
        sized.mask_dtype = recalled.sized.mask_dtype;
        sized.options = recalled.sized.options;
        recalled.which = row->which;
        recalled.sized = sized;
        *row = recalled;
    } else if (state == TASK_DUE) {
        task_enter(&timing_it);
        run_row(judge, python, row, settings);
        task_record(&timing_it, row, sizeof *row);
        task_leave();
    }
}

/* attnkit runs the same problem. Its baseline serves a kernel that has none in Python. */
static void add_attnkit(device_bench *bench, ak_context *context, const char *selector,
                        bench_settings settings, bool lends_baseline)
{
    selection same = {.cases = allocate(bench->row_count, sizeof *same.cases)};
    bench_row *end = bench->rows + bench->row_count;
    for (bench_row *row = bench->rows; row < end; row++) {
        if (row->checked.status == STATUS_PASS) {
            same.cases[same.count] = *row->which;
            same.cases[same.count++].row = &row->sized;
        }
    }
    fleet group = {0};
    device_bench ours = {0};
    settings.skips = SKIP_CEILINGS | SKIP_STARTUP | (lends_baseline ? 0 : SKIP_BASELINE);
    if (same.count > 0 && fleet_create(&group, context, selector, NULL) == EXIT_PASSED) {
        ours = bench_device(context, &group.devices[0], &same, &settings);
    }
    const bench_row *rival = ours.rows;
    for (bench_row *row = bench->rows; row < end; row++) {
        baseline_outcome *peer = &row->peers[PEER_ATTNKIT];
        if (row->checked.status != STATUS_PASS) {
            continue;
        }
        peer->status =
            rival && rival->checked.status == STATUS_PASS ? BASELINE_READY : BASELINE_UNAVAILABLE;
        (void)snprintf(peer->reason, sizeof peer->reason, "%.500s",
                       rival ? rival->checked.message : failure_message());
        if (rival) {
            (void)snprintf(peer->name, sizeof peer->name, "attnkit on %s", ours.on->info.id);
            if (peer->status == BASELINE_READY && row->sized.builder->operation->forward) {
                (void)snprintf(peer->reason, sizeof peer->reason, "without the forward pass");
            }
            peer->time = rival->time;
            peer->peak_bytes = rival->peak_bytes;
            row->plain = lends_baseline ? rival->plain : row->plain;
            rival++;
        }
    }
    free(ours.rows);
    free(same.cases);
    fleet_free(&group);
}

device_bench foreign_bench(foreign *judge, ak_context *context, const char *selector,
                           const selection *chosen, const bench_settings *settings)
{
    device_bench bench = bench_list_rows(&judge->device, chosen);
    bench.row_count = 0;
    for (size_t index = 0; index < chosen->count; index++) {
        if (foreign_runs(judge, chosen, chosen->cases[index].row)) {
            bench.rows[bench.row_count++] = bench.rows[index];
        }
    }
    bool is_python = kernel_is_python(judge->request.spec);
    kernel spare = {.tensors = judge->facts.on_gpu ? NULL : "cpu"};
    for (size_t index = 0; index < bench.row_count; index++) {
        bench_row *row = &bench.rows[index];
        row->sized = foreign_adopt(judge, row->which->row);
        row->plain.status = BASELINE_SKIPPED;
        row->peers[PEER_SDPA] = (baseline_outcome){.name = "SDPA", .time = timing_none()};
        row->peers[PEER_ATTNKIT] = (baseline_outcome){.name = "attnkit", .time = timing_none()};
        (void)snprintf(row->variant, sizeof row->variant, "%.31s", judge->facts.name);
        if (settings->run.progress) {
            settings->run.progress("timing", index, bench.row_count, row->which->name);
        }
        settle_row(judge, is_python ? &judge->theirs : &spare, row, settings);
    }
    /* Python's allocator keeps the device's memory. */
    kernel_unload(&spare);
    kernel_unload(&judge->theirs);
    if (!(settings->skips & SKIP_BASELINE)) {
        add_attnkit(&bench, context, selector, *settings, !is_python);
    }
    return bench;
}
