#include "report/bench.h"
#include "cli/commands.h"

#include <stdlib.h>

exit_status judge_benches(const device_bench *benches, size_t count, const command_line *line)
{
    const bench_row *examples[STATUS_COUNT] = {0};
    for (const device_bench *bench = benches; bench < benches + count; bench++) {
        for (const bench_row *row = bench->rows; row < bench->rows + bench->row_count; row++) {
            examples[row->checked.status] = row;
        }
    }
    const bench_row *bad = examples[STATUS_ERROR] ? examples[STATUS_ERROR] : examples[STATUS_FAIL];
    if (bad) {
        failure_set("%s: %s", bad->which->name, bad->checked.message);
        if (bad->checked.cause == AK_ERROR_INVALID && line->tunables) {
            return EXIT_BAD_INPUT;
        }
        return bad->checked.status == STATUS_FAIL ? EXIT_WRONG_NUMBERS : EXIT_BROKE_DOWN;
    }
    if (!examples[STATUS_PASS]) {
        failure_set("every case was skipped");
        return EXIT_NOTHING_RAN;
    }
    return line->min_speedup > 0 ? bench_gate(benches, count, line->min_speedup) : EXIT_PASSED;
}

static exit_status bench_kernel(const invocation *call, const selection *chosen,
                                const bench_settings *settings, cJSON *report)
{
    const command_line *line = call->line;
    foreign opened;
    exit_status status = open_kernel(call, &opened);
    if (status == EXIT_PASSED) {
        device_bench bench = foreign_bench(&opened, call->context, line->device, chosen, settings);
        bench_add_to_report(report, &bench, line->program, text_string(&line->rerun));
        status = judge_benches(&bench, 1, line);
        free(bench.rows);
    }
    foreign_close(&opened);
    return status;
}

static exit_status run_benches(const invocation *call, const selection *chosen, fleet *group,
                               cJSON *report)
{
    const command_line *line = call->line;
    bench_settings settings = {.run = run_settings_of(call),
                               .variant = line->variant,
                               .repeats = line->repeats,
                               .skips = line->skips};
    if (line->kernel.spec) {
        return bench_kernel(call, chosen, &settings, report);
    }
    device_bench *benches = allocate(group->device_count, sizeof *benches);
    size_t count = 0;
    for (fleet_device *on = group->devices; on < group->devices + group->device_count; on++) {
        if (fleet_device_has_target(group, on)) {
            benches[count] = bench_device(call->context, on, chosen, &settings);
            bench_add_to_report(report, &benches[count++], line->program,
                                text_string(&line->rerun));
        }
    }
    exit_status status = judge_benches(benches, count, line);
    for (size_t index = 0; index < count; index++) {
        free(benches[index].rows);
    }
    free(benches);
    return status;
}

exit_status command_bench(const invocation *call)
{
    if (call->line->min_speedup > 0 && (call->line->skips & SKIP_BASELINE)) {
        return COMPLAIN(EXIT_BAD_INPUT,
                        "--min-speedup needs the baseline, which --skip leaves out");
    }
    return run_timed_command(call, &(timed_command){"bench", NULL, run_benches, bench_print});
}
