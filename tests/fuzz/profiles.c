/* devices.json, the tuning file and the tunables string, and on from them through planning and
 * recording on offline devices. */
#include "base/files.h"
#include "device/context.h"
#include "device/offline.h"
#include "fuzz/fuzz.h"
#include "operation/trial.h"
#include "profile/record.h"
#include "profile/tuning_file.h"
#include "support/cases.h"

#include <attnkit/offline.h>

#include <stdlib.h>
#include <string.h>

/* clang-format off */
static const test_case cases[] = {
    ATTENTION("prefill", SHAPE(1, 2, 1, 1100, 1100, 72), .mask_dtype = AK_BOOL, .options.own[ATTENTION_ANY_Q_LEN].set = true),
    ATTENTION("decode", SHAPE(1, 8, 2, 1, 4096, 256), CAUSAL),
    BACKWARD("backward", SHAPE(1, 1, 1, 300, 300, 128), CAUSAL),
    SOFTMAX("softmax", MATRIX(3, 5000)),
    {.name = "softmax-backward", .builder = &softmax_backward_builder, MATRIX(3, 100)},
    {.name = "append", .builder = &kv_append_builder, SHAPE(1, 2, 2, 3, 64, 64)},
    {.name = "matmul", .builder = &matmul_builder, SHAPE(1, 1, 1, 100, 100, 64)},
    LINEAR_ATTENTION("linear", SHAPE(1, 1, 1, 200, 200, 64), .traits[LINEAR_WITH_GRADIENTS] = true),
    CROSS_ENTROPY("cross-entropy", SHAPE(1, 1, 1, 20, 300, 64)),
    SAMPLE("sample", MATRIX(3, 5000)),
};
/* clang-format on */

/* Between them they can plan every variant. */
static const struct {
    const char *record;
    ak_device_kind kind;
} devices[] = {{"gfx1151", AK_DEVICE_INTEGRATED},
               {"gfx1151-vulkan", AK_DEVICE_INTEGRATED},
               {"gfx1103", AK_DEVICE_SOFTWARE}};

/* Compiling would take a thousand times as long as planning. */
ak_status check_programs(const ak_device *device, const ak_design *design)
    IN_PLACE_OF(ak_offline_report_programs);
ak_status check_programs(const ak_device *device, const ak_design *design)
{
    for (uint32_t index = 0; index < design->program_count; index++) {
        uint32_t threads = design->programs[index].group_threads;
        REQUIRE(threads > 0 && threads <= device->target.facts.max_group_threads);
    }
    /* These problems are small, so more is a size that has wrapped or run away. */
    REQUIRE(design->workspace_bytes < UINT64_C(1) << 40);
    return AK_OK;
}

static void run_cases(ak_device *device, const ak_variant *variant, const char *tunables)
{
    const ak_plan_options options = {
        .struct_size = sizeof options, .variant = variant->name, .tunables = tunables};
    ak_stream *stream = NULL;
    REQUIRE(ak_stream_create(device, NULL, &stream) == AK_OK);
    for (const test_case *row = cases; row < cases + COUNT_OF(cases); row++) {
        if (row->builder->operation->id != variant->operation) {
            continue;
        }
        problem subject;
        trial run;
        REQUIRE(case_define(row, &subject));
        ak_status status = trial_open(&run, &subject, device, &options);
        status = status == AK_OK ? trial_record(&run, stream) : status;
        REQUIRE(status == AK_OK || status == AK_ERROR_UNSUPPORTED);
        trial_close(&run);
        problem_free(&subject);
    }
    ak_stream_destroy(stream);
}

/* Plans every variant, or those that take the tunables. */
static void plan_everywhere(ak_context *context, const char *tunables)
{
    for (size_t index = 0; index < COUNT_OF(devices); index++) {
        const ak_offline_params params = {.struct_size = sizeof params,
                                          .record = devices[index].record};
        ak_device *device = NULL;
        REQUIRE(ak_device_open_offline(context, &params, &device) == AK_OK);
        device->target.facts.kind = devices[index].kind;
        for (uint32_t at = 0; at < ak_variant_count(); at++) {
            const ak_variant *variant = ak_variant_at(at);
            if (ak_target_check_variant(&device->target, variant) == AK_OK &&
                (!tunables ||
                 ak_tunables_parse(variant, tunables, &(ak_tunable_values){{0}}) == AK_OK)) {
                run_cases(device, variant, tunables);
            }
        }
        ak_device_close(device);
    }
}

static ak_status create_context(const char *devices_file, ak_context **context)
{
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_NO_CACHE | AK_CONTEXT_NO_TUNING_FILE,
                                      .devices_file = devices_file};
    return ak_context_create(&params, context);
}

/* ---- devices.json ---- */

static ak_tuning least_tuning(const ak_variant *variant)
{
    ak_tuning tuning = {.variant = variant, .dtype = AK_F16, .min_size = 1, .max_size = 8192};
    for (uint32_t index = 0; index < variant->tunable_count; index++) {
        tuning.values.at[index] = variant->tunables[index].min;
    }
    return tuning;
}

static const ak_device_facts *facts_for(const ak_variant *variant)
{
    const ak_record *record = NULL;
    const char *name = devices[variant->api == AK_API_VULKAN ? 1 : 0].record;
    name = strcmp(variant->name, "cpu") == 0 ? devices[2].record : name;
    REQUIRE(ak_record_find(name, &record) == AK_OK);
    return &record->facts;
}

static void write_devices_seeds(void)
{
    for (uint32_t index = 0; index < ak_variant_count(); index++) {
        const ak_tuning tuning = least_tuning(ak_variant_at(index));
        REQUIRE(ak_tuning_file_update(fuzz_seed_path(), facts_for(tuning.variant), &tuning) ==
                AK_OK);
    }
    fuzz_write_seed_text(
        "{\"schema\": 1, \"entries\": [{\"name\": \"mine\", \"compute_units\": 12, \"gflops\": 50,"
        " \"matrix_gflops\": 100, \"gigabytes_per_second\": 10, \"disable\": [\"wmma\"],"
        " \"quirks\": {\"max_loop_iterations\": 65535}, \"preferred_api\": \"opencl\","
        " \"preference_needs\": \"wmma\", \"match\": {\"vendor_id\": [\"0x1002\", 4318],"
        " \"name\": \"*gfx?1*\", \"kind\": \"integrated\"}, \"tunings\": [{\"phase\": \"decode\","
        " \"operation\": \"attention\", \"variant\": \"portable\", \"note\": \"\"}]}]}");
    fuzz_write_seed_text("\xef\xbb\xbf{\"schema\": 0x1,\r\n\"entries\": []}\r\n");
}

static void read_devices(const char *path, byte_span contents)
{
    (void)contents;
    ak_context *context = NULL;
    if (create_context(path, &context) == AK_OK) {
        plan_everywhere(context, NULL);
    } else {
        REQUIRE(strstr(ak_last_error(), path));
    }
    ak_context_destroy(context);
}

/* Saving must leave a file that opens, or else the file as it was. */
static void update_tuning_file(const char *path, byte_span contents)
{
    const ak_tuning tuning = least_tuning(ak_variant_find(AK_OP_ATTENTION, "portable"));
    ak_context *context = NULL;
    if (ak_tuning_file_update(path, facts_for(tuning.variant), &tuning) == AK_OK) {
        REQUIRE(create_context(path, &context) == AK_OK);
    } else {
        ak_bytes after;
        REQUIRE(create_context(path, &context) == AK_ERROR_INVALID);
        REQUIRE(ak_file_read(path, contents.size_bytes, &after) == AK_OK);
        REQUIRE(after.size == contents.size_bytes &&
                memcmp(after.data, contents.data, after.size) == 0);
        ak_free(after.data);
    }
    ak_context_destroy(context);
}

/* ---- The tunables string ---- */

static void write_tunables_seeds(void)
{
    for (uint32_t index = 0; index < ak_variant_count(); index++) {
        const ak_tuning tuning = least_tuning(ak_variant_at(index));
        char tunables[AK_REASON_BYTES];
        ak_tunables_format(tuning.variant, &tuning.values, tunables, sizeof tunables);
        fuzz_write_seed_text(tunables);
    }
}

static void read_tunables(const char *path, byte_span contents)
{
    (void)path;
    static ak_context *context;
    REQUIRE(context || create_context(NULL, &context) == AK_OK);
    char *tunables =
        memcpy(allocate(contents.size_bytes + 1, 1), contents.data, contents.size_bytes);
    plan_everywhere(context, tunables);
    free(tunables);
}

/* Writes legal values for one variant, since it is their combinations that can go wrong. */
static bool mutate_tunables(fuzz_input *input)
{
    const ak_variant *variant = ak_variant_at((uint32_t)fuzz_draw(input, ak_variant_count()));
    ak_tunable_values values = {{0}};
    for (uint32_t index = 0; index < variant->tunable_count; index++) {
        const ak_tunable *tunable = &variant->tunables[index];
        uint32_t value = tunable->min + (uint32_t)fuzz_draw(input, tunable->max - tunable->min + 1);
        value = tunable->power_of_two ? 1U << fuzz_draw(input, 12) : value;
        values.at[index] = value >= tunable->min && value <= tunable->max ? value : 0;
    }
    if (input->capacity_bytes < AK_REASON_BYTES || fuzz_draw(input, 4) == 0) {
        return false;
    }
    ak_tunables_format(variant, &values, (char *)input->bytes, AK_REASON_BYTES);
    input->size_bytes = strlen((const char *)input->bytes);
    return true;
}

const fuzz_target devices_target = {"devices", write_devices_seeds, read_devices, fuzz_mutate_json};
const fuzz_target tuning_target = {"tuning", write_devices_seeds, update_tuning_file,
                                   fuzz_mutate_json};
const fuzz_target tunables_target = {"tunables", write_tunables_seeds, read_tunables,
                                     mutate_tunables};
