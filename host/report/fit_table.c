#include "fleet/fleet.h"
#include "report/fit.h"
#include "report/table.h"

#include <inttypes.h>
#include <math.h>

static void add_model(text *out, const fit_model *trained)
{
    const model *is = &trained->is;
    text_add(out, "Model:  %s, %" PRId64 " layers, %s%s\n", is->name, is->block_count,
             element_type_of(trained->dtype)->name,
             trained->stored_as_f32 ? " (stored as f32; see --dtype)" : "");
    for (const layer_kind *kind = is->kinds; kind < is->kinds + is->kind_count; kind++) {
        mixer summary = mixer_as_trained(&kind->is);
        text_add(out, "        %" PRId64 " ", kind->count);
        if (summary.type == MIXER_RECURRENT) {
            text_add(out, "recurrent, which are not run, and whose saved tensors are left out\n");
            continue;
        }
        text_add(out, "with %d/%d heads of %d, %s", (int)summary.heads, (int)summary.kv_heads,
                 (int)summary.head_size, summary.causal ? "causal" : "bidirectional");
        if (mixer_has_window(&summary)) {
            text_add(out, ", window %d,%d", (int)summary.window_left, (int)summary.window_right);
        } else if (summary.chunk) {
            text_add(out, ", in chunks of %d", (int)summary.chunk);
        }
        text_add(out, "%s\n", summary.cross ? ", across to a source of the same length" : "");
    }
    text_add(out,
             "        hidden %" PRId64 ", MLP %" PRId64 ", vocabulary %" PRId64
             ": about %.1f million parameters\n",
             is->hidden_size, is->intermediate_size, is->vocab_size, is->parameters / 1e6);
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

void fit_add_shortfall(text *out, const fit_report *report)
{
    const fit_run *least = NULL;
    for (const fit_run *run = report->runs; run < report->runs + report->run_count; run++) {
        if (fit_run_fits(run)) {
            return;
        }
        least = !least || fit_run_tokens(run) <= fit_run_tokens(least) ? run : least;
    }
    if (!least) {
        return;
    }
    memory_estimate estimate = fit_run_estimate(least);
    double room = (double)least->result.room_bytes;
    if (estimate.state_bytes > room) {
        text_add(out,
                 "Nothing fits, even with checkpointing: the weights, their gradients and the "
                 "optimiser's moments alone take %s, and there is room for %s.",
                 format_size(estimate.state_bytes).string, format_size(room).string);
        return;
    }
    text_add(out,
             "None of these microbatches fits, even with checkpointing. With %" PRId64
             " tokens, attention takes %s, other activations %s, the logits %s, and the weights "
             "with their gradients and moments %s; there is room for %s%s%s.",
             fit_run_tokens(least), format_size((double)least->result.needed_bytes).string,
             format_size(estimate.activation_bytes).string,
             format_size(estimate.logit_bytes).string, format_size(estimate.state_bytes).string,
             format_size(room).string, least->result.out_of_memory ? ", and " : "",
             least->result.reason);
}

void fit_add_advice(text *out, int64_t checkpoint_tokens, const char *shortfall)
{
    text_add(out, "%s%s", shortfall, *shortfall ? "\n" : "");
    if (checkpoint_tokens > 0 || !*shortfall) {
        text_add(out, "Checkpoint activations above %" PRId64 " tokens a microbatch.%s\n",
                 checkpoint_tokens, checkpoint_tokens == 0 ? " Not one token fits without." : "");
    }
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
        text shortfall = {0};
        fit_add_shortfall(&shortfall, report);
        fit_add_advice(&out, fit_checkpoint_tokens(report), text_string(&shortfall));
        text_free(&shortfall);
    }
    text_print(&out, stream);
}
