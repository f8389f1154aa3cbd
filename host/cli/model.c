#include "report/model.h"
#include "cli/commands.h"
#include "report/page.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

/* A kernel that took only a nearby call has not served the model's. */
static void discount_fitted(device_bench *bench)
{
    for (bench_row *row = bench->rows; row < bench->rows + bench->row_count; row++) {
        if (row->checked.status == STATUS_PASS && glob_matches("fitted*", row->checked.note)) {
            failure_set("the kernel does not take this call, only one %s", row->checked.note);
            outcome_end(&row->checked, STATUS_SKIP);
            row->time = timing_none();
        }
    }
}

static void retry_with_masks(const invocation *call, foreign *judge, const bench_settings *settings,
                             device_bench *bench)
{
    selection again = {.cases = allocate(bench->row_count, sizeof(selected_case)),
                       .changed_rows = allocate(bench->row_count, sizeof(test_case))};
    for (size_t index = 0; index < bench->row_count; index++) {
        const selected_case *which = bench->rows[index].which;
        test_case *masked = &again.changed_rows[index];
        *masked = *which->row;
        if (bench->rows[index].checked.status == STATUS_SKIP && call_use_mask(masked)) {
            selected_case *next = &again.cases[again.count++];
            next->row = masked;
            (void)snprintf(next->name, sizeof next->name, "%.88s-masked", which->name);
        }
    }
    device_bench second = foreign_bench(judge, call->context, NULL, &again, settings);
    discount_fitted(&second);
    for (bench_row *row = second.rows; row < second.rows + second.row_count; row++) {
        bench_row *first = &bench->rows[row->which->row - again.changed_rows];
        if (row->checked.status != STATUS_SKIP) {
            row->which = first->which;
            *first = *row;
        }
    }
    free(second.rows);
    selection_free(&again);
}

/* `on` is the device that --device says the kernel runs on, or NULL. Which of its units the kernel
 * uses is not known, so the faster set the ceiling. */
static device_bench bench_kernel(const invocation *call, foreign *judge, fleet_device *on,
                                 const selection *chosen, const bench_settings *settings)
{
    device_bench bench = foreign_bench(judge, call->context, NULL, chosen, settings);
    discount_fitted(&bench);
    retry_with_masks(call, judge, settings, &bench);
    if (on) {
        device_bench host = bench_device(call->context, on, &(selection){0}, settings);
        ceiling_outcome *ceilings = memcpy(bench.ceilings, host.ceilings, sizeof host.ceilings);
        if (ceilings[AK_CEILING_MATRIX].per_second > ceilings[AK_CEILING_F32].per_second) {
            ceilings[AK_CEILING_F32] = ceilings[AK_CEILING_MATRIX];
        }
        free(host.rows);
    }
    return bench;
}

/* NaN when nothing says how much memory a kernel has. */
static double budget_of(const command_line *line, const fleet_device *on, const device_bench *bench)
{
    const fit_settings *settings = &line->fit.settings;
    ak_device_info info = on ? on->info : bench->on->info;
    info.memory_bytes = on ? info.memory_bytes : UINT64_MAX;
    return on || device_is_software(&info) || settings->memory_limit.set
               ? (double)fit_budget_of(&info, settings, system_available_memory_bytes()).bytes
               : NAN;
}

/* `judge` is NULL for attnkit's own kernels, and only with one may `on` be. */
static exit_status run_on(const invocation *call, fleet_device *on, foreign *judge, cJSON *report)
{
    const command_line *line = call->line;
    call_settings wanted = call_settings_of(line);
    wanted.is_reduced =
        device_is_software(&(judge ? &judge->device : on)->info) && !line->full_size;
    model_calls calls;
    selection chosen;
    (void)model_calls_create(&calls, call->subject, &wanted); /* ask() has seen it succeed */
    model_calls_select(&calls, NULL, &chosen);
    bench_settings settings = {.run = run_settings_of(call),
                               .variant = line->variant,
                               .repeats = line->repeats ? line->repeats : default_repeats,
                               .skips = SKIP_BASELINE | SKIP_STARTUP |
                                        (calls.count ? 0U : SKIP_CEILINGS)};
    device_bench bench = judge ? bench_kernel(call, judge, on, &chosen, &settings)
                               : bench_device(call->context, on, &chosen, &settings);
    model_run run = {call->subject, &wanted, &calls, &bench, budget_of(line, on, &bench)};
    bench_add_to_report(report, &bench, line->program, "");
    cJSON *devices = cJSON_GetObjectItemCaseSensitive(report, "devices");
    model_add_answer(cJSON_GetArrayItem(devices, cJSON_GetArraySize(devices) - 1), &run);
    exit_status status = judge_benches(&bench, 1, line);
    if (calls.count == 0) {
        failure_set("the model has no attention to check");
    } else if (status == EXIT_PASSED && !model_is_served(&run)) {
        failure_set("with every cache type, some of the model's calls were skipped");
        status = EXIT_NOTHING_RAN;
    }
    free(bench.rows);
    selection_free(&chosen);
    model_calls_free(&calls);
    return status;
}

static exit_status run_kernel(const invocation *call, cJSON *report)
{
    foreign judge;
    fleet host = {0};
    exit_status status = open_kernel(call, &judge);
    if (status == EXIT_PASSED && call->line->device) {
        status = fleet_create(&host, call->context, call->line->device, NULL);
    }
    if (status == EXIT_PASSED) {
        status = run_on(call, host.devices, &judge, report);
    }
    fleet_free(&host);
    foreign_close(&judge);
    return status;
}

static exit_status run_everywhere(const invocation *call, const selection *unused, fleet *group,
                                  cJSON *report)
{
    (void)unused;
    exit_status status = call->line->kernel.spec ? run_kernel(call, report) : EXIT_PASSED;
    text complaint = {0};
    text_add(&complaint, "%s", failure_message());
    for (size_t index = 0; index < group->device_count; index++) {
        fleet_device *on = &group->devices[index];
        exit_status own =
            fleet_device_has_target(group, on) ? run_on(call, on, NULL, report) : EXIT_PASSED;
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
