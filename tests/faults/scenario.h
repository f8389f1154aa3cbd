/* Short uses of the library that between them reach all of its interface. */
#ifndef TESTS_FAULTS_SCENARIO_H
#define TESTS_FAULTS_SCENARIO_H

#include "faults/app.h"

typedef struct scenario {
    const char *name;
    /* Only this meets faults. It must be able to follow a failed run of its own. */
    ak_status (*run)(app *self);
    /* Optional, once: what it makes is kept through every N. */
    ak_status (*prepare)(app *self);
    /* Optional, before each N. */
    ak_status (*reset)(app *self);
    const char *workload; /* default: softmax */
    const char *api;      /* default: both */
    bool starts_cold;     /* with an empty cache */
    bool resets_twice;    /* also before the run that follows the fault */
} scenario;

/* Each ends with a NULL name. */
extern const scenario host_scenarios[], device_scenarios[];

/* These import what is in the application's `lender`. */
ak_status scenario_import_vulkan(app *self);
ak_status scenario_import_opencl(app *self);

#endif
