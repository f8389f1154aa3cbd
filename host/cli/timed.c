#include "cli/timed.h"

#include "bench/workload.h"
#include "report/page.h"
#include "support/system.h"

run_settings run_settings_of(const invocation *call)
{
    return (run_settings){.seed = call->line->seed,
                          .tunables = call->line->tunables,
                          .context_params = &call->context_params,
                          .progress = call->line->verbose ? NULL : progress_show};
}

/* The benchmark's own cases, or with --full any that can be repeated. */
static bool select_cases(case_request *request, const command_line *line)
{
    bool has_own_case = line->shape[0] > 0;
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
                                 void (*print)(const cJSON *report, FILE *stream))
{
    static const char *const verdicts[] = {"pass", "fail", "error", "skip", "error", "slow"};
    const command_line *line = call->line;
    ak_cache_info cache = {.struct_size = sizeof cache};
    json_add_text(report, "verdict", verdicts[status]);
    json_add_text(report, "reason", status == EXIT_PASSED ? NULL : failure_message());
    json_add_count(report, "seed", line->seed);
    (void)ak_cache_get_info(call->context, &cache);
    json_add_cache(report, &cache);
    progress_clear();
    if (json_at(report, "devices")) {
        print(report, call->prose);
        (void)fflush(call->prose);
    }
    if (status != EXIT_PASSED) {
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

static exit_status run_selection(const invocation *call, const selection *chosen, const char *name,
                                 timed_work work, void (*print)(const cJSON *report, FILE *stream))
{
    const command_line *line = call->line;
    if (chosen->count == 0) {
        failure_set("no case to time matches; `attnkit %s --list` names them, and --full adds the "
                    "other cases of `check`",
                    name);
        return complain(EXIT_NOTHING_RAN);
    }
    if (line->list) {
        return list_cases(line, chosen);
    }
    fleet group;
    exit_status status =
        fleet_create(&group, call->context, line->device ? line->device : "auto", line->variant);
    if (status == EXIT_PASSED) {
        cJSON *report = json_create_report(name);
        double start = system_seconds();
        status = work(call, chosen, &group, report);
        json_add_real(report, "seconds", system_seconds() - start);
        status = json_at(report, "devices") ? finish_report(call, report, status, print)
                                            : complain(status);
        cJSON_Delete(report);
    } else {
        (void)complain(status);
    }
    fleet_free(&group);
    return status;
}

exit_status run_timed_command(const invocation *call, const char *name, timed_work work,
                              void (*print)(const cJSON *report, FILE *stream))
{
    case_request request;
    exit_status status = select_cases(&request, call->line)
                             ? run_selection(call, &request.chosen, name, work, print)
                             : complain(EXIT_BAD_INPUT);
    case_request_free(&request);
    return status;
}
