#include "report/model.h"
#include "cli/commands.h"
#include "report/page.h"

#include <stdlib.h>

/* There are many calls, and an answer is wanted within a minute. */
static const int default_repeats = 7;

/* A model's calls have no names that `check` knows, so it is the whole command that repeats one. */
static void point_at_command(cJSON *report, const command_line *line)
{
    text command = {0};
    cJSON *item = NULL;
    for (char **argument = line->arguments; *argument; argument++) {
        text_add_shell_word(&command, *argument);
    }
    cJSON_ArrayForEach(item, cJSON_GetObjectItemCaseSensitive(report, "cases"))
    {
        if (json_at(item, "reproduce")) {
            cJSON_DeleteItemFromObjectCaseSensitive(item, "reproduce");
            json_add_text(item, "reproduce", text_string(&command) + 1);
        }
    }
    text_free(&command);
}

static exit_status run_on(const invocation *call, fleet_device *on, cJSON *report)
{
    const command_line *line = call->line;
    call_settings wanted = call_settings_of(line);
    wanted.is_reduced = device_is_software(&on->info) && !line->full_size;
    model_calls calls;
    selection chosen;
    (void)model_calls_create(&calls, call->subject, &wanted); /* ask() has seen it succeed */
    model_calls_select(&calls, NULL, &chosen);
    bench_settings settings = {.run = run_settings_of(call),
                               .variant = line->variant,
                               .repeats = line->repeats ? line->repeats : default_repeats,
                               .skips = SKIP_BASELINE | SKIP_STARTUP |
                                        (calls.count ? 0U : SKIP_CEILINGS)};
    device_bench bench = bench_device(call->context, on, &chosen, &settings);
    bench_add_to_report(report, &bench, line->program, "");
    cJSON *devices = cJSON_GetObjectItemCaseSensitive(report, "devices");
    fit_budget budget =
        fit_budget_of(&on->info, &line->fit.settings, system_available_memory_bytes());
    model_add_answer(cJSON_GetArrayItem(devices, cJSON_GetArraySize(devices) - 1),
                     &(model_run){call->subject, &wanted, &calls, &bench, budget.bytes});
    exit_status status = judge_benches(&bench, 1, line);
    if (calls.count == 0) {
        failure_set("the model has no attention to check");
    }
    free(bench.rows);
    selection_free(&chosen);
    model_calls_free(&calls);
    return status;
}

static exit_status run_everywhere(const invocation *call, const selection *unused, fleet *group,
                                  cJSON *report)
{
    (void)unused;
    exit_status status = EXIT_PASSED;
    text complaint = {0};
    for (fleet_device *on = group->devices; on < group->devices + group->device_count; on++) {
        exit_status own =
            fleet_device_has_target(group, on) ? run_on(call, on, report) : EXIT_PASSED;
        if (own != EXIT_PASSED && (status == EXIT_PASSED || status == EXIT_NOTHING_RAN)) {
            status = own;
            text_free(&complaint);
            text_add(&complaint, "%s", failure_message());
        }
    }
    model_add_to_report(report, call->subject, call->line->context.whole);
    point_at_command(report, call->line);
    failure_set("%s", text_string(&complaint));
    text_free(&complaint);
    return status;
}

static exit_status list_layers(const invocation *call)
{
    const command_line *line = call->line;
    cJSON *report = json_create_report("model");
    model_add_to_report(report, call->subject, line->context.whole);
    model_print(report, call->prose);
    bool written = !line->html || page_write(report, line->html);
    if (written && line->json) {
        written = write_plain_report(call, report);
    } else {
        cJSON_Delete(report);
    }
    return written ? EXIT_PASSED : complain(EXIT_BAD_INPUT);
}

static bool check_request(const command_line *line, const model_options *options)
{
    const char *const outputs[] = {line->json, line->html};
    for (size_t index = 0; index < COUNT_OF(outputs); index++) {
        if (options->config && outputs[index] &&
            model_is_read_from(options->config, outputs[index])) {
            return FAIL("writing %s would replace the model's file", outputs[index]);
        }
    }
    return options->config ||
           (options->layers.set && options->heads.set && options->head_size.set) ||
           FAIL("model needs a config.json, its folder or a GGUF file; or else --layers, --heads "
                "and --head-size");
}

/* For free. NULL on failure. */
static model *ask(const command_line *line)
{
    model_options options = line->fit.model;
    options.config = line->operand_count ? line->operands[0] : NULL;
    options.kv_heads = line->kv_heads;
    model *subject = check_request(line, &options) ? model_read(&options, BASE_DECODER) : NULL;
    call_settings settings = call_settings_of(line);
    model_calls calls = {0};
    bool is_valid = subject && model_calls_create(&calls, subject, &settings);
    model_calls_free(&calls);
    if (!is_valid) {
        free(subject);
        return NULL;
    }
    if (line->weights.set) {
        subject->weight_bytes = (double)line->weights.value;
        subject->weights_from = "option";
    }
    return subject;
}

exit_status command_model(const invocation *call)
{
    model *subject = ask(call->line);
    if (!subject) {
        return complain(EXIT_BAD_INPUT);
    }
    invocation asked = *call;
    asked.subject = subject;
    exit_status status =
        call->line->list
            ? list_layers(&asked)
            : run_timed_work(&asked, NULL,
                             &(timed_command){"model", NULL, run_everywhere, model_print});
    free(subject);
    return status;
}
