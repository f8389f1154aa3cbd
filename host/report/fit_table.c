#include "fleet/fleet.h"
#include "report/fit.h"

#include <inttypes.h>
#include <math.h>

typedef struct size_text {
    char string[32];
} size_text;

static size_text format_size(double bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double amount = bytes / 1024;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++) {
        amount /= 1024;
    }
    size_text out;
    (void)snprintf(out.string, sizeof out.string, "%.1f %s", amount, units[unit]);
    return out;
}

static void add_model(text *out, const fit_model *model)
{
    text_add(out,
             "Model:  %s, %" PRId64 " layers, %" PRId64 "/%" PRId64 " heads of %" PRId64
             ", %s%s, %s\n",
             model->name, model->layer_count, model->head_count, model->kv_head_count,
             model->head_size, element_type_of(model->dtype)->name,
             model->stored_as_f32 ? " (stored as f32; see --dtype)" : "",
             model->causal ? "causal" : "bidirectional");
    int64_t windowed = model_count_windowed_layers(model);
    if (windowed > 0) {
        text_add(out, "        %" PRId64 " layers have the window %d,%d\n", windowed,
                 (int)model->window_left, (int)model->window_right);
    }
    text_add(out,
             "        hidden %" PRId64 ", MLP %" PRId64 ", vocabulary %" PRId64
             ": about %.1f million parameters\n",
             model->hidden_size, model->intermediate_size, model->vocab_size,
             model_count_parameters(model) / 1e6);
}

static void add_setting(text *out, const fit_report *report)
{
    const fit_budget *budget = &report->budget;
    text_add(out, "Device: %s  %s, %s%s\n", report->device.id, report->device.name,
             report->device.driver, device_is_software(&report->device) ? " [software]" : "");
    add_model(out, &report->model);
    text_add(out, "Budget: %s, which is %s (%s) less a reserve of %s\n",
             format_size((double)budget->bytes).string,
             format_size((double)budget->limit_bytes).string, budget->limited_by,
             format_size((double)budget->reserve_bytes).string);
    if (report->reduced) {
        text_add(out,
                 "The shapes are reduced for a software device; see --shape and --full-size.\n");
    }
}

static void add_run(text *out, const fit_run *run)
{
    const microbatch_result *result = &run->result;
    text_add(out, "%6" PRId64 " %8" PRId64 "  %-9s |", run->request.shape.batch,
             run->request.shape.length, fit_run_mode(run));
    if (result->out_of_memory) {
        text_add(out, " out of memory: needs %-17s",
                 format_size((double)result->needed_bytes).string);
    } else {
        text_add(out, " %8.3f %11s %6s", result->seconds,
                 format_size((double)result->peak_bytes).string, result->finite ? "yes" : "NO");
        text_add(out, isnan(result->longest_submission_ms) ? "     unknown" : " %8.1f ms",
                 result->longest_submission_ms);
    }
    text_add(out, " | %11s | %s", format_size(estimate_total(fit_run_estimate(run))).string,
             fit_run_fits(run) ? "yes" : "no");
    text_add(out, "%s%s\n", result->out_of_memory ? ": " : "", result->reason);
}

void fit_add_advice(text *out, int64_t checkpoint_tokens)
{
    text_add(out, "Checkpoint activations above %" PRId64 " tokens a microbatch.%s\n",
             checkpoint_tokens, checkpoint_tokens == 0 ? " Not one token fits without." : "");
}

void fit_print(const fit_report *report, FILE *stream)
{
    text out = {0};
    add_setting(&out, report);
    text_add(&out, "\n%26s | %-38s | %11s |\n", "", "attention, measured", "the rest,");
    text_add(&out, "%6s %8s  %-9s | %8s %11s %6s %11s | %11s | %s\n", "batch", "length", "tensors",
             "seconds", "peak", "finite", "submission", "estimated", "fits");
    for (size_t index = 0; index < report->run_count; index++) {
        add_run(&out, &report->runs[index]);
    }
    text_add(&out, "\n%s", fit_is_finite(report) ? "" : "FAIL: a result held NaN or infinity.\n");
    if (fit_is_complete(report)) {
        fit_add_advice(&out, fit_checkpoint_tokens(report));
    }
    text_print(&out, stream);
}
