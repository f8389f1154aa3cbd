/* A user's devices.json from the file to the kernel source: its limits, its tiles and its text. */
#include <attnkit/offline.h>

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "operation/trial.h"
#include "ops/table.h"
#include "plan/variant.h"
#include "support/repeated.h"
#include "support/scratch.h"

#define FILE_START "{\"schema\": 1, \"entries\": ["
#define PORTABLE "{\"operation\": \"attention\", \"variant\": \"portable\", "

static ak_context *context;
static ak_device *device;
static text sources;

static void keep_source(void *user, const ak_program_info *program)
{
    (void)user;
    text_add(&sources, "%s\n%s\n%s", program->name, program->build_options, program->source);
}

static ak_status open_with(scratch *place, const char *path, const char *record)
{
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_NO_CACHE | AK_CONTEXT_NO_TUNING_FILE,
                                      .devices_file = path,
                                      .log = place->logger.callback,
                                      .log_user = place};
    const ak_offline_params offline = {
        .struct_size = sizeof offline, .record = record, .on_program = keep_source};
    ak_device_close(device);
    ak_context_destroy(context);
    device = NULL;
    text_free(&sources);
    AK_TRY(ak_context_create(&params, &context));
    return ak_device_open_offline(context, &offline, &device);
}

/* Frees the text. */
static ak_status open_text(scratch *place, text *file, const char *record)
{
    const char *path = scratch_write(place, "my.json", text_string(file));
    text_free(file);
    return open_with(place, path, record);
}

static void plan_attention(void)
{
    const ak_attention_desc desc = {.struct_size = sizeof desc,
                                    .dtype = AK_F32,
                                    .head_count = 1,
                                    .head_size = 64,
                                    .max_q_len = 300,
                                    .max_kv_len = 300};
    ak_plan *plan = NULL;
    expect_ok(ak_attention_plan(device, &desc, NULL, &plan));
    ak_plan_destroy(plan);
}

/* ---- Limits ---- */

static void the_file_has_a_size_a_depth_and_a_count_of_values(void **state)
{
    text file = {0};
    for (int past = 0; past <= 1; past++) {
        text_add(&file, "%-*s", (16 << 20) + past, FILE_START "]}");
        expect_error(open_text(*state, &file, "gfx1151"), past ? AK_ERROR_IO : AK_OK,
                     past ? "larger than the limit of 16777216 bytes" : "");

        add_repeated(&file, "[", 64 + (size_t)past);
        add_repeated(&file, "]", 64 + (size_t)past);
        expect_error(open_text(*state, &file, "gfx1151"), AK_ERROR_INVALID,
                     past ? "line 1, column 65: more than 64 levels" : "must be an object");

        /* Every entry applies, and adds a tuning. */
        text_add(&file, FILE_START);
        add_repeated(&file, "{\"name\":\"\",\"tunings\":[" PORTABLE "\"note\":\"[,\"}]},", 100000);
        text_add(&file, "{\"name\":\"\",\"tunings\":[],\"match\":{\"vendor_id\":[0");
        add_repeated(&file, ",0", 1000000 - 700000 - 9 + (size_t)past);
        text_add(&file, "]}}]}");
        expect_error(open_text(*state, &file, "gfx1151"), past ? AK_ERROR_INVALID : AK_OK,
                     past ? "more than 1000000 values" : "");
    }
}

static void a_pipe_is_read_but_not_waited_for(void **state)
{
    scratch *place = *state;
    static const char file[] = FILE_START "]}";
    int ends[2];
    char path[32];
    assert_true(pipe(ends) == 0 && write(ends[1], file, strlen(file)) > 0 && close(ends[1]) == 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    expect_ok(open_with(place, path, "gfx1151"));
    close(ends[0]);

    assert_int_equal(mkfifo(scratch_path(place, "fifo"), S_IRWXU), 0);
    expect_error(open_with(place, place->path, "gfx1151"), AK_ERROR_INVALID, "it is empty");
    expect_error(open_with(place, place->directory, "gfx1151"), AK_ERROR_IO, "a directory");
    expect_error(open_with(place, "/dev/zero", "gfx1151"), AK_ERROR_IO, "larger than the limit");
}

/* ---- Tiles ---- */

static void tiles_that_the_device_cannot_hold_are_named_when_planned(void **state)
{
    scratch *place = *state;
    text file = {0};
    text_add(&file, FILE_START "{\"name\": \"first\"}, {\"name\": \"wide\", \"tunings\": [" PORTABLE
                               "\"values\": {\"row_threads\": 2}}," PORTABLE
                               "\"values\": {\"row_threads\": 64}}," PORTABLE
                               "\"values\": {\"key_threads\": 128}}," PORTABLE
                               "\"values\": {\"thread_rows\": 4}, \"min_size\": 65}]}]}");
    expect_ok(open_text(place, &file, "gfx1151"));
    plan_attention();
    assert_int_equal(place->warning_count, 1);
    expect_text(place->last_warning, "need 8192 threads and the device allows 256");
    expect_text(place->last_warning, "my.json: entry 2 (\"wide\"): tuning 3, over ");
    expect_text(place->last_warning, "my.json: entry 2 (\"wide\"): tuning 2");
    assert_null(strstr(place->last_warning, "tuning 4"));
    assert_null(strstr(place->last_warning, "\"wide\"): tuning 1"));
}

/* ---- Text ---- */

#define CODE "64\\n#error injected\\n*/ -DINJECTED %s"

/* Each @ is a place for a value, and what follows it up to the next ; is a sound one. */
static const char every_place[] =
    "{'schema': @1;, 'note': @'free';, 'entries': [{'name': @'free';, 'note': @'free';,"
    " 'source': @'measured';, 'match': {'api': ['opencl', 'vulkan', @'vulkan';],"
    "  'kind': @'integrated';, 'vendor_id': @4098;, 'device_id': @0;, 'name': ['*', @'free';],"
    "  'driver_name': ['*', @'free';], 'architecture': ['*', @'free';],"
    "  'driver_version': ['*', @'free';]},"
    " 'preferred_api': @'opencl';, 'preference_needs': @'wmma';, 'compute_units': @8;,"
    " 'gflops': @50;, 'matrix_gflops': @50;, 'gigabytes_per_second': @50;,"
    " 'quirks': {@'max_loop_iterations';: @0;}, 'disable': [@'cpu';], 'tunings': [{"
    "  'operation': @'attention';, 'variant': @'portable';, 'dtype': @'f32';, 'min_size': @1;,"
    "  'max_size': @576;, 'phase': @'short';, 'preferred': @true;, @'note';: @'free';,"
    "  'values': {@'key_threads';: @2;}}]}]}";

/* Puts code in the place numbered `chosen`, or with -1 in all that take any text. Returns whether
 * that place exists and has rules. */
static bool write_with_code(text *file, int chosen)
{
    bool has_rules = false;
    int number = 0;
    for (const char *at = every_place; *at; at++) {
        const bool is_free = strncmp(at, "@'free'", 7) == 0;
        if (*at == '@' && (number++ == chosen || (chosen == -1 && is_free))) {
            has_rules = !is_free;
            text_add(file, "%s", "\"" CODE "\"");
            at = strchr(at, ';');
        } else if (*at != '@' && *at != ';') {
            text_add(file, "%c", *at == '\'' ? '"' : *at);
        }
    }
    return has_rules;
}

static void code_is_refused_wherever_text_has_a_meaning(void **state)
{
    int refusal_count = 0;
    for (int place = 0; place < 40; place++) {
        text file = {0};
        const bool has_rules = write_with_code(&file, place);
        expect_error(open_text(*state, &file, "gfx1151"), has_rules ? AK_ERROR_INVALID : AK_OK,
                     has_rules ? "my.json: " : "");
        refusal_count += has_rules;
    }
    assert_int_equal(refusal_count, 25);
}

/* Of every program of `attnkit compile` on OpenCL, and of a few on Vulkan, which compiles them. */
static text sources_with(scratch *place, int chosen, const char *record)
{
    text file = {0};
    write_with_code(&file, chosen);
    expect_ok(open_text(place, &file, record));
    plan_attention();
    for (size_t index = 0; index < (strstr(record, "vulkan") ? 1 : compile_suite.count); index++) {
        problem subject;
        trial run;
        assert_true(case_define(&compile_suite.cases[index], &subject));
        expect_ok(trial_open(&run, &subject, device, NULL));
        trial_close(&run);
        problem_free(&subject);
    }
    const text taken = sources;
    sources = (text){0};
    return taken;
}

static void free_text_changes_no_byte_of_kernel_source(void **state)
{
    static const char *const records[] = {"gfx1151", "gfx1151-vulkan"};
    for (size_t index = 0; index < AK_COUNT(records); index++) {
        text plain = sources_with(*state, INT32_MAX, records[index]);
        text injected = sources_with(*state, -1, records[index]);
        ak_device_info info = {.struct_size = sizeof info};
        expect_ok(ak_device_get_info(device, &info));
        expect_text(info.profile, "#error injected");
        expect_text(injected.bytes, "#define KEY_THREADS 2\n");
        assert_true(strcmp(injected.bytes, plain.bytes) == 0);
        text_free(&plain);
        text_free(&injected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_file_has_a_size_a_depth_and_a_count_of_values),
        scratch_test(a_pipe_is_read_but_not_waited_for),
        scratch_test(tiles_that_the_device_cannot_hold_are_named_when_planned),
        scratch_test(code_is_refused_wherever_text_has_a_meaning),
        scratch_test(free_text_changes_no_byte_of_kernel_source),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ak_device_close(device);
    ak_context_destroy(context);
    text_free(&sources);
    return failures;
}
