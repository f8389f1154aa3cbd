#include "bench/workload.h"
#include "cli/commands.h"
#include "report/bench.h"
#include "support/leftovers.h"

#include <string.h>

static const double default_budget_seconds = 300;
static const uint64_t max_problem_bytes = UINT64_C(2) << 30;

static bool check_sizes(const selection *chosen)
{
    bool fits = true;
    for (size_t index = 0; index < chosen->count && fits; index++) {
        problem subject;
        fits = case_define(chosen->cases[index].row, &subject) &&
               (workload_bytes(&subject) <= max_problem_bytes ||
                FAIL("%s has %.1f GiB of tensors, and tune takes up to 2; a smaller batch or fewer "
                     "heads tune the same class",
                     chosen->cases[index].name, (double)workload_bytes(&subject) / 0x1p30));
        problem_free(&subject);
    }
    return fits;
}

/* Saving creates the folders that are missing. */
static bool can_create(const char *path)
{
    text missing = {0};
    text folder = {0};
    text_add(&missing, "%s", path);
    (void)path_split(path, &folder);
    while (!system_same_file(folder.bytes, folder.bytes) && folder.length < missing.length) {
        text_free(&missing);
        missing = folder;
        folder = (text){0};
        (void)path_split(missing.bytes, &folder);
    }
    bool possible = system_can_write(missing.bytes);
    text_free(&missing);
    text_free(&folder);
    return possible;
}

/* A file that could not take the results is refused before any time is spent on them. */
static bool check_destination(const char *path)
{
    uint64_t size_bytes = 0;
    if (strcmp(path, "-") == 0) {
        return FAIL("--out needs a file, because the results are merged with what it holds");
    }
    FILE *file = system_open_file(path, &size_bytes);
    if (!file) {
        return can_create(path);
    }
    (void)fclose(file);
    ak_context *context = NULL;
    ak_context_params params = {.struct_size = sizeof params,
                                .flags = AK_CONTEXT_NO_CACHE | AK_CONTEXT_NO_TUNING_FILE,
                                .devices_file = path};
    bool is_valid = ak_context_create(&params, &context) == AK_OK ||
                    FAIL("%s (so no tuning can be added to it)", ak_last_error());
    ak_context_destroy(context);
    return is_valid && system_can_write(path);
}

/* A class that the budget did not reach is no failure, as long as another was tuned. */
static void judge(const device_tuning *tuning, exit_status *status, text *complaint)
{
    for (size_t index = 0; index < tuning->class_count; index++) {
        const tuned_class *tuned = &tuning->classes[index];
        if (complaint->length > 0 || tuned->ran_out_of_time) {
            continue;
        }
        *status = tuned->status;
        if (tuned->status != EXIT_PASSED) {
            text_add(complaint, "%s on %s: %s", tuned->group.name, tuning->on->info.id,
                     tuned->reason);
        }
    }
}

/* Where the picks go: NULL in a dry run. */
static bool find_destination(const command_line *line, const char **path)
{
    static char usual_path[4096];
    *path = line->out || line->dry_run ? line->out : usual_path;
    return *path != usual_path ||
           noting_failure(ak_tuning_get_path(usual_path, sizeof usual_path)) == AK_OK;
}

static bool vet(const invocation *call, const selection *chosen)
{
    const command_line *line = call->line;
    const char *path = NULL;
    if (!find_destination(line, &path) || (path && !check_destination(path))) {
        return false;
    }
    if (path && line->json && system_same_file(path, line->json)) {
        return FAIL("--json would replace the tuning file %s", path);
    }
    leftovers_watch_tuning_file(path);
    return check_sizes(chosen);
}

static exit_status run_tunings(const invocation *call, const selection *chosen, fleet *group,
                               cJSON *report)
{
    const command_line *line = call->line;
    double budget = line->budget_seconds > 0 ? line->budget_seconds : default_budget_seconds;
    tune_settings settings = {.run = run_settings_of(call),
                              .variant = line->variant,
                              .repeats = line->repeats,
                              .deadline = system_seconds() + budget - tasks_earlier_seconds()};
    if (!find_destination(line, &settings.path)) {
        return EXIT_BAD_INPUT;
    }
    json_add_text(report, "tuning_file", settings.path);
    exit_status status = EXIT_NOTHING_RAN;
    text complaint = {0};
    for (fleet_device *on = group->devices; on < group->devices + group->device_count; on++) {
        if (fleet_device_has_target(group, on)) {
            device_tuning tuning = tune_device(call->context, on, chosen, &settings);
            tuning_add_to_report(report, &tuning);
            judge(&tuning, &status, &complaint);
            device_tuning_free(&tuning);
        }
    }
    failure_set("%s", complaint.length ? text_string(&complaint)
                                       : "the budget ran out before anything was tuned");
    text_free(&complaint);
    return status;
}

exit_status command_tune(const invocation *call)
{
    if (call->line->dry_run && call->line->out) {
        return COMPLAIN(EXIT_BAD_INPUT, "--dry-run saves nothing, so it cannot go with --out");
    }
    return run_timed_command(call, &(timed_command){"tune", vet, run_tunings, tuning_print});
}
