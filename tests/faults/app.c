#include "faults/app.h"

#include <stdlib.h>

const char *app_api;

void app_tell(app *self, const char *format, ...)
{
    const size_t used = strlen(self->told);
    va_list values;
    va_start(values, format);
    if ((size_t)vsnprintf(self->told + used, TOLD_BYTES - used, format, values) >=
        TOLD_BYTES - used)
        fault_complain("the application is told more than it can keep");
    va_end(values);
}

/* The path stays in the scratch place until the next one is asked for. */
static const char *existing(scratch *place, const char *name)
{
    ak_file_info info;
    fault_pause();
    const bool exists = ak_file_inspect(scratch_path(place, name), &info);
    fault_resume();
    return exists ? place->path : NULL;
}

ak_status app_create_context(app *self)
{
    if (self->own.context)
        return AK_OK;
    char cache[AK_PATH_BYTES];
    STEP(ak_path_join(cache, self->place->directory, "cache"));
    setenv("ATTNKIT_TUNING_FILE", scratch_path(self->place, "tuning.json"), 1);
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE,
                                      .cache_dir = cache,
                                      .devices_file = existing(self->place, "devices.json"),
                                      .log = self->place->logger.callback,
                                      .log_user = self->place,
                                      .timeout_ms = FAULT_TIMEOUT_NS / 1000000};
    STEP(ak_context_create(&params, &self->own.context));
    return AK_OK;
}

ak_status app_open_device(app *self)
{
    AK_TRY(app_create_context(self));
    char id[32];
    snprintf(id, sizeof id, "%s:0", app_api);
    if (!self->own.device)
        STEP(ak_device_open(self->own.context, id, &self->own.device));
    return AK_OK;
}

ak_status app_plan(app *self)
{
    AK_TRY(app_open_device(self));
    if (!self->own.plans[0])
        STEP(self->work->plan(self->own.device, self->own.plans));
    for (size_t index = 0; index < WORKLOAD_MAX_PLANS && self->own.plans[index]; index++) {
        ak_plan_info info = {.struct_size = sizeof info};
        STEP(ak_plan_get_info(self->own.plans[index], &info));
        app_tell(self, "%s with %s\n", info.variant, info.tunables);
    }
    return AK_OK;
}

ak_status app_create_buffer(app *self)
{
    AK_TRY(app_open_device(self));
    const ak_buffer_params params = {.struct_size = sizeof params,
                                     .flags = AK_BUFFER_MAPPABLE,
                                     .size_bytes = WORKLOAD_BYTES,
                                     .data = workload_start()};
    if (!self->own.buffer)
        STEP(ak_buffer_create(self->own.device, &params, &self->own.buffer));
    return AK_OK;
}

ak_status app_create_stream(app *self)
{
    AK_TRY(app_open_device(self));
    if (!self->own.stream)
        STEP(ak_stream_create(self->own.device, NULL, &self->own.stream));
    return AK_OK;
}

ak_status app_check_answer(app *self)
{
    static char contents[WORKLOAD_BYTES];
    memcpy(contents, workload_start(), sizeof contents);
    STEP(ak_buffer_read(self->own.buffer, 0, contents, sizeof contents));
    if (!workload_is_right(self->work, contents))
        fault_complain("the answer is wrong");
    return AK_OK;
}

ak_status app_compute(app *self)
{
    AK_TRY(app_plan(self));
    AK_TRY(app_create_buffer(self));
    AK_TRY(app_create_stream(self));
    STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
    STEP(ak_stream_finish(self->own.stream));
    return app_check_answer(self);
}

#define RELEASE(field, destroy)          \
    if (handles->field != kept->field) { \
        destroy(handles->field);         \
        handles->field = NULL;           \
    }

void app_release(app_handles *handles, const app_handles *kept)
{
    static const app_handles none;
    kept = kept ? kept : &none;
    RELEASE(stream, ak_stream_destroy)
    RELEASE(buffer, ak_buffer_destroy)
    RELEASE(ceiling, ak_ceiling_destroy)
    RELEASE(candidates, ak_candidate_list_destroy)
    for (size_t index = 0; index < WORKLOAD_MAX_PLANS; index++)
        RELEASE(plans[index], ak_plan_destroy)
    RELEASE(device, ak_device_close)
    RELEASE(features, ak_vulkan_features_destroy)
    RELEASE(context, ak_context_destroy)
}

/* ---- Its files ---- */

typedef struct search {
    const char *directory, *suffix;
    void (*visit)(const char *path);
    unsigned count;
} search;

static ak_status visit_name(void *user, const char *name)
{
    search *state = user;
    const char *suffix = strrchr(name, '.');
    char path[AK_PATH_BYTES];
    if (!suffix || strcmp(suffix, state->suffix) != 0)
        return AK_OK;
    AK_TRY(ak_path_join(path, state->directory, name));
    if (state->visit)
        state->visit(path);
    state->count++;
    return AK_OK;
}

static unsigned visit_files(const char *directory, const char *suffix, void (*visit)(const char *))
{
    search state = {directory, suffix, visit, 0};
    ak_file_info info;
    if (ak_file_inspect(directory, &info))
        expect_ok(ak_directory_list(directory, visit_name, &state));
    return state.count;
}

unsigned app_visit_cache(app *self, const char *suffix, void (*visit)(const char *path))
{
    return visit_files(scratch_path(self->place, "cache"), suffix, visit);
}

static void remove_file(const char *path)
{
    expect_ok(ak_file_remove(path));
}

void app_empty_cache(app *self)
{
    app_visit_cache(self, ".akc", remove_file);
}

unsigned app_remove_temporaries(app *self)
{
    return app_visit_cache(self, AK_TEMPORARY_SUFFIX, remove_file) +
           visit_files(self->place->directory, AK_TEMPORARY_SUFFIX, remove_file);
}
