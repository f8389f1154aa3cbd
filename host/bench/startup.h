/* The time to a first result, with the library's cache empty and then full. */
#ifndef HOST_BENCH_STARTUP_H
#define HOST_BENCH_STARTUP_H

#include "operation/problem.h"

typedef struct startup_run {
    double open_ms; /* the context, the device and a stream */
    double plan_ms;
    double first_call_ms; /* some drivers compile only now */
    uint64_t compiled_count;
} startup_run;

typedef struct startup {
    startup_run cold, warm;
    const char *driver_cache;        /* the driver's own: "on", "off" or "unknown" */
    const char *driver_cache_switch; /* the setting that turns it off; NULL when unknown */
} startup;

/* Sets the two strings. */
void startup_find_driver_cache(startup *result, const ak_device_info *device);

/* Sets the two runs. Uses contexts and a cache directory of its own. Call it before anything else
 * is compiled. */
bool startup_measure(startup *result, const problem *subject, const ak_device_info *device,
                     const ak_context_params *context_params, const ak_plan_options *options);

#endif
