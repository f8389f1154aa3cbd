/* The public buffer functions, and sliced launches over buffers, on a real device of each API. */
#include <pthread.h>
#include <string.h>

#include "device/handles.h"
#include "stream/stream.h"
#include "support/expect.h"
#include "support/tiny_kernel.h"

enum {
    GROUPS = 600,
    WORDS = GROUPS * TINY_GROUP_THREADS,
    CALLS = 5
};

static ak_device *device;

static ak_buffer *new_buffer(uint32_t flags, uint64_t size_bytes, const void *data)
{
    ak_buffer *buffer = NULL;
    expect_ok(ak_buffer_create(
        device, &(ak_buffer_params){sizeof(ak_buffer_params), flags, size_bytes, data}, &buffer));
    return buffer;
}

static ak_device_stats device_stats(void)
{
    ak_device_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_device_get_stats(device, &stats));
    return stats;
}

static void bad_parameters_are_named(void **state)
{
    (void)state;
    ak_buffer *buffer = NULL;
    ak_buffer_params params = {.struct_size = sizeof params, .flags = 6};
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_INVALID, "flags is 0x6");
    params = (ak_buffer_params){.struct_size = sizeof params, .size_bytes = UINT64_MAX};
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_OUT_OF_MEMORY,
                 "size_bytes is 18446744073709551615");
    expect_error(ak_buffer_create(device, NULL, &buffer), AK_ERROR_INVALID, "params is NULL");
    expect_error(ak_buffer_create(NULL, &params, &buffer), AK_ERROR_INVALID, "device is NULL");
    assert_null(buffer);
}

static void copies_stay_inside_the_buffer(void **state)
{
    (void)state;
    char text[8] = "";
    ak_buffer *buffer = new_buffer(0, 7, "abcdef");
    expect_ok(ak_buffer_write(buffer, 7, NULL, 0));
    expect_ok(ak_buffer_write(buffer, 5, "X", 2));
    expect_error(ak_buffer_write(buffer, 5, "YY", 3), AK_ERROR_INVALID, "the buffer's 7 bytes");
    expect_error(ak_buffer_read(buffer, 8, text, 0), AK_ERROR_INVALID, "offset_bytes 8");
    expect_error(ak_buffer_read(buffer, 2, text, UINT64_MAX), AK_ERROR_INVALID, "reach past");
    expect_error(ak_buffer_read(buffer, 0, NULL, 1), AK_ERROR_INVALID, "data is NULL");
    expect_ok(ak_buffer_read(buffer, 1, text, 6));
    assert_string_equal(text, "bcdeX");
    ak_buffer_destroy(buffer);
}

static void mapping_has_rules(void **state)
{
    (void)state;
    void *data = NULL;
    ak_buffer *plain = new_buffer(0, 4, NULL), *mappable = new_buffer(AK_BUFFER_MAPPABLE, 4, "abc");
    expect_error(ak_buffer_map(plain, &data), AK_ERROR_INVALID, "AK_BUFFER_MAPPABLE");
    expect_error(ak_buffer_unmap(mappable), AK_ERROR_INVALID, "not mapped");
    expect_ok(ak_buffer_map(mappable, &data));
    assert_string_equal(data, "abc");
    expect_error(ak_buffer_map(mappable, &data), AK_ERROR_INVALID, "already mapped");
    expect_error(ak_buffer_write(mappable, 0, "x", 1), AK_ERROR_INVALID, "is mapped");
    ak_buffer_destroy(plain);
    ak_buffer_destroy(mappable);
}

static void an_empty_buffer_works(void **state)
{
    (void)state;
    void *data = NULL;
    ak_buffer *buffer = new_buffer(AK_BUFFER_MAPPABLE, 0, "");
    expect_ok(ak_buffer_map(buffer, &data));
    expect_ok(ak_buffer_unmap(buffer));
    expect_ok(ak_buffer_read(buffer, 0, NULL, 0));
    ak_buffer_destroy(buffer);
}

static void borrowed_memory_is_only_read(void **state)
{
    (void)state;
    static _Alignas(16) char text[32] = "0123456789abcdefghijklmnopqrstu";
    ak_buffer *buffer = NULL;
    ak_buffer_params params = {sizeof params, AK_BUFFER_BORROWED, 8, text + 4};
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_INVALID, "multiple of 16");
    params = (ak_buffer_params){sizeof params, AK_BUFFER_BORROWED, 6, text + 16};
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_INVALID, "multiple of 4");
    params.size_bytes = 16;
    const bool is_unified = device->target.facts.unified_memory;
    device->target.facts.unified_memory = false;
    expect_error(ak_buffer_create(device, &params, &buffer), AK_ERROR_UNSUPPORTED, "not share");
    device->target.facts.unified_memory = is_unified;
    if (device->target.facts.kind != AK_DEVICE_SOFTWARE)
        skip();

    buffer = new_buffer(AK_BUFFER_BORROWED, 16, text + 16);
    char end[4] = "";
    expect_ok(ak_buffer_read(buffer, 12, end, sizeof end));
    assert_string_equal(end, "stu");
    expect_error(ak_buffer_write(buffer, 0, "x", 1), AK_ERROR_INVALID, "borrowed");
    assert_int_equal(device_stats().allocated_bytes, 0);
    ak_buffer_destroy(buffer);
}

static void the_device_keeps_account(void **state)
{
    (void)state;
    const uint64_t count_before = device_stats().allocation_count;
    ak_buffer *small = new_buffer(0, 1001, NULL);
    ak_buffer_destroy(new_buffer(0, 5000, NULL));
    assert_int_equal(device_stats().allocation_count, count_before + 2);
    assert_int_equal(device_stats().allocated_bytes, 1001);
    assert_int_equal(device_stats().peak_allocated_bytes, 6001);
    expect_ok(ak_device_reset_peak(device));
    assert_int_equal(device_stats().peak_allocated_bytes, 1001);
    ak_buffer_destroy(small);
    assert_int_equal(device_stats().allocated_bytes, 0);
}

static void types_have_names_and_sizes(void **state)
{
    (void)state;
    assert_string_equal(ak_dtype_name(AK_BF16), "bf16");
    assert_null(ak_dtype_name(0));
    assert_null(ak_dtype_name(AK_F8_E4M3 + 1));
    assert_int_equal(ak_dtype_bytes(AK_F16, 3), 6);
    assert_int_equal(ak_dtype_bytes(AK_Q8_0, 32), 34);
    assert_int_equal(ak_dtype_bytes(AK_Q4_0, 33), 36);
    assert_int_equal(ak_dtype_bytes(AK_F32, UINT64_MAX / 2), UINT64_MAX);
    assert_int_equal(ak_dtype_bytes(0, 1), 0);
}

typedef struct worker {
    pthread_t thread;
    ak_program *program;
    ak_stream *stream;
    ak_launch launch;
    ak_status status;
} worker;

static void *run_calls(void *user)
{
    worker *self = user;
    for (int call = 0; call < CALLS && self->status == AK_OK; call++)
        self->status = ak_stream_run_launch(self->stream, self->program, &self->launch);
    if (self->status == AK_OK)
        self->status = ak_stream_finish(self->stream);
    return NULL;
}

static void start_worker(worker *self, ak_program *program, uint32_t addend)
{
    uint32_t *words = tiny_counting_words(WORDS);
    ak_buffer *buffer = new_buffer(0, WORDS * sizeof *words, words);
    ak_free(words);
    /* A bound of a second a call, so that calls are cut however quick they are. */
    *self = (worker){.program = program,
                     .launch = {.group_count = GROUPS,
                                .first_group_ns = 3e6,
                                .is_upper_bound = true,
                                .buffers = {buffer, buffer}}};
    memcpy(self->launch.args, &(tiny_args){.addend = addend, .rounds = 1}, sizeof(tiny_args));
    expect_ok(ak_stream_create(device, NULL, &self->stream));
    assert_int_equal(pthread_create(&self->thread, NULL, run_calls, self), 0);
}

static void check_worker(worker *self, uint32_t addend)
{
    static uint32_t words[WORDS];
    assert_int_equal(pthread_join(self->thread, NULL), 0);
    expect_ok(self->status);
    expect_ok(ak_buffer_read(self->launch.buffers[0], 0, words, sizeof words));
    for (uint32_t i = 0; i < WORDS; i++)
        assert_int_equal(words[i], tiny_result(i, addend, CALLS));
    ak_stream_stats stats = {.struct_size = sizeof stats};
    expect_ok(ak_stream_get_stats(self->stream, &stats));
    assert_true(stats.submission_count > CALLS);
    ak_stream_destroy(self->stream);
    ak_buffer_destroy(self->launch.buffers[0]);
}

static void threads_share_a_program_and_every_group_runs_once(void **state)
{
    (void)state;
    const ak_program_source source = tiny_source(device->backend->api);
    ak_program program = {0};
    ak_bytes binary = {0};
    expect_ok(device->backend->program_build(device->handle, &source, &program.handle, &binary));
    ak_free(binary.data);
    worker workers[3];
    for (uint32_t i = 0; i < AK_COUNT(workers); i++)
        start_worker(&workers[i], &program, i + 1);
    for (uint32_t i = 0; i < AK_COUNT(workers); i++)
        check_worker(&workers[i], i + 1);
    device->backend->program_destroy(program.handle);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_parameters_are_named),
        cmocka_unit_test(copies_stay_inside_the_buffer),
        cmocka_unit_test(mapping_has_rules),
        cmocka_unit_test(an_empty_buffer_works),
        cmocka_unit_test(borrowed_memory_is_only_read),
        cmocka_unit_test(the_device_keeps_account),
        cmocka_unit_test(types_have_names_and_sizes),
        cmocka_unit_test(threads_share_a_program_and_every_group_runs_once),
    };
    const char *const selectors[] = {"vulkan", "opencl"};
    const ak_context_params params = {.struct_size = sizeof params,
                                      .flags = AK_CONTEXT_ALLOW_SOFTWARE | AK_CONTEXT_NO_CACHE};
    ak_context *context = NULL;
    expect_ok(ak_context_create(&params, &context));
    int failures = 0;
    for (size_t i = 0; i < AK_COUNT(selectors); i++) {
        expect_ok(ak_device_open(context, selectors[i], &device));
        failures += cmocka_run_group_tests_name(selectors[i], tests, NULL, NULL);
        ak_device_close(device);
    }
    ak_context_destroy(context);
    return failures != 0;
}
