/* Whether microbatches fit: the budget, the runs, and the token count above which to checkpoint. */
#ifndef HOST_FIT_FIT_H
#define HOST_FIT_FIT_H

#include "fit/microbatch.h"

enum {
    MAX_FIT_SHAPES = 16
};

typedef struct optional_bytes {
    bool set;
    uint64_t value;
} optional_bytes;

typedef struct fit_settings {
    microbatch shapes[MAX_FIT_SHAPES];
    size_t shape_count;
    optional_bytes memory_limit, reserve;
    const char *variant;
    /* What else steers the library's choice of kernels. The files count by their contents. */
    const char *disabled;
    char devices_checksum[9], tuning_checksum[9]; /* "" without such a file */
} fit_settings;

typedef struct fit_budget {
    uint64_t limit_bytes;
    const char *limited_by;
    uint64_t reserve_bytes;
    uint64_t bytes; /* the limit less the reserve */
} fit_budget;

/* `available_bytes` is what the host can give without swapping. */
fit_budget fit_budget_of(const ak_device_info *device, const fit_settings *settings,
                         uint64_t available_bytes);

typedef struct fit_run {
    microbatch_request request;
    microbatch_result result;
} fit_run;

typedef struct fit_report {
    fit_model model;
    fit_settings settings;
    ak_device_info device;
    bool reduced; /* the default shapes were made smaller for a software device */
    fit_budget budget;
    fit_run runs[2 * MAX_FIT_SHAPES];
    size_t run_count;
} fit_report;

/* Without shapes of the user's, takes the defaults. */
void fit_choose_shapes(fit_report *report, bool full_size);

/* Runs every shape both ways, and stops at the first error. `progress` may be NULL. */
ak_status fit_run_all(fit_report *report, ak_device *device,
                      void (*progress)(const char *stage, size_t done, size_t total,
                                       const char *name));

int64_t fit_run_tokens(const fit_run *run);
const char *fit_run_mode(const fit_run *run);
memory_estimate fit_run_estimate(const fit_run *run);

/* Whether the measured peak and the estimate together are within the budget. */
bool fit_run_fits(const fit_run *run);

bool fit_is_complete(const fit_report *report);
bool fit_is_finite(const fit_report *report);

/* The most tokens that fit with every layer's tensors kept. The report must be complete. */
int64_t fit_checkpoint_tokens(const fit_report *report);

#endif
