#include "cli/commands.h"

#include "bench/workload.h"
#include "isolation/worker.h"
#include "report/page.h"

/* The benchmark's own cases, or with --full any that can be repeated. */
static bool select_cases(case_request *request, const command_line *line)
{
    bool has_own_case = line->shape[0] > 0 || line->fit.model.config;
    command_line widened = *line;
    widened.full = line->full || !has_own_case;
    if (!case_request_create(request, &widened)) {
        return false;
    }
    selection *chosen = &request->chosen;
    bool is_named = line->suites.length > 0 || line->filter;
    size_t kept_count = 0;
    for (size_t index = 0; index < chosen->count; index++) {
        const test_case *row = chosen->cases[index].row;
        bool is_wanted = is_named || !(row->flags & CASE_ON_REQUEST);
        if (has_own_case || (row->flags & CASE_TIMED && is_wanted) ||
            (line->full && case_can_be_timed(row))) {
            chosen->cases[kept_count++] = chosen->cases[index];
        }
    }
    chosen->count = kept_count;
    return true;
}

static exit_status finish_report(const invocation *call, cJSON *report, exit_status status,
                                 const timed_command *command, const supervision *work)
{
    static const char *const verdicts[] = {"pass", "fail", "error", "skip", "error", "slow"};
    const command_line *line = call->line;
    incident_list incidents = supervision_incidents(work);
    if (incidents.count > 0 && status != EXIT_BROKE_DOWN) {
        failure_set("%s", incidents.reasons[0]);
        status = EXIT_BROKE_DOWN;
    }
    json_add_text(report, "verdict", verdicts[status]);
    json_add_text(report, "reason", status == EXIT_PASSED ? NULL : failure_message());
    json_add_count(report, "seed", line->seed);
    json_add_incidents(report, incidents);
    ak_cache_info cache = describe_cache(call, work);
    json_add_cache(report, &cache);
    progress_clear();
    command->print(report, call->prose);
    (void)fflush(call->prose);
    if (status != EXIT_PASSED) {
        failure_set("%s", json_text_at(report, "reason"));
        (void)complain(status);
    }
    exit_status if_unwritten = status == EXIT_PASSED ? EXIT_BAD_INPUT : status;
    if (line->html && !page_write(report, line->html)) {
        status = complain(if_unwritten);
    }
    if (line->json && !json_write_report(cJSON_Duplicate(report, true), line->json)) {
        status = complain(if_unwritten);
    }
    return status;
}

static exit_status run_and_report(const invocation *call, const selection *chosen,
                                  const timed_command *command, supervision *work)
{
    const command_line *line = call->line;
    double start = system_seconds();
    if (!isolate(call, work)) {
        return complain(EXIT_BROKE_DOWN);
    }
    fleet group = {0};
    cJSON *report = json_create_report(command->name);
    exit_status status = line->kernel.spec
                             ? EXIT_PASSED
                             : fleet_create(&group, call->context,
                                            line->device ? line->device : "auto", line->variant);
    bool has_report = status == EXIT_PASSED || supervision_incidents(work).count > 0;
    cJSON_AddArrayToObject(report, "devices");
    cJSON_AddArrayToObject(report, "cases");
    if (status == EXIT_PASSED) {
        status = command->work(call, chosen, &group, report);
        has_report &= !line->kernel.spec || status != EXIT_BAD_INPUT;
    }
    json_add_real(report, "seconds", system_seconds() - start);
    if (worker_finish()) {
        status = EXIT_PASSED;
    } else {
        status = has_report ? finish_report(call, report, status, command, work) : complain(status);
    }
    cJSON_Delete(report);
    fleet_free(&group);
    return status;
}

exit_status run_timed_work(const invocation *call, const selection *chosen,
                           const timed_command *command)
{
    supervision work = {0};
    exit_status status = run_and_report(call, chosen, command, &work);
    supervision_free(&work);
    return status;
}

static exit_status run_selection(const invocation *call, const selection *chosen,
                                 const timed_command *command)
{
    if (chosen->count == 0) {
        return COMPLAIN(
            EXIT_NOTHING_RAN,
            "no case to time matches; `attnkit %s --list` names them, and --full adds the "
            "other cases of `check`",
            command->name);
    }
    if (call->line->list) {
        return list_cases(call->line, chosen);
    }
    if (command->vet && !worker_is_this_process() && !command->vet(call, chosen)) {
        return complain(EXIT_BAD_INPUT);
    }
    return run_timed_work(call, chosen, command);
}

exit_status run_timed_command(const invocation *call, const timed_command *command)
{
    case_request request;
    exit_status status = select_cases(&request, call->line)
                             ? run_selection(call, &request.chosen, command)
                             : complain(EXIT_BAD_INPUT);
    case_request_free(&request);
    return status;
}
