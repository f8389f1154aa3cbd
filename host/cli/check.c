#include "report/check.h"
#include "cli/commands.h"
#include "isolation/worker.h"

#include <stdlib.h>

static exit_status exit_status_of_report(const check_report *report, const command_line *line)
{
    static const exit_status by_verdict[STATUS_COUNT] = {EXIT_PASSED, EXIT_WRONG_NUMBERS,
                                                         EXIT_NOTHING_RAN, EXIT_BROKE_DOWN};
    for (size_t index = 0; line->tunables && index < report->results.count; index++) {
        if (report->results.items[index].result.cause == AK_ERROR_INVALID) {
            return EXIT_BAD_INPUT;
        }
    }
    return by_verdict[check_verdict(report)];
}

static exit_status deliver(const invocation *call, const check_report *report)
{
    const command_line *line = call->line;
    progress_clear();
    check_print(report, line->verbose || line->shape[0] > 0, call->prose);
    exit_status status = exit_status_of_report(report, line);
    exit_status if_unwritten = status == EXIT_PASSED ? EXIT_BAD_INPUT : status;
    if (line->json && !check_write_json(report, line->json)) {
        status = complain(if_unwritten);
    }
    if (line->junit && !check_write_junit(report, line->junit)) {
        status = complain(if_unwritten);
    }
    if (line->html && !check_write_html(report, line->html)) {
        status = complain(if_unwritten);
    }
    return status;
}

static exit_status run_and_report(const invocation *call, const selection *chosen,
                                  const shard *tokens, supervision *work)
{
    const command_line *line = call->line;
    double start = system_seconds();
    if (chosen->is_quick && !getenv("POCL_WORK_GROUP_SPECIALIZATION")) {
        /* Otherwise PoCL compiles each program a second time, for its group size. */
        system_set_variable("POCL_WORK_GROUP_SPECIALIZATION", "0");
    }
    if (!isolate(call, work)) {
        return complain(EXIT_BROKE_DOWN);
    }
    fleet group = {0};
    foreign judge = {0};
    check_report report = {.group = line->kernel.spec ? &judge.group : &group,
                           .incidents = supervision_incidents(work),
                           .seed = line->seed,
                           .program = line->program,
                           .rerun_arguments = text_string(&line->rerun)};
    exit_status status = line->kernel.spec
                             ? open_kernel(call, &judge)
                             : fleet_create(&group, call->context,
                                            line->device ? line->device : "all", line->variant);
    if (status == EXIT_PASSED) {
        run_settings settings = run_settings_of(call);
        settings.tokens = tokens;
        report.results = line->kernel.spec ? foreign_check(&judge, chosen, &settings)
                                           : run_cases(chosen, &group, &settings);
    } else if (!worker_is_this_process()) {
        (void)complain(status);
    }
    if (worker_finish()) {
        status = EXIT_PASSED;
    } else if (status == EXIT_PASSED || report.incidents.count > 0) {
        report.seconds = system_seconds() - start;
        report.cache = describe_cache(call, work);
        status = deliver(call, &report);
    }
    free(report.results.items);
    foreign_close(&judge);
    fleet_free(&group);
    return status;
}

static exit_status check_selection(const invocation *call, const selection *chosen)
{
    const command_line *line = call->line;
    if (chosen->count == 0) {
        return COMPLAIN(EXIT_NOTHING_RAN,
                        "no case matches \"%s\"; `attnkit check --full --list` names them all",
                        line->filter);
    }
    if (line->kernel.spec && line->device) {
        return COMPLAIN(
            EXIT_BAD_INPUT,
            "--device cannot go with --kernel, which chooses its own; for Python, see --tensors");
    }
    if (line->list) {
        return list_cases(line, chosen);
    }
    if (line->export_dir) {
        return export_selection(line, chosen);
    }
    shard tokens = {0};
    if (!training_open_shard(chosen, line->shard, line->seed, &tokens)) {
        shard_close(&tokens);
        return complain(EXIT_BAD_INPUT);
    }
    supervision work = {0};
    exit_status status = run_and_report(call, chosen, &tokens, &work);
    supervision_free(&work);
    shard_close(&tokens);
    return status;
}

exit_status command_check(const invocation *call)
{
    case_request request;
    exit_status status = case_request_create(&request, call->line)
                             ? check_selection(call, &request.chosen)
                             : complain(EXIT_BAD_INPUT);
    case_request_free(&request);
    return status;
}
