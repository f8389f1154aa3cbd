#include "fit/fit.h"

#include "fleet/fleet.h"
#include "support/system.h"

#include <math.h>
#include <string.h>

enum {
    DEFAULT_RESERVE_DIVISOR = 20,
    /* Of the host's available memory, whatever the options say: for this process and the rest. */
    HOST_MARGIN_DIVISOR = 10,
    HOST_MARGIN_BYTES = 256 << 20
};

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

fit_budget fit_budget_of(const ak_device_info *device, const fit_settings *settings,
                         uint64_t available_bytes)
{
    fit_budget budget = {.limit_bytes = device->memory_bytes, .limited_by = "the device's memory"};
    if (settings->memory_limit.set && settings->memory_limit.value <= budget.limit_bytes) {
        budget.limit_bytes = settings->memory_limit.value;
        budget.limited_by = "--memory-limit";
    }
    uint64_t spare =
        less(available_bytes, available_bytes / HOST_MARGIN_DIVISOR + HOST_MARGIN_BYTES);
    bool shares_memory = (device->flags & AK_DEVICE_UNIFIED_MEMORY) || device_is_software(device);
    if (shares_memory && spare < budget.limit_bytes) {
        budget.limit_bytes = spare;
        budget.limited_by = "the host's available memory";
    }
    budget.reserve_bytes = settings->reserve.set ? settings->reserve.value
                                                 : budget.limit_bytes / DEFAULT_RESERVE_DIVISOR;
    budget.bytes = less(budget.limit_bytes, budget.reserve_bytes);
    return budget;
}

void fit_choose_shapes(fit_report *report, bool full_size)
{
    static const microbatch real[] = {{128, 512}, {1, 65536}, {4, 16384}};
    static const microbatch reduced[COUNT_OF(real)] = {{4, 20}, {1, 80}, {2, 40}};
    if (report->settings.shape_count == 0) {
        report->reduced = device_is_software(&report->device) && !full_size;
        memcpy(report->settings.shapes, report->reduced ? reduced : real, sizeof real);
        report->settings.shape_count = COUNT_OF(real);
    }
}

static fit_budget budget_now(const fit_report *report)
{
    return fit_budget_of(&report->device, &report->settings, system_available_memory_bytes());
}

ak_status fit_run_all(fit_report *report, ak_device *device,
                      void (*progress)(const char *stage, size_t done, size_t total,
                                       const char *name))
{
    report->budget = budget_now(report);
    ak_status status = AK_OK;
    while (!fit_is_complete(report) && status == AK_OK) {
        /* Other programs may have taken shared memory meanwhile. */
        fit_budget now = budget_now(report);
        report->budget = now.bytes < report->budget.bytes ? now : report->budget;
        fit_run *run = &report->runs[report->run_count];
        run->request = (microbatch_request){.model = &report->model,
                                            .shape = report->settings.shapes[report->run_count / 2],
                                            .recomputes = report->run_count % 2 == 1,
                                            .variant = report->settings.variant,
                                            .budget_bytes = report->budget.bytes};
        if (progress) {
            progress("running", report->run_count, 2 * report->settings.shape_count,
                     fit_run_mode(run));
        }
        status = microbatch_run(device, &run->request, &run->result);
        report->run_count += status == AK_OK;
    }
    return status;
}

int64_t fit_run_tokens(const fit_run *run)
{
    return run->request.shape.batch * run->request.shape.length;
}

const char *fit_run_mode(const fit_run *run)
{
    return run->request.recomputes ? "recompute" : "keep";
}

memory_estimate fit_run_estimate(const fit_run *run)
{
    return model_estimate(run->request.model, fit_run_tokens(run), run->request.recomputes);
}

bool fit_run_fits(const fit_run *run)
{
    return !run->result.out_of_memory &&
           (double)run->result.peak_bytes + estimate_total(fit_run_estimate(run)) <=
               (double)run->result.room_bytes;
}

bool fit_is_complete(const fit_report *report)
{
    return report->run_count == 2 * report->settings.shape_count;
}

bool fit_is_finite(const fit_report *report)
{
    bool finite = true;
    for (const fit_run *run = report->runs; run < report->runs + report->run_count; run++) {
        finite &= run->result.out_of_memory || run->result.finite;
    }
    return finite;
}

/* Memory is linear in the tokens, so each run that keeps its tensors gives an answer. */
static double most_tokens(const fit_report *report, const fit_run *run, uint64_t room_bytes)
{
    const microbatch_result *result = &run->result;
    memory_estimate estimate = fit_run_estimate(run);
    double tokens = (double)fit_run_tokens(run);
    double attention = (double)(result->out_of_memory ? result->needed_bytes : result->peak_bytes);
    double fixed = estimate.state_bytes + (double)result->workspace_bytes;
    double growing = attention + estimate_total(estimate) - fixed;
    return fmin(tokens * ((double)room_bytes - fixed) / growing,
                tokens * (double)report->device.max_allocation_bytes /
                    (double)result->largest_tensor_bytes);
}

int64_t fit_checkpoint_tokens(const fit_report *report)
{
    const fit_run *end = report->runs + report->run_count;
    uint64_t room_bytes = UINT64_MAX;
    for (const fit_run *run = report->runs; run < end; run++) {
        room_bytes = run->result.room_bytes < room_bytes ? run->result.room_bytes : room_bytes;
    }
    double tokens = INFINITY;
    for (const fit_run *run = report->runs; run < end; run++) {
        tokens =
            run->request.recomputes ? tokens : fmin(tokens, most_tokens(report, run, room_bytes));
    }
    return (int64_t)fmax(tokens, 0);
}
