#include "report/manifest.h"

#include "operation/trial.h"
#include "support/system.h"
#include "support/text.h"

#include <attnkit/matmul.h>
#include <attnkit/tuning.h>

#include <string.h>

static bool write_file(const manifest *out, const char *name, const void *data, size_t size_bytes)
{
    text path = {0};
    text_add(&path, "%s/%s", out->directory, name);
    byte_span whole = {data, size_bytes};
    bool written =
        system_make_directories(out->directory) && system_write_file(text_string(&path), &whole, 1);
    text_free(&path);
    return written;
}

static bool add_file(manifest *out, cJSON *entry, const char *key, const text *stem,
                     const char *extension, byte_span contents)
{
    text name = {0};
    text_add(&name, "%s.%s", text_string(stem), extension);
    json_add_text(entry, key, text_string(&name));
    bool written = write_file(out, text_string(&name), contents.data, contents.size_bytes);
    text_free(&name);
    return written;
}

/* Names the files after the first case that needs them, and gives the source's entry. */
static const cJSON *add_program(manifest *out, const ak_program_info *program)
{
    text stem = {0};
    text_add(&stem, "%02d.%s.%s", cJSON_GetArraySize(out->programs), program->name, out->case_name);
    for (char *slash = stem.bytes; (slash = strchr(slash, '/'));) {
        *slash = '.';
    }
    cJSON *entry = json_append_object(out->programs);
    json_add_text(entry, "name", program->name);
    byte_span source = {program->source, strlen(program->source)};
    byte_span spirv = {program->spirv, (size_t)program->spirv_bytes};
    out->write_failed = out->write_failed ||
                        !add_file(out, entry, "file", &stem, spirv.data ? "comp" : "cl", source) ||
                        (spirv.data && !add_file(out, entry, "spirv", &stem, "spv", spirv));
    json_add_text(entry, "build_options", program->build_options);
    json_add_count(entry, "group_threads", program->group_threads);
    json_add_count(entry, "subgroup_size", program->subgroup_size);
    text_free(&stem);
    const char *file = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "file"));
    return cJSON_AddStringToObject(out->sources, file ? file : "", program->source);
}

static void take_program(void *user, const ak_program_info *program)
{
    manifest *out = user;
    const cJSON *known = out->sources->child;
    while (known && strcmp(known->valuestring, program->source) != 0) {
        known = known->next;
    }
    known = known ? known : add_program(out, program);
    cJSON_AddItemToArray(out->plan_files, cJSON_CreateString(known->string));
}

static void take_launch(void *user, const ak_launch_info *launch)
{
    manifest *out = user;
    cJSON *entry = json_append_object(out->launches);
    const cJSON *file = cJSON_GetArrayItem(out->plan_files, (int)launch->program_index);
    json_add_text(entry, "file", cJSON_GetStringValue(file));
    json_add_count(entry, "groups", launch->group_count);
}

ak_status manifest_open(manifest *out, ak_context *context, const char *record,
                        const char *directory)
{
    *out = (manifest){.directory = directory,
                      .report = json_create_report("compile"),
                      .sources = cJSON_CreateObject()};
    ak_offline_params params = {.struct_size = sizeof params,
                                .record = record,
                                .on_program = take_program,
                                .on_launch = take_launch,
                                .user = out};
    ak_device_info info = {.struct_size = sizeof info};
    ak_status status = ak_device_open_offline(context, &params, &out->device);
    THEN(status, ak_device_get_info(out->device, &info));
    THEN(status, ak_stream_create(out->device, NULL, &out->stream));
    if (status == AK_OK) {
        json_add_text(out->report, "profile", record);
        json_append_device(cJSON_AddArrayToObject(out->report, "devices"), &info);
        out->programs = cJSON_AddArrayToObject(out->report, "programs");
        out->cases = cJSON_AddArrayToObject(out->report, "cases");
    }
    return noting_failure(status);
}

ak_status manifest_add(manifest *out, const char *name, const problem *subject,
                       const ak_plan_options *options)
{
    out->case_name = name;
    out->plan_files = cJSON_CreateArray();
    out->launches = cJSON_CreateArray();
    trial run;
    ak_status status = trial_open(&run, subject, out->device, options);
    THEN(status, trial_record(&run, out->stream));
    status = out->write_failed ? AK_ERROR_IO : status;
    if (status == AK_OK) {
        cJSON *entry = json_append_object(out->cases);
        json_add_text(entry, "name", name);
        json_add_text(entry, "variant", run.plan_info.variant);
        json_add_text(entry, "tunables", run.plan_info.tunables);
        json_add_text(entry, "passed_over", run.plan_info.passed_over);
        json_add_count(entry, "workspace_bytes", run.plan_info.workspace_bytes);
        cJSON_AddItemToObject(entry, "files", out->plan_files);
        cJSON_AddItemToObject(entry, "launches", out->launches);
    } else {
        cJSON_Delete(out->plan_files);
        cJSON_Delete(out->launches);
    }
    trial_close(&run);
    return status;
}

ak_status manifest_add_bare(manifest *out, const bare_programs *row)
{
    out->case_name = row->name;
    out->plan_files = cJSON_CreateArray();
    ak_status status = noting_failure(row->make(out->device, row->choice));
    cJSON_Delete(out->plan_files);
    return out->write_failed ? AK_ERROR_IO : status;
}

const char *manifest_last_variant(const manifest *out)
{
    const cJSON *last = cJSON_GetArrayItem(out->cases, cJSON_GetArraySize(out->cases) - 1);
    return cJSON_GetStringValue(cJSON_GetObjectItem(last, "variant"));
}

void manifest_add_skip(manifest *out, const char *name, const char *reason)
{
    cJSON *skipped = cJSON_GetObjectItem(out->report, "skipped");
    cJSON *entry =
        json_append_object(skipped ? skipped : cJSON_AddArrayToObject(out->report, "skipped"));
    json_add_text(entry, "name", name);
    json_add_text(entry, "reason", reason);
}

bool manifest_write(manifest *out)
{
    text path = {0};
    text_add(&path, "%s/manifest.json", out->directory);
    bool written = json_write_report(cJSON_Duplicate(out->report, true), text_string(&path));
    text_free(&path);
    return written;
}

void manifest_close(manifest *out)
{
    ak_stream_destroy(out->stream);
    ak_device_close(out->device);
    cJSON_Delete(out->report);
    cJSON_Delete(out->sources);
}

static ak_status make_matmul(ak_device *device, int dtype)
{
    ak_matmul_desc desc = {
        .struct_size = sizeof desc, .flags = AK_MATMUL_B_TRANSPOSED, .dtype = (uint32_t)dtype};
    ak_plan *plan = NULL;
    ak_status status = ak_matmul_plan(device, &desc, NULL, &plan);
    ak_plan_destroy(plan);
    return status;
}

static ak_status make_ceiling(ak_device *device, int kind)
{
    ak_ceiling *ceiling = NULL;
    ak_status status = ak_ceiling_create(device, (ak_ceiling_kind)kind, &ceiling);
    ak_ceiling_destroy(ceiling);
    return status;
}

const bare_programs compile_extras[] = {
    {"matmul-f16", make_matmul, AK_F16},
    {"matmul-f32", make_matmul, AK_F32},
    {"ceiling-bandwidth", make_ceiling, AK_CEILING_BANDWIDTH},
    {"ceiling-f32", make_ceiling, AK_CEILING_F32},
    {"ceiling-matrix", make_ceiling, AK_CEILING_MATRIX},
    {NULL, NULL, 0},
};
