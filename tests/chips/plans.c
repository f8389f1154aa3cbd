/* Plans cases on a Vulkan driver that compiles but cannot execute, and says what became of each on
 * standard error, between the driver's own listings. mesa.py runs it and reads that.
 *
 * chip_plans CASE_GLOB[,...] [VARIANT [TUNABLES]] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/context.h"
#include "ops/attention/cases.h"
#include "ops/common/plan.h"
#include "ops/table.h"
#include "profile/record.h"
#include "report/manifest.h"
#include "support/text.h"

/* As ANV lowers its matrices for subgroups of 16 and of 8. */
static const ak_matrix_layout xe2_layout = {
    .accumulator = {8, .row_of_element = 0x321, .column_of_lane = 0x4321},
    .a = {8, .row_of_lane = 0x1000, .row_of_element = 0x320, .column_of_lane = 0x432,
          .column_of_element = 0x1},
    .b = {16, .row_of_element = 0x4321, .column_of_lane = 0x4321}};
static const ak_matrix_layout xe_layout = {
    .accumulator = {8, .row_of_element = 0x321, .column_of_lane = 0x321},
    .a = {16, .row_of_element = 0x3210, .column_of_lane = 0x432, .column_of_element = 0x1},
    .b = {16, .row_of_element = 0x4321, .column_of_lane = 0x321}};

/* The linker puts these two in place of what would have to run on the GPU. */
/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */
bool __wrap_ak_program_load_note(ak_program_store *store, ak_program *program, void *note,
                                 size_t size_bytes);
ak_status __wrap_ak_plan_measure_layout(void *plan, const ak_matrix_shape *shape,
                                        ak_matrix_layout *layout);

/* Every self-test has passed. */
bool __wrap_ak_program_load_note(ak_program_store *store, ak_program *program, void *note,
                                 size_t size_bytes)
{
    (void)store, (void)program;
    memset(note, 0, size_bytes);
    return true;
}

ak_status __wrap_ak_plan_measure_layout(void *plan, const ak_matrix_shape *shape,
                                        ak_matrix_layout *layout)
{
    const char *architecture = ((ak_plan *)plan)->device->target.facts.architecture;
    const ak_record *record = NULL;
    AK_TRY(ak_record_find(
        glob_matches("gfx12*", architecture) ? "gfx1201-vulkan" : "gfx1151-vulkan", &record));
    *layout = architecture[0] == 'g' ? record->layout : shape->n == 16 ? xe2_layout : xe_layout;
    return AK_OK;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

static void print_log(void *user, ak_log_level level, const char *message)
{
    (void)user, (void)level;
    (void)fflush(stdout); /* where Apple's compiler lists */
    (void)fprintf(stderr, "\n@log %s\n", message);
}

static bool is_wanted(const char *globs, const char *name)
{
    char glob[128];
    for (int length = 0; sscanf(globs, "%127[^,]%n", glob, &length) == 1;
         globs += length + (globs[length] == ','))
        if (glob_matches(glob, name))
            return true;
    return false;
}

static void plan_case(ak_device *device, const test_case *row, const ak_plan_options *options)
{
    problem subject;
    ak_plan *plan = NULL;
    (void)fprintf(stderr, "\n@case %s\n", row->name);
    if (case_define(row, &subject) &&
        subject.operation->plan(&subject, device, options, &plan) == AK_OK)
        (void)fprintf(stderr, "\n@plan %s\t%s\t%s\n", plan->design->variant->name, plan->tunables,
                      plan->passed_over);
    else
        (void)fprintf(stderr, "\n@plan none\t\t%s\n", ak_last_error());
    ak_plan_destroy(plan);
    problem_free(&subject);
}

static void plan_cases(ak_device *device, const char *globs, const ak_plan_options *options)
{
    const case_suite *const suites[] = {&models_suite, &compile_suite};
    for (size_t i = 0; i < AK_COUNT(suites); i++)
        for (size_t index = 0; index < suites[i]->count; index++)
            if (is_wanted(globs, suites[i]->cases[index].name))
                plan_case(device, &suites[i]->cases[index], options);
    for (const bare_programs *row = compile_extras; row->name; row++) {
        if (!is_wanted(globs, row->name))
            continue;
        (void)fprintf(stderr, "\n@case %s\n", row->name);
        const bool made = row->make(device, row->choice) == AK_OK;
        (void)fprintf(stderr, "\n@plan %s\t\t%s\n", made ? "own" : "none",
                      made ? "" : ak_last_error());
    }
}

/* AMD's Windows driver cannot be run, so RADV compiles what that one would be given. A stranger is
 * a GPU that devices.json does not know. */
static ak_status play(ak_device *device, const char *role)
{
    ak_device_facts *facts = &device->target.facts;
    if (strcmp(role, "windows") == 0) {
        (void)snprintf(facts->driver_name, sizeof facts->driver_name, "AMD proprietary driver");
        facts->local_memory_bytes = 32768;
        facts->multiplies_pairs = false;
    } else {
        facts->vendor_id = 0;
    }
    return ak_profile_resolve(device->context->profiles, facts, &device->target.profile,
                              &(ak_preference){0});
}

int main(int count, char **arguments)
{
    const char *cache = getenv("ATTNKIT_CHIP_CACHE");
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_NO_TUNING_FILE |
                                               (cache ? 0 : AK_CONTEXT_NO_CACHE),
                                      .cache_dir = cache,
                                      .devices_file = getenv("ATTNKIT_CHIP_DEVICES"),
                                      .log = print_log};
    const ak_plan_options options = {.struct_size = sizeof options,
                                     .variant = count > 2 ? arguments[2] : NULL,
                                     .tunables = count > 3 ? arguments[3] : NULL};
    ak_context *context = NULL;
    ak_device *device = NULL;
    if (count < 2 || ak_context_create(&params, &context) != AK_OK ||
        ak_device_open(context, "vulkan", &device) != AK_OK) {
        (void)fprintf(stderr, "%s\n", ak_last_error());
        return EXIT_FAILURE;
    }
    const ak_device_facts *facts = &device->target.facts;
    ak_profile *profile = &device->target.profile;
    const char *role = getenv("ATTNKIT_CHIP_ROLE");
    if (role && play(device, role) != AK_OK)
        return EXIT_FAILURE;
    (void)fprintf(stderr, "\n@device %s\t%s\t%s\t%u\n", facts->name, facts->driver_version,
                  profile->name, facts->subgroup_size);
    plan_cases(device, arguments[1], &options);
    if (role)
        ak_profile_release(profile);
    ak_device_close(device);
    ak_context_destroy(context);
    return EXIT_SUCCESS;
}
