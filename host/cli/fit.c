#include "report/fit.h"
#include "cli/commands.h"

#include <attnkit/tuning.h>

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* Leaves `digits` alone when there is no such file. `path` may be NULL. */
static void take_checksum(const char *path, char *digits, size_t capacity)
{
    uint64_t size_bytes = 0;
    FILE *file = path ? system_open_file(path, &size_bytes) : NULL;
    if (!file) {
        return;
    }
    uint8_t bytes[4096];
    unsigned long sum = 0;
    for (size_t count = sizeof bytes; count == sizeof bytes;) {
        count = fread(bytes, 1, sizeof bytes, file);
        sum = crc32_z(sum, bytes, count);
    }
    (void)fclose(file);
    (void)snprintf(digits, capacity, "%08lx", sum);
}

static void note_choice_of_kernels(const invocation *call, fit_settings *settings)
{
    const command_line *line = call->line;
    char tuning_path[4096];
    settings->variant = line->variant;
    settings->disabled = line->disabled.bytes;
    take_checksum(call->context_params.devices_file, settings->devices_checksum,
                  sizeof settings->devices_checksum);
    if (ak_tuning_get_path(tuning_path, sizeof tuning_path) == AK_OK) {
        take_checksum(tuning_path, settings->tuning_checksum, sizeof settings->tuning_checksum);
    }
}

static bool read_question(const invocation *call, fit_report *report)
{
    const command_line *line = call->line;
    const fit_settings *settings = &line->fit.settings;
    model_options options = line->fit.model;
    if (line->fit.resume && (!line->json || strcmp(line->json, "-") == 0)) {
        return FAIL("--resume needs --json FILE, the report to look at");
    }
    if (line->tunables) {
        return FAIL("fit takes no option --tunables: its two passes have different ones");
    }
    if (settings->memory_limit.set && settings->reserve.value >= settings->memory_limit.value) {
        return FAIL("--memory-limit must be more than %s",
                    settings->reserve.set ? "--reserve" : "0");
    }
    report->settings = *settings;
    note_choice_of_kernels(call, &report->settings);
    options.kv_heads = line->kv_heads;
    return take_shape_heads(&line->fit, &options) && fit_model_create(&report->model, &options);
}

static bool resume(const invocation *call, const fit_report *report, exit_status *status)
{
    fit_answer answer;
    text out = {0};
    bool answered = fit_read_answer(report, call->line->json, &answer);
    if (answered) {
        text_add(&out, "%s is complete for this device and model, so nothing was run.\n%s",
                 call->line->json, answer.finite ? "" : "FAIL: a result held NaN or infinity.\n");
        fit_add_advice(&out, answer.checkpoint_tokens, answer.shortfall);
        *status = answer.finite ? EXIT_PASSED : EXIT_WRONG_NUMBERS;
    } else {
        text_add(&out, "Not resuming from %s: %s.\n", call->line->json, failure_message());
    }
    text_print(&out, call->prose);
    return answered;
}

static exit_status run_and_report(const invocation *call, ak_device *device, fit_report *report)
{
    ak_status ran = fit_run_all(report, device, call->line->verbose ? NULL : progress_show);
    progress_clear();
    exit_status status = fit_is_finite(report) ? EXIT_PASSED : EXIT_WRONG_NUMBERS;
    if (ran != AK_OK) {
        status = complain(exit_status_of(ran));
    }
    if (report->run_count == 0) {
        return status;
    }
    fit_print(report, call->prose);
    ak_cache_info cache = {.struct_size = sizeof cache};
    if (call->line->json && (noting_failure(ak_cache_get_info(call->context, &cache)) != AK_OK ||
                             !fit_write_json(report, &cache, call->line->json))) {
        status = complain(status == EXIT_PASSED ? EXIT_BAD_INPUT : status);
    }
    return status;
}

static exit_status answer_question(const invocation *call, fit_report *report)
{
    ak_device *device = NULL;
    report->device.struct_size = sizeof report->device;
    ak_status opened = ak_device_open(call->context, call->line->device, &device);
    opened = opened == AK_OK ? ak_device_get_info(device, &report->device) : opened;
    exit_status status = exit_status_of(noting_failure(opened));
    if (opened == AK_OK) {
        fit_choose_shapes(report, call->line->full_size);
        if (!call->line->fit.resume || !resume(call, report, &status)) {
            status = run_and_report(call, device, report);
        }
    } else {
        (void)complain(status);
    }
    ak_device_close(device);
    return status;
}

exit_status command_fit(const invocation *call)
{
    fit_report *report = allocate(1, sizeof *report);
    exit_status status =
        read_question(call, report) ? answer_question(call, report) : complain(EXIT_BAD_INPUT);
    free(report);
    return status;
}
