#include "timing/baseline.h"

#include <stdio.h>

const char *baseline_status_name(baseline_status status)
{
    static const char *const names[BASELINE_STATUS_COUNT] = {
        "none", "pass", "skipped", "out of memory", "unavailable", "failed"};
    return names[status];
}

baseline_status baseline_status_of(ak_status status)
{
    switch (status) {
    case AK_OK:
        return BASELINE_READY;
    case AK_ERROR_OUT_OF_MEMORY:
        return BASELINE_TOO_LARGE;
    case AK_ERROR_UNSUPPORTED:
        return BASELINE_UNAVAILABLE;
    default:
        return BASELINE_FAILED;
    }
}

void baseline_open(baseline *plain, const prepared_case *prepared, const fleet_device *on,
                   bool skips)
{
    const case_builder *builder = prepared->row->builder;
    baseline_outcome *outcome = &plain->outcome;
    *plain =
        (baseline){.outcome = {.status = builder->open_baseline ? BASELINE_SKIPPED : BASELINE_NONE,
                               .time = timing_none()}};
    if (!builder->open_baseline || skips) {
        return;
    }
    uint64_t held_bytes = memory_watch_start(on->device);
    builder->open_baseline(plain, prepared, on);
    if (outcome->status == BASELINE_READY) {
        outcome->peak_bytes = memory_watch_peak(on->device, held_bytes);
        return;
    }
    (void)snprintf(outcome->reason, sizeof outcome->reason, "%s", failure_message());
    outcome->peak_bytes = outcome->status == BASELINE_TOO_LARGE ? outcome->peak_bytes : 0;
    baseline_close(plain);
}

void baseline_close(baseline *plain)
{
    if (plain->close) {
        plain->close(plain->runner.user);
    }
    plain->close = NULL;
}

uint64_t memory_watch_start(ak_device *device)
{
    ak_device_stats stats = {.struct_size = sizeof stats};
    (void)ak_device_reset_peak(device);
    (void)ak_device_get_stats(device, &stats);
    return stats.allocated_bytes;
}

uint64_t memory_watch_peak(ak_device *device, uint64_t held_bytes)
{
    ak_device_stats stats = {.struct_size = sizeof stats};
    (void)ak_device_get_stats(device, &stats);
    return stats.peak_allocated_bytes - held_bytes;
}
