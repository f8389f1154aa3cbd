#include "report/check.h"
#include "cli/commands.h"
#include "support/system.h"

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

static exit_status run_and_report(const invocation *call, const selection *chosen, fleet *group,
                                  const shard *tokens)
{
    const command_line *line = call->line;
    run_settings settings = {.seed = line->seed,
                             .tunables = line->tunables,
                             .context_params = &call->context_params,
                             .tokens = tokens,
                             .progress = line->verbose ? NULL : progress_show};
    double start = system_seconds();
    check_report report = {.group = group,
                           .results = run_cases(chosen, group, &settings),
                           .cache = {.struct_size = sizeof report.cache},
                           .seed = line->seed,
                           .program = line->program,
                           .rerun_arguments = text_string(&line->rerun)};
    report.seconds = system_seconds() - start;
    progress_clear();
    if (noting_failure(ak_cache_get_info(call->context, &report.cache)) != AK_OK) {
        (void)complain(EXIT_PASSED);
    }
    check_print(&report, line->verbose || line->shape[0] > 0, call->prose);
    exit_status status = exit_status_of_report(&report, line);
    exit_status if_unwritten = status == EXIT_PASSED ? EXIT_BAD_INPUT : status;
    if (line->json && !check_write_json(&report, line->json)) {
        status = complain(if_unwritten);
    }
    if (line->junit && !check_write_junit(&report, line->junit)) {
        status = complain(if_unwritten);
    }
    if (line->html && !check_write_html(&report, line->html)) {
        status = complain(if_unwritten);
    }
    free(report.results.items);
    return status;
}

static exit_status check_selection(const invocation *call, const selection *chosen)
{
    const command_line *line = call->line;
    if (chosen->count == 0) {
        failure_set("no case matches \"%s\"; `attnkit check --full --list` names them all",
                    line->filter);
        return complain(EXIT_NOTHING_RAN);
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
    fleet group;
    exit_status status =
        fleet_create(&group, call->context, line->device ? line->device : "all", line->variant);
    status =
        status == EXIT_PASSED ? run_and_report(call, chosen, &group, &tokens) : complain(status);
    fleet_free(&group);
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
