/* Contexts, lists and files. Those that need no driver run under one API only. */
#include <attnkit/offline.h>
#include <unistd.h>

#include "device/context.h"
#include "faults/scenario.h"

#define FILE_OF(entries) "{\"schema\": 1, \"entries\": [" entries "]}\n"
#define ENTRY(name, rest) "{\"name\": \"" name "\", \"source\": \"estimated\", " rest "}"

static const char users_tuning[] = FILE_OF(
    ENTRY("by hand", "\"gflops\": 3, \"tunings\": [{\"operation\": \"softmax\", \"variant\": "
                     "\"portable\", \"values\": {\"threads\": 32}}]"));

static ak_status write_files(app *self)
{
    scratch_write(self->place, "tuning.json", users_tuning);
    scratch_write(self->place, "devices.json", FILE_OF(ENTRY("mine", "\"compute_units\": 7")));
    return AK_OK;
}

/* ---- Contexts ---- */

static ak_status open_offline(app *self, const char *record)
{
    const ak_offline_params params = {.struct_size = sizeof params, .record = record};
    AK_TRY(app_create_context(self));
    if (!self->own.device)
        STEP(ak_device_open_offline(self->own.context, &params, &self->own.device));
    return AK_OK;
}

/* A file that was passed over would show in the device's profile. */
static ak_status read_both_files(app *self)
{
    AK_TRY(open_offline(self, "gfx1151"));
    const ak_profile *profile = &self->own.device->target.profile;
    app_tell(self, "%s: %u gflops, %u tunings\n", profile->name, profile->gflops,
             profile->tuning_count);
    /* A context that could not read the tuning stays without it, and the next one tries again. */
    if (self->place->warning_count > 0)
        app_release(&self->own, NULL);
    return AK_OK;
}

static ak_status record_offline(app *self, const char *record)
{
    const ak_buffer_params params = {.struct_size = sizeof params, .size_bytes = WORKLOAD_BYTES};
    AK_TRY(open_offline(self, record));
    AK_TRY(app_plan(self));
    AK_TRY(app_create_stream(self));
    STEP(ak_buffer_create(self->own.device, &params, &self->own.buffer));
    STEP(self->work->run(self->own.stream, self->own.plans, self->own.buffer));
    return AK_OK;
}

static ak_status record_for_opencl(app *self)
{
    return record_offline(self, "gfx1151");
}

static ak_status record_for_vulkan(app *self)
{
    return record_offline(self, "gfx1151-vulkan");
}

/* ---- Listing and choosing ---- */

static ak_status tell_device(app *self, uint32_t index, ak_api api)
{
    ak_context *context = self->own.context;
    ak_device_info info = {.struct_size = sizeof info};
    uint32_t count = 0;
    STEP(ak_context_get_device_info(context, index, &info));
    if (info.api != (uint32_t)api)
        return AK_OK;
    app_tell(self, "%s %s, %s: kind %u, flags %u, %u units, %u threads, %u bytes, %s\n", info.id,
             info.name, info.driver, info.kind, info.flags, info.compute_units,
             info.max_group_threads, (unsigned)info.local_memory_bytes,
             info.unusable_reason ? info.unusable_reason : "usable");
    STEP(ak_context_count_variants(context, index, AK_OP_ATTENTION, &count));
    for (uint32_t variant = 0; variant < count; variant++) {
        ak_variant_info about = {.struct_size = sizeof about};
        STEP(ak_context_get_variant_info(context, index, AK_OP_ATTENTION, variant, &about));
        app_tell(self, "%s: %s\n", about.name, about.unavailable_reason ? "no" : "yes");
    }
    return AK_OK;
}

static ak_status list_devices(app *self)
{
    uint32_t count = 0, best = 0;
    AK_TRY(app_create_context(self));
    STEP(ak_context_count_devices(self->own.context, &count));
    /* An API that is loaded late comes last in the list. */
    for (ak_api api = AK_API_VULKAN; api <= AK_API_OPENCL; api++)
        for (uint32_t index = 0; index < count; index++)
            AK_TRY(tell_device(self, index, api));
    STEP(ak_context_select_devices(self->own.context, "all", &best, 1, &count));
    app_tell(self, "%u are usable\n", count);
    return AK_OK;
}

/* As on gfx1151, OpenCL must first prove a variant and pass a self-test. */
static ak_status prefer_opencl(app *self)
{
    uint32_t count = 0;
    scratch_write(
        self->place, "devices.json",
        FILE_OF(ENTRY("preferring", "\"match\": {\"api\": \"opencl\"}, \"preferred_api\": "
                                    "\"opencl\", \"preference_needs\": \"cpu\"")));
    AK_TRY(app_create_context(self));
    return ak_context_count_devices(self->own.context, &count);
}

static ak_status open_the_best(app *self)
{
    ak_device_info info = {.struct_size = sizeof info};
    AK_TRY(app_create_context(self));
    ak_device_close(self->own.device);
    STEP(ak_device_open(self->own.context, "auto", &self->own.device));
    STEP(ak_device_get_info(self->own.device, &info));
    app_tell(self, "%s: %s\n", info.id, info.choice_reason);
    return AK_OK;
}

/* ---- The tuning file ---- */

static ak_status plan_offline(app *self)
{
    AK_TRY(open_offline(self, "gfx1151"));
    return app_plan(self);
}

static void read_tuning(app *self, char text[TOLD_BYTES])
{
    ak_bytes file;
    fault_pause();
    expect_ok(ak_file_read(scratch_path(self->place, "tuning.json"), TOLD_BYTES - 1, &file));
    fault_resume();
    memcpy(text, file.data, file.size + 1);
    ak_free(file.data);
}

static ak_status save_tuning(app *self)
{
    char before[TOLD_BYTES], after[TOLD_BYTES];
    read_tuning(self, before);
    ak_set_error("%s", "");
    const ak_status status = ak_tuning_save(self->own.plans[0], NULL);
    read_tuning(self, after);
    if (status != AK_OK && strcmp(before, after) != 0 && !strstr(ak_last_error(), "was replaced"))
        fault_complain("a failed save changed the file");
    if (status == AK_OK && !fault_write_would_last())
        fault_complain("a power cut would lose the save");
    if (!strstr(after, "by hand"))
        fault_complain("the user's own entry is lost");
    app_tell(self, "%s", after);
    return status;
}

/* ---- The cache's directory ---- */

static ak_status write_entries(app *self)
{
    AK_TRY(ak_directory_create(scratch_path(self->place, "cache")));
    scratch_write(self->place, "cache/00000000000000000000000000000001.akc", "one");
    scratch_write(self->place, "cache/00000000000000000000000000000002.akc", "two");
    return AK_OK;
}

static ak_status measure_and_clear(app *self)
{
    ak_cache_info info = {.struct_size = sizeof info};
    STEP(ak_cache_get_info(self->own.context, &info));
    STEP(ak_cache_clear(self->own.context));
    fault_pause();
    app_tell(self, "%u entries of %u bytes, then %u\n", info.entry_count, (unsigned)info.size_bytes,
             app_visit_cache(self, ".akc", NULL));
    fault_resume();
    return AK_OK;
}

/* The next entry that is stored passes the cap. The large one is a hole, and takes no room. */
static ak_status overfill_cache(app *self)
{
    AK_TRY(write_entries(self));
    assert_int_equal(truncate(self->place->path, 1 << 29), 0);
    return app_open_device(self);
}

const scenario host_scenarios[] = {
    {"context", read_both_files, write_files, .api = "opencl"},
    {"offline-opencl", record_for_opencl, app_create_context, .workload = "attention",
     .api = "opencl"},
    {"offline-vulkan", record_for_vulkan, app_create_context, .api = "opencl"},
    {"listing", list_devices, .reset = app_create_context, .api = "opencl"},
    {"preference", open_the_best, .reset = prefer_opencl, .api = "opencl"},
    {"tuning", save_tuning, plan_offline, write_files, .api = "opencl"},
    {"clearing", measure_and_clear, app_create_context, write_entries, .api = "opencl",
     .resets_twice = true},
    {"trimming", app_plan, .reset = overfill_cache, .api = "opencl", .starts_cold = true},
    {.name = NULL},
};
