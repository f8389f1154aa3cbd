/* The plain way to compute a case on the same device, checked and ready to be timed. */
#ifndef HOST_TIMING_BASELINE_H
#define HOST_TIMING_BASELINE_H

#include "cases/prepared.h"
#include "timing/timing.h"

typedef enum baseline_status {
    BASELINE_NONE, /* the operation has none */
    BASELINE_READY,
    BASELINE_SKIPPED,
    BASELINE_TOO_LARGE,   /* it does not fit in the device's memory */
    BASELINE_UNAVAILABLE, /* a library is missing, or it cannot express the case */
    BASELINE_FAILED,
    BASELINE_STATUS_COUNT
} baseline_status;

/* As reports spell it. */
const char *baseline_status_name(baseline_status status);
baseline_status baseline_status_of(ak_status status);

typedef struct baseline_outcome {
    baseline_status status;
    char name[128];
    char reason[512];
    uint64_t peak_bytes; /* when it is too large, what it would need */
    timing time;
} baseline_outcome;

/* Starts zeroed. */
typedef struct baseline {
    baseline_outcome outcome;
    contender runner;
    void (*close)(void *user); /* releases runner.user; may be NULL */
} baseline;

/* Call baseline_close in any event. */
void baseline_open(baseline *plain, const prepared_case *prepared, const fleet_device *on,
                   bool skips);
void baseline_close(baseline *plain);

/* Gives what the device's allocator holds now, and then the most that it has held beyond that. */
uint64_t memory_watch_start(ak_device *device);
uint64_t memory_watch_peak(ak_device *device, uint64_t held_bytes);

#endif
