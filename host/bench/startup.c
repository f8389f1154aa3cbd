#include "bench/startup.h"

#include "fleet/fleet.h"
#include "isolation/worker.h"
#include "operation/trial.h"
#include "support/interrupt.h"
#include "support/leftovers.h"
#include "support/system.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

/* No API tells whether a driver keeps compiled programs, but each has a switch. */
typedef struct cache_switch {
    ak_api api; /* 0: both */
    const char *driver_glob;
    const char *variable;
    const char *off_values; /* each between spaces */
    const char *advice;
} cache_switch;

static const cache_switch switches[] = {
    {0, "*Mesa*", "MESA_SHADER_CACHE_DISABLE", " 1 true yes ", "MESA_SHADER_CACHE_DISABLE=1"},
    {0, "*rusticl*", "MESA_SHADER_CACHE_DISABLE", " 1 true yes ", "MESA_SHADER_CACHE_DISABLE=1"},
    {AK_API_OPENCL, "Portable Computing*", "POCL_KERNEL_CACHE", " 0 ", "POCL_KERNEL_CACHE=0"},
    {AK_API_VULKAN, "NVIDIA*", "__GL_SHADER_DISK_CACHE", " 0 ", "__GL_SHADER_DISK_CACHE=0"},
    {AK_API_OPENCL, "NVIDIA*", "CUDA_CACHE_DISABLE", " 1 ", "CUDA_CACHE_DISABLE=1"},
};

void startup_find_driver_cache(startup *result, const ak_device_info *device)
{
    result->driver_cache = "unknown";
    for (const cache_switch *row = switches; row < switches + COUNT_OF(switches); row++) {
        if ((!row->api || row->api == device->api) &&
            glob_matches(row->driver_glob, device->driver)) {
            const char *value = getenv(row->variable);
            char word[32];
            (void)snprintf(word, sizeof word, " %.20s ", value ? value : "");
            result->driver_cache = strstr(row->off_values, word) ? "off" : "on";
            result->driver_cache_switch = row->advice;
        }
    }
}

static double lap_ms(double *start)
{
    double before = *start;
    *start = system_seconds();
    return (*start - before) * 1e3;
}

static ak_status time_first_result(startup_run *times, const problem *subject, fleet_device *on,
                                   const ak_plan_options *options)
{
    ak_plan *plan = NULL;
    trial run = {0};
    double start = system_seconds();
    ak_status status =
        noting_failure(subject->operation->plan(subject, on->device, options, &plan));
    times->plan_ms = lap_ms(&start);
    THEN(status, trial_open(&run, subject, on->device, options));
    THEN(status, trial_upload(&run));
    (void)lap_ms(&start);
    THEN(status, trial_execute(&run, on->stream));
    times->first_call_ms = lap_ms(&start);
    trial_close(&run);
    ak_plan_destroy(plan);
    return status;
}

static bool start_once(startup_run *times, const problem *subject, const ak_device_info *device,
                       const ak_context_params *params, const ak_plan_options *options)
{
    fleet_device on = {.info = *device};
    ak_context *context = NULL;
    ak_cache_info cache = {.struct_size = sizeof cache};
    double start = system_seconds();
    ak_status status = noting_failure(ak_context_create(params, &context));
    THEN(status, fleet_open_device(context, &on));
    times->open_ms = lap_ms(&start);
    THEN(status, time_first_result(times, subject, &on, options));
    THEN(status, noting_failure(ak_cache_get_info(context, &cache)));
    times->compiled_count = cache.compiled;
    fleet_close_device(&on);
    ak_context_destroy(context);
    return status == AK_OK;
}

static void remove_cache(void *directory)
{
    leftovers_remove_folder(directory);
}

bool startup_measure(startup *result, const problem *subject, const ak_device_info *device,
                     const ak_context_params *context_params, const ak_plan_options *options)
{
    char directory[4096];
    undo removal = {.run = remove_cache, .user = directory};
    interrupt_hold();
    bool is_made = system_make_temporary_directory(directory, sizeof directory);
    if (is_made) {
        worker_note_folder(directory);
        interrupt_push(&removal);
    }
    interrupt_release();
    if (!is_made) {
        return false;
    }
    ak_context_params params = *context_params;
    params.cache_dir = directory;
    bool measured = start_once(&result->cold, subject, device, &params, options) &&
                    start_once(&result->warm, subject, device, &params, options);
    remove_cache(directory);
    interrupt_pop(&removal);
    worker_note_folder(NULL);
    return measured;
}
