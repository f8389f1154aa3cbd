/* An application of the library: what it holds, what it has been told, and its usual steps. */
#ifndef TESTS_FAULTS_APP_H
#define TESTS_FAULTS_APP_H

#include <attnkit/tuning.h>
#include <attnkit/vulkan.h>

#include "faults/fault.h"
#include "faults/workload.h"
#include "support/scratch.h"

enum {
    TOLD_BYTES = 8192
};

typedef struct app_handles {
    ak_context *context;
    ak_device *device;
    ak_plan *plans[WORKLOAD_MAX_PLANS];
    ak_buffer *buffer;
    ak_stream *stream;
    ak_candidate_list *candidates;
    ak_ceiling *ceiling;
    ak_vulkan_features *features;
} app_handles;

typedef struct app {
    scratch *place; /* which holds cache/, devices.json and tuning.json, and counts warnings */
    const workload *work;
    app_handles own;
    /* What the application made before it met attnkit, to import from. It borrows the library's
     * code to make them. */
    app_handles lender;
    /* All that the library said and that a fault must not change without a warning. */
    char told[TOLD_BYTES];
} app;

/* "vulkan" or "opencl". */
extern const char *app_api;

/* A call of the library. A message that is left from an earlier one cannot pass for its own. */
#define STEP(call) AK_TRY((ak_set_error("%s", ""), call))

void app_tell(app *self, const char *format, ...) AK_PRINTF(2);

/* Each of these makes what is missing, and what that needs. */
ak_status app_create_context(app *self);
ak_status app_open_device(app *self);
ak_status app_plan(app *self);
ak_status app_create_buffer(app *self);
ak_status app_create_stream(app *self);

/* Reads the buffer, and complains of a wrong answer. */
ak_status app_check_answer(app *self);

/* All of the above, around one call of the workload. */
ak_status app_compute(app *self);

/* Destroys the handles that `kept` does not have too. NULL keeps none. */
void app_release(app_handles *handles, const app_handles *kept);

/* Visits the files of the cache whose names end so, or just counts them if `visit` is NULL. */
unsigned app_visit_cache(app *self, const char *suffix, void (*visit)(const char *path));
void app_empty_cache(app *self);

/* Removes the temporary files in the directory and its cache, and counts them. */
unsigned app_remove_temporaries(app *self);

/* The tests in this folder's files. Each gives the number of failures. */
int run_sweeps(const char *pattern);
int run_cache_tests(void);
int run_memory_tests(void);

#endif
