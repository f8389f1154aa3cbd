/* Builds the shaders that AMD's GPUs would get with Mesa's RADV, which compiles for any of them
 * with no GPU, and fails on spills. `./run test radv` supplies the driver. The arguments, both
 * optional, are globs over the records and over the cases. */
#include <stdio.h>
#include <stdlib.h>

#include <attnkit/offline.h>

#include "backend/backend.h"
#include "ops/table.h"
#include "report/manifest.h"
#include "support/expect.h"
#include "support/text.h"

typedef struct chip {
    const char *record;
    const char *family; /* RADV's name for it */
} chip;

static const char *case_glob = "*";

typedef struct bench {
    ak_backend_device *device;
    const char *case_name;
    char statistics[AK_MESSAGE_BYTES];
    int program_count, matrix_count, spilled_count;
} bench;

static void keep_statistics(void *user, ak_log_level level, const char *message)
{
    (void)level;
    if (strncmp(message, "statistics of", strlen("statistics of")) == 0)
        snprintf(((bench *)user)->statistics, AK_MESSAGE_BYTES, "%s", message);
}

static long statistic(const bench *own, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, ", %s = ", name);
    expect_text(own->statistics, key);
    return strtol(strstr(own->statistics, key) + strlen(key), NULL, 10);
}

/* This goes to the backend alone, so it is no call into the library that is planning. */
static void build_program(void *user, const ak_program_info *info)
{
    bench *own = user;
    const ak_program_source source = {.name = info->name,
                                      .text = info->source,
                                      .group_threads = info->group_threads,
                                      .subgroup_size = info->subgroup_size};
    ak_backend_program *program = NULL;
    ak_bytes binary = {0};
    own->statistics[0] = '\0';
    expect_ok(ak_vulkan_backend.program_build(own->device, &source, &program, &binary));
    ak_vulkan_backend.program_destroy(program);
    ak_free(binary.data);

    /* Scalar registers that do not fit go to vector ones, and so count there. */
    const long spilled = statistic(own, "Spilled VGPRs"), scratch = statistic(own, "Scratch size");
    printf("%-20s %-22s %3ld VGPRs, %2ld waves, %5ld LDS, %ld spilled, %ld scratch%s\n", info->name,
           own->case_name, statistic(own, "VGPRs"), statistic(own, "Subgroups per SIMD"),
           statistic(own, "LDS size"), spilled, scratch, spilled || scratch ? "  <-- SPILLS" : "");
    own->spilled_count += spilled || scratch;
    own->matrix_count += strstr(info->name, "matrix") != NULL;
    own->program_count++;
}

static void plan_case(ak_device *device, const test_case *row)
{
    problem subject;
    assert_true(case_define(row, &subject));
    ak_plan_options options = {.struct_size = sizeof options};
    const char *last = subject.operation->id == AK_OP_LINEAR_ATTENTION ? "cumsum" : "portable";
    for (bool done = false; !done; options.variant = last) {
        ak_plan *plan = NULL;
        ak_plan_info info = {.struct_size = sizeof info};
        expect_ok(subject.operation->plan(&subject, device, &options, &plan));
        expect_ok(ak_plan_get_info(plan, &info));
        assert_null(strstr(info.passed_over, "as tuned"));
        done = strcmp(info.variant, last) == 0;
        ak_plan_destroy(plan);
    }
    problem_free(&subject);
}

static void build_default_set(const chip *subject, bench *own)
{
    const ak_offline_params params = {.struct_size = sizeof params,
                                      .record = subject->record,
                                      .on_program = build_program,
                                      .user = own};
    ak_context *context = NULL;
    ak_device *device = NULL;
    expect_ok(ak_context_create(NULL, &context));
    expect_ok(ak_device_open_offline(context, &params, &device));
    for (size_t index = 0; index < compile_suite.count; index++) {
        own->case_name = compile_suite.cases[index].name;
        if (glob_matches(case_glob, own->case_name))
            plan_case(device, &compile_suite.cases[index]);
    }
    for (const bare_programs *row = compile_extras; row->name; row++) {
        own->case_name = row->name;
        if (glob_matches(case_glob, row->name) && row->make(device, row->choice) != AK_OK)
            expect_text(ak_last_error(), "no cooperative matrices");
    }
    ak_device_close(device);
    ak_context_destroy(context);
}

static void nothing_spills(void **state)
{
    const chip *subject = *state;
    const char *manifest = getenv("ATTNKIT_RADV_MANIFEST");
    if (!manifest) {
        print_message("ATTNKIT_RADV_MANIFEST names no RADV of Mesa 25; see `./run test radv`\n");
        skip();
        return;
    }
    setenv("VK_DRIVER_FILES", manifest, 1);
    setenv("RADV_FORCE_FAMILY", subject->family, 1);
    setenv("ATTNKIT_PIPELINE_STATS", "1", 1);
    unsetenv("VK_ADD_DRIVER_FILES");
    bench own = {0};
    const ak_logger logger = {keep_statistics, &own};
    ak_backend_instance *instance = NULL;
    expect_ok(ak_vulkan_backend.instance_create(&logger, &instance));
    const ak_device_facts *facts = ak_vulkan_backend.device_facts(instance, 0);
    printf("%s, %s\n", facts->name, facts->driver_version);
    assert_string_equal(facts->driver_name, "radv");
    expect_ok(ak_vulkan_backend.device_open(instance, 0, &own.device));

    build_default_set(subject, &own);
    assert_true(own.program_count > 0);
    if (strcmp(case_glob, "*") == 0)
        assert_int_equal(own.matrix_count > 0, facts->matrix_shape_count > 0);
    assert_int_equal(own.spilled_count, 0);
    (void)ak_vulkan_backend.device_close(own.device);
    ak_vulkan_backend.instance_destroy(instance);
}

int main(int count, char **arguments)
{
    static chip chips[] = {{"gfx1151-vulkan", "gfx1151"},
                           {"gfx1103-vulkan", "phoenix"},
                           {"gfx1035-vulkan", "rembrandt"},
                           {"gfx1030-vulkan", "navi21"},
                           {"gfx1201-vulkan", "gfx1201"}};
    struct CMUnitTest tests[AK_COUNT(chips)];
    for (size_t i = 0; i < AK_COUNT(chips); i++)
        tests[i] = (struct CMUnitTest){
            .name = chips[i].record, .test_func = nothing_spills, .initial_state = &chips[i]};
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    if (count > 2)
        case_glob = arguments[2];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
